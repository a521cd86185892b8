//! A generator with its settings chosen, and its type erased.

use std::{any::Any, sync::Arc};

use anyhow::{Result, ensure};
use itertools::Itertools;
use simnuts_store::Frame;

use crate::{
    Context, Design, Fit, Generator, Random, TableGenerator, contained,
    options::{Resolved, Settings},
};

/// A method that takes its generator's own type of data.
pub type OwnMethod = Box<dyn Fn(&dyn Any, &Context) -> Result<Fit> + Send + Sync>;

/// A generator with its settings chosen.
pub trait Scenario: Send + Sync {
    /// All parameters, and those of main interest.
    fn parameters(&self) -> [Vec<String>; 2];

    /// Makes a data set, with the true value of each parameter.
    fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)>;

    /// One of its data sets as a table.
    fn table(&self, data: &dyn Any) -> Result<Frame>;

    /// One of the generator's own methods, with its parameters.
    fn method(&self, _name: &str, _options: &Settings) -> Option<Result<(Vec<String>, OwnMethod)>> {
        None
    }

    /// As [`Generator::remarks`].
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }

    /// As [`Generator::suggest`].
    fn suggest(&self, _options: &Settings) -> Settings {
        Settings::new()
    }

    /// As [`Generator::estimands`].
    fn estimands(&self, _options: &Settings) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// As [`Generator::true_values`].
    fn true_values(&self, _data: &dyn Any, _options: &Settings) -> Result<Vec<(String, f64)>> {
        Ok(Vec::new())
    }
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

    fn table(&self, data: &dyn Any) -> Result<Frame> {
        Ok(self.0.table(own_data(data)))
    }

    fn remarks(&self) -> Vec<String> {
        self.0.remarks()
    }

    fn suggest(&self, options: &Settings) -> Settings {
        self.0.suggest(options)
    }

    fn estimands(&self, options: &Settings) -> Result<Vec<String>> {
        self.0.estimands(options)
    }

    fn true_values(&self, data: &dyn Any, options: &Settings) -> Result<Vec<(String, f64)>> {
        self.0.true_values(own_data(data), options)
    }

    fn method(&self, name: &str, options: &Settings) -> Option<Result<(Vec<String>, OwnMethod)>> {
        self.1.names().contains(name).then(|| {
            let (method, _) = self.1.build(name, options)?;
            Ok((
                method.parameters(&self.0)?,
                Box::new(move |data: &dyn Any, context: &Context| method.fit(own_data(data), context)) as OwnMethod,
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

    fn table(&self, data: &dyn Any) -> Result<Frame> {
        Ok(own_data::<Frame>(data).clone())
    }
}

/// One scenario, ready to make data.
pub struct Prepared {
    /// The generator's settings.
    pub settings: Resolved,
    /// The parameters that have a true value.
    pub parameters: Vec<String>,
    /// Those of main interest.
    pub focus: Vec<String>,
    /// The generator.
    pub scenario: Arc<dyn Scenario>,
    /// Whether it has read a file from the config's folder.
    pub reads_a_file: bool,
}

impl Prepared {
    /// Asks the generator for its parameters.
    pub fn new(scenario: Arc<dyn Scenario>, settings: Resolved) -> Self {
        let [parameters, focus] = scenario.parameters();
        Self { settings, parameters, focus, scenario, reads_a_file: false }
    }

    /// Makes a data set, with the true value of each parameter. A panic becomes an error.
    pub fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)> {
        let (data, truth) = contained(|| self.scenario.generate(rng))?;
        ensure!(truth.len() == self.parameters.len(), "it must give one true value for each parameter");
        Ok((data, truth))
    }
}
