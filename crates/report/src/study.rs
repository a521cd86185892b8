//! The report of a study: each measure against the setting that varies.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::{Column, Frame};

use crate::{
    columns, groups, optional,
    page::{self, SMALL},
    plot::{Axis, Mark, Panel},
    study_details::{self, Replicates},
    tables::{self, short},
};

/// Views stop being added once the page has this many bytes.
const SIZE_LIMIT: usize = 4_200_000;
const MOST_REMARKS: usize = 1000;
const MOST_VIEWS: usize = 60;
const MOST_POINTS: usize = 200;

/// The summary, laid out along one axis with a view for each combination of the others.
pub(crate) struct Layout<'a> {
    pub summary: &'a Frame,
    pub methods: Vec<&'a str>,
    pub parameters: Vec<&'a str>,
    pub level: f64,
    along: (&'a String, &'a Column),
}

/// How a measure is shown: its name, title, axis label, factor and line of reference.
type Shown<'a> = (&'a str, &'a str, &'a str, f64, Option<f64>);

impl<'a> Layout<'a> {
    fn new(summary: &'a Frame) -> Result<(Self, IndexMap<String, Vec<usize>>)> {
        let scenarios = groups(summary, "scenario", 0..summary.rows())?;
        let axes = tables::axes(summary);
        let richness = |(_, column): &&(&String, &Column)| {
            let count = scenarios.values().map(|rows| column.text(rows[0])).unique().count();
            (count > 1, !matches!(column, Column::Text(_)), count)
        };
        let along =
            axes.iter().max_by_key(richness).copied().or(summary.columns.first()).expect("`scenario` is a column");
        let mut views: IndexMap<String, Vec<usize>> = IndexMap::new();
        for rows in scenarios.into_values() {
            let label = axes
                .iter()
                .filter(|axis| axis.0 != along.0)
                .map(|(name, column)| format!("{name} = {}", column.text(rows[0])))
                .join(", ");
            views.entry(label).or_default().extend(rows);
        }
        let present = |column: &str, note: &str| {
            let present = groups(summary, column, 0..summary.rows())?;
            anyhow::Ok(summary.note(note).lines().filter(|name| present.contains_key(*name)).collect())
        };
        let level = summary.note("level").parse().unwrap_or(0.95);
        Ok((
            Self {
                summary,
                methods: present("method", "methods")?,
                parameters: present("parameter", "focus")?,
                level,
                along,
            },
            views,
        ))
    }

    /// The value of the axis in a row, for captions.
    pub fn setting(&self, row: usize) -> String {
        format!("{} = {}", self.along.0, self.along.1.text(row))
    }

    fn panel(
        &self,
        title: &str,
        rows: &[usize],
        (measure, _, label, factor, reference): Shown,
    ) -> Result<Option<Panel>> {
        let [method, value, mcse] = columns(self.summary, ["method", "value", "mcse"])?;
        let (name, setting) = self.along;
        let values = rows.iter().map(|&row| setting.text(row)).unique().collect_vec();
        let is_categorical = matches!(setting, Column::Text(_)) || values.len() == 1;
        let x = |row: usize| {
            if is_categorical {
                values.iter().position(|own| *own == setting.text(row)).unwrap_or(0) as f64
            } else {
                setting.number(row)
            }
        };
        let span = if is_categorical {
            12.0
        } else {
            rows.iter().map(|&row| x(row)).minmax().into_option().map_or(0.0, |(low, high)| high - low)
        };
        let is_share = factor > 1.0 && measure != "relative_bias";
        let bounded = |value: f64| if is_share { value.clamp(0.0, 1.0) } else { value };
        let mut marks = Vec::from_iter(reference.map(Mark::Horizontal));
        for (series, &own) in self.methods.iter().enumerate().rev() {
            let own = rows
                .iter()
                .copied()
                .filter(|&row| method.text(row) == own && value.number(row).is_finite())
                .sorted_by(|&a, &b| x(a).total_cmp(&x(b)));
            // Methods stand a little apart, so that their error bars can be told apart.
            let nudge =
                0.04 * span * (series as f64 - (self.methods.len() - 1) as f64 / 2.0) / self.methods.len() as f64;
            let point = |row: usize, errors: f64| {
                (
                    x(row) + nudge,
                    factor * bounded(value.number(row) + if errors == 0.0 { 0.0 } else { errors * mcse.number(row) }),
                )
            };
            let own = own.clone().step_by(own.len().div_ceil(MOST_POINTS).max(1)).collect_vec();
            let points = own.iter().map(|&row| point(row, 0.0)).collect_vec();
            if !points.is_empty() {
                marks.push(Mark::Segments(
                    series,
                    own.iter()
                        .filter(|&&row| mcse.number(row) > 0.0)
                        .map(|&row| [point(row, -1.96), point(row, 1.96)])
                        .collect(),
                ));
                marks.extend((!is_categorical).then(|| Mark::Line(series, points.clone())));
                marks.push(Mark::Points(series, points));
            }
        }
        let axis = if is_categorical { Axis::categories(name, values) } else { Axis::linear(name) };
        Ok((marks.len() > usize::from(reference.is_some()))
            .then(|| Panel::new(title, axis, Axis::linear(label), marks)))
    }

    fn figures(&self, rows: &[usize], subset: &str) -> Result<Markup> {
        let [parameter, subsets] = columns(self.summary, ["parameter", "subset"])?;
        let by_measure =
            groups(self.summary, "measure", rows.iter().copied().filter(|&row| subsets.text(row) == subset))?;
        let alpha = 100.0 * (1.0 - self.level) / if self.summary.note("test") == "two-sided" { 1.0 } else { 2.0 };
        let measures = [
            ("relative_bias", "Relative bias", "Relative bias (%)", 100.0, Some(0.0)),
            ("bias", "Bias", "Bias", 1.0, Some(0.0)),
            ("coverage", "Coverage", "Coverage (%)", 100.0, Some(100.0 * self.level)),
            ("power", "Power", "Power (%)", 100.0, None),
            ("ci_length", "Interval length", "Mean length", 1.0, None),
            ("type_1_error", "Type I error", "Type I error (%)", 100.0, Some(alpha)),
            ("convergence", "Convergence", "Converged (%)", 100.0, Some(100.0)),
        ];
        let figure = |shown: Shown| {
            let (name, title, .., reference) = shown;
            let rows = by_measure.get(name).map_or(&[][..], Vec::as_slice);
            let parameters = &self.parameters
                [..if name == "convergence" { self.parameters.len().min(1) } else { self.parameters.len() }];
            // Plain bias is for the parameters whose truth is zero throughout.
            let relative = by_measure.get("relative_bias").map_or(&[][..], Vec::as_slice);
            let is_shown = |own: &&&str| name != "bias" || relative.iter().all(|&row| parameter.text(row) != **own);
            let panels = parameters.iter().filter(is_shown).map(|&own| {
                let rows = rows.iter().copied().filter(|&row| parameter.text(row) == own).collect_vec();
                self.panel(if name == "convergence" { "Fits that converged" } else { own }, &rows, shown)
            });
            let nominal =
                reference.map_or(String::new(), |level| format!(" The dashed line is the ideal, {}.", short(level, 4)));
            let caption = format!("Bars are 95% intervals for the Monte Carlo error.{nominal}");
            page::figure(
                title,
                &caption,
                &page::numbered(&self.methods),
                &panels.flatten_ok().collect::<Result<Vec<_>>>()?,
                SMALL,
            )
        };
        let extras = tables::extra_measures(self.summary).into_iter().map(|name| (name, name, name, 1.0, None));
        Ok(html! { @for shown in measures.into_iter().chain(extras) { (figure(shown)?) } })
    }
}

pub(crate) fn page(folder: &Path) -> Result<Markup> {
    let summary = &tables::read_summary(folder)?;
    let (layout, mut views) = Layout::new(summary)?;
    let (is_calibration, scenario) = (summary.note("kind") == "calibration", summary.column("scenario")?);
    let scenarios = groups(summary, "scenario", 0..summary.rows())?;
    if is_calibration {
        views = scenarios
            .iter()
            .map(|(number, rows)| {
                let settings = tables::axes(summary)
                    .into_iter()
                    .map(|(name, column)| format!(", {name} = {}", column.text(rows[0])));
                (format!("scenario {number}{}", settings.format("")), rows.clone())
            })
            .collect();
    }
    let view_count = views.len();
    // Single replicates are shown for the last scenario of each view.
    let last_rows = views.values().take(MOST_VIEWS).map(|rows| rows[rows.len() - 1]).collect_vec();
    let replicates =
        Replicates::read(folder, &layout, &last_rows.iter().map(|&row| scenario.number(row) as usize).collect_vec())?;

    let (mut drawn, mut size) = (Vec::new(), 0);
    for (index, (rows, &last)) in views.values().zip(&last_rows).enumerate() {
        let number = scenario.number(last) as usize;
        let view = html! {
            @if is_calibration {
                .view data-view=(index) { (replicates.rank_plots(&layout, number)?) }
            } @else {
                @for (k, subset) in ["own", "common"].into_iter().enumerate() {
                    .view data-view=(index) data-subset=(k) { (layout.figures(rows, subset)?) }
                }
                .view data-view=(index) { (replicates.zip_plots(&layout, number, &layout.setting(last))?) }
            }
        };
        size += view.0.len();
        if size > SIZE_LIMIT && index > 0 {
            break;
        }
        drawn.push(view);
    }
    views.truncate(drawn.len());

    let margin = Some(summary.note("margin"))
        .filter(|&margin| margin != "0")
        .map_or(String::new(), |margin| format!(", with a margin of {margin}"));
    let subsets = ["each method's converged fits (own)", "data sets where all converged (common)"].map(String::from);
    let body = html! {
        p { "Scenarios: " (scenarios.len()) ". Methods: " (layout.methods.join(", ")) ". Intervals: " (short(100.0 * layout.level, 4)) "%. Test: " (summary.note("test")) (margin) "." }
        @if !summary.note("remarks").is_empty() { ul { @for remark in summary.note("remarks").lines().take(MOST_REMARKS) { li { (remark) } } } }
        @if is_calibration {
            @let (table, passes) = tables::calibration_verdict(summary)?;
            @match passes {
                Some(true) => p.good { "The ranks are consistent with a correct posterior." },
                Some(false) => p.bad { "The ranks are not uniform: the fit does not match the model that made the data." },
                None => p.bad { "There is no verdict: the fits are too few to judge. It takes 50 in each scenario, and 90% must converge." },
            }
            (page::table(&table))
        }
        @if drawn.len() < view_count { p.bad { "Only the first " (drawn.len()) " of " (view_count) " combinations of settings are drawn. All are in summary.parquet." } }
        section {
            .controls {
                (page::menu("view", "Setting", &views.keys().cloned().collect_vec()))
                @if !is_calibration { (page::menu("subset", "Replicates", &subsets)) }
            }
            @for view in drawn { (view) }
        }
        @if !is_calibration { h2 { "In numbers" } (page::table(&tables::performance(summary)?)) }
        @if let Some(outcomes) = optional(folder, "outcomes")? { (study_details::failures_and_time(&layout, &outcomes)?) }
    };
    Ok(page::document(
        &format!("{}: {}", if is_calibration { "Calibration" } else { "Simulation study" }, summary.note("generator")),
        body,
    ))
}
