//! The joint form: the population and every participant are sampled together.
//!
//! A participant has three coordinates, chosen so that a diagonal metric suits them:
//!
//! - a: the log of the airway's output at 50 mL/s, which the data pin down whatever v is;
//! - t: ca through a softplus;
//! - z: v, non-centred about its regression on the other two.

use num_dual::Dual;
use simnuts_lanes::{Real, normal_cdf};
use simnuts_sampler::{LogDensity, Objection, Random, Whitening, standard_normal};

use super::{
    C, Hierarchy, U, V,
    population::{Population, Shared, Sums},
};
use crate::{
    Number,
    feno::{Block, curve},
};

const REFERENCE_FLOW: f64 = 50.0;
/// ca is this many ppb times the softplus of t.
const CA_SCALE: f64 = 0.4;
/// A chain starts with ca above this many ppb, which is far below what can be measured.
const LEAST_STARTING_CA: f64 = 1e-3;

/// u − a.
#[inline(always)]
fn saturation<D: Number>(v: D) -> D {
    v - (curve::uptake(v.exp(), D::from(1.0 / REFERENCE_FLOW)) * REFERENCE_FLOW).ln()
}

pub(super) struct Joint<'a, T> {
    hierarchy: &'a Hierarchy<'a, T>,
    around: Whitening,
    /// The saturation of a typical participant. Any constant gives the same posterior.
    typical: f64,
}

impl<'a, T: Real> Joint<'a, T> {
    pub fn new(hierarchy: &'a Hierarchy<'a, T>, around: Whitening) -> Self {
        Self { hierarchy, typical: saturation(around.centre[0]), around }
    }

    /// The block's share of the log-density, and its gradient by (a, t, z).
    #[inline(always)]
    fn block(
        &self,
        block: &Block<T>,
        population: &Population<T>,
        [a, t, z]: [T; 3],
        sums: &mut Sums<T>,
    ) -> (T, [T; 3]) {
        let Population { root, inverse_diagonal, cut, regression, .. } = population;
        let mean = block.predict(&population.coefficients);
        let soft = t.at_least(T::zero()) + (-t.abs()).exp().ln_1p();
        let (c, stretch) = (soft * CA_SCALE, (t - soft).exp());
        let inputs = [z, c - mean[C], a + self.typical - mean[U]];
        let v = mean[V] + regression[V] * inputs[V] + regression[C] * inputs[C] + regression[U] * inputs[U];
        let saturation = saturation(Dual::new(v, T::one()));
        let u = a + saturation.re;

        let (squares, score, _) = block.normal_equations([c, u - v, v]);
        let e_v = (v - mean[V]) * inverse_diagonal[V];
        let e_c = (inputs[C] - root[C][V] * e_v) * inverse_diagonal[C];
        let e = [e_v, e_c, (u - mean[U] - root[U][V] * e_v - root[U][C] * e_c) * inverse_diagonal[U]];
        let offsets = [v - mean[V], mean[C], u - mean[U]];
        let kept = normal_cdf(cut[V] * offsets[V] + cut[C] * offsets[C] + cut[U] * offsets[U]);
        let precision = population.precision;
        let value = t - soft - kept.ln - (squares * precision + e[V] * e[V] + e[C] * e[C] + e[U] * e[U]) * 0.5;

        let prior = population.by_mean(e);
        let by_u = score[1] * precision - prior[U] - kept.mills * cut[U];
        let by_v = (score[2] - score[1]) * precision - prior[V] - kept.mills * cut[V] + by_u * saturation.eps;
        let by_c = score[0] * precision - prior[C] + by_v * regression[C];
        let by_mean = [
            (prior[V] + kept.mills * cut[V] + by_v) * block.weight,
            (prior[C] - kept.mills * cut[C] - by_v * regression[C]) * block.weight,
            (prior[U] + kept.mills * cut[U] - by_v * regression[U]) * block.weight,
        ];
        block.accumulate(by_mean, &mut sums.by_coefficient);
        for j in 0..3 {
            sums.by_cut[j] -= kept.mills * offsets[j] * block.weight;
            sums.by_regression[j] += by_v * inputs[j] * block.weight;
            for k in 0..=j {
                sums.excess[j][k] += (e[j] * e[k] - f64::from(j == k)) * block.weight;
            }
        }
        sums.by_regression[V] += block.weight / regression[V];
        sums.by_log_sigma += squares * precision * block.weight;
        (
            value * block.weight,
            [by_u + by_v * regression[U], by_c * stretch * CA_SCALE - stretch + 1.0, by_v * regression[V]],
        )
    }
}

impl<T: Real> LogDensity for Joint<'_, T> {
    fn dim(&self) -> usize {
        self.kept() + 3 * self.hierarchy.model.data.ids.len()
    }

    fn kept(&self) -> usize {
        self.hierarchy.model.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let Hierarchy { model, blocks, manoeuvres, within_cells, .. } = self.hierarchy;
        let (population, mut sums) = (Population::new(model, x), Sums::new(model));
        let own = x[self.kept()..].chunks(3 * T::WIDTH).zip(gradient[self.kept()..].chunks_mut(3 * T::WIDTH));
        let total = T::vectorize(
            #[inline(always)]
            || {
                let mut total = 0.0;
                for (block, (x, gradient)) in blocks.iter().zip(own) {
                    let count = block.members.len();
                    let mut coordinates = [T::zero(); 3];
                    for k in 0..3 {
                        let values = &x[k * count..][..count];
                        coordinates[k] = if count == T::WIDTH {
                            T::load(values)
                        } else {
                            T::from_fn(|lane| values[lane.min(count - 1)])
                        };
                    }
                    let (value, slopes) = self.block(block, &population, coordinates, &mut sums);
                    total += value.total();
                    for (slope, gradient) in slopes.iter().zip(gradient.chunks_exact_mut(count)) {
                        if count == T::WIDTH {
                            slope.store(gradient);
                        } else {
                            gradient.iter_mut().enumerate().for_each(|(lane, out)| *out = slope.lane(lane));
                        }
                    }
                }
                total
            },
        );
        let spread = &population.spread;
        let volume = spread.regression[V] / (spread.root[V][V] * spread.root[C][C] * spread.root[U][U]);
        let shared = Shared { sigmas: *manoeuvres, within_cells: *within_cells };
        total + model.data.ids.len() as f64 * volume.ln() + model.complete(x, spread, shared, Some((&sums, gradient)))
    }

    fn names(&self) -> Vec<String> {
        self.hierarchy.model.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.hierarchy.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<Objection> {
        self.hierarchy.model.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        /// A flat posterior has a very wide normal approximation. Further out than this, an sd can underflow to zero.
        const MAX_OFFSET: f64 = 1.0;
        let mut x = self.around.draw(rng);
        x.iter_mut()
            .zip(&self.around.centre)
            .for_each(|(x, centre)| *x = x.max(centre - MAX_OFFSET).min(centre + MAX_OFFSET));
        let population = Population::new(&self.hierarchy.model, &x);
        self.hierarchy.each_block(&population, &mut Vec::new(), |own| {
            let (block, [v, c, u]) = (own.block, own.centre());
            let c = c.at_least(T::splat(LEAST_STARTING_CA));
            let t = (c / CA_SCALE).at_most(T::splat(30.0)).exp_m1().ln() + (c / CA_SCALE - 30.0).at_least(T::zero());
            for (middle, spread) in [(u - saturation(v), 0.02), (t, 0.3), (T::zero(), 0.8)] {
                x.extend((0..block.members.len()).map(|lane| middle.lane(lane) + spread * standard_normal(rng)));
            }
        });
        x
    }
}
