//! HMC within modes and jumps between them, as in Pompe, Holmes and Łatuszyński (2020).
//!
//! The posterior is split into a part for each mode, by weights that are smooth and sum to one at
//! every point. A chain's state is a point and a part. It takes an HMC step in that part, and then
//! proposes the point with the same whitened coordinates in another. The draws follow the posterior
//! exactly, so each mode gets its true mass and not Laplace's estimate of it.

use nalgebra::{DMatrix, DVector};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};

use crate::{
    Error, LogDensity, Random, Step,
    chains::{Kernel, Started, Transition},
    hmc::{Hmc, HmcChain},
    optimize::{Mode, shares},
};

/// The weights come from Student-t distributions, whose tails keep a part's edge gentle.
const DEGREES_OF_FREEDOM: f64 = 7.0;
/// No mode is proposed more rarely than this, so that an error in Laplace's estimate cannot hide it.
const LEAST_PROPOSED: f64 = 0.05;
/// The relative Monte Carlo error that the chance visits to a light mode may leave in an sd.
const SD_ERROR: f64 = 0.04;

/// A Student-t distribution at each mode, weighted by its mass.
pub(crate) struct Partition {
    modes: Vec<Mode>,
    precisions: Vec<DMatrix<f64>>,
}

impl Partition {
    pub fn new(modes: &[Mode]) -> Result<Self, Error> {
        let precision = |mode: &Mode| mode.normal.root.clone().try_inverse().map(|inverse| inverse.tr_mul(&inverse));
        Ok(Self {
            precisions: modes.iter().map(precision).collect::<Option<_>>().ok_or(Error::NoPeak)?,
            modes: modes.into(),
        })
    }

    /// The log of part `own`'s weight at `x`, and its gradient.
    fn log_weight(&self, own: usize, x: &[f64]) -> (f64, DVector<f64>) {
        let power = (DEGREES_OF_FREEDOM + x.len() as f64) / 2.0;
        let at_mode = |(mode, precision): (&Mode, &DMatrix<f64>)| {
            let offset = DVector::from_column_slice(x) - &mode.normal.centre;
            let pull = precision * &offset;
            let spread = DEGREES_OF_FREEDOM + pull.dot(&offset);
            (mode.log_density - power * spread.ln(), pull * (-2.0 * power / spread))
        };
        let each: Vec<_> = self.modes.iter().zip(&self.precisions).map(at_mode).collect();
        let largest = each.iter().map(|one| one.0).fold(f64::NEG_INFINITY, f64::max);
        let log_total = largest + each.iter().map(|one| (one.0 - largest).exp()).sum::<f64>().ln();
        let mut gradient = each[own].1.clone();
        each.iter().for_each(|(value, slope)| gradient.axpy(-(value - log_total).exp(), slope, 1.0));
        (each[own].0 - log_total, gradient)
    }

    /// The draws that it takes to get every sd right. A light mode far from the main one adds much to a variance.
    fn least_draws(&self) -> usize {
        let needed = |(mode, share): (&Mode, f64)| {
            let squared = mode.squared_reach(&self.modes[0]);
            share * (squared / (1.0 + share * squared) / (2.0 * SD_ERROR)).powi(2)
        };
        self.modes.iter().zip(shares(&self.modes)).map(needed).fold(0.0, f64::max) as usize
    }
}

/// The posterior times one part's weight.
pub(crate) struct Part<'a> {
    pub density: &'a dyn LogDensity,
    pub partition: &'a Partition,
    pub mode: usize,
}

impl LogDensity for Part<'_> {
    fn dim(&self) -> usize {
        self.density.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let (value, (log_weight, slopes)) =
            (self.density.log_density(x, gradient), self.partition.log_weight(self.mode, x));
        gradient.iter_mut().zip(&slopes).for_each(|(own, slope)| *own += slope);
        value + log_weight
    }

    fn names(&self) -> Vec<String> {
        self.density.names()
    }
}

/// Tuned HMC for each part.
pub(crate) struct Jumps<'a> {
    partition: &'a Partition,
    parts: Vec<(Part<'a>, Hmc)>,
}

impl<'a> Jumps<'a> {
    pub fn new(partition: &'a Partition, mut parts: Vec<(Part<'a>, Hmc)>) -> Self {
        // Triangular roots point the same way in every mode, so a jump keeps a point on its side of a skew.
        for (_, hmc) in &mut parts {
            let root = &mut hmc.whitening.root;
            *root = (&*root * root.transpose()).cholesky().map_or_else(|| root.clone(), |factor| factor.l());
        }
        Self { partition, parts }
    }

    pub fn shrink_steps(&mut self, factor: f64) {
        self.parts.iter_mut().for_each(|(_, hmc)| hmc.trajectory.step_size *= factor);
    }
}

impl Kernel for Jumps<'_> {
    fn name(&self) -> &'static str {
        "whitened-hmc with jumps"
    }

    /// The chains start in different modes, so R-hat shows it if they cannot jump.
    fn start<'a>(&'a self, _: &'a dyn LogDensity, chain: usize, mut rng: Random) -> Result<Started<'a>, Error> {
        let chains = self.parts.iter().map(|(part, hmc)| hmc.chain(part, chain, Random::from_rng(&mut rng))).collect();
        let chain = JumpingChain {
            partition: self.partition,
            chains,
            log_volumes: self.parts.iter().map(|(_, hmc)| hmc.whitening.log_volume()).collect(),
            proposed: shares(&self.partition.modes).map(|share| share.max(LEAST_PROPOSED)).collect(),
            mode: chain % self.parts.len(),
            rng,
        };
        Ok((Box::new(chain), self.parts.len() as u64))
    }

    fn least_draws(&self) -> usize {
        self.partition.least_draws()
    }
}

struct JumpingChain<'a> {
    partition: &'a Partition,
    chains: Vec<HmcChain<'a>>,
    log_volumes: Vec<f64>,
    /// How often each mode is proposed, relative to the others.
    proposed: Vec<f64>,
    mode: usize,
    rng: Random,
}

impl JumpingChain<'_> {
    fn jump(&mut self) {
        let (from, total) = (self.mode, self.proposed.iter().sum::<f64>());
        let others: Vec<usize> = (0..self.chains.len()).filter(|&mode| mode != from).collect();
        let to = *others.choose_weighted(&mut self.rng, |&mode| self.proposed[mode]).expect("there are several modes");
        let z = self.chains[from].here.z.clone();
        self.chains[to].move_to(&z);
        // The density in whitened coordinates, over the chance of proposing this mode from the other.
        let height = |mode: usize, other: usize| {
            let chance = self.proposed[mode] / (total - self.proposed[other]);
            self.chains[mode].here.log_density + self.log_volumes[mode] - chance.ln()
        };
        let log_ratio = height(to, from) - height(from, to);
        if log_ratio.is_finite() && self.rng.random::<f64>().ln() < log_ratio {
            self.mode = to;
        }
    }
}

impl Transition for JumpingChain<'_> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        self.jump();
        let step = self.chains[self.mode].step(position)?;
        let log_density = step.log_density - self.partition.log_weight(self.mode, position).0;
        Ok(Step { log_density, evaluations: step.evaluations + 1, mode: self.mode, ..step })
    }
}
