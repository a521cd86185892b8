//! A config resolved against a registry: scenarios that can make and analyse their data.

use std::{any::Any, sync::atomic::AtomicBool};

use anyhow::{Context as _, Result, anyhow};
use itertools::Itertools;
use rand::SeedableRng;
use serde_json::Value;
use simnuts_analysis::Prepared;
use simnuts_store::{Frame, bad_input, did_you_mean, require};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::{Config, Context, Fit, Outcome, Random, Registry, Status, config::Settings, manifest::MethodEntry};

const TIMEOUT: &str = "timeout";
const LONGEST_TIMEOUT: f64 = 1e9;

pub(crate) struct Scenario {
    pub prepared: Prepared,
    /// The root of its random streams, and its identity in a folder.
    pub key: u128,
    /// For each method's parameter, its place among the generator's.
    truth_indices: Vec<Vec<Option<usize>>>,
}

/// Scenarios and methods, ready to run.
pub struct Study {
    /// What the study was made from.
    pub config: Config,
    registry: Registry,
    pub(crate) is_calibration: bool,
    /// With only the options that differ from the defaults.
    pub(crate) methods: Vec<MethodEntry>,
    /// For each method, all of its options.
    pub(crate) options: Vec<Settings>,
    /// For each method, the seconds that a fit may take.
    pub(crate) timeouts: Vec<Option<f64>>,
    pub(crate) scenarios: Vec<Scenario>,
}

pub(crate) fn check_method_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_alphanumeric() || " -_.+()=".contains(c);
    require!(
        (1..=100).contains(&name.len()) && name.chars().all(is_plain),
        "the method name `{name}` must be 1 to 100 letters, digits, spaces or any of -_.+()="
    );
    Ok(())
}

impl Study {
    /// Checks every scenario and method of `config`.
    pub fn new(config: Config, registry: &Registry) -> Result<Self> {
        let is_calibration = registry.is_calibration(&config.generator)?;
        let (mut methods, mut all_options, mut timeouts) = (Vec::<MethodEntry>::new(), Vec::new(), Vec::new());
        for entry in &config.methods {
            let mut options = entry.clone();
            let (name, method) = (options.shift_remove("name"), options.shift_remove("method"));
            let (Some(Value::String(name)), Some(Value::String(method))) =
                (name.clone().or(method.clone()), method.or(name))
            else {
                bad_input!("each of `methods` needs a `name` in quotes");
            };
            check_method_name(&name)?;
            require!(
                methods.iter().all(|other| other.name != name),
                "two methods are named `{name}`; give each its own `name`"
            );
            let resolve = |options: &Settings| registry.options(&config.generator, &method, options);
            // A method with an option of that name keeps it.
            let is_own = resolve(&Settings::new()).is_ok_and(|defaults| defaults.all.contains_key(TIMEOUT));
            let timeout = if is_own { None } else { options.shift_remove(TIMEOUT) };
            require!(
                timeout.as_ref().is_none_or(|value| value
                    .as_f64()
                    .is_some_and(|seconds| seconds > 0.0 && seconds <= LONGEST_TIMEOUT)),
                "the `timeout` of the method `{name}` must be a number of seconds, above 0 and at most {LONGEST_TIMEOUT}"
            );
            timeouts.push(timeout.and_then(|value| value.as_f64()));
            let options = resolve(&options).with_context(|| format!("method `{name}`"))?;
            all_options.push(options.all);
            methods.push(MethodEntry { name, method: Some(method), options: options.changed });
        }
        let with_methods = |given: &Settings| {
            let mut prepared = registry.prepare(&config.generator, given)?;
            for MethodEntry { name, method, options } in &methods {
                let method = method.as_deref().unwrap_or_default();
                prepared.add_method(registry, method, options).with_context(|| format!("method `{name}`"))?;
            }
            anyhow::Ok(prepared)
        };
        let prepare = |(index, given): (usize, &Settings)| {
            let prepared = with_methods(given).with_context(|| format!("scenario {}", index + 1))?;
            let identity = serde_json::to_vec(&(&config.generator, config.seed, &prepared.settings.changed))?;
            let places = |names: &Vec<String>| {
                names.iter().map(|name| prepared.parameters.iter().position(|own| own == name)).collect()
            };
            Ok(Scenario {
                key: xxh3_128(&identity),
                truth_indices: prepared.estimated.iter().map(places).collect(),
                prepared,
            })
        };
        let scenarios: Vec<Scenario> = config.scenarios().iter().enumerate().map(prepare).collect::<Result<_>>()?;
        // Blocks of a grid may overlap. A scenario keeps its first place.
        let scenarios = scenarios.into_iter().unique_by(|scenario| scenario.key).collect();
        Ok(Self {
            registry: registry.clone(),
            is_calibration,
            config,
            methods,
            options: all_options,
            timeouts,
            scenarios,
        })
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
        self.methods.iter().map(|method| method.name.as_str())
    }

    /// The places of the methods called `names`, or of all if there are no names.
    pub fn select_methods(&self, names: &[String]) -> Result<Vec<usize>> {
        if let Some(unknown) = names.iter().find(|name| !self.method_names().contains(name.as_str())) {
            bad_input!("the study has no method `{unknown}`; {}", did_you_mean(unknown, self.method_names()));
        }
        Ok((0..self.methods.len())
            .filter(|&index| names.is_empty() || names.contains(&self.methods[index].name))
            .collect())
    }

    /// The first scenario's parameters of main interest.
    pub fn focus(&self) -> &[String] {
        &self.scenarios[0].prepared.focus
    }

    /// Simulates one data set. `scenario` counts from 0 and `replicate` from 1.
    pub fn replicate(&self, scenario: usize, replicate: u32) -> Replicate<'_> {
        let scenario = &self.scenarios[scenario];
        let mut rng = Random::seed_from_u64(stream_seed(scenario.key, replicate, ""));
        let generated = scenario.prepared.generate(&mut rng);
        Replicate {
            study: self,
            scenario,
            replicate,
            generated: generated.map_err(|error| format!("the generator failed, {error:#}")),
        }
    }
}

/// The seed for a method's name, or for the data if `purpose` is empty.
fn stream_seed(key: u128, replicate: u32, purpose: &str) -> u64 {
    let address = xxh3_64_with_seed(&key.to_le_bytes(), replicate.into());
    xxh3_64_with_seed(purpose.as_bytes(), address)
}

/// One simulated data set.
pub struct Replicate<'a> {
    study: &'a Study,
    scenario: &'a Scenario,
    replicate: u32,
    generated: Result<(Box<dyn Any>, Vec<f64>), String>,
}

impl Replicate<'_> {
    fn generated(&self) -> Result<&(Box<dyn Any>, Vec<f64>)> {
        self.generated.as_ref().map_err(|message| anyhow!(message.clone()))
    }

    /// The data as a table.
    pub fn table(&self) -> Result<Frame> {
        Ok(self.scenario.prepared.table(&*self.generated()?.0))
    }

    /// Each parameter with its true value.
    pub fn truth(&self) -> Result<impl Iterator<Item = (&str, f64)>> {
        Ok(self.scenario.prepared.parameters.iter().map(String::as_str).zip(self.generated()?.1.iter().copied()))
    }

    /// The parameters that a method estimates.
    pub fn parameters(&self, method: usize) -> &[String] {
        &self.scenario.prepared.estimated[method]
    }

    /// Applies a method.
    pub fn fit(&self, method: usize, wants_tables: bool) -> (Outcome, Fit) {
        self.fit_until(method, wants_tables, None)
    }

    /// The true values of a method's parameters, or NaNs.
    pub(crate) fn truth_for(&self, method: usize) -> impl ExactSizeIterator<Item = f64> {
        let truth = |index: &Option<usize>| Some(self.generated.as_ref().ok()?.1[(*index)?]);
        self.scenario.truth_indices[method].iter().map(move |index| truth(index).unwrap_or(f64::NAN))
    }

    pub(crate) fn fit_until(
        &self,
        method: usize,
        wants_tables: bool,
        stop: Option<&'static AtomicBool>,
    ) -> (Outcome, Fit) {
        let context = Context {
            seed: stream_seed(self.scenario.key, self.replicate, &self.study.methods[method].name),
            level: self.study.config.level,
            threads: 1,
            wants_tables,
            wants_draws: self.study.is_calibration,
            stop,
        };
        let (outcome, fit) =
            Outcome::of(self.truth_for(method), || self.scenario.prepared.fit(method, &*self.generated()?.0, &context));
        (if self.generated.is_ok() { outcome } else { Outcome { status: Status::NoData, ..outcome } }, fit)
    }
}
