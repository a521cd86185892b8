//! Marginal effects at the maximum, with standard errors by the delta method.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

use super::{Layout, Solution, fixed};
use crate::regression::{Family, Regression, after::Margins};

/// The span of the differences, in standard errors.
const SPAN: f64 = 1e-2;

/// Each effect's estimate, its standard error, and its degrees of freedom where a t distribution applies.
pub fn marginal_effects(model: &Regression, solution: &Solution, margins: &Margins) -> Result<Vec<[f64; 3]>> {
    let layout = Layout::new(model);
    // The partial likelihood has no baseline.
    let with_baseline =
        (model.family == Family::Cox && model.groups.is_empty()).then(|| fixed::fit(layout)).transpose()?;
    let Solution { values, covariance, satterthwaite, .. } = with_baseline.as_ref().unwrap_or(solution);
    let moved = |place: usize, step: f64| {
        let mut values = values.clone();
        let mut triangles = model.groups.iter().map(|term| term.width()).enumerate().flat_map(|(term, width)| {
            (0..width).flat_map(move |row| (0..=row).map(move |column| (term, (row, column))))
        });
        match place.checked_sub(layout.linear()).and_then(|k| triangles.nth(k)) {
            Some((term, entry)) => values.roots[term][entry] += step,
            None => {
                values.location.iter_mut().chain(&mut values.slopes).skip(place).take(1).for_each(|own| *own += step)
            }
        }
        let mut reported = Vec::new();
        margins.report(&model.parameters(&values), &mut reported);
        DVector::from_vec(reported)
    };
    let sds = covariance.diagonal().map(f64::sqrt);
    let slope = |(place, sd): (usize, &f64)| {
        let step = SPAN * sd.min(1.0);
        (moved(place, step * layout.standard.1) - moved(place, -step * layout.standard.1)) / (2.0 * step)
    };
    let slopes = DMatrix::from_columns(&sds.iter().enumerate().map(slope).collect_vec());
    let variances = (&slopes * covariance).component_mul(&slopes).column_sum();
    let effect = |(k, &estimate): (usize, &f64)| {
        let freedom = satterthwaite.as_ref().map(|own| own.of(&slopes.row(k).transpose(), variances[k]));
        [estimate, variances[k].sqrt(), freedom.unwrap_or(f64::NAN)]
    };
    Ok(moved(0, 0.0).iter().enumerate().map(effect).collect())
}
