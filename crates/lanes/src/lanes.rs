//! The vector type and its arithmetic.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Rem, RemAssign, Sub, SubAssign};

use fearless_simd::prelude::*;

use crate::{Real, elementary::Element, isa::Isa};

/// A vector of `f32` or `f64` under the instruction set `S`.
#[derive(Clone, Copy, Debug)]
pub struct Lanes<S: Isa, E: Element>(pub(crate) E::Vector<S>);

impl<S: Isa, E: Element> Lanes<S, E> {
    /// Applies a scalar function lane by lane: for what no hot loop needs.
    pub(crate) fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self::from_fn(|lane| function(self.lane(lane)))
    }
}

impl<S: Isa, E: Element> Real for Lanes<S, E> {
    const WIDTH: usize = <E::Vector<S>>::LEN;
    const INSTRUCTION_SET: &str = S::NAME;

    #[inline(always)]
    fn from_fn(mut lane: impl FnMut(usize) -> f64) -> Self {
        let mut lanes = Self::splat(0.0);
        for (index, value) in lanes.0.as_mut_slice().iter_mut().enumerate() {
            *value = E::narrow(lane(index));
        }
        lanes
    }

    #[inline(always)]
    fn lane(&self, index: usize) -> f64 {
        self.0.as_slice()[index].into()
    }

    #[inline(always)]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(self.0.simd_lt(limit.0).select(then.0, otherwise.0))
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        S::proof().vectorize(kernel)
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        // Given a NaN, x86 returns the second operand and Arm returns the NaN.
        Self(floor.0.max(self.0))
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        Self(ceiling.0.min(self.0))
    }
}

impl<S: Isa, E: Element> From<f64> for Lanes<S, E> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self(SimdBase::splat(S::proof(), E::narrow(value)))
    }
}

impl<S: Isa, E: Element> Neg for Lanes<S, E> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

macro_rules! operator {
    ($Op:ident $op:ident $Assign:ident $assign:ident |$a:ident, $b:ident| $body:expr) => {
        operator!(@with Self, |b| b, $Op $op $Assign $assign |$a, $b| $body);
        operator!(@with &Self, |b| *b, $Op $op $Assign $assign |$a, $b| $body);
        operator!(@with f64, |b| Self::splat(b), $Op $op $Assign $assign |$a, $b| $body);
    };
    (@with $Right:ty, |$right:ident| $convert:expr,
     $Op:ident $op:ident $Assign:ident $assign:ident |$a:ident, $b:ident| $body:expr) => {
        impl<S: Isa, E: Element> $Op<$Right> for Lanes<S, E> {
            type Output = Self;

            #[inline(always)]
            fn $op(self, $right: $Right) -> Self {
                let ($a, $b) = (self, $convert);
                $body
            }
        }

        impl<S: Isa, E: Element> $Assign<$Right> for Lanes<S, E> {
            #[inline(always)]
            fn $assign(&mut self, right: $Right) {
                *self = $Op::$op(*self, right);
            }
        }
    };
}

operator!(Add add AddAssign add_assign |a, b| Self(a.0 + b.0));
operator!(Sub sub SubAssign sub_assign |a, b| Self(a.0 - b.0));
operator!(Mul mul MulAssign mul_assign |a, b| Self(a.0 * b.0));
operator!(Div div DivAssign div_assign |a, b| Self(a.0 / b.0));
operator!(Rem rem RemAssign rem_assign |a, b| Self::from_fn(|i| a.lane(i) % b.lane(i)));
