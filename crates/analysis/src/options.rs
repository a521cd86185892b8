//! Settings and options: plain values in, checked types out.

use anyhow::Result;
use itertools::Itertools;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use simnuts_store::{InputError, bad_input, did_you_mean};

/// Named values, in the order in which they were written.
pub type Settings = Map<String, Value>;

/// The only key of a table that stands for what JSON lacks: an array that is not a list, or an infinite number.
pub const ARRAY: &str = ".array";
/// See [`ARRAY`].
pub const INFINITE: &str = ".infinite";

/// A setting as a number, if it is one.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| Some(value.get(INFINITE)?.as_f64()? * f64::INFINITY))
}

/// With each whole number an integer however it is spelt, so that `1e3` can be a sample size.
pub fn normalized(settings: &Settings) -> Settings {
    fn plain(value: &Value) -> Value {
        match (value, value.as_f64()) {
            (_, Some(number)) if number.fract() == 0.0 && number.abs() < 1e15 => (number as i64).into(),
            (Value::Array(values), _) => values.iter().map(plain).collect(),
            (Value::Object(table), _) => normalized(table).into(),
            (other, _) => other.clone(),
        }
    }
    settings.iter().map(|(key, value)| (key.clone(), plain(value))).collect()
}

/// A number rounded to so many significant digits.
pub fn significant(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// A setting as a person would write it.
pub fn describe(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(values) => format!("[{}]", values.iter().map(describe).join(", ")),
        Value::Object(table) if table.contains_key(ARRAY) => describe(&table[ARRAY]),
        Value::Object(table) if table.contains_key(INFINITE) => number(value).unwrap_or_default().to_string(),
        Value::Object(table) => {
            format!("{{{}}}", table.iter().map(|(key, value)| format!("{key} = {}", describe(value))).join(", "))
        }
        other => other.to_string(),
    }
}

/// Builds a `T` from plain values. A complaint names the key, and guesses at a misspelt one.
pub fn interpret<T: DeserializeOwned>(values: Settings) -> Result<T> {
    interpret_blaming(values, ".")
}

/// As [`interpret`], with the key to name where serde loses track of it, as it does in a flattened struct.
fn interpret_blaming<T: DeserializeOwned>(values: Settings, suspect: &str) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(values)).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        let path = if path == "." { suspect.into() } else { path };
        let quoted = cause.split('`').skip(1).step_by(2).collect_vec();
        let message = match quoted.split_first() {
            Some((unknown, known)) if cause.starts_with("unknown field") => {
                format!("unknown key `{path}`; {}", did_you_mean(unknown, known))
            }
            Some((unknown, known)) if cause.starts_with("unknown variant") => {
                format!("`{path}` cannot be `{unknown}`; {}", did_you_mean(unknown, known))
            }
            _ if path == "." => cause.replacen("missing field", "missing key", 1),
            _ => {
                let plainly = [
                    ("usize", "a whole number"),
                    ("u64", "a whole number"),
                    ("u32", "a whole number"),
                    ("f64", "a number"),
                ];
                let plain = |(rust, plain)| Some(format!("{}{plain}", cause.strip_suffix(rust)?));
                format!("`{path}`: {}", plainly.into_iter().find_map(plain).as_ref().unwrap_or(&cause))
            }
        };
        InputError(message).into()
    })
}

/// Settings as a config gave them, completed from the defaults.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// Every one.
    pub all: Settings,
    /// Those that differ from the defaults, sorted by name: what seeds and comparisons use.
    pub changed: Settings,
}

impl Resolved {
    /// For a function, whose defaults are not known. It gets its values as they were written.
    pub fn as_given(given: Settings) -> Self {
        Self { changed: Self::new(normalized(&given), &Settings::new()).changed, all: given }
    }

    /// Compares `all` with the `defaults`.
    pub(crate) fn new(all: Settings, defaults: &Settings) -> Self {
        let mut changed =
            Value::Object(all.clone().into_iter().filter(|(key, value)| defaults.get(key) != Some(value)).collect());
        changed.sort_all_objects();
        Self { all, changed: changed.as_object().cloned().unwrap_or_default() }
    }
}

pub(crate) fn as_settings(value: &impl Serialize) -> Result<Settings> {
    Ok(serde_json::to_value(value)?.as_object().cloned().unwrap_or_default())
}

/// The table within `settings` that a path such as `truth.x` leads into, and the rest of the path. A key may hold dots too.
fn inner<'a>(settings: &Settings, path: &'a str) -> Option<(&'a str, &'a str)> {
    let mut splits = path.match_indices('.').map(|(place, _)| (&path[..place], &path[place + 1..]));
    splits.find(|own| !settings.contains_key(path) && settings.get(own.0).is_some_and(Value::is_object))
}

/// The setting at a path.
pub fn at_path<'a>(settings: &'a Settings, path: &str) -> Option<&'a Value> {
    inner(settings, path).map_or(settings.get(path), |(table, rest)| at_path(settings[table].as_object()?, rest))
}

/// Sets or removes the setting at a path.
pub fn set_path(settings: &mut Settings, path: &str, value: Option<Value>) {
    match (inner(settings, path), value) {
        (Some((table, rest)), value) => {
            settings[table].as_object_mut().into_iter().for_each(|table| set_path(table, rest, value.clone()))
        }
        (None, Some(value)) => drop(settings.insert(path.into(), value)),
        (None, None) => drop(settings.shift_remove(path)),
    }
}

/// With each key that is a path moved into its table.
fn nested(given: &Settings, defaults: &Settings) -> Settings {
    let (paths, plain): (Vec<_>, Vec<_>) =
        given.clone().into_iter().partition(|own| own.0.contains('.') && !defaults.contains_key(&own.0));
    let mut all: Settings = plain.into_iter().collect();
    for (path, value) in paths {
        if let Some((table, _)) = inner(defaults, &path) {
            all.entry(table).or_insert_with(|| defaults[table].clone());
        }
        set_path(&mut all, &path, Some(value));
    }
    all
}

/// Builds a `T` from its defaults and the `given` values.
pub fn resolve<T: Serialize + DeserializeOwned + Default>(given: &Settings) -> Result<(T, Resolved)> {
    let defaults = as_settings(&T::default())?;
    let given = &nested(given, &defaults);
    if let Some(unknown) = given.keys().find(|key| !defaults.contains_key(*key)) {
        bad_input!("unknown key `{unknown}`; {}", did_you_mean(unknown, defaults.keys()));
    }
    fn is_finite(value: &Value) -> bool {
        value.get(INFINITE).is_none()
            && value
                .as_array()
                .into_iter()
                .flatten()
                .chain(value.as_object().into_iter().flat_map(Map::values))
                .all(is_finite)
    }
    if let Some((key, value)) = given.iter().find(|own| !is_finite(own.1)) {
        bad_input!("`{key}` must be finite, not {}", describe(value));
    }
    let given = &normalized(given);
    let over_defaults = |given: Settings| defaults.clone().into_iter().chain(given).collect();
    let value: T = interpret(over_defaults(given.clone())).map_err(|error| {
        let alone = |(key, value): (&String, &Value)| {
            interpret_blaming::<T>(over_defaults(Settings::from_iter([(key.clone(), value.clone())])), key).err()
        };
        given.iter().find_map(alone).unwrap_or(error)
    })?;
    let all = as_settings(&value)?;
    Ok((value, Resolved::new(all, &defaults)))
}
