//! Puts a folder together again from what is left of it, so that no table is replaced by one with fewer fits.
//!
//! `estimates.parquet` holds all that a piece does, so lost pieces come back from it. A series is a hash of all
//! that its fits depend on, so a config can recognise pieces that the manifest does not list.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_analysis::estimates::Layout;
use simnuts_store::{Frame, bad_input};

use crate::{
    Folder, Outcome, Ranges, Registry, Study, config::MAX_REPLICATES, folder::ESTIMATES, manifest::MethodEntry,
    sheet::KEYS, summarize::DISCARDS, tables::TableRows,
};

/// How many times a method is taken to have been redone at most, where no manifest says.
const MOST_REVISIONS: u64 = 32;

/// The fits of one method in one scenario, as `estimates.parquet` has them.
#[derive(Default)]
struct Published {
    replicates: Vec<Range<u32>>,
    timeouts: HashSet<u32>,
    parameters: Vec<String>,
}

/// By the scenario's place and the method's name.
type Inventory = BTreeMap<(usize, String), Published>;

enum Unusable {
    Unreadable,
    OfAnotherStudy,
}

impl Folder {
    /// What `estimates.parquet` holds.
    fn inventory(&self) -> Result<Inventory, Unusable> {
        let (scenarios, config) = (self.manifest.scenario_table(), &self.manifest.config);
        let (mut inventory, mut is_ours) = (Inventory::new(), true);
        let notes = Frame::read_notes(&self.path.join(ESTIMATES)).map_err(|_| Unusable::Unreadable)?;
        let discards: BTreeMap<String, u64> = serde_json::from_str(notes.note(DISCARDS)).unwrap_or_default();
        let layout = &Layout::of(&notes);
        let reason = layout.named.get("reason").map_or("", String::as_str);
        let wanted = |name: &str| KEYS.contains(&name) || name == reason || layout.is_axis(name);
        let read = Frame::read_batches(&self.path.join(ESTIMATES), wanted, |batch| {
            let identity = [
                ("generator", config.generator.clone()),
                ("seed", config.seed.to_string()),
                ("level", config.level.to_string()),
            ];
            is_ours &= identity.iter().all(|(key, own)| batch.notes.get(*key).is_none_or(|note| note == own));
            is_ours &= batch.columns.contains_key("scenario");
            let (rows, parameter) = (TableRows::new(&batch, layout)?, batch.column("parameter")?);
            for ((place, replicate, method), rows) in rows.fits() {
                let own = inventory.entry((place, method.into())).or_default();
                if own.replicates.is_empty() {
                    let mut axes = batch.columns.iter().filter(|(name, _)| layout.is_axis(name));
                    is_ours &= place < scenarios.rows()
                        && axes.all(|(name, column)| {
                            scenarios.columns.get(name).is_some_and(|own| own.text(place) == column.text(rows.start))
                        });
                }
                if batch.columns.get(reason).is_some_and(|column| column.text(rows.start) == Outcome::TIMEOUT) {
                    own.timeouts.insert(replicate);
                }
                if own.replicates.first().is_none_or(|first| *first == (replicate..replicate + 1)) {
                    own.parameters.extend(rows.map(|row| parameter.text(row).into()));
                }
                is_ours &= (1..=MAX_REPLICATES).contains(&replicate);
                match own.replicates.last_mut() {
                    Some(last) if (last.start..=last.end).contains(&replicate) => {
                        last.end = last.end.max(replicate + 1)
                    }
                    _ => own.replicates.push(replicate..replicate.saturating_add(1)),
                }
            }
            Ok(())
        });
        // Fits that were discarded on purpose are not lost.
        inventory.retain(|(_, method), _| discards.get(method) >= self.manifest.discards.get(method));
        if is_ours { read.map(|()| inventory).map_err(|_| Unusable::Unreadable) } else { Err(Unusable::OfAnotherStudy) }
    }

    /// The published fits that no piece holds, or the first whose plan is unknown.
    fn lost(&self, inventory: Inventory) -> Result<BTreeMap<(usize, String), Ranges>, (usize, String)> {
        let mut lost = BTreeMap::new();
        for (key, published) in inventory {
            let Some(plan) = self.manifest.scenarios[key.0].plans.get(&key.1) else { return Err(key) };
            let done = self.index.done(plan.series);
            let all: Ranges = published.replicates.into_iter().collect();
            // A stored timeout does not stand in for a fit that finished later.
            let finished_later = self.index.timeouts(plan.series).map(|own| own.0);
            let finished_later = finished_later.filter(|own| all.contains(*own) && !published.timeouts.contains(own));
            let absent = all.parts().iter().flat_map(|part| done.gaps(part.clone()).parts().to_vec());
            let gaps: Ranges = absent.chain(finished_later.map(|own| own..own + 1)).collect();
            lost.extend((gaps.count() > 0).then_some((key, gaps)));
        }
        Ok(lost)
    }

    /// Stores again the fits that only `estimates.parquet` still has, and returns their number.
    pub fn recover(&mut self) -> Result<u64> {
        let path = self.path.join(ESTIMATES);
        let is_whole =
            || self.inventory().is_ok_and(|inventory| self.lost(inventory).is_ok_and(|lost| lost.is_empty()));
        if !path.exists() || !Self::exists(&self.path) || self.is_shown_by(&[ESTIMATES]) || is_whole() {
            return Ok(0);
        }
        // With the lock held, no other process can publish fits that this one has not seen stored.
        self.update(|folder| {
            folder.rescan()?;
            let advice = "nothing was changed; move the file away to go on without them";
            let inventory = match folder.inventory() {
                Ok(inventory) => inventory,
                Err(Unusable::OfAnotherStudy) => {
                    bad_input!("{} holds the fits of another study; {advice}", path.display())
                }
                // What can be saved of it may be the only copy of some fits.
                Err(Unusable::Unreadable) if folder.progress().any(|own| own.missing.count() > 0) => {
                    return Ok(std::fs::rename(&path, path.with_extension("damaged")).map(|()| 0)?);
                }
                Err(Unusable::Unreadable) => return Ok(0),
            };
            let lost = match folder.lost(inventory) {
                Ok(lost) => lost,
                Err((place, method)) => bad_input!(
                    "{} holds fits of `{method}` in scenario {}, which study.json does not list; {advice}",
                    path.display(),
                    place + 1
                ),
            };
            if !lost.is_empty() {
                folder.store_again(&lost).with_context(|| format!("cannot recover the fits in {}", path.display()))?;
            }
            Ok(lost.values().map(Ranges::count).sum())
        })
    }

    fn store_again(&mut self, lost: &BTreeMap<(usize, String), Ranges>) -> Result<()> {
        let layout = &Layout::of(&Frame::read_notes(&self.path.join(ESTIMATES))?);
        let (mut writer, mut carried) = (self.writer(None), Frame::default());
        let (manifest, index) = (&self.manifest, &mut self.index);
        // Returns the rows of the last fit, which may go on in the next batch, unless it is known to be whole.
        let mut store = |batch: &Frame, is_whole: bool| {
            let rows = TableRows::new(batch, layout)?;
            let mut fits = rows.fits().collect_vec();
            let unfinished = fits.pop_if(|_| !is_whole).map_or(0..0, |(_, rows)| rows);
            let by_series =
                fits.into_iter().map(|((place, replicate, method), rows)| ((place, method), (replicate, rows)));
            for ((place, method), fits) in by_series.into_group_map() {
                let Some(gaps) = lost.get(&(place, method.into())) else { continue };
                let plan = manifest.scenarios[place].plans[method];
                let outcome =
                    |(replicate, own)| Ok((replicate, rows.outcome(own, &manifest.parameter_lists[plan.parameters])?));
                let outcomes: Vec<(u32, Outcome)> =
                    fits.into_iter().filter(|fit| gaps.contains(fit.0)).map(outcome).collect::<Result<_>>()?;
                writer.add_all(index, plan.series, outcomes)?;
            }
            anyhow::Ok(batch.take(unfinished))
        };
        Frame::read_batches(
            &self.path.join(ESTIMATES),
            |name| !layout.is_axis(name),
            |batch| {
                carried.append(batch)?;
                store(&carried, false).map(|unfinished| carried = unfinished)
            },
        )?;
        store(&carried, true)?;
        writer.save()
    }

    /// The number of stored fits that the manifest does not list, such as those of another config.
    pub fn unlisted(&self) -> u64 {
        let listed: HashSet<u64> = self.manifest.plans().map(|(_, _, plan)| plan.series).collect();
        let others =
            self.index.series().filter(|series| !listed.contains(series) && !self.manifest.retired.contains(series));
        others.map(|series| self.index.done(series).count()).sum()
    }

    /// Lists a series if the pieces have it and the manifest does not.
    fn adopt_series(&mut self, place: usize, method: &MethodEntry, parameters: &[String]) {
        if self.manifest.scenarios[place].plans.contains_key(&method.name) {
            return;
        }
        // Where the manifest has been lost, only the latest revision shows that earlier ones were discarded.
        let first = self.manifest.next_revision(place, method, parameters);
        let last_fit = |revision| self.index.done(self.manifest.series(place, method, parameters, revision)).last();
        let stored = (first..first + MOST_REVISIONS)
            .map(|revision| (revision, last_fit(revision)))
            .filter(|own| own.1 > 0)
            .collect_vec();
        for (revision, last) in stored {
            self.manifest.replan(place, method, parameters, last, revision);
        }
    }

    /// Takes `study` into the manifest, with any fits of it that the pieces hold. Returns its scenarios' places.
    pub(crate) fn adopt(&mut self, study: &Study) -> Result<Vec<usize>> {
        let places = self.manifest.extend(study)?;
        if self.unlisted() > 0 {
            for (scenario, &place) in study.scenarios.iter().zip(&places) {
                for (method, parameters) in study.methods.iter().zip(&scenario.estimated) {
                    self.adopt_series(place, &method.entry, parameters);
                }
            }
        }
        Ok(places)
    }

    /// Lists the fits of the folder's config in pieces that were copied in from another folder.
    pub fn adopt_copied(&mut self, registry: &Registry) -> Result<()> {
        // A program that does not know the generator can still summarize what is listed.
        // Nor does merely looking at a folder run its functions.
        match (self.unlisted() > 0 && self.manifest.files.is_empty())
            .then(|| Study::new(self.manifest.listed_config(), registry))
        {
            Some(Ok(study)) => self.update(|folder| folder.adopt(&study).map(drop)),
            _ => Ok(()),
        }
    }

    /// Makes a manifest for a folder that has lost its own. False unless the pieces prove that `study` is the folder's,
    /// by holding every fit that has been published.
    pub(crate) fn rebuild_manifest(&mut self, study: &Study) -> Result<bool> {
        let notes = Frame::read_notes(&self.path.join(ESTIMATES)).unwrap_or_default();
        self.manifest.discards = serde_json::from_str(notes.note(DISCARDS)).unwrap_or_default();
        let places = self.adopt(study)?;
        let inventory = match self.inventory() {
            Err(Unusable::OfAnotherStudy) => return Ok(false),
            read => read.unwrap_or_default(),
        };
        for ((place, name), published) in &inventory {
            let known = places.iter().position(|own| own == place).map(|own| &study.scenarios[own].prepared.parameters);
            let parameters = known.into_iter().flatten().filter(|name| published.parameters.contains(name)).cloned();
            self.adopt_series(*place, &MethodEntry::outside(name), &parameters.collect_vec());
        }
        Ok(self.manifest.plans().next().is_some() && self.lost(inventory).is_ok_and(|lost| lost.is_empty()))
    }
}
