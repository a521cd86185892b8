//! What a study's author supplies.

use std::{
    cell::Cell,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use simnuts_store::Frame;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::{Fit, options::Settings};

const NEARLY_NORMAL: f64 = 1e5;

/// The generator behind every random stream.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// The settings of one scenario, and how they make a data set. Each field can be a grid axis.
///
/// Seeds depend on the settings that differ from `Default`. Adding a field therefore changes no
/// result, but changing a default does.
pub trait Generator: Serialize + DeserializeOwned + Default + Send + Sync + 'static {
    /// A data set.
    type Data: 'static;

    /// Whether the truth is drawn from the prior, which makes the study a calibration.
    const DRAWS_FROM_PRIOR: bool = false;

    /// Reads any file that the settings name, from the config's `directory`. If there is one it says so, and notes a hash of
    /// it among the settings.
    fn load(&mut self, _directory: &Path) -> Result<bool> {
        Ok(false)
    }

    /// Refuses settings that make no sense.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The names of the parameters that have a true value.
    fn parameters(&self) -> Vec<String>;

    /// The same for a user's data, if they depend on its columns.
    fn parameters_in(&self, _data: &Self::Data) -> Vec<String> {
        self.parameters()
    }

    /// The parameters that short tables and the report show first.
    fn focus(&self) -> Vec<String> {
        self.parameters()
    }

    /// Makes a data set, with the true value of each parameter.
    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>);

    /// The data set as a table, for `simulate` and `replay`.
    fn table(&self, data: &Self::Data) -> Frame;

    /// What follows from the settings that a user should know.
    fn remarks(&self) -> Vec<String> {
        Vec::new()
    }

    /// Options for a [`Model`](crate::Model) that has these `options`. It takes those that it has left empty.
    fn suggest(&self, _options: &Settings) -> Settings {
        Settings::new()
    }

    /// Further parameters, such as marginal effects, that a method with these `options` estimates.
    fn estimands(&self, _options: &Settings) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Their true values for one data set, by name.
    fn true_values(&self, _data: &Self::Data, _options: &Settings) -> Result<Vec<(String, f64)>> {
        Ok(Vec::new())
    }
}

/// One scenario of a generator that is made at run time, from whatever settings a config gives. Any
/// [`Model`](crate::Model) can analyse its tables.
pub trait TableGenerator: Send + Sync + 'static {
    /// The names of the parameters that have a true value.
    fn parameters(&self) -> Vec<String>;

    /// Makes a data set, with the true value of each parameter. After an error the replicate counts for no method.
    fn generate(&self, rng: &mut Random) -> Result<(Frame, Vec<f64>)>;
}

/// A way to analyse the data sets of `G`.
pub trait Method<G: Generator>: Send + Sync + 'static {
    /// The names of its estimates, in order. Refuses options or scenarios that it cannot work with.
    fn parameters(&self, scenario: &G) -> Result<Vec<String>> {
        Ok(scenario.parameters())
    }

    /// The same for a user's data.
    fn parameters_in(&self, scenario: &G, data: &G::Data) -> Result<Vec<String>> {
        self.parameters(scenario)
            .map(|own| if own == scenario.parameters() { scenario.parameters_in(data) } else { own })
    }

    /// Analyses one data set. An error or a panic becomes a failed fit.
    fn fit(&self, data: &G::Data, context: &Context) -> Result<Fit>;
}

/// What a method is told besides the data.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The seed for any randomness in the method.
    pub seed: u64,
    /// The probability inside each interval.
    pub level: f64,
    /// Threads that the fit may use.
    pub threads: usize,
    /// Whether [`Fit::tables`] will be written. They can be left out otherwise.
    pub wants_tables: bool,
    /// Whether the study is a calibration, which needs [`Fit::draws`].
    pub wants_draws: bool,
    /// Set once the answer is no longer wanted.
    pub stop: Option<&'static AtomicBool>,
}

impl Default for Context {
    fn default() -> Self {
        Self { seed: 1, level: 0.95, threads: 1, wants_tables: false, wants_draws: false, stop: None }
    }
}

impl Context {
    /// Whether the run has been stopped. A long method can ask now and then, and return any error.
    pub fn should_stop(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Relaxed))
    }

    /// The multiplier for a normal interval at this level.
    pub fn z(&self) -> f64 {
        Normal::standard().inverse_cdf((1.0 + self.level) / 2.0)
    }

    /// The multiplier for a t interval at this level; NaN without degrees of freedom.
    pub fn t(&self, degrees_of_freedom: f64) -> f64 {
        if degrees_of_freedom > NEARLY_NORMAL {
            // Fisher's expansion, whose next term is below 1e-9. The general routine loses accuracy here.
            return self.z() + (self.z().powi(3) + self.z()) / (4.0 * degrees_of_freedom);
        }
        // The quantile takes longer than a simple method does, and a study asks for the same one again and again.
        thread_local!(static LAST: Cell<((f64, f64), f64)> = const { Cell::new(((0.0, 0.0), f64::NAN)) });
        let asked = (degrees_of_freedom, self.level);
        if LAST.get().0 != asked {
            let t = StudentsT::new(0.0, 1.0, degrees_of_freedom);
            LAST.set((asked, t.map_or(f64::NAN, |t| t.inverse_cdf((1.0 + self.level) / 2.0))));
        }
        LAST.get().1
    }
}
