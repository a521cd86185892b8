//! A Fisher scoring step for the linearised mixed model, which keeps D positive semi-definite.

use nalgebra::{DMatrix, DVector, Matrix3, SMatrix, SVector};
use simnuts_models::feno::FenoData;

use super::{State, participants::Totals};

pub(super) fn map_eigenvalues(matrix: Matrix3<f64>, function: impl Fn(f64) -> f64) -> Matrix3<f64> {
    let Some(mut eigen) = matrix.try_symmetric_eigen(f64::EPSILON, 500) else { return matrix * f64::NAN };
    eigen.eigenvalues.apply(|value| *value = function(*value));
    eigen.recompose()
}

fn flat(matrix: Matrix3<f64>) -> SVector<f64, 9> {
    SVector::from_column_slice(matrix.as_slice())
}

fn square(entries: SVector<f64, 9>) -> Matrix3<f64> {
    let matrix = Matrix3::from_column_slice(entries.as_slice());
    (matrix + matrix.transpose()) / 2.0
}

pub(super) struct Scoring {
    /// σ².
    pub variance: f64,
    pub coefficient_covariance: DMatrix<f64>,
    /// The change of state that scoring asks for.
    pub step: DVector<f64>,
    /// Multiplies a change of the coefficients into standard errors.
    coefficient_metric: DMatrix<f64>,
    /// The root of the mean W, and its inverse. Between two of it, D has about the same information in every entry.
    balance: [Matrix3<f64>; 2],
    participants: f64,
}

impl Scoring {
    /// `None` if the totals are not finite, or hold no information on some parameter.
    pub fn new(totals: &Totals, state: &State, data: &FenoData) -> Option<Self> {
        let (manoeuvres, participants) = (data.manoeuvre_count() as f64, data.ids.len() as f64);
        let variance = Some((totals.objective + data.within_cells.iter().sum::<f64>()) / manoeuvres)
            .filter(|&variance| variance < 1e100)?;
        let information = totals.information.clone().cholesky()?;
        let balance =
            [0.5, -0.5].map(|power| map_eigenvalues(totals.weights / participants, |value| value.powf(power)));

        // The deviance's gradient and expected Hessian by the balanced D, with σ² profiled out.
        let [inward, outward] = balance;
        let gradient = flat(outward * (totals.weights - totals.scatter / variance) * outward);
        let both = outward.kronecker(&outward);
        let by_scale = flat(totals.weights);
        let hessian: SMatrix<f64, 9, 9> =
            both * (totals.weight_squares - by_scale * by_scale.transpose() / manoeuvres) * both;
        let now = inward * state.covariance() * inward;
        let mut next = now - square(hessian.cholesky()?.solve(&gradient));
        if next.cholesky().is_none() {
            // The same quadratic, minimised over valid covariances by projected gradient.
            let rate = hessian.norm().recip();
            next = now;
            for _ in 0..60 {
                next = map_eigenvalues(next - square((gradient + hessian * flat(next - now)) * rate), |value| {
                    value.max(0.0)
                });
            }
        }
        let step = State::new(information.solve(&totals.score).as_slice(), &(outward * (next - now) * outward)).0;
        step.iter().all(|change| change.is_finite()).then(|| Self {
            variance,
            coefficient_covariance: information.inverse() * variance,
            coefficient_metric: information.l().transpose() / variance.sqrt(),
            step,
            balance,
            participants,
        })
    }

    /// A change of state, roughly in standard errors.
    pub fn in_standard_errors(&self, change: &DVector<f64>) -> DVector<f64> {
        let change = State(change.clone());
        let coefficients = &self.coefficient_metric * DVector::from_column_slice(change.coefficients());
        State::new(
            coefficients.as_slice(),
            &(self.balance[0] * change.covariance() * self.balance[0] * (self.participants / 2.0).sqrt()),
        )
        .0
    }

    /// The nearest positive semi-definite matrix.
    pub fn nearest_covariance(&self, matrix: Matrix3<f64>) -> Matrix3<f64> {
        let [inward, outward] = self.balance;
        outward * map_eigenvalues(inward * matrix * inward, |value| value.max(0.0)) * outward
    }
}
