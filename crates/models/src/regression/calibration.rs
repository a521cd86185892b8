//! Regression data whose parameters are drawn from the priors of the fit.

use anyhow::{Result, ensure};
use itertools::Itertools;
use nalgebra::DVector;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random};
use simnuts_store::{Column, Frame};

use super::{Family, Regression, RegressionPriors, Values};
use crate::{
    draw,
    formula::Formula,
    prior::{PriorTexts, Priors},
    variable::Variable,
};

/// A fixed design, in which `treatment` alternates between 0 and 1 and any other column is standard normal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegressionCalibration {
    family: Family,
    rows: usize,
    formula: String,
    /// The number of levels of an ordinal outcome.
    levels: usize,
    prior: PriorTexts,
}

impl Default for RegressionCalibration {
    fn default() -> Self {
        Self {
            family: Family::Gaussian,
            rows: 100,
            formula: "y ~ treatment + x".into(),
            levels: 4,
            prior: PriorTexts::default(),
        }
    }
}

impl RegressionCalibration {
    /// The model with no outcome yet.
    fn blank(&self) -> Result<(Regression, RegressionPriors)> {
        ensure!(
            (5..=1_000_000).contains(&self.rows) && (2..=200).contains(&self.levels),
            "`rows` must be from 5 to 1000000, and `levels` from 2 to 200"
        );
        let (formula, mut rng) = (Formula::parse(&self.formula)?, Random::seed_from_u64(0));
        let mut value =
            |name: &str, row: usize| if name == "treatment" { (row % 2) as f64 } else { draw::normal(&mut rng) };
        let variables = formula
            .inputs
            .iter()
            .map(|input| Variable::Number((0..self.rows).map(|row| value(&input.column, row)).collect()));
        let levels = match self.family {
            Family::Ordinal => 1..self.levels + 1,
            Family::Logistic => 0..2,
            Family::Gaussian | Family::Student => 0..0,
        };
        let model = Regression::new(
            self.family,
            &formula,
            vec![0.0; self.rows],
            levels.map(|level| level.to_string()).collect(),
            variables.collect(),
        )?;
        let priors = RegressionPriors::parse(&self.prior.0)?;
        ensure!(
            priors.are_fixed(self.family, !model.smooths.is_empty()),
            "default priors follow the data, so set `coefficients`, `intercept`, `sigma` and any `smooth_sd`"
        );
        Ok((model, priors))
    }
}

impl Generator for RegressionCalibration {
    type Data = (Regression, RegressionPriors);
    const DRAWS_FROM_PRIOR: bool = true;

    fn check(&self) -> Result<()> {
        self.blank().map(drop)
    }

    fn parameters(&self) -> Vec<String> {
        self.blank().expect("`check` has built it").0.parameter_names()
    }

    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>) {
        let (mut model, given) = self.blank().expect("`check` has built it");
        let priors = given.resolve(&model);
        let scales = priors.scales.iter().map(|&(prior, bound)| prior.draw_above(bound, rng)).collect_vec();
        let smooths_with_sds = model.smooths.iter().zip(&scales[model.noise_count()..]);
        let mut values = Values {
            location: (1..model.levels.len().max(2))
                .map(|_| priors.location.draw(rng))
                .sorted_by(f64::total_cmp)
                .collect(),
            slopes: priors.slope_units.iter().map(|unit| priors.slope.draw(rng) * unit).collect(),
            penalised: smooths_with_sds
                .map(|(smooth, sd)| DVector::from_fn(smooth.basis.ncols() - 1, |_, _| sd * draw::normal(rng)))
                .collect(),
            scales,
        };
        if priors.unscaled_slopes > 0 {
            model.design.standardise_slopes(&mut values.slopes[..priors.unscaled_slopes]);
        }
        model.outcome = model.simulate(&values, rng);
        let mut truth = Vec::new();
        model.report(&values, &mut truth);
        ((model, given), truth)
    }

    fn table(&self, (model, _): &Self::Data) -> Frame {
        let first_level = f64::from(self.family == Family::Ordinal);
        let outcome = Frame::default().with(&model.name, Column::floats(model.outcome.iter().map(|y| y + first_level)));
        model
            .design
            .variables
            .iter()
            .fold(outcome, |frame, (name, variable)| frame.with(name, variable.column(0..self.rows)))
    }
}
