//! The marginal form under one rule, and the much finer rule that it is measured against.
//!
//! Its error is the sd, over posterior draws, of the difference between the two log-densities.
//! Reweighting the draws by that difference would move no posterior mean by more than so many
//! posterior sds.

use std::sync::OnceLock;

use itertools::{Itertools, izip};
use simnuts_models::feno::hierarchical::{Density, Posterior, Rule};
use simnuts_sampler::{LogDensity, Random, Whitening, diagnostics::mean_and_variance};

/// The rule that takes over where fixed nodes cannot serve.
const BEYOND_THE_FENCE: Rule = Rule(11, 4, 0);
/// How much narrower than at the mode the population is made, to find where fixed nodes fail.
const NARROWINGS: [f64; 7] = [1.1, 1.2, 1.3, 1.4, 1.55, 1.7, 1.9];
/// The error of the log-density at which they count as failing. Few draws go so far out.
const MAX_ERROR_AT_THE_FENCE: f64 = 0.2;

fn value_and_gradient(density: &dyn LogDensity, x: &[f64]) -> (f64, Vec<f64>) {
    let mut gradient = vec![0.0; x.len()];
    (density.log_density(x, &mut gradient), gradient)
}

/// The fine rule around a mode.
pub(super) struct Reference<'a> {
    posterior: &'a dyn Posterior,
    normal: &'a Whitening,
    rule: Rule,
    at_mode: (f64, Vec<f64>),
}

impl<'a> Reference<'a> {
    pub fn new(posterior: &'a dyn Posterior, normal: &'a Whitening) -> Self {
        // Errors add up over participants, so the rule grows with them.
        let rule = match posterior.model().data.ids.len() {
            ..=2_500 => Rule(15, 5, 3),
            2_501..=25_000 => Rule(21, 6, 3),
            _ => Rule(31, 7, 3),
        };
        Self {
            posterior,
            normal,
            rule,
            at_mode: value_and_gradient(&*posterior.moving(rule), normal.centre.as_slice()),
        }
    }

    fn mode(&self) -> &[f64] {
        self.normal.centre.as_slice()
    }

    /// How many times narrower than at the mode the population `x` is.
    fn narrowing(&self, x: &[f64]) -> f64 {
        let [at_mode, here] = [self.mode(), x].map(|x| self.posterior.model().finest_scales(x));
        (at_mode[0] / here[0]).max(at_mode[1] / here[1])
    }

    /// Whether nodes fixed at the mode can serve at `x`, if they resolve a narrowing of `fence`.
    fn is_inside(&self, x: &[f64], fence: f64) -> bool {
        self.narrowing(x) <= fence && self.posterior.model().is_within_reach(self.mode(), x)
    }

    /// The draws that the posterior itself could yield, and their fine values. Those of the normal
    /// approximation can be far worse, and an error there does no harm.
    pub fn plausible(&self, draws: Vec<Vec<f64>>, values: Vec<f64>) -> (Vec<Vec<f64>>, Vec<f64>) {
        let floor = self.at_mode.0 - 10.0 - self.normal.dim() as f64;
        draws.into_iter().zip(values).filter(|&(_, value)| value > floor).unzip()
    }

    /// The fine log-density at each draw. Nodes are placed afresh for each, unless the draws lie close to the mode.
    pub fn values(&self, draws: &[Vec<f64>], are_close: bool) -> Vec<f64> {
        let moving = self.posterior.moving(self.rule);
        if !are_close {
            return draws.iter().map(|x| moving.value(x)).collect();
        }
        let is_resolved = |x: &[f64]| self.is_inside(x, 1.001 * NARROWINGS[NARROWINGS.len() - 1]);
        let fixed = self.posterior.fixed_values(self.rule, self.mode(), draws);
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
        Approximation { reference: self, usual, fence: None, beyond: OnceLock::new() }
    }

    /// The marginal form with fixed nodes. `probed` has the fine values at [`Reference::probes`].
    ///
    /// A population narrower than the gaps between nodes has a false peak on each of them, which
    /// would trap a chain. Moving nodes take over before that.
    pub fn fixed(&self, rule: Rule, probed: &[f64]) -> Approximation<'_> {
        let survey = Rule((self.rule.0 - 2).max(2 * rule.0 + 1), 3, 0);
        let usual = self.tilted(self.posterior.fixed(rule, self.mode(), Some(survey)));
        let probes = self.probes();
        let holding =
            probes.iter().zip(probed).take_while(|(x, fine)| (usual.value(x) - **fine).abs() <= MAX_ERROR_AT_THE_FENCE);
        let fence = Some(NARROWINGS[..holding.count()].last().copied().unwrap_or(1.0));
        Approximation { reference: self, usual, fence, beyond: OnceLock::new() }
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
    fence: Option<f64>,
    /// That rule, which many fits never need.
    beyond: OnceLock<Matched<'a>>,
}

impl<'a> Approximation<'a> {
    fn is_beyond(&self, x: &[f64]) -> bool {
        self.fence.is_some_and(|fence| !self.reference.is_inside(x, fence))
    }

    fn rule_at(&self, x: &[f64]) -> &Matched<'a> {
        if !self.is_beyond(x) {
            return &self.usual;
        }
        self.beyond.get_or_init(|| self.reference.levelled(self.reference.posterior.moving(BEYOND_THE_FENCE)))
    }

    /// About the share of the posterior that lies beyond the fence.
    pub fn share_beyond(&self, normal: &Whitening, rng: &mut Random) -> f64 {
        const DRAWS: usize = 200;
        (0..DRAWS).filter(|_| self.is_beyond(&normal.draw(rng))).count() as f64 / DRAWS as f64
    }

    /// Infinite if a value is not finite, or if there are too few draws to tell.
    pub fn error(&self, draws: &[Vec<f64>], fine_values: &[f64]) -> f64 {
        let differences = draws.iter().zip(fine_values).map(|(x, fine)| fine - self.value(x)).collect_vec();
        if differences.len() < 2 { f64::INFINITY } else { mean_and_variance(&differences).1.sqrt().min(f64::INFINITY) }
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

    fn objection(&self, x: &[f64]) -> Option<&'static str> {
        self.usual.density.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.reference.normal.draw(rng)
    }

    fn cost(&self) -> usize {
        self.usual.density.cost()
    }
}
