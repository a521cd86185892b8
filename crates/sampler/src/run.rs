//! Draws, and the loop that takes more of them until the convergence rule holds.

use crate::{
    CHAINS, Error, LogDensity, MAX_DIVERGENT_SHARE, MAX_RHAT, Settings,
    chains::{Kernel, with_chains},
    diagnostics::{Summarizer, Summary},
};

/// What the sampler reports about one draw.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    /// The log-density at the draw.
    pub log_density: f64,
    /// The Hamiltonian at the draw; NaN for a sampler without one.
    pub energy: f64,
    /// The mean probability of acceptance.
    pub acceptance: f64,
    /// The integrator's step.
    pub step_size: f64,
    /// Evaluations of the log-density or its gradient.
    pub evaluations: u32,
    /// Whether the trajectory left the level of energy that it should keep.
    pub divergent: bool,
}

/// The draws of one chain.
#[derive(Clone, Debug, Default)]
pub struct Draws {
    /// The reported parameters, draw after draw.
    pub reported: Vec<f64>,
    /// The kept coordinates, draw after draw.
    pub positions: Vec<f64>,
    /// The sampler's statistics.
    pub steps: Vec<Step>,
}

/// The outcome of sampling.
#[derive(Clone, Debug)]
pub struct Run {
    /// The transition that made the draws.
    pub sampler: &'static str,
    /// The names of the reported parameters.
    pub names: Vec<String>,
    /// Their summaries.
    pub summaries: Vec<Summary>,
    /// The draws after warm-up.
    pub chains: Vec<Draws>,
    /// Evaluations of the log-density or its gradient, with warm-up and discarded runs.
    pub evaluations: u64,
    /// Why the run has not converged, if it has not.
    pub problem: Option<String>,
    /// Whether that is the model's own [objection](LogDensity::objection), which no sampler can overcome.
    pub is_futile: bool,
}

impl Run {
    /// The number of draws over all chains.
    pub fn draw_count(&self) -> usize {
        self.chains.iter().map(|chain| chain.steps.len()).sum()
    }

    /// One parameter's draws, chain after chain.
    pub fn column(&self, parameter: usize) -> Vec<f64> {
        let mut column = Vec::with_capacity(self.draw_count());
        for chain in &self.chains {
            column.extend(chain.reported.chunks(self.names.len()).map(|draw| draw[parameter]));
        }
        column
    }

    /// The sampler's statistics, chain after chain.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.chains.iter().flat_map(|chain| &chain.steps)
    }

    /// The number of divergent draws.
    pub fn divergences(&self) -> usize {
        self.steps().filter(|step| step.divergent).count()
    }

    /// The kept coordinates of `count` evenly spaced draws.
    pub fn thinned_positions(&self, count: usize) -> impl Iterator<Item = &[f64]> {
        self.thinned(count, |chain| &chain.positions)
    }

    /// The reported parameters of the same draws.
    pub fn thinned_reports(&self, count: usize) -> impl Iterator<Item = &[f64]> {
        self.thinned(count, |chain| &chain.reported)
    }

    fn thinned(&self, count: usize, part: fn(&Draws) -> &[f64]) -> impl Iterator<Item = &[f64]> {
        let length = self.chains[0].steps.len();
        let width = part(&self.chains[0]).len() / length;
        (0..count).map(move |k| {
            let draw = (2 * k + 1) * self.draw_count() / (2 * count);
            &part(&self.chains[draw / length])[draw % length * width..][..width]
        })
    }

    /// The smallest bulk or tail ESS, taking an undefined one as 0.
    pub fn min_ess(&self) -> f64 {
        let each = self.summaries.iter().flat_map(|summary| [summary.ess_bulk, summary.ess_tail]);
        each.map(|ess| ess.max(0.0)).fold(f64::INFINITY, f64::min)
    }

    /// The largest R-hat, taking an undefined one as infinite.
    pub fn max_rhat(&self) -> f64 {
        self.summaries.iter().map(|summary| summary.rhat.min(f64::INFINITY)).fold(0.0, f64::max)
    }

    /// Whether no further attempt is called for.
    pub fn is_settled(&self) -> bool {
        self.problem.is_none() || self.is_futile
    }

    /// Whether too many draws are divergent.
    pub fn diverges(&self) -> bool {
        self.divergences() as f64 > MAX_DIVERGENT_SHARE * self.draw_count() as f64
    }

    fn summarize(&mut self, level: f64) {
        let summarizer = Summarizer::new(CHAINS, self.draw_count() / CHAINS, level);
        self.summaries = (0..self.names.len()).map(|k| summarizer.summarize(&self.column(k))).collect();
    }

    /// The first part of the convergence rule that fails. The reason stands before the colon.
    fn judge(&self, ess: usize) -> Option<String> {
        let draws = self.draw_count();
        if self.diverges() {
            return Some(format!("too many divergences: {} in {draws} draws", self.divergences()));
        }
        let named = || self.names.iter().zip(&self.summaries);
        if let Some((name, _)) = named().find(|(_, summary)| summary.rhat.is_nan() || summary.ess_tail.is_nan()) {
            return Some(format!("the chains are stuck: {name} is constant or not finite"));
        }
        let (name, worst) = named().max_by(|a, b| a.1.rhat.total_cmp(&b.1.rhat))?;
        if worst.rhat >= MAX_RHAT {
            return Some(format!("the chains disagree: R-hat is {:.3} for {name} after {draws} draws", worst.rhat));
        }
        (self.min_ess() < ess as f64)
            .then(|| format!("too few effective draws: {:.0} of {ess} after {draws} draws", self.min_ess()))
    }
}

/// R-hat below 1.01 for a dozen parameters takes about this many independent draws.
const FIRST_DRAWS: usize = 800;

/// Runs the chains until they converge or reach the cap.
///
/// A caller with something else to try sets `patience`. The run then also ends when it keeps
/// diverging, or is on course to need more draws than that.
pub(crate) fn run_until_converged(
    density: &dyn LogDensity,
    kernel: &dyn Kernel,
    settings: &Settings,
    patience: Option<usize>,
) -> Result<Run, Error> {
    let target = settings.target_ess();
    let mut run = Run {
        sampler: kernel.name(),
        names: density.names(),
        summaries: Vec::new(),
        chains: vec![Draws::default(); CHAINS],
        evaluations: 0,
        problem: None,
        is_futile: false,
    };
    with_chains(density, kernel, settings, |extend| {
        // A short first batch finds divergences before much is spent.
        let mut wanted = FIRST_DRAWS;
        loop {
            let more = (wanted - run.draw_count()).div_ceil(2 * CHAINS) * 2;
            run.evaluations += extend(more, &mut run.chains)?;
            run.summarize(settings.level);
            let objection = run
                .thinned_positions(run.draw_count())
                .filter_map(|x| density.objection(x))
                .nth(run.draw_count() / 1000);
            (run.problem, run.is_futile) =
                (objection.map(String::from).or_else(|| run.judge(target)), objection.is_some());
            let draws = run.draw_count() as f64;
            let divergences = run.divergences() as f64;
            let for_ess = draws * target as f64 / run.min_ess();
            let most = settings.max_draws() as f64;
            let keeps_diverging = divergences > 3.0 + 1.2 * MAX_DIVERGENT_SHARE * draws;
            // More draws can dilute a few divergences, but only so far.
            let for_divergences =
                if keeps_diverging { 0.0 } else { (divergences / MAX_DIVERGENT_SHARE).min(2.0 * for_ess.max(draws)) };
            let is_hopeless = draws > most / 10.0 && for_ess > 5.0 * most || keeps_diverging && for_ess <= draws;
            let gives_up = |limit: usize| {
                keeps_diverging
                    || draws > limit as f64 / 4.0 && for_ess > limit as f64
                    || run.diverges() && draws > 3.0 * for_ess
            };
            if run.is_settled() || draws >= most || is_hopeless || patience.is_some_and(gives_up) {
                return Ok(());
            }
            // A short run's ESS is noisy, so the run grows by steps: small ones if draws cost more than checks.
            let growth = if density.cost() > 100_000 { 1.3 } else { 2.0 };
            let next =
                (1.03 * for_ess).max(for_divergences).clamp(1.1 * draws, (growth * draws).max(1.25 * target as f64));
            wanted = (next as usize).min(settings.max_draws());
        }
    })?;
    Ok(run)
}
