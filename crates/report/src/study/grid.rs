//! The scenarios of a summary, and the ways to lay them out along an axis.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_analysis::{
    Explain, Term,
    estimates::{FIXED_COLUMNS, SUMMARY_COLUMNS},
};
use simnuts_store::{Column, Frame};

use crate::{groups, tables};

/// From this many settings that vary, the page opens at the nested-loop plot.
const MANY_FACTORS: usize = 3;

/// An axis as its config names it, where the prefix that keeps it apart in the summary is not needed on the page.
fn as_configured(name: &str) -> &str {
    let is_taken = |own: &&str| SUMMARY_COLUMNS.contains(own) || FIXED_COLUMNS.contains(own);
    name.strip_prefix("setting_")
        .filter(is_taken)
        .filter(|own| !["scenario", "parameter"].contains(own))
        .unwrap_or(name)
}

/// A setting that varies.
pub(super) struct Factor<'a> {
    pub name: &'a str,
    pub column: &'a Column,
    /// Ascending if they are numbers, and otherwise as they first appear.
    pub values: Vec<String>,
    /// What each stands for, if it is a code.
    pub meanings: Vec<Option<String>>,
    /// Each scenario's place among them.
    pub places: Vec<usize>,
}

impl<'a> Factor<'a> {
    /// `rows` has a row of each scenario.
    fn new(name: &'a str, column: &'a Column, rows: &[usize], explain: impl Fn(Term) -> Option<String>) -> Self {
        let mut distinct = rows.iter().copied().unique_by(|&row| column.text(row)).collect_vec();
        if !matches!(column, Column::Text(_)) {
            distinct.sort_by(|&a, &b| column.number(a).total_cmp(&column.number(b)));
        }
        let values: indexmap::IndexSet<_> = distinct.into_iter().map(|row| column.text(row)).collect();
        let places = rows.iter().filter_map(|&row| values.get_index_of(&column.text(row))).collect();
        let meanings = values.iter().map(|value| explain(Term::Value(name, value))).collect();
        Self { name, column, meanings, values: values.into_iter().map(String::from).collect(), places }
    }

    /// `name = value`.
    pub fn at(&self, scenario: usize) -> String {
        format!("{} = {}", self.name, self.values[self.places[scenario]])
    }

    /// The value in this place, with what it stands for.
    pub fn explained(&self, place: usize) -> String {
        with_meaning(&self.values[place], self.meanings[place].as_deref())
    }

    /// Whether its value settles that of `other`.
    fn settles(&self, other: &Self) -> bool {
        self.places.iter().zip(&other.places).unique().count() == self.values.len()
    }
}

pub(super) fn with_meaning(value: &str, meaning: Option<&str>) -> String {
    meaning.map_or(value.into(), |meaning| format!("{value} ({meaning})"))
}

/// The scenarios that share a set of figures.
pub(super) struct View {
    /// The settings that they have in common.
    pub label: String,
    pub scenarios: Vec<usize>,
}

/// A choice of the horizontal axis.
pub(super) struct Layout {
    /// The place of its factor. `None` is all of them, as nested loops.
    pub along: Option<usize>,
    pub views: Vec<View>,
}

impl Layout {
    /// The view to open at: the first with the most scenarios.
    pub fn first_shown(&self) -> usize {
        self.views.iter().position_min_by_key(|own| std::cmp::Reverse(own.scenarios.len())).unwrap_or(0)
    }
}

/// Scenarios are known by their places in it.
pub(super) struct Grid<'a> {
    /// Each scenario's number, and its rows of the summary.
    pub scenarios: Vec<(String, Vec<usize>)>,
    /// The axes that have only one value.
    pub constants: Vec<Factor<'a>>,
    /// With none that varies, the scenario's number is one.
    pub factors: Vec<Factor<'a>>,
    /// The first is the one that the page opens at.
    pub layouts: Vec<Layout>,
}

impl<'a> Grid<'a> {
    pub fn new(summary: &'a Frame, explain: Explain) -> Result<Self> {
        let explain = |term: Term| explain(summary.note("generator"), term);
        let scenarios = groups(summary, "scenario", 0..summary.rows())?.into_iter().collect_vec();
        let rows = scenarios.iter().map(|own| own.1[0]).collect_vec();
        let axes = tables::axes(summary)
            .into_iter()
            .map(|(name, column)| Factor::new(as_configured(name), column, &rows, explain));
        let (mut factors, constants): (Vec<_>, _) = axes.partition(|own| own.values.len() > 1);
        // Imported estimates may have scenarios that no column tells apart.
        if factors.is_empty()
            || !(0..rows.len()).map(|k| factors.iter().map(|own| own.places[k]).collect_vec()).all_unique()
        {
            factors.push(Factor::new("scenario", summary.column("scenario")?, &rows, explain));
        }
        let mut grid = Self { scenarios, constants, factors, layouts: Vec::new() };
        let richness = |&k: &usize| (!matches!(grid.factors[k].column, Column::Text(_)), grid.factors[k].values.len());
        let mut layouts = (0..grid.factors.len()).sorted_by_key(richness).rev().map(|k| grid.along(k)).collect_vec();
        if layouts.iter().all(|own| own.views.len() > 1) {
            let place = if grid.factors.len() >= MANY_FACTORS { 0 } else { layouts.len() };
            layouts.insert(place, grid.nested());
        }
        grid.layouts = layouts;
        Ok(grid)
    }

    /// A view for each combination of the other factors, except those that follow from this one.
    fn along(&self, factor: usize) -> Layout {
        let (linked, others): (Vec<_>, Vec<_>) =
            self.factors.iter().partition(|other| self.factors[factor].settles(other));
        let linked =
            linked.into_iter().filter(|own| ![self.factors[factor].name, "scenario"].contains(&own.name)).collect_vec();
        let mut views = IndexMap::<_, Vec<_>>::new();
        for scenario in (0..self.scenarios.len()).sorted_by_key(|&k| self.factors[factor].places[k]) {
            views.entry(others.iter().map(|own| own.places[scenario]).collect_vec()).or_default().push(scenario);
        }
        views.sort_keys();
        let view = |scenarios: Vec<usize>| {
            let fixed = others.iter().map(|own| format!("{} = {}", own.name, own.explained(own.places[scenarios[0]])));
            let moving = linked.iter().map(|own| {
                format!("{} in step: {}", own.name, scenarios.iter().map(|&k| &own.values[own.places[k]]).join("; "))
            });
            View { label: fixed.chain(moving).join(", "), scenarios }
        };
        Layout { along: Some(factor), views: views.into_values().map(view).collect() }
    }

    /// Every scenario, with the first factor changing slowest (Rücker and Schwarzer, 2014).
    fn nested(&self) -> Layout {
        let places = |&k: &usize| self.factors.iter().map(|own| own.places[k]).collect_vec();
        let scenarios = (0..self.scenarios.len()).sorted_by_cached_key(places).collect();
        Layout { along: None, views: vec![View { label: "all settings".into(), scenarios }] }
    }

    /// All the settings of a scenario that vary.
    pub fn settings(&self, scenario: usize) -> String {
        self.factors.iter().map(|own| own.at(scenario)).join(", ")
    }
}
