//! The table of `outcomes.parquet`: how many fits ended in each way, and their time.

use std::collections::BTreeMap;

use simnuts_analysis::Problem;
use simnuts_store::{Column, Frame};

use crate::{
    Outcome, Status,
    summarize::{GENERATOR, without_data},
};

/// A scenario, a method and a status; then any reason, algorithm and kind of first warning.
type Ending = (usize, String, Status, [Option<String>; 3]);

#[derive(Default)]
pub(crate) struct Endings {
    counts: BTreeMap<Ending, (usize, f64)>,
    /// Kept for its buffer, since most fits end as an earlier one did.
    method: String,
}

impl Endings {
    /// Adds one replicate.
    pub fn add<'a>(
        &mut self,
        scenario: usize,
        methods: impl Iterator<Item = &'a String>,
        outcomes: &[Option<Outcome>],
    ) {
        if let Some(outcome) = without_data(outcomes) {
            return self.count(scenario, GENERATOR, outcome);
        }
        for (method, outcome) in methods.zip(outcomes) {
            outcome.iter().for_each(|outcome| self.count(scenario, method, outcome));
        }
    }

    fn count(&mut self, scenario: usize, method: &str, outcome: &Outcome) {
        let [reason, algorithm] =
            [&outcome.reason, &outcome.algorithm].map(|own| (!own.is_empty()).then(|| own.clone()));
        let warning = outcome.warnings.lines().next().map(|first| Problem::from(first).reason);
        method.clone_into(&mut self.method);
        let ending = (scenario, std::mem::take(&mut self.method), outcome.status, [reason, algorithm, warning]);
        match self.counts.get_mut(&ending) {
            Some((fits, seconds)) => (*fits, *seconds, self.method) = (*fits + 1, *seconds + outcome.seconds, ending.1),
            None => drop(self.counts.insert(ending, (1, outcome.seconds))),
        }
    }

    pub fn table(&self) -> Frame {
        let keys = || self.counts.keys();
        let text = |place: usize| Column::texts(keys().map(|key| key.3[place].as_deref().unwrap_or_default()));
        Frame::default()
            .with("scenario", Column::counts(keys().map(|key| key.0 + 1)))
            .with("method", Column::texts(keys().map(|key| &key.1)))
            .with("status", Column::texts(keys().map(|key| key.2.name())))
            .with("reason", text(0))
            .with("algorithm", text(1))
            .with("fits", Column::counts(self.counts.values().map(|value| value.0)))
            .with("seconds", Column::floats(self.counts.values().map(|value| value.1)))
            .with("warning", text(2))
    }
}
