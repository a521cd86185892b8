//! The marginal form with nodes fixed at the mode, so that an evaluation never computes the curve.
//!
//! They serve only in a trust region around the mode. Moving nodes take over outside it.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use itertools::{Itertools, izip};
use simnuts_models::feno::hierarchical::{Density, Posterior, Rule};
use simnuts_sampler::{Corrected, LogDensity, Objection, Random, Whitening, optimize::measure_curvature};

use super::{
    accuracy::{fine_rule, gradient_and_value},
    subsample::subsample,
};

/// The rules that are tried in turn. The first has the fewest nodes that are accurate on the paper's design, where it
/// serves 98% of data sets. The second serves most of the rest.
pub(super) const FIXED_RULES: [Rule; 2] = [Rule { log_daw: 6, ca: 3, log_jaw: 0 }, FINER_RULE];
const FINER_RULE: Rule = Rule { log_daw: 9, ca: 5, log_jaw: 0 };
/// Few draws need the moving nodes, so those can be coarse too, but they need this many for `ca`.
const FALLBACK_CA: usize = 5;

/// With this many participants for each coordinate, a subsample adds about 0.015 to the error in quadrature.
const SAMPLED_PER_COORDINATE: usize = 18;
/// In a large study it takes one in so many, since larger weights would magnify the rounding error.
const MOST_THINNING: usize = 16;

/// The participants for [`Fixed::thinned`], if that would save time on the way to this `ess`.
pub(super) fn sample_to_thin<'a>(
    posterior: &'a dyn Posterior,
    mode: &Whitening,
    ess: usize,
) -> Option<Box<dyn Posterior + 'a>> {
    let (participants, dim) = (posterior.model().data.ids.len(), mode.dim());
    let count = (SAMPLED_PER_COORDINATE * dim).max(participants / MOST_THINNING);
    // The correction costs as much as dim² / 2 draws, and an effective draw takes about two.
    let pays = 2 * count < participants && dim * dim / 2 < ess;
    pays.then(|| posterior.weighted(&subsample(posterior, mode, count)))
}

/// The log-density that is sampled.
pub(super) struct Fixed<'a> {
    posterior: &'a dyn Posterior,
    rule: Rule,
    pub normal: Whitening,
    density: Density<'a>,
    /// A linear term gives it a finer rule's gradient at the mode. That removes the part of its error that grows
    /// with the number of participants.
    tilt: Vec<f64>,
    at_mode: f64,
    /// The moving nodes, which many fits never need, and what makes them agree at the mode.
    fallback: OnceLock<(Density<'a>, f64)>,
    /// How often they have served, and how often they may before a coreset would have been faster.
    fallbacks: AtomicUsize,
    most_fallbacks: usize,
}

impl<'a> Fixed<'a> {
    /// With nodes placed for `mode`, whose curvature it measures, and for a run that is to reach this `ess`.
    pub fn new(posterior: &'a dyn Posterior, rule: Rule, mode: &Whitening, ess: usize) -> Self {
        let (x, mut normal) = (mode.centre.as_slice(), mode.clone());
        let density = posterior.fixed(rule, x);
        measure_curvature(&*density, &mut normal);
        let at_mode = density.value(x);
        // For each effective draw, a coreset's run integrates about as many participants as this.
        const CORESET_INTEGRALS: usize = 1000;
        let most_fallbacks = ess.saturating_mul((CORESET_INTEGRALS / posterior.model().data.ids.len()).max(1));
        let (tilt, fallback, fallbacks) = Default::default();
        Self { posterior, rule, normal, density, tilt, at_mode, fallback, fallbacks, most_fallbacks }
    }

    /// Whether it has needed moving nodes too often. It then rejects every point, which soon ends the run.
    pub fn has_given_up(&self) -> bool {
        self.fallbacks.load(Relaxed) > self.most_fallbacks
    }

    /// The rule that the tilt is from. Its own error in sds grows as the root of the number of
    /// participants, so only a small study can save on it.
    fn finer_rule(&self) -> Rule {
        let model = self.posterior.model();
        if model.data.ids.len() <= 2_500 && self.rule != FINER_RULE { FINER_RULE } else { fine_rule(&model) }
    }

    /// Sets the tilt.
    pub fn tilted(self) -> Self {
        let fine = self.posterior.moving(self.finer_rule());
        let gap = gradient_and_value(&*fine, self.mode()) - gradient_and_value(&*self.density, self.mode());
        Self { tilt: gap.as_slice()[..self.dim()].into(), ..self }
    }

    /// Passes over only the `sample`. A cubic polynomial stands for what the others would add, and takes in the tilt.
    pub fn thinned(self, sample: &'a dyn Posterior) -> Self {
        match Corrected::new(sample.fixed(self.rule, self.mode()), &self, &self.normal) {
            Some(corrected) => Self { density: Box::new(corrected), tilt: Vec::new(), ..self },
            None => self,
        }
    }

    /// Whether so little of the posterior lies beyond the trust region that a coreset would be no faster.
    pub fn reaches_far_enough(&self, rng: &mut Random) -> bool {
        const DRAWS: usize = 200;
        const MOST_BEYOND: usize = 8;
        (0..DRAWS).filter(|_| !self.is_trusted(&self.normal.draw(rng))).count() <= MOST_BEYOND
    }

    fn mode(&self) -> &[f64] {
        self.normal.centre.as_slice()
    }

    fn is_trusted(&self, x: &[f64]) -> bool {
        self.posterior.model().is_within_reach(self.mode(), x)
    }

    /// The rule that serves at `x`, what is added to its value, and what to its gradient. `None` once it has given up.
    fn rule_at(&self, x: &[f64]) -> Option<(&dyn LogDensity, f64, &[f64])> {
        if self.has_given_up() {
            return None;
        } else if self.is_trusted(x) {
            let correction = izip!(&self.tilt, x, self.mode()).map(|(tilt, x, mode)| tilt * (x - mode)).sum();
            return Some((&*self.density, correction, &self.tilt));
        }
        self.fallbacks.fetch_add(1, Relaxed);
        let (moving, offset) = self.fallback.get_or_init(|| {
            let moving = self.posterior.moving(Rule { ca: FALLBACK_CA, ..self.rule });
            let offset = self.at_mode - moving.value(self.mode());
            (moving, offset)
        });
        Some((&**moving, *offset, &[]))
    }

    /// A finer rule's value at each draw. In the trust region its nodes can stay fixed too.
    pub fn values(&self, rule: Rule, draws: &[&[f64]]) -> Vec<f64> {
        let (fixed, moving) = (self.posterior.fixed_values(rule, self.mode(), draws), self.posterior.moving(rule));
        draws.iter().zip(fixed).map(|(x, fixed)| if self.is_trusted(x) { fixed } else { moving.value(x) }).collect_vec()
    }
}

impl LogDensity for Fixed<'_> {
    fn dim(&self) -> usize {
        self.density.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let Some((rule, correction, tilt)) = self.rule_at(x) else { return f64::NAN };
        let value = rule.log_density(x, gradient);
        gradient.iter_mut().zip(tilt).for_each(|(slope, tilt)| *slope += tilt);
        value + correction
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.rule_at(x).map_or(f64::NAN, |(rule, correction, _)| rule.value(x) + correction)
    }

    fn names(&self) -> Vec<String> {
        self.density.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.density.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<Objection> {
        self.density.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.normal.draw(rng)
    }

    fn has_exact_gradient(&self) -> bool {
        false
    }

    fn cost(&self) -> usize {
        self.density.cost()
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::forms::{find_mode, tests::with_model},
        *,
    };

    /// Nodes that stayed fixed would be far off beyond the edge, and the two rules must meet at it.
    #[test]
    fn moving_nodes_take_over_at_the_edge_of_the_reach() {
        with_model(300, |model| {
            let mut posterior = model.posterior();
            let mode = find_mode(&mut *posterior);
            let density = Fixed::new(&*posterior, FIXED_RULES[0], &mode, usize::MAX).tilted();
            let fine = posterior.moving(fine_rule(&model));
            // The coordinate of log_daw's own sd, on its way down.
            let at = |step: usize| {
                let mut x = mode.centre.as_slice().to_vec();
                x[mode.dim() - 2] -= 0.01 * step as f64;
                x
            };
            let error = |rule: &dyn LogDensity, step: usize| {
                (rule.value(&at(step)) - rule.value(&at(0)) - fine.value(&at(step)) + fine.value(&at(0))).abs()
            };
            let edge = (0..300).find(|&step| !density.is_trusted(&at(step))).expect("the reach ends");
            assert!(error(&density, edge - 1) < 0.5 && density.fallbacks.load(Relaxed) == 0);
            assert!(error(&density, edge) < 0.5 && density.fallbacks.load(Relaxed) == 1);
            let [served, unaided] = [&density as &dyn LogDensity, &*density.density].map(|rule| error(rule, 4 * edge));
            assert!(served < 1.0 && unaided > 5.0, "{served} {unaided}");
        });
    }
}
