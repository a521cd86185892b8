//! Fast gradient-based samplers and a harness for simulation studies.
//!
//! To run a study of your own, implement [`Generator`], add it with its methods to a [`Registry`],
//! and call [`main`]. Your program then has all of the `simnuts` commands. `examples/own_study.rs`
//! shows how.

pub use anyhow::{self, Result};
pub use num_dual::{self, DualNum};
pub use rand;
pub use rand_distr;
pub use simnuts_analysis::{
    self as analysis, Context, Design, Estimate, Fit, Generator, Method, Model, Problem, Random, Registry,
    TableGenerator,
};
pub use simnuts_bench as bench;
pub use simnuts_cli::main;
pub use simnuts_methods::{self as methods, Sampling, fit_density};
pub use simnuts_models as models;
pub use simnuts_sampler::{self as sampler, AutoDiff, DualDensity, LogDensity};
pub use simnuts_store::{self as store, Column, Frame, Table};
pub use simnuts_study as study;
