//! What a job would cost, for `--dry-run`.

use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;

use super::{
    Job,
    executor::{Executor, Request},
    spread,
};
use crate::{Folder, Study};

/// The size of `estimates.parquet` beside that of the pieces.
const PARQUET_SHARE: f64 = 2.0 / 3.0;

/// What a job would cost.
#[derive(Clone, Debug)]
pub struct Forecast {
    /// The scenarios, by their numbers in the folder.
    pub scenarios: simnuts_store::Frame,
    /// Fits still to be computed.
    pub fits: u64,
    /// Their time on one core.
    pub seconds: f64,
    /// The disk space that they will take, in the pieces and in `estimates.parquet`.
    pub bytes: f64,
}

impl Folder {
    /// Estimates the cost of what `job` lacks from a few fits. Nothing is written.
    pub fn forecast(&self, study: &Study, job: &Job) -> Result<Forecast> {
        const TRIAL_TIME: Duration = Duration::from_secs(2);
        const MOST_TRIALS: u32 = 200;
        let mut manifest = self.manifest.clone();
        let owed = job.discard(study, &mut manifest, &self.index)?;
        let assignments = job.assign(study, &mut manifest, &owed)?;
        let tasks = self.tasks(study, &assignments, &job.select_methods(study)?);
        let totals = tasks.iter().scan(0, |total, task| {
            *total += task.fits();
            Some(*total)
        });
        let totals = totals.collect_vec();
        let fits = totals.last().copied().unwrap_or(0);
        let (began, mut trials, mut seconds, mut bytes) = (Instant::now(), 0, 0.0, 0.0);
        let mut executor = Executor::new(study, None);
        while fits > 0 && trials < MOST_TRIALS && began.elapsed() < TRIAL_TIME {
            let target = spread(trials as usize, fits);
            let task = &tasks[totals.partition_point(|&total| total <= target)];
            trials += 1;
            let (started, share) = (Instant::now(), 1.0 / task.methods.len() as f64);
            executor.run(Request { replicates: trials..trials + 1, ..task.request() }, &mut |_, _, outcome| {
                bytes += share * postcard::to_stdvec(&outcome)?.len() as f64;
                Ok(())
            })?;
            seconds += share * started.elapsed().as_secs_f64();
        }
        let scale = fits as f64 / f64::from(trials.max(1));
        let scenarios = manifest.scenario_table().take(assignments.iter().map(|assignment| assignment.place));
        Ok(Forecast { scenarios, fits, seconds: seconds * scale, bytes: bytes * scale * (1.0 + PARQUET_SHARE) })
    }
}
