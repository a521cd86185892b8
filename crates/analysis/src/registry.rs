//! The generators, methods and models that can be named, with their types erased.

use std::{any::Any, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use rand::SeedableRng;
use serde::{Serialize, de::DeserializeOwned};
use simnuts_store::{Frame, InputError, Table, bad_input, did_you_mean, require};

use crate::{
    Bound, Context, Design, Fit, Generator, Manual, Model, Random, TableGenerator, contained,
    design::OnFile,
    options::{Resolved, Settings, resolve},
};

/// A model's parameters are found from a trial data set. One may be unusable by chance, but not this many.
const PILOT_DATA_SETS: u64 = 20;

type AnyMethod = Box<dyn Fn(&dyn Any, &Context) -> Result<Fit> + Send + Sync>;
type BuildModel = Arc<dyn Fn(&Settings) -> Result<(Box<dyn Model>, Resolved)> + Send + Sync>;
type BuildScenario = Arc<dyn Fn(&Settings) -> Result<(Arc<dyn Scenario>, Resolved)> + Send + Sync>;
type ResolveOptions = Arc<dyn Fn(&str, &Settings) -> Result<Resolved> + Send + Sync>;

#[derive(Clone)]
struct GeneratorEntry {
    is_calibration: bool,
    build: BuildScenario,
    /// Its own methods, and how to check their options.
    methods: Option<(Vec<String>, ResolveOptions)>,
}

/// What a program offers.
#[derive(Clone, Default)]
pub struct Registry {
    generators: IndexMap<String, GeneratorEntry>,
    models: IndexMap<String, (Manual, BuildModel)>,
}

/// A generator with its settings chosen.
trait Scenario: Send + Sync {
    /// All parameters, and those of main interest.
    fn parameters(&self) -> [Vec<String>; 2];

    fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)>;

    fn table(&self, data: &dyn Any) -> Frame;

    /// One of the generator's own methods, with its parameters.
    fn method(&self, name: &str, options: &Settings) -> Option<Result<(Vec<String>, AnyMethod)>>;
}

fn own_data<T: 'static>(data: &dyn Any) -> &T {
    data.downcast_ref().expect("a scenario is only given the data that it made")
}

impl<G: Generator> Scenario for (G, Arc<Design<G>>) {
    fn parameters(&self) -> [Vec<String>; 2] {
        [self.0.parameters(), self.0.focus()]
    }

    fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)> {
        let (data, truth) = self.0.generate(rng);
        Ok((Box::new(data), truth))
    }

    fn table(&self, data: &dyn Any) -> Frame {
        self.0.table(own_data(data))
    }

    fn method(&self, name: &str, options: &Settings) -> Option<Result<(Vec<String>, AnyMethod)>> {
        self.1.names().contains(name).then(|| {
            let (method, _) = self.1.build(name, options)?;
            Ok((
                method.parameters(&self.0)?,
                Box::new(move |data: &dyn Any, context: &Context| method.fit(own_data(data), context)) as AnyMethod,
            ))
        })
    }
}

impl Scenario for Box<dyn TableGenerator> {
    fn parameters(&self) -> [Vec<String>; 2] {
        [(); 2].map(|()| (**self).parameters())
    }

    fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)> {
        let (table, truth) = (**self).generate(rng)?;
        Ok((Box::new(table), truth))
    }

    fn table(&self, data: &dyn Any) -> Frame {
        own_data::<Frame>(data).clone()
    }

    fn method(&self, _: &str, _: &Settings) -> Option<Result<(Vec<String>, AnyMethod)>> {
        None
    }
}

/// The one method of `model`, on a simulated data set.
fn bind<'a>(model: &'a dyn Model, scenario: &dyn Scenario, data: &dyn Any) -> Result<Bound<'a>> {
    let mut methods = model.read(&Table::from_frame("the simulated data", scenario.table(data)))?.methods;
    require!(methods.len() == 1, "in a study a model makes one fit; list each of its methods under a name of its own");
    Ok(methods.remove(0))
}

/// A model as a method. It estimates those of the generator's parameters that it has by name.
fn as_method(model: Box<dyn Model>, scenario: Arc<dyn Scenario>) -> Result<(Vec<String>, AnyMethod)> {
    let pilot = |seed: u64| {
        contained(
            || Ok(bind(&*model, &*scenario, &*scenario.generate(&mut Random::seed_from_u64(seed))?.0)?.parameters),
        )
    };
    let own = pilot(0).or_else(|error| (1..PILOT_DATA_SETS).find_map(|seed| pilot(seed).ok()).ok_or(error))?;
    let [known, _] = scenario.parameters();
    let shared = known.iter().filter(|name| own.contains(name)).cloned().collect_vec();
    require!(
        !shared.is_empty(),
        "none of its parameters ({}) has a true value: the generator's are {}",
        own.join(", "),
        known.join(", ")
    );
    let names = shared.clone();
    let fit = move |data: &dyn Any, context: &Context| {
        let Bound { parameters, fit, .. } = bind(&*model, &*scenario, data)?;
        let place = |name: &String| {
            parameters.iter().position(|own| own == name).with_context(|| format!("the fit has no `{name}`"))
        };
        let places = names.iter().map(place).collect::<Result<Vec<_>>>()?;
        Ok(fit(context)?.select(&places))
    };
    Ok((shared, Box::new(fit)))
}

impl Registry {
    /// Adds a design under the name that a config gives as `generator`.
    pub fn with<G: Generator>(mut self, name: &str, design: Design<G>) -> Self {
        let design = Arc::new(design);
        let [for_files, for_options] = [(); 2].map(|()| Arc::clone(&design));
        if let Some(read) = design.read {
            let build = move |options| OnFile::new(Arc::clone(&for_files), read, options);
            self = self.with_model(name, OnFile::manual(name, &design), build);
        }
        let options: ResolveOptions = Arc::new(move |method, given| Ok(for_options.build(method, given)?.1));
        let methods = Some((design.names().map(String::from).collect(), options));
        let build: BuildScenario = Arc::new(move |given| {
            let (generator, settings) = resolve::<G>(given)?;
            generator.check()?;
            Ok((Arc::new((generator, Arc::clone(&design))), settings))
        });
        self.generators.insert(name.into(), GeneratorEntry { is_calibration: G::DRAWS_FROM_PRIOR, build, methods });
        self
    }

    /// Adds a generator that `build` makes from each scenario's settings. It has no defaults.
    pub fn with_table_generator<G: TableGenerator>(
        mut self,
        name: &str,
        build: impl Fn(&Settings) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        let build: BuildScenario = Arc::new(move |given| {
            let generator: Box<dyn TableGenerator> = Box::new(build(given)?);
            Ok((Arc::new(generator), Resolved::new(given.clone(), &Settings::new())))
        });
        self.generators.insert(name.into(), GeneratorEntry { is_calibration: false, build, methods: None });
        self
    }

    /// Adds a model that `build` makes from its options. `name` is then a kind of `fit`, and a method of every generator.
    pub fn with_model<O: Serialize + DeserializeOwned + Default, M: Model>(
        mut self,
        name: &str,
        manual: Manual,
        build: impl Fn(O) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        let build: BuildModel = Arc::new(move |given| {
            let (options, resolved) = resolve(given)?;
            Ok((Box::new(build(options)?), resolved))
        });
        self.models.insert(name.into(), (manual, build));
        self
    }

    /// Each model's name and help.
    pub fn manuals(&self) -> impl Iterator<Item = (&str, &Manual)> {
        self.models.iter().map(|(name, (manual, _))| (name.as_str(), manual))
    }

    /// A model with these options.
    pub fn model(&self, name: &str, options: &Settings) -> Result<(Box<dyn Model>, Resolved)> {
        match self.models.get(name) {
            Some((_, build)) => build(options),
            None => bad_input!("unknown model `{name}`; {}", did_you_mean(name, self.models.keys())),
        }
    }

    fn generator(&self, name: &str) -> Result<&GeneratorEntry> {
        match self.generators.get(name) {
            Some(entry) => Ok(entry),
            None => bad_input!("unknown generator `{name}`; {}", did_you_mean(name, self.generators.keys())),
        }
    }

    /// Whether a generator draws the truth from the prior.
    pub fn is_calibration(&self, generator: &str) -> Result<bool> {
        Ok(self.generator(generator)?.is_calibration)
    }

    /// Checks a method's options and completes them. A generator's own methods come before the models.
    pub fn options(&self, generator: &str, method: &str, given: &Settings) -> Result<Resolved> {
        match &self.generator(generator)?.methods {
            Some((names, resolve)) if names.iter().contains(&method.to_owned()) => resolve(method, given),
            _ if self.models.contains_key(method) => Ok(self.model(method, given)?.1),
            own => {
                let known = own.iter().flat_map(|own| &own.0).chain(self.models.keys());
                bad_input!("unknown method `{method}`; {}", did_you_mean(method, known.unique()))
            }
        }
    }

    /// One scenario, with no methods yet.
    pub fn prepare(&self, generator: &str, given: &Settings) -> Result<Prepared> {
        let (scenario, settings) = (self.generator(generator)?.build)(given).map_err(refused)?;
        let [parameters, focus] = scenario.parameters();
        Ok(Prepared { settings, parameters, focus, estimated: Vec::new(), scenario, methods: Vec::new() })
    }
}

/// Whatever a config's choices cause is the user's to fix.
fn refused(error: anyhow::Error) -> InputError {
    InputError(format!("{error:#}"))
}

/// One scenario and its methods, ready to run.
pub struct Prepared {
    /// The generator's settings.
    pub settings: Resolved,
    /// The parameters that have a true value.
    pub parameters: Vec<String>,
    /// Those of main interest.
    pub focus: Vec<String>,
    /// The parameters of each method.
    pub estimated: Vec<Vec<String>>,
    scenario: Arc<dyn Scenario>,
    methods: Vec<AnyMethod>,
}

impl Prepared {
    /// Adds a method.
    pub fn add_method(&mut self, registry: &Registry, method: &str, options: &Settings) -> Result<()> {
        let of_tables = || as_method(registry.model(method, options)?.0, Arc::clone(&self.scenario));
        let (parameters, method) = self.scenario.method(method, options).unwrap_or_else(of_tables).map_err(refused)?;
        self.estimated.push(parameters);
        self.methods.push(method);
        Ok(())
    }

    /// Makes a data set, with the true value of each parameter. A panic becomes an error.
    pub fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)> {
        let (data, truth) = contained(|| self.scenario.generate(rng))?;
        ensure!(truth.len() == self.parameters.len(), "it must give one true value for each parameter");
        Ok((data, truth))
    }

    /// One of its data sets as a table.
    pub fn table(&self, data: &dyn Any) -> Frame {
        self.scenario.table(data)
    }

    /// Applies a method to one of its data sets.
    pub fn fit(&self, method: usize, data: &dyn Any, context: &Context) -> Result<Fit> {
        self.methods[method](data, context)
    }
}
