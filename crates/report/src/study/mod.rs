//! The report of a study: each measure against the settings that vary, in figures and in numbers.

mod design;
mod details;
mod figures;
mod grid;
mod numbers;
mod results;

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, PreEscaped, html};
use simnuts_analysis::{Explain, Outline};

use self::{details::Replicates, figures::Figures, results::Results};
use crate::{optional, page, tables};

/// Figures are left out that would take the page beyond this many bytes,
const SIZE_LIMIT: usize = 4_900_000;
/// unless the table alone is so large that they would get less than this.
const LEAST_ROOM: usize = 1_500_000;
/// The most scenarios whose single replicates are shown.
const MOST_DETAILED: usize = 7;
const MOST_RANKED: usize = 60;
const SUBSET_NAMES: [&str; 2] = ["each method's converged fits", "the data sets on which all methods converged"];

/// An element that is shown only while the menu `key` has this `place`.
fn view(key: &str, place: usize, contents: Markup) -> Markup {
    PreEscaped(format!("<div class=\"view\" data-{key}=\"{place}\">{}</div>", contents.0))
}

/// The figures of every view along every axis, as far as there is `room`, in bytes.
fn all_figures(results: &Results, differs: &[bool], room: usize) -> Result<Markup> {
    let (grid, mut size) = (&results.grid, 0);
    let no_room = || html! { p.bad { "The page has no room for these figures. Their numbers are in the table below, or in summary.parquet." } };
    let mut draw = |along: Option<usize>, view: &grid::View| {
        if size > room {
            return anyhow::Ok(no_room());
        }
        let figures = |subset| Figures { results, along: along.map(|k| &grid.factors[k]), view, subset };
        let drawn = if view.scenarios.iter().any(|&scenario| differs[scenario]) {
            let setting = |subset: usize| {
                [&*view.label, SUBSET_NAMES[subset]].into_iter().filter(|own| !own.is_empty()).join("; ")
            };
            html! { @for subset in 0..2 { .view data-subset=(subset) { (figures(subset).draw(&setting(subset))?) } } }
        } else {
            figures(0).draw(&view.label)?
        };
        let is_first = size == 0;
        size += drawn.0.len();
        Ok(if is_first || size <= room { drawn } else { no_room() })
    };
    Ok(html! {
        @for (axis, layout) in grid.layouts.iter().enumerate() {
            .view.by-method data-axis=(axis) {
                @for (place, own) in layout.views.iter().enumerate() { (view(&format!("view{axis}"), place, draw(layout.along, own)?)) }
            }
        }
    })
}

fn controls(results: &Results, has_two_subsets: bool) -> Markup {
    let grid = &results.grid;
    let axes =
        grid.layouts.iter().map(|own| own.along.map_or("all settings (nested loops)", |k| grid.factors[k].name).into());
    html! {
        .controls {
            (page::menu("axis", "Horizontal axis", &axes.collect_vec(), 0))
            @for (axis, layout) in grid.layouts.iter().enumerate() {
                span.view data-axis=(axis) hidden[axis > 0] {
                    (page::menu(&format!("view{axis}"), "Setting", &layout.views.iter().map(|own| own.label.clone()).collect_vec(), layout.first_shown()))
                }
            }
            (page::menu("subset", "Replicates", &SUBSET_NAMES.map(String::from)[..1 + usize::from(has_two_subsets)], 0))
            span.methods hidden[results.methods.len() < 2] {
                @for (k, name) in results.methods.iter().enumerate() {
                    label { input type="checkbox" name={ "method" (k) } value=(k) checked autocomplete="off"; " " (name) }
                }
            }
        }
    }
}

/// A figure of single replicates for some `scenarios`, with a menu to choose among them.
fn by_scenario(
    folder: &Path,
    results: &Results,
    scenarios: &[usize],
    draw: fn(&Replicates, &Results, usize, &str) -> Result<Markup>,
) -> Result<Markup> {
    let grid = &results.grid;
    let numbers: Vec<usize> = scenarios.iter().map(|&k| grid.scenarios[k].0.parse()).try_collect()?;
    let Some(replicates) = Replicates::read(folder, results, &numbers)? else { return Ok(html! {}) };
    let label =
        |&k: &usize| [format!("scenario = {}", grid.scenarios[k].0), grid.settings(k)].into_iter().dedup().join(", ");
    let labels = scenarios.iter().map(label).collect_vec();
    Ok(html! {
        h2 { "Single replicates" }
        .options { (page::menu("scenario", "Scenario", &labels, 0)) }
        @for (place, (&number, label)) in numbers.iter().zip(&labels).enumerate() {
            .view data-scenario=(place) { (draw(&replicates, results, number, label)?) }
        }
    })
}

fn calibration(folder: &Path, results: &Results) -> Result<Markup> {
    let (table, passes) = tables::calibration_verdict(results.summary)?;
    let scenarios = (0..results.grid.scenarios.len().min(MOST_RANKED)).collect_vec();
    Ok(html! {
        @match passes {
            Some(true) => p.good { "The ranks are consistent with a correct posterior." },
            Some(false) => p.bad { "The ranks are not uniform: the fit does not match the model that made the data." },
            None => p.bad { "There is no verdict: the fits are too few to judge. It takes 50 in each scenario, and 90% must converge." },
        }
        (page::table(&table))
        (by_scenario(folder, results, &scenarios, Replicates::rank_plots)?)
    })
}

fn performance(folder: &Path, results: &Results) -> Result<Markup> {
    let count = results.grid.scenarios.len();
    let differs = (0..count).map(|scenario| results.has_two_subsets(scenario)).collect_vec();
    // Evenly spaced, and ending with the last.
    let detailed = (0..count).rev().step_by(count.div_ceil(MOST_DETAILED).max(1)).sorted().collect_vec();
    let (table, zips) =
        (numbers::section(results, &differs), by_scenario(folder, results, &detailed, Replicates::zip_plots)?);
    let room = SIZE_LIMIT.saturating_sub(table.0.len() + zips.0.len()).max(LEAST_ROOM);
    Ok(html! {
        section {
            (controls(results, differs.contains(&true)))
            (all_figures(results, &differs, room)?)
            (table)
        }
        (zips)
    })
}

pub(crate) fn page(folder: &Path, explain: Explain) -> Result<Markup> {
    let summary = &tables::read_summary(folder)?;
    let outline = &Outline::stored(summary)?;
    // Another program's names may mean anything.
    let explain: Explain = if outline.is_imported { |_, _| None } else { explain };
    let results = &Results::new(summary, explain)?;
    let is_calibration = summary.note("kind") == "calibration";
    let body = html! {
        (design::headline(results, outline))
        (if is_calibration { calibration(folder, results)? } else { performance(folder, results)? })
        @if let Some(outcomes) = optional(folder, "outcomes")? { (details::failures_and_time(results, &outcomes)?) }
        (design::section(results, outline, explain)?)
    };
    let kind = if is_calibration { "Calibration" } else { "Simulation study" };
    Ok(page::document(&format!("{kind}: {}", summary.note("generator")), body))
}
