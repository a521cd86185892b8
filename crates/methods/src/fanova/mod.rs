//! The functional ANOVA: finds the modes of its five scales, and samples across them.

mod bands;
pub(crate) mod figures;
mod model;
mod words;

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Context, Design, Fit, Generator, Method, Registry};
use simnuts_models::{
    fanova::{self, Curves, CurvesCalibration, CurvesTrial, FanovaPosterior, FanovaPriors, SCALES},
    prior::{PriorTexts, Priors},
};
use simnuts_sampler::{
    History, ImportanceSample, LogDensity, MIN_ESS, Mixture,
    optimize::{Mode, find_modes, find_more_modes},
};
use simnuts_store::require;
pub(crate) use words::explain;

use crate::bayes::{NOTICEABLE_MASS, Sampling, fit_from, predictive_table, problem_from, side_stream};

/// Each of the three sds of the Gaussian terms can have one mode where its term is absent and
/// another where it is present. The search therefore looks along each of them.
fn modes(posterior: &FanovaPosterior) -> Result<Vec<Mode>> {
    let level = posterior.outcome_sd().ln();
    // Differences between patients can be the errors' doing, or the intercepts'.
    let starts =
        [vec![level, level - 1.0, level - 2.0, level, 4.0], vec![level - 1.0, level - 2.0, level, level - 1.0, 1.0]];
    let modes = find_modes(posterior, &starts)?;
    let best = &modes[0].normal.centre;
    let peaks = (0..3).flat_map(|k| {
        let line = (-22..=8).map(|step| {
            let mut x = best.as_slice().to_vec();
            x[k] = level + 0.5 * f64::from(step);
            (posterior.value(&x), x)
        });
        let line = line.collect_vec();
        let is_new_peak = |three: &&[(f64, Vec<f64>)]| {
            three[1].0 > three[0].0.max(three[2].0).max(modes[0].log_density - 40.0)
                && (three[1].1[k] - best[k]).abs() > 0.6
        };
        line.windows(3).filter(is_new_peak).map(|three| three[1].1.clone()).collect_vec()
    });
    let peaks = peaks.collect_vec();
    Ok(find_more_modes(posterior, modes, &peaks)?)
}

fn describe_modes(modes: &[Mode], masses: &[f64]) -> Option<String> {
    let noticeable = (0..modes.len()).filter(|&mode| masses[mode] >= NOTICEABLE_MASS).collect_vec();
    let scales = |mode: usize| FanovaPosterior::scales(modes[mode].normal.centre.as_slice());
    let differs = |&k: &usize| {
        noticeable.iter().any(|&mode| (modes[mode].normal.centre[k] - modes[0].normal.centre[k]).abs() > 0.5)
    };
    let describe = |&mode: &usize| {
        let place = (0..SCALES.len())
            .filter(differs)
            .map(|k| format!("{} near {:.3}", SCALES[k], scales(mode)[k]))
            .join(" and ");
        format!("mode {} has {:.2}% of the mass, with {place}", mode + 1, 100.0 * masses[mode])
    };
    (noticeable.len() > 1).then(|| {
        format!(
            "The posterior has {} modes: {}. A curve with a tiny sd is a straight line, and one with a large sd is wiggly. \
             The results weigh the modes by their mass; modes.parquet has the curves of each.",
            noticeable.len(),
            noticeable.iter().map(describe).join("; ")
        )
    })
}

/// Fits the model. `outcome` labels the tables.
pub fn fit(data: &Curves, priors: &FanovaPriors, ess: usize, outcome: &str, context: &Context) -> Result<Fit> {
    let (posterior, mut rng) = (FanovaPosterior::new(data, priors), side_stream(context));
    let modes = modes(&posterior)?;
    let (mut mixture, mut history) = (Mixture::fit(&posterior, &modes, &mut rng)?, History::default());
    let run = mixture.sample(&posterior, &Sampling { ess, ..Sampling::default() }.settings(context), &mut history)?;
    let mut fit = fit_from(&run, &history, context);
    if context.wants_tables {
        let ImportanceSample { draws, masses, ess, pareto_k, problem } =
            mixture.importance_sample(&posterior, NOTICEABLE_MASS, &mut rng)?;
        fit.problem = fit.problem.or(problem.as_ref().map(problem_from));
        fit.remarks.push(format!(
            "The curves come from {} weighted draws, with an ESS of {ess:.0} and a Pareto k of {pareto_k:.2}.",
            draws.len()
        ));
        fit.remarks.extend(describe_modes(&modes, &masses));
        fit.priors = priors.describe(posterior.outcome_sd());
        let conditionals = bands::conditionals(&posterior, &draws, data.times.len(), &mut rng);
        let table = |mode| bands::table(&conditionals, mode, &data.times, context.level).noting("outcome", outcome);
        fit.tables.push(("curves", table(None)));
        if modes.len() > 1 {
            fit.tables.push((
                "modes",
                bands::by_mode(
                    (0..modes.len())
                        .filter(|&mode| masses[mode] >= NOTICEABLE_MASS)
                        .map(|mode| (mode, masses[mode], table(Some(mode)))),
                )?,
            ));
        }
        fit.figures.extend(fit.tables.iter().filter_map(|(stem, table)| figures::of_table(stem, table)));
        let replicate = |x: &[f64], _: &[f64]| {
            let terms = posterior.curves(x, 1, &mut rng).expect("the density is finite at a draw");
            fanova::replicate(data, FanovaPosterior::scales(x), terms.row(1).transpose().as_slice(), &mut rng)
        };
        fit.tables.push(predictive_table(&run, outcome, data.values(), &[], replicate));
    }
    Ok(fit)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Options {
    prior: PriorTexts,
    ess: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { prior: PriorTexts::default(), ess: MIN_ESS }
    }
}

impl Options {
    fn priors(&self) -> Result<FanovaPriors> {
        Sampling { ess: self.ess, ..Sampling::default() }.check()?;
        FanovaPriors::parse(&self.prior.0)
    }
}

impl Method<CurvesTrial> for Options {
    fn parameters(&self, trial: &CurvesTrial) -> Result<Vec<String>> {
        self.priors().map(|_| trial.parameters())
    }

    fn fit(&self, data: &Curves, context: &Context) -> Result<Fit> {
        let all = fit(data, &self.priors()?, self.ess, "y", context)?;
        let mean_effect = all.estimates.len() - 1;
        Ok(all.select(&[mean_effect]))
    }
}

impl Method<CurvesCalibration> for Options {
    fn parameters(&self, scenario: &CurvesCalibration) -> Result<Vec<String>> {
        require!(
            self.prior.0.is_empty(),
            "a calibration fits with the priors that it draws from: set `prior` under [settings]"
        );
        self.priors().map(|_| scenario.parameters())
    }

    fn fit(&self, (data, priors): &(Curves, FanovaPriors), context: &Context) -> Result<Fit> {
        fit(data, priors, self.ess, "y", context)
    }
}

pub(crate) fn register(registry: Registry) -> Registry {
    registry
        .with_model("fanova", model::manual(), model::FanovaModel::new)
        .with("trial-curves", Design::<CurvesTrial>::default().method("fanova", |options: Options| options))
        .with("fanova-calibration", Design::<CurvesCalibration>::default().method("fanova", |options: Options| options))
}
