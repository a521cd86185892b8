//! The folder of a fit, a replay or a benchmark, which one run writes whole.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Frame, finish_replacing, lock_folder, replace_files, require, write_atomically};
use simnuts_study::Folder;

use crate::inspect;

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
        finish_replacing(&self.out)?;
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

    /// Writes the tables, by the stems of their names, and the report. Earlier results stay until all are written.
    pub fn write(&self, tables: &IndexMap<String, Frame>) -> Result<()> {
        let out = &self.destination.out;
        let names =
            tables.keys().map(|stem| format!("{stem}.parquet")).chain([REPORT, RECORD].map(String::from)).collect_vec();
        let lock = lock_folder(out)?;
        replace_files(out, &self.replaced_files(&names)?, |staging| {
            write_atomically(&staging.join(RECORD), |file| {
                Ok(writeln!(file, "{}\n\n{}", self.identity, names.join("\n"))?)
            })?;
            tables.values().zip(&names).try_for_each(|(table, name)| table.write_parquet(&staging.join(name)))?;
            simnuts_report::write(staging).map(drop)
        })?;
        drop(lock);
        inspect::announce_report(&out.join(REPORT));
        Ok(())
    }
}
