//! One column of a user's table, read as numbers or as labels.

use std::{borrow::Cow, fmt::Display};

use anyhow::Result;

use super::{
    Table,
    numbers::{bracketed, looks_numeric, parse_infinity, proven_mark},
    parse_number,
    text::{is_missing, is_spreadsheet_error, looks_like_a_time, parse_time, spell_date},
    values::{Cell, Order, Values},
};
use crate::InputError;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Plain numbers.
    Numbers,
    /// Dates, with or without a time of day.
    Dates,
    /// Durations, or times of day.
    Durations,
    /// Labels.
    Labels,
}

impl Kind {
    /// The unit in which [`Cells::quantities`] gives it, unless that is the user's own.
    pub fn unit(self) -> Option<&'static str> {
        match self {
            Self::Dates => Some("days since 1970-01-01"),
            Self::Durations => Some("seconds"),
            Self::Numbers | Self::Labels => None,
        }
    }

    fn of(cell: Cell) -> Option<Self> {
        match cell {
            Cell::Missing => None,
            Cell::Number(_) => Some(Self::Numbers),
            Cell::Date(_) => Some(Self::Dates),
            Cell::Duration(_) => Some(Self::Durations),
            Cell::Text(text) if looks_numeric(text) => Some(Self::Numbers),
            Cell::Text(text) if looks_like_a_time(text) => parse_time(text).map_or(Some(Self::Dates), Self::of),
            Cell::Text(_) | Cell::Label(_) => Some(Self::Labels),
        }
    }

    fn singular(self) -> &'static str {
        match self {
            Self::Numbers => "a number",
            Self::Dates => "a date",
            Self::Durations => "a time",
            Self::Labels => "a label",
        }
    }
}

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

    /// The number of cells.
    pub fn rows(&self) -> usize {
        self.table.rows()
    }

    /// The name in the header.
    pub fn name(&self) -> &'a str {
        &self.table.names[self.index]
    }

    /// What a row of units under the header says; empty if there is none.
    pub fn unit(&self) -> &'a str {
        self.table.units.get(self.index).map_or("", String::as_str)
    }

    fn values(&self) -> &'a Values {
        &self.table.columns[self.index]
    }

    fn cell(&self, row: usize) -> Cell<'a> {
        match self.values().get(row) {
            Cell::Text(text) if is_missing(text) => Cell::Missing,
            cell => cell,
        }
    }

    /// One cell as it would be typed, unless it is missing.
    pub fn get(&self, row: usize) -> Option<Cow<'a, str>> {
        match self.cell(row) {
            Cell::Missing => None,
            Cell::Text(text) | Cell::Label(text) => Some(text.into()),
            Cell::Number(number) | Cell::Duration(number) => Some(number.to_string().into()),
            Cell::Date(days) => Some(spell_date(days).into()),
        }
    }

    /// The cells that are spelt out, with their rows.
    fn spelt(self) -> impl Iterator<Item = (usize, &'a str)> {
        let rows = if matches!(self.values(), Values::Quantities(..)) { 0 } else { self.table.rows() };
        (0..rows).filter_map(move |row| match self.cell(row) {
            Cell::Text(text) | Cell::Label(text) => Some((row, text)),
            _ => None,
        })
    }

    /// The number under which the user sees `row`.
    pub fn row_number(&self, row: usize) -> u32 {
        self.table.row_number(row)
    }

    /// Where the user finds one cell.
    pub fn place(&self, row: usize) -> String {
        let number = self.row_number(row);
        let address = self.table.sheet.as_ref().map(|_| format!(" (cell {}{number})", column_letters(self.index)));
        format!("row {number}, column `{}`{}", self.name(), address.unwrap_or_default())
    }

    /// A complaint about one cell.
    pub fn error(&self, row: usize, cause: impl Display) -> anyhow::Error {
        InputError(format!("{}, {}: {cause}", self.table.file(), self.place(row))).into()
    }

    fn complaint(&self, row: usize, cause: impl Display) -> anyhow::Error {
        let shown: String = self.get(row).unwrap_or_default().chars().take(40).collect();
        self.error(row, format!("`{shown}` {cause}"))
    }

    /// What the column holds. One number or date is enough to rule out labels, so that a typing
    /// error cannot turn a column into a category. Among those, the commonest kind decides.
    pub fn kind(&self) -> Kind {
        const JUDGED: usize = 101;
        let kinds = (0..self.table.rows()).filter_map(|row| Kind::of(self.cell(row)));
        let found: Vec<Kind> = kinds.filter(|&kind| kind != Kind::Labels).take(JUDGED).collect();
        let commonest = [Kind::Durations, Kind::Dates, Kind::Numbers]
            .into_iter()
            .max_by_key(|&kind| found.iter().filter(|&&own| own == kind).count());
        commonest.filter(|_| !found.is_empty()).unwrap_or(Kind::Labels)
    }

    /// The levels in the order in which the file stores them, if it stores the column as a factor.
    pub fn stored_levels(&self) -> Option<(&'a [String], Order)> {
        match self.values() {
            Values::Factor { levels, order, .. } if *order != Order::None => Some((levels, *order)),
            _ => None,
        }
    }

    /// Refuses a column, or a cell, that holds no value of any kind.
    fn check(&self) -> Result<()> {
        if let Values::Unusable(kind) = self.values() {
            let name = self.name();
            return Err(self
                .table
                .error(format!("the column `{name}` holds {kind}, and not numbers, labels or dates")));
        }
        for (row, text) in self.spelt() {
            if is_spreadsheet_error(text) {
                return Err(self.complaint(row, "is a spreadsheet's error; give a value or leave the cell empty"));
            } else if text.contains(char::REPLACEMENT_CHARACTER) {
                return Err(self.complaint(row, "is not UTF-8; save the file as CSV (UTF-8)"));
            }
        }
        Ok(())
    }

    /// The cells as labels.
    pub fn texts(&self) -> Result<Vec<Option<Cow<'a, str>>>> {
        self.check()?;
        // A spreadsheet makes a date of a label such as `1-2`.
        let is_time = |row: usize| matches!(self.cell(row), Cell::Date(_) | Cell::Duration(_));
        let (times, others): (Vec<_>, Vec<_>) =
            (0..self.table.rows()).filter(|&row| self.cell(row) != Cell::Missing).partition(|&row| is_time(row));
        if let Some(&row) = times.first().filter(|_| times.len() < others.len()) {
            return Err(self.complaint(row, "is stored as a date or a time, unlike the other cells"));
        }
        Ok((0..self.table.rows()).map(|row| self.get(row)).collect())
    }

    /// The cells as finite numbers, with NaN for a missing one.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        self.quantities(Kind::Numbers)
    }

    /// As [`Cells::numbers`], for a column of any kind but labels, in that kind's [unit](Kind::unit).
    pub fn quantities(&self, kind: Kind) -> Result<Vec<f64>> {
        let numbers = self.read(kind)?;
        match numbers.iter().position(|number| number.is_infinite()) {
            Some(row) => Err(self.complaint(row, "is not a number")),
            None => Ok(numbers),
        }
    }

    /// As [`Cells::numbers`], for the ends of intervals, which may be infinite.
    pub fn bounds(&self) -> Result<Vec<f64>> {
        self.read(Kind::Numbers)
    }

    fn read(&self, kind: Kind) -> Result<Vec<f64>> {
        self.check()?;
        let mark = if kind == Kind::Numbers { self.decimal_mark()? } else { '.' };
        // Brackets mean a minus sign only beside numbers without them. Standard errors are printed in them too.
        let present = || (0..self.table.rows()).map(|row| self.cell(row)).filter(|&cell| cell != Cell::Missing);
        let has_plain = present().any(|cell| !matches!(cell, Cell::Text(text) if bracketed(text).is_some()));
        let number = |text: &str| match bracketed(text).filter(|_| has_plain) {
            Some(inside) => parse_number(inside, mark).map(|number| -number),
            None => parse_number(text, mark).or_else(|| parse_infinity(text)),
        };
        let read = |row: usize| {
            let cell = match self.cell(row) {
                Cell::Label(text) if is_missing(text) => Cell::Missing,
                Cell::Text(text) | Cell::Label(text) => number(text)
                    .map(Cell::Number)
                    .or_else(|| parse_time(text))
                    .ok_or_else(|| self.complaint(row, why_unreadable(text, kind)))?,
                cell => cell,
            };
            match (cell, Kind::of(cell)) {
                (_, Some(own)) if own != kind => {
                    Err(self.complaint(row, format!("is {}, not {}", own.singular(), kind.singular())))
                }
                (Cell::Number(number) | Cell::Date(number) | Cell::Duration(number), _) => Ok(number),
                _ => Ok(f64::NAN),
            }
        };
        (0..self.table.rows()).map(read).collect()
    }

    fn proven_mark(self) -> Option<char> {
        self.spelt().find_map(|(_, text)| proven_mark(bracketed(text).unwrap_or(text)))
    }

    /// The mark that this column proves or else, for cells such as `1,234`, that the others agree on.
    fn decimal_mark(&self) -> Result<char> {
        if let Some(mark) = self.proven_mark() {
            return Ok(mark);
        }
        let has_two_readings =
            |text: &str| text.contains(['.', ',']) && parse_number(bracketed(text).unwrap_or(text), '.').is_some();
        let Some((row, text)) = self.spelt().find(|(_, text)| has_two_readings(text)) else { return Ok('.') };
        let proven: Vec<char> = self.table.columns().filter_map(Cells::proven_mark).collect();
        match (proven.contains(&'.'), proven.contains(&',')) {
            // Semicolons come with decimal commas, so there a point may well separate thousands.
            (_, false) if text.contains('.') && self.table.separator != Some(b';') => Ok('.'),
            _ if self.table.separator.is_none() && text.contains('.') => Ok('.'),
            (true, false) => Ok('.'),
            (false, true) if text.contains(',') => Ok(','),
            _ => Err(self.complaint(
                row,
                "could have a decimal mark or a thousands separator; \
                 save the file without thousands separators, with decimal points",
            )),
        }
    }
}

fn why_unreadable(text: &str, wanted: Kind) -> String {
    if text.starts_with(['<', '>', '≤', '≥']) {
        "is a limit, not a number; give a value or leave the cell empty".into()
    } else if looks_like_a_time(text) && wanted != Kind::Numbers {
        "is a date or a time that could be read in two ways; write it as 2024-05-31 or 08:30:00, \
         or use factor() if it is a label"
            .into()
    } else if bracketed(text).is_some_and(looks_numeric) {
        "is in brackets, which may or may not mean that it is negative; write it without them".into()
    } else if proven_mark(text).is_some() {
        "has a different decimal mark from the cells above it".into()
    } else {
        format!("is not {}", wanted.singular())
    }
}

/// A spreadsheet's name for a column: A to Z, then AA.
fn column_letters(index: usize) -> String {
    let before = if index < 26 { String::new() } else { column_letters(index / 26 - 1) };
    format!("{before}{}", char::from(b'A' + (index % 26) as u8))
}
