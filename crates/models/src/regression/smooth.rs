//! Thin-plate regression splines (Wood, 2003), in the mixed-model form that brms uses.
//!
//! The prior on a smooth depends on the basis and its scaling, so these follow mgcv step by step.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;
use simnuts_store::require;
use simnuts_study::Random;

use crate::draw;

/// As in mgcv, more distinct values than this are thinned.
const MAX_KNOTS: usize = 2000;

/// A smooth function of one column.
#[derive(Clone, Debug)]
pub struct Smooth {
    /// `s(x)`.
    pub name: String,
    /// For each row, the linear part with sd 1, then the columns whose coefficients are N(0, sd).
    pub basis: DMatrix<f64>,
    /// The sd of the linear part in brms's scaling, on whose coefficient a user's prior acts.
    pub linear_sd: f64,
    /// The smallest and largest x.
    pub range: (f64, f64),
    raw: RawBasis,
    /// From the raw basis to `basis`.
    mixing: DMatrix<f64>,
}

/// The wiggly functions, then 1 and x.
#[derive(Clone, Debug)]
struct RawBasis {
    centre: f64,
    scale: f64,
    knots: Vec<f64>,
    weights: DMatrix<f64>,
}

fn kernel(rows: &[f64], knots: &[f64]) -> DMatrix<f64> {
    DMatrix::from_fn(rows.len(), knots.len(), |j, k| (rows[j] - knots[k]).abs().powi(3) / 12.0)
}

impl RawBasis {
    fn at(&self, values: &[f64]) -> DMatrix<f64> {
        let wiggly = self.weights.ncols();
        let mut raw = DMatrix::from_element(values.len(), wiggly + 2, 1.0);
        for (values, first) in values.chunks(256).zip((0..).step_by(256)) {
            let x = values.iter().map(|value| (value - self.centre) / self.scale).collect_vec();
            raw.view_mut((first, 0), (x.len(), wiggly)).copy_from(&(kernel(&x, &self.knots) * &self.weights));
            raw.view_mut((first, wiggly + 1), (x.len(), 1)).copy_from_slice(&x);
        }
        raw
    }
}

/// The `count` eigenpairs largest in magnitude, by descending signed value. The eigenvalues fall
/// as the fourth power of their rank, so a few rounds of subspace iteration are enough.
fn leading_eigenpairs(matrix: &DMatrix<f64>, count: usize) -> (DVector<f64>, DMatrix<f64>) {
    let mut rng = Random::seed_from_u64(0);
    let mut subspace =
        DMatrix::from_fn(matrix.nrows(), matrix.nrows().min(2 * count + 10), |_, _| draw::normal(&mut rng));
    for _ in 0..7 {
        subspace = (matrix * subspace).qr().q();
    }
    let eigen = (subspace.transpose() * (matrix * &subspace)).symmetric_eigen();
    let values = &eigen.eigenvalues;
    let largest = (0..values.len()).sorted_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs())).take(count);
    let order = largest.sorted_by(|&a, &b| values[b].total_cmp(&values[a])).collect_vec();
    (values.select_rows(&order), subspace * eigen.eigenvectors.select_columns(&order))
}

/// The full orthogonal factor of a Householder QR decomposition.
fn full_q(matrix: DMatrix<f64>) -> DMatrix<f64> {
    let mut transposed = DMatrix::identity(matrix.nrows(), matrix.nrows());
    matrix.qr().q_tr_mul(&mut transposed);
    transposed.transpose()
}

impl Smooth {
    /// A basis of `size` functions, less one for summing to zero.
    pub fn new(column: &str, values: &[f64], size: usize) -> Result<Self> {
        let distinct = values.iter().copied().sorted_by(f64::total_cmp).dedup().collect_vec();
        require!(
            distinct.len() >= size,
            "s({column}) has k = {size}, but the column has only {} distinct values",
            distinct.len()
        );
        let range = (distinct[0], distinct[distinct.len() - 1]);
        let (centre, scale) = (values.iter().sum::<f64>() / values.len() as f64, range.1 - range.0);
        let count = distinct.len().min(MAX_KNOTS);
        let knots =
            (0..count).map(|k| (distinct[k * (distinct.len() - 1) / (count - 1)] - centre) / scale).collect_vec();

        // Keep the leading eigenvectors, within the space that is orthogonal to straight lines.
        let (eigenvalues, eigenvectors) = leading_eigenpairs(&kernel(&knots, &knots), size);
        let lines = eigenvectors.tr_mul(&DMatrix::from_fn(count, 2, |k, power| knots[k].powi(power as i32)));
        let q = full_q(DMatrix::from_fn(size, 2, |j, k| lines[(size - 1 - j, k)]));
        let null = DMatrix::from_fn(size, size - 2, |j, k| q[(size - 1 - j, size - 1 - k)]);
        let penalty = (null.transpose() * DMatrix::from_diagonal(&eigenvalues) * &null).resize(size, size, 0.0);
        let raw = RawBasis { centre, scale, knots, weights: eigenvectors * null };

        // Scale the columns and the penalty, then make the smooth sum to zero.
        let columns = raw.at(values);
        let rows = values.len() as f64;
        let scaling = DMatrix::from_diagonal(&DVector::from_fn(size, |k, _| rows.sqrt() / columns.column(k).norm()));
        let (scaled, penalty) = (&columns * &scaling, &scaling * penalty * &scaling);
        let penalty = &penalty * (scaled.abs().column_sum().max().powi(2) / penalty.abs().row_sum().max());
        let centring =
            full_q(DMatrix::from_column_slice(size, 1, scaled.row_mean().as_slice())).columns(1, size - 1).into_owned();
        let eigen = (centring.transpose() * penalty * &centring).symmetric_eigen();
        let order =
            (0..size - 1).sorted_by(|&a, &b| eigen.eigenvalues[a].total_cmp(&eigen.eigenvalues[b])).collect_vec();
        let mut mixing = scaling * centring * eigen.eigenvectors.select_columns(&order);
        for k in 1..size - 1 {
            mixing.column_mut(k).unscale_mut(eigen.eigenvalues[order[k]].sqrt());
        }
        let linear_norm = (&columns * mixing.column(0)).norm();
        mixing.column_mut(0).scale_mut((rows - 1.0).sqrt() / linear_norm);
        let basis = columns * &mixing;
        let linear_sd = basis.columns(1, size - 2).norm() / ((size - 2) as f64 * (rows - 1.0)).sqrt();
        require!(
            linear_sd.is_finite(),
            "the values of `{column}` are too unevenly spread for k = {size}; try a smaller k or log({column})"
        );
        Ok(Self { name: format!("s({column})"), basis, linear_sd, range, raw, mixing })
    }

    /// The basis at other values of x.
    pub fn basis_at(&self, values: &[f64]) -> DMatrix<f64> {
        self.raw.at(values) * &self.mixing
    }
}
