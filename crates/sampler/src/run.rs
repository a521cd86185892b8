//! Draws and their summaries.

use std::panic::resume_unwind;

use crate::{
    CHAINS, LogDensity, MAX_RHAT, MIN_ESS, Problem, Settings,
    diagnostics::{Summarizer, Summary},
};

/// The parameters that a check begins with. There is no need to look at the others while one of these fails.
const LAGGARDS: usize = 16;
/// Fewer parameters are not worth a thread.
const LEAST_SHARE: usize = 32;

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
    /// How many of the last of them are [further quantities](LogDensity::further).
    pub further: usize,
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
    pub(crate) fn empty(sampler: &'static str, density: &dyn LogDensity) -> Self {
        let (names, further) = (density.names(), density.further());
        let (summaries, derived, chains) = (Vec::new(), Vec::new(), vec![Draws::default(); CHAINS]);
        Self { sampler, names, further, summaries, derived, chains, evaluations: 0, problem: None }
    }

    /// Chains of one length from another sampler, judged by the convergence rule. An odd first draw is left out.
    pub fn judged(density: &dyn LogDensity, mut chains: Vec<Draws>) -> Self {
        let mut run = Self::empty("", density);
        for chain in chains.iter_mut().filter(|chain| chain.steps.len() % 2 == 1) {
            chain.steps.remove(0);
            chain.reported.drain(..run.names.len());
        }
        let summarizer = Summarizer::new(chains.len(), chains[0].steps.len(), Settings::default().level);
        run.chains = chains;
        run.summarize(&(0..run.names.len()).collect::<Vec<_>>(), &summarizer, 1);
        run.problem = run.too_many_divergences().or_else(|| run.poor_mixing(MIN_ESS));
        run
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

    /// Whether a reported parameter falls under the convergence rule. A constant, such as the first element of a
    /// Cholesky factor, has nothing to converge, and neither has a further quantity that is not finite.
    fn is_judged(&self, parameter: usize) -> bool {
        let Summary { sd, rhat, .. } = self.summaries[parameter];
        // The sd of tiny numbers can underflow, but they have their ranks.
        !(sd == 0.0 && rhat.is_nan()) && (sd.is_finite() || parameter < self.names.len() - self.further)
    }

    /// The name and summary of everything that is judged, and whether it may be discrete.
    pub(crate) fn published(&self) -> impl Iterator<Item = (&String, &Summary, bool)> {
        let judged = (0..self.names.len()).filter(|&k| self.is_judged(k));
        let reported = judged.map(|k| (&self.names[k], &self.summaries[k], k >= self.names.len() - self.further));
        reported.chain(self.derived.iter().map(|(name, summary)| (name, summary, false)))
    }

    /// The smallest bulk or tail ESS, taking an undefined one as 0. A discrete quantity may have no tail.
    pub fn min_ess(&self) -> f64 {
        let each = self.published().map(|(_, own, is_further)| own.least_ess(is_further));
        each.reduce(f64::min).unwrap_or(0.0)
    }

    /// The largest R-hat, taking an undefined one as infinite.
    pub fn max_rhat(&self) -> f64 {
        self.published().map(|own| own.1.rhat.min(f64::INFINITY)).reduce(f64::max).unwrap_or(f64::INFINITY)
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

    /// Summarises the reported parameters in these places. The others keep their summaries from a shorter run.
    pub(crate) fn summarize(&mut self, places: &[usize], summarizer: &Summarizer, threads: usize) {
        let found = map_on_threads(places, threads, |&k| summarizer.summarize(&self.column(k)));
        self.summaries.resize(self.names.len(), Summary::UNKNOWN);
        places.iter().zip(found).for_each(|(&k, summary)| self.summaries[k] = summary);
        self.derived.clear();
    }

    /// Gives each summary, which was of `earlier` draws, the ESS that it should have now.
    pub(crate) fn project_summaries(&mut self, earlier: usize) {
        let growth = self.draw_count() as f64 / earlier as f64;
        for own in &mut self.summaries {
            (own.ess_bulk, own.ess_tail) = (growth * own.ess_bulk, growth * own.ess_tail);
        }
    }

    /// How far a reported parameter is from the `target` ESS or from agreeing. It passes below 1.
    pub(crate) fn lag(&self, parameter: usize, target: usize) -> f64 {
        let own = &self.summaries[parameter];
        (target as f64 / own.least_ess(true)).max((own.rhat - 1.0) / (MAX_RHAT - 1.0))
    }

    /// The places of those that lag the most.
    pub(crate) fn laggards(&self, target: usize) -> Vec<usize> {
        let mut places: Vec<usize> = (0..self.summaries.len()).filter(|&k| self.is_judged(k)).collect();
        places.sort_by(|&a, &b| self.lag(b, target).total_cmp(&self.lag(a, target)));
        places.truncate(LAGGARDS);
        places
    }

    /// Keeps only the reported parameters in these places, which ascend.
    pub fn retain(&mut self, places: &[usize]) {
        let count = self.names.len();
        if places.len() == count {
            return;
        }
        for chain in &mut self.chains {
            chain.reported = chain.reported.chunks(count).flat_map(|draw| places.iter().map(|&k| draw[k])).collect();
        }
        self.further = places.iter().filter(|&&k| k >= count - self.further).count();
        (self.names, self.summaries) = places.iter().map(|&k| (self.names[k].clone(), self.summaries[k])).unzip();
    }

    pub(crate) fn summarize_derived(&mut self, density: &dyn LogDensity, summarizer: &Summarizer, threads: usize) {
        let (draws, mut derived, mut waiting) =
            (self.thinned_positions(self.draw_count()).collect::<Vec<_>>(), Vec::new(), Vec::new());
        let summarize = |(name, values): &(String, Vec<f64>)| (name.clone(), summarizer.summarize(values));
        density.each_derived(&draws, &mut |name, values| {
            waiting.push((name, values.into()));
            if waiting.len() == 2 * LEAST_SHARE * threads {
                derived.extend(map_on_threads(&std::mem::take(&mut waiting), threads, summarize));
            }
        });
        derived.extend(map_on_threads(&waiting, threads, summarize));
        self.derived = derived;
    }
}

fn map_on_threads<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let each = |items: &[T]| items.iter().map(&work).collect::<Vec<_>>();
    let mut shares = items.chunks(items.len().div_ceil(threads.max(1)).max(LEAST_SHARE));
    std::thread::scope(|scope| {
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || each(share))).collect();
        let others = others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        each(own).into_iter().chain(others).collect()
    })
}
