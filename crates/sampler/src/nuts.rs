//! The samplers of nuts-rs.

use std::collections::HashMap;

use nuts_rs::{
    Chain, CpuLogpFunc, CpuMath, CpuMathError, DiagMclmcSettings, DiagNutsSettings, HasDims, LogpError,
    LowRankNutsSettings, Storable, Value, WalnutsOptions,
};

use crate::{
    Error, LogDensity, Random, Step,
    chains::{Kernel, Started, Transition},
    coordinates::Whitened,
    density::{is_usable, usable_start},
    samplers::Tuning,
    standard_normal,
};

/// A sampler of nuts-rs. Each chain does its own warm-up.
pub(crate) struct Nuts<'a, S> {
    tuning: Tuning<'a>,
    settings: S,
    /// The draws of warm-up.
    discarded: usize,
}

impl<'a, S: nuts_rs::Settings> Nuts<'a, S> {
    fn new(tuning: Tuning<'a>, settings: S) -> Self {
        Self { tuning, discarded: settings.hint_num_tune(), settings }
    }
}

pub(crate) fn diagonal(tuning: Tuning<'_>) -> Nuts<'_, DiagNutsSettings> {
    let mut settings = DiagNutsSettings::default();
    settings.adapt_options.step_size_settings.target_accept = tuning.target_acceptance;
    if tuning.whitening.is_some() {
        settings.num_tune /= 2;
    }
    Nuts::new(tuning, settings)
}

/// NUTS that adapts from its first draw to its last, and discards none.
pub(crate) fn pilot(tuning: Tuning<'_>, draws: usize, depth: u64) -> Nuts<'_, DiagNutsSettings> {
    let mut nuts = diagonal(tuning);
    (nuts.settings.num_tune, nuts.settings.maxdepth, nuts.discarded) = (draws as u64, depth, 0);
    nuts.settings.adapt_options.step_size_window = 0.0;
    nuts
}

pub(crate) fn walnuts(tuning: Tuning<'_>) -> Nuts<'_, DiagNutsSettings> {
    let mut nuts = diagonal(tuning);
    nuts.settings.walnuts = Some(WalnutsOptions::default());
    nuts
}

pub(crate) fn low_rank(tuning: Tuning<'_>) -> Nuts<'_, LowRankNutsSettings> {
    let mut settings = LowRankNutsSettings::default();
    settings.adapt_options.step_size_settings.target_accept = tuning.target_acceptance;
    Nuts::new(tuning, settings)
}

pub(crate) fn mclmc(tuning: Tuning<'_>) -> Nuts<'_, DiagMclmcSettings> {
    Nuts::new(tuning, DiagMclmcSettings::default())
}

/// A log-density as nuts-rs wants it.
enum Target<'a> {
    Plain(&'a dyn LogDensity),
    Whitened(Whitened<'a>),
}

#[derive(Debug, thiserror::Error)]
#[error("the log-density or its gradient is not finite")]
struct NotFinite;

impl LogpError for NotFinite {
    fn is_recoverable(&self) -> bool {
        true
    }
}

impl HasDims for Target<'_> {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        HashMap::from([("unconstrained_parameter".into(), self.dim() as u64)])
    }
}

impl CpuLogpFunc for Target<'_> {
    type LogpError = NotFinite;
    type FlowParameters = ();
    type ExpandedVector = ();

    fn dim(&self) -> usize {
        match self {
            Self::Plain(density) => density.dim(),
            Self::Whitened(whitened) => whitened.density.dim(),
        }
    }

    fn logp(&mut self, position: &[f64], gradient: &mut [f64]) -> Result<f64, NotFinite> {
        let value = match self {
            Self::Plain(density) => density.log_density(position, gradient),
            Self::Whitened(whitened) => whitened.log_density(position, gradient),
        };
        if value.is_finite() { Ok(value) } else { Err(NotFinite) }
    }

    fn expand_vector<R: rand::Rng + ?Sized>(&mut self, _: &mut R, _: &[f64]) -> Result<(), CpuMathError> {
        Ok(())
    }
}

fn stopped(error: impl std::fmt::Display) -> Error {
    Error::Stopped(format!("{error:#}"))
}

impl<S: nuts_rs::Settings> Kernel for Nuts<'_, S> {
    fn name(&self) -> &'static str {
        self.tuning.sampler.name()
    }

    fn start<'a>(&'a self, density: &'a dyn LogDensity, index: usize, mut rng: Random) -> Result<Started<'a>, Error> {
        let Self { tuning: Tuning { whitening, starts, .. }, ref settings, discarded } = *self;
        let start = starts.iter().cycle().nth(index).cloned().map_or_else(|| usable_start(density, &mut rng), Ok)?;
        let (mut target, mut start) = match whitening {
            Some(whitening) => (Target::Whitened(Whitened::new(density, whitening)), whitening.inverse(&start)),
            None => (Target::Plain(density), start),
        };
        // nuts-rs takes its first metric from the gradient, and refuses a component that is zero.
        let mut gradient = start.clone();
        let value = target.logp(&start, &mut gradient).map_err(|_| Error::NoStart)?;
        if is_usable(value, &gradient) && gradient.contains(&0.0) {
            start.iter_mut().for_each(|x| *x += 1e-3 * standard_normal(&mut rng));
        }
        let mut chain = settings.new_chain(index as u64, CpuMath::new(target), &mut rng).map_err(stopped)?;
        chain.set_position(&start).map_err(stopped)?;
        let (mut evaluations, mut step_size) = (0, f64::NAN);
        for _ in 0..discarded {
            let (_, progress) = chain.draw().map_err(stopped)?;
            (evaluations, step_size) = (evaluations + progress.num_gradients, progress.step_size);
        }
        let whitened = whitening.map(|whitening| Whitened::new(density, whitening));
        Ok((Box::new(NutsChain { chain, whitened, step_size }), evaluations))
    }
}

struct NutsChain<'a, C> {
    chain: C,
    /// Of the coming draw. nuts-rs jitters the step after each draw, and reports the new one.
    step_size: f64,
    whitened: Option<Whitened<'a>>,
}

impl<'a, C: Chain<CpuMath<Target<'a>>>> Transition for NutsChain<'a, C> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        let (draw, _, mut statistics, progress) = self.chain.expanded_draw().map_err(stopped)?;
        position.copy_from_slice(&draw);
        let log_jacobian = self.whitened.as_mut().map_or(0.0, |whitened| whitened.unwhiten(&draw, position));
        let mut step = Step {
            acceptance: f64::NAN,
            step_size: std::mem::replace(&mut self.step_size, progress.step_size),
            evaluations: progress.num_gradients as u32,
            divergent: progress.diverging,
            ..Step::default()
        };
        for statistic in statistics.get_all(&(&*self.chain.math()).into()) {
            match statistic {
                ("logp", Some(Value::ScalarF64(value))) => step.log_density = value - log_jacobian,
                ("energy", Some(Value::ScalarF64(value))) => step.energy = value,
                ("mean_tree_accept", Some(Value::ScalarF64(value))) => step.acceptance = value,
                ("depth", Some(Value::ScalarU64(depth))) => step.tree_depth = Some(depth as u8),
                _ => {}
            }
        }
        Ok(step)
    }
}
