//! Chooses and tunes a sampler, and makes the attempts that the [policy](crate::policy) calls for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use itertools::Itertools;
use rand::{Rng, SeedableRng};

use crate::{
    CHAINS, Error, History, LogDensity, Problem, Random, Run, Sampler, Settings, Whitening,
    attempt::run_until_converged,
    chains::Kernel,
    coordinates::Coordinates,
    density::usable_start,
    hierarchy,
    hmc::Hmc,
    jumps::{Jumps, Part, Partition},
    optimize::{Mode, add_shoulders, shares},
    policy::{self, HMC_STEP_FACTORS, NUTS_ACCEPTANCE, Next},
    samplers::Tuning,
    search, warmup,
};

/// Above this dimension a dense whitening costs more than it saves.
const MAX_DENSE_DIM: usize = 600;
/// A search that finds more modes than this has probably not found them all.
const MOST_MODES: usize = 16;
/// A sampler that cannot jump gets a chain in each mode with this share of the mass, so that R-hat shows it.
const NOTICEABLE_SHARE: f64 = 0.001;

/// Draws from `density` until the convergence rule holds or a cap is reached.
pub fn sample(density: &dyn LogDensity, settings: &Settings) -> Result<Run, Error> {
    History::default().sample(density, settings)
}

impl History {
    /// As [`sample`], after any earlier attempts at the same parameters.
    pub fn sample(&mut self, density: &dyn LogDensity, settings: &Settings) -> Result<Run, Error> {
        Attempts::new(density, settings, self).sample()
    }

    /// The same, for a posterior whose only mode and its curvature are known.
    pub fn sample_around(
        &mut self,
        density: &dyn LogDensity,
        normal: &Whitening,
        settings: &Settings,
    ) -> Result<Run, Error> {
        Attempts::new(density, settings, self).around(std::slice::from_ref(normal))
    }

    /// The same, for a caller with another density to turn to. [`Sampler::Auto`] then gives up where it keeps
    /// diverging or would turn to NUTS.
    pub fn try_around(
        &mut self,
        density: &dyn LogDensity,
        normal: &Whitening,
        settings: &Settings,
    ) -> Result<Run, Error> {
        Attempts { persists: false, ..Attempts::new(density, settings, self) }.around(std::slice::from_ref(normal))
    }
}

/// Successive runs on one density.
struct Attempts<'a> {
    density: &'a dyn LogDensity,
    settings: Settings,
    rng: Random,
    history: &'a mut History,
    persists: bool,
}

impl<'a> Attempts<'a> {
    fn new(density: &'a dyn LogDensity, settings: &Settings, history: &'a mut History) -> Self {
        Self { density, settings: *settings, rng: Random::seed_from_u64(settings.seed), history, persists: true }
    }

    fn sample(mut self) -> Result<Run, Error> {
        let (settings, offered) = (self.settings, self.density.mode_starts());
        let (sampler, is_large) = (settings.sampler, self.density.dim() > MAX_DENSE_DIM);
        if sampler == Sampler::Auto && (is_large || self.density.typical_scales().is_some()) {
            return self.hierarchy(&offered);
        } else if is_large && sampler.whitens() {
            return Err(Error::Stopped(format!("whitening takes at most {MAX_DENSE_DIM} dimensions; use auto")));
        } else if !sampler.whitens() && (is_large || offered.is_empty()) {
            return self.adaptive(sampler, None, &offered, 0);
        }
        let (is_known, shoulders) = (self.density.knows_its_modes(), self.density.shoulders());
        let found = self.counting(self.density, |density, rng| {
            let mut starts = offered.clone();
            if starts.is_empty() {
                starts = (0..CHAINS).map(|_| usable_start(density, rng)).try_collect()?;
            }
            if sampler == Sampler::Auto && !is_known && !hierarchy::is_mode_a_guide(density, &mut starts, rng) {
                return Ok(None);
            }
            let modes = search::modes(density, &starts, !is_known && offered.is_empty(), &settings, rng)?;
            Ok(Some((modes.len(), add_shoulders(density, modes, shoulders, rng)?)))
        })?;
        let Some((peaks, modes)) = found else { return self.hierarchy(&offered) };
        let mut run = self.among(&modes)?;
        if peaks > MOST_MODES {
            run.problem.get_or_insert(Problem::ManyModes { most: MOST_MODES });
        }
        Ok(run)
    }

    /// Warms up from the typical set. The chains begin at `starts`, or at random if there are none.
    fn hierarchy(&mut self, starts: &[Vec<f64>]) -> Result<Run, Error> {
        let settings = self.settings;
        let hmc = self.counting(self.density, |density, rng| hierarchy::warm_up(density, starts, &settings, rng))?;
        self.hmc_then_nuts(hmc, 1, |attempts| attempts.adaptive(Sampler::Nuts, None, starts, 1))
    }

    /// What `auto` does with tuned HMC. It turns to `elsewhere` if the chains stay far apart.
    fn hmc_then_nuts(
        &mut self,
        hmc: Hmc<impl Coordinates + Clone>,
        modes: usize,
        elsewhere: impl FnOnce(&mut Self) -> Result<Run, Error>,
    ) -> Result<Run, Error> {
        let suits_hmc = policy::suits_hmc(hmc.trajectory.steps());
        if suits_hmc {
            let run = self.hmc(hmc.clone(), true)?;
            match policy::after_hmc(&run, modes) {
                Next::Stop => return Ok(run),
                Next::StartAfresh => return elsewhere(self),
                Next::WhitenedNuts => {}
            }
        }
        self.adaptive(Sampler::WhitenedNuts, Some(&hmc.whitening), &hmc.starts, suits_hmc.into())
    }

    fn among(&mut self, modes: &[Mode]) -> Result<Run, Error> {
        if modes.len() > 1 && matches!(self.settings.sampler, Sampler::Auto | Sampler::WhitenedHmc) {
            let run = self.jumping(modes)?;
            if run.is_settled() || self.settings.sampler != Sampler::Auto {
                return Ok(run);
            }
        }
        let noticeable = modes.iter().zip(shares(modes)).filter(|&(_, share)| share >= NOTICEABLE_SHARE);
        self.around(&noticeable.map(|(mode, _)| mode.normal.clone()).collect::<Vec<_>>())
    }

    fn jumping(&mut self, modes: &[Mode]) -> Result<Run, Error> {
        let partition = &Partition::new(modes)?;
        let tuned = |mode: usize| {
            let part = Part { density: self.density, partition, mode };
            let hmc = self.counting(&part, |part, rng| {
                let mut hmc = warmup::start_around(part, std::slice::from_ref(&modes[mode].normal), rng);
                warmup::tune(part, &mut hmc, rng);
                hmc
            });
            (part, hmc)
        };
        let mut jumps = Jumps::new(partition, (0..modes.len()).map(tuned).collect());
        self.while_diverging(&HMC_STEP_FACTORS, |attempts, factor, _| {
            jumps.shrink_steps(factor);
            attempts.run(&jumps, Some(attempts.settings.max_draws()))
        })
    }

    /// Starts a chain at each of `normals`, the first of which is the heaviest mode.
    fn around(&mut self, normals: &[Whitening]) -> Result<Run, Error> {
        let (sampler, ess) = (self.settings.sampler, self.settings.target_ess());
        let mut hmc = self.counting(self.density, |density, rng| warmup::start_around(density, normals, rng));
        if !sampler.whitens() {
            return self.adaptive(sampler, None, &hmc.starts, 0);
        } else if sampler == Sampler::Auto
            && let Some(cubic) = self.counting(self.density, |density, rng| warmup::try_cubic(density, &hmc, ess, rng))
        {
            let run = self.run(&cubic, Some(policy::cubic_budget(&self.settings)))?;
            if run.is_settled() {
                return Ok(run);
            }
        }
        self.counting(self.density, |density, rng| warmup::tune(density, &mut hmc, rng));
        match sampler {
            Sampler::WhitenedHmc => self.hmc(hmc, false),
            Sampler::Auto if !self.persists => self.hmc(hmc, true),
            Sampler::Auto if policy::doubts_the_mode(hmc.trajectory.steps(), normals.len(), self.density) => {
                self.hierarchy(&[])
            }
            Sampler::Auto => self.hmc_then_nuts(hmc, normals.len(), |attempts| attempts.hierarchy(&[])),
            _ => self.adaptive(sampler, Some(&hmc.whitening), &hmc.starts, 0),
        }
    }

    fn hmc(&mut self, mut hmc: Hmc<impl Coordinates>, has_alternative: bool) -> Result<Run, Error> {
        let tuned = hmc.trajectory.step_size;
        self.while_diverging(&HMC_STEP_FACTORS, |attempts, factor, is_last| {
            hmc.trajectory.step_size = factor * tuned;
            attempts.run(&hmc, (has_alternative || !is_last).then(|| attempts.settings.max_draws()))
        })
    }

    /// A sampler with its own warm-up, from the target acceptance after those that are `skipped`.
    fn adaptive(
        &mut self,
        sampler: Sampler,
        whitening: Option<&dyn Coordinates>,
        starts: &[Vec<f64>],
        skipped: usize,
    ) -> Result<Run, Error> {
        self.while_diverging(&NUTS_ACCEPTANCE[skipped..], |attempts, target_acceptance, is_last| {
            let kernel = sampler.kernel(Tuning { sampler, target_acceptance, whitening, starts });
            attempts.run(&*kernel, (!is_last).then(|| attempts.settings.max_draws()))
        })
    }

    /// Tries each of the `levels` of a step's size in turn, until a run does not diverge.
    fn while_diverging(
        &mut self,
        levels: &[f64],
        mut attempt: impl FnMut(&mut Self, f64, bool) -> Result<Run, Error>,
    ) -> Result<Run, Error> {
        let has_other_density = self.settings.sampler == Sampler::Auto && !self.persists;
        let last = if policy::shrinks_steps(&self.settings) { levels.len() - 1 } else { 0 };
        for &level in &levels[..last] {
            let run = attempt(self, level, false)?;
            if !policy::needs_smaller_steps(&run) || has_other_density && run.keeps_diverging() {
                return Ok(run);
            }
        }
        attempt(self, levels[last], true)
    }

    fn run(&mut self, kernel: &dyn Kernel, budget: Option<usize>) -> Result<Run, Error> {
        let settings = Settings { seed: self.rng.next_u64(), ..self.settings };
        run_until_converged(self.density, kernel, &settings, budget, self.history)
    }

    /// Does `work` and adds its evaluations of `density` to the total.
    fn counting<T>(&mut self, density: &dyn LogDensity, work: impl FnOnce(&dyn LogDensity, &mut Random) -> T) -> T {
        let counted = Counted(density, AtomicU64::new(0));
        let result = work(&counted, &mut self.rng);
        self.history.evaluations += counted.1.into_inner();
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

    fn typical_scales(&self) -> Option<Vec<usize>> {
        self.0.typical_scales()
    }

    fn has_exact_gradient(&self) -> bool {
        self.0.has_exact_gradient()
    }

    fn cost(&self) -> usize {
        self.0.cost()
    }
}
