//! Regression, for a user's data and for simulated trials.

mod after;
pub mod ml;
mod model;
mod trial;
mod words;

use after::Asked;
pub use after::compare;
use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{Band, Context, Design, Estimate, Figure, Fit, Generator, Method, Registry};
use simnuts_models::regression::{
    Kind, Regression, RegressionCalibration, RegressionPosterior, RegressionPriors, Response, Values,
    simulation::RegressionScenario,
};
use simnuts_sampler::History;
use simnuts_store::{Column, Frame};
pub(crate) use words::explain;

use crate::bayes::{Sampling, estimate_columns, estimate_from, fit_from, predictive_table, side_stream};

/// The draws at which the predictor is checked for separation and calibration, and those that a curve's band is from.
const DRAWS_CHECKED: usize = 100;
const DRAWS_OF_A_CURVE: usize = 400;

/// Fits a regression.
pub fn fit(model: &Regression, priors: &RegressionPriors, sampling: Sampling, context: &Context) -> Result<Fit> {
    fit_asking(model, priors, sampling, &Asked::default(), context)
}

fn fit_asking(
    model: &Regression,
    priors: &RegressionPriors,
    sampling: Sampling,
    asked: &Asked,
    context: &Context,
) -> Result<Fit> {
    let (mut posterior, mut history) = (RegressionPosterior::new(model, priors)?, History::default());
    (posterior.publishes_effects, posterior.margins) = (context.wants_tables, asked.margins.as_ref());
    let run = history.sample(&posterior, &sampling.settings(context))?;
    let mut fit = fit_from(&run, &history, context);
    if context.wants_tables {
        fit.priors = priors.describe(model)?;
        let values = run.thinned_positions(DRAWS_CHECKED).map(|x| posterior.values(x)).collect_vec();
        fit.remarks.extend(
            model.separation(&values).map(|cause| format!("There is {cause}, so its size depends on the prior.")),
        );
        add_calibration(&mut fit, model, &values, context);
        let derived = run.derived.iter().map(|(_, summary)| estimate_from(summary)).collect_vec();
        let (of_smooths, of_groups) = derived.split_at(model.smooths.iter().map(|own| own.grid().len()).sum());
        if !model.smooths.is_empty() {
            let table = smooths(model, of_smooths);
            fit.figures.push(figure_of_smooths(&table));
            fit.tables.push(("smooths", table));
        }
        if !model.groups.is_empty() {
            add_groups(&mut fit, model, of_groups);
        }
        asked.answer(model, &posterior, &run, &mut fit, context)?;
        let (mut rng, Response { outcome, levels, .. }) = (side_stream(context), &model.response);
        let replicate = |x: &[f64], _: &[f64]| model.simulate(&posterior.values(x), &mut rng);
        if model.family.kind() == Kind::Event {
            let intervals = Frame::default().with("interval", Column::counts(1..=model.knots.len()));
            fit.tables.push(("baseline", intervals.with("start", Column::Float(model.knots.clone()))));
            let values = run.thinned_positions(DRAWS_OF_A_CURVE).map(|x| posterior.values(x)).collect_vec();
            fit.tables.push(("survival", model.survival(&values, context)));
            fit.figures.push(Figure::Survival { table: "survival".into() });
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
fn add_groups(fit: &mut Fit, model: &Regression, estimates: &[Estimate]) {
    let rows = model.groups.iter().flat_map(|term| itertools::iproduct!([&term.name], &term.levels, &term.columns));
    let frame = Frame::default()
        .with("group", Column::texts(rows.clone().map(|own| own.0)))
        .with("level", Column::texts(rows.clone().map(|own| own.1)))
        .with("term", Column::texts(rows.map(|own| own.2)));
    fit.tables.push(("groups", with_diagnostics(frame, estimates)));
    fit.figures.push(Figure::Groups { table: "groups".into() });
}

fn add_calibration(fit: &mut Fit, model: &Regression, draws: &[Values], context: &Context) {
    if let Some(table) = model.calibration(draws, context) {
        fit.tables.push(("calibration", table));
        fit.figures.push(Figure::Calibration { table: "calibration".into() });
    }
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
    registry
        .with_model("regression", model::manual(), model::RegressionModel::new)
        .with_preset("ml", "regression", [("ml_only".to_owned(), true.into())].into_iter().collect())
        .with("trial", trial::design())
        .with("regression", Design::<RegressionScenario>::default())
        .with("regression-calibration", Design::<RegressionCalibration>::default().method("regression", Calibrating))
}
