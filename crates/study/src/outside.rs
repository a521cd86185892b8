//! Estimates made by another program, kept as further methods.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use simnuts_analysis::Row;
use simnuts_store::{Cells, Source, Table};

use crate::{
    Config, Estimate, Folder, Outcome, Registry, Status, Study,
    manifest::MethodEntry,
    methods::names,
    sheet::{KEYS, Series, Sheet},
    summarize::{EVERY_REPLICATE, Fits},
};

/// Whose numbers a file gives its scenarios. They differ once a config has had scenarios put before others.
#[derive(Clone, Copy, Debug)]
pub enum Numbering {
    /// Those of the folder's latest config, which `simulate` writes.
    Config,
    /// Those of the folder's tables.
    Folder,
}

/// What a file adds to one method in one scenario.
struct Addition {
    place: usize,
    method: MethodEntry,
    parameters: Vec<String>,
    outcomes: BTreeMap<u32, Outcome>,
    /// How many of them are new or have gained estimates.
    changed: usize,
    /// Whether they replace the stored series, because its fits have gained estimates or parameters.
    replaces: bool,
}

/// Gives `stored` the estimates that only `new` has, and says whether there were any. `None` if the two conflict.
fn merge(stored: &mut Outcome, new: Outcome) -> Option<bool> {
    let is_blank = |row: &Row| row.estimate.numbers().iter().all(|number| number.is_nan());
    let (mut has_gained, mut repeats) = (false, false);
    for (row, given) in new.rows.iter().enumerate().filter(|(_, given)| !is_blank(given)) {
        let own = &mut stored.rows[row];
        let is_same = |(own, given): (f64, f64)| own.to_bits() == given.to_bits() || own.is_nan() && given.is_nan();
        // A p-value or an extra number may come later than its estimate.
        let p_value = if own.estimate.p_value.is_nan() { given.estimate.p_value } else { own.estimate.p_value };
        if is_blank(own) && stored.status != Status::Failed {
            (*own, has_gained) = (*given, true);
        } else if (Estimate { p_value, ..own.estimate })
            .numbers()
            .into_iter()
            .zip(given.estimate.numbers())
            .all(is_same)
        {
            has_gained |= !is_same((std::mem::replace(&mut own.estimate.p_value, p_value), p_value));
            repeats = true;
        } else {
            return None;
        }
        for (name, values) in new.extras.iter().filter(|(_, values)| !values[row].is_nan()) {
            has_gained |= Some(stored.extra(name, row)).filter(|own| own.is_nan() || *own == values[row])?.is_nan();
            stored.set_extra(name, row, values[row]);
        }
    }
    if new.status > stored.status && has_gained {
        (stored.status, stored.message, stored.reason) = (new.status, new.message, new.reason);
    } else if new.status > stored.status && repeats {
        return None;
    }
    Some(has_gained)
}

impl Folder {
    /// The folder's number for each number in a file. `None` where that depends on an unstated `numbering`.
    fn renumbering(&self, numbering: Option<Numbering>, registry: &Registry) -> Result<Vec<Option<u32>>> {
        let mut config = Config { sources: self.sources()?, ..self.manifest.listed_config() };
        // Only a function or a program can take a setting that the generator does not.
        let is_code = |method: &str| {
            simnuts_scripts::function_name(method).is_some() || registry.program_loader(method).is_some()
        };
        config.methods.retain(|entry| names(entry).is_some_and(|own| is_code(own.1)));
        let places = self.manifest.clone().extend(&Study::new(config, registry)?)?;
        let own = 0..self.manifest.scenarios.len();
        let places = match numbering {
            Some(Numbering::Config) => places.into_iter().map(Some).collect_vec(),
            Some(Numbering::Folder) => own.map(Some).collect(),
            None => own.map(|own| places.get(own).is_none_or(|&place| place == own).then_some(own)).collect(),
        };
        Ok(places.into_iter().map(|place| place.map(|place| place as u32 + 1)).collect())
    }

    fn addition(&self, sheet: &Sheet, study: &Study, place: usize, name: &str, series: &Series) -> Result<Addition> {
        let plan = self.manifest.scenarios[place].plans.get(name);
        let earlier = plan.map_or(&[][..], |plan| &self.manifest.parameter_lists[plan.parameters]);
        let given = series.values().flatten().filter_map(|&row| sheet.parameter.get(row)).unique().collect_vec();
        let is_wanted = |name: &&String| earlier.contains(name) || given.contains(&name.as_str().into());
        let parameters = study.scenarios[0].prepared.parameters.iter().filter(is_wanted).cloned().collect_vec();

        let mut stored = BTreeMap::new();
        self.each_replicate(plan.map(|plan| plan.series).as_slice(), EVERY_REPLICATE, |replicate, outcomes| {
            stored.extend(outcomes[0].clone().map(|outcome| (replicate, outcome)));
            Ok(())
        })?;
        let mut replaces = plan.is_some() && parameters != earlier;
        if replaces {
            stored.par_iter_mut().try_for_each(|(&number, outcome)| {
                let replicate = study.replicate(0, number);
                let known = replicate.truth()?.filter(|(name, _)| parameters.iter().any(|own| own == name));
                let places =
                    known.map(|(name, truth)| (earlier.iter().position(|own| own == name), truth)).collect_vec();
                outcome.rows =
                    places.iter().map(|&(place, truth)| place.map_or(Row::blank(truth), |k| outcome.rows[k])).collect();
                for (_, values) in &mut outcome.extras {
                    *values = places.iter().map(|(place, _)| place.map_or(f64::NAN, |k| values[k])).collect();
                }
                anyhow::Ok(())
            })?;
        }

        let read = series.par_iter().map(|(&number, rows)| {
            let replicate = study.replicate(0, number);
            let truth = replicate.truth().map_err(|error| sheet.parameter.error(rows[0], error))?.collect_vec();
            Ok((number, sheet.outcome(rows, &parameters, &truth)?))
        });
        let (mut outcomes, mut gained) = (BTreeMap::new(), 0);
        for (number, outcome) in read.collect::<Vec<Result<_>>>().into_iter().collect::<Result<Vec<_>>>()? {
            let Some(known) = stored.get_mut(&number) else {
                outcomes.insert(number, outcome);
                continue;
            };
            let cause = || format!("the folder has other estimates from `{name}` for this replicate; use another name");
            gained +=
                usize::from(merge(known, outcome).ok_or_else(|| sheet.parameter.error(series[&number][0], cause()))?);
        }
        let changed = outcomes.len() + gained;
        replaces |= gained > 0;
        if replaces {
            outcomes.append(&mut stored);
        }
        Ok(Addition { place, method: MethodEntry::outside(name), parameters, outcomes, changed, replaces })
    }

    /// Checks a file of estimates and stores them. Returns the number of fits that are new or have gained
    /// estimates, and remarks on how the file was read.
    pub fn add_outside(
        &mut self,
        source: &Source,
        numbering: Option<Numbering>,
        registry: &Registry,
    ) -> Result<(usize, Vec<String>)> {
        let table = Table::read(source, &KEYS)?;
        let mut sheet = Sheet::new(&table, self.manifest.config.level)?;
        let axes = self.manifest.scenario_table().columns;
        let is_axis = |cells: &Cells| axes.contains_key(cells.name()) || self.manifest.axes.contains(cells.name());
        sheet.keep_extras(sheet.further().into_iter().filter(|cells| !is_axis(cells)))?;
        // The manifest is written last, so a series that is replaced stays in use until its successor is whole.
        let changed = self.update(|folder| {
            folder.rescan()?;
            let mut additions = Vec::new();
            for ((scenario, name), series) in sheet.group(&folder.renumbering(numbering, registry)?)? {
                if folder.manifest.methods.iter().any(|known| known.name == name && known.method.is_some()) {
                    return Err(table.error(format!("the study has its own method `{name}`; use another name")));
                }
                let study = folder.restore(scenario, registry)?;
                additions.push(folder.addition(&sheet, &study, folder.place(scenario)?, &name, &series)?);
            }
            let (mut writer, changed) = (folder.writer(None), additions.iter().map(|own| own.changed).sum());
            let Self { manifest, index, .. } = folder;
            for Addition { place, method, parameters, outcomes, replaces, .. } in additions {
                // It owes as many replicates as the others, so that any it left out show as missing.
                let plans = &manifest.scenarios[place].plans;
                let owed = plans.values().map(|plan| plan.replicates).max().unwrap_or(0);
                let series = if plans.contains_key(&method.name) && !replaces {
                    manifest.plan(place, &method, &parameters, owed)?
                } else {
                    let is_unused = |&revision: &u64| {
                        index.done(manifest.series(place, &method, &parameters, revision)).count() == 0
                    };
                    let revision =
                        (manifest.next_revision(place, &method, &parameters)..).find(is_unused).expect("there are few");
                    manifest.replan(place, &method, &parameters, owed, revision)
                };
                writer.add_all(index, series, outcomes)?;
            }
            writer.save().map(|()| changed)
        })?;
        Ok((changed, sheet.remarks))
    }
}
