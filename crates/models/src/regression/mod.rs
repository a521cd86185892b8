//! Regression, with smooths and group effects.
//!
//! ```text
//! η = offset + intercept + Σ coefficient × column + Σ smooth(x) + Σ group's effect × column
//! ```
//!
//! A [`Family`] turns η into the outcome's distribution. [`RegressionPosterior`] is for sampling, and [`ml`] finds the
//! frequentist's answer from the same likelihood. [`after`] answers questions about a fit, and [`simulation`] makes data.

pub mod after;
mod calibration;
mod family;
mod groups;
mod likelihood;
pub mod ml;
mod outcome;
mod points;
mod posterior;
mod priors;
mod read;
mod robust;
mod separation;
pub mod simulation;
mod smooth;

use anyhow::Result;
pub use calibration::RegressionCalibration;
use family::Location;
pub use family::{Family, Kind};
pub use groups::Grouped;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
pub use outcome::Response;
pub use points::Parameters;
pub use posterior::RegressionPosterior;
pub use priors::RegressionPriors;
pub use read::read;
use simnuts_analysis::Random;
use simnuts_sampler::diagnostics::mean_and_variance;
use simnuts_store::require;
pub use smooth::Smooth;

use crate::{
    Coding,
    design::{DesignMatrix, prior_widenings},
    formula::{Formula, Scalings},
    variable::Variable,
};

/// An outcome and its predictors.
#[derive(Clone, Debug)]
pub struct Regression {
    /// The family.
    pub family: Family,
    formula: Formula,
    /// The row of its table that each of its own came from.
    pub rows: Vec<usize>,
    /// How that table was read, and so how any other is.
    coding: Coding,
    scalings: Scalings,
    /// The outcome's name.
    pub name: String,
    /// The outcome.
    pub response: Response,
    /// Where each interval of a baseline hazard begins.
    pub knots: Vec<f64>,
    /// The parametric terms.
    pub design: DesignMatrix,
    /// The smooth terms.
    pub smooths: Vec<Smooth>,
    /// The group terms.
    pub groups: Vec<Grouped>,
    /// The factor on the default prior of each slope.
    widenings: Vec<f64>,
}

/// Values of all the parameters.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// The intercept, the thresholds or the logs of the hazards, with the columns at their means.
    pub location: Vec<f64>,
    /// For one sd of each column of the design, then of each smooth's linear part.
    pub slopes: Vec<f64>,
    /// For each smooth, the coefficients of its penalised columns.
    pub penalised: Vec<DVector<f64>>,
    /// The family's scales, then each smooth's sd.
    pub scales: Vec<f64>,
    /// For each group term, a square root of the covariance of its effects on its standardised columns.
    pub roots: Vec<DMatrix<f64>>,
    /// Those effects, with a column for each group.
    pub effects: Vec<DMatrix<f64>>,
}

impl Regression {
    /// Builds the predictors from complete `variables`, one for each of the formula's inputs, and `groupings`.
    pub fn new(
        family: Family,
        formula: &Formula,
        response: Response,
        variables: Vec<Variable>,
        groupings: &[Variable],
    ) -> Result<Self> {
        require!(
            !formula.lacks_intercept || family.location() == Location::Intercept && family != Family::Student,
            "removing the intercept is not supported for the family `{}`",
            family.name()
        );
        let rows = response.outcome.len();
        let smooths =
            formula.smooths.iter().map(|term| Smooth::of_term(term, formula, &variables)).flatten_ok().try_collect()?;
        let groups = formula
            .groups
            .iter()
            .map(|term| Grouped::new(term, formula, &variables, groupings, family))
            .try_collect()?;
        let design = DesignMatrix::new(formula, variables, rows)?;
        let name = formula.response.as_ref().map_or("y".into(), |response| response.name());
        let knots = if family.kind() == Kind::Event { response.knots() } else { Vec::new() };
        let mut regression = Self {
            family,
            formula: formula.clone(),
            rows: (0..rows).collect(),
            coding: Coding::default(),
            scalings: Scalings::new(),
            name,
            response,
            knots,
            widenings: design.widenings.clone(),
            design,
            smooths,
            groups,
        };
        if !regression.smooths.is_empty() {
            let linear_parts = regression.smooths.iter().map(|smooth| format!("the linear part of {}", smooth.name));
            let names = regression.design.names.iter().cloned().chain(linear_parts).collect_vec();
            regression.widenings = prior_widenings(&regression.linear_columns(), &names)?;
        }
        if family == Family::Student {
            let columns = regression.linear_columns();
            for (widening, column) in regression.widenings.iter_mut().zip(columns.as_slice().chunks(rows)) {
                *widening *= robust::prior_widening(column);
            }
        }
        regression.widenings.remove(0);
        groups::check_distinct(&regression.groups)?;
        let clash = regression.parameter_names().into_iter().duplicates().next();
        require!(clash.is_none(), "the column `{}` has the name of a parameter; rename it", clash.unwrap_or_default());
        Ok(regression)
    }

    /// The design, then each smooth's linear part with sd 1.
    fn linear_columns(&self) -> DMatrix<f64> {
        let width = self.design.width();
        let mut columns = self.design.matrix.clone().resize_horizontally(width + self.smooths.len(), 0.0);
        self.smooths.iter().enumerate().for_each(|(k, smooth)| columns.set_column(width + k, &smooth.basis.column(0)));
        columns
    }

    /// The number of the family's own scales.
    fn noise_count(&self) -> usize {
        self.family.scales().len()
    }

    /// The length of [`Values::location`].
    fn location_count(&self) -> usize {
        match self.family.location() {
            Location::Intercept => 1,
            Location::Thresholds => self.response.levels.len() - 1,
            Location::Hazards => self.knots.len(),
        }
    }

    fn has_intercept(&self) -> bool {
        self.family.location() == Location::Intercept && self.design.has_intercept
    }

    /// The names of the intercept, if there is one, and of the slopes. They are the first parameters.
    pub fn coefficient_names(&self) -> &[String] {
        &self.design.names[usize::from(!self.has_intercept())..]
    }

    /// The names of the reported parameters.
    pub fn parameter_names(&self) -> Vec<String> {
        let stem = match self.family.location() {
            Location::Intercept => None,
            Location::Thresholds => Some("threshold"),
            Location::Hazards => Some("log_hazard"),
        };
        let mut names = self.coefficient_names().to_vec();
        names.extend((1..=self.location_count()).filter_map(|k| Some(format!("{}[{k}]", stem?))));
        names.extend(self.family.scales().iter().map(|name| name.to_string()));
        names.extend(self.smooths.iter().map(|smooth| format!("sd.{}", smooth.name)));
        names.extend(self.groups.iter().flat_map(Grouped::parameter_names));
        names
    }

    /// The log of the events for each unit of exposure, over all rows.
    fn log_rate(&self) -> f64 {
        let (response, rows) = (&self.response, 0..self.response.outcome.len());
        let largest = rows.clone().map(|row| response.offset(row)).fold(f64::NEG_INFINITY, f64::max);
        let exposure: f64 = rows.map(|row| response.companion(row) * (response.offset(row) - largest).exp()).sum();
        (response.outcome.iter().sum::<f64>().max(0.5) / exposure).ln() - largest
    }

    /// The centre and the unit of η that the priors and the coordinates take from the outcome.
    fn centre_and_unit(&self) -> (f64, f64) {
        let Response { outcome, .. } = &self.response;
        let (centre, variance) = match self.family.kind() {
            Kind::Continuous => {
                mean_and_variance(&outcome.iter().zip(0..).map(|(y, row)| y - self.response.offset(row)).collect_vec())
            }
            Kind::Count | Kind::Event => (self.log_rate(), 1.0),
            Kind::Levels | Kind::Successes => (0.0, 1.0),
        };
        // Without an intercept, the coefficients must also reach the centre.
        match (self.design.has_intercept, self.family.kind()) {
            (true, _) => (centre, variance.sqrt()),
            (false, Kind::Continuous) => (0.0, (variance + centre * centre).sqrt()),
            (false, _) => (0.0, 1.0),
        }
    }

    /// The outcome and the offset that make the centre of η zero, and its unit one.
    fn standardised(&self) -> (Vec<f64>, Vec<f64>) {
        let ((centre, unit), response) = (self.centre_and_unit(), &self.response);
        let each = |(y, row): (&f64, usize)| match self.family.kind() {
            Kind::Continuous => ((y - response.offset(row) - centre) / unit, 0.0),
            _ => (*y, response.offset(row) + centre),
        };
        response.outcome.iter().zip(0..).map(each).unzip()
    }

    /// Appends the reported parameters, on the covariates' own scales.
    pub fn report(&self, values: &Values, reported: &mut Vec<f64>) {
        let unscaled = |k: usize| self.design.unscaled(k, |k| k.checked_sub(1).map_or(0.0, |k| values.slopes[k]));
        let at_means = -unscaled(0);
        reported.extend(self.has_intercept().then(|| values.location[0] - at_means));
        reported.extend((1..self.design.width()).map(unscaled));
        match self.family.location() {
            Location::Intercept => {}
            Location::Thresholds => reported.extend(values.location.iter().map(|threshold| threshold + at_means)),
            Location::Hazards => reported.extend(values.location.iter().map(|log_hazard| log_hazard - at_means)),
        }
        reported.extend(&values.scales);
        self.groups.iter().zip(&values.roots).for_each(|(term, root)| term.report(root, reported));
    }

    /// The coefficients of one smooth's basis.
    pub fn smooth_coefficients(&self, values: &Values, smooth: usize) -> DVector<f64> {
        values.penalised[smooth].clone().insert_row(0, values.slopes[self.design.width() - 1 + smooth])
    }

    /// η in each row.
    pub fn predictor(&self, values: &Values) -> DVector<f64> {
        let intercept = if self.has_intercept() { values.location[0] } else { 0.0 };
        let coefficients =
            DVector::from_column_slice(&values.slopes[..self.design.width() - 1]).insert_row(0, intercept);
        let smooths =
            self.smooths.iter().enumerate().map(|(k, smooth)| &smooth.basis * self.smooth_coefficients(values, k));
        let groups = self.groups.iter().zip(&values.effects).map(|(term, effects)| term.predictor(effects));
        let mut eta = smooths.chain(groups).fold(&self.design.matrix * coefficients, |sum, block| sum + block);
        eta.iter_mut().zip(&self.response.offset).for_each(|(eta, offset)| *eta += offset);
        eta
    }

    /// Draws a new outcome for each row. For `cox`, it is the time of the event.
    pub fn simulate(&self, values: &Values, rng: &mut Random) -> Vec<f64> {
        let own = if self.family.location() == Location::Intercept { &values.scales } else { &values.location };
        self.predictor(values)
            .iter()
            .zip(0..)
            .map(|(&eta, row)| self.draw(eta, self.response.companion(row), own, rng))
            .collect()
    }

    /// One such outcome, given the thresholds, the logs of the hazards or the scales.
    fn draw(&self, eta: f64, trials: f64, own: &[f64], rng: &mut Random) -> f64 {
        match self.family.kind() {
            Kind::Event => self.time_at(self.family.draw(eta + own[0], trials, own, rng), own),
            _ => self.family.draw(eta, trials, own, rng),
        }
    }

    /// When the baseline, over its first value, reaches a `cumulative` hazard.
    fn time_at(&self, mut cumulative: f64, log_hazards: &[f64]) -> f64 {
        let mut time = 0.0;
        for (k, hazard) in log_hazards.iter().map(|&own| libm::exp(own - log_hazards[0])).enumerate() {
            let spent = (cumulative / hazard)
                .clamp(0.0, self.knots.get(k + 1).map_or(f64::INFINITY, |end| end - self.knots[k]));
            (time, cumulative) = (time + spent, cumulative - spent * hazard);
        }
        time
    }
}
