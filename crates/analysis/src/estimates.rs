//! The layout of `estimates.parquet`.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_store::{Column, Frame, Labels};

use crate::{Estimate, Outcome};

/// The columns that hold an [`Estimate`].
pub const NUMBER_COLUMNS: [&str; 8] =
    ["estimate", "std_error", "conf_low", "conf_high", "rhat", "ess_bulk", "ess_tail", "p_value"];

/// The columns that always have these names.
pub const FIXED_COLUMNS: [&str; 18] = [
    "scenario",
    "replicate",
    "method",
    "parameter",
    "truth",
    "estimate",
    "std_error",
    "conf_low",
    "conf_high",
    "status",
    "message",
    "rhat",
    "ess_bulk",
    "ess_tail",
    "seconds",
    "algorithm",
    "lost",
    "rank",
];

/// A column's name, and then what else R and Python call it. Case and punctuation do not matter.
pub type Spellings = &'static [&'static str];
/// The parameter's name.
pub const PARAMETER: Spellings = &["parameter", "term"];
/// The standard error.
pub const STD_ERROR: Spellings = &["std_error", "se", "std_err", "standard_error"];
/// The lower end of the interval.
pub const CONF_LOW: Spellings = &["conf_low", "lower", "lcl", "ci_low", "ci_lower", "lower_ci", "lwr"];
/// The upper end.
pub const CONF_HIGH: Spellings = &["conf_high", "upper", "ucl", "ci_high", "ci_upper", "upper_ci", "upr"];
/// The p-value.
pub const P_VALUE: Spellings = &["p_value", "p_val", "Pr(>|t|)", "Pr(>|z|)"];

/// The columns of `summary.parquet` that are not axes.
pub const SUMMARY_COLUMNS: [&str; 9] =
    ["scenario", "method", "parameter", "subset", "measure", "truth", "value", "mcse", "n"];

/// The note that holds a table's [`Layout`], as JSON.
const LAYOUT: &str = "layout";
/// The fits that a measure may be over: a method's own that converged, or those of the data sets on which all did.
pub const SUBSETS: [&str; 2] = ["own", "common"];

/// Where a table has the columns whose names an axis may have taken. Any further column is an axis.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The column of each of `p_value`, `reason`, `attempts` and `warnings`.
    pub named: IndexMap<String, String>,
    /// The column of each extra number.
    pub extras: IndexMap<String, String>,
}

impl Layout {
    /// From a table's notes. A table of format 1 has none of these columns.
    pub fn of(table: &Frame) -> Self {
        serde_json::from_str(table.note(LAYOUT)).unwrap_or_default()
    }

    /// Whether a column is an axis.
    pub fn is_axis(&self, column: &str) -> bool {
        !FIXED_COLUMNS.contains(&column) && self.named.values().chain(self.extras.values()).all(|own| own != column)
    }
}

/// Collects rows of `estimates.parquet`.
#[derive(Default)]
pub struct EstimateRows {
    scenario: Vec<usize>,
    replicate: Vec<Option<i32>>,
    method: Labels,
    parameter: Labels,
    truth: Vec<f64>,
    numbers: [Vec<f64>; 8],
    /// Each extra number's name and values.
    extras: Vec<(String, Vec<f64>)>,
    status: Labels,
    message: Labels,
    reason: Labels,
    attempts: Labels,
    warnings: Labels,
    algorithm: Labels,
    seconds: Vec<f64>,
    lost: Vec<Option<i32>>,
    rank: Vec<Option<i32>>,
}

/// A method's parameters in sorted order, each with its place in an [`Outcome`] and its label's code.
pub type Order = Vec<(usize, i32)>;

impl EstimateRows {
    /// With a column for each of the `extras`.
    pub fn new(extras: impl IntoIterator<Item = String>) -> Self {
        Self { extras: extras.into_iter().map(|name| (name, Vec::new())).collect(), ..Self::default() }
    }

    /// How to [push](Self::push) the fits of a method with these parameters.
    pub fn order(&mut self, parameters: &[String]) -> Order {
        let sorted = parameters.iter().enumerate().sorted_by_key(|&(_, name)| name);
        sorted.map(|(index, name)| (index, self.parameter.code(name))).collect()
    }

    /// Adds a fit. `scenario` counts from 0.
    pub fn push(&mut self, scenario: usize, replicate: u32, method: &str, order: &Order, outcome: &Outcome) {
        let count = order.len();
        self.scenario.extend(std::iter::repeat_n(scenario, count));
        self.replicate.extend(std::iter::repeat_n(Some(replicate as i32), count));
        self.seconds.extend(std::iter::repeat_n(outcome.seconds, count));
        self.method.repeat(Some(method), count);
        self.status.repeat(Some(outcome.status.name()), count);
        let texts = [&outcome.message, &outcome.reason, &outcome.algorithm, &outcome.attempts, &outcome.warnings];
        for (column, text) in
            [&mut self.message, &mut self.reason, &mut self.algorithm, &mut self.attempts, &mut self.warnings]
                .into_iter()
                .zip(texts)
        {
            column.repeat(Some(&**text).filter(|text| !text.is_empty()), count);
        }
        for &(index, code) in order {
            let (row, e) = (&outcome.rows[index], &outcome.rows[index].estimate);
            self.parameter.push_code(code);
            self.truth.push(row.truth);
            self.numbers.iter_mut().zip(e.numbers()).for_each(|(column, number)| column.push(number));
            self.extras.iter_mut().for_each(|(name, column)| column.push(outcome.extra(name, index)));
            self.lost.push(e.lost.map(|lost| lost as i32));
            self.rank.push(row.rank.map(i32::from));
        }
    }

    /// The rows so far.
    pub fn rows(&self) -> usize {
        self.scenario.len()
    }

    /// Takes the rows so far as a table. `scenarios` has a row for each scenario: its number and its axes.
    pub fn finish(&mut self, scenarios: &Frame, with_ranks: bool) -> Frame {
        let own = std::mem::replace(self, Self::new(self.extras.iter().map(|extra| extra.0.clone())));
        let mut frame = scenarios.take(own.scenario.into_iter());
        frame.columns.shift_insert(frame.columns.len().min(1), "replicate".into(), Column::Int(own.replicate));
        let [estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail, p_value] =
            own.numbers.map(Column::Float);
        let columns = [
            ("method", Column::Text(own.method)),
            ("parameter", Column::Text(own.parameter)),
            ("truth", Column::Float(own.truth)),
            ("estimate", estimate),
            ("std_error", std_error),
            ("conf_low", conf_low),
            ("conf_high", conf_high),
            ("status", Column::Text(own.status)),
            ("message", Column::Text(own.message)),
            ("rhat", rhat),
            ("ess_bulk", ess_bulk),
            ("ess_tail", ess_tail),
            ("seconds", Column::Float(own.seconds)),
            ("algorithm", Column::Text(own.algorithm)),
            ("lost", Column::Int(own.lost)),
        ];
        frame.columns.extend(columns.map(|(name, column)| (name.into(), column)));
        frame.columns.extend(with_ranks.then(|| ("rank".into(), Column::Int(own.rank))));

        // An axis keeps its name, so any of these that it shares gives way.
        let yielding = [
            ("p_value", p_value),
            ("reason", Column::Text(own.reason)),
            ("attempts", Column::Text(own.attempts)),
            ("warnings", Column::Text(own.warnings)),
        ];
        let mut layout = Layout::default();
        for (name, column) in yielding {
            layout.named.insert(name.into(), insert_yielding(&mut frame, name, column));
        }
        for (name, values) in own.extras {
            let column = insert_yielding(&mut frame, &name, Column::Float(values));
            layout.extras.insert(name, column);
        }
        frame.noting(LAYOUT, serde_json::to_string(&layout).expect("plain values have a JSON form"))
    }
}

/// Adds a column under the first free name of `name`, `fit_name` and so on, which it returns.
fn insert_yielding(frame: &mut Frame, name: &str, column: Column) -> String {
    let mut name = name.to_owned();
    while frame.columns.contains_key(&name) || FIXED_COLUMNS.contains(&&*name) {
        name.insert_str(0, "fit_");
    }
    frame.columns.insert(name.clone(), column);
    name
}

impl Estimate {
    /// From the values of [`NUMBER_COLUMNS`].
    pub fn from_numbers(
        [estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail, p_value]: [f64; 8],
    ) -> Self {
        Self { estimate, std_error, conf_low, conf_high, p_value, rhat, ess_bulk, ess_tail, lost: None }
    }

    /// The values of [`NUMBER_COLUMNS`].
    pub fn numbers(&self) -> [f64; 8] {
        [
            self.estimate,
            self.std_error,
            self.conf_low,
            self.conf_high,
            self.rhat,
            self.ess_bulk,
            self.ess_tail,
            self.p_value,
        ]
    }
}
