//! R-hat, ESS and Monte Carlo errors as in Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021),
//! with the conventions of the R package posterior.

use std::sync::OnceLock;

use realfft::RealFftPlanner;
use statrs::distribution::{ContinuousCDF, Normal};

/// The posterior summary of one parameter.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The mean.
    pub mean: f64,
    /// The standard deviation.
    pub sd: f64,
    /// The lower end of the central interval.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
    /// The larger of the rank-normalised split R-hats of the draws and of the folded draws.
    pub rhat: f64,
    /// The ESS of the rank-normalised draws.
    pub ess_bulk: f64,
    /// The smaller ESS of the 5% and 95% quantiles.
    pub ess_tail: f64,
}

impl Summary {
    pub(crate) const UNKNOWN: Self = {
        let none = f64::NAN;
        Self { mean: none, sd: none, low: none, high: none, rhat: none, ess_bulk: none, ess_tail: none }
    };

    /// The smaller ESS, or 0 if one is undefined. That of the tail may be so for a quantity that `may_be_discrete`.
    pub(crate) fn least_ess(&self, may_be_discrete: bool) -> f64 {
        let tail = if may_be_discrete && self.ess_tail.is_nan() { f64::INFINITY } else { self.ess_tail };
        self.ess_bulk.max(0.0).min(tail.max(0.0))
    }
}

/// Summarises parameters that have the same number of draws, one chain after another.
pub struct Summarizer {
    halves: usize,
    level: f64,
    /// The normal score of each rank.
    scores: Vec<f64>,
    /// The same half a rank higher, for ties, once it is needed.
    tied_scores: Vec<OnceLock<f64>>,
}

impl Summarizer {
    /// Prepares for `chains` chains of an even `length`, and intervals of probability `level`.
    pub fn new(chains: usize, length: usize, level: f64) -> Self {
        assert!(length.is_multiple_of(2), "chains are split in halves");
        let count = chains * length;
        let mut scores: Vec<f64> = (0..count / 2).map(|rank| normal_score(rank as f64, count)).collect();
        scores.extend(scores.clone().iter().rev().map(|score| -score));
        Self { halves: 2 * chains, level, scores, tied_scores: vec![OnceLock::new(); count] }
    }

    /// Summarises one parameter. The diagnostics are NaN if it is constant or not finite.
    pub fn summarize(&self, draws: &[f64]) -> Summary {
        let mut sorted: Vec<(f64, u32)> = draws.iter().copied().zip(0..).collect();
        sorted.sort_unstable_by_key(|&(value, _)| sort_key(value));
        let at = |probability| interpolate(sorted.len(), probability, |rank| sorted[rank].0);
        let (mean, variance) = mean_and_variance(draws);
        let mut summary = Summary {
            mean,
            sd: variance.sqrt(),
            low: at((1.0 - self.level) / 2.0),
            high: at((1.0 + self.level) / 2.0),
            ..Summary::UNKNOWN
        };
        if !variance.is_finite() {
            return summary;
        } else if at(0.0) == at(1.0) {
            return Summary { mean: at(0.0), sd: 0.0, ..summary };
        }
        let bulk = self.rank_normalize(&sorted);
        // A descending and an ascending run, which a stable sort merges in one pass.
        let median = at(0.5);
        let mut folded: Vec<_> = sorted.iter().map(|&(value, index)| ((value - median).abs(), index)).collect();
        folded[..sorted.len() / 2].reverse();
        folded.sort_by_key(|&(value, _)| sort_key(value));
        summary.rhat = rhat(&bulk, self.halves).max(rhat(&self.rank_normalize(&folded), self.halves));
        summary.ess_bulk = ess(bulk, self.halves);
        let [lower, upper] = [at(0.05), at(0.95)]
            .map(|cut| ess(draws.iter().map(|&value| f64::from(value <= cut)).collect(), self.halves));
        summary.ess_tail = if upper.is_nan() { upper } else { lower.min(upper) };
        summary
    }

    fn rank_normalize(&self, sorted: &[(f64, u32)]) -> Vec<f64> {
        let mut normalized = vec![0.0; sorted.len()];
        let mut first = 0;
        for ties in sorted.chunk_by(|a, b| a.0 == b.0) {
            let score = if ties.len() % 2 == 1 {
                self.scores[first + ties.len() / 2]
            } else {
                let below = first + ties.len() / 2 - 1;
                *self.tied_scores[below].get_or_init(|| normal_score(below as f64 + 0.5, sorted.len()))
            };
            for &(_, index) in ties {
                normalized[index as usize] = score;
            }
            first += ties.len();
        }
        normalized
    }
}

/// The Monte Carlo standard error of the mean.
pub fn mcse_mean(draws: &[f64], chains: usize) -> f64 {
    (mean_and_variance(draws).1 / ess(draws.to_vec(), 2 * chains)).sqrt()
}

/// The Monte Carlo standard error of the standard deviation.
pub fn mcse_sd(draws: &[f64], chains: usize) -> f64 {
    let (mean, _) = mean_and_variance(draws);
    let squares: Vec<f64> = draws.iter().map(|value| (value - mean).powi(2)).collect();
    let (variance, spread) = mean_and_variance(&squares);
    let spread = spread * (1.0 - 1.0 / draws.len() as f64);
    (spread / ess(squares, 2 * chains) / variance / 4.0).sqrt()
}

/// The energy Bayesian fraction of missing information of one chain (Betancourt, 2016).
pub fn ebfmi(energies: &[f64]) -> f64 {
    let jumps: f64 = energies.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum();
    jumps / energies.len() as f64 / mean_and_variance(energies).1
}

/// The mean and the variance, with divisor n − 1.
pub fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = sum_pairs(values, values, |value, _| value) / count;
    (mean, sum_pairs(values, values, |value, _| (value - mean).powi(2)) / (count - 1.0))
}

/// R's default quantile of ascending values.
pub fn quantile(sorted: &[f64], probability: f64) -> f64 {
    interpolate(sorted.len(), probability, |rank| sorted[rank])
}

fn interpolate(count: usize, probability: f64, value: impl Fn(usize) -> f64) -> f64 {
    let position = (count - 1) as f64 * probability;
    let (below, above) = (value(position.floor() as usize), value(position.ceil() as usize));
    below + position.fract() * (above - below)
}

/// An integer that sorts as `f64::total_cmp` does, but faster.
fn sort_key(value: f64) -> i64 {
    let bits = value.to_bits() as i64;
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

fn normal_score(rank_from_zero: f64, count: usize) -> f64 {
    Normal::standard().inverse_cdf((rank_from_zero + 0.625) / (count as f64 + 0.25))
}

/// Σ term(aᵢ, bᵢ) in several partial sums, which the compiler vectorises.
fn sum_pairs(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let count = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..count].as_chunks::<8>(), b[..count].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            sums[lane] += term(a[lane], b[lane]);
        }
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum::<f64>()
}

/// The variance within chains, and the estimate of the posterior variance that adds their disagreement.
fn within_and_pooled(draws: &[f64], chains: usize) -> (f64, f64, Vec<f64>) {
    let length = draws.len() / chains;
    let (means, variances): (Vec<_>, Vec<_>) = draws.chunks(length).map(mean_and_variance).unzip();
    let within = variances.iter().sum::<f64>() / chains as f64;
    (within, within * (1.0 - 1.0 / length as f64) + mean_and_variance(&means).1, means)
}

fn rhat(draws: &[f64], chains: usize) -> f64 {
    let (within, pooled, _) = within_and_pooled(draws, chains);
    (pooled / within).sqrt()
}

/// Lags up to this are summed directly, which is all that a well-mixed chain needs.
const DIRECT_LAGS: usize = 100;

/// ESS by Geyer's initial monotone sequence.
fn ess(mut draws: Vec<f64>, chains: usize) -> f64 {
    let (count, length) = (draws.len() as f64, draws.len() / chains);
    let (within, pooled, means) = within_and_pooled(&draws, chains);
    if pooled == 0.0 {
        return f64::NAN;
    }
    for (chain, mean) in draws.chunks_mut(length).zip(means) {
        chain.iter_mut().for_each(|value| *value -= mean);
    }
    let mut every_lag = None;
    let mut correlation = |lag: usize| {
        let products = if lag < DIRECT_LAGS {
            draws.chunks(length).map(|chain| sum_pairs(chain, &chain[lag..], |a, b| a * b)).sum()
        } else {
            every_lag.get_or_insert_with(|| lagged_products(&draws, length))[lag]
        };
        1.0 - (within - products / count) / pooled
    };
    let (mut lag, mut even, mut odd) = (0, 1.0, correlation(1));
    let (mut sum, mut smallest_pair) = (0.0, f64::INFINITY);
    while lag + 5 < length && even + odd > 0.0 {
        smallest_pair = smallest_pair.min(even + odd);
        sum += smallest_pair;
        lag += 2;
        (even, odd) = (correlation(lag), correlation(lag + 1));
    }
    let last = if even > 0.0 || even + odd >= 0.0 { even } else { 0.0 };
    count / (2.0 * sum - 1.0 + last).max(1.0 / count.log10())
}

/// Σ xᵢ xᵢ₊ₖ over all chains, for every lag k.
fn lagged_products(draws: &[f64], length: usize) -> Vec<f64> {
    let size = (2 * length).next_power_of_two();
    let mut planner = RealFftPlanner::new();
    let (forward, inverse) = (planner.plan_fft_forward(size), planner.plan_fft_inverse(size));
    let (mut spectrum, mut power) = (forward.make_output_vec(), forward.make_output_vec());
    let mut padded = vec![0.0; size];
    for chain in draws.chunks(length) {
        padded.fill(0.0);
        padded[..length].copy_from_slice(chain);
        forward.process(&mut padded, &mut spectrum).expect("the buffers come from the plan");
        for (power, wave) in power.iter_mut().zip(&spectrum) {
            power.re += wave.norm_sqr() / size as f64;
        }
    }
    inverse.process(&mut power, &mut padded).expect("the spectrum is real");
    padded
}
