//! Chooses a few columns, with positive weights, whose sum is close to another column.
//!
//! Each round adds those that explain most of what is left (orthogonal least squares; Chen, Billings and Luo, 1989), and
//! then drops any whose weight would be negative.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};

/// The columns added in a round. A few at a time would choose no better, and a round costs the same.
const BATCH: usize = 16;
/// The square of about the rounding error in a column. As a penalty it keeps the weights from magnifying that.
const RIDGE: f64 = 1e-10;
/// Selection ends once so many rounds have left this share of the residual. The rest is noise.
const STAGNANT_ROUNDS: usize = 3;
const STAGNANT_SHARE: f64 = 0.8;

/// Least squares for the last column on a growing choice of the others, from the mean products of them all.
struct Regression<'a> {
    products: &'a DMatrix<f64>,
    chosen: Vec<usize>,
    /// A Cholesky factor, with a column for each choice.
    factor: DMatrix<f64>,
    /// What the choices leave of each column's product with itself, and with the last.
    own: DVector<f64>,
    shared: DVector<f64>,
}

impl<'a> Regression<'a> {
    fn new(products: &'a DMatrix<f64>, chosen: &[usize]) -> Self {
        let (own, shared) = (products.diagonal().add_scalar(RIDGE), products.column(products.ncols() - 1).into());
        let factor = DMatrix::zeros(products.nrows(), chosen.len() + BATCH);
        let mut regression = Self { products, chosen: Vec::new(), factor, own, shared };
        chosen.iter().for_each(|&next| regression.choose(next));
        regression
    }

    fn last(&self) -> usize {
        self.products.ncols() - 1
    }

    fn choose(&mut self, next: usize) {
        let earlier = self.factor.columns(0, self.chosen.len());
        let mut column: DVector<f64> = self.products.column(next) - earlier * earlier.row(next).transpose();
        column[next] = (column[next] + RIDGE).max(RIDGE);
        column /= column[next].sqrt();
        self.own -= column.component_mul(&column);
        self.shared.axpy(-column[self.last()], &column, 1.0);
        self.factor.set_column(self.chosen.len(), &column);
        self.chosen.push(next);
        self.chosen.iter().for_each(|&k| self.shared[k] = 0.0);
    }

    /// The column that would explain most of what is left, with a positive weight.
    fn best(&self) -> Option<usize> {
        let gain = |&k: &usize| self.shared[k].powi(2) / self.own[k].max(RIDGE);
        (0..self.last()).filter(|&k| self.shared[k] > 0.0).max_by(|a, b| gain(a).total_cmp(&gain(b)))
    }
}

/// Moves positive `weights` towards those of least squares, and drops each one that reaches zero on the way (Lawson and
/// Hanson, 1974).
fn keep_positive(products: &DMatrix<f64>, weights: &mut Vec<(usize, f64)>) {
    let chosen = weights.iter().map(|own| own.0).collect_vec();
    let normal =
        products.select_rows(&chosen).select_columns(&chosen) + DMatrix::identity(chosen.len(), chosen.len()) * RIDGE;
    let Some(mut factor) = normal.cholesky() else { return };
    loop {
        let wanted = factor.solve(&DVector::from_iterator(
            weights.len(),
            weights.iter().map(|own| products[(own.0, products.ncols() - 1)]),
        ));
        let crossings =
            (0..weights.len()).filter(|&k| wanted[k] <= 0.0).map(|k| (weights[k].1 / (weights[k].1 - wanted[k]), k));
        let first = crossings.min_by(|a, b| a.0.total_cmp(&b.0));
        weights
            .iter_mut()
            .zip(&wanted)
            .for_each(|(own, wanted)| own.1 += first.map_or(1.0, |first| first.0) * (wanted - own.1));
        let Some((_, place)) = first else { return };
        weights.remove(place);
        factor = factor.remove_column(place);
    }
}

/// Up to about `most` columns, with the positive weights that best give the last one, from the mean `products` of them
/// all. It stops once they leave a root mean square of `tolerance`.
pub(super) fn select(products: &DMatrix<f64>, most: usize, tolerance: f64) -> Vec<(usize, f64)> {
    let (mut weights, mut residuals) = (Vec::<(usize, f64)>::new(), Vec::new());
    loop {
        let mut regression = Regression::new(products, &weights.iter().map(|own| own.0).collect_vec());
        let (round, residual) = (residuals.len(), regression.shared[regression.last()].max(0.0).sqrt());
        residuals.push(residual);
        let is_stagnant = round > STAGNANT_ROUNDS && residual >= STAGNANT_SHARE * residuals[round - STAGNANT_ROUNDS];
        if residual.is_nan() || residual < tolerance || weights.len() >= most || is_stagnant {
            return weights;
        }
        for _ in 0..BATCH {
            let Some(next) = regression.best() else { break };
            regression.choose(next);
            weights.push((next, 0.0));
        }
        keep_positive(products, &mut weights);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use simnuts_sampler::{Random, standard_normal};

    use super::*;

    #[test]
    fn a_sum_of_many_columns_of_low_rank_needs_few_of_them() {
        const RANK: usize = 20;
        for seed in 0..20 {
            let mut rng = Random::seed_from_u64(seed);
            let mut normal = |rows, columns| DMatrix::from_fn(rows, columns, |_, _| standard_normal(&mut rng));
            let columns = normal(300, RANK) * normal(RANK, 200);
            let mut all = columns.clone().insert_column(200, 0.0);
            all.set_column(200, &columns.column_sum());
            let chosen = select(&(all.tr_mul(&all) / 300.0), 100, 1e-2);
            let fitted: DVector<f64> = chosen.iter().map(|&(k, weight)| columns.column(k) * weight).sum();
            assert!(chosen.len() <= RANK + BATCH && chosen.iter().all(|own| own.1 > 0.0), "{chosen:?}");
            assert!((fitted - all.column(200)).norm() / 300_f64.sqrt() < 1e-2);
        }
    }
}
