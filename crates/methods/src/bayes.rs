//! What all Bayesian methods share: their options, and the way from draws to a fit.

use anyhow::Result;
use itertools::Itertools;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Attempt, Context, Estimate, Fit, Problem, RANK_DRAWS, Random, draws};
use simnuts_sampler::{
    CHAINS, History, LogDensity, MIN_ESS, Run, Sampler, Settings, Step,
    diagnostics::{Summary, quantile},
};
use simnuts_store::{Column, Frame, require};

const MAX_ESS: usize = 1_000_000;
/// A mode with less mass than this is not worth the user's attention.
pub(crate) const NOTICEABLE_MASS: f64 = 0.001;
/// Replicated data sets in a posterior predictive check.
const REPLICATIONS: usize = 40;

/// How a Bayesian method samples.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sampling {
    /// The sampler.
    pub sampler: Sampler,
    /// The bulk and tail ESS to reach.
    pub ess: usize,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { sampler: Sampler::Auto, ess: MIN_ESS }
    }
}

impl Sampling {
    /// Refuses an ESS out of range.
    pub fn check(&self) -> Result<()> {
        require!((1..=MAX_ESS).contains(&self.ess), "`ess` must be from 1 to the limit of {MAX_ESS}");
        Ok(())
    }

    pub(crate) fn settings(&self, context: &Context) -> Settings {
        let Context { seed, level, threads, stop, .. } = *context;
        Settings { sampler: self.sampler, seed, ess: self.ess, level, threads, retry: true, stop }
    }
}

/// A stream for a method's own use, apart from the sampler's.
pub(crate) fn side_stream(context: &Context) -> Random {
    Random::seed_from_u64(!context.seed)
}

/// Samples a log-density until it converges, and turns the draws into a fit.
pub fn fit_density(density: &dyn LogDensity, sampling: Sampling, context: &Context) -> Result<Fit> {
    let mut history = History::default();
    Ok(fit_from(&history.sample(density, &sampling.settings(context))?, &history, context))
}

pub(crate) fn estimate_from(summary: &Summary) -> Estimate {
    Estimate {
        estimate: summary.mean,
        std_error: summary.sd,
        conf_low: summary.low,
        conf_high: summary.high,
        rhat: summary.rhat,
        ess_bulk: summary.ess_bulk,
        ess_tail: summary.ess_tail,
        ..Estimate::MISSING
    }
}

/// A remark on the modes that the chains jumped between, by the parameter in which they differ most.
fn describe_modes(run: &Run) -> Option<String> {
    let shares = run.mode_shares().into_iter().enumerate().filter(|&(_, share)| share >= NOTICEABLE_MASS);
    let modes = shares.filter_map(|(mode, share)| Some((share, run.medians(|_, step| step.mode == mode)?)));
    let modes = modes.sorted_by(|a, b| b.0.total_cmp(&a.0)).collect_vec();
    let [(_, main), _, ..] = &modes[..] else { return None };
    let describe = |(share, own): &(f64, Vec<f64>)| {
        let distance = |&k: &usize| (own[k] - main[k]).abs() / run.summaries[k].sd;
        let k = (0..own.len()).max_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0);
        format!("{:.1}% has {} near {:.4} and not {:.4}", 100.0 * share, run.names[k], own[k], main[k])
    };
    Some(format!(
        "The posterior has {} modes, which the results weigh by their mass. The main one holds {:.1}%; {}.",
        modes.len(),
        100.0 * modes[0].0,
        modes[1..].iter().map(describe).join("; ")
    ))
}

/// A sampler's problem as a fit's.
pub fn problem_from(problem: &simnuts_sampler::Problem) -> Problem {
    Problem::new(problem.reason(), problem.detail()).advising(problem.advice())
}

fn attempt_from(attempt: &simnuts_sampler::Attempt) -> Attempt {
    let algorithm = [&*attempt.form, attempt.sampler].into_iter().filter(|part| !part.is_empty()).join(", ");
    Attempt { algorithm, draws: attempt.draws, problem: attempt.problem.as_ref().map(problem_from) }
}

pub(crate) fn fit_from(run: &Run, history: &History, context: &Context) -> Fit {
    let label = if Sampler::ALL.iter().any(|sampler| sampler.name() == run.sampler && !sampler.is_exact()) {
        " (not exact)"
    } else {
        ""
    };
    let mut fit = Fit {
        estimates: run.summaries.iter().map(estimate_from).collect(),
        problem: run.problem.as_ref().map(problem_from),
        attempts: history.attempts.iter().map(attempt_from).collect(),
        algorithm: format!("{}{label}", run.sampler),
        ..Fit::default()
    };
    if context.wants_draws {
        fit.draws =
            (0..run.names.len()).map(|k| run.thinned_reports(RANK_DRAWS).map(|draw| draw[k]).collect()).collect();
    }
    if context.wants_tables {
        fit.remarks.extend(describe_modes(run));
        fit.remarks.push(format!(
            "{CHAINS} chains of {} gave {} draws, {} of them divergent.",
            run.sampler,
            run.draw_count(),
            run.divergences()
        ));
        fit.tables.push(("draws", draws_table(run)));
    }
    fit
}

/// The columns that number the draws, as R's `posterior::as_draws_df` takes them.
pub(crate) fn draw_numbers(run: &Run) -> Frame {
    let (count, length) = (run.draw_count(), run.draw_count() / CHAINS);
    Frame::default()
        .with(".chain", Column::counts((0..count).map(|draw| draw / length + 1)))
        .with(".iteration", Column::counts((0..count).map(|draw| draw % length + 1)))
        .with(".draw", Column::counts(1..=count))
}

fn draws_table(run: &Run) -> Frame {
    let mut frame = draw_numbers(run);
    frame.columns.extend(
        draws::column_names(&run.names).into_iter().enumerate().map(|(k, name)| (name, Column::Float(run.column(k)))),
    );
    type Statistic = fn(&Step) -> f64;
    let statistics: [(&str, Statistic); 7] = [
        ("lp__", |step| step.log_density),
        ("accept_stat__", |step| step.acceptance),
        ("stepsize__", |step| step.step_size),
        ("treedepth__", |step| step.tree_depth.map_or(f64::NAN, f64::from)),
        ("n_leapfrog__", |step| step.evaluations.into()),
        ("divergent__", |step| step.divergent.into()),
        ("energy__", |step| step.energy),
    ];
    let given = statistics.into_iter().filter(|(_, statistic)| run.steps().any(|step| !statistic(step).is_nan()));
    given.fold(frame, |frame, (name, statistic)| frame.with(name, Column::floats(run.steps().map(statistic))))
}

/// The table of a posterior predictive check: the observed outcome as draw 0, then replicated ones.
///
/// `replicate` is given a draw's coordinates and its reported parameters. With `levels`, outcomes
/// are places among them and the table holds shares. Without, it holds percentiles.
pub(crate) fn predictive_table(
    run: &Run,
    label: &str,
    observed: Vec<f64>,
    levels: &[String],
    mut replicate: impl FnMut(&[f64], &[f64]) -> Vec<f64>,
) -> (&'static str, Frame) {
    let replicated = run
        .thinned_positions(REPLICATIONS)
        .zip(run.thinned_reports(REPLICATIONS))
        .map(|(x, reported)| replicate(x, reported));
    let probabilities = (1..100).map(|percent| f64::from(percent) / 100.0);
    let describe = |mut values: Vec<f64>| {
        if !levels.is_empty() {
            let share = |level: usize| {
                values.iter().filter(|&&value| value == level as f64).count() as f64 / values.len() as f64
            };
            return (0..levels.len()).map(share).collect_vec();
        }
        values.sort_unstable_by(f64::total_cmp);
        probabilities.clone().map(|probability| quantile(&values, probability)).collect()
    };
    let values = std::iter::once(observed).chain(replicated).flat_map(describe).collect_vec();
    let (count, each) = (values.len(), values.len() / (REPLICATIONS + 1));
    let frame =
        Frame::default().noting("outcome", label).with("draw", Column::counts((0..count).map(|row| row / each)));
    let frame = match levels {
        [] => frame.with("probability", Column::floats(probabilities.cycle().take(count))),
        _ => frame.with("level", Column::texts(levels.iter().cycle().take(count))),
    };
    ("predictive", frame.with("value", Column::Float(values)))
}

/// The four columns that describe estimates.
pub(crate) fn estimate_columns(estimates: &[Estimate]) -> Frame {
    Frame::default()
        .with("estimate", Column::floats(estimates.iter().map(|e| e.estimate)))
        .with("std_error", Column::floats(estimates.iter().map(|e| e.std_error)))
        .with("conf_low", Column::floats(estimates.iter().map(|e| e.conf_low)))
        .with("conf_high", Column::floats(estimates.iter().map(|e| e.conf_high)))
}
