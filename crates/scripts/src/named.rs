//! Data sets as values by name.

use anyhow::Result;
use serde_json::Value as Json;
use simnuts_store::{Values, json_factor, json_number, require};

use crate::{
    tables::UNNAMED,
    value::{NA, Value, Vector},
};

/// R's array, whose first index changes fastest, as nested lists.
fn nested(sizes: &[usize], first: usize, stride: usize, element: &dyn Fn(usize) -> Json) -> Json {
    match sizes {
        [] => element(first),
        [size, inner @ ..] => (0..*size).map(|k| nested(inner, first + k * stride, stride * size, element)).collect(),
    }
}

fn json(value: &Value) -> Json {
    let mut sizes = value.dimensions();
    sizes.extend((sizes.is_empty() && value.len() != 1).then(|| value.len()));
    let array = |element: &dyn Fn(usize) -> Json| nested(&sizes, 0, 1, element);
    match &value.vector {
        Vector::Real(numbers) => array(&|k| json_number(numbers[k])),
        Vector::Integer(whole) | Vector::Logical(whole) => {
            let codes = array(&|k| if whole[k] == NA { json_number(f64::NAN) } else { whole[k].into() });
            if value.inherits("factor") {
                json_factor(value.attribute("levels").strings().collect(), codes)
            } else {
                codes
            }
        }
        Vector::Text(texts) => array(&|k| texts[k].clone().into()),
        Vector::List(columns) if value.inherits("data.frame") => {
            let columns: Vec<Json> =
                columns.iter().map(|own| if own.len() == 1 { vec![json(own)].into() } else { json(own) }).collect();
            let rows = value.items().first().map_or(0, Value::len);
            (0..rows).map(|row| columns.iter().map(|column| column[row].clone()).collect::<Json>()).collect()
        }
        Vector::List(items) => items.iter().map(json).collect(),
        Vector::Null | Vector::Raw(_) => Json::Null,
    }
}

/// The columns of a data frame, the elements of a list, or one array.
pub(crate) fn to_values(value: &Value) -> Result<Values> {
    if !matches!(value.vector, Vector::List(_)) {
        return Ok(Values::from_iter([(UNNAMED.into(), json(value))]));
    }
    require!(value.names().len() > 0, "the data must have names, but are {}", value.describe());
    Ok(value.fields().map(|(name, own)| (name.into(), json(own))).collect())
}
