//! `summarize`, `report` and `remove`: the commands that write a study's tables and its report.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use simnuts_report::tables;
use simnuts_store::{Frame, Source, bad_input, counted, finish_replacing, lock_folder, require, write_atomically};
use simnuts_study::{Folder, Imported, Numbering, Registry, Test};

use crate::{
    args::one_of,
    fit,
    inspect::open,
    results::{Out, announce_report, write_report},
    terminal,
};

const SUMMARY_CSV: &str = "summary.csv";
const FILE_OPTIONS: &str = "For a table of estimates";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  simnuts summarize results --csv
  simnuts summarize results --add from-r.parquet
  simnuts summarize estimates.csv --out summary")]
pub(crate) struct Args {
    /// A study's folder, which may be in use; or a table in the layout of estimates.parquet
    #[arg(value_name = "DIR or FILE")]
    source: PathBuf,
    /// Keep estimates made by another program as a further method; the layout is that of estimates.parquet
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    add: Vec<PathBuf>,
    /// Whose scenario numbers those files have, if the config's and the folder's differ
    #[arg(long, requires = "add", value_parser = one_of([("config", Numbering::Config), ("folder", Numbering::Folder)]))]
    numbering: Option<Numbering>,
    /// Also write summary.csv
    #[arg(long)]
    csv: bool,
    /// The folder for the results
    #[arg(long, value_name = "DIR", help_heading = FILE_OPTIONS)]
    out: Option<PathBuf>,
    /// Replace different results in that folder
    #[arg(long, requires = "out", help_heading = FILE_OPTIONS)]
    overwrite: bool,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME", requires = "out", help_heading = FILE_OPTIONS)]
    sheet: Option<String>,
    /// The columns that are settings [default: those with one value in each scenario]
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "out", help_heading = FILE_OPTIONS)]
    axes: Option<Vec<String>>,
    /// The probability inside each interval [default: 0.95]
    #[arg(long, value_parser = fit::level, requires = "out", help_heading = FILE_OPTIONS)]
    level: Option<f64>,
    /// What counts as significant [default: two-sided]
    #[arg(long, requires = "out", help_heading = FILE_OPTIONS, value_parser = one_of([Test::TwoSided, Test::Greater, Test::Less, Test::Equivalence].map(|test| (test.name(), test))))]
    test: Option<Test>,
    /// The test's margin [default: 0]
    #[arg(long, allow_hyphen_values = true, requires = "out", help_heading = FILE_OPTIONS)]
    margin: Option<f64>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simnuts remove results --method robust")]
pub(crate) struct RemoveArgs {
    /// The study's folder
    dir: PathBuf,
    /// The methods to drop
    #[arg(long, alias = "methods", value_name = "A,B", value_delimiter = ',', required = true)]
    method: Vec<String>,
}

/// Prints the short versions of a study's tables.
fn print_tables(dir: &Path) -> Result<()> {
    // No other process replaces a table while it is read.
    let lock = lock_folder(dir)?;
    let (summary, outcomes) = (tables::read_summary(dir)?, Frame::read(&dir.join("outcomes.parquet"))?);
    drop(lock);
    let is_calibration = summary.note("kind") == "calibration";
    terminal::table(&if is_calibration {
        tables::calibration_verdict(&summary)?.0
    } else {
        tables::performance(&summary)?
    })?;
    terminal::table(&tables::failures(&outcomes)?)?;
    terminal::table(&tables::warnings(&outcomes)?)
}

/// Writes the tables and the report, and prints the short versions.
pub(crate) fn gather(folder: &mut Folder, dir: &Path, wants_csv: bool) -> Result<()> {
    folder.summarize()?;
    print_tables(dir)?;
    let missing: u64 = folder.progress().map(|own| own.missing.count()).sum();
    if missing > 0 {
        terminal::warning(format_args!("{} not done yet; see `simnuts status`", counted(missing, "fit")));
    }
    // An earlier CSV file must not fall behind.
    if wants_csv || dir.join(SUMMARY_CSV).exists() {
        write_csv(dir)?;
        terminal::note(format_args!("Wrote {}.", dir.join(SUMMARY_CSV).display()));
    }
    write_report(dir).map(|()| announce_report(dir))
}

fn summarize_file(args: &Args) -> Result<()> {
    let path = &args.source;
    let Some(out) = args.out.clone() else { bad_input!("{} is a file, so give --out for its summary", path.display()) };
    let chosen = [("level", json!(args.level)), ("test", json!(args.test)), ("margin", json!(args.margin))];
    let chosen = chosen.into_iter().filter(|own| !own.1.is_null()).map(|(key, value)| (key.into(), value)).collect();
    let imported =
        Imported::read(&Source { path: path.clone(), sheet: args.sheet.clone() }, args.axes.as_deref(), chosen)?;
    imported.remarks.iter().for_each(|remark| terminal::warn(format_args!("{}: {remark}", path.display())));
    let claim = Out { out, overwrite: args.overwrite }.claim(imported.identity.clone(), Some(path))?;
    let names = Imported::FILES.into_iter().chain(args.csv.then_some(SUMMARY_CSV)).map(String::from);
    let dir = claim.write_with(names, |staging| {
        imported.write(staging)?;
        args.csv.then(|| write_csv(staging)).transpose()?;
        write_report(staging)
    })?;
    print_tables(dir).map(|()| announce_report(dir))
}

pub(crate) fn summarize(args: &Args, registry: &Registry) -> Result<()> {
    require!(
        args.out.is_none() || !Folder::exists(&args.source),
        "a study's tables go into its own folder, so leave out --out"
    );
    if args.source.is_file() || args.out.is_some() {
        return summarize_file(args);
    }
    let mut folder = open(&args.source, registry)?;
    for path in &args.add {
        let (fits, remarks) =
            folder.add_outside(&Source { path: path.clone(), sheet: None }, args.numbering, registry)?;
        remarks.iter().for_each(|remark| terminal::warn(format_args!("{}: {remark}", path.display())));
        terminal::note(format_args!("Added {} from {}.", counted(fits, "fit"), path.display()));
    }
    gather(&mut folder, &args.source, args.csv)
}

pub(crate) fn remove(args: &RemoveArgs, registry: &Registry) -> Result<()> {
    let mut folder = open(&args.dir, registry)?;
    terminal::note(format_args!("Removed {}.", counted(folder.remove(&args.method)?, "fit")));
    gather(&mut folder, &args.dir, false)
}

fn write_csv(dir: &Path) -> Result<()> {
    let (path, _lock) = (dir.join(SUMMARY_CSV), lock_folder(dir)?);
    let mut is_first = true;
    write_atomically(&path, |file| {
        Frame::read_batches(
            &dir.join("summary.parquet"),
            |_| true,
            |batch| batch.write_csv_rows(&mut *file, std::mem::take(&mut is_first)),
        )
    })
}

pub(crate) fn report(dir: &Path, registry: &Registry) -> Result<()> {
    if Folder::exists(dir) {
        let mut folder = open(dir, registry)?;
        if !folder.is_summarized() {
            return gather(&mut folder, dir, false);
        }
    }
    finish_replacing(dir)?;
    write_report(dir).map(|()| announce_report(dir))
}
