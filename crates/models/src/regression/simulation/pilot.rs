//! A config that simulates data like those of a fit.

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::MethodResult;
use simnuts_store::{Table, require};

use super::generator::predictors;
use crate::{
    covariates::{describe_covariates, describe_groups, key, number, numbers, quoted},
    formula::{Companion, Formula, Input, Transform},
    regression::{Family, Kind, Regression, groups::divide},
    variable::Variable,
};

/// Every so many points of a published smooth describe it.
const CURVE_STRIDE: usize = 3;
const CENSORING_QUANTILES: usize = 41;

/// Each column of groups that is no covariate. One that only divides others, as in `a/b`, has the groups of the two together.
fn groups(model: &Regression, table: &Table) -> Result<Vec<(String, Vec<usize>)>> {
    let formula = &model.formula;
    let groupings =
        model.reader(table).groupings(&formula.groupings)?.iter().map(|own| own.take(&model.rows)).collect_vec();
    let is_covariate = |name: &String| formula.inputs.iter().flat_map(Input::columns).contains(&&**name);
    let column = |(place, name): (usize, &String)| {
        let terms = formula.groups.iter().filter(|term| term.by.contains(&place));
        (name.clone(), divide(&terms.min_by_key(|term| term.by.len()).expect("a term names it").by, &groupings).0)
    };
    Ok(formula.groupings.iter().enumerate().filter(|own| !is_covariate(own.1)).map(column).collect())
}

/// The columns that are described as covariates, each with whether it must keep within its range.
pub(crate) fn covariates(
    formula: &Formula,
    fitted: &[(String, Variable)],
    names: &[&str],
    mut read: impl FnMut(&str) -> Result<Variable>,
) -> Result<Vec<(String, Variable, bool)>> {
    let column = |&name: &&str| {
        let uses =
            formula.inputs.iter().zip(fitted).enumerate().filter(|own| own.1.0.columns().contains(&name)).collect_vec();
        let as_fitted = uses
            .iter()
            .find(|own| own.1.0.transform == Transform::None)
            .or(uses.iter().find(|own| own.1.0.transform == Transform::Factor));
        let is_plain = |&(place, (input, _)): &(usize, (&Input, _))| {
            input.transform == Transform::None && formula.smooths.iter().all(|own| own.input != place)
        };
        let is_free = !uses.is_empty()
            && uses.iter().all(is_plain)
            && !formula.offsets.iter().flat_map(Input::columns).contains(&name);
        Ok((name.to_owned(), as_fitted.map_or_else(|| read(name), |own| Ok(own.1.1.1.clone()))?, !is_free))
    };
    names.iter().map(column).collect()
}

/// A covariate far from zero, such as a year, needs coefficients with many digits.
pub(crate) fn digits_for(columns: &[(String, Variable, bool)]) -> usize {
    let is_far = |values: &[f64]| {
        let (mean, variance) = simnuts_sampler::diagnostics::mean_and_variance(values);
        mean.abs() > 20.0 * variance.sqrt()
    };
    if columns.iter().any(|own| matches!(&own.1, Variable::Number(values) if is_far(values))) { 12 } else { 5 }
}

/// One word of a command within a comment.
pub(crate) fn for_a_shell(word: &str) -> String {
    format!("'{}'", word.replace(char::is_control, " ").replace('\'', "'\\''"))
}

/// Quantiles of the time to censoring, by Kaplan and Meier with events and censorings exchanged.
fn censoring_times(model: &Regression) -> Vec<f64> {
    let rows =
        model.response.companion.iter().zip(&model.response.outcome).sorted_by(|a, b| a.0.total_cmp(b.0)).collect_vec();
    let (mut uncensored, mut quantiles) = (1.0, Vec::new());
    for (place, (time, _)) in rows.iter().enumerate().filter(|own| *own.1.1 == 0.0) {
        uncensored *= 1.0 - 1.0 / (rows.len() - place) as f64;
        quantiles.resize(1 + ((1.0 - uncensored) * (CENSORING_QUANTILES - 1) as f64) as usize, **time);
    }
    quantiles.resize(CENSORING_QUANTILES, *rows[rows.len() - 1].0);
    quantiles
}

fn follow_up(model: &Regression) -> String {
    format!(
        "censored_at = {}   # quantiles of the time to censoring. Or give follow_up, accrual and censoring\n\
         knots = {}   # where each log_hazard begins\n",
        numbers(censoring_times(model), 4),
        numbers(model.knots.iter().copied(), 12)
    )
}

/// `text` is the model's formula, and `result` its fit.
pub fn pilot_config(model: &Regression, table: &Table, text: &str, result: &MethodResult) -> Result<String> {
    let (formula, groups) = (&model.formula, groups(model, table)?);
    let bare = Formula { companion: None, ..formula.clone() };
    let names = predictors(&bare).into_iter().filter(|name| groups.iter().all(|own| own.0 != *name)).collect_vec();
    let mut reader = model.reader(table);
    let mut columns = covariates(formula, &model.design.variables, &names, |name| {
        Ok(reader.variable(&Input::plain(name))?.take(&model.rows))
    })?;
    let spelt = |input: &Input, stand_in: &str| match (&input.transform, input.column.chars().all(char::is_alphabetic))
    {
        (Transform::None, true) => input.column.clone(),
        (Transform::None, false) => format!("`{}`", input.column),
        _ => std::iter::successors(Some(stand_in.to_owned()), |name| Some(format!("{name}_")))
            .find(|name| !formula.columns().contains(&**name))
            .unwrap_or_default(),
    };
    let response = formula.response.as_ref().expect("a regression has one");
    let left = match &formula.companion {
        None => spelt(response, "y"),
        Some((Companion::Time, time)) => format!("Surv({}, {})", spelt(time, "time"), spelt(response, "status")),
        Some(_) => {
            let trials = std::iter::successors(Some("trials".to_owned()), |name| Some(format!("{name}_")))
                .find(|name| !names.contains(&&**name))
                .unwrap_or_default();
            columns.push((trials.clone(), Variable::Number(model.response.companion.clone()), true));
            format!("{} | trials({trials})", spelt(response, "y"))
        }
    };
    let right = text.split_once('~').map_or(text, |own| own.1);
    let mut config = format!(
        "generator = \"regression\"\nseed = 1\nreplicates = 1000\n\n[settings]\nformula = {}\nfamily = \"{}\"\n",
        quoted(&format!("{left} ~{right}")),
        model.family.name()
    );
    config.extend(groups.is_empty().then(|| format!("rows = {}\n", model.rows.len())));
    config += "dropout = 0   # the chance that a row is lost. The pilot's size is that of its complete rows\n";
    config.extend((model.family.kind() == Kind::Event).then(|| follow_up(model)));
    let (lines, outermost) = describe_groups(&groups);
    if !groups.is_empty() {
        config +=
            &format!("\n# How many groups there are, and the rows in each.\n[settings.groups]\n{}\n", lines.join("\n"));
    }
    config += &format!(
        "\n# Each data set has new covariates like the pilot's. A first level is the reference.\n[settings.covariates]\n{}\n",
        describe_covariates(&columns, &groups).join("\n")
    );
    config += "\n# The pilot's estimates. A study is usually sized for the least effect that matters, and not for the one that was seen.\n[settings.truth]\n";
    let (digits, own) = (digits_for(&columns), model.parameter_names());
    for (name, estimate) in own
        .iter()
        .zip(&result.fit.estimates)
        .filter(|own| model.smooths.iter().all(|smooth| own.0.strip_prefix("sd.") != Some(&smooth.name)))
    {
        // A correlation with an effect whose sd is 0 has no estimate.
        require!(
            estimate.estimate.is_finite() || name.starts_with("cor."),
            "`{}` has no estimate of `{name}`; make the Bayesian fit",
            result.method
        );
        let interval = [estimate.conf_low, estimate.conf_high];
        let comment = if interval[0].is_nan() {
            String::new()
        } else {
            format!("   # from {}", interval.map(|end| number(end, 3)).join(" to "))
        };
        config += &format!(
            "{} = {}{comment}\n",
            key(name),
            number(if estimate.estimate.is_nan() { 0.0 } else { estimate.estimate }, digits)
        );
    }
    if let Some((_, curves)) = result.fit.tables.iter().find(|own| own.0 == "smooths") {
        config += "\n[settings.curves]\n";
        for smooth in &model.smooths {
            let rows = (0..curves.rows())
                .filter(|&row| curves.columns["smooth"].text(row) == smooth.name)
                .step_by(CURVE_STRIDE);
            let [x, y] = [("x", 10), ("estimate", 5)]
                .map(|(name, digits)| numbers(rows.clone().map(|row| curves.columns[name].number(row)), digits));
            config += &format!("{} = {{ x = {x}, y = {y} }}\n", key(&smooth.name));
        }
    }
    let method = if model.smooths.is_empty() && model.family != Family::Student { "ml" } else { "regression" };
    let size = outermost.map_or("rows".into(), |name| format!("groups.{name}.count"));
    let [size, parameter] = [&size, model.design.names.get(1).unwrap_or(&own[0])].map(|word| for_a_shell(word));
    Ok(format!(
        "# To size a study: simnuts solve FILE --for {size} --target power=0.9 --parameter {parameter} --out size\n{config}\n\
         # A method takes the formula and the family above, unless it has its own. `regression` is Bayesian, and `ml` is quicker.\n\
         [[methods]]\nname = \"{method}\"\n"
    ))
}
