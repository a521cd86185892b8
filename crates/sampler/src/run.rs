//! Draws and their summaries.

use crate::{
    CHAINS, LogDensity, Problem,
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
    /// How often NUTS doubled its trajectory.
    pub tree_depth: Option<u8>,
    /// Evaluations of the log-density or its gradient.
    pub evaluations: u32,
    /// Whether the trajectory left the level of energy that it should keep.
    pub divergent: bool,
    /// The mode that the draw belongs to, for a sampler that jumps between them.
    pub mode: usize,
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
    /// The names and summaries of the [derived quantities](LogDensity::each_derived).
    pub derived: Vec<(String, Summary)>,
    /// The draws after warm-up.
    pub chains: Vec<Draws>,
    /// Evaluations of the log-density or its gradient, with warm-up and discarded runs.
    pub evaluations: u64,
    /// Why the run has not converged, if it has not.
    pub problem: Option<Problem>,
}

impl Run {
    pub(crate) fn empty(sampler: &'static str, names: Vec<String>) -> Self {
        let (summaries, derived, chains) = (Vec::new(), Vec::new(), vec![Draws::default(); CHAINS]);
        Self { sampler, names, summaries, derived, chains, evaluations: 0, problem: None }
    }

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

    /// The name and summary of everything that is published.
    pub(crate) fn published(&self) -> impl Iterator<Item = (&String, &Summary)> {
        self.names.iter().zip(&self.summaries).chain(self.derived.iter().map(|(name, summary)| (name, summary)))
    }

    /// The smallest bulk or tail ESS, taking an undefined one as 0.
    pub fn min_ess(&self) -> f64 {
        let each = self.published().flat_map(|(_, summary)| [summary.ess_bulk, summary.ess_tail]);
        each.map(|ess| ess.max(0.0)).fold(f64::INFINITY, f64::min)
    }

    /// The largest R-hat, taking an undefined one as infinite.
    pub fn max_rhat(&self) -> f64 {
        self.published().map(|(_, summary)| summary.rhat.min(f64::INFINITY)).fold(0.0, f64::max)
    }

    /// The share of the draws in each mode.
    pub fn mode_shares(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.steps().map(|step| step.mode + 1).max().unwrap_or(0)];
        let each = (self.draw_count() as f64).recip();
        self.steps().for_each(|step| shares[step.mode] += each);
        shares
    }

    /// The median of each reported parameter over the draws that `is_counted` accepts, given their chain.
    pub fn medians(&self, is_counted: impl Fn(usize, &Step) -> bool) -> Option<Vec<f64>> {
        let draws = self.chains.iter().enumerate().flat_map(|(chain, own)| {
            own.steps.iter().zip(own.reported.chunks(self.names.len())).map(move |(step, draw)| (chain, step, draw))
        });
        let counted: Vec<&[f64]> =
            draws.filter(|&(chain, step, _)| is_counted(chain, step)).map(|draw| draw.2).collect();
        let median = |k: usize| {
            let mut values: Vec<f64> = counted.iter().map(|draw| draw[k]).collect();
            *values.select_nth_unstable_by(counted.len() / 2, f64::total_cmp).1
        };
        (!counted.is_empty()).then(|| (0..self.names.len()).map(median).collect())
    }

    /// Whether its problem is the model's own [objection](LogDensity::objection), which no sampler can overcome.
    pub fn is_futile(&self) -> bool {
        matches!(self.problem, Some(Problem::Objection(_)))
    }

    /// Whether no further attempt is called for.
    pub fn is_settled(&self) -> bool {
        self.problem.is_none() || self.is_futile()
    }

    pub(crate) fn summarize(&mut self, summarizer: &Summarizer) {
        self.summaries = (0..self.names.len()).map(|k| summarizer.summarize(&self.column(k))).collect();
        self.derived.clear();
    }

    pub(crate) fn summarize_derived(&mut self, density: &dyn LogDensity, summarizer: &Summarizer) {
        let (draws, mut derived): (Vec<_>, _) = (self.thinned_positions(self.draw_count()).collect(), Vec::new());
        density.each_derived(&draws, &mut |name, values| derived.push((name, summarizer.summarize(values))));
        self.derived = derived;
    }
}
