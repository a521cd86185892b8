//! Counts with the mean μ = exp(η).

use simnuts_analysis::Random;
use simnuts_lanes::Real;
use statrs::function::gamma::{digamma, ln_gamma};

use super::{Distribution, Kind, Rows, Stratum, log_logistic};
use crate::draw;

pub(super) struct Poisson;

impl Distribution for Poisson {
    const KIND: Kind = Kind::Count;
    const RATIO: Option<&str> = Some("rate ratio");

    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, _: &Stratum, _: &[f64], _: &mut [f64]) -> f64 {
        rows.sum(
            #[inline(always)]
            |eta, y, _| {
                let mean = eta.exp();
                (y * eta - mean, [y - mean, T::zero(), T::zero()])
            },
        )[0]
    }

    fn constant(y: f64, _: f64) -> f64 {
        -ln_gamma(y + 1.0)
    }

    fn draw(eta: f64, _: f64, _: &[f64], rng: &mut Random) -> f64 {
        draw::poisson(libm::exp(eta), rng)
    }

    fn link(y: f64, _: f64) -> Option<f64> {
        Some((y + 0.5).ln())
    }
}

/// Its variance is μ + μ² / shape.
pub(super) struct NegativeBinomial;

/// Above this shape, Stirling's series is exact to rounding, and a difference of log gammas is not.
const LARGE_SHAPE: f64 = 1e4;

/// ln Γ(y + shape) − ln Γ(shape), and its derivative by the shape.
fn log_rising_factorial(shape: f64, y: f64, (at_shape, slope_at_shape): (f64, f64)) -> (f64, f64) {
    let top = y + shape;
    if shape < LARGE_SHAPE {
        return (ln_gamma(top) - at_shape, digamma(top) - slope_at_shape);
    }
    let (log_ratio, gap) = ((y / shape).ln_1p(), y / (shape * top));
    (
        (shape - 0.5) * log_ratio + y * (top.ln() - 1.0) - gap / 12.0,
        log_ratio + gap / 2.0 + gap * (shape + top) / (12.0 * shape * top),
    )
}

impl Distribution for NegativeBinomial {
    const KIND: Kind = Kind::Count;
    const SCALES: &[&str] = &["shape"];
    const RATIO: Option<&str> = Poisson::RATIO;

    /// With p = shape / (shape + μ), the terms in η are shape × ln p + y × ln(1 − p).
    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
        let (shape, log_shape) = (own[0], own[0].ln());
        let [mut value, by_log_shape, log_chances] = rows.sum(
            #[inline(always)]
            |eta, y, _| {
                let (log_chance, slope) = log_logistic(-eta + log_shape);
                let by_eta = y - (y + shape) * slope;
                ((y + shape) * log_chance + y * (eta - log_shape), [by_eta, -by_eta, log_chance])
            },
        );
        by_own[0] += by_log_shape / shape + log_chances;
        let at_shape = (ln_gamma(shape), digamma(shape));
        for &(y, rows) in &stratum.tallies {
            let (term, slope) = log_rising_factorial(shape, y, at_shape);
            (value, by_own[0]) = (value + rows * term, by_own[0] + rows * slope);
        }
        value
    }

    fn constant(y: f64, _: f64) -> f64 {
        -ln_gamma(y + 1.0)
    }

    fn draw(eta: f64, _: f64, own: &[f64], rng: &mut Random) -> f64 {
        draw::poisson(libm::exp(eta) * draw::gamma(own[0], rng) / own[0], rng)
    }

    fn link(y: f64, companion: f64) -> Option<f64> {
        Poisson::link(y, companion)
    }

    fn expected_information(eta: f64, own: &[f64]) -> Option<f64> {
        Some(((-eta).exp() + own[0].recip()).recip())
    }
}
