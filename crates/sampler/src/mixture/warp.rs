//! A Box–Cox transform of each coordinate, which takes the skew out of a mode.
//!
//! The log of an sd that may be near zero has an exponential tail, in which a chain of independent
//! proposals would stick. A power of the sd has none.

use nalgebra::DVector;

use crate::{LogDensity, Whitening};

/// Beyond this power the density piles up at the end of the transform's range.
const MAX_POWER: f64 = 0.67;
/// A transform that bends by less than this over one sd would only curve the ridges between coordinates.
const LEAST_BEND: f64 = 0.15;

/// y = (exp(power (x − centre)) − 1) / power.
#[derive(Clone, Debug)]
pub(super) struct Warp {
    centre: DVector<f64>,
    powers: Vec<f64>,
}

impl Warp {
    /// Chooses the powers that cancel the third derivative along each coordinate.
    pub fn measure(density: &dyn LogDensity, normal: &Whitening) -> Option<Self> {
        let inverse = normal.root.clone().try_inverse()?;
        let power = |k: usize| {
            let step = 0.5 / inverse.column(k).norm();
            let [far_behind, behind, ahead, far_ahead] = [-2.0, -1.0, 1.0, 2.0].map(|steps| {
                let mut x = normal.centre.clone();
                x[k] += steps * step;
                density.value(x.as_slice())
            });
            let second = (far_ahead - ahead - behind + far_behind) / 3.0;
            let third = (far_ahead - 2.0 * ahead + 2.0 * behind - far_behind) / 2.0;
            let power = (third / (3.0 * second * step)).clamp(-MAX_POWER, MAX_POWER);
            if power.abs() * normal.root.row(k).norm() > LEAST_BEND { power } else { 0.0 }
        };
        Some(Self { centre: normal.centre.clone(), powers: (0..normal.dim()).map(power).collect() })
    }

    /// y, and the log of the Jacobian |dy/dx|.
    pub fn apply(&self, x: &[f64]) -> (DVector<f64>, f64) {
        let offsets = DVector::from_column_slice(x) - &self.centre;
        let y = offsets.map_with_location(|k, _, offset| match self.powers[k] {
            0.0 => offset,
            power => (power * offset).exp_m1() / power,
        });
        (y, offsets.iter().zip(&self.powers).map(|(offset, power)| offset * power).sum())
    }

    /// x, if `y` is within the transform's range.
    pub fn undo(&self, y: &DVector<f64>) -> Option<Vec<f64>> {
        let offset = |k: usize| match self.powers[k] {
            0.0 => y[k],
            power => (power * y[k]).ln_1p() / power,
        };
        (0..y.len()).map(|k| Some(self.centre[k] + offset(k)).filter(|x| x.is_finite())).collect()
    }
}
