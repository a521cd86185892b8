//! What is asked after a fit: marginal effects, predictions, and how well each row is predicted by the others.

mod checks;
mod expectation;
mod loo;
mod margins;
mod predict;

pub(crate) use expectation::normal_nodes;
use itertools::Itertools;
pub use loo::Loo;
pub use margins::{Margins, Question};
use nalgebra::{DMatrix, DVector};
pub use predict::NewRows;
use rayon::prelude::*;
use simnuts_store::{Column, Frame};

use super::{Parameters, Regression, RegressionPosterior, points::Points};

/// Rows are taken so many at a time, which keeps their draws of η in the cache.
const ROWS_AT_ONCE: usize = 32;

/// All draws of a regression. The matrices have a row for each.
pub struct Draws<'a> {
    model: &'a Regression,
    parameters: Vec<Parameters>,
    coefficients: DMatrix<f64>,
    /// For each group term, a column for each effect of each group.
    effects: Vec<DMatrix<f64>>,
}

impl<'a> Draws<'a> {
    /// From the sampler's coordinates.
    pub fn new(model: &'a Regression, posterior: &RegressionPosterior, positions: &[&[f64]]) -> Self {
        /// A few cache lines of each column are filled at a time.
        const DRAWS_AT_ONCE: usize = 64;
        let blank = |term: &super::Grouped| DMatrix::zeros(positions.len(), term.columns.len() * term.levels.len());
        let (mut parameters, mut effects) = (Vec::new(), model.groups.iter().map(blank).collect_vec());
        let each = |x: &&[f64]| {
            let values = posterior.values(x);
            let effects = model.groups.iter().zip(&values.effects).map(|(term, own)| term.unscale(own)).collect_vec();
            (model.parameters(&values), effects)
        };
        for some in positions.chunks(DRAWS_AT_ONCE * (1 + (1 << 12) / positions[0].len())) {
            let found: Vec<_> = some.par_iter().map(each).collect();
            for (term, all) in effects.iter_mut().enumerate() {
                for (k, column) in all.as_mut_slice().chunks_mut(positions.len()).enumerate() {
                    column[parameters.len()..].iter_mut().zip(&found).for_each(|(cell, own)| *cell = own.1[term][k]);
                }
            }
            parameters.extend(found.into_iter().map(|own| own.0));
        }
        let coefficients = DMatrix::from_fn(positions.len(), parameters[0].coefficients.len(), |draw, k| {
            parameters[draw].coefficients[k]
        });
        Self { model, parameters, coefficients, effects }
    }

    /// A column of η for each of the `points`, with the effects of each group that `member` knows for a term and a row.
    fn predictor(&self, points: &Points, member: impl Fn(usize, usize) -> Option<usize>) -> DMatrix<f64> {
        let mut all = &self.coefficients * points.fixed.transpose();
        for (row, mut eta) in all.column_iter_mut().enumerate() {
            eta.add_scalar_mut(points.offset[row]);
            for (term, (columns, effects)) in points.groups.iter().zip(&self.effects).enumerate() {
                let Some(group) = member(term, row) else { continue };
                let own: DVector<f64> = columns.row(row).transpose();
                eta.gemv(1.0, &effects.columns(group * own.len(), own.len()), &own, 1.0);
            }
        }
        all
    }

    /// The draws of each smooth's coefficients and of each group's effects.
    pub fn into_table(self) -> Frame {
        let of_smooths =
            self.model.smooths.iter().flat_map(|own| (1..=own.basis.ncols()).map(|k| format!("{}[{k}]", own.name)));
        let mut columns = of_smooths
            .zip(self.coefficients.column_iter().skip(self.model.design.width()))
            .map(|(name, draws)| (name, Column::floats(draws.iter().copied())))
            .collect_vec();
        for (term, effects) in self.model.groups.iter().zip(self.effects) {
            let names = term.levels.iter().cartesian_product(&term.columns);
            let names = names.map(|(level, column)| format!("{}[{level}].{column}", term.name));
            columns.extend(names.zip(effects.as_slice().chunks(effects.nrows()).map(|own| Column::Float(own.into()))));
        }
        Frame { columns: columns.into_iter().collect(), ..Frame::default() }
    }
}
