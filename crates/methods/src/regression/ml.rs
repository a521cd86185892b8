//! The frequentist's fit of a regression.

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{Context, Estimate, Fit, Problem};
use simnuts_models::regression::{Regression, after::Margins, ml};
use statrs::function::{beta::beta_reg, erf::erfc};

use super::{add_calibration, add_groups};

/// Two-sided, from Student's t or, without degrees of freedom, from the normal distribution.
fn p_value(statistic: f64, freedom: f64) -> f64 {
    match (statistic.is_nan(), freedom > 0.0) {
        (true, _) => f64::NAN,
        (_, true) => beta_reg(freedom / 2.0, 0.5, freedom / (freedom + statistic * statistic)),
        (_, false) => erfc(statistic.abs() / std::f64::consts::SQRT_2),
    }
}

/// Fits a regression by least squares, REML or maximum likelihood.
pub fn fit(model: &Regression, margins: Option<&Margins>, context: &Context) -> Result<Fit> {
    let found = ml::fit(model)?;
    let of = |values: &[f64], k: usize| values.get(k).copied().unwrap_or(f64::NAN);
    let estimate = |(k, &estimate): (usize, &f64)| {
        let (std_error, freedom) = (of(&found.std_errors, k), of(&found.degrees_of_freedom, k));
        let p_value =
            if k < model.coefficient_names().len() { p_value(estimate / std_error, freedom) } else { f64::NAN };
        Estimate { std_error, p_value, ..Estimate::point(estimate) }.or_wald(freedom, context)
    };
    let mut estimates = found.estimates.iter().enumerate().map(estimate).collect_vec();
    let mut freedoms = (0..estimates.len()).map(|k| of(&found.degrees_of_freedom, k)).collect_vec();
    if let Some(margins) = margins {
        for (place, [estimate, std_error, freedom]) in
            ml::marginal_effects(model, &found, margins)?.into_iter().enumerate()
        {
            let wald =
                |estimate, std_error| Estimate { std_error, ..Estimate::point(estimate) }.or_wald(freedom, context);
            let (own, of_log) = (wald(estimate, std_error), wald(estimate.ln(), std_error / estimate));
            estimates.push(match margins.kind(place) {
                "average" => Estimate { p_value: p_value(estimate / std_error, freedom), ..own },
                "ratio" => Estimate { conf_low: of_log.conf_low.exp(), conf_high: of_log.conf_high.exp(), ..own },
                _ => own,
            });
            freedoms.push(freedom);
        }
    }
    let count = estimates.len();
    let mut fit = Fit { estimates, is_partial: true, algorithm: found.method.into(), ..Fit::default() };
    if !found.degrees_of_freedom.is_empty() {
        fit = fit.with_extra("degrees_of_freedom", freedoms);
    }
    if found.is_unbounded {
        let cause = model
            .separation(std::slice::from_ref(&found.values))
            .unwrap_or("separation by the predictors together".into());
        let advice =
            "Leave the term out, merge its levels, or use the Bayesian fit, whose prior keeps the answer finite.";
        fit.problem = Some(Problem::new("the likelihood has no maximum", format!("there is {cause}")).advising(advice));
    } else if !found.has_converged {
        fit.problem = Some(Problem::from("the search for a maximum did not converge").advising("Try a simpler model."));
    }
    if context.wants_tables {
        add_calibration(&mut fit, model, std::slice::from_ref(&found.values), context);
    }
    if !model.groups.is_empty() {
        fit = fit.with_extra("singular", vec![f64::from(!found.singular.is_empty()); count]);
        let remark = |name: &String| {
            format!("The fit is singular: the effects of `{name}` have an sd of 0 or a correlation of ±1.")
        };
        fit.remarks.extend(found.singular.iter().map(remark));
        if context.wants_tables {
            let effects = model
                .groups
                .iter()
                .zip(&found.values.effects)
                .flat_map(|(term, own)| Vec::from(term.unscale(own).data));
            add_groups(&mut fit, model, &effects.map(Estimate::point).collect_vec());
        }
    }
    Ok(fit)
}
