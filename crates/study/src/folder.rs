//! A study's folder: its manifest and its stored fits.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{InputError, bad_input, lock_folder, require, write_atomically};

use crate::{
    Build, Config, Outcome, Ranges, Registry, Study,
    manifest::{FORMAT, Manifest},
    pieces::{Index, Writer},
};

const MANIFEST: &str = "study.json";
const PIECES: &str = "pieces";

/// A folder of results.
pub struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) manifest: Manifest,
    pub(crate) index: Index,
}

fn read_manifest(folder: &Path) -> Result<Manifest> {
    let path = folder.join(MANIFEST);
    let damaged = |error| InputError(format!("{} is damaged: {error}", path.display()));
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let json: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    require!(
        json["format"] == FORMAT,
        "{} has format {}, but this version reads format {FORMAT}",
        path.display(),
        json["format"]
    );
    Ok(serde_json::from_value(json).map_err(damaged)?)
}

impl Folder {
    /// Whether `path` is a study's folder.
    pub fn exists(path: &Path) -> bool {
        path.join(MANIFEST).exists()
    }

    /// Opens a folder, which may be in use.
    pub fn open(path: &Path) -> Result<Self> {
        require!(Self::exists(path), "{} is not a study's folder: it has no {MANIFEST}", path.display());
        Ok(Self { path: path.into(), manifest: read_manifest(path)?, index: Index::scan(&path.join(PIECES))? })
    }

    /// Opens the folder for `study`, or imagines a new one. Nothing is written.
    pub fn for_study(path: &Path, study: &Study) -> Result<Self> {
        if Self::exists(path) {
            return Self::open(path);
        }
        require!(!path.is_file(), "{} is a file, not a folder", path.display());
        // The manifest is looked for again, since another process may have made the folder meanwhile.
        let taken =
            ["estimates.parquet", "summary.parquet", "outcomes.parquet", "summary.csv", "bench.parquet", "report.html"]
                .map(|name| path.join(name));
        if let Some(file) = taken.iter().find(|file| file.exists() && !Self::exists(path)) {
            bad_input!("{} exists but is not from a study that can be continued; use another --out", file.display());
        }
        Ok(Self { path: path.into(), manifest: Manifest::new(study), index: Index::scan(&path.join(PIECES))? })
    }

    /// Changes the manifest, starting from what is on the disk now, with other processes locked out.
    pub(crate) fn update<T>(&mut self, change: impl FnOnce(&mut Manifest) -> Result<T>) -> Result<T> {
        let _lock = lock_folder(&self.path)?;
        let mut before = None;
        if Self::exists(&self.path) {
            self.manifest = read_manifest(&self.path)?;
            before = Some(serde_json::to_vec_pretty(&self.manifest)?);
        }
        let result = change(&mut self.manifest)?;
        let after = serde_json::to_vec_pretty(&self.manifest)?;
        if before.as_ref() != Some(&after) {
            write_atomically(&self.path.join(MANIFEST), |file| Ok(std::io::Write::write_all(file, &after)?))?;
        }
        Ok(result)
    }

    /// Whether the study in `path` has stored fits since it was last summarized.
    pub fn is_ahead_of_its_summary(path: &Path) -> bool {
        let modified = |name: &str| path.join(name).metadata().and_then(|file| file.modified()).ok();
        Self::exists(path) && (modified("summary.parquet").is_none() || modified(PIECES) > modified("summary.parquet"))
    }

    pub(crate) fn writer(&self, build: Option<Build>) -> Writer {
        Writer::new(self.path.join(PIECES), build)
    }

    /// The pieces that fail their checksum. Their fits count as missing.
    pub fn damaged(&self) -> &[PathBuf] {
        &self.index.damaged
    }

    /// The builds that computed the stored fits.
    pub fn builds(&self) -> impl Iterator<Item = &Build> {
        self.index.builds.iter()
    }

    /// The place of the scenario with this number.
    pub(crate) fn place(&self, number: u32) -> Result<usize> {
        let count = self.manifest.scenarios.len();
        require!((1..=count).contains(&(number as usize)), "there is no scenario {number}: the study has {count}");
        Ok(number as usize - 1)
    }

    /// A study of one stored scenario alone, with the methods that were run on it.
    pub fn restore(&self, scenario: u32, registry: &Registry) -> Result<Study> {
        let stored = &self.manifest.scenarios[self.place(scenario)?];
        let own = self.manifest.methods.iter().filter(|entry| entry.method.is_some());
        let wanted = own.filter(|entry| stored.plans.is_empty() || stored.plans.contains_key(&entry.name));
        let methods = wanted.map(|entry| {
            let names = [("name".into(), entry.name.clone().into()), ("method".into(), entry.method.clone().into())];
            entry.options.clone().into_iter().chain(names).collect()
        });
        let (settings, config) = (stored.settings.clone(), self.manifest.config.clone());
        Study::new(Config { settings, grid: Vec::new(), methods: methods.collect(), ..config }, registry)
    }

    /// One stored fit.
    pub fn stored(&self, scenario: u32, replicate: u32, method: &str) -> Result<Option<Outcome>> {
        match self.manifest.scenarios[self.place(scenario)?].plans.get(method) {
            Some(plan) => self.index.cursor(plan.series, replicate..replicate + 1).get(replicate),
            None => Ok(None),
        }
    }

    /// Visits the replicates in `range` that any of `series` has, with the outcome of each.
    pub(crate) fn each_replicate(
        &self,
        series: &[u64],
        range: Range<u32>,
        mut visit: impl FnMut(u32, &[Option<Outcome>]) -> Result<()>,
    ) -> Result<()> {
        let stored: Ranges = series.iter().flat_map(|&series| self.index.done(series).parts().to_vec()).collect();
        let mut cursors = series.iter().map(|&series| self.index.cursor(series, range.clone())).collect_vec();
        let mut outcomes = vec![None; series.len()];
        for replicate in stored.parts().iter().flat_map(|part| part.start.max(range.start)..part.end.min(range.end)) {
            for (outcome, cursor) in outcomes.iter_mut().zip(&mut cursors) {
                *outcome = cursor.get(replicate)?;
            }
            visit(replicate, &outcomes)?;
        }
        Ok(())
    }
}
