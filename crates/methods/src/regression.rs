//! Bayesian regression, for a user's data and for simulated trials.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};
use simnuts_models::{
    formula::{Formula, Input, Transform},
    prior::{PriorTexts, Priors},
    regression::{Family, Regression, RegressionCalibration, RegressionPosterior, RegressionPriors, Values},
    trial::{Trial, TrialData},
};
use simnuts_sampler::{
    diagnostics::{mean_and_variance, quantile},
    sample,
};
use simnuts_store::{Column, Frame, did_you_mean, require};
use simnuts_study::{Context, Design, Estimate, Fit, Generator, Method, Registry};

use crate::bayes::{Sampling, estimate_columns, fit_from, predictive_table, side_stream};

const POINTS_ON_A_SMOOTH: usize = 100;
const DRAWS_OF_A_SMOOTH: usize = 4000;

/// Fits a regression.
pub fn fit(model: &Regression, priors: &RegressionPriors, sampling: Sampling, context: &Context) -> Result<Fit> {
    let posterior = RegressionPosterior::new(model, priors)?;
    let run = sample(&posterior, &sampling.settings(context))?;
    let mut fit = fit_from(&run, &Default::default(), context);
    if context.wants_tables {
        let count = if model.smooths.is_empty() { 100 } else { run.draw_count().min(DRAWS_OF_A_SMOOTH) };
        let values = run.thinned_positions(count).map(|x| posterior.values(x)).collect_vec();
        fit.remarks.insert(0, priors.describe(model));
        fit.remarks.extend(separation(model, &values));
        if !model.smooths.is_empty() {
            fit.tables.push(("smooths", smooths(model, &values, context.level)?));
        }
        let mut rng = side_stream(context);
        let replicate = |x: &[f64], _: &[f64]| model.simulate(&posterior.values(x), &mut rng);
        fit.tables.push(predictive_table(&run, &model.name, model.outcome.clone(), &model.levels, replicate));
    }
    Ok(fit)
}

/// A remark if a column, or the whole predictor, puts the outcomes in perfect order.
fn separation(model: &Regression, draws: &[Values]) -> Option<String> {
    let orders = |x: &dyn Fn(usize) -> f64| {
        let mut ranges = vec![None::<(f64, f64)>; model.levels.len()];
        for (row, &level) in model.outcome.iter().enumerate() {
            let range = ranges[level as usize].get_or_insert((x(row), x(row)));
            *range = (range.0.min(x(row)), range.1.max(x(row)));
        }
        let pairs = || ranges.iter().flatten().tuple_windows();
        pairs().all(|(low, high)| low.1 <= high.0) || pairs().all(|(low, high)| low.0 >= high.1)
    };
    if !model.family.is_discrete() || model.design.width() == 1 {
        return None;
    }
    let columns = (1..model.design.width()).filter(|&k| orders(&|row| model.design.matrix[(row, k)]));
    let mut culprits = columns.map(|k| format!("`{}`", model.design.names[k])).join(", ");
    if culprits.is_empty() {
        draws.iter().take(100).map(|values| model.predictor(values)).find(|eta| orders(&|row| eta[row]))?;
        culprits = "the predictors together".into();
    }
    Some(format!(
        "There is separation by {culprits}: the data bound the effect on one side only, so its size depends on the prior."
    ))
}

fn smooths(model: &Regression, draws: &[Values], level: f64) -> Result<Frame> {
    let mut table = Frame::default();
    for (index, smooth) in model.smooths.iter().enumerate() {
        let (low, high) = smooth.range;
        let grid = (0..POINTS_ON_A_SMOOTH)
            .map(|k| low + (high - low) * k as f64 / (POINTS_ON_A_SMOOTH - 1) as f64)
            .collect_vec();
        let coefficients =
            DMatrix::from_columns(&draws.iter().map(|values| model.smooth_coefficients(values, index)).collect_vec());
        let mut curves = (smooth.basis_at(&grid) * coefficients).transpose();
        let summarize = |values: &mut [f64]| {
            values.sort_unstable_by(f64::total_cmp);
            let ((mean, variance), tail) = (mean_and_variance(values), (1.0 - level) / 2.0);
            Estimate {
                std_error: variance.sqrt(),
                conf_low: quantile(values, tail),
                conf_high: quantile(values, 1.0 - tail),
                ..Estimate::point(mean)
            }
        };
        let estimates = curves.as_mut_slice().chunks_mut(draws.len()).map(summarize).collect_vec();
        let rows = Frame::default()
            .with("smooth", Column::texts(grid.iter().map(|_| &smooth.name)))
            .with("x", Column::Float(grid));
        table.append(rows.beside(estimate_columns(&estimates)))?;
    }
    Ok(table.noting("outcome", &model.name))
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
        let treatment = model.parameter_names().into_iter().zip(&all.estimates).filter(|(name, _)| name == "treatment");
        Ok(Fit { estimates: treatment.map(|(_, estimate)| *estimate).collect(), ..all })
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
        .with("trial", Family::ALL.into_iter().fold(Design::default(), add))
        .with("regression-calibration", Design::<RegressionCalibration>::default().method("regression", Calibrating))
}
