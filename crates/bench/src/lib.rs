//! Times samplers on targets whose answers are known.
//!
//! Every sampler runs the same gradient code on one thread until it converges or reaches its cap,
//! with warm-up counted. Its error is reported beside its speed, so a fast but wrong one shows.

mod catalogue;
pub mod exact;
mod outside;
mod posteriordb;
mod schedule;
mod stan;

use std::{collections::HashMap, path::PathBuf, sync::atomic::AtomicBool};

use anyhow::{Context, Result};
use itertools::Itertools;
pub use outside::Outside;
use rustix::time::{ClockId, clock_gettime};
pub use schedule::{Monitor, run};
use serde::Deserialize;
use simnuts_analysis::{Fit, Outcome};
use simnuts_methods::problem_from;
use simnuts_sampler::{
    LogDensity, Run, Sampler, Settings,
    diagnostics::{ebfmi, mcse_mean, mcse_sd},
    sample,
};
use simnuts_store::{Column, Frame};
use statrs::distribution::{ContinuousCDF, Normal};

/// The share of right runs that would be called wrong, if Monte Carlo errors were normal and known.
const FALSE_ALARMS: f64 = 0.001;
const LEAST_Z_LIMIT: f64 = 4.0;
/// The relative precision of a reference that is written as text.
const ROUNDING: f64 = 1e-6;

/// What to benchmark.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The targets' names. By default those with exact answers, and those of any folder that is named.
    pub targets: Option<Vec<String>>,
    /// The samplers.
    pub samplers: Vec<Sampler>,
    /// Runs of each sampler on each target.
    pub repeats: usize,
    /// The ESS that each run aims for.
    pub ess: usize,
    /// The first run's seed.
    pub seed: u64,
    /// A folder with `NAME.data.json` and `NAME.reference.csv` for the six posteriordb targets.
    pub posteriordb: Option<PathBuf>,
    /// A folder with the trial's `patients.csv` and `expected.csv`.
    pub trial: Option<PathBuf>,
    /// A folder in which each `NAME.stan` with a `NAME.data.json` is a target. `NAME.reference.csv` has its answers.
    pub stan: Option<PathBuf>,
    /// Runs of other samplers, to set beside ours.
    pub outside: Vec<Outside>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            targets: None,
            samplers: Sampler::ALL.into(),
            repeats: 5,
            ess: 2000,
            seed: 1,
            posteriordb: None,
            trial: None,
            stan: None,
            outside: Vec::new(),
        }
    }
}

/// The known posterior of one parameter.
#[derive(Clone, Debug)]
pub struct Known {
    /// The parameter's name.
    pub parameter: String,
    /// Its mean and sd.
    pub moments: [f64; 2],
    /// Their Monte Carlo errors.
    pub errors: [f64; 2],
}

impl Known {
    /// An exact answer.
    pub fn exact(parameter: impl Into<String>, mean: f64, sd: f64) -> Self {
        Self { parameter: parameter.into(), moments: [mean, sd], errors: [0.0; 2] }
    }

    /// The answers of a run.
    pub fn from_run(run: &Run) -> Vec<Self> {
        let known = |(k, (name, summary)): (usize, (&String, &simnuts_sampler::diagnostics::Summary))| {
            let draws = run.column(k);
            Self {
                parameter: name.clone(),
                moments: [summary.mean, summary.sd],
                errors: [mcse_mean, mcse_sd].map(|error| error(&draws, run.chains.len())),
            }
        };
        run.names.iter().zip(&run.summaries).enumerate().map(known).collect()
    }
}

/// The worst error of a mean or sd, in Monte Carlo standard errors. It is NaN with no reference.
pub fn max_abs_z(run: &Run, reference: &[Known]) -> Result<f64> {
    let found: HashMap<_, _> = Known::from_run(run).into_iter().map(|own| (own.parameter.clone(), own)).collect();
    reference.iter().try_fold(f64::NAN, |worst: f64, known| {
        let own = found.get(&known.parameter);
        let own = own.with_context(|| format!("the target does not report `{}`", known.parameter))?;
        // A constant has no Monte Carlo error.
        let z = |k: usize| match (own.moments[k] - known.moments[k]).abs() {
            error
                if error <= ROUNDING * known.moments[0].abs() && own.moments[1] <= ROUNDING * own.moments[0].abs() =>
            {
                0.0
            }
            error => (error / own.errors[k].hypot(known.errors[k])).min(f64::INFINITY),
        };
        Ok(worst.max(z(0)).max(z(1)))
    })
}

/// The |z| from which a run counts as wrong. The worst of many errors is larger by chance.
fn z_limit(reference: &[Known]) -> f64 {
    let tails = 4.0 * reference.len().max(1) as f64;
    LEAST_Z_LIMIT.max(-Normal::standard().inverse_cdf(FALSE_ALARMS / tails))
}

/// The processor time of this thread, which other runs and a busy machine do not add to.
fn thread_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64
}

/// A log-density with its name and its known answers.
pub(crate) type Target<'a> = (&'a str, &'a dyn LogDensity, &'a [Known]);

/// One run, as a row of `bench.parquet`.
pub(crate) fn measure_once(
    target: Target,
    sampler: Sampler,
    repeat: usize,
    config: &Config,
    stop: Option<&'static AtomicBool>,
) -> Result<Frame> {
    let seed = config.seed.wrapping_add(repeat as u64 - 1);
    // Only `auto` runs again with smaller steps: the others are measured as they come.
    let settings = Settings { sampler, seed, ess: config.ess, retry: false, stop, ..Settings::default() };
    let (began, mut run) = (thread_seconds(), None);
    let (outcome, _) = Outcome::of(std::iter::empty(), || {
        let problem = run.insert(sample(target.1, &settings)?).problem.as_ref().map(problem_from);
        Ok(Fit { problem, ..Fit::default() })
    });
    let outcome = Outcome { seconds: thread_seconds() - began, ..outcome };
    row(target, (sampler.name(), if sampler.is_exact() { "yes" } else { "no" }), repeat, run.as_ref(), outcome)
}

/// The same for a run of another sampler.
pub(crate) fn measure_outside(target: Target, outside: &Outside, repeat: usize) -> Result<Frame> {
    let run = outside.run(target.1)?;
    let fit = Fit { problem: run.problem.as_ref().map(problem_from), ..Fit::default() };
    let outcome = Outcome { seconds: outside.seconds, ..Outcome::of(std::iter::empty(), || Ok(fit)).0 };
    row(target, (&outside.sampler, "unknown"), repeat, Some(&run), outcome)
}

fn row(
    (target, _, reference): Target,
    (sampler, exact): (&str, &str),
    repeat: usize,
    run: Option<&Run>,
    outcome: Outcome,
) -> Result<Frame> {
    let (seconds, gradients) =
        (outcome.seconds, run.map(|run| run.evaluations as f64).filter(|&own| own > 0.0).unwrap_or(f64::NAN));
    let number = |measure: &dyn Fn(&Run) -> f64| Column::floats([run.map_or(f64::NAN, measure)]);
    let energies = |run: &Run| {
        run.chains.iter().map(|chain| ebfmi(&chain.steps.iter().map(|step| step.energy).collect_vec())).collect_vec()
    };
    let row = Frame::default()
        .noting("kind", "bench")
        .with("target", Column::texts([target]))
        .with("sampler", Column::texts([sampler]))
        .with("repeat", Column::counts([repeat]))
        .with("ess_per_second", number(&|run| run.min_ess() / seconds))
        .with("ess_per_gradient", number(&|run| run.min_ess() / gradients))
        .with("max_abs_z", Column::floats([run.map_or(Ok(f64::NAN), |run| max_abs_z(run, reference))?]))
        .with("z_limit", Column::floats([z_limit(reference)]))
        .with("divergences", Column::Int(vec![run.map(|run| run.divergences() as i32)]))
        .with("rhat", number(&Run::max_rhat))
        .with("ebfmi", number(&|run| energies(run).into_iter().fold(f64::NAN, f64::min)))
        .with("status", Column::texts([outcome.status.name()]))
        .with("message", Column::texts([outcome.message]))
        .with("exact", Column::texts([exact]))
        .with("algorithm", Column::texts([run.map_or("", |run| run.sampler)]))
        .with("draws", number(&|run| run.draw_count() as f64))
        .with("gradients", Column::floats([gradients]))
        .with("seconds", Column::floats([seconds]));
    Ok(row)
}

/// The rows of `bench.parquet` for one target. `progress` hears of each finished run.
pub fn measure(
    target: &str,
    density: &dyn LogDensity,
    reference: &[Known],
    config: &Config,
    progress: &dyn Fn(),
) -> Result<Frame> {
    let mut table = Frame::default();
    for (&sampler, repeat) in config.samplers.iter().cartesian_product(1..=config.repeats) {
        table.append(measure_once((target, density, reference), sampler, repeat, config, None)?)?;
        progress();
    }
    Ok(table)
}
