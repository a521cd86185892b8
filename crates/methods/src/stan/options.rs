//! A Stan program's options, on the command line and in a config.

use std::{path::Path, sync::Arc};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simnuts_analysis::{
    Flag, Manual, Program, Shape,
    options::{Resolved, Settings, resolve},
};
use simnuts_stan::{ReadFile, Starts};
use simnuts_store::{InputError, Values, bad_input, did_you_mean, option, parse_json, read_json, require};

use super::model::StanModel;
use crate::{Sampling, flags};

/// What a fit and a study share.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Options {
    /// A number, a file's name, or the values themselves.
    init: Value,
    include_paths: Vec<String>,
    pub exact_labels: Vec<String>,
    #[serde(flatten)]
    pub sampling: Sampling,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FitOptions {
    program: String,
    set: Vec<String>,
    keep: Vec<String>,
    #[serde(flatten)]
    shared: Options,
}

pub(super) fn manual() -> Manual {
    let init = "A JSON file of initial values, or the range of random ones on the unconstrained scale [default: 2]";
    Manual {
        title: "Stan".into(),
        about: "Any Stan program".into(),
        notes: "Examples:
  simnuts fit stan schools.stan --data schools.json --out fit
  simnuts fit stan line.stan --data measurements.csv --set prior_sd=10 --keep alpha,beta --out fit

A table gives each variable its column, and N its number of rows.
A .stan file needs stanli: pip install \"simnuts[stan]\"."
            .into(),
        operand: Some(
            Flag::new("program", Shape::Text, "MODEL", "A .stan file, or a library built by BridgeStan").required(),
        ),
        flags: vec![
            Flag::new("set", Shape::Repeated, "NAME=VALUE", "A variable that the data lack, such as J=8 or w=[1,2]"),
            Flag::new("keep", Shape::Names, "A,B", "The variables to report [default: all]"),
            Flag::new("init", Shape::Text, "FILE", init),
            Flag::new(
                "include_paths",
                Shape::Names,
                "DIR",
                "Where to look for an #include, before the program's folder",
            ),
            flags::exact_labels(),
            flags::sampler(),
            flags::ess(),
        ],
    }
}

impl Options {
    fn starts(&self, read: impl FnOnce(&str) -> Result<Value>) -> Result<Option<Starts>> {
        let radius = self.init.as_f64().or_else(|| self.init.as_str()?.parse().ok());
        let values = match (&self.init, radius) {
            (Value::Null, _) => return Ok(None),
            (_, Some(radius)) if radius >= 0.0 && radius.is_finite() => return Ok(Some(Starts::Within(radius))),
            (Value::String(file), None) => read(file)?,
            (given, _) => super::data::plain(given),
        };
        let each = values.as_array().map_or(std::slice::from_ref(&values), Vec::as_slice);
        match each.iter().map(|own| own.as_object().cloned()).collect() {
            Some(all) => Ok(Some(Starts::At(all))),
            None => {
                bad_input!("{} must give values by name, a list of such sets, or a number from 0 up", option("init"))
            }
        }
    }
}

fn refuse_unknown<'a>(
    program: &simnuts_stan::Program,
    mut given: impl Iterator<Item = &'a String>,
    others: &Settings,
) -> Result<()> {
    let Some(declarations) = program.declarations() else { return Ok(()) };
    let known = || declarations.iter().map(|own| &own.name).chain(others.keys());
    match given.find(|name| known().all(|own| own != *name)) {
        Some(name) => bad_input!("{} has no use for `{name}`; {}", program.name(), did_you_mean(name, known())),
        None => Ok(()),
    }
}

pub(super) fn for_fit(FitOptions { program, set, keep, shared }: FitOptions) -> Result<StanModel> {
    require!(!program.is_empty(), "name the program's file as the method, as in method = \"model.stan\"");
    shared.sampling.check()?;
    let program = simnuts_stan::Program::open(Path::new(&program), &shared.include_paths)?;
    let assignment = |text: &String| {
        let parsed = text.split_once('=').and_then(|(name, value)| Some((name.trim().into(), parse_json(value).ok()?)));
        parsed.ok_or_else(|| InputError(format!("write {} as in J=8 or w=[0.5,1.5], and not `{text}`", option("set"))))
    };
    let given: Values = set.iter().map(assignment).collect::<Result<_, _>>()?;
    refuse_unknown(&program, given.keys(), &Settings::new())?;
    let starts = shared.starts(|file| read_json(Path::new(file)))?;
    Ok(StanModel { program: Arc::new(program), options: shared, starts, given, keep, matcher: None })
}

/// Any option that is not one of ours is a variable of the data.
pub(super) fn for_study(
    name: &str,
    directory: &Path,
    read: ReadFile,
    given: &Settings,
) -> Result<(Box<dyn Program>, Resolved)> {
    let defaults = resolve::<Options>(&Settings::new())?.1.all;
    let (own, data): (Settings, Settings) = given.clone().into_iter().partition(|own| defaults.contains_key(&own.0));
    let (options, mut resolved) = resolve::<Options>(&own)?;
    options.sampling.check()?;
    let program = simnuts_stan::Program::load(name, directory, &options.include_paths, read)?;
    refuse_unknown(&program, data.keys(), &defaults)?;
    let starts =
        options.starts(|file| parse_json(&String::from_utf8_lossy(&read(file)?)).with_context(|| file.to_owned()))?;
    let Resolved { all, changed } = Resolved::as_given(data.clone());
    resolved.all.extend(all);
    resolved.changed.extend(changed);
    Ok((
        Box::new(StanModel {
            program: Arc::new(program),
            options,
            starts,
            given: data,
            keep: Vec::new(),
            matcher: None,
        }),
        resolved,
    ))
}
