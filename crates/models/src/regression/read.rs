//! A regression from a user's table.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Table, bad_input, did_you_mean, require};

use super::{Family, Regression};
use crate::{
    formula::{Formula, Input},
    variable::{Variable, level_key, read_variables},
};

const MAX_LEVELS: usize = 200;
/// Pairs of labels whose order, from no event to event, is not in doubt.
const BINARY_LABELS: [[&str; 2]; 5] = [["0", "1"], ["no", "yes"], ["false", "true"], ["n", "y"], ["f", "t"]];

/// Each row's place among the levels, or NaN, and the levels.
fn read_levels(
    table: &Table,
    response: &Input,
    family: Family,
    declared: &[String],
) -> Result<(Vec<f64>, Vec<String>)> {
    let cells = table.column(&response.column)?;
    let observed = Variable::category(cells)?;
    let Variable::Category { levels: found, codes } = &observed else { unreachable!("it was read as a category") };
    let keys = found.iter().map(|level| level_key(level)).collect_vec();
    let (name, listed) = (cells.name(), found.iter().take(10).join(", "));
    let complaint = |cause: String| Err(table.error(cause));
    if declared.is_empty() && cells.looks_numeric() {
        cells.numbers()?;
    }
    let levels = match family {
        _ if !declared.is_empty() => declared.iter().map(|level| level.trim().to_owned()).collect(),
        _ if found.len() < 2 => return complaint(format!("the outcome `{name}` is constant")),
        Family::Logistic if found.len() > 2 => {
            return complaint(format!("a logistic outcome has 2 values, but `{name}` has {}: {listed}", found.len()));
        }
        Family::Logistic if !BINARY_LABELS.iter().any(|pair| keys == pair) => {
            return complaint(format!(
                "it is not clear which value of `{name}` is the event ({listed}); give --levels NO_EVENT,EVENT"
            ));
        }
        Family::Ordinal if !cells.looks_numeric() => {
            return complaint(format!(
                "the order of `{name}`'s labels is not known ({listed}); give them from low to high with --levels"
            ));
        }
        _ => found.clone(),
    };
    let wanted = levels.iter().map(|level| level_key(level)).collect_vec();
    require!(wanted.iter().all_unique(), "--levels names a level twice");
    require!(levels.len() <= MAX_LEVELS, "`{name}` has {} levels, and the limit is {MAX_LEVELS}", levels.len());
    require!(
        levels.len() >= 2 && (family == Family::Ordinal || levels.len() == 2),
        "--levels needs 2 levels for a logistic model, and at least 2 for an ordinal one"
    );
    let places = keys.iter().map(|key| wanted.iter().position(|level| level == key)).collect_vec();
    let place = |(row, code): (usize, &Option<usize>)| match code.map(|code| (places[code], &found[code])) {
        None => Ok(f64::NAN),
        Some((Some(place), _)) => Ok(place as f64),
        Some((None, label)) => {
            Err(cells.error(row, format!("`{label}` is not among --levels; {}", did_you_mean(label, &levels))))
        }
    };
    Ok((codes.iter().enumerate().map(place).collect::<Result<_>>()?, levels))
}

/// Reads the rows that are complete, with remarks on what was dropped. `levels` may declare a discrete outcome's.
pub fn read(
    table: &Table,
    formula: &Formula,
    family: Family,
    levels: &[String],
    references: &[String],
) -> Result<(Regression, Vec<String>)> {
    let Some(response) = &formula.response else { bad_input!("the formula needs an outcome, as in `y ~ x`") };
    require!(family.is_discrete() || levels.is_empty(), "--levels is for logistic and ordinal models");
    let (outcome, levels) = if family.is_discrete() {
        read_levels(table, response, family, levels)?
    } else {
        match Variable::read(table, response)? {
            Variable::Number(numbers) => (numbers, Vec::new()),
            Variable::Category { .. } => (table.column(&response.column)?.numbers()?, Vec::new()),
        }
    };
    let variables = read_variables(table, &formula.inputs, references)?;
    let is_complete =
        |&row: &usize| !outcome[row].is_nan() && variables.iter().all(|variable| !variable.value(row).is_nan());
    let rows = (0..table.rows()).filter(is_complete).collect_vec();
    let outcome = rows.iter().map(|&row| outcome[row]).collect_vec();
    let build = || {
        require!(!rows.is_empty(), "no row has the outcome and every predictor");
        require!(!outcome.iter().all_equal(), "the outcome `{}` is constant", response.name());
        let model = Regression::new(
            family,
            formula,
            outcome,
            levels,
            variables.iter().map(|variable| variable.take(&rows)).collect(),
        )?;
        require!(
            family.is_discrete() || !is_exact(&model),
            "the predictors determine `{}` exactly, so there is no noise to model",
            model.name
        );
        Ok(model)
    };
    let model = build().map_err(|error: anyhow::Error| table.error(error))?;
    let mut remarks = vec![format!("{} rows.", rows.len())];
    remarks.extend(
        (rows.len() < table.rows()).then(|| format!("Dropped {} rows with missing values.", table.rows() - rows.len())),
    );
    remarks.extend(
        family
            .is_discrete()
            .then(|| format!("Levels of {}, from low to high: {}.", model.name, model.levels.join(", "))),
    );
    Ok((model, remarks))
}

fn is_exact(model: &Regression) -> bool {
    let (x, mut y) = (model.linear_columns(), nalgebra::DVector::from_column_slice(&model.outcome));
    y.add_scalar_mut(-y.mean());
    (x.transpose() * &x).cholesky().is_some_and(|gram| (&y - &x * gram.solve(&x.tr_mul(&y))).norm() <= 1e-10 * y.norm())
}
