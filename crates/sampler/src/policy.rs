//! When to stop, and what to try next. Each decision is a named predicate here, and nowhere else.
//!
//! An **attempt** is four chains of one tuned transition. It grows until it meets the convergence rule, or until
//! [`Progress`] shows that more draws would not help. After an attempt that fails:
//!
//! 1. divergences lead to the same transition with smaller steps ([`HMC_STEP_FACTORS`], [`NUTS_ACCEPTANCE`]);
//! 2. `auto` then turns to the next transition: jumps between modes, HMC on a cubic expansion, whitened HMC, NUTS
//!    ([`after_hmc`]);
//! 3. the independence sampler refines its proposal ([`MIXTURE_PATCHES`]).
//!
//! An attempt with a successor has a **budget** of draws, and gives way early. The last one goes on to the cap.
//! [`History`](crate::History) lists them all.

use crate::{Problem, Run, Sampler, Settings, hmc::MAX_STEPS};

/// R-hat below 1.01 for a dozen parameters takes about this many independent draws. It also finds divergences
/// before much is spent.
pub(crate) const FIRST_DRAWS: usize = 800;
/// A run grows by at least this factor, so that checks stay few.
const LEAST_GROWTH: f64 = 1.1;
/// A short run's ESS is noisy, so it grows by at most this factor,
const MOST_GROWTH: f64 = 2.0;
/// or by this one if draws cost more than checks,
const MOST_COSTLY_GROWTH: f64 = 1.3;
/// which they do from this [cost](crate::LogDensity::cost).
const COSTLY: usize = 100_000;
/// Even nearly independent draws need this multiple of the target ESS, so a run may grow to it at once.
const LEAST_DRAWS_PER_ESS: f64 = 1.25;
/// A run aims a little beyond what it needs, so that the next check is likely to be the last.
const OVERSHOOT: f64 = 1.03;
/// The share of the cap, and of a budget, after which the ESS per draw is known well enough to give up on.
const JUDGED_AFTER_CAP: f64 = 0.1;
const JUDGED_AFTER_BUDGET: f64 = 0.25;
/// The last attempt gives up only if it would need this multiple of the cap, since its early ESS may be too low.
const HOPELESS_MULTIPLE: f64 = 5.0;
/// With an R-hat above this the chains are in different places, and not merely slow.
const FAR_APART: f64 = 1.3;

/// The cap on draws is this many for each effective one that is wanted, and at least [`LEAST_CAP`].
const CAP_PER_ESS: usize = 40;
const LEAST_CAP: usize = 40_000;
/// Every budget has this many more draws, so that R-hat can settle when the target ESS is low.
const SETTLING_DRAWS: usize = 2000;
/// A draw on the cubic expansion costs about a quarter of one with exact gradients.
const CUBIC_DRAWS_PER_ESS: usize = 4;
/// The independence sampler's budget, and its gain with each patch: a later patch helps less, so it is put off longer.
const MIXTURE_DRAWS_PER_ESS: usize = 6;
const MORE_FOR_EACH_PATCH: usize = 3;
/// Trajectories of a fixed length suit a posterior only while they are this short. Otherwise NUTS should choose each one.
const SHORT_TRAJECTORY: f64 = MAX_STEPS / 4.0;

/// The factor on HMC's tuned step in successive attempts.
pub(crate) const HMC_STEP_FACTORS: [f64; 2] = [1.0, 0.3];
/// The target acceptance of NUTS in successive attempts: Stan's default, and its usual advice after divergences.
pub(crate) const NUTS_ACCEPTANCE: [f64; 3] = [0.8, 0.95, 0.99];
/// How often the independence sampler may refine its proposal.
pub(crate) const MIXTURE_PATCHES: usize = 4;

/// Where an attempt stands after a check.
pub(crate) struct Progress<'a> {
    run: &'a Run,
    settings: &'a Settings,
    draws: f64,
    /// The draws that would give the target ESS at the rate so far.
    needed: f64,
}

impl<'a> Progress<'a> {
    pub fn new(run: &'a Run, settings: &'a Settings) -> Self {
        let draws = run.draw_count() as f64;
        Self { run, settings, draws, needed: draws * settings.target_ess() as f64 / run.min_ess() }
    }

    /// Whether the attempt is over.
    pub fn has_ended(&self, budget: Option<usize>) -> bool {
        self.run.is_settled() || self.is_hopeless() || budget.is_some_and(|budget| self.should_give_way(budget as f64))
    }

    /// More draws could only dilute the divergences, which would hide them and mend nothing.
    fn lacks_only_smaller_steps(&self) -> bool {
        matches!(self.run.problem, Some(Problem::Divergences { .. })) && self.needed <= self.draws
    }

    /// Whether, once `judged_after` draws have shown its rate, it is on course to need more than `limit`.
    fn is_off_course(&self, judged_after: f64, limit: f64) -> bool {
        self.draws > judged_after && self.needed > limit
    }

    fn is_hopeless(&self) -> bool {
        let cap = self.settings.max_draws() as f64;
        self.draws >= cap
            || self.is_off_course(JUDGED_AFTER_CAP * cap, HOPELESS_MULTIPLE * cap)
            || self.lacks_only_smaller_steps()
    }

    fn should_give_way(&self, budget: f64) -> bool {
        self.run.keeps_diverging() || self.is_off_course(JUDGED_AFTER_BUDGET * budget, budget)
    }

    /// The number of draws at the next check, for a density of this cost.
    pub fn next_length(&self, cost: usize) -> usize {
        let growth = if cost > COSTLY { MOST_COSTLY_GROWTH } else { MOST_GROWTH };
        let most = (growth * self.draws).max(LEAST_DRAWS_PER_ESS * self.settings.target_ess() as f64);
        // The ESS says nothing about when a region will be reached.
        let wanted =
            if matches!(self.run.problem, Some(Problem::Unvisited { .. })) { most } else { OVERSHOOT * self.needed };
        (wanted.clamp(LEAST_GROWTH * self.draws, most) as usize).min(self.settings.max_draws())
    }
}

pub(crate) fn cap(settings: &Settings) -> usize {
    (CAP_PER_ESS * settings.target_ess()).max(LEAST_CAP)
}

pub(crate) fn cubic_budget(settings: &Settings) -> usize {
    CUBIC_DRAWS_PER_ESS * settings.target_ess() + SETTLING_DRAWS
}

pub(crate) fn mixture_budget(patches: usize, settings: &Settings) -> usize {
    (MIXTURE_DRAWS_PER_ESS + MORE_FOR_EACH_PATCH * patches) * settings.target_ess() + SETTLING_DRAWS
}

/// Whether divergences lead to smaller steps. They do not make an inexact sampler right.
pub(crate) fn shrinks_steps(settings: &Settings) -> bool {
    settings.sampler == Sampler::Auto || settings.retry && settings.sampler.is_exact()
}

/// Whether smaller steps could mend `run`.
pub(crate) fn needs_smaller_steps(run: &Run) -> bool {
    !run.is_settled() && run.diverges()
}

pub(crate) fn suits_hmc(steps: f64) -> bool {
    steps < SHORT_TRAJECTORY
}

/// What `auto` does after whitened HMC.
pub(crate) enum Next {
    /// Converged or not, no other transition would do better.
    Stop,
    /// The chains are slow.
    WhitenedNuts,
    /// The mode was no guide, as in the neck of a funnel.
    NutsFromRandomStarts,
}

pub(crate) fn after_hmc(run: &Run, modes: usize) -> Next {
    match run.max_rhat() > FAR_APART {
        _ if run.is_settled() => Next::Stop,
        // NUTS cannot cross between modes either.
        true if modes > 1 => Next::Stop,
        true => Next::NutsFromRandomStarts,
        false => Next::WhitenedNuts,
    }
}
