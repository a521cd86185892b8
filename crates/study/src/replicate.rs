//! One simulated data set, its random streams, and its fits.

use std::{any::Any, collections::HashMap, ops::Range, sync::atomic::AtomicBool};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use rand::SeedableRng;
use simnuts_analysis::{Data, OnTables, contained};
use simnuts_scripts::{Held, Input};
use simnuts_store::Frame;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    Context, Fit, Outcome, Random, Status, Study,
    methods::{Runner, Truths},
    study::Scenario,
};

/// The seed for a method's name, or for the data if `purpose` is empty.
fn stream_seed(key: u128, replicate: u32, purpose: &str) -> u64 {
    let address = xxh3_64_with_seed(&key.to_le_bytes(), replicate.into());
    xxh3_64_with_seed(purpose.as_bytes(), address)
}

fn data_stream(scenario: &Scenario, replicate: u32) -> Random {
    Random::seed_from_u64(stream_seed(scenario.key, replicate, ""))
}

fn generator_failure(error: &anyhow::Error) -> String {
    format!("the generator failed, {error:#}")
}

fn without_data(parameters: usize, failure: &str) -> (Outcome, Fit) {
    let (outcome, fit) = Outcome::of(std::iter::repeat_n(f64::NAN, parameters), || Err(anyhow!(failure.to_owned())));
    (Outcome { status: Status::NoData, ..outcome }, fit)
}

impl Study {
    /// Simulates one data set. `scenario` counts from 0 and `replicate` from 1.
    pub fn replicate(&self, scenario: usize, replicate: u32) -> Replicate<'_> {
        let scenario = &self.scenarios[scenario];
        let generated = scenario.prepared.generate(&mut data_stream(scenario, replicate));
        Replicate { study: self, scenario, replicate, generated: generated.map_err(|error| generator_failure(&error)) }
    }

    fn context(&self, scenario: &Scenario, replicate: u32, method: usize) -> Context {
        Context {
            seed: stream_seed(scenario.key, replicate, &self.methods[method].entry.name),
            level: self.config.level,
            wants_draws: self.is_calibration,
            ..Context::default()
        }
    }

    /// The outcomes of the first few `replicates`, from one request to a worker. `None` unless the generator and the
    /// methods are functions of one language with no time limit, or if the worker met trouble.
    pub(crate) fn batch(
        &self,
        scenario: usize,
        replicates: Range<u32>,
        methods: &[usize],
    ) -> Option<Vec<Vec<Outcome>>> {
        let scenario = &self.scenarios[scenario];
        let generator = scenario.function.as_ref()?;
        let function = |&method: &usize| match &scenario.runners[method] {
            Runner::Function(own) if generator.shares_workers(own) && self.methods[method].timeout.is_none() => {
                Some(own)
            }
            _ => None,
        };
        let functions: Vec<_> = methods.iter().map(function).collect::<Option<_>>()?;
        let streams = |replicate: u32| {
            let contexts = methods.iter().map(|&method| self.context(scenario, replicate, method));
            (data_stream(scenario, replicate), contexts.collect())
        };
        let failed =
            |error| vec![without_data(scenario.prepared.parameters.len(), &generator_failure(&error)).0; methods.len()];
        let outcomes = generator.batch(&functions, &replicates.map(streams).collect_vec())?;
        Some(outcomes.into_iter().map(|own| own.unwrap_or_else(failed)).collect())
    }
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

    /// The data, if a function made them.
    pub(crate) fn held(&self) -> Option<&Held> {
        self.generated.as_ref().ok()?.0.downcast_ref()
    }

    /// An error if the generator failed, with the traceback of a function.
    pub(crate) fn check(&self) -> Result<()> {
        let Err(message) = &self.generated else { return Ok(()) };
        let stream = data_stream(self.scenario, self.replicate);
        let traceback = self.scenario.function.as_ref().map(|own| own.traceback(stream)).unwrap_or_default();
        Err(anyhow!("{}", format!("{message}\n{traceback}").trim_end()))
    }

    /// The data as a table.
    pub fn table(&self) -> Result<Frame> {
        self.scenario.prepared.scenario.table(&*self.generated()?.0)
    }

    pub(crate) fn data_for(&self, model: &OnTables) -> Result<Data> {
        match self.held().filter(|_| model.model.takes_values()) {
            Some(held) => Ok(Data::Values(Data::SIMULATED.into(), held.values()?)),
            None => self.table().map(Data::simulated),
        }
    }

    /// Each parameter with its true value.
    pub fn truth(&self) -> Result<impl Iterator<Item = (&str, f64)>> {
        Ok(self.scenario.prepared.parameters.iter().map(String::as_str).zip(self.generated()?.1.iter().copied()))
    }

    /// The parameters that a method estimates.
    pub fn parameters(&self, method: usize) -> &[String] {
        &self.scenario.estimated[method]
    }

    /// The true values of a method's parameters, or NaNs.
    pub(crate) fn truth_for(&self, method: usize) -> impl ExactSizeIterator<Item = f64> {
        let Truths { places, estimands, options } = &self.scenario.truths[method];
        let mut known = Vec::new();
        if let Ok((data, truth)) = &self.generated {
            known.extend(truth);
            // A data set may lack a level, and then has no such effect.
            let found = (!estimands.is_empty())
                .then(|| contained(|| self.scenario.prepared.scenario.true_values(&**data, options)));
            let found: HashMap<String, f64> = found.into_iter().flatten().flatten().collect();
            known.extend(estimands.iter().map(|name| found.get(name).unwrap_or(&f64::NAN)));
        }
        places.iter().map(move |place| place.and_then(|place| known.get(place).copied()).unwrap_or(f64::NAN))
    }

    /// Has `work` done with the data as a function takes them.
    pub(crate) fn as_input<T>(&self, work: impl FnOnce(&Input) -> T) -> T {
        let table = || self.table();
        work(&self.held().map_or(Input::Table(&table), Input::Held))
    }

    pub(crate) fn context(&self, method: usize) -> Context {
        self.study.context(self.scenario, self.replicate, method)
    }

    /// Applies a method.
    pub fn fit(&self, method: usize, wants_tables: bool) -> (Outcome, Fit) {
        self.fit_until(method, wants_tables, None)
    }

    pub(crate) fn fit_until(
        &self,
        method: usize,
        wants_tables: bool,
        stop: Option<&'static AtomicBool>,
    ) -> (Outcome, Fit) {
        let context = Context { wants_tables, stop, ..self.context(method) };
        let data = match &self.generated {
            Ok(generated) => &generated.0,
            Err(failure) => return without_data(self.parameters(method).len(), failure),
        };
        let (outcome, fit) = match &self.scenario.runners[method] {
            Runner::Own(own) => return Outcome::of(self.truth_for(method), || own(&**data, &context)),
            Runner::Model(model) => Outcome::of(self.truth_for(method), || model.fit(self.data_for(model)?, &context)),
            Runner::Function(function) => self.as_input(|input| {
                function.fit(input, &self.truth_for(method).collect_vec(), &context, self.study.methods[method].timeout)
            }),
        };
        (outcome.after(self.held().map_or(&[], |held| &held.warnings)), fit)
    }
}
