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
    /// For each mode, its share and its part of the proposal.
    components: Vec<(f64, Component)>,
    starts: Vec<Vec<f64>>,
    /// The share of random-walk steps, which free a chain from where the proposal is too thin.
    local_share: f64,
}

impl Mixture {
    /// Fits the proposal, starting from the normal approximation at each mode.
    pub fn fit(density: &dyn LogDensity, modes: &[Mode], rng: &mut Random) -> Result<Self, Error> {
        let components = modes.iter().map(|mode| Some((1.0, Component::around(density, &mode.normal)?)));
        let components = components.collect::<Option<_>>().ok_or(Error::NoPeak)?;
        let mut mixture = Self { components, starts: Vec::new(), local_share: 0.0 };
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
                let densities: Vec<f64> = self.components.iter().map(|(_, own)| own.density(&position)).collect();
                let mode = (0..densities.len()).max_by(|&a, &b| densities[a].total_cmp(&densities[b])).unwrap_or(0);
                let log_weight = density.value(&position) - densities.iter().sum::<f64>().ln();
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
        let seed = Random::seed_from_u64(settings.seed).random();
        let settings = &Settings { seed, ..*settings };
        let run = run_until_converged(density, self, settings, Some(8 * settings.target_ess() + 2000))?;
        if run.is_settled() {
            return Ok(run);
        }
        run_until_converged(density, &Self { local_share: 0.4, ..self.clone() }, settings, None)
    }

    fn log_proposal(&self, x: &[f64]) -> f64 {
        self.components.iter().map(|(share, component)| share * component.density(x)).sum::<f64>().ln()
    }

    /// A move from `here`, and the log of how much likelier it is to be proposed than the way back.
    fn propose(&self, here: &[f64], rng: &mut Random) -> (Vec<f64>, f64) {
        let is_local = rng.random_bool(self.local_share);
        // Drawing again, mode and all, only scales the proposal's density.
        loop {
            let component = &choose(&self.components, |component| component.0, rng).1;
            if is_local {
                return (component.step(rng).iter().zip(here).map(|(step, here)| here + 0.8 * step).collect(), 0.0);
            }
            if let Some(there) = component.draw(rng) {
                let asymmetry = self.log_proposal(&there) - self.log_proposal(here);
                return (there, asymmetry);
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
        let (there, asymmetry) = self.mixture.propose(&self.here, &mut self.rng);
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
