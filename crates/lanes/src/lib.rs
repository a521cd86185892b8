//! Numbers that hold several values at once, so that a formula written once runs in SIMD.
//!
//! A kernel is generic over [`Real`], which `f64` and every [`Lanes`] type implement. `Real` extends
//! num-dual's `DualNum`, so `Dual<T>` differentiates a formula in all lanes together.
//! [`dispatch`] picks the instruction set when the program runs, so an installed binary needs no
//! compiler flags.
//!
//! Code is compiled for that instruction set only if it is inlined into [`Real::vectorize`]. Mark
//! every function and closure between the two `#[inline(always)]`.

mod dual_num;
mod elementary;
mod isa;
mod lanes;
mod normal;
mod real;

pub use isa::{Task, dispatch, instruction_set, widest};
pub use lanes::Lanes;
pub use normal::{NormalCdf, normal_cdf};
pub use real::{Real, partials};
