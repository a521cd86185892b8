//! The table of a study's page: a row for each scenario and parameter, and a column for each method.

use itertools::Itertools;
use maud::{Markup, html};

use super::results::Results;
use crate::page;

/// A page with more cells than this would be slow to open. Measures are then left out, though never all.
const MOST_CELLS: usize = 300_000;
/// The table opens at the first of these that the study has.
const FIRST_SHOWN: [&str; 2] = ["power", "type_1_error"];

/// `differs` says for each scenario whether its two subsets do.
pub(super) fn section(results: &Results, differs: &[bool]) -> Markup {
    let Results { grid, methods, parameters, measures, .. } = results;
    // For each scenario, its view along each axis.
    let mut views = vec![Vec::new(); grid.scenarios.len()];
    for layout in &grid.layouts {
        for (place, view) in layout.views.iter().enumerate() {
            view.scenarios.iter().for_each(|&scenario| views[scenario].push(place));
        }
    }
    let factors = grid.factors.iter().filter(|own| own.name != "scenario").collect_vec();
    let subsets: &[usize] = if differs.contains(&true) { &[0, 1] } else { &[0] };
    let cells_of_a_measure =
        subsets.len() * grid.scenarios.len() * parameters.len() * (2 + factors.len() + methods.len());
    let is_first = |&k: &usize| FIRST_SHOWN.contains(&measures[k].name);
    let by_interest = (0..measures.len()).sorted_by_key(|k| !is_first(k));
    let kept = by_interest.take((MOST_CELLS / cells_of_a_measure.max(1)).max(1)).sorted().collect_vec();
    let shown = || kept.iter().map(|&k| &measures[k]).enumerate();

    let row = |subset: usize, measure: usize, parameter: usize, scenario: usize| {
        let cells =
            (0..methods.len()).map(|method| results.text([subset, measure, parameter, method, scenario])).collect_vec();
        html! {
            @if cells.iter().any(Option::is_some) {
                tr data-views=(views[scenario].iter().join(" ")) {
                    td.label { (parameters[parameter]) }
                    td.label { (grid.scenarios[scenario].0) }
                    @for own in &factors { td.label { (own.values[own.places[scenario]]) } }
                    @for (method, cell) in cells.iter().enumerate() { td data-series=(method) { (cell.as_deref().unwrap_or("")) } }
                }
            }
        }
    };
    let labels = [[&["parameter"], &parameters[..]].concat(), vec!["scenario"]].into_iter();
    let labels =
        labels.chain(factors.iter().map(|own| own.values.iter().map(String::as_str).chain([own.name]).collect()));
    let width = page::least_width(labels.chain(methods.iter().map(|&name| vec![name, "(0.000001)"])));
    let chosen = kept.iter().position(is_first).unwrap_or(0);
    html! {
        section #numbers .by-method {
            h2 { "In numbers" }
            .options {
                (page::menu("measure", "Measure", &shown().map(|own| own.1.label()).collect_vec(), chosen))
                label hidden[grid.layouts.iter().all(|own| own.views.len() < 2)] { input type="checkbox" name="whole" autocomplete="off"; " every scenario" }
                span { "Save as " @for (format, name) in [("csv", "CSV"), ("md", "Markdown"), ("tex", "LaTeX")] { button type="button" data-format=(format) { (name) } " " } }
            }
            @for (k, own) in shown() { p.view.aside data-measure=(k) { (own.title) " is " (own.meaning) "." } }
            p.if-empty { "These scenarios have no value of this measure." }
            .scroll { table style=(width) {
                caption {
                    @for ((k, own), &subset) in shown().cartesian_product(subsets) {
                        span.view data-measure=(k) data-subset=(subset) {
                            (own.label()) " over " (if own.counts_all_fits() { "all fits" } else { super::SUBSET_NAMES[subset] })
                        }
                    }
                    span { ", with Monte Carlo errors in brackets" }
                }
                thead { tr {
                    @for name in ["parameter", "scenario"].into_iter().chain(factors.iter().map(|own| own.name)) { th.label { (name) } }
                    @for (k, name) in methods.iter().enumerate() { th data-series=(k) { (name) } }
                } }
                @for (&subset, (place, &measure)) in subsets.iter().cartesian_product(kept.iter().enumerate()) {
                    tbody.view data-subset=(subset) data-measure=(place) hidden[(subset, place) != (0, chosen)] {
                        @for (parameter, scenario) in (0..parameters.len()).cartesian_product(0..grid.scenarios.len()) {
                            (row(subset, measure, parameter, scenario))
                        }
                    }
                }
            } }
            @if kept.len() < measures.len() { p.aside { "The study is too large for a table of every measure. All are in summary.parquet." } }
        }
    }
}
