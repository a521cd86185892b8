//! The folder of a fit, a replay or a benchmark, which one run writes whole.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_report::tables;
use simnuts_store::{Column, Frame, lock_folder, require, write_atomically};
use simnuts_study::{EstimateRows, Fit, Folder, Outcome, Status};

use crate::{inspect, terminal};

/// The file that says which run a folder holds and, after an empty line, which files that run wrote.
const RECORD: &str = "command.txt";
const REPORT: &str = "report.html";

#[derive(clap::Args)]
pub(crate) struct Destination {
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Replace different results in that folder
    #[arg(long)]
    overwrite: bool,
}

/// A destination that is free for one run.
pub(crate) struct Claim<'a> {
    destination: &'a Destination,
    /// Everything that the results depend on.
    identity: String,
    input: Option<PathBuf>,
}

impl Destination {
    /// Refuses a folder with other results. `input` is a file that must survive.
    pub fn claim(&self, identity: String, input: Option<&Path>) -> Result<Claim<'_>> {
        let identity = format!("simnuts, format 1\n{identity}");
        let claim = Claim { destination: self, identity, input: input.and_then(|input| input.canonicalize().ok()) };
        claim.replaced_files(&["estimates.parquet", "bench.parquet", REPORT, RECORD].map(String::from)).map(|_| claim)
    }
}

impl Claim<'_> {
    /// The earlier run's files, if they may go and if `wanted` may be written.
    fn replaced_files(&self, wanted: &[String]) -> Result<Vec<PathBuf>> {
        let Destination { out, overwrite } = self.destination;
        require!(!out.is_file(), "{} is a file, not a folder", out.display());
        require!(
            !Folder::exists(out) && !out.join("summary.parquet").exists(),
            "{} holds a study; use another --out",
            out.display()
        );
        let record = fs::read_to_string(out.join(RECORD)).unwrap_or_default();
        let (identity, listed) =
            record.split_once("\n\n").filter(|_| record.starts_with("simnuts")).unwrap_or_default();
        let earlier = listed
            .lines()
            .filter_map(|name| Some(out.join(Path::new(name).file_name()?)))
            .filter(|file| file.exists())
            .collect_vec();
        let advice = "use another --out, or --overwrite";
        require!(
            *overwrite || earlier.is_empty() || identity == self.identity,
            "{} holds different results; {advice}",
            out.display()
        );
        for file in wanted.iter().map(|name| out.join(name)).filter(|file| file.exists()).chain(earlier.clone()) {
            require!(
                file.canonicalize().ok() != self.input,
                "the results would replace the data file; use another --out"
            );
            require!(
                *overwrite || earlier.contains(&file),
                "{} exists and is not from this run; {advice}",
                file.display()
            );
        }
        Ok(earlier)
    }

    /// Writes the tables, by the stems of their names and in order, and then the report.
    pub fn write(&self, tables: &IndexMap<String, Frame>) -> Result<()> {
        let out = &self.destination.out;
        let names =
            tables.keys().map(|stem| format!("{stem}.parquet")).chain([REPORT, RECORD].map(String::from)).collect_vec();
        let lock = lock_folder(out)?;
        self.replaced_files(&names)?.into_iter().try_for_each(fs::remove_file)?;
        write_atomically(&out.join(RECORD), |file| Ok(writeln!(file, "{}\n\n{}", self.identity, names.join("\n"))?))?;
        tables.values().zip(&names).try_for_each(|(table, name)| table.write_parquet(&out.join(name)))?;
        drop(lock);
        inspect::write_report(out)
    }
}

/// One method's result on a data set.
pub(crate) struct Analysis {
    pub method: String,
    pub parameters: Vec<String>,
    pub outcome: Outcome,
    pub fit: Fit,
}

/// What the tables and the report say about a data set as a whole.
#[derive(Default)]
pub(crate) struct Heading {
    pub title: String,
    pub remarks: Vec<String>,
    pub level: f64,
    /// The rows of the forest plot: a panel, a label and a parameter.
    pub forest: Vec<[String; 3]>,
    /// The parameters that are log odds ratios.
    pub log_odds: Vec<String>,
    /// The data, if they were simulated. The estimates then have a truth.
    pub simulated: Option<Frame>,
}

/// Writes the files of a fit or a replay, and prints its table and remarks.
pub(crate) fn deliver(claim: &Claim, heading: Heading, analyses: &[Analysis]) -> Result<()> {
    let own_remarks =
        analyses.iter().flat_map(|own| own.fit.remarks.iter().map(|remark| format!("{}: {remark}", own.method)));
    let remarks = heading.remarks.into_iter().chain(own_remarks).join("\n");
    let mut estimates =
        EstimateRows::single(analyses.iter().map(|own| (&*own.method, &own.parameters[..], &own.outcome)))
            .noting("kind", "fit")
            .noting("title", heading.title)
            .noting("level", heading.level)
            .noting("remarks", &remarks)
            .noting("methods", analyses.iter().map(|own| &own.method).join("\n"))
            .noting("parameters", analyses.iter().flat_map(|own| &own.parameters).unique().join("\n"))
            .noting("forest", heading.forest.iter().map(|row| row.join("\t")).join("\n"))
            .noting("log_odds", heading.log_odds.join("\n"));
    let mut files = IndexMap::<String, Frame>::new();
    match heading.simulated {
        Some(data) => drop(files.insert("data".into(), data)),
        None => drop(estimates.columns.shift_remove("truth")),
    }
    for (method, (stem, table)) in
        analyses.iter().flat_map(|own| own.fit.tables.iter().map(|table| (&own.method, table)))
    {
        let mut table = table.clone();
        if *stem == "draws" {
            files.insert(
                if files.contains_key("draws") { format!("draws.{method}") } else { "draws".into() },
                table.noting("method", method),
            );
        } else {
            table.columns.shift_insert(0, "method".into(), Column::texts(std::iter::repeat_n(method, table.rows())));
            files.entry(stem.to_string()).or_default().append(table)?;
        }
    }
    estimates = estimates.noting("tables", files.keys().join("\n"));
    terminal::note(remarks);
    let text = tables::estimates(&estimates)?;
    // The estimates come last, so that a folder which has them is complete.
    files.insert("estimates".into(), estimates);
    claim.write(&files)?;
    terminal::table(&text)?;
    for Analysis { method, outcome, .. } in analyses.iter().filter(|own| own.outcome.status != Status::Ok) {
        let what =
            if outcome.status == Status::Failed { "failed" } else { "has not converged, so do not use its numbers" };
        terminal::warn(format_args!("warning: {method} {what}: {}", outcome.message));
    }
    Ok(())
}
