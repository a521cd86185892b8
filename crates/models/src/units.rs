//! Groups a table's rows by participant or patient.

use std::collections::HashMap;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Cells, Table, option};

use crate::{formula::Input, labels::folded, reader::missing_by_column, variable::Variable};

/// The rows of each unit, such as a participant, in sorted order of their ids.
pub struct Units {
    /// The ids. Those made of several columns are joined with `/`.
    pub ids: Vec<String>,
    /// The rows of each.
    pub rows: Vec<Vec<usize>>,
}

impl Units {
    /// Groups the rows by the columns called `names`, keeping the units that have a measurement.
    /// Their other rows stay too, since one may hold a covariate.
    pub fn read(table: &Table, names: &[String], is_measured: impl Fn(usize) -> bool) -> Result<Self> {
        let columns = names.iter().map(|name| table.column(name)).collect::<Result<Vec<_>>>()?;
        let texts = columns.iter().map(Cells::texts).collect::<Result<Vec<_>>>()?;
        let mut groups: IndexMap<Vec<&str>, Vec<usize>> = IndexMap::new();
        for row in (0..table.rows()).filter(|&row| is_measured(row) || texts.iter().all(|texts| texts[row].is_some())) {
            let parts = texts.iter().zip(&columns);
            let id =
                parts.map(|(texts, cells)| texts[row].as_deref().ok_or_else(|| cells.error(row, "the id is missing")));
            groups.entry(id.collect::<Result<_>>()?).or_default().push(row);
        }
        groups.retain(|_, rows| rows.iter().any(|&row| is_measured(row)));
        // Shorter first, which puts 9 before 10.
        groups.sort_by_cached_key(|id, _| id.iter().map(|&part| (part.len(), part)).collect_vec());
        let mut seen = HashMap::new();
        for (id, rows) in &groups {
            let loose = |part: &&str| folded(part.strip_suffix(".0").unwrap_or(part));
            if let Some(other) = seen.insert(id.iter().map(loose).collect_vec(), id) {
                let cause = format!(
                    "`{}` and `{}` could be one id or two; spell them alike or clearly apart",
                    other.join("/"),
                    id.join("/")
                );
                return Err(columns[0].error(rows[0], cause));
            }
        }
        Ok(Self { ids: groups.keys().map(|id| id.join("/")).collect(), rows: groups.into_values().collect() })
    }

    /// For each unit, a row in which `variable` is present, if any. It must not vary within the unit.
    fn constant_rows(&self, variable: &Variable, cells: Cells, table: &Table) -> Result<Vec<Option<usize>>> {
        let constant_row = |(id, rows): (&String, &Vec<usize>)| {
            let mut present = rows.iter().copied().filter(|&row| !variable.value(row).is_nan());
            let Some(first) = present.next() else { return Ok(None) };
            match present.find(|&row| variable.value(row) != variable.value(first)) {
                None => Ok(Some(first)),
                Some(row) => {
                    let (other, number) = (cells.get(first).unwrap_or_default(), table.row_number(first));
                    Err(cells.error(row, format!("it varies within the participant `{id}`, who has {other} in row {number}; for repeat visits, give {flag} several columns", flag = option("id"))))
                }
            }
        };
        self.ids.iter().zip(&self.rows).map(constant_row).collect()
    }

    /// Reduces variables with a value in each row to one value for each unit, and drops the units that lack one.
    /// The text says how many lack each.
    pub fn keep_complete(
        &mut self,
        table: &Table,
        inputs: &[Input],
        variables: &[Variable],
    ) -> Result<(Vec<Variable>, String)> {
        let rows = inputs
            .iter()
            .zip(variables)
            .map(|(input, variable)| self.constant_rows(variable, table.column(&input.column)?, table));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let complete = (0..self.ids.len()).filter(|&unit| rows.iter().all(|rows| rows[unit].is_some())).collect_vec();
        self.ids = complete.iter().map(|&unit| std::mem::take(&mut self.ids[unit])).collect();
        self.rows = complete.iter().map(|&unit| std::mem::take(&mut self.rows[unit])).collect();
        let reduce = |(variable, rows): (&Variable, &Vec<Option<usize>>)| {
            variable.take(&complete.iter().filter_map(|&unit| rows[unit]).collect_vec())
        };
        let lacking = rows.iter().map(|rows| rows.iter().filter(|row| row.is_none()).count());
        let missing = missing_by_column(inputs.iter().map(|input| &*input.column).zip(lacking));
        Ok((variables.iter().zip(&rows).map(reduce).collect(), missing))
    }
}
