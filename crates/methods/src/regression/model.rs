//! Regression on any table.

use std::{path::PathBuf, rc::Rc};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Bound, Effect, Figure, Flag, Manual, MethodResult, Model, Reading, Shape};
use simnuts_models::{
    Coding,
    formula::{Formula, Input},
    prior::{PriorTexts, Priors},
    regression::{
        self, Family, RegressionPriors,
        after::{Margins, NewRows, Question},
        simulation::pilot_config,
    },
};
use simnuts_store::{Source, Table, option, require};

use super::after::Asked;
use crate::{Sampling, flags};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Options {
    /// A study's generator may suggest it, and the family.
    pub formula: String,
    pub family: Option<Family>,
    pub levels: Vec<String>,
    pub prior: PriorTexts,
    pub weights: Option<String>,
    /// Whether to fit the frequentist twin as well, or alone.
    pub ml: bool,
    pub ml_only: bool,
    /// A file of new rows.
    pub predict: Option<PathBuf>,
    pub loo: bool,
    #[serde(flatten)]
    pub question: Question,
    #[serde(flatten)]
    pub sampling: Sampling,
    #[serde(flatten)]
    pub coding: Coding,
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
        Flag::new(
            "effects",
            Shape::Text,
            "COLUMN",
            "Add its marginal means, differences and ratios; COLUMN=A,B chooses the values",
        ),
        Flag::new("by", Shape::Text, "COLUMN", "Give those in each of its subgroups too"),
        Flag::new(
            "at",
            Shape::Number,
            "TIME",
            "The time of survival for effects and predictions [default: the middle event's]",
        ),
        Flag::new("predict", Shape::File, "FILE", "Predict its rows"),
        Flag::new("loo", Shape::Switch, "", "Cross-validate, leaving out a row at a time, for `simnuts compare`"),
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
  simnuts fit regression trial.csv --formula 'died ~ arm + age' --family logistic --effects arm --hypothesis 'average.arm[new] < 0' --out fit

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
    new_rows: Option<Table>,
    options: Options,
}

impl RegressionModel {
    pub fn new(options: Options) -> Result<Self> {
        options.sampling.check()?;
        let mut formula =
            if options.formula.is_empty() { Formula::default() } else { Formula::parse(&options.formula)? };
        require!(formula.weights.is_none() || options.weights.is_none(), "the weights are given twice");
        formula.weights = formula.weights.or(options.weights.as_deref().map(Input::plain));
        let needs_draws = options.loo || options.predict.is_some();
        require!(!options.ml_only || !needs_draws, "{} and {} need the Bayesian fit", option("loo"), option("predict"));
        let has_a_use = options.question.effects.is_some() || options.predict.is_some();
        require!(
            options.question.at.is_none() || has_a_use,
            "{} needs {} or {}",
            option("at"),
            option("effects"),
            option("predict")
        );
        let read = |path: &PathBuf| {
            Table::read(
                &Source { path: path.clone(), sheet: None },
                &formula.inputs.iter().flat_map(Input::columns).collect_vec(),
            )
        };
        let new_rows = options.predict.as_ref().map(read).transpose()?;
        Ok(Self { formula, priors: RegressionPriors::parse(&options.prior.0)?, new_rows, options })
    }
}

impl Model for RegressionModel {
    fn columns(&self) -> Vec<String> {
        self.formula.columns().map(String::from).collect()
    }

    fn read<'a>(&'a self, table: &'a Table) -> Result<Reading<'a>> {
        let Options { formula, levels, sampling, coding, ml, ml_only, question, loo, .. } = &self.options;
        require!(!formula.is_empty(), "a regression needs {}", option("formula"));
        let family = self.options.family.unwrap_or_default();
        let (model, mut remarks) = regression::read(table, &self.formula, family, levels, coding)?;
        let asked = Asked {
            margins: Margins::of(&model, table, question)?,
            new_rows: self.new_rows.as_ref().map(|new| NewRows::read(&model, new, question.at)).transpose()?,
            loo: loo.then_some(table),
        };
        let statement = super::words::statement(&model, formula);
        remarks.insert(0, format!("Formula: {formula}"));
        remarks.extend(asked.margins.iter().map(|own| own.remark.clone()));
        let (own, margins) =
            (model.parameter_names(), asked.margins.iter().flat_map(|own| own.names.clone()).collect_vec());
        let panel = |name: &String| Effect { panel: model.name.clone(), label: name.clone(), parameter: name.clone() };
        let differences = || margins.iter().filter(|name| name.starts_with("average.")).map(panel).collect();
        let mut figures = asked
            .margins
            .iter()
            .map(|own| Figure::headed("Marginal effects", &own.remark, differences()))
            .collect_vec();
        figures.push(Figure::of_ratios(&model.name, &model.design.names[1..], family.ratio()));
        let foremost =
            margins.iter().chain(own.iter().filter(|name| !name.starts_with("log_hazard["))).cloned().collect();
        let (names, mut methods, shared) = ([own, margins].concat(), Vec::new(), Rc::new((model, asked)));
        if !ml_only {
            self.priors.check(&shared.0)?;
            let shared = Rc::clone(&shared);
            methods.push(Bound::new(family.name(), names.clone(), move |context| {
                super::fit_asking(&shared.0, &self.priors, *sampling, &shared.1, context)
            }));
        }
        if *ml || *ml_only {
            regression::ml::check(&shared.0).map_err(|error| table.error(error))?;
            let shared = Rc::clone(&shared);
            methods.push(Bound::new("ml", names, move |context| {
                super::ml::fit(&shared.0, shared.1.margins.as_ref(), context)
            }));
        }
        let pilot = Box::new(move |result: &MethodResult| pilot_config(&shared.0, table, formula, result));
        Ok(Reading { statement, remarks, warning: None, figures, methods, foremost, pilot: Some(pilot) })
    }
}
