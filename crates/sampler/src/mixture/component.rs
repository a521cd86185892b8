//! The proposal around one mode: a Student-t distribution in warped coordinates.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;
use rand_distr::ChiSquared;

use super::{WeightedDraw, warp::Warp};
use crate::{LogDensity, Random, Whitening};

const DEGREES_OF_FREEDOM: f64 = 9.0;

#[derive(Clone, Debug)]
pub(super) struct Component {
    warp: Warp,
    shape: Whitening,
    inverse_root: DMatrix<f64>,
    log_volume: f64,
}

impl Component {
    fn new(warp: Warp, shape: Whitening) -> Option<Self> {
        Some(Self { warp, inverse_root: shape.root.clone().try_inverse()?, log_volume: shape.log_volume(), shape })
    }

    /// A first guess, from the normal approximation at the mode.
    pub fn around(density: &dyn LogDensity, normal: &Whitening) -> Option<Self> {
        let shape = Whitening { centre: DVector::zeros(normal.dim()), root: normal.root.clone() };
        Self::new(Warp::measure(density, normal)?, shape)
    }

    fn squared_distance(&self, y: &DVector<f64>) -> f64 {
        (&self.inverse_root * (y - &self.shape.centre)).norm_squared()
    }

    /// Up to a constant that all components have in common.
    pub fn density(&self, x: &[f64]) -> f64 {
        let ((y, log_jacobian), power) = (self.warp.apply(x), -(DEGREES_OF_FREEDOM + x.len() as f64) / 2.0);
        (power * (self.squared_distance(&y) / DEGREES_OF_FREEDOM).ln_1p() - self.log_volume + log_jacobian).exp()
    }

    /// The same shape, around `x`.
    pub fn moved_to(&self, x: &[f64]) -> Self {
        Self { shape: Whitening { centre: self.warp.apply(x).0, root: self.shape.root.clone() }, ..self.clone() }
    }

    /// `None` for a draw beyond the warp's range, which stands for no point.
    pub fn draw(&self, rng: &mut Random) -> Option<Vec<f64>> {
        let chi_squared: f64 = rng.sample(ChiSquared::new(DEGREES_OF_FREEDOM).expect("positive"));
        let offset = DVector::from_vec(self.shape.draw(rng)) - &self.shape.centre;
        self.warp.undo(&(&self.shape.centre + offset * (DEGREES_OF_FREEDOM / chi_squared).sqrt()))
    }

    /// A step of EM. A few imaginary draws from the old shape keep it from collapsing.
    pub fn refitted(&self, draws: &[&WeightedDraw]) -> Option<Self> {
        const INERTIA: f64 = 8.0;
        // Weights are truncated as in Ionides (2008), and scaled to sum to the effective size.
        let cap = draws.iter().map(|draw| draw.weight).sum::<f64>() / (draws.len() as f64).sqrt();
        let weights = DVector::from_iterator(draws.len(), draws.iter().map(|draw| draw.weight.min(cap)));
        let weights = &weights * (weights.sum() / weights.norm_squared());

        let (dim, mut pull) = (self.shape.dim(), INERTIA);
        let mut shift = DVector::zeros(dim);
        let mut scatter = INERTIA * &self.shape.root * self.shape.root.transpose();
        for (draw, weight) in draws.iter().zip(&weights) {
            let y = self.warp.apply(&draw.position).0;
            let scaled = weight * (DEGREES_OF_FREEDOM + dim as f64) / (DEGREES_OF_FREEDOM + self.squared_distance(&y));
            let offset = y - &self.shape.centre;
            scatter.ger(scaled, &offset, &offset, 1.0);
            shift += scaled * offset;
            pull += scaled;
        }
        scatter.ger(-1.0 / pull, &shift, &shift, 1.0);
        let root = (scatter / (INERTIA + weights.sum())).cholesky()?.l();
        Self::new(self.warp.clone(), Whitening { centre: &self.shape.centre + shift / pull, root })
    }
}
