//! Regression on any table.

use std::rc::Rc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Bound, Figure, Flag, Manual, Model, Reading, Shape};
use simnuts_models::{
    Coding,
    formula::{Formula, Input},
    prior::{PriorTexts, Priors},
    regression::{self, Family, RegressionPriors},
};
use simnuts_store::{Table, option, require};

use crate::{Sampling, flags};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Options {
    formula: String,
    family: Family,
    levels: Vec<String>,
    prior: PriorTexts,
    weights: Option<String>,
    /// Whether to fit the frequentist twin as well, or alone.
    ml: bool,
    ml_only: bool,
    #[serde(flatten)]
    sampling: Sampling,
    #[serde(flatten)]
    coding: Coding,
}

pub(super) fn manual() -> Manual {
    let own = [
        Flag::new("formula", Shape::Text, "FORMULA", "The model, as in R").required(),
        Flag::new("family", Shape::Text, "FAMILY", "The outcome's distribution")
            .or("gaussian")
            .among(Family::ALL.map(Family::name)),
        Flag::new(
            "levels",
            Shape::Labels,
            "A,B",
            "A discrete outcome's levels from low to high, with any that were not observed",
        ),
        Flag::new("weights", Shape::Text, "COLUMN", "How many times each row counts"),
        Flag::new("ml", Shape::Switch, "", "Also fit by least squares, REML or maximum likelihood"),
        Flag::new("ml_only", Shape::Switch, "", "Fit only in that way"),
        flags::sampler(),
    ];
    Manual {
        operand: None,
        title: "Regression".into(),
        about: "Regression of measurements, levels, counts or survival, with smooths and group effects".into(),
        notes: format!(
            "Examples:
  simnuts fit regression trial.csv --formula 'y ~ s(baseline, k=20) + arm * sex' --family student --out fit
  simnuts fit regression trial.csv --formula 'pain ~ arm' --family ordinal --levels none,mild,severe --out fit
  simnuts fit regression trial.csv --formula 'Surv(time, died) ~ arm + (1 | site)' --family cox --ml --out fit

Classes of prior: {}, or one coefficient's name.
Distributions: normal(mean, sd), student_t(df, location, scale), cauchy(location, scale), exponential(rate), gamma(shape, rate), lognormal(mean, sd), and lkj(shape) for correlations.",
            RegressionPriors::CLASSES.join(", ")
        ),
        flags: own.into_iter().chain(flags::shared()).collect(),
    }
}

pub(super) struct RegressionModel {
    formula: Formula,
    priors: RegressionPriors,
    options: Options,
}

impl RegressionModel {
    pub fn new(options: Options) -> Result<Self> {
        require!(!options.formula.is_empty(), "a regression needs {}", option("formula"));
        options.sampling.check()?;
        let mut formula = Formula::parse(&options.formula)?;
        require!(formula.weights.is_none() || options.weights.is_none(), "the weights are given twice");
        formula.weights = formula.weights.or(options.weights.as_deref().map(Input::plain));
        Ok(Self { formula, priors: RegressionPriors::parse(&options.prior.0)?, options })
    }
}

impl Model for RegressionModel {
    fn columns(&self) -> Vec<String> {
        self.formula.columns().map(String::from).collect()
    }

    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let Options { formula, family, levels, sampling, coding, ml, ml_only, .. } = &self.options;
        let (model, mut remarks) = regression::read(table, &self.formula, *family, levels, coding)?;
        remarks.insert(0, format!("Formula: {formula}"));
        let figures = vec![Figure::of_ratios(&model.name, &model.design.names[1..], family.ratio())];
        let (names, mut methods) = (model.parameter_names(), Vec::new());
        let model = Rc::new(model);
        if !ml_only {
            self.priors.check(&model)?;
            let model = Rc::clone(&model);
            methods.push(Bound::new(family.name(), names.clone(), move |context| {
                super::fit(&model, &self.priors, *sampling, context)
            }));
        }
        if *ml || *ml_only {
            regression::ml::check(&model).map_err(|error| table.error(error))?;
            methods.push(Bound::new("ml", names, move |context| super::ml::fit(&model, context)));
        }
        Ok(Reading { remarks, warning: None, figures, methods })
    }
}
