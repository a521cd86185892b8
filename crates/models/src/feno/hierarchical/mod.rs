//! The hierarchical Bayesian model (U-HB), in its marginal and joint forms.
//!
//! Inside, a participant is (v, c, u) = (`log_daw`, `ca`, `log_jaw`). The data pin down u, bound c
//! and say little about v, so the integral over them is nested in that order:
//!
//! - `anchor` linearises each participant's curve, `ridge` finds their posterior of v, and `survey` checks that;
//! - `rule` holds the quadrature rules, and `placement` fits them to that posterior;
//! - `integrand` evaluates the model at the nodes;
//! - `marginal` sums over the nodes, which may stay fixed or be placed afresh at every point;
//! - `joint` samples every participant instead, and so is exact.
//!
//! docs/quadrature.md derives all this.

mod anchor;
pub(super) mod averages;
mod hierarchy;
mod integrand;
mod joint;
mod marginal;
mod participants;
mod parts;
mod placement;
mod population;
mod ridge;
mod rule;
mod survey;

use nalgebra::DMatrix;
pub use participants::Interval;
pub use rule::Rule;
use simnuts_lanes::{Task, dispatch};
use simnuts_sampler::{LogDensity, Whitening};

use self::hierarchy::Hierarchy;
use super::{FenoData, FenoPriors, Truncation, parameter_names};
use crate::design::DesignMatrix;

const V: usize = 0;
const C: usize = 1;
const U: usize = 2;

/// Data, covariates and priors.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    /// The measurements.
    pub data: &'a FenoData,
    /// The covariates in the mean.
    pub design: &'a DesignMatrix,
    /// The priors.
    pub priors: &'a FenoPriors,
    /// The reading of "ca > 0".
    pub truncation: Truncation,
    /// Whether to report each covariate's average effect on the actual means, under joint truncation.
    pub with_averages: bool,
}

/// A log-density that borrows its model.
pub type Density<'a> = Box<dyn LogDensity + Send + 'a>;

/// The posterior of a [`Model`], in each of its forms. All begin with the same population coordinates.
pub trait Posterior: Sync {
    /// The model.
    fn model(&self) -> Model<'_>;

    /// Moves the stored estimate of each participant's θ to suit the population `x`.
    fn recentre(&mut self, x: &[f64]);

    /// The same, for a population near the mode. It also finds the participants who need more nodes than most.
    fn settle(&mut self, x: &[f64]);

    /// The marginal form, with nodes placed once, for the population `x`.
    fn fixed(&self, rule: Rule, x: &[f64]) -> Density<'_>;

    /// The values of [`Posterior::fixed`] at `draws`, for a rule too fine to store.
    fn fixed_values(&self, rule: Rule, x: &[f64], draws: &[&[f64]]) -> Vec<f64>;

    /// The marginal form, with nodes placed afresh at every evaluation.
    fn moving(&self, rule: Rule) -> Density<'_>;

    /// The posterior from some of the participants, each counted so many times. Terms that cost nothing still count everyone.
    fn weighted(&self, members: &[(usize, f64)]) -> Box<dyn Posterior + '_>;

    /// The participants that it holds, in its own order.
    fn members(&self) -> Vec<usize>;

    /// A column for each of those: the gradient of their log-likelihood at `x`, then its value. The terms that
    /// [`Posterior::weighted`] keeps for everyone are left out.
    fn scores(&self, rule: Rule, x: &[f64]) -> DMatrix<f64>;

    /// The joint form, whose chains start around `population`.
    fn joint(&self, population: &Whitening) -> Density<'_>;

    /// Each participant's posterior of the four NO parameters, given draws of the population.
    fn participants(&self, draws: &[&[f64]], level: f64) -> Vec<[Interval; 4]>;

    /// Their means alone, which cost far less.
    fn participant_means(&self, draws: &[&[f64]]) -> Vec<[f64; 4]>;
}

impl<'a> Model<'a> {
    /// The names of the reported parameters.
    pub fn names(&self) -> Vec<String> {
        let mut names = parameter_names(&self.design.names);
        if self.with_averages {
            names.extend(averages::names(self.design));
        }
        names
    }

    /// The posterior, in the widest SIMD lanes that the processor has.
    pub fn posterior(self) -> Box<dyn Posterior + 'a> {
        dispatch(self)
    }

    /// The posterior in scalar double precision, to check the vector code against.
    pub fn scalar_posterior(self) -> Box<dyn Posterior + 'a> {
        self.run::<f64, f64>()
    }
}
