//! Checks of a fit: the chains, the predictive distribution, and the calibration of a binary outcome.

use anyhow::Result;
use itertools::Itertools;
use maud::Markup;
use simnuts_store::Frame;

use crate::{
    columns, groups,
    page::{self, LARGE, SMALL},
    plot::{Axis, INK, Mark, Panel},
    tables::short,
};

const PARAMETERS_TRACED: usize = 3;
const POINTS_IN_A_TRACE: usize = 300;
const RANK_BINS: usize = 20;

/// Traces and rank plots of the parameters with the worst R-hat.
pub(super) fn chains(draws: &Frame, estimates: &Frame) -> Result<Markup> {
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
            Axis::percent("Centile among all draws"),
            Axis::percent("Share of the chain (%)"),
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
pub(super) fn predictive(table: &Frame) -> Result<Markup> {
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
                Axis::share("Share"),
                marks,
            ),
            None => Panel::new(method, Axis::linear(outcome), Axis::share("Cumulative share"), marks),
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

/// The share of events against their predicted chance.
pub(super) fn calibration(table: &Frame) -> Result<Markup> {
    let [predicted, observed, low, high, n] = columns(table, ["predicted", "observed", "conf_low", "conf_high", "n"])?;
    let panel = |(method, rows): (String, Vec<usize>)| {
        let at = |row: usize, y: &simnuts_store::Column| (100.0 * predicted.number(row), 100.0 * y.number(row));
        let bars = rows.iter().map(|&row| [at(row, low), at(row, high)]).collect_vec();
        let (least, most) = bars.iter().flatten().flat_map(|&(x, y)| [x, y]).minmax().into_option().unwrap_or_default();
        let text = |row: usize| {
            let (x, y) = at(row, observed);
            format!("predicted {}%, observed {}% of {}", short(x, 3), short(y, 3), n.text(row))
        };
        let points = rows.iter().map(|&row| (at(row, observed), text(row))).collect();
        let marks = vec![
            Mark::FaintLine(INK, vec![(least, least), (most, most)]),
            Mark::Segments(0, bars),
            Mark::Readable(0, points),
        ];
        Panel::new(method, Axis::percent("Predicted chance (%)"), Axis::percent("Observed share (%)"), marks)
    };
    let caption = "The rows are put in up to ten groups by their fitted chance. If the model fits, most of the intervals cross the \
                   diagonal. These are the rows that it was fitted to, so new ones would agree less well.";
    let panels = groups(table, "method", 0..table.rows())?.into_iter().map(panel).collect_vec();
    page::figure_for(table.note("outcome"), "Calibration", caption, &[], &panels, LARGE)
}
