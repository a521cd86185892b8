//! The priors of a regression.

use anyhow::Result;

use super::{Family, Regression};
use crate::{
    labels::listed,
    prior::{Prior, Priors},
};

/// The scale of each default prior, in sds of the outcome, as in rstanarm and brms.
pub(super) const DEFAULT_WIDTH: f64 = 2.5;

/// The priors that the user has set. The others follow the data's scale.
#[derive(Clone, Debug, Default)]
pub struct RegressionPriors {
    coefficients: Option<Prior>,
    intercept: Option<Prior>,
    sigma: Option<Prior>,
    nu: Option<Prior>,
    smooth_sd: Option<Prior>,
}

impl Priors for RegressionPriors {
    const CLASSES: &[&str] = &["coefficients", "intercept", "sigma", "nu", "smooth_sd"];

    fn set(&mut self, class: &str, distribution: &str) -> Result<()> {
        let prior: Prior = distribution.parse()?;
        match class {
            "coefficients" => self.coefficients = Some(prior.unbounded()?),
            "intercept" => self.intercept = Some(prior.unbounded()?),
            "sigma" => self.sigma = Some(prior),
            "nu" => self.nu = Some(prior),
            _ => self.smooth_sd = Some(prior),
        }
        Ok(())
    }
}

/// The priors for one model.
#[derive(Clone, Debug)]
pub(super) struct Resolved {
    pub location: Prior,
    pub slope: Prior,
    /// How many of the slopes it applies to on their covariates' own scales: those of the design, or none.
    pub unscaled_slopes: usize,
    /// Any other standardised slope over its unit is what it applies to.
    pub slope_units: Vec<f64>,
    /// The prior of each scale, and its lower bound.
    pub scales: Vec<(Prior, f64)>,
}

impl RegressionPriors {
    /// Whether no prior that this model uses depends on its outcome.
    pub(super) fn are_fixed(&self, family: Family, has_smooths: bool) -> bool {
        let needed =
            [self.coefficients, self.intercept, self.sigma].into_iter().chain(has_smooths.then_some(self.smooth_sd));
        family.is_discrete() || needed.into_iter().all(|prior| prior.is_some())
    }

    pub(super) fn resolve(&self, model: &Regression) -> Resolved {
        let (mean, variance) = model.outcome_moments();
        let width = DEFAULT_WIDTH * variance.sqrt();
        let or_scaled = |prior: Option<Prior>, centre: f64| prior.unwrap_or(Prior::StudentT(3.0, centre, width));
        let (unscaled_slopes, slope_units) = match self.coefficients {
            Some(_) => {
                let of_smooths = model.smooths.iter().map(|smooth| smooth.linear_sd);
                (model.design.width() - 1, model.design.sds[1..].iter().map(|_| 1.0).chain(of_smooths).collect())
            }
            None => (0, model.widenings.clone()),
        };
        let mut scales = vec![(or_scaled(self.sigma, 0.0), 0.0), (self.nu.unwrap_or(Prior::Gamma(2.0, 0.1)), 1.0)];
        scales.truncate(model.noise_count());
        scales.extend(model.smooths.iter().map(|_| (or_scaled(self.smooth_sd, 0.0), 0.0)));
        Resolved {
            location: or_scaled(self.intercept, mean),
            slope: self.coefficients.unwrap_or(Prior::Normal(0.0, width)),
            unscaled_slopes,
            slope_units,
            scales,
        }
    }

    /// A sentence that states the priors used for `model`.
    pub fn describe(&self, model: &Regression) -> String {
        let Resolved { location, slope, scales, .. } = self.resolve(model);
        let names = ["sigma", "nu"][..model.noise_count()].iter().chain(["smooth_sd"].iter());
        let scales: String = names.zip(scales).map(|(name, (prior, _))| format!(", {name} {prior}")).collect();
        let unit = if self.coefficients.is_some() { "" } else { " for one sd of the column" };
        let columns = model.design.names[1..].iter().chain(model.smooths.iter().map(|smooth| &smooth.name));
        let widened = columns.zip(&model.widenings).filter(|&(_, &factor)| factor > 1.0 && self.coefficients.is_none());
        let wider = match listed(widened.map(|(name, _)| name)) {
            names if names.is_empty() => names,
            names => format!(" (wider for {names}, for near collinearity or extreme values)"),
        };
        format!("coefficients {slope}{unit}{wider}, intercept {location}{scales}")
    }
}
