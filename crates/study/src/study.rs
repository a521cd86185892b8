//! A config resolved against a registry: scenarios that can make and analyse their data.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use itertools::Itertools;
use rayon::prelude::*;
use simnuts_analysis::{Prepared, options::Resolved};
use simnuts_scripts::{Function, Generator, Scripts};
use simnuts_store::{InputError, bad_input, did_you_mean, require};
use xxhash_rust::xxh3::xxh3_128;

use crate::{
    Config, Registry,
    config::Settings,
    methods::{Listed, Runner, Truths, names},
};

/// Stands for any function in a scenario's identity, so that the data do not depend on what its file is called.
const ANY_FUNCTION: &str = "<function>";
/// Scenarios are prepared on all threads only if that saves more than starting their workers takes.
const WORTH_SHARING: Duration = Duration::from_secs(2);

pub(crate) struct Scenario {
    pub prepared: Prepared,
    /// The generator, if it is a function.
    pub function: Option<Generator>,
    /// The root of its random streams, and its identity in a folder.
    pub key: u128,
    /// The parameters of each method.
    pub estimated: Vec<Vec<String>>,
    pub truths: Vec<Truths>,
    pub runners: Vec<Runner>,
}

/// Scenarios and methods, ready to run.
pub struct Study {
    /// What the study was made from, with the contents of its functions' files.
    pub config: Config,
    registry: Registry,
    pub(crate) scripts: Arc<Scripts>,
    pub(crate) is_calibration: bool,
    pub(crate) methods: Arc<[Listed]>,
    pub(crate) scenarios: Vec<Scenario>,
}

/// Whatever a config's choices cause is the user's to fix.
fn refused(error: anyhow::Error) -> InputError {
    InputError(format!("{error:#}"))
}

impl Study {
    /// Checks every scenario and method of `config`.
    pub fn new(mut config: Config, registry: &Registry) -> Result<Self> {
        let mut sources = std::mem::take(&mut config.sources);
        let named = config.methods.iter().filter_map(|entry| Some(names(entry)?.1));
        let scripts = Scripts::load(std::iter::once(&*config.generator).chain(named), &mut sources, &config.labels())?;
        let is_calibration = match scripts.get(&config.generator) {
            Some(_) => config.calibration,
            None => registry.is_calibration(&config.generator)?,
        };
        require!(is_calibration || !config.calibration, "`{}` does not draw its truth from a prior", config.generator);
        let methods: Vec<_> = config
            .methods
            .iter()
            .map(|own| Listed::new(own, &config, registry, &scripts, &mut sources))
            .try_collect()?;
        sources.keep_used();
        config.sources = sources;
        if let Some(name) = methods.iter().map(|own| &own.entry.name).duplicates().next() {
            bad_input!("two methods are named `{name}`; give each its own `name`");
        }
        let (registry, scripts, methods) = (registry.clone(), scripts.into(), methods.into());
        Self { config, registry, scripts, is_calibration, methods, scenarios: Vec::new() }.with_its_scenarios()
    }

    fn with_its_scenarios(mut self) -> Result<Self> {
        self.check_settings()?;
        // Blocks of a grid may overlap. A scenario keeps its first place.
        self.scenarios = self.all_scenarios()?.into_iter().unique_by(|scenario| scenario.key).collect();
        Ok(self)
    }

    /// The same methods, and the same workers, on another grid.
    pub(crate) fn with_grid(&self, grid: Vec<Settings>) -> Result<Self> {
        let (config, registry) = (Config { grid, ..self.config.clone() }, self.registry.clone());
        let (scripts, methods) = (Arc::clone(&self.scripts), Arc::clone(&self.methods));
        Self { config, registry, scripts, is_calibration: self.is_calibration, methods, scenarios: Vec::new() }
            .with_its_scenarios()
    }

    /// The generator, if it is a function.
    pub(crate) fn generator(&self) -> Option<&Function> {
        self.scripts.get(&self.config.generator)
    }

    /// Whether a method's fits depend on the user's code.
    pub(crate) fn uses_functions(&self, method: usize) -> bool {
        self.generator().is_some() || self.methods[method].code().is_some()
    }

    /// A misspelt setting would leave a function with its default.
    fn check_settings(&self) -> Result<()> {
        let Some(generator) = self.generator() else { return Ok(()) };
        let mut settings = self.config.settings.keys().cloned().chain(self.config.axes());
        match settings.find(|name| !generator.takes(name) && !self.methods.iter().any(|own| own.takes(name))) {
            Some(name) => {
                bad_input!("no function takes the setting `{name}`; {}", did_you_mean(&name, generator.arguments()))
            }
            None => Ok(()),
        }
    }

    fn all_scenarios(&self) -> Result<Vec<Scenario>> {
        let (all, began) = (self.config.scenarios(), Instant::now());
        let prepare = |index: usize| {
            self.scenario(&all[index]).map_err(refused).with_context(|| format!("scenario {}", index + 1))
        };
        let mut scenarios = Vec::new();
        while scenarios.len() < all.len() && began.elapsed() < WORTH_SHARING {
            scenarios.push(prepare(scenarios.len())?);
        }
        let others: Vec<_> = (scenarios.len()..all.len()).into_par_iter().map(prepare).collect();
        self.scripts.check()?;
        scenarios.into_iter().map(Ok).chain(others).collect()
    }

    fn scenario(&self, given: &Settings) -> Result<Scenario> {
        let Config { generator, seed, level, .. } = &self.config;
        let function = self.generator().map(|function| Generator::new(function, given, *level)).transpose()?;
        let mut prepared = match &function {
            Some(function) => Prepared::new(Arc::new(function.clone()), Resolved::as_given(given.clone())),
            None => self.registry.prepare(generator, given, &self.config.sources.directory)?,
        };
        let join = |own: &Listed| {
            own.join(&prepared, &self.registry, *level).with_context(|| format!("method `{}`", own.entry.name))
        };
        let joined = self.methods.iter().map(join).map_ok(|own| (own.estimated, own.runner, own.truths));
        let (estimated, runners, truths): (Vec<_>, Vec<_>, Vec<Truths>) = joined.collect::<Result<_>>()?;
        // A method's first estimand is the one to quote.
        prepared.focus = prepared
            .focus
            .iter()
            .chain(truths.iter().filter_map(|own| own.estimands.first()))
            .unique()
            .cloned()
            .collect();
        let name = if function.is_some() { ANY_FUNCTION } else { generator };
        let key = xxh3_128(&serde_json::to_vec(&(name, seed, &prepared.settings.changed))?);
        Ok(Scenario { key, truths, estimated, runners, function, prepared })
    }

    /// The same methods on another scenario alone.
    pub(crate) fn with_scenario(&self, settings: Settings) -> Result<Self> {
        Self::new(Config { settings, grid: Vec::new(), ..self.config.clone() }, &self.registry)
    }

    /// The number of scenarios.
    pub fn scenario_count(&self) -> usize {
        self.scenarios.len()
    }

    /// The methods' names.
    pub fn method_names(&self) -> impl Iterator<Item = &str> {
        self.methods.iter().map(|method| method.entry.name.as_str())
    }

    /// The places of the methods called `names`, or of all if there are no names.
    pub fn select_methods(&self, names: &[String]) -> Result<Vec<usize>> {
        if let Some(unknown) = names.iter().find(|name| !self.method_names().contains(name.as_str())) {
            bad_input!("the study has no method `{unknown}`; {}", did_you_mean(unknown, self.method_names()));
        }
        Ok(self.methods.iter().positions(|own| names.is_empty() || names.contains(&own.entry.name)).collect())
    }

    /// The first scenario's parameters of main interest.
    pub fn focus(&self) -> &[String] {
        &self.scenarios[0].prepared.focus
    }

    /// What the generator says of each scenario, once for all that share it.
    pub fn remarks(&self) -> Vec<String> {
        let own = self.scenarios.iter().zip(1..).flat_map(|(own, number)| {
            own.prepared.scenario.remarks().into_iter().map(move |remark| (remark, number..number + 1))
        });
        let mut numbers = indexmap::IndexMap::<String, Vec<_>>::new();
        own.for_each(|(remark, number)| numbers.entry(remark).or_default().push(number));
        let labelled = |(remark, numbers): (String, Vec<_>)| match numbers.len() {
            count if count == self.scenarios.len() => remark,
            count => format!(
                "Scenario{} {}: {remark}",
                if count > 1 { "s" } else { "" },
                numbers.into_iter().collect::<crate::Ranges>()
            ),
        };
        numbers.into_iter().map(labelled).collect()
    }

    /// An error if its functions can no longer be run. What has failed for that reason must not be kept.
    pub fn check_workers(&self) -> Result<()> {
        self.scripts.check()
    }
}
