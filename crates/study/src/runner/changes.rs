//! Notices when the code behind a folder's fits has changed.
//!
//! Any edit changes a program's hash, even one that only adds a method. So a program that is new to a folder computes a
//! few of its fits again, and is refused if they come out differently.

use std::{collections::BTreeSet, ops::Range};

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use simnuts_analysis::{Row, contained};
use simnuts_store::{Column, bad_input};
use xxhash_rust::xxh3::Xxh3;

use super::{executor::Executor, spread, workers::thread_pool};
use crate::{Build, Folder, Outcome, Status, Study, manifest::Manifest};

/// Each method is checked on at least this many fits, and on more while they once took under [`CHECKING_SECONDS`].
/// Functions have been compared by their hashes already, and are checked at every run, so they get no more than the least.
const LEAST_CHECKED: usize = 3;
const MOST_CHECKED: usize = 200;
const CHECKING_SECONDS: f64 = 1.0;
/// The scenarios whose first data set is hashed.
const HASHED_SCENARIOS: usize = 3;
/// What rounding in another build of the same code can do, relative to a number's size.
const ROUNDING: f64 = 1e-9;
/// What it can do to an iterative method on another processor, in standard errors.
const ITERATION_ERROR: f64 = 1e-3;
/// The error of a 2.5% quantile is about three times that of a mean, and more in a heavy tail.
const QUANTILE_ERRORS: f64 = 6.0;
/// Other draws may move a mean by this many Monte Carlo errors of the difference, in thousands of comparisons.
const MONTE_CARLO_ERRORS: f64 = 6.0;
/// No converged sampler has less.
const LEAST_ESS: f64 = 400.0;

/// A hash of a scenario's first data set, at single precision so that a maths library's last digits do not count.
fn hash_data(study: &Study, scenario: usize) -> Option<u64> {
    let (table, mut hasher) = (contained(|| study.replicate(scenario, 1).table()).ok()?, Xxh3::new());
    for (column, row) in table.columns.values().cartesian_product(0..table.rows()) {
        match column {
            Column::Text(labels) => hasher.update(labels.get(row).as_bytes()),
            _ => hasher.update(&(column.number(row) as f32).to_le_bytes()),
        }
    }
    Some(hasher.digest())
}

fn is_close(old: f64, new: f64, slack: f64) -> bool {
    old == new || old.is_nan() && new.is_nan() || (old - new).abs() <= ROUNDING * old.abs() + slack.max(0.0)
}

/// Whether the code that gave `new` could have given `old`. Its draws repeat only in the same version and instruction set.
pub(crate) fn agrees(old: &Outcome, new: &Outcome, draws_repeat: bool) -> bool {
    // A table has no row for a parameter that the method never gives, so a recovered fit has no truth for it.
    let rows =
        || old.rows.iter().zip(&new.rows).filter(|(old, new)| !(old.truth.is_nan() && new.estimate.estimate.is_nan()));
    if new.timeout().is_some() {
        return true;
    } else if draws_repeat {
        let is_same = |(old, new): (&Row, &Row)| {
            old.estimate
                .numbers()
                .into_iter()
                .zip(new.estimate.numbers())
                .chain([(old.truth, new.truth)])
                .all(|(old, new)| is_close(old, new, 0.0))
        };
        let has_same_extra = |(name, values): &(String, Vec<f64>)| {
            values.iter().enumerate().all(|(row, &old)| is_close(old, new.extra(name, row), 0.0))
        };
        return old.status == new.status && rows().all(is_same) && old.extras.iter().all(has_same_extra);
    }
    let is_random = !new.algorithm.is_empty();
    let is_near = |(old, new): (&Row, &Row)| {
        let (old, new) = (old.estimate, new.estimate);
        let variance = [old, new].map(|own| own.ess_bulk.min(own.ess_tail).max(LEAST_ESS).recip()).iter().sum::<f64>();
        let slack = old.std_error.max(new.std_error)
            * if is_random { MONTE_CARLO_ERRORS * variance.sqrt() } else { ITERATION_ERROR };
        let ends = [(old.std_error, new.std_error), (old.conf_low, new.conf_low), (old.conf_high, new.conf_high)];
        let wide = if is_random { QUANTILE_ERRORS * slack } else { slack };
        is_close(old.estimate, new.estimate, slack) && ends.into_iter().all(|(old, new)| is_close(old, new, wide))
    };
    // A fit on the edge of converging can fall on either side.
    rows().all(|(old, new)| is_close(old.truth, new.truth, 0.0))
        && (old.status != Status::Ok || new.status != Status::Ok || rows().all(is_near))
}

/// Whether a function's fit is what it was. It may fail for want of memory, or time itself, and neither shows a change.
fn is_repeated(old: &Outcome, new: &Outcome, draws_repeat: bool) -> bool {
    old.status != new.status || agrees(&Outcome { extras: Vec::new(), ..old.clone() }, new, draws_repeat)
}

/// A stored fit to compute again.
struct Sample {
    scenario: usize,
    place: usize,
    method: usize,
    replicate: u32,
    stored: Outcome,
    draws_repeat: bool,
}

/// How a stored fit compares with a new one.
struct Verdict {
    agrees: bool,
    /// Whether just one of them failed. That happens to a hard data set, but not to all.
    flips: bool,
}

impl Folder {
    /// The programs that made a method's stored fits.
    fn authors<'a>(&'a self, manifest: &'a Manifest, name: &'a str) -> impl Iterator<Item = Option<&'a String>> {
        let origins =
            manifest.plans().filter(move |own| own.1 == name).flat_map(|own| self.index.origins(own.2.series));
        origins.map(|origin| origin.1.and_then(|build| build.program.as_ref()))
    }

    /// Whether the running code is known to give a method's stored fits.
    pub(super) fn knows(&self, manifest: &Manifest, name: &str, build: &Build) -> bool {
        let authors = self.authors(manifest, name).flatten().dedup();
        manifest.programs.get(name).is_some_and(|known| authors.chain(&build.program).all(|own| known.contains(own)))
    }

    /// Records that `build` has passed the check. With no fits to check on, it vouches for no other program.
    pub(super) fn vouch(&mut self, name: &str, build: &Build) {
        let authors: BTreeSet<_> = self.authors(&self.manifest, name).map(Option::<&String>::cloned).collect();
        let known = self.manifest.programs.entry(name.into()).or_default();
        if authors.is_empty() {
            known.clear();
        }
        known.extend(authors.into_iter().chain([build.program.clone()]).flatten());
    }

    /// Stored fits of one method by other programs, spread evenly over scenarios and replicates.
    fn samples(
        &self,
        manifest: &Manifest,
        places: &[usize],
        (method, name): (usize, &str),
        study: &Study,
        build: &Build,
    ) -> Result<Vec<Sample>> {
        let uses_functions = study.uses_functions(method);
        let (least, most) = if uses_functions { (1, LEAST_CHECKED) } else { (LEAST_CHECKED, MOST_CHECKED) };
        let mut runs: Vec<(usize, u64, Range<u32>, Option<&Build>)> = Vec::new();
        for (scenario, plan) in places
            .iter()
            .enumerate()
            .filter_map(|(own, &place)| Some((own, manifest.scenarios[place].plans.get(name)?)))
        {
            let by_others = self
                .index
                .origins(plan.series)
                .filter(|origin| origin.1.is_none_or(|own| own.program != build.program || uses_functions));
            runs.extend(
                by_others
                    .sorted_by_key(|origin| origin.0.start)
                    .map(|(replicates, origin)| (scenario, plan.series, replicates, origin)),
            );
        }
        let ends =
            runs.iter().scan(0, |total, run| Some(*total + run.2.len()).inspect(|&end| *total = end)).collect_vec();
        let total = ends.last().copied().unwrap_or(0);
        let targets = (0..total.min(most)).map(|turn| spread(turn, total as u64) as usize);
        let (mut samples, mut seconds) = (Vec::new(), 0.0);
        for target in targets.unique() {
            if samples.len() >= least && seconds > CHECKING_SECONDS {
                break;
            }
            let run = ends.partition_point(|&end| end <= target);
            let (scenario, series, ref replicates, origin) = runs[run];
            let replicate = replicates.end - (ends[run] - target) as u32;
            let Some(stored) = self.index.cursor(series, replicate..replicate + 1).get(replicate)? else { continue };
            let draws_repeat = origin.is_some_and(|own| {
                own.program.is_some()
                    && (&own.version, &own.instruction_set) == (&build.version, &build.instruction_set)
            });
            seconds += stored.seconds.max(0.0);
            samples.push(Sample { scenario, place: places[scenario], method, replicate, stored, draws_repeat });
        }
        Ok(samples)
    }

    /// Refuses `study` if its generator, or one of `methods`, does not give the fits that `manifest` lists. Returns
    /// hashes of some data sets, by their scenarios' places.
    pub(super) fn check_code(
        &self,
        study: &Study,
        manifest: &Manifest,
        places: &[usize],
        methods: &[usize],
        threads: usize,
        build: &Build,
    ) -> Result<Vec<(usize, u64)>> {
        let unchecked = methods.iter().map(|&method| (method, &*study.methods[method].entry.name)).collect_vec();
        if unchecked.is_empty() {
            return Ok(Vec::new());
        }
        // A few fits are not worth starting more workers for.
        let pool = thread_pool(if study.scripts.is_empty() { threads } else { 1 })?;
        let hashed = places.iter().positions(|&place| manifest.scenarios[place].data.is_some());
        let fresh = (0..HASHED_SCENARIOS).map(|k| k * (places.len() - 1) / (HASHED_SCENARIOS - 1));
        let scenarios = hashed
            .chain(fresh)
            .unique()
            .take(if study.generator().is_some() { 0 } else { 2 * HASHED_SCENARIOS })
            .collect_vec();
        let hashes: Vec<_> = pool
            .install(|| scenarios.par_iter().filter_map(|&own| Some((places[own], hash_data(study, own)?))).collect());
        if let Some((place, _)) =
            hashes.iter().find(|&&(place, hash)| manifest.scenarios[place].data.is_some_and(|old| old != hash))
        {
            let names = manifest.methods_with_fits(&self.index).join(",");
            if !names.is_empty() {
                bad_input!(
                    "the generator `{}` has changed since the folder's fits were made: scenario {} now has other data; \
                     nothing was changed, so use another --out, or discard all fits with --redo {names}",
                    study.config.generator,
                    place + 1
                );
            }
        }

        self.check_fits(study, manifest, places, &unchecked, &pool, build)?;

        // The folder may hold scenarios that the config no longer lists.
        let listed: BTreeSet<_> = places.iter().collect();
        let has_fits = |place: usize| {
            let plans = &manifest.scenarios[place].plans;
            unchecked.iter().any(|own| plans.get(own.1).is_some_and(|plan| self.index.done(plan.series).count() > 0))
        };
        if let Some(place) = (0..manifest.scenarios.len()).find(|place| !listed.contains(place) && has_fits(*place))
            && study.generator().is_none()
            && let Ok(other) = study.with_scenario(manifest.scenarios[place].settings.clone())
        {
            self.check_fits(&other, manifest, &[place], &unchecked, &pool, build)?;
        }
        Ok(hashes)
    }

    /// Computes some stored fits of the `methods` again.
    fn check_fits(
        &self,
        study: &Study,
        manifest: &Manifest,
        places: &[usize],
        methods: &[(usize, &str)],
        pool: &rayon::ThreadPool,
        build: &Build,
    ) -> Result<()> {
        let samples: Vec<Sample> = methods
            .iter()
            .map(|&method| self.samples(manifest, places, method, study, build))
            .flatten_ok()
            .try_collect()?;
        let judge = |executor: &mut Executor, sample: &Sample| {
            let Sample { scenario, replicate, method, ref stored, draws_repeat, .. } = *sample;
            let new = executor.run_one(scenario, replicate, method)?;
            let flips = new.timeout().is_none() && (stored.status >= Status::Failed) != (new.status >= Status::Failed);
            let agrees = match study.uses_functions(method) {
                false => agrees(stored, &new, draws_repeat),
                // One that does not even repeat itself cannot be judged.
                true => {
                    is_repeated(stored, &new, draws_repeat)
                        || !is_repeated(&new, &executor.run_one(scenario, replicate, method)?, draws_repeat)
                }
            };
            anyhow::Ok(Verdict { agrees, flips })
        };
        let verdicts: Vec<Verdict> =
            pool.install(|| samples.par_iter().map_init(|| Executor::new(study, None), judge).collect::<Result<_>>())?;
        let evidence = |&(method, _): &(usize, &str)| {
            let own = samples.iter().zip(&verdicts).filter(|own| own.0.method == method).collect_vec();
            let always_flips = own.len() >= LEAST_CHECKED && own.iter().all(|own| own.1.flips);
            own.into_iter().find(|own| always_flips || !own.1.agrees).map(|own| own.0)
        };
        let changed = methods.iter().filter_map(evidence).collect_vec();
        if let Some(first) = changed.first() {
            let names = || changed.iter().map(|sample| &study.methods[sample.method].entry.name);
            bad_input!(
                "the code behind `{}` has changed since the folder's fits were made: replicate {} of scenario {} now comes out \
                 differently; nothing was changed, so use a new name, or discard the old fits with --redo {}",
                names().join("`, `"),
                first.replicate,
                first.place + 1,
                names().join(",")
            );
        }
        Ok(())
    }
}
