//! Results as tables of text, for the terminal and the page.

mod bench;
mod fit;
mod measure;
mod study;

pub use bench::{benchmark, ranking};
pub use fit::estimates;
pub(crate) use measure::{Measure, Scale, is_share, measures};
use simnuts_analysis::options::significant;
use simnuts_store::{Column, Frame};
pub(crate) use study::axes;
pub use study::{calibration_verdict, failures, performance, read_summary, timings, warnings};

/// A table that is ready to show.
#[derive(Clone, Debug, Default)]
pub struct TextTable {
    /// What it shows.
    pub title: String,
    /// The columns' names.
    pub header: Vec<String>,
    /// How many leading columns hold labels and not numbers.
    pub labels: usize,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

impl TextTable {
    /// A table with no rows yet.
    pub fn new(title: impl Into<String>, header: impl IntoIterator<Item = impl Into<String>>, labels: usize) -> Self {
        Self { title: title.into(), header: header.into_iter().map(Into::into).collect(), labels, rows: Vec::new() }
    }

    fn without_empty_columns(mut self) -> Self {
        for k in (self.labels..self.header.len()).rev() {
            if self.rows.iter().all(|row| row[k].is_empty()) {
                self.header.remove(k);
                self.rows.iter_mut().for_each(|row| drop(row.remove(k)));
            }
        }
        self
    }
}

/// Text to the left, and numbers to the right with the decimals that `spell` chooses for a column's name.
pub fn plain(title: &str, frame: &Frame, spell: impl Fn(&str, f64) -> String) -> TextTable {
    let labels = frame.columns.values().take_while(|own| !matches!(own, Column::Float(_))).count();
    let cell = |(name, column): (&String, &Column), row: usize| match column {
        Column::Float(values) if !values[row].is_nan() => spell(name, values[row]),
        _ => column.text(row).into(),
    };
    let rows = (0..frame.rows()).map(|row| frame.columns.iter().map(|own| cell(own, row)).collect()).collect();
    TextTable { rows, ..TextTable::new(title, frame.columns.keys(), labels) }
}

/// The probability of each hypothesis. No number of draws can show that one is 0 or 1.
pub fn hypotheses(frame: &Frame) -> TextTable {
    plain("Hypotheses", frame, |name, value| match value {
        0.0 => "in no draw".into(),
        1.0 => "in every draw".into(),
        _ if name == "mcse" => short(value, 1),
        0.5.. => short(value, (2.0 - (1.0 - value).log10()) as usize + 1),
        _ => short(value, 3),
    })
}

/// What `solve` has found.
pub fn solution(frame: &Frame) -> TextTable {
    let mut frame = frame.clone();
    frame.columns.shift_remove("paragraph");
    plain("Solution", &frame, |name, value| {
        short(
            value,
            match name {
                "mcse" => 2,
                "achieved" => 3,
                _ => 9,
            },
        )
    })
}

/// A number to so many significant digits, without trailing zeros.
pub fn short(value: f64, digits: usize) -> String {
    let rounded = significant(value, digits);
    match rounded.abs() {
        _ if value.is_nan() => String::new(),
        0.0 => "0".into(),
        1e-5..1e7 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// A number that rounds to zero has no sign.
fn with_decimals(value: f64, decimals: usize) -> String {
    let text = format!("{value:.decimals$}");
    if text.parse() == Ok(0.0) { text.trim_start_matches('-').into() } else { text }
}

/// A number with as many decimals as give its `error` two significant digits.
fn to_precision_of(value: f64, error: f64) -> String {
    match 1.0 - error.log10().floor() {
        _ if value.is_nan() => String::new(),
        decimals @ -5.0..=8.0 => with_decimals(value, decimals.max(0.0) as usize),
        _ => short(value, 4),
    }
}

/// A span of time in the unit that suits it. It is empty if none was measured.
pub fn duration(seconds: f64) -> String {
    let units = [(3600.0, "h"), (60.0, "min"), (1.0, "s"), (1e-3, "ms")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= 1.5 * size).unwrap_or((1e-6, "µs"));
    if seconds > 0.0 { format!("{} {unit}", short(seconds / size, 3)) } else { String::new() }
}

/// An estimate, then the ends of its interval if it has one, to the digits that the interval's length warrants.
pub(crate) fn with_interval([estimate, low, high]: [f64; 3]) -> String {
    let [estimate, from, to] = [estimate, low, high].map(|own| to_precision_of(own, (high - low) / 4.0));
    if low.is_nan() { estimate } else { format!("{estimate} ({from}, {to})") }
}
