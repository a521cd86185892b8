//! How long one attempt goes on: it takes more draws until it converges, or until more would not help.

use crate::{
    CHAINS, Error, History, LogDensity, Problem, Run, Settings,
    chains::{Kernel, with_chains},
    diagnostics::Summarizer,
};

/// R-hat below 1.01 for a dozen parameters takes about this many independent draws.
const FIRST_DRAWS: usize = 800;
/// A run grows by at least this factor, so that checks stay few.
const LEAST_GROWTH: f64 = 1.1;
/// A short run's ESS is noisy, so it grows by at most this factor: the smaller one if draws cost more than checks.
const MOST_GROWTH: [f64; 2] = [2.0, 1.3];
/// The [cost](LogDensity::cost) from which they do.
const COSTLY: usize = 100_000;

/// Where an attempt stands after a check.
struct Progress<'a> {
    run: &'a Run,
    draws: f64,
    /// The draws that would give the target ESS at the rate so far.
    needed: f64,
}

impl<'a> Progress<'a> {
    fn new(run: &'a Run, target: usize) -> Self {
        let draws = run.draw_count() as f64;
        Self { run, draws, needed: draws * target as f64 / run.min_ess() }
    }

    /// More draws could only dilute the divergences, which would hide them and mend nothing.
    fn lacks_only_smaller_steps(&self) -> bool {
        matches!(self.run.problem, Some(Problem::Divergences { .. })) && self.needed <= self.draws
    }

    /// Whether, once `judged_after` draws have shown its rate, it is on course to need more than `limit`.
    fn is_off_course(&self, judged_after: f64, limit: f64) -> bool {
        self.draws > judged_after && self.needed > limit
    }

    /// The last attempt goes on to the cap, unless it would need many times that.
    fn is_hopeless(&self, cap: f64) -> bool {
        self.draws >= cap || self.is_off_course(cap / 10.0, 5.0 * cap) || self.lacks_only_smaller_steps()
    }

    /// Any other gives way much sooner.
    fn should_give_way(&self, patience: f64) -> bool {
        self.run.keeps_diverging() || self.is_off_course(patience / 4.0, patience)
    }

    /// A little more than is needed, so that the next check is likely to be the last.
    fn next_length(&self, target: usize, is_costly: bool) -> usize {
        let most = (MOST_GROWTH[usize::from(is_costly)] * self.draws).max(1.25 * target as f64);
        let wanted =
            if matches!(self.run.problem, Some(Problem::Unvisited { .. })) { most } else { 1.03 * self.needed };
        wanted.clamp(LEAST_GROWTH * self.draws, most) as usize
    }
}

/// Runs the chains until they converge or reach the cap, and records the attempt.
///
/// A caller with something else to try sets `patience`. The run then also ends when it keeps
/// diverging, or is on course to need more draws than that.
pub(crate) fn run_until_converged(
    density: &dyn LogDensity,
    kernel: &dyn Kernel,
    settings: &Settings,
    patience: Option<usize>,
    history: &mut History,
) -> Result<Run, Error> {
    let (target, cap) = (settings.target_ess(), settings.max_draws());
    let mut run = Run::empty(kernel.name(), density.names());
    with_chains(density, kernel, settings, |extend| {
        // A short first batch finds divergences before much is spent.
        let mut wanted = FIRST_DRAWS;
        loop {
            let more = (wanted - run.draw_count()).div_ceil(2 * CHAINS) * 2;
            run.evaluations += extend(more, &mut run.chains)?;
            let summarizer = Summarizer::new(CHAINS, run.draw_count() / CHAINS, settings.level);
            run.summarize(&summarizer);
            run.problem = run.judge(density, &summarizer, target, &history.landmarks);
            if run.problem.is_none() && run.draw_count() < kernel.least_draws().min(cap) {
                wanted = kernel.least_draws().min(cap);
                continue;
            }
            // Derived quantities are many, so they wait until the parameters pass.
            let passes = run.problem.is_none();
            if passes {
                run.summarize_derived(density, &summarizer);
                run.problem = run.poor_mixing(target);
            }
            let progress = Progress::new(&run, target);
            let gives_way = patience.is_some_and(|patience| progress.should_give_way(patience as f64));
            if run.is_settled() || progress.is_hopeless(cap as f64) || gives_way {
                if !passes {
                    run.summarize_derived(density, &summarizer);
                }
                return Ok(());
            }
            wanted = progress.next_length(target, density.cost() > COSTLY).min(cap);
        }
    })?;
    history.record(&mut run);
    Ok(run)
}
