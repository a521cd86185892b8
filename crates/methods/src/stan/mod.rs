//! A user's Stan program, as a `fit` and as a method of any study.

mod data;
mod model;
mod options;

use simnuts_analysis::Registry;

pub(crate) fn register(registry: Registry) -> Registry {
    registry
        .with_model("stan", options::manual(), options::for_fit)
        .with_programs(simnuts_stan::is_program, options::for_study)
}
