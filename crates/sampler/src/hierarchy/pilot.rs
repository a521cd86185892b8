//! A short run of NUTS, which finds the typical set.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;

use super::sample::Sample;
use crate::{
    CHAINS, Error, LogDensity, Random, Sampler, Settings, chains::Kernel, density::usable_start, nuts,
    policy::NUTS_ACCEPTANCE, samplers::Tuning,
};

/// There are no climbs here, so spare chains are the only search for other modes.
const PILOTS: usize = 2 * CHAINS;
/// The run is checked after each block of this many draws for each chain.
const BLOCK: usize = 12;
const MOST_BLOCKS: usize = 25;
/// The chains only have to fall, which long steps do soonest. With shorter trees they can slide into a neck first.
const DEPTH: u64 = 8;
const ACCEPTANCE: f64 = 0.7;
/// Below this [temperature](Sample::temperature) they have stopped falling.
const COOL: f64 = 2.0;
const THOROUGH_DRAWS: usize = 50;

/// The chains that lie furthest apart, so that R-hat will show any second mode that one of them is in.
fn most_diverse(chains: Vec<Sample>) -> Vec<Sample> {
    let spread = chains.iter().map(|own| own.positions.column_variance()).sum::<DVector<f64>>().map(f64::sqrt);
    let means = chains.iter().map(|own| own.positions.column_mean().component_div(&spread)).collect_vec();
    let mut chosen = vec![0];
    while chosen.len() < CHAINS {
        let distance = |&chain: &usize| {
            chosen.iter().map(|&own| (&means[chain] - &means[own]).amax()).fold(f64::INFINITY, f64::min)
        };
        let furthest =
            (0..chains.len()).filter(|own| !chosen.contains(own)).max_by(|a, b| distance(a).total_cmp(&distance(b)));
        chosen.extend(furthest);
    }
    chosen.into_iter().map(|chain| chains[chain].clone()).collect()
}

/// Returns the latest draws of [`CHAINS`] chains. They begin at `starts`, or at random if there are none.
pub(super) fn run(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<Sample, Error> {
    if density.typical_scales().is_some() {
        let draws: Vec<f64> = (0..PILOTS * BLOCK).map(|_| usable_start(density, rng)).flatten_ok().try_collect()?;
        return Ok(Sample::new(density, DMatrix::from_vec(density.dim(), PILOTS * BLOCK, draws)));
    }
    let tuning = Tuning { sampler: Sampler::Nuts, target_acceptance: ACCEPTANCE, whitening: None, starts };
    let kernel = nuts::pilot(tuning, BLOCK * MOST_BLOCKS, DEPTH);
    let start = |chain| Ok::<_, Error>(kernel.start(density, chain, Random::from_rng(rng))?.0);
    let mut chains: Vec<_> = (0..PILOTS).map(start).try_collect()?;
    let mut blocks = 0;
    loop {
        let mut positions = DMatrix::zeros(density.dim(), PILOTS * BLOCK);
        for (draw, position) in positions.as_mut_slice().chunks_mut(density.dim()).enumerate() {
            settings.check_stop()?;
            chains[draw / BLOCK].step(position)?;
        }
        let sample = Sample::new(density, positions);
        blocks += 1;
        if blocks == MOST_BLOCKS || sample.temperature().abs() < COOL {
            let sample = sample.regrouped(density, PILOTS);
            return Ok(Sample::joined(&most_diverse((0..PILOTS).map(|chain| sample.chain(chain, PILOTS)).collect())));
        }
    }
}

/// The draws after NUTS's own, whole warm-up from `starts`. It is slow, but with a metric and a step for each chain it
/// leaves necks and plateaus that shared coordinates do not suit.
pub(super) fn run_thoroughly(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<Sample, Error> {
    let kernel = nuts::diagonal(Tuning {
        sampler: Sampler::Nuts,
        target_acceptance: NUTS_ACCEPTANCE[0],
        whitening: None,
        starts,
    });
    let mut positions = DMatrix::zeros(density.dim(), CHAINS * THOROUGH_DRAWS);
    for (chain, positions) in positions.as_mut_slice().chunks_mut(THOROUGH_DRAWS * density.dim()).enumerate() {
        settings.check_stop()?;
        let mut chain = kernel.start(density, chain, Random::from_rng(rng))?.0;
        positions.chunks_mut(density.dim()).try_for_each(|position| chain.step(position).map(drop))?;
    }
    Ok(Sample::new(density, positions))
}
