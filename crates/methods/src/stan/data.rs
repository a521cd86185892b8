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
    // A stored level keeps its number, though no row has it.
    let all = cells.stored_levels().map_or(&levels[..], |own| own.0);
    let places: std::collections::HashMap<&String, usize> = all.iter().zip(1..).collect();
    Ok(json_factor(all.into(), codes.into_iter().flatten().map(|code| places[&levels[code]]).collect()))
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

/// The number of rows, if it is `ROWS`: the length of a variable of that size. A library does not say which those
/// are, so there it is the longest.
fn rows(program: &Program, values: &Values) -> Option<usize> {
    let length = |value: &Value| as_factor(value).map_or(value, |own| own.1).as_array().map_or(1, Vec::len);
    let Some(declarations) = program.declarations() else { return values.values().map(length).max() };
    let has_rows = |own: &&Declaration| own.sizes.iter().flatten().next().is_some_and(|size| size == ROWS);
    declarations.iter().filter(has_rows).find_map(|own| values.get(&own.name)).map(length)
}

/// A factor as numbers: 0 and 1 for false and true, or else the places of its levels.
fn numbered(
    program: &Program,
    name: &str,
    (levels, codes): (&Value, &Value),
    remarks: &mut Vec<String>,
) -> Result<Value> {
    let labels = levels.as_array().into_iter().flatten().map(describe).collect_vec();
    if let Some(truths) = labels.iter().map(|label| label.to_lowercase().parse().ok()).collect::<Option<Vec<bool>>>() {
        let truth = |code: &Value| Some(Value::from(*truths.get(code.as_u64()?.checked_sub(1)? as usize)?));
        let each = |code: &Value| truth(code).unwrap_or_else(|| code.clone());
        return Ok(codes.as_array().map_or_else(|| each(codes), |codes| codes.iter().map(each).collect()));
    }
    let listed = labels.iter().zip(1..).map(|(label, code)| format!("{code} = {label}")).take(MOST_LEVELS_SHOWN);
    let listed = listed.chain(labels.get(MOST_LEVELS_SHOWN).map(|_| "…".into())).join(", ");
    require!(
        program.declarations().unwrap_or_default().iter().all(|own| own.name != name || own.is_integer),
        "`{name}` holds labels ({listed}), and {} declares it real; give it as numbers, such as 0 and 1",
        program.name()
    );
    remarks.push(format!("Numbered the levels of `{name}`: {listed}."));
    Ok(codes.clone())
}

/// The variables that the program takes: from the data's `values`, then from what is `given`, and then the number of
/// rows if the data may be `counted`.
pub(super) fn complete(
    program: &Program,
    mut values: Values,
    given: &Values,
    counted: bool,
    remarks: &mut Vec<String>,
) -> Result<Values> {
    let rows = rows(program, &values).filter(|_| counted);
    for (name, value) in given {
        values.entry(name).or_insert_with(|| plain(value));
    }
    if let Some(rows) = rows.filter(|_| !values.contains_key(ROWS)) {
        remarks.push(format!("`{ROWS}` is the number of rows, {rows}."));
        values.insert(ROWS.into(), rows.into());
    }
    for (name, value) in values.iter_mut().filter(|own| program.takes(own.0)) {
        if let Some(factor) = as_factor(value) {
            *value = numbered(program, name, factor, remarks)?;
        }
    }
    Ok(values)
}
