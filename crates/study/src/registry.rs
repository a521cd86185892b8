//! The generators and methods that a config can name, with their types erased.

use std::{any::Any, sync::Arc};

use anyhow::{Context as _, Result};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use simnuts_store::{Frame, InputError, bad_input, did_you_mean};

use crate::{
    Context, Fit, Generator, Method, Random,
    config::{Settings, interpret, interpret_blaming},
};

/// The options of a method that has none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NoOptions {}

/// Settings as a config gave them, completed from the defaults.
pub(crate) struct Resolved {
    pub all: Settings,
    /// Those that differ from the defaults, sorted by name: what seeds and comparisons use.
    pub changed: Settings,
}

fn resolve<T: Serialize + DeserializeOwned + Default>(given: &Settings) -> Result<(T, Resolved)> {
    let as_settings = |value: &T| anyhow::Ok(serde_json::to_value(value)?.as_object().cloned().unwrap_or_default());
    let defaults = as_settings(&T::default())?;
    if let Some(unknown) = given.keys().find(|key| !defaults.contains_key(*key)) {
        bad_input!("unknown key `{unknown}`; {}", did_you_mean(unknown, defaults.keys()));
    }
    let over_defaults = |given: Settings| defaults.clone().into_iter().chain(given).collect();
    let value: T = interpret(over_defaults(given.clone())).map_err(|error| {
        let alone = |(key, value): (&String, &Value)| {
            interpret_blaming::<T>(over_defaults(Settings::from_iter([(key.clone(), value.clone())])), key).err()
        };
        given.iter().find_map(alone).unwrap_or(error)
    })?;
    let all = as_settings(&value)?;
    let mut changed =
        Value::Object(all.clone().into_iter().filter(|(key, value)| defaults.get(key) != Some(value)).collect());
    changed.sort_all_objects();
    Ok((value, Resolved { all, changed: changed.as_object().cloned().unwrap_or_default() }))
}

type Build<G> = Box<dyn Fn(&Settings) -> Result<(Arc<dyn Method<G>>, Resolved)> + Send + Sync>;

/// A generator with the methods that can analyse its data.
pub struct Design<G: Generator> {
    methods: IndexMap<String, Build<G>>,
}

impl<G: Generator> Default for Design<G> {
    fn default() -> Self {
        Self { methods: IndexMap::new() }
    }
}

impl<G: Generator> Design<G> {
    /// Adds a method that `build` makes from the options in a config.
    pub fn method<O, M>(mut self, name: &str, build: impl Fn(O) -> M + Send + Sync + 'static) -> Self
    where
        O: Serialize + DeserializeOwned + Default,
        M: Method<G>,
    {
        let build: Build<G> = Box::new(move |given| {
            let (options, resolved) = resolve(given)?;
            Ok((Arc::new(build(options)), resolved))
        });
        self.methods.insert(name.into(), build);
        self
    }

    /// Adds a method with no options that estimates all of the generator's parameters.
    pub fn function(self, name: &str, fit: fn(&G::Data, &Context) -> Result<Fit>) -> Self {
        struct Function<G: Generator>(fn(&G::Data, &Context) -> Result<Fit>);
        impl<G: Generator> Method<G> for Function<G> {
            fn fit(&self, data: &G::Data, context: &Context) -> Result<Fit> {
                self.0(data, context)
            }
        }
        self.method(name, move |NoOptions {}| Function::<G>(fit))
    }
}

/// The designs that a program offers.
#[derive(Default)]
pub struct Registry {
    designs: IndexMap<String, Box<dyn AnyDesign>>,
}

impl Registry {
    /// Adds a design under the name that a config gives as `generator`.
    pub fn with<G: Generator>(mut self, name: &str, design: Design<G>) -> Self {
        self.designs.insert(name.into(), Box::new(design));
        self
    }

    pub(crate) fn design(&self, name: &str) -> Result<&dyn AnyDesign> {
        match self.designs.get(name) {
            Some(design) => Ok(&**design),
            None => bad_input!("unknown generator `{name}`; {}", did_you_mean(name, self.designs.keys())),
        }
    }
}

/// A method as a config lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MethodEntry {
    /// The label in the results.
    pub name: String,
    /// The registered method; `None` for estimates made by another program.
    pub method: Option<String>,
    pub options: Settings,
}

impl MethodEntry {
    /// For estimates made by another program.
    pub fn outside(name: &str) -> Self {
        Self { name: name.into(), method: None, options: Settings::new() }
    }
}

pub(crate) trait AnyDesign: Send + Sync {
    fn is_calibration(&self) -> bool;

    fn resolve_options(&self, method: &str, given: &Settings) -> Result<Resolved>;

    fn prepare(&self, given: &Settings, methods: &[MethodEntry]) -> Result<Prepared>;
}

/// One scenario, ready to run.
pub(crate) struct Prepared {
    pub settings: Resolved,
    pub parameters: Vec<String>,
    pub focus: Vec<String>,
    /// The parameters of each method.
    pub estimated: Vec<Vec<String>>,
    pub simulator: Box<dyn Simulator>,
}

pub(crate) trait Simulator: Send + Sync {
    fn generate(&self, rng: &mut Random) -> (Box<dyn Any>, Vec<f64>);

    fn fit(&self, method: usize, data: &dyn Any, context: &Context) -> Result<Fit>;

    fn table(&self, data: &dyn Any) -> Frame;
}

impl<G: Generator> Design<G> {
    fn build(&self, method: &str, given: &Settings) -> Result<(Arc<dyn Method<G>>, Resolved)> {
        match self.methods.get(method) {
            Some(build) => build(given),
            None => bad_input!("unknown method `{method}`; {}", did_you_mean(method, self.methods.keys())),
        }
    }
}

impl<G: Generator> AnyDesign for Design<G> {
    fn is_calibration(&self) -> bool {
        G::DRAWS_FROM_PRIOR
    }

    fn resolve_options(&self, method: &str, given: &Settings) -> Result<Resolved> {
        Ok(self.build(method, given)?.1)
    }

    fn prepare(&self, given: &Settings, entries: &[MethodEntry]) -> Result<Prepared> {
        let refused = |error: anyhow::Error| InputError(format!("{error:#}"));
        let (generator, settings) = resolve::<G>(given)?;
        generator.check().map_err(refused)?;
        let (mut methods, mut estimated) = (Vec::new(), Vec::new());
        for entry in entries {
            let (method, _) = self.build(entry.method.as_deref().unwrap_or_default(), &entry.options)?;
            estimated.push(
                method.parameters(&generator).map_err(refused).with_context(|| format!("method `{}`", entry.name))?,
            );
            methods.push(method);
        }
        let (parameters, focus) = (generator.parameters(), generator.focus());
        Ok(Prepared { settings, parameters, focus, estimated, simulator: Box::new(Typed { generator, methods }) })
    }
}

struct Typed<G: Generator> {
    generator: G,
    methods: Vec<Arc<dyn Method<G>>>,
}

fn own_data<G: Generator>(data: &dyn Any) -> &G::Data {
    data.downcast_ref().expect("a scenario is only given the data that it made")
}

impl<G: Generator> Simulator for Typed<G> {
    fn generate(&self, rng: &mut Random) -> (Box<dyn Any>, Vec<f64>) {
        let (data, truth) = self.generator.generate(rng);
        (Box::new(data), truth)
    }

    fn fit(&self, method: usize, data: &dyn Any, context: &Context) -> Result<Fit> {
        self.methods[method].fit(own_data::<G>(data), context)
    }

    fn table(&self, data: &dyn Any) -> Frame {
        self.generator.table(own_data::<G>(data))
    }
}
