//! Changes of variables, in which a posterior is nearer to a standard normal. Sampling in them is exact.

use nalgebra::DVector;

use crate::LogDensity;

/// A smooth one-to-one map from whitened coordinates z to the model's own, x.
pub(crate) trait Coordinates: Sync {
    /// Writes the point that `z` stands for. Returns the log of the Jacobian, up to a constant. What the gradient
    /// will need goes on the `tape`.
    fn forward(&self, z: &[f64], x: &mut [f64], tape: &mut Vec<f64>) -> f64;

    /// Writes the gradient in z, with the Jacobian's, from the `slopes` in x, which it may overwrite.
    fn pull_back(&self, slopes: &mut [f64], tape: &[f64], gradient: &mut [f64]);

    /// The whitened coordinates of `x`.
    fn inverse(&self, x: &[f64]) -> Vec<f64>;
}

/// A log-density seen in whitened coordinates.
pub(crate) struct Whitened<'a> {
    pub density: &'a dyn LogDensity,
    coordinates: &'a dyn Coordinates,
    x: Vec<f64>,
    slopes: Vec<f64>,
    tape: Vec<f64>,
}

impl<'a> Whitened<'a> {
    pub fn new(density: &'a dyn LogDensity, coordinates: &'a dyn Coordinates) -> Self {
        let x = vec![0.0; density.dim()];
        Self { density, coordinates, slopes: x.clone(), x, tape: Vec::new() }
    }

    /// Writes the original coordinates of `z`, and returns the log of the Jacobian.
    pub fn unwhiten(&mut self, z: &[f64], x: &mut [f64]) -> f64 {
        self.coordinates.forward(z, x, &mut self.tape)
    }

    pub fn value(&mut self, z: &[f64]) -> f64 {
        self.coordinates.forward(z, &mut self.x, &mut self.tape) + self.density.value(&self.x)
    }

    pub fn log_density(&mut self, z: &[f64], gradient: &mut [f64]) -> f64 {
        let log_jacobian = self.coordinates.forward(z, &mut self.x, &mut self.tape);
        let value = self.density.log_density(&self.x, &mut self.slopes);
        self.coordinates.pull_back(&mut self.slopes, &self.tape, gradient);
        value + log_jacobian
    }

    /// As [`Whitened::log_density`], from values alone.
    pub fn differences(&mut self, z: &[f64], gradient: &mut [f64]) -> f64 {
        /// In sds. It is long enough that rounding in single precision does not matter.
        const SPAN: f64 = 0.03;
        let (here, mut moved) = (self.value(z), z.to_vec());
        for (k, slope) in gradient.iter_mut().enumerate() {
            moved[k] += SPAN;
            *slope = (self.value(&moved) - here) / SPAN;
            moved[k] = z[k];
        }
        here
    }

    /// The gradient at `z`; NaN if the log-density is not finite there.
    pub fn gradient(&mut self, z: &[f64]) -> DVector<f64> {
        let mut gradient = DVector::zeros(z.len());
        if !self.log_density(z, gradient.as_mut_slice()).is_finite() {
            gradient.fill(f64::NAN);
        }
        gradient
    }

    /// The same at the point whose only non-zero coordinates are those given.
    pub fn gradient_at(&mut self, coordinates: &[(usize, f64)]) -> DVector<f64> {
        let mut z = vec![0.0; self.x.len()];
        coordinates.iter().for_each(|&(k, value)| z[k] = value);
        self.gradient(&z)
    }
}
