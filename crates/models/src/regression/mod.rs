//! Gaussian, Student-t, logistic and proportional-odds regression, with thin-plate smooths.
//!
//! ```text
//! η = intercept + Σ coefficient × column + Σ smooth(x)
//! gaussian   y ~ N(η, sigma)
//! student    y ~ t(nu, η, sigma), with nu > 1
//! logistic   logit P(y = 1) = η
//! ordinal    logit P(y ≤ k) = threshold[k] − η, with no intercept
//! ```

mod calibration;
mod likelihood;
mod posterior;
mod priors;
mod read;
mod robust;
mod separation;
mod smooth;

use anyhow::Result;
pub use calibration::RegressionCalibration;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
pub use posterior::RegressionPosterior;
pub use priors::RegressionPriors;
pub use read::read;
use serde::{Deserialize, Serialize};
use simnuts_analysis::Random;
use simnuts_store::{bad_input, require};
pub use smooth::Smooth;

use crate::{
    design::{DesignMatrix, prior_widenings},
    draw,
    formula::Formula,
    variable::Variable,
};

/// The distribution of the outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    /// Normal errors.
    #[default]
    Gaussian,
    /// Student-t errors.
    Student,
    /// Two outcomes.
    Logistic,
    /// Ordered outcomes with proportional odds.
    Ordinal,
}

impl Family {
    /// Every family, with its name.
    pub const ALL: [(&str, Self); 4] = [
        ("gaussian", Self::Gaussian),
        ("student", Self::Student),
        ("logistic", Self::Logistic),
        ("ordinal", Self::Ordinal),
    ];

    /// Whether the outcome is one of a few levels.
    pub fn is_discrete(self) -> bool {
        matches!(self, Self::Logistic | Self::Ordinal)
    }
}

/// An outcome and its predictors.
#[derive(Clone, Debug)]
pub struct Regression {
    /// The family.
    pub family: Family,
    /// The outcome's name.
    pub name: String,
    /// Its values, or its places among `levels`.
    pub outcome: Vec<f64>,
    /// A discrete outcome's levels, from low to high.
    pub levels: Vec<String>,
    /// The parametric terms.
    pub design: DesignMatrix,
    /// The smooth terms.
    pub smooths: Vec<Smooth>,
    /// The factor on the default prior of each slope.
    widenings: Vec<f64>,
}

/// Values of all the parameters.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// The intercept, or the thresholds, with the columns at their means.
    pub location: Vec<f64>,
    /// For one sd of each column of the design, then of each smooth's linear part.
    pub slopes: Vec<f64>,
    /// For each smooth, the coefficients of its penalised columns.
    pub penalised: Vec<DVector<f64>>,
    /// `sigma` and `nu` where the family has them, then each smooth's sd.
    pub scales: Vec<f64>,
}

impl Regression {
    /// Builds the predictors from complete `variables`, one for each of the formula's inputs.
    pub fn new(
        family: Family,
        formula: &Formula,
        outcome: Vec<f64>,
        levels: Vec<String>,
        variables: Vec<Variable>,
    ) -> Result<Self> {
        let smooth = |&(input, size): &(usize, usize)| match (&variables[input], formula.inputs[input].name()) {
            (Variable::Number(values), name) => Smooth::new(&name, values, size),
            (_, name) => bad_input!("s({name}) needs a column of numbers"),
        };
        let smooths = formula.smooths.iter().map(smooth).collect::<Result<_>>()?;
        let design = DesignMatrix::new(formula, variables, outcome.len())?;
        let name = formula.response.as_ref().map_or("y".into(), |response| response.name());
        let mut regression =
            Self { family, name, outcome, levels, widenings: design.widenings.clone(), design, smooths };
        if !regression.smooths.is_empty() {
            let linear_parts = regression.smooths.iter().map(|smooth| format!("the linear part of {}", smooth.name));
            let names = regression.design.names.iter().cloned().chain(linear_parts).collect_vec();
            regression.widenings = prior_widenings(&regression.linear_columns(), &names)?;
        }
        if family == Family::Student {
            let columns = regression.linear_columns();
            for (widening, column) in regression.widenings.iter_mut().zip(columns.as_slice().chunks(columns.nrows())) {
                *widening *= robust::prior_widening(column);
            }
        }
        regression.widenings.remove(0);
        let clash = regression.parameter_names().into_iter().duplicates().next();
        require!(clash.is_none(), "the column `{}` has the name of a parameter; rename it", clash.unwrap_or_default());
        Ok(regression)
    }

    /// The design, then each smooth's linear part with sd 1.
    fn linear_columns(&self) -> DMatrix<f64> {
        let width = self.design.width();
        let mut columns = self.design.matrix.clone().resize_horizontally(width + self.smooths.len(), 0.0);
        self.smooths.iter().enumerate().for_each(|(k, smooth)| columns.set_column(width + k, &smooth.basis.column(0)));
        columns
    }

    /// The number of `sigma` and `nu` that the family has.
    fn noise_count(&self) -> usize {
        usize::from(!self.family.is_discrete()) + usize::from(self.family == Family::Student)
    }

    /// The names of the reported parameters.
    pub fn parameter_names(&self) -> Vec<String> {
        let mut names = self.design.names.clone();
        if self.family == Family::Ordinal {
            names.remove(0);
            names.extend((1..self.levels.len()).map(|k| format!("threshold[{k}]")));
        }
        names.extend(["sigma", "nu"][..self.noise_count()].iter().map(|name| name.to_string()));
        names.extend(self.smooths.iter().map(|smooth| format!("sd.{}", smooth.name)));
        names
    }

    /// The mean and variance that set the scale of the priors and the coordinates.
    fn outcome_moments(&self) -> (f64, f64) {
        if self.family.is_discrete() {
            (0.0, 1.0)
        } else {
            simnuts_sampler::diagnostics::mean_and_variance(&self.outcome)
        }
    }

    /// Appends the reported parameters, on the covariates' own scales.
    pub fn report(&self, values: &Values, reported: &mut Vec<f64>) {
        let unscaled = |k: usize| self.design.unscaled(k, |k| k.checked_sub(1).map_or(0.0, |k| values.slopes[k]));
        let (at_means, slopes) = (-unscaled(0), (1..self.design.width()).map(unscaled));
        if self.family == Family::Ordinal {
            reported.extend(slopes.chain(values.location.iter().map(|threshold| threshold + at_means)));
        } else {
            reported.extend(std::iter::once(values.location[0] - at_means).chain(slopes));
        }
        reported.extend(&values.scales);
    }

    /// The coefficients of one smooth's basis.
    pub fn smooth_coefficients(&self, values: &Values, smooth: usize) -> DVector<f64> {
        values.penalised[smooth].clone().insert_row(0, values.slopes[self.design.width() - 1 + smooth])
    }

    /// η in each row.
    pub fn predictor(&self, values: &Values) -> DVector<f64> {
        let intercept = if self.family == Family::Ordinal { 0.0 } else { values.location[0] };
        let coefficients =
            DVector::from_column_slice(&values.slopes[..self.design.width() - 1]).insert_row(0, intercept);
        let smooths =
            self.smooths.iter().enumerate().map(|(k, smooth)| &smooth.basis * self.smooth_coefficients(values, k));
        smooths.fold(&self.design.matrix * coefficients, |sum, smooth| sum + smooth)
    }

    /// Draws a new outcome for each row.
    pub fn simulate(&self, values: &Values, rng: &mut Random) -> Vec<f64> {
        let thresholds = if self.family == Family::Ordinal { &values.location[..] } else { &[0.0] };
        self.predictor(values).iter().map(|&eta| self.family.draw(eta, &values.scales, thresholds, rng)).collect()
    }
}

impl Family {
    /// An outcome, given `sigma` and `nu` or the thresholds.
    pub(crate) fn draw(self, eta: f64, scales: &[f64], thresholds: &[f64], rng: &mut Random) -> f64 {
        match self {
            Self::Gaussian => eta + scales[0] * draw::normal(rng),
            Self::Student => eta + scales[0] * draw::student_t(scales[1], rng),
            Self::Logistic | Self::Ordinal => {
                let latent = eta + draw::logistic(rng);
                thresholds.partition_point(|&threshold| threshold < latent) as f64
            }
        }
    }
}
