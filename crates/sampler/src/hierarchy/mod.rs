//! Warm-up for a posterior whose mode is no guide, as a hierarchy's is not.
//!
//! A short run of NUTS finds the typical set. Each round of HMC then [learns new coordinates](learnt) from its draws.
//! Nothing here takes time or memory that grows as the square of the dimension, but for one gradient for each effect.

mod funnel;
mod learnt;
mod low_rank;
mod noncentring;
mod sample;
mod scout;
mod skew;

use std::f64::consts::FRAC_PI_2;

use learnt::Learnt;
use nalgebra::DMatrix;
use rand::SeedableRng;
use sample::Sample;
pub(crate) use scout::is_mode_a_guide;

use crate::{
    CHAINS, Error, LogDensity, Random, Sampler, Settings,
    chains::Kernel,
    coordinates::Coordinates,
    hmc::{Hmc, Trajectory},
    nuts,
    samplers::Tuning,
    warmup::explore,
};

/// The pilot is checked after each block of this many draws for each chain.
const PILOT_BLOCK: usize = 12;
const MOST_PILOT_BLOCKS: usize = 25;
/// The pilot only has to fall, which short trees and long steps do soonest.
const PILOT_DEPTH: u64 = 5;
const PILOT_ACCEPTANCE: f64 = 0.7;
/// Below this [temperature](Sample::temperature) the chains have stopped falling.
const COOL: f64 = 2.0;
/// Draws for each chain in successive rounds. The last only tunes the step.
const ROUNDS: [usize; 4] = [15, 25, 50, 20];
/// A round is repeated if its draws have this mean square in some whitened coordinate: the chains are still moving.
const SURPRISING: f64 = 20.0;
const MOST_ROUNDS: usize = 20;
/// Until the coordinates are good, a new round gains more than a long trajectory does.
const FIRST_TRAJECTORY: Trajectory = Trajectory { duration: FRAC_PI_2, jitter: 0.4, step_size: 0.3, most_steps: 24.0 };
/// A wider direction is one that the next round should mend, so it does not lengthen all trajectories.
const WIDEST_VARIANCE: f64 = 2.0;
/// A chain is lost if its log-density is this far below another's, and the second for each coordinate. No wider
/// region makes up for that.
const LOST_BELOW: (f64, f64) = (50.0, 3.0);

/// Runs NUTS until it has reached the typical set. Returns its latest draws, chain after chain.
fn pilot(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<DMatrix<f64>, Error> {
    let tuning = Tuning { sampler: Sampler::Nuts, target_acceptance: PILOT_ACCEPTANCE, whitening: None, starts };
    let kernel = nuts::pilot(tuning, PILOT_BLOCK * MOST_PILOT_BLOCKS, PILOT_DEPTH);
    let start = |chain| Ok(kernel.start(density, chain, Random::from_rng(rng))?.0);
    let mut chains = (0..CHAINS).map(start).collect::<Result<Vec<_>, Error>>()?;
    let mut positions = DMatrix::zeros(density.dim(), CHAINS * PILOT_BLOCK);
    for _ in 0..MOST_PILOT_BLOCKS {
        for (draw, position) in positions.as_mut_slice().chunks_mut(density.dim()).enumerate() {
            settings.check_stop()?;
            chains[draw / PILOT_BLOCK].step(position)?;
        }
        if Sample::new(density, positions.clone()).temperature().abs() < COOL {
            break;
        }
    }
    Ok(positions)
}

/// Gives each lost chain the draws of the highest one. Returns where the chains stand.
fn regroup(density: &dyn LogDensity, positions: &mut DMatrix<f64>) -> Vec<Vec<f64>> {
    let length = positions.ncols() / CHAINS;
    let end = |positions: &DMatrix<f64>, chain: usize| positions.column((chain + 1) * length - 1).as_slice().to_vec();
    let heights: [f64; CHAINS] = std::array::from_fn(|chain| density.value(&end(positions, chain)));
    let highest = (0..CHAINS).max_by(|&a, &b| heights[a].total_cmp(&heights[b])).unwrap_or_default();
    let floor = heights[highest] - LOST_BELOW.0 - LOST_BELOW.1 * density.dim() as f64;
    let draws = positions.columns(highest * length, length).into_owned();
    for lost in (0..CHAINS).filter(|&chain| heights[chain] < floor) {
        positions.columns_mut(lost * length, length).copy_from(&draws);
    }
    (0..CHAINS).map(|chain| end(positions, chain)).collect()
}

/// Tunes HMC from the typical set. The chains begin at `starts`, or at random if there are none.
pub(crate) fn warm_up(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<Hmc<Learnt>, Error> {
    let mut positions = pilot(density, starts, settings, rng)?;
    let (whitening, starts, trajectory) = (Learnt::default(), Vec::new(), FIRST_TRAJECTORY);
    let mut hmc = Hmc { name: "learnt-hmc", whitening, cubic: None, trajectory, starts };
    let (mut funnels, mut calm_rounds, mut duration) = (Vec::new(), 0, FRAC_PI_2);
    for _ in 0..MOST_ROUNDS {
        let Some(&draws) = ROUNDS.get(calm_rounds) else { break };
        settings.check_stop()?;
        hmc.starts = regroup(density, &mut positions);
        if let Some((learnt, widest)) = Learnt::fit(density, Sample::new(density, positions), &mut funnels, rng) {
            (hmc.whitening, duration) = (learnt, FRAC_PI_2 * widest.min(WIDEST_VARIANCE).sqrt());
        }
        hmc.trajectory.duration = duration;
        let whitened = explore(density, &mut hmc, draws, true, rng).positions;
        calm_rounds += usize::from(whitened.map(|z| z * z).column_mean().max() < SURPRISING);
        positions = whitened.clone();
        for (z, x) in whitened.as_slice().chunks(density.dim()).zip(positions.as_mut_slice().chunks_mut(density.dim()))
        {
            hmc.whitening.forward(z, x, &mut Vec::new());
        }
    }
    hmc.trajectory.duration = duration;
    Ok(hmc)
}
