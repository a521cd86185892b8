//! The one reader of users' files.
//!
//! What a file says about a cell is believed: Parquet's types and factors, and a workbook's numbers,
//! dates and errors. Only text is guessed, and only when a model asks for its column.

mod arrow_note;
mod cells;
mod delimited;
mod header;
mod numbers;
mod parquet;
mod rows;
mod text;
mod values;
mod workbook;

use std::{fmt::Display, fs::File, hash::Hash, path::PathBuf};

use anyhow::{Result, ensure};
pub use cells::{Cells, Kind};
pub use header::is_same_name;
use header::without_unit;
pub use numbers::parse_number;
pub use values::Order;
use values::{Cell, Values};

use crate::{Column, Frame, InputError, Labels, bad_input, did_you_mean, require};

const MAX_BYTES: u64 = 2 << 30;
const MAX_ROWS: usize = 10_000_000;
const MAX_COLUMNS: usize = 5_000;
const MAX_CELLS: usize = 200_000_000;
const NO_HEADER: &str = "it is empty";

/// Where a table comes from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// A CSV, TSV, xlsx or Parquet file.
    pub path: PathBuf,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
}

/// Named columns of numbers, dates, factors or text, with each row's place in its file.
#[derive(Debug)]
pub struct Table {
    file: String,
    sheet: Option<String>,
    names: Vec<String>,
    /// From a row of units, if there is one.
    units: Vec<String>,
    columns: Vec<Values>,
    /// Each row's number as the user's editor shows it.
    row_numbers: Vec<u32>,
    /// `None` for a format that stores numbers as numbers.
    separator: Option<u8>,
    remarks: Vec<String>,
}

fn check_size(rows: usize, columns: usize) -> Result<()> {
    ensure!(columns <= MAX_COLUMNS, "it has {columns} columns, and the limit is {MAX_COLUMNS}");
    ensure!(rows <= MAX_ROWS, "it has more rows than the limit of {MAX_ROWS}");
    ensure!(rows * columns <= MAX_CELLS, "it has more cells than the limit of {MAX_CELLS}");
    Ok(())
}

impl Source {
    fn read(&self, expected: &[&str]) -> Result<Table> {
        ensure!(!self.path.is_dir(), "it is a folder; if it holds the parts of a Parquet table, save them as one file");
        let file = File::open(&self.path)?;
        ensure!(file.metadata()?.len() <= MAX_BYTES, "it is larger than the limit of {} GiB", MAX_BYTES >> 30);
        let extension = self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let table = match &*extension {
            "parquet" | "pq" => parquet::read(file),
            "xlsx" | "xlsm" => workbook::read(file, self.sheet.as_deref(), expected),
            "gz" => delimited::read(flate2::read::MultiGzDecoder::new(file), expected),
            _ => delimited::read(file, expected),
        }?;
        ensure!(table.rows() > 0, "it has a header but no rows");
        Ok(table)
    }
}

impl Table {
    /// Reads a file. The `expected` column names help to find the header below a title.
    pub fn read(source: &Source, expected: &[&str]) -> Result<Self> {
        let path = source.path.display();
        // Whatever stops the reading, from a missing file to a damaged one, is the user's to fix.
        let table = source.read(expected).map_err(|error| InputError(format!("{path}: {error:#}")))?;
        let file = table.sheet.as_ref().map_or_else(|| path.to_string(), |sheet| format!("{path}, sheet `{sheet}`"));
        Ok(Self { file, ..table })
    }

    /// A table that was made in memory. Its text is labels, and `name` stands for a file in messages.
    pub fn from_frame(name: &str, frame: Frame) -> Self {
        let row_numbers = (1..=frame.rows() as u32).collect();
        let values = |column: Column| match column {
            Column::Float(numbers) => Values::Quantities(Cell::Number, numbers),
            Column::Int(numbers) => Values::Quantities(
                Cell::Number,
                numbers.into_iter().map(|own| own.map_or(f64::NAN, f64::from)).collect(),
            ),
            Column::Text(Labels { levels, codes, order }) => Values::Factor {
                levels: levels.into_iter().collect(),
                codes: codes.into_iter().map(|code| code.map(|code| code as u32)).collect(),
                order,
            },
        };
        let (names, columns) = frame.columns.into_iter().map(|(name, column)| (name, values(column))).unzip();
        Self { file: name.into(), ..Self::new(names, columns, row_numbers) }
    }

    fn new(names: Vec<String>, columns: Vec<Values>, row_numbers: Vec<u32>) -> Self {
        let (file, units, remarks) = Default::default();
        Self { file, sheet: None, names, units, columns, row_numbers, separator: None, remarks }
    }

    /// The file's name, and its sheet, for messages.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// What the user should know about how the file was read.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    /// A hash of the names and the cells.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        (&self.names, &self.units).hash(&mut hasher);
        self.columns.iter().for_each(|column| column.hash(self.rows(), &mut hasher));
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
        let rules: [fn(&str, &str) -> bool; 3] =
            [|header, name| header == name, is_same_name, |header, name| is_same_name(without_unit(header), name)];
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
