//! `study.json`: what a folder's scenarios and methods mean, and what has been asked of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simnuts_analysis::{
    FORMAT,
    options::{describe, normalized, set_path},
};
use simnuts_scripts::Code;
use simnuts_store::{Frame, bad_input, require};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{
    Config, Study,
    config::{MAX_REPLICATES, Settings},
    methods::names,
    tables,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: u32,
    /// The version of the program that made the folder.
    pub version: String,
    /// The latest config, with its overrides.
    pub config: Config,
    pub is_calibration: bool,
    pub axes: IndexSet<String>,
    pub focus: IndexSet<String>,
    pub methods: Vec<MethodEntry>,
    pub parameter_lists: IndexSet<Vec<String>>,
    /// In the order of their numbers.
    pub scenarios: Vec<StoredScenario>,
    /// The series whose fits have been replaced. Pieces may still hold them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub retired: BTreeSet<u64>,
    /// All options of each method, so that a changed default shows. Format 1 lacks them.
    #[serde(default)]
    pub options: BTreeMap<String, Settings>,
    /// How often each method's fits have been discarded. Tables from before the last time are out of date.
    #[serde(default)]
    pub discards: BTreeMap<String, u64>,
    /// For each method, the programs that are known to give its stored fits.
    #[serde(default)]
    pub programs: BTreeMap<String, BTreeSet<String>>,
    /// The code behind the generator and each method, if it is a function.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub code: BTreeMap<String, Code>,
    /// The latest copy of each of their files, and the folder that these were last run from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub directory: String,
}

/// A method as a config lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MethodEntry {
    /// The label in the results.
    pub name: String,
    /// The registered method; `None` for estimates made by another program.
    pub method: Option<String>,
    /// Those that differ from the defaults.
    pub options: Settings,
    /// A hash of its functions, so that another folder's pieces count only if they are from the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u64>,
}

impl MethodEntry {
    /// For estimates made by another program.
    pub fn outside(name: &str) -> Self {
        Self { name: name.into(), method: None, options: Settings::new(), code: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredScenario {
    pub key: String,
    pub settings: Settings,
    /// By the name of the method.
    pub plans: BTreeMap<String, Plan>,
    /// What its generator says of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// A hash of the first data set, in a few scenarios, so that a changed generator shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Replicates 1 to this have been asked for.
    pub replicates: u32,
    /// The place of the method's parameters in `parameter_lists`.
    pub parameters: usize,
    /// Labels the stored fits. It covers all that they depend on, so a piece from another study is ignored.
    pub series: u64,
    /// How many earlier series of the same fits have been retired.
    #[serde(default)]
    pub revision: u64,
}

fn refuse(what: &str, old: &Value, new: &Value) -> Result<()> {
    refuse_advising(what, old, new, "use another --out")
}

fn refuse_advising(what: &str, old: &Value, new: &Value, advice: &str) -> Result<()> {
    if !is_same(Some(old), Some(new)) {
        let [old, new] = [old, new].map(|value| if value.is_null() { "the default".into() } else { describe(value) });
        bad_input!(
            "the folder holds a different study: {what} is {old} there and {new} here; nothing was changed, so {advice}"
        );
    }
    Ok(())
}

/// `2` is the same as `2.0`.
fn is_same(old: Option<&Value>, new: Option<&Value>) -> bool {
    let plain =
        |value: Option<&Value>| normalized(&value.map(|own| (String::new(), own.clone())).into_iter().collect());
    old == new || plain(old) == plain(new)
}

fn differing<'a>(old: &'a Settings, new: &'a Settings) -> impl Iterator<Item = &'a String> {
    old.keys().chain(new.keys()).unique().filter(|key| !is_same(old.get(*key), new.get(*key)))
}

/// A key that only one has is one that the program has gained or lost.
fn differing_in_both<'a>(old: &'a Settings, new: &'a Settings) -> Option<&'a String> {
    differing(old, new).find(|key| old.contains_key(*key) && new.contains_key(*key))
}

impl Manifest {
    pub fn new(config: &Config, is_calibration: bool) -> Self {
        Self {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            config: config.clone(),
            is_calibration,
            axes: IndexSet::new(),
            focus: IndexSet::new(),
            methods: Vec::new(),
            parameter_lists: IndexSet::new(),
            scenarios: Vec::new(),
            retired: BTreeSet::new(),
            options: BTreeMap::new(),
            discards: BTreeMap::new(),
            programs: BTreeMap::new(),
            code: BTreeMap::new(),
            files: BTreeMap::new(),
            directory: String::new(),
        }
    }

    /// Takes in what `study` adds, and returns the folder's place for each of its scenarios.
    pub fn extend(&mut self, study: &Study) -> Result<Vec<usize>> {
        let (old, new) = (&self.config, &study.config);
        refuse("`generator`", &old.generator.clone().into(), &new.generator.clone().into())?;
        refuse("`seed`", &old.seed.into(), &new.seed.into())?;
        refuse("`level`", &old.level.into(), &new.level.into())?;
        refuse("`calibration`", &self.is_calibration.into(), &study.is_calibration.into())?;
        study.methods.iter().try_for_each(|listed| self.admit(&listed.entry, &listed.options))?;
        let keys = study.scenarios.iter().map(|scenario| format!("{:032x}", scenario.key)).collect_vec();
        self.check_dropped_scenarios(study, &keys.iter().collect())?;

        let mut places: HashMap<String, usize> = self.scenarios.iter().map(|s| s.key.clone()).zip(0..).collect();
        let place = |(key, scenario): (String, &crate::study::Scenario)| {
            self.focus.extend(scenario.prepared.focus.iter().cloned());
            *places.entry(key.clone()).or_insert_with(|| {
                self.scenarios.push(StoredScenario {
                    key,
                    settings: scenario.prepared.settings.all.clone(),
                    plans: BTreeMap::new(),
                    remarks: Vec::new(),
                    data: None,
                });
                self.scenarios.len() - 1
            })
        };
        let places: Vec<usize> = keys.into_iter().zip(&study.scenarios).map(place).collect();
        for (&place, scenario) in places.iter().zip(&study.scenarios) {
            self.scenarios[place].remarks = scenario.prepared.scenario.remarks();
            if scenario.prepared.reads_a_file {
                self.directory = study.config.sources.directory.display().to_string();
            }
            let (old, new) = (&self.scenarios[place].settings, &scenario.prepared.settings.all);
            if let Some(key) = differing_in_both(old, new) {
                refuse(&format!("the default of `{key}`"), &old[key], &new[key])?;
            }
        }
        self.axes.extend(study.config.axes());
        self.config = study.config.clone();
        Ok(places)
    }

    /// Takes in a method with all of its `options`, unless the folder has another of that name.
    fn admit(&mut self, method: &MethodEntry, options: &Settings) -> Result<()> {
        let name = &method.name;
        if let Some(known) = self.methods.iter().find(|known| known.name == *name) {
            let advice = format!("give it a new name, or discard its fits with --redo {name}");
            let kind = |entry: &MethodEntry| entry.method.as_deref().unwrap_or("added from a file").into();
            refuse_advising(&format!("the method named `{name}`"), &kind(known), &kind(method), &advice)?;
            // What counts is the value that the method gets, whether from the config or from a default.
            let all = self.options.get(name);
            let unknown = |key: &&String| all.is_none_or(|all| !all.contains_key(*key) || !options.contains_key(*key));
            if let Some(key) = all.and_then(|all| differing_in_both(all, options)) {
                let is_default = !known.options.contains_key(key) && !method.options.contains_key(key);
                let what = format!("{}`{key}` of the method `{name}`", if is_default { "the default of " } else { "" });
                refuse_advising(&what, &self.options[name][key], &options[key], &advice)?;
            } else if let Some(key) = differing(&known.options, &method.options).find(unknown) {
                let [old, new] = [known, method].map(|entry| entry.options.get(key).unwrap_or(&Value::Null));
                refuse_advising(&format!("`{key}` of the method `{name}`"), old, new, &advice)?;
            }
        } else {
            self.methods.push(method.clone());
        }
        self.options.insert(name.clone(), options.clone());
        Ok(())
    }

    /// Forgets a method and retires its fits.
    pub fn discard(&mut self, name: &str) {
        self.retired.extend(self.scenarios.iter_mut().filter_map(|stored| Some(stored.plans.remove(name)?.series)));
        self.methods.retain(|known| known.name != name);
        self.options.remove(name);
        self.programs.remove(name);
        self.code.remove(name);
        *self.discards.entry(name.into()).or_default() += 1;
    }

    /// The latest config, without the methods that have been removed since.
    pub fn listed_config(&self) -> Config {
        let mut config = self.config.clone();
        config
            .methods
            .retain(|entry| self.methods.iter().any(|known| names(entry).is_some_and(|own| own.0 == known.name)));
        config
    }

    /// The first revision whose series has not been retired.
    pub fn next_revision(&self, scenario: usize, method: &MethodEntry, parameters: &[String]) -> u64 {
        let first = self.discards.get(&method.name).copied().unwrap_or(0);
        let is_free = |&revision: &u64| !self.retired.contains(&self.series(scenario, method, parameters, revision));
        (first..).find(is_free).expect("few are retired")
    }

    /// A config may leave out an axis, or some of its values: those scenarios stay in the folder. Any other
    /// scenario that it lacks has had a setting changed.
    fn check_dropped_scenarios(&self, study: &Study, keys: &HashSet<&String>) -> Result<()> {
        let fixed = |all: &Settings| {
            let mut fixed = all.clone();
            self.axes.iter().for_each(|axis| set_path(&mut fixed, axis, None));
            fixed
        };
        let mut dropped = self.scenarios.iter().filter(|stored| !keys.contains(&stored.key)).peekable();
        if dropped.peek().is_none() {
            return Ok(());
        }
        let offered: IndexSet<Settings> = study.scenarios.iter().map(|s| fixed(&s.prepared.settings.all)).collect();
        // A function's defaults are not among its settings, so a setting that is new may have replaced one.
        let is_fixed = |key: &&String| study.config.settings.contains_key(*key) && !study.config.axes().contains(key);
        for old in dropped.map(|stored| fixed(&stored.settings)).filter(|old| !offered.contains(old)) {
            let closest =
                offered.iter().min_by_key(|new| differing(&old, new).count()).expect("a study has a scenario");
            for key in old.keys().chain(closest.keys().filter(is_fixed).filter(|_| study.generator().is_some())) {
                let [old, new] = [&old, closest].map(|own| own.get(key).unwrap_or(&Value::Null));
                refuse(&format!("`{key}`"), old, new)?;
            }
        }
        Ok(())
    }

    /// The label of one method's fits in one scenario.
    pub fn series(&self, scenario: usize, method: &MethodEntry, parameters: &[String], revision: u64) -> u64 {
        let method = self.methods.iter().find(|known| known.name == method.name).unwrap_or(method);
        let identity = (&self.scenarios[scenario].key, method, self.config.level, parameters);
        xxh3_64_with_seed(&serde_json::to_vec(&identity).expect("plain values have a JSON form"), revision)
    }

    /// Records that replicates 1 to `replicates` are wanted, and returns the series.
    pub fn plan(
        &mut self,
        scenario: usize,
        method: &MethodEntry,
        parameters: &[String],
        replicates: u32,
    ) -> Result<u64> {
        let Some(plan) = self.scenarios[scenario].plans.get_mut(&method.name) else {
            let revision = self.next_revision(scenario, method, parameters);
            return Ok(self.replan(scenario, method, parameters, replicates, revision));
        };
        require!(
            self.parameter_lists[plan.parameters] == parameters,
            "the method `{}` has other parameters here than in the folder; give it a new name, or use --redo",
            method.name
        );
        plan.replicates = plan.replicates.max(replicates);
        Ok(plan.series)
    }

    /// As [`Manifest::plan`], in place of any plan that the method has there.
    pub fn replan(
        &mut self,
        scenario: usize,
        method: &MethodEntry,
        parameters: &[String],
        replicates: u32,
        revision: u64,
    ) -> u64 {
        let series = self.series(scenario, method, parameters, revision);
        let plan =
            Plan { replicates, parameters: self.parameter_lists.insert_full(parameters.to_vec()).0, series, revision };
        self.retired.extend(self.scenarios[scenario].plans.insert(method.name.clone(), plan).map(|old| old.series));
        if self.methods.iter().all(|known| known.name != method.name) {
            self.methods.push(method.clone());
        }
        series
    }

    /// Every plan, with its scenario's place and its method's name.
    pub fn plans(&self) -> impl Iterator<Item = (usize, &String, &Plan)> {
        let numbered = self.scenarios.iter().enumerate();
        numbered.flat_map(|(place, stored)| stored.plans.iter().map(move |(method, plan)| (place, method, plan)))
    }

    /// Refuses a manifest whose parts do not fit together, as after an edit by hand.
    pub fn check(&self) -> Result<()> {
        require!(!self.scenarios.is_empty(), "it has no scenarios");
        for (place, name, plan) in self.plans() {
            let method = self.methods.iter().find(|known| known.name == *name);
            let known = method.zip(self.parameter_lists.get_index(plan.parameters));
            require!(
                plan.replicates <= MAX_REPLICATES
                    && known
                        .is_some_and(|(method, names)| self.series(place, method, names, plan.revision) == plan.series),
                "the plan for `{name}` in scenario {} does not match `methods`, `parameter_lists` or `level`",
                place + 1
            );
        }
        Ok(())
    }

    pub fn scenario_table(&self) -> Frame {
        let settings = self.scenarios.iter().map(|scenario| &scenario.settings).collect_vec();
        tables::scenarios(&self.axes.iter().cloned().collect_vec(), &settings)
    }
}
