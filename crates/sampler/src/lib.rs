//! Samplers and convergence diagnostics. Nothing here knows a model.
//!
//! There are three layers:
//!
//! - a model is a [`LogDensity`], or a [`DualDensity`] that [`AutoDiff`] differentiates;
//! - a transition (`hmc`, `jumps`, `nuts`, `mixture`) moves one chain by one draw;
//! - [`sample`] tunes a transition and runs four chains until the convergence rule in [`Settings`]
//!   holds, or reports why it does not. `policy` decides when to stop and what to try next.
//!
//! No algorithm reads the clock, and the number of threads changes no draw.

mod attempt;
mod chains;
mod convergence;
mod coordinates;
mod corrected;
mod cubic;
mod density;
pub mod diagnostics;
mod hierarchy;
mod history;
mod hmc;
mod jumps;
mod mixture;
mod nuts;
pub mod optimize;
pub mod pareto;
mod policy;
mod run;
mod sample;
mod samplers;
mod search;
mod settings;
mod warmup;
mod whitening;

pub use convergence::{Objection, Problem};
pub use corrected::Corrected;
pub use density::{AutoDiff, DualDensity, LogDensity};
pub use history::{Attempt, History};
pub use mixture::{ImportanceSample, Mixture, WeightedDraw};
pub use run::{Draws, Run, Step};
pub use sample::sample;
pub use samplers::Sampler;
pub use settings::{CHAINS, MAX_DIVERGENT_SHARE, MAX_RHAT, MIN_ESS, Settings};
pub use whitening::Whitening;

/// The generator behind every draw.
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Why sampling could not start or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No start was found.
    #[error("the log-density or its gradient is not finite at any starting point tried")]
    NoStart,
    /// The search for a mode left the range of floating-point numbers.
    #[error("the log-density has no peak: the posterior may be improper")]
    NoPeak,
    /// [`Settings::stop`] was set.
    #[error("interrupted")]
    Interrupted,
    /// nuts-rs gave up.
    #[error("the sampler stopped: {0}")]
    Stopped(String),
}

/// One draw from the standard normal distribution.
pub fn standard_normal(rng: &mut impl rand::Rng) -> f64 {
    rand::RngExt::sample(rng, rand_distr::StandardNormal)
}
