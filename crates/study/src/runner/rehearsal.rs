//! Tries a study's new methods before it begins, so that a mistake is explained at once and not after an hour.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use itertools::Itertools;
use simnuts_analysis::contained;
use simnuts_store::{InputError, require};
use xxhash_rust::xxh3::xxh3_64;

use super::spread;
use crate::{Replicate, Study, methods::Runner};

/// A data set may be unusable by chance, so a method gets the least number, and more while it has not had its time.
const TRIES: std::ops::Range<usize> = 3..20;
const TRYING_TIME: Duration = Duration::from_secs(2);
/// So many data sets in a row are not the same by chance.
const ALIKE_DATA_SETS: u32 = 10;

/// Warnings about a method's answer for one data set. An [`InputError`] is a mistake that another one would not mend.
fn try_method(study: &Study, scenario: usize, replicate: &Replicate, method: usize) -> Result<Vec<String>> {
    let (listed, scenario) = (&study.methods[method], &study.scenarios[scenario]);
    let (names, warnings) = match &scenario.runners[method] {
        Runner::Own(_) => return Ok(Vec::new()),
        Runner::Model(model) => (contained(|| model.names(replicate.data_for(model)?))?, Vec::new()),
        Runner::Function(function) => {
            replicate.as_input(|input| function.rehearse(input, &replicate.context(method), listed.timeout))?
        }
    };
    Ok(listed.matcher(&scenario.estimated[method]).review(&names)?.into_iter().chain(warnings).collect())
}

/// A method that has not worked yet.
struct Unproven {
    method: usize,
    time: Duration,
    /// Its first mistake, or else its first error.
    error: Option<anyhow::Error>,
}

impl Unproven {
    fn has_made_a_mistake(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.is::<InputError>())
    }

    /// Only a mistake can stop the study, so only that is worth waiting to be sure of.
    fn gets_a_try(&self, turn: usize) -> bool {
        self.time < TRYING_TIME || self.has_made_a_mistake() && turn < TRIES.start
    }
}

impl Study {
    /// Refuses a method that shows a mistake and never works. Returns warnings.
    pub(super) fn rehearse_methods(&self, methods: &[usize]) -> Result<Vec<String>> {
        let takes_tables = |&&method: &&usize| !matches!(self.scenarios[0].runners[method], Runner::Own(_));
        let unproven = |&method: &usize| Unproven { method, time: Duration::ZERO, error: None };
        let (mut open, mut warnings) = (methods.iter().filter(takes_tables).map(unproven).collect_vec(), Vec::new());
        let name = |own: &Unproven| &self.methods[own.method].entry.name;
        for turn in 0..TRIES.end {
            if !open.iter().any(|own| own.gets_a_try(turn)) {
                break;
            }
            let scenario = spread(turn, self.scenarios.len() as u64) as usize;
            let replicate = self.replicate(scenario, turn as u32 + 1);
            open.retain_mut(|own| {
                if replicate.truth().is_err() || !own.gets_a_try(turn) {
                    return true;
                }
                let began = Instant::now();
                match try_method(self, scenario, &replicate, own.method) {
                    Ok(found) => {
                        warnings.extend(found.iter().map(|warning| format!("the method `{}` {warning}", name(own))));
                        return false;
                    }
                    Err(error) if own.error.is_none() || error.is::<InputError>() && !own.has_made_a_mistake() => {
                        own.error = Some(error.context(format!("scenario {}, replicate {}", scenario + 1, turn + 1)));
                    }
                    Err(_) => {}
                }
                own.time += began.elapsed();
                true
            });
        }
        self.check_workers()?;
        for own in open {
            match (name(&own), own.has_made_a_mistake(), own.error) {
                (name, true, Some(error)) => return Err(error).with_context(|| format!("method `{name}`")),
                (name, _, error) => {
                    warnings.extend(error.map(|error| {
                        format!("the method `{name}` has failed on each data set tried so far: {error:#}")
                    }))
                }
            }
        }
        Ok(warnings)
    }

    /// Refuses a function that fixes its own seed. Returns a warning if it ignores the study's in another way.
    pub(super) fn rehearse_generator(&self) -> Result<Option<String>> {
        let Some(function) = self.generator() else { return Ok(None) };
        let hash = |replicate: u32| Some(xxh3_64(&self.replicate(0, replicate).held()?.save().ok()?.1));
        let (name, Some(first)) = (function.name(), hash(1)) else { return Ok(None) };
        if hash(1).is_some_and(|again| again != first) {
            let cause = "gives other data from the same seed, so its results cannot be repeated or replayed";
            return Ok(Some(format!("the generator `{name}` {cause}; does it make its own random generator?")));
        } else if (2..=ALIKE_DATA_SETS).any(|replicate| hash(replicate) != Some(first)) {
            return Ok(None);
        }
        require!(
            !function.sets_seed(),
            "the generator `{name}` sets its own seed, so every replicate has the same data; leave that to the study"
        );
        Ok(Some(format!("the generator `{name}` gives the same data in its first {ALIKE_DATA_SETS} replicates")))
    }
}
