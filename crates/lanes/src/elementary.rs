//! `exp` and `ln` without branches, to the precision of the element type.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use fearless_simd::{f32x16, f64x8, prelude::*};
use num_dual::DualNum;

use crate::{Lanes, Real, isa::Isa};

/// `f32` or `f64`.
pub trait Element: SimdFloatElement + Into<f64> + Send + Sync + 'static {
    /// 512 bits of them. Narrower registers work on the parts in turn, which hides latency.
    type Vector<S: Isa>: SimdFloat<S, Element = Self>;
    /// Bits in the fraction.
    const FRACTION: u32;
    /// The exponent's bias.
    const BIAS: f64;
    /// `exp` clamps its argument to this range, which keeps its products clear of subnormals.
    const EXP_RANGE: (f64, f64);
    /// Terms of the series for `exp` and for `ln`.
    const TERMS: (usize, usize);
    /// The coefficients of 2ˣ, for x within a half of zero.
    const EXP2_SERIES: &[f64];

    /// Rounds to this type.
    fn narrow(value: f64) -> Self;
}

impl Element for f32 {
    type Vector<S: Isa> = f32x16<S>;
    const FRACTION: u32 = 23;
    const BIAS: f64 = 127.0;
    const EXP_RANGE: (f64, f64) = (-60.0, 88.0);
    const TERMS: (usize, usize) = (6, 4);
    // Least squares at Chebyshev points, with a relative error of 1e-7.
    const EXP2_SERIES: &[f64] = &[1.0, 0.693_146_856, 0.240_222_38, 0.055_508_93, 0.009_671_698, 0.001_321_867];

    #[inline(always)]
    fn narrow(value: f64) -> f32 {
        value as f32
    }
}

impl Element for f64 {
    type Vector<S: Isa> = f64x8<S>;
    const FRACTION: u32 = 52;
    const BIAS: f64 = 1023.0;
    const EXP_RANGE: (f64, f64) = (-650.0, 709.0);
    const TERMS: (usize, usize) = (12, 10);
    const EXP2_SERIES: &[f64] = &{
        let (mut series, mut k) = ([1.0; 14], 1);
        while k < series.len() {
            series[k] = series[k - 1] * LN_2 / k as f64;
            k += 1;
        }
        series
    };

    #[inline(always)]
    fn narrow(value: f64) -> f64 {
        value
    }
}

/// The leading bits of ln 2, whose product with any exponent is exact.
const LN_2_HIGH: f64 = 355.0 / 512.0;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// 1/1!, 1/2!, …
const EXP_SERIES: [f64; 12] = {
    let mut series = [1.0; 12];
    let mut k = 1;
    while k < 12 {
        series[k] = series[k - 1] / (k + 1) as f64;
        k += 1;
    }
    series
};

const LN_SERIES: [f64; 10] =
    [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0, 2.0 / 15.0, 2.0 / 17.0, 2.0 / 19.0];

/// A polynomial with an even number of terms. Taking them in pairs halves the chain of dependent operations.
#[inline(always)]
pub(crate) fn polynomial<T: Real>(coefficients: &[f64], x: T) -> T {
    let (pairs, square) = (coefficients.as_chunks::<2>().0, x * x);
    let mut sum = T::zero();
    for k in (0..pairs.len()).rev() {
        let pair = x.mul_add(T::splat(pairs[k][1]), T::splat(pairs[k][0]));
        sum = if k + 1 == pairs.len() { pair } else { sum.mul_add(square, pair) };
    }
    sum
}

impl<S: Isa, E: Element> Lanes<S, E> {
    /// The integer nearest to `self` × `factor`, and two to that power.
    #[inline(always)]
    fn nearest_power(self, factor: f64) -> (Self, Self) {
        // Adding this rounds to an integer and leaves the biased exponent in the lowest bits.
        let rounder = Self::splat(1.5 * (1_u64 << E::FRACTION) as f64 + E::BIAS);
        let rounded = self.mul_add(Self::splat(factor), rounder);
        (rounded - rounder, Self(SimdFloat::from_bits(rounded.0.to_bits() << E::FRACTION)))
    }

    /// `exp2`, which takes a third fewer steps than `exp`.
    #[inline(always)]
    pub(crate) fn power_of_two(self) -> Self {
        let x = self.at_least(Self::splat(E::EXP_RANGE.0 * LOG2_E)).at_most(Self::splat(E::EXP_RANGE.1 * LOG2_E));
        let (exponent, power) = x.nearest_power(1.0);
        polynomial(E::EXP2_SERIES, x - exponent) * power
    }

    /// Splits `exp(self)` into `power * (1 + excess)`, where `power` is a power of two.
    #[inline(always)]
    pub(crate) fn exp_parts(self) -> (Self, Self) {
        let x = self.at_least(Self::splat(E::EXP_RANGE.0)).at_most(Self::splat(E::EXP_RANGE.1));
        let (exponent, power) = x.nearest_power(LOG2_E);
        let rest = exponent.mul_add(Self::splat(-LN_2_LOW), exponent.mul_add(Self::splat(-LN_2_HIGH), x));
        let series = polynomial(&EXP_SERIES[..E::TERMS.0], rest);
        (power, series * rest)
    }

    /// The natural logarithm; NaN where `self` is not positive.
    #[inline(always)]
    pub(crate) fn logarithm(self) -> Self {
        let (one, low) = (Self::splat(1.0), Self::splat(FRAC_1_SQRT_2));
        let integers = Self::splat((1_u64 << E::FRACTION) as f64);
        // self = 2^exponent × fraction, with the fraction between √½ and √2.
        let biased = (self.0.to_bits() + (one.0.to_bits() - low.0.to_bits())) >> E::FRACTION;
        let fraction = Self(SimdFloat::from_bits(self.0.to_bits() + one.0.to_bits() - (biased << E::FRACTION)));
        let exponent = Self(SimdFloat::from_bits(biased | integers.0.to_bits())) - (integers + E::BIAS);
        // ln f = 2 artanh((f − 1) / (f + 1))
        let ratio = (fraction - one) / (fraction + one);
        let series = polynomial(&LN_SERIES[..E::TERMS.1], ratio * ratio);
        let logarithm = exponent.mul_add(Self::splat(LN_2), series * ratio);
        Self::splat(0.0).if_below(self, logarithm, Self::splat(f64::NAN))
    }
}
