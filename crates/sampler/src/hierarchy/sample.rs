//! Draws of warm-up, with their gradients.

use nalgebra::{DMatrix, DVector};

use super::learnt::Layer;
use crate::LogDensity;

/// A coordinate that the density ignores has no gradient to give it a scale.
const LARGEST_SD: f64 = 1e10;
/// A chain is lost if the log of its region's mass is this far below another's, and the second for each coordinate.
/// That allows for the estimate's ignoring correlations.
const LOST_BELOW: (f64, f64) = (30.0, 0.5);

/// Each has a column for each draw.
#[derive(Clone)]
pub(super) struct Sample {
    pub positions: DMatrix<f64>,
    pub gradients: DMatrix<f64>,
}

impl Sample {
    pub fn new(density: &dyn LogDensity, positions: DMatrix<f64>) -> Self {
        let mut sample = Self { gradients: positions.clone(), positions };
        sample.each_draw(|x, gradient| _ = density.log_density(x, gradient));
        sample
    }

    /// One of so many `chains`, whose draws follow one another.
    pub fn chain(&self, chain: usize, chains: usize) -> Self {
        let length = self.positions.ncols() / chains;
        let [positions, gradients] =
            [&self.positions, &self.gradients].map(|all| all.columns(chain * length, length).into());
        Self { positions, gradients }
    }

    pub fn joined(chains: &[Self]) -> Self {
        let join = |part: fn(&Self) -> &DMatrix<f64>| {
            DMatrix::from_columns(&chains.iter().flat_map(|own| part(own).column_iter()).collect::<Vec<_>>())
        };
        Self { positions: join(|own| &own.positions), gradients: join(|own| &own.gradients) }
    }

    pub fn last(&self) -> Vec<f64> {
        self.positions.column(self.positions.ncols() - 1).as_slice().into()
    }

    /// A rough log of the mass of the region that one chain is in: its height, and the widths that its gradients show.
    fn log_mass(&self, density: &dyn LogDensity) -> f64 {
        let curvatures = self.gradients.map(|slope| slope * slope).column_mean();
        density.value(&self.last()) - curvatures.map(|own| own.max(LARGEST_SD.powi(-2)).ln()).sum() / 2.0
    }

    /// Gives each of its `chains` that is lost, in a region of no mass, the draws of the best one.
    pub fn regrouped(&self, density: &dyn LogDensity, chains: usize) -> Self {
        let all: Vec<_> = (0..chains).map(|chain| self.chain(chain, chains)).collect();
        let log_masses = DVector::from_iterator(chains, all.iter().map(|own| own.log_mass(density)));
        let (best, most) = log_masses.argmax();
        let floor = most - LOST_BELOW.0 - LOST_BELOW.1 * density.dim() as f64;
        Self::joined(
            &(0..chains)
                .map(|chain| all[if log_masses[chain] < floor { best } else { chain }].clone())
                .collect::<Vec<_>>(),
        )
    }

    fn each_draw(&mut self, mut work: impl FnMut(&mut [f64], &mut [f64])) {
        let dim = self.positions.nrows();
        let draws = self.positions.as_mut_slice().chunks_mut(dim).zip(self.gradients.as_mut_slice().chunks_mut(dim));
        draws.for_each(|(x, gradient)| work(x, gradient));
    }

    /// Some evenly spaced draws and their gradients.
    pub fn thinned(&self, count: usize) -> impl ExactSizeIterator<Item = (DVector<f64>, DVector<f64>)> {
        let draws = (0..count).map(move |k| (2 * k + 1) * self.positions.ncols() / (2 * count));
        draws.map(|draw| (self.positions.column(draw).into(), self.gradients.column(draw).into()))
    }

    /// Each coordinate's sd given the others, since the variance of a gradient is the mean curvature.
    pub fn conditional_sds(&self) -> DVector<f64> {
        self.gradients.column_variance().map(|variance| variance.sqrt().recip().min(LARGEST_SD))
    }

    /// Minus the covariance of a coordinate and its gradient, on average. It is 1 in the typical set (Stein's identity),
    /// and far more while the chains are still falling towards it.
    pub fn temperature(&self) -> f64 {
        let mut centred = self.clone();
        centred.centre();
        -centred.positions.dot(&centred.gradients) / self.positions.len() as f64
    }

    /// The norm of the ratios of the coordinates' sds to their conditional sds, each of which is 1 at best.
    pub fn distortion(&self) -> f64 {
        self.positions.column_variance().dot(&self.gradients.column_variance()).sqrt()
    }

    /// The largest share of a coordinate's variance that lies between the `chains`.
    pub fn separation(&self, chains: usize) -> f64 {
        let within: DVector<f64> = (0..chains).map(|chain| self.chain(chain, chains).positions.column_variance()).sum();
        1.0 - within.component_div(&self.positions.column_variance()).min() / chains as f64
    }

    pub fn sd(&self, coordinate: usize) -> f64 {
        self.positions.row(coordinate).variance().sqrt()
    }

    pub fn centre(&mut self) {
        for all in [&mut self.positions, &mut self.gradients] {
            let mean = all.column_mean();
            all.column_iter_mut().for_each(|mut column| column -= &mean);
        }
    }

    /// Measures each coordinate in new `units`.
    pub fn divide(&mut self, units: &DVector<f64>) {
        self.each_draw(|x, gradient| {
            for ((x, slope), unit) in x.iter_mut().zip(gradient).zip(units.as_slice()) {
                (*x, *slope) = (*x / unit, *slope * unit);
            }
        });
    }

    /// Expresses it in the coordinates of a `layer`.
    pub fn pass_through(&mut self, layer: &dyn Layer) {
        let mut tape = Vec::new();
        self.each_draw(|x, gradient| {
            layer.inverse(x);
            tape.clear();
            layer.forward(&mut x.to_vec(), &mut tape);
            layer.pull_back(gradient, &tape);
        });
    }
}
