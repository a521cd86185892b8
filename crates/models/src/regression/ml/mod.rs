//! The frequentist's answer, from the same likelihood as the posterior's.
//!
//! | model | method |
//! | --- | --- |
//! | `gaussian` | least squares or, with groups, REML with Satterthwaite's degrees of freedom |
//! | `cox` with no groups | the partial likelihood, with Efron's ties |
//! | any other | maximum likelihood, with Laplace's approximation for any groups |

mod cox;
mod delta;
mod fixed;
mod laplace;
mod newton;
mod normal;
mod system;

use anyhow::Result;
pub use delta::marginal_effects;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::require;

use super::{Family, Regression, Values, family::Location};

/// A standardised coefficient with a larger standard error, in log odds or log rates, is on its way to infinity.
const UNBOUNDED: f64 = 100.0;
/// lme4's limit on the diagonal of a relative covariance's factor.
const SINGULAR: f64 = 1e-4;

/// What a fit has found.
pub struct Solution {
    /// Which method found it.
    pub method: &'static str,
    /// The parameters, and each group's most likely effects.
    pub values: Values,
    /// One for each of the model's reported parameters. It is NaN for any that the method has not.
    pub estimates: Vec<f64>,
    /// For the coefficients and the thresholds, which come first.
    pub std_errors: Vec<f64>,
    /// The same, where a t distribution applies.
    pub degrees_of_freedom: Vec<f64>,
    satterthwaite: Option<normal::Satterthwaite>,
    /// That of the standardised locations and slopes and, where they bear on a mean, of the groups' roots, row by row.
    covariance: DMatrix<f64>,
    /// Whether the search ended at a maximum.
    pub has_converged: bool,
    /// Whether some coefficient has no finite estimate.
    pub is_unbounded: bool,
    /// The groupings whose covariance is singular: an sd is zero, or a correlation is ±1.
    pub singular: Vec<String>,
}

/// Where the parameters lie in one vector: the family's locations or the intercept, the slopes, and the logs of its
/// scales above their bounds. All are for the standardised outcome.
#[derive(Clone, Copy)]
struct Layout<'a> {
    model: &'a Regression,
    locations: usize,
    /// The centre and the unit of η.
    standard: (f64, f64),
}

impl<'a> Layout<'a> {
    fn new(model: &'a Regression) -> Self {
        Self {
            model,
            locations: if model.design.has_intercept { model.location_count() } else { 0 },
            standard: model.centre_and_unit(),
        }
    }

    /// The number of locations and slopes.
    fn linear(&self) -> usize {
        self.locations + self.model.design.width() - 1
    }

    fn dim(&self) -> usize {
        self.linear() + self.model.noise_count()
    }

    /// The coefficients and the family's own parameters, as the likelihood takes them.
    fn arguments(&self, x: &[f64]) -> [Vec<f64>; 2] {
        let (locations, slopes) = x[..self.linear()].split_at(self.locations);
        let intercept = if self.model.has_intercept() { x[0] } else { 0.0 };
        let bounds = self.model.family.scales().iter().map(|&name| f64::from(name == "nu"));
        let own = match self.model.family.location() {
            Location::Intercept => x[self.linear()..].iter().zip(bounds).map(|(x, bound)| bound + x.exp()).collect(),
            Location::Thresholds => locations.into(),
            Location::Hazards => locations.iter().map(|x| x.exp()).collect(),
        };
        [[&[intercept], slopes].concat(), own]
    }

    /// Writes the gradient, from those by the [arguments](Self::arguments).
    fn pull_back(&self, x: &[f64], [by_coefficient, by_own]: [&[f64]; 2], gradient: &mut [f64]) {
        gradient[self.locations..self.linear()].copy_from_slice(&by_coefficient[1..]);
        match self.model.family.location() {
            Location::Intercept => {
                gradient[..self.locations].fill(by_coefficient[0]);
                (self.linear()..self.dim()).zip(by_own).for_each(|(k, slope)| gradient[k] = slope * x[k].exp());
            }
            Location::Thresholds => gradient[..self.locations].copy_from_slice(by_own),
            Location::Hazards => (0..self.locations).for_each(|k| gradient[k] = by_own[k] * x[k].exp()),
        }
    }

    fn values(&self, x: &[f64]) -> Values {
        let ((centre, unit), scales) = (self.standard, self.model.family.scales());
        let in_its_unit = |(value, &name): (f64, &&str)| if name == "sigma" { value * unit } else { value };
        Values {
            location: x[..self.locations].iter().map(|x| centre + unit * x).collect(),
            slopes: x[self.locations..self.linear()].iter().map(|x| unit * x).collect(),
            scales: std::mem::take(&mut self.arguments(x)[1]).into_iter().zip(scales).map(in_its_unit).collect(),
            ..Values::default()
        }
    }

    /// From the locations and slopes to those that are reported.
    fn unscaling(&self) -> DMatrix<f64> {
        let uncentred = Self { standard: (0.0, self.standard.1), ..*self };
        let column = |k: usize| {
            let mut reported = Vec::new();
            self.model
                .report(&uncentred.values(&(0..self.dim()).map(|j| f64::from(j == k)).collect_vec()), &mut reported);
            DVector::from_column_slice(&reported[..self.linear()])
        };
        DMatrix::from_vec(
            self.linear(),
            self.linear(),
            (0..self.linear()).flat_map(|k| Vec::from(column(k).data)).collect(),
        )
    }

    /// `covariance` begins with that of the locations and slopes.
    fn solution(&self, method: &'static str, values: Values, covariance: &DMatrix<f64>) -> Solution {
        let (unscaling, count, mut estimates) = (self.unscaling(), self.linear(), Vec::new());
        self.model.report(&values, &mut estimates);
        let covariance = covariance.view((0, 0), (count, count));
        let noise = if self.model.family.scales().contains(&"sigma") { values.scales[0] } else { 1.0 };
        let is_singular = |root: &DMatrix<f64>| root.diagonal().abs().min() < SINGULAR * noise;
        let singular = self.model.groups.iter().zip(&values.roots).filter(|own| is_singular(own.1));
        Solution {
            method,
            estimates,
            std_errors: (&unscaling * covariance)
                .component_mul(&unscaling)
                .column_sum()
                .iter()
                .map(|own| own.sqrt())
                .collect(),
            degrees_of_freedom: Vec::new(),
            satterthwaite: None,
            covariance: covariance.into(),
            has_converged: true,
            is_unbounded: covariance.diagonal().iter().any(|&variance| variance > UNBOUNDED * UNBOUNDED),
            singular: singular.map(|own| own.0.name.clone()).unique().collect(),
            values,
        }
    }
}

/// Refuses a model that [`fit`] cannot take.
pub fn check(model: &Regression) -> Result<()> {
    require!(model.smooths.is_empty(), "smooths are not supported by `ml`; write such as x + I(x^2)");
    require!(
        model.coefficient_names().len() + model.groups.len() > 0 || model.family == Family::Ordinal,
        "`ml` has no coefficient to estimate"
    );
    let unseen = (0..model.response.levels.len()).find(|&level| !model.response.outcome.contains(&(level as f64)));
    require!(
        unseen.is_none(),
        "`ml` needs every level to be seen, and `{}` is not",
        model.response.levels[unseen.unwrap_or(0)]
    );
    Ok(())
}

/// Fits a regression.
pub fn fit(model: &Regression) -> Result<Solution> {
    check(model)?;
    let layout = Layout::new(model);
    match (model.family, model.groups.is_empty()) {
        (Family::Gaussian, true) => normal::least_squares(layout),
        (Family::Gaussian, false) => normal::reml(layout),
        (Family::Cox, true) => Ok(cox::fit(layout)),
        (_, true) => fixed::fit(layout),
        (_, false) => laplace::fit(layout),
    }
}
