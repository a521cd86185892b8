//! Cox's partial likelihood, with Efron's approximation for ties.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_sampler::Whitening;

use super::{
    Layout, Solution,
    newton::{Exact, inverse, maximise},
};
use crate::regression::Response;

/// Its value at `eta`, which it replaces with the derivatives. `ties` are the rows of each time, the latest first.
fn partial_likelihood(events: &[f64], ties: &[&[usize]], eta: &mut DVector<f64>) -> f64 {
    eta.add_scalar_mut(-eta.max());
    let (mut value, risks) = (eta.dot(&DVector::from_column_slice(events)), eta.map(f64::exp));
    // For each time: the hazard that a survivor meets, and what one who fails then is spared of it.
    let (mut at_risk, mut hazards) = (0.0, Vec::with_capacity(ties.len()));
    for rows in ties {
        at_risk += rows.iter().map(|&row| risks[row]).sum::<f64>();
        let failing = rows.iter().filter(|&&row| events[row] == 1.0);
        let (count, tied, mut sums) =
            (failing.clone().count(), failing.map(|&row| risks[row]).sum::<f64>(), (0.0, 0.0));
        for share in (0..count).map(|k| k as f64 / count as f64) {
            let left = at_risk - share * tied;
            (value, sums) = (value - left.ln(), (sums.0 + left.recip(), sums.1 + share / left));
        }
        hazards.push(sums);
    }
    let mut cumulative = 0.0;
    for (rows, (hazard, spared)) in ties.iter().zip(hazards).rev() {
        cumulative += hazard;
        rows.iter().for_each(|&row| eta[row] = events[row] - risks[row] * (cumulative - events[row] * spared));
    }
    value
}

pub(super) fn fit(layout: Layout) -> Solution {
    let (model, count) = (layout.model, layout.linear() - layout.locations);
    let (response @ Response { outcome: events, companion: times, .. }, columns) =
        (&model.response, model.design.matrix.columns(1, count));
    let order = (0..times.len()).sorted_by(|&a, &b| times[b].total_cmp(&times[a])).collect_vec();
    // As in R, times that differ only by rounding are tied.
    let ties = order.chunk_by(|&a, &b| times[a] - times[b] <= f64::EPSILON.sqrt() * times[a]).collect_vec();
    let offset = DVector::from_fn(times.len(), |row, _| response.offset(row));
    let likelihood = Exact(count, |x: &[f64], gradient: &mut [f64]| {
        let mut eta = &offset + columns * DVector::from_column_slice(x);
        let value = partial_likelihood(events, &ties, &mut eta);
        gradient.copy_from_slice(columns.tr_mul(&eta).as_slice());
        value
    });
    let root = DMatrix::identity(count, count) / events.iter().sum::<f64>().sqrt();
    let found = maximise(&likelihood, &Whitening { centre: DVector::zeros(count), root });
    let (x, mut covariance) =
        (found.x.insert_rows(0, layout.locations, 0.0), DMatrix::zeros(layout.linear(), layout.linear()));
    covariance.view_mut((layout.locations, layout.locations), (count, count)).copy_from(&inverse(&found.information));
    let mut solution = layout.solution("partial likelihood", layout.values(x.as_slice()), &covariance);
    // It has no baseline.
    solution.estimates[count..].fill(f64::NAN);
    solution.std_errors.truncate(count);
    Solution { has_converged: found.has_converged, ..solution }
}
