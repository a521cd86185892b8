//! Fills a program's data by name.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::options::{ARRAY, INFINITE, describe, number};
use simnuts_models::Category;
use simnuts_stan::{Declaration, Program};
use simnuts_store::{Cells, Kind, Table, Values, as_factor, json_factor, json_number, require};

/// The variable that is the number of rows, unless it is given.
const ROWS: &str = "N";
const MOST_LEVELS_SHOWN: usize = 10;

/// A config's value as JSON would have it.
pub(super) fn plain(value: &Value) -> Value {
    match value {
        Value::Object(table) if table.contains_key(INFINITE) => json_number(number(value).unwrap_or(f64::NAN)),
        Value::Object(table) => match table.get(ARRAY) {
            Some(Value::Object(named)) => named.values().map(plain).collect(),
            Some(rows) => plain(rows),
            None => table.iter().map(|(key, own)| (key.clone(), plain(own))).collect(),
        },
        Value::Array(items) => items.iter().map(plain).collect(),
        single => single.clone(),
    }
}

fn column(cells: Cells, is_exact: bool, remarks: &mut Vec<String>) -> Result<Value> {
    if let Some(row) = (0..cells.rows()).find(|&row| cells.get(row).is_none()) {
        return Err(cells.error(row, "it is empty, and Stan's data have no missing values"));
    }
    let kind = cells.kind();
    if kind != Kind::Labels && cells.stored_levels().is_none() {
        remarks.extend(kind.unit().map(|unit| format!("Took `{}` in {unit}.", cells.name())));
        return Ok(cells.quantities(kind)?.into());
    }
    let Category { levels, codes, merged } = Category::read(cells, is_exact)?;
    remarks.extend(merged);
    let truths: Option<Vec<bool>> = levels.iter().map(|level| level.to_lowercase().parse().ok()).collect();
    // A stored level keeps its number, though no row has it.
    let all = cells.stored_levels().map_or(&levels[..], |own| own.0);
    let places: std::collections::HashMap<&String, usize> = all.iter().zip(1..).collect();
    let codes = codes.into_iter().flatten();
    Ok(match truths {
        Some(truths) => codes.map(|code| truths[code]).collect(),
        None => json_factor(all.into(), codes.map(|code| places[&levels[code]]).collect()),
    })
}

/// The columns that a program asks for. A library gets each one that it could use.
pub(super) fn from_table(
    program: &Program,
    table: &Table,
    given: &Values,
    exact: &[String],
    remarks: &mut Vec<String>,
) -> Result<Values> {
    let mut values = Values::new();
    let mut read = |cells: Cells| column(cells, exact.iter().any(|name| name == cells.name()), remarks);
    let Some(declarations) = program.declarations() else {
        values.extend(table.columns().filter_map(|cells| Some((cells.name().into(), read(cells).ok()?))));
        return Ok(values);
    };
    for Declaration { name, sizes, .. } in declarations {
        // Stan tells `N` from `n`, so another spelling serves only a variable that needs a column.
        let is_single = sizes.as_ref().is_some_and(Vec::is_empty);
        let is_its = |cells: &Cells| {
            cells.name() == name
                || !is_single && !given.contains_key(name) && declarations.iter().all(|own| own.name != cells.name())
        };
        let Some(cells) = table.find(name)?.filter(is_its) else { continue };
        let mut value = read(cells)?;
        // A table repeats a single value in each row.
        if let Some(single) = value.as_array().filter(|_| is_single).and_then(|rows| rows.iter().all_equal_value().ok())
        {
            value = single.clone();
        }
        values.insert(name.clone(), value);
    }
    Ok(values)
}

/// The length of the first variable whose size is [`ROWS`], or else of the longest.
pub(super) fn rows_of(program: &Program, values: &Values) -> Option<usize> {
    let length = |value: &Value| as_factor(value).map_or(value, |own| own.1).as_array().map_or(1, Vec::len);
    let has_rows = |own: &&Declaration| own.sizes.iter().flatten().next().is_some_and(|size| size == ROWS);
    let declared =
        program.declarations().unwrap_or_default().iter().filter(has_rows).find_map(|own| values.get(&own.name));
    declared.map(length).or_else(|| values.values().map(length).max())
}

/// Adds what is `given` besides the data, and then the number of `rows`. Numbers each factor's levels from 1.
pub(super) fn complete(
    program: &Program,
    mut values: Values,
    given: &Values,
    rows: Option<usize>,
    remarks: &mut Vec<String>,
) -> Result<Values> {
    for (name, value) in
        given.iter().map(|own| (own.0.as_str(), plain(own.1))).chain(rows.map(|rows| (ROWS, rows.into())))
    {
        values.entry(name).or_insert(value);
    }
    for (name, value) in &mut values {
        let Some((levels, codes)) = as_factor(value) else { continue };
        if let Some(declaration) = program.declarations().unwrap_or_default().iter().find(|own| own.name == *name) {
            let numbered = levels
                .as_array()
                .into_iter()
                .flatten()
                .zip(1..)
                .map(|(level, code)| format!("{code} = {}", describe(level)));
            let numbered =
                numbered.take(MOST_LEVELS_SHOWN).chain(levels.get(MOST_LEVELS_SHOWN).map(|_| "…".into())).join(", ");
            require!(
                declaration.is_integer,
                "`{name}` holds labels ({numbered}), and {} declares it real; give it as numbers, such as 0 and 1",
                program.name()
            );
            remarks.push(format!("Numbered the levels of `{name}`: {numbered}."));
        }
        *value = codes.clone();
    }
    Ok(values)
}
