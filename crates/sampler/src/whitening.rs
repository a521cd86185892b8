//! The linear change of coordinates that makes a posterior look like a standard normal.

use nalgebra::{DMatrix, DVector};

use crate::{LogDensity, Random, standard_normal};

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

/// A log-density seen in whitened coordinates.
pub(crate) struct Whitened<'a> {
    pub density: &'a dyn LogDensity,
    pub whitening: &'a Whitening,
    x: Vec<f64>,
    gradient: Vec<f64>,
}

impl<'a> Whitened<'a> {
    pub fn new(density: &'a dyn LogDensity, whitening: &'a Whitening) -> Self {
        Self { density, whitening, x: vec![0.0; density.dim()], gradient: vec![0.0; density.dim()] }
    }

    pub fn value(&mut self, z: &[f64]) -> f64 {
        self.whitening.unwhiten(z, &mut self.x);
        self.density.value(&self.x)
    }

    pub fn log_density(&mut self, z: &[f64], gradient: &mut [f64]) -> f64 {
        self.whitening.unwhiten(z, &mut self.x);
        let value = self.density.log_density(&self.x, &mut self.gradient);
        for (slope, column) in gradient.iter_mut().zip(self.whitening.root.as_slice().chunks_exact(z.len())) {
            *slope = dot(column, &self.gradient);
        }
        value
    }

    /// The gradient at the point whose only non-zero coordinates are those given.
    pub fn gradient_at(&mut self, coordinates: &[(usize, f64)]) -> DVector<f64> {
        let mut z = vec![0.0; self.x.len()];
        coordinates.iter().for_each(|&(k, value)| z[k] = value);
        let mut gradient = DVector::zeros(z.len());
        if !self.log_density(&z, gradient.as_mut_slice()).is_finite() {
            gradient.fill(f64::NAN);
        }
        gradient
    }
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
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
