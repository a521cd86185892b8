//! Estimates made by another program, kept as further methods.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use simnuts_store::{Cells, Source, Table, did_you_mean};

use crate::{
    Estimate, Folder, Outcome, Registry, Status, Study, config::MAX_REPLICATES, outcome::Row, pieces::Batch,
    registry::MethodEntry, study::check_method_name, tables::NUMBER_COLUMNS,
};

const KEYS: [&str; 4] = ["scenario", "replicate", "method", "parameter"];

/// Whose numbers a file gives its scenarios. They differ once a config has had scenarios put before others.
#[derive(Clone, Copy, Debug)]
pub enum Numbering {
    /// Those of the folder's latest config, which `simulate` writes.
    Config,
    /// Those of the folder's tables.
    Folder,
}

/// A file in the layout of `estimates.parquet`.
struct Sheet<'a> {
    table: &'a Table,
    parameter: Cells<'a>,
    numbers: Vec<Vec<f64>>,
    truth: Vec<f64>,
    seconds: Vec<f64>,
    status: Option<Cells<'a>>,
    message: Option<Cells<'a>>,
}

/// The rows of one method in one scenario, by replicate.
type Series = BTreeMap<u32, Vec<usize>>;

impl<'a> Sheet<'a> {
    fn new(table: &'a Table) -> Result<Self> {
        table.column("estimate")?;
        let optional =
            |name| table.find(name)?.map_or_else(|| Ok(vec![f64::NAN; table.rows()]), |cells| cells.numbers());
        Ok(Self {
            table,
            parameter: table.column("parameter")?,
            numbers: NUMBER_COLUMNS.into_iter().map(optional).collect::<Result<_>>()?,
            truth: optional("truth")?,
            seconds: optional("seconds")?,
            status: table.find("status")?,
            message: table.find("message")?,
        })
    }

    fn group(&self, scenarios: &[Option<u32>]) -> Result<BTreeMap<(u32, std::borrow::Cow<'a, str>), Series>> {
        let counts = |name: &str, most: u32| {
            let cells = self.table.column(name)?;
            let whole =
                |(row, number): (usize, f64)| match number.fract() == 0.0 && (1.0..=most.into()).contains(&number) {
                    true => Ok(number as u32),
                    false => Err(cells.error(row, format!("it must be a whole number from 1 to {most}"))),
                };
            cells.numbers()?.into_iter().enumerate().map(whole).collect::<Result<Vec<_>>>()
        };
        let (scenario, replicate) = (counts("scenario", scenarios.len() as u32)?, counts("replicate", MAX_REPLICATES)?);
        let methods = self.table.column("method")?;
        let mut groups: BTreeMap<_, Series> = BTreeMap::new();
        for row in 0..self.table.rows() {
            let method = methods.get(row).unwrap_or_default();
            check_method_name(&method).map_err(|error| methods.error(row, error))?;
            let cause = "the config and the folder number this scenario differently; give `--numbering config` \
                         for numbers from `simulate` with the latest config, or `--numbering folder`";
            let ambiguous =
                || self.table.column("scenario").map_or_else(|error| error, |cells| cells.error(row, cause));
            groups
                .entry((scenarios[scenario[row] as usize - 1].ok_or_else(ambiguous)?, method))
                .or_default()
                .entry(replicate[row])
                .or_default()
                .push(row);
        }
        Ok(groups)
    }

    fn outcome(&self, rows: &[usize], parameters: &[String], truth: &[(&str, f64)]) -> Result<Outcome> {
        let true_value = |name: &String| truth.iter().find(|known| known.0 == name).map_or(f64::NAN, |known| known.1);
        let blank = |name| Row { truth: true_value(name), estimate: Estimate::MISSING, rank: None };
        let seconds = self.seconds[rows[0]];
        let mut outcome = Outcome {
            status: Status::Ok,
            message: String::new(),
            algorithm: String::new(),
            seconds,
            rows: parameters.iter().map(blank).collect(),
        };
        let mut seen = vec![false; parameters.len()];
        for &row in rows {
            let complaint = |cause: String| Err(self.parameter.error(row, cause));
            let name = self.parameter.get(row).unwrap_or_default();
            let Some(index) = parameters.iter().position(|known| *known == name) else {
                return complaint(format!(
                    "unknown parameter `{name}`; {}",
                    did_you_mean(&name, truth.iter().map(|known| known.0))
                ));
            };
            let [estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail] =
                std::array::from_fn(|k| self.numbers[k][row]);
            let true_value = outcome.rows[index].truth;
            if std::mem::replace(&mut seen[index], true) {
                return complaint(format!("`{name}` appears twice for this scenario, replicate and method"));
            } else if (self.truth[row] - true_value).abs() > 1e-6 * (1.0 + true_value.abs()) {
                return complaint(format!(
                    "the truth of `{name}` is {true_value} in this study, not {}",
                    self.truth[row]
                ));
            } else if std_error < 0.0 || conf_low > conf_high {
                return complaint(format!(
                    "`{name}` has a negative `std_error`, or a `conf_low` above its `conf_high`"
                ));
            }
            outcome.rows[index].estimate =
                Estimate { estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail, lost: None };
            if let Some((cells, text)) = self.status.and_then(|cells| Some((cells, cells.get(row)?))) {
                let known = [Status::Ok, Status::NotConverged, Status::Failed]
                    .into_iter()
                    .find(|s| s.name().eq_ignore_ascii_case(&text));
                outcome.status = outcome
                    .status
                    .max(known.ok_or_else(|| cells.error(row, "it must be ok, not_converged or failed"))?);
            }
            if let Some(message) = self.message.and_then(|cells| cells.get(row)) {
                outcome.message = message.into();
            }
        }
        if outcome.status == Status::Ok && outcome.estimates().all(|estimate| estimate.estimate.is_nan()) {
            outcome.status = Status::Failed;
        }
        if outcome.status != Status::Ok && outcome.message.is_empty() {
            outcome.message = "no reason was given".into();
        }
        Ok(outcome)
    }
}

impl Folder {
    /// The folder's number for each number in a file. `None` where that depends on an unstated `numbering`.
    fn renumbering(&self, numbering: Option<Numbering>, registry: &Registry) -> Result<Vec<Option<u32>>> {
        let places = self.manifest.clone().extend(&Study::new(self.manifest.config.clone(), registry)?)?;
        let own = 0..self.manifest.scenarios.len();
        let places = match numbering {
            Some(Numbering::Config) => places.into_iter().map(Some).collect_vec(),
            Some(Numbering::Folder) => own.map(Some).collect(),
            None => own.map(|own| places.get(own).is_none_or(|&place| place == own).then_some(own)).collect(),
        };
        Ok(places.into_iter().map(|place| place.map(|place| place as u32 + 1)).collect())
    }

    /// Checks a file of estimates and stores them. Returns the number of fits that are new.
    pub fn add_outside(&mut self, source: &Source, numbering: Option<Numbering>, registry: &Registry) -> Result<usize> {
        let table = Table::read(source, &KEYS)?;
        let sheet = Sheet::new(&table)?;
        let mut accepted = Vec::new();
        for ((scenario, name), series) in sheet.group(&self.renumbering(numbering, registry)?)? {
            if self.manifest.methods.iter().any(|known| known.name == name && known.method.is_some()) {
                return Err(table.error(format!("the study has its own method `{name}`; use another name")));
            }
            let study = self.restore(scenario, registry)?;
            let given = series.values().flatten().filter_map(|&row| sheet.parameter.get(row)).unique().collect_vec();
            let plan = self.manifest.scenarios[self.place(scenario)?].plans.get(&*name).copied();
            let parameters = match plan {
                Some(plan) => self.manifest.parameter_lists[plan.parameters].clone(),
                None => study.scenarios[0]
                    .prepared
                    .parameters
                    .iter()
                    .filter(|p| given.contains(&p.as_str().into()))
                    .cloned()
                    .collect(),
            };
            let outcomes = series.par_iter().map(|(&number, rows)| {
                let replicate = study.replicate(0, number);
                let truth = replicate.truth()?.collect_vec();
                Ok((number, sheet.outcome(rows, &parameters, &truth)?))
            });
            let mut cursor = plan.map(|plan| self.index.cursor(plan.series, 1..MAX_REPLICATES + 1));
            let mut batches: Vec<Batch> = Vec::new();
            for (number, outcome) in outcomes.collect::<Vec<Result<_>>>().into_iter().collect::<Result<Vec<_>>>()? {
                match cursor.as_mut().map(|cursor| cursor.get(number)).transpose()?.flatten() {
                    Some(stored) if stored.is_same_as(&outcome) => continue,
                    Some(_) => {
                        let place = format!("scenario {scenario}, replicate {number}");
                        return Err(table.error(format!(
                            "the folder has other estimates from `{name}` for {place}; use another name"
                        )));
                    }
                    None => {}
                }
                if batches.last().is_none_or(|batch| batch.replicates.end != number || batch.replicates.len() >= 1024) {
                    batches.push(Batch::starting(0, number));
                }
                batches.last_mut().expect("just pushed").push(&outcome);
            }
            let entry = MethodEntry { name: name.into(), method: None, options: Default::default() };
            accepted.push((scenario as usize - 1, entry, parameters, batches));
        }

        let batches = self.update(|manifest| {
            let mut labelled = Vec::new();
            for (place, entry, parameters, batches) in accepted {
                // It owes as many replicates as the others, so that any it left out show as missing.
                let owed = manifest.scenarios[place].plans.values().map(|plan| plan.replicates).max().unwrap_or(0);
                let series = manifest.plan(place, &entry, &parameters, owed)?;
                labelled.extend(batches.into_iter().map(|batch| Batch { series, ..batch }));
                if manifest.methods.iter().all(|known| known.name != entry.name) {
                    manifest.methods.push(entry);
                }
            }
            Ok(labelled)
        })?;
        let mut writer = self.writer(None);
        batches.iter().try_for_each(|batch| writer.add(&mut self.index, batch))?;
        writer.save(&self.index)?;
        Ok(batches.iter().map(|batch| batch.replicates.len()).sum())
    }
}
