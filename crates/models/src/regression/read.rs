//! A regression from a user's table.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Kind, Order, Table, bad_input, did_you_mean, option, require};

use super::{Family, Regression};
use crate::{
    formula::{Formula, Input},
    labels::{Category, as_number, find_level, level_key, listed},
    reader::{Coding, Reader, after_dropping, missing_by_column},
};

const MAX_LEVELS: usize = 200;
/// Pairs of labels whose order, from no event to event, is not in doubt.
const BINARY_LABELS: [[&str; 2]; 5] = [["0", "1"], ["no", "yes"], ["false", "true"], ["n", "y"], ["f", "t"]];

/// The levels that were `found`, from low to high, if their order is not in doubt.
fn natural_order(found: &[String], stored: Order, family: Family, name: &str) -> Result<Vec<String>> {
    let (count, all) = (found.len(), listed(found));
    require!(count >= 2, "the outcome `{name}` is constant");
    if family == Family::Logistic {
        require!(count == 2, "a logistic outcome has 2 values, but `{name}` has {count}: {all}");
        let sorted = found.iter().cloned().sorted_by_key(|level| level_key(level)).collect_vec();
        if BINARY_LABELS.iter().any(|pair| sorted.iter().map(|level| level_key(level)).eq(*pair)) {
            return Ok(sorted);
        }
        // As in R, a factor's second level is the event.
        require!(
            stored != Order::None,
            "it is not clear which value of `{name}` is the event ({all}); give {flag} NO_EVENT,EVENT",
            flag = option("levels")
        );
    } else if stored != Order::Ranked {
        require!(
            found.iter().all(|level| as_number(level).is_some()),
            "the order of `{name}`'s labels is not known ({all}); give them from low to high with {flag}",
            flag = option("levels")
        );
        if stored == Order::Listed {
            let value = |level: &String| as_number(level).unwrap_or_default();
            return Ok(found.iter().cloned().sorted_by(|a, b| value(a).total_cmp(&value(b))).collect());
        }
    }
    Ok(found.into())
}

/// Each row's place among the levels, or NaN, and the levels.
fn read_levels(
    reader: &mut Reader,
    response: &Input,
    family: Family,
    declared: &[String],
) -> Result<(Vec<f64>, Vec<String>)> {
    let (table, cells) = (reader.table, reader.table.column(&response.column)?);
    let (Category { levels: found, codes, .. }, name) = (reader.category(cells)?, cells.name());
    let levels = if declared.is_empty() {
        if cells.kind() != Kind::Labels {
            cells.numbers()?;
        }
        let stored = cells.stored_levels().map_or(Order::None, |(_, order)| order);
        natural_order(&found, stored, family, name).map_err(|error| table.error(error))?
    } else {
        declared.iter().map(|level| level.trim().to_owned()).collect()
    };
    require!(levels.len() <= MAX_LEVELS, "`{name}` has {} levels, and the limit is {MAX_LEVELS}", levels.len());
    let is_distinct = |level: &String| if found.contains(level) { level.clone() } else { level_key(level) };
    require!(levels.iter().map(is_distinct).all_unique(), "{flag} names a level twice", flag = option("levels"));
    require!(
        levels.len() >= 2 && (family == Family::Ordinal || levels.len() == 2),
        "{flag} needs 2 levels for a logistic model, and at least 2 for an ordinal one",
        flag = option("levels")
    );
    let places = found.iter().map(|label| find_level(&levels, label)).collect_vec();
    let place = |(row, code): (usize, &Option<usize>)| match code.map(|code| (places[code], &found[code])) {
        None => Ok(f64::NAN),
        Some((Some(place), _)) => Ok(place as f64),
        Some((None, label)) => Err(cells.error(
            row,
            format!("`{label}` is not among {flag}; {}", did_you_mean(label, &levels), flag = option("levels")),
        )),
    };
    Ok((codes.iter().enumerate().map(place).collect::<Result<_>>()?, levels))
}

/// Reads the rows that are complete, with remarks on how. `levels` may declare a discrete outcome's.
pub fn read(
    table: &Table,
    formula: &Formula,
    family: Family,
    levels: &[String],
    coding: &Coding,
) -> Result<(Regression, Vec<String>)> {
    let Some(response) = &formula.response else { bad_input!("the formula needs an outcome, as in `y ~ x`") };
    require!(
        family.is_discrete() || levels.is_empty(),
        "{flag} is for logistic and ordinal models",
        flag = option("levels")
    );
    let mut reader = Reader::new(table, coding);
    let (outcome, levels) = if family.is_discrete() {
        read_levels(&mut reader, response, family, levels)?
    } else {
        (reader.numbers(response)?, Vec::new())
    };
    let variables = reader.variables(&formula.inputs)?;
    let is_complete =
        |&row: &usize| !outcome[row].is_nan() && variables.iter().all(|variable| !variable.value(row).is_nan());
    let rows = (0..table.rows()).filter(is_complete).collect_vec();
    let lacking =
        variables.iter().map(|variable| (0..table.rows()).filter(|&row| variable.value(row).is_nan()).count());
    let lacking = std::iter::once(outcome.iter().filter(|y| y.is_nan()).count()).chain(lacking);
    let missing = missing_by_column(formula.columns().zip(lacking));
    let outcome = rows.iter().map(|&row| outcome[row]).collect_vec();
    let build = || {
        require!(!rows.is_empty(), "no row has the outcome and every predictor");
        require!(!outcome.iter().all_equal(), "the outcome `{}` is constant", response.name());
        let variables = variables.iter().map(|variable| variable.take(&rows)).collect();
        let model = Regression::new(family, formula, outcome, levels, variables)?;
        require!(
            family.is_discrete() || !is_exact(&model),
            "the predictors determine `{}` exactly, so there is no noise to model",
            model.name
        );
        Ok(model)
    };
    let dropped = (rows.len() < table.rows())
        .then(|| format!("Dropped {} rows with missing values: {missing}.", table.rows() - rows.len()));
    let model = build().map_err(|error: anyhow::Error| table.error(after_dropping(error, &dropped)))?;
    reader.remarks.push(format!("{} rows.", rows.len()));
    reader.remarks.extend(dropped);
    reader.remarks.extend(
        family
            .is_discrete()
            .then(|| format!("Levels of {}, from low to high: {}.", model.name, model.levels.join(", "))),
    );
    let remarks = reader.finish(&model.design);
    Ok((model, remarks))
}

fn is_exact(model: &Regression) -> bool {
    let (x, mut y) = (model.linear_columns(), nalgebra::DVector::from_column_slice(&model.outcome));
    y.add_scalar_mut(-y.mean());
    (x.transpose() * &x).cholesky().is_some_and(|gram| (&y - &x * gram.solve(&x.tr_mul(&y))).norm() <= 1e-10 * y.norm())
}
