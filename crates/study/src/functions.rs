//! What a folder knows of a study's functions and programs: their hashes, and copies of their files.

use std::{io::Write, path::Path};

use anyhow::Result;
use itertools::Itertools;
use simnuts_scripts::{Code, Sources, function_name};
use simnuts_store::{bad_input, write_atomically};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Folder, Study, index::Index, manifest::Manifest, summarize::GENERATOR};

const COPIES: &str = "code";

impl Manifest {
    /// The methods that have stored fits.
    pub fn methods_with_fits(&self, index: &Index) -> Vec<String> {
        let with_fits = self.plans().filter(|own| index.done(own.2.series).count() > 0);
        with_fits.map(|own| own.1).unique().cloned().collect()
    }

    /// Says how a function or a program differs from the one that the folder has under `key`, if it does.
    fn changes(&self, key: &str, name: &str, code: &Code) -> Option<String> {
        let changes = Some(self.code.get(key)?.changes(code)).filter(|own| !own.is_empty())?;
        let Some(own) = function_name(name) else { return Some(format!("the program `{name}` has changed")) };
        let helpers = changes.iter().filter(|&&name| name != own).take(5).join("`, `");
        let cause = if changes.contains(&own) { String::new() } else { format!(", through `{helpers}`,") };
        Some(format!("the function `{name}` has changed{cause}"))
    }

    /// Takes in the study's functions. Refuses one that has changed, if the `methods` to be run have fits from it.
    pub fn admit_functions(&mut self, study: &Study, methods: &[usize], index: &Index) -> Result<()> {
        if self.config.generator != study.config.generator {
            return Ok(());
        }
        let (with_fits, outcome) =
            (self.methods_with_fits(index), "since the folder's fits were made; nothing was changed");
        if let Some(function) = study.generator() {
            if let Some(change) = self.changes(GENERATOR, function.name(), &function.code()) {
                if !with_fits.is_empty() {
                    bad_input!(
                        "{change} {outcome}, so use another --out, or discard all fits with --redo {}",
                        study.method_names().chain(with_fits.iter().map(String::as_str)).unique().join(",")
                    );
                }
                // A process that still runs the old code must not add to the new series.
                self.methods.clone().iter().for_each(|known| self.discard(&known.name));
                self.code.clear();
            }
            self.code.entry(GENERATOR.into()).or_default().update(&function.code());
        }
        let mut refused = Vec::new();
        for (method, listed) in study.methods.iter().enumerate() {
            let (Some((file, code)), name) = (listed.code(), &listed.entry.name) else { continue };
            match self.changes(name, file, &code) {
                Some(change) if with_fits.contains(name) => {
                    refused.extend(methods.contains(&method).then_some((change, name)));
                    continue;
                }
                Some(_) => self.discard(name),
                None => {}
            }
            self.code.entry(name.clone()).or_default().update(&code);
        }
        if !refused.is_empty() {
            bad_input!(
                "{} {outcome}, so use a new name, or discard the old fits with --redo {}",
                refused.iter().map(|own| &own.0).unique().join(" and "),
                refused.iter().map(|own| own.1).join(",")
            );
        }
        Ok(())
    }
}

impl Folder {
    /// Keeps a copy of each of the study's files, under a name that its contents decide. The lock must be held.
    pub(crate) fn keep_files(&mut self, study: &Study) -> Result<()> {
        for (name, bytes) in &study.config.sources.files {
            let plain = Path::new(name).file_name().unwrap_or_default().display();
            let copy = format!("{COPIES}/{:016x}-{plain}", xxh3_64(bytes));
            if !self.path.join(&copy).exists() {
                std::fs::create_dir_all(self.path.join(COPIES))?;
                write_atomically(&self.path.join(&copy), |file| Ok(file.write_all(bytes)?))?;
            }
            self.manifest.files.insert(name.clone(), copy);
            self.manifest.directory = study.config.sources.directory.display().to_string();
        }
        Ok(())
    }

    /// The path of the folder's copy of a file.
    pub fn copy_of(&self, name: &str) -> Option<std::path::PathBuf> {
        self.manifest.files.get(name).map(|copy| self.path.join(copy))
    }

    /// The files where they were last run from, so that a replay sees a fix. The copies stand in for any that are gone.
    pub(crate) fn sources(&self) -> Result<Sources> {
        let directory = Some(Path::new(&self.manifest.directory)).filter(|own| own.is_dir());
        let mut sources = Sources { directory: directory.unwrap_or(Path::new("")).into(), ..Sources::default() };
        for (name, copy) in &self.manifest.files {
            if directory.is_none_or(|own| !own.join(name).is_file()) {
                sources.read(name, &self.path.join(copy))?;
            }
        }
        Ok(sources)
    }
}
