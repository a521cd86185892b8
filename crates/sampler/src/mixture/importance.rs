//! Importance sampling around each mode, however light, with its weights checked.

use super::{Member, Mixture, choose};
use crate::policy::MIXTURE_PATCHES;
use crate::{Error, LogDensity, MIN_ESS, Problem, Random, pareto::pareto_k};

/// The first draws around each mode, how many more it gets at a time while it lacks ESS, and the most.
const FIRST_DRAWS: usize = 500;
const MORE_DRAWS: usize = 250;
const MOST_DRAWS: usize = 4000;
/// The ESS that any mode's own results need. A heavy mode needs its share of [`MIN_ESS`].
const LEAST_ESS_OF_A_MODE: f64 = 100.0;
/// Above this the weights' tail is too heavy to trust.
const MAX_PARETO_K: f64 = 0.7;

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

/// Weighted draws, and what their weights show.
#[derive(Clone, Debug)]
pub struct ImportanceSample {
    /// The draws.
    pub draws: Vec<WeightedDraw>,
    /// Each mode's mass.
    pub masses: Vec<f64>,
    /// The effective size of the whole sample.
    pub ess: f64,
    /// The largest Pareto k of a mode that is noticeable.
    pub pareto_k: f64,
    /// Why it cannot be trusted, if it cannot.
    pub problem: Option<Problem>,
}

/// Draws from each mode's own members of the proposal.
pub(super) struct Pool<'a> {
    mixture: &'a Mixture,
    density: &'a dyn LogDensity,
    /// How many were asked of each mode.
    counts: Vec<usize>,
    /// Each with its log-density.
    pub points: Vec<(Vec<f64>, f64)>,
}

impl<'a> Pool<'a> {
    pub fn new(mixture: &'a Mixture, density: &'a dyn LogDensity, per_mode: usize, rng: &mut Random) -> Self {
        let mut pool = Self { mixture, density, counts: vec![0; mixture.modes], points: Vec::new() };
        (0..mixture.modes).for_each(|mode| pool.draw(mode, per_mode, rng));
        pool
    }

    fn members(&self, mode: usize) -> Vec<&'a Member> {
        self.mixture.members.iter().filter(|member| member.mode == mode).collect()
    }

    fn draw(&mut self, mode: usize, count: usize, rng: &mut Random) {
        let members = self.members(mode);
        let positions = (0..count).filter_map(|_| choose(&members, |member| member.share, rng).component.draw(rng));
        self.points.extend(positions.map(|x| (self.density.value(&x), x)).map(|(value, x)| (x, value)));
        self.counts[mode] += count;
    }

    /// Weighs each draw against all that could have proposed it (Owen and Zhou, 2000).
    pub fn weighted(&self) -> Result<Vec<WeightedDraw>, Error> {
        let rate = |mode: usize| self.counts[mode] as f64 / self.members(mode).iter().map(|own| own.share).sum::<f64>();
        let rates: Vec<f64> = (0..self.mixture.modes).map(rate).collect();
        let weigh = |(x, log_density): &(Vec<f64>, f64)| {
            let each = self.mixture.members.iter().map(|own| rates[own.mode] * own.share * own.component.density(x));
            WeightedDraw {
                position: x.clone(),
                mode: self.mixture.mode_of(x),
                weight: log_density - each.sum::<f64>().ln(),
            }
        };
        let mut draws: Vec<_> = self.points.iter().map(weigh).filter(|draw| draw.weight.is_finite()).collect();
        let largest = draws.iter().map(|draw| draw.weight).reduce(f64::max).ok_or(Error::NoStart)?;
        let total: f64 = draws.iter().map(|draw| (draw.weight - largest).exp()).sum();
        draws.iter_mut().for_each(|draw| draw.weight = (draw.weight - largest).exp() / total);
        Ok(draws)
    }
}

fn effective_size(weights: &[f64]) -> f64 {
    weights.iter().sum::<f64>().powi(2) / weights.iter().map(|weight| weight * weight).sum::<f64>()
}

impl ImportanceSample {
    /// Checks the weights of each mode with a `noticeable` mass.
    fn new(draws: Vec<WeightedDraw>, modes: usize, noticeable: f64) -> Self {
        let weights = |mode: usize| draws.iter().filter(|draw| draw.mode == mode).map(|draw| draw.weight).collect();
        let weights: Vec<Vec<f64>> = (0..modes).map(weights).collect();
        let masses: Vec<f64> = weights.iter().map(|own| own.iter().sum()).collect();
        let (mut problem, mut largest_k) = (None, f64::NEG_INFINITY);
        for mode in (0..modes).filter(|&mode| masses[mode] >= noticeable) {
            let (ess, pareto_k) = (effective_size(&weights[mode]), pareto_k(&weights[mode]));
            if pareto_k > MAX_PARETO_K || ess < (masses[mode] * MIN_ESS as f64).max(LEAST_ESS_OF_A_MODE) {
                problem.get_or_insert(Problem::Weights { mode: mode + 1, ess, pareto_k });
            }
            largest_k = largest_k.max(pareto_k);
        }
        Self { ess: effective_size(&weights.concat()), draws, masses, pareto_k: largest_k, problem }
    }
}

impl Mixture {
    /// Draws around each mode until the weights of every one with a `noticeable` mass can be trusted. A mode gets more
    /// draws if it lacks ESS. If its weights have a heavy tail, the proposal is patched and all begins again.
    pub fn importance_sample(
        &mut self,
        density: &dyn LogDensity,
        noticeable: f64,
        rng: &mut Random,
    ) -> Result<ImportanceSample, Error> {
        let mut patches = 0;
        loop {
            let mut pool = Pool::new(self, density, FIRST_DRAWS, rng);
            let (sample, poor_mode) = loop {
                let sample = ImportanceSample::new(pool.weighted()?, self.modes, noticeable);
                let Some(Problem::Weights { mode, pareto_k, .. }) = sample.problem else { return Ok(sample) };
                if pareto_k > MAX_PARETO_K && patches < MIXTURE_PATCHES || pool.counts[mode - 1] >= MOST_DRAWS {
                    break (sample, mode - 1);
                }
                pool.draw(mode - 1, MORE_DRAWS, rng);
            };
            if patches == MIXTURE_PATCHES {
                return Ok(sample);
            }
            let points = pool.points;
            let own = points.iter().filter(|(x, value)| value.is_finite() && self.mode_of(x) == poor_mode);
            self.patch(&own.map(|(x, value)| (&x[..], *value)).collect::<Vec<_>>());
            patches += 1;
        }
    }
}
