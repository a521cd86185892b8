//! `simulate`.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use rayon::prelude::*;
use simnuts_store::{Column, Frame, counted, require, write_atomically, write_parquet_in_batches};
use simnuts_study::{Ranges, Registry, Replicate, config::MAX_REPLICATES};

use crate::{run, terminal};

const MOST_DATA_SETS: u64 = 100_000_000;
/// A generator that fails this often in a row is taken to fail always.
const MOST_TRIED: usize = 1000;
const ROWS_PER_BATCH: usize = 1 << 17;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  simnuts simulate sim-configs/feno.toml --scenario 11 --replicate 1 --out one.csv
  simnuts simulate sim-configs/feno.toml --scenario 1,11 --replicate 1-100 --out data.parquet

One data set in a CSV file has only its own columns. Otherwise `scenario` and `replicate` come first,
and the true values go to a second file, such as data.truth.parquet.")]
pub(crate) struct Args {
    /// The study's TOML file
    config: PathBuf,
    /// The scenarios, such as 1,5-9
    #[arg(long, alias = "scenarios", value_name = "LIST")]
    scenario: Ranges,
    /// The replicates, such as 1-100
    #[arg(long, alias = "replicates", value_name = "LIST")]
    replicate: Ranges,
    /// A .csv or .parquet file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Change the config, as for `run`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Replace a file that holds something else
    #[arg(long)]
    overwrite: bool,
}

type Sink<'a> = &'a mut dyn FnMut(&Frame) -> Result<()>;
/// Makes a table from a scenario's number and a replicate's, or says why the generator could not.
type Make<'a> = &'a (dyn Fn(u32, u32) -> Result<Frame, String> + Sync);

fn is_csv(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"))
}

/// Whether a file is absent, is an earlier one like `table`, or holds that very table.
fn is_replaceable(path: &Path, table: &Frame) -> bool {
    let Ok(file) = File::open(path) else { return !path.exists() };
    if !is_csv(path) {
        return Frame::read_notes(path).is_ok_and(|frame| frame.note("kind") == "simulated");
    }
    // One bare data set looks just like measured data, so only the same one may replace it.
    let (mut own, mut found) = (Vec::new(), Vec::new());
    let is_labelled = table.columns.contains_key("replicate");
    let start = if is_labelled { &table.take(0..0) } else { table };
    start.write_csv_rows(&mut own, true).is_ok()
        && file.take(own.len() as u64 + u64::from(!is_labelled)).read_to_end(&mut found).is_ok()
        && (found.is_empty() || found == own)
}

fn truth(replicate: &Replicate) -> Result<Frame> {
    let (names, values): (Vec<_>, Vec<_>) = replicate.truth()?.unzip();
    Ok(Frame::default().with("parameter", Column::texts(names)).with("truth", Column::Float(values)))
}

impl Args {
    /// Returns a complaint for each data set that the generator could not make.
    fn stream(&self, make: Make, sink: Sink) -> Result<Vec<String>> {
        let (mut batch, mut failures) = (Frame::default(), Vec::new());
        let all = self.scenario.numbers().cartesian_product(self.replicate.numbers());
        for chunk in &all.chunks(8 * rayon::current_num_threads()) {
            let tables = chunk.collect_vec().into_par_iter().map(|(scenario, replicate)| make(scenario, replicate));
            for table in tables.collect::<Vec<_>>() {
                if batch.rows() >= ROWS_PER_BATCH {
                    sink(&std::mem::take(&mut batch))?;
                }
                match table {
                    Ok(table) => batch.append(table.noting("kind", "simulated"))?,
                    Err(failure) => failures.push(failure),
                }
            }
        }
        if !batch.columns.is_empty() {
            sink(&batch)?;
        }
        Ok(failures)
    }

    /// The first table of a scenario that the generator can make.
    fn first(&self, make: Make, scenario: u32) -> Result<Frame> {
        let mut tables = self.replicate.numbers().take(MOST_TRIED).map(|replicate| make(scenario, replicate));
        let first = tables.next().expect("a list is not empty");
        first.or_else(|failure| tables.find_map(Result::ok).ok_or(anyhow!(failure)))
    }

    fn write(&self, path: &Path, make: Make) -> Result<Vec<String>> {
        let mut failures = Vec::new();
        let mut stream = |sink: Sink| self.stream(make, sink).map(|own| failures = own);
        if is_csv(path) {
            let mut is_first = true;
            write_atomically(path, |file| {
                stream(&mut |batch| batch.write_csv_rows(&mut *file, std::mem::take(&mut is_first)))
            })
        } else {
            write_parquet_in_batches(path, |writer| stream(&mut |batch| writer.write(batch)))
        }?;
        Ok(failures)
    }
}

pub(crate) fn simulate(args: &Args, registry: &Registry) -> Result<()> {
    let study = run::load(&args.config, &args.set, registry)?;
    let (count, extension) = (args.scenario.count() * args.replicate.count(), args.out.extension().unwrap_or_default());
    require!(is_csv(&args.out) || extension.eq_ignore_ascii_case("parquet"), "--out must end in .csv or .parquet");
    require!(
        args.scenario.last() as usize <= study.scenario_count(),
        "there is no scenario {}: the study has {}",
        args.scenario.last(),
        study.scenario_count()
    );
    require!(count <= MOST_DATA_SETS, "that is more data sets than the limit of {MOST_DATA_SETS}");

    require!(args.replicate.last() <= MAX_REPLICATES, "a replicate's number is beyond the limit of {MAX_REPLICATES}");

    let is_bare = count == 1 && is_csv(&args.out);
    let labelled = |table: fn(&Replicate) -> Result<Frame>, scenario: u32, replicate: u32| {
        let table = table(&study.replicate(scenario as usize - 1, replicate))
            .map_err(|error| format!("scenario {scenario}, replicate {replicate}: {error}"))?;
        if let Some(name) =
            ["scenario", "replicate"].into_iter().find(|&name| !is_bare && table.columns.contains_key(name))
        {
            return Err(format!("the data have a column `{name}` of their own; write one data set to a CSV file"));
        }
        let label = |number: u32| Column::counts(std::iter::repeat_n(number as usize, table.rows()));
        let labels = Frame::default().with("scenario", label(scenario)).with("replicate", label(replicate));
        Ok(if is_bare { table } else { labels.beside(table) })
    };
    let data = |scenario: u32, replicate: u32| labelled(|replicate| replicate.table(), scenario, replicate);
    let truths = |scenario: u32, replicate: u32| labelled(truth, scenario, replicate);
    let mut files: Vec<(PathBuf, Make)> = vec![(args.out.clone(), &data)];
    if !is_bare {
        files.push((args.out.with_extension(format!("truth.{}", extension.display())), &truths));
    }
    for (path, make) in &files {
        let layouts = args
            .scenario
            .numbers()
            .map(|scenario| Ok(args.first(make, scenario)?.take(0..0)))
            .collect::<Result<Vec<Frame>>>()?;
        require!(
            layouts.iter().all(|own| own.columns.keys().eq(layouts[0].columns.keys())),
            "these scenarios have different columns, so they need separate files"
        );
        require!(
            args.overwrite || is_replaceable(path, &args.first(make, args.scenario.last())?),
            "{} exists and holds something else; use another --out, or --overwrite",
            path.display()
        );
    }
    std::fs::create_dir_all(args.out.parent().unwrap_or(Path::new("")))?;
    let mut failures = Vec::new();
    for (path, make) in &files {
        failures = args.write(path, make)?;
        study.check_workers()?;
        terminal::note(format_args!("Wrote {}.", path.display()));
    }
    if let Some(first) = failures.first() {
        terminal::warning(format_args!("left out {}, such as {first}", counted(failures.len(), "data set")));
    }
    Ok(())
}
