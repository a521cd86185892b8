//! The marginal form under one rule, and the much finer rule that it is measured against.
//!
//! Its error is the sd, over posterior draws, of the difference between the two log-densities.
//! Reweighting the draws by that difference would move no posterior mean by more than so many
//! posterior sds.
//!
//! Nodes that are fixed at the mode serve only in a trust region around it. Moving nodes take over outside.

use std::sync::OnceLock;

use itertools::{Itertools, izip};
use simnuts_models::feno::hierarchical::{Density, Posterior, Rule};
use simnuts_sampler::{LogDensity, Objection, Random, Run, Whitening, diagnostics::mean_and_variance};
use statrs::distribution::{ChiSquared, ContinuousCDF};

/// The rule that takes over outside the trust region of fixed nodes.
const FALLBACK_RULE: Rule = Rule { log_daw: 11, ca: 4, log_jaw: 0 };
/// How much narrower than at the mode the population is made, to find where fixed nodes fail.
const NARROWINGS: [f64; 7] = [1.1, 1.2, 1.3, 1.4, 1.55, 1.7, 1.9];
/// The error of the log-density at which they count as failing. Few draws go so far out.
const MAX_PROBE_ERROR: f64 = 0.2;
/// The most draws at which an error is measured.
const MOST_CHECKED: usize = 500;
/// The kurtosis of a quadratic form of four terms, which is what an error is like. Few draws would understate it.
const LEAST_KURTOSIS: f64 = 6.0;

fn value_and_gradient(density: &dyn LogDensity, x: &[f64]) -> (f64, Vec<f64>) {
    let mut gradient = vec![0.0; x.len()];
    (density.log_density(x, &mut gradient), gradient)
}

/// The fine rule around a mode.
pub(super) struct Reference<'a> {
    posterior: &'a dyn Posterior,
    normal: &'a Whitening,
    rule: Rule,
    /// The rule with its nodes placed for the mode, if they are few enough to keep. Placing them costs as much as
    /// a dozen values.
    placed: Option<Density<'a>>,
    at_mode: (f64, Vec<f64>),
}

impl<'a> Reference<'a> {
    pub fn new(posterior: &'a dyn Posterior, normal: &'a Whitening) -> Self {
        // Errors add up over participants, so the rule grows with them.
        let (rule, keeps_nodes) = match posterior.model().data.ids.len() {
            ..=2_500 => (Rule { log_daw: 15, ca: 5, log_jaw: 3 }, true),
            2_501..=25_000 => (Rule { log_daw: 21, ca: 6, log_jaw: 3 }, false),
            _ => (Rule { log_daw: 31, ca: 7, log_jaw: 3 }, false),
        };
        let (mode, moving) = (normal.centre.as_slice(), posterior.moving(rule));
        let placed = keeps_nodes.then(|| posterior.fixed(rule, mode, None));
        let at_mode = value_and_gradient(placed.as_deref().unwrap_or(&*moving), mode);
        Self { posterior, normal, rule, placed, at_mode }
    }

    fn mode(&self) -> &[f64] {
        self.normal.centre.as_slice()
    }

    /// How many times narrower than at the mode the population `x` is.
    fn narrowing(&self, x: &[f64]) -> f64 {
        let [at_mode, here] = [self.mode(), x].map(|x| self.posterior.model().finest_scales(x));
        (at_mode[0] / here[0]).max(at_mode[1] / here[1])
    }

    /// Whether nodes fixed at the mode can serve at `x`, if they resolve `max_narrowing`.
    fn is_in_trust_region(&self, x: &[f64], max_narrowing: f64) -> bool {
        self.narrowing(x) <= max_narrowing && self.posterior.model().is_within_reach(self.mode(), x)
    }

    /// The draws at which an error is first measured. A small study has a wide posterior, whose corners take
    /// more draws to find. They also cost less.
    fn check_count(&self) -> usize {
        (16_000 / self.posterior.model().data.ids.len()).clamp(16, 160)
    }

    /// Draws from the normal approximation, which save sampling with a poor rule, and the fine values at `others`.
    pub fn guess(&self, others: &[Vec<f64>], are_close: bool, rng: &mut Random) -> (Check, Vec<f64>) {
        let guesses = (0..self.check_count() / 2).map(|_| self.normal.draw(rng)).collect_vec();
        let mut values = self.values(&[&guesses, others].concat(), are_close);
        let at_others = values.split_off(guesses.len());
        // Such draws can be far worse than any that the posterior yields, and an error there does no harm.
        let floor = self.at_mode.0 - 10.0 - self.normal.dim() as f64;
        let (draws, fine_values) = guesses.into_iter().zip(values).filter(|&(_, value)| value > floor).unzip();
        (Check { draws, fine_values }, at_others)
    }

    /// The fine log-density at each draw. Nodes are placed afresh for each, unless the draws lie close to the mode.
    pub fn values(&self, draws: &[Vec<f64>], are_close: bool) -> Vec<f64> {
        let moving = self.posterior.moving(self.rule);
        if !are_close {
            return draws.iter().map(|x| moving.value(x)).collect();
        }
        let is_resolved = |x: &[f64]| self.is_in_trust_region(x, 1.001 * NARROWINGS[NARROWINGS.len() - 1]);
        let fixed = match &self.placed {
            Some(placed) => draws.iter().map(|x| placed.value(x)).collect(),
            None => self.posterior.fixed_values(self.rule, self.mode(), draws),
        };
        draws.iter().zip(fixed).map(|(x, fixed)| if is_resolved(x) { fixed } else { moving.value(x) }).collect()
    }

    /// Ever narrower populations, for [`Reference::fixed`].
    pub fn probes(&self) -> Vec<Vec<f64>> {
        NARROWINGS.iter().map(|&factor| self.posterior.model().narrowed(self.mode(), factor)).collect()
    }

    /// `density`, shifted to have the fine rule's value at the mode.
    fn levelled(&self, density: Density<'a>) -> Matched<'a> {
        let mode = self.normal.centre.as_slice();
        Matched { offset: self.at_mode.0 - density.value(mode), density, mode, tilt: Vec::new() }
    }

    /// `density`, tilted to have the fine rule's gradient there too. That removes the part of its error
    /// that grows with the number of participants. It suits only rules that stay near the mode: carried
    /// down a long tail, it would raise a false peak.
    fn tilted(&self, density: Density<'a>) -> Matched<'a> {
        let gradient = value_and_gradient(&*density, self.mode()).1;
        let tilt = self.at_mode.1.iter().zip(gradient).map(|(fine, own)| fine - own).collect();
        Matched { tilt, ..self.levelled(density) }
    }

    /// The marginal form with nodes placed afresh at every evaluation.
    pub fn moving(&self, rule: Rule) -> Approximation<'_> {
        let usual = self.levelled(self.posterior.moving(rule));
        Approximation { reference: self, usual, max_narrowing: None, fallback: OnceLock::new() }
    }

    /// The marginal form with fixed nodes. `probed` has the fine values at [`Reference::probes`].
    ///
    /// A population narrower than the gaps between nodes has a false peak on each of them, which
    /// would trap a chain. Moving nodes take over before that.
    pub fn fixed(&self, rule: Rule, probed: &[f64]) -> Approximation<'_> {
        let survey = Rule { log_daw: (self.rule.log_daw - 2).max(2 * rule.log_daw + 1), ca: 3, log_jaw: 0 };
        let usual = self.tilted(self.posterior.fixed(rule, self.mode(), Some(survey)));
        let probes = self.probes();
        let holding =
            probes.iter().zip(probed).take_while(|(x, fine)| (usual.value(x) - **fine).abs() <= MAX_PROBE_ERROR);
        let max_narrowing = Some(NARROWINGS[..holding.count()].last().copied().unwrap_or(1.0));
        Approximation { reference: self, usual, max_narrowing, fallback: OnceLock::new() }
    }
}

/// A rule plus a linear term, which matches it to the fine rule at the mode.
struct Matched<'a> {
    density: Density<'a>,
    mode: &'a [f64],
    offset: f64,
    tilt: Vec<f64>,
}

impl Matched<'_> {
    fn correction(&self, x: &[f64]) -> f64 {
        self.offset + izip!(&self.tilt, x, self.mode).map(|(tilt, x, mode)| tilt * (x - mode)).sum::<f64>()
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.density.value(x) + self.correction(x)
    }
}

/// The log-density that is sampled.
pub(super) struct Approximation<'a> {
    reference: &'a Reference<'a>,
    usual: Matched<'a>,
    /// For fixed nodes, the narrowing beyond which another rule takes over.
    max_narrowing: Option<f64>,
    /// That rule, which many fits never need.
    fallback: OnceLock<Matched<'a>>,
}

impl<'a> Approximation<'a> {
    fn is_beyond(&self, x: &[f64]) -> bool {
        self.max_narrowing.is_some_and(|max_narrowing| !self.reference.is_in_trust_region(x, max_narrowing))
    }

    fn rule_at(&self, x: &[f64]) -> &Matched<'a> {
        if !self.is_beyond(x) {
            return &self.usual;
        }
        self.fallback.get_or_init(|| self.reference.levelled(self.reference.posterior.moving(FALLBACK_RULE)))
    }

    /// About the share of the posterior that lies beyond the trust region.
    pub fn share_beyond(&self, normal: &Whitening, rng: &mut Random) -> f64 {
        const DRAWS: usize = 200;
        (0..DRAWS).filter(|_| self.is_beyond(&normal.draw(rng))).count() as f64 / DRAWS as f64
    }

    /// The error, as the draws of `check` show it.
    pub fn error(&self, check: &Check) -> MeasuredError {
        let differences = check.draws.iter().zip(&check.fine_values).map(|(x, fine)| fine - self.value(x));
        MeasuredError::new(&differences.collect_vec())
    }

    /// The error over the draws of `run`. It looks at more and more of them, until the bounds lie on one side of `limit`.
    pub fn measure(&self, run: &Run, limit: f64) -> (MeasuredError, Check) {
        let (mut check, mut count) = (Check::default(), self.reference.check_count());
        loop {
            // Twice as many evenly spaced draws lie between the earlier ones.
            let draws = run.thinned_positions(count).map(<[f64]>::to_vec).collect_vec();
            check.fine_values.extend(self.reference.values(&draws, self.max_narrowing.is_some()));
            check.draws.extend(draws);
            let error = self.error(&check);
            count *= 2;
            if error.high <= limit || error.low > limit || check.draws.len() + count > MOST_CHECKED {
                return (error, check);
            }
        }
    }
}

/// Draws, and the fine log-density at each.
#[derive(Default)]
pub(super) struct Check {
    draws: Vec<Vec<f64>>,
    fine_values: Vec<f64>,
}

/// An sd from a few draws, between one-sided 95% confidence bounds.
#[derive(Clone, Copy, Debug)]
pub(super) struct MeasuredError {
    pub low: f64,
    pub estimate: f64,
    pub high: f64,
}

impl MeasuredError {
    /// Infinite if a value is not finite, or if there are too few to tell.
    fn new(differences: &[f64]) -> Self {
        let ((mean, variance), count) = (mean_and_variance(differences), differences.len() as f64);
        if differences.len() < 2 || !variance.is_finite() {
            return Self { low: f64::INFINITY, estimate: f64::INFINITY, high: f64::INFINITY };
        }
        // A variance is about chi-squared, with fewer degrees of freedom the heavier the tails (Shoemaker, 2003).
        let kurtosis = differences.iter().map(|own| (own - mean).powi(4)).sum::<f64>() / (count * variance * variance);
        let freedom = 2.0 * (count - 1.0) / (kurtosis.max(LEAST_KURTOSIS) - 1.0);
        let chi_squared = ChiSquared::new(freedom).expect("there are at least two draws");
        let [low, high] = [0.95, 0.05].map(|share| (variance * freedom / chi_squared.inverse_cdf(share)).sqrt());
        Self { low, estimate: variance.sqrt(), high }
    }
}

impl LogDensity for Approximation<'_> {
    fn dim(&self) -> usize {
        self.usual.density.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let rule = self.rule_at(x);
        let value = rule.density.log_density(x, gradient);
        gradient.iter_mut().zip(&rule.tilt).for_each(|(slope, tilt)| *slope += tilt);
        value + rule.correction(x)
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.rule_at(x).value(x)
    }

    fn names(&self) -> Vec<String> {
        self.usual.density.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.usual.density.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<Objection> {
        self.usual.density.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.reference.normal.draw(rng)
    }

    fn cost(&self) -> usize {
        self.usual.density.cost()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use simnuts_sampler::standard_normal;

    use super::*;

    /// An error is about a quadratic form in normal draws. These have five terms, and an sd of 1.
    #[test]
    fn the_upper_bound_allows_for_the_noise_of_few_draws() {
        const TRIALS: usize = 4000;
        let mut rng = Random::seed_from_u64(1);
        let mut difference = || (0..5).map(|_| standard_normal(&mut rng).powi(2)).sum::<f64>() / 10_f64.sqrt();
        for count in [16, 48] {
            let errors = (0..TRIALS).map(|_| MeasuredError::new(&(0..count).map(|_| difference()).collect_vec()));
            let missed = errors.filter(|error| error.high < 1.0).count() as f64 / TRIALS as f64;
            assert!(missed < 0.05 + 4.0 * (0.0475 / TRIALS as f64).sqrt(), "{missed}");
        }
    }
}
