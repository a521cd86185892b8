//! What earlier attempts at one posterior saw.
//!
//! A later attempt could pass every diagnostic by never entering the region where an earlier one
//! stuck or diverged. So each attempt that fails leaves landmarks, and a later one has converged
//! only once its draws reach them.

use crate::{CHAINS, Problem, Run, convergence::COMMON_MODE};

/// One run of four chains.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Which form of the posterior it sampled, where there is a choice.
    pub form: String,
    /// The transition.
    pub sampler: &'static str,
    /// Its number of draws.
    pub draws: usize,
    /// Why it did not converge, if it did not.
    pub problem: Option<Problem>,
}

/// The attempts so far.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// In order. The last one made the draws.
    pub attempts: Vec<Attempt>,
    /// Values of the reported parameters that the draws must reach.
    pub(crate) landmarks: Vec<Vec<f64>>,
    /// Evaluations of the log-density or its gradient.
    pub(crate) evaluations: u64,
}

impl History {
    /// Records a run, and tells it what all the attempts have cost.
    pub(crate) fn record(&mut self, run: &mut Run) {
        self.evaluations += run.evaluations;
        run.evaluations = self.evaluations;
        self.attempts.push(Attempt {
            form: String::new(),
            sampler: run.sampler,
            draws: run.draw_count(),
            problem: run.problem.clone(),
        });
        if run.problem.is_none() {
            return;
        }
        let chains = (0..CHAINS).map(|own| run.medians(|chain, _| chain == own));
        let shares = run.mode_shares();
        let modes = (0..shares.len()).filter(|&mode| shares[mode] >= COMMON_MODE);
        let modes = modes.map(|mode| run.medians(|_, step| step.mode == mode));
        let divergent = run.keeps_diverging().then(|| run.medians(|_, step| step.divergent));
        self.landmarks.extend(chains.chain(modes).chain(divergent).flatten());
    }

    /// Names the form that the latest attempts sampled.
    pub fn name_form(&mut self, form: &str) {
        self.attempts
            .iter_mut()
            .filter(|attempt| attempt.form.is_empty())
            .for_each(|attempt| attempt.form = form.into());
    }

    /// Forgets where the attempts since `earlier` went, because their density is `error` sds from the posterior.
    pub fn discredit_since(&mut self, earlier: &Self, error: f64) {
        for attempt in &mut self.attempts[earlier.attempts.len()..] {
            attempt.problem.get_or_insert(Problem::Inaccurate { error });
        }
        self.landmarks.truncate(earlier.landmarks.len());
    }
}
