//! Each measure against a setting that varies, or against all of them.

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_store::Column;

use super::{
    grid::{Factor, View},
    results::Results,
};
use crate::{
    page::{self, SMALL, WIDE},
    plot::{Axis, Loop, Mark, Panel},
    tables::{Scale, short},
};

/// The measures that get a figure, besides those of extra numbers.
const DRAWN: [&str; 8] =
    ["relative_bias", "bias", "coverage", "power", "ci_length", "type_1_error", "rmse", "convergence"];
/// With more scenarios than this along the axis, markers and bars would hide the lines.
const MOST_MARKED: usize = 120;
/// Methods stand a little apart, so that their error bars can be told apart: by this share of an axis of numbers, and
/// of the room that a category has.
const NUDGES: (f64, f64) = (0.04, 0.5);

/// The figures of one view and one subset.
pub(super) struct Figures<'a> {
    pub results: &'a Results<'a>,
    /// `None` for a nested-loop plot.
    pub along: Option<&'a Factor<'a>>,
    pub view: &'a View,
    pub subset: usize,
}

impl Figures<'_> {
    /// The axis for some scenarios, the position of each, and whether those are numbers.
    fn axis(&self, scenarios: &[usize]) -> (Axis, Vec<f64>, bool) {
        let grid = &self.results.grid;
        let in_turn = (0..scenarios.len()).map(|k| k as f64).collect();
        let Some(Factor { name, column, values, places, .. }) = self.along else {
            let nest = |own: &Factor| {
                let drawn = scenarios.iter().map(|&k| own.places[k]).sorted().dedup().collect_vec();
                let places = scenarios.iter().map(|&k| drawn.partition_point(|&place| place < own.places[k])).collect();
                Loop {
                    name: own.name.into(),
                    values: drawn.iter().map(|&place| own.values[place].clone()).collect(),
                    places,
                }
            };
            return (Axis::nested(grid.factors.iter().map(nest).collect()), in_turn, false);
        };
        let numbers = scenarios.iter().map(|&k| column.number(grid.scenarios[k].1[0])).collect_vec();
        if matches!(column, Column::Text(_)) || scenarios.len() == 1 || !numbers.iter().all(|own| own.is_finite()) {
            (Axis::categories(*name, scenarios.iter().map(|&k| &values[places[k]])), in_turn, false)
        } else {
            (Axis::linear(*name), numbers, true)
        }
    }

    fn values(&self, measure: usize, parameter: usize) -> impl Iterator<Item = f64> {
        let each = (0..self.results.methods.len()).cartesian_product(&self.view.scenarios);
        each.filter_map(move |(method, &scenario)| {
            Some(self.results.get([self.subset, measure, parameter, method, scenario])?[0])
        })
    }

    fn panel(&self, title: &str, [measure, parameter]: [usize; 2], ideal: Option<f64>) -> Panel {
        let (Results { methods, grid, .. }, shown) = (self.results, &self.results.measures[measure]);
        let has_value = |scenario| {
            (0..methods.len()).any(|k| self.results.get([self.subset, measure, parameter, k, scenario]).is_some())
        };
        let scenarios = &self.view.scenarios.iter().copied().filter(|&own| has_value(own)).collect_vec();
        let (axis, positions, is_numeric) = self.axis(scenarios);
        let spread = if is_numeric { NUDGES.0 * (positions[positions.len() - 1] - positions[0]) } else { NUDGES.1 };
        let height =
            |value: f64| shown.factor() * if shown.scale == Scale::Share { value.clamp(0.0, 1.0) } else { value };
        let mut marks = Vec::from_iter(ideal.map(Mark::Horizontal));
        for (method, name) in methods.iter().enumerate().rev() {
            let nudge = spread * ((method as f64 + 0.5) / methods.len() as f64 - 0.5);
            let (mut line, mut bars, mut points) = (Vec::new(), Vec::new(), Vec::new());
            let mut positions = positions.iter().zip(scenarios).peekable();
            for &scenario in &self.view.scenarios {
                let x = positions.next_if(|own| *own.1 == scenario).map(|own| *own.0);
                let found = self.results.get([self.subset, measure, parameter, method, scenario]);
                let Some((x, [value, error])) = x.zip(found.filter(|own| own[0].is_finite())) else {
                    // A line must not bridge a scenario that has no value, as power has none at the null.
                    marks.push(Mark::Line(method, std::mem::take(&mut line)));
                    continue;
                };
                let (at, y) = (x + nudge, height(value));
                match self.along {
                    None => line.extend([(x - 0.5, y), (x + 0.5, y)]),
                    Some(_) => line.extend(is_numeric.then_some((at, y))),
                }
                if scenarios.len() <= MOST_MARKED || line.is_empty() {
                    let has_bar = error > 0.0 && self.along.is_some();
                    bars.extend(has_bar.then(|| [-1.96, 1.96].map(|errors| (at, height(value + errors * error)))));
                    let setting = self.along.map_or_else(|| grid.settings(scenario), |own| own.at(scenario));
                    points.push(((at, y), format!("{name}, {setting}: {}", shown.spell(value, error))));
                }
            }
            marks.extend([Mark::Segments(method, bars), Mark::Line(method, line), Mark::Readable(method, points)]);
        }
        let y = if shown.scale == Scale::Share { Axis::percent(shown.label()) } else { Axis::linear(shown.label()) };
        Panel::new(title, axis, y, marks)
    }

    fn figure(&self, measure: usize, setting: &str) -> Result<Markup> {
        let Results { summary, measures, parameters, methods, level, .. } = self.results;
        let has = |measure: usize, parameter: usize| self.values(measure, parameter).next().is_some();
        let alpha = (1.0 - level) / if summary.note("test") == "two-sided" { 1.0 } else { 2.0 };
        let mut panels = (0..parameters.len()).filter(|&k| has(measure, k)).map(|k| (k, parameters[k])).collect_vec();
        let ideal = match measures[measure].name {
            "relative_bias" => Some(0.0),
            "bias" => {
                // Plain bias is for the parameters whose truth is zero somewhere.
                let relative = measures.iter().position(|own| own.name == "relative_bias");
                let count = |measure: usize, parameter: usize| self.values(measure, parameter).count();
                panels.retain(|&(k, _)| relative.is_none_or(|relative| count(relative, k) < count(measure, k)));
                Some(0.0)
            }
            "coverage" => Some(100.0 * level),
            "type_1_error" => Some(100.0 * alpha),
            "convergence" => {
                let lacking = panels.iter().find(|&&(k, _)| self.values(measure, k).any(|share| share < 1.0));
                panels = lacking.map(|&(k, _)| (k, "Fits that converged")).into_iter().collect();
                Some(100.0)
            }
            _ => None,
        };
        let (size, guide) = match self.along {
            Some(_) => (SMALL, "Bars are 95% intervals for the Monte Carlo error."),
            None => (
                WIDE,
                "A nested-loop plot: each step is a scenario, and the grey steps below give its settings, from the first value up.",
            ),
        };
        let nominal =
            ideal.map_or(String::new(), |level| format!(" The dashed line is the ideal, {}.", short(level, 4)));
        let panels = panels.into_iter().map(|(k, title)| self.panel(title, [measure, k], ideal)).collect_vec();
        let setting = if measures[measure].counts_all_fits() { &self.view.label } else { setting };
        page::figure_for(
            setting,
            measures[measure].title,
            &format!("{guide}{nominal}"),
            &page::numbered(methods),
            &panels,
            size,
        )
    }

    /// `setting` says which view and subset it is.
    pub fn draw(&self, setting: &str) -> Result<Markup> {
        let measures = &self.results.measures;
        let usual = DRAWN.iter().filter_map(|name| measures.iter().position(|own| own.name == *name));
        let extras = measures.iter().positions(|own| own.is_extra());
        Ok(html! { @for measure in usual.chain(extras) { (self.figure(measure, setting)?) } })
    }
}
