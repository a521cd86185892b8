//! All the functions of one study.

use std::{collections::BTreeMap, fmt, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_store::{InputError, read_text, require};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Function,
    interpreter::{Interpreter, Setup},
    language::Language,
    value::{Value, Vector},
};

/// Where a config's files are.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sources {
    /// The folder that their names are relative to, and that functions run in.
    pub directory: PathBuf,
    /// The contents of files by name. These are not read from the folder.
    pub files: BTreeMap<String, Vec<u8>>,
    /// Whether what functions print goes to standard error.
    pub shows_output: bool,
    /// The files that have been asked for.
    #[serde(skip)]
    pub used: std::collections::BTreeSet<String>,
}

impl fmt::Debug for Sources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.files.iter().map(|(name, bytes)| (name, xxh3_64(bytes)))).finish()
    }
}

impl Sources {
    /// Takes the file at `path` for the one that the config calls `name`.
    pub fn read(&mut self, name: &str, path: &std::path::Path) -> Result<()> {
        let bytes = match Language::of(name) {
            Some((_, false)) => read_text(path)?.into(),
            _ => std::fs::read(path).map_err(|error| InputError(format!("{}: {error}", path.display())))?,
        };
        self.files.insert(name.into(), bytes);
        Ok(())
    }

    /// The contents of the file that the config calls `name`, which are read once.
    pub fn get(&mut self, name: &str) -> Result<&[u8]> {
        if !self.files.contains_key(name) {
            self.read(name, &self.directory.join(name))?;
        }
        self.used.insert(name.into());
        Ok(&self.files[name])
    }

    /// Forgets the files that no one has asked for since the last call.
    pub fn keep_used(&mut self) {
        let used = std::mem::take(&mut self.used);
        self.files.retain(|name, _| used.contains(name));
    }
}

/// A config's `FILE:FUNCTION`.
#[derive(Clone, Copy)]
struct Reference<'a> {
    whole: &'a str,
    file: &'a str,
    function: &'a str,
    language: Language,
    is_bundle: bool,
}

fn parse(whole: &str) -> Option<Reference<'_>> {
    let (file, function) = whole.rsplit_once(':').unwrap_or((whole, ""));
    let (language, is_bundle) = Language::of(file.trim())?;
    Some(Reference { whole, file: file.trim(), function: function.trim(), language, is_bundle })
}

fn load_request(references: &[Reference], sources: &Sources, labels: &[&str]) -> Value {
    // R's first file gets the global environment, which a bundle's functions expect.
    let files = references.iter().unique_by(|own| own.file).sorted_by_key(|own| !own.is_bundle).map(|own| {
        let bytes = Vector::Raw(sources.files[own.file].clone()).into();
        Value::record([("name", own.file.into()), ("is_bundle", own.is_bundle.into()), ("bytes", bytes)])
    });
    let functions =
        references.iter().map(|own| Value::record([("file", own.file.into()), ("name", own.function.into())]));
    let labels = labels.iter().map(|&label| label.into());
    Value::record([
        ("files", Value::list(files)),
        ("functions", Value::list(functions)),
        ("labels", Value::list(labels)),
    ])
}

/// The `FUNCTION` of a config's generator or method, if that is a function in a file.
pub fn function_name(reference: &str) -> Option<&str> {
    parse(reference).map(|own| own.function)
}

/// The functions that a config names, loaded.
#[derive(Default)]
pub struct Scripts {
    functions: IndexMap<String, Function>,
}

impl Scripts {
    /// Loads those of `names` that are functions. `labels` are the config's texts, any of which may name a helper.
    /// `sources` is left with the contents of every file, so that later edits change nothing.
    pub fn load<'a>(names: impl Iterator<Item = &'a str>, sources: &mut Sources, labels: &[&str]) -> Result<Self> {
        let references = names.unique().filter_map(parse).collect_vec();
        for Reference { whole, file, function, .. } in &references {
            require!(!function.is_empty(), "`{whole}` must name a function, as in `{file}:FUNCTION`");
            sources.get(file)?;
        }
        sources.directory =
            std::path::absolute(sources.directory.join(".")).context("cannot find the working folder")?;
        let mut functions = IndexMap::new();
        for language in references.iter().map(|own| own.language).unique() {
            let own = references.iter().copied().filter(|own| own.language == language).collect_vec();
            let (directory, load) = (sources.directory.clone(), load_request(&own, sources, labels));
            let interpreter =
                Arc::new(Interpreter::new(Setup { language, directory, shows_output: sources.shows_output, load })?);
            for (place, Reference { whole, file, .. }) in own.into_iter().enumerate() {
                let (interpreter, file_hash) = (Arc::clone(&interpreter), xxh3_64(&sources.files[file]));
                functions.insert(whole.into(), Function { name: whole.into(), interpreter, place, file_hash });
            }
        }
        Ok(Self { functions })
    }

    /// The function that the config calls `name`.
    pub fn get(&self, name: &str) -> Option<&Function> {
        self.functions.get(name)
    }

    /// Whether the config has no functions.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// A hash of the functions alone, which every worker of a run must share.
    pub fn hash(&self) -> u64 {
        xxh3_64(&self.functions.values().flat_map(|own| own.code().hash().to_le_bytes()).collect_vec())
    }

    /// An error if a worker could not be started. The fits that failed for that reason must not be kept.
    pub fn check(&self) -> Result<()> {
        match self.functions.values().find_map(|own| own.interpreter.fatal_error.get()) {
            Some(why) => Err(anyhow!("cannot start another worker: {why}")),
            None => Ok(()),
        }
    }
}
