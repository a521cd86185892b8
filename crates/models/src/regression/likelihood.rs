//! A family's log-likelihood, over rows in SIMD lanes.

use std::{cmp::Ordering, collections::BTreeMap};

use itertools::Itertools;
use nalgebra::DMatrix;
use simnuts_lanes::{Real, Task, dispatch};

use super::{
    Family, Grouped, Kind, Regression,
    family::{Location, Rows, Stratum},
    groups::{by_cell, condense},
};

/// The lanes of a block that come before its columns: the weight, the outcome, its companion and the offset.
const HEAD: usize = 4;

/// A log-likelihood as a function of the columns' coefficients and of the family's `own` parameters. The outcome is
/// standardised, and gradients are added to what is there.
pub(super) trait Likelihood: Send + Sync {
    fn evaluate(&self, coefficients: &[f64], own: &[f64], by_coefficient: &mut [f64], by_own: &mut [f64]) -> f64;

    /// The row in each slot, if it is not padding. The next three methods take a number for each slot, so that group
    /// effects can be added between them.
    fn slots(&self) -> &[Option<usize>];

    /// η from the columns and the offset.
    fn predict(&self, coefficients: &[f64]) -> Vec<f64>;

    /// The value at `eta`, which it replaces with the derivatives by it.
    fn at(&self, eta: &mut [f64], own: &[f64], by_own: &mut [f64]) -> f64;

    fn pull_back(&self, by_eta: &[f64], by_coefficient: &mut [f64]);

    /// The multiplications in one pass over the rows.
    fn size(&self) -> usize;
}

/// Rows, each with its place in the table and its weight.
type Weighted = Vec<(usize, usize)>;

/// A row of `table` has the outcome, its companion, the offset and then the columns.
struct Build {
    family: Family,
    table: DMatrix<f64>,
    strata: Vec<(Stratum, Weighted)>,
}

impl Task for Build {
    type Output = Box<dyn Likelihood>;

    fn run<Single: Real, Double: Real>(self) -> Self::Output {
        let (mut slots, mut strata, table) = (Vec::new(), Vec::new(), &self.table);
        for (stratum, rows) in self.strata {
            let mut blocks = Vec::with_capacity(rows.len().div_ceil(Double::WIDTH) * (table.ncols() + 1));
            for rows in rows.chunks(Double::WIDTH) {
                let lanes = |value: &dyn Fn(usize, usize) -> f64| {
                    Double::from_fn(|lane| rows.get(lane).map_or(0.0, |&(row, weight)| value(row, weight)))
                };
                blocks.push(lanes(&|_, weight| weight as f64));
                blocks.extend((0..table.ncols()).map(|k| lanes(&|row, _| table[(row, k)])));
                slots.extend((0..Double::WIDTH).map(|lane| Some(rows.get(lane)?.0)));
            }
            strata.push((stratum, blocks));
        }
        Box::new(InLanes { family: self.family, width: table.ncols() + 1 - HEAD, strata, slots })
    }
}

/// Rows that are alike count once, with a weight.
fn pooled(table: &DMatrix<f64>, mut rows: Vec<usize>) -> Weighted {
    let order =
        |&a: &usize, &b: &usize| table.row(a).iter().partial_cmp(table.row(b).iter()).unwrap_or(Ordering::Equal);
    rows.sort_by(order);
    rows.chunk_by(|a, b| order(a, b).is_eq()).map(|same| (same[0], same.len())).collect()
}

impl Regression {
    pub(super) fn stratum_of(&self, row: usize) -> usize {
        match self.family.location() {
            Location::Intercept => 0,
            Location::Thresholds => self.response.outcome[row] as usize,
            Location::Hazards => self.knots[1..].partition_point(|&knot| knot < self.response.companion(row)),
        }
    }

    pub(super) fn stratum(&self, place: usize, rows: &[usize]) -> Stratum {
        let counts = rows.iter().filter(|_| self.family.kind() == Kind::Count).map(|&row| self.response.outcome[row]);
        let counts = counts.filter(|&y| y > 0.0).sorted_by(f64::total_cmp);
        Stratum {
            place,
            count: rows.len() as f64,
            tallies: counts.dedup_with_count().map(|(rows, y)| (y, rows as f64)).collect(),
            earlier_widths: self.knots.windows(2).take(place).map(|ends| ends[1] - ends[0]).collect(),
        }
    }
}

/// The likelihood, and the group terms with the rows that its slots name.
pub(super) fn new(model: &Regression, columns: &DMatrix<f64>) -> (Box<dyn Likelihood>, Vec<Grouped>) {
    let Regression { family, response, knots, .. } = model;
    let (count, (outcome, offset)) = (columns.nrows(), model.standardised());
    let stratum_of = |row: usize| model.stratum_of(row);
    let mut table = DMatrix::zeros(count, HEAD - 1 + columns.ncols());
    table.columns_mut(HEAD - 1, columns.ncols()).copy_from(columns);
    for row in 0..count {
        let companion = response.companion(row) - knots.get(stratum_of(row)).unwrap_or(&0.0);
        (table[(row, 0)], table[(row, 1)], table[(row, 2)]) = (outcome[row], companion, offset[row]);
    }
    let stratum = |(place, mut rows): (usize, Vec<usize>)| {
        rows.sort_by(by_cell(&model.groups));
        let stratum = model.stratum(place, &rows);
        let pools = model.groups.is_empty() && family.kind() != Kind::Continuous;
        (stratum, if pools { pooled(&table, rows) } else { rows.into_iter().map(|row| (row, 1)).collect() })
    };
    let by_stratum: BTreeMap<_, _> = (0..count).into_group_map_by(|&row| stratum_of(row)).into_iter().collect();
    let mut strata = by_stratum.into_iter().map(stratum).collect_vec();
    let mut groups = model.groups.clone();
    if *family == Family::Gaussian {
        (table, groups) = condense(&table.remove_columns(1, 2), &groups);
        table = table.insert_columns(1, 2, 0.0);
        strata[0].1 = (0..table.nrows()).map(|row| (row, 1)).collect();
    }
    (dispatch(Build { family: *family, table, strata }), groups)
}

struct InLanes<T> {
    family: Family,
    width: usize,
    /// Each with its blocks of rows.
    strata: Vec<(Stratum, Vec<T>)>,
    slots: Vec<Option<usize>>,
}

/// Adds one block's terms to the `sums`, and returns its derivatives by η.
#[inline(always)]
fn add_block<T: Real>(block: &[T], eta: T, sums: &mut [T; 3], term: &impl Fn(T, T, T) -> (T, [T; 3])) -> T {
    let (weight, (value, slopes)) = (block[0], term(eta, block[1], block[2]));
    *sums = [weight.mul_add(value, sums[0]), weight.mul_add(slopes[1], sums[1]), weight.mul_add(slopes[2], sums[2])];
    weight * slopes[0]
}

#[inline(always)]
fn predictor<T: Real>(block: &[T], coefficients: &[T]) -> T {
    let mut eta = block[HEAD - 1];
    for (x, coefficient) in block[HEAD..].iter().zip(coefficients) {
        eta = x.mul_add(*coefficient, eta);
    }
    eta
}

#[inline(always)]
fn add_products<T: Real>(block: &[T], by_eta: T, by_coefficient: &mut [T]) {
    for (x, sum) in block[HEAD..].iter().zip(by_coefficient) {
        *sum = x.mul_add(by_eta, *sum);
    }
}

/// Rows whose η comes from their columns.
struct FromColumns<'a, T>(&'a [T], &'a [T], &'a mut [T]);

impl<T: Real> Rows<T> for FromColumns<'_, T> {
    #[inline(always)]
    fn sum(self, term: impl Fn(T, T, T) -> (T, [T; 3])) -> [f64; 3] {
        let (Self(blocks, coefficients, by_coefficient), mut sums) = (self, [T::zero(); 3]);
        for block in blocks.chunks_exact(HEAD + coefficients.len()) {
            add_products(block, add_block(block, predictor(block, coefficients), &mut sums, &term), by_coefficient);
        }
        [sums[0].total(), sums[1].total(), sums[2].total()]
    }
}

/// Rows whose η is given, with the length of a block.
struct Given<'a, T>(&'a [T], usize, &'a mut [f64]);

impl<T: Real> Rows<T> for Given<'_, T> {
    #[inline(always)]
    fn sum(self, term: impl Fn(T, T, T) -> (T, [T; 3])) -> [f64; 3] {
        let (Self(blocks, length, eta), mut sums) = (self, [T::zero(); 3]);
        for (block, eta) in blocks.chunks_exact(length).zip(eta.chunks_exact_mut(T::WIDTH)) {
            add_block(block, T::load(eta), &mut sums, &term).store(eta);
        }
        [sums[0].total(), sums[1].total(), sums[2].total()]
    }
}

impl<T: Real> InLanes<T> {
    /// Has `work` done with the coefficients in lanes and with sums for their gradient, which it then adds up.
    #[inline(always)]
    fn with_lanes<R>(
        &self,
        coefficients: &[f64],
        by_coefficient: &mut [f64],
        work: impl FnOnce(&[T], &mut [T]) -> R,
    ) -> R {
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
                let result = work(lanes, sums);
                for (slope, sum) in by_coefficient.iter_mut().zip(sums) {
                    *slope += sum.total();
                }
                result
            },
        )
    }

    #[inline(always)]
    fn blocks(&self) -> impl Iterator<Item = &[T]> {
        self.strata.iter().flat_map(|own| own.1.chunks_exact(HEAD + self.width))
    }
}

impl<T: Real> Likelihood for InLanes<T> {
    fn evaluate(&self, coefficients: &[f64], own: &[f64], by_coefficient: &mut [f64], by_own: &mut [f64]) -> f64 {
        if !own.iter().all(|value| value.is_finite()) {
            return f64::NAN;
        }
        self.with_lanes(
            coefficients,
            by_coefficient,
            #[inline(always)]
            |lanes, sums| {
                let mut total = 0.0;
                for (stratum, blocks) in &self.strata {
                    total += self.family.log_likelihood(FromColumns(blocks, lanes, sums), stratum, own, by_own);
                }
                total
            },
        )
    }

    fn slots(&self) -> &[Option<usize>] {
        &self.slots
    }

    fn predict(&self, coefficients: &[f64]) -> Vec<f64> {
        let mut eta = vec![0.0; self.slots.len()];
        self.with_lanes(
            coefficients,
            &mut [],
            #[inline(always)]
            |lanes, _| {
                for (block, eta) in self.blocks().zip(eta.chunks_exact_mut(T::WIDTH)) {
                    predictor(block, lanes).store(eta);
                }
            },
        );
        eta
    }

    fn at(&self, mut eta: &mut [f64], own: &[f64], by_own: &mut [f64]) -> f64 {
        if !own.iter().all(|value| value.is_finite()) {
            return f64::NAN;
        }
        T::vectorize(
            #[inline(always)]
            || {
                let (mut total, length) = (0.0, HEAD + self.width);
                for (stratum, blocks) in &self.strata {
                    let (its, rest) = std::mem::take(&mut eta).split_at_mut(blocks.len() / length * T::WIDTH);
                    total += self.family.log_likelihood(Given(blocks, length, its), stratum, own, by_own);
                    eta = rest;
                }
                total
            },
        )
    }

    fn pull_back(&self, by_eta: &[f64], by_coefficient: &mut [f64]) {
        self.with_lanes(
            &[],
            by_coefficient,
            #[inline(always)]
            |_, sums| {
                for (block, by_eta) in self.blocks().zip(by_eta.chunks_exact(T::WIDTH)) {
                    add_products(block, T::load(by_eta), sums);
                }
            },
        );
    }

    fn size(&self) -> usize {
        self.strata.iter().map(|own| own.1.len() * T::WIDTH).sum()
    }
}

/// The derivative by η in each slot, and the curvature from a difference over ± `span`.
pub(super) fn slopes_and_curvatures(likelihood: &dyn Likelihood, eta: &[f64], own: &[f64], span: f64) -> [Vec<f64>; 2] {
    let [slopes, below, above] = [0.0, -span, span].map(|shift| {
        let mut slopes = eta.iter().map(|own| own + shift).collect_vec();
        likelihood.at(&mut slopes, own, &mut vec![0.0; own.len()]);
        slopes
    });
    [slopes, below.iter().zip(above).map(|(below, above)| (below - above) / (2.0 * span)).collect()]
}
