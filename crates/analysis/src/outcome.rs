//! A finished fit as it is stored.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Estimate, Fit, Problem, RANK_DRAWS};

/// Each extra number is a column of the results.
const MOST_EXTRAS: usize = 100;
/// A loop can warn without end, and a message can hold a whole data set.
const MOST_WARNINGS: usize = 10;
const LONGEST_MESSAGE: usize = 1000;

/// How a fit ended. The order is from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Status {
    /// It converged.
    Ok,
    /// It gave numbers that should not be trusted.
    NotConverged,
    /// It gave no numbers.
    Failed,
    /// It was not tried, because the generator failed. That says nothing about the method.
    NoData,
}

impl Status {
    /// The name in the `status` column.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::NotConverged => "not_converged",
            Self::Failed => "failed",
            Self::NoData => "no_data",
        }
    }

    /// The status with this name, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Ok, Self::NotConverged, Self::Failed, Self::NoData]
            .into_iter()
            .find(|own| own.name().eq_ignore_ascii_case(name))
    }
}

/// A fit's answer for one parameter, beside the truth.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Row {
    /// NaN if it is not known.
    pub truth: f64,
    /// The answer.
    pub estimate: Estimate,
    /// The number of posterior draws below the truth, in a calibration.
    pub rank: Option<u8>,
}

impl Row {
    /// With no answer.
    pub fn blank(truth: f64) -> Self {
        Self { truth, estimate: Estimate::MISSING, rank: None }
    }
}

/// One method's result on one data set. Its fields are the format of a study's pieces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// Why, if not well.
    pub message: String,
    /// The [kind](Problem::reason) of that message.
    pub reason: String,
    /// Which algorithm ran.
    pub algorithm: String,
    /// The attempts that were set aside before it, each with its reason.
    pub attempts: String,
    /// What the user's functions warned of, a line each.
    pub warnings: String,
    /// The time that it took.
    pub seconds: f64,
    /// One for each of the method's parameters.
    pub rows: Vec<Row>,
    /// Further numbers by name, each with a value for every row.
    pub extras: Vec<(String, Vec<f64>)>,
}

/// Turns a panic into an error.
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("panicked, {}", text.unwrap_or("with no message")))
    })
}

fn clipped(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_MESSAGE)]
}

fn check(fit: &Fit, parameters: usize) -> Result<()> {
    let count = fit.estimates.len();
    ensure!(count == parameters, "the method gave {count} estimates for {parameters} parameters");
    ensure!(
        fit.draws.iter().all(|draws| [0, RANK_DRAWS].contains(&draws.len())),
        "a rank takes exactly {RANK_DRAWS} draws"
    );
    let given = || fit.estimates.iter().map(|own| own.estimate).filter(|own| !(fit.is_partial && own.is_nan()));
    let is_finite = given().all(f64::is_finite) && (count == 0 || given().next().is_some());
    ensure!(is_finite || fit.problem.is_some(), "an estimate is not finite");
    ensure!(
        !fit.estimates.iter().any(|own| own.p_value < 0.0 || own.p_value > 1.0),
        "a p-value is not between 0 and 1"
    );
    ensure!(fit.extras.len() <= MOST_EXTRAS, "the method gave more extra numbers than the limit of {MOST_EXTRAS}");
    for (place, (name, values)) in fit.extras.iter().enumerate() {
        ensure!(values.len() == count, "the extra number `{name}` must have one value for each parameter");
        ensure!(
            !name.is_empty() && fit.extras[..place].iter().all(|other| other.0 != *name),
            "each extra number needs a name of its own"
        );
    }
    Ok(())
}

impl Outcome {
    /// The reason of a fit that ran out of time. Its `seconds` are the limit.
    pub const TIMEOUT: &str = "timeout";

    /// With no answers yet, for parameters whose true values are `truth`.
    pub fn blank(truth: impl IntoIterator<Item = f64>) -> Self {
        let (message, reason, algorithm, attempts, warnings, extras) = Default::default();
        let rows = truth.into_iter().map(Row::blank).collect();
        Self { status: Status::Ok, message, reason, algorithm, attempts, warnings, seconds: f64::NAN, rows, extras }
    }

    /// Says how it ended, and why.
    pub fn ended(self, status: Status, Problem { reason, message, .. }: Problem) -> Self {
        Self { status, message: clipped(&message).into(), reason, ..self }
    }

    /// Adds a method's warnings.
    pub fn warned(mut self, warnings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        for warning in warnings {
            let line = clipped(warning.as_ref()).split_whitespace().join(" ");
            if self.warnings.lines().count() < MOST_WARNINGS && !self.warnings.lines().contains(&*line) {
                self.warnings += if self.warnings.is_empty() { "" } else { "\n" };
                self.warnings += &line;
            }
        }
        self
    }

    /// Adds the warnings of the generator that made its data.
    pub fn after(self, warnings: &[String]) -> Self {
        self.warned(warnings.iter().map(|warning| format!("in the generator: {warning}")))
    }

    /// A fit that was stopped after `limit` seconds.
    pub fn timed_out(truth: impl IntoIterator<Item = f64>, limit: f64) -> Self {
        let problem = Problem::new(Self::TIMEOUT, format_args!("it took more than {limit} s"));
        Self { seconds: limit, ..Self::blank(truth).ended(Status::Failed, problem) }
    }

    /// The limit that it ran into, if it did.
    pub fn timeout(&self) -> Option<f64> {
        (self.status == Status::Failed && self.reason == Self::TIMEOUT).then_some(self.seconds)
    }

    /// Runs and times a fit of parameters whose true values, or NaNs, are `truth`.
    pub fn of(truth: impl ExactSizeIterator<Item = f64>, fit: impl FnOnce() -> Result<Fit>) -> (Self, Fit) {
        let began = Instant::now();
        let result = contained(fit).and_then(|fit| check(&fit, truth.len()).map(|()| fit));
        let mut outcome = Self { seconds: began.elapsed().as_secs_f64(), ..Self::blank(truth) };
        let status = if result.is_ok() { Status::NotConverged } else { Status::Failed };
        let fit = result.unwrap_or_else(|error| {
            let problem = error.downcast_ref().cloned().unwrap_or_else(|| Problem::from(error.to_string()));
            Fit { problem: Some(Problem { message: format!("{error:#}"), ..problem }), ..Fit::default() }
        });
        if let Some(problem) = &fit.problem {
            outcome = outcome.ended(status, problem.clone());
            if outcome.reason == Self::TIMEOUT {
                outcome.reason.insert_str(0, "its own ");
            }
        }
        for (index, (row, &estimate)) in outcome.rows.iter_mut().zip(&fit.estimates).enumerate() {
            row.estimate = estimate;
            let draws = fit.draws.get(index).filter(|draws| !draws.is_empty() && !row.truth.is_nan());
            row.rank = draws.map(|draws| draws.iter().filter(|&&draw| draw < row.truth).count() as u8);
        }
        if let [set_aside @ .., _] = &fit.attempts[..] {
            let mut reasons = set_aside
                .iter()
                .filter_map(|own| Some(format!("{} ({})", own.algorithm, own.problem.as_ref()?.reason)));
            outcome.attempts = reasons.join("; ");
        }
        (outcome.algorithm, outcome.extras) = (fit.algorithm.clone(), fit.extras.clone());
        (outcome, fit)
    }

    /// The estimates, in the order of the method's parameters.
    pub fn estimates(&self) -> impl Iterator<Item = &Estimate> {
        self.rows.iter().map(|row| &row.estimate)
    }

    /// One row's extra number; NaN if it has none.
    pub fn extra(&self, name: &str, row: usize) -> f64 {
        self.extras.iter().find(|own| own.0 == name).map_or(f64::NAN, |own| own.1[row])
    }

    /// Gives one row an extra number, unless that is NaN.
    pub fn set_extra(&mut self, name: &str, row: usize, value: f64) {
        if value.is_nan() {
            return;
        }
        let place = self.extras.iter().position(|own| own.0 == name).unwrap_or_else(|| {
            self.extras.push((name.into(), vec![f64::NAN; self.rows.len()]));
            self.extras.len() - 1
        });
        self.extras[place].1[row] = value;
    }
}
