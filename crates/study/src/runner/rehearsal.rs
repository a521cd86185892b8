//! Tries a study's new methods before it begins, so that a mistake is explained at once and not after an hour.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use itertools::Itertools;
use simnuts_analysis::contained;
use simnuts_store::{InputError, require};
use xxhash_rust::xxh3::xxh3_64;

use super::spread;
use crate::{Replicate, Study, methods::Runner};

/// A data set may be unusable by chance, so a method gets this many, while there is time.
const MOST_TRIES: usize = 20;
const TRYING_TIME: Duration = Duration::from_secs(2);
/// So many data sets in a row are not the same by chance.
const ALIKE_DATA_SETS: u32 = 10;

/// Doubts about a method's answer for one data set. An [`InputError`] is a mistake that another one would not mend.
fn try_method(study: &Study, scenario: usize, replicate: &Replicate, method: usize) -> Result<Vec<String>> {
    let (listed, scenario) = (&study.methods[method], &study.scenarios[scenario]);
    let (names, doubt) = match &scenario.runners[method] {
        Runner::Own(_) => return Ok(Vec::new()),
        Runner::Model(model) => (contained(|| model.names(replicate.table()?))?, None),
        Runner::Function(function) => {
            let seen =
                replicate.as_input(|input| function.rehearse(input, &replicate.context(method), listed.timeout))?;
            let doubt = (!seen.has_intervals && !seen.extras.is_empty()).then(|| {
                let columns = seen.extras.join("`, `");
                format!("gives no interval, and `{columns}` is kept as an extra number; is `std_error` or `conf_low` misspelt?")
            });
            (seen.names, doubt)
        }
    };
    Ok(listed.matcher(&scenario.prepared).review(&names)?.into_iter().chain(doubt).collect())
}

impl Study {
    /// Refuses a method that shows a mistake and never works. Returns warnings.
    pub(super) fn rehearse_methods(&self, methods: &[usize]) -> Result<Vec<String>> {
        let takes_tables = |&&method: &&usize| !matches!(self.scenarios[0].runners[method], Runner::Own(_));
        let mut open = methods.iter().filter(takes_tables).map(|&method| (method, None::<anyhow::Error>)).collect_vec();
        let (began, mut warnings) = (Instant::now(), Vec::new());
        let name = |method: usize| &self.methods[method].entry.name;
        for turn in 0..MOST_TRIES {
            if open.is_empty() || open.iter().all(|own| own.1.is_some()) && began.elapsed() > TRYING_TIME {
                break;
            }
            let scenario = spread(turn, self.scenarios.len() as u64) as usize;
            let replicate = self.replicate(scenario, turn as u32 + 1);
            if replicate.truth().is_err() {
                continue;
            }
            open.retain_mut(|(method, first)| match try_method(self, scenario, &replicate, *method) {
                Ok(doubts) => {
                    warnings.extend(doubts.iter().map(|doubt| format!("the method `{}` {doubt}", name(*method))));
                    false
                }
                Err(error) => {
                    if first.as_ref().is_none_or(|first| !first.is::<InputError>() && error.is::<InputError>()) {
                        *first = Some(error.context(format!("scenario {}, replicate {}", scenario + 1, turn + 1)));
                    }
                    true
                }
            });
        }
        self.check_workers()?;
        for (method, error) in open.into_iter().filter_map(|(method, error)| Some((method, error?))) {
            if error.is::<InputError>() {
                return Err(error).with_context(|| format!("method `{}`", name(method)));
            }
            warnings.push(format!("the method `{}` has failed on each data set tried so far: {error:#}", name(method)));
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
