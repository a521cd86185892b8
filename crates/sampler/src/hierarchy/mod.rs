//! Warm-up for a posterior whose mode is no guide, as a hierarchy's is not.
//!
//! A short run of NUTS finds the typical set. Each round of HMC then [learns new coordinates](learnt) from its draws.
//! Nothing here takes time or memory that grows as the square of the dimension, but for one gradient for each effect.

mod funnel;
mod learnt;
mod low_rank;
mod noncentring;
mod pilot;
mod sample;
mod scout;
mod skew;

use std::f64::consts::FRAC_PI_2;

use learnt::Learnt;
use sample::Sample;
pub(crate) use scout::is_mode_a_guide;

use crate::{
    CHAINS, Error, LogDensity, Random, Settings,
    coordinates::Coordinates,
    hmc::{Hmc, Trajectory},
    warmup::explore,
};

/// Draws for each chain in successive rounds. The last only tunes the step.
const ROUNDS: [usize; 4] = [15, 25, 50, 20];
/// A round is repeated if its draws have this mean square in some whitened coordinate: the chains are still moving.
const SURPRISING: f64 = 20.0;
const MOST_ROUNDS: usize = 20;
/// Until the coordinates are good, a new round gains more than a long trajectory does.
const FIRST_TRAJECTORY: Trajectory = Trajectory { duration: FRAC_PI_2, jitter: 0.4, step_size: 0.3, most_steps: 24.0 };
/// A wider direction is one that the next round should mend, so it does not lengthen all trajectories.
const WIDEST_VARIANCE: f64 = 2.0;

/// Tunes HMC from the typical set. The chains begin at `starts`, or at random if there are none.
pub(crate) fn warm_up(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<Hmc<Learnt>, Error> {
    let mut sample = pilot::run(density, starts, settings, rng)?;
    let (whitening, starts, trajectory) = (Learnt::default(), Vec::new(), FIRST_TRAJECTORY);
    let mut hmc = Hmc { name: "learnt-hmc", whitening, cubic: None, trajectory, starts };
    let (mut funnels, mut calm_rounds, mut duration) = (Vec::new(), 0, FRAC_PI_2);
    for _ in 0..MOST_ROUNDS {
        let Some(&draws) = ROUNDS.get(calm_rounds) else { break };
        settings.check_stop()?;
        sample = sample.regrouped(density, CHAINS);
        hmc.starts = (0..CHAINS).map(|chain| sample.chain(chain, CHAINS).last()).collect();
        if let Some((learnt, widest)) = Learnt::fit(density, sample, &mut funnels, rng) {
            (hmc.whitening, duration) = (learnt, FRAC_PI_2 * widest.min(WIDEST_VARIANCE).sqrt());
        }
        hmc.trajectory.duration = duration;
        let whitened = explore(density, &mut hmc, draws, true, rng).positions;
        calm_rounds += usize::from(whitened.map(|z| z * z).column_mean().max() < SURPRISING);
        let mut positions = whitened.clone();
        for (z, x) in whitened.as_slice().chunks(density.dim()).zip(positions.as_mut_slice().chunks_mut(density.dim()))
        {
            hmc.whitening.forward(z, x, &mut Vec::new());
        }
        sample = Sample::new(density, positions);
    }
    hmc.trajectory.duration = duration;
    Ok(hmc)
}
