//! Chooses and tunes a sampler, and takes smaller steps when it diverges.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::{Rng, SeedableRng};

use crate::{
    CHAINS, Error, LogDensity, Random, Run, Sampler, Settings, Whitening,
    chains::Kernel,
    density::usable_start,
    hmc::{Hmc, MAX_STEPS},
    nuts::Nuts,
    optimize::find_modes,
    run::run_until_converged,
    warmup,
};

/// Above this dimension a dense whitening costs more than it saves.
const MAX_DENSE_DIM: usize = 600;
/// With an R-hat above this the chains are in different places, and not merely slow.
const FAR_APART: f64 = 1.3;
/// The target acceptance of NUTS in successive runs.
const NUTS_ACCEPTANCE: [f64; 3] = [0.8, 0.95, 0.99];
/// The factor on HMC's tuned step in successive runs.
const HMC_STEP_FACTORS: [f64; 2] = [1.0, 0.3];

/// Draws from `density` until the convergence rule holds or a cap is reached.
pub fn sample(density: &dyn LogDensity, settings: &Settings) -> Result<Run, Error> {
    Attempts::new(density, settings).sample(None)
}

/// As [`sample`], for a posterior whose only mode and its curvature are known.
pub fn sample_around(density: &dyn LogDensity, normal: &Whitening, settings: &Settings) -> Result<Run, Error> {
    Attempts::new(density, settings).sample(Some(normal))
}

/// As [`sample_around`], for a caller with another density to turn to. [`Sampler::Auto`] then gives
/// up where it would take smaller steps or turn to NUTS.
pub fn try_around(density: &dyn LogDensity, normal: &Whitening, settings: &Settings) -> Result<Run, Error> {
    Attempts { persists: false, ..Attempts::new(density, settings) }.sample(Some(normal))
}

/// Successive runs on one density, and what they have cost.
struct Attempts<'a> {
    density: &'a dyn LogDensity,
    settings: Settings,
    rng: Random,
    evaluations: u64,
    persists: bool,
}

impl<'a> Attempts<'a> {
    fn new(density: &'a dyn LogDensity, settings: &Settings) -> Self {
        Self { density, settings: *settings, rng: Random::seed_from_u64(settings.seed), evaluations: 0, persists: true }
    }

    fn sample(mut self, normal: Option<&Whitening>) -> Result<Run, Error> {
        let sampler = self.settings.sampler;
        match sampler {
            Sampler::Auto if self.density.dim() > MAX_DENSE_DIM => return self.nuts(Sampler::Nuts, None, 0),
            Sampler::WhitenedHmc | Sampler::WhitenedNuts if self.density.dim() > MAX_DENSE_DIM => {
                return Err(Error::Stopped(format!("whitening takes at most {MAX_DENSE_DIM} dimensions; use nuts")));
            }
            Sampler::Auto | Sampler::WhitenedHmc | Sampler::WhitenedNuts => {}
            _ => return self.nuts(sampler, None, 0),
        }
        let normals = match normal {
            Some(normal) => vec![normal.clone()],
            None => self.counting(|density, rng| {
                let starts = (0..CHAINS).map(|_| usable_start(density, rng)).collect::<Result<Vec<_>, _>>()?;
                // Each mode gets a chain, so that R-hat shows whether they mix.
                Ok(find_modes(density, &starts)?.into_iter().map(|mode| mode.normal).collect())
            })?,
        };
        let mut hmc = self.counting(|density, rng| warmup::start_around(density, &normals, rng));
        let ess = self.settings.target_ess();
        if sampler == Sampler::Auto
            && let Some(cubic) = self.counting(|density, rng| warmup::try_cubic(density, &hmc, ess, rng))
        {
            // Exact gradients take over if the expansion needs many draws.
            let run = self.run(&cubic, Some(4 * ess + 2000))?;
            if run.is_settled() {
                return Ok(run);
            }
        }
        self.counting(|density, rng| warmup::tune(density, &mut hmc, rng));
        match sampler {
            Sampler::WhitenedHmc => self.hmc(hmc, false),
            Sampler::Auto if !self.persists => self.run(&hmc, Some(self.settings.max_draws())),
            Sampler::Auto if hmc.trajectory.steps() < MAX_STEPS / 4.0 => {
                let run = self.hmc(hmc.clone(), true)?;
                if run.is_settled() || normals.len() > 1 && run.max_rhat() > FAR_APART {
                    Ok(run)
                } else if run.max_rhat() > FAR_APART {
                    // The mode was no guide, as in the neck of a funnel.
                    self.nuts(Sampler::Nuts, None, 1)
                } else {
                    self.nuts(Sampler::WhitenedNuts, Some(&hmc), 1)
                }
            }
            _ => self.nuts(Sampler::WhitenedNuts, Some(&hmc), 0),
        }
    }

    fn hmc(&mut self, mut hmc: Hmc, has_alternative: bool) -> Result<Run, Error> {
        let tuned = hmc.trajectory.step_size;
        self.while_diverging(&HMC_STEP_FACTORS, |attempts, factor, is_last| {
            hmc.trajectory.step_size = factor * tuned;
            attempts.run(&hmc, (has_alternative || !is_last).then(|| attempts.settings.max_draws()))
        })
    }

    fn nuts(&mut self, sampler: Sampler, warm: Option<&Hmc>, caution: usize) -> Result<Run, Error> {
        self.while_diverging(&NUTS_ACCEPTANCE[caution..], |attempts, target_acceptance, is_last| {
            attempts.run(&Nuts { sampler, target_acceptance, warm }, (!is_last).then(|| attempts.settings.max_draws()))
        })
    }

    /// Tries each level of caution in turn, until a run does not diverge.
    fn while_diverging(
        &mut self,
        levels: &[f64],
        mut attempt: impl FnMut(&mut Self, f64, bool) -> Result<Run, Error>,
    ) -> Result<Run, Error> {
        let may_retry =
            self.settings.sampler == Sampler::Auto || self.settings.retry && self.settings.sampler.is_exact();
        let last = if may_retry { levels.len() - 1 } else { 0 };
        for &level in &levels[..last] {
            let run = attempt(self, level, false)?;
            if run.is_settled() || !run.diverges() {
                return Ok(run);
            }
        }
        attempt(self, levels[last], true)
    }

    fn run(&mut self, kernel: &dyn Kernel, patience: Option<usize>) -> Result<Run, Error> {
        let settings = Settings { seed: self.rng.next_u64(), ..self.settings };
        let mut run = run_until_converged(self.density, kernel, &settings, patience)?;
        self.evaluations += run.evaluations;
        run.evaluations = self.evaluations;
        Ok(run)
    }

    /// Does `work` and adds its evaluations to the total.
    fn counting<T>(&mut self, work: impl FnOnce(&dyn LogDensity, &mut Random) -> T) -> T {
        let counted = Counted(self.density, AtomicU64::new(0));
        let result = work(&counted, &mut self.rng);
        self.evaluations += counted.1.into_inner();
        result
    }
}

struct Counted<'a>(&'a dyn LogDensity, AtomicU64);

impl LogDensity for Counted<'_> {
    fn dim(&self) -> usize {
        self.0.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        self.1.fetch_add(1, Relaxed);
        self.0.log_density(x, gradient)
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.1.fetch_add(1, Relaxed);
        self.0.value(x)
    }

    fn names(&self) -> Vec<String> {
        self.0.names()
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.0.start(rng)
    }

    fn cost(&self) -> usize {
        self.0.cost()
    }
}
