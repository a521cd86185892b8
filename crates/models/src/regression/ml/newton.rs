//! Finds a maximum to many digits, with its curvature.

use std::sync::Mutex;

use nalgebra::{DMatrix, DVector};
use simnuts_sampler::{
    LogDensity, Whitening,
    optimize::{Limits, climb},
};

const CLIMB: Limits = Limits { iterations: 300, tolerance: 1e-5, reach: f64::INFINITY };
const MOST_STEPS: usize = 40;
/// A step of less than this many standard errors is the last.
const LAST_STEP: f64 = 3e-3;
/// The spans of differences, in standardised coordinates: of values for a gradient, and of either for the curvature.
const FIRST_DIFFERENCE: f64 = 1e-6;
const SECOND_DIFFERENCE: f64 = 1e-3;
/// A direction with less curvature is flat, as it is where a coefficient or a shape runs off to infinity.
const FLAT: f64 = 1e-6;

pub(super) struct Maximum {
    pub x: DVector<f64>,
    pub value: f64,
    /// Minus the Hessian.
    pub information: DMatrix<f64>,
    pub has_converged: bool,
}

/// The inverse of an information matrix, with a flat direction's variance merely huge.
pub(super) fn inverse(information: &DMatrix<f64>) -> DMatrix<f64> {
    if information.is_empty() || !information.sum().is_finite() {
        return information.map(|_| f64::NAN);
    }
    let mut eigen = information.clone().symmetric_eigen();
    eigen.eigenvalues.apply(|own| *own = own.abs().max(FLAT).recip());
    eigen.recompose()
}

/// A log-likelihood that writes its gradient.
pub(super) struct Exact<F>(pub usize, pub F);

impl<F: Fn(&[f64], &mut [f64]) -> f64 + Sync> LogDensity for Exact<F> {
    fn dim(&self) -> usize {
        self.0
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        self.1(x, gradient)
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

fn moved(x: &DVector<f64>, steps: &[(usize, f64)]) -> DVector<f64> {
    let mut x = x.clone();
    steps.iter().for_each(|&(k, step)| x[k] += step);
    x
}

/// Gives the gradient and the information at a point, whose value it is told.
type Expand<'a> = dyn Fn(&DVector<f64>, f64) -> (DVector<f64>, DMatrix<f64>) + 'a;

fn polish(mut x: DVector<f64>, value_at: &dyn Fn(&DVector<f64>) -> f64, expand: &Expand) -> Maximum {
    let (mut value, mut steps) = (value_at(&x), 0);
    loop {
        let (gradient, information) = expand(&x, value);
        let mut step = inverse(&information) * &gradient;
        // A flat direction gains nothing, but is followed until its variance shows that it is flat.
        let has_converged = step.dot(&gradient) < LAST_STEP * LAST_STEP
            && (step.amax() < 0.1 || step.dot(&gradient) < FLAT * FLAT.sqrt());
        step /= step.amax().max(1.0);
        let mut tries =
            (0..20).map(|halvings| &x + &step / f64::from(1 << halvings)).map(|there| (value_at(&there), there));
        let higher =
            tries.by_ref().take(if has_converged { 1 } else { 20 }).find(|own| own.0 >= value - FLAT * FLAT.sqrt());
        steps += 1;
        let is_last = has_converged || higher.is_none() || steps == MOST_STEPS;
        (value, x) = higher.unwrap_or((value, x));
        if is_last {
            return Maximum { x, value, information, has_converged };
        }
    }
}

/// From `guess`, for a log-likelihood with its gradient.
pub(super) fn maximise(likelihood: &dyn LogDensity, guess: &Whitening) -> Maximum {
    let gradient = |x: &DVector<f64>| {
        let mut gradient = x.clone();
        likelihood.log_density(x.as_slice(), gradient.as_mut_slice());
        gradient
    };
    let expand = |x: &DVector<f64>, _| {
        let span = SECOND_DIFFERENCE / 10.0;
        let column = |k: usize| {
            Vec::from(((gradient(&moved(x, &[(k, -span)])) - gradient(&moved(x, &[(k, span)]))) / (2.0 * span)).data)
        };
        let information = DMatrix::from_vec(x.len(), x.len(), (0..x.len()).flat_map(column).collect());
        (gradient(x), (&information + information.transpose()) / 2.0)
    };
    let value_at = |x: &DVector<f64>| likelihood.value(x.as_slice());
    // The second search measures the curvature at the maximum itself.
    polish(polish(climb(likelihood, guess, CLIMB).normal.centre, &value_at, &expand).x, &value_at, &expand)
}

/// The same from values alone.
pub(super) fn maximise_values(likelihood: impl FnMut(&[f64]) -> f64 + Send, guess: &Whitening) -> Maximum {
    let likelihood = Mutex::new(likelihood);
    let value_at = |x: &DVector<f64>| likelihood.lock().map_or(f64::NAN, |mut own| own(x.as_slice()));
    let with_gradient = Exact(guess.dim(), |x: &[f64], gradient: &mut [f64]| {
        let x = DVector::from_column_slice(x);
        let value = value_at(&x);
        for (k, slope) in gradient.iter_mut().enumerate().filter(|_| value.is_finite()) {
            *slope = (value_at(&moved(&x, &[(k, FIRST_DIFFERENCE)])) - value) / FIRST_DIFFERENCE;
        }
        value
    });
    let expand = |x: &DVector<f64>, value: f64| {
        let spans = x.map(|own| SECOND_DIFFERENCE * own.abs().max(1.0));
        let rises = |sign: f64| DVector::from_fn(x.len(), |k, _| value_at(&moved(x, &[(k, sign * spans[k])])) - value);
        let (up, down) = (rises(1.0), rises(-1.0));
        let mut information = DMatrix::from_diagonal(&-(&up + &down));
        for (j, k) in (0..x.len()).flat_map(|j| (0..j).map(move |k| (j, k))) {
            let both = |sign: f64| value_at(&moved(x, &[(j, sign * spans[j]), (k, sign * spans[k])])) - value;
            information[(j, k)] = (up[j] + down[j] + up[k] + down[k] - both(1.0) - both(-1.0)) / 2.0;
            information[(k, j)] = information[(j, k)];
        }
        ((up - down).component_div(&spans) / 2.0, information.component_div(&(&spans * spans.transpose())))
    };
    polish(climb(&with_gradient, guess, CLIMB).normal.centre, &value_at, &expand)
}
