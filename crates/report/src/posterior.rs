//! Checks of a Bayesian fit: diagnostics in words, the chains, and the predictive distribution.

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::Frame;

use crate::{
    columns, groups,
    page::{self, LARGE, SMALL},
    plot::{Axis, INK, Mark, Panel},
};

const PARAMETERS_TRACED: usize = 3;
const POINTS_IN_A_TRACE: usize = 300;
const RANK_BINS: usize = 20;

/// For each method, whether to trust it and why.
pub(crate) fn verdicts(estimates: &Frame) -> Result<Markup> {
    let [status, message, rhat, bulk, tail] =
        columns(estimates, ["status", "message", "rhat", "ess_bulk", "ess_tail"])?;
    Ok(html! {
        @for (method, rows) in groups(estimates, "method", 0..estimates.rows())? {
            @let worst_rhat = rows.iter().map(|&row| rhat.number(row)).fold(f64::NAN, f64::max);
            @let least_ess = rows.iter().flat_map(|&row| [bulk.number(row), tail.number(row)]).fold(f64::NAN, f64::min);
            @let message = message.text(rows[0]);
            @match &*status.text(rows[0]) {
                "ok" => @if !worst_rhat.is_nan() {
                    p.good {
                        strong { (method) " has converged. " }
                        (format!("The chains agree (R-hat is at most {worst_rhat:.3}; it must be below 1.01) and are worth at least {least_ess:.0} independent draws, "))
                        (format!("so chance moves a mean by about {:.0}% of its posterior sd. For more digits, raise --ess.", 100.0 / least_ess.sqrt()))
                    }
                },
                "failed" => p.bad { strong { (method) " gave no estimates: " } (message) "." },
                _ => p.bad {
                    strong { (method) " has not converged, so do not use its numbers. " } "The reason: " (message) ". "
                    (estimates.note(&format!("advice.{method}")))
                },
            }
        }
    })
}

/// Traces and rank plots of the parameters with the worst R-hat.
pub(crate) fn chains(draws: &Frame, estimates: &Frame) -> Result<Markup> {
    let [method, parameter, rhat] = columns(estimates, ["method", "parameter", "rhat"])?;
    let sd = estimates.column("std_error")?;
    let own = (0..estimates.rows()).filter(|&row| method.text(row) == draws.note("method") && sd.number(row) > 0.0);
    let worst = own.sorted_by(|&a, &b| rhat.number(b).total_cmp(&rhat.number(a))).map(|row| parameter.text(row));
    let names = worst
        .map(
            |name| {
                if draws.columns.contains_key(&*name) { name } else { simnuts_analysis::draws::rounded(&name).into() }
            },
        )
        .chain(draws.columns.keys().skip(3).map(Into::into))
        .filter(|name| draws.columns.contains_key(&**name))
        .unique();
    let chains = groups(draws, ".chain", 0..draws.rows())?;
    let (mut traces, mut ranks) = (Vec::new(), Vec::new());
    for name in names.take(PARAMETERS_TRACED) {
        let column = draws.column(&name)?;
        let sorted = (0..draws.rows()).map(|row| column.number(row)).sorted_unstable_by(f64::total_cmp).collect_vec();
        let cuts = (1..RANK_BINS).map(|bin| sorted[bin * sorted.len() / RANK_BINS]).collect_vec();
        let trace = |(series, rows): (usize, &Vec<usize>)| {
            let points = rows.iter().zip(1..).map(|(&row, iteration)| (f64::from(iteration), column.number(row)));
            Mark::FaintLine(series, points.step_by(rows.len().div_ceil(POINTS_IN_A_TRACE)).collect())
        };
        let histogram = |(series, rows): (usize, &Vec<usize>)| {
            let counts = rows.iter().map(|&row| cuts.partition_point(|&cut| cut <= column.number(row))).counts();
            let point = |bin: usize| {
                (
                    (bin as f64 + 0.5) * 100.0 / RANK_BINS as f64,
                    100.0 * *counts.get(&bin).unwrap_or(&0) as f64 / rows.len() as f64,
                )
            };
            Mark::Line(series, (0..RANK_BINS).map(point).collect())
        };
        traces.push(Panel::new(
            &*name,
            Axis::linear("Iteration"),
            Axis::linear("Value"),
            chains.values().enumerate().map(trace).collect(),
        ));
        let marks = chains
            .values()
            .enumerate()
            .map(histogram)
            .chain([Mark::Horizontal(100.0 / RANK_BINS as f64), Mark::Include((0.0, 0.0))]);
        ranks.push(Panel::new(
            &*name,
            Axis::linear("Centile among all draws"),
            Axis::linear("Share of the chain (%)"),
            marks.collect(),
        ));
    }
    traces.extend(ranks);
    let caption = format!(
        "The parameters of {} with the largest R-hat. Chains that mix overlap with no trend, and share the ranks evenly.",
        draws.note("method")
    );
    page::figure(
        "Traces and ranks",
        &caption,
        &page::numbered(chains.keys().map(|chain| format!("chain {chain}"))),
        &traces,
        SMALL,
    )
}

/// The observed outcome against outcomes simulated from the posterior.
pub(crate) fn predictive(table: &Frame) -> Result<Markup> {
    let (value, outcome) = (table.column("value")?, table.note("outcome"));
    let mut panels = Vec::new();
    for (method, rows) in groups(table, "method", 0..table.rows())? {
        let draws = groups(table, "draw", rows)?;
        let points = |rows: &Vec<usize>| {
            let point = |(place, &row): (usize, &usize)| match table.columns.get("probability") {
                Some(probability) => (value.number(row), probability.number(row)),
                None => (place as f64, value.number(row)),
            };
            rows.iter().enumerate().map(point).collect()
        };
        let mut marks = draws.values().skip(1).map(|rows| Mark::FaintLine(5, points(rows))).collect_vec();
        marks.push(Mark::Line(INK, points(&draws[0])));
        panels.push(match table.columns.get("level") {
            Some(level) => Panel::new(
                method,
                Axis::categories(outcome, draws[0].iter().map(|&row| level.text(row))),
                Axis::linear("Share"),
                marks,
            ),
            None => Panel::new(method, Axis::linear(outcome), Axis::linear("Cumulative share"), marks),
        });
    }
    let caption = "Each light line is a data set simulated from the fitted model. If the dark line leaves their spread, the model misses something in the data.";
    page::figure(
        "Posterior predictive check",
        caption,
        &[(INK, "observed".into()), (5, "simulated".into())],
        &panels,
        LARGE,
    )
}
