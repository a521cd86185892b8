//! The distribution of one covariate.

use std::{f64::consts::SQRT_2, sync::OnceLock};

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::require;

use super::Covariate;

/// Mehler's series is cut after so many terms, whose coefficients come from a grid of this step, out to so many sds.
const HERMITE_TERMS: usize = 40;
const GRID_STEP: f64 = 1.0 / 256.0;
const GRID_REACH: f64 = 6.0;
/// Nearer to 1, a copula's matrix could not be factorised.
const STRONGEST: f64 = 0.999;

#[derive(Debug)]
enum Shape {
    Normal {
        mean: f64,
        sd: f64,
    },
    /// Each value, with the share that is at or below it.
    Discrete(Vec<(f64, f64)>),
    Quantiles(Vec<f64>),
}

#[derive(Debug)]
pub(super) struct Marginal {
    shape: Shape,
    /// If there are any, the values are places among them.
    pub levels: Vec<String>,
    is_whole: bool,
    is_balanced: bool,
    hermite: OnceLock<Vec<f64>>,
}

impl Covariate {
    fn count(&self) -> usize {
        self.levels.len() + self.values.len() + 2 * usize::from(self.prevalence.is_some())
    }

    pub(super) fn check(&self) -> Result<()> {
        if !self.sequences.is_empty() {
            let Self { levels, within, between, sequences, .. } = self.clone();
            require!(
                within.is_some() && *self == Self { levels, within, between, sequences, ..Self::default() },
                "`sequences` need `within`, and take only `levels` and `between` besides"
            );
            return Ok(());
        }
        require!(
            self.icc.is_empty()
                || self.between.is_none()
                    && self.within.is_none()
                    && !self.resampled
                    && self.icc.values().all(|&own| own >= 0.0)
                    && self.icc.values().sum::<f64>() < 1.0,
            "its `icc` must sum to less than 1, and cannot go with `between`, `within` or `resampled`"
        );
        let is_normal = self.mean.or(self.sd).is_some();
        let kinds = [
            is_normal,
            self.prevalence.is_some(),
            !self.levels.is_empty(),
            !self.values.is_empty(),
            !self.quantiles.is_empty(),
            self.resampled,
        ];
        require!(
            kinds.iter().filter(|&&own| own).count() <= 1,
            "give only one of `mean` with `sd`, `prevalence`, `levels`, `values`, `quantiles` and `resampled`"
        );
        require!(self.sd.is_none_or(|sd| sd > 0.0), "`sd` must be positive");
        require!(self.prevalence.is_none_or(|own| own > 0.0 && own < 1.0), "`prevalence` must be between 0 and 1");
        require!(
            self.levels.len() != 1 && self.levels.iter().all_unique(),
            "it needs at least two `levels`, which differ"
        );
        require!(
            self.quantiles.len() != 1 && self.quantiles.is_sorted(),
            "its `quantiles` must ascend from the least value to the greatest"
        );
        require!(
            self.shares.is_empty()
                || self.shares.len() == self.levels.len() + self.values.len()
                    && self.shares.iter().all(|&own| own > 0.0)
                    && (self.shares.iter().sum::<f64>() - 1.0).abs() < 0.02,
            "`shares` must be positive, sum to 1, and be as many as the `levels` or `values`"
        );
        require!(
            self.count() > 0 || !self.balanced && self.within.is_none(),
            "`balanced` and `within` need `levels`, `values` or `prevalence`"
        );
        require!(
            self.within.is_none()
                || self.between.is_none() && self.shares.is_empty() && self.prevalence.is_none_or(|own| own == 0.5),
            "with `within` it takes each value in turn, so it has no `between`, `shares` or `prevalence`; repeat some `values`"
        );
        require!(
            self.correlations.is_empty() || self.within.is_none() && !self.resampled,
            "it cannot have `correlations` with `within` or `resampled`"
        );
        Ok(())
    }
}

impl Marginal {
    pub fn new(own: &Covariate) -> Self {
        let values =
            if own.values.is_empty() { (0..own.count()).map(|k| k as f64).collect() } else { own.values.clone() };
        let shares = own.prevalence.map_or_else(
            || own.shares.iter().copied().pad_using(values.len(), |_| 1.0).collect(),
            |own| vec![1.0 - own, own],
        );
        let shape = match (values.is_empty(), own.quantiles.is_empty()) {
            (false, _) => {
                let (mut pairs, total, mut below) =
                    (values.into_iter().zip(shares.clone()).collect_vec(), shares.iter().sum::<f64>(), 0.0);
                if own.within.is_none() {
                    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
                }
                for (_, share) in &mut pairs {
                    below += *share;
                    *share = below / total;
                }
                Shape::Discrete(pairs)
            }
            (_, false) => Shape::Quantiles(own.quantiles.clone()),
            _ => Shape::Normal { mean: own.mean.unwrap_or(0.0), sd: own.sd.unwrap_or(1.0) },
        };
        Self {
            shape,
            levels: own.levels.clone(),
            is_whole: own.whole,
            is_balanced: own.balanced,
            hermite: OnceLock::new(),
        }
    }

    /// The number of its values, if they are few.
    pub fn count(&self) -> usize {
        if let Shape::Discrete(values) = &self.shape { values.len() } else { 0 }
    }

    pub fn in_turn(&self, turn: usize) -> f64 {
        if let Shape::Discrete(values) = &self.shape { values[turn % values.len()].0 } else { f64::NAN }
    }

    /// The value for a standard normal `z`, which has the `share` below it.
    fn at(&self, z: f64, share: impl FnOnce() -> f64) -> f64 {
        let value = match &self.shape {
            Shape::Normal { mean, sd } => mean + sd * z,
            Shape::Discrete(values) => {
                let share = share();
                values[values.partition_point(|own| own.1 < share).min(values.len() - 1)].0
            }
            Shape::Quantiles(values) => simnuts_sampler::diagnostics::quantile(values, share()),
        };
        if self.is_whole { value.round() } else { value }
    }

    fn of_normal(&self, z: f64) -> f64 {
        self.at(z, || libm::erfc(-z / SQRT_2) / 2.0)
    }

    /// The values for some standard normals.
    pub fn transform(&self, normals: &[f64]) -> Vec<f64> {
        if !self.is_balanced {
            return normals.iter().map(|&z| self.of_normal(z)).collect();
        }
        let mut values = normals.to_vec();
        for (rank, unit) in
            (0..normals.len()).sorted_unstable_by(|&a, &b| normals[a].total_cmp(&normals[b])).enumerate()
        {
            values[unit] = self.at(0.0, || (rank as f64 + 0.5) / normals.len() as f64);
        }
        values
    }

    /// Its coefficients on the orthonormal Hermite polynomials from the first on, over its sd.
    fn hermite(&self) -> Vec<f64> {
        let (mut sums, mut squares, last) = (vec![0.0; HERMITE_TERMS], 0.0, (GRID_REACH / GRID_STEP) as i32);
        let (centre, roots) = (self.of_normal(0.0), (0..=HERMITE_TERMS).map(|k| (k as f64).sqrt()).collect_vec());
        for z in (-last..last).map(|k| (f64::from(k) + 0.5) * GRID_STEP) {
            let (value, weight) =
                (self.of_normal(z) - centre, libm::exp(-z * z / 2.0) * GRID_STEP / std::f64::consts::TAU.sqrt());
            let (mut before, mut polynomial) = (0.0, 1.0);
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum += weight * value * polynomial;
                (before, polynomial) = (polynomial, (z * polynomial - roots[k] * before) / roots[k + 1]);
            }
            squares += weight * value * value;
        }
        sums[1..].iter().map(|own| own / (squares - sums[0] * sums[0]).sqrt()).collect()
    }

    /// The correlation of the two normals that gives the two covariates the `wanted` one.
    pub fn latent_correlation(&self, other: &Self, wanted: f64) -> Result<f64> {
        let [one, other] = [self, other].map(|own| own.hermite.get_or_init(|| own.hermite()));
        let products = one.iter().zip(other).map(|(a, b)| a * b).collect_vec();
        let observed = |latent: f64| products.iter().rev().fold(0.0, |sum, product| (sum + product) * latent);
        let [low, high] = [-STRONGEST, STRONGEST].map(observed);
        require!(
            (low..=high).contains(&wanted),
            "with these distributions their correlation must be from {low:.2} to {high:.2}"
        );
        Ok(crate::bisect(-STRONGEST, STRONGEST, |latent| observed(latent) - wanted))
    }
}
