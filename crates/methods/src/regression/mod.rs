//! Bayesian regression, for a user's data and for simulated trials.

mod model;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Band, Context, Design, Figure, Fit, Generator, Method, Registry};
use simnuts_models::{
    formula::{Formula, Input, Transform},
    prior::{PriorTexts, Priors},
    regression::{Family, Regression, RegressionCalibration, RegressionPosterior, RegressionPriors},
    trial::{Trial, TrialData},
};
use simnuts_sampler::{History, Run};
use simnuts_store::{Column, Frame, did_you_mean, require};

use crate::bayes::{Sampling, estimate_columns, estimate_from, fit_from, predictive_table, side_stream};

/// The draws at which the predictor is checked for separation.
const DRAWS_CHECKED: usize = 100;

/// Fits a regression.
pub fn fit(model: &Regression, priors: &RegressionPriors, sampling: Sampling, context: &Context) -> Result<Fit> {
    let (posterior, mut history) = (RegressionPosterior::new(model, priors)?, History::default());
    let run = history.sample(&posterior, &sampling.settings(context))?;
    let mut fit = fit_from(&run, &history, context);
    if context.wants_tables {
        fit.priors = priors.describe(model);
        let values = run.thinned_positions(DRAWS_CHECKED).map(|x| posterior.values(x)).collect_vec();
        fit.remarks.extend(model.separation(&values));
        if !model.smooths.is_empty() {
            let table = smooths(model, &run);
            fit.figures.push(figure_of_smooths(&table));
            fit.tables.push(("smooths", table));
        }
        let mut rng = side_stream(context);
        let replicate = |x: &[f64], _: &[f64]| model.simulate(&posterior.values(x), &mut rng);
        fit.tables.push(predictive_table(&run, &model.name, model.outcome.clone(), &model.levels, replicate));
    }
    Ok(fit)
}

pub(crate) fn figure_of_smooths(table: &Frame) -> Figure {
    let panel = |name: String| Band {
        labels: [
            name.trim_start_matches("s(").strip_suffix(')').unwrap_or("x").into(),
            format!("Effect on {}", table.note("outcome")),
        ],
        rows: vec![("smooth".into(), name.clone())],
        title: name,
        marks_zero: true,
    };
    Figure::Bands {
        title: "Smooths".into(),
        caption:
            "Each smooth, on the scale of the linear predictor and centred over the data, with its pointwise band."
                .into(),
        table: "smooths".into(),
        x: "x".into(),
        panels: (0..table.rows())
            .map(|row| table.columns["smooth"].text(row).into_owned())
            .unique()
            .map(panel)
            .collect(),
    }
}

fn smooths(model: &Regression, run: &Run) -> Frame {
    let points =
        model.smooths.iter().flat_map(|smooth| smooth.grid().into_iter().map(|x| (&smooth.name, x))).collect_vec();
    let estimates = run.derived.iter().map(|(_, summary)| estimate_from(summary)).collect_vec();
    Frame::default()
        .noting("outcome", &model.name)
        .with("smooth", Column::texts(points.iter().map(|point| point.0)))
        .with("x", Column::floats(points.iter().map(|point| point.1)))
        .beside(estimate_columns(&estimates))
        .with("rhat", Column::floats(estimates.iter().map(|own| own.rhat)))
        .with("ess_bulk", Column::floats(estimates.iter().map(|own| own.ess_bulk)))
        .with("ess_tail", Column::floats(estimates.iter().map(|own| own.ess_tail)))
}

/// The options of a regression in a simulated trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct TrialOptions {
    /// By default the one that the data were drawn from.
    formula: Option<String>,
    prior: PriorTexts,
    #[serde(flatten)]
    sampling: Sampling,
}

struct OnTrial(Family, TrialOptions);

/// The place of each of the formula's inputs among the trial's columns.
fn trial_columns(formula: &Formula) -> Result<Vec<usize>> {
    let place = |input: &Input| {
        let place = Trial::COLUMNS.iter().position(|&name| name == input.column);
        require!(
            place.is_some(),
            "the trial has no column `{}`; {}",
            input.column,
            did_you_mean(&input.column, Trial::COLUMNS)
        );
        require!(input.transform == Transform::None, "a trial's columns cannot be transformed");
        Ok(place.unwrap_or_default())
    };
    require!(
        formula.response.iter().all(|response| *response == Input::plain("y")),
        "a trial's outcome is `y`, untransformed"
    );
    let places = formula.inputs.iter().map(place).collect::<Result<Vec<_>>>()?;
    require!(
        formula.terms.iter().any(|term| term.len() == 1 && places[term[0]] == 0),
        "the formula needs the term `treatment`"
    );
    Ok(places)
}

impl Method<Trial> for OnTrial {
    fn parameters(&self, trial: &Trial) -> Result<Vec<String>> {
        let Self(family, options) = self;
        let suits = *family == trial.outcome || !family.is_discrete() && !trial.outcome.is_discrete();
        require!(suits, "its effect is not on the scale of this `outcome`, so bias and coverage would mean nothing");
        options.formula.iter().try_for_each(|text| trial_columns(&Formula::parse(text)?).map(drop))?;
        options.sampling.check()?;
        RegressionPriors::parse(&options.prior.0).map(|_| trial.parameters())
    }

    fn fit(&self, data: &TrialData, context: &Context) -> Result<Fit> {
        let Self(family, options) = self;
        anyhow::ensure!(!data.outcome.iter().all_equal(), "the outcome is constant");
        let formula = Formula::parse(options.formula.as_deref().unwrap_or(data.formula))?;
        let rows = (0..data.outcome.len()).collect_vec();
        let variables = trial_columns(&formula)?.into_iter().map(|place| data.variables[place].take(&rows)).collect();
        let model = Regression::new(*family, &formula, data.outcome.clone(), data.levels.clone(), variables)?;
        let all = fit(&model, &RegressionPriors::parse(&options.prior.0)?, options.sampling, context)?;
        Ok(all.select(&model.parameter_names().iter().positions(|name| name == "treatment").collect_vec()))
    }
}

struct Calibrating(Sampling);

impl Method<RegressionCalibration> for Calibrating {
    fn parameters(&self, scenario: &RegressionCalibration) -> Result<Vec<String>> {
        self.0.check().map(|()| scenario.parameters())
    }

    fn fit(&self, (model, priors): &(Regression, RegressionPriors), context: &Context) -> Result<Fit> {
        fit(model, priors, self.0, context)
    }
}

pub(crate) fn register(registry: Registry) -> Registry {
    let add = |design: Design<Trial>, (name, family)| design.method(name, move |options| OnTrial(family, options));
    registry
        .with_model("regression", model::manual(), model::RegressionModel::new)
        .with("trial", Family::ALL.into_iter().fold(Design::default(), add))
        .with("regression-calibration", Design::<RegressionCalibration>::default().method("regression", Calibrating))
}
