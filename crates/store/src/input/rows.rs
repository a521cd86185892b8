//! Builds a table from the rows of a CSV file or a sheet.

use anyhow::Result;
use itertools::Itertools;

use super::{
    Table, check_size,
    numbers::looks_numeric,
    text::{is_missing, is_spreadsheet_error, looks_like_a_time},
    values::{Cell, Mixed, Values},
};

/// How many rows below a possible row of units show what the columns hold.
const ROWS_JUDGED: usize = 200;

pub(super) struct Rows {
    names: Vec<String>,
    columns: Vec<Mixed>,
    numbers: Vec<u32>,
}

fn is_blank(cell: &Cell) -> bool {
    matches!(cell, Cell::Missing | Cell::Text(""))
}

impl Rows {
    pub fn new(names: Vec<String>) -> Result<Self> {
        check_size(0, names.len())?;
        Ok(Self { columns: vec![Mixed::default(); names.len()], names, numbers: Vec::new() })
    }

    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// Whether a row is empty or repeats the header.
    pub fn skips(&self, cells: &[Cell]) -> bool {
        cells.iter().all(is_blank)
            || cells.iter().zip(&self.names).all(|(cell, name)| match *cell {
                Cell::Number(number) => number.to_string() == *name,
                cell => cell == Cell::Text(name) || is_blank(&cell) && name.is_empty(),
            })
    }

    /// Adds a row. Cells left off its end are missing, and those beyond the header are ignored.
    pub fn push(&mut self, number: usize, cells: &[Cell]) -> Result<()> {
        check_size(self.numbers.len() + 1, self.names.len())?;
        for (index, column) in self.columns.iter_mut().enumerate() {
            column.push(cells.get(index).copied().unwrap_or(Cell::Missing));
        }
        self.numbers.push(number as u32);
        Ok(())
    }

    pub fn finish(self) -> Table {
        let mut table = Table::new(self.names, self.columns.into_iter().map(Values::Mixed).collect(), self.numbers);
        if let Some(units) = units(&table) {
            table.remarks.push(format!("Row {} gives units, and was not read as data.", table.row_numbers.remove(0)));
            table.units = units;
            for column in &mut table.columns {
                if let Values::Mixed(cells) = column {
                    cells.remove_first();
                }
            }
        }
        table
    }
}

/// The first row, if it names units: words above the numbers, and no value that the rows below have.
fn units(table: &Table) -> Option<Vec<String>> {
    let is_quantity = |cell: Cell| match cell {
        Cell::Text(text) => looks_numeric(text) || looks_like_a_time(text),
        cell => cell != Cell::Missing,
    };
    // `10^9/L` and `1/min` are units, but `<5` and `12a` are mistyped values.
    let is_unit = |text: &str| {
        !is_spreadsheet_error(text)
            && (text.contains(['^', '/']) && text.contains(char::is_alphabetic)
                || !text.trim_start_matches(|c: char| !c.is_alphanumeric()).starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut names_a_unit = false;
    let unit = |column: &Values| {
        let Cell::Text(text) = column.get(0) else { return None };
        let mut below = (1..table.rows().min(ROWS_JUDGED)).map(|row| column.get(row));
        if is_missing(text) {
            return Some(String::new());
        }
        let is_above_numbers = below.clone().any(is_quantity);
        names_a_unit |= is_above_numbers;
        let could_be_an_id = !is_above_numbers && text.contains(|c: char| c.is_ascii_digit());
        (is_unit(text) && !could_be_an_id && !below.contains(&Cell::Text(text))).then(|| text.to_owned())
    };
    let units = table.columns.iter().take_while(|_| table.rows() > 1).map(unit).collect::<Option<Vec<_>>>()?;
    names_a_unit.then_some(units)
}
