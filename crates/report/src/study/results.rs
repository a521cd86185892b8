//! A study's summary, ready to be looked up by measure, parameter, method and scenario.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use simnuts_analysis::{Explain, estimates::SUBSETS};
use simnuts_store::{Column, Frame};

use super::grid::Grid;
use crate::{
    columns, groups,
    tables::{self, Measure},
};

/// The places of a subset, a measure, a parameter, a method and a scenario.
pub(super) type Key = [usize; 5];

pub(super) struct Results<'a> {
    pub summary: &'a Frame,
    pub grid: Grid<'a>,
    pub methods: Vec<&'a str>,
    pub parameters: Vec<&'a str>,
    /// Those that it has a value of.
    pub measures: Vec<Measure<'a>>,
    pub level: f64,
    rows: HashMap<Key, usize>,
    numbers: [&'a Column; 2],
}

impl<'a> Results<'a> {
    pub fn new(summary: &'a Frame, explain: Explain) -> Result<Self> {
        let present = |column: &str, note: &str| {
            let present = groups(summary, column, 0..summary.rows())?;
            anyhow::Ok(summary.note(note).lines().filter(|name| present.contains_key(*name)).collect_vec())
        };
        let (methods, parameters, grid) =
            (present("method", "methods")?, present("parameter", "focus")?, Grid::new(summary, explain)?);
        let (labels, numbers) =
            (columns(summary, ["subset", "measure", "parameter", "method"])?, columns(summary, ["value", "mcse"])?);
        let known = groups(summary, "measure", (0..summary.rows()).filter(|&row| !numbers[0].number(row).is_nan()))?;
        let measures = tables::measures(summary).into_iter().filter(|own| known.contains_key(own.name)).collect_vec();
        let names: [IndexSet<&str>; 4] = [
            SUBSETS.into(),
            measures.iter().map(|own| own.name).collect(),
            parameters.iter().copied().collect(),
            methods.iter().copied().collect(),
        ];
        let mut rows = HashMap::new();
        for (scenario, (_, own)) in grid.scenarios.iter().enumerate() {
            for &row in own.iter().filter(|&&row| !numbers[0].number(row).is_nan()) {
                let places = [0, 1, 2, 3].map(|k| names[k].get_index_of(&*labels[k].text(row)));
                if let [Some(subset), Some(measure), Some(parameter), Some(method)] = places {
                    rows.insert([subset, measure, parameter, method, scenario], row);
                }
            }
        }
        let level = summary.note("level").parse().unwrap_or(0.95);
        Ok(Self { summary, grid, methods, parameters, measures, level, rows, numbers })
    }

    /// A value and its Monte Carlo error.
    pub fn get(&self, mut key: Key) -> Option<[f64; 2]> {
        if self.measures[key[1]].counts_all_fits() {
            key[0] = 0;
        }
        self.rows.get(&key).map(|&row| self.numbers.map(|column| column.number(row)))
    }

    /// The same as text.
    pub fn text(&self, key: Key) -> Option<String> {
        self.get(key).map(|[value, error]| self.measures[key[1]].spell(value, error))
    }

    /// Whether the subsets differ in a scenario, as they do only if some fit did not converge or is missing.
    pub fn has_two_subsets(&self, scenario: usize) -> bool {
        let counts = [self.measures.len(), self.parameters.len(), self.methods.len()];
        itertools::iproduct!(0..counts[0], 0..counts[1], 0..counts[2]).any(|(measure, parameter, method)| {
            let [own, common] = [0, 1].map(|subset| self.get([subset, measure, parameter, method, scenario]));
            own.map(|own| own[0]) != common.map(|own| own[0])
        })
    }
}
