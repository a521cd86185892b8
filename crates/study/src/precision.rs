//! `--until-mcse`: when a scenario has enough replicates.

use std::{fmt, str::FromStr};

use anyhow::Result;
use simnuts_store::did_you_mean;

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
        let (name, value) = text.split_once('=').ok_or("write it as MEASURE=VALUE, such as coverage=0.005")?;
        let choices = || Measure::ALL.iter().filter(|(measure, _)| *measure != Measure::RankUniformity);
        let unknown = || format!("unknown measure `{name}`; {}", did_you_mean(name, choices().map(|choice| choice.1)));
        let measure = choices().find(|choice| choice.1 == name.trim()).ok_or_else(unknown)?.0;
        let mcse = value
            .trim()
            .parse()
            .ok()
            .filter(|&mcse: &f64| mcse > 0.0)
            .ok_or(format!("`{value}` is not a positive number"))?;
        Ok(Self { measure, mcse })
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Measure::ALL
            .iter()
            .filter(|known| known.0 == self.measure)
            .try_for_each(|(_, name)| write!(f, "{name}={}", self.mcse))
    }
}

/// Follows one scenario's precision as its replicates grow.
pub(crate) struct Watch {
    tallies: Tallies,
    counted: u32,
}

impl Watch {
    pub fn new(parameter_counts: impl Iterator<Item = usize>) -> Self {
        Self { tallies: Tallies::new(parameter_counts), counted: 0 }
    }

    /// Whether replicates 1 to `last` give every method and parameter the precision.
    pub fn is_reached(&mut self, folder: &Folder, series: &[u64], last: u32, goal: Precision) -> Result<bool> {
        let test = Criterion::of(&folder.manifest.config);
        folder.each_replicate(series, self.counted + 1..last + 1, |_, outcomes| {
            self.tallies.add(outcomes, test);
            Ok(())
        })?;
        self.counted = last;
        if goal.measure == Measure::BiasEliminatedCoverage {
            self.tallies.0.iter_mut().flatten().flatten().for_each(Tally::begin_second_pass);
            folder.each_replicate(series, 1..last + 1, |_, outcomes| {
                self.tallies.revisit(outcomes);
                Ok(())
            })?;
        }
        // Power and type I error are one share, under the name that suits the truth.
        let stand_in = match goal.measure {
            Measure::Power | Measure::PowerWithFailures => Measure::Type1Error,
            Measure::Type1Error => Measure::Power,
            other => other,
        };
        let is_precise = |tally: &Tally| match tally.measure(goal.measure, test).or(tally.measure(stand_in, test)) {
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
