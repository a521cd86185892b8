//! What a method returns.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_store::Frame;

use crate::{Context, Figure};

/// Calibration ranks the truth among this many posterior draws.
pub const RANK_DRAWS: usize = 99;
const LONGEST_REASON: usize = 120;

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
    /// The two-sided p-value for a true value of zero.
    pub p_value: f64,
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
            p_value: none,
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

    /// If it has a standard error and no interval, gives it Student's or, without degrees of freedom, Wald's.
    pub fn or_wald(self, degrees_of_freedom: f64, context: &Context) -> Self {
        if !self.conf_low.is_nan() || !self.conf_high.is_nan() || self.std_error.is_nan() {
            return self;
        }
        let multiplier = if degrees_of_freedom.is_nan() { context.z() } else { context.t(degrees_of_freedom) };
        let Self { conf_low, conf_high, .. } = Self::symmetric(self.estimate, self.std_error, multiplier);
        Self { conf_low, conf_high, ..self }
    }
}

/// Why a fit has not converged or, as an error, why it failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    /// What is wrong, in the same words for every fit of the kind. A study counts fits by it.
    pub reason: String,
    /// The whole account, with this fit's figures.
    pub message: String,
    /// What the user can do; empty if there is nothing to say.
    pub advice: String,
    /// Where in the user's code it arose, if that was asked for and is known.
    pub traceback: String,
}

impl Problem {
    /// A problem of the kind `reason`, with this fit's `detail`.
    pub fn new(reason: &str, detail: impl fmt::Display) -> Self {
        Self { reason: reason.into(), message: format!("{reason}: {detail}"), ..Self::default() }
    }

    /// Adds advice.
    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }
}

/// Free text is its own reason, with `#` for each run of digits.
impl<S: AsRef<str>> From<S> for Problem {
    fn from(message: S) -> Self {
        let masked = message.as_ref().chars().map(|c| if c.is_ascii_digit() { '#' } else { c });
        let reason = masked.dedup_by(|a, b| *a == '#' && *b == '#').take(LONGEST_REASON).collect();
        Self { reason, message: message.as_ref().into(), ..Self::default() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// One of a method's tries at a data set.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// What it ran.
    pub algorithm: String,
    /// Its number of draws or iterations.
    pub draws: usize,
    /// Why it would not do, if it would not.
    pub problem: Option<Problem>,
}

/// A method's answer for one data set.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    /// One for each of the method's parameters.
    pub estimates: Vec<Estimate>,
    /// Whether it may leave some of them [missing](Estimate::MISSING), as one that selects variables does.
    pub is_partial: bool,
    /// Further numbers by name, each with a value or NaN for every parameter. A study reports their means.
    pub extras: Vec<(String, Vec<f64>)>,
    /// Why the fit has not converged, if it has not.
    pub problem: Option<Problem>,
    /// Which algorithm ran, where the method has a choice.
    pub algorithm: String,
    /// What was tried, in order. The last gave the estimates.
    pub attempts: Vec<Attempt>,
    /// The priors, in words.
    pub priors: String,
    /// Remarks for the user of a single fit.
    pub remarks: Vec<String>,
    /// For each parameter, [`RANK_DRAWS`] nearly independent posterior draws.
    pub draws: Vec<Vec<f64>>,
    /// Further tables, such as `draws`, each with the stem of its file's name.
    pub tables: Vec<(&'static str, Frame)>,
    /// How the report shows those tables.
    pub figures: Vec<Figure>,
}

impl Fit {
    /// Adds a further number for each parameter.
    pub fn with_extra(mut self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        self.extras.push((name.into(), values.into_iter().collect()));
        self
    }

    /// Keeps the parameters in these places.
    pub fn select(mut self, places: &[usize]) -> Self {
        fn pick<T: Clone>(values: &mut Vec<T>, places: &[usize]) {
            *values = places.iter().filter_map(|&place| values.get(place).cloned()).collect();
        }
        pick(&mut self.estimates, places);
        pick(&mut self.draws, places);
        self.extras.iter_mut().for_each(|(_, values)| pick(values, places));
        self
    }
}

impl From<Vec<Estimate>> for Fit {
    fn from(estimates: Vec<Estimate>) -> Self {
        Self { estimates, ..Self::default() }
    }
}
