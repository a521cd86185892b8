//! Log-densities and the generators of their data.
//!
//! Each formula is written once, generic over num-dual's numbers, and serves for values,
//! derivatives and simulation. The duals sit on the few inputs of one term, and the linear part of
//! a gradient is assembled around them.

pub mod covariates;
pub mod design;
pub mod draw;
pub mod fanova;
pub mod feno;
pub mod formula;
mod labels;
pub mod prior;
mod products;
mod reader;
pub mod regression;
pub mod trial;
mod units;
pub mod variable;

pub use labels::Category;
use num_dual::DualNum;
pub use reader::Coding;

/// A plain number, SIMD lanes, or a dual number over either.
pub trait Number: DualNum<Primitive = f64> + Copy {}

impl<D: DualNum<Primitive = f64> + Copy> Number for D {}

/// ln(1 + eˣ) for one number.
pub fn softplus<D: Number>(x: D) -> D {
    if x.re() > 0.0 { x + (-x).exp().ln_1p() } else { x.exp().ln_1p() }
}

/// Where a function that rises from `low` to `high` crosses zero, to a billionth of that span.
pub(crate) fn bisect(mut low: f64, mut high: f64, mut rising: impl FnMut(f64) -> f64) -> f64 {
    for _ in 0..30 {
        let middle = (low + high) / 2.0;
        *(if rising(middle) < 0.0 { &mut low } else { &mut high }) = middle;
    }
    (low + high) / 2.0
}

/// The number of groups, given codes that count from 0.
pub(crate) fn group_count(codes: &[usize]) -> usize {
    codes.iter().max().map_or(0, |last| last + 1)
}

/// What a generator works out from its settings when it is first needed, or why it cannot.
pub(crate) type Planned<T> = std::sync::OnceLock<Result<T, String>>;

pub(crate) fn planned<T>(cell: &Planned<T>, make: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<&T> {
    let made = cell.get_or_init(|| make().map_err(|error| format!("{error:#}")));
    made.as_ref().map_err(|error| anyhow::anyhow!(error.clone()))
}
