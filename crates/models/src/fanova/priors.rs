//! The priors of the functional ANOVA.

use anyhow::Result;
use simnuts_store::bad_input;

use super::SCALES;
use crate::prior::{Prior, Priors};

/// The priors that have been set. The others follow the outcome's sd.
#[derive(Clone, Debug, Default)]
pub struct FanovaPriors {
    /// For the four sds, and for log((1 + rho) / (1 − rho)).
    pub(super) scales: [Option<Prior>; 5],
    /// The mean and sd of each covariate's coefficient.
    pub(super) coefficients: Option<(f64, f64)>,
    /// The sd, about zero, of each curve's first and last value. They are flat by default.
    pub(super) curve_ends: Option<f64>,
}

impl FanovaPriors {
    /// The priors in words.
    pub fn describe(&self, outcome_sd: f64) -> String {
        let scales: String =
            SCALES.iter().zip(self.of_scales(outcome_sd)).map(|(name, prior)| format!("{name} {prior}, ")).collect();
        let coefficients = match self.coefficients {
            Some((mean, sd)) => Prior::Normal(mean, sd).to_string(),
            None => format!("{} for one sd of the column", Prior::Normal(0.0, 2.5 * outcome_sd)),
        };
        let ends = self.curve_ends.map_or("flat".into(), |sd| Prior::Normal(0.0, sd).to_string());
        format!("{scales}coefficients {coefficients}, curve_ends {ends}; that of rho is on log((1 + rho) / (1 − rho))")
    }

    pub(super) fn of_scales(&self, outcome_sd: f64) -> [Prior; 5] {
        let default =
            |k: usize| if SCALES[k] == "rho" { Prior::Normal(0.0, 5.0) } else { Prior::StudentT(3.0, 0.0, outcome_sd) };
        std::array::from_fn(|k| self.scales[k].unwrap_or(default(k)))
    }
}

impl Priors for FanovaPriors {
    const CLASSES: &[&str] = &[SCALES[0], SCALES[1], SCALES[2], SCALES[3], SCALES[4], "coefficients", "curve_ends"];

    fn preset(name: &str) -> Option<Self> {
        let sd = Some(Prior::PrecisionGamma(1.0, 5e-5));
        match name {
            "default" => Some(Self::default()),
            "paper" => Some(Self {
                scales: [sd, sd, sd, sd, Some(Prior::Normal(0.0, 10.0))],
                coefficients: Some((0.0, 3.0)),
                curve_ends: None,
            }),
            _ => None,
        }
    }

    fn set(&mut self, class: &str, distribution: &str) -> Result<()> {
        match (SCALES.iter().position(|&name| name == class), distribution.parse::<Prior>()?) {
            (Some(k), prior) => self.scales[k] = Some(if class == "rho" { prior.unbounded()? } else { prior }),
            (None, Prior::Normal(mean, sd)) if class == "coefficients" => self.coefficients = Some((mean, sd)),
            (None, Prior::Normal(0.0, sd)) => self.curve_ends = Some(sd),
            _ => bad_input!(
                "these terms are integrated out, so their prior must be normal, with mean 0 for `curve_ends`"
            ),
        }
        Ok(())
    }
}
