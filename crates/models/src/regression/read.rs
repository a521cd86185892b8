//! A regression from a user's table.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DVector;
use simnuts_store::{Table, counted, require};

use super::{Family, Kind, Regression, Response, outcome::counts};
use crate::{
    design::gram,
    formula::{Formula, Input},
    reader::{Coding, Reader, after_dropping, missing_by_column},
};

/// A row is repeated as often as its weight says.
const MOST_WEIGHT: f64 = 1e7;

/// Reads the rows that are complete, with remarks on how. `levels` may declare a discrete outcome's.
pub fn read(
    table: &Table,
    formula: &Formula,
    family: Family,
    levels: &[String],
    coding: &Coding,
) -> Result<(Regression, Vec<String>)> {
    let mut reader = Reader::new(table, coding);
    let response = Response::read(&mut reader, formula, family, levels)?;
    let variables = reader.variables(&formula.inputs)?;
    let groupings = reader.groupings(&formula.groupings)?;
    let weights = formula.weights.as_ref().map(|input| counts(&mut reader, input, "a frequency weight")).transpose()?;
    let weight = |row: usize| weights.as_ref().map_or(1.0, |own| own[row]);
    let is_complete = |&row: &usize| {
        response.is_complete(row)
            && !weight(row).is_nan()
            && variables.iter().chain(&groupings).all(|own| !own.value(row).is_nan())
    };
    let complete = (0..table.rows()).filter(is_complete).collect_vec();
    let dropped = (complete.len() < table.rows()).then(|| {
        let lacking = |name| {
            table
                .column(name)
                .ok()
                .map(|cells| (name, (0..table.rows()).filter(|&row| cells.get(row).is_none()).count()))
        };
        let missing = missing_by_column(formula.columns().filter_map(lacking));
        format!("Dropped {} with missing values: {missing}.", counted(table.rows() - complete.len(), "row"))
    });
    let build = || {
        let total: f64 = complete.iter().map(|&row| weight(row)).sum();
        require!(total > 0.0, "no row has the outcome and every predictor");
        require!(total <= MOST_WEIGHT, "the weights sum to {total}, and the limit is {MOST_WEIGHT:e}");
        let rows = complete.iter().flat_map(|&row| std::iter::repeat_n(row, weight(row) as usize)).collect_vec();
        let [variables, groupings] =
            [&variables, &groupings].map(|all| all.iter().map(|own| own.take(&rows)).collect_vec());
        let response = response.take(&rows);
        response.check(family, &formula.response.as_ref().map(Input::name).unwrap_or_default())?;
        let model = Regression::new(family, formula, response, variables, &groupings)?;
        let model = Regression { rows, coding: coding.clone(), scalings: reader.scalings.clone(), ..model };
        require!(
            family.kind() != Kind::Continuous || !is_exact(&model),
            "the predictors determine `{}` exactly, so there is no noise to model",
            model.name
        );
        Ok(model)
    };
    let model = build().map_err(|error: anyhow::Error| table.error(after_dropping(error, &dropped)))?;
    let Response { outcome, levels, .. } = &model.response;
    let remarks = &mut reader.remarks;
    remarks.push(format!(
        "{} rows{}.",
        complete.len(),
        weights.map_or(String::new(), |_| format!(
            ", which count as {}, since weights are frequencies and not precisions",
            outcome.len()
        ))
    ));
    remarks.extend(dropped);
    remarks.extend(
        (!levels.is_empty()).then(|| format!("Levels of {}, from low to high: {}.", model.name, levels.join(", "))),
    );
    remarks
        .extend((family.kind() == Kind::Event).then(|| format!("{}.", counted(outcome.iter().sum::<f64>(), "event"))));
    remarks.extend(model.groups.iter().map(|term| format!("`{}` has {} groups.", term.name, term.levels.len())));
    let remarks = reader.finish(&model.design);
    Ok((model, remarks))
}

fn is_exact(model: &Regression) -> bool {
    let (x, y) = (model.linear_columns(), DVector::from_vec(model.standardised().0));
    let misfit = gram(&x).cholesky().map(|gram| (&y - &x * gram.solve(&x.tr_mul(&y))).norm() / y.norm());
    misfit.is_some_and(|own| own.is_nan() || own <= 1e-10)
}
