//! The estimates of one data set.

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::Figure;
use simnuts_store::{Column, Frame};

use super::{TextTable, short, to_precision_of};
use crate::{columns, groups};

/// A Stan program can have thousands of quantities.
const MOST_ROWS: usize = 300;

/// `value` as `spell` gives it with the fewest further digits that show which side of `null` it is on.
fn on_its_side(value: f64, null: f64, spell: impl Fn(i32) -> String) -> String {
    (0..5).map(&spell).find(|text| value == null || text.parse() != Ok(null)).unwrap_or_else(|| spell(5))
}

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
    let end = |column: &Column, row: usize| {
        let finer = |more: i32| to_precision_of(column.number(row), std_error.number(row) / 10_f64.powi(more));
        on_its_side(column.number(row), 0.0, finer)
    };
    let label = |(method, rows): (&String, &Vec<usize>)| match &*status.text(rows[0]) {
        "ok" => method.clone(),
        "failed" => format!("{method} (FAILED)"),
        _ => format!("{method} (NOT CONVERGED)"),
    };
    let level = format!("{}%", short(100.0 * frame.note("level").parse().unwrap_or(0.95), 4));

    let figures = Figure::stored(frame)?.unwrap_or_default();
    let (log_odds, ratio) = figures.iter().find_map(Figure::ratios).unwrap_or_default();
    let as_ratio = |row: usize| {
        // Digits enough to tell the ends apart, as for a ratio per day or per gram.
        let digits = (1.0 - std_error.number(row).log10().floor()).clamp(3.0, 12.0) as i32;
        let spell = |value: f64| on_its_side(value, 1.0, |more| short(value, (digits.max(3) + more) as usize));
        let is_log = log_odds.iter().any(|effect| effect.parameter == parameter.text(row)) && !low.number(row).is_nan();
        is_log
            .then(|| [estimate, low, high].map(|column| spell(column.number(row).exp())))
            .map(|[middle, from, to]| format!("{middle} ({from}, {to})"))
    };

    if methods.len() > 1 {
        let methods = frame.note("methods").lines().filter_map(|name| methods.get_key_value(name)).collect_vec();
        let header = std::iter::once("parameter".into()).chain(methods.iter().copied().map(label));
        let mut table = TextTable::new(format!("Estimates with {level} intervals"), header, 1);
        for rows in ordered {
            let cell = |(_, own): &(&String, &Vec<usize>)| match rows.iter().find(|row| own.contains(row)) {
                None => String::new(),
                Some(&row) if low.number(row).is_nan() => short(estimate.number(row), 3),
                Some(&row) => {
                    let p_value = frame.columns.get("p_value").map(|own| own.number(row)).filter(|own| !own.is_nan());
                    let p_value = p_value.map_or(String::new(), |own| format!(", p = {}", short(own, 2)));
                    format!("{} ({}, {}){p_value}", number(estimate.number(row), row), end(low, row), end(high, row))
                }
            };
            table.rows.push(std::iter::once(parameter.text(rows[0]).into()).chain(methods.iter().map(cell)).collect());
            let ratios =
                methods.iter().map(|(_, own)| as_ratio(*rows.iter().find(|row| own.contains(row))?)).collect_vec();
            if ratios.iter().any(Option::is_some) {
                let label = format!("its {ratio}");
                table
                    .rows
                    .push(std::iter::once(label).chain(ratios.into_iter().map(Option::unwrap_or_default)).collect());
            }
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
        ratio,
        "p-value",
        "R-hat",
        "bulk ESS",
        "tail ESS",
    ];
    let p_value = frame.columns.get("p_value");
    let mut table = TextTable::new(title, header, 1);
    for &row in ordered.flatten().take(MOST_ROWS) {
        let rounded =
            |value: f64, decimals: usize| if value.is_nan() { String::new() } else { format!("{value:.decimals$}") };
        let mut cells = vec![parameter.text(row).into()];
        cells.extend([estimate, std_error].map(|column| number(column.number(row), row)));
        cells.extend([low, high].map(|column| end(column, row)));
        cells.push(as_ratio(row).unwrap_or_default());
        cells.push(p_value.map_or(String::new(), |column| short(column.number(row), 2)));
        cells.extend([rounded(rhat.number(row), 3), rounded(bulk.number(row), 0), rounded(tail.number(row), 0)]);
        table.rows.push(cells);
    }
    if frame.rows() > MOST_ROWS {
        table.title += &format!(" (the first {MOST_ROWS} of {}; estimates.parquet has all)", frame.rows());
    }
    Ok(table.without_empty_columns())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_an_interval_show_their_side_of_no_effect() {
        let mut frame = Figure::store(&[Figure::forest("y", &["age".into()], true)], Frame::default());
        for (name, text) in [("method", "m"), ("parameter", "age"), ("status", "ok"), ("algorithm", "")] {
            frame = frame.with(name, Column::texts([text]));
        }
        let numbers = [
            ("estimate", 1.02_f64.ln()),
            ("std_error", 0.017),
            ("conf_low", 1.0003_f64.ln()),
            ("conf_high", 1.05_f64.ln()),
        ];
        for (name, number) in numbers.into_iter().chain(["rhat", "ess_bulk", "ess_tail"].map(|name| (name, f64::NAN))) {
            frame = frame.with(name, Column::floats([number]));
        }
        assert_eq!(
            estimates(&frame).unwrap().rows,
            [["age", "0.020", "0.017", "0.0003", "0.049", "1.02 (1.0003, 1.05)"]]
        );
    }
}
