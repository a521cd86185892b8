//! The standard normal distribution function, safe in both tails.

use crate::{Real, elementary::polynomial};

/// Φ(z) in the two forms that a truncated normal needs.
#[derive(Clone, Copy, Debug)]
pub struct NormalCdf<T> {
    /// ln Φ(z).
    pub ln: T,
    /// φ(z) / Φ(z): the derivative of `ln`, and the mean of a standard normal cut off below −z.
    pub mills: T,
}

/// Φ(−|z|) exp(z²/2) / t in powers of 2t − 1, where t = 3 / (3 + |z|): a least-squares fit at
/// Chebyshev points, with a relative error below 1e-8.
const SCALED_TAIL: [f64; 12] = [
    2.430278980376e-01,
    1.697773172329e-01,
    7.667246677782e-02,
    1.575454445347e-02,
    -3.486262538070e-03,
    -2.325339198072e-03,
    3.361949398553e-04,
    3.512049110788e-04,
    -7.193737050838e-05,
    -5.426537906268e-05,
    1.202215462821e-05,
    6.159156332423e-06,
];

/// Evaluates Φ(z) in every lane.
#[inline(always)]
pub fn normal_cdf<T: Real>(z: T) -> NormalCdf<T> {
    let t = T::splat(3.0) / (z.abs() + 3.0);
    let scaled_tail = t * polynomial(&SCALED_TAIL, t.mul_add(T::splat(2.0), T::splat(-1.0)));
    let exponent = z * z * -0.5;
    let kernel = exponent.exp();
    // Below zero the kernel is factored out, because it underflows.
    let (zero, one) = (T::zero(), T::one());
    let factor = z.if_below(zero, scaled_tail, one - scaled_tail * kernel);
    NormalCdf {
        ln: factor.ln() + z.if_below(zero, exponent, zero),
        mills: z.if_below(zero, one, kernel) * std::f64::consts::TAU.sqrt().recip() / factor,
    }
}
