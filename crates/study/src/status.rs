//! What a folder has, and what it lacks.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::Frame;

use crate::{
    Folder, Ranges,
    endings::Endings,
    summarize::{EVERY_REPLICATE, Fits},
};

/// How far one method has come in one scenario.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The scenario's number.
    pub scenario: u32,
    /// The method's name.
    pub method: String,
    /// The number of stored fits.
    pub done: u64,
    /// The replicates that were asked for and are not stored.
    pub missing: Ranges,
}

impl Folder {
    /// The progress of everything that has been asked for.
    pub fn progress(&self) -> impl Iterator<Item = Progress> {
        self.manifest.scenarios.iter().zip(1..).flat_map(move |(stored, scenario)| {
            stored.plans.iter().map(move |(method, plan)| {
                let done = self.index.done(plan.series);
                Progress {
                    scenario,
                    method: method.clone(),
                    done: done.count(),
                    missing: done.gaps(1..plan.replicates + 1),
                }
            })
        })
    }

    /// The scenarios for which nothing has been asked yet.
    pub fn unplanned(&self) -> Ranges {
        let numbered = self.manifest.scenarios.iter().zip(1..);
        numbered.filter(|(stored, _)| stored.plans.is_empty()).map(|(_, number)| number..number + 1).collect()
    }

    /// The table of `outcomes.parquet`, without writing anything.
    pub fn outcomes(&self) -> Result<Frame> {
        let mut endings = Endings::default();
        for (scenario, stored) in self.manifest.scenarios.iter().enumerate() {
            let series = stored.plans.values().map(|plan| plan.series).collect_vec();
            self.each_replicate(&series, EVERY_REPLICATE, |_, outcomes| {
                endings.add(scenario, stored.plans.keys(), outcomes);
                Ok(())
            })?;
        }
        Ok(endings.table())
    }
}
