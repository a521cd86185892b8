//! Normal errors: least squares, and REML with Satterthwaite's degrees of freedom as in lmerTest (Kuznetsova, Brockhoff
//! and Christensen, 2017).

use anyhow::{Context, Result};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_sampler::Whitening;

use super::{
    Layout, Solution,
    newton::{inverse, maximise_values},
    system::System,
};
use crate::regression::{Values, groups::condense};

/// Where a slope between groups differs from that within them, REML has a second maximum. So a search begins from each
/// peak along these ratios of the groups' sds to sigma.
const RELATIVE_SDS: [f64; 8] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 20.0, 100.0];
/// The span of the differences that show how a variance depends on θ.
const DIFFERENCE: f64 = 1e-4;
const NO_NOISE: &str = "the predictors determine the outcome exactly";

/// The columns, and then the outcome.
fn columns_and_outcome(layout: Layout) -> DMatrix<f64> {
    let mut both = layout
        .model
        .design
        .matrix
        .columns(1 - layout.locations, layout.linear())
        .resize_horizontally(layout.linear() + 1, 0.0);
    both.column_mut(layout.linear()).copy_from_slice(&layout.model.standardised().0);
    both
}

/// Generalised least squares, from the lower triangular root of the sums of products of the columns and the outcome.
struct Gls {
    root: DMatrix<f64>,
    /// The rows less the coefficients.
    freedom: f64,
}

impl Gls {
    fn count(&self) -> usize {
        self.root.nrows() - 1
    }

    fn variance(&self) -> f64 {
        self.root[(self.count(), self.count())].powi(2) / self.freedom
    }

    /// The log of the restricted likelihood at the best sigma, but for the determinant of the system.
    fn restricted(&self) -> f64 {
        -(0..self.count()).map(|k| self.root[(k, k)].ln()).sum::<f64>() - self.freedom * self.variance().ln() / 2.0
    }

    /// The coefficients, with the log of sigma after them, and their covariance.
    fn estimates(&self) -> (DVector<f64>, DMatrix<f64>) {
        let count = self.count();
        let inverse =
            self.root.view((0, 0), (count, count)).solve_lower_triangular_unchecked(&DMatrix::identity(count, count));
        let coefficients = inverse.tr_mul(&self.root.row(count).columns(0, count).transpose());
        (coefficients.push(self.variance().ln() / 2.0), inverse.tr_mul(&inverse) * self.variance())
    }
}

/// What the degrees of freedom of any contrast follow from.
pub(super) struct Satterthwaite {
    residual: f64,
    /// The derivatives of the coefficients' covariance by θ, and the covariance of θ.
    slopes: Vec<DMatrix<f64>>,
    of_theta: DMatrix<f64>,
}

impl Satterthwaite {
    /// For a contrast of the standardised coefficients, which has this `variance`.
    pub fn of(&self, contrast: &DVector<f64>, variance: f64) -> f64 {
        // Given θ, the log of sigma² has the variance 2 / residual. The rest comes through θ.
        let slopes = DVector::from_iterator(
            self.slopes.len(),
            self.slopes.iter().map(|own| contrast.dot(&(own * contrast)) / variance),
        );
        self.residual / (1.0 + self.residual * slopes.dot(&(&self.of_theta * &slopes)) / 2.0)
    }

    fn added_to(self, solution: Solution, layout: Layout) -> Solution {
        let unscaling = layout.unscaling();
        let of_row = |(row, error): (usize, &f64)| self.of(&unscaling.row(row).transpose(), error * error);
        let degrees_of_freedom = solution.std_errors.iter().enumerate().map(of_row).collect();
        Solution { degrees_of_freedom, satterthwaite: Some(self), ..solution }
    }
}

pub(super) fn least_squares(layout: Layout) -> Result<Solution> {
    let both = columns_and_outcome(layout);
    let freedom = (both.nrows() - layout.linear()) as f64;
    let (x, covariance) = Gls { root: both.qr().unpack_r().transpose(), freedom }.estimates();
    let solution = layout.solution("least squares", layout.values(x.as_slice()), &covariance);
    Ok(Satterthwaite { residual: freedom, slopes: Vec::new(), of_theta: DMatrix::zeros(0, 0) }
        .added_to(solution, layout))
}

struct Profile<'a> {
    system: System<'a>,
    both: DMatrix<f64>,
    products: DMatrix<f64>,
    ones: Vec<f64>,
    freedom: f64,
}

impl Profile<'_> {
    /// The fit at θ, the log of the system's determinant, and the effects v that fit each column and the outcome.
    fn at(&mut self, theta: &[f64]) -> Option<(Gls, f64, DMatrix<f64>)> {
        self.system.set_theta(theta);
        let (log_determinant, rows) = (self.system.factorise(&self.ones), self.both.nrows());
        let sides = DMatrix::from_columns(
            &self.both.as_slice().chunks(rows).map(|own| self.system.transposed(own)).collect_vec(),
        );
        let mut solved = sides.clone();
        self.system.solve(solved.as_mut_slice());
        let root = (&self.products - sides.transpose() * &solved).cholesky()?.unpack();
        Some((Gls { root, freedom: self.freedom }, log_determinant, solved))
    }
}

pub(super) fn reml(layout: Layout) -> Result<Solution> {
    let (both, groups) = condense(&columns_and_outcome(layout), &layout.model.groups);
    let freedom = (layout.model.rows.len() - layout.linear()) as f64;
    let system = System::new(&groups, &(0..both.nrows()).map(Some).collect_vec(), both.ncols())?;
    let ladder = RELATIVE_SDS.map(|sd| DVector::from_vec(system.start(sd)));
    let sds = groups
        .iter()
        .flat_map(|own| std::iter::repeat_n((own.levels.len() as f64).powf(-0.5), own.width() * (own.width() + 1) / 2));
    let root = DMatrix::from_diagonal(&DVector::from_iterator(ladder[0].len(), sds));
    let mut profile =
        Profile { system, products: both.transpose() * &both, ones: vec![1.0; both.nrows()], both, freedom };
    let mut restricted = |theta: &[f64]| {
        profile.at(theta).map_or(f64::NAN, |(fit, log_determinant, _)| fit.restricted() - log_determinant / 2.0)
    };
    let heights = ladder.each_ref().map(|theta| restricted(theta.as_slice()).max(f64::MIN));
    let is_peak = |&k: &usize| heights[k.saturating_sub(1)..].iter().take(2 + k.min(1)).all(|&own| own <= heights[k]);
    let from = |k: usize| Whitening { centre: ladder[k].clone(), root: &root * RELATIVE_SDS[k].max(1.0) };
    let found = (0..ladder.len()).filter(is_peak).map(|k| maximise_values(&mut restricted, &from(k)));
    let found =
        found.filter(|own| own.value.is_finite()).max_by(|a, b| a.value.total_cmp(&b.value)).context(NO_NOISE)?;

    let mut covariance_at = |k: usize, step: f64| {
        let mut theta = found.x.clone();
        theta[k] += step;
        anyhow::Ok(profile.at(theta.as_slice()).context(NO_NOISE)?.0.estimates().1)
    };
    let slope =
        |k: usize| anyhow::Ok((covariance_at(k, DIFFERENCE)? - covariance_at(k, -DIFFERENCE)?) / (2.0 * DIFFERENCE));
    let slopes = (0..found.x.len()).map(slope).try_collect()?;

    let (fit, _, solved) = profile.at(found.x.as_slice()).context(NO_NOISE)?;
    let (x, covariance) = fit.estimates();
    let (values, v) = (layout.values(x.as_slice()), solved * (-x.rows(0, fit.count())).push(1.0));
    let relative = profile.system.roots(found.x.as_slice());
    let effects = profile.system.effects(&relative, (v * layout.standard.1).as_slice());
    let values = Values { roots: relative.iter().map(|root| root * values.scales[0]).collect(), effects, ..values };
    let solution = Solution { has_converged: found.has_converged, ..layout.solution("REML", values, &covariance) };
    Ok(Satterthwaite { residual: freedom, slopes, of_theta: inverse(&found.information) }.added_to(solution, layout))
}
