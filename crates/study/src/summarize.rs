//! Gathers a folder's fits into `estimates.parquet`, `summary.parquet` and `outcomes.parquet`.
//!
//! One scenario is read at a time and streamed, so memory does not grow with the study.

use std::{borrow::Cow, collections::BTreeSet, ops::Range, path::Path};

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{
    Outline,
    estimates::{EstimateRows, SUBSETS},
};
use simnuts_store::{Column, Frame, Labels, ParquetWriter, lock_folder, write_parquet_in_batches};

use crate::{
    Folder, Measure, Outcome, Status,
    config::MAX_REPLICATES,
    endings::Endings,
    folder::{CONTENTS, ESTIMATES},
    manifest::Manifest,
    measures::{Criterion, Tally, Value},
};

const ROWS_PER_GROUP: usize = 1 << 18;
pub(crate) const EVERY_REPLICATE: Range<u32> = 1..MAX_REPLICATES + 1;

/// Who is blamed in `outcomes.parquet` for a replicate with no data. No method can have this name.
pub(crate) const GENERATOR: &str = "<generator>";

/// The note that holds [`Manifest::discards`], as JSON.
pub(crate) const DISCARDS: &str = "discards";

/// Where the fits of a manifest's plans are.
pub(crate) trait Fits {
    /// Visits the replicates in `range` that any of `series` has, with the outcome of each.
    fn each_replicate(
        &self,
        series: &[u64],
        range: Range<u32>,
        visit: impl FnMut(u32, &[Option<Outcome>]) -> Result<()>,
    ) -> Result<()>;
}

pub(crate) fn without_data(outcomes: &[Option<Outcome>]) -> Option<&Outcome> {
    outcomes.iter().flatten().find(|outcome| outcome.status == Status::NoData)
}

/// The tallies of one scenario, by method, parameter and subset.
pub(crate) struct Tallies(pub Vec<Vec<[Tally; 2]>>);

impl Tallies {
    pub fn new(parameter_counts: impl Iterator<Item = usize>) -> Self {
        Self(parameter_counts.map(|count| vec![Default::default(); count]).collect())
    }

    /// Counts one replicate.
    pub fn add(&mut self, outcomes: &[Option<Outcome>], criterion: Criterion) {
        self.visit(outcomes, |tally, outcome, row, converged| {
            tally.add(&outcome.rows[row], converged, criterion);
            if !outcome.warnings.is_empty() {
                tally.add_warning();
            }
            outcome.extras.iter().filter(|_| converged).for_each(|(name, values)| tally.add_extra(name, values[row]));
        });
    }

    /// The second pass over one replicate.
    pub fn revisit(&mut self, outcomes: &[Option<Outcome>]) {
        self.visit(outcomes, |tally, outcome, row, converged| tally.revisit(&outcome.rows[row], converged));
    }

    /// Shows each row of one replicate to the tallies that it belongs in.
    fn visit(&mut self, outcomes: &[Option<Outcome>], mut visit: impl FnMut(&mut Tally, &Outcome, usize, bool)) {
        if without_data(outcomes).is_some() {
            return;
        }
        let is_complete = outcomes.iter().all(Option::is_some);
        let all_converged = outcomes.iter().flatten().all(|outcome| outcome.status == Status::Ok);
        for (tallies, outcome) in self.0.iter_mut().zip(outcomes) {
            let Some(outcome) = outcome else { continue };
            for ([own, common], row) in tallies.iter_mut().zip(0..outcome.rows.len()) {
                visit(own, outcome, row, outcome.status == Status::Ok);
                if is_complete {
                    visit(common, outcome, row, all_converged);
                }
            }
        }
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

struct Gatherer<'a, 'e, 's, F> {
    manifest: &'a Manifest,
    fits: &'a F,
    scenarios: Frame,
    estimates: (EstimateRows, &'a mut ParquetWriter<'e>),
    summary: (SummaryRows, &'a mut ParquetWriter<'s>),
    endings: Endings,
}

impl<F: Fits> Gatherer<'_, '_, '_, F> {
    fn write_estimates(&mut self) -> Result<()> {
        self.estimates.1.write(&self.estimates.0.finish(&self.scenarios, self.manifest.is_calibration))
    }

    fn write_summary(&mut self) -> Result<()> {
        self.summary.1.write(&std::mem::take(&mut self.summary.0).finish(&self.scenarios))
    }

    fn gather(&mut self, scenario: usize) -> Result<()> {
        let (fits, manifest) = (self.fits, self.manifest);
        let test = Criterion::of(&manifest.config);
        let plans = &manifest.scenarios[scenario].plans;
        let series = plans.values().map(|plan| plan.series).collect_vec();
        let parameters = plans.values().map(|plan| &manifest.parameter_lists[plan.parameters]).collect_vec();
        let mut tallies = Tallies::new(parameters.iter().map(|names| names.len()));
        fits.each_replicate(&series, EVERY_REPLICATE, |_, outcomes| {
            tallies.add(outcomes, test);
            self.endings.add(scenario, plans.keys(), outcomes);
            Ok(())
        })?;
        // A method that is matched by name has a place for each of the generator's parameters, and may not use them all.
        let places_used = |(name, tallies): (&String, &Vec<[Tally; 2]>)| {
            let is_outside = manifest.methods.iter().any(|known| known.name == *name && known.method.is_none());
            tallies.iter().map(|[own, _]| is_outside || !own.is_left_out()).collect_vec()
        };
        let is_used = plans.keys().zip(&tallies.0).map(places_used).collect_vec();
        let orders = |rows: &mut EstimateRows| {
            let order = |(names, is_used): (&&Vec<String>, &Vec<bool>)| {
                rows.order(names).into_iter().filter(|own| is_used[own.0]).collect_vec()
            };
            parameters.iter().zip(&is_used).map(order).collect_vec()
        };
        let (mut order, mut have_fits) = (orders(&mut self.estimates.0), vec![false; series.len()]);
        fits.each_replicate(&series, EVERY_REPLICATE, |replicate, outcomes| {
            tallies.revisit(outcomes);
            for (((method, order), outcome), has_fits) in plans.keys().zip(&order).zip(outcomes).zip(&mut have_fits) {
                let Some(outcome) = outcome else { continue };
                *has_fits = true;
                self.estimates.0.push(scenario, replicate, method, order, outcome);
            }
            if self.estimates.0.rows() >= ROWS_PER_GROUP {
                self.write_estimates()?;
                order = orders(&mut self.estimates.0);
            }
            Ok(())
        })?;

        let rows = &mut self.summary.0;
        for (k, method) in plans.keys().enumerate().filter(|own| have_fits[own.0]) {
            for (place, _) in order[k].iter().copied() {
                let (parameter, tallies) = (&parameters[k][place], &tallies.0[k][place]);
                let measured = SUBSETS.into_iter().zip(tallies).flat_map(|(subset, tally)| {
                    let usual = Measure::ALL
                        .iter()
                        .filter_map(|&(measure, name)| Some((Cow::from(name), tally.measure(measure, test)?)));
                    let extras = tally.extras().map(|(name, value)| (extra_measure(name).into(), value));
                    usual.chain(extras).map(move |(name, value)| (subset, name, value))
                });
                for (subset, name, value) in measured {
                    let labels = [method, parameter, subset, &name];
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

fn extra_measure(name: &str) -> String {
    format!("mean_{name}")
}

/// Writes the three tables into `folder`. `extras` names every extra number, and `contents` what they are made from.
pub(crate) fn write_tables(
    folder: &Path,
    manifest: &Manifest,
    fits: &impl Fits,
    extras: BTreeSet<String>,
    contents: &str,
    outline: &Outline,
) -> Result<()> {
    let config = &manifest.config;
    let scenarios = outline
        .store(manifest.scenario_table())
        .noting("kind", if manifest.is_calibration { "calibration" } else { "study" })
        .noting("generator", &config.generator)
        .noting(CONTENTS, contents)
        .noting(DISCARDS, serde_json::to_string(&manifest.discards)?)
        .noting("seed", config.seed)
        .noting("level", config.level)
        .noting("test", config.test.name())
        .noting("margin", config.margin)
        .noting("methods", manifest.methods.iter().map(|method| &method.name).join("\n"))
        .noting("extra_measures", extras.iter().map(|name| extra_measure(name)).join("\n"))
        .noting(
            "remarks",
            manifest
                .scenarios
                .iter()
                .zip(1..)
                .flat_map(|(own, number)| own.remarks.iter().map(move |remark| format!("Scenario {number}: {remark}")))
                .join("\n"),
        )
        .noting("focus", manifest.focus.iter().join("\n"));
    let mut endings = Endings::default();
    write_parquet_in_batches(&folder.join("summary.parquet"), |summary| {
        write_parquet_in_batches(&folder.join(ESTIMATES), |estimates| {
            let (estimates, summary) = ((EstimateRows::new(extras), estimates), (SummaryRows::default(), summary));
            let mut gatherer = Gatherer { manifest, fits, scenarios, estimates, summary, endings: Endings::default() };
            (0..manifest.scenarios.len()).try_for_each(|scenario| gatherer.gather(scenario))?;
            gatherer.write_estimates()?;
            gatherer.write_summary()?;
            endings = gatherer.endings;
            Ok(())
        })
    })?;
    endings.table().noting(CONTENTS, contents).write_parquet(&folder.join("outcomes.parquet"))
}

impl Folder {
    /// Writes the three tables from whatever is finished.
    pub fn summarize(&mut self) -> Result<()> {
        self.recover()?;
        let _lock = lock_folder(&self.path)?;
        // Other processes may have added to the folder since it was opened.
        *self = Self::open(&self.path)?;
        let extras = self.manifest.plans().flat_map(|(_, _, plan)| self.index.extras(plan.series)).cloned().collect();
        write_tables(&self.path, &self.manifest, self, extras, &self.contents(), &self.outline())
    }
}
