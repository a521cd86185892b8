//! The parts of a study's report that show single replicates, failures and time.

use std::{collections::HashMap, path::Path};

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::Frame;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::results::Results;
use crate::{
    columns, groups,
    page::{self, SMALL},
    plot::{Axis, Mark, Panel},
    tables,
};

const MOST_REPLICATES: usize = 20_000;
const ZIP_LINES: usize = 100;
/// Ranks run from 0 to one below this.
const RANKS: f64 = 100.0;
const RANK_BINS: usize = 10;

/// One converged fit: its interval less the truth, and its rank in a calibration.
#[derive(Clone, Copy)]
struct Replicate {
    low: f64,
    high: f64,
    rank: f64,
}

/// By scenario, and by the places of the method and the parameter.
pub(super) struct Replicates(HashMap<(usize, usize, usize), Vec<Replicate>>);

impl Replicates {
    /// Reads some scenarios from `estimates.parquet`, if the folder has it.
    pub fn read(folder: &Path, results: &Results, scenarios: &[usize]) -> Result<Option<Self>> {
        const COLUMNS: [&str; 7] = ["scenario", "method", "parameter", "status", "truth", "conf_low", "conf_high"];
        let (path, mut all) = (folder.join("estimates.parquet"), HashMap::<_, Vec<_>>::new());
        if !path.is_file() {
            return Ok(None);
        }
        let wanted = |name: &str| name == "rank" || COLUMNS.contains(&name);
        Frame::read_batches(&path, wanted, |batch| {
            let [scenario, method, parameter, status, truth, low, high] = columns(&batch, COLUMNS)?;
            for row in (0..batch.rows())
                .filter(|&row| scenarios.contains(&(scenario.number(row) as usize)) && status.text(row) == "ok")
            {
                let place = |names: &[&str], name: &str| names.iter().position(|known| *known == name);
                let Some(places) =
                    place(&results.methods, &method.text(row)).zip(place(&results.parameters, &parameter.text(row)))
                else {
                    continue;
                };
                let kept = all.entry((scenario.number(row) as usize, places.0, places.1)).or_default();
                let rank = batch.columns.get("rank").map_or(f64::NAN, |rank| rank.number(row));
                let replicate = Replicate {
                    low: low.number(row) - truth.number(row),
                    high: high.number(row) - truth.number(row),
                    rank,
                };
                kept.extend((kept.len() < MOST_REPLICATES && replicate.low <= replicate.high).then_some(replicate));
            }
            Ok(())
        })?;
        Ok(all.values().any(|own| !own.is_empty()).then_some(Self(all)))
    }

    fn each<'a>(&'a self, results: &'a Results, scenario: usize) -> impl Iterator<Item = (String, &'a [Replicate])> {
        let pairs = results.methods.iter().enumerate().cartesian_product(results.parameters.iter().enumerate());
        let found = pairs.filter_map(move |((m, method), (p, parameter))| {
            Some((format!("{method}: {parameter}"), &self.0.get(&(scenario, m, p))?[..]))
        });
        found.filter(|(_, replicates)| !replicates.is_empty())
    }

    pub fn zip_plots(&self, results: &Results, scenario: usize, setting: &str) -> Result<Markup> {
        let panel = |(title, replicates): (String, &[Replicate])| {
            // An open end is drawn at the edge of the plot, and such intervals are sorted by the end that they have.
            let ends = replicates.iter().flat_map(|own| [own.low, own.high]).filter(|end| end.is_finite());
            let edge = ends.fold(0.0, |edge, end| end.abs().max(edge));
            let replicates =
                replicates.iter().map(|own| Replicate { low: own.low.max(-edge), high: own.high.min(edge), ..*own });
            let distance = |own: &Replicate| (own.low + own.high).abs() / (own.high - own.low);
            let sorted = replicates.sorted_by(|a, b| distance(a).total_cmp(&distance(b))).collect_vec();
            let count = sorted.len().min(ZIP_LINES);
            let lines = (0..count).map(|k| (k as f64 + 0.5) / count as f64).map(|share| {
                let own = sorted[(share * sorted.len() as f64) as usize];
                [(own.low, 100.0 * share), (own.high, 100.0 * share)]
            });
            let (covering, missing) = lines.partition(|[low, high]| low.0 <= 0.0 && high.0 >= 0.0);
            let marks = vec![
                Mark::Segments(5, covering),
                Mark::Segments(1, missing),
                Mark::Vertical(0.0),
                Mark::Horizontal(100.0 * results.level),
            ];
            Panel::new(title, Axis::linear("Interval minus the truth"), Axis::percent("Centile of the error"), marks)
        };
        let caption = format!(
            "Each line is one replicate's interval, at up to {ZIP_LINES} evenly spaced centiles of its \
             error relative to its length. With correct coverage the colour changes at the dashed line, and with bias the zip leans."
        );
        let legend = [(5, "covers the truth".into()), (1, "misses it".into())];
        page::figure_for(
            setting,
            "Zip plots",
            &caption,
            &legend,
            &self.each(results, scenario).map(panel).collect_vec(),
            (SMALL.0, 230),
        )
    }

    pub fn rank_plots(&self, results: &Results, scenario: usize, setting: &str) -> Result<Markup> {
        let panel = |(title, replicates): (String, &[Replicate])| {
            let (counts, width) = (
                replicates.iter().map(|own| (own.rank * RANK_BINS as f64 / RANKS) as usize).counts(),
                RANKS / RANK_BINS as f64,
            );
            let bar = |bin: usize| {
                [
                    (bin as f64 * width + 0.5, 0.0),
                    ((bin + 1) as f64 * width - 0.5, *counts.get(&bin).unwrap_or(&0) as f64),
                ]
            };
            let expected = Binomial::new(1.0 / RANK_BINS as f64, replicates.len() as u64)?;
            let limit = |probability: f64| (0..).find(|&count| expected.cdf(count) >= probability).unwrap_or(0) as f64;
            let marks = vec![
                Mark::Bars(5, (0..RANK_BINS).map(bar).collect()),
                Mark::Horizontal(limit(0.005)),
                Mark::Horizontal(limit(0.995)),
            ];
            Ok(Panel::new(title, Axis::linear("Rank of the truth among the draws"), Axis::linear("Replicates"), marks))
        };
        let caption = "A correct posterior gives uniform ranks, and then 99% of the bars end between the dashed lines. \
                       A slope means bias, a U means intervals that are too narrow, and a hump means intervals that are too wide.";
        page::figure_for(
            setting,
            "Rank plots",
            caption,
            &[],
            &self.each(results, scenario).map(panel).collect::<Result<Vec<_>>>()?,
            (SMALL.0, 200),
        )
    }
}

pub(super) fn failures_and_time(results: &Results, outcomes: &Frame) -> Result<Markup> {
    let ([fits, seconds], by_method) =
        (columns(outcomes, ["fits", "seconds"])?, groups(outcomes, "method", 0..outcomes.rows())?);
    let marks = results.methods.iter().enumerate().filter_map(|(series, &method)| {
        let [fits, seconds] = [fits, seconds]
            .map(|column| by_method.get(method).into_iter().flatten().map(|&row| column.number(row)).sum::<f64>());
        (seconds > 0.0)
            .then(|| Mark::Points(series, vec![(1e3 * seconds / fits, (results.methods.len() - 1 - series) as f64)]))
    });
    let panel = Panel::new(
        "Mean time of a fit",
        Axis::log("Milliseconds"),
        Axis::categories("", results.methods.iter().rev().copied()),
        marks.collect(),
    );
    let (failures, warnings) = (tables::failures(outcomes)?, tables::warnings(outcomes)?);
    Ok(html! {
        h2 { "Failures and time" }
        @if failures.rows.is_empty() { p.good { "Every fit converged." } } @else { (page::table(&failures)) }
        @if !warnings.rows.is_empty() { (page::table(&warnings)) }
        (page::figure("Time by method", "Each fit runs on one core.", &[], &Vec::from_iter((panel.marks.len() > 1).then_some(panel)), (page::LARGE.0, 100 + 24 * results.methods.len() as i32))?)
        (page::table(&tables::timings(outcomes)?))
    })
}
