//! A column as a model sees it: numbers, or a category with levels.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Cells, Column, Table, bad_input, did_you_mean, parse_number};
use unicode_normalization::UnicodeNormalization;

use crate::formula::{Input, Transform};

/// The values of one input.
#[derive(Clone, Debug)]
pub enum Variable {
    /// NaN where a value is missing.
    Number(Vec<f64>),
    /// The first level is the reference.
    Category {
        /// The labels.
        levels: Vec<String>,
        /// Each row's place among them.
        codes: Vec<Option<usize>>,
    },
}

/// Labels that differ only in case, spacing, Unicode form or a final full stop, or that spell one number, are one level.
pub(crate) fn level_key(label: &str) -> String {
    let label = folded(label);
    as_number(&label)
        .map_or_else(|| label.trim_end_matches('.').split_whitespace().join(" "), |number| number.to_string())
}

pub(crate) fn folded(text: &str) -> String {
    text.nfkc().flat_map(char::to_lowercase).collect()
}

fn as_number(label: &str) -> Option<f64> {
    parse_number(label, '.').or_else(|| parse_number(label, ','))
}

impl Variable {
    /// Reads an input. It is a category if it is in `factor()` or holds no number at all.
    pub fn read(table: &Table, input: &Input) -> Result<Self> {
        let cells = table.column(&input.column)?;
        if input.transform == Transform::Factor || input.transform == Transform::None && !cells.looks_numeric() {
            return Self::category(cells);
        }
        let mut numbers = cells.numbers()?;
        if let Some(row) = numbers.iter().position(|number| number.abs() > 1e100) {
            return Err(cells.error(row, "the number is beyond the limit of 1e100"));
        }
        if input.transform == Transform::Log {
            if let Some(row) = numbers.iter().position(|&number| number <= 0.0) {
                return Err(cells.error(row, format!("{} has no logarithm", numbers[row])));
            }
            numbers.iter_mut().for_each(|number| *number = number.ln());
        }
        Ok(Self::Number(numbers))
    }

    /// Reads labels. The levels are sorted, numbers by value, and each takes its commonest spelling.
    pub fn category(cells: Cells) -> Result<Self> {
        let texts = cells.texts()?;
        let mut spellings: IndexMap<String, Vec<&str>> = IndexMap::new();
        let by_count = texts
            .iter()
            .flatten()
            .counts()
            .into_iter()
            .sorted_by_key(|&(text, count)| (std::cmp::Reverse(count), text));
        by_count.for_each(|(text, _)| spellings.entry(level_key(text)).or_default().push(text));
        let row_of: HashMap<&str, usize> =
            texts.iter().zip(0..).filter_map(|(text, row)| Some(((*text)?, row))).collect();
        for (key, all) in &spellings {
            if let Some(other) = all
                .iter()
                .find(|other| as_number(key).is_some_and(|number| number.fract() != 0.0) && other.len() != all[0].len())
            {
                return Err(cells.error(
                    row_of[other],
                    format!("`{}` and `{other}` could be one level or two; spell them alike or clearly apart", all[0]),
                ));
            }
        }
        // The column as a whole settles its decimal mark.
        let numbers = cells.numbers().ok();
        let position = |key: &str, label: &str| {
            numbers.as_ref().map(|numbers| numbers[row_of[label]]).or(as_number(key)).unwrap_or(f64::INFINITY)
        };
        spellings.sort_by(|a, own, b, other| position(a, own[0]).total_cmp(&position(b, other[0])).then(a.cmp(b)));
        let codes: HashMap<&str, usize> =
            spellings.values().zip(0..).flat_map(|(all, code)| all.iter().map(move |&text| (text, code))).collect();
        Ok(Self::Category {
            levels: spellings.values().map(|all| all[0].to_owned()).collect(),
            codes: texts.iter().map(|text| text.map(|text| codes[text])).collect(),
        })
    }

    /// The number, or the level's place; NaN if it is missing.
    pub fn value(&self, row: usize) -> f64 {
        match self {
            Self::Number(values) => values[row],
            Self::Category { codes, .. } => codes[row].map_or(f64::NAN, |code| code as f64),
        }
    }

    /// The given rows as a column of a table.
    pub fn column(&self, rows: impl Iterator<Item = usize>) -> Column {
        match self {
            Self::Number(values) => Column::floats(rows.map(|row| values[row])),
            Self::Category { levels, codes } => {
                Column::texts(rows.map(|row| codes[row].map_or("", |code| &levels[code])))
            }
        }
    }

    /// The given rows, without the levels that they lack.
    pub fn take(&self, rows: &[usize]) -> Self {
        match self {
            Self::Number(values) => Self::Number(rows.iter().map(|&row| values[row]).collect()),
            Self::Category { levels, codes } => {
                let used = rows.iter().filter_map(|&row| codes[row]).unique().sorted().collect_vec();
                Self::Category {
                    levels: used.iter().map(|&code| levels[code].clone()).collect(),
                    codes: rows.iter().map(|&row| used.binary_search(&codes[row]?).ok()).collect(),
                }
            }
        }
    }

    /// Makes `level` the reference.
    pub(crate) fn relevel(&mut self, name: &str, level: &str) -> Result<()> {
        let Self::Category { levels, codes } = self else {
            bad_input!("`{name}` holds numbers, so it has no reference level; write factor({name}) in a formula");
        };
        let Some(first) = levels.iter().position(|known| level_key(known) == level_key(level)) else {
            bad_input!("`{name}` has no level `{level}`; {}", did_you_mean(level, levels.iter()));
        };
        levels[..=first].rotate_right(1);
        codes
            .iter_mut()
            .flatten()
            .for_each(|code| *code = if *code == first { 0 } else { *code + usize::from(*code < first) });
        Ok(())
    }
}

/// Reads each input, and applies the `COLUMN=LEVEL` choices of reference.
pub fn read_variables(table: &Table, inputs: &[Input], references: &[String]) -> Result<Vec<Variable>> {
    let mut variables = inputs.iter().map(|input| Variable::read(table, input)).collect::<Result<Vec<_>>>()?;
    for choice in references {
        let Some((name, level)) = choice.split_once('=') else { bad_input!("write --reference as COLUMN=LEVEL") };
        let header = table.column(name)?.name();
        let Some(place) =
            inputs.iter().position(|input| table.column(&input.column).is_ok_and(|cells| cells.name() == header))
        else {
            bad_input!(
                "--reference names `{name}`, which is not in the model; {}",
                did_you_mean(name, inputs.iter().map(Input::name))
            );
        };
        variables[place].relevel(name, level).map_err(|error| table.error(error))?;
    }
    Ok(variables)
}
