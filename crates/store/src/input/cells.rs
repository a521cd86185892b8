//! One column of a user's table, read as numbers or as text.

use std::fmt::Display;

use anyhow::Result;

use super::{Table, numbers::proven_mark, parse_number};
use crate::InputError;

const MISSING: [&str; 8] = ["", "NA", "N/A", "NaN", "null", ".", "#N/A", "<NA>"];

/// A column of a [`Table`].
#[derive(Clone, Copy, Debug)]
pub struct Cells<'a> {
    table: &'a Table,
    index: usize,
}

impl<'a> Cells<'a> {
    pub(super) fn new(table: &'a Table, index: usize) -> Self {
        Self { table, index }
    }

    /// The name in the header.
    pub fn name(&self) -> &'a str {
        &self.table.names[self.index]
    }

    /// One cell, unless it is missing.
    pub fn get(&self, row: usize) -> Option<&'a str> {
        let column = &self.table.columns[self.index];
        let text = &column.text[row.checked_sub(1).map_or(0, |above| column.ends[above])..column.ends[row]];
        (!MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing))).then_some(text)
    }

    fn present(self) -> impl Iterator<Item = (usize, &'a str)> {
        (0..self.table.rows()).filter_map(move |row| Some((row, self.get(row)?)))
    }

    /// A complaint about one cell.
    pub fn error(&self, row: usize, cause: impl Display) -> anyhow::Error {
        let (file, number) = (self.table.file(), self.table.row_number(row));
        InputError(format!("{file}, row {number}, column `{}`: {cause}", self.name())).into()
    }

    /// Whether any cell holds a number, perhaps with a sign of comparison or a unit. Such a column
    /// is read as numbers, so that a typing error cannot turn it into a category.
    pub fn looks_numeric(&self) -> bool {
        let is_number = |text: &str| parse_number(text, '.').or_else(|| parse_number(text, ',')).is_some();
        let decorated = |text: &str| is_number(text.trim_matches(|c: char| "%$€£'= ".contains(c)));
        self.present().any(|(_, text)| text.contains(|c: char| c.is_ascii_digit()) && decorated(text))
    }

    /// The cells as text.
    pub fn texts(&self) -> Result<Vec<Option<&'a str>>> {
        match self.present().find(|(_, text)| text.contains(char::REPLACEMENT_CHARACTER)) {
            Some((row, text)) => Err(self.error(row, format!("`{text}` is not UTF-8; save the file as CSV (UTF-8)"))),
            None => Ok((0..self.table.rows()).map(|row| self.get(row)).collect()),
        }
    }

    /// The cells as numbers, with NaN for a missing one.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        let mark = self.decimal_mark()?;
        let parse = |row: usize| {
            let Some(text) = self.get(row) else { return Ok(f64::NAN) };
            parse_number(text, mark).ok_or_else(|| {
                let shown: String = text.chars().take(40).collect();
                let cause = if text.starts_with(['<', '>', '≤', '≥']) {
                    "is a limit, not a number; give a value or leave the cell empty"
                } else if proven_mark(text).is_some() {
                    "has a different decimal mark from the cells above it"
                } else {
                    "is not a number"
                };
                self.error(row, format!("`{shown}` {cause}"))
            })
        };
        (0..self.table.rows()).map(parse).collect()
    }

    fn proven_mark(self) -> Option<char> {
        self.present().find_map(|(_, text)| proven_mark(text))
    }

    /// The mark that this column proves or else, for cells such as `1,234`, that the others agree on.
    fn decimal_mark(&self) -> Result<char> {
        if let Some(mark) = self.proven_mark() {
            return Ok(mark);
        }
        let has_two_readings = |text: &str| text.contains(['.', ',']) && parse_number(text, '.').is_some();
        let Some((row, text)) = self.present().find(|(_, text)| has_two_readings(text)) else { return Ok('.') };
        let proven: Vec<char> = self.table.columns().filter_map(Cells::proven_mark).collect();
        match (proven.contains(&'.'), proven.contains(&',')) {
            // Semicolons come with decimal commas, so there a point may well separate thousands.
 (_, false) if text.contains('.') && self.table.separator != Some(b';') => Ok('.'),
            _ if self.table.separator.is_none() && text.contains('.') => Ok('.'),
            (true, false) => Ok('.'),
            (false, true) if text.contains(',') => Ok(','),
            _ => Err(self.error(row, format!("`{text}` could have a decimal mark or a thousands separator; save the file without thousands separators, with decimal points"))),
        }
    }
}
