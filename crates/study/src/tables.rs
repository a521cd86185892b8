//! The layout of `estimates.parquet`, and the columns that describe scenarios.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{Column, Frame, Labels};

use crate::{Estimate, Outcome, Status, config::Settings, outcome::Row};

pub(crate) const NUMBER_COLUMNS: [&str; 7] =
    ["estimate", "std_error", "conf_low", "conf_high", "rhat", "ess_bulk", "ess_tail"];

/// Names that a grid axis cannot have.
const RESERVED_COLUMNS: [&str; 23] = [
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

pub(crate) fn is_reserved(name: &str) -> bool {
    RESERVED_COLUMNS.contains(&name)
}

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
            self.numbers.iter_mut().zip(e.numbers()).for_each(|(column, number)| column.push(number));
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

/// A scenario's place, a replicate and a method.
type FitKey<'a> = (usize, u32, &'a str);

/// Reads fits back from rows of `estimates.parquet`.
pub(crate) struct TableRows<'a> {
    frame: &'a Frame,
    scenario: &'a Column,
    replicate: &'a Column,
    method: &'a Labels,
}

impl<'a> TableRows<'a> {
    pub fn new(frame: &'a Frame) -> Result<Self> {
        let Column::Text(method) = frame.column("method")? else { bail!("the column `method` is not text") };
        Ok(Self { frame, scenario: frame.column("scenario")?, replicate: frame.column("replicate")?, method })
    }

    /// Each fit and its rows.
    pub fn fits(&self) -> impl Iterator<Item = (FitKey<'a>, Range<usize>)> {
        let key = |row: usize| {
            (
                (self.scenario.number(row) as usize).wrapping_sub(1),
                self.replicate.number(row) as u32,
                self.method.get(row),
            )
        };
        let rows = (0..self.frame.rows()).map(move |row| (key(row), row..row + 1));
        rows.coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1.start..b.1.end)) } else { Err((a, b)) })
    }

    pub fn outcome(&self, rows: Range<usize>, parameters: &[String]) -> Result<Outcome> {
        let number =
            |name: &str, row: usize| self.frame.columns.get(name).map_or(f64::NAN, |column| column.number(row));
        let text = |name: &str| anyhow::Ok(self.frame.column(name)?.text(rows.start).into_owned());
        let mut outcome = Outcome {
            status: Status::from_name(&text("status")?).context("a `status` is not known")?,
            message: text("message")?,
            algorithm: text("algorithm")?,
            seconds: number("seconds", rows.start),
            rows: vec![Row::blank(f64::NAN); parameters.len()],
        };
        let names = self.frame.column("parameter")?;
        for row in rows {
            let place =
                parameters.iter().position(|name| *name == names.text(row)).context("a `parameter` is not known")?;
            let count = |name: &str| Some(number(name, row)).filter(|count| !count.is_nan());
            let estimate = Estimate::from_numbers(NUMBER_COLUMNS.map(|name| number(name, row)));
            outcome.rows[place] = Row {
                truth: number("truth", row),
                estimate: Estimate { lost: count("lost").map(|lost| lost as u32), ..estimate },
                rank: count("rank").map(|rank| rank as u8),
            };
        }
        Ok(outcome)
    }
}

impl Estimate {
    /// From the values of [`NUMBER_COLUMNS`].
    pub(crate) fn from_numbers([estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail]: [f64; 7]) -> Self {
        Self { estimate, std_error, conf_low, conf_high, rhat, ess_bulk, ess_tail, lost: None }
    }

    pub(crate) fn numbers(&self) -> [f64; 7] {
        [self.estimate, self.std_error, self.conf_low, self.conf_high, self.rhat, self.ess_bulk, self.ess_tail]
    }
}
