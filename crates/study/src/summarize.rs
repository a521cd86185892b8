//! Gathers a folder's fits into `estimates.parquet`, `summary.parquet` and `outcomes.parquet`.
//!
//! One scenario is read at a time and streamed, so memory does not grow with the study.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Column, Frame, Labels, ParquetWriter, lock_folder, write_parquet_in_batches};

use crate::{
    EstimateRows, Folder, Measure, Outcome, Status,
    config::MAX_REPLICATES,
    folder::{CONTENTS, ESTIMATES},
    measures::{Tally, Value},
    outcome::Row,
};

const ROWS_PER_GROUP: usize = 1 << 18;
pub(crate) const EVERY_REPLICATE: std::ops::Range<u32> = 1..MAX_REPLICATES + 1;
const SUBSETS: [&str; 2] = ["own", "common"];

/// Who is blamed in `outcomes.parquet` for a replicate with no data. No method can have this name.
const GENERATOR: &str = "<generator>";

fn without_data(outcomes: &[Option<Outcome>]) -> Option<&Outcome> {
    outcomes.iter().flatten().find(|outcome| outcome.status == Status::NoData)
}

/// The tallies of one scenario, by method, parameter and subset.
pub(crate) struct Tallies(pub Vec<Vec<[Tally; 2]>>);

impl Tallies {
    pub fn new(parameter_counts: impl Iterator<Item = usize>) -> Self {
        Self(parameter_counts.map(|count| vec![Default::default(); count]).collect())
    }

    /// Shows each row of one replicate to the tallies that it belongs in.
    pub fn visit(&mut self, outcomes: &[Option<Outcome>], mut visit: impl FnMut(&mut Tally, &Row, bool)) {
        if without_data(outcomes).is_some() {
            return;
        }
        let is_complete = outcomes.iter().all(Option::is_some);
        let all_converged = outcomes.iter().flatten().all(|outcome| outcome.status == Status::Ok);
        for (tallies, outcome) in self.0.iter_mut().zip(outcomes) {
            let Some(outcome) = outcome else { continue };
            for ([own, common], row) in tallies.iter_mut().zip(&outcome.rows) {
                visit(own, row, outcome.status == Status::Ok);
                if is_complete {
                    visit(common, row, all_converged);
                }
            }
        }
    }
}

/// How many fits ended in each way, and their time.
#[derive(Default)]
pub(crate) struct Endings(BTreeMap<Ending, (usize, f64)>);

/// A scenario, a method, a status, a reason and an algorithm.
type Ending = (usize, String, Status, String, String);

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
        let ending = (scenario, method.into(), outcome.status, outcome.reason(), outcome.algorithm.clone());
        let (fits, seconds) = self.0.entry(ending).or_default();
        (*fits, *seconds) = (*fits + 1, *seconds + outcome.seconds);
    }

    pub fn table(&self) -> Frame {
        Frame::default()
            .with("scenario", Column::counts(self.0.keys().map(|key| key.0 + 1)))
            .with("method", Column::texts(self.0.keys().map(|key| &key.1)))
            .with("status", Column::texts(self.0.keys().map(|key| key.2.name())))
            .with("reason", Column::texts(self.0.keys().map(|key| &key.3)))
            .with("algorithm", Column::texts(self.0.keys().map(|key| &key.4)))
            .with("fits", Column::counts(self.0.values().map(|value| value.0)))
            .with("seconds", Column::floats(self.0.values().map(|value| value.1)))
    }
}

#[derive(Default)]
struct SummaryRows {
    scenario: Vec<usize>,
    labels: [Labels; 4],
    truth: Vec<f64>,
    values: Vec<Value>,
}

impl SummaryRows {
    fn finish(self, scenarios: &Frame) -> Frame {
        let mut frame = scenarios.take(self.scenario.into_iter());
        let names = ["method", "parameter", "subset", "measure"].map(String::from);
        frame.columns.extend(names.into_iter().zip(self.labels.map(Column::Text)));
        frame
            .with("truth", Column::Float(self.truth))
            .with("value", Column::floats(self.values.iter().map(|value| value.value)))
            .with("mcse", Column::floats(self.values.iter().map(|value| value.mcse)))
            .with("n", Column::counts(self.values.iter().map(|value| value.n as usize)))
    }
}

struct Gatherer<'a, 'e, 's> {
    folder: &'a Folder,
    scenarios: Frame,
    estimates: (EstimateRows, &'a mut ParquetWriter<'e>),
    summary: (SummaryRows, &'a mut ParquetWriter<'s>),
    endings: Endings,
}

impl Gatherer<'_, '_, '_> {
    fn write_estimates(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.estimates.0);
        self.estimates.1.write(&rows.finish(&self.scenarios, self.folder.manifest.is_calibration))
    }

    fn write_summary(&mut self) -> Result<()> {
        self.summary.1.write(&std::mem::take(&mut self.summary.0).finish(&self.scenarios))
    }

    fn gather(&mut self, scenario: usize) -> Result<()> {
        let (folder, manifest) = (self.folder, &self.folder.manifest);
        let test = (manifest.config.test, manifest.config.margin);
        let plans = &manifest.scenarios[scenario].plans;
        let series = plans.values().map(|plan| plan.series).collect_vec();
        let parameters = plans.values().map(|plan| &manifest.parameter_lists[plan.parameters]).collect_vec();
        let mut tallies = Tallies::new(parameters.iter().map(|names| names.len()));
        let orders = |rows: &mut EstimateRows| parameters.iter().map(|names| rows.order(names)).collect_vec();
        let mut order = orders(&mut self.estimates.0);
        folder.each_replicate(&series, EVERY_REPLICATE, |replicate, outcomes| {
            tallies.visit(outcomes, |tally, row, converged| tally.add(row, converged, test));
            for ((method, order), outcome) in plans.keys().zip(&order).zip(outcomes) {
                let Some(outcome) = outcome else { continue };
                self.estimates.0.push(scenario, replicate, method, order, outcome);
            }
            self.endings.add(scenario, plans.keys(), outcomes);
            if self.estimates.0.rows() >= ROWS_PER_GROUP {
                self.write_estimates()?;
                order = orders(&mut self.estimates.0);
            }
            Ok(())
        })?;
        folder.each_replicate(&series, EVERY_REPLICATE, |_, outcomes| {
            tallies.visit(outcomes, Tally::revisit);
            Ok(())
        })?;

        let rows = &mut self.summary.0;
        for (((method, plan), names), tallies) in plans.iter().zip(parameters).zip(&tallies.0) {
            if folder.index.done(plan.series).count() == 0 {
                continue;
            }
            for (parameter, tallies) in names.iter().zip(tallies).sorted_by_key(|&(name, _)| name) {
                for ((subset, tally), &(measure, name)) in
                    SUBSETS.into_iter().zip(tallies).cartesian_product(Measure::ALL)
                {
                    let Some(value) = tally.measure(measure, test) else { continue };
                    let labels = [method, parameter, subset, name];
                    rows.labels.iter_mut().zip(labels).for_each(|(column, label)| column.repeat(Some(label), 1));
                    rows.scenario.push(scenario);
                    rows.truth.push(tallies[0].truth());
                    rows.values.push(value);
                }
            }
        }
        if rows.scenario.len() >= ROWS_PER_GROUP {
            self.write_summary()?;
        }
        Ok(())
    }
}

impl Folder {
    /// Writes the three tables from whatever is finished.
    pub fn summarize(&mut self) -> Result<()> {
        self.recover()?;
        let _lock = lock_folder(&self.path)?;
        // Other processes may have added to the folder since it was opened.
        *self = Self::open(&self.path)?;
        let contents = self.contents();
        let (manifest, config) = (&self.manifest, &self.manifest.config);
        let scenarios = manifest
            .scenario_table()
            .noting("kind", if manifest.is_calibration { "calibration" } else { "study" })
            .noting("generator", &config.generator)
            .noting(CONTENTS, &contents)
            .noting("seed", config.seed)
            .noting("level", config.level)
            .noting("test", config.test.name())
            .noting("margin", config.margin)
            .noting("methods", manifest.methods.iter().map(|method| &method.name).join("\n"))
            .noting("focus", manifest.focus.iter().join("\n"));
        let mut endings = Endings::default();
        write_parquet_in_batches(&self.path.join("summary.parquet"), |summary| {
            write_parquet_in_batches(&self.path.join(ESTIMATES), |estimates| {
                let (estimates, summary) = ((EstimateRows::default(), estimates), (SummaryRows::default(), summary));
                let mut gatherer =
                    Gatherer { folder: self, scenarios, estimates, summary, endings: Endings::default() };
                (0..manifest.scenarios.len()).try_for_each(|scenario| gatherer.gather(scenario))?;
                gatherer.write_estimates()?;
                gatherer.write_summary()?;
                endings = gatherer.endings;
                Ok(())
            })
        })?;
        endings.table().noting(CONTENTS, contents).write_parquet(&self.path.join("outcomes.parquet"))
    }
}
