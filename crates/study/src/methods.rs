//! A config's methods, checked, and then joined to each scenario.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use serde_json::Value;
use simnuts_analysis::{Matcher, OnTables, OwnMethod, Prepared, Program, options::Resolved};
use simnuts_scripts::{Code, Function, Scripts, Sources, function_name};
use simnuts_store::{InputError, bad_input, did_you_mean, require};

use crate::{Config, Registry, config::Settings, manifest::MethodEntry};

const TIMEOUT: &str = "timeout";
const LONGEST_TIMEOUT: f64 = 1e9;
const RENAME: &str = "rename";

pub(crate) fn check_method_name(name: &str) -> Result<()> {
    // macOS writes an accent apart from its letter.
    let is_accent = |c: char| ('\u{300}'..='\u{36f}').contains(&c);
    let is_plain = |c: char| c.is_alphanumeric() || is_accent(c) || " -_.+()=".contains(c);
    require!(
        (1..=100).contains(&name.len()) && name.chars().all(is_plain),
        "the method name `{name}` must be 1 to 100 letters, digits, spaces or any of -_.+()="
    );
    Ok(())
}

/// A method's name, and what it is. A function or a program is called by its own name, unless it is given another.
pub(crate) fn names(entry: &Settings) -> Option<(&str, &str)> {
    let method = entry.get("method").or(entry.get("name"))?.as_str()?;
    let name = entry.get("name").map_or(Some(method), Value::as_str)?;
    let file = if name == method { name.rsplit('/').next().unwrap_or(name) } else { name };
    Some((function_name(name).filter(|own| !own.is_empty()).unwrap_or(file), method))
}

/// A method in one scenario.
pub(crate) enum Runner {
    /// One of the generator's own.
    Own(OwnMethod),
    Model(OnTables),
    Function(simnuts_scripts::Method),
}

/// Where a method's true values are.
pub(crate) struct Truths {
    /// For each of its parameters, the place among the generator's and then the `estimands`.
    pub places: Vec<Option<usize>>,
    /// The further ones that its `options` ask for.
    pub estimands: Vec<String>,
    pub options: Settings,
}

pub(crate) struct Joined {
    pub estimated: Vec<String>,
    pub runner: Runner,
    pub truths: Truths,
}

/// One of a config's methods.
pub(crate) struct Listed {
    /// With only the options that differ from the defaults.
    pub entry: MethodEntry,
    /// All of them.
    pub options: Settings,
    /// The seconds that a fit may take.
    pub timeout: Option<f64>,
    pub function: Option<Function>,
    pub program: Option<Box<dyn Program>>,
    renamed: BTreeMap<String, String>,
}

fn function_options(function: &Function, given: Settings) -> Result<Resolved> {
    if let Some(unknown) = given.keys().find(|key| !function.takes(key) || *key == "data") {
        let hint = did_you_mean(unknown, function.arguments().filter(|&name| name != "data"));
        bad_input!("`{}` takes no option `{unknown}`; {hint}", function.name());
    }
    Ok(Resolved::as_given(given))
}

impl Listed {
    pub fn new(
        entry: &Settings,
        config: &Config,
        registry: &Registry,
        scripts: &Scripts,
        sources: &mut Sources,
    ) -> Result<Self> {
        let Some((name, method)) = names(entry) else { bad_input!("each of `methods` needs a `name` in quotes") };
        check_method_name(name)?;
        let (mut given, function) = (entry.clone(), scripts.get(method).cloned());
        given.retain(|key, _| key != "name" && key != "method");
        let resolve = |options: Settings| match &function {
            Some(function) => function_options(function, options),
            None => registry.options(&config.generator, method, &options),
        };
        // A method with an option of that name keeps it.
        let is_own = resolve(Settings::new()).is_ok_and(|defaults| defaults.all.contains_key(TIMEOUT));
        let timeout = if is_own { None } else { given.shift_remove(TIMEOUT) };
        let seconds = timeout.as_ref().and_then(Value::as_f64).filter(|&own| own > 0.0 && own <= LONGEST_TIMEOUT);
        require!(
            timeout.is_some() == seconds.is_some(),
            "the `timeout` of the method `{name}` must be a number of seconds, above 0 and at most {LONGEST_TIMEOUT}"
        );
        let rename = if registry.is_own(&config.generator, method) { None } else { given.shift_remove(RENAME) };
        let renamed = rename.clone().map(serde_json::from_value).transpose().map_err(|_| {
            InputError(format!("write the `rename` of the method `{name}` as {{ its_name = \"the truth's name\" }}"))
        })?;
        let directory = sources.directory.clone();
        let loaded = match registry.program_loader(method) {
            Some(load) => load(method, &directory, &mut |file| Ok(sources.get(file)?.into()), &given)
                .map(|own| (Some(own.0), own.1)),
            None => resolve(given).map(|resolved| (None, resolved)),
        };
        let (program, Resolved { mut all, mut changed }) = loaded.with_context(|| format!("method `{name}`"))?;
        for options in [&mut all, &mut changed] {
            options.extend(rename.clone().map(|rename| (RENAME.into(), rename)));
        }
        let code = [scripts.get(&config.generator), function.as_ref()].map(|own| own.map(|own| own.code().hash()));
        let code = code
            .into_iter()
            .flatten()
            .chain(program.as_ref().map(|own| own.hash()))
            .reduce(|generator, method| generator.rotate_left(1) ^ method);
        let entry = MethodEntry { name: name.into(), method: Some(method.into()), options: changed, code };
        Ok(Self { entry, options: all, timeout: seconds, function, program, renamed: renamed.unwrap_or_default() })
    }

    /// What the config calls the user's code behind it, and that code's hashes.
    pub fn code(&self) -> Option<(&str, Code)> {
        let of_program = || self.program.as_ref().map(|own| Code::whole(own.hash()));
        Some((self.entry.method.as_deref()?, self.function.as_ref().map(Function::code).or_else(of_program)?))
    }

    pub fn takes(&self, setting: &str) -> bool {
        self.function.iter().any(|own| own.takes(setting)) || self.program.iter().any(|own| own.takes(setting))
    }

    pub fn matcher(&self, parameters: &[String]) -> Matcher {
        Matcher::new(parameters, &self.renamed)
    }

    /// What it may estimate in a scenario, and how to run it there.
    pub fn join(&self, prepared: &Prepared, registry: &Registry, level: f64) -> Result<Joined> {
        let (method, mut changed) = (self.entry.method.as_deref().unwrap_or_default(), self.entry.options.clone());
        let (own, mut options) = (prepared.scenario.method(method, &changed).transpose()?, self.options.clone());
        changed.shift_remove(RENAME);
        if own.is_none() && self.code().is_none() {
            let is_open = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
            let suggested = prepared
                .scenario
                .suggest(&options)
                .into_iter()
                .filter(|own| self.options.get(&own.0).is_some_and(is_open));
            changed.extend(suggested);
            options.extend(changed.clone());
        }
        let estimands = prepared.scenario.estimands(&options)?;
        let known = [&prepared.parameters[..], &estimands].concat();
        let (matcher, settings) = (self.matcher(&known), &prepared.settings.all);
        let (estimated, runner) = match (own, &self.function, &self.program) {
            (Some((estimated, method)), ..) => (estimated, Runner::Own(method)),
            (_, Some(function), _) => {
                require!(
                    !settings.contains_key("level") || function.arguments().all(|name| name != "level"),
                    "its `level` could be the setting or the level of its intervals; rename the setting"
                );
                let written = self.options.clone().into_iter().filter(|own| own.0 != RENAME);
                let offered = settings.clone().into_iter().chain(written).collect();
                (known.clone(), Runner::Function(simnuts_scripts::Method::new(function, &offered, level, matcher)?))
            }
            (_, _, Some(program)) => {
                (known.clone(), Runner::Model(OnTables { model: program.model(settings, &matcher), matcher }))
            }
            _ => (known.clone(), Runner::Model(OnTables { model: registry.model(method, &changed)?.0, matcher })),
        };
        let places = estimated.iter().map(|name| known.iter().position(|own| own == name)).collect();
        Ok(Joined { estimated, runner, truths: Truths { places, estimands, options } })
    }
}
