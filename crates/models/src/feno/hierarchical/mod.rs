//! The hierarchical Bayesian model (U-HB), in its marginal and joint forms.
//!
//! Inside, a participant is (v, c, u) = (`log_daw`, `ca`, `log_jaw`). The data pin down u, bound c
//! and say little about v, so the integral over them is nested in that order:
//!
//! - `rule` holds Gauss rules, and `placement` fits them to each participant's posterior;
//! - `condense` shrinks such a rule, and `integrand` evaluates the model at its nodes;
//! - `marginal` sums over the nodes, which may stay fixed or be placed afresh at every point;
//! - `joint` samples every participant instead, and so is exact.

pub(super) mod averages;
mod condense;
mod integrand;
mod joint;
mod marginal;
mod participants;
mod parts;
mod placement;
mod population;
mod rule;

pub use participants::Interval;
pub use rule::Rule;
use simnuts_lanes::{Real, Task, dispatch};
use simnuts_sampler::{LogDensity, Whitening};

use self::{averages::Averages, population::Population};
use super::{Block, FenoData, FenoPriors, Truncation, parameter_names};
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

    /// The marginal form, with nodes placed once, for the population `x`. With a finer `survey`,
    /// the nodes of v are condensed from it, and far fewer will do.
    fn fixed(&self, rule: Rule, x: &[f64], survey: Option<Rule>) -> Density<'_>;

    /// The values of [`Posterior::fixed`] at `draws`, for a rule too fine to store.
    fn fixed_values(&self, rule: Rule, x: &[f64], draws: &[Vec<f64>]) -> Vec<f64>;

    /// The marginal form, with nodes placed afresh at every evaluation.
    fn moving(&self, rule: Rule) -> Density<'_>;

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

impl<'a> Task for Model<'a> {
    type Output = Box<dyn Posterior + 'a>;

    fn run<Single: Real, Double: Real>(self) -> Self::Output {
        let blocks: Vec<Block<Single>> = Block::all(self.data, self.design);
        Box::new(Hierarchy {
            model: self,
            centres: blocks.iter().map(placement::first_centre).collect(),
            blocks,
            averages: self.with_averages.then(|| Averages::new(self.design)),
            manoeuvres: self.data.manoeuvre_count() as f64,
            within_cells: self.data.within_cells.iter().sum(),
        })
    }
}

/// A model laid out in lanes of `T`.
struct Hierarchy<'a, T> {
    model: Model<'a>,
    blocks: Vec<Block<T>>,
    /// For each block, roughly the posterior mean of (v, c, u): where placement starts.
    centres: Vec<[T; 3]>,
    averages: Option<Averages<T>>,
    manoeuvres: f64,
    within_cells: f64,
}

impl<T: Real> Hierarchy<'_, T> {
    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        let (coefficients, spread) = (self.model.coefficients(x), self.model.spread(x));
        self.model.report(&coefficients, &spread, reported);
        if let Some(averages) = &self.averages {
            averages.report(&coefficients, spread.sds, spread.correlations, reported);
        }
    }
}

impl<T: Real> Posterior for Hierarchy<'_, T> {
    fn model(&self) -> Model<'_> {
        self.model
    }

    fn recentre(&mut self, x: &[f64]) {
        let population = Population::new(&self.model, x);
        for (block, centre) in self.blocks.iter().zip(&mut self.centres) {
            *centre = placement::locate(block, &population, *centre, 4).centre;
        }
    }

    fn fixed(&self, rule: Rule, x: &[f64], survey: Option<Rule>) -> Density<'_> {
        Box::new(marginal::Marginal::fixed(self, rule, x, survey))
    }

    fn fixed_values(&self, rule: Rule, x: &[f64], draws: &[Vec<f64>]) -> Vec<f64> {
        marginal::values(self, rule, x, draws)
    }

    fn moving(&self, rule: Rule) -> Density<'_> {
        Box::new(marginal::Marginal::moving(self, rule))
    }

    fn joint(&self, population: &Whitening) -> Density<'_> {
        Box::new(joint::Joint::new(self, population.clone()))
    }

    fn participants(&self, draws: &[&[f64]], level: f64) -> Vec<[Interval; 4]> {
        participants::summarize(self, draws, level)
    }

    fn participant_means(&self, draws: &[&[f64]]) -> Vec<[f64; 4]> {
        participants::means(self, draws)
    }
}
