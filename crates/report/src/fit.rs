//! The report of one data set: estimates and curves.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::{Frame, require};

use crate::{
    columns, groups, optional,
    page::{self, LARGE, SMALL},
    plot::{Axis, INK, Mark, Panel},
    posterior, tables,
};

const MOST_FOREST_ROWS: usize = 30;

/// The note `forest` has a line for each row of the plot: its panel, its label and its parameter, between tabs.
fn forest(estimates: &Frame, methods: &[&str]) -> Result<Markup> {
    let [method, estimate, low, high] = columns(estimates, ["method", "estimate", "conf_low", "conf_high"])?;
    let parameters = groups(estimates, "parameter", 0..estimates.rows())?;
    let mut panels: IndexMap<&str, Vec<(&str, &Vec<usize>)>> = IndexMap::new();
    for (panel, label, parameter) in
        estimates.note("forest").lines().filter_map(|line| line.split('\t').collect_tuple())
    {
        let lines = panels.entry(panel).or_default();
        lines.extend(parameters.get(parameter).filter(|_| lines.len() < MOST_FOREST_ROWS).map(|rows| (label, rows)));
    }
    let height = 90 + panels.values().map(Vec::len).max().unwrap_or(0) as i32 * (16 + 10 * methods.len() as i32);
    let is_odds = !estimates.note("log_odds").is_empty();
    let scaled = |value: f64| if is_odds { value.exp() } else { value };
    let panel = |(title, lines): (&&str, &Vec<(&str, &Vec<usize>)>)| {
        let mut marks = vec![Mark::Vertical(scaled(0.0))];
        for (place, &row) in
            lines.iter().rev().enumerate().flat_map(|(place, line)| line.1.iter().map(move |row| (place, row)))
        {
            let series = methods.iter().position(|&name| name == method.text(row)).unwrap_or(0);
            let y = place as f64 + 0.7 * (0.5 - (series as f64 + 0.5) / methods.len() as f64);
            marks.push(Mark::Line(series, [low, high].map(|end| (scaled(end.number(row)), y)).into()));
            marks.push(Mark::Points(series, vec![(scaled(estimate.number(row)), y)]));
        }
        let x = if is_odds { Axis::log("Odds ratio") } else { Axis::linear("Effect") };
        Panel::new(*title, x, Axis::categories("", lines.iter().rev().map(|line| line.0)), marks)
    };
    let width = if panels.len() > 2 { SMALL.0 } else { LARGE.0 };
    let caption = "Estimates with their intervals, for one unit of a number or against a category's reference level.";
    page::figure("Effects", caption, &page::numbered(methods), &panels.iter().map(panel).collect_vec(), (width, height))
}

fn participants(fitted: &Frame, methods: &[&str]) -> Result<Markup> {
    let [method, flow, observed, curve] = columns(fitted, ["method", "flow", "observed", "fitted"])?;
    let panel = |(id, rows): (String, Vec<usize>)| {
        let points = |name: &str, y: &simnuts_store::Column| {
            rows.iter()
                .filter(|&&row| method.text(row) == name)
                .map(|&row| (flow.number(row), y.number(row)))
                .filter(|point| point.1 > 0.0)
                .collect()
        };
        let lines = methods.iter().enumerate().map(|(series, name)| Mark::Line(series, points(name, curve)));
        let marks = lines.chain([Mark::Points(INK, points(&method.text(rows[0]), observed))]).collect();
        Panel::new(format!("Participant {id}"), Axis::log("Flow (mL/s)"), Axis::log("FeNO (ppb)"), marks)
    };
    let panels = groups(fitted, "id", 0..fitted.rows())?.into_iter().map(panel).collect_vec();
    let caption = "Participants from low to high FeNO, with the curve at each method's estimates. A curve is absent where the method lost the participant.";
    let legend = [page::numbered(methods), vec![(INK, "measured".into())]].concat();
    page::figure("Fitted curves", caption, &legend, &panels, SMALL)
}

/// A panel for each value of the column `by`, with the estimate and its bands along the column `x`.
fn banded(table: &Frame, rows: impl IntoIterator<Item = usize>, by: &str, x: &str) -> Result<Vec<Panel>> {
    let [along, estimate] = columns(table, [x, "estimate"])?;
    let panel = |(name, rows): (String, Vec<usize>)| {
        let bands = [["band_low", "band_high"], ["conf_low", "conf_high"]]
            .into_iter()
            .filter_map(|ends| columns(table, ends).ok());
        let mut marks = bands
            .map(|[low, high]| {
                Mark::Band(0, rows.iter().map(|&row| [along, low, high].map(|column| column.number(row))).collect())
            })
            .collect_vec();
        marks.push(Mark::Line(0, rows.iter().map(|&row| (along.number(row), estimate.number(row))).collect()));
        marks.extend((name != "baseline").then_some(Mark::Horizontal(0.0)));
        let label = name.strip_prefix("s(").and_then(|rest| rest.strip_suffix(')')).unwrap_or(x).to_owned();
        let y = if name == "baseline" {
            table.note("outcome").into()
        } else {
            format!("Effect on {}", table.note("outcome"))
        };
        Panel::new(name, Axis::linear(label), Axis::linear(y), marks)
    };
    let first_method = groups(table, "method", rows)?.into_values().next().unwrap_or_default();
    Ok(groups(table, by, first_method)?.into_iter().map(panel).collect())
}

fn modes(table: &Frame) -> Result<Vec<Panel>> {
    let [curve, mass] = columns(table, ["curve", "mass"])?;
    let mut panels = Vec::new();
    for (mode, rows) in groups(table, "mode", (0..table.rows()).filter(|&row| curve.text(row) == "effect"))? {
        let title = format!("Mode {mode}: {:.1}% of the mass", 100.0 * mass.number(rows[0]));
        panels.extend(
            banded(table, rows, "curve", "time")?.into_iter().map(|panel| Panel { title: title.clone(), ..panel }),
        );
    }
    Ok(panels)
}

pub(crate) fn page(folder: &Path) -> Result<Markup> {
    let estimates = &Frame::read(&folder.join("estimates.parquet"))?;
    require!(
        estimates.note("kind") == "fit",
        "{} has no summary.parquet; run `simnuts summarize` first",
        folder.display()
    );
    let methods = estimates.note("methods").lines().collect_vec();
    // Only the fit's own tables: the folder may hold other files with such names.
    let own = |stem: &str| {
        if estimates.note("tables").lines().any(|own| own == stem) { optional(folder, stem) } else { Ok(None) }
    };
    let bands =
        "The darker band is pointwise. The lighter one holds the whole curve at once with the same probability.";
    let body = html! {
        ul { @for remark in estimates.note("remarks").lines() { li { (remark) } } }
        @if !estimates.note("warning").is_empty() { p.bad.lines { strong { "Warning: " } (estimates.note("warning")) } }
        (posterior::verdicts(estimates)?)
        h2 { "Results" }
        (forest(estimates, &methods)?)
        @if let Some(table) = own("curves")? { (page::figure("Curves", bands, &[], &banded(&table, 0..table.rows(), "curve", "time")?, LARGE)?) }
        @if let Some(table) = own("modes")? { (page::figure("The effect in each mode", bands, &[], &modes(&table)?, LARGE)?) }
        @if let Some(table) = own("smooths")? {
            @let caption = "Each smooth, on the scale of the linear predictor and centred over the data, with its pointwise band.";
            (page::figure("Smooths", caption, &[], &banded(&table, 0..table.rows(), "smooth", "x")?, LARGE)?)
        }
        (page::table(&tables::estimates(estimates)?))
        @let (fitted, predictive, draws) = (own("fitted")?, own("predictive")?, own("draws")?);
        h2 { "Checks" }
        @if let Some(fitted) = fitted { (participants(&fitted, &methods)?) }
        @if let Some(table) = predictive { (posterior::predictive(&table)?) }
        @if let Some(draws) = draws { (posterior::chains(&draws, estimates)?) }
    };
    Ok(page::document(estimates.note("title"), body))
}
