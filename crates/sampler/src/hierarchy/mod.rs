//! Warm-up for a posterior whose mode is no guide, as a hierarchy's is not.
//!
//! A short run of NUTS finds the typical set. Each round of HMC then [learns new coordinates](learnt) from its draws.
//! It holds no matrix as large as the square of the dimension.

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
use nalgebra::DMatrix;
use sample::Sample;
pub(crate) use scout::is_mode_a_guide;

use crate::{
    CHAINS, Error, LogDensity, Random, Settings,
    coordinates::Coordinates,
    hmc::{Hmc, Trajectory},
    warmup::explore,
};

/// Draws for each chain in successive rounds, and in a last one that only tunes the step.
const ROUNDS: [usize; 5] = [15, 25, 50, 100, 200];
const LAST_ROUND: usize = 20;
/// The rounds after so many are taken only while a trajectory needs more than so many steps.
const LEAST_ROUNDS: usize = 3;
const FEW_STEPS: f64 = 5.0;
/// A round is repeated if its draws have this mean square in some whitened coordinate: the chains are still moving.
const SURPRISING: f64 = 20.0;
const MOST_ROUNDS: usize = 20;
/// Until the coordinates are good, a new round gains more than a long trajectory does.
const FIRST_TRAJECTORY: Trajectory = Trajectory { duration: FRAC_PI_2, jitter: 0.4, step_size: 0.3, most_steps: 24.0 };
/// A wider direction is one that the next round should mend, so it does not lengthen all trajectories.
const WIDEST_VARIANCE: f64 = 2.0;

/// The chains have not met if this share of some coordinate's variance lies between them. It is an R-hat of 1.6.
const APART: f64 = 0.6;

/// A long round shows how slow the slowest coordinate is, and trajectories are lengthened to suit it, up to this factor.
const MOST_LENGTHENING: f64 = 4.0;

/// The largest correlation of a coordinate's successive draws. For a normal one it is the cosine of the angle turned.
fn slowest_autocorrelation(draws: &DMatrix<f64>) -> f64 {
    let moves = draws.columns(1, draws.ncols() - 1) - draws.columns(0, draws.ncols() - 1);
    1.0 - moves.map(|own| own * own).column_mean().component_div(&draws.column_variance()).min().min(2.0) / 2.0
}

/// Tunes HMC from the typical set. The chains begin at `starts`, or at random if there are none.
pub(crate) fn warm_up(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    settings: &Settings,
    rng: &mut Random,
) -> Result<Hmc<Learnt>, Error> {
    let (hmc, has_settled) = learn(density, pilot::run(density, starts, settings, rng)?, settings, rng)?;
    if has_settled {
        return Ok(hmc);
    }
    Ok(learn(density, pilot::run_thoroughly(density, &hmc.starts, settings, rng)?, settings, rng)?.0)
}

/// Takes rounds of HMC, each in coordinates learnt from the last. Also says whether the chains came to rest together.
fn learn(
    density: &dyn LogDensity,
    mut sample: Sample,
    settings: &Settings,
    rng: &mut Random,
) -> Result<(Hmc<Learnt>, bool), Error> {
    let (whitening, starts, trajectory) = (Learnt::default(), Vec::new(), FIRST_TRAJECTORY);
    let mut hmc = Hmc { name: "learnt-hmc", whitening, cubic: None, trajectory, starts };
    let (mut funnels, mut calm_rounds, mut duration, mut lengthening) = (Vec::new(), 0, FRAC_PI_2, 1.0);
    for _ in 0..MOST_ROUNDS {
        settings.check_stop()?;
        let is_good = calm_rounds >= LEAST_ROUNDS && duration / hmc.trajectory.step_size < FEW_STEPS;
        let draws = ROUNDS.get(calm_rounds).filter(|_| !is_good).copied();
        sample = sample.regrouped(density, CHAINS);
        let have_met = sample.separation(CHAINS) < APART;
        hmc.starts = (0..CHAINS).map(|chain| sample.chain(chain, CHAINS).last()).collect();
        if let Some((learnt, widest)) = Learnt::fit(density, sample, &mut funnels, rng) {
            (hmc.whitening, duration) = (learnt, FRAC_PI_2 * widest.min(WIDEST_VARIANCE).sqrt());
        }
        hmc.trajectory.duration = duration;
        let whitened = explore(density, &mut hmc, draws.unwrap_or(LAST_ROUND), true, rng).positions;
        hmc.trajectory.duration = duration;
        let is_calm = whitened.map(|z| z * z).column_mean().max() < SURPRISING;
        if is_calm && draws.is_none() {
            hmc.trajectory.duration *= lengthening;
            return Ok((hmc, have_met));
        }
        if calm_rounds >= LEAST_ROUNDS {
            lengthening = (FRAC_PI_2 / slowest_autocorrelation(&whitened).acos()).clamp(1.0, MOST_LENGTHENING);
        }
        calm_rounds = if draws.is_none() { LEAST_ROUNDS - 1 } else { calm_rounds + usize::from(is_calm) };
        let mut positions = whitened.clone();
        for (z, x) in whitened.as_slice().chunks(density.dim()).zip(positions.as_mut_slice().chunks_mut(density.dim()))
        {
            hmc.whitening.forward(z, x, &mut Vec::new());
        }
        sample = Sample::new(density, positions);
    }
    Ok((hmc, false))
}
