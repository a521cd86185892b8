//! The linear change of coordinates that makes a posterior look like a standard normal.

use nalgebra::{DMatrix, DVector, DVectorView};

use crate::{Random, coordinates::Coordinates, standard_normal};

/// A normal approximation, as the map x = centre + root z from a standard normal z.
#[derive(Clone, Debug)]
pub struct Whitening {
    /// The mean.
    pub centre: DVector<f64>,
    /// A square root of the covariance.
    pub root: DMatrix<f64>,
}

impl Whitening {
    /// The number of coordinates.
    pub fn dim(&self) -> usize {
        self.centre.len()
    }

    /// Writes the original coordinates of `z` to `x`.
    pub fn unwhiten(&self, z: &[f64], x: &mut [f64]) {
        x.copy_from_slice(self.centre.as_slice());
        for (column, z) in self.root.as_slice().chunks_exact(z.len()).zip(z) {
            x.iter_mut().zip(column).for_each(|(x, entry)| *x += entry * z);
        }
    }

    /// The whitened coordinates of `x`.
    pub fn whiten(&self, x: &[f64]) -> DVector<f64> {
        let offset = DVector::from_column_slice(x) - &self.centre;
        self.root.clone().lu().solve(&offset).unwrap_or_else(|| DVector::zeros(x.len()))
    }

    /// A draw from the approximation.
    pub fn draw(&self, rng: &mut Random) -> Vec<f64> {
        let z = DVector::from_fn(self.dim(), |_, _| standard_normal(rng));
        (&self.centre + &self.root * z).data.into()
    }

    /// ln |det root|.
    pub fn log_volume(&self) -> f64 {
        self.root.clone().lu().u().diagonal().map(|pivot| pivot.abs().ln()).sum()
    }
}

impl Coordinates for Whitening {
    fn forward(&self, z: &[f64], x: &mut [f64], _: &mut Vec<f64>) -> f64 {
        self.unwhiten(z, x);
        0.0
    }

    fn pull_back(&self, slopes: &mut [f64], _: &[f64], gradient: &mut [f64]) {
        for (slope, column) in gradient.iter_mut().zip(self.root.as_slice().chunks_exact(slopes.len())) {
            *slope = dot(column, slopes);
        }
    }

    fn inverse(&self, x: &[f64]) -> Vec<f64> {
        self.whiten(x).data.into()
    }
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    DVectorView::from(a).dot(&DVectorView::from(b))
}

/// The geometric mean of the draws' covariance and the inverse of the gradients'. Whitening by it minimises the Fisher
/// divergence from a standard normal (Seyboldt, Carlson and Carpenter).
pub(crate) fn fisher_metric(spread: &DMatrix<f64>, force: DMatrix<f64>) -> Option<DMatrix<f64>> {
    let half = map_eigenvalues(force.clone(), f64::sqrt)?;
    let inverse_half = map_eigenvalues(force, |value| value.sqrt().recip())?;
    Some(&inverse_half * map_eigenvalues(&half * spread * &half, f64::sqrt)? * &inverse_half)
}

/// Applies `function` to the eigenvalues of a symmetric matrix. `None` if it is not finite.
pub(crate) fn map_eigenvalues(matrix: DMatrix<f64>, mut function: impl FnMut(f64) -> f64) -> Option<DMatrix<f64>> {
    if !matrix.iter().all(|entry| entry.is_finite()) {
        return None;
    }
    let limit = 200 * matrix.nrows();
    let mut eigen = matrix.try_symmetric_eigen(f64::EPSILON, limit)?;
    eigen.eigenvalues.apply(|value| *value = function(*value));
    Some(eigen.recompose())
}
