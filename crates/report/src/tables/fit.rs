//! The estimates of one data set.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::Frame;

use super::{TextTable, short, to_precision_of};
use crate::{columns, groups};

/// One method's estimates in full, or several methods side by side.
pub fn estimates(frame: &Frame) -> Result<TextTable> {
    let [parameter, estimate, std_error, low, high] =
        columns(frame, ["parameter", "estimate", "std_error", "conf_low", "conf_high"])?;
    let [status, algorithm, rhat, bulk, tail] =
        columns(frame, ["status", "algorithm", "rhat", "ess_bulk", "ess_tail"])?;
    let (methods, parameters) =
        (groups(frame, "method", 0..frame.rows())?, groups(frame, "parameter", 0..frame.rows())?);
    let ordered = frame
        .note("parameters")
        .lines()
        .chain(parameters.keys().map(String::as_str))
        .unique()
        .filter_map(|name| parameters.get(name));
    let number = |value: f64, row: usize| to_precision_of(value, std_error.number(row));
    let label = |(method, rows): (&String, &Vec<usize>)| match &*status.text(rows[0]) {
        "ok" => method.clone(),
        "failed" => format!("{method} (FAILED)"),
        _ => format!("{method} (NOT CONVERGED)"),
    };
    let level = format!("{}%", short(100.0 * frame.note("level").parse().unwrap_or(0.95), 4));

    if methods.len() > 1 {
        let methods = frame.note("methods").lines().filter_map(|name| methods.get_key_value(name)).collect_vec();
        let header = std::iter::once("parameter".into()).chain(methods.iter().copied().map(label));
        let mut table = TextTable::new(format!("Estimates with {level} intervals"), header, 1);
        for rows in ordered {
            let cell = |(_, own): &(&String, &Vec<usize>)| match rows.iter().find(|row| own.contains(row)) {
                None => String::new(),
                Some(&row) if low.number(row).is_nan() => short(estimate.number(row), 3),
                Some(&row) => format!(
                    "{} ({}, {})",
                    number(estimate.number(row), row),
                    number(low.number(row), row),
                    number(high.number(row), row)
                ),
            };
            table.rows.push(std::iter::once(parameter.text(rows[0]).into()).chain(methods.iter().map(cell)).collect());
        }
        return Ok(table);
    }

    let title = methods
        .iter()
        .map(label)
        .chain(Some(algorithm.text(0).into()).filter(|text: &String| !text.is_empty()))
        .join(": ");
    let header = [
        "parameter",
        "estimate",
        "std error",
        &format!("{level} low"),
        "high",
        "odds ratio",
        "R-hat",
        "bulk ESS",
        "tail ESS",
    ];
    let mut table = TextTable::new(title, header, 1);
    for &row in ordered.flatten() {
        let [odds, odds_low, odds_high] = [estimate, low, high].map(|column| short(column.number(row).exp(), 3));
        let is_log_odds = frame.note("log_odds").lines().any(|name| name == parameter.text(row));
        let rounded =
            |value: f64, decimals: usize| if value.is_nan() { String::new() } else { format!("{value:.decimals$}") };
        let mut cells = vec![parameter.text(row).into()];
        cells.extend([estimate, std_error, low, high].map(|column| number(column.number(row), row)));
        cells.push(if is_log_odds { format!("{odds} ({odds_low}, {odds_high})") } else { String::new() });
        cells.extend([rounded(rhat.number(row), 3), rounded(bulk.number(row), 0), rounded(tail.number(row), 0)]);
        table.rows.push(cells);
    }
    Ok(table.without_empty_columns())
}
