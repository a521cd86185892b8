//! The covariance of one term's effects: its coordinates and its prior.
//!
//! The coordinates are the logs of the sds, and then the inverse tanh of each partial correlation, row by row. Under an
//! LKJ prior those correlations are independent, with beta distributions (Lewandowski, Kurowicka and Joe, 2009).

use nalgebra::DMatrix;
use num_dual::Dual64;
use simnuts_analysis::Random;

use super::Grouped;
use crate::{Number, draw, prior::Prior};

/// Half the outcome's sd, or an odds ratio of 1.6, is a usual size for group effects.
const FIRST_SD: f64 = 0.5;

#[derive(Clone, Debug)]
pub(in crate::regression) struct Covariance {
    pub sd: Prior,
    /// Of the LKJ prior.
    pub shape: f64,
    /// That of the outcome.
    unit: f64,
    /// With that, what turns each sd into the one that the prior is for.
    units: Vec<f64>,
    /// From the effects that the coordinates describe to those on the standardised columns.
    mixing: DMatrix<f64>,
}

impl Covariance {
    /// `are_set` says whether the user has set the prior of the sds, and that of the correlations. Either is then for
    /// the columns as they are. By default both are for the centred columns, so that no origin matters.
    pub fn new(term: &Grouped, sd: Prior, shape: f64, unit: f64, are_set: [bool; 2]) -> Self {
        let (identity, per_unit) = (DMatrix::identity(term.width(), term.width()), term.unscaling.diagonal());
        let uncentring = term.unscaling.solve_upper_triangular_unchecked(&DMatrix::from_diagonal(&per_unit));
        let units = per_unit.iter().map(|own| if are_set[0] { *own } else { 1.0 }).collect();
        Self { sd, shape, unit, units, mixing: if are_set.contains(&true) { uncentring } else { identity } }
    }

    pub fn width(&self) -> usize {
        self.units.len()
    }

    pub fn dim(&self) -> usize {
        self.width() * (self.width() + 1) / 2
    }

    pub fn start(&self) -> impl Iterator<Item = f64> {
        (0..self.dim()).map(|k| if k < self.width() { FIRST_SD.ln() } else { 0.0 })
    }

    /// The parameter of the symmetric beta distribution of a partial correlation in this `column`.
    fn concentration(&self, column: usize) -> f64 {
        self.shape + (self.width() - 2 - column) as f64 / 2.0
    }

    /// Visits each entry of the Cholesky factor, and returns the log of the prior with its Jacobian.
    fn walk<D: Number>(&self, coordinate: impl Fn(usize) -> D, mut visit: impl FnMut(usize, usize, D)) -> D {
        let (mut total, mut next) = (D::zero(), self.width()..);
        for (row, &unit) in self.units.iter().enumerate() {
            let mut rest = coordinate(row).exp();
            total += self.sd.log_density(rest * (self.unit * unit)) + coordinate(row);
            for (column, k) in (0..row).zip(&mut next) {
                let cosh = coordinate(k).cosh();
                visit(row, column, rest * coordinate(k).tanh());
                (rest, total) = (rest / cosh, total - cosh.ln() * (2.0 * self.concentration(column)));
            }
            visit(row, row, rest);
        }
        total
    }

    /// A square root of the covariance of the effects on the standardised columns, for a standardised outcome.
    pub fn root(&self, x: &[f64]) -> DMatrix<f64> {
        let mut root = DMatrix::zeros(self.width(), self.width());
        self.walk(|k| x[k], |row, column, entry| root.column_mut(column).axpy(entry, &self.mixing.column(row), 1.0));
        root
    }

    /// The log of the prior. Writes the gradient of that, and of whatever has the derivatives `by_root`.
    pub fn pull_back(&self, x: &[f64], by_root: &DMatrix<f64>, gradient: &mut [f64]) -> f64 {
        let mut value = 0.0;
        for (along, slope) in gradient.iter_mut().enumerate() {
            *slope = 0.0;
            let add =
                |row, column, entry: Dual64| *slope += entry.eps * self.mixing.column(row).dot(&by_root.column(column));
            let prior = self.walk(|k| Dual64::new(x[k], f64::from(k == along)), add);
            (value, *slope) = (prior.re, *slope + prior.eps);
        }
        value
    }

    /// A root from the prior, in the outcome's own unit, and the same to the last bit on every processor.
    pub fn draw(&self, rng: &mut Random) -> DMatrix<f64> {
        let mut root = DMatrix::zeros(self.width(), self.width());
        for (row, per_unit) in self.units.iter().enumerate() {
            let mut rest = self.sd.draw_above(0.0, rng) / per_unit;
            for column in 0..=row {
                let sides = (column < row).then(|| [(); 2].map(|()| draw::gamma(self.concentration(column), rng)));
                let partial = sides.map_or(1.0, |[up, down]| (up - down) / (up + down));
                root.column_mut(column).axpy(rest * partial, &self.mixing.column(row), 1.0);
                rest *= (1.0 - partial * partial).sqrt();
            }
        }
        root
    }
}
