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
}

/// The file, its language, whether it is a bundle, and the function.
fn parse(name: &str) -> Option<(&str, Language, bool, &str)> {
    let (file, function) = name.rsplit_once(':').unwrap_or((name, ""));
    Language::of(file.trim()).map(|(language, is_bundle)| (file.trim(), language, is_bundle, function.trim()))
}

/// Whether a config's generator or method is a function in a file.
pub fn is_function(name: &str) -> bool {
    parse(name).is_some()
}

/// The functions that a config names, loaded.
#[derive(Default)]
pub struct Scripts {
    /// With the contents of every file, so that later edits change nothing.
    pub sources: Sources,
    functions: IndexMap<String, Function>,
}

impl Scripts {
    /// Loads those of `names` that are functions. `labels` are the config's texts, any of which may name a helper.
    pub fn load<'a>(names: impl Iterator<Item = &'a str>, mut sources: Sources, labels: &[&str]) -> Result<Self> {
        let parsed = names.unique().filter_map(|name| Some((name, parse(name)?))).collect_vec();
        for (name, (file, _, _, function)) in &parsed {
            require!(!function.is_empty(), "`{name}` must name a function, as in `{file}:FUNCTION`");
            if !sources.files.contains_key(*file) {
                sources.read(file, &sources.directory.join(file))?;
            }
        }
        sources.files.retain(|file, _| parsed.iter().any(|own| own.1.0 == file));
        sources.directory =
            std::path::absolute(sources.directory.join(".")).context("cannot find the working folder")?;
        let mut functions = IndexMap::new();
        for language in parsed.iter().map(|own| own.1.1).unique() {
            let own = parsed.iter().filter(|own| own.1.1 == language).collect_vec();
            // R's first file gets the global environment, which a bundle's functions expect.
            let files = own.iter().map(|own| (own.1.0, own.1.2)).unique().sorted_by_key(|file| !file.1).collect_vec();
            let file = |&(name, is_bundle): &(&str, bool)| {
                let bytes = Vector::Raw(sources.files[name].clone()).into();
                Value::record([("name", name.into()), ("is_bundle", is_bundle.into()), ("bytes", bytes)])
            };
            let function = |own: &&(&str, (&str, Language, bool, &str))| {
                Value::record([("file", own.1.0.into()), ("name", own.1.3.into())])
            };
            let load = vec![
                ("files", Value::list(files.iter().map(file))),
                ("functions", Value::list(own.iter().map(function))),
                ("labels", Value::list(labels.iter().map(|&label| label.into()))),
            ];
            let setup =
                Setup { language, directory: sources.directory.clone(), shows_output: sources.shows_output, load };
            let interpreter = Arc::new(Interpreter::new(setup)?);
            for (place, (name, (file, ..))) in own.into_iter().enumerate() {
                let (interpreter, file_hash) = (Arc::clone(&interpreter), xxh3_64(&sources.files[*file]));
                functions.insert(name.to_string(), Function { name: name.to_string(), interpreter, place, file_hash });
            }
        }
        Ok(Self { sources, functions })
    }

    /// The function that the config calls `name`.
    pub fn get(&self, name: &str) -> Option<&Function> {
        self.functions.get(name)
    }

    /// Whether the config has no functions.
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// A hash that changes with any edit to the files, and with the versions of their language and libraries.
    pub fn fingerprint(&self) -> u64 {
        let each = self.functions.values().map(|own| (own.code(), &own.interpreter.descriptions[own.place].libraries));
        xxh3_64(format!("{:?}", each.collect_vec()).as_bytes())
    }

    /// A hash of the functions alone, which every worker of a run must share.
    pub fn hash(&self) -> u64 {
        xxh3_64(&self.functions.values().flat_map(|own| own.code().hash().to_le_bytes()).collect_vec())
    }

    /// An error if a worker could not be started. The fits that failed for that reason must not be kept.
    pub fn check(&self) -> Result<()> {
        match self.functions.values().find_map(|own| own.interpreter.breakdown.get()) {
            Some(why) => Err(anyhow!("cannot start another worker: {why}")),
            None => Ok(()),
        }
    }
}
