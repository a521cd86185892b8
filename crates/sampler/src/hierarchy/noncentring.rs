//! A partial non-centring: each effect of a funnel is measured from its conditional mean, in conditional sds.
//!
//! With t the funnel's scale and r = exp(exponent × (t − t₀)), an effect x has the conditional precision and mean
//!
//! ```text
//! P = prior × r + data        M = (prior × r × m + pull + root_pull × √r) / P
//! ```
//!
//! where m, its prior mean, is linear in its parents. The new coordinate is u = (x − M) √P. That is exact for a normal
//! likelihood, non-centred where the data are weak, and centred where they are strong. `root_pull` serves effects that
//! the program has non-centred itself, where it is the data's precision that grows with the scale.

use std::ops::Range;

use nalgebra::{DVector, Matrix2, Vector2};

use super::{
    funnel::{Funnel, Neck, is_pull, probe},
    learnt::Layer,
    sample::Sample,
};
use crate::{Random, coordinates::Whitened};

/// The draws at which the data's curvature is measured.
const CURVATURE_DRAWS: usize = 12;
/// A prior is not normal if a Newton step leaves an effect this many sds from its mean.
const NOT_NORMAL: f64 = 0.05;
/// The two pulls are nearly collinear while the scale varies little.
const RIDGE: f64 = 1e-4;
/// So many relative precisions can be multiplied without overflow, which saves their logarithms.
const FACTORS_PER_LOG: usize = 8;
/// What goes on the tape for each effect: its gradient's factors for itself, its prior mean and the scale, and the
/// slope of its Jacobian.
const TAPED: usize = 4;

#[derive(Clone, Debug, Default)]
struct Effect {
    place: usize,
    prior: f64,
    data: f64,
    /// The prior mean is this, plus the links' weights times their parents.
    offset: f64,
    links: Range<usize>,
    pull: f64,
    root_pull: f64,
}

impl Effect {
    fn prior_mean(&self, links: &[(usize, f64)], x: &[f64]) -> f64 {
        self.offset + links[self.links.clone()].iter().map(|&(parent, weight)| weight * x[parent]).sum::<f64>()
    }

    /// The prior's share of the precision, and the conditional mean and variance, where √r is `root`.
    fn conditional(&self, prior_mean: f64, root: f64) -> (f64, f64, f64) {
        let prior = self.prior * root * root;
        let variance = (prior + self.data).recip();
        (prior * variance, (prior * prior_mean + self.pull + self.root_pull * root) * variance, variance)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Noncentring {
    scale: usize,
    exponent: f64,
    origin: f64,
    effects: Vec<Effect>,
    /// Parents and their weights, effect after effect.
    links: Vec<(usize, f64)>,
}

impl Noncentring {
    /// Reads the prior in the neck, and the data at the draws.
    pub fn fit(density: &mut Whitened, funnel: &Funnel, sample: &Sample, rng: &mut Random) -> Option<Self> {
        let Funnel { scale, exponent, .. } = *funnel;
        let (origin, sds) = (sample.positions.row(scale).mean(), sample.conditional_sds());
        let mut layer = Self { scale, exponent, origin, effects: Vec::new(), links: Vec::new() };
        layer.read_prior(Neck::new(density, &sample.positions.column_mean(), scale, exponent), funnel, &sds);
        layer.read_curvature(density, sample, &sds, rng);
        layer.read_pulls(sample);
        let is_sound = |own: &Effect| {
            own.prior > 0.0 && (own.prior + own.data + own.offset + own.pull + own.root_pull).is_finite()
        };
        layer.effects.iter().all(is_sound).then_some(layer)
    }

    fn root(&self, x: &[f64]) -> f64 {
        (self.exponent * (x[self.scale] - self.origin) / 2.0).exp()
    }

    fn read_prior(&mut self, mut neck: Neck, funnel: &Funnel, sds: &DVector<f64>) {
        let (own, growth) = (neck.response(&funnel.effects, sds), self.root(neck.x.as_slice()).powi(2));
        let effect = |&place: &usize| {
            let precision = own[place] / sds[place];
            let offset = neck.x[place] + neck.gradient[place] / precision;
            Effect { place, prior: precision / growth, offset, ..Effect::default() }
        };
        self.effects = funnel.effects.iter().map(effect).collect();
        // A normal prior has no force at its mean, and there its width has no effect on it.
        neck.move_to(self.effects.iter().map(|effect| (effect.place, effect.offset)));
        self.effects.retain(|effect| neck.gradient[effect.place].abs() < NOT_NORMAL * own[effect.place]);
        let mut links = vec![Vec::new(); self.effects.len()];
        for &parent in &funnel.parents {
            let response = neck.response(&[parent], sds);
            for (effect, links) in self.effects.iter_mut().zip(&mut links) {
                if is_pull(response[effect.place], own[effect.place]) {
                    let weight = -response[effect.place] / own[effect.place] * sds[effect.place] / sds[parent];
                    links.push((parent, weight));
                    effect.offset -= weight * neck.x[parent];
                }
            }
        }
        for (effect, links) in self.effects.iter_mut().zip(links) {
            effect.links = self.links.len()..self.links.len() + links.len();
            self.links.extend(links);
        }
    }

    fn read_curvature(&mut self, density: &mut Whitened, sample: &Sample, sds: &DVector<f64>, rng: &mut Random) {
        for (mut x, gradient) in sample.thinned(CURVATURE_DRAWS) {
            let (step, growth) = (probe(sds, rng), self.root(x.as_slice()).powi(2));
            self.effects.iter().for_each(|own| x[own.place] += step[own.place]);
            let fall = gradient - density.gradient(x.as_slice());
            for own in self.effects.iter_mut().filter(|own| fall[own.place].is_finite()) {
                own.data += (fall[own.place] / step[own.place] - own.prior * growth) / CURVATURE_DRAWS as f64;
            }
        }
        self.effects.iter_mut().for_each(|own| own.data = own.data.max(0.0));
    }

    /// Least squares on what the rest of the model leaves of each effect's gradient.
    fn read_pulls(&mut self, sample: &Sample) {
        let dim = sample.positions.nrows();
        let draws = || sample.positions.as_slice().chunks(dim).zip(sample.gradients.as_slice().chunks(dim));
        let roots: Vec<f64> = draws().map(|(x, _)| self.root(x)).collect();
        for own in &mut self.effects {
            let (mut square, mut moment) = (Matrix2::zeros(), Vector2::zeros());
            for ((x, gradient), &root) in draws().zip(&roots) {
                let (prior, terms) = (own.prior * root * root, Vector2::new(1.0, root));
                let pull = gradient[own.place]
                    + prior * (x[own.place] - own.prior_mean(&self.links, x))
                    + own.data * x[own.place];
                square += terms * terms.transpose() / (prior + own.data);
                moment += terms * pull / (prior + own.data);
            }
            square[(1, 1)] *= 1.0 + RIDGE;
            [own.pull, own.root_pull] = (square.try_inverse().unwrap_or_default() * moment).into();
        }
    }

    /// The rate at which the effects' volume shrinks along the scale, at a typical draw.
    pub fn narrowing(&self) -> f64 {
        self.effects.iter().map(|own| own.prior / (own.prior + own.data)).sum::<f64>() * self.exponent.abs() / 2.0
    }
}

impl Layer for Noncentring {
    fn tape_length(&self) -> usize {
        TAPED * self.effects.len()
    }

    fn forward(&self, x: &mut [f64], tape: &mut Vec<f64>) -> f64 {
        let (root, mut log_jacobian, first) = (self.root(x), 0.0, tape.len());
        tape.resize(first + self.tape_length(), 0.0);
        let taped = tape[first..].as_chunks_mut::<TAPED>().0.chunks_mut(FACTORS_PER_LOG);
        for (effects, taped) in self.effects.chunks(FACTORS_PER_LOG).zip(taped) {
            let mut product = 1.0;
            for (own, taped) in effects.iter().zip(taped) {
                let prior_mean = own.prior_mean(&self.links, x);
                let (share, mean, variance) = own.conditional(prior_mean, root);
                let (sd, u) = (variance.sqrt(), x[own.place]);
                x[own.place] = mean + sd * u;
                let slope = share * (prior_mean - mean - sd * u / 2.0) + own.root_pull * root * variance / 2.0;
                *taped = [sd, share, self.exponent * slope, -self.exponent * share / 2.0];
                product *= variance * (own.prior + own.data);
            }
            log_jacobian += product.ln() / 2.0;
        }
        log_jacobian
    }

    fn pull_back(&self, gradient: &mut [f64], tape: &[f64]) {
        let mut along_scale = 0.0;
        for (own, &[sd, share, slope, of_jacobian]) in self.effects.iter().zip(tape.as_chunks::<TAPED>().0) {
            let force = gradient[own.place];
            gradient[own.place] = sd * force;
            self.links[own.links.clone()]
                .iter()
                .for_each(|&(parent, weight)| gradient[parent] += weight * share * force);
            along_scale += slope * force + of_jacobian;
        }
        gradient[self.scale] += along_scale;
    }

    fn inverse(&self, x: &mut [f64]) {
        let root = self.root(x);
        for own in &self.effects {
            let (_, mean, variance) = own.conditional(own.prior_mean(&self.links, x), root);
            x[own.place] = (x[own.place] - mean) / variance.sqrt();
        }
    }
}
