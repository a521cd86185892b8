//! The report of one data set: estimates and curves.

mod checks;
mod further;
mod words;

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_analysis::{Band, Effect, Explain, Figure};
use simnuts_store::{Frame, require};

use crate::{
    Unlisted, columns, groups, optional,
    page::{self, LARGE, SMALL},
    plot::{Axis, INK, Mark, Panel},
    tables,
};

const MOST_FOREST_ROWS: usize = 30;

fn forest(
    estimates: &Frame,
    methods: &[&str],
    effects: &[Effect],
    ratio: Option<&str>,
    heading: &Option<[String; 2]>,
) -> Result<Markup> {
    let [method, estimate, low, high] = columns(estimates, ["method", "estimate", "conf_low", "conf_high"])?;
    let parameters = groups(estimates, "parameter", 0..estimates.rows())?;
    let mut panels: IndexMap<&str, Vec<(&str, &Vec<usize>)>> = IndexMap::new();
    for Effect { panel, label, parameter } in effects {
        let lines = panels.entry(panel).or_default();
        lines.extend(parameters.get(parameter).filter(|_| lines.len() < MOST_FOREST_ROWS).map(|rows| (&**label, rows)));
    }
    let height = 90 + panels.values().map(Vec::len).max().unwrap_or(0) as i32 * (16 + 10 * methods.len() as i32);
    let scaled = |value: f64| if ratio.is_some() { value.exp() } else { value };
    let panel = |(title, lines): (&&str, &Vec<(&str, &Vec<usize>)>)| {
        let mut marks = vec![Mark::Vertical(scaled(0.0))];
        for (place, &row) in
            lines.iter().rev().enumerate().flat_map(|(place, line)| line.1.iter().map(move |row| (place, row)))
        {
            let series = methods.iter().position(|&name| name == method.text(row)).unwrap_or(0);
            let y = place as f64 + 0.7 * (0.5 - (series as f64 + 0.5) / methods.len() as f64);
            marks.push(Mark::Line(series, [low, high].map(|end| (scaled(end.number(row)), y)).into()));
            let numbers = [estimate, low, high].map(|column| scaled(column.number(row)));
            let text = format!("{}: {}", method.text(row), tables::with_interval(numbers));
            marks.push(Mark::Readable(series, vec![((numbers[0], y), text)]));
        }
        let x = ratio.map_or_else(
            || Axis::linear("Effect"),
            |name| {
                Axis::log(
                    name.chars().take(1).flat_map(char::to_uppercase).chain(name.chars().skip(1)).collect::<String>(),
                )
            },
        );
        Panel::new(*title, x, Axis::categories("", lines.iter().rev().map(|line| line.0)), marks)
    };
    let width = if panels.len().is_multiple_of(3) { SMALL.0 } else { LARGE.0 };
    let caption = "Estimates with their intervals, for one unit of a number or against a category's reference level.";
    let [title, caption] = heading.as_ref().map_or(["Effects", caption], |own| own.each_ref().map(String::as_str));
    // Not every method has every kind of effect.
    let shown = panels.values().flatten().flat_map(|line| line.1).map(|&row| method.text(row)).collect_vec();
    let legend =
        page::numbered(methods).into_iter().filter(|own| shown.iter().any(|name| **name == own.1)).collect_vec();
    page::figure(
        title,
        caption,
        &legend,
        &panels.iter().filter(|own| !own.1.is_empty()).map(panel).collect_vec(),
        (width, height),
    )
}

/// A panel for each unit, with what was observed and each method's curve.
fn fitted(table: &Frame, methods: &[&str], [by, unit, x]: [&str; 3], [across, up]: &[String; 2]) -> Result<Vec<Panel>> {
    let [method, along, observed, curve] = columns(table, ["method", x, "observed", "fitted"])?;
    let panel = |(id, rows): (String, Vec<usize>)| {
        let points = |name: &str, y: &simnuts_store::Column| {
            rows.iter()
                .filter(|&&row| method.text(row) == name)
                .map(|&row| (along.number(row), y.number(row)))
                .filter(|point| point.1 > 0.0)
                .collect()
        };
        let lines = methods.iter().enumerate().map(|(series, name)| Mark::Line(series, points(name, curve)));
        let marks = lines.chain([Mark::Points(INK, points(&method.text(rows[0]), observed))]).collect();
        Panel::new(format!("{unit} {id}"), Axis::log(across), Axis::log(up), marks)
    };
    Ok(groups(table, by, 0..table.rows())?.into_iter().map(panel).collect())
}

/// The first method's estimate and its bands along the column `x`.
fn banded(table: &Frame, x: &str, band: &Band) -> Result<Panel> {
    let [along, estimate] = columns(table, [x, "estimate"])?;
    let mut rows = groups(table, "method", 0..table.rows())?.into_values().next().unwrap_or_default();
    for (name, text) in &band.rows {
        let column = table.column(name)?;
        rows.retain(|&row| column.text(row) == *text);
    }
    let bands =
        [["band_low", "band_high"], ["conf_low", "conf_high"]].into_iter().filter_map(|ends| columns(table, ends).ok());
    let mut marks = bands
        .map(|[low, high]| {
            Mark::Band(0, rows.iter().map(|&row| [along, low, high].map(|column| column.number(row))).collect())
        })
        .collect_vec();
    marks.push(Mark::Line(0, rows.iter().map(|&row| (along.number(row), estimate.number(row))).collect()));
    marks.extend(band.marks_zero.then_some(Mark::Horizontal(0.0)));
    Ok(Panel::new(&band.title, Axis::linear(&band.labels[0]), Axis::linear(&band.labels[1]), marks))
}

pub(crate) fn page(folder: &Path, unlisted: Unlisted, explain: Explain) -> Result<Markup> {
    let estimates = Frame::read(&folder.join("estimates.parquet"))?;
    require!(
        estimates.note("kind") == "fit",
        "{} has no summary.parquet; run `simnuts summarize` first",
        folder.display()
    );
    let figures = Figure::stored(&estimates)?.map_or_else(|| unlisted(folder, &estimates), Ok)?;
    let estimates = &Figure::store(&figures, estimates);
    let methods = estimates.note("methods").lines().collect_vec();
    // Only the fit's own tables: the folder may hold other files with such names.
    let own = |stem: &str| {
        if estimates.note("tables").lines().any(|own| own == stem) { optional(folder, stem) } else { Ok(None) }
    };
    let (mut results, mut fits) = (Vec::new(), Vec::new());
    for figure in &figures {
        match figure {
            Figure::Forest { effects, heading, .. } => {
                results.push(forest(estimates, &methods, effects, figure.ratios().map(|own| own.1), heading)?)
            }
            Figure::Bands { title, caption, table, x, panels } => {
                let Some(table) = own(table)? else { continue };
                let panels = panels.iter().map(|band| banded(&table, x, band)).collect::<Result<Vec<_>>>()?;
                results.push(page::figure(title, caption, &[], &panels, LARGE)?);
            }
            Figure::Groups { table } => results.extend(own(table)?.as_ref().map(further::group_effects).transpose()?),
            Figure::Survival { table } => results.extend(own(table)?.as_ref().map(further::survival).transpose()?),
            Figure::Calibration { table } => fits.extend(own(table)?.as_ref().map(checks::calibration).transpose()?),
            Figure::Fitted { caption, table, by, unit, x, labels } => {
                let Some(table) = own(table)? else { continue };
                let legend = [page::numbered(&methods), vec![(INK, "measured".into())]].concat();
                let panels = fitted(&table, &methods, [by, unit, x], labels)?;
                fits.push(page::figure("Fitted curves", caption, &legend, &panels, SMALL)?);
            }
        }
    }
    // Two shares say little beside a calibration plot.
    let is_calibrated = figures.iter().any(|own| matches!(own, Figure::Calibration { .. }));
    let checks = html! {
        @for figure in fits { (figure) }
        @if let Some(table) = own("predictive")?.filter(|_| !is_calibrated) { (checks::predictive(&table)?) }
        @if let Some(draws) = own("draws")? { (checks::chains(&draws, estimates)?) }
    };
    let body = html! {
        @if !estimates.note("warning").is_empty() { p.bad.lines { strong { "Warning: " } (estimates.note("warning")) } }
        (words::verdicts(estimates)?)
        (words::model(folder, estimates, explain)?)
        h2 { "Results" }
        @for figure in results { (figure) }
        (page::table(&tables::estimates(estimates)?))
        @if let Some(table) = own("hypotheses")? { (page::table(&tables::hypotheses(&table))) }
        @if !checks.0.is_empty() { h2 { "Checks" } (checks) }
    };
    Ok(page::document(estimates.note("title"), body))
}
