//! The traits that let [`Lanes`] stand inside num-dual's numbers.
//!
//! Those traits also compare numbers and ask for signs. Lanes have no one answer, but `DualNum` demands
//! the methods. So they all go through `re`, which fails to compile in any program that calls it.

use std::{cmp::Ordering, fmt, iter};

use fearless_simd::prelude::*;
use num_dual::{DualNum, DualStruct, Mappable};
use num_traits::{FromPrimitive, Inv, Num, One, Signed, Zero};

use crate::{Lanes, Real, elementary::Element, isa::Isa};

macro_rules! lane_by_lane {
    ($($function:ident($($argument:ident: $Type:ty)?))*) => {$(
        fn $function(&self $(, $argument: $Type)?) -> Self {
            self.map(|value| DualNum::$function(&value $(, $argument)?))
        }
    )*};
}

/// Long functions enable the instruction set themselves. num-dual's wrappers then hold one call
/// each, and stay small enough to inline.
macro_rules! vectorized {
    ($($function:ident($x:ident) $body:block)*) => {$(
        #[inline(always)]
        fn $function(&self) -> Self {
            let $x = *self;
            Self::vectorize(#[inline(always)] move || $body)
        }
    )*};
}

impl<S: Isa, E: Element> DualNum for Lanes<S, E> {
    type Primitive = f64;
    type InnerDual = Self;
    const NDERIV: usize = 0;

    vectorized! {
        exp(x) {
            let (power, excess) = x.exp_parts();
            power.mul_add(excess, power)
        }
        exp_m1(x) {
            let (power, excess) = x.exp_parts();
            power.mul_add(excess, power - 1.0)
        }
        exp2(x) { x.power_of_two() }
        ln(x) { x.logarithm() }
        ln_1p(x) {
            // The second term restores what rounding 1 + x lost.
            let sum = x + 1.0;
            sum.logarithm() + (x - (sum - 1.0)) / sum
        }
        recip(x) { Self::splat(1.0) / x }
        sqrt(x) { Self(x.0.sqrt()) }
    }

    lane_by_lane! {
        powi(n: i32) powf(n: f64) log(base: f64) cbrt() log2() log10()
        sin() cos() tan() asin() acos() atan() sinh() cosh() tanh() asinh() acosh() atanh()
        sph_j0() sph_j1() sph_j2()
    }

    #[inline(always)]
    fn from_re(re: Self) -> Self {
        re
    }

    #[inline(always)]
    fn scale(self, factor: &Self) -> Self {
        self * factor
    }

    #[inline(always)]
    fn mul_add(&self, factor: Self, addend: Self) -> Self {
        Self(self.0.mul_add(factor.0, addend.0))
    }

    fn sin_cos(&self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    fn atan2(&self, other: Self) -> Self {
        Self::from_fn(|lane| self.lane(lane).atan2(other.lane(lane)))
    }
}

macro_rules! implement {
    ($($Trait:path { $($item:item)* })*) => {$(
        impl<S: Isa, E: Element> $Trait for Lanes<S, E> { $($item)* }
    )*};
}

implement! {
    Zero {
        #[inline(always)]
        fn zero() -> Self { Self::splat(0.0) }
        fn is_zero(&self) -> bool { *self == 0.0 }
    }
    One {
        #[inline(always)]
        fn one() -> Self { Self::splat(1.0) }
    }
    Num {
        type FromStrRadixErr = num_traits::ParseFloatError;
        fn from_str_radix(text: &str, radix: u32) -> Result<Self, Self::FromStrRadixErr> {
            f64::from_str_radix(text, radix).map(Self::splat)
        }
    }
    Signed {
        #[inline(always)]
        fn abs(&self) -> Self { Self(self.0.abs()) }
        fn abs_sub(&self, other: &Self) -> Self { (*self - other).at_least(Self::zero()) }
        fn signum(&self) -> Self { self.map(f64::signum) }
        fn is_positive(&self) -> bool { *self > 0.0 }
        fn is_negative(&self) -> bool { *self < 0.0 }
    }
    Inv {
        type Output = Self;
        fn inv(self) -> Self { self.recip() }
    }
    FromPrimitive {
        fn from_i64(value: i64) -> Option<Self> { Some(Self::splat(value as f64)) }
        fn from_u64(value: u64) -> Option<Self> { Some(Self::splat(value as f64)) }
        fn from_f64(value: f64) -> Option<Self> { Some(Self::splat(value)) }
    }
    iter::Sum {
        fn sum<I: Iterator<Item = Self>>(terms: I) -> Self { terms.fold(Self::zero(), |a, b| a + b) }
    }
    iter::Product {
        fn product<I: Iterator<Item = Self>>(terms: I) -> Self { terms.fold(Self::one(), |a, b| a * b) }
    }
    DualStruct {
        type Real = f64;
        type Inner = Self;
        fn re(&self) -> f64 {
            const { assert!(Self::WIDTH == 1, "lanes cannot be compared or read as one number: use `Real::if_below`") };
            self.lane(0)
        }
        fn from_inner(inner: &Self) -> Self { *inner }
    }
    Mappable<Self> {
        type Output<O> = O;
        fn map_dual<M: Fn(Self) -> O, O>(self, function: M) -> O { function(self) }
    }
    PartialEq {
        fn eq(&self, other: &Self) -> bool { self.re() == other.re() }
    }
    PartialEq<f64> {
        fn eq(&self, other: &f64) -> bool { self.re() == *other }
    }
    PartialOrd {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> { self.re().partial_cmp(&other.re()) }
    }
    PartialOrd<f64> {
        fn partial_cmp(&self, other: &f64) -> Option<Ordering> { self.re().partial_cmp(other) }
    }
    fmt::Display {
        fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result { write!(f, "{:?}", self.0.as_slice()) }
    }
}
