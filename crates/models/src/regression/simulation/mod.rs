//! Data from any regression: the generator `regression`, and a config for it from a fit.

mod generator;
mod known;
mod pilot;

pub use generator::RegressionScenario;
pub(crate) use known::{Known, Truth, flat};
pub use pilot::pilot_config;
pub(crate) use pilot::{covariates, digits_for, for_a_shell};
