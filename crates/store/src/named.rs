//! Data that are not a table: values by name, as in CmdStan's JSON.

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::InputError;

/// Numbers, nested lists of them, and [factors](json_factor), by name. Text stands for a number that JSON lacks.
pub type Values = Map<String, Value>;

const LARGEST_FILE: u64 = 1 << 30;
const LEVELS: &str = ".levels";
const CODES: &str = ".codes";

/// A factor as it is held among [`Values`]. Its `codes` count from 1.
pub fn json_factor(levels: Value, codes: Value) -> Value {
    json!({LEVELS: levels, CODES: codes})
}

/// The levels and the codes of a value that is a factor.
pub fn as_factor(value: &Value) -> Option<(&Value, &Value)> {
    Some((value.get(LEVELS)?, value.get(CODES)?))
}

/// A number as it is held among [`Values`].
pub fn json_number(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

/// Python writes the numbers that JSON lacks without quotes, and CmdStan reads them.
fn quote_bare_words(json: &str) -> String {
    let (mut quoted, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(place) = rest.find(['"', 'N', 'I']) {
        let is_signed = !rest[place..].starts_with('"') && rest[..place].ends_with(['-', '+']);
        let (before, from) = rest.split_at(place - usize::from(is_signed));
        let mut is_escaped = false;
        let length = if let Some(text) = from.strip_prefix('"') {
            let closes = |c: char| {
                let was_escaped = is_escaped;
                is_escaped = c == '\\' && !was_escaped;
                c == '"' && !was_escaped
            };
            text.find(closes).map_or(from.len(), |end| end + 2)
        } else {
            1 + from[1..].find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(from.len() - 1)
        };
        let mark = if from.starts_with('"') { "" } else { "\"" };
        quoted.extend([before, mark, &from[..length], mark]);
        rest = &from[length..];
    }
    quoted + rest
}

/// Reads JSON, with the numbers that it lacks.
pub fn parse_json(text: &str) -> Result<Value, InputError> {
    serde_json::from_str(&quote_bare_words(text.trim_start_matches('\u{feff}')))
        .map_err(|error| InputError(format!("it is not JSON: {error}")))
}

/// The same from a file.
pub fn read_json(path: &Path) -> Result<Value> {
    let complaint = |cause: String| InputError(format!("{}: {cause}", path.display()));
    if path.metadata().is_ok_and(|own| own.len() > LARGEST_FILE) {
        return Err(complaint(format!("it is larger than the limit of {} GiB", LARGEST_FILE >> 30)).into());
    }
    let text = std::fs::read_to_string(path).map_err(|error| complaint(error.to_string()))?;
    Ok(parse_json(&text).map_err(|error| complaint(error.to_string()))?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_words_outside_text_are_quoted() {
        assert_eq!(quote_bare_words(r#"{"N\"I": [NaN, -Infinity, -1]}"#), r#"{"N\"I": ["NaN", "-Infinity", -1]}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn quoting_only_adds_quotes(text in r#"[-+NIa"\\é,\[\] ]{0,30}"#) {
            prop_assert_eq!(quote_bare_words(&text).replace('"', ""), text.replace('"', ""));
        }
    }
}
