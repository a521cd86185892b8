//! What a kernel may ask of its numbers.

use num_dual::{Dual, DualNum};

/// `WIDTH` floating-point numbers that are computed side by side.
///
/// Lanes may disagree, so a kernel chooses between values with [`Real::if_below`]:
///
/// ```
/// # use simnuts_lanes::{Real, Task, dispatch};
/// fn kernel<T: Real>(x: T) -> T {
///     x.if_below(T::zero(), T::zero(), x)
/// }
/// # struct Run;
/// # impl Task for Run {
/// #     type Output = f64;
/// #     fn run<Single: Real, Double: Real>(self) -> f64 { kernel(Double::splat(-1.0)).lane(0) }
/// # }
/// # assert_eq!(dispatch(Run), 0.0);
/// ```
///
/// A comparison, a test of sign or `re()` stops the build, also through a dual number. The error comes when the kernel
/// is compiled for lanes, so `cargo build` reports it and `cargo check` does not.
///
/// ```compile_fail,E0080
/// # #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
/// # const _: () = panic!("this processor has no lanes");
/// # use simnuts_lanes::{Real, Task, dispatch};
/// fn kernel<T: Real>(x: T) -> T {
///     if x < T::zero() { T::zero() } else { x }
/// }
/// # struct Run;
/// # impl Task for Run {
/// #     type Output = f64;
/// #     fn run<Single: Real, Double: Real>(self) -> f64 { kernel(Double::splat(-1.0)).lane(0) }
/// # }
/// # assert_eq!(dispatch(Run), 0.0);
/// ```
pub trait Real: DualNum<Primitive = f64> + Copy + Send + Sync {
    /// The number of lanes.
    const WIDTH: usize;

    /// The instruction set that computes them.
    const INSTRUCTION_SET: &str;

    /// Fills lane `i` with `lane(i)`.
    fn from_fn(lane: impl FnMut(usize) -> f64) -> Self;

    /// The value in one lane.
    fn lane(&self, index: usize) -> f64;

    /// In each lane, `then` if `self < limit` and `otherwise` if not.
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self;

    /// Runs `kernel` with this type's instruction set enabled.
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R;

    /// The larger value in each lane. A NaN in `self` is kept.
    fn at_least(self, floor: Self) -> Self;

    /// The smaller value in each lane. A NaN in `self` is kept.
    fn at_most(self, ceiling: Self) -> Self;

    /// The same value in every lane.
    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self::from(value)
    }

    /// Each lane limited to `-limit..=limit`.
    #[inline(always)]
    fn within(self, limit: f64) -> Self {
        self.at_least(Self::splat(-limit)).at_most(Self::splat(limit))
    }

    /// Reads the first `WIDTH` of `values`.
    #[inline(always)]
    fn load(values: &[f64]) -> Self {
        let values = &values[..Self::WIDTH];
        Self::from_fn(
            #[inline(always)]
            |lane| values[lane],
        )
    }

    /// Overwrites the first `WIDTH` of `values`.
    #[inline(always)]
    fn store(self, values: &mut [f64]) {
        for (lane, value) in values[..Self::WIDTH].iter_mut().enumerate() {
            *value = self.lane(lane);
        }
    }

    /// The sum of the lanes, added in double precision.
    #[inline(always)]
    fn total(self) -> f64 {
        let mut sums = [0.0; 4];
        for lane in 0..Self::WIDTH {
            sums[lane % 4] += self.lane(lane);
        }
        (sums[0] + sums[2]) + (sums[1] + sums[3])
    }
}

impl Real for f64 {
    const WIDTH: usize = 1;
    const INSTRUCTION_SET: &str = "scalar";

    #[inline(always)]
    fn from_fn(mut lane: impl FnMut(usize) -> f64) -> Self {
        lane(0)
    }

    #[inline(always)]
    fn lane(&self, _: usize) -> f64 {
        *self
    }

    #[inline(always)]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        if self < limit { then } else { otherwise }
    }

    #[inline(always)]
    fn vectorize<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn at_least(self, floor: Self) -> Self {
        self.if_below(floor, floor, self)
    }

    #[inline(always)]
    fn at_most(self, ceiling: Self) -> Self {
        ceiling.if_below(self, ceiling, self)
    }
}

/// A formula's value and its partial derivatives with respect to three inputs.
///
/// Each input gets a pass of its own with a scalar dual number. Those passes inline completely,
/// and the compiler then computes the value that they share once.
#[inline(always)]
pub fn partials<T: Real>(at: [T; 3], formula: impl Fn([Dual<T>; 3]) -> Dual<T>) -> (T, [T; 3]) {
    let [a, b, c] = [Dual::from_re(at[0]), Dual::from_re(at[1]), Dual::from_re(at[2])];
    let first = formula([a.derivative(), b, c]);
    let second = formula([a, b.derivative(), c]);
    let third = formula([a, b, c.derivative()]);
    (first.re, [first.eps, second.eps, third.eps])
}
