//! Typed columns of results.

use std::{borrow::Cow, io::Write};

use anyhow::{Context, Result};
use indexmap::{IndexMap, IndexSet};

use crate::Order;

/// A column of text in which few values repeat many times.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    pub(crate) levels: IndexSet<String>,
    pub(crate) codes: Vec<Option<i32>>,
    pub(crate) order: Order,
}

impl Labels {
    /// From levels, and each row's place among them.
    pub fn factor<'a>(
        levels: impl IntoIterator<Item = &'a str>,
        places: impl Iterator<Item = Option<usize>>,
        order: Order,
    ) -> Self {
        let mut labels = Self { order, ..Self::default() };
        let codes: Vec<i32> = levels.into_iter().map(|level| labels.code(level)).collect();
        Self { codes: places.map(|place| codes.get(place?).copied()).collect(), ..labels }
    }

    /// Appends `label` a number of times.
    pub fn repeat(&mut self, label: Option<&str>, count: usize) {
        // Comparing with the row above is quicker than hashing.
        let above = self.codes.last().copied().flatten().filter(|&code| label == Some(&self.levels[code as usize]));
        let code = above.or_else(|| label.map(|label| self.code(label)));
        self.codes.extend(std::iter::repeat_n(code, count));
    }

    /// The code of `label`, for [`Labels::push_code`].
    pub fn code(&mut self, label: &str) -> i32 {
        self.levels.get_index_of(label).unwrap_or_else(|| self.levels.insert_full(label.into()).0) as i32
    }

    /// Appends a label by its code, which saves looking it up for every row.
    pub fn push_code(&mut self, code: i32) {
        self.codes.push(Some(code));
    }

    /// The text in one row; empty if it is missing.
    pub fn get(&self, row: usize) -> &str {
        self.codes[row].map_or("", |code| &self.levels[code as usize])
    }

    /// The distinct labels, in order of appearance.
    pub fn levels(&self) -> impl Iterator<Item = &str> {
        self.levels.iter().map(String::as_str)
    }
}

/// A column of a [`Frame`].
#[derive(Clone, Debug)]
pub enum Column {
    /// Numbers. NaN is stored as null.
    Float(Vec<f64>),
    /// Whole numbers.
    Int(Vec<Option<i32>>),
    /// Text.
    Text(Labels),
}

impl Column {
    /// A column of numbers.
    pub fn floats(values: impl IntoIterator<Item = f64>) -> Self {
        Self::Float(values.into_iter().collect())
    }

    /// A column of counts or indices.
    pub fn counts(values: impl IntoIterator<Item = usize>) -> Self {
        Self::Int(values.into_iter().map(|value| value.try_into().ok()).collect())
    }

    /// A column of text. Empty text is stored as null.
    pub fn texts<S: AsRef<str>>(values: impl IntoIterator<Item = S>) -> Self {
        let mut labels = Labels::default();
        for value in values {
            labels.repeat(Some(value.as_ref()).filter(|text| !text.is_empty()), 1);
        }
        Self::Text(labels)
    }

    /// The number of cells.
    pub fn rows(&self) -> usize {
        match self {
            Self::Float(values) => values.len(),
            Self::Int(values) => values.len(),
            Self::Text(labels) => labels.codes.len(),
        }
    }

    /// One cell as a number; NaN if it is missing or text.
    pub fn number(&self, row: usize) -> f64 {
        match self {
            Self::Float(values) => values[row],
            Self::Int(values) => values[row].map_or(f64::NAN, f64::from),
            Self::Text(_) => f64::NAN,
        }
    }

    /// One cell as text; empty if it is missing.
    pub fn text(&self, row: usize) -> Cow<'_, str> {
        match self {
            Self::Text(labels) => labels.get(row).into(),
            _ if self.number(row).is_nan() => "".into(),
            _ => self.number(row).to_string().into(),
        }
    }

    /// The cells in `rows`, in that order.
    pub fn take(&self, rows: impl Iterator<Item = usize>) -> Self {
        match self {
            Self::Float(values) => Self::Float(rows.map(|row| values[row]).collect()),
            Self::Int(values) => Self::Int(rows.map(|row| values[row]).collect()),
            Self::Text(labels) => {
                let codes = rows.map(|row| labels.codes[row]).collect();
                Self::Text(Labels { levels: labels.levels.clone(), codes, order: labels.order })
            }
        }
    }
}

/// Named columns of one length, and notes about the whole.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The columns, in order.
    pub columns: IndexMap<String, Column>,
    /// Stored as the Parquet file's key-value metadata.
    pub notes: IndexMap<String, String>,
}

impl Frame {
    /// Adds a column.
    pub fn with(mut self, name: impl Into<String>, column: Column) -> Self {
        self.columns.insert(name.into(), column);
        self
    }

    /// Adds all the columns of `other`.
    pub fn beside(mut self, other: Self) -> Self {
        self.columns.extend(other.columns);
        self
    }

    /// Adds a note.
    pub fn noting(mut self, key: &str, note: impl ToString) -> Self {
        self.notes.insert(key.into(), note.to_string());
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.columns.first().map_or(0, |(_, column)| column.rows())
    }

    /// A column that must exist.
    pub fn column(&self, name: &str) -> Result<&Column> {
        self.columns.get(name).with_context(|| format!("the table has no column `{name}`"))
    }

    /// A note; empty if there is none.
    pub fn note(&self, key: &str) -> &str {
        self.notes.get(key).map_or("", String::as_str)
    }

    /// The given rows of every column.
    pub fn take(&self, rows: impl Iterator<Item = usize> + Clone) -> Self {
        let columns = self.columns.iter().map(|(name, column)| (name.clone(), column.take(rows.clone())));
        Self { columns: columns.collect(), notes: self.notes.clone() }
    }

    /// Appends the rows of `other`, which has the same columns unless this frame is empty.
    pub fn append(&mut self, other: Self) -> Result<()> {
        if self.columns.is_empty() {
            *self = other;
            return Ok(());
        }
        anyhow::ensure!(self.columns.keys().eq(other.columns.keys()), "the tables have different columns");
        for ((name, column), (_, more)) in self.columns.iter_mut().zip(other.columns) {
            match (column, more) {
                (Column::Float(values), Column::Float(more)) => values.extend(more),
                (Column::Int(values), Column::Int(more)) => values.extend(more),
                (Column::Float(values), more @ Column::Int(_)) => {
                    values.extend((0..more.rows()).map(|row| more.number(row)))
                }
                (whole @ Column::Int(_), Column::Float(more)) => {
                    *whole = Column::floats((0..whole.rows()).map(|row| whole.number(row)).chain(more));
                }
                (Column::Text(labels), Column::Text(more)) => {
                    let codes: Vec<i32> = more.levels().map(|level| labels.code(level)).collect();
                    labels.codes.extend(more.codes.iter().map(|code| code.map(|code| codes[code as usize])));
                }
                _ => anyhow::bail!("the column `{name}` has two types"),
            }
        }
        Ok(())
    }

    /// Writes the rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe.
    pub fn write_csv_rows(&self, out: impl Write, with_header: bool) -> Result<()> {
        fn inert(text: Cow<str>) -> Cow<str> {
            if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
        }
        let mut writer = csv::Writer::from_writer(out);
        if with_header {
            writer.write_record(self.columns.keys().map(|name| inert(name.into()).into_owned()))?;
        }
        for row in 0..self.rows() {
            for column in self.columns.values() {
                let text = column.text(row);
                writer.write_field(&*if matches!(column, Column::Text(_)) { inert(text) } else { text })?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        Ok(writer.flush()?)
    }
}
