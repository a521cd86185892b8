//! A third-order expansion of the log-density, whose gradient is nearly free.
//!
//! A trajectory may follow any force that depends on position alone, as long as the exact
//! log-density decides on acceptance. A draw then costs one value and no gradient.

use itertools::izip;
use nalgebra::{DMatrix, DVector};

/// The gradient in whitened coordinates as a quadratic polynomial.
#[derive(Clone, Debug)]
pub(crate) struct Cubic {
    /// A row for each component. Columns: the constant, each zᵢ, and each zᵢzⱼ with j ≤ i.
    coefficients: DMatrix<f64>,
}

impl Cubic {
    /// Measures the expansion around zero, from about dim²/4 gradients at points with few coordinates that are not zero.
    pub fn measure(dim: usize, mut gradient_at: impl FnMut(&[(usize, f64)]) -> DVector<f64>) -> Self {
        const SPAN: f64 = 0.25;
        let centre = gradient_at(&[]);
        let ahead: Vec<_> = (0..dim).map(|i| gradient_at(&[(i, SPAN)])).collect();
        let behind: Vec<_> = (0..dim).map(|i| gradient_at(&[(i, -SPAN)])).collect();
        // Two of any three indices lie in the same half, so by symmetry those pairs are enough.
        let same_half = |i: usize, j: usize| (2 * i < dim) == (2 * j < dim);
        let mut bends = vec![DVector::zeros(0); dim * dim];
        for i in 0..dim {
            bends[i * dim + i] = &ahead[i] + &behind[i] - 2.0 * &centre;
            for j in (0..i).filter(|&j| same_half(i, j)) {
                bends[i * dim + j] = gradient_at(&[(i, SPAN), (j, SPAN)]) - &ahead[i] - &ahead[j] + &centre;
            }
        }
        let third_derivative = |i: usize, j: usize, k: usize| {
            let orders = [(i, j, k), (i, k, j), (j, k, i)].into_iter();
            let (a, b, c) =
                orders.filter(|&(a, b, _)| same_half(a, b)).min_by_key(|&(a, b, _)| a != b).expect("two halves");
            bends[a.max(b) * dim + a.min(b)][c] / (SPAN * SPAN)
        };
        let hessian =
            DMatrix::from_fn(dim, dim, |k, i| (ahead[i][k] - behind[i][k] + ahead[k][i] - behind[k][i]) / (4.0 * SPAN));
        let mut columns = vec![centre.clone()];
        columns.extend(hessian.column_iter().map(|column| column.into_owned()));
        for i in 0..dim {
            for j in 0..=i {
                let share = if i == j { 0.5 } else { 1.0 };
                columns.push(DVector::from_fn(dim, |k, _| share * third_derivative(i, j, k)));
            }
        }
        Self { coefficients: DMatrix::from_columns(&columns) }
    }

    /// Writes the gradient at `z`, and returns the value less that at zero.
    pub fn evaluate(&self, z: &[f64], gradient: &mut [f64]) -> f64 {
        let (dim, all) = (z.len(), self.coefficients.as_slice());
        let (constant, rest) = all.split_at(dim);
        let (linear, mut quadratic) = rest.split_at(dim * dim);
        let along = |gradient: &[f64]| izip!(gradient, z).map(|(slope, z)| slope * z).sum::<f64>();
        gradient.copy_from_slice(constant);
        let first = along(gradient);
        add_columns(gradient, linear, z, 1.0);
        let second = along(gradient);
        for (i, &zi) in z.iter().enumerate() {
            add_columns(gradient, quadratic.split_off(..(i + 1) * dim).expect("it has them all"), &z[..=i], zi);
        }
        // By Euler's theorem, z times the gradient counts each term as often as its degree.
        first + (second - first) / 2.0 + (along(gradient) - second) / 3.0
    }
}

/// Adds `factor` times the weighted sum of the `columns`. Four at a time keep `sum` in registers for longer.
fn add_columns(sum: &mut [f64], columns: &[f64], weights: &[f64], factor: f64) {
    let (dim, (fours, others)) = (sum.len(), weights.as_chunks::<4>());
    for (four, weights) in izip!(columns.chunks_exact(4 * dim), fours) {
        let (a, b, c, d) = (&four[..dim], &four[dim..][..dim], &four[2 * dim..][..dim], &four[3 * dim..][..dim]);
        let weights = weights.map(|own| own * factor);
        for k in 0..dim {
            sum[k] += (a[k] * weights[0] + b[k] * weights[1]) + (c[k] * weights[2] + d[k] * weights[3]);
        }
    }
    for (column, weight) in izip!(columns[4 * dim * fours.len()..].chunks_exact(dim), others) {
        izip!(&mut *sum, column).for_each(|(sum, entry)| *sum += entry * (weight * factor));
    }
}
