//! A regression's posterior, in coordinates in which it is close to normal.
//!
//! The outcome is standardised. The coordinates are then, in order:
//!
//! - the intercept, the logs of the hazards, or the middle threshold with the gaps outwards from it through a softplus;
//! - the slopes;
//! - the smooths' penalised coefficients, rotated so that the data inform them independently, and
//!   each standardised by its approximate posterior given the smooth's sd. That removes the funnel
//!   whether the data say much about a coefficient or little;
//! - the log of each scale above its bound;
//! - the covariances of the group effects, and those effects, standardised in the same spirit.

mod grouped;

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use num_dual::{Dual64, DualNum};
use rand::{RngExt, SeedableRng};
use simnuts_sampler::{
    LogDensity, Random, Whitening,
    optimize::{Limits, climb, find_modes},
    standard_normal,
};

use super::{
    Family, Regression, RegressionPriors, Values,
    after::Margins,
    family::Location,
    groups::Effects,
    likelihood::{self, Likelihood},
    priors::{DEFAULT_WIDTH, Resolved, SlopePrior},
    robust::{self, Line},
};
use crate::{design::gram, softplus};

const ROWS_PER_COEFFICIENT: usize = 4;
const MANY_COEFFICIENTS: usize = 30;

/// One rotated, penalised coefficient of a smooth. Its likelihood is about exp(`pull` w − `information` w² / 2).
#[derive(Clone, Copy)]
struct Penalised {
    /// The place of its smooth's sd among the scales.
    scale: usize,
    information: f64,
    pull: f64,
}

impl Penalised {
    /// The coefficient, and its approximate posterior sd, given the smooth's sd.
    fn at<D: DualNum<Primitive = f64> + Copy>(&self, z: f64, sd: D) -> (D, D) {
        let variance = ((sd * sd).recip() + self.information).recip();
        let spread = variance.sqrt();
        (variance * self.pull + spread * z, spread)
    }
}

/// The log-density of a [`Regression`].
pub struct RegressionPosterior<'a> {
    model: &'a Regression,
    priors: Resolved,
    likelihood: Box<dyn Likelihood>,
    /// Those of η.
    centre: f64,
    unit: f64,
    /// The threshold from which the others are measured.
    anchor: usize,
    penalised: Vec<Penalised>,
    rotations: Vec<DMatrix<f64>>,
    /// The linear columns' share of each rotated column, which the sampled slopes absorb.
    absorbed: DMatrix<f64>,
    /// Where the slopes, the penalised coefficients and the scales lie among the coordinates.
    parts: [Range<usize>; 3],
    start: Vec<f64>,
    /// For Student-t errors, a fit near each mode that gross errors in the data could make.
    lines: Vec<Line>,
    /// The group effects, and a normal approximation to all the coordinates but the later effects'.
    grouped: Option<(Effects, Whitening)>,
    /// Whether the group effects are published, so that they fall under the convergence rule.
    pub publishes_effects: bool,
    /// Marginal effects, which are reported after the parameters.
    pub margins: Option<&'a Margins>,
}

impl<'a> RegressionPosterior<'a> {
    /// Prepares the coordinates.
    pub fn new(model: &'a Regression, priors: &RegressionPriors) -> Result<Self> {
        let ((centre, unit), outcome) = (model.centre_and_unit(), model.standardised().0);
        let mut columns = model.linear_columns();
        let (linear, priors) = (columns.ncols(), priors.resolve(model)?);
        let lines = if model.family == Family::Student {
            robust::lines(model, &columns, &outcome, &priors)?
        } else {
            Vec::new()
        };
        let (mut penalised, mut rotations, mut absorbed) = (Vec::new(), Vec::new(), DMatrix::zeros(linear, 0));
        for (index, smooth) in model.smooths.iter().enumerate() {
            let (fixed, basis) = (columns.columns(0, linear), smooth.basis.columns(1, smooth.basis.ncols() - 1));
            let shares =
                gram(&fixed.into()).cholesky().expect("the columns are independent").solve(&fixed.tr_mul(&basis));
            let rest = basis - fixed * &shares;
            let eigen = rest.tr_mul(&rest).symmetric_eigen();
            let scale = model.noise_count() + index;
            penalised.extend(eigen.eigenvalues.iter().map(|&size| Penalised {
                scale,
                information: size.max(0.0),
                pull: 0.0,
            }));
            columns.extend((rest * &eigen.eigenvectors).column_iter());
            absorbed.extend((shares * &eigen.eigenvectors).column_iter());
            rotations.push(eigen.eigenvectors);
        }

        let locations = model.location_count();
        let below = |level: usize| {
            (outcome.iter().filter(|&&y| y <= level as f64).count() as f64 + 0.5) / (outcome.len() as f64 + 1.0)
        };
        let anchor =
            (0..locations).min_by(|&a, &b| (below(a) - 0.5).abs().total_cmp(&(below(b) - 0.5).abs())).unwrap_or(0);
        let first_penalised = locations + linear - 1;
        let first_scale = first_penalised + penalised.len();
        let (likelihood, groups) = likelihood::new(model, &columns);
        let mut posterior = Self {
            model,
            likelihood,
            centre,
            unit,
            anchor,
            penalised,
            rotations,
            absorbed: absorbed.remove_row(0),
            parts: [
                locations..first_penalised,
                first_penalised..first_scale,
                first_scale..first_scale + priors.scales.len(),
            ],
            start: vec![0.0; first_scale + priors.scales.len()],
            lines,
            grouped: None,
            publishes_effects: false,
            margins: None,
            priors,
        };
        if !model.smooths.is_empty() {
            posterior.fit_penalised()?;
        }
        if !model.groups.is_empty() {
            posterior.add_groups(&groups)?;
        }
        Ok(posterior)
    }

    fn start_at(&self, line: &Line) -> Vec<f64> {
        let mut x = self.start.clone();
        x[..line.coefficients.len()].copy_from_slice(line.coefficients.as_slice());
        x[self.parts[2].start..][..2].copy_from_slice(&[line.sigma.ln(), (line.nu - 1.0).ln()]);
        x
    }

    /// The coefficients stay on the line, since a climb would take them up the spike. All else goes to its best value.
    fn shoulder(&self, line: &Line) -> Option<Whitening> {
        let (gram, count) = (line.shoulder.as_ref()?, line.coefficients.len());
        let scale = (self.model.response.outcome.len() as f64).sqrt().recip();
        let root = DMatrix::from_fn(self.dim(), self.dim(), |j, k| if j == k && k >= count { scale } else { 0.0 });
        let limits = Limits { iterations: 100, tolerance: 1e-3, reach: f64::INFINITY };
        let mut normal = climb(self, &Whitening { centre: self.start_at(line).into(), root }, limits).normal;
        let [sigma, nu] = [0, 1].map(|k| self.scale(normal.centre.as_slice(), k).0);
        // Fisher's information under Student-t errors. A prior bounds what no fitted row informs.
        let information = gram * ((nu + 1.0) / (nu + 3.0) / (sigma * sigma))
            + DMatrix::identity(count, count) * DEFAULT_WIDTH.powi(-2);
        normal.root.view_mut((0, 0), (count, count)).copy_from(&information.cholesky()?.inverse().cholesky()?.l());
        Some(normal)
    }

    /// Matches each penalised coefficient's approximate likelihood to the real one at the mode.
    fn fit_penalised(&mut self) -> Result<()> {
        const NUDGE: f64 = 1e-3;
        let mut starts = self.mode_starts();
        starts.resize(starts.len().max(1), self.start(&mut Random::seed_from_u64(0)));
        self.start = find_modes(self, &starts)?.swap_remove(0).normal.centre.data.into();
        let mut numbers = vec![0.0; self.dim() + 1];
        let (coefficients, own) = self.unpack(&self.start, &mut numbers);
        let gradient = |coefficients: &[f64]| {
            let mut gradient = vec![0.0; coefficients.len()];
            self.likelihood.evaluate(coefficients, own, &mut gradient, &mut vec![0.0; own.len()]);
            gradient
        };
        let (here, first) = (gradient(coefficients), 1 + self.parts[0].len());
        coefficients[0] += NUDGE;
        let per_row = ((here[0] - gradient(coefficients)[0]) / NUDGE / self.model.response.outcome.len() as f64).abs();
        for (k, term) in self.penalised.iter_mut().enumerate() {
            term.information *= per_row;
            term.pull = here[first + k] + term.information * coefficients[first + k];
        }
        self.start[self.parts[1].clone()].fill(0.0);
        Ok(())
    }

    /// Scale `k` in standardised units, and the unit in which it is reported.
    fn scale(&self, x: &[f64], k: usize) -> (f64, f64) {
        let bound = self.priors.scales[k].1;
        (bound + x[self.parts[2].start + k].exp(), if bound == 0.0 { self.unit } else { 1.0 })
    }

    /// Thresholds in order of distance from the anchor, each with its inner neighbour and the gap's sign.
    fn outwards(&self) -> impl DoubleEndedIterator<Item = (usize, usize, f64)> {
        (self.anchor + 1..self.parts[0].start)
            .map(|k| (k, k - 1, 1.0))
            .chain((0..self.anchor).rev().map(|k| (k, k + 1, -1.0)))
    }

    /// Writes the arguments of the likelihood to `numbers`.
    fn unpack<'n>(&self, x: &[f64], numbers: &'n mut [f64]) -> (&'n mut [f64], &'n mut [f64]) {
        let [slopes, penalised, _] = &self.parts;
        let (coefficients, own) = numbers.split_at_mut(1 + slopes.len() + penalised.len());
        coefficients[1..=slopes.len()].copy_from_slice(&x[slopes.clone()]);
        let mut sd = (usize::MAX, 0.0);
        for ((coefficient, term), &z) in
            coefficients[1 + slopes.len()..].iter_mut().zip(&self.penalised).zip(&x[penalised.clone()])
        {
            if sd.0 != term.scale {
                sd = (term.scale, self.scale(x, term.scale).0);
            }
            *coefficient = term.at(z, sd.1).0;
        }
        let count = match self.model.family.location() {
            Location::Intercept => {
                coefficients[0] = x[0];
                (0..self.model.noise_count()).for_each(|k| own[k] = self.scale(x, k).0);
                self.model.noise_count()
            }
            Location::Thresholds => {
                own[self.anchor] = x[self.anchor];
                self.outwards().for_each(|(k, inner, sign)| own[k] = own[inner] + sign * softplus(x[k]));
                slopes.start
            }
            Location::Hazards => {
                (0..slopes.start).for_each(|k| own[k] = x[k].exp());
                slopes.start
            }
        };
        (coefficients, &mut own[..count])
    }

    /// Slope `k` without what it has absorbed from the smooths, in the outcome's units.
    fn slope(&self, coefficients: &[f64], k: usize) -> f64 {
        let absorbed: f64 =
            self.absorbed.row(k).iter().zip(&coefficients[1 + self.parts[0].len()..]).map(|(share, w)| share * w).sum();
        (coefficients[1 + k] - absorbed) * self.unit
    }

    fn values_without_penalised(&self, x: &[f64], numbers: &mut [f64]) -> Values {
        let (coefficients, own) = self.unpack(x, numbers);
        Values {
            location: match self.model.family.location() {
                Location::Thresholds => own.into(),
                _ => x[..self.parts[0].start].iter().map(|x| self.centre + self.unit * x).collect(),
            },
            roots: self
                .grouped
                .iter()
                .flat_map(|own| own.0.roots(&x[self.parts[2].end..]))
                .map(|root| root * self.unit)
                .collect(),
            effects: Vec::new(),
            slopes: (0..self.parts[0].len()).map(|k| self.slope(coefficients, k)).collect(),
            penalised: Vec::new(),
            scales: (0..self.parts[2].len()).map(|k| self.scale(x, k)).map(|(scale, unit)| scale * unit).collect(),
        }
    }

    /// The parameters at the coordinates `x`.
    pub fn values(&self, x: &[f64]) -> Values {
        let effects = self.effects_at(&self.with_drawn_effects(x)).1.into_iter().map(|own| own * self.unit).collect();
        Values { effects, ..self.values_without_effects(x) }
    }

    fn values_without_effects(&self, x: &[f64]) -> Values {
        let mut numbers = vec![0.0; self.parts[2].end + 1];
        let values = self.values_without_penalised(x, &mut numbers);
        let mut rotated = numbers[1 + self.parts[0].len()..].iter().map(|w| w * self.unit);
        let penalised = self.rotations.iter().map(|rotation| {
            rotation * DVector::from_iterator(rotation.ncols(), rotated.by_ref().take(rotation.ncols()))
        });
        Values { penalised: penalised.collect(), ..values }
    }
}

impl LogDensity for RegressionPosterior<'_> {
    fn dim(&self) -> usize {
        self.grouped.as_ref().filter(|_| self.integrates_effects()).map_or(self.whole_dim(), |own| own.1.dim())
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        if x.len() < self.whole_dim() {
            let mut slopes = vec![0.0; self.whole_dim()];
            let value = self.log_density(&self.at_conditional_means(x), &mut slopes);
            gradient.copy_from_slice(&slopes[..x.len()]);
            return value;
        }
        let ([slopes, penalised, scales], priors) = (&self.parts, &self.priors);
        let mut scratch = vec![0.0; 2 * (scales.end + 1)];
        let (numbers, adjoints) = scratch.split_at_mut(scales.end + 1);
        let (coefficients, own) = self.unpack(x, numbers);
        let (by_coefficient, by_own) = adjoints.split_at_mut(coefficients.len());
        let mut total = match &self.grouped {
            None => self.likelihood.evaluate(coefficients, own, by_coefficient, by_own),
            Some((effects, _)) => self.with_effects(
                effects,
                [coefficients, own, &x[scales.end..]],
                [by_coefficient, by_own, &mut gradient[scales.end..]],
            ),
        };

        let location = self.model.family.location();
        if location == Location::Thresholds {
            for (threshold, by_threshold) in own.iter().zip(by_own.iter_mut()) {
                let (value, slope) = priors.location.with_slope(*threshold);
                (total, *by_threshold) = (total + value, *by_threshold + slope);
            }
            for (k, inner, sign) in self.outwards().rev() {
                let log_stretch = x[k] - (own[k] - own[inner]).abs();
                total += log_stretch;
                gradient[k] = (sign * by_own[k] - 1.0) * log_stretch.exp() + 1.0;
                by_own[inner] += by_own[k];
            }
            gradient[self.anchor] = by_own[self.anchor];
        } else {
            for k in 0..slopes.start {
                let (value, slope) = priors.location.with_slope(self.centre + self.unit * x[k]);
                let through_data = if location == Location::Hazards { by_own[k] * own[k] } else { by_coefficient[0] };
                (total, gradient[k]) = (total + value, through_data + slope * self.unit);
            }
        }

        let (by_slope, by_penalised) = by_coefficient[1..].split_at_mut(slopes.len());
        for (k, SlopePrior { prior, unit }) in priors.slopes.iter().enumerate() {
            let mut add = |k: usize, by_prior: f64| {
                by_slope[k] += by_prior;
                by_penalised
                    .iter_mut()
                    .zip(self.absorbed.row(k).iter())
                    .for_each(|(slope, share)| *slope -= by_prior * share);
            };
            if let Some(unit) = unit {
                let (value, slope) = prior.with_slope(self.slope(coefficients, k) / unit);
                total += value;
                add(k, slope * self.unit / unit);
            } else {
                // The design counts the intercept as its column 0.
                let design = &self.model.design;
                let (value, slope) = prior.with_slope(design.unscaled(k + 1, |j| self.slope(coefficients, j - 1)));
                total += value;
                design.unscaled_slopes(k + 1).for_each(|(j, weight)| add(j - 1, slope * self.unit * weight));
            }
        }
        gradient[slopes.clone()].copy_from_slice(by_slope);

        for (k, &(prior, bound)) in priors.scales.iter().enumerate() {
            let (scale, unit) = self.scale(x, k);
            let (value, slope) = prior.with_slope(scale * unit);
            let mut by_scale = slope * unit + if k < self.model.noise_count() { by_own[k] } else { 0.0 };
            // Each penalised coefficient is N(0, scale), and its standardisation has a Jacobian.
            let (sd, mut jacobian) = (Dual64::from_re(scale).derivative(), Dual64::from_re(1.0));
            for (j, term) in self.penalised.iter().enumerate().filter(|(_, term)| term.scale == k) {
                let (coefficient, spread) = term.at(x[penalised.start + j], sd);
                let log_prior = (coefficient / sd).powi(2) * -0.5;
                jacobian *= spread / sd;
                total += log_prior.re;
                by_scale += log_prior.eps + by_penalised[j] * coefficient.eps;
                gradient[penalised.start + j] = (by_penalised[j] - coefficient.re / (scale * scale)) * spread.re;
            }
            total += value + x[scales.start + k] + jacobian.re.ln();
            gradient[scales.start + k] = (by_scale + jacobian.eps / jacobian.re) * (scale - bound) + 1.0;
        }
        total
    }

    fn names(&self) -> Vec<String> {
        self.model.parameter_names().into_iter().chain(self.margins.iter().flat_map(|own| own.names.clone())).collect()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.model.report(&self.values_without_penalised(x, &mut vec![0.0; self.parts[2].end + 1]), reported);
        if let Some(margins) = self.margins {
            margins.report(&self.model.parameters(&self.values_without_effects(x)), reported);
        }
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        if let Some((_, leading)) = &self.grouped {
            let mut x = leading.draw(rng);
            x.resize_with(self.dim(), || standard_normal(rng));
            return x;
        }
        let reach = 1.0 / (self.dim() as f64).sqrt();
        self.start.iter().map(|centre| centre + rng.random_range(-reach..reach)).collect()
    }

    fn mode_starts(&self) -> Vec<Vec<f64>> {
        // With smooths, `start` is a mode already.
        let known = (!self.lines.is_empty() && !self.penalised.is_empty()).then(|| self.start.clone());
        known.into_iter().chain(self.lines.iter().map(|line| self.start_at(line))).collect()
    }

    /// With few rows for each coefficient, the mode has far too small a `sigma`.
    fn knows_its_modes(&self) -> bool {
        self.model.response.outcome.len() > ROWS_PER_COEFFICIENT * self.parts[0].len()
            || self.parts[0].len() < MANY_COEFFICIENTS
    }

    fn typical_scales(&self) -> Option<Vec<usize>> {
        let (effects, _) = self.grouped.as_ref()?;
        Some(self.parts[2].clone().chain(effects.log_sds().map(|k| self.parts[2].end + k)).collect())
    }

    fn shoulders(&self) -> Vec<Whitening> {
        self.lines.iter().filter_map(|line| self.shoulder(line)).collect()
    }

    /// Each smooth along its grid, and then any group effects.
    fn each_derived(&self, draws: &[&[f64]], visit: &mut dyn FnMut(String, &[f64])) {
        let groups = if self.publishes_effects { &self.model.groups[..] } else { &[] };
        if self.model.smooths.is_empty() && groups.is_empty() {
            return;
        }
        let values: Vec<Values> = draws.iter().map(|x| self.values(x)).collect();
        for (index, smooth) in self.model.smooths.iter().enumerate() {
            let coefficients: Vec<_> =
                values.iter().map(|values| self.model.smooth_coefficients(values, index)).collect();
            let (coefficients, grid) = (DMatrix::from_columns(&coefficients).transpose(), smooth.grid());
            for (x, basis) in grid.iter().zip(smooth.basis_at(&grid).row_iter()) {
                visit(format!("{} at {x:.4}", smooth.name), (&coefficients * basis.transpose()).as_slice());
            }
        }
        for (index, term) in groups.iter().enumerate() {
            let effects: Vec<_> = values.iter().map(|values| term.unscale(&values.effects[index])).collect();
            for (k, (level, column)) in term.levels.iter().cartesian_product(&term.columns).enumerate() {
                visit(format!("{column} of {}[{level}]", term.name), &effects.iter().map(|own| own[k]).collect_vec());
            }
        }
    }

    fn cost(&self) -> usize {
        4 * self.likelihood.size()
    }
}
