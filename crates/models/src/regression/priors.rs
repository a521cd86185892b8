//! The priors of a regression.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{bad_input, did_you_mean, require};

use super::{Kind, Location, Regression, groups::Covariance};
use crate::{
    labels::listed,
    prior::{Prior, Priors, parse_call},
};

/// The scale of each default prior, in sds of the outcome, as in rstanarm and brms.
pub(super) const DEFAULT_WIDTH: f64 = 2.5;
/// The priors of a baseline's many intervals add up to one on its level, which at the usual width would pull on the slopes.
const HAZARD_WIDTH: f64 = 10.0;
const DEFAULT_NU: Prior = Prior::Gamma(2.0, 0.1);
/// Its middle 95% runs from 0.05, where a few counts hold nearly all, to 140, which is all but Poisson.
const DEFAULT_SHAPE: Prior = Prior::LogNormal(1.0, 2.0);

/// The priors that the user has set. The others follow the data's scale.
#[derive(Clone, Debug, Default)]
pub struct RegressionPriors {
    coefficients: Option<Prior>,
    intercept: Option<Prior>,
    sigma: Option<Prior>,
    nu: Option<Prior>,
    shape: Option<Prior>,
    smooth_sd: Option<Prior>,
    sd: Option<Prior>,
    /// The shape of an LKJ distribution.
    correlations: Option<f64>,
    /// For single coefficients, by their names in lower case and without spaces.
    named: Vec<(String, Prior)>,
}

fn key(name: &str) -> String {
    name.to_lowercase().replace(char::is_whitespace, "")
}

impl Priors for RegressionPriors {
    const CLASSES: &[&str] = &["coefficients", "intercept", "sigma", "nu", "shape", "smooth_sd", "sd", "correlations"];
    const NAMES_COEFFICIENTS: bool = true;

    fn set(&mut self, class: &str, distribution: &str) -> Result<()> {
        if class == "correlations" {
            let (name, numbers) = parse_call(distribution)?;
            require!(
                name == "lkj" && matches!(numbers[..], [shape] if shape > 0.0),
                "write lkj(shape), with a shape above 0"
            );
            self.correlations = Some(numbers[0]);
            return Ok(());
        }
        let prior: Prior = distribution.parse()?;
        match class {
            "coefficients" => self.coefficients = Some(prior.unbounded()?),
            "intercept" => self.intercept = Some(prior.unbounded()?),
            "sigma" => self.sigma = Some(prior),
            "nu" => self.nu = Some(prior),
            "shape" => self.shape = Some(prior),
            "smooth_sd" => self.smooth_sd = Some(prior),
            "sd" => self.sd = Some(prior),
            name => self.named.push((key(name), prior)),
        }
        Ok(())
    }
}

/// The prior of one slope.
#[derive(Clone, Copy, Debug)]
pub(super) struct SlopePrior {
    pub prior: Prior,
    /// It applies to the standardised slope over this, or with `None` to the slope on its covariates' own scales.
    pub unit: Option<f64>,
}

/// The priors for one model.
#[derive(Clone, Debug)]
pub(super) struct Resolved {
    pub location: Prior,
    pub slopes: Vec<SlopePrior>,
    /// The prior of each scale, and its lower bound.
    pub scales: Vec<(Prior, f64)>,
    /// One for each group term.
    pub covariances: Vec<Covariance>,
}

impl RegressionPriors {
    /// Whether no prior that this model uses depends on its outcome.
    pub(super) fn are_fixed(&self, model: &Regression) -> bool {
        let optional = [(!model.smooths.is_empty(), self.smooth_sd), (!model.groups.is_empty(), self.sd)];
        let of_scales =
            optional.into_iter().filter(|own| own.0).map(|own| own.1).chain([self.sigma, self.coefficients]);
        match model.family.kind() {
            Kind::Continuous => of_scales.chain([self.intercept]).all(|prior| prior.is_some()),
            Kind::Count | Kind::Event => self.intercept.is_some() && model.design.has_intercept,
            Kind::Levels | Kind::Successes => true,
        }
    }

    /// Each named coefficient's place among the slopes, and its prior.
    fn places(&self, model: &Regression) -> Result<Vec<(usize, Prior)>> {
        let slopes = &model.design.names[1..];
        let place =
            |(name, prior): &(String, Prior)| match slopes.iter().positions(|own| key(own) == *name).at_most_one() {
                Ok(Some(place)) => {
                    Ok((place, prior.unbounded().map_err(|error| error.context(format!("the prior of `{name}`")))?))
                }
                Ok(None) => {
                    let known = Self::CLASSES.iter().copied().chain(slopes.iter().map(String::as_str));
                    bad_input!(
                        "unknown class of prior `{name}`, and no coefficient has that name; {}",
                        did_you_mean(name, known)
                    )
                }
                Err(_) => {
                    bad_input!("the prior of `{name}` could be for two coefficients, whose names differ only in case")
                }
            };
        self.named.iter().map(place).collect()
    }

    /// Refuses a prior for a coefficient that the model lacks.
    pub fn check(&self, model: &Regression) -> Result<()> {
        self.places(model).map(drop)
    }

    /// The prior of the slopes that have none of their own.
    fn shared_slope(&self, model: &Regression) -> Prior {
        // With no intercept, the slopes must reach the log of a rate, whatever its unit.
        let reach = match model.family.kind() {
            Kind::Count if !model.design.has_intercept => model.log_rate().hypot(1.0),
            _ => model.centre_and_unit().1,
        };
        self.coefficients.unwrap_or(Prior::Normal(0.0, DEFAULT_WIDTH * reach))
    }

    pub(super) fn resolve(&self, model: &Regression) -> Result<Resolved> {
        let ((centre, unit), prior) = (model.centre_and_unit(), self.shared_slope(model));
        let or_scaled =
            |prior: Option<Prior>, centre: f64| prior.unwrap_or(Prior::StudentT(3.0, centre, DEFAULT_WIDTH * unit));
        let units = match self.coefficients {
            Some(_) => model.design.sds[1..]
                .iter()
                .map(|_| None)
                .chain(model.smooths.iter().map(|own| Some(own.linear_sd)))
                .collect(),
            None => model.widenings.iter().copied().map(Some).collect_vec(),
        };
        let mut slopes = units.into_iter().map(|unit| SlopePrior { prior, unit }).collect_vec();
        self.places(model)?.into_iter().for_each(|(place, prior)| slopes[place] = SlopePrior { prior, unit: None });
        let own_scale = |name: &&str| match *name {
            "nu" => (self.nu.unwrap_or(DEFAULT_NU), 1.0),
            "shape" => (self.shape.unwrap_or(DEFAULT_SHAPE), 0.0),
            _ => (or_scaled(self.sigma, 0.0), 0.0),
        };
        let scales = model
            .family
            .scales()
            .iter()
            .map(own_scale)
            .chain(model.smooths.iter().map(|_| (or_scaled(self.smooth_sd, 0.0), 0.0)));
        let covariance = |term| {
            Covariance::new(
                term,
                or_scaled(self.sd, 0.0),
                self.correlations.unwrap_or(1.0),
                unit,
                [self.sd.is_some(), self.correlations.is_some()],
            )
        };
        Ok(Resolved {
            // A missing intercept keeps its coordinate, which only this prior holds.
            location: match (model.design.has_intercept, model.family.kind()) {
                (false, _) => Prior::Normal(0.0, unit),
                (_, Kind::Event) => self.intercept.unwrap_or(Prior::StudentT(3.0, centre, HAZARD_WIDTH)),
                _ => or_scaled(self.intercept, centre),
            },
            slopes,
            scales: scales.collect(),
            covariances: model.groups.iter().map(covariance).collect(),
        })
    }

    /// A sentence that states the priors used for `model`.
    pub fn describe(&self, model: &Regression) -> Result<String> {
        let (Resolved { location, scales, covariances, .. }, named) = (self.resolve(model)?, self.places(model)?);
        let unit = |is_set: bool| if is_set { "" } else { " for one sd of the column" };
        let columns = model.design.names[1..].iter().chain(model.smooths.iter().map(|smooth| &smooth.name));
        let widened = columns.zip(&model.widenings).filter(|&(_, &factor)| factor > 1.0 && self.coefficients.is_none());
        let wider = match listed(widened.map(|(name, _)| name)) {
            names if names.is_empty() => names,
            names => format!(" (wider for {names}, for near collinearity or extreme values)"),
        };
        let mut parts =
            named.iter().map(|(place, prior)| format!("{} {prior}", model.design.names[1 + place])).collect_vec();
        parts.push(format!("coefficients {}{}{wider}", self.shared_slope(model), unit(self.coefficients.is_some())));
        let stands_for = match model.family.location() {
            Location::Intercept => "",
            _ if model.knots.is_empty() => " for each threshold",
            _ => " for each log_hazard",
        };
        parts.extend(model.design.has_intercept.then(|| format!("intercept {location}{stands_for}")));
        parts.extend(
            model
                .family
                .scales()
                .iter()
                .chain(&["smooth_sd"])
                .zip(scales)
                .map(|(name, (prior, _))| format!("{name} {prior}")),
        );
        let has_slopes = model.groups.iter().any(|term| term.columns != ["intercept"]);
        parts.extend(covariances.first().map(|own| format!("sd {}{}", own.sd, unit(self.sd.is_some() || !has_slopes))));
        parts.extend(
            covariances.iter().find(|own| own.width() > 1).map(|own| format!("correlations lkj({})", own.shape)),
        );
        Ok(parts.join(", "))
    }
}
