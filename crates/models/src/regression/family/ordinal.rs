//! logit P(y ≤ k) = `threshold[k]` − η. Each level is a stratum.

use simnuts_analysis::Random;
use simnuts_lanes::Real;

use super::{Distribution, Kind, Location, Rows, Stratum, log_logistic};
use crate::draw;

pub(super) struct Ordinal;

impl Distribution for Ordinal {
    const KIND: Kind = Kind::Levels;
    const LOCATION: Location = Location::Thresholds;
    const RATIO: Option<&str> = Some("odds ratio");

    /// F(upper − η) − F(lower − η) = F(upper − η) F(η − lower) (1 − exp(lower − upper))
    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
        let (Stratum { place, count, .. }, zero) = (stratum, T::zero());
        let (lower, upper) = (place.checked_sub(1), Some(*place).filter(|&level| level < own.len()));
        let [mut value, by_lower, by_upper] = rows.sum(
            #[inline(always)]
            |eta, _, _| {
                let above = if let Some(k) = lower { log_logistic(eta - own[k]) } else { (zero, zero) };
                let below = if let Some(k) = upper { log_logistic(-eta + own[k]) } else { (zero, zero) };
                (above.0 + below.0, [above.1 - below.1, -above.1, below.1])
            },
        );
        let mut by_gap = 0.0;
        if let (Some(lower), Some(upper)) = (lower, upper) {
            let share = -(own[lower] - own[upper]).exp_m1();
            (value, by_gap) = (value + count * share.ln(), count * (share.recip() - 1.0));
        }
        lower.into_iter().for_each(|k| by_own[k] += by_lower - by_gap);
        upper.into_iter().for_each(|k| by_own[k] += by_upper + by_gap);
        value
    }

    fn draw(eta: f64, _: f64, thresholds: &[f64], rng: &mut Random) -> f64 {
        let latent = eta + draw::logistic(rng);
        thresholds.partition_point(|&threshold| threshold < latent) as f64
    }
}
