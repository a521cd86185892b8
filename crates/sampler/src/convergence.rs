//! The convergence rule, and the ways in which a run can fail it.

use crate::{LogDensity, MAX_DIVERGENT_SHARE, MAX_RHAT, MIN_ESS, Run, diagnostics::Summarizer};

/// A mode with a smaller share of the draws is too rare for diagnostics of its own.
pub(crate) const COMMON_MODE: f64 = 0.01;

/// Why a model's posterior is of no use, in the model's own words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objection {
    /// What is wrong.
    pub reason: &'static str,
    /// How it shows.
    pub detail: &'static str,
    /// What to do.
    pub advice: &'static str,
}

/// Why a run has not converged.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "`reason` and `detail` explain them")]
pub enum Problem {
    /// The model's own [objection](LogDensity::objection).
    Objection(Objection),
    Divergences {
        count: usize,
        draws: usize,
    },
    Stuck {
        name: String,
    },
    Disagreement {
        name: String,
        rhat: f64,
        draws: usize,
    },
    LowEss {
        ess: f64,
        target: usize,
        draws: usize,
    },
    Unvisited {
        name: String,
        value: f64,
    },
    ManyModes {
        most: usize,
    },
    Weights {
        mode: usize,
        ess: f64,
        pareto_k: f64,
    },
    /// The draws were from an approximation to the posterior, whose error may be this many posterior sds.
    Inaccurate {
        error: f64,
    },
}

impl Problem {
    /// What is wrong, in the same words for all of a kind.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Objection(objection) => objection.reason,
            Self::Divergences { .. } => "too many divergences",
            Self::Stuck { .. } => "the chains are stuck",
            Self::Disagreement { .. } => "the chains disagree",
            Self::LowEss { .. } => "too few effective draws",
            Self::Unvisited { .. } => "the chains miss a region",
            Self::ManyModes { .. } => "too many modes",
            Self::Weights { .. } => "the importance weights are unreliable",
            Self::Inaccurate { .. } => "the approximation is not accurate",
        }
    }

    /// The figures behind it.
    pub fn detail(&self) -> String {
        match self {
            Self::Objection(objection) => objection.detail.into(),
            Self::Divergences { count, draws } => format!("{count} in {draws} draws"),
            Self::Stuck { name } => format!("{name} is constant or not finite"),
            Self::Disagreement { name, rhat, draws } => format!("R-hat is {rhat:.3} for {name} after {draws} draws"),
            Self::LowEss { ess, target, draws } => format!("{ess:.0} of {target} after {draws} draws"),
            Self::Unvisited { name, value } => {
                format!("an earlier attempt met trouble where {name} is {value:.4}, and this one never went there")
            }
            Self::ManyModes { most } => format!("there are more than {most}, so others may have been missed"),
            Self::Weights { mode, ess, pareto_k } => {
                format!("in mode {mode} their ESS is {ess:.0} and their Pareto k is {pareto_k:.2}")
            }
            Self::Inaccurate { error } => format!("its error may be {error:.2} posterior sds"),
        }
    }

    /// What the user can do.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::Objection(objection) => objection.advice,
            Self::Divergences { .. } | Self::Unvisited { .. } | Self::Weights { .. } => {
                "Part of the posterior may be missing. Use tighter priors on the sds, or a simpler model."
            }
            Self::Stuck { .. } => "Check the data for extreme values, and the priors for their scale.",
            Self::Disagreement { .. } => {
                "Look for several modes in the traces. Use tighter priors, or ask for a larger ESS."
            }
            Self::LowEss { .. } => "Tighter priors usually help, and asking for a larger ESS raises the cap on draws.",
            Self::ManyModes { .. } => "Check the data for gross errors, or use a simpler model.",
            Self::Inaccurate { .. } => "Use an exact form of the model.",
        }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}: {}", self.reason(), self.detail())
    }
}

impl Run {
    /// Whether too many draws are divergent.
    pub fn diverges(&self) -> bool {
        self.divergences() as f64 > MAX_DIVERGENT_SHARE * self.draw_count() as f64
    }

    pub(crate) fn too_many_divergences(&self) -> Option<Problem> {
        self.diverges().then(|| Problem::Divergences { count: self.divergences(), draws: self.draw_count() })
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
        if let Some((name, ..)) = self.published().find(|(_, own, is_further)| own.least_ess(*is_further) == 0.0) {
            return Some(Problem::Stuck { name: name.clone() });
        }
        let Some((name, worst, _)) = self.published().max_by(|a, b| a.1.rhat.total_cmp(&b.1.rhat)) else {
            return self.names.first().map(|name| Problem::Stuck { name: name.clone() });
        };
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
        (self.objection(density))
            .or_else(|| self.too_many_divergences())
            .or_else(|| self.poor_mixing(target))
            .or_else(|| self.poor_jumping(summarizer))
            .or_else(|| self.unvisited(landmarks))
    }
}
