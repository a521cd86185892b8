//! The folder of a fit, a replay or a benchmark, which one run writes whole.

use std::{
    fmt::Display,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Frame, finish_replacing, lock_folder, replace_files, require, write_atomically};
use xxhash_rust::xxh3::xxh3_64;

use crate::program_hash;

/// The file that says which run a folder holds and, after an empty line, which files that run wrote.
const RECORD: &str = "command.txt";
const REPORT: &str = "report.html";

/// The version of every folder's layout.
pub const FORMAT: u32 = 2;
/// The files by which a study's folder is known.
pub const STUDY_FILES: [&str; 3] = ["study.json", "pieces", "summary.parquet"];

/// Where results go.
#[derive(Clone, Debug)]
pub struct Destination {
    /// The folder.
    pub out: PathBuf,
    /// Whether different results in it may be replaced.
    pub overwrite: bool,
}

/// What a run is.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// The command as typed.
    pub command: String,
    /// Everything that the results depend on. Only its hash is kept.
    pub identity: String,
    /// A file that must survive.
    pub input: Option<PathBuf>,
}

/// A destination that is free for one run.
pub struct Claim {
    destination: Destination,
    /// The record's lines for a reader.
    account: String,
    /// The line by which the same run knows the folder again.
    fingerprint: String,
    input: Option<PathBuf>,
}

impl Destination {
    /// Refuses a folder with other results.
    pub fn claim(self, Record { command, identity, input }: Record) -> Result<Claim> {
        finish_replacing(&self.out)?;
        let mut claim = Claim {
            destination: self,
            account: format!("simnuts {} (program {}), format {FORMAT}\n", env!("CARGO_PKG_VERSION"), program_hash()),
            fingerprint: format!("Fingerprint: {:016x}", xxh3_64(identity.as_bytes())),
            input: input.and_then(|input| input.canonicalize().ok()),
        };
        claim.add("Command", command);
        claim.replaced_files(&["estimates.parquet", "bench.parquet", REPORT, RECORD].map(String::from)).map(|_| claim)
    }
}

impl Claim {
    /// The two parts of the folder's record, which are empty if it has none.
    fn earlier_record(&self) -> (String, String) {
        let record = fs::read_to_string(self.destination.out.join(RECORD)).unwrap_or_default();
        let (account, listed) = record.split_once("\n\n").filter(|_| record.starts_with("simnuts")).unwrap_or_default();
        (account.into(), listed.into())
    }

    /// A table that this very run and program wrote earlier, unless that is to be overwritten.
    pub fn earlier_table(&self, stem: &str) -> Option<Frame> {
        let is_same_program = self.earlier_record().0.lines().next() == self.account.lines().next();
        let path = self.destination.out.join(format!("{stem}.parquet"));
        (is_same_program && !self.destination.overwrite).then(|| Frame::read(&path).ok())?
    }

    /// Adds a line to the record.
    pub fn add(&mut self, label: &str, text: impl Display) {
        self.account += &format!("{label}: {}\n", text.to_string().replace(char::is_control, " "));
    }

    /// The earlier run's files, if they may go and if `wanted` may be written.
    fn replaced_files(&self, wanted: &[String]) -> Result<Vec<PathBuf>> {
        let Destination { out, overwrite } = &self.destination;
        require!(!out.is_file(), "{} is a file, not a folder", out.display());
        let (account, listed) = self.earlier_record();
        let earlier = listed
            .lines()
            .filter_map(|name| Some(out.join(Path::new(name).file_name()?)))
            .filter(|file| file.exists())
            .collect_vec();
        // A study's tables are made from its pieces, and are not one run's to replace.
        let is_study =
            STUDY_FILES.map(|name| out.join(name)).iter().any(|file| file.exists() && !earlier.contains(file));
        require!(!is_study, "{} holds a study; use another --out", out.display());
        let advice = "use another --out, or --overwrite";
        require!(
            *overwrite || earlier.is_empty() || account.lines().contains(&*self.fingerprint),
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

    /// Has `write` put the files `names` and the report in a folder, and returns the destination. Earlier results stay
    /// until all are written.
    pub fn write_with(
        &self,
        names: impl IntoIterator<Item = String>,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<&Path> {
        let (out, names) =
            (&self.destination.out, names.into_iter().chain([REPORT, RECORD].map(String::from)).collect_vec());
        let _lock = lock_folder(out)?;
        replace_files(out, &self.replaced_files(&names)?, |staging| {
            write_atomically(&staging.join(RECORD), |file| {
                Ok(writeln!(file, "{}{}\n\n{}", self.account, self.fingerprint, names.join("\n"))?)
            })?;
            write(staging)
        })?;
        Ok(out)
    }

    /// The same for tables, by the stems of their names, and for further `files`. `report` makes the report from them.
    pub fn write(
        &self,
        tables: &IndexMap<String, Frame>,
        files: &[(&str, Vec<u8>)],
        report: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<&Path> {
        let name = |stem: &String| format!("{stem}.parquet");
        self.write_with(tables.keys().map(name).chain(files.iter().map(|own| own.0.into())), |staging| {
            tables.iter().try_for_each(|(stem, table)| table.write_parquet(&staging.join(name(stem))))?;
            for (name, bytes) in files {
                write_atomically(&staging.join(name), |file| Ok(file.write_all(bytes)?))?;
            }
            report(staging)
        })
    }
}
