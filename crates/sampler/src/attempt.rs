//! One attempt: it takes more draws until the [policy](crate::policy) ends it.

use crate::{
    CHAINS, Error, History, LogDensity, Run, Settings,
    chains::{Kernel, with_chains},
    diagnostics::Summarizer,
    policy::{FIRST_DRAWS, Progress},
};

/// Runs the chains until they converge or reach the cap, and records the attempt. A caller with something else to
/// try gives a `budget` of draws.
pub(crate) fn run_until_converged(
    density: &dyn LogDensity,
    kernel: &dyn Kernel,
    settings: &Settings,
    budget: Option<usize>,
    history: &mut History,
) -> Result<Run, Error> {
    let (target, cap) = (settings.target_ess(), settings.max_draws());
    let mut run = Run::empty(kernel.name(), density);
    with_chains(density, kernel, settings, |extend| {
        let mut wanted = FIRST_DRAWS;
        loop {
            let more = (wanted - run.draw_count()).div_ceil(2 * CHAINS) * 2;
            let before = run.draw_count();
            run.evaluations += extend(more, &mut run.chains)?;
            run.project_summaries(before);
            let summarizer = Summarizer::new(CHAINS, run.draw_count() / CHAINS, settings.level);
            // Most checks fail, and the parameters that failed the last one are enough to show it.
            let laggards = run.laggards(target);
            run.summarize(&laggards, &summarizer, 1);
            if laggards.iter().any(|&k| run.lag(k, target) > 1.0) {
                run.problem = run.judge(density, &summarizer, target, &[]);
                let progress = Progress::new(&run, settings);
                if !progress.has_ended(budget) {
                    wanted = progress.next_length(density.cost());
                    continue;
                }
            }
            let others: Vec<usize> = (0..run.names.len()).filter(|k| !laggards.contains(k)).collect();
            run.summarize(&others, &summarizer, settings.threads);
            run.problem = run.judge(density, &summarizer, target, &history.landmarks);
            if run.problem.is_none() && run.draw_count() < kernel.least_draws().min(cap) {
                wanted = kernel.least_draws().min(cap);
                continue;
            }
            // Derived quantities are many, so they wait until the parameters pass.
            let passes = run.problem.is_none();
            if passes {
                run.summarize_derived(density, &summarizer, settings.threads);
                run.problem = run.poor_mixing(target);
            }
            let progress = Progress::new(&run, settings);
            if progress.has_ended(budget) {
                if !passes {
                    run.summarize_derived(density, &summarizer, settings.threads);
                }
                return Ok(());
            }
            wanted = progress.next_length(density.cost());
        }
    })?;
    history.record(&mut run);
    Ok(run)
}
