//! The columns that describe scenarios, and the way back from `estimates.parquet` to fits.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::{
    Row,
    estimates::{FIXED_COLUMNS, Layout, NUMBER_COLUMNS, SUMMARY_COLUMNS},
    options::{at_path, describe, number},
};
use simnuts_store::{Column, Frame, Labels};

use crate::{Estimate, Outcome, Status, config::Settings, format1};

/// A row for each scenario: its number and its value on each axis. An axis named as a column of the results, such as
/// `n`, becomes `setting_n`.
pub(crate) fn scenarios(axes: &[String], settings: &[&Settings]) -> Frame {
    let mut frame = Frame::default().with("scenario", Column::counts(1..=settings.len()));
    for axis in axes {
        let values = settings.iter().map(|settings| at_path(settings, axis).unwrap_or(&Value::Null)).collect_vec();
        let small_integer = |value: &Value| i32::try_from(value.as_i64()?).ok();
        let all = |holds: &dyn Fn(&Value) -> bool| values.iter().all(|value| value.is_null() || holds(value));
        let column = if all(&|value| small_integer(value).is_some()) {
            Column::Int(values.iter().map(|value| small_integer(value)).collect())
        } else if all(&|value| number(value).is_some()) {
            Column::floats(values.iter().map(|value| number(value).unwrap_or(f64::NAN)))
        } else {
            Column::texts(values.iter().map(|value| describe(value)))
        };
        let mut name = axis.clone();
        while FIXED_COLUMNS.contains(&&*name)
            || SUMMARY_COLUMNS.contains(&&*name)
            || name != *axis && axes.contains(&name)
        {
            name.insert_str(0, "setting_");
        }
        frame.columns.insert(name, column);
    }
    frame
}

/// A scenario's place, a replicate and a method.
type FitKey<'a> = (usize, u32, &'a str);

/// Reads fits back from rows of `estimates.parquet`.
pub(crate) struct TableRows<'a> {
    frame: &'a Frame,
    layout: &'a Layout,
    scenario: &'a Column,
    replicate: &'a Column,
    method: &'a Labels,
}

impl<'a> TableRows<'a> {
    pub fn new(frame: &'a Frame, layout: &'a Layout) -> Result<Self> {
        let Column::Text(method) = frame.column("method")? else { bail!("the column `method` is not text") };
        Ok(Self { frame, layout, scenario: frame.column("scenario")?, replicate: frame.column("replicate")?, method })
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
        let column = |name: &str| match self.layout.named.get(name) {
            Some(own) => self.frame.columns.get(own),
            None => self.frame.columns.get(name).filter(|_| FIXED_COLUMNS.contains(&name)),
        };
        let number = |name: &str, row: usize| column(name).map_or(f64::NAN, |column| column.number(row));
        let text = |name: &str| column(name).map(|column| column.text(rows.start).into_owned());
        let message = text("message").unwrap_or_default();
        let mut outcome = Outcome {
            status: text("status").and_then(|name| Status::from_name(&name)).context("a `status` is not known")?,
            reason: text("reason").unwrap_or_else(|| format1::reason(&message)),
            message,
            algorithm: text("algorithm").unwrap_or_default(),
            attempts: text("attempts").unwrap_or_default(),
            warnings: text("warnings").unwrap_or_default(),
            seconds: number("seconds", rows.start),
            ..Outcome::blank(parameters.iter().map(|_| f64::NAN))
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
            for (name, column) in &self.layout.extras {
                outcome.set_extra(name, place, self.frame.column(column)?.number(row));
            }
        }
        Ok(outcome)
    }
}
