//! What a study's author supplies.

use std::cell::Cell;

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use simnuts_store::Frame;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The generator behind every random stream.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Calibration ranks the truth among this many posterior draws.
pub const RANK_DRAWS: usize = 99;

/// The settings of one scenario, and how they make a data set. Each field can be a grid axis.
///
/// Seeds depend on the settings that differ from `Default`. Adding a field therefore changes no
/// result, but changing a default does.
pub trait Generator: Serialize + DeserializeOwned + Default + Send + Sync + 'static {
    /// A data set.
    type Data: 'static;

    /// Whether the truth is drawn from the prior, which makes the study a calibration.
    const DRAWS_FROM_PRIOR: bool = false;

    /// Refuses settings that make no sense.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The names of the parameters that have a true value.
    fn parameters(&self) -> Vec<String>;

    /// The parameters that short tables and the report show first.
    fn focus(&self) -> Vec<String> {
        self.parameters()
    }

    /// Makes a data set, with the true value of each parameter.
    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>);

    /// The data set as a table, for `simulate` and `replay`.
    fn table(&self, data: &Self::Data) -> Frame;
}

/// A way to analyse the data sets of `G`.
pub trait Method<G: Generator>: Send + Sync + 'static {
    /// The names of its estimates, in order. Refuses options or scenarios that it cannot work with.
    fn parameters(&self, scenario: &G) -> Result<Vec<String>> {
        Ok(scenario.parameters())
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
}

/// A method's answer for one parameter. NaN stands for anything that the method does not give.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Estimate {
    /// The point estimate or the posterior mean.
    pub estimate: f64,
    /// Its standard error or the posterior sd.
    pub std_error: f64,
    /// The lower end of the interval.
    pub conf_low: f64,
    /// The upper end of the interval.
    pub conf_high: f64,
    /// R-hat.
    pub rhat: f64,
    /// The bulk ESS.
    pub ess_bulk: f64,
    /// The tail ESS.
    pub ess_tail: f64,
    /// How many units, such as participants, the method could not use.
    pub lost: Option<u32>,
}

impl Estimate {
    /// No answer.
    pub const MISSING: Self = Self::point(f64::NAN);

    /// An estimate with no standard error.
    pub const fn point(estimate: f64) -> Self {
        let none = f64::NAN;
        Self {
            estimate,
            std_error: none,
            conf_low: none,
            conf_high: none,
            rhat: none,
            ess_bulk: none,
            ess_tail: none,
            lost: None,
        }
    }

    /// An estimate with an interval of `multiplier` standard errors on each side.
    pub fn symmetric(estimate: f64, std_error: f64, multiplier: f64) -> Self {
        let margin = multiplier * std_error;
        Self { std_error, conf_low: estimate - margin, conf_high: estimate + margin, ..Self::point(estimate) }
    }
}

impl Context {
    /// The multiplier for a normal interval at this level.
    pub fn z(&self) -> f64 {
        Normal::standard().inverse_cdf((1.0 + self.level) / 2.0)
    }

    /// The multiplier for a t interval at this level; NaN without degrees of freedom.
    pub fn t(&self, degrees_of_freedom: f64) -> f64 {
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

/// A method's answer for one data set.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    /// One for each of the method's parameters.
    pub estimates: Vec<Estimate>,
    /// Why the fit has not converged, if it has not. Fits are grouped by the text before the first colon.
    pub problem: Option<String>,
    /// Which algorithm ran, where the method has a choice.
    pub algorithm: String,
    /// Remarks for the user of a single fit.
    pub remarks: Vec<String>,
    /// For each parameter, [`RANK_DRAWS`] nearly independent posterior draws.
    pub draws: Vec<Vec<f64>>,
    /// Further tables, such as `draws`, each with the stem of its file's name.
    pub tables: Vec<(&'static str, Frame)>,
}

impl From<Vec<Estimate>> for Fit {
    fn from(estimates: Vec<Estimate>) -> Self {
        Self { estimates, ..Self::default() }
    }
}
