//! The layout of `estimates.parquet`, and the columns that describe scenarios.

use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{Column, Frame, Labels};

use crate::{Outcome, config::Settings};

pub(crate) const NUMBER_COLUMNS: [&str; 7] =
    ["estimate", "std_error", "conf_low", "conf_high", "rhat", "ess_bulk", "ess_tail"];

/// Names that a grid axis cannot have.
pub(crate) const RESERVED_COLUMNS: [&str; 23] = [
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
    "subset",
    "measure",
    "value",
    "mcse",
    "n",
];

/// A row for each scenario: its number and its value on each axis.
pub(crate) fn scenarios(axes: &[String], settings: &[&Settings]) -> Frame {
    let mut frame = Frame::default().with("scenario", Column::counts(1..=settings.len()));
    for axis in axes {
        let values = settings.iter().map(|settings| settings.get(axis).unwrap_or(&Value::Null)).collect_vec();
        let small_integer = |value: &Value| i32::try_from(value.as_i64()?).ok();
        let all = |holds: &dyn Fn(&Value) -> bool| values.iter().all(|value| value.is_null() || holds(value));
        let column = if all(&|value| small_integer(value).is_some()) {
            Column::Int(values.iter().map(|value| small_integer(value)).collect())
        } else if all(&Value::is_number) {
            Column::floats(values.iter().map(|value| value.as_f64().unwrap_or(f64::NAN)))
        } else {
            Column::texts(values.iter().map(|value| describe(value)))
        };
        frame.columns.insert(axis.clone(), column);
    }
    frame
}

/// A setting as a person would write it.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(values) => format!("[{}]", values.iter().map(describe).join(", ")),
        Value::Object(table) => {
            format!("{{{}}}", table.iter().map(|(key, value)| format!("{key} = {}", describe(value))).join(", "))
        }
        other => other.to_string(),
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
    numbers: [Vec<f64>; 7],
    status: Labels,
    message: Labels,
    algorithm: Labels,
    seconds: Vec<f64>,
    lost: Vec<Option<i32>>,
    rank: Vec<Option<i32>>,
}

/// A method's parameters in sorted order, each with its place in an [`Outcome`] and its label's code.
pub(crate) type Order = Vec<(usize, i32)>;

impl EstimateRows {
    pub(crate) fn order(&mut self, parameters: &[String]) -> Order {
        let sorted = parameters.iter().enumerate().sorted_by_key(|&(_, name)| name);
        sorted.map(|(index, name)| (index, self.parameter.code(name))).collect()
    }

    pub(crate) fn push(&mut self, scenario: usize, replicate: u32, method: &str, order: &Order, outcome: &Outcome) {
        let count = order.len();
        self.scenario.extend(std::iter::repeat_n(scenario, count));
        self.replicate.extend(std::iter::repeat_n(Some(replicate as i32), count));
        self.seconds.extend(std::iter::repeat_n(outcome.seconds, count));
        self.method.repeat(Some(method), count);
        self.status.repeat(Some(outcome.status.name()), count);
        self.message.repeat(Some(&*outcome.message).filter(|text| !text.is_empty()), count);
        self.algorithm.repeat(Some(&*outcome.algorithm).filter(|text| !text.is_empty()), count);
        for &(index, code) in order {
            let (row, e) = (&outcome.rows[index], &outcome.rows[index].estimate);
            self.parameter.push_code(code);
            self.truth.push(row.truth);
            let numbers = [e.estimate, e.std_error, e.conf_low, e.conf_high, e.rhat, e.ess_bulk, e.ess_tail];
            self.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
            self.lost.push(e.lost.map(|lost| lost as i32));
            self.rank.push(row.rank.map(i32::from));
        }
    }

    pub(crate) fn rows(&self) -> usize {
        self.scenario.len()
    }

    /// The table of one data set, from each method's name, parameters and outcome.
    pub fn single<'a>(fits: impl IntoIterator<Item = (&'a str, &'a [String], &'a Outcome)>) -> Frame {
        let mut rows = Self::default();
        for (method, parameters, outcome) in fits.into_iter().sorted_by_key(|fit| fit.0) {
            let order = rows.order(parameters);
            rows.push(0, 1, method, &order, outcome);
        }
        let mut frame = rows.finish(&Frame::default(), false);
        frame.columns.shift_remove("replicate");
        frame
    }

    pub(crate) fn finish(self, scenarios: &Frame, with_ranks: bool) -> Frame {
        let mut frame = scenarios.take(self.scenario.into_iter());
        frame.columns.shift_insert(frame.columns.len().min(1), "replicate".into(), Column::Int(self.replicate));
        let mut numbers = NUMBER_COLUMNS.map(String::from).into_iter().zip(self.numbers.map(Column::Float));
        frame = frame
            .with("method", Column::Text(self.method))
            .with("parameter", Column::Text(self.parameter))
            .with("truth", Column::Float(self.truth));
        frame.columns.extend(numbers.by_ref().take(4));
        frame = frame.with("status", Column::Text(self.status)).with("message", Column::Text(self.message));
        frame.columns.extend(numbers);
        frame = frame
            .with("seconds", Column::Float(self.seconds))
            .with("algorithm", Column::Text(self.algorithm))
            .with("lost", Column::Int(self.lost));
        if with_ranks { frame.with("rank", Column::Int(self.rank)) } else { frame }
    }
}
