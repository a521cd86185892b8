//! A study's performance, failures and times.

use std::{cmp::Reverse, path::Path};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_analysis::estimates::SUMMARY_COLUMNS;
use simnuts_store::{Column, Frame, counted};

use super::{TextTable, duration, measures, short};
use crate::{columns, groups};

/// With more rows than this, scenarios are averaged.
const MOST_ROWS: usize = 40;
const MOST_FOCUS: usize = 6;
/// The chance that a correct method fails its calibration.
const CALIBRATION_LEVEL: f64 = 0.01;
/// With fewer fits converged than this share, their ranks could be uniform only because the hard ones are left out.
const LEAST_CONVERGED: f64 = 0.9;

/// The rows of `summary.parquet` for the parameters of main interest, or for all in a calibration.
pub fn read_summary(folder: &Path) -> Result<Frame> {
    let mut summary = Frame::default();
    Frame::read_batches(
        &folder.join("summary.parquet"),
        |_| true,
        |batch| {
            let (parameter, is_calibration) = (batch.column("parameter")?, summary.note("kind") == "calibration");
            let focus = summary.note("focus").lines().take(MOST_FOCUS).collect_vec();
            let rows =
                (0..batch.rows()).filter(|&row| is_calibration || focus.contains(&&*parameter.text(row))).collect_vec();
            summary.append(batch.take(rows.into_iter()))
        },
    )?;
    Ok(summary)
}

/// The settings that vary.
pub(crate) fn axes(summary: &Frame) -> Vec<(&String, &Column)> {
    summary.columns.iter().filter(|(name, _)| !SUMMARY_COLUMNS.contains(&name.as_str())).collect()
}

fn scenario_columns(summary: &Frame) -> Vec<(&String, &Column)> {
    summary.columns.get_key_value("scenario").into_iter().chain(axes(summary)).collect()
}

/// The main measures with their Monte Carlo errors, by scenario or averaged over scenarios.
pub fn performance(summary: &Frame) -> Result<TextTable> {
    let [scenario, method, parameter, subset, measure] =
        columns(summary, ["scenario", "method", "parameter", "subset", "measure"])?;
    let [value, mcse] = columns(summary, ["value", "mcse"])?;
    let measures = measures(summary).into_iter().filter(|own| own.heading.is_some()).collect_vec();
    let own = (0..summary.rows()).filter(|&row| subset.text(row) == "own").collect_vec();
    let is_averaged = own.iter().filter(|&&row| measure.text(row) == "bias").count() > MOST_ROWS;
    let place = |names: &str, name: &str| summary.note(names).lines().position(|known| known == name);
    let mut lines: IndexMap<_, Vec<usize>> = IndexMap::new();
    for row in own {
        let scenario = if is_averaged { 0 } else { scenario.number(row) as usize };
        lines
            .entry((scenario, place("methods", &method.text(row)), place("focus", &parameter.text(row))))
            .or_default()
            .push(row);
    }
    lines.sort_keys();

    let mut labels = if is_averaged { Vec::new() } else { scenario_columns(summary) };
    labels.extend(["method", "parameter"].iter().filter_map(|name| summary.columns.get_key_value(*name)));
    let count = (0..summary.rows()).map(|row| scenario.number(row) as usize).dedup().count();
    let scope = if is_averaged && count > 1 {
        format!(", averaged over {count} scenarios (the report has each)")
    } else {
        String::new()
    };
    // Averages over different scenarios cannot be compared, so the table says when a method has none in some.
    let estimated = |rows: &Vec<usize>| {
        let is_of_estimates =
            |row: usize| measures.iter().any(|own| own.name == measure.text(row) && !own.counts_all_fits());
        let rows = rows.iter().filter(|&&row| is_of_estimates(row) && !value.number(row).is_nan());
        rows.map(|&row| scenario.number(row) as usize).dedup().count()
    };
    let are_uneven = is_averaged && !lines.values().map(estimated).all_equal();
    let names = labels.iter().map(|label| label.0.as_str()).chain(are_uneven.then_some("scenarios"));
    let header = names.chain(measures.iter().filter_map(|own| own.heading));
    let mut table = TextTable::new(
        format!("Performance of converged fits{scope}, with Monte Carlo errors in brackets"),
        header,
        labels.len(),
    );
    for rows in lines.values() {
        let cells = measures.iter().map(|own| {
            let rows =
                rows.iter().filter(|&&row| measure.text(row) == own.name && !value.number(row).is_nan()).collect_vec();
            let mean = rows.iter().map(|&&row| value.number(row)).sum::<f64>() / rows.len() as f64;
            own.spell(mean, rows.iter().map(|&&row| mcse.number(row).powi(2)).sum::<f64>().sqrt() / rows.len() as f64)
        });
        let cells = are_uneven.then(|| estimated(rows).to_string()).into_iter().chain(cells);
        table.rows.push(labels.iter().map(|label| label.1.text(rows[0]).into()).chain(cells).collect());
    }
    Ok(table.without_empty_columns())
}

/// For a calibration, a row for each scenario and method, and whether all pass, if that is known.
pub fn calibration_verdict(summary: &Frame) -> Result<(TextTable, Option<bool>)> {
    let [parameter, subset, measure, value] = columns(summary, ["parameter", "subset", "measure", "value"])?;
    let is = |row: usize, name: &str| subset.text(row) == "own" && measure.text(row) == name;
    let tests = (0..summary.rows()).filter(|&row| is(row, "rank_uniformity")).count();
    let labels = scenario_columns(summary).into_iter().chain(summary.columns.get_key_value("method")).collect_vec();
    let header =
        labels.iter().map(|label| label.0.as_str()).chain(["verdict", "least uniform", "its p-value", "converged %"]);
    let limit = CALIBRATION_LEVEL / tests.max(1) as f64;
    let title = format!(
        "Calibration: ranks pass where every p-value exceeds {} ({CALIBRATION_LEVEL} over {})",
        short(limit, 2),
        counted(tests, "test")
    );
    let (mut table, mut verdicts) = (TextTable::new(title, header, labels.len() + 2), Vec::new());
    for rows in groups(summary, "scenario", 0..summary.rows())?.into_values() {
        for rows in groups(summary, "method", rows)?.into_values() {
            let least = |name: &str| {
                rows.iter()
                    .copied()
                    .filter(|&row| is(row, name))
                    .min_by(|&a, &b| value.number(a).total_cmp(&value.number(b)))
            };
            let (worst, converged) =
                (least("rank_uniformity"), least("convergence").map_or(0.0, |row| value.number(row)));
            let p = worst.map_or(f64::NAN, |row| value.number(row));
            let is_too_few = rows.iter().any(|&row| is(row, "rank_uniformity") && value.number(row).is_nan());
            let (passes, verdict) = match p {
                _ if worst.is_none() => (None, "no ranks"),
                _ if is_too_few => (None, "too few to judge"),
                p if p <= limit => (Some(false), "FAIL"),
                _ if converged < LEAST_CONVERGED => (None, "too few converged"),
                _ => (Some(true), "pass"),
            };
            verdicts.push(passes);
            let cells = [
                verdict.into(),
                worst.filter(|_| !is_too_few).map_or(String::new(), |row| parameter.text(row).into()),
                short(p, 2),
                format!("{:.1}", 100.0 * converged),
            ];
            table.rows.push(labels.iter().map(|label| label.1.text(rows[0]).into()).chain(cells).collect());
        }
    }
    let (fails, is_whole) = (verdicts.contains(&Some(false)), !verdicts.is_empty() && !verdicts.contains(&None));
    Ok((table, (fails || is_whole).then_some(!fails)))
}

/// The fits that did not converge, grouped by reason, from the table of `outcomes.parquet`.
pub fn failures(outcomes: &Frame) -> Result<TextTable> {
    let status = outcomes.column("status")?;
    let bad = (0..outcomes.rows()).filter(|&row| status.text(row) != "ok");
    count_fits(outcomes, "Fits that failed or did not converge", ["method", "status", "reason"], bad)
}

/// The fits at which a function warned, grouped by their first warning.
pub fn warnings(outcomes: &Frame) -> Result<TextTable> {
    let Some(warning) = outcomes.columns.get("warning") else { return Ok(TextTable::new("", ["warning"], 1)) };
    let warned = (0..outcomes.rows()).filter(|&row| !warning.text(row).is_empty());
    count_fits(outcomes, "Fits with warnings, by the first of each", ["method", "status", "warning"], warned)
}

fn count_fits(outcomes: &Frame, title: &str, by: [&str; 3], rows: impl Iterator<Item = usize>) -> Result<TextTable> {
    let ([scenario, fits], keys) = (columns(outcomes, ["scenario", "fits"])?, columns(outcomes, by)?);
    let grouped = rows.into_group_map_by(|&row| keys.map(|column| column.text(row).into_owned()));
    let mut table = TextTable::new(title, by.into_iter().chain(["scenarios", "fits"]), 4);
    let size = |rows: &[usize]| rows.iter().map(|&row| fits.number(row) as u64).sum::<u64>();
    let (kinds, commonest) = (grouped.len(), grouped.into_iter().sorted().sorted_by_key(|own| Reverse(size(&own.1))));
    for (labels, rows) in commonest.take(MOST_ROWS).sorted() {
        let scenarios = rows.iter().map(|&row| scenario.text(row)).dedup().collect_vec();
        let listed = format!("{}{}", scenarios.iter().take(6).join(", "), if scenarios.len() > 6 { ", …" } else { "" });
        let labels = labels.map(|label| label.split_whitespace().join(" "));
        table.rows.push(labels.into_iter().chain([listed, size(&rows).to_string()]).collect());
    }
    table.rows.extend((kinds > MOST_ROWS).then(|| vec!["…".into()]));
    Ok(table)
}

/// The time that each method, and each of its algorithms, took.
pub fn timings(outcomes: &Frame) -> Result<TextTable> {
    let [fits, seconds] = columns(outcomes, ["fits", "seconds"])?;
    let mut table = TextTable::new("Time by method", ["method", "algorithm", "fits", "each", "in all"], 2);
    for (method, rows) in groups(outcomes, "method", 0..outcomes.rows())? {
        for (algorithm, rows) in groups(outcomes, "algorithm", rows)? {
            let [fits, seconds] = [fits, seconds].map(|column| rows.iter().map(|&row| column.number(row)).sum::<f64>());
            table.rows.push(vec![
                method.clone(),
                algorithm,
                fits.to_string(),
                duration(seconds / fits),
                duration(seconds),
            ]);
        }
    }
    Ok(table.without_empty_columns())
}
