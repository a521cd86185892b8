//! Whitened HMC, split as in Shahbaba, Lan, Johnson and Neal (2014).
//!
//! The motion under a standard normal is a rotation, which is done exactly. Kicks supply the rest
//! of the force. A quarter turn gives an independent draw when that rest is zero.
//!
//! A trajectory that loses too much energy is refined: run again with exact gradients if it
//! followed the cubic expansion, then with smaller steps, and then with differences of the value if the
//! gradient is not exact. That stays exact, because the result is accepted only if the way back would have
//! needed the same refinement (as in WALNUTS; Bou-Rabee, Carpenter, Kleppe and Liu, 2025). A draw is
//! divergent if no level of refinement is enough.

use std::{f64::consts::FRAC_PI_2, ops::RangeInclusive};

use rand::RngExt;

use crate::{
    Error, LogDensity, Random, Step, Whitening,
    chains::{Kernel, Started, Transition},
    coordinates::{Coordinates, Whitened},
    cubic::Cubic,
    standard_normal,
    whitening::dot,
};

/// The range of the energy along a trajectory beyond which it is run again.
const MAX_ENERGY_RANGE: f64 = 4.0;
/// The same for the cubic expansion. A chain would stick wherever that underrates the density by more.
const MAX_CUBIC_ERROR: f64 = 1.0;
/// How often the step may be halved.
const HALVINGS: u32 = 4;
/// And how often when it follows differences, which cost a value for each coordinate.
const HALVINGS_WITH_DIFFERENCES: RangeInclusive<u32> = 1..=3;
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
    /// Tuning shortens the duration to this many steps.
    pub most_steps: f64,
}

impl Trajectory {
    pub const QUARTER_TURN: Self =
        Self { duration: FRAC_PI_2, jitter: 0.1, step_size: FRAC_PI_2 / 2.0, most_steps: MAX_STEPS };

    pub fn steps(&self) -> f64 {
        self.duration / self.step_size
    }
}

/// Tuned HMC, and where each chain stands.
#[derive(Clone, Debug)]
pub(crate) struct Hmc<C = Whitening> {
    pub name: &'static str,
    pub whitening: C,
    pub cubic: Option<Cubic>,
    pub trajectory: Trajectory,
    pub starts: Vec<Vec<f64>>,
}

#[derive(Clone)]
pub(crate) struct Point {
    pub z: Vec<f64>,
    momentum: Vec<f64>,
    pub gradient: Vec<f64>,
    /// Where `gradient` is from.
    force: Force,
    pub log_density: f64,
}

impl Point {
    fn energy(&self) -> f64 {
        dot(&self.momentum, &self.momentum) / 2.0 - self.log_density
    }

    fn copy_from(&mut self, other: &Self) {
        self.z.copy_from_slice(&other.z);
        self.momentum.copy_from_slice(&other.momentum);
        self.gradient.copy_from_slice(&other.gradient);
        (self.force, self.log_density) = (other.force, other.log_density);
    }

    fn kick(&mut self, time: f64) {
        for ((momentum, slope), z) in self.momentum.iter_mut().zip(&self.gradient).zip(&self.z) {
            *momentum += time * (slope + z);
        }
    }

    fn rotate(&mut self, (sin, cos): (f64, f64)) {
        for (z, momentum) in self.z.iter_mut().zip(&mut self.momentum) {
            (*z, *momentum) = (cos * *z + sin * *momentum, cos * *momentum - sin * *z);
        }
    }
}

/// What a trajectory follows.
#[derive(Clone, Copy, PartialEq)]
enum Force {
    Cubic,
    Gradient,
    /// Differences of the value, where the gradient is not exact.
    Differences,
}

/// How finely a trajectory is integrated.
#[derive(Clone, Copy)]
struct Refinement {
    steps: u32,
    force: Force,
}

struct Integrator<'a> {
    density: Whitened<'a>,
    cubic: Option<&'a Cubic>,
    evaluations: u32,
}

impl Integrator<'_> {
    fn update(&mut self, point: &mut Point, force: Force) {
        point.force = force;
        match force {
            Force::Cubic => _ = self.cubic.expect("it was measured").evaluate(&point.z, &mut point.gradient),
            Force::Gradient => {
                point.log_density = self.density.log_density(&point.z, &mut point.gradient);
                self.evaluations += 1;
            }
            Force::Differences => {
                point.log_density = self.density.differences(&point.z, &mut point.gradient);
                self.evaluations += 1 + point.z.len() as u32;
            }
        }
    }

    /// Each way to take a trajectory of about this many `steps`, from the cheapest.
    fn refinements(&self, steps: u32) -> impl Iterator<Item = Refinement> + Clone + use<> {
        let halved = move |force| move |halvings: u32| Refinement { steps: steps << halvings, force };
        let is_exact = self.density.density.has_exact_gradient();
        let differences = HALVINGS_WITH_DIFFERENCES.filter(move |_| !is_exact);
        (self.cubic.map(|_| halved(Force::Cubic)(0)).into_iter())
            .chain((0..=HALVINGS).map(halved(Force::Gradient)))
            .chain(differences.map(halved(Force::Differences)))
    }

    /// Moves `point` along a trajectory. Returns false as soon as its energy strays.
    fn run(&mut self, point: &mut Point, duration: f64, Refinement { steps, force }: Refinement) -> bool {
        let (step, has_values) = (duration / f64::from(steps), force != Force::Cubic);
        let (turn, mut lowest, mut highest) = (step.sin_cos(), point.energy(), point.energy());
        let mut keeps_energy = |point: &Point| {
            let energy = point.energy();
            (lowest, highest) = (lowest.min(energy), highest.max(energy));
            !energy.is_nan() && highest - lowest <= if has_values { MAX_ENERGY_RANGE } else { MAX_CUBIC_ERROR }
        };
        if point.force != force {
            self.update(point, force);
        }
        for _ in 0..steps {
            point.kick(step / 2.0);
            point.rotate(turn);
            self.update(point, force);
            point.kick(step / 2.0);
            if has_values && !keeps_energy(point) {
                return false;
            }
        }
        if !has_values {
            point.log_density = self.density.value(&point.z);
            self.evaluations += 1;
        }
        keeps_energy(point)
    }
}

pub(crate) struct HmcChain<'a> {
    integrator: Integrator<'a>,
    pub trajectory: Trajectory,
    pub here: Point,
    proposal: Point,
    way_back: Point,
    rng: Random,
}

impl<C: Coordinates> Hmc<C> {
    pub fn chain<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> HmcChain<'a> {
        let z = self.whitening.inverse(&self.starts[chain]);
        let mut here = Point { momentum: z.clone(), gradient: z.clone(), z, force: Force::Gradient, log_density: 0.0 };
        let mut integrator =
            Integrator { density: Whitened::new(density, &self.whitening), cubic: self.cubic.as_ref(), evaluations: 0 };
        integrator.update(&mut here, Force::Gradient);
        let trajectory = self.trajectory;
        HmcChain { integrator, trajectory, proposal: here.clone(), way_back: here.clone(), here, rng }
    }
}

impl<C: Coordinates> Kernel for Hmc<C> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn start<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> Result<Started<'a>, Error> {
        Ok((Box::new(self.chain(density, chain, rng)), 1))
    }
}

impl HmcChain<'_> {
    /// Puts the chain at the whitened point `z`.
    pub fn move_to(&mut self, z: &[f64]) {
        self.here.z.copy_from_slice(z);
        self.integrator.update(&mut self.here, Force::Gradient);
    }

    /// Takes a draw. Its `acceptance` is that of the first try, which is what tuning needs.
    pub fn advance(&mut self) -> Step {
        let Self { integrator, trajectory, here, proposal, way_back, rng } = self;
        let duration = trajectory.duration * (1.0 + trajectory.jitter * rng.random_range(-1.0..1.0));
        let steps = (duration / trajectory.step_size + rng.random::<f64>()).clamp(1.0, MAX_STEPS) as u32;
        let levels = integrator.refinements(steps);
        here.momentum.fill_with(|| standard_normal(rng));
        integrator.evaluations = 0;

        let found = levels.clone().enumerate().find(|&(_, refinement)| {
            proposal.copy_from(here);
            integrator.run(proposal, duration, refinement)
        });
        let (mut acceptance, mut step_size) = (0.0, duration / f64::from(steps));
        if let Some((level, refinement)) = found {
            let probability = (here.energy() - proposal.energy()).exp().min(1.0);
            (acceptance, step_size) =
                (if level == 0 { probability } else { 0.0 }, duration / f64::from(refinement.steps));
            let fails_on_way_back = |refinement| {
                way_back.copy_from(proposal);
                !integrator.run(way_back, -duration, refinement)
            };
            if rng.random::<f64>() < probability && levels.take(level).all(fails_on_way_back) {
                std::mem::swap(here, proposal);
            }
        }
        let (evaluations, divergent) = (integrator.evaluations, found.is_none());
        Step {
            tree_depth: None,
            log_density: here.log_density,
            energy: here.energy(),
            acceptance,
            step_size,
            evaluations,
            divergent,
            mode: 0,
        }
    }
}

impl Transition for HmcChain<'_> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        let step = self.advance();
        let log_jacobian = self.integrator.density.unwhiten(&self.here.z, position);
        Ok(Step { log_density: step.log_density - log_jacobian, ..step })
    }
}
