//! The convergence rule, and the ways in which a run can fail it.

use crate::{LogDensity, MAX_DIVERGENT_SHARE, MAX_RHAT, MIN_ESS, Run, diagnostics::Summarizer};

/// A mode with a smaller share of the draws is too rare for diagnostics of its own.
pub(crate) const COMMON_MODE: f64 = 0.01;

/// Why a run has not converged. The text before the colon is the same for all of a kind.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Problem {
    /// The model's own [objection](LogDensity::objection).
    #[error("{0}")]
    Objection(&'static str),
    #[error("too many divergences: {count} in {draws} draws")]
    Divergences { count: usize, draws: usize },
    #[error("the chains are stuck: {name} is constant or not finite")]
    Stuck { name: String },
    #[error("the chains disagree: R-hat is {rhat:.3} for {name} after {draws} draws")]
    Disagreement { name: String, rhat: f64, draws: usize },
    #[error("too few effective draws: {ess:.0} of {target} after {draws} draws")]
    LowEss { ess: f64, target: usize, draws: usize },
    #[error(
        "the chains miss a region: an earlier attempt met trouble where {name} is {value:.4}, and this one never went there"
    )]
    Unvisited { name: String, value: f64 },
    #[error("too many modes: there are more than {most}, so others may have been missed")]
    ManyModes { most: usize },
    #[error(
        "the importance weights are unreliable: in mode {mode} their ESS is {ess:.0} and their Pareto k is {pareto_k:.2}"
    )]
    Weights { mode: usize, ess: f64, pareto_k: f64 },
}

impl Run {
    /// Whether too many draws are divergent.
    pub fn diverges(&self) -> bool {
        self.divergences() as f64 > MAX_DIVERGENT_SHARE * self.draw_count() as f64
    }

    /// Whether the divergences are more than bad luck at a rate that the rule allows.
    pub(crate) fn keeps_diverging(&self) -> bool {
        self.divergences() as f64 > 3.0 + 1.2 * MAX_DIVERGENT_SHARE * self.draw_count() as f64
    }

    fn objection(&self, density: &dyn LogDensity) -> Option<Problem> {
        let mut objections = self.thinned_positions(self.draw_count()).filter_map(|x| density.objection(x));
        // As many are forgiven as divergences are.
        objections.nth((MAX_DIVERGENT_SHARE * self.draw_count() as f64) as usize).map(Problem::Objection)
    }

    /// The first failure of R-hat or ESS among what has been summarised.
    pub(crate) fn poor_mixing(&self, target: usize) -> Option<Problem> {
        let draws = self.draw_count();
        if let Some((name, _)) = self.published().find(|(_, own)| own.rhat.is_nan() || own.ess_tail.is_nan()) {
            return Some(Problem::Stuck { name: name.clone() });
        }
        let (name, worst) = self.published().max_by(|a, b| a.1.rhat.total_cmp(&b.1.rhat))?;
        if worst.rhat >= MAX_RHAT {
            return Some(Problem::Disagreement { name: name.clone(), rhat: worst.rhat, draws });
        }
        (self.min_ess() < target as f64).then(|| Problem::LowEss { ess: self.min_ess(), target, draws })
    }

    /// The same for being in each mode, since the modes' shares are published as their masses.
    fn poor_jumping(&self, summarizer: &Summarizer) -> Option<Problem> {
        let (shares, draws) = (self.mode_shares(), self.draw_count());
        (0..shares.len()).filter(|&mode| (COMMON_MODE..1.0 - COMMON_MODE).contains(&shares[mode])).find_map(|mode| {
            let own = summarizer.summarize(&self.steps().map(|step| f64::from(step.mode == mode)).collect::<Vec<_>>());
            if own.rhat >= MAX_RHAT {
                return Some(Problem::Disagreement { name: format!("mode {}", mode + 1), rhat: own.rhat, draws });
            }
            (own.ess_bulk < MIN_ESS as f64).then_some(Problem::LowEss { ess: own.ess_bulk, target: MIN_ESS, draws })
        })
    }

    /// The first of the `landmarks` that lies outside the range of the draws.
    fn unvisited(&self, landmarks: &[Vec<f64>]) -> Option<Problem> {
        (0..self.names.len()).filter(|_| !landmarks.is_empty()).find_map(|k| {
            let column = self.column(k);
            let is_outside =
                |&value: &f64| column.iter().all(|&own| own < value) || column.iter().all(|&own| own > value);
            let value = landmarks.iter().map(|landmark| landmark[k]).find(is_outside)?;
            Some(Problem::Unvisited { name: self.names[k].clone(), value })
        })
    }

    /// The first part of the convergence rule that the reported parameters fail.
    pub(crate) fn judge(
        &self,
        density: &dyn LogDensity,
        summarizer: &Summarizer,
        target: usize,
        landmarks: &[Vec<f64>],
    ) -> Option<Problem> {
        let divergences = || Problem::Divergences { count: self.divergences(), draws: self.draw_count() };
        (self.objection(density))
            .or_else(|| self.diverges().then(divergences))
            .or_else(|| self.poor_mixing(target))
            .or_else(|| self.poor_jumping(summarizer))
            .or_else(|| self.unvisited(landmarks))
    }
}
