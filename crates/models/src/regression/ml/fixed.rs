//! Maximum likelihood with no group effects.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_sampler::Whitening;

use super::{
    Layout, Solution,
    newton::{Exact, Maximum, inverse, maximise},
};
use crate::regression::{
    Family, RegressionPriors,
    family::Location,
    likelihood::{self, Likelihood},
    robust,
};

/// The model with no slopes or, for Student-t errors, a line near each peak.
fn starts(layout: Layout) -> Result<Vec<DVector<f64>>> {
    let (model, mut start) = (layout.model, DVector::zeros(layout.dim()));
    let outcome = model.standardised().0;
    for level in (0..layout.locations).filter(|_| model.family.location() == Location::Thresholds) {
        let below = outcome.iter().filter(|&&y| y <= level as f64).count() as f64;
        start[level] = (below / (outcome.len() as f64 - below)).ln();
    }
    if model.family != Family::Student {
        return Ok(vec![start]);
    }
    let lines = robust::lines(model, &model.design.matrix, &outcome, &RegressionPriors::default().resolve(model)?)?;
    Ok(lines
        .into_iter()
        .map(|line| line.coefficients.push(line.sigma.ln()).push((line.nu - 1.0).ln()))
        .chain([start])
        .collect())
}

pub(super) fn maximum(layout: Layout, likelihood: &dyn Likelihood) -> Result<Maximum> {
    let density = Exact(layout.dim(), |x: &[f64], gradient: &mut [f64]| {
        let [coefficients, own] = layout.arguments(x);
        let (mut by_coefficient, mut by_own) = (vec![0.0; coefficients.len()], vec![0.0; own.len()]);
        let value = likelihood.evaluate(&coefficients, &own, &mut by_coefficient, &mut by_own);
        layout.pull_back(x, [&by_coefficient, &by_own], gradient);
        value
    });
    let root = DMatrix::identity(layout.dim(), layout.dim()) / (layout.model.response.outcome.len() as f64).sqrt();
    let maxima =
        starts(layout)?.into_iter().map(|centre| maximise(&density, &Whitening { centre, root: root.clone() }));
    // Student-t's likelihood grows without bound as sigma shrinks about a few rows, and that is no maximum.
    let rank = |own: &Maximum| (own.has_converged, own.value);
    Ok(maxima
        .max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
        .expect("there is a start"))
}

pub(super) fn fit(layout: Layout) -> Result<Solution> {
    let model = layout.model;
    let Maximum { x, mut information, has_converged, .. } =
        maximum(layout, &*likelihood::new(model, &model.design.matrix).0)?;
    let values = layout.values(x.as_slice());
    // As in R's glm.nb: Fisher's information, with the shape taken as known.
    if model.family == Family::NegativeBinomial {
        let columns = model.design.matrix.columns(1 - layout.locations, layout.linear());
        let weights = model
            .predictor(&values)
            .iter()
            .flat_map(|&eta| model.family.expected_information(eta, &values.scales))
            .collect_vec();
        information =
            DMatrix::from_fn(layout.linear(), weights.len(), |k, row| columns[(row, k)] * weights[row]) * columns;
    }
    Ok(Solution { has_converged, ..layout.solution("maximum likelihood", values, &inverse(&information)) })
}
