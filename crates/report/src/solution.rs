//! The report of `solve`: each answer in words, and the curve that it was read from.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::Frame;

use crate::{
    columns, optional,
    page::{self, LARGE},
    plot::{Axis, INK, Mark, Panel},
    tables::{self, short},
};

const MOST_CURVES: usize = 60;

/// The folder's solution, unless fits have been added since.
pub(crate) fn current(folder: &Path) -> Result<Option<Frame>> {
    let Some(solution) = optional(folder, "solution")? else { return Ok(None) };
    let summary = Frame::read_notes(&folder.join("summary.parquet"))?;
    Ok(Some(solution)
        .filter(|own| !own.note("contents").is_empty() && own.note("contents") == summary.note("contents")))
}

pub(crate) fn page(folder: &Path, solution: &Frame) -> Result<Markup> {
    let curve = Frame::read(&folder.join("curve.parquet"))?;
    let [scenario, method, measure, target, setting, value, low, high, paragraph] =
        columns(solution, ["scenario", "method", "measure", "target", "setting", "value", "low", "high", "paragraph"])?;
    let [of_scenario, of_method, x, y, mcse, smoothed] =
        columns(&curve, ["scenario", "method", "value", "achieved", "mcse", "smoothed"])?;
    let title = |row: usize| format!("Scenario {}, {}", scenario.text(row), method.text(row));
    let panel = |row: usize| {
        let own = (0..curve.rows())
            .filter(|&k| of_scenario.number(k) == scenario.number(row) && of_method.text(k) == method.text(row));
        let is_share = tables::is_share(&measure.text(row));
        let end = |k: usize, side: f64| {
            let end = y.number(k) + side * 2.0 * mcse.number(k);
            (x.number(k), if is_share { end.clamp(0.0, 1.0) } else { end })
        };
        let (points, height) = (own.clone().map(|k| end(k, 0.0)).collect_vec(), target.number(row));
        let text = |k| {
            format!(
                "{} = {}: {} ({})",
                setting.text(row),
                short(x.number(k), 6),
                short(y.number(k), 3),
                short(mcse.number(k), 2)
            )
        };
        let readable = points.iter().copied().zip(own.clone().map(text)).collect();
        let mut marks = vec![
            Mark::Horizontal(height),
            Mark::Line(1, own.clone().map(|k| (x.number(k), smoothed.number(k))).collect()),
        ];
        marks.extend([
            Mark::Segments(0, own.map(|k| [end(k, -1.0), end(k, 1.0)]).collect()),
            Mark::Readable(0, readable),
        ]);
        if !value.number(row).is_nan() {
            marks.extend([
                Mark::Vertical(value.number(row)),
                Mark::Line(INK, [low, high].map(|end| (end.number(row), height)).into()),
            ]);
        }
        let across = if points.iter().all(|own| own.0 > 0.0) {
            Axis::log(setting.text(row))
        } else {
            Axis::linear(setting.text(row))
        };
        Panel::new(title(row), across, if is_share { Axis::share } else { Axis::linear }(measure.text(row)), marks)
    };
    let caption = "The measure at each value that was tried, with two Monte Carlo errors either way, and a \
                   local fit through them. Dashed lines mark the \
                   target and the answer, and the dark bar the answer's interval.";
    let body = html! {
        (page::table(&tables::solution(solution)))
        h2 { "For a protocol" }
        @for row in 0..solution.rows() { @if solution.rows() > 1 { h3 { (title(row)) } } p { (paragraph.text(row)) } }
        (page::figure("Curve", caption, &[], &(0..solution.rows().min(MOST_CURVES)).map(panel).collect_vec(), LARGE)?)
    };
    Ok(page::document(&format!("Solving for {}", setting.text(0)), body))
}
