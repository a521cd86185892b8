//! A study's TOML file.

use std::path::Path;

use anyhow::{Context as _, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simnuts_analysis::options::{INFINITE, normalized};
pub use simnuts_analysis::options::{Settings, interpret};
pub use simnuts_scripts::Sources;
use simnuts_store::{InputError, bad_input, did_you_mean, read_text, require};

use crate::{Test, methods::names};

pub(crate) const MAX_SCENARIOS: usize = 100_000;
/// The most replicates of one scenario.
pub const MAX_REPLICATES: u32 = 1_000_000_000;
pub(crate) const MAX_METHODS: usize = 64;

/// A study as its file describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The name of the generator, or `FILE:FUNCTION`.
    pub generator: String,
    /// The root of every random stream.
    #[serde(default = "whole::<1>")]
    pub seed: u64,
    /// Replicates of each scenario.
    #[serde(default = "whole::<1000>")]
    pub replicates: u64,
    /// The cap for `--until-mcse`.
    #[serde(default = "whole::<10_000>")]
    pub max_replicates: u64,
    /// `solve` stops when its interval is within this share of the answer.
    #[serde(default = "usual_precision")]
    pub solve_precision: f64,
    /// The probability inside each interval.
    #[serde(default = "usual_level")]
    pub level: f64,
    /// What counts as a significant result.
    #[serde(default)]
    pub test: Test,
    /// The test's margin.
    #[serde(default)]
    pub margin: f64,
    /// Whether a generator in R or Python draws the truth from the prior.
    #[serde(default)]
    pub calibration: bool,
    /// Settings that all scenarios share.
    #[serde(default)]
    pub settings: Settings,
    /// Blocks of axes. Each gives every combination of its values, the first axis varying slowest.
    #[serde(default)]
    pub grid: Vec<Settings>,
    /// Each method's `name`, its `method` if that differs, and its options.
    pub methods: Vec<Settings>,
    /// Where the files of its functions are.
    #[serde(skip)]
    pub sources: Sources,
}

fn whole<const N: u64>() -> u64 {
    N
}

fn usual_precision() -> f64 {
    0.02
}

fn usual_level() -> f64 {
    0.95
}

/// Reads a TOML file as plain values.
pub fn read_toml(path: &Path) -> Result<Settings> {
    parse_toml(&read_text(path)?).map(|values| normalized(&values)).with_context(|| path.display().to_string())
}

fn parse_toml(text: &str) -> Result<Settings> {
    let table: toml::Table =
        text.parse().map_err(|error: toml::de::Error| InputError(error.to_string().trim_end().into()))?;
    table.into_iter().map(|(key, value)| Ok((key.clone(), plain(value, &key)?))).collect()
}

fn plain(value: toml::Value, key: &str) -> Result<Value> {
    Ok(match value {
        toml::Value::Float(number) if number.is_nan() => bad_input!("`{key}` must be finite, not {number}"),
        toml::Value::Float(number) if number.is_infinite() => serde_json::json!({ INFINITE: number.signum() as i64 }),
        toml::Value::Array(values) => values.into_iter().map(|value| plain(value, key)).collect::<Result<_>>()?,
        toml::Value::Table(table) => Value::Object(
            table.into_iter().map(|(key, value)| Ok((key.clone(), plain(value, &key)?))).collect::<Result<_>>()?,
        ),
        other => serde_json::to_value(other)?,
    })
}

impl Config {
    /// Reads a file and applies `KEY=VALUE` overrides.
    pub fn read(path: &Path, overrides: &[String]) -> Result<Self> {
        let config = Self::parse(&read_text(path)?, overrides).with_context(|| path.display().to_string())?;
        Ok(Self { sources: Sources { directory: path.with_file_name(""), ..Sources::default() }, ..config })
    }

    /// Parses TOML and applies `KEY=VALUE` overrides.
    pub fn parse(text: &str, overrides: &[String]) -> Result<Self> {
        let mut config = Self::from_values(parse_toml(text)?)?;
        for assignment in overrides {
            config.set(assignment).with_context(|| format!("--set {assignment}"))?;
        }
        config.check()?;
        Ok(config)
    }

    /// Accepts the short forms too: a single block of the grid, and methods by name alone.
    fn from_values(mut values: Settings) -> Result<Self> {
        if let Some(grid @ Value::Object(_)) = values.get_mut("grid") {
            *grid = Value::Array(vec![grid.take()]);
        }
        // TOML reads `truth.x = [0, 1]` as a table. A function takes a table as it is.
        if values.get("generator").and_then(Value::as_str).is_some_and(|name| !name.contains(':')) {
            let blocks = values.get_mut("grid").and_then(Value::as_array_mut).into_iter().flatten();
            blocks.filter_map(Value::as_object_mut).for_each(|block| *block = with_paths(std::mem::take(block)));
        }
        for method in values.get_mut("methods").and_then(Value::as_array_mut).into_iter().flatten() {
            if method.is_string() {
                *method = serde_json::json!({ "name": method });
            }
        }
        if let Some((key, _)) = values.iter().find(|own| own.1.get(INFINITE).is_some()) {
            bad_input!("`{key}` must be finite");
        }
        // Settings and options stay as they were written, since Python tells 2 from 2.0.
        let numbers = values.clone().into_iter().filter(|own| own.1.is_number()).collect();
        values.extend(normalized(&numbers));
        interpret(values)
    }

    fn set(&mut self, assignment: &str) -> Result<()> {
        let Some((key, text)) = assignment.split_once('=') else { bad_input!("write it as KEY=VALUE") };
        let key = key.trim();
        let value =
            parse_toml(&format!("value = {text}")).map_or_else(|_| text.trim().into(), |mut one| one["value"].take());
        let Value::Object(mut top) = serde_json::to_value(&*self)? else { unreachable!("a struct is an object") };
        if let Some(setting) = key.strip_prefix("settings.") {
            self.fix_setting(setting, value);
        } else if let Some(slot) = top.get_mut(key) {
            *slot = value;
            *self = Self::from_values(top)?;
        } else if let Some(axis) = key.strip_prefix("grid.") {
            self.grid.resize_with(self.grid.len().max(1), Settings::new);
            self.grid.iter_mut().for_each(|block| drop(block.insert(axis.into(), value.clone())));
        } else if key.split_once('.').is_some_and(|own| self.settings.get(own.0).is_some_and(Value::is_object)) {
            self.fix_setting(key, value);
        } else if let Some((name, option)) = key.trim_start_matches("methods.").rsplit_once('.') {
            let hint = did_you_mean(name, self.methods.iter().filter_map(|method| Some(names(method)?.0)));
            match self.methods.iter_mut().find(|method| names(method).is_some_and(|own| own.0 == name)) {
                Some(method) => drop(method.insert(option.into(), value)),
                None => bad_input!("the study has no method `{name}`; {hint}"),
            }
        } else {
            self.fix_setting(key, value);
        }
        Ok(())
    }

    /// Gives a setting one value, even if it is an axis.
    fn fix_setting(&mut self, key: &str, value: Value) {
        for axis in self.grid.iter_mut().filter_map(|block| block.get_mut(key)) {
            *axis = Value::Array(vec![value.clone()]);
        }
        self.settings.insert(key.into(), value);
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (key, count) in [("replicates", self.replicates), ("max_replicates", self.max_replicates)] {
            require!(
                (1..=MAX_REPLICATES.into()).contains(&count),
                "`{key}` must be from 1 to the limit of {MAX_REPLICATES}"
            );
        }
        require!(self.level > 0.0 && self.level < 1.0, "`level` must be between 0 and 1, such as 0.95");
        require!(
            self.solve_precision > 0.0 && self.solve_precision <= 0.5,
            "`solve_precision` must be above 0 and at most 0.5"
        );
        require!(self.test != Test::Equivalence || self.margin > 0.0, "an equivalence test needs a `margin` above 0");
        require!(self.test != Test::TwoSided || self.margin >= 0.0, "a two-sided test's `margin` cannot be negative");
        require!(
            (1..=MAX_METHODS).contains(&self.methods.len()),
            "`methods` must list from 1 to {MAX_METHODS} methods"
        );
        let mut count = 0.0;
        for block in &self.grid {
            if let Some((axis, _)) = block.iter().find(|(_, values)| axis_values(values).is_empty()) {
                bad_input!("the grid axis `{axis}` has no values");
            }
            count += block.values().map(|values| axis_values(values).len() as f64).product::<f64>();
        }
        require!(count <= MAX_SCENARIOS as f64, "the grid has {count} scenarios, and the limit is {MAX_SCENARIOS}");
        Ok(())
    }

    /// Every text among its settings and options.
    pub(crate) fn labels(&self) -> Vec<&str> {
        fn texts(value: &Value) -> Vec<&str> {
            match value {
                Value::Array(values) => values.iter().flat_map(texts).collect(),
                Value::Object(table) => table.values().flat_map(texts).collect(),
                other => other.as_str().into_iter().collect(),
            }
        }
        let options = self.methods.iter().flatten().filter(|own| own.0 != "name");
        self.grid.iter().flatten().chain(&self.settings).chain(options).flat_map(|own| texts(own.1)).unique().collect()
    }

    /// The names of the settings that the grid gives.
    pub(crate) fn axes(&self) -> Vec<String> {
        self.grid.iter().flat_map(Settings::keys).unique().cloned().collect()
    }

    /// The settings that the file gives for each scenario, in order.
    pub(crate) fn scenarios(&self) -> Vec<Settings> {
        if self.grid.is_empty() {
            return vec![self.settings.clone()];
        }
        let expand = |block: &Settings| {
            let combinations = block.values().map(axis_values).multi_cartesian_product();
            let scenario = |values: Vec<&Value>| {
                let mut settings = self.settings.clone();
                settings.extend(block.keys().cloned().zip(values.into_iter().cloned()));
                settings
            };
            combinations.map(scenario).collect_vec()
        };
        self.grid.iter().flat_map(expand).collect()
    }
}

/// With an axis for each list within a table, named by its path.
fn with_paths(block: Settings) -> Settings {
    let axes = |(name, value): (String, Value)| match value {
        Value::Object(table) if !table.is_empty() && table.values().all(|own| own.is_array() || own.is_object()) => {
            with_paths(table).into_iter().map(|(rest, values)| (format!("{name}.{rest}"), values)).collect()
        }
        other => vec![(name, other)],
    };
    block.into_iter().flat_map(axes).collect()
}

pub(crate) fn axis_values(values: &Value) -> &[Value] {
    values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const BASE: &str = "generator = 'g'\nmethods = ['m']\n[grid]\na = [1, 2]\nb = ['x', 'y']\n";

    #[test]
    fn the_first_axis_varies_slowest_and_overrides_reach_every_part() {
        let scenarios = Config::parse(BASE, &[]).unwrap().scenarios();
        assert_eq!(scenarios.iter().map(|s| format!("{}{}", s["a"], s["b"])).join(" "), r#"1"x" 1"y" 2"x" 2"y""#);
        let config = Config::parse(BASE, &["a=1e3", "seed=7", "m.prior=paper"].map(String::from)).unwrap();
        assert_eq!((config.scenarios().len(), config.seed), (2, 7));
        assert_eq!((&config.scenarios()[1]["a"], &config.methods[0]["prior"]), (&1000.0.into(), &"paper".into()));
    }

    #[test]
    fn a_setting_may_have_the_name_of_a_key_of_the_study() {
        let overrides = ["settings.margin=1", "settings.level=0.5", "settings.seed=9", "settings.m.x=2"];
        let config = Config::parse(BASE, &overrides.map(String::from)).unwrap();
        assert_eq!((config.margin, config.level, config.seed), (0.0, 0.95, 1));
        assert_eq!(Value::Object(config.settings).to_string(), r#"{"margin":1,"level":0.5,"seed":9,"m.x":2}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

        #[test]
        fn any_text_gives_a_config_or_an_input_error(extra in "[a-c =\\[\\]0-9,.'\n-]{0,20}", set in "(grid|m|seed|a)?[.=]?[a-c=\\[\\]0-9]{0,6}") {
            match Config::parse(&format!("{BASE}{extra}"), &[set]) {
                Ok(config) => prop_assert!(!config.scenarios().is_empty()),
                Err(error) => prop_assert!(error.is::<InputError>(), "{error:#}"),
            }
        }
    }
}
