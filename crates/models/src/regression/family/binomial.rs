//! y ~ binomial(trials, p), with logit p = η. The companion is the number of trials.

use simnuts_analysis::Random;
use simnuts_lanes::Real;
use statrs::function::factorial::ln_binomial;

use super::{Distribution, Kind, Rows, Stratum, log_logistic};
use crate::draw;

/// With `ONCE`, each row is one trial.
pub(super) struct Binomial<const ONCE: bool>;

impl<const ONCE: bool> Distribution for Binomial<ONCE> {
    const KIND: Kind = if ONCE { Kind::Levels } else { Kind::Successes };
    const RATIO: Option<&str> = Some("odds ratio");

    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, _: &Stratum, _: &[f64], _: &mut [f64]) -> f64 {
        rows.sum(
            #[inline(always)]
            |eta, y, trials| {
                let (log_chance, slope) = log_logistic(eta);
                (trials * log_chance - (trials - y) * eta, [trials * slope - (trials - y), T::zero(), T::zero()])
            },
        )[0]
    }

    fn constant(y: f64, trials: f64) -> f64 {
        ln_binomial(trials as u64, y as u64)
    }

    fn draw(eta: f64, trials: f64, _: &[f64], rng: &mut Random) -> f64 {
        if ONCE {
            f64::from(eta + draw::logistic(rng) > 0.0)
        } else {
            draw::binomial(trials, (1.0 + libm::exp(-eta)).recip(), rng)
        }
    }

    fn link(y: f64, trials: f64) -> Option<f64> {
        Some(((y + 0.5) / (trials - y + 0.5)).ln())
    }
}
