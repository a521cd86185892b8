//! A finished fit as it is stored.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Estimate, Fit, RANK_DRAWS};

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

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Ok, Self::NotConverged, Self::Failed, Self::NoData]
            .into_iter()
            .find(|own| own.name().eq_ignore_ascii_case(name))
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Row {
    pub truth: f64,
    pub estimate: Estimate,
    /// The number of posterior draws below the truth, in a calibration.
    pub rank: Option<u8>,
}

impl Row {
    pub fn blank(truth: f64) -> Self {
        Self { truth, estimate: Estimate::MISSING, rank: None }
    }
}

/// One method's result on one data set. Its fields are the format of the stored pieces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// Why, if not well.
    pub message: String,
    /// Which algorithm ran.
    pub algorithm: String,
    /// The time that it took.
    pub seconds: f64,
    pub(crate) rows: Vec<Row>,
}

/// Turns a panic into an error.
pub(crate) fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("panicked, {}", text.unwrap_or("with no message")))
    })
}

impl Outcome {
    /// Runs and times a fit of parameters whose true values, or NaNs, are `truth`.
    pub fn of(truth: impl ExactSizeIterator<Item = f64>, fit: impl FnOnce() -> Result<Fit>) -> (Self, Fit) {
        let began = Instant::now();
        let result = contained(fit).and_then(|fit| {
            let count = fit.estimates.len();
            ensure!(count == truth.len(), "the method gave {count} estimates for {} parameters", truth.len());
            ensure!(fit.draws.iter().all(|draws| draws.len() == RANK_DRAWS), "a rank takes exactly {RANK_DRAWS} draws");
            let finite = fit.estimates.iter().all(|estimate| estimate.estimate.is_finite());
            ensure!(finite || fit.problem.is_some(), "an estimate is not finite");
            Ok(fit)
        });
        let seconds = began.elapsed().as_secs_f64();
        let (status, message, fit) = match result {
            Ok(fit) if fit.problem.is_none() => (Status::Ok, String::new(), fit),
            Ok(fit) => (Status::NotConverged, fit.problem.clone().unwrap_or_default(), fit),
            Err(error) => (Status::Failed, format!("{error:#}"), Fit::default()),
        };
        let row = |(index, truth): (usize, f64)| Row {
            truth,
            estimate: fit.estimates.get(index).copied().unwrap_or(Estimate::MISSING),
            rank: fit.draws.get(index).map(|draws| draws.iter().filter(|&&draw| draw < truth).count() as u8),
        };
        let rows = truth.enumerate().map(row).collect();
        (Self { status, message, algorithm: fit.algorithm.clone(), seconds, rows }, fit)
    }

    /// The estimates, in the order of the method's parameters.
    pub fn estimates(&self) -> impl Iterator<Item = &Estimate> {
        self.rows.iter().map(|row| &row.estimate)
    }

    /// The message without its details or numbers, by which failures are grouped.
    pub(crate) fn reason(&self) -> String {
        let general = self.message.split(':').next().unwrap_or_default();
        let masked = general.chars().map(|c| if c.is_ascii_digit() { '#' } else { c });
        masked.dedup_by(|a, b| *a == '#' && *b == '#').take(120).collect()
    }

    /// Whether two outcomes agree bit for bit, apart from their time.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let bytes = |outcome: &Self| postcard::to_stdvec(&Self { seconds: 0.0, ..outcome.clone() }).ok();
        bytes(self) == bytes(other)
    }
}
