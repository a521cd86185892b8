//! The report of a benchmark.

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::Frame;

use crate::{
    columns, groups,
    page::{self, SMALL},
    plot::{Axis, Mark, Panel},
    tables,
};

/// The limit of a table that does not give one.
const FORMAT_1_Z_LIMIT: f64 = 4.0;

/// The error, in Monte Carlo standard errors, that is no accident in this row.
pub(crate) fn z_limit(frame: &Frame, row: usize) -> f64 {
    frame.columns.get("z_limit").map_or(FORMAT_1_Z_LIMIT, |column| column.number(row))
}

pub(crate) fn page(frame: &Frame) -> Result<Markup> {
    let [speed, error, sampler, exact, status] =
        columns(frame, ["ess_per_second", "max_abs_z", "sampler", "exact", "status"])?;
    let samplers = groups(frame, "sampler", 0..frame.rows())?;
    let panel = |(target, rows): (String, Vec<usize>)| {
        let (limit, has_reference) = (z_limit(frame, rows[0]), rows.iter().any(|&row| !error.number(row).is_nan()));
        let runs = |series: usize, name: &str, has_converged: bool| {
            let own =
                rows.iter().filter(|&&row| sampler.text(row) == name && (status.text(row) == "ok") == has_converged);
            own.map(|&row| (speed.number(row), if has_reference { error.number(row) } else { series as f64 })).collect()
        };
        let marks = samplers.keys().enumerate().flat_map(|(series, name)| {
            [Mark::Points(series, runs(series, name, true)), Mark::Crosses(series, runs(series, name, false))]
        });
        let x = Axis::log("Effective draws per second");
        if !has_reference {
            return Panel::new(target, x, Axis::categories("", samplers.keys()), marks.collect());
        }
        let is_wide = rows.iter().any(|&row| error.number(row) > 4.0 * limit);
        let y = if is_wide { Axis::log } else { Axis::linear }("Worst error, |z|");
        Panel::new(target, x, y, marks.chain([Mark::Horizontal(limit), Mark::Include((f64::NAN, 0.0))]).collect())
    };
    let panels = groups(frame, "target", 0..frame.rows())?.into_iter().map(panel).collect_vec();
    let legend =
        page::numbered(samplers.iter().map(|(name, rows)| {
            if exact.text(rows[0]) == "no" { format!("{name} (not exact)") } else { name.clone() }
        }));
    let caption = "Each point is one run, with warm-up counted. The error is that of the worst mean or sd, in Monte Carlo standard errors. \
                   Further right is faster, and above the dashed line is wrong. A cross is a run that did not converge.";
    let body = html! {
        (page::table(&tables::ranking(frame)?))
        (page::figure("Speed and accuracy", caption, &legend, &panels, SMALL)?)
        (page::table(&tables::benchmark(frame)?))
    };
    Ok(page::document("Sampler benchmark", body))
}
