//! A third-order expansion of the log-density, whose gradient is nearly free.
//!
//! A trajectory may follow any force that depends on position alone, as long as the exact
//! log-density decides on acceptance. A draw then costs one value and no gradient.

use nalgebra::{DMatrix, DVector};

use crate::coordinates::Whitened;

/// The gradient in whitened coordinates as a quadratic polynomial.
#[derive(Clone, Debug)]
pub(crate) struct Cubic {
    /// A column for each component. Rows: the constant, each zᵢ, and each zᵢzⱼ with j ≤ i.
    coefficients: DMatrix<f64>,
}

impl Cubic {
    /// Measures the expansion around zero, with about dim²/4 gradients.
    pub fn measure(density: &mut Whitened) -> Self {
        const SPAN: f64 = 0.25;
        let dim = density.density.dim();
        let centre = density.gradient_at(&[]);
        let ahead: Vec<_> = (0..dim).map(|i| density.gradient_at(&[(i, SPAN)])).collect();
        let behind: Vec<_> = (0..dim).map(|i| density.gradient_at(&[(i, -SPAN)])).collect();
        // Two of any three indices lie in the same half, so by symmetry those pairs are enough.
        let same_half = |i: usize, j: usize| (2 * i < dim) == (2 * j < dim);
        let mut bends = vec![DVector::zeros(0); dim * dim];
        for i in 0..dim {
            bends[i * dim + i] = &ahead[i] + &behind[i] - 2.0 * &centre;
            for j in (0..i).filter(|&j| same_half(i, j)) {
                bends[i * dim + j] = density.gradient_at(&[(i, SPAN), (j, SPAN)]) - &ahead[i] - &ahead[j] + &centre;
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
        Self { coefficients: DMatrix::from_columns(&columns).transpose() }
    }

    /// Writes the approximate gradient at `z`.
    pub fn gradient(&self, z: &[f64], gradient: &mut [f64]) {
        let mut powers = Vec::with_capacity(self.coefficients.nrows());
        powers.push(1.0);
        powers.extend(z);
        for (i, zi) in z.iter().enumerate() {
            powers.extend(z[..=i].iter().map(|zj| zi * zj));
        }
        let powers = DVector::from_vec(powers);
        for (slope, column) in gradient.iter_mut().zip(self.coefficients.column_iter()) {
            *slope = column.dot(&powers);
        }
    }
}
