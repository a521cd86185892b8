//! An independence sampler for a few parameters with several modes and a costly log-density.
//!
//! The proposal has a Student-t distribution for each mode, fitted by importance sampling and
//! EM (Cappé, Douc, Guillin, Marin and Robert, 2008). A chain can jump between modes
//! at every draw, so their weights come out right.

mod component;
mod warp;

use rand::{RngExt, SeedableRng};

use self::component::Component;
use crate::{
    Error, LogDensity, Random, Run, Settings, Step,
    chains::{Kernel, Started, Transition},
    optimize::Mode,
    run::run_until_converged,
};

/// Draws for each mode in successive rounds of fitting.
const ROUNDS: [usize; 3] = [150, 200, 300];

/// How often chains that stick may start again with more components, and the share of each of those.
const PATCHES: usize = 4;
const PATCH_SHARE: f64 = 0.06;

/// A draw of an importance sample.
#[derive(Clone, Debug)]
pub struct WeightedDraw {
    /// The coordinates.
    pub position: Vec<f64>,
    /// The mode that it belongs to.
    pub mode: usize,
    /// The weights of a sample sum to one.
    pub weight: f64,
}

/// A proposal that covers every mode.
#[derive(Clone, Debug)]
pub struct Mixture {
    /// A share and a component for each mode, and then for each patch.
    components: Vec<(f64, Component)>,
    starts: Vec<Vec<f64>>,
}

impl Mixture {
    /// Fits the proposal, starting from the normal approximation at each mode.
    pub fn fit(density: &dyn LogDensity, modes: &[Mode], rng: &mut Random) -> Result<Self, Error> {
        let components = modes.iter().map(|mode| Some((1.0, Component::around(density, &mode.normal)?)));
        let components = components.collect::<Option<_>>().ok_or(Error::NoPeak)?;
        let mut mixture = Self { components, starts: Vec::new() };
        let mut pool = Vec::new();
        for count in ROUNDS {
            pool.extend(mixture.importance_sample(density, count, rng)?);
            for (mode, (share, component)) in mixture.components.iter_mut().enumerate() {
                let own: Vec<_> = pool.iter().filter(|draw| draw.mode == mode).collect();
                if let Some(refitted) = component.refitted(&own).and_then(|once| once.refitted(&own)) {
                    *component = refitted;
                }
                // No mode is proposed so rarely that an error in its mass could hide it.
                *share = (own.iter().map(|draw| draw.weight).sum::<f64>() / ROUNDS.len() as f64).max(0.02);
            }
        }
        mixture.starts = (0..crate::CHAINS).map(|_| choose(&pool, |draw| draw.weight, rng).position.clone()).collect();
        Ok(mixture)
    }

    /// Draws `per_mode` points around each mode, however light, and weighs them.
    pub fn importance_sample(
        &self,
        density: &dyn LogDensity,
        per_mode: usize,
        rng: &mut Random,
    ) -> Result<Vec<WeightedDraw>, Error> {
        let mut draws = Vec::new();
        for (_, component) in &self.components {
            for position in (0..per_mode).filter_map(|_| component.draw(rng)) {
                let proposal: f64 = self.components.iter().map(|(_, own)| own.density(&position)).sum();
                let (mode, log_weight) = (self.nearest(&position), density.value(&position) - proposal.ln());
                if log_weight.is_finite() {
                    draws.push(WeightedDraw { position, mode, weight: log_weight });
                }
            }
        }
        let largest = draws.iter().map(|draw| draw.weight).reduce(f64::max).ok_or(Error::NoStart)?;
        let total: f64 = draws.iter().map(|draw| (draw.weight - largest).exp()).sum();
        draws.iter_mut().for_each(|draw| draw.weight = (draw.weight - largest).exp() / total);
        Ok(draws)
    }

    /// Runs Metropolis–Hastings chains with this proposal until they converge.
    pub fn sample(&self, density: &dyn LogDensity, settings: &Settings) -> Result<Run, Error> {
        let (mut mixture, mut seeds) = (self.clone(), Random::seed_from_u64(settings.seed));
        let mut attempt = |mixture: &Self, patience| {
            run_until_converged(density, mixture, &Settings { seed: seeds.random(), ..*settings }, patience)
        };
        for patch in 1..=PATCHES {
            let run = attempt(&mixture, Some((3 + 3 * patch) * settings.target_ess() + 2000))?;
            if run.is_settled() {
                return Ok(run);
            }
            mixture.patch(&run);
        }
        attempt(&mixture, None)
    }

    /// Adds components where the proposal was thinnest, as in Raftery and Bao (2010).
    fn patch(&mut self, run: &Run) {
        for _ in 0..4 {
            let draws = run.thinned_positions(run.draw_count()).zip(run.steps());
            let weighed = draws.map(|(x, step)| (step.log_density - self.log_proposal(x), x));
            let Some((_, thinnest)) = weighed.max_by(|a, b| a.0.total_cmp(&b.0)) else { return };
            self.components.push((PATCH_SHARE, self.components[self.nearest(thinnest)].1.moved_to(thinnest)));
        }
    }

    fn nearest(&self, x: &[f64]) -> usize {
        let densities = self.components.iter().map(|(_, component)| component.density(x));
        densities.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
    }

    fn log_proposal(&self, x: &[f64]) -> f64 {
        self.components.iter().map(|(share, component)| share * component.density(x)).sum::<f64>().ln()
    }

    fn propose(&self, rng: &mut Random) -> Vec<f64> {
        // Drawing again, component and all, only scales the proposal's density.
        loop {
            if let Some(x) = choose(&self.components, |component| component.0, rng).1.draw(rng) {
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
        Ok((Box::new(MixtureChain { mixture: self, density, log_density: density.value(&here), here, rng }), 1))
    }
}

struct MixtureChain<'a> {
    mixture: &'a Mixture,
    density: &'a dyn LogDensity,
    here: Vec<f64>,
    log_density: f64,
    rng: Random,
}

impl Transition for MixtureChain<'_> {
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error> {
        let there = self.mixture.propose(&mut self.rng);
        let asymmetry = self.mixture.log_proposal(&there) - self.mixture.log_proposal(&self.here);
        let log_density = self.density.value(&there);
        let log_ratio = log_density - self.log_density - asymmetry;
        let acceptance = if log_ratio.is_finite() { log_ratio.exp().min(1.0) } else { 0.0 };
        if self.rng.random::<f64>() < acceptance {
            (self.here, self.log_density) = (there, log_density);
        }
        position.copy_from_slice(&self.here);
        let (energy, step_size) = (f64::NAN, f64::NAN);
        Ok(Step { log_density: self.log_density, energy, acceptance, step_size, evaluations: 1, divergent: false })
    }
}
