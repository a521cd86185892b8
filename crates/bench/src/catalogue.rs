//! The targets that a config can name.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rand::SeedableRng;
use simnuts_analysis::Generator;
use simnuts_methods::{Sampling, feno::with_forms};
use simnuts_models::{
    feno::{FenoPriors, FenoScenario, Truncation, hierarchical::Model},
    formula::Formula,
    prior::Priors,
    regression::{self, Family, RegressionPosterior, RegressionPriors},
};
use simnuts_sampler::{LogDensity, Random, Settings, sample};
use simnuts_store::{InputError, Source, Table, did_you_mean, require};

use crate::{Config, Known, Target, exact, posteriordb, stan};

type Exact = fn() -> exact::Target;

const EXACT: [(&str, Exact); 4] = [
    ("gaussian", exact::gaussian),
    ("funnel", exact::funnel),
    ("banana", exact::banana),
    ("heavy_tail", exact::heavy_tail),
];
const U_HB: [&str; 2] = ["u_hb_marginal", "u_hb_joint"];
/// The trial's regressions, each named after its outcome.
const TRIAL: [(&str, Family); 3] =
    [("co2_peak", Family::Student), ("comfort", Family::Ordinal), ("minor_event", Family::Logistic)];

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&dyn LogDensity, &[Known]) -> Result<()>;

fn folder<'a>(path: &'a Option<PathBuf>, key: &str, target: &str) -> Result<&'a Path> {
    Ok(path
        .as_deref()
        .ok_or_else(|| InputError(format!("the target `{target}` needs `{key}`, the folder with its data")))?)
}

fn read_table(path: PathBuf) -> Result<Table> {
    Table::read(&Source { path, sheet: None }, &["parameter", "id"])
}

/// The answers in `rows` of a table, from columns for the mean, the sd and the error of each.
fn read_known(table: &Table, columns: [&str; 4], rows: impl Iterator<Item = usize>) -> Result<Vec<Known>> {
    let names = table.column("parameter")?;
    let numbers = columns.iter().map(|name| table.column(name)?.numbers()).collect::<Result<Vec<_>>>()?;
    let known = |row: usize| Known {
        parameter: names.get(row).unwrap_or_default().into(),
        moments: [numbers[0][row], numbers[1][row]],
        errors: [numbers[2][row], numbers[3][row]],
    };
    Ok(rows.map(known).collect())
}

pub(crate) fn read_reference(path: &Path) -> Result<Vec<Known>> {
    let table = read_table(path.into())?;
    read_known(&table, ["mean", "sd", "mcse_mean", "mcse_sd"], 0..table.rows())
}

fn trial_regression(folder: &Path, outcome: &str, family: Family, visit: Visit) -> Result<()> {
    let smooth = if family == Family::Student { "+ s(co2_baseline, k=20)" } else { "" };
    let formula = Formula::parse(&format!("{outcome} ~ hfno + osa + crt {smooth}"))?;
    let (model, _) =
        regression::read(&read_table(folder.join("patients.csv"))?, &formula, family, &[], &Default::default())?;
    let mean = model.response.outcome.iter().sum::<f64>() / model.response.outcome.len() as f64;
    let priors = match family {
        Family::Student => format!(
            "coefficients=normal(0,25) intercept=normal({mean},25) sigma=student_t(3,0,10) smooth_sd=student_t(3,0,10)"
        ),
        Family::Logistic => "coefficients=normal(0,10) intercept=student_t(3,0,10)".into(),
        _ => "coefficients=normal(0,10) intercept=normal(0,10)".into(),
    };
    let priors = RegressionPriors::parse(&priors.split(' ').map(String::from).collect_vec())?;
    let expected = read_table(folder.join("expected.csv"))?;
    let outcomes = expected.column("outcome")?;
    // The file has no error for the sd. That of the mean stands in, and is the larger for a normal posterior.
    let rows = (0..expected.rows()).filter(|&row| outcomes.get(row).as_deref() == Some(outcome));
    visit(
        &RegressionPosterior::new(&model, &priors)?,
        &read_known(&expected, ["estimate", "std_error", "mcse", "mcse"], rows)?,
    )
}

/// A replicate of the paper's study. Its reference is a long run of the marginal form.
fn u_hb(is_joint: bool, visit: Visit) -> Result<()> {
    let (data, _) = FenoScenario::new(1000, 0.1).generate(&mut Random::seed_from_u64(1));
    let priors = &FenoPriors::parse(&["paper".into()])?;
    let model =
        Model { data: &data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false };
    with_forms(model, |marginal, joint| {
        let long = sample(marginal, &Settings { ess: 20_000, seed: 0, ..Settings::default() })?;
        visit(if is_joint { joint } else { marginal }, &Known::from_run(&long))
    })
}

fn with_target(name: &str, config: &Config, visit: Visit) -> Result<()> {
    if let Some(folder) = config.stan.as_ref().filter(|folder| folder.join(format!("{name}.stan")).exists()) {
        stan::with_target(folder, name, visit)
    } else if let Some((_, build)) = EXACT.iter().find(|target| target.0 == name) {
        let (density, reference) = build();
        visit(&*density, &reference)
    } else if let Some((_, load)) = posteriordb::TARGETS.iter().find(|target| target.0 == name) {
        let folder = folder(&config.posteriordb, "posteriordb", name)?;
        let reference = read_reference(&folder.join(format!("{name}.reference.csv")))?;
        visit(&*load(&folder.join(format!("{name}.data.json")))?, &reference)
    } else if let Some(&(_, family)) = TRIAL.iter().find(|target| target.0 == name) {
        trial_regression(folder(&config.trial, "trial", name)?, name, family, visit)
    } else {
        u_hb(name == U_HB[1], visit)
    }
}

impl Config {
    /// A hash of the files in the folders that it names.
    pub fn data_hash(&self) -> Result<u64> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for folder in self.posteriordb.iter().chain(&self.trial).chain(&self.stan).filter(|folder| folder.is_dir()) {
            let paths: Vec<PathBuf> = std::fs::read_dir(folder)?.map_ok(|entry| entry.path()).try_collect()?;
            let is_data =
                |path: &PathBuf| path.extension().is_some_and(|own| own == "csv" || own == "json" || own == "stan");
            for path in paths.into_iter().filter(is_data).sorted() {
                hasher.update(&std::fs::read(path)?);
            }
        }
        Ok(hasher.digest())
    }

    /// The names of the targets. It checks the config.
    pub fn checked_targets(&self) -> Result<Vec<String>> {
        require!((1..=1000).contains(&self.repeats), "`repeats` must be from 1 to the limit of 1000");
        require!(
            !self.samplers.is_empty() && self.targets.as_ref().is_none_or(|names| !names.is_empty()),
            "`samplers` and `targets` cannot be empty"
        );
        Sampling { ess: self.ess, ..Sampling::default() }.check()?;
        let (exact, outside, trial) =
            (EXACT.map(|target| target.0), posteriordb::TARGETS.map(|target| target.0), TRIAL.map(|target| target.0));
        let programs = self.stan.as_deref().map(stan::names).transpose()?.unwrap_or_default();
        let programs = programs.iter().map(String::as_str).collect_vec();
        let known = [&programs[..], &exact, &outside, &trial, &U_HB].concat();
        let available = exact
            .into_iter()
            .filter(|_| programs.is_empty())
            .chain(self.posteriordb.iter().flat_map(|_| outside))
            .chain(self.trial.iter().flat_map(|_| trial))
            .chain(programs.iter().copied());
        let names = self.targets.clone().unwrap_or_else(|| available.map(String::from).collect());
        for name in &names {
            require!(known.contains(&&**name), "unknown target `{name}`; {}", did_you_mean(name, &known));
        }
        for crate::Outside { sampler, target, .. } in &self.outside {
            require!(
                names.contains(target),
                "`{sampler}` ran on `{target}`, which is not among the targets; {}",
                did_you_mean(target, &names)
            );
        }
        Ok(names.into_iter().unique().collect())
    }
}

/// Calls `work` with the `loaded` targets and all of `names`. Each borrows its data, so each is loaded within the last.
pub(crate) fn with_targets(
    names: &[String],
    loaded: &[Target],
    config: &Config,
    work: &mut dyn FnMut(&[Target]) -> Result<()>,
) -> Result<()> {
    let Some((name, others)) = names.split_first() else { return work(loaded) };
    with_target(name, config, &mut |density, reference| {
        with_targets(others, &[loaded, &[(name.as_str(), density, reference)]].concat(), config, work)
    })
}
