//! What a sampler needs from a model.

use num_dual::{DualNum, DualSVec64};
use rand::RngExt;

use crate::{Objection, Random, Whitening};

/// A log-density over unconstrained coordinates, up to a constant.
pub trait LogDensity: Sync {
    /// The number of coordinates.
    fn dim(&self) -> usize;

    /// Returns the log-density at `x` and overwrites `gradient`. Anything not finite rejects `x`.
    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64;

    /// The log-density alone. Override it where that is cheaper.
    fn value(&self, x: &[f64]) -> f64 {
        self.log_density(x, &mut vec![0.0; x.len()])
    }

    /// The names of the reported parameters.
    fn names(&self) -> Vec<String>;

    /// How many of the last names are further quantities, which may be discrete or not finite.
    fn further(&self) -> usize {
        0
    }

    /// Appends the reported parameters at `x`. By default they are its leading coordinates, one for each name.
    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend(x);
    }

    /// As [`LogDensity::report`], for a model that also draws parameters it has integrated out.
    fn report_drawing(&self, x: &[f64], _rng: &mut Random, reported: &mut Vec<f64>) {
        self.report(x, reported);
    }

    /// A random starting point.
    fn start(&self, rng: &mut Random) -> Vec<f64> {
        (0..self.dim()).map(|_| rng.random_range(-2.0..2.0)).collect()
    }

    /// Where to climb from, for a model that knows where its modes may lie. Otherwise climbs begin at random.
    fn mode_starts(&self) -> Vec<Vec<f64>> {
        Vec::new()
    }

    /// Whether the first few climbs are sure to find every mode, and none lies in a funnel. That saves some gradients.
    fn knows_its_modes(&self) -> bool {
        false
    }

    /// For a hierarchy whose [starts](LogDensity::start) are draws from a good approximation, the coordinates that are
    /// logs of sds. Warm-up then begins from those draws.
    fn typical_scales(&self) -> Option<Vec<usize>> {
        None
    }

    /// Normal approximations to broad regions that may hold mass without having a peak, such as a plateau
    /// beside a spike. No climb can find those.
    fn shoulders(&self) -> Vec<Whitening> {
        Vec::new()
    }

    /// Visits the name and the draws of each further quantity that is published, such as a point on a curve, given
    /// the kept coordinates of all draws. The convergence rule holds for these too.
    fn each_derived(&self, _draws: &[&[f64]], _visit: &mut dyn FnMut(String, &[f64])) {}

    /// How many leading coordinates of each draw are kept beside the reported parameters.
    fn kept(&self) -> usize {
        self.dim()
    }

    /// Why the posterior is of no use if it reaches the kept coordinates `x`. Sampling stops once it does.
    fn objection(&self, _x: &[f64]) -> Option<Objection> {
        None
    }

    /// False if the gradient is only near that of the value, as a quadrature's may be. No step is then small enough
    /// to keep the energy, so tuning does not look for one.
    fn has_exact_gradient(&self) -> bool {
        true
    }

    /// Roughly the arithmetic operations in one gradient. A costly one may be replaced, along
    /// a trajectory, by an approximation.
    fn cost(&self) -> usize {
        0
    }
}

/// A log-density written once, for any kind of dual number.
pub trait DualDensity: Sync {
    /// The names of the reported parameters.
    fn names(&self) -> Vec<String>;

    /// The log-density at the unconstrained point `x`, with the Jacobian of any transform.
    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D;

    /// Appends the reported parameters at `x`. By default they are its leading coordinates, one for each name.
    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend(x);
    }
}

/// Differentiates a [`DualDensity`] of `N` coordinates in forward mode.
pub struct AutoDiff<M, const N: usize>(pub M);

impl<M: DualDensity, const N: usize> LogDensity for AutoDiff<M, N> {
    fn dim(&self) -> usize {
        N
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let x: [DualSVec64<N>; N] = std::array::from_fn(|k| DualSVec64::from_re(x[k]).derivative(k));
        let result = self.0.log_density(&x);
        gradient.copy_from_slice(result.eps.unwrap_generic(nalgebra::Const, nalgebra::U1).as_slice());
        result.re
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.0.log_density(x)
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.0.report(x, reported);
    }
}

/// Whether a log-density and its gradient can be used.
pub(crate) fn is_usable(value: f64, gradient: &[f64]) -> bool {
    value.is_finite() && gradient.iter().all(|slope| slope.is_finite())
}

/// Draws starting points until one is usable.
pub(crate) fn usable_start(density: &dyn LogDensity, rng: &mut Random) -> Result<Vec<f64>, crate::Error> {
    let mut gradient = vec![0.0; density.dim()];
    std::iter::repeat_with(|| density.start(rng))
        .take(100)
        .find(|x| is_usable(density.log_density(x, &mut gradient), &gradient))
        .ok_or(crate::Error::NoStart)
}
