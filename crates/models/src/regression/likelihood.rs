//! The log-likelihood of each family, over rows in SIMD lanes.

use std::collections::BTreeMap;

use itertools::Itertools;
use nalgebra::DMatrix;
use num_dual::{Dual, DualNum};
use simnuts_lanes::{Real, Task, dispatch, partials};
use statrs::function::gamma::{digamma, ln_gamma};

use super::Family;

/// A log-likelihood as a function of the columns' coefficients and of the family's own parameters:
/// `sigma` and `nu`, or the thresholds. A logistic model has one threshold.
pub(super) trait Likelihood: Send + Sync {
    /// Adds the gradients, and returns the value.
    fn evaluate(&self, coefficients: &[f64], own: &[f64], by_coefficient: &mut [f64], by_own: &mut [f64]) -> f64;

    /// The multiplications in one pass over the rows.
    fn size(&self) -> usize;
}

pub(super) fn new(family: Family, columns: &DMatrix<f64>, outcome: &[f64]) -> Box<dyn Likelihood> {
    struct Build<'a>(Family, &'a DMatrix<f64>, &'a [f64]);
    impl Task for Build<'_> {
        type Output = Box<dyn Likelihood>;

        fn run<Single: Real, Double: Real>(self) -> Self::Output {
            Box::new(Rows::<Double>::new(self.0, self.1, self.2))
        }
    }
    dispatch(Build(family, columns, outcome))
}

/// Rows with one level of a discrete outcome, or all rows of a continuous one.
struct Group<T> {
    level: usize,
    count: f64,
    /// For each block: the weight, the outcome, then the columns.
    blocks: Vec<T>,
}

struct Rows<T> {
    family: Family,
    width: usize,
    groups: Vec<Group<T>>,
}

impl<T: Real> Group<T> {
    /// `rows` are each a place in `columns` and a weight.
    fn new(level: usize, count: usize, columns: &DMatrix<f64>, outcome: &[f64], rows: &[(usize, usize)]) -> Self {
        let mut blocks = Vec::with_capacity(rows.len().div_ceil(T::WIDTH) * (columns.ncols() + 2));
        for rows in rows.chunks(T::WIDTH) {
            let lanes = |value: &dyn Fn(usize, usize) -> f64| {
                T::from_fn(|lane| rows.get(lane).map_or(0.0, |&(row, weight)| value(row, weight)))
            };
            blocks.extend([lanes(&|_, weight| weight as f64), lanes(&|row, _| outcome[row])]);
            blocks.extend((0..columns.ncols()).map(|k| lanes(&|row, _| columns[(row, k)])));
        }
        Self { level, count: count as f64, blocks }
    }

    /// Sums `term`, which maps η and y to a value and its derivatives by η and by two more parameters.
    #[inline(always)]
    fn sum(&self, coefficients: &[T], by_coefficient: &mut [T], term: impl Fn(T, T) -> (T, [T; 3])) -> [f64; 3] {
        let mut sums = [T::zero(); 3];
        for block in self.blocks.chunks_exact(coefficients.len() + 2) {
            let (weight, columns) = (block[0], &block[2..]);
            let mut eta = T::zero();
            for (x, coefficient) in columns.iter().zip(coefficients) {
                eta = x.mul_add(*coefficient, eta);
            }
            let (value, slopes) = term(eta, block[1]);
            sums = [
                weight.mul_add(value, sums[0]),
                weight.mul_add(slopes[1], sums[1]),
                weight.mul_add(slopes[2], sums[2]),
            ];
            let by_eta = weight * slopes[0];
            for (x, sum) in columns.iter().zip(by_coefficient.iter_mut()) {
                *sum = x.mul_add(by_eta, *sum);
            }
        }
        [sums[0].total(), sums[1].total(), sums[2].total()]
    }
}

/// ln(1 / (1 + e⁻ˣ)) and its derivative, in a form that cannot overflow.
#[inline(always)]
fn log_logistic<T: Real>(x: T) -> (T, T) {
    let (sign, negative) = (x.if_below(T::zero(), T::one(), -T::one()), x.if_below(T::zero(), T::one(), T::zero()));
    let tail = Dual::new(x * sign, sign).exp().ln_1p();
    (x * negative - tail.re, negative - tail.eps)
}

impl<T: Real> Rows<T> {
    fn new(family: Family, columns: &DMatrix<f64>, outcome: &[f64]) -> Self {
        let (count, width) = columns.shape();
        let each_once = |rows: usize| (0..rows).map(|row| (row, 1)).collect_vec();
        let groups = match family {
            // The triangular factor of [X y] has the same sums of squares as all the rows.
            Family::Gaussian => {
                let mut both = columns.clone().insert_column(width, 0.0);
                both.column_mut(width).copy_from_slice(outcome);
                let root = both.qr().unpack_r();
                vec![Group::new(
                    0,
                    count,
                    &root.columns(0, width).into(),
                    root.column(width).as_slice(),
                    &each_once(root.nrows()),
                )]
            }
            Family::Student => vec![Group::new(0, count, columns, outcome, &each_once(count))],
            // Rows that are alike count once, with a weight.
            Family::Logistic | Family::Ordinal => {
                let order = |&a: &usize, &b: &usize| {
                    columns.row(a).iter().partial_cmp(columns.row(b).iter()).unwrap_or(std::cmp::Ordering::Equal)
                };
                let by_level: BTreeMap<_, _> =
                    (0..count).into_group_map_by(|&row| outcome[row] as usize).into_iter().collect();
                let group = |(level, mut rows): (usize, Vec<usize>)| {
                    rows.sort_by(order);
                    let pooled =
                        rows.chunk_by(|a, b| order(a, b).is_eq()).map(|same| (same[0], same.len())).collect_vec();
                    Group::new(level, rows.len(), columns, outcome, &pooled)
                };
                by_level.into_iter().map(group).collect()
            }
        };
        Self { family, width, groups }
    }

    #[inline(always)]
    fn group(
        &self,
        group: &Group<T>,
        coefficients: &[T],
        own: &[f64],
        by_coefficient: &mut [T],
        by_own: &mut [f64],
    ) -> f64 {
        let (count, zero) = (group.count, T::zero());
        match self.family {
            Family::Gaussian => {
                let precision = own[0].powi(-2);
                let [squares, ..] = group.sum(
                    coefficients,
                    by_coefficient,
                    #[inline(always)]
                    |eta, y| ((y - eta) * (y - eta), [(y - eta) * precision, zero, zero]),
                );
                by_own[0] += (squares * precision - count) / own[0];
                -0.5 * squares * precision - count * own[0].ln()
            }
            Family::Student => {
                // The density of a residual r is (1 + r² / spread)^−power, up to a constant.
                let (sigma, nu) = (own[0], own[1]);
                let (tightness, power) = ((nu * sigma * sigma).recip(), (nu + 1.0) / 2.0);
                let [value, by_tightness, by_power] = group.sum(
                    coefficients,
                    by_coefficient,
                    #[inline(always)]
                    |eta, y| {
                        let (excess, slopes) = partials(
                            [eta, T::splat(tightness), y],
                            #[inline(always)]
                            |[eta, tightness, y]| (y - eta) * (y - eta) * tightness,
                        );
                        let log = Dual::new(excess, T::splat(-power)).ln_1p();
                        (log.re * -power, [log.eps * slopes[0], log.eps * slopes[1], -log.re])
                    },
                );
                by_own[0] -= (2.0 * by_tightness * tightness + count) / sigma;
                by_own[1] += (by_power + count * (digamma(power) - digamma(nu / 2.0) - nu.recip())) / 2.0
                    - by_tightness * tightness / nu;
                value + count * (ln_gamma(power) - ln_gamma(nu / 2.0) + tightness.ln() / 2.0)
            }
            // F(upper − η) − F(lower − η) = F(upper − η) F(η − lower) (1 − exp(lower − upper))
            Family::Logistic | Family::Ordinal => {
                let (lower, upper) = (group.level.checked_sub(1), Some(group.level).filter(|&level| level < own.len()));
                let [mut value, by_lower, by_upper] = group.sum(
                    coefficients,
                    by_coefficient,
                    #[inline(always)]
                    |eta, _| {
                        let above = if let Some(k) = lower { log_logistic(eta - own[k]) } else { (zero, zero) };
                        let below = if let Some(k) = upper { log_logistic(-eta + own[k]) } else { (zero, zero) };
                        (above.0 + below.0, [above.1 - below.1, -above.1, below.1])
                    },
                );
                let mut by_gap = 0.0;
                if let (Some(lower), Some(upper)) = (lower, upper) {
                    let share = -(own[lower] - own[upper]).exp_m1();
                    (value, by_gap) = (value + count * share.ln(), count * (share.recip() - 1.0));
                }
                lower.into_iter().for_each(|k| by_own[k] += by_lower - by_gap);
                upper.into_iter().for_each(|k| by_own[k] += by_upper + by_gap);
                value
            }
        }
    }
}

impl<T: Real> Likelihood for Rows<T> {
    fn evaluate(&self, coefficients: &[f64], own: &[f64], by_coefficient: &mut [f64], by_own: &mut [f64]) -> f64 {
        if !own.iter().all(|value| value.is_finite()) {
            return f64::NAN;
        }
        T::vectorize(
            #[inline(always)]
            || {
                // Small models are fitted by the thousand, and an allocation would double their cost.
                let (mut few, mut many) = ([T::zero(); 16], Vec::new());
                if 2 * self.width > few.len() {
                    many.resize(2 * self.width, T::zero());
                }
                let (lanes, sums) = if many.is_empty() { &mut few[..] } else { &mut many }.split_at_mut(self.width);
                for (lanes, &coefficient) in lanes.iter_mut().zip(coefficients) {
                    *lanes = T::splat(coefficient);
                }
                let mut total = 0.0;
                for group in &self.groups {
                    total += self.group(group, lanes, own, sums, by_own);
                }
                for (slope, sum) in by_coefficient.iter_mut().zip(sums) {
                    *slope += sum.total();
                }
                total
            },
        )
    }

    fn size(&self) -> usize {
        self.groups.iter().map(|group| group.blocks.len() * T::WIDTH).sum()
    }
}
