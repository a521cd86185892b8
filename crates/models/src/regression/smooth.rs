//! Thin-plate regression splines (Wood, 2003), in the mixed-model form that brms uses.
//!
//! The prior on a smooth depends on the basis and its scaling, so these follow mgcv step by step.
//! Calibration simulates data from it, so it must be the same to the last bit on every processor.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;
use simnuts_analysis::Random;
use simnuts_store::{InputError, bad_input, require};

use crate::{
    draw,
    formula::{Formula, SmoothTerm},
    variable::Variable,
};

/// As in mgcv, more distinct values than this are thinned.
const MAX_KNOTS: usize = 2000;
const MAX_LEVELS: usize = 20;
/// The points at which a smooth is published.
const GRID_POINTS: usize = 100;

/// A smooth function of one column.
#[derive(Clone, Debug)]
pub struct Smooth {
    /// `s(x)`, or `s(x):g[level]`.
    pub name: String,
    /// For each row, the linear part with sd 1, then the columns whose coefficients are N(0, sd).
    pub basis: DMatrix<f64>,
    /// The sd of the linear part in brms's scaling, on whose coefficient a user's prior acts.
    pub linear_sd: f64,
    /// The formula's input along which it runs, and any other whose level it is for.
    pub(super) input: usize,
    pub(super) by: Option<(usize, usize)>,
    /// The smallest and largest x.
    range: (f64, f64),
    raw: RawBasis,
    /// From the raw basis to `basis`.
    mixing: DMatrix<f64>,
}

/// The penalised functions, then 1 and x.
#[derive(Clone, Debug)]
struct RawBasis {
    centre: f64,
    scale: f64,
    knots: Vec<f64>,
    weights: DMatrix<f64>,
}

/// A matrix product, a column at a time. nalgebra's own uses fused multiply-adds where the processor has them.
fn product(left: &DMatrix<f64>, right: &DMatrix<f64>) -> DMatrix<f64> {
    let mut product = DMatrix::zeros(left.nrows(), right.ncols());
    product.column_iter_mut().zip(right.column_iter()).for_each(|(mut own, column)| own.gemv(1.0, left, &column, 0.0));
    product
}

/// Σₖ |x − knotₖ|³ / 12 × weightₖ at each x, for each column of `weights`.
///
/// Between two of the ascending knots that is a cubic in x, so running sums give it without a pass over the knots.
fn kernel_times(x: &[f64], knots: &[f64], weights: &DMatrix<f64>) -> DMatrix<f64> {
    let stretches = x.iter().map(|&x| knots.partition_point(|&knot| knot < x)).collect_vec();
    let mut sums = DMatrix::zeros(x.len(), weights.ncols());
    for (mut column, weights) in sums.column_iter_mut().zip(weights.column_iter()) {
        // Σ weight × knot^power over the knots below each stretch.
        let mut below = vec![[0.0; 4]];
        for (k, (&knot, &weight)) in knots.iter().zip(&weights).enumerate() {
            let powers = [1.0, knot, knot * knot, knot * knot * knot];
            below.push(std::array::from_fn(|power| below[k][power] + weight * powers[power]));
        }
        for ((sum, &x), &stretch) in column.iter_mut().zip(x).zip(&stretches) {
            let [a, b, c, d] = std::array::from_fn(|power| 2.0 * below[stretch][power] - below[knots.len()][power]);
            *sum = (((a * x - 3.0 * b) * x + 3.0 * c) * x - d) / 12.0;
        }
    }
    sums
}

impl RawBasis {
    fn at(&self, values: &[f64]) -> DMatrix<f64> {
        let (x, penalised) =
            (values.iter().map(|value| (value - self.centre) / self.scale).collect_vec(), self.weights.ncols());
        let mut raw = kernel_times(&x, &self.knots, &self.weights).resize_horizontally(penalised + 2, 1.0);
        raw.column_mut(penalised + 1).copy_from_slice(&x);
        raw
    }
}

/// The kernel's `count` eigenpairs largest in magnitude, by descending signed value. The eigenvalues
/// fall as the fourth power of their rank, so a few rounds of subspace iteration are enough.
fn leading_eigenpairs(knots: &[f64], count: usize) -> (DVector<f64>, DMatrix<f64>) {
    let mut rng = Random::seed_from_u64(0);
    let mut subspace = DMatrix::from_fn(knots.len(), knots.len().min(2 * count + 10), |_, _| draw::normal(&mut rng));
    for _ in 0..7 {
        subspace = kernel_times(knots, knots, &subspace).qr().q();
    }
    let eigen = subspace.tr_mul(&kernel_times(knots, knots, &subspace)).symmetric_eigen();
    let values = &eigen.eigenvalues;
    let largest = (0..values.len()).sorted_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs())).take(count);
    let order = largest.sorted_by(|&a, &b| values[b].total_cmp(&values[a])).collect_vec();
    (values.select_rows(&order), product(&subspace, &eigen.eigenvectors.select_columns(&order)))
}

/// The full orthogonal factor of a Householder QR decomposition.
fn full_q(matrix: DMatrix<f64>) -> DMatrix<f64> {
    let mut transposed = DMatrix::identity(matrix.nrows(), matrix.nrows());
    matrix.qr().q_tr_mul(&mut transposed);
    transposed.transpose()
}

impl Smooth {
    /// A term's smooth or, with `by`, one on the rows of each level.
    pub(super) fn of_term(term: &SmoothTerm, formula: &Formula, variables: &[Variable]) -> Result<Vec<Self>> {
        let name = formula.inputs[term.input].name();
        let Variable::Number(values) = &variables[term.input] else {
            bad_input!("s({name}) needs a column of numbers")
        };
        let Some(by) = term.by else {
            return Ok(vec![Self { input: term.input, ..Self::new(&name, values, term.size)? }]);
        };
        let (category, by) = (&variables[by], formula.inputs[by].name());
        let Variable::Category { levels, codes } = category else {
            bad_input!("a smooth by a column of numbers is not supported; write by = factor({by})")
        };
        require!(
            levels.len() <= MAX_LEVELS,
            "s({name}) would have {} curves, and the limit is {MAX_LEVELS}",
            levels.len()
        );
        let of_level = |(code, level): (usize, &String)| {
            let rows = codes.iter().positions(|own| *own == Some(code)).collect_vec();
            let own = Self::new(&name, &rows.iter().map(|&row| values[row]).collect_vec(), term.size);
            let own = own.map_err(|error| InputError(format!("where `{by}` is `{level}`, {error}")))?;
            let mut basis = DMatrix::zeros(values.len(), own.basis.ncols());
            rows.iter().zip(own.basis.row_iter()).for_each(|(&row, part)| basis.set_row(row, &part));
            Ok(Self {
                name: format!("{}:{by}[{level}]", own.name),
                basis,
                input: term.input,
                by: term.by.map(|by| (by, code)),
                ..own
            })
        };
        levels.iter().enumerate().map(of_level).collect()
    }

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
        let (eigenvalues, eigenvectors) = leading_eigenpairs(&knots, size);
        let lines = eigenvectors.tr_mul(&DMatrix::from_fn(count, 2, |k, power| [1.0, knots[k]][power]));
        let q = full_q(DMatrix::from_fn(size, 2, |j, k| lines[(size - 1 - j, k)]));
        let null = DMatrix::from_fn(size, size - 2, |j, k| q[(size - 1 - j, size - 1 - k)]);
        let penalty = null.tr_mul(&product(&DMatrix::from_diagonal(&eigenvalues), &null)).resize(size, size, 0.0);
        let raw = RawBasis { centre, scale, knots, weights: product(&eigenvectors, &null) };

        // Scale the columns and the penalty, then make the smooth sum to zero.
        let columns = raw.at(values);
        let rows = values.len() as f64;
        let scaling = DMatrix::from_diagonal(&DVector::from_fn(size, |k, _| rows.sqrt() / columns.column(k).norm()));
        let (scaled, penalty) = (product(&columns, &scaling), scaling.tr_mul(&product(&penalty, &scaling)));
        let penalty = &penalty * (scaled.abs().column_sum().max().powi(2) / penalty.abs().row_sum().max());
        let centring =
            full_q(DMatrix::from_column_slice(size, 1, scaled.row_mean().as_slice())).columns(1, size - 1).into_owned();
        let eigen = centring.tr_mul(&product(&penalty, &centring)).symmetric_eigen();
        let order =
            (0..size - 1).sorted_by(|&a, &b| eigen.eigenvalues[a].total_cmp(&eigen.eigenvalues[b])).collect_vec();
        let mut mixing = product(&product(&scaling, &centring), &eigen.eigenvectors.select_columns(&order));
        for k in 1..size - 1 {
            mixing.column_mut(k).unscale_mut(eigen.eigenvalues[order[k]].sqrt());
        }
        let linear_norm = (&columns * mixing.column(0)).norm();
        mixing.column_mut(0).scale_mut((rows - 1.0).sqrt() / linear_norm);
        let basis = product(&columns, &mixing);
        // mgcv gives the linear part the mean size of the other columns while it makes the penalty diagonal. With
        // one such column the penalty is diagonal already, and the linear part stays as it was.
        let size_of_linear =
            if size == 3 { linear_norm } else { basis.columns(1, size - 2).norm() / ((size - 2) as f64).sqrt() };
        let linear_sd = size_of_linear / (rows - 1.0).sqrt();
        require!(
            basis.norm().is_finite(),
            "the values of `{column}` are too unevenly spread for k = {size}; try a smaller k or log({column})"
        );
        Ok(Self { name: format!("s({column})"), basis, linear_sd, input: 0, by: None, range, raw, mixing })
    }

    /// The evenly spaced values of x at which it is published.
    pub fn grid(&self) -> Vec<f64> {
        let (low, high) = self.range;
        (0..GRID_POINTS).map(|k| low + (high - low) * k as f64 / (GRID_POINTS - 1) as f64).collect()
    }

    /// Each basis function is the natural cubic spline through its values at these points.
    pub fn knots(&self) -> Vec<f64> {
        self.raw.knots.iter().map(|knot| self.raw.centre + self.raw.scale * knot).collect()
    }

    /// Makes its only basis function the natural cubic spline through some points, whose x ascend.
    pub(super) fn pass_through(&mut self, x: &[f64], y: &[f64]) {
        let (count, centre, scale) = (x.len(), x[0], x[x.len() - 1] - x[0]);
        let knots = x.iter().map(|x| (x - centre) / scale).collect_vec();
        self.raw = RawBasis { centre, scale, knots, weights: DMatrix::identity(count, count) };
        // The weights are orthogonal to straight lines.
        let mut system = self.raw.at(x).resize_vertically(count + 2, 0.0);
        let lines = system.view((0, count), (count, 2)).transpose();
        system.view_mut((count, 0), (2, count)).copy_from(&lines);
        self.mixing = DMatrix::from_column_slice(count, 1, y).resize_vertically(count + 2, 0.0);
        system.lu().solve_mut(&mut self.mixing);
    }

    /// The basis at other values of x.
    pub fn basis_at(&self, values: &[f64]) -> DMatrix<f64> {
        product(&self.raw.at(values), &self.mixing)
    }
}
