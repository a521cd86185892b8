//! A cheap log-density, plus the cubic expansion of what it lacks to be a costly one.
//!
//! Sampling it is not exact, so this is for a caller that measures the error of what it samples.

use nalgebra::{DMatrix, DVector, DVectorViewMut};

use crate::{LogDensity, Objection, Whitening, coordinates::Whitened, cubic::Cubic};

/// It is close to the costly log-density around one point. It reports what the cheap one does.
pub struct Corrected<'a> {
    cheap: Box<dyn LogDensity + Send + 'a>,
    centre: DVector<f64>,
    inverse_root: DMatrix<f64>,
    constant: f64,
    cubic: Cubic,
}

impl<'a> Corrected<'a> {
    /// Expands the difference around the centre of `normal`, with about dim²/4 gradients of each. `None` if one
    /// is not finite.
    pub fn new(cheap: Box<dyn LogDensity + Send + 'a>, costly: &dyn LogDensity, normal: &Whitening) -> Option<Self> {
        let (centre, inverse_root) = (normal.centre.clone(), normal.root.clone().try_inverse()?);
        let [mut wanted, mut found] = [costly, &*cheap].map(|density| Whitened::new(density, normal));
        let cubic = Cubic::measure(normal.dim(), |z| wanted.gradient_at(z) - found.gradient_at(z));
        let constant = costly.value(centre.as_slice()) - cheap.value(centre.as_slice());
        Some(Self { cheap, centre, inverse_root, constant, cubic })
            .filter(|own| own.correction(own.centre.as_slice()).0.is_finite())
    }

    /// The correction at `x`, and its whitened gradient.
    fn correction(&self, x: &[f64]) -> (f64, DVector<f64>) {
        let z = &self.inverse_root * (DVector::from_column_slice(x) - &self.centre);
        let mut slopes = DVector::zeros(z.len());
        (self.constant + self.cubic.evaluate(z.as_slice(), slopes.as_mut_slice()), slopes)
    }
}

impl LogDensity for Corrected<'_> {
    fn dim(&self) -> usize {
        self.cheap.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let (value, (correction, slopes)) = (self.cheap.log_density(x, gradient), self.correction(x));
        DVectorViewMut::from(gradient).gemv_tr(1.0, &self.inverse_root, &slopes, 1.0);
        value + correction
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.cheap.value(x) + self.correction(x).0
    }

    fn names(&self) -> Vec<String> {
        self.cheap.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.cheap.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<Objection> {
        self.cheap.objection(x)
    }

    /// The measured third derivatives are not quite symmetric.
    fn has_exact_gradient(&self) -> bool {
        false
    }

    fn cost(&self) -> usize {
        self.cheap.cost()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::{AutoDiff, DualDensity, Random};

    /// Far from a polynomial, with so much of a cubic one added.
    struct Bent(f64);

    impl DualDensity for Bent {
        fn names(&self) -> Vec<String> {
            Vec::new()
        }

        fn log_density<D: num_dual::DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
            let cubic = x[0] * x[1] * x[3] + x[2].powi(3) - x[1] * x[1] * x[2] + x[0] * x[2] - x[3] + 2.0;
            (x[0] * x[3]).sin() - x[1].cosh() + cubic * self.0
        }
    }

    #[test]
    fn it_is_exact_if_the_difference_is_a_cubic() {
        let root = DMatrix::from_fn(4, 4, |j, k| if j >= k { 0.7 / (1 + j - k) as f64 } else { 0.0 });
        let normal = Whitening { centre: DVector::from_vec(vec![0.3, -1.0, 0.5, 2.0]), root };
        let (costly, mut rng) = (AutoDiff::<_, 4>(Bent(1.0)), Random::seed_from_u64(1));
        let corrected = Corrected::new(Box::new(AutoDiff::<_, 4>(Bent(-0.5))), &costly, &normal).unwrap();
        for _ in 0..20 {
            let (x, [mut found, mut expected]) = (normal.draw(&mut rng), [[0.0; 4]; 2]);
            assert!((corrected.log_density(&x, &mut found) - costly.log_density(&x, &mut expected)).abs() < 1e-9);
            assert!((corrected.value(&x) - costly.value(&x)).abs() < 1e-9);
            assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-9));
        }
    }
}
