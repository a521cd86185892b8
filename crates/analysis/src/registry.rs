//! The generators, methods and models that can be named, with their types erased.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};
use simnuts_store::{bad_input, did_you_mean};

use crate::{
    Design, Generator, Manual, Model, Prepared, Program, TableGenerator,
    design::OnFile,
    options::{Resolved, Settings, as_settings, normalized, resolve},
};

type BuildModel = Arc<dyn Fn(&Settings) -> Result<(Box<dyn Model>, Resolved)> + Send + Sync>;
type BuildScenario = Arc<dyn Fn(&Settings, &Path) -> Result<Prepared> + Send + Sync>;
type ResolveOptions = Arc<dyn Fn(&str, &Settings) -> Result<Resolved> + Send + Sync>;

/// Makes a program of a file, given its name, the folder that names are relative to, a way to read files by name, and a
/// method's options.
pub type LoadProgram =
    fn(&str, &Path, &mut dyn FnMut(&str) -> Result<Vec<u8>>, &Settings) -> Result<(Box<dyn Program>, Resolved)>;
type IsProgram = fn(&str) -> bool;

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
    /// A model's name, and some of its options.
    presets: IndexMap<String, (String, Settings)>,
    programs: Vec<(IsProgram, LoadProgram)>,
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
        let build: BuildScenario = Arc::new(move |given, directory| {
            let (mut generator, mut settings) = resolve::<G>(given)?;
            let reads_a_file = generator.load(directory)?;
            if reads_a_file {
                settings = resolve::<G>(&as_settings(&generator)?)?.1;
            }
            generator.check()?;
            Ok(Prepared { reads_a_file, ..Prepared::new(Arc::new((generator, Arc::clone(&design))), settings) })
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
        let build: BuildScenario = Arc::new(move |given, _| {
            let generator: Box<dyn TableGenerator> = Box::new(build(&normalized(given))?);
            Ok(Prepared::new(Arc::new(generator), Resolved::as_given(normalized(given))))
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

    /// Makes `name` a method of every generator: the `model`, with these `options`.
    pub fn with_preset(mut self, name: &str, model: &str, options: Settings) -> Self {
        self.presets.insert(name.into(), (model.into(), options));
        self
    }

    /// Makes each file whose name `is_program` a method of every generator.
    pub fn with_programs(mut self, is_program: IsProgram, load: LoadProgram) -> Self {
        self.programs.push((is_program, load));
        self
    }

    /// How to load a method, if it is a program.
    pub fn program_loader(&self, method: &str) -> Option<LoadProgram> {
        self.programs.iter().find(|own| own.0(method)).map(|own| own.1)
    }

    /// Each model's name and help.
    pub fn manuals(&self) -> impl Iterator<Item = (&str, &Manual)> {
        self.models.iter().map(|(name, (manual, _))| (name.as_str(), manual))
    }

    /// A model with these options.
    pub fn model(&self, name: &str, options: &Settings) -> Result<(Box<dyn Model>, Resolved)> {
        match (self.models.get(name), self.presets.get(name)) {
            (Some((_, build)), _) => build(options),
            (None, Some((model, preset))) => {
                self.model(model, &options.clone().into_iter().chain(preset.clone()).collect())
            }
            (None, None) => bad_input!("unknown model `{name}`; {}", did_you_mean(name, self.models.keys())),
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

    /// Whether a method is one of the generator's own. Those come before the models.
    pub fn is_own(&self, generator: &str, method: &str) -> bool {
        self.own_methods(generator).is_some_and(|own| own.0.iter().any(|name| name == method))
    }

    fn own_methods(&self, generator: &str) -> Option<&(Vec<String>, ResolveOptions)> {
        self.generators.get(generator)?.methods.as_ref()
    }

    /// Checks a method's options and completes them.
    pub fn options(&self, generator: &str, method: &str, given: &Settings) -> Result<Resolved> {
        match self.own_methods(generator) {
            Some((_, resolve)) if self.is_own(generator, method) => resolve(method, given),
            _ if self.models.contains_key(method) || self.presets.contains_key(method) => {
                Ok(self.model(method, given)?.1)
            }
            own => {
                let known = own.iter().flat_map(|own| &own.0).chain(self.models.keys()).chain(self.presets.keys());
                bad_input!("unknown method `{method}`; {}", did_you_mean(method, known.unique()))
            }
        }
    }

    /// One scenario, whose files are named from `directory`.
    pub fn prepare(&self, generator: &str, given: &Settings, directory: &Path) -> Result<Prepared> {
        (self.generator(generator)?.build)(given, directory)
    }
}
