//! y ~ t(nu, η, sigma), with nu > 1.

use num_dual::{Dual, DualNum};
use simnuts_analysis::Random;
use simnuts_lanes::{Real, partials};
use statrs::function::gamma::{digamma, ln_gamma};

use super::{Distribution, Kind, Rows, Stratum};
use crate::draw;

pub(super) struct Student;

impl Distribution for Student {
    const KIND: Kind = Kind::Continuous;
    const SCALES: &[&str] = &["sigma", "nu"];

    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
        // The density of a residual r is (1 + r² / spread)^−power, up to a constant.
        let (sigma, nu, count) = (own[0], own[1], stratum.count);
        let (tightness, power) = ((nu * sigma * sigma).recip(), (nu + 1.0) / 2.0);
        let [value, by_tightness, by_power] = rows.sum(
            #[inline(always)]
            |eta, y, _| {
                let (excess, slopes) = partials(
                    [eta, T::splat(tightness), y],
                    #[inline(always)]
                    |[eta, tightness, y]| (y - eta) * (y - eta) * tightness,
                );
                let log = Dual::new(excess, T::splat(-power)).ln_1p();
                (log.re * -power, [log.eps * slopes[0], log.eps * slopes[1], -log.re])
            },
        );
        by_own[0] -= (2.0 * by_tightness * tightness + count) / sigma;
        by_own[1] += (by_power + count * (digamma(power) - digamma(nu / 2.0) - nu.recip())) / 2.0
            - by_tightness * tightness / nu;
        value + count * (ln_gamma(power) - ln_gamma(nu / 2.0) + tightness.ln() / 2.0)
    }

    fn constant(_: f64, _: f64) -> f64 {
        -std::f64::consts::PI.ln() / 2.0
    }

    fn draw(eta: f64, _: f64, own: &[f64], rng: &mut Random) -> f64 {
        eta + own[0] * draw::student_t(own[1], rng)
    }

    fn expected_information(_: f64, own: &[f64]) -> Option<f64> {
        Some((own[1] + 1.0) / (own[1] + 3.0) / (own[0] * own[0]))
    }
}
