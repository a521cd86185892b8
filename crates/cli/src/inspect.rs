//! `status`, `summarize` and `report`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indicatif::HumanCount;
use itertools::Itertools;
use simnuts_report::tables::{self, TextTable};
use simnuts_store::{Frame, Source, finish_replacing, lock_folder, write_atomically};
use simnuts_study::{Build, Folder, Numbering, Ranges, Registry};

use crate::{args::one_of, terminal};

const MOST_GAPS_LISTED: usize = 100;
const SUMMARY_CSV: &str = "summary.csv";

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simnuts summarize results --csv\n  simnuts summarize results --add from-r.parquet"
)]
pub(crate) struct SummarizeArgs {
    /// The study's folder, which may be in use
    dir: PathBuf,
    /// Keep estimates made by another program as a further method; the layout is that of estimates.parquet
    #[arg(long, value_name = "FILE")]
    add: Vec<PathBuf>,
    /// Whose scenario numbers those files have, if the config's and the folder's differ
    #[arg(long, requires = "add", value_parser = one_of([("config", Numbering::Config), ("folder", Numbering::Folder)]))]
    numbering: Option<Numbering>,
    /// Also write summary.csv
    #[arg(long)]
    csv: bool,
}

pub(crate) fn warn_of_damage(folder: &Folder, consequence: &str) {
    for path in folder.damaged() {
        terminal::warn(format_args!("warning: {} is damaged; {consequence}", path.display()));
    }
}

/// A sentence if the builds differ.
pub(crate) fn mixture<'a>(builds: impl Iterator<Item = &'a Build>) -> Option<String> {
    let builds = builds.sorted().dedup().collect_vec();
    (builds.len() > 1).then(|| {
        format!(
            "There is a mixture of builds: {}. Their data agree, but their draws may not.",
            builds.iter().join("; ")
        )
    })
}

/// Says so if there were fits that only `estimates.parquet` still had.
pub(crate) fn recover(folder: &mut Folder) -> Result<()> {
    let fits = folder.recover()?;
    if fits > 0 {
        terminal::warn(format_args!(
            "warning: {} fits were missing from pieces/, and have been recovered from estimates.parquet",
            HumanCount(fits)
        ));
    }
    Ok(())
}

fn open(dir: &Path, registry: &Registry) -> Result<Folder> {
    let mut folder = Folder::open(dir)?;
    warn_of_damage(&folder, "any fits that cannot be recovered count as missing until the study is run again");
    folder.adopt_copied(registry)?;
    recover(&mut folder)?;
    if folder.unlisted() > 0 {
        terminal::warn(format_args!(
            "warning: pieces/ also holds {} fits of another config, which are left out; `run` with it takes them in",
            HumanCount(folder.unlisted())
        ));
    }
    Ok(folder)
}

pub(crate) fn status(dir: &Path, registry: &Registry) -> Result<()> {
    let folder = open(dir, registry)?;
    let progress = folder.progress().collect_vec();
    let mut totals = TextTable::new("Fits", ["method", "done", "missing"], 1);
    for (method, own) in progress.iter().into_group_map_by(|own| &own.method).into_iter().sorted_by_key(|group| group.0)
    {
        let [done, missing] =
            [own.iter().map(|own| own.done).sum::<u64>(), own.iter().map(|own| own.missing.count()).sum()];
        totals.rows.push(vec![method.clone(), done.to_string(), missing.to_string()]);
    }
    terminal::table(&totals)?;

    // Scenarios with the same gaps share a row.
    let lacking = progress
        .iter()
        .filter(|own| own.missing.count() > 0)
        .into_group_map_by(|own| (own.scenario, own.missing.to_string()));
    let gaps = lacking.into_iter().map(|((scenario, missing), own)| {
        ((missing, own.iter().map(|own| &own.method).join(",")), scenario..scenario + 1)
    });
    let gaps = gaps
        .into_group_map()
        .into_iter()
        .map(|((missing, methods), scenarios)| (Ranges::from_iter(scenarios), missing, methods));
    let gaps = gaps.sorted_by_key(|gap| (gap.0.numbers().next(), gap.2.clone())).collect_vec();
    let mut missing = TextTable::new("Missing", ["scenarios", "replicates", "methods"], 3);
    missing.rows = gaps
        .iter()
        .take(MOST_GAPS_LISTED)
        .map(|(scenarios, gap, methods)| vec![scenarios.to_string(), gap.clone(), methods.clone()])
        .collect();
    missing.rows.extend((gaps.len() > MOST_GAPS_LISTED).then(|| vec!["…".into()]));
    terminal::table(&missing)?;
    terminal::table(&tables::failures(&folder.outcomes()?)?)?;

    let mut lines = vec![
        if gaps.is_empty() {
            "Everything asked for is done."
        } else {
            "The same `run` or `submit` command fills the gaps, or `summarize --add` for an outside method."
        }
        .to_owned(),
    ];
    lines.extend(
        (folder.unplanned().count() > 0).then(|| format!("Scenarios {} have not been asked for.", folder.unplanned())),
    );
    lines.extend(mixture(folder.builds()).or(folder.builds().next().map(|build| format!("Computed by {build}."))));
    terminal::print(lines.join("\n"))
}

/// Writes the tables and the report, and prints the short versions.
pub(crate) fn gather(folder: &mut Folder, dir: &Path, wants_csv: bool) -> Result<()> {
    folder.summarize()?;
    let summary = tables::read_summary(dir)?;
    terminal::table(&if summary.note("kind") == "calibration" {
        tables::calibration_verdict(&summary)?.0
    } else {
        tables::performance(&summary)?
    })?;
    terminal::table(&tables::failures(&Frame::read(&dir.join("outcomes.parquet"))?)?)?;
    let missing: u64 = folder.progress().map(|own| own.missing.count()).sum();
    if missing > 0 {
        terminal::warn(format_args!(
            "warning: {} fits are not done yet; `simnuts status` lists them",
            HumanCount(missing)
        ));
    }
    // An earlier CSV file must not fall behind.
    if wants_csv || dir.join(SUMMARY_CSV).exists() {
        write_csv(dir)?;
    }
    write_report(dir)
}

pub(crate) fn summarize(args: &SummarizeArgs, registry: &Registry) -> Result<()> {
    let mut folder = open(&args.dir, registry)?;
    for path in &args.add {
        let (fits, remarks) =
            folder.add_outside(&Source { path: path.clone(), sheet: None }, args.numbering, registry)?;
        remarks.iter().for_each(|remark| terminal::warn(format_args!("{}: {remark}", path.display())));
        terminal::note(format_args!("Added {fits} fits from {}.", path.display()));
    }
    gather(&mut folder, &args.dir, args.csv)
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
    })?;
    terminal::note(format_args!("Wrote {}.", path.display()));
    Ok(())
}

pub(crate) fn report(dir: &Path, registry: &Registry) -> Result<()> {
    if Folder::exists(dir) {
        let mut folder = open(dir, registry)?;
        if !folder.is_summarized() {
            return gather(&mut folder, dir, false);
        }
    }
    finish_replacing(dir)?;
    write_report(dir)
}

fn write_report(dir: &Path) -> Result<()> {
    simnuts_report::write(dir).map(|path| announce_report(&path))
}

pub(crate) fn announce_report(path: &Path) {
    terminal::note(format_args!("The report is {}.", path.display()));
}
