//! Times samplers on targets whose answers are known.
//!
//! Every sampler runs the same gradient code on one thread until it converges or reaches its cap,
//! with warm-up counted. Its error is reported beside its speed, so a fast but wrong one shows.

mod catalogue;
pub mod exact;
mod posteriordb;
mod schedule;

use std::{path::PathBuf, sync::atomic::AtomicBool};

use anyhow::{Context, Result};
use itertools::Itertools;
use rustix::time::{ClockId, clock_gettime};
pub use schedule::{Monitor, run};
use serde::Deserialize;
use simnuts_analysis::{Fit, Outcome};
use simnuts_methods::problem_from;
use simnuts_sampler::{
    CHAINS, LogDensity, Run, Sampler, Settings,
    diagnostics::{ebfmi, mcse_mean, mcse_sd},
    sample,
};
use simnuts_store::{Column, Frame};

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
                errors: [mcse_mean(&draws, CHAINS), mcse_sd(&draws, CHAINS)],
            }
        };
        run.names.iter().zip(&run.summaries).enumerate().map(known).collect()
    }
}

/// The worst error of a mean or sd, in Monte Carlo standard errors.
pub fn max_abs_z(run: &Run, reference: &[Known]) -> Result<f64> {
    let found = Known::from_run(run);
    reference.iter().try_fold(0.0, |worst: f64, known| {
        let own = found.iter().find(|own| own.parameter == known.parameter);
        let own = own.with_context(|| format!("the target does not report `{}`", known.parameter))?;
        let z = |k: usize| {
            ((own.moments[k] - known.moments[k]).abs() / own.errors[k].hypot(known.errors[k])).min(f64::INFINITY)
        };
        Ok(worst.max(z(0)).max(z(1)))
    })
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
    (target, density, reference): Target,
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
        let problem = run.insert(sample(density, &settings)?).problem.as_ref().map(problem_from);
        Ok(Fit { problem, ..Fit::default() })
    });
    let (seconds, run) = (thread_seconds() - began, run.as_ref());
    let number = |measure: &dyn Fn(&Run) -> f64| Column::floats([run.map_or(f64::NAN, measure)]);
    let energies = |run: &Run| {
        run.chains.iter().map(|chain| ebfmi(&chain.steps.iter().map(|step| step.energy).collect_vec())).collect_vec()
    };
    let row = Frame::default()
        .noting("kind", "bench")
        .with("target", Column::texts([target]))
        .with("sampler", Column::texts([sampler.name()]))
        .with("repeat", Column::counts([repeat]))
        .with("ess_per_second", number(&|run| run.min_ess() / seconds))
        .with("ess_per_gradient", number(&|run| run.min_ess() / run.evaluations as f64))
        .with("max_abs_z", Column::floats([run.map_or(Ok(f64::NAN), |run| max_abs_z(run, reference))?]))
        .with("divergences", Column::Int(vec![run.map(|run| run.divergences() as i32)]))
        .with("rhat", number(&Run::max_rhat))
        .with("ebfmi", number(&|run| energies(run).into_iter().fold(f64::NAN, f64::min)))
        .with("status", Column::texts([outcome.status.name()]))
        .with("message", Column::texts([outcome.message]))
        .with("exact", Column::texts([if sampler.is_exact() { "yes" } else { "no" }]))
        .with("algorithm", Column::texts([run.map_or("", |run| run.sampler)]))
        .with("draws", number(&|run| run.draw_count() as f64))
        .with("gradients", number(&|run| run.evaluations as f64))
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
