//! Regression, for a user's data and for simulated trials.

pub mod ml;
mod model;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Band, Context, Design, Estimate, Figure, Fit, Generator, Method, Registry};
use simnuts_models::{
    formula::{Formula, Input, Transform},
    prior::{PriorTexts, Priors},
    regression::{Family, Kind, Regression, RegressionCalibration, RegressionPosterior, RegressionPriors, Response},
    trial::{Trial, TrialData},
};
use simnuts_sampler::History;
use simnuts_store::{Column, Frame, did_you_mean, require};

use crate::bayes::{Sampling, estimate_columns, estimate_from, fit_from, predictive_table, side_stream};

/// The draws at which the predictor is checked for separation.
const DRAWS_CHECKED: usize = 100;

/// Fits a regression.
pub fn fit(model: &Regression, priors: &RegressionPriors, sampling: Sampling, context: &Context) -> Result<Fit> {
    let (mut posterior, mut history) = (RegressionPosterior::new(model, priors)?, History::default());
    posterior.publishes_effects = context.wants_tables;
    let run = history.sample(&posterior, &sampling.settings(context))?;
    let mut fit = fit_from(&run, &history, context);
    if context.wants_tables {
        fit.priors = priors.describe(model)?;
        let values = run.thinned_positions(DRAWS_CHECKED).map(|x| posterior.values(x)).collect_vec();
        fit.remarks.extend(
            model.separation(&values).map(|cause| format!("There is {cause}, so its size depends on the prior.")),
        );
        let derived = run.derived.iter().map(|(_, summary)| estimate_from(summary)).collect_vec();
        let (of_smooths, of_groups) = derived.split_at(model.smooths.iter().map(|own| own.grid().len()).sum());
        if !model.smooths.is_empty() {
            let table = smooths(model, of_smooths);
            fit.figures.push(figure_of_smooths(&table));
            fit.tables.push(("smooths", table));
        }
        fit.tables.extend((!model.groups.is_empty()).then(|| groups_table(model, of_groups)));
        let (mut rng, Response { outcome, levels, .. }) = (side_stream(context), &model.response);
        let replicate = |x: &[f64], _: &[f64]| model.simulate(&posterior.values(x), &mut rng);
        if model.family.kind() == Kind::Event {
            let knots = model.knots.iter().map(|knot| format!("{knot:.4e}").parse().unwrap_or(*knot)).join(", ");
            fit.remarks.push(format!("The baseline hazard is constant within intervals, which begin at {knots}."));
        } else {
            fit.tables.push(predictive_table(&run, &model.name, outcome.clone(), levels, replicate));
        }
    }
    Ok(fit)
}

pub(crate) fn figure_of_smooths(table: &Frame) -> Figure {
    let panel = |name: String| Band {
        labels: [
            name.trim_start_matches("s(")
                .split_once("):")
                .map(|own| own.0)
                .or(name[2..].strip_suffix(')'))
                .unwrap_or("x")
                .into(),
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

fn with_diagnostics(frame: Frame, estimates: &[Estimate]) -> Frame {
    frame
        .beside(estimate_columns(estimates))
        .with("rhat", Column::floats(estimates.iter().map(|own| own.rhat)))
        .with("ess_bulk", Column::floats(estimates.iter().map(|own| own.ess_bulk)))
        .with("ess_tail", Column::floats(estimates.iter().map(|own| own.ess_tail)))
}

/// `estimates` are for each term, each of its groups, and each of its columns.
fn groups_table(model: &Regression, estimates: &[Estimate]) -> (&'static str, Frame) {
    let rows = model.groups.iter().flat_map(|term| itertools::iproduct!([&term.name], &term.levels, &term.columns));
    let frame = Frame::default()
        .with("group", Column::texts(rows.clone().map(|own| own.0)))
        .with("level", Column::texts(rows.clone().map(|own| own.1)))
        .with("term", Column::texts(rows.map(|own| own.2)));
    ("groups", with_diagnostics(frame, estimates))
}

fn smooths(model: &Regression, estimates: &[Estimate]) -> Frame {
    let points =
        model.smooths.iter().flat_map(|smooth| smooth.grid().into_iter().map(|x| (&smooth.name, x))).collect_vec();
    let frame = Frame::default()
        .noting("outcome", &model.name)
        .with("smooth", Column::texts(points.iter().map(|point| point.0)))
        .with("x", Column::floats(points.iter().map(|point| point.1)));
    with_diagnostics(frame, estimates)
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
    require!(
        Formula { smooths: Vec::new(), ..formula.clone() }.is_plain(),
        "this method takes only terms and smooths; for any other formula, use the method `regression`"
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
        let suits =
            *family == trial.outcome || [family, &trial.outcome].iter().all(|own| own.kind() == Kind::Continuous);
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
        let response = Response { outcome: data.outcome.clone(), levels: data.levels.clone(), ..Response::default() };
        let model = Regression::new(*family, &formula, response, variables, &[])?;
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
    let add =
        |design: Design<Trial>, family: Family| design.method(family.name(), move |options| OnTrial(family, options));
    registry
        .with_model("regression", model::manual(), model::RegressionModel::new)
        .with_preset("ml", "regression", [("ml_only".to_owned(), true.into())].into_iter().collect())
        .with("trial", Trial::FAMILIES.into_iter().fold(Design::default(), add))
        .with("regression-calibration", Design::<RegressionCalibration>::default().method("regression", Calibrating))
}
