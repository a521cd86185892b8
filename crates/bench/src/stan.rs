//! Targets from a folder of Stan programs.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_stan::Program;
use simnuts_store::{InputError, read_json, require};

use crate::catalogue::{Visit, read_reference};

/// The `NAME` of each `NAME.stan` that has its `NAME.data.json`. The others are there to be included.
pub(crate) fn names(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(|error| InputError(format!("{}: {error}", folder.display())))?;
    let files: Vec<_> = entries.map_ok(|entry| entry.file_name()).try_collect()?;
    let names = files.iter().filter_map(|file| file.to_str()?.strip_suffix(".stan"));
    let names =
        names.filter(|name| folder.join(format!("{name}.data.json")).exists()).map(String::from).sorted().collect_vec();
    require!(!names.is_empty(), "{} has no NAME.stan with a NAME.data.json", folder.display());
    Ok(names)
}

/// The target reports its parameters, and whatever else its reference has.
pub(crate) fn with_target(folder: &Path, name: &str, visit: Visit) -> Result<()> {
    let [program, data, answers] =
        ["stan", "data.json", "reference.csv"].map(|end| folder.join(format!("{name}.{end}")));
    let (program, values) = (Program::open(&program, &[])?, read_json(&data)?);
    let values = values.as_object().ok_or_else(|| InputError("it must hold one object".into()).into());
    let mut posterior =
        values.and_then(|values| program.with_data(values, 0)).with_context(|| data.display().to_string())?;
    let reference = if answers.exists() { read_reference(&answers)? } else { Vec::new() };
    let place = |known: &crate::Known| {
        let unknown = || InputError(format!("{}: the program has no `{}`", answers.display(), known.parameter));
        posterior.all_names().iter().position(|own| *own == known.parameter).ok_or_else(unknown)
    };
    let places: Vec<usize> = reference.iter().map(place).try_collect()?;
    posterior.keep(&places)?;
    visit(&posterior, &reference)
}
