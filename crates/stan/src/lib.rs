//! Stan programs as log-densities, through BridgeStan's C interface.
//!
//! A [`Program`] is a `.stan` file, which stanli compiles and interprets, or a library that BridgeStan has built. With
//! its data it becomes a [`Posterior`]. All `unsafe` code is in `bridge`.

mod bridge;
mod data;
mod declarations;
mod posterior;
mod program;
mod source;
mod stanli;
mod trace;

pub use bridge::show_prints;
pub use declarations::Declaration;
pub use posterior::{Posterior, Starts, bracketed, variable_of};
pub use program::{Program, is_program};
pub use source::ReadFile;
