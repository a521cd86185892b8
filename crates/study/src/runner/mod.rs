//! Works out what a job lacks, and has it computed.

mod changes;
mod executor;
mod forecast;
mod rehearsal;
mod workers;

use std::{collections::BTreeMap, ops::Range, str::FromStr, sync::Arc};

use anyhow::{Result, ensure};
pub(crate) use changes::agrees;
pub use executor::{WORKER_ARGUMENT, serve};
pub use forecast::Forecast;
use itertools::Itertools;
use simnuts_store::require;
pub use workers::WORKER_THREAD;
use workers::{Task, thread_pool};

use crate::{
    Build, Folder, Precision, Ranges, Study,
    config::MAX_REPLICATES,
    index::Index,
    manifest::{Manifest, Plan},
    precision::{CHECK_EVERY, FIRST_CHECK, Watch},
};

/// One of several processes that share a job.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: u64,
    count: u64,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once('/').map(|(number, count)| (number.trim().parse::<u32>(), count.trim().parse::<u32>())) {
            Some((Ok(number), Ok(count))) if (1..=count).contains(&number) => {
                Ok(Self { index: u64::from(number) - 1, count: count.into() })
            }
            _ => Err("write it as I/N, with I from 1 to N"),
        }
    }
}

impl Shard {
    /// Its block of a scenario's replicates. The blocks rotate, so few replicates still spread evenly.
    fn share(self, scenario: usize, replicates: u32) -> Range<u32> {
        let block = (self.index + scenario as u64) % self.count;
        let start = |block: u64| 1 + (block * u64::from(replicates) / self.count) as u32;
        start(block)..start(block + 1)
    }
}

/// The part of a study to run.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Replaces the config's `replicates`, or its `max_replicates` with `until`.
    pub replicates: Option<u32>,
    /// Replaces that in turn, with a number for each of the study's scenarios.
    pub replicates_of_each: Vec<u32>,
    /// The scenarios, by their numbers in the folder. All by default.
    pub scenarios: Option<Ranges>,
    /// The methods' names. All by default.
    pub methods: Vec<String>,
    /// Methods whose stored fits are discarded first.
    pub redo: Vec<String>,
    /// This process's share.
    pub shard: Option<Shard>,
    /// Runs each scenario until it has this precision.
    pub until: Option<Precision>,
}

/// Follows a running job, and can stop it.
pub trait Monitor {
    /// Before the run, this many fits have been recovered from `estimates.parquet`.
    fn recovered(&self, _fits: u64) {}
    /// Something in the functions looks wrong.
    fn warn(&self, _doubt: &str) {}
    /// All is checked, and computing begins.
    fn begin(&self) {}
    /// More fits have turned out to be needed.
    fn add_work(&self, fits: u64);
    /// Fits have been finished.
    fn advance(&self, fits: u64);
    /// Whether to save and leave.
    fn should_stop(&self) -> bool;
}

/// One scenario of a job.
struct Assignment {
    /// Its place in the study, and in the folder.
    scenario: usize,
    place: usize,
    /// For each of the job's methods.
    series: Vec<u64>,
    /// For each of them, the replicates that are this process's to compute.
    replicates: Vec<Range<u32>>,
}

/// The plans that discarded methods had, by the scenario's place and the method's name.
type Owed = BTreeMap<(usize, String), Plan>;

struct Checked {
    /// Of some data sets, by their scenarios' places.
    hashes: Vec<(usize, u64)>,
    doubts: Vec<String>,
}

impl Job {
    /// The most replicates that a scenario gets.
    pub fn cap(&self, study: &Study) -> u32 {
        let configured = if self.until.is_some() { study.config.max_replicates } else { study.config.replicates };
        self.replicates.unwrap_or(configured as u32)
    }

    fn select_methods(&self, study: &Study) -> Result<Vec<usize>> {
        study.select_methods(
            &self.methods.iter().chain(self.redo.iter().filter(|_| !self.methods.is_empty())).cloned().collect_vec(),
        )
    }

    /// Discards the methods to redo, and returns their plans. Other functions must be as they were.
    fn discard(&self, study: &Study, manifest: &mut Manifest, index: &Index) -> Result<Owed> {
        study.select_methods(&self.redo)?;
        require!(
            self.redo.is_empty() || self.shard.is_none(),
            "each shard would discard the others' work; `remove` the method first"
        );
        let plans = manifest.plans().filter(|(_, name, _)| self.redo.contains(name));
        let owed = plans.map(|(place, name, plan)| ((place, name.clone()), *plan)).collect();
        self.redo.iter().unique().for_each(|name| manifest.discard(name));
        manifest.admit_functions(study, &self.select_methods(study)?, index)?;
        Ok(owed)
    }

    /// Enters the whole job in the manifest, and returns this process's part.
    fn assign(&self, study: &Study, manifest: &mut Manifest, owed: &Owed) -> Result<Vec<Assignment>> {
        let (methods, cap) = (self.select_methods(study)?, self.cap(study));
        require!((1..=MAX_REPLICATES).contains(&cap), "--replicates must be from 1 to the limit of {MAX_REPLICATES}");
        let places = manifest.extend(study)?;
        if let Some(wanted) = &self.scenarios {
            let known: Ranges = places.iter().map(|&place| place as u32 + 1..place as u32 + 2).collect();
            let unknown = wanted.numbers().find(|&number| !known.contains(number));
            require!(unknown.is_none(), "there is no scenario {}: the config has {known}", unknown.unwrap_or(0));
        }
        let is_wanted = |&(_, place): &(usize, usize)| {
            self.scenarios.as_ref().is_none_or(|wanted| wanted.contains(place as u32 + 1))
        };
        let replicates = if self.until.is_some() { FIRST_CHECK.min(cap) } else { cap };
        // What was discarded counts as missing, even where this job does not reach.
        let in_config: BTreeMap<usize, usize> = places.iter().copied().zip(0..).collect();
        for ((place, name), had) in owed {
            let method = study.select_methods(std::slice::from_ref(name))?[0];
            let parameters = match in_config.get(place) {
                Some(&scenario) => study.scenarios[scenario].estimated[method].clone(),
                None => manifest.parameter_lists[had.parameters].clone(),
            };
            manifest.plan(*place, &study.methods[method].entry, &parameters, had.replicates)?;
        }
        let mut assignments = Vec::new();
        for (turn, (scenario, place)) in places.into_iter().enumerate().filter(is_wanted).enumerate() {
            let estimated = &study.scenarios[scenario].estimated;
            let replicates = self.replicates_of_each.get(scenario).copied().unwrap_or(replicates);
            let plan =
                |&method: &usize| manifest.plan(place, &study.methods[method].entry, &estimated[method], replicates);
            let series = methods.iter().map(plan).collect::<Result<_>>()?;
            let own = |&method: &usize| match (self.shard, owed.get(&(place, study.methods[method].entry.name.clone())))
            {
                (Some(shard), _) if self.until.is_none() => shard.share(place, replicates),
                (_, Some(had)) if self.replicates.is_none() && self.until.is_none() => {
                    1..had.replicates.max(replicates) + 1
                }
                _ => 1..replicates + 1,
            };
            if self.until.is_some() && self.shard.is_some_and(|shard| turn as u64 % shard.count != shard.index) {
                continue;
            }
            let replicates = methods.iter().map(own).collect();
            assignments.push(Assignment { scenario, place, series, replicates });
        }
        Ok(assignments)
    }
}

impl Folder {
    /// Refuses a job that does not fit the folder, or whose code does not give the folder's fits. Returns warnings about its
    /// functions. Nothing is written.
    pub fn check(&self, study: &Study, job: &Job, threads: usize) -> Result<Vec<String>> {
        self.checked(study, job, threads, &Build::current()).map(|checked| checked.doubts)
    }

    fn checked(&self, study: &Study, job: &Job, threads: usize, build: &Build) -> Result<Checked> {
        let mut manifest = self.manifest.clone();
        let owed = job.discard(study, &mut manifest, &self.index)?;
        job.assign(study, &mut manifest, &owed)?;
        let (places, mut methods) = (manifest.extend(study)?, job.select_methods(study)?);
        let name = |method: usize| &study.methods[method].entry.name;
        let is_new = |method: usize| !self.knows(&manifest, name(method), build);
        // What a function reads or loads can change while the program does not.
        let unchecked = methods.iter().copied().filter(|&own| is_new(own) || study.uses_functions(own)).collect_vec();
        let hashes = self.check_code(study, &manifest, &places, &unchecked, threads, build)?;
        let with_fits = manifest.methods_with_fits(&self.index);
        methods.retain(|&method| is_new(method) && !with_fits.contains(name(method)));
        let mut doubts = Vec::new();
        if with_fits.is_empty() && !methods.is_empty() {
            doubts.extend(study.rehearse_generator()?);
        }
        doubts.extend(thread_pool(1)?.install(|| study.rehearse_methods(&methods))?);
        Ok(Checked { hashes, doubts })
    }

    /// Records a job without computing anything, and discards what it redoes. Returns warnings about its functions.
    pub fn register(&mut self, study: &Study, job: &Job, threads: usize) -> Result<Vec<String>> {
        self.recover()?;
        self.enter(study, job, threads, &Build::current()).map(|entered| entered.1)
    }

    fn enter(
        &mut self,
        study: &Study,
        job: &Job,
        threads: usize,
        build: &Build,
    ) -> Result<(Vec<Assignment>, Vec<String>)> {
        // Checked first, so that a refused job leaves no folder behind.
        let Checked { hashes, doubts } = self.checked(study, job, threads, build)?;
        let known = self.manifest.scenarios.len();
        self.update(|folder| {
            let owed = job.discard(study, &mut folder.manifest, &folder.index)?;
            // Another process may have added scenarios since the check, and so taken the new ones' places.
            let are_in_place = folder.manifest.scenarios.len() == known;
            folder.adopt(study)?;
            let manifest = &mut folder.manifest;
            hashes
                .into_iter()
                .filter(|_| are_in_place)
                .for_each(|(place, hash)| manifest.scenarios[place].data = Some(hash));
            for method in job.select_methods(study)? {
                folder.vouch(&study.methods[method].entry.name, build);
            }
            let assignments = job.assign(study, &mut folder.manifest, &owed)?;
            folder.keep_files(study).map(|()| (assignments, doubts))
        })
    }

    /// Cuts what is missing into runs of replicates that lack the same methods.
    fn tasks(&self, study: &Study, assignments: &[Assignment], methods: &[usize]) -> Vec<Task> {
        let mut tasks = Vec::new();
        for assignment in assignments {
            let gaps = |k: usize| {
                self.index
                    .settled(assignment.series[k], study.methods[methods[k]].timeout)
                    .gaps(assignment.replicates[k].clone())
            };
            let missing = (0..methods.len()).map(gaps).collect_vec();
            let edges = missing.iter().flat_map(Ranges::parts).flat_map(|part| [part.start, part.end]);
            for (start, end) in edges.sorted().dedup().tuple_windows() {
                let lacking = missing.iter().positions(|missing| missing.contains(start));
                let methods: Arc<[_]> = lacking.map(|k| (methods[k], assignment.series[k])).collect();
                if !methods.is_empty() {
                    tasks.push(Task { scenario: assignment.scenario, replicates: start..end, methods });
                }
            }
        }
        tasks
    }

    /// Computes what `job` lacks. Returns the scenarios that reached the cap before their precision.
    pub fn run(
        &mut self,
        study: &Arc<Study>,
        job: &Job,
        threads: usize,
        build: Build,
        monitor: &dyn Monitor,
    ) -> Result<Ranges> {
        // Recovered fits must be there to be checked.
        monitor.recovered(self.recover()?);
        let (mut assignments, doubts) = self.enter(study, job, threads, &build)?;
        doubts.iter().for_each(|doubt| monitor.warn(doubt));
        for path in std::mem::take(&mut self.index.damaged) {
            // Another process may have moved it first.
            std::fs::rename(&path, path.with_extension("damaged")).ok();
        }
        let methods = job.select_methods(study)?;
        let mut workers = workers::Workers::new(threads, self.writer(Some(build)))?;
        monitor.begin();
        workers.compute(study, self.tasks(study, &assignments, &methods), &mut self.index, monitor)?;
        let Some(goal) = job.until else { return Ok(Ranges::default()) };

        let estimated =
            |assignment: &Assignment, method: usize| &study.scenarios[assignment.scenario].estimated[method];
        let watch =
            |assignment: &Assignment| Watch::new(methods.iter().map(|&method| estimated(assignment, method).len()));
        let mut watches = assignments.iter().map(watch).collect_vec();
        let mut last = FIRST_CHECK.min(job.cap(study));
        loop {
            let mut open = Vec::new();
            for (assignment, mut watch) in assignments.into_iter().zip(watches) {
                if !watch.is_reached(self, &assignment.series, last, goal)? {
                    open.push((assignment, watch));
                }
            }
            (assignments, watches) = open.into_iter().unzip();
            if assignments.is_empty() || last == job.cap(study) {
                return Ok(assignments.iter().map(|open| open.place as u32 + 1..open.place as u32 + 2).collect());
            }
            last = (last + CHECK_EVERY).min(job.cap(study));
            assignments.iter_mut().flat_map(|assignment| &mut assignment.replicates).for_each(|own| own.end = last + 1);
            self.update(|Self { manifest, .. }| {
                assignments.iter().cartesian_product(methods.iter().enumerate()).try_for_each(
                    |(assignment, (k, &method))| {
                        let entry = &study.methods[method].entry;
                        let series = manifest.plan(assignment.place, entry, estimated(assignment, method), last)?;
                        ensure!(
                            series == assignment.series[k],
                            "another command has discarded the fits of `{}`",
                            entry.name
                        );
                        Ok(())
                    },
                )
            })?;
            workers.compute(study, self.tasks(study, &assignments, &methods), &mut self.index, monitor)?;
        }
    }
}

/// The `turn`th of some places below `total`. Golden-ratio steps spread any number of them evenly.
fn spread(turn: usize, total: u64) -> u64 {
    ((turn as f64 * std::f64::consts::GOLDEN_RATIO).fract() * total as f64) as u64
}
