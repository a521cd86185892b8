//! What to sample with, and when to stop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::{Error, Sampler};

/// The number of chains.
pub const CHAINS: usize = 4;
/// A converged fit has a rank-normalised split R-hat below this for every reported parameter.
pub const MAX_RHAT: f64 = 1.01;
/// A converged fit has at least this bulk and tail ESS for every reported parameter.
pub const MIN_ESS: usize = 400;
/// A converged fit has at most this share of divergent draws.
pub const MAX_DIVERGENT_SHARE: f64 = 0.001;

/// How to run the chains.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The sampler.
    pub sampler: Sampler,
    /// Determines every draw.
    pub seed: u64,
    /// The bulk and tail ESS to reach. Less than [`MIN_ESS`] counts as that.
    pub ess: usize,
    /// The probability inside each reported interval.
    pub level: f64,
    /// Threads to share the chains between.
    pub threads: usize,
    /// Whether divergences lead to another run with smaller steps.
    pub retry: bool,
    /// Once this is set, sampling ends with an error.
    pub stop: Option<&'static AtomicBool>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { sampler: Sampler::Auto, seed: 1, ess: MIN_ESS, level: 0.95, threads: 1, retry: true, stop: None }
    }
}

impl Settings {
    pub(crate) fn check_stop(&self) -> Result<(), Error> {
        if self.stop.is_some_and(|stop| stop.load(Relaxed)) { Err(Error::Interrupted) } else { Ok(()) }
    }

    pub(crate) fn target_ess(&self) -> usize {
        self.ess.max(MIN_ESS)
    }

    /// The cap on draws, over all chains.
    pub fn max_draws(&self) -> usize {
        crate::policy::cap(self)
    }
}
