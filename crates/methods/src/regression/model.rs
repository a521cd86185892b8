//! Regression on any table.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Bound, Figure, Flag, Manual, Model, Reading, Shape};
use simnuts_models::{
    Coding,
    formula::Formula,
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
            .among(Family::ALL.map(|family| family.0)),
        Flag::new(
            "levels",
            Shape::Labels,
            "A,B",
            "A discrete outcome's levels from low to high, with any that were not observed",
        ),
        flags::sampler(),
    ];
    Manual {
        operand: None,
        title: "Regression".into(),
        about: "Gaussian, Student-t, logistic or proportional-odds regression, with smooths".into(),
        notes: format!(
            "Examples:
  simnuts fit regression trial.csv --formula 'y ~ s(baseline, k=20) + arm * sex' --family student --out fit
  simnuts fit regression trial.csv --formula 'pain ~ arm' --family ordinal --levels none,mild,severe --out fit

Classes of prior: {}.
Distributions: normal(mean, sd), student_t(df, location, scale), gamma(shape, rate), lognormal(mean, sd).",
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
        Ok(Self {
            formula: Formula::parse(&options.formula)?,
            priors: RegressionPriors::parse(&options.prior.0)?,
            options,
        })
    }
}

impl Model for RegressionModel {
    fn columns(&self) -> Vec<String> {
        self.formula.columns().map(String::from).collect()
    }

    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let Options { formula, family, levels, sampling, coding, .. } = &self.options;
        let (model, mut remarks) = regression::read(table, &self.formula, *family, levels, coding)?;
        remarks.insert(0, format!("Formula: {formula}"));
        let figures = vec![Figure::forest(&model.name, &model.design.names[1..], family.is_discrete())];
        let name = Family::ALL.iter().find(|own| own.1 == *family).map_or("regression", |own| own.0);
        let method = Bound::new(name, model.parameter_names(), move |context| {
            super::fit(&model, &self.priors, *sampling, context)
        });
        Ok(Reading { remarks, warning: None, figures, methods: vec![method] })
    }
}
