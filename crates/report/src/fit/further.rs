//! Figures of a fit's further tables: group effects and survival curves.

use anyhow::Result;
use itertools::Itertools;
use maud::Markup;
use simnuts_store::Frame;

use crate::{
    columns, groups,
    page::{self, LARGE},
    plot::{Axis, Mark, Panel},
    tables::with_interval,
};

/// With more groups than this their names would not fit, and with more than the second only so many are drawn.
const MOST_NAMED: usize = 30;
const MOST_DRAWN: usize = 300;
const MOST_PANELS: usize = 12;

/// The first method's effect of each group, in order of size.
pub(super) fn group_effects(table: &Frame) -> Result<Markup> {
    let [level, estimate, low, high] = columns(table, ["level", "estimate", "conf_low", "conf_high"])?;
    let (method, rows) = groups(table, "method", 0..table.rows())?.into_iter().next().unwrap_or_default();
    let mut panels = Vec::new();
    for (group, rows) in groups(table, "group", rows)? {
        for (term, mut rows) in groups(table, "term", rows)? {
            rows.sort_by(|&a, &b| estimate.number(a).total_cmp(&estimate.number(b)));
            let count = rows.len().min(MOST_DRAWN);
            let ranks = (0..count).map(|k| k * (rows.len() - 1) / (count - 1).max(1)).collect_vec();
            let (x, first) = match rows.len() <= MOST_NAMED {
                true => (Axis::categories(&group, rows.iter().map(|&row| level.text(row))), 0),
                false => (Axis::linear(format!("Rank among the {} groups", rows.len())), 1),
            };
            let at = |rank: usize, y: &simnuts_store::Column| ((first + rank) as f64, y.number(rows[rank]));
            let text = |row: usize| {
                format!("{}: {}", level.text(row), with_interval([estimate, low, high].map(|own| own.number(row))))
            };
            let marks = vec![
                Mark::Horizontal(0.0),
                Mark::Segments(5, ranks.iter().map(|&rank| [at(rank, low), at(rank, high)]).collect()),
                Mark::Readable(0, ranks.iter().map(|&rank| (at(rank, estimate), text(rows[rank]))).collect()),
            ];
            panels.push(Panel::new(format!("{group}: {term}"), x, Axis::linear("Difference from the average"), marks));
        }
    }
    panels.truncate(MOST_PANELS);
    let caption = format!(
        "Each group's effect on the linear predictor, with any interval. Of more than {MOST_DRAWN} groups, that many are shown at even ranks. groups.parquet has all."
    );
    page::figure_for(&method, "Group effects", &caption, &[], &panels, LARGE)
}

/// The model's curves, and those of Kaplan and Meier.
pub(super) fn survival(table: &Frame) -> Result<Markup> {
    let [time, estimate, low, high, observed] =
        columns(table, ["time", "estimate", "conf_low", "conf_high", "kaplan_meier"])?;
    let curves = groups(table, "curve", 0..table.rows())?;
    let mut marks = vec![Mark::Include((0.0, 100.0))];
    for (series, rows) in curves.values().enumerate() {
        let at = |row: usize, y: &simnuts_store::Column| (time.number(row), 100.0 * y.number(row));
        let steps = rows.iter().tuple_windows().flat_map(|(&before, &now)| {
            [at(before, observed), (time.number(now), at(before, observed).1), at(now, observed)]
        });
        marks.extend([
            Mark::Band(series, rows.iter().map(|&row| [time.number(row), at(row, low).1, at(row, high).1]).collect()),
            Mark::FaintLine(series, steps.collect()),
            Mark::Line(series, rows.iter().map(|&row| at(row, estimate)).collect()),
        ]);
    }
    let panel = Panel::new("", Axis::linear("Time"), Axis::percent("Surviving (%)"), marks);
    let caption = "The model's chance of surviving, averaged over each set of rows as they are, with its band. The faint steps are the \
                   Kaplan–Meier curves of the same rows: if they stray far from the bands, the hazards may not be proportional.";
    page::figure("Survival", caption, &page::numbered(curves.keys()), &[panel], LARGE)
}
