//! Each participant's own posterior, by importance sampling given draws of the population.

use rayon::prelude::*;
use simnuts_lanes::Real;

use super::{
    Hierarchy, Rule,
    anchor::Anchor,
    placement::{Participants, Placer},
    population::Population,
    ridge,
    rule::Points,
};
use crate::feno::Block;

/// A posterior mean, sd and central interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    /// The mean.
    pub mean: f64,
    /// The sd.
    pub sd: f64,
    /// The lower end.
    pub low: f64,
    /// The upper end.
    pub high: f64,
}

/// A weight, and the four NO parameters.
type Sample<T> = (T, [T; 4]);

pub(super) fn summarize<T: Real>(hierarchy: &Hierarchy<T>, draws: &[&[f64]], level: f64) -> Vec<[Interval; 4]> {
    each(hierarchy, draws, Points::scattered, |samples, parameter| intervals(samples, parameter, level))
}

/// Means are smooth, so a Gauss rule gives them from far fewer points.
pub(super) fn means<T: Real>(hierarchy: &Hierarchy<T>, draws: &[&[f64]]) -> Vec<[f64; 4]> {
    each(
        hierarchy,
        draws,
        |_| Points::gauss(Rule { log_daw: 5, ca: 3, log_jaw: 2 }),
        |samples, parameter| {
            let mean = mean(samples, parameter);
            (0..T::WIDTH).map(|lane| mean.lane(lane)).collect()
        },
    )
}

/// What `describe` says, lane by lane, of each participant's four parameters.
fn each<T: Real, D: Copy + Default + Send>(
    hierarchy: &Hierarchy<T>,
    draws: &[&[f64]],
    points: fn(usize) -> Points<T>,
    describe: impl Fn(&[Sample<T>], usize) -> Vec<D> + Sync,
) -> Vec<[D; 4]> {
    let prepare = |(index, x): (usize, &&[f64])| (Population::new(&hierarchy.model, x), points(index));
    let draws: Vec<_> = draws.iter().enumerate().map(prepare).collect();
    let by_block =
        hierarchy.blocks.par_iter().zip(&hierarchy.anchors).map_init(Vec::new, |samples, (block, anchor)| {
            sample(block, anchor, &draws, samples);
            [0, 1, 2, 3].map(|parameter| describe(samples, parameter))
        });
    let mut all = vec![[D::default(); 4]; hierarchy.model.data.ids.len()];
    for (block, by_parameter) in hierarchy.blocks.iter().zip(by_block.collect::<Vec<_>>()) {
        for (lane, &who) in block.members.iter().enumerate() {
            all[who] = by_parameter.each_ref().map(|by_lane| by_lane[lane]);
        }
    }
    all
}

fn sample<T: Real>(
    block: &Block<T>,
    anchor: &Anchor<T>,
    draws: &[(Population<T>, Points<T>)],
    samples: &mut Vec<Sample<T>>,
) {
    samples.clear();
    let (mut ridges, mut placer) = (Vec::new(), Placer::default());
    for (population, points) in draws {
        ridge::find(std::slice::from_ref(block), std::slice::from_ref(anchor), population, &mut ridges);
        let nodes = placer.place(&Participants { block, anchor, ridge: &ridges[0], population }, points);
        T::vectorize(
            #[inline(always)]
            || {
                let (shares, _) = nodes.shares(population, ridges[0].mean);
                for (index, (node, share)) in nodes.nodes.iter().zip(shares).enumerate() {
                    let v = nodes.v[index / (points.middle.len() * points.inner_count)];
                    samples.push((share * (draws.len() as f64).recip(), [node.c, node.u - v, v, node.u]));
                }
            },
        );
    }
}

fn mean<T: Real>(samples: &[Sample<T>], parameter: usize) -> T {
    T::vectorize(
        #[inline(always)]
        || {
            let mut mean = T::zero();
            for (weight, values) in samples {
                mean = weight.mul_add(values[parameter], mean);
            }
            mean
        },
    )
}

/// One parameter's interval in each lane, from a fine histogram, which needs no sorting.
fn intervals<T: Real>(samples: &[Sample<T>], parameter: usize, level: f64) -> Vec<Interval> {
    const BINS: usize = 256;
    const BINS_PER_SD: f64 = 24.0;
    let mut histograms = vec![[0.0; BINS]; T::WIDTH];
    let (mean, sd) = T::vectorize(
        #[inline(always)]
        || {
            let (mean, mut variance) = (mean(samples, parameter), T::zero());
            for (weight, values) in samples {
                variance += *weight * (values[parameter] - mean) * (values[parameter] - mean);
            }
            let scale = T::splat(BINS_PER_SD) / variance.sqrt();
            for (weight, values) in samples {
                let bin = (values[parameter] - mean).mul_add(scale, T::splat(BINS as f64 / 2.0));
                for (lane, histogram) in histograms.iter_mut().enumerate().take(T::WIDTH) {
                    histogram[usize::from(bin.lane(lane) as u8)] += weight.lane(lane);
                }
            }
            (mean, variance.sqrt())
        },
    );
    let interval = |(lane, histogram): (usize, &[f64; BINS])| {
        let (mean, sd) = (mean.lane(lane), sd.lane(lane));
        let quantile = |mut left: f64| {
            let bin = histogram.iter().position(|mass| {
                left -= mass;
                left <= 0.0
            });
            bin.map_or(f64::NAN, |bin| {
                mean + sd * (bin as f64 + 1.0 + left / histogram[bin] - BINS as f64 / 2.0) / BINS_PER_SD
            })
        };
        // The bin that holds ca = 0 also reaches below it.
        let floor = if parameter == 0 { 0.0 } else { f64::NEG_INFINITY };
        Interval { mean, sd, low: quantile((1.0 - level) / 2.0).max(floor), high: quantile((1.0 + level) / 2.0) }
    };
    histograms.iter().enumerate().map(interval).collect()
}
