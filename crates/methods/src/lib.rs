//! Data in, estimates out.
//!
//! `fit` and `run` call the same methods, so a study measures exactly what a user's analysis does.

mod bayes;
pub mod fanova;
pub mod feno;
mod flags;
pub mod format1;
mod hypothesis;
pub mod regression;
mod stan;

pub use bayes::{Sampling, fit_density, problem_from};
pub use hypothesis::Hypothesis;
use simnuts_analysis::{Registry, Term};

/// The built-in generators, methods and models.
pub fn registry() -> Registry {
    [feno::register, regression::register, fanova::register, stan::register]
        .into_iter()
        .fold(Registry::default(), |registry, add| add(registry))
}

/// What a name means, for the built-in generator or model that is the `subject` of a report.
pub fn explain(subject: &str, term: Term) -> Option<String> {
    [feno::words::explain, regression::explain, fanova::explain].into_iter().find_map(|explain| explain(subject, term))
}
