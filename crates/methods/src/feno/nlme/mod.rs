//! `u-nlme` and `ts-nlme`: the Lindstrom–Bates fixed point, by maximum likelihood.
//!
//! θᵢ = B xᵢ + bᵢ with bᵢ ~ N(0, σ² D). At the fixed point, B and the bᵢ minimise the penalised sum
//! of squares given D, and D maximises the likelihood of the model linearised there. Each iteration
//! solves every participant's own problem (`participants`), then takes a Fisher scoring step in B
//! and D (`scoring`). That converges linearly, so Anderson's method extrapolates it.

mod participants;
mod scoring;

use std::collections::VecDeque;

use anyhow::{Context as _, Result};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector, Matrix3};
use simnuts_analysis::{Context, Estimate, Fit, Problem};
use simnuts_lanes::{Real, Task, dispatch};
use simnuts_models::{
    design::DesignMatrix,
    feno::{FenoData, parameter_names},
};

use self::{participants::Participants, scoring::Scoring};
use super::{
    FenoMethod, fitted,
    two_stage::{second_stage, unscaled},
};

const MAX_ITERATIONS: usize = 300;
/// The iteration ends when a step would move the estimates by less than this many standard errors.
const TOLERANCE: f64 = 1e-5;
/// The share of a scoring step that is taken. Whole steps overshoot.
const DAMPING: f64 = 0.7;
/// How many earlier iterations Anderson's method uses.
const MEMORY: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nlme {
    Unified,
    TwoStage,
}

/// The coefficients of `ca`, `log_caw` and `log_daw` one row after another, then D's nine entries.
#[derive(Clone)]
struct State(DVector<f64>);

impl State {
    fn new(coefficients: &[f64], covariance: &Matrix3<f64>) -> Self {
        Self(DVector::from_vec([coefficients, covariance.as_slice()].concat()))
    }

    fn coefficients(&self) -> &[f64] {
        &self.0.as_slice()[..self.0.len() - 9]
    }

    fn covariance(&self) -> Matrix3<f64> {
        Matrix3::from_column_slice(&self.0.as_slice()[self.0.len() - 9..])
    }

    /// Typical levels from the data, no effects, and a generous spread.
    fn first(data: &FenoData, width: usize) -> Self {
        let (ca, (log_jaw, _)) = data.typical_levels();
        let mut coefficients = vec![0.0; 3 * width];
        (coefficients[0], coefficients[width], coefficients[2 * width]) = (ca, log_jaw - 2.7, 2.7);
        Self::new(&coefficients, &(Matrix3::from_diagonal(&[ca * ca, 2.0, 1.0].into()) * 25.0))
    }
}

struct Solution {
    state: State,
    scoring: Scoring,
    theta: Vec<[f64; 3]>,
    problem: Option<Problem>,
}

struct Solve<'a>(&'a FenoData, &'a DesignMatrix);

impl Task for Solve<'_> {
    type Output = Result<Solution>;

    fn run<Single: Real, Double: Real>(self) -> Result<Solution> {
        let Self(data, design) = self;
        let mut state = State::first(data, design.width());
        let mut participants = Participants::<Double>::new(data, design, &state);
        let mut history: VecDeque<(State, DVector<f64>)> = VecDeque::new();
        let (mut distance, mut damping, mut best) = (10.0_f64, DAMPING, (f64::INFINITY, 0));
        for iteration in 1.. {
            let totals = participants.settle(&state, (1e-3 * distance).clamp(1e-8, 1e-2));
            let Some(scoring) = Scoring::new(&totals, &state, data) else {
                // The step led to negative FeNO or to no information: go back most of the way.
                let (last, _) =
                    history.back().filter(|_| iteration < MAX_ITERATIONS).context("NLME cannot linearise the model")?;
                state = State(last.0.lerp(&state.0, 0.3));
                continue;
            };
            let previous = std::mem::replace(&mut distance, scoring.in_standard_errors(&scoring.step).norm());
            if distance < TOLERANCE || iteration >= MAX_ITERATIONS {
                let problem = (distance >= TOLERANCE).then(|| {
                    Problem::new(
                        "NLME did not reach its fixed point",
                        format!("it is {distance:.1e} standard errors away"),
                    )
                });
                return Ok(Solution { state, scoring, theta: participants.theta(), problem });
            }
            if distance < best.0 {
                best = (distance, iteration);
            } else if iteration - best.1 >= 15 {
                // It is going round in circles.
                (damping, best) = ((damping / 2.0).max(0.1), (distance, iteration));
                history.clear();
            }
            if distance > 1.5 * previous || distance > 0.1 * (data.ids.len() as f64).sqrt() + 1.0 {
                history.clear();
            }
            history.push_back((state.clone(), scoring.step.clone()));
            history.drain(..history.len().saturating_sub(MEMORY + 1));
            state = extrapolate(&history, &scoring, damping);
        }
        unreachable!("the loop returns")
    }
}

/// Anderson's method: the mixture of recent states whose steps cancel best, moved by its own step.
fn extrapolate(history: &VecDeque<(State, DVector<f64>)>, scoring: &Scoring, damping: f64) -> State {
    let (state, step) = history.back().expect("the latest state was just added");
    let plain = &state.0 + damping * step;
    let earlier = || history.iter().take(history.len() - 1);
    let changes = earlier().map(|(_, other)| scoring.in_standard_errors(&(step - other))).collect_vec();
    if changes.is_empty() {
        return State(plain);
    }
    let changes = DMatrix::from_columns(&changes);
    let mut gram = changes.tr_mul(&changes);
    gram.set_diagonal(&(gram.diagonal() * (1.0 + 1e-8)));
    let Some(gram) = gram.cholesky() else { return State(plain) };
    let weights = gram.solve(&changes.tr_mul(&scoring.in_standard_errors(step)));
    let shift: DVector<f64> =
        earlier().zip(&weights).map(|((state, step), &weight)| (&state.0 + damping * step - &plain) * weight).sum();
    let reach = 8.0 * scoring.in_standard_errors(step).norm() / scoring.in_standard_errors(&shift).norm();
    let mixed = State(plain + shift * reach.min(1.0));
    State::new(mixed.coefficients(), &scoring.nearest_covariance(mixed.covariance()))
}

impl Solution {
    fn spread(&self) -> impl Iterator<Item = Estimate> {
        let covariance = self.state.covariance() * self.scoring.variance;
        let sd = |k: usize| covariance[(k, k)].max(0.0).sqrt();
        // With an sd of zero the correlation is arbitrary.
        let correlation = |j: usize, k: usize| {
            if sd(j) * sd(k) > 0.0 { (covariance[(j, k)] / (sd(j) * sd(k))).clamp(-1.0, 1.0) } else { 0.0 }
        };
        [sd(0), sd(1), sd(2), correlation(0, 1), correlation(0, 2), correlation(1, 2), self.scoring.variance.sqrt()]
            .map(Estimate::point)
            .into_iter()
    }

    /// Wald estimates with the degrees of freedom of R's nlme.
    fn coefficients(&self, data: &FenoData, context: &Context) -> Vec<Estimate> {
        let (width, manoeuvres) = (data.design.width(), data.manoeuvre_count() as f64);
        let fixed = 3.0 * width as f64;
        let inflation = manoeuvres / (manoeuvres - fixed);
        // nlme inflates the standard errors that it prints, but not those in its intervals.
        let multiplier = context.t(manoeuvres - data.ids.len() as f64 - fixed + 1.0) / inflation.sqrt();
        let each = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [0.0, 1.0, 1.0]].into_iter().flat_map(|sum| {
            let pick = DMatrix::from_fn(width, 3 * width, |j, k| if k % width == j { sum[k / width] } else { 0.0 });
            let covariance = &pick * &self.scoring.coefficient_covariance * pick.transpose() * inflation;
            unscaled(
                &data.design,
                &(pick * DVector::from_column_slice(self.state.coefficients())),
                &covariance,
                multiplier,
            )
        });
        each.collect()
    }
}

impl FenoMethod for Nlme {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        Ok(parameter_names(columns))
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        let intercept_only = DesignMatrix::intercept_only(data.ids.len())?;
        let solution = dispatch(Solve(data, if *self == Self::Unified { &data.design } else { &intercept_only }))?;
        let own = solution.theta.iter().copied().map(fitted::from_theta).collect_vec();
        let mut fit = match self {
            Self::TwoStage => second_stage(data, &own, false, context)?,
            Self::Unified => {
                let mut fit = solution.coefficients(data, context).into();
                if context.wants_tables {
                    fitted::add_tables(&mut fit, data, &own);
                }
                fit
            }
        };
        fit.estimates.extend(solution.spread());
        let eigenvalues = solution.state.covariance().symmetric_eigenvalues();
        if eigenvalues.min() <= 1e-6 * eigenvalues.max() {
            fit.remarks
                .push("The covariance of the NO parameters is singular: its estimate lies on the boundary.".into());
        }
        Ok(Fit { problem: solution.problem, ..fit })
    }
}
