//! What a function's return value means.

use std::fmt::Display;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_analysis::{
    Context, Estimate, Fit, Matcher, Problem, RANK_DRAWS,
    estimates::{CONF_HIGH, CONF_LOW, P_VALUE, PARAMETER, STD_ERROR},
};
use simnuts_sampler::diagnostics::{mean_and_variance, quantile};
use simnuts_store::{InputError, bad_input, is_same_name, require};

use crate::{tables, value::Value};

const ESTIMATE: &[&str] = &["estimate", "coef"];
/// A model that has this has based its tests on it.
const ROBUST_ERROR: &[&str] = &["robust_se"];
const NAIVE_ERROR: &[&str] = &["se(coef)"];
const DEGREES_OF_FREEDOM: &[&str] = &["df"];
const CONVERGED: &[&str] = &["converged"];

/// The error for a method that returned the wrong kind of thing.
pub(crate) fn mistake(cause: impl Display) -> anyhow::Error {
    InputError(format!("{cause}; a method must return a fitted model, or a table with `parameter` and `estimate`"))
        .into()
}

/// Each element's name, as posterior has it: `beta`, `beta[1]` or `Omega[1,2]`.
fn element_names(name: &str, value: &Value) -> Vec<String> {
    let extents = Some(value.dimensions()).filter(|own| !own.is_empty()).unwrap_or_else(|| vec![value.len()]);
    let index = |place: usize| {
        (0..extents.len()).map(|axis| 1 + place / extents[..axis].iter().product::<usize>() % extents[axis]).join(",")
    };
    match value.len() {
        1 => vec![name.into()],
        count => (0..count).map(|place| format!("{name}[{}]", index(place))).collect(),
    }
}

/// The numbers in a vector or a list, if each has a name.
fn named_numbers(value: &Value) -> Option<(Vec<String>, Vec<f64>)> {
    if value.len() == 0 || value.names().len() != value.len() || value.names().any(str::is_empty) {
        return None;
    } else if let Some(numbers) = value.numbers() {
        return Some((value.names().map(String::from).collect(), numbers));
    }
    let (mut names, mut numbers) = (Vec::new(), Vec::new());
    for (name, own) in value.fields() {
        if own.is_null() {
            names.push(name.into());
            numbers.push(f64::NAN);
        } else {
            names.extend(element_names(name, own));
            numbers.extend(own.numbers()?);
        }
    }
    (!names.is_empty()).then_some((names, numbers))
}

/// A generator's parameters and their true values.
pub(crate) fn truth(value: &Value) -> Result<(Vec<String>, Vec<f64>)> {
    let Some((names, values)) = named_numbers(value) else {
        bad_input!("its truth must be numbers that each have a name, but is {}", value.describe())
    };
    if let Some(name) = names.iter().duplicates().next().filter(|_| names.len() > 1) {
        bad_input!("its truth has `{name}` twice");
    }
    ensure!(!values.iter().any(|own| own.is_infinite()), "a true value is infinite");
    Ok((names, values))
}

/// A method's table, whatever shape it came in.
#[derive(Default)]
struct Columns<'a> {
    /// The column `parameter`.
    parameters: Option<Vec<&'a str>>,
    /// The names of the rows, or of the estimates, which serve where there is no such column.
    row_names: Vec<&'a str>,
    numbers: IndexMap<&'a str, Vec<f64>>,
}

fn is_one_of(name: &str, spellings: &[&str]) -> bool {
    spellings.contains(&name) || spellings.iter().any(|own| is_same_name(name, own))
}

/// R's `c(estimate = coef(fit)["x"])` has the name `estimate.x`.
fn without_inherited_name(name: &str) -> &str {
    let is_known = |own: &&str| {
        [ESTIMATE, STD_ERROR, CONF_LOW, CONF_HIGH, P_VALUE, DEGREES_OF_FREEDOM]
            .iter()
            .any(|spellings| is_one_of(own, spellings))
    };
    name.rmatch_indices('.').map(|(end, _)| &name[..end]).find(is_known).filter(|_| !is_known(&name)).unwrap_or(name)
}

impl<'a> Columns<'a> {
    /// Puts the cells of one column below the first `rows`.
    fn add(&mut self, name: &'a str, cells: &'a Value, rows: usize) -> Result<()> {
        if let Some(numbers) = cells.numbers() {
            if is_one_of(name, ESTIMATE) {
                self.row_names.extend(cells.names());
            }
            let column = self.numbers.entry(name).or_default();
            column.resize(rows, f64::NAN);
            column.extend(numbers);
        } else if is_one_of(name, PARAMETER) {
            self.parameters.get_or_insert_default().extend(cells.labels().unwrap_or_default());
        } else if !cells.is_null()
            && [ESTIMATE, STD_ERROR, CONF_LOW, CONF_HIGH, P_VALUE].iter().any(|own| is_one_of(name, own))
        {
            bad_input!("its `{name}` is {}, and must be numbers", cells.describe());
        }
        Ok(())
    }

    fn new(value: &'a Value) -> Result<Self> {
        let mut own = Self::default();
        let is_record = |row: &Value| row.items().len() == row.names().len() && row.len() > 0;
        if let (Some(numbers), [rows, _]) = (value.numbers(), &value.dimensions()[..]) {
            let [row_names, names] = value.attribute("dimnames").items() else { return Ok(own) };
            own.row_names.extend(row_names.strings());
            own.numbers.extend(names.strings().zip(numbers.chunks((*rows).max(1)).map(Vec::from)));
        } else if let Some(numbers) = value.numbers() {
            let is_one_row = value.names().filter(|name| name.starts_with("estimate.")).count() == 1;
            let names = value.names().map(|name| if is_one_row { without_inherited_name(name) } else { name });
            own.numbers.extend(names.zip(numbers.into_iter().map(|number| vec![number])));
        } else if value.names().len() == 0 && value.items().iter().all(is_record) {
            for (row, record) in value.items().iter().enumerate() {
                record.fields().try_for_each(|(name, cell)| own.add(name, cell, row))?;
            }
            own.numbers.values_mut().for_each(|column| column.resize(column.len().max(value.len()), f64::NAN));
        } else {
            value.fields().try_for_each(|(name, cells)| own.add(name, cells, 0))?;
            if value.attribute("row.names").strings().len() > 0 {
                own.row_names = value.attribute("row.names").strings().collect();
            }
        }
        Ok(own)
    }

    fn take(&mut self, spellings: &[&str]) -> Option<Vec<f64>> {
        let exact = self.numbers.keys().position(|&name| name == spellings[0]);
        let place = exact.or_else(|| self.numbers.keys().position(|name| is_one_of(name, spellings)))?;
        self.numbers.shift_remove_index(place).map(|column| column.1)
    }
}

/// Summarises posterior draws, which have a column for each parameter.
fn from_draws(draws: &Value, context: &Context) -> Result<(Vec<String>, Fit)> {
    let (mut names, mut fit) = (Vec::new(), Fit::default());
    for (name, column) in tables::to_frame(draws)?.columns {
        let mut draws = (0..column.rows()).map(|row| column.number(row)).collect_vec();
        require!(draws.len() >= RANK_DRAWS, "it gave {} draws, and at least {RANK_DRAWS} are needed", draws.len());
        if context.wants_draws {
            fit.draws.push((0..RANK_DRAWS).map(|k| draws[k * draws.len() / RANK_DRAWS]).collect());
        }
        let (estimate, variance) = mean_and_variance(&draws);
        draws.sort_by(f64::total_cmp);
        let [conf_low, conf_high] = [-0.5, 0.5].map(|side| quantile(&draws, 0.5 + side * context.level));
        fit.estimates.push(Estimate { std_error: variance.sqrt(), conf_low, conf_high, ..Estimate::point(estimate) });
        names.push(name);
    }
    Ok((names, fit))
}

/// The names of a method's estimates, and its fit. A lone estimate with no name is for the only parameter.
pub(crate) fn read(value: &Value, matcher: &Matcher, context: &Context) -> Result<(Vec<String>, Fit)> {
    let mut columns = Columns::new(value)?;
    let Some(estimates) = columns.take(ESTIMATE) else {
        let bare = value.numbers().filter(|own| own.len() == 1 && value.names().len() == 0 && !own[0].is_nan());
        let named = named_numbers(value).or_else(|| Some((vec![matcher.only()?.into()], bare?)));
        return match (value.field("draws"), named) {
            (draws, _) if draws.len() > 1 || !draws.items().is_empty() => from_draws(draws, context),
            (_, Some((names, numbers))) => Ok((names, numbers.into_iter().map(Estimate::point).collect_vec().into())),
            _ => Err(mistake(format_args!("it returned {}", value.describe()))),
        };
    };
    let rows = estimates.len();
    let names = match (columns.parameters.take(), matcher.only()) {
        (Some(names), _) => names,
        (None, Some(only)) if rows == 1 => vec![only],
        (None, _) => std::mem::take(&mut columns.row_names),
    };
    if names.len() != rows {
        return Err(mistake(format_args!("it gave {rows} estimates, and {} names of parameters", names.len())));
    }
    let names = names.into_iter().map(String::from).collect();
    for (name, column) in &mut columns.numbers {
        require!(
            column.len() == rows || column.len() == 1,
            "it gave {} of `{name}` for {rows} estimates",
            column.len()
        );
        column.resize(rows, column.first().copied().unwrap_or(f64::NAN));
    }

    let mut known =
        [STD_ERROR, CONF_LOW, CONF_HIGH, P_VALUE, DEGREES_OF_FREEDOM, CONVERGED].map(|own| columns.take(own));
    known[0] = columns.take(ROBUST_ERROR).or(known[0].take()).or(columns.take(NAIVE_ERROR));
    let mut fit = Fit::default();
    for (row, estimate) in estimates.into_iter().enumerate() {
        let [std_error, conf_low, conf_high, p_value, freedom, converged] =
            known.each_ref().map(|column| column.as_ref().map_or(f64::NAN, |column| column[row]));
        require!(
            !(std_error < 0.0 || conf_low > conf_high || freedom < 0.0),
            "it gave a negative `std_error` or `df`, or a `conf_low` above its `conf_high`"
        );
        let given = Estimate { std_error, conf_low, conf_high, p_value, ..Estimate::point(estimate) };
        fit.estimates.push(given.or_wald(freedom, context));
        if converged == 0.0 {
            fit.problem = Some(Problem::from("the method says that it has not converged"));
        }
    }
    fit.extras =
        columns.numbers.into_iter().filter(|own| !own.0.is_empty()).map(|(name, own)| (name.into(), own)).collect();
    Ok((names, fit))
}
