//! y ~ N(η, sigma).

use simnuts_analysis::Random;
use simnuts_lanes::Real;

use super::{Distribution, Kind, Rows, Stratum};
use crate::draw;

pub(super) struct Gaussian;

impl Distribution for Gaussian {
    const KIND: Kind = Kind::Continuous;
    const SCALES: &[&str] = &["sigma"];

    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
        let precision = own[0].powi(-2);
        let [value, ..] = rows.sum(
            #[inline(always)]
            |eta, y, _| ((y - eta) * (y - eta) * (-0.5 * precision), [(y - eta) * precision, T::zero(), T::zero()]),
        );
        by_own[0] -= (2.0 * value + stratum.count) / own[0];
        value - stratum.count * own[0].ln()
    }

    fn constant(_: f64, _: f64) -> f64 {
        -std::f64::consts::TAU.ln() / 2.0
    }

    fn draw(eta: f64, _: f64, own: &[f64], rng: &mut Random) -> f64 {
        eta + own[0] * draw::normal(rng)
    }
}
