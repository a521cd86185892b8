//! The priors of the hierarchical model.

use anyhow::Result;
use simnuts_analysis::Random;
use simnuts_store::bad_input;

use super::{NO_PARAMETERS, SPREAD_PARAMETERS};
use crate::{
    Number,
    design::DesignMatrix,
    draw,
    prior::{Prior, Priors, first_accepted, parse_call},
};

/// A prior on coefficients, and whether it applies on the covariates' own scales. If not, an
/// intercept is at the covariates' means and a slope is for one sd of its column.
#[derive(Clone, Copy, Debug)]
pub(super) struct CoefficientPrior {
    pub prior: Prior,
    pub is_raw: bool,
}

#[derive(Clone, Copy, Debug)]
enum Correlations {
    Lkj(f64),
    /// Uniform on cor(ca, log_caw), cor(log_caw, log_daw) and the partial correlation of ca and log_daw.
    UniformPartial,
}

/// Priors for `ca`, `log_caw` and `log_daw`, in that order.
#[derive(Clone, Debug)]
pub struct FenoPriors {
    pub(super) intercepts: [CoefficientPrior; 3],
    pub(super) slopes: [CoefficientPrior; 3],
    sds: [Prior; 3],
    correlations: Correlations,
    /// Further factors on single correlations.
    each_correlation: [Option<Prior>; 3],
    sigma: Prior,
}

const LOG_68: f64 = 4.219_507_705_176_107;
const LOG_12: f64 = 2.484_906_649_788_000_4;

impl Default for FenoPriors {
    fn default() -> Self {
        use Prior::{Gamma, LogNormal, Normal};
        let standardised = |prior| CoefficientPrior { prior, is_raw: false };
        Self {
            intercepts: [LogNormal(std::f64::consts::LN_2, 1.0), Normal(LOG_68, 1.5), Normal(LOG_12, 1.5)]
                .map(standardised),
            slopes: [Normal(0.0, 2.5), Normal(0.0, 1.0), Normal(0.0, 1.0)].map(standardised),
            sds: [Gamma(2.0, 1.0), Gamma(2.0, 2.0), Gamma(2.0, 2.0)],
            correlations: Correlations::Lkj(2.0),
            each_correlation: [None; 3],
            sigma: Gamma(2.0, 10.0),
        }
    }
}

impl Priors for FenoPriors {
    const CLASSES: &[&str] = &[
        "ca.intercept",
        "log_caw.intercept",
        "log_daw.intercept",
        "coefficients",
        "ca.coefficients",
        "log_caw.coefficients",
        "log_daw.coefficients",
        "sd",
        "sd.ca",
        "sd.log_caw",
        "sd.log_daw",
        "correlations",
        "cor.ca.log_caw",
        "cor.ca.log_daw",
        "cor.log_caw.log_daw",
        "sigma",
    ];

    fn preset(name: &str) -> Option<Self> {
        let vague = |mean| CoefficientPrior { prior: Prior::Normal(mean, 1000.0), is_raw: true };
        let paper = Self {
            intercepts: [2.0, LOG_68, LOG_12].map(vague),
            slopes: [0.0; 3].map(vague),
            sds: [Prior::PrecisionGamma(0.001, 0.001); 3],
            correlations: Correlations::UniformPartial,
            each_correlation: [None; 3],
            sigma: Prior::PrecisionGamma(0.001, 0.001),
        };
        [("default", Self::default()), ("paper", paper)]
            .into_iter()
            .find(|preset| preset.0 == name)
            .map(|preset| preset.1)
    }

    fn set(&mut self, class: &str, distribution: &str) -> Result<()> {
        if class == "correlations" {
            match parse_call(distribution)? {
                (name, shape) if name == "lkj" && shape.len() == 1 && shape[0] >= 1.0 => {
                    self.correlations = Correlations::Lkj(shape[0])
                }
                _ => bad_input!("write lkj(shape), with a shape of at least 1"),
            }
            return Ok(());
        }
        let prior: Prior = distribution.parse()?;
        for (k, name) in NO_PARAMETERS[..3].iter().enumerate() {
            if class == format!("{name}.intercept") {
                self.intercepts[k] =
                    CoefficientPrior { prior: if k == 0 { prior } else { prior.unbounded()? }, is_raw: false };
            } else if class == "coefficients" || class == format!("{name}.coefficients") {
                self.slopes[k] = CoefficientPrior { prior: prior.unbounded()?, is_raw: true };
            } else if class == "sd" || class == SPREAD_PARAMETERS[k] {
                self.sds[k] = prior;
            } else if class == SPREAD_PARAMETERS[3 + k] {
                self.each_correlation[k] = Some(prior.unbounded()?);
            } else if class == "sigma" {
                self.sigma = prior;
            }
        }
        Ok(())
    }
}

/// The determinant of a 3 × 3 correlation matrix.
pub(super) fn determinant<D: Number>([a, b, c]: [D; 3]) -> D {
    a * b * c * 2.0 - a * a - b * b - c * c + 1.0
}

impl FenoPriors {
    /// The priors in words.
    pub fn describe(&self) -> String {
        let mut parts = Vec::new();
        for (k, name) in NO_PARAMETERS[..3].iter().enumerate() {
            let (intercept, slopes) = (self.intercepts[k], self.slopes[k]);
            let place = if intercept.is_raw { "at covariates of 0" } else { "at the covariates' means" };
            let unit = if slopes.is_raw { "unit" } else { "sd" };
            parts.push(format!("{name}.intercept {} {place}", intercept.prior));
            parts.push(format!("{name}.coefficients {} for one {unit}", slopes.prior));
            parts.push(format!("{} {}", SPREAD_PARAMETERS[k], self.sds[k]));
        }
        parts.push(match self.correlations {
            Correlations::Lkj(shape) => format!("correlations lkj({shape})"),
            Correlations::UniformPartial => "two correlations and a partial one uniform".into(),
        });
        let further = SPREAD_PARAMETERS[3..].iter().zip(self.each_correlation);
        parts.extend(further.filter_map(|(name, prior)| Some(format!("{name} also {}", prior?))));
        format!("{}, sigma {}", parts.join(", "), self.sigma)
    }

    /// The log prior of the sds, the correlations and sigma.
    pub(super) fn of_spread<D: Number>(&self, sds: [D; 3], correlations: [D; 3], sigma: D) -> D {
        let mut total = self.sigma.log_density(sigma);
        for k in 0..3 {
            total += self.sds[k].log_density(sds[k]);
            total += self.each_correlation[k].map_or(D::zero(), |prior| prior.log_density(correlations[k]));
        }
        let [first, _, last] = correlations;
        total
            + match self.correlations {
                Correlations::Lkj(shape) => determinant(correlations).ln() * (shape - 1.0),
                Correlations::UniformPartial => ((-first * first + 1.0) * (-last * last + 1.0)).ln() * -0.5,
            }
    }

    /// The log prior of one parameter's standardised coefficients. Adds its gradient.
    pub(super) fn of_coefficients(
        &self,
        k: usize,
        design: &DesignMatrix,
        standardised: &[f64],
        gradient: &mut [f64],
    ) -> f64 {
        let mut total = 0.0;
        for j in 0..design.width() {
            let CoefficientPrior { prior, is_raw } = if j == 0 { self.intercepts[k] } else { self.slopes[k] };
            if is_raw {
                let (value, slope) = prior.with_slope(design.unscaled(j, |j| standardised[j]));
                total += value;
                design.unscaled_slopes(j).for_each(|(j, weight)| gradient[j] += slope * weight);
            } else {
                let (value, slope) = prior.with_slope(standardised[j] / design.widenings[j]);
                total += value;
                gradient[j] += slope / design.widenings[j];
            }
        }
        total
    }

    /// Whether [`FenoPriors::draw`] can draw from them.
    pub(super) fn can_draw(&self) -> bool {
        matches!(self.correlations, Correlations::Lkj(_)) && self.intercepts.iter().all(|intercept| !intercept.is_raw)
    }

    /// Draws the coefficients on the covariates' own scales, the sds, the correlations and sigma.
    pub(super) fn draw(&self, design: &DesignMatrix, rng: &mut Random) -> ([Vec<f64>; 3], [f64; 3], [f64; 3], f64) {
        let coefficients = std::array::from_fn(|k| {
            let mut standardised = vec![self.intercepts[k].prior.draw(rng)];
            let slopes = self.slopes[k];
            standardised.extend((1..design.width()).map(|_| slopes.prior.draw(rng)));
            if slopes.is_raw {
                design.standardise_slopes(&mut standardised[1..], |_| true);
            } else {
                standardised.iter_mut().zip(&design.widenings).skip(1).for_each(|(slope, factor)| *slope *= factor);
            }
            design.unscale(&standardised).collect()
        });
        let Correlations::Lkj(shape) = self.correlations else { unreachable!("`can_draw` was checked") };
        let correlations = first_accepted(|| {
            let proposed = self.each_correlation.map(|prior| match prior {
                Some(prior) => prior.draw(rng),
                None => 2.0 * draw::uniform(rng) - 1.0,
            });
            let is_valid = proposed.iter().all(|r| r.abs() < 1.0) && determinant(proposed) > 0.0;
            (is_valid && draw::uniform(rng) < libm::pow(determinant(proposed), shape - 1.0)).then_some(proposed)
        });
        (coefficients, self.sds.map(|prior| prior.draw_above(0.0, rng)), correlations, self.sigma.draw_above(0.0, rng))
    }
}
