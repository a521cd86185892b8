//! One variable of the data, on its way to CmdStan's JSON.

use std::fmt::Write;

use serde_json::Value;

/// One variable's values, with the last index changing fastest.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Array {
    pub sizes: Vec<usize>,
    pub numbers: Vec<f64>,
}

impl Array {
    /// The error says what the value has that Stan cannot take.
    pub fn new(value: &Value) -> Result<Self, String> {
        let nested = std::iter::successors(value.as_array(), |items| items.first()?.as_array());
        let mut array = Self { sizes: nested.map(Vec::len).collect(), numbers: Vec::new() };
        array.gather(value, 0).map(|()| array)
    }

    fn gather(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        let number = match (value, self.sizes.get(depth)) {
            (Value::Array(items), Some(&size)) if items.len() == size => {
                return items.iter().try_for_each(|item| self.gather(item, depth + 1));
            }
            (Value::Array(_), _) | (_, Some(_)) => return Err("has rows of different lengths".into()),
            (Value::Number(number), _) => number.as_f64(),
            (Value::Bool(truth), _) => Some(f64::from(*truth)),
            (Value::String(text), _) => text.parse().ok().filter(|own: &f64| !own.is_finite()),
            (Value::Null | Value::Object(_), _) => None,
        };
        let complaint =
            || format!("has {:.40} as value {}, which is not a number", value.to_string(), self.numbers.len() + 1);
        let number = number.ok_or_else(complaint)?;
        self.numbers.push(number);
        Ok(())
    }

    /// Gives it `rank` dimensions, where that leaves no doubt: R has no scalars, and JSON no sizes within `[]`.
    pub fn with_rank(mut self, rank: usize) -> Result<Self, String> {
        let found = self.sizes.clone();
        while let Some(place) = self.sizes.iter().rposition(|&size| size == 1).filter(|_| self.sizes.len() > rank) {
            self.sizes.remove(place);
        }
        if self.numbers.len() == 1 {
            self.sizes.resize(rank, 1);
        }
        if self.sizes.len() == rank || self.numbers.is_empty() && rank > 0 {
            return Ok(self);
        }
        Err(format!("is declared with {rank} dimension(s), but the sizes found are {found:?}"))
    }

    /// Appends it as JSON. Stan takes an integer for a real, but not `1.0` for an integer.
    pub fn write(&self, json: &mut String) {
        fn nest(sizes: &[usize], numbers: &[f64], json: &mut String) {
            let Some((&size, inner)) = sizes.split_first() else {
                let _ = match numbers[0] {
                    own if own.is_nan() => write!(json, "\"NaN\""),
                    own if own.is_infinite() => write!(json, "\"{}Inf\"", if own < 0.0 { "-" } else { "" }),
                    own if f64::from(own as i32) == own => write!(json, "{}", own as i32),
                    own => write!(json, "{}", Value::from(own)),
                };
                return;
            };
            json.push('[');
            for row in 0..size {
                json.extend((row > 0).then_some(','));
                nest(inner, &numbers[row * (numbers.len() / size)..][..numbers.len() / size], json);
            }
            json.push(']');
        }
        nest(&self.sizes, &self.numbers, json);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(json: &str, rank: usize) -> Result<String, String> {
        let (value, mut written) = (serde_json::from_str(json).unwrap(), String::new());
        Array::new(&value)?.with_rank(rank)?.write(&mut written);
        Ok(written)
    }

    #[test]
    fn values_take_the_form_that_stan_reads() {
        let written = rewritten(r#"[[1.0, "NaN", 1e-7], ["-Infinity", true, "inf"]]"#, 2).unwrap();
        assert_eq!(written, r#"[[1,"NaN",1e-7],["-Inf",1,"Inf"]]"#);
        for (json, rank, expected) in [("2", 1, "[2]"), ("[2]", 0, "2"), ("[[1],[2]]", 1, "[1,2]"), ("[]", 2, "[]")] {
            assert_eq!(rewritten(json, rank).unwrap(), expected);
        }
        for (json, rank) in [("[1,2]", 2), ("[1,2]", 0), ("[[1],2]", 2), ("[1,null]", 1), ("\"a\"", 0), ("[]", 0)] {
            assert!(rewritten(json, rank).is_err(), "{json}");
        }
    }
}
