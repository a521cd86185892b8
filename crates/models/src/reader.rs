//! Reads a model's inputs from a table, and keeps a record of what it decided.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Cells, Kind, Table, bad_input, did_you_mean, option};

use crate::{
    design::DesignMatrix,
    formula::{Input, Scalings, Transform},
    labels::{Category, as_number, find_level},
    variable::Variable,
};

/// Squares of anything larger would overflow.
const LARGEST_NUMBER: f64 = 1e100;

/// What a user says about the categories.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Coding {
    /// `COLUMN=LEVEL` choices of reference level.
    #[serde(rename = "reference")]
    pub references: Vec<String>,
    /// The columns in which each spelling is a level of its own.
    pub exact_labels: Vec<String>,
}

/// What is imagined of a column in every row.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// It has this label, or the number that it spells.
    To(String),
    By(f64),
}

pub(crate) struct Reader<'a> {
    pub table: &'a Table,
    coding: &'a Coding,
    pub remarks: Vec<String>,
    pub scalings: Scalings,
    /// Whether the model was made from other rows, so that these may lack a label that it names.
    pub is_new: bool,
    /// A column by its header.
    pub change: Option<(String, Change)>,
}

impl<'a> Reader<'a> {
    pub fn new(table: &'a Table, coding: &'a Coding) -> Self {
        Self { table, coding, remarks: table.remarks().into(), scalings: Scalings::new(), is_new: false, change: None }
    }

    fn change_in(&self, cells: Cells) -> Option<&Change> {
        self.change.as_ref().filter(|own| own.0 == cells.name()).map(|own| &own.1)
    }

    /// A column of numbers, dates or durations, with NaN where one is missing.
    pub fn quantities(&mut self, cells: Cells) -> Result<Vec<f64>> {
        let kind = Some(cells.kind()).filter(|&kind| kind != Kind::Labels).unwrap_or(Kind::Numbers);
        let mut numbers = cells.quantities(kind)?;
        match self.change_in(cells) {
            Some(Change::To(label)) => {
                let Some(number) = as_number(label) else {
                    bad_input!("`{}` holds numbers, and `{label}` is not one", cells.name())
                };
                numbers.fill(number);
            }
            Some(Change::By(step)) => numbers.iter_mut().for_each(|own| *own += step),
            None => {}
        }
        if let Some(row) = numbers.iter().position(|number| number.abs() > LARGEST_NUMBER) {
            return Err(cells.error(row, format!("the number is beyond the limit of {LARGEST_NUMBER:e}")));
        }
        self.remarks.extend(kind.unit().map(|unit| format!("`{}` was read as {unit}.", cells.name())));
        Ok(numbers)
    }

    /// 1 where a column has the `label`, 0 where it has another, and NaN where it has none.
    fn indicator(&mut self, cells: Cells, label: &str) -> Result<Vec<f64>> {
        let Category { levels, codes, .. } = self.category(cells)?;
        let Some(wanted) = find_level(&levels, label).or(self.is_new.then_some(levels.len())) else {
            return Err(self.table.error(format!(
                "`{}` has no `{label}`; {}",
                cells.name(),
                did_you_mean(label, &levels)
            )));
        };
        Ok(codes.iter().map(|code| code.map_or(f64::NAN, |code| f64::from(code == wanted))).collect())
    }

    /// An input's numbers, with NaN where a column that it needs is missing.
    pub fn numbers(&mut self, input: &Input) -> Result<Vec<f64>> {
        let (table, first) = (self.table, self.table.column(&input.column)?);
        let Transform::Computed(expression) = &input.transform else { return self.quantities(first) };
        let (mut is_missing, mut scalings) = (vec![false; table.rows()], std::mem::take(&mut self.scalings));
        let numbers = expression.evaluate(table.rows(), &mut scalings, &mut |name, label| {
            let cells = table.column(name)?;
            let numbers = match label {
                Some(label) => self.indicator(cells, label)?,
                // R's as.numeric would take the levels' places, where a reader may expect their labels.
                None if cells.stored_levels().is_some() => {
                    return Err(
                        table.error(format!("`{name}` is a factor, so {expression} is ambiguous; store it as numbers"))
                    );
                }
                None => self.quantities(cells)?,
            };
            is_missing.iter_mut().zip(&numbers).for_each(|(flag, number)| *flag |= number.is_nan());
            Ok(numbers)
        })?;
        self.scalings = scalings;
        let is_usable = |row: usize| is_missing[row] || numbers[row].abs() <= LARGEST_NUMBER;
        match (0..table.rows()).find(|&row| !is_usable(row)) {
            Some(row) => Err(first
                .error(row, format!("{expression} is {} for {}", numbers[row], first.get(row).unwrap_or_default()))),
            None => Ok(numbers),
        }
    }

    pub fn category(&mut self, cells: Cells) -> Result<Category> {
        if let Some(Change::To(label)) = self.change_in(cells) {
            return Ok(Category { levels: vec![label.clone()], codes: vec![Some(0); cells.rows()], merged: None });
        }
        let exact = self.coding.exact_labels.iter().map(|name| Ok(self.table.column(name)?.name()));
        let mut category = Category::read(cells, exact.collect::<Result<Vec<_>>>()?.contains(&cells.name()))?;
        self.remarks.extend(category.merged.take());
        Ok(category)
    }

    /// An input is a category if it is in `factor()`, if its column holds labels, or if it is a comparison.
    pub fn variable(&mut self, input: &Input) -> Result<Variable> {
        let cells = self.table.column(&input.column)?;
        if input.transform == Transform::Factor || input.transform == Transform::None && cells.kind() == Kind::Labels {
            self.category(cells).map(|Category { levels, codes, .. }| Variable::Category { levels, codes })
        } else if matches!(&input.transform, Transform::Computed(expression) if expression.is_logical()) {
            let codes = self.numbers(input)?.into_iter().map(|own| (!own.is_nan()).then_some(own as usize)).collect();
            Ok(Variable::Category { levels: vec!["false".into(), "true".into()], codes })
        } else {
            self.numbers(input).map(Variable::Number)
        }
    }

    /// In each of the `rows`, an input's number or its place among the levels of `known`. It is NaN if that is missing.
    pub fn values_like(&mut self, input: &Input, known: &Variable, rows: &[usize]) -> Result<Vec<f64>> {
        let Variable::Category { levels: known, .. } = known else {
            return self.numbers(input).map(|all| rows.iter().map(|&row| all[row]).collect());
        };
        let transform = if input.transform == Transform::None { Transform::Factor } else { input.transform.clone() };
        let found = self.variable(&Input { transform, ..input.clone() })?;
        let Variable::Category { levels, codes } = &found else {
            unreachable!("it was a category when it was first read")
        };
        let places = levels.iter().map(|label| find_level(known, label)).collect_vec();
        let place = |&row: &usize| match codes[row].map(|code| (places[code], &levels[code])) {
            None => Ok(f64::NAN),
            Some((Some(place), _)) => Ok(place as f64),
            Some((None, label)) => {
                let cause = format!("the model has no level `{label}`; {}", did_you_mean(label, known));
                Err(self.table.column(&input.column)?.error(row, cause))
            }
        };
        rows.iter().map(place).collect()
    }

    /// Reads each column as a category.
    pub fn groupings(&mut self, columns: &[String]) -> Result<Vec<Variable>> {
        columns
            .iter()
            .map(|column| self.variable(&Input { column: column.clone(), transform: Transform::Factor }))
            .collect()
    }

    /// Reads each input, and applies the choices of reference level.
    pub fn variables(&mut self, inputs: &[Input]) -> Result<Vec<Variable>> {
        let mut variables = inputs.iter().map(|input| self.variable(input)).collect::<Result<Vec<_>>>()?;
        let table = self.table;
        for choice in &self.coding.references {
            let Some((name, level)) = choice.split_once('=') else {
                bad_input!("write {flag} as COLUMN=LEVEL", flag = option("reference"))
            };
            let header = table.column(name)?.name();
            let is_named = |input: &Input| table.column(&input.column).is_ok_and(|cells| cells.name() == header);
            let Some(place) = inputs.iter().position(is_named) else {
                bad_input!(
                    "{flag} names `{name}`, which is not in the model; {}",
                    did_you_mean(name, inputs.iter().map(Input::name)),
                    flag = option("reference")
                );
            };
            variables[place].relevel(name, level).map_err(|error| table.error(error))?;
        }
        Ok(variables)
    }

    /// The remarks, with the categories of `design` as they were fitted.
    pub fn finish(mut self, design: &DesignMatrix) -> Vec<String> {
        self.remarks.extend(design.variables.iter().filter_map(|(name, variable)| variable.describe(name)));
        self.remarks.into_iter().unique().collect()
    }
}

/// How many values each column lacks, such as "3 in `x`, 1 in `y`". Columns that lack none are left out.
pub(crate) fn missing_by_column<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> String {
    let lacking = counts.into_iter().filter(|&(_, count)| count > 0).unique();
    lacking.map(|(name, count)| format!("{count} in `{name}`")).join(", ")
}

/// A complaint about the data that are left, followed by what was `dropped`, which may be its cause.
pub(crate) fn after_dropping(error: anyhow::Error, dropped: &Option<String>) -> String {
    dropped.as_ref().map_or_else(|| error.to_string(), |dropped| format!("{error}. {dropped}"))
}
