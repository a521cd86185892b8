//! Whitened HMC, split as in Shahbaba, Lan, Johnson and Neal (2014).
//!
//! The motion under a standard normal is a rotation, which is done exactly. Kicks supply the rest
//! of the force. A quarter turn gives an independent draw when that rest is zero.

use std::f64::consts::FRAC_PI_2;

use rand::RngExt;

use crate::{
    Error, LogDensity, Random, Step, Whitening,
    chains::{Kernel, Started, Transition},
    cubic::Cubic,
    standard_normal,
    whitening::{Whitened, dot},
};

/// Stan's limit is 1,000. Short trajectories have less time to blow up, so ours is stricter.
const MAX_ENERGY_ERROR: f64 = 100.0;
/// No trajectory takes more steps than this.
pub(crate) const MAX_STEPS: f64 = 256.0;

/// The shape of the trajectories.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trajectory {
    /// The mean duration.
    pub duration: f64,
    /// The relative spread of the duration, which keeps clear of periodic orbits.
    pub jitter: f64,
    pub step_size: f64,
}

impl Trajectory {
    pub const QUARTER_TURN: Self = Self { duration: FRAC_PI_2, jitter: 0.1, step_size: FRAC_PI_2 / 2.0 };

    pub fn steps(&self) -> f64 {
        self.duration / self.step_size
    }
}

/// Tuned HMC, and where each chain stands.
#[derive(Clone, Debug)]
pub(crate) struct Hmc {
    pub whitening: Whitening,
    pub cubic: Option<Cubic>,
    pub trajectory: Trajectory,
    pub starts: Vec<Vec<f64>>,
}

#[derive(Clone)]
pub(crate) struct Point {
    pub z: Vec<f64>,
    pub gradient: Vec<f64>,
    pub log_density: f64,
}

pub(crate) struct HmcChain<'a> {
    density: Whitened<'a>,
    cubic: Option<&'a Cubic>,
    pub trajectory: Trajectory,
    pub here: Point,
    proposal: Point,
    momentum: Vec<f64>,
    rng: Random,
}

impl Hmc {
    pub fn chain<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> HmcChain<'a> {
        let z: Vec<f64> = self.whitening.whiten(&self.starts[chain]).data.into();
        let mut density = Whitened::new(density, &self.whitening);
        let mut gradient = z.clone();
        let log_density = density.log_density(&z, &mut gradient);
        if let Some(cubic) = &self.cubic {
            cubic.gradient(&z, &mut gradient);
        }
        let here = Point { z, gradient, log_density };
        let (cubic, trajectory) = (self.cubic.as_ref(), self.trajectory);
        HmcChain { density, cubic, trajectory, proposal: here.clone(), momentum: here.z.clone(), here, rng }
    }
}

impl Kernel for Hmc {
    fn name(&self) -> &'static str {
        "whitened-hmc"
    }

    fn start<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> Result<Started<'a>, Error> {
        Ok((Box::new(self.chain(density, chain, rng)), 1))
    }
}

impl HmcChain<'_> {
    pub fn advance(&mut self) -> Step {
        let Self { density, cubic, trajectory, here, proposal, momentum, rng } = self;
        let mut duration = trajectory.duration * (1.0 + trajectory.jitter * rng.random_range(-1.0..1.0));
        // An occasional finer step lets a chain into, and out of, places too narrow for the usual one.
        let step_size = trajectory.step_size / if rng.random_ratio(1, 10) { 2.5 } else { 1.0 };
        duration = duration.min(MAX_STEPS * step_size);
        let steps = (duration / step_size + rng.random::<f64>()).max(1.0) as u32;
        let step_size = duration / f64::from(steps);
        let (sin, cos) = step_size.sin_cos();

        momentum.fill_with(|| standard_normal(rng));
        let energy = dot(momentum, momentum) / 2.0 - here.log_density;
        proposal.z.copy_from_slice(&here.z);
        proposal.gradient.copy_from_slice(&here.gradient);
        let kick = |momentum: &mut [f64], point: &Point, time: f64| {
            for ((momentum, slope), z) in momentum.iter_mut().zip(&point.gradient).zip(&point.z) {
                *momentum += time * (slope + z);
            }
        };
        let mut evaluations = 0;
        for step in 0..steps {
            kick(momentum, proposal, if step == 0 { step_size / 2.0 } else { step_size });
            for (z, momentum) in proposal.z.iter_mut().zip(momentum.iter_mut()) {
                (*z, *momentum) = (cos * *z + sin * *momentum, cos * *momentum - sin * *z);
            }
            if let Some(cubic) = cubic {
                cubic.gradient(&proposal.z, &mut proposal.gradient);
                continue;
            }
            proposal.log_density = density.log_density(&proposal.z, &mut proposal.gradient);
            evaluations += 1;
            if !proposal.log_density.is_finite() {
                break;
            }
        }
        kick(momentum, proposal, step_size / 2.0);
        if cubic.is_some() {
            proposal.log_density = density.value(&proposal.z);
            evaluations += 1;
        }

        let proposed_energy = dot(momentum, momentum) / 2.0 - proposal.log_density;
        let divergent = !proposed_energy.is_finite() || proposed_energy - energy > MAX_ENERGY_ERROR;
        let acceptance = if divergent { 0.0 } else { (energy - proposed_energy).exp().min(1.0) };
        let accepted = rng.random::<f64>() < acceptance;
        if accepted {
            std::mem::swap(here, proposal);
        }
        let energy = if accepted { proposed_energy } else { energy };
        Step { log_density: here.log_density, energy, acceptance, step_size, evaluations, divergent }
    }
}

impl Transition for HmcChain<'_> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        let step = self.advance();
        self.density.whitening.unwhiten(&self.here.z, position);
        Ok(step)
    }
}
