//! Exhaled nitric oxide at several flows (Weng and colleagues, 2021).
//!
//! Participant i has θ = (`ca`, `log_caw`, `log_daw`) and covariates x. At flow V:
//!
//! ```text
//! FeNO = Caw + (Ca − Caw) exp(−Daw / V)
//! log(observed FeNO) ~ N(log FeNO, sigma)
//! θ ~ N₃(α + B x, Σ), restricted to ca > 0
//! ```

mod blocks;
mod cohort;
pub mod curve;
mod data;
mod generator;
pub mod hierarchical;
pub mod participant;
mod pilot;
mod priors;
mod read;

pub use blocks::Block;
pub use data::{Cell, FenoData, Manoeuvre, distinct};
pub use generator::{FenoCalibration, FenoScenario, replicate, wants_averages};
pub use pilot::pilot_config;
pub use priors::FenoPriors;
pub use read::{Columns, FlowUnit, Places, read};
use serde::{Deserialize, Serialize};

/// A participant's parameters. The last is the airway flux, `log_caw` + `log_daw`.
pub const NO_PARAMETERS: [&str; 4] = ["ca", "log_caw", "log_daw", "log_jaw"];

/// The parameters that describe variation.
pub const SPREAD_PARAMETERS: [&str; 7] =
    ["sd.ca", "sd.log_caw", "sd.log_daw", "cor.ca.log_caw", "cor.ca.log_daw", "cor.log_caw.log_daw", "sigma"];

/// The two readings of "restricted to ca > 0".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Truncation {
    /// The trivariate normal is cut at ca = 0.
    #[default]
    Joint,
    /// (`log_caw`, `log_daw`) is normal, and ca given those two is a truncated normal.
    Conditional,
}

/// The names of the coefficients, for a design with these columns.
pub fn coefficient_names(columns: &[String]) -> Vec<String> {
    NO_PARAMETERS
        .iter()
        .flat_map(|parameter| columns.iter().map(move |column| format!("{parameter}.{column}")))
        .collect()
}

/// The coefficients, then [`SPREAD_PARAMETERS`].
pub fn parameter_names(columns: &[String]) -> Vec<String> {
    coefficient_names(columns).into_iter().chain(SPREAD_PARAMETERS.map(String::from)).collect()
}
