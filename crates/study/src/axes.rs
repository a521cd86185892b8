//! Which further columns of a table of estimates describe its scenarios.
//!
//! An axis has one value throughout a scenario. Where no column says which rows make a scenario, the axes are
//! the fewest columns that, with the replicate, the method and the parameter, tell all rows apart.

use std::{cmp::Reverse, collections::HashMap, hash::Hash};

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{Cells, Kind, Table};

/// A column of data sets with no more values than this could well be a setting.
const FEW_VALUES: usize = 20;

/// Numbers each value by its first appearance, and counts the distinct ones.
fn encode<T: Hash + Eq>(values: impl Iterator<Item = T>) -> (Vec<u32>, usize) {
    let mut known = HashMap::new();
    let code = |value: T| {
        let next = known.len() as u32;
        *known.entry(value).or_insert(next)
    };
    (values.map(code).collect(), known.len())
}

/// The same for the combinations of some columns.
fn combine<'a>(rows: usize, columns: impl IntoIterator<Item = &'a [u32]>) -> (Vec<u32>, usize) {
    columns.into_iter().fold((vec![0; rows], 1), |(codes, _), column| encode(codes.into_iter().zip(column)))
}

/// Whether `column` has one value in each of `groups`.
fn is_constant_within(groups: &(Vec<u32>, usize), column: &[u32]) -> bool {
    let mut values = vec![None; groups.1];
    groups.0.iter().zip(column).all(|(&group, code)| *values[group as usize].get_or_insert(code) == code)
}

/// A column with a code for each distinct value.
#[derive(Clone)]
pub(crate) struct Coded<'a> {
    pub cells: Cells<'a>,
    pub codes: Vec<u32>,
    pub levels: usize,
    numbers: Option<Vec<f64>>,
}

impl<'a> Coded<'a> {
    pub fn new(cells: Cells<'a>) -> Self {
        let numbers = cells.numbers().ok().filter(|_| cells.kind() == Kind::Numbers);
        let (codes, levels) = match &numbers {
            Some(numbers) => encode(numbers.iter().map(|number| (number + 0.0).to_bits())),
            None => encode((0..cells.rows()).map(|row| cells.get(row))),
        };
        Self { cells, codes, levels, numbers }
    }

    /// A cell as a setting.
    pub fn value(&self, row: usize) -> Value {
        match self.numbers.as_ref().map(|numbers| numbers[row]) {
            Some(number) if number.fract() == 0.0 && number.abs() < 1e15 => (number as i64).into(),
            Some(number) => number.into(),
            None => self.cells.get(row).into(),
        }
    }
}

/// The columns that identify a row.
pub(crate) struct Keys<'a> {
    pub scenario: Option<Coded<'a>>,
    pub replicate: Coded<'a>,
    pub method: Coded<'a>,
    pub parameter: Coded<'a>,
}

impl<'a> Keys<'a> {
    /// Drops each column that is not needed to tell rows apart, from the one with the most values down.
    fn identifying<'c>(&self, columns: &'c [Coded<'a>]) -> Vec<&'c Coded<'a>> {
        let rows = self.replicate.codes.len();
        let (fits, _) = combine(rows, [&self.replicate, &self.method, &self.parameter].map(|key| &key.codes[..]));
        let mut kept = columns.iter().sorted_by_key(|column| Reverse(column.levels)).collect_vec();
        let mut place = 0;
        while place < kept.len() {
            let others = kept.iter().enumerate().filter(|own| own.0 != place).map(|own| &own.1.codes[..]);
            if combine(rows, others.chain([&fits[..]])).1 == rows {
                kept.remove(place);
            } else {
                place += 1;
            }
        }
        kept
    }

    /// Splits the `further` columns into axes and others, and gives each row's scenario, from 0.
    pub fn find_axes(
        &self,
        table: &'a Table,
        further: Vec<Cells<'a>>,
        named: Option<&[String]>,
    ) -> Result<(Vec<Coded<'a>>, Vec<Cells<'a>>, Vec<u32>)> {
        let rows = table.rows();
        let columns = further.into_iter().map(Coded::new).collect_vec();
        let read = |name: &String| table.column(name).map(Coded::new);
        let named = named
            .map(|names| names.iter().filter(|name| !name.is_empty()).map(read).collect::<Result<Vec<_>>>())
            .transpose()?;
        let by = |columns: Vec<&Coded>| combine(rows, columns.iter().map(|own| &own.codes[..]));
        let scenarios = match (&self.scenario, &named) {
            (Some(scenario), _) => by(vec![scenario]),
            (None, Some(named)) => by(named.iter().collect()),
            (None, None) => by(self.identifying(&columns)),
        };
        if let Some(named) = named {
            if let Some(axis) = named.iter().find(|axis| !is_constant_within(&scenarios, &axis.codes)) {
                return Err(table
                    .error(format!("`{}` cannot be an axis, since it varies within a scenario", axis.cells.name())));
            }
            let others = columns
                .into_iter()
                .map(|own| own.cells)
                .filter(|own| named.iter().all(|axis| axis.cells.name() != own.name()));
            return Ok((named.clone(), others.collect(), scenarios.0));
        }
        let data_sets = combine(rows, [&scenarios.0[..], &self.replicate.codes]);
        let (axes, others): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|own| is_constant_within(&scenarios, &own.codes));
        if self.scenario.is_none() {
            // With replicates numbered right through the table, no column is needed, and scenarios would be pooled.
            let is_numbered_through = data_sets.1 == self.replicate.levels;
            let could_be_setting = |own: &&Coded| {
                is_numbered_through && own.levels <= FEW_VALUES && is_constant_within(&data_sets, &own.codes)
            };
            // Where a row is repeated or a setting is missing, a result is needed, and would split the scenarios.
            let could_be_result =
                |own: &&Coded| own.levels > 1 && 2 * scenarios.1 > data_sets.1 && self.replicate.levels > 1;
            if let Some(own) = others
                .iter()
                .find(could_be_setting)
                .or(axes.iter().filter(could_be_result).max_by_key(|own| own.levels))
            {
                return Err(table.error(format!(
                    "it is not clear whether `{}` is a setting or a result; name the settings with --axes, or give --axes '' for none",
                    own.cells.name()
                )));
            }
        }
        Ok((axes, others.into_iter().map(|own| own.cells).collect(), scenarios.0))
    }
}
