//! A linear whitening whose cost grows only as the dimension: a scale for each coordinate, and a few directions.

use nalgebra::{DMatrix, DVector};

use super::sample::Sample;
use crate::{
    Random, standard_normal,
    whitening::{dot, fisher_metric},
};

/// The directions that are examined first. A hierarchy needs about two for each parameter that its groups share.
const FIRST_RANK: usize = 24;
/// Twice as many are examined if this share of them change a scale by this factor, as correlated slopes do.
const CROWDED: (f64, f64) = (0.5, 1.4);
const LARGEST_RANK: usize = 192;
/// A direction is not worth its cost unless it changes a scale by this factor.
const LEAST_STRETCH: f64 = 1.15;
/// Where the directions leave this little of a coordinate, its scale stays as it is.
const LEAST_VARIANCE: f64 = 0.02;
/// Keeps a covariance invertible where a chain has not moved.
const RIDGE: f64 = 1e-3;

/// x = centre + scales ∘ (z + Σ (stretch − 1) direction directionᵀ z), with orthonormal directions.
#[derive(Clone, Debug)]
pub(super) struct LowRank {
    centre: DVector<f64>,
    scales: DVector<f64>,
    directions: Vec<(DVector<f64>, f64)>,
}

/// An orthonormal basis for most of the force that a standard normal does not explain. A randomised range finder
/// (Halko, Martinsson and Tropp, 2011) is enough, since that force has low rank.
fn unexplained_directions(sample: &Sample, rank: usize, rng: &mut Random) -> DMatrix<f64> {
    let (dim, draws) = sample.positions.shape();
    if dim <= rank {
        return DMatrix::identity(dim, dim);
    }
    let force = &sample.positions + &sample.gradients;
    let start = DMatrix::from_fn(draws, rank, |_, _| standard_normal(rng));
    let first = (&force * start).qr().q();
    (&force * (force.transpose() * first)).qr().q()
}

fn mean_squares(columns: DMatrix<f64>) -> DVector<f64> {
    columns.map(|own| own * own).column_mean()
}

impl LowRank {
    /// Also returns the largest variance of the draws after whitening.
    pub fn fit(sample: &Sample, rng: &mut Random) -> Option<(Self, f64)> {
        let ((dim, draws), mut rank) = (sample.positions.shape(), FIRST_RANK);
        loop {
            let fitted = Self::of_rank(sample, rank, rng)?;
            let strong = fitted.0.directions.iter().filter(|own| own.1.ln().abs() > CROWDED.1.ln()).count();
            if (strong as f64) < CROWDED.0 * rank as f64 || rank >= dim.min(LARGEST_RANK) || 4 * rank > draws {
                return Some(fitted);
            }
            rank *= 2;
        }
    }

    fn of_rank(sample: &Sample, rank: usize, rng: &mut Random) -> Option<(Self, f64)> {
        let centre = sample.positions.column_mean();
        let mut scales = sample.conditional_sds();
        let mut standard = sample.clone();
        standard.centre();
        standard.divide(&scales);
        // What lies outside the directions is nearly independent, where the ratio of the two spreads has no noise.
        let basis = unexplained_directions(&standard, rank, rng);
        let outside =
            |all: &DMatrix<f64>| mean_squares(all - &basis * (basis.transpose() * all)).add_scalar(LEAST_VARIANCE);
        let correction = outside(&standard.positions).zip_map(&outside(&standard.gradients), |x, g| (x / g).powf(0.25));
        standard.divide(&correction);
        scales.component_mul_assign(&correction);

        let basis = unexplained_directions(&standard, rank, rng);
        let (rank, draws) = (basis.ncols(), sample.positions.ncols() as f64);
        let covariance = |all: &DMatrix<f64>| {
            let within = basis.transpose() * all;
            (&within * within.transpose() + DMatrix::identity(rank, rank) * RIDGE) / draws
        };
        let spread = covariance(&standard.positions);
        let metric =
            fisher_metric(&spread, covariance(&standard.gradients))?.try_symmetric_eigen(f64::EPSILON, 200 * rank)?;
        let (mut directions, mut widest) = (Vec::new(), 1_f64);
        for (direction, &variance) in metric.eigenvectors.column_iter().zip(&metric.eigenvalues) {
            if variance.ln().abs() > 2.0 * LEAST_STRETCH.ln() {
                widest = widest.max((&spread * direction).dot(&direction) / variance);
                directions.push((&basis * direction, variance.sqrt()));
            }
        }
        Some((Self { centre, scales, directions }, widest))
    }

    /// Writes z + Σ (factor(stretch) − 1) direction directionᵀ z.
    fn stretch(&self, z: &[f64], stretched: &mut [f64], factor: impl Fn(f64) -> f64) {
        stretched.copy_from_slice(z);
        for (direction, stretch) in &self.directions {
            let length = (factor(*stretch) - 1.0) * dot(direction.as_slice(), z);
            stretched.iter_mut().zip(direction.as_slice()).for_each(|(own, part)| *own += length * part);
        }
    }

    pub fn forward(&self, z: &[f64], x: &mut [f64]) {
        self.stretch(z, x, |stretch| stretch);
        for ((x, scale), centre) in x.iter_mut().zip(self.scales.as_slice()).zip(self.centre.as_slice()) {
            *x = centre + scale * *x;
        }
    }

    pub fn pull_back(&self, slopes: &mut [f64], gradient: &mut [f64]) {
        slopes.iter_mut().zip(self.scales.as_slice()).for_each(|(slope, scale)| *slope *= scale);
        self.stretch(slopes, gradient, |stretch| stretch);
    }

    pub fn inverse(&self, x: &mut [f64]) {
        let standard = (DVector::from_column_slice(x) - &self.centre).component_div(&self.scales);
        self.stretch(standard.as_slice(), x, f64::recip);
    }
}
