//! Names and numbers as a config spells them.

use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::options::significant;

/// A JSON string is a TOML one.
pub(crate) fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub(crate) fn key(name: &str) -> String {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        name.into()
    } else {
        quoted(name)
    }
}

/// To so many significant digits.
pub(crate) fn number(value: f64, digits: usize) -> String {
    let rounded = significant(value, digits);
    if rounded == 0.0 || (1e-5..1e15).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

pub(crate) fn numbers(values: impl IntoIterator<Item = f64>, digits: usize) -> String {
    format!("[{}]", values.into_iter().map(|own| number(own, digits)).join(", "))
}

/// A value on one line.
pub(super) fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Number(own) => number(own.as_f64().unwrap_or_default(), 15),
        Value::Array(values) => format!("[{}]", values.iter().map(inline).join(", ")),
        Value::Object(table) => {
            format!("{{ {} }}", table.iter().map(|(name, own)| format!("{} = {}", key(name), inline(own))).join(", "))
        }
        other => other.to_string(),
    }
}
