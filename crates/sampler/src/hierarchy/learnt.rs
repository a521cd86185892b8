//! The coordinates that warm-up learns: layers that straighten funnels and tails, and then a linear whitening.

use std::sync::Arc;

use itertools::Itertools;

use super::{
    funnel::{Funnel, PROBES, narrowing},
    low_rank::LowRank,
    noncentring::Noncentring,
    sample::Sample,
    skew::Skew,
};
use crate::{
    LogDensity, Random,
    coordinates::{Coordinates, Whitened},
};

/// A coordinate is a scale if one of its sds changes the log of the others' volume by this much.
const LEAST_NARROWING: f64 = 1.0;
/// A layer that is learnt far from the typical set can be wild. It is dropped if it raises the draws'
/// [distortion](Sample::distortion) by this factor, since a good one lowers that.
const MOST_HARM: f64 = 1.2;
/// The most new scales that one round looks into.
const MOST_SCALES: usize = 16;

/// A change of some coordinates, from u to x, that is made in place.
pub(super) trait Layer: Send + Sync {
    /// How much it puts on the tape.
    fn tape_length(&self) -> usize;
    /// Returns the log of the Jacobian, up to a constant.
    fn forward(&self, x: &mut [f64], tape: &mut Vec<f64>) -> f64;
    fn pull_back(&self, gradient: &mut [f64], tape: &[f64]);
    fn inverse(&self, x: &mut [f64]);
}

/// By default they are the model's own.
#[derive(Clone, Default)]
pub(crate) struct Learnt {
    /// Each works in the coordinates that the one before it makes.
    layers: Vec<Arc<dyn Layer>>,
    linear: Option<LowRank>,
}

impl Coordinates for Learnt {
    fn forward(&self, z: &[f64], x: &mut [f64], tape: &mut Vec<f64>) -> f64 {
        match &self.linear {
            Some(linear) => linear.forward(z, x),
            None => x.copy_from_slice(z),
        }
        tape.clear();
        self.layers.iter().rev().map(|layer| layer.forward(x, tape)).sum()
    }

    fn pull_back(&self, slopes: &mut [f64], mut tape: &[f64], gradient: &mut [f64]) {
        for layer in &self.layers {
            let (earlier, own) = tape.split_at(tape.len() - layer.tape_length());
            layer.pull_back(slopes, own);
            tape = earlier;
        }
        match &self.linear {
            Some(linear) => linear.pull_back(slopes, gradient),
            None => gradient.copy_from_slice(slopes),
        }
    }

    fn inverse(&self, x: &[f64]) -> Vec<f64> {
        let mut z = x.to_vec();
        self.layers.iter().for_each(|layer| layer.inverse(&mut z));
        self.linear.iter().for_each(|linear| linear.inverse(&mut z));
        z
    }
}

impl Learnt {
    fn add(&mut self, layer: impl Layer + 'static, sample: &mut Sample) {
        let mut changed = sample.clone();
        changed.pass_through(&layer);
        if changed.distortion() < MOST_HARM * sample.distortion() {
            *sample = changed;
            self.layers.push(Arc::new(layer));
        }
    }

    fn non_centre(&mut self, density: &dyn LogDensity, funnel: &Funnel, sample: &mut Sample, rng: &mut Random) {
        let layer = Noncentring::fit(&mut Whitened::new(density, self), funnel, sample, rng);
        if let Some(layer) = layer.filter(|own| own.narrowing() * sample.sd(funnel.scale) > LEAST_NARROWING) {
            self.add(layer, sample);
        }
    }

    /// The coordinates that the others still narrow along, each with the rate, the strongest first.
    fn scales(&self, density: &dyn LogDensity, sample: &Sample, rng: &mut Random) -> Vec<(usize, f64)> {
        let (points, sds) = (sample.thinned(PROBES), sample.conditional_sds());
        let rates = narrowing(&mut Whitened::new(density, self), points, &sds, rng);
        let rates = rates.component_mul(&sample.positions.column_variance().map(f64::sqrt));
        let scales = rates.iter().copied().enumerate().filter(|own| own.1.abs() > LEAST_NARROWING);
        scales.sorted_by(|a, b| b.1.abs().total_cmp(&a.1.abs())).take(MOST_SCALES).collect()
    }

    /// Learns from a `sample`, and adds to the `funnels` that are known. Also returns the largest variance that the
    /// draws are left with.
    pub(super) fn fit(
        density: &dyn LogDensity,
        mut sample: Sample,
        funnels: &mut Vec<Funnel>,
        rng: &mut Random,
    ) -> Option<(Self, f64)> {
        let mut learnt = Self::default();
        funnels.iter().for_each(|funnel| learnt.non_centre(density, funnel, &mut sample, rng));
        let scales = learnt.scales(density, &sample, rng);
        for &(scale, rate) in &scales {
            if funnels.iter().any(|known| known.scale == scale) {
                continue;
            }
            let (x, sds) = (sample.positions.column(0).into(), sample.conditional_sds());
            if let Some(funnel) = Funnel::find(&mut Whitened::new(density, &learnt), &x, &sds, scale, rate) {
                learnt.non_centre(density, &funnel, &mut sample, rng);
                funnels.push(funnel);
            }
        }
        let known = funnels.iter().map(|own| own.scale).chain(density.typical_scales().unwrap_or_default());
        for scale in scales.iter().map(|own| own.0).chain(known).unique() {
            Skew::fit(scale, &sample).into_iter().for_each(|layer| learnt.add(layer, &mut sample));
        }
        let (linear, widest) = LowRank::fit(&sample, rng)?;
        Some((Self { linear: Some(linear), ..learnt }, widest))
    }
}

#[cfg(test)]
mod tests {
    use nalgebra::{DMatrix, DVector};
    use num_dual::DualNum;
    use rand::SeedableRng;

    use super::*;
    use crate::{AutoDiff, DualDensity, standard_normal};

    /// 26 counts in two regions, centred at both levels. The first five coordinates are shared.
    struct Nested;

    impl DualDensity for Nested {
        fn names(&self) -> Vec<String> {
            Vec::new()
        }

        fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
            let normal = |x: D, mean: D, log_sd: D| -((x - mean) / log_sd.exp()).powi(2) / 2.0 - log_sd;
            let count = |k: usize| normal(x[k], x[3 + k % 2], x[1]) + x[k] * (k % 3) as f64 - x[k].exp();
            let top = x[..3].iter().map(|&own| normal(own, D::zero(), D::zero())).sum::<D>();
            top + normal(x[3], x[2], x[0]) + normal(x[4], x[2], x[0]) + (5..31).map(count).sum::<D>()
        }
    }

    #[test]
    fn the_map_has_its_inverse_its_jacobian_and_its_gradient() {
        let (density, rng) = (AutoDiff::<_, 31>(Nested), &mut Random::seed_from_u64(1));
        let sample = Sample::new(&density, DMatrix::from_fn(31, 80, |_, _| standard_normal(rng) / 2.0));
        let mut funnels = Vec::new();
        let (learnt, _) = Learnt::fit(&density, sample, &mut funnels, rng).unwrap();
        let counts = funnels.iter().find(|own| own.scale == 1).unwrap();
        assert!(counts.effects.len() == 26 && counts.parents == [3, 4] && (counts.exponent + 2.0).abs() < 1e-3);

        let mut whitened = Whitened::new(&density, &learnt);
        let mut constants = Vec::new();
        for _ in 0..3 {
            let z = DVector::from_fn(31, |_, _| standard_normal(rng));
            let mut at = |k: usize, step: f64| {
                let (mut z, mut x) = (z.clone(), z.clone());
                z[k] += step;
                (whitened.value(z.as_slice()), whitened.unwhiten(z.as_slice(), x.as_mut_slice()), x)
            };
            let ((_, log_jacobian, x), pairs) =
                (at(0, 0.0), (0..31).map(|k| (at(k, 1e-5), at(k, -1e-5))).collect_vec());
            assert!((DVector::from_vec(learnt.inverse(x.as_slice())) - &z).amax() < 1e-8);
            let slopes = DVector::from_fn(31, |k, _| (pairs[k].0.0 - pairs[k].1.0) / 2e-5);
            assert!((whitened.gradient(z.as_slice()) - &slopes).amax() < 1e-5 * slopes.amax());
            let jacobian = DMatrix::from_fn(31, 31, |i, k| (pairs[k].0.2[i] - pairs[k].1.2[i]) / 2e-5);
            constants.push(jacobian.determinant().abs().ln() - log_jacobian);
        }
        assert!(constants.iter().all(|own| (own - constants[0]).abs() < 1e-5), "{constants:?}");
    }
}
