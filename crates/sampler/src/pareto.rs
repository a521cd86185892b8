//! Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), as in the R package loo.

/// The shape and the scale of a generalised Pareto distribution, fitted to values that ascend.
fn fit(excess: &[f64]) -> (f64, f64) {
    // Zhang and Stephens (2009): the posterior mean of θ = −k / scale over a grid.
    let (count, n, points) = (excess.len(), excess.len() as f64, 30 + excess.len().isqrt());
    let shape = |theta: f64| excess.iter().map(|x| (-theta * x).ln_1p()).sum::<f64>() / n;
    let quartile = excess[(n / 4.0 + 0.5) as usize - 1];
    let theta =
        |j: usize| excess[count - 1].recip() + (1.0 - (points as f64 / (j as f64 + 0.5)).sqrt()) / (3.0 * quartile);
    let profile = |(theta, shape): (f64, f64)| (theta, n * ((-theta / shape).ln() - shape - 1.0));
    let grid: Vec<(f64, f64)> = (0..points).map(theta).map(|theta| profile((theta, shape(theta)))).collect();
    let largest = grid.iter().map(|point| point.1).fold(f64::NEG_INFINITY, f64::max);
    let expect =
        |value: fn(f64) -> f64| grid.iter().map(|point| value(point.0) * (point.1 - largest).exp()).sum::<f64>();
    let theta = expect(|theta| theta) / expect(|_| 1.0);
    // The paper's weak prior: ten more weights with a shape of 0.5.
    (((n * shape(theta) + 5.0) / (n + 10.0)).min(f64::INFINITY), -shape(theta) / theta)
}

/// Replaces the largest importance `weights` with the quantiles of a generalised Pareto distribution, and returns its
/// shape. Above 0.7, averages under the weights cannot be trusted. It is infinite if they are too few to tell.
pub fn smooth(weights: &mut [f64]) -> f64 {
    let count = (weights.len() as f64 / 5.0).min(3.0 * (weights.len() as f64).sqrt()).ceil() as usize;
    if count < 5 {
        return f64::INFINITY;
    }
    let mut ranked: Vec<(f64, usize)> = weights.iter().copied().zip(0..).collect();
    let (_, &mut (cutoff, _), tail) =
        ranked.select_nth_unstable_by(weights.len() - count - 1, |a, b| a.0.total_cmp(&b.0));
    tail.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (shape, scale) = fit(&tail.iter().map(|own| own.0 - cutoff).collect::<Vec<_>>());
    for (rank, &(_, place)) in tail.iter().enumerate().filter(|_| shape.is_finite()) {
        let quantile = scale * (-shape * (-(rank as f64 + 0.5) / count as f64).ln_1p()).exp_m1() / shape;
        weights[place] = (cutoff + quantile).min(tail[count - 1].0);
    }
    shape
}

/// That shape alone.
pub fn pareto_k(weights: &[f64]) -> f64 {
    smooth(&mut weights.to_vec())
}
