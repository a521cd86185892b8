//! The one reader of users' files.

mod cells;
mod formats;
mod header;
mod numbers;

use std::{fmt::Display, hash::Hash, path::PathBuf};

use anyhow::Result;
pub use cells::Cells;
use header::{simplified, without_unit};
pub use numbers::parse_number;

use crate::{InputError, bad_input, did_you_mean, require};

const MAX_BYTES: u64 = 2 << 30;
const MAX_ROWS: usize = 10_000_000;
const MAX_COLUMNS: usize = 5_000;
const MAX_CELLS: usize = 200_000_000;

/// Where a table comes from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// A CSV, TSV, xlsx or Parquet file.
    pub path: PathBuf,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
}

/// A user's table, as text.
#[derive(Debug)]
pub struct Table {
    file: String,
    names: Vec<String>,
    columns: Vec<TextColumn>,
    /// Each row's number as the user's editor shows it.
    row_numbers: Vec<u32>,
    /// `None` for a format that stores numbers as numbers.
    separator: Option<u8>,
}

#[derive(Clone, Debug, Default)]
struct TextColumn {
    text: String,
    ends: Vec<usize>,
}

impl Table {
    /// Reads a file. The `expected` column names help to find the header below a title.
    pub fn read(source: &Source, expected: &[&str]) -> Result<Self> {
        // Whatever stops the reading, from a missing file to a damaged one, is the user's to fix.
        formats::read(source, expected)
            .map_err(|error| InputError(format!("{}: {error:#}", source.path.display())).into())
    }

    fn new(source: &Source, names: Vec<String>, separator: Option<u8>) -> Result<Self> {
        require!(names.len() <= MAX_COLUMNS, "it has {} columns, and the limit is {MAX_COLUMNS}", names.len());
        let columns = vec![TextColumn::default(); names.len()];
        Ok(Self { file: source.path.display().to_string(), names, columns, row_numbers: Vec::new(), separator })
    }

    fn check_size(&self, rows: usize) -> Result<()> {
        require!(rows <= MAX_ROWS, "it has more rows than the limit of {MAX_ROWS}");
        require!(rows * self.names.len() <= MAX_CELLS, "it has more cells than the limit of {MAX_CELLS}");
        Ok(())
    }

    /// Adds a row, unless it is empty or repeats the header. Cells left off its end are missing.
    fn push_row(&mut self, number: usize, cells: &[&str]) -> Result<()> {
        let Some(last) = cells.iter().rposition(|cell| !cell.is_empty()) else { return Ok(()) };
        require!(
            last < self.names.len(),
            "row {number} has {} cells but the header has {}; is a separator, such as a decimal comma, not in quotes?",
            last + 1,
            self.names.len()
        );
        if cells.iter().zip(&self.names).all(|(cell, name)| cell == name) {
            return Ok(());
        }
        require!(
            self.separator != Some(b' ') || cells.len() == self.names.len(),
            "row {number} has too few cells, and with spaces between them it is not clear which is missing; write NA"
        );
        self.check_size(self.rows() + 1)?;
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.text.push_str(cells.get(index).unwrap_or(&""));
            column.ends.push(column.text.len());
        }
        self.row_numbers.push(number as u32);
        Ok(())
    }

    /// The file's name, for messages.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// A hash of the names and the cells.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        self.names
            .iter()
            .zip(&self.columns)
            .for_each(|(name, column)| (name, &column.text, &column.ends).hash(&mut hasher));
        hasher.digest()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.row_numbers.len()
    }

    /// Every column.
    pub fn columns(&self) -> impl Iterator<Item = Cells<'_>> {
        (0..self.names.len()).map(|index| Cells::new(self, index))
    }

    /// The column called `name`, if there is one. An exact match comes first, then one that
    /// differs in case, spacing or punctuation, then one that adds a unit in brackets.
    pub fn find(&self, name: &str) -> Result<Option<Cells<'_>>> {
        require!(!name.trim().is_empty(), "a column's name is empty; is there a comma too many?");
        let rules: [fn(&str, &str) -> bool; 3] = [
            |header, name| header == name,
            |header, name| simplified(header) == simplified(name),
            |header, name| simplified(without_unit(header)) == simplified(name),
        ];
        for is_match in rules {
            let mut matches = self.columns().filter(|column| is_match(column.name(), name.trim()));
            match (matches.next(), matches.next()) {
                (Some(first), Some(second)) => {
                    bad_input!(
                        "{}: two columns could be `{name}`: `{}` and `{}`",
                        self.file,
                        first.name(),
                        second.name()
                    )
                }
                (Some(only), None) => return Ok(Some(only)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// The column called `name`.
    pub fn column(&self, name: &str) -> Result<Cells<'_>> {
        match self.find(name)? {
            Some(column) => Ok(column),
            None => bad_input!("{}: there is no column `{name}`; {}", self.file, did_you_mean(name, &self.names)),
        }
    }

    /// The number under which the user sees `row`.
    pub fn row_number(&self, row: usize) -> u32 {
        self.row_numbers[row]
    }

    /// A complaint about the table as a whole.
    pub fn error(&self, cause: impl Display) -> anyhow::Error {
        InputError(format!("{}: {cause}", self.file)).into()
    }
}
