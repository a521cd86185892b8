//! The distributions of an outcome. Each has a file with its log-likelihood over rows in lanes, and a line in the table.

mod binomial;
mod counts;
mod cox;
mod gaussian;
mod ordinal;
mod student;

use num_dual::{Dual, DualNum};
use serde::{Deserialize, Serialize};
use simnuts_analysis::Random;
use simnuts_lanes::Real;

/// What a family has for an intercept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Intercept,
    /// Ascending, one between each two levels.
    Thresholds,
    /// The baseline hazard in each interval of time, which is reported as its log.
    Hazards,
}

/// What an outcome is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A measurement, whose unit does not matter.
    Continuous,
    /// One of a few levels.
    Levels,
    /// A count of successes in so many trials.
    Successes,
    /// A count.
    Count,
    /// Whether an event ended a time.
    Event,
}

/// Rows that a family treats alike: those of one level of an ordinal outcome, or of one interval of time, or else all.
pub(super) struct Stratum {
    pub place: usize,
    pub count: f64,
    /// Each value of a count, with the number of rows that have it.
    pub tallies: Vec<(f64, f64)>,
    /// The lengths of the earlier intervals.
    pub earlier_widths: Vec<f64>,
}

/// A stratum's rows.
pub(super) trait Rows<T> {
    /// Sums `term`, which maps η, the outcome and its companion to a value, and to its derivatives by η and by two
    /// more numbers. It returns the sums of all but the one by η.
    fn sum(self, term: impl Fn(T, T, T) -> (T, [T; 3])) -> [f64; 3];
}

/// One distribution. `own` are its thresholds, hazards or scales.
pub(super) trait Distribution {
    const KIND: Kind;
    const LOCATION: Location = Location::Intercept;
    /// The names of its scales.
    const SCALES: &[&str] = &[];
    /// What the exponential of a coefficient is called, if it means anything.
    const RATIO: Option<&str> = None;

    /// A stratum's log-likelihood, up to a constant. Adds its gradient to `by_own`.
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64;

    /// That constant, for one row.
    fn constant(_y: f64, _companion: f64) -> f64 {
        0.0
    }

    /// An outcome.
    fn draw(eta: f64, companion: f64, own: &[f64], rng: &mut Random) -> f64;

    /// An η near the best for one outcome alone, if there is such a thing.
    fn link(_y: f64, _companion: f64) -> Option<f64> {
        None
    }

    /// Fisher's information about η, where that is not the curvature that any outcome gives.
    fn expected_information(_eta: f64, _own: &[f64]) -> Option<f64> {
        None
    }
}

macro_rules! families {
    ($($(#[$attribute:meta])* $Family:ident = $name:literal, $Distribution:ty;)*) => {
        /// The distribution of the outcome.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Family {
            $($(#[$attribute])* #[serde(rename = $name)] $Family,)*
        }

        impl Family {
            /// Every family.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$Family),*];

            /// The name in configs and on the command line.
            pub fn name(self) -> &'static str {
                match self { $(Self::$Family => $name,)* }
            }

            /// What its outcome is.
            pub fn kind(self) -> Kind {
                match self { $(Self::$Family => <$Distribution>::KIND,)* }
            }

            /// What the exponential of a coefficient is called, if it means anything.
            pub fn ratio(self) -> Option<&'static str> {
                match self { $(Self::$Family => <$Distribution>::RATIO,)* }
            }

            pub(crate) fn location(self) -> Location {
                match self { $(Self::$Family => <$Distribution>::LOCATION,)* }
            }

            pub(crate) fn scales(self) -> &'static [&'static str] {
                match self { $(Self::$Family => <$Distribution>::SCALES,)* }
            }

            pub(crate) fn draw(self, eta: f64, companion: f64, own: &[f64], rng: &mut Random) -> f64 {
                match self { $(Self::$Family => <$Distribution>::draw(eta, companion, own, rng),)* }
            }

            pub(super) fn constant(self, y: f64, companion: f64) -> f64 {
                match self { $(Self::$Family => <$Distribution>::constant(y, companion),)* }
            }

            pub(super) fn link(self, y: f64, companion: f64) -> Option<f64> {
                match self { $(Self::$Family => <$Distribution>::link(y, companion),)* }
            }

            pub(super) fn expected_information(self, eta: f64, own: &[f64]) -> Option<f64> {
                match self { $(Self::$Family => <$Distribution>::expected_information(eta, own),)* }
            }

            #[inline(always)]
            pub(super) fn log_likelihood<T: Real>(self, rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
                match self { $(Self::$Family => <$Distribution>::log_likelihood(rows, stratum, own, by_own),)* }
            }
        }
    };
}

families! {
    /// Normal errors.
    #[default]
    Gaussian = "gaussian", gaussian::Gaussian;
    /// Student-t errors.
    Student = "student", student::Student;
    /// Two outcomes.
    Logistic = "logistic", binomial::Binomial<true>;
    /// Ordered outcomes with proportional odds.
    Ordinal = "ordinal", ordinal::Ordinal;
    /// Successes in so many trials.
    Binomial = "binomial", binomial::Binomial<false>;
    /// Counts.
    Poisson = "poisson", counts::Poisson;
    /// Counts that vary more than Poisson's do.
    NegativeBinomial = "negative-binomial", counts::NegativeBinomial;
    /// Times to an event, with proportional hazards.
    Cox = "cox", cox::Cox;
}

/// ln(1 / (1 + e⁻ˣ)) and its derivative, in a form that cannot overflow.
#[inline(always)]
fn log_logistic<T: Real>(x: T) -> (T, T) {
    let (sign, negative) = (x.if_below(T::zero(), T::one(), -T::one()), x.if_below(T::zero(), T::one(), T::zero()));
    let tail = Dual::new(x * sign, sign).exp().ln_1p();
    (x * negative - tail.re, negative - tail.eps)
}
