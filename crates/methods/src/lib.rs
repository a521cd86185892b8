//! Data in, estimates out.
//!
//! `fit` and `run` call the same methods, so a study measures exactly what a user's analysis does.

mod bayes;
pub mod fanova;
pub mod feno;
pub mod regression;

pub use bayes::{Sampling, fit_density};
use simnuts_study::Registry;

/// The built-in generators and their methods.
pub fn registry() -> Registry {
    [feno::register, regression::register, fanova::register]
        .into_iter()
        .fold(Registry::default(), |registry, add| add(registry))
}
