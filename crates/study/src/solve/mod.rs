//! `solve`: the value of a setting at which a measure reaches a target.
//!
//! The folder is that of a study, with the setting as one more axis, so its fits are stored and resumed like any others.

mod line;
mod search;
mod tables;

use std::{str::FromStr, sync::Arc};

use anyhow::{Context, Result};
use itertools::Itertools;
use line::Link;
use search::{Search, Trials};
use serde_json::Value as Json;
use simnuts_analysis::options::{Settings, at_path};
use simnuts_store::{bad_input, did_you_mean, lock_folder, require};
use tables::Solved;

use crate::{
    Build, Config, Folder, Job, Measure, Monitor, Study, Test,
    config::axis_values,
    folder::CONTENTS,
    measures::{Criterion, Tally, Value},
    precision::Watch,
};

/// A search that starts from 0 begins here, on the side that the test is about.
const FIRST_EFFECT: f64 = 0.1;
/// Unless a range is given, it keeps within this factor of its start. A size may go up to the second number.
const REACH: f64 = 100.0;
const LARGE_SIZE: f64 = 20_000.0;

/// A measure's value to reach.
#[derive(Clone, Copy, Debug)]
pub struct Target(Measure, f64);

impl Target {
    fn link(self) -> Link {
        use Measure::*;
        match self.0 {
            Coverage | BiasEliminatedCoverage | Power | PowerWithFailures | Type1Error | Convergence | Warnings => {
                Link::Probit
            }
            Bias | RelativeBias | Lost | RankUniformity => Link::Identity,
            EmpiricalSe | ModelSe | Rmse | CiLength => Link::Log,
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (measure, value) = Measure::with_value(text, "power=0.9")?;
        match Self(measure, value).link() {
            Link::Probit if !(0.001..=0.999).contains(&value) => {
                Err("a share must be from 0.001 to 0.999, such as 0.9".into())
            }
            Link::Log if value <= 0.0 => Err(format!("`{}` is always positive", measure.name())),
            _ => Ok(Self(measure, value)),
        }
    }
}

/// What to solve.
#[derive(Clone, Debug)]
pub struct Goal {
    /// The setting, or the path to one within a table.
    pub setting: String,
    /// What it is to reach.
    pub target: Target,
    /// By default each method has an answer of its own.
    pub methods: Vec<String>,
    /// By default the one of main interest.
    pub parameter: Option<String>,
    /// The least and the greatest value to try, which have one sign.
    pub range: Option<[f64; 2]>,
    /// Only its multiples are tried, unless it is 0. By default it is 1 for a count.
    pub step: Option<f64>,
    /// The most fits for one answer.
    pub most_fits: u32,
}

/// One method in one scenario of the grid.
struct Case<'a> {
    study: &'a Study,
    goal: &'a Goal,
    folder: &'a mut Folder,
    monitor: &'a dyn Monitor,
    threads: usize,
    /// The values of the other axes.
    axes: &'a Settings,
    method: usize,
    parameter: &'a str,
    /// The sign of the setting, and whether it is written as a whole number.
    form: (f64, bool),
    /// The fits that have converged, of how many, at the values that were measured last.
    converged: [f64; 2],
    /// Whether the measure has existed at some value, as power does not where there is no effect.
    has_existed: bool,
}

/// The study's scenario with these `axes`, at each of some `values` of a setting.
fn at_values(study: &Study, axes: &Settings, setting: &str, values: impl Iterator<Item = Json>) -> Result<Study> {
    let block = |value: Json| {
        axes.clone()
            .into_iter()
            .chain([(setting.into(), value)])
            .map(|(name, value)| (name, Json::Array(vec![value])))
            .collect()
    };
    study.with_grid(values.map(block).collect())
}

impl Case<'_> {
    fn at(&self, sizes: &[f64]) -> Result<Study> {
        let (sign, is_whole) = self.form;
        let values =
            sizes.iter().map(|size| if is_whole { Json::from((sign * size) as i64) } else { Json::from(sign * size) });
        at_values(self.study, self.axes, &self.goal.setting, values)
    }
}

impl Trials for Case<'_> {
    fn allows(&mut self, value: f64) -> bool {
        self.at(&[value]).is_ok()
    }

    fn measure(&mut self, values: &[(f64, u32)]) -> Result<Vec<Option<Value>>> {
        let (sizes, replicates_of_each): (Vec<_>, _) = values.iter().copied().unzip();
        let (study, name) = (Arc::new(self.at(&sizes)?), &self.study.methods[self.method].entry.name);
        let job = Job { replicates_of_each, methods: vec![name.clone()], ..Job::default() };
        self.folder.run(&study, &job, self.threads, Build::current(), self.monitor)?;
        let (criterion, Target(measure, _)) = (Criterion::of(&study.config), self.goal.target);
        self.converged = [0.0; 2];
        let mut measured = Vec::new();
        for (scenario, &(_, replicates)) in study.scenarios.iter().zip(values) {
            let (key, names) = (format!("{:032x}", scenario.key), &scenario.estimated[self.method]);
            let stored =
                self.folder.manifest.scenarios.iter().find(|own| own.key == key).context("it has just been run")?;
            let mut watch = Watch::new([names.len()].into_iter());
            watch.count(self.folder, &[stored.plans[name].series], replicates, measure)?;
            let tally: &Tally = &watch.tallies.0[0]
                [names.iter().position(|own| own == self.parameter).context("its parameters vary")?][0];
            let converged = tally
                .measure(Measure::Convergence, criterion)
                .map_or(0.0, |own| (own.value * f64::from(own.n)).max(0.0));
            self.converged = [self.converged[0] + converged, self.converged[1] + f64::from(replicates)];
            self.has_existed |= tally.measure(measure, criterion).is_some();
            measured.push(
                tally.measure_or_twin(measure, criterion).filter(|own| own.value.is_finite() && own.mcse.is_finite()),
            );
        }
        Ok(measured)
    }
}

impl Goal {
    /// The config's own value of the setting becomes the start, even if it is an axis there.
    pub fn free(&self, config: &mut Config) {
        let values = config.grid.iter_mut().filter_map(|block| block.shift_remove(&self.setting)).collect_vec();
        let values = values.iter().flat_map(axis_values);
        let largest = values.max_by(|a, b| a.as_f64().unwrap_or(0.0).abs().total_cmp(&b.as_f64().unwrap_or(0.0).abs()));
        config.settings.extend(largest.map(|own| (self.setting.clone(), own.clone())));
        config.grid.retain(|block| !block.is_empty());
    }

    fn parameter<'a>(&'a self, study: &'a Study, method: usize) -> Result<&'a str> {
        let (known, name) = (&study.scenarios[0].estimated[method], &study.methods[method].entry.name);
        match (&self.parameter, study.focus()) {
            (Some(own), _) | (None, [own]) if known.contains(own) => Ok(own),
            (Some(own), _) => bad_input!("`{name}` has no parameter `{own}`; {}", did_you_mean(own, known)),
            (None, focus) => bad_input!(
                "say which parameter the {} is for, with --parameter; those of main interest are {}",
                self.target.0.name(),
                focus.iter().take(12).join(", ")
            ),
        }
    }

    /// The search for one scenario, its start, and the setting's sign.
    fn search(&self, study: &Study, axes: &Settings, settings: &Settings) -> Result<(Search, f64, f64)> {
        let (setting, given) = (&self.setting, at_path(settings, &self.setting));
        let in_range = self.range.map(|[low, high]| (low + high) / 2.0);
        let Some(start) = given.and_then(Json::as_f64).or(in_range.filter(|_| given.is_none_or(Json::is_null))) else {
            let hint =
                did_you_mean(setting, tables::paths(settings).iter().filter(|own| own.1.is_number()).map(|own| &own.0));
            bad_input!("`{setting}` must be a number under [settings], which the search starts from; {hint}")
        };
        let sign = match (self.range, start) {
            (Some([low, high]), _) => (low + high).signum(),
            (_, 0.0) if study.config.test == Test::Less => -1.0,
            _ => {
                if start < 0.0 {
                    -1.0
                } else {
                    1.0
                }
            }
        };
        // A built-in generator refuses half a count. Of a function, only the spelling tells.
        let is_whole = match study.generator() {
            Some(_) => given.is_none_or(Json::is_i64) && start.abs() >= 2.0,
            None => {
                given.is_none_or(|own| !own.is_f64())
                    && at_values(study, axes, setting, [Json::from(start.floor() + 0.5)].into_iter()).is_err()
            }
        };
        let step = self.step.unwrap_or(is_whole.into());
        let start = if start == 0.0 { FIRST_EFFECT.max(step) } else { start.abs() };
        let usual = if step > 0.0 {
            [step, (start * REACH).max(LARGE_SIZE * f64::from(step >= 1.0))]
        } else {
            [start / REACH, start * REACH]
        };
        let mut range = self.range.map_or(usual, |own| own.map(f64::abs));
        range.sort_by(f64::total_cmp);
        if range[0] == 0.0 {
            range[0] = (range[1] / REACH / REACH).max(step);
        }
        if step > 0.0 {
            range = [(range[0] / step).ceil() * step, (range[1] / step).floor() * step];
        }
        require!(range[0] < range[1], "the range must hold more than one step");
        let (target, link, precision) = (self.target.1, self.target.link(), study.config.solve_precision);
        Ok((
            Search { target, link, step, range, precision, most_fits: self.most_fits, points: Vec::new() },
            start,
            sign,
        ))
    }
}

impl Folder {
    /// Solves each scenario of a `study` whose config has been [freed](Goal::free), and writes the tables.
    pub fn solve(&mut self, study: &Study, goal: &Goal, threads: usize, monitor: &dyn Monitor) -> Result<()> {
        require!(
            goal.range.is_none_or(|[low, high]| low < high && low * high >= 0.0 && (high - low).is_finite()),
            "--range must ascend, and not cross 0"
        );
        require!(goal.step.is_none_or(|step| step >= 0.0 && step.is_finite()), "--step cannot be negative");
        let (names, mut solved) = (study.config.axes(), Vec::new());
        let methods = study.select_methods(&goal.methods)?;
        let parameters: Vec<_> = methods.iter().map(|&method| goal.parameter(study, method)).try_collect()?;
        for (scenario, given) in study.config.scenarios().into_iter().unique().enumerate() {
            let axes: Settings = given.clone().into_iter().filter(|own| names.contains(&own.0)).collect();
            let alone = study.with_grid(vec![
                axes.iter().map(|(name, value)| (name.clone(), Json::Array(vec![value.clone()]))).collect(),
            ])?;
            let all = &alone.scenarios[0].prepared.settings.all;
            let is_given = |name: &String| {
                given
                    .keys()
                    .any(|key| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
            };
            let settings: Settings =
                all.clone().into_iter().filter(|own| is_given(&own.0) || names.contains(&own.0)).collect();
            for (&method, parameter) in methods.iter().zip(&parameters) {
                let (mut search, start, sign) = goal.search(study, &axes, all)?;
                let form = (sign, search.step >= 1.0 && search.step.fract() == 0.0);
                let mut case = Case {
                    study,
                    goal,
                    folder: self,
                    monitor,
                    threads,
                    axes: &axes,
                    method,
                    parameter,
                    form,
                    converged: [0.0; 2],
                    has_existed: false,
                };
                let (larger, smaller) = (
                    case.at(&[start + search.step.max(start / REACH)]),
                    case.at(&[start - search.step.max(start / REACH)]),
                );
                let is_fixed =
                    larger.is_err() && smaller.is_err() && case.at(&[2.0 * start]).is_err() && goal.range.is_none();
                if let Some(error) = larger.err().filter(|_| is_fixed) {
                    return Err(error.context(format!("`{}` cannot be changed", goal.setting)));
                }
                let answer = search.run(&mut case, start)?;
                let remarks = match &answer {
                    search::Answer::Found { values, .. } => {
                        case.at(&values[1..2]).map(|own| own.remarks()).unwrap_or_default()
                    }
                    search::Answer::OutOfReach if !case.has_existed && goal.target.0.name().starts_with("power") => {
                        vec!["The null hypothesis is true at each of them, so there is nothing to detect: set the effect.".into()]
                    }
                    search::Answer::OutOfReach => Vec::new(),
                };
                let convergence = case.converged[0] / case.converged[1];
                solved.push(Solved {
                    scenario,
                    settings: settings.clone(),
                    method,
                    parameter,
                    sign,
                    search,
                    answer,
                    remarks,
                    convergence,
                });
            }
        }
        self.summarize()?;
        let _lock = lock_folder(&self.path)?;
        for (stem, table) in tables::tables(study, goal, &solved) {
            table.noting(CONTENTS, self.contents()).write_parquet(&self.path.join(format!("{stem}.parquet")))?;
        }
        Ok(())
    }
}
