//! Data sets as tables, both ways.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Column, Frame, Labels, Order, require};

use crate::value::{NA, Value, Vector};

/// The name of a data set that is one vector, and the stem for the columns of a matrix.
pub(crate) const UNNAMED: &str = "y";

fn column(value: &Value) -> Option<Column> {
    let code = |&own: &i32| (own != NA).then_some(own);
    Some(match &value.vector {
        Vector::Real(numbers) => Column::Float(numbers.clone()),
        Vector::Integer(codes) if value.inherits("factor") => {
            let order = if value.inherits("ordered") { Order::Ranked } else { Order::Listed };
            let codes = codes.iter().map(|own| code(own).map(|code| (code as usize).wrapping_sub(1)));
            Column::Text(Labels::factor(value.attribute("levels").strings(), codes, order))
        }
        Vector::Integer(numbers) => Column::Int(numbers.iter().map(code).collect()),
        Vector::Logical(truths) => {
            let codes = truths.iter().map(|own| code(own).map(|truth| usize::from(truth != 0)));
            Column::Text(Labels::factor(["false", "true"], codes, Order::None))
        }
        Vector::Text(_) => Column::texts(value.strings()),
        Vector::Null | Vector::Raw(_) | Vector::List(_) => return None,
    })
}

/// A vector's one column, or each of a matrix's. `stem` goes before their names, as in R's formulas.
fn columns(name: &str, stem: &str, value: &Value) -> Vec<(String, Column)> {
    let Some(whole) = column(value) else { return Vec::new() };
    match value.dimensions()[..] {
        [rows, count] if count != 1 || stem.is_empty() => {
            let names = value.attribute("dimnames").items().get(1).map(|own| own.strings().collect_vec());
            let part = |k: usize| {
                let own = names.as_ref().and_then(|names| names.get(k)).filter(|own| !own.is_empty());
                let name = own.map_or_else(|| format!("{name}{}", k + 1), |own| format!("{stem}{own}"));
                (name, whole.take(k * rows..(k + 1) * rows))
            };
            (0..count).map(part).collect()
        }
        [_, _, _, ..] => Vec::new(),
        _ => vec![(name.into(), whole)],
    }
}

/// A data frame, a list of columns, a matrix or a vector as a table. A single value beside longer ones is repeated.
pub(crate) fn to_frame(value: &Value) -> Result<Frame> {
    let all = match value.vector {
        Vector::List(_) => value.fields().flat_map(|(name, own)| columns(name, name, own)).collect(),
        _ => columns(UNNAMED, "", value),
    };
    require!(!all.is_empty(), "the data are not a table, but {}", value.describe());
    let (longest, rows) =
        all.iter().map(|own| (own.0.clone(), own.1.rows())).max_by_key(|own| own.1).unwrap_or_default();
    let mut frame = Frame::default();
    for (name, column) in all {
        require!(
            column.rows() == rows || column.rows() == 1,
            "the data are not a table: `{name}` has {} values, and `{longest}` has {rows}",
            column.rows()
        );
        require!(!frame.columns.contains_key(&name), "the data have two columns called `{name}`");
        frame =
            frame.with(name, if column.rows() == rows { column } else { column.take(std::iter::repeat_n(0, rows)) });
    }
    Ok(frame)
}

/// A table as a data frame. Its text becomes factors with sorted levels.
pub(crate) fn from_frame(frame: Frame) -> Value {
    let rows = frame.rows();
    let (names, columns): (Vec<_>, Vec<_>) = frame.columns.into_iter().unzip();
    let vector = |column: Column| match column {
        Column::Float(numbers) => Value::from(Vector::Real(numbers)),
        Column::Int(numbers) => Vector::Integer(numbers.into_iter().map(|own| own.unwrap_or(NA)).collect()).into(),
        Column::Text(labels) => {
            let levels = labels.levels().sorted().collect_vec();
            let code = |row: usize| levels.binary_search(&labels.get(row)).map_or(NA, |place| place as i32 + 1);
            let codes = Value::from(Vector::Integer((0..rows).map(code).collect()));
            codes.with("levels", Value::texts(levels)).with("class", "factor".into())
        }
    };
    Value::list(columns.into_iter().map(vector))
        .with("names", Value::texts(names))
        .with("class", "data.frame".into())
        .with("row.names", Vector::Integer(vec![NA, -(rows as i32)]).into())
}
