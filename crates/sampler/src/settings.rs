//! What to sample with, and when to stop.

use serde::{Deserialize, Serialize};

/// The number of chains.
pub const CHAINS: usize = 4;
/// A converged fit has a rank-normalised split R-hat below this for every reported parameter.
pub const MAX_RHAT: f64 = 1.01;
/// A converged fit has at least this bulk and tail ESS for every reported parameter.
pub const MIN_ESS: usize = 400;
/// A converged fit has at most this share of divergent draws.
pub const MAX_DIVERGENT_SHARE: f64 = 0.001;

/// A way to draw from a log-density.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sampler {
    /// Chooses from what warm-up shows.
    #[default]
    Auto,
    /// NUTS with a diagonal metric: the default settings of nuts-rs.
    Nuts,
    /// NUTS with a diagonal metric and a low-rank correction.
    NutsLowRank,
    /// NUTS that refines its step within a trajectory.
    Walnuts,
    /// Microcanonical Langevin Monte Carlo. It has no accept step, so it is not exact.
    Mclmc,
    /// NUTS after a dense linear transform.
    WhitenedNuts,
    /// HMC after a dense linear transform, which solves the normal part of the motion exactly.
    WhitenedHmc,
}

impl Sampler {
    /// Every sampler.
    pub const ALL: [Self; 7] =
        [Self::Auto, Self::Nuts, Self::NutsLowRank, Self::Walnuts, Self::Mclmc, Self::WhitenedNuts, Self::WhitenedHmc];

    /// The name in configs and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Nuts => "nuts",
            Self::NutsLowRank => "nuts-low-rank",
            Self::Walnuts => "walnuts",
            Self::Mclmc => "mclmc",
            Self::WhitenedNuts => "whitened-nuts",
            Self::WhitenedHmc => "whitened-hmc",
        }
    }

    /// Whether its draws follow the target exactly in the long run.
    pub fn is_exact(self) -> bool {
        self != Self::Mclmc
    }
}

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
}

impl Default for Settings {
    fn default() -> Self {
        Self { sampler: Sampler::Auto, seed: 1, ess: MIN_ESS, level: 0.95, threads: 1, retry: true }
    }
}

impl Settings {
    pub(crate) fn target_ess(&self) -> usize {
        self.ess.max(MIN_ESS)
    }

    /// The cap on draws, over all chains.
    pub fn max_draws(&self) -> usize {
        (40 * self.target_ess()).max(40_000)
    }
}
