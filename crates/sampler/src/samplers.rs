//! The samplers that can be named. A new one is a file with its [`Kernel`], and a line in the table.

use serde::{Deserialize, Serialize};

use crate::{chains::Kernel, coordinates::Coordinates, nuts};

/// What a sampler that does its own warm-up is given.
#[derive(Clone, Copy)]
pub(crate) struct Tuning<'a> {
    pub sampler: Sampler,
    pub target_acceptance: f64,
    /// A whitening to build on.
    pub whitening: Option<&'a dyn Coordinates>,
    /// Where the chains start, in turn. They start at random if there are none.
    pub starts: &'a [Vec<f64>],
}

macro_rules! samplers {
    ($($(#[$attribute:meta])* $Sampler:ident = $name:literal, exact: $is_exact:literal, whitens: $whitens:literal, $kernel:path;)*) => {
        /// A way to draw from a log-density.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Sampler {
            $($(#[$attribute])* #[serde(rename = $name)] $Sampler,)*
        }

        impl Sampler {
            /// Every sampler.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$Sampler),*];

            /// The name in configs and on the command line.
            pub fn name(self) -> &'static str {
                match self { $(Self::$Sampler => $name,)* }
            }

            /// Whether its draws follow the target exactly in the long run.
            pub fn is_exact(self) -> bool {
                match self { $(Self::$Sampler => $is_exact,)* }
            }

            /// Whether it begins by finding the modes and their curvature.
            pub(crate) fn whitens(self) -> bool {
                match self { $(Self::$Sampler => $whitens,)* }
            }

            /// Its transition, or for those that begin with HMC the one that they turn to.
            pub(crate) fn kernel(self, tuning: Tuning<'_>) -> Box<dyn Kernel + '_> {
                match self { $(Self::$Sampler => Box::new($kernel(tuning)),)* }
            }
        }
    };
}

samplers! {
    /// Chooses from what warm-up shows.
    #[default]
    Auto = "auto", exact: true, whitens: true, nuts::diagonal;
    /// NUTS with a diagonal metric: the default settings of nuts-rs.
    Nuts = "nuts", exact: true, whitens: false, nuts::diagonal;
    /// NUTS with a diagonal metric and a low-rank correction.
    NutsLowRank = "nuts-low-rank", exact: true, whitens: false, nuts::low_rank;
    /// NUTS that refines its step within a trajectory.
    Walnuts = "walnuts", exact: true, whitens: false, nuts::walnuts;
    /// Microcanonical Langevin Monte Carlo. It has no accept step, so it is not exact.
    Mclmc = "mclmc", exact: false, whitens: false, nuts::mclmc;
    /// NUTS after a dense linear transform.
    WhitenedNuts = "whitened-nuts", exact: true, whitens: true, nuts::diagonal;
    /// HMC after a dense linear transform, which solves the normal part of the motion exactly.
    WhitenedHmc = "whitened-hmc", exact: true, whitens: true, nuts::diagonal;
}
