//! A column as a model sees it: numbers, or a category with levels.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Column, Labels, Order, bad_input, did_you_mean};

use crate::labels::{find_level, listed};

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

impl Variable {
    /// The number, or the level's place; NaN if it is missing.
    pub fn value(&self, row: usize) -> f64 {
        match self {
            Self::Number(values) => values[row],
            Self::Category { codes, .. } => codes[row].map_or(f64::NAN, |code| code as f64),
        }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Number(values) => values.len(),
            Self::Category { codes, .. } => codes.len(),
        }
    }

    /// The level or the number in a row that is not missing.
    pub fn label(&self, row: usize) -> String {
        match self {
            Self::Number(values) => values[row].to_string(),
            Self::Category { levels, .. } => levels[self.value(row) as usize].clone(),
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

    /// All rows as a column, in which levels keep their order.
    pub fn factor(&self) -> Column {
        match self {
            Self::Number(values) => Column::Float(values.clone()),
            Self::Category { levels, codes } => {
                Column::Text(Labels::factor(levels.iter().map(String::as_str), codes.iter().copied(), Order::Listed))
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
        let Some(first) = find_level(levels, level) else {
            bad_input!("`{name}` has no level `{level}`; {}", did_you_mean(level, levels.iter()));
        };
        levels[..=first].rotate_right(1);
        codes
            .iter_mut()
            .flatten()
            .for_each(|code| *code = if *code == first { 0 } else { *code + usize::from(*code < first) });
        Ok(())
    }

    /// For a category, a sentence that gives its levels.
    pub(crate) fn describe(&self, name: &str) -> Option<String> {
        let Self::Category { levels, .. } = self else { return None };
        let (reference, others) = levels.split_first()?;
        Some(format!("`{name}` is a category: the reference level is `{reference}`, beside {}.", listed(others)))
    }
}
