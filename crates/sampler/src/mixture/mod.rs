//! An independence sampler for a few parameters with several modes and a costly log-density.
//!
//! The proposal has a Student-t distribution for each mode, fitted by importance sampling and
//! EM (Cappé, Douc, Guillin, Marin and Robert, 2008). A chain can jump between modes
//! at every draw, so their weights come out right.

mod component;
mod importance;
mod warp;

pub use importance::{ImportanceSample, WeightedDraw};
use rand::{RngExt, SeedableRng};

use self::{component::Component, importance::Pool};
use crate::{
    Error, History, LogDensity, Random, Run, Settings, Step,
    attempt::run_until_converged,
    chains::{Kernel, Started, Transition},
    optimize::Mode,
    policy,
};

/// Draws for each mode in successive rounds of fitting.
const ROUNDS: [usize; 3] = [150, 200, 300];
/// No mode is proposed so rarely that an error in its mass could hide it.
const LEAST_SHARE: f64 = 0.02;

/// The components that a patch adds, and the share of each.
const COMPONENTS_IN_A_PATCH: usize = 4;
const PATCH_SHARE: f64 = 0.06;

/// A component, its share of the proposal, and the mode that it serves.
#[derive(Clone, Debug)]
struct Member {
    share: f64,
    component: Component,
    mode: usize,
}

/// A proposal that covers every mode.
#[derive(Clone, Debug)]
pub struct Mixture {
    modes: usize,
    /// One for each mode, and then those of the patches.
    members: Vec<Member>,
    starts: Vec<Vec<f64>>,
}

impl Mixture {
    /// Fits the proposal, starting from the normal approximation at each mode.
    pub fn fit(density: &dyn LogDensity, modes: &[Mode], rng: &mut Random) -> Result<Self, Error> {
        let member = |mode: usize| {
            Some(Member { share: 1.0, component: Component::around(density, &modes[mode].normal)?, mode })
        };
        let members = (0..modes.len()).map(member).collect::<Option<_>>().ok_or(Error::NoPeak)?;
        let mut mixture = Self { modes: modes.len(), members, starts: Vec::new() };
        let (mut all, mut points) = (Vec::new(), Vec::new());
        for count in ROUNDS {
            let pool = Pool::new(&mixture, density, count, rng);
            all.extend(pool.weighted()?);
            points.extend(pool.points.into_iter().filter(|point| point.1.is_finite()));
            for Member { share, component, mode } in &mut mixture.members {
                let own: Vec<_> = all.iter().filter(|draw| draw.mode == *mode).collect();
                if let Some(refitted) = component.refitted(&own).and_then(|once| once.refitted(&own)) {
                    *component = refitted;
                }
                *share = (own.iter().map(|draw| draw.weight).sum::<f64>() / ROUNDS.len() as f64).max(LEAST_SHARE);
            }
        }
        mixture.patch(&points.iter().map(|(x, value)| (&x[..], *value)).collect::<Vec<_>>());
        mixture.starts = (0..crate::CHAINS).map(|_| choose(&all, |draw| draw.weight, rng).position.clone()).collect();
        Ok(mixture)
    }

    /// Runs Metropolis–Hastings chains with this proposal until they converge. Where they stick it is patched, for good.
    pub fn sample(
        &mut self,
        density: &dyn LogDensity,
        settings: &Settings,
        history: &mut History,
    ) -> Result<Run, Error> {
        let mut seeds = Random::seed_from_u64(settings.seed);
        let mut attempt = |mixture: &Self, budget| {
            run_until_converged(density, mixture, &Settings { seed: seeds.random(), ..*settings }, budget, history)
        };
        for patches in 0..policy::MIXTURE_PATCHES {
            let run = attempt(self, Some(policy::mixture_budget(patches, settings)))?;
            if run.is_settled() {
                return Ok(run);
            }
            let draws = run.thinned_positions(run.draw_count()).zip(run.steps().map(|step| step.log_density));
            self.patch(&draws.collect::<Vec<_>>());
        }
        attempt(self, None)
    }

    /// Adds components where the proposal is thinnest among points with known log-densities (Raftery and Bao, 2010).
    fn patch(&mut self, points: &[(&[f64], f64)]) {
        for _ in 0..COMPONENTS_IN_A_PATCH {
            let weighed = points.iter().map(|&(x, log_density)| (log_density - self.log_proposal(x), x));
            let Some((_, thinnest)) = weighed.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
            let mode = self.mode_of(thinnest);
            let Member { share, component, .. } = &self.members[mode];
            self.members.push(Member { share: PATCH_SHARE.min(*share), component: component.moved_to(thinnest), mode });
        }
    }

    /// The mode whose own component is densest at `x`. Patches do not move the borders between modes.
    fn mode_of(&self, x: &[f64]) -> usize {
        let densities = self.members[..self.modes].iter().map(|member| member.component.density(x));
        densities.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(mode, _)| mode)
    }

    fn log_proposal(&self, x: &[f64]) -> f64 {
        self.members.iter().map(|member| member.share * member.component.density(x)).sum::<f64>().ln()
    }

    fn propose(&self, rng: &mut Random) -> Vec<f64> {
        // Drawing again, component and all, only scales the proposal's density.
        loop {
            if let Some(x) = choose(&self.members, |member| member.share, rng).component.draw(rng) {
                return x;
            }
        }
    }
}

fn choose<'a, T>(items: &'a [T], weight: impl Fn(&T) -> f64, rng: &mut Random) -> &'a T {
    rand::seq::IndexedRandom::choose_weighted(items, rng, weight).expect("the weights are finite and not all zero")
}

impl Kernel for Mixture {
    fn name(&self) -> &'static str {
        "mixture-independence"
    }

    fn start<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> Result<Started<'a>, Error> {
        let here = self.starts[chain].clone();
        let (log_density, log_proposal) = (density.value(&here), self.log_proposal(&here));
        Ok((Box::new(MixtureChain { mixture: self, density, log_density, log_proposal, here, rng }), 1))
    }
}

struct MixtureChain<'a> {
    mixture: &'a Mixture,
    density: &'a dyn LogDensity,
    here: Vec<f64>,
    log_density: f64,
    log_proposal: f64,
    rng: Random,
}

impl Transition for MixtureChain<'_> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        let there = self.mixture.propose(&mut self.rng);
        let (log_density, log_proposal) = (self.density.value(&there), self.mixture.log_proposal(&there));
        let log_ratio = log_density - self.log_density - (log_proposal - self.log_proposal);
        let acceptance = if log_ratio.is_finite() { log_ratio.exp().min(1.0) } else { 0.0 };
        if self.rng.random::<f64>() < acceptance {
            (self.here, self.log_density, self.log_proposal) = (there, log_density, log_proposal);
        }
        position.copy_from_slice(&self.here);
        let (energy, step_size) = (f64::NAN, f64::NAN);
        Ok(Step { log_density: self.log_density, energy, acceptance, step_size, evaluations: 1, ..Step::default() })
    }
}
