//! Stage II: least squares of each NO parameter on the covariates.

use anyhow::{Context as _, Result, ensure};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_analysis::{Context, Estimate, Fit, Problem};
use simnuts_models::{
    design::{DesignMatrix, check_independent},
    feno::{FenoData, NO_PARAMETERS, coefficient_names},
};
use simnuts_store::bad_input;

use super::{
    FenoMethod,
    fitted::{self, Own},
};

/// Regresses over the participants who have an estimate, with t intervals.
fn regress(design: &DesignMatrix, outcomes: &[Estimate], weighted: bool, context: &Context) -> Result<Vec<Estimate>> {
    let root_weight = |who: usize| if weighted { outcomes[who].std_error.recip() } else { 1.0 };
    let kept = (0..outcomes.len()).filter(|&who| (outcomes[who].estimate * root_weight(who)).is_finite()).collect_vec();
    let freedom = kept.len() as f64 - design.width() as f64;
    ensure!(
        freedom > 0.0,
        Problem::new("too few participants are left after stage I", format!("{} of {}", kept.len(), outcomes.len()))
    );
    let x =
        DMatrix::from_fn(kept.len(), design.width(), |row, k| design.matrix[(kept[row], k)] * root_weight(kept[row]));
    let y = DVector::from_fn(kept.len(), |row, _| outcomes[kept[row]].estimate * root_weight(kept[row]));
    if kept.len() < outcomes.len() {
        // Not an input error: other methods can still use these data.
        check_independent(&design.matrix.select_rows(&kept), &design.names)
            .map_err(|error| Problem::new("the covariates are collinear among those left after stage I", error))?;
    }
    let inverse = x.tr_mul(&x).cholesky().context("the stage II regression is singular")?.inverse();
    let coefficients = &inverse * x.tr_mul(&y);
    let covariance = inverse * ((y - x * &coefficients).norm_squared() / freedom);
    let lost = Some((outcomes.len() - kept.len()) as u32);
    Ok(unscaled(design, &coefficients, &covariance, context.t(freedom))
        .map(|estimate| Estimate { lost, ..estimate })
        .collect())
}

/// Coefficients of the standardised design, on the covariates' own scales and with symmetric intervals.
pub(super) fn unscaled(
    design: &DesignMatrix,
    coefficients: &DVector<f64>,
    covariance: &DMatrix<f64>,
    multiplier: f64,
) -> impl Iterator<Item = Estimate> + use<> {
    let unscaling = design.unscaling();
    let (values, variances) = (&unscaling * coefficients, (&unscaling * covariance * unscaling.transpose()).diagonal());
    (0..values.len()).map(move |k| Estimate::symmetric(values[k], variances[k].sqrt(), multiplier))
}

/// The fit of a two-stage method, given stage I.
pub(super) fn second_stage(data: &FenoData, first: &[Own], weighted: bool, context: &Context) -> Result<Fit> {
    let mut fit = Fit::default();
    for k in 0..NO_PARAMETERS.len() {
        fit.estimates.extend(regress(&data.design, &first.iter().map(|own| own[k]).collect_vec(), weighted, context)?);
    }
    if context.wants_tables {
        let lost = first.iter().filter(|own| own.iter().any(|estimate| estimate.estimate.is_nan())).count();
        fit.remarks.extend((lost > 0).then(|| format!("Stage I lost {lost} of {} participants.", first.len())));
        fitted::add_tables(&mut fit, data, first);
    }
    Ok(fit)
}

/// Stage II on the true θ: what any two-stage method could achieve at best.
pub(super) struct Oracle;

impl FenoMethod for Oracle {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        Ok(coefficient_names(columns))
    }

    fn parameters_for(&self, _: &FenoData) -> Result<Vec<String>> {
        bad_input!("`oracle` needs the true parameters, so it runs only in a study")
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        second_stage(data, &data.true_theta.iter().copied().map(fitted::from_theta).collect_vec(), false, context)
    }
}
