//! Functional ANOVA for two groups.
//!
//! ```text
//! y = baseline(time) + group × effect(time) + covariates + patient intercept + AR(1) error
//! ```
//!
//! Both curves are second-order random walks on a regular grid, scaled to a generalised variance of
//! one (Sørbye and Rue, 2014). Given four sds and the errors' correlation everything else is
//! Gaussian, and is integrated out exactly.

mod generator;
mod posterior;
mod priors;
mod read;
mod system;

use std::ops::RangeInclusive;

use anyhow::Result;
pub use generator::{CurvesCalibration, CurvesTrial, replicate};
use nalgebra::{Matrix2, Vector2};
pub use posterior::FanovaPosterior;
pub use priors::FanovaPriors;
pub use read::{Columns, read};
use simnuts_store::{Column, Frame, require};

use crate::design::DesignMatrix;

/// The most points on the grid of times.
const MAX_TIMES: usize = 10_000;
/// The most multiplications in one evaluation of the posterior.
const MAX_WORK: f64 = 1e10;

/// The parameters that are sampled.
pub const SCALES: [&str; 5] = ["sd.baseline_curve", "sd.effect_curve", "sd.id", "sd.ar1", "rho"];
/// The mean of the effect curve over the window.
pub const MEAN_EFFECT: &str = "mean_effect";

/// One patient's series.
#[derive(Clone, Debug)]
pub struct Patient {
    /// Whether the effect curve applies.
    pub is_treated: bool,
    /// Each reading's place on the grid, ascending, and its value.
    pub readings: Vec<(usize, f64)>,
}

impl Patient {
    fn last_time(&self) -> usize {
        self.readings[self.readings.len() - 1].0
    }
}

/// Series on a common grid.
#[derive(Clone, Debug)]
pub struct Curves {
    /// The grid.
    pub times: Vec<f64>,
    /// The patients.
    pub patients: Vec<Patient>,
    /// Their covariates.
    pub design: DesignMatrix,
    /// The part of the grid over which [`MEAN_EFFECT`] is taken.
    pub window: RangeInclusive<usize>,
}

/// The places of the grid's points from `from` to `to`.
fn window(times: &[f64], [from, to]: [f64; 2]) -> Result<RangeInclusive<usize>> {
    let slack = 1e-6 * (times[1] - times[0]);
    let (first, end) =
        (times.partition_point(|&time| time < from - slack), times.partition_point(|&time| time <= to + slack));
    require!(
        first < end,
        "the window from {from} to {to} holds none of the times, which run from {} to {}",
        times[0],
        times[times.len() - 1]
    );
    Ok(first..=end - 1)
}

fn check_size(times: usize, patients: usize) -> Result<()> {
    require!(
        (4..=MAX_TIMES).contains(&times),
        "the grid has {times} times, and must have from 4 to the limit of {MAX_TIMES}"
    );
    let (curves, patients) = (2.0 * times as f64, patients as f64);
    require!(
        curves * patients * curves.min(patients) <= MAX_WORK && curves * patients <= 4e7,
        "{patients} patients at {times} times is beyond the limit; use a coarser grid of times"
    );
    Ok(())
}

impl Curves {
    /// Every reading's value.
    pub fn values(&self) -> Vec<f64> {
        self.patients.iter().flat_map(|patient| &patient.readings).map(|reading| reading.1).collect()
    }

    /// The names of the reported parameters.
    pub fn parameter_names(&self) -> Vec<String> {
        SCALES
            .into_iter()
            .chain(self.design.names[1..].iter().map(String::as_str))
            .chain([MEAN_EFFECT])
            .map(String::from)
            .collect()
    }

    /// A row for each reading, as `fit fanova` reads it.
    pub fn table(&self) -> Frame {
        let rows = self
            .patients
            .iter()
            .enumerate()
            .flat_map(|(who, patient)| patient.readings.iter().map(move |reading| (who, reading.0)));
        let frame = Frame::default()
            .with("id", Column::counts(rows.clone().map(|row| row.0 + 1)))
            .with("treatment", Column::counts(rows.clone().map(|row| self.patients[row.0].is_treated.into())))
            .with("time", Column::floats(rows.clone().map(|row| self.times[row.1])))
            .with("y", Column::Float(self.values()));
        self.design
            .variables
            .iter()
            .fold(frame, |frame, (name, variable)| frame.with(name, variable.column(rows.clone().map(|row| row.0))))
    }
}

/// The factor on D'D that gives a second-order random walk a generalised variance of one: the
/// geometric mean of the diagonal of the pseudo-inverse of D'D.
fn walk_scaling(count: usize) -> f64 {
    let (n, middle) = (count as f64, (count - 1) as f64 / 2.0);
    let spread = n * (n * n - 1.0) / 12.0;
    // One innovation adds a ramp that rises from its kink. The pseudo-inverse takes out the ramp's least-squares line.
    let squares_to = |last: f64| last * (last + 1.0) * (2.0 * last + 1.0) / 6.0;
    let line = |kink: usize| {
        let rise = (count - 1 - kink) as f64;
        let sum = rise * (rise + 1.0) / 2.0;
        Vector2::new(sum / n, (squares_to(rise) + (kink as f64 - middle) * sum) / spread)
    };
    let products: Matrix2<f64> = (1..count - 1).map(|kink| line(kink) * line(kink).transpose()).sum();
    // The lines of the kinks so far, summed plainly and with each weighted by its ramp.
    let (mut plain, mut weighted, mut logs) = (Vector2::zeros(), Vector2::zeros(), 0.0);
    for time in 0..count {
        let (at, ramps) = (Vector2::new(1.0, time as f64 - middle), squares_to(time.saturating_sub(1) as f64));
        logs += libm::log(ramps + at.dot(&(products * at - 2.0 * weighted)));
        if time > 0 {
            plain += line(time);
        }
        weighted += plain;
    }
    libm::exp(logs / n)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scaling_is_that_of_the_trial() {
        assert!((super::walk_scaling(525) - 247_766.49).abs() < 0.01);
    }
}
