//! A study's folder: its manifest and its stored fits.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::{FORMAT, STUDY_FILES};
use simnuts_store::{Frame, InputError, bad_input, did_you_mean, lock_folder, require, write_atomically};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Build, Config, Outcome, Ranges, Registry, Study, index::Index, manifest::Manifest, methods::names, piece::Writer,
    summarize::Fits,
};

const MANIFEST: &str = STUDY_FILES[0];
/// A copy, since the pieces mean nothing without it.
const SPARE_MANIFEST: &str = ".study.json";
const PIECES: &str = STUDY_FILES[1];
pub(crate) const ESTIMATES: &str = "estimates.parquet";
pub(crate) const TABLES: [&str; 3] = [ESTIMATES, STUDY_FILES[2], "outcomes.parquet"];
/// The note in each table that says which [contents](Folder::contents) it was made from.
pub(crate) const CONTENTS: &str = "contents";

/// A folder of results.
pub struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) manifest: Manifest,
    pub(crate) index: Index,
}

/// The manifest's file, if there is one. The hidden copy does not outlive the results, as after `rm -r results/*`.
fn manifest_path(folder: &Path) -> Option<PathBuf> {
    let has = |name: &str| folder.join(name).exists();
    let spare = (has(SPARE_MANIFEST) && (has(PIECES) || has(ESTIMATES))).then_some(SPARE_MANIFEST);
    has(MANIFEST).then_some(MANIFEST).or(spare).map(|name| folder.join(name))
}

fn read_manifest(path: &Path) -> Result<Manifest> {
    let damaged = |error: &dyn Display| {
        InputError(format!("{} is damaged: {error}; remove it, and `run` recovers the study", path.display()))
    };
    let bytes = simnuts_store::read_shared(path).with_context(|| format!("cannot read {}", path.display()))?;
    let json: Value = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
    require!(
        json["format"].as_u64().is_some_and(|format| (1..=FORMAT.into()).contains(&format)),
        "{} has format {}, but this version reads formats up to {FORMAT}",
        path.display(),
        json["format"]
    );
    let manifest: Manifest = serde_json::from_value(json).map_err(|error| damaged(&error))?;
    manifest.check().map_err(|error| damaged(&error))?;
    // Format 2 only adds keys. The file itself changes when the folder is next written to.
    Ok(Manifest { format: FORMAT, ..manifest })
}

impl Folder {
    /// Whether `path` is a study's folder.
    pub fn exists(path: &Path) -> bool {
        manifest_path(path).is_some()
    }

    /// Opens a folder, which may be in use.
    pub fn open(path: &Path) -> Result<Self> {
        let Some(manifest) = manifest_path(path) else {
            let advice = if path.join(PIECES).exists() { "; `run` with its config recovers it" } else { "" };
            bad_input!("{} is not a study's folder: it has no {MANIFEST}{advice}", path.display());
        };
        Ok(Self { path: path.into(), manifest: read_manifest(&manifest)?, index: Index::scan(&path.join(PIECES))? })
    }

    /// Opens the folder for `study`, or imagines a new one. Nothing is written.
    pub fn for_study(path: &Path, study: &Study) -> Result<Self> {
        if Self::exists(path) {
            return Self::open(path);
        }
        require!(!path.is_file(), "{} is a file, not a folder", path.display());
        let mut folder = Self {
            path: path.into(),
            manifest: Manifest::new(&study.config, study.is_calibration),
            index: Index::scan(&path.join(PIECES))?,
        };
        let taken = TABLES.into_iter().chain(["summary.csv", "bench.parquet", "report.html"]);
        let Some(file) = taken.map(|name| path.join(name)).find(|file| file.exists()) else { return Ok(folder) };
        // Another process may have made the folder meanwhile.
        if Self::exists(path) {
            return Self::open(path);
        }
        require!(
            folder.rebuild_manifest(study)?,
            "{} exists but is not from a study that this config can continue; use another --out",
            file.display()
        );
        Ok(folder)
    }

    /// Changes the manifest, starting from what is on the disk now, with other processes locked out.
    pub(crate) fn update<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _lock = lock_folder(&self.path)?;
        if let Some(path) = manifest_path(&self.path) {
            self.manifest = read_manifest(&path)?;
        }
        let result = change(self)?;
        let bytes = serde_json::to_vec_pretty(&self.manifest)?;
        for path in [MANIFEST, SPARE_MANIFEST].map(|name| self.path.join(name)) {
            if fs::read(&path).ok().as_ref() != Some(&bytes) {
                write_atomically(&path, |file| Ok(std::io::Write::write_all(file, &bytes)?))?;
            }
        }
        Ok(result)
    }

    /// A hash of the manifest and of which fits are stored. Files' times say nothing once they have been copied.
    pub(crate) fn contents(&self) -> String {
        let stored = |series: u64| (self.index.done(series).to_string(), self.index.timeouts(series).collect_vec());
        let done = self.manifest.plans().map(|(_, _, plan)| stored(plan.series)).collect_vec();
        format!(
            "{:016x}",
            xxh3_64(&serde_json::to_vec(&(&self.manifest, done)).expect("plain values have a JSON form"))
        )
    }

    /// Whether each of `tables` was made from what the folder holds now.
    pub(crate) fn is_shown_by(&self, tables: &[&str]) -> bool {
        let contents = self.contents();
        tables
            .iter()
            .all(|name| Frame::read_notes(&self.path.join(name)).is_ok_and(|notes| notes.note(CONTENTS) == contents))
    }

    /// Whether the tables were made from what the folder holds now.
    pub fn is_summarized(&self) -> bool {
        let has_outline = |notes: Frame| notes.notes.contains_key(simnuts_analysis::Outline::NOTE);
        self.is_shown_by(&TABLES) && Frame::read_notes(&self.path.join("summary.parquet")).is_ok_and(has_outline)
    }

    /// Reads the pieces again, which other processes may have added to.
    pub(crate) fn rescan(&mut self) -> Result<()> {
        Index::scan(&self.path.join(PIECES)).map(|index| self.index = index)
    }

    pub(crate) fn writer(&self, build: Option<Build>) -> Writer {
        Writer::new(self.path.join(PIECES), build)
    }

    /// The pieces that fail their checksum. Their fits count as missing.
    pub fn damaged(&self) -> &[PathBuf] {
        &self.index.damaged
    }

    /// The builds that computed the stored fits.
    pub fn builds(&self) -> BTreeSet<&Build> {
        self.manifest
            .plans()
            .flat_map(|(_, _, plan)| self.index.origins(plan.series))
            .filter_map(|origin| origin.1)
            .collect()
    }

    /// Drops all fits of some methods, and returns their number.
    pub fn remove(&mut self, methods: &[String]) -> Result<u64> {
        self.update(|Self { manifest, index, .. }| {
            let known = || manifest.methods.iter().map(|known| &known.name);
            if let Some(unknown) = methods.iter().find(|name| !known().contains(name)) {
                bad_input!("the folder has no method `{unknown}`; {}", did_you_mean(unknown, known()));
            }
            require!(
                known().any(|name| !methods.contains(name)),
                "that would leave no method; delete the folder instead"
            );
            let own = manifest.plans().filter(|(_, name, _)| methods.contains(name));
            let fits = own.map(|(_, _, plan)| index.done(plan.series).count()).sum();
            methods.iter().unique().for_each(|name| manifest.discard(name));
            Ok(fits)
        })
    }

    /// The place of the scenario with this number.
    pub(crate) fn place(&self, number: u32) -> Result<usize> {
        let count = self.manifest.scenarios.len();
        require!((1..=count).contains(&(number as usize)), "there is no scenario {number}: the study has {count}");
        Ok(number as usize - 1)
    }

    /// The config of one stored scenario alone, with the methods that were run on it.
    pub(crate) fn config_of(&self, scenario: u32) -> Result<Config> {
        let stored = &self.manifest.scenarios[self.place(scenario)?];
        let own = self.manifest.methods.iter().filter(|entry| entry.method.is_some());
        let wanted = own.filter(|entry| stored.plans.is_empty() || stored.plans.contains_key(&entry.name));
        // A function that the config has dropped may be gone from its file.
        let listed = self.manifest.config.methods.iter().filter_map(|entry| Some(names(entry)?.0)).collect_vec();
        let wanted =
            wanted.filter(|entry| listed.contains(&&*entry.name) || !self.manifest.code.contains_key(&entry.name));
        let methods = wanted.map(|entry| {
            let names = [("name".into(), entry.name.clone().into()), ("method".into(), entry.method.clone().into())];
            self.manifest.options.get(&entry.name).unwrap_or(&entry.options).clone().into_iter().chain(names).collect()
        });
        let (settings, sources, config) = (stored.settings.clone(), self.sources()?, self.manifest.config.clone());
        Ok(Config { settings, grid: Vec::new(), methods: methods.collect(), sources, ..config })
    }

    /// A study of one stored scenario alone, with the methods that were run on it.
    pub fn restore(&self, scenario: u32, registry: &Registry) -> Result<Study> {
        Study::new(self.config_of(scenario)?, registry)
    }

    /// One stored fit.
    pub fn stored(&self, scenario: u32, replicate: u32, method: &str) -> Result<Option<Outcome>> {
        match self.manifest.scenarios[self.place(scenario)?].plans.get(method) {
            Some(plan) => self.index.cursor(plan.series, replicate..replicate + 1).get(replicate),
            None => Ok(None),
        }
    }
}

impl Fits for Folder {
    fn each_replicate(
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
