//! Reads a model's inputs from a table, and keeps a record of what it decided.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Cells, Kind, Table, bad_input, did_you_mean, option};

use crate::{
    design::DesignMatrix,
    formula::{Input, Transform},
    labels::{Category, find_level},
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

pub(crate) struct Reader<'a> {
    pub table: &'a Table,
    coding: &'a Coding,
    pub remarks: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(table: &'a Table, coding: &'a Coding) -> Self {
        Self { table, coding, remarks: table.remarks().into() }
    }

    /// A column of numbers, dates or durations, with NaN where one is missing.
    pub fn quantities(&mut self, cells: Cells) -> Result<Vec<f64>> {
        let kind = Some(cells.kind()).filter(|&kind| kind != Kind::Labels).unwrap_or(Kind::Numbers);
        let numbers = cells.quantities(kind)?;
        if let Some(row) = numbers.iter().position(|number| number.abs() > LARGEST_NUMBER) {
            return Err(cells.error(row, format!("the number is beyond the limit of {LARGEST_NUMBER:e}")));
        }
        self.remarks.extend(kind.unit().map(|unit| format!("`{}` was read as {unit}.", cells.name())));
        Ok(numbers)
    }

    /// 1 where a column has the `label`, 0 where it has another, and NaN where it has none.
    fn indicator(&mut self, cells: Cells, label: &str) -> Result<Vec<f64>> {
        let Category { levels, codes, .. } = self.category(cells)?;
        let Some(wanted) = find_level(&levels, label) else {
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
        let mut is_missing = vec![false; table.rows()];
        let numbers = expression.evaluate(table.rows(), &mut |name, label| {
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
        let is_usable = |row: usize| is_missing[row] || numbers[row].abs() <= LARGEST_NUMBER;
        match (0..table.rows()).find(|&row| !is_usable(row)) {
            Some(row) => Err(first
                .error(row, format!("{expression} is {} for {}", numbers[row], first.get(row).unwrap_or_default()))),
            None => Ok(numbers),
        }
    }

    pub fn category(&mut self, cells: Cells) -> Result<Category> {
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
