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

/// An error of this many Monte Carlo standard errors is no accident.
pub(crate) const WRONG_Z: f64 = 4.0;

pub(crate) fn page(frame: &Frame) -> Result<Markup> {
    let [speed, error, sampler, exact] = columns(frame, ["ess_per_second", "max_abs_z", "sampler", "exact"])?;
    let samplers = groups(frame, "sampler", 0..frame.rows())?;
    let panel = |(target, rows): (String, Vec<usize>)| {
        let runs = |name: &str| {
            rows.iter()
                .filter(|&&row| sampler.text(row) == name)
                .map(|&row| (speed.number(row), error.number(row)))
                .collect()
        };
        let marks = samplers.keys().enumerate().map(|(series, name)| Mark::Points(series, runs(name)));
        let is_wide = rows.iter().any(|&row| error.number(row) > 4.0 * WRONG_Z);
        let y = if is_wide { Axis::log } else { Axis::linear }("Worst error, |z|");
        Panel::new(
            target,
            Axis::log("Effective draws per second"),
            y,
            marks.chain([Mark::Horizontal(WRONG_Z), Mark::Include((f64::NAN, 0.0))]).collect(),
        )
    };
    let panels = groups(frame, "target", 0..frame.rows())?.into_iter().map(panel).collect_vec();
    let legend =
        page::numbered(samplers.iter().map(|(name, rows)| {
            if exact.text(rows[0]) == "no" { format!("{name} (not exact)") } else { name.clone() }
        }));
    let caption = "Each point is one run, with warm-up counted. The error is that of the worst mean or sd, in Monte Carlo standard errors. \
                   Further right is faster, and above the dashed line is wrong.";
    let body = html! {
        (page::figure("Speed and accuracy", caption, &legend, &panels, SMALL)?)
        (page::table(&tables::benchmark(frame)?))
    };
    Ok(page::document("Sampler benchmark", body))
}
