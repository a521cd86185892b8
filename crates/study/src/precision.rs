//! `--until-mcse`: when a scenario has enough replicates.

use std::{fmt, str::FromStr};

use anyhow::Result;

use crate::{
    Folder, Measure,
    measures::{Criterion, Tally},
    summarize::{Fits, Tallies},
};

pub(crate) const FIRST_CHECK: u32 = 200;
pub(crate) const CHECK_EVERY: u32 = 100;

/// A Monte Carlo standard error to reach.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    measure: Measure,
    mcse: f64,
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (measure, mcse) = Measure::with_value(text, "coverage=0.005")?;
        if mcse > 0.0 { Ok(Self { measure, mcse }) } else { Err(format!("`{mcse}` is not a positive number")) }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.measure.name(), self.mcse)
    }
}

/// Follows one scenario's precision as its replicates grow.
pub(crate) struct Watch {
    pub tallies: Tallies,
    counted: u32,
}

impl Watch {
    pub fn new(parameter_counts: impl Iterator<Item = usize>) -> Self {
        Self { tallies: Tallies::new(parameter_counts), counted: 0 }
    }

    /// Brings the tallies up to replicate `last`, with all that `measure` needs.
    pub fn count(&mut self, folder: &Folder, series: &[u64], last: u32, measure: Measure) -> Result<()> {
        let test = Criterion::of(&folder.manifest.config);
        folder.each_replicate(series, self.counted + 1..last + 1, |_, outcomes| {
            self.tallies.add(outcomes, test);
            Ok(())
        })?;
        self.counted = last;
        if measure == Measure::BiasEliminatedCoverage {
            self.tallies.0.iter_mut().flatten().flatten().for_each(Tally::begin_second_pass);
            folder.each_replicate(series, 1..last + 1, |_, outcomes| {
                self.tallies.revisit(outcomes);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Whether replicates 1 to `last` give every method and parameter the precision.
    pub fn is_reached(&mut self, folder: &Folder, series: &[u64], last: u32, goal: Precision) -> Result<bool> {
        self.count(folder, series, last, goal.measure)?;
        let test = Criterion::of(&folder.manifest.config);
        let is_precise = |tally: &Tally| match tally.measure_or_twin(goal.measure, test) {
            None => true,
            // The method converges but gives nothing to measure, such as an interval.
            Some(found) if found.n == 0 => tally.has_converged_fits(),
            Some(found) if found.is_share => {
                // Two more hits and two more misses, so that a lucky run cannot stop early.
                let n = f64::from(found.n);
                let share = (found.value * n + 2.0) / (n + 4.0);
                (share * (1.0 - share) / n).sqrt() <= goal.mcse
            }
            Some(found) if found.value.is_infinite() => true,
            Some(found) => found.mcse <= goal.mcse,
        };
        Ok(self.tallies.0.iter().flatten().all(|[own, _]| own.is_left_out() || is_precise(own)))
    }
}
