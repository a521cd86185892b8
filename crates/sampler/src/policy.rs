//! When to stop, and what to try next. Each decision is a named predicate here, and nowhere else.
//!
//! `auto` begins with a few climbs. If one ends [in a funnel](is_in_a_funnel), or there are too many dimensions to
//! climb in, it warms up from the typical set and learns its coordinates. Otherwise it [climbs again](climbs_again)
//! until it trusts that it has the modes, and whitens there.
//!
//! An **attempt** is four chains of one tuned transition. It grows until it meets the convergence rule, or until
//! [`Progress`] shows that more draws would not help. After an attempt that fails:
//!
//! 1. divergences lead to the same transition with smaller steps ([`HMC_STEP_FACTORS`], [`NUTS_ACCEPTANCE`]);
//! 2. `auto` then turns to the next transition: jumps between modes, HMC on a cubic expansion, whitened HMC, HMC in
//!    learnt coordinates, NUTS ([`after_hmc`]);
//! 3. the independence sampler refines its proposal ([`MIXTURE_PATCHES`]).
//!
//! An attempt with a successor has a **budget** of draws, and gives way early. The last one goes on to the cap.
//! [`History`](crate::History) lists them all.

use crate::{LogDensity, Problem, Run, Sampler, Settings, hmc::MAX_STEPS};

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

/// If a minor mode draws half of all climbs, this many all end there once in 4,000 searches.
const AGREEING_CLIMBS: usize = 12;
const DISAGREEING_CLIMBS: usize = 24;
const FEW_COORDINATES: usize = 20;
/// A climb's cost grows faster than the dimension, so the number of climbs times the dimension stays within this.
const CLIMBED_COORDINATES: usize = 1200;
/// Whitening at the mode is poor beyond this [shift](Outlook::shift). A noisy estimate is sure of that at the second.
const FAR_SHIFT: f64 = 2.0;
const SURE_SHIFT: f64 = 3.0;
/// A few effects have a neck, though their shift is small, if it is this share of what it would be with no data.
const WEAK_SHARE: f64 = 0.7;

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
        // The draws so far are spent either way, so only those still to come count against it, up to the cap.
        let judged_after = JUDGED_AFTER_BUDGET * budget;
        let limit = (self.draws + budget - judged_after).min(budget.max(self.settings.max_draws() as f64));
        self.run.keeps_diverging() || self.is_off_course(judged_after, limit)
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

/// Whether to warm up from the typical set after all, because HMC needs so many `steps` around the only mode.
pub(crate) fn doubts_the_mode(steps: f64, modes: usize, density: &dyn LogDensity) -> bool {
    !suits_hmc(steps) && modes == 1 && !density.knows_its_modes()
}

/// What `auto` does after whitened HMC.
pub(crate) enum Next {
    /// Converged or not, no other transition would do better.
    Stop,
    /// The chains are slow.
    WhitenedNuts,
    /// The whitening was no guide.
    StartAfresh,
}

pub(crate) fn after_hmc(run: &Run, modes: usize) -> Next {
    match run.max_rhat() > FAR_APART {
        _ if run.is_settled() => Next::Stop,
        // NUTS cannot cross between modes either.
        true if modes > 1 => Next::Stop,
        true => Next::StartAfresh,
        false => Next::WhitenedNuts,
    }
}

/// What a climb sees from where it stands.
pub(crate) struct Outlook {
    /// How far the mass lies from here along some scale, because the other coordinates narrow along it. It is in that
    /// scale's conditional sds. For J effects that the data say little about, it is √(J / 2).
    pub shift: f64,
    pub has_peaked: bool,
    pub dim: usize,
}

/// Whether the mode is no guide. Short of a peak the shift is erratic, so it must be borne out by the number of
/// `effects` that the scale is found to govern.
pub(crate) fn is_in_a_funnel(Outlook { shift, has_peaked, dim }: Outlook, effects: impl FnOnce() -> usize) -> bool {
    let of_weak_effects = |count: usize| (count as f64 / 2.0).sqrt();
    let is_borne_out = |count| count >= 2 && shift > FAR_SHIFT.min(WEAK_SHARE * of_weak_effects(count));
    has_peaked && shift.min(of_weak_effects(dim)) > SURE_SHIFT || shift > WEAK_SHARE && is_borne_out(effects())
}

/// Whether the modes are still worth a search when the first climbs have all ended in different places. In many
/// dimensions that shows climbs that stall, and more would be costly.
pub(crate) fn searches_despite_disagreement(dim: usize) -> bool {
    dim < FEW_COORDINATES
}

/// Whether the search for modes goes on after `climbs` have found this many `peaks`.
pub(crate) fn climbs_again(climbs: usize, peaks: usize, dim: usize) -> bool {
    let wanted = if peaks == 1 { AGREEING_CLIMBS } else { DISAGREEING_CLIMBS };
    climbs < wanted.min(CLIMBED_COORDINATES / dim)
}

/// The climbs that only a disagreement calls for begin further out, every other time.
pub(crate) fn starts_wide(climbs: usize) -> bool {
    climbs >= AGREEING_CLIMBS && climbs % 2 == 1
}
