//! An independence sampler for a few parameters with several modes and a costly log-density.
//!
//! The proposal is a mixture of Student-t distributions, fitted to each mode by importance
//! sampling and EM (Cappé, Douc, Guillin, Marin and Robert, 2008). A chain can jump between modes
//! at every draw, so their weights come out right.

use nalgebra::{DMatrix, DVector};
use rand::{RngExt, SeedableRng};
use rand_distr::ChiSquared;

use crate::{
    Error, LogDensity, Random, Run, Settings, Step, Whitening,
    chains::{Kernel, Started, Transition},
    optimize::Mode,
    run::run_until_converged,
};

const DEGREES_OF_FREEDOM: f64 = 7.0;
const COMPONENTS_PER_MODE: usize = 4;
/// Draws for each mode in successive rounds of fitting.
const ROUNDS: [usize; 3] = [200, 250, 350];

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

#[derive(Clone, Debug)]
struct Component {
    mode: usize,
    /// The share within its mode.
    share: f64,
    shape: Whitening,
    inverse_root: DMatrix<f64>,
    log_volume: f64,
}

impl Component {
    fn new(mode: usize, share: f64, shape: Whitening) -> Option<Self> {
        Some(Self {
            mode,
            share,
            inverse_root: shape.root.clone().try_inverse()?,
            log_volume: shape.log_volume(),
            shape,
        })
    }

    fn squared_distance(&self, x: &[f64]) -> f64 {
        (&self.inverse_root * (DVector::from_column_slice(x) - &self.shape.centre)).norm_squared()
    }

    /// The density times the share, up to a constant that all components have in common.
    fn density(&self, x: &[f64]) -> f64 {
        let power = -(DEGREES_OF_FREEDOM + x.len() as f64) / 2.0;
        self.share * (power * (self.squared_distance(x) / DEGREES_OF_FREEDOM).ln_1p() - self.log_volume).exp()
    }

    fn draw(&self, rng: &mut Random) -> Vec<f64> {
        let chi_squared: f64 = rng.sample(ChiSquared::new(DEGREES_OF_FREEDOM).expect("positive"));
        let offset = DVector::from_vec(self.shape.draw(rng)) - &self.shape.centre;
        (&self.shape.centre + offset * (DEGREES_OF_FREEDOM / chi_squared).sqrt()).data.into()
    }

    /// The M step. A few imaginary draws from the old shape keep it from collapsing.
    fn refit(&self, draws: &[(&[f64], f64)], total: f64) -> Option<Self> {
        const INERTIA: f64 = 8.0;
        let dim = self.shape.dim() as f64;
        let (mut count, mut pull) = (INERTIA, INERTIA);
        let mut shift = DVector::zeros(self.shape.dim());
        let mut scatter = INERTIA * &self.shape.root * self.shape.root.transpose();
        for &(x, weight) in draws {
            let scaled = weight * (DEGREES_OF_FREEDOM + dim) / (DEGREES_OF_FREEDOM + self.squared_distance(x));
            let offset = DVector::from_column_slice(x) - &self.shape.centre;
            scatter.ger(scaled, &offset, &offset, 1.0);
            shift += scaled * offset;
            (count, pull) = (count + weight, pull + scaled);
        }
        scatter.ger(-1.0 / pull, &shift, &shift, 1.0);
        let shape = Whitening { centre: &self.shape.centre + shift / pull, root: (scatter / count).cholesky()?.l() };
        Self::new(self.mode, count / (total + INERTIA * COMPONENTS_PER_MODE as f64), shape)
    }
}

/// A proposal that covers every mode.
#[derive(Clone, Debug)]
pub struct Mixture {
    components: Vec<Component>,
    masses: Vec<f64>,
    starts: Vec<Vec<f64>>,
    /// The share of random-walk steps, which free a chain from where the proposal is too thin.
    local_share: f64,
}

impl Mixture {
    /// Fits the proposal, starting from the normal approximation at each mode.
    pub fn fit(density: &dyn LogDensity, modes: &[Mode], rng: &mut Random) -> Result<Self, Error> {
        let mut components = Vec::new();
        for (index, Mode { normal, .. }) in modes.iter().enumerate() {
            for _ in 0..COMPONENTS_PER_MODE {
                let centre = normal.centre.lerp(&DVector::from_vec(normal.draw(rng)), 0.5);
                let shape = Whitening { centre, root: normal.root.clone() };
                components.push(Component::new(index, 1.0 / COMPONENTS_PER_MODE as f64, shape).ok_or(Error::NoPeak)?);
            }
        }
        let mut mixture = Self { components, masses: vec![1.0; modes.len()], starts: Vec::new(), local_share: 0.0 };
        let mut pool = Vec::new();
        for count in ROUNDS {
            pool.extend(mixture.importance_sample(density, count, rng)?);
            for mode in 0..modes.len() {
                let own: Vec<_> = pool.iter().filter(|draw| draw.mode == mode).collect();
                mixture.refit(mode, &own);
            }
        }
        for (mode, mass) in mixture.masses.iter_mut().enumerate() {
            // No mode is proposed so rarely that an error in its mass could hide it.
            let weight: f64 = pool.iter().filter(|draw| draw.mode == mode).map(|draw| draw.weight).sum();
            *mass = (weight / ROUNDS.len() as f64).max(0.02);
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
        for own in self.components.chunks(COMPONENTS_PER_MODE) {
            for _ in 0..per_mode {
                let position = choose(own, |component| component.share, rng).draw(rng);
                let densities: Vec<f64> =
                    self.components.iter().map(|component| component.density(&position)).collect();
                let nearest = (0..densities.len()).max_by(|&a, &b| densities[a].total_cmp(&densities[b])).unwrap_or(0);
                let log_weight = density.value(&position) - densities.iter().sum::<f64>().ln();
                if log_weight.is_finite() {
                    draws.push(WeightedDraw { position, mode: self.components[nearest].mode, weight: log_weight });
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

    fn refit(&mut self, mode: usize, draws: &[&WeightedDraw]) {
        // Weights are truncated as in Ionides (2008), and scaled to sum to the effective size.
        let cap = draws.iter().map(|draw| draw.weight).sum::<f64>() / (draws.len() as f64).sqrt();
        let weights = DVector::from_iterator(draws.len(), draws.iter().map(|draw| draw.weight.min(cap)));
        let weights = &weights * (weights.sum() / weights.norm_squared());
        let own = &mut self.components[mode * COMPONENTS_PER_MODE..][..COMPONENTS_PER_MODE];
        for _ in 0..4 {
            let totals: Vec<f64> =
                draws.iter().map(|draw| own.iter().map(|c| c.density(&draw.position)).sum()).collect();
            let refitted = own.iter().map(|component| {
                let share = |k: usize| weights[k] * component.density(&draws[k].position) / totals[k];
                let shared: Vec<_> = (0..draws.len()).map(|k| (&draws[k].position[..], share(k))).collect();
                component.refit(&shared, weights.sum()).filter(|refitted| refitted.share.is_finite())
            });
            let Some(refitted) = refitted.collect::<Option<Vec<_>>>() else { return };
            own.clone_from_slice(&refitted);
        }
    }

    fn log_proposal(&self, x: &[f64]) -> f64 {
        self.components.iter().map(|component| self.masses[component.mode] * component.density(x)).sum::<f64>().ln()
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
        let Self { mixture, rng, .. } = self;
        let component = choose(&mixture.components, |c| mixture.masses[c.mode] * c.share, rng);
        let (mut there, is_local) = (component.draw(rng), rng.random_bool(mixture.local_share));
        if is_local {
            for ((there, here), centre) in there.iter_mut().zip(&self.here).zip(&component.shape.centre) {
                *there = here + 0.8 * (*there - centre);
            }
        }
        let log_density = self.density.value(&there);
        let asymmetry = if is_local { 0.0 } else { mixture.log_proposal(&there) - mixture.log_proposal(&self.here) };
        let log_ratio = log_density - self.log_density - asymmetry;
        let acceptance = if log_ratio.is_finite() { log_ratio.exp().min(1.0) } else { 0.0 };
        if rng.random::<f64>() < acceptance {
            (self.here, self.log_density) = (there, log_density);
        }
        position.copy_from_slice(&self.here);
        let (energy, step_size) = (f64::NAN, f64::NAN);
        Ok(Step { log_density: self.log_density, energy, acceptance, step_size, evaluations: 1, divergent: false })
    }
}
