//! Measures an approximation to the marginal form against a much finer rule.
//!
//! Its error is the sd, over posterior draws, of the difference between the two log-densities.
//! Reweighting the draws by that difference would move no posterior mean by more than so many
//! posterior sds.

use itertools::Itertools;
use nalgebra::DVector;
use rayon::prelude::*;
use simnuts_models::feno::hierarchical::{Model, Posterior, Rule};
use simnuts_sampler::{LogDensity, Run, Whitening, diagnostics::mean_and_variance};
use statrs::distribution::{ChiSquared, ContinuousCDF};

/// The largest error, in posterior sds, at which the marginal form counts as accurate.
pub(super) const MAX_ERROR: f64 = 0.07;
/// The most draws at which an error is measured.
const MOST_CHECKED: usize = 500;
/// In a large study a better approximation costs less than that many, so it stops at this many draws times participants.
const MOST_CHECKED_INTEGRALS: usize = 250_000;
/// The draws at which it is first measured. A small study has a wide posterior, whose corners take more draws to find,
/// so below 1,000 participants they grow in proportion from the first number to the second.
const FIRST_CHECKED: (usize, usize) = (16, 160);
/// The kurtosis of a quadratic form of four terms, which is what an error is like. Few draws would understate it.
const LEAST_KURTOSIS: f64 = 6.0;

/// The rule that others are measured against. Errors add up over participants, so it grows with them.
///
/// FeNO that hardly falls with flow gives `log_daw` a plateau, which eight nodes do not resolve. With three, `log_jaw`
/// would miss part of the square of its skewness. Either alone can exceed [`MAX_ERROR`].
pub(super) fn fine_rule(model: &Model) -> Rule {
    match model.data.ids.len() {
        ..=5_000 => Rule { log_daw: 12, ca: 7, log_jaw: 5 },
        5_001..=25_000 => Rule { log_daw: 15, ca: 7, log_jaw: 5 },
        _ => Rule { log_daw: 21, ca: 8, log_jaw: 6 },
    }
}

/// The gradient at `x`, then the value.
pub(super) fn gradient_and_value(density: &dyn LogDensity, x: &[f64]) -> DVector<f64> {
    let mut column = vec![0.0; x.len() + 1];
    column[x.len()] = density.log_density(x, &mut column[..x.len()]);
    column.into()
}

/// By how many posterior sds the closed form for `log_jaw` moves the mode, which is the centre of `normal`.
pub(super) fn closed_form_error(posterior: &dyn Posterior, normal: &Whitening) -> f64 {
    let fine = fine_rule(&posterior.model());
    let at_mode = |rule| gradient_and_value(&*posterior.moving(rule), normal.centre.as_slice());
    let gap = at_mode(fine) - at_mode(Rule { log_jaw: 0, ..fine });
    normal.root.tr_mul(&gap.rows(0, normal.dim())).norm()
}

/// What `work` gives at each draw.
pub(super) fn at_each<T: Send>(draws: &[&[f64]], threads: usize, work: impl Fn(&[f64]) -> T + Sync) -> Vec<T> {
    if threads > 1 { draws.par_iter().map(|x| work(x)).collect() } else { draws.iter().map(|x| work(x)).collect() }
}

/// The error of `density` over the draws of `run`, given the `fine` values at any draws. It looks at more and more
/// of them, until the bounds lie on one side of [`MAX_ERROR`].
pub(super) fn measure(
    model: &Model,
    density: &dyn LogDensity,
    run: &Run,
    fine: impl Fn(&[&[f64]]) -> Vec<f64>,
) -> MeasuredError {
    let (participants, (least, most)) = (model.data.ids.len(), FIRST_CHECKED);
    let limit = (MOST_CHECKED_INTEGRALS / participants).clamp(3 * least, MOST_CHECKED);
    let (mut differences, mut count) = (Vec::new(), (1000 * least / participants).clamp(least, most));
    loop {
        // Twice as many evenly spaced draws lie between the earlier ones.
        let draws = run.thinned_positions(count).collect_vec();
        differences.extend(fine(&draws).iter().zip(draws).map(|(fine, x)| fine - density.value(x)));
        let error = MeasuredError::new(&differences);
        count *= 2;
        if error.high <= MAX_ERROR || error.low > MAX_ERROR || differences.len() + count > limit {
            return error;
        }
    }
}

/// An sd from a few draws, between one-sided 95% confidence bounds.
#[derive(Clone, Copy, Debug)]
pub(super) struct MeasuredError {
    pub low: f64,
    pub estimate: f64,
    pub high: f64,
}

impl MeasuredError {
    /// Infinite if a value is not finite, or if there are too few to tell.
    fn new(differences: &[f64]) -> Self {
        let ((mean, variance), count) = (mean_and_variance(differences), differences.len() as f64);
        if differences.len() < 2 || !variance.is_finite() {
            return Self { low: f64::INFINITY, estimate: f64::INFINITY, high: f64::INFINITY };
        }
        // A variance is about chi-squared, with fewer degrees of freedom the heavier the tails (Shoemaker, 2003).
        let kurtosis = differences.iter().map(|own| (own - mean).powi(4)).sum::<f64>() / (count * variance * variance);
        let freedom = 2.0 * (count - 1.0) / (kurtosis.max(LEAST_KURTOSIS) - 1.0);
        let chi_squared = ChiSquared::new(freedom).expect("there are at least two draws");
        let [low, high] = [0.95, 0.05].map(|share| (variance * freedom / chi_squared.inverse_cdf(share)).sqrt());
        Self { low, estimate: variance.sqrt(), high }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use simnuts_sampler::{Random, standard_normal};

    use super::*;

    /// An error is about a quadratic form in normal draws. These have five terms, and an sd of 1.
    #[test]
    fn the_upper_bound_allows_for_the_noise_of_few_draws() {
        const TRIALS: usize = 4000;
        let mut rng = Random::seed_from_u64(1);
        let mut difference = || (0..5).map(|_| standard_normal(&mut rng).powi(2)).sum::<f64>() / 10_f64.sqrt();
        for count in [16, 48] {
            let errors = (0..TRIALS).map(|_| MeasuredError::new(&(0..count).map(|_| difference()).collect_vec()));
            let missed = errors.filter(|error| error.high < 1.0).count() as f64 / TRIALS as f64;
            assert!(missed < 0.05 + 4.0 * (0.0475 / TRIALS as f64).sqrt(), "{missed}");
        }
    }
}
