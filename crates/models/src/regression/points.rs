//! A regression's predictor at any rows of any table, on the covariates' own scales.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::Table;

use super::{Regression, Values, family::Location};
use crate::{
    products::{Product, part_value},
    reader::Reader,
};

/// The parameters as they are reported, arranged for [`Points`].
#[derive(Clone, Debug)]
pub struct Parameters {
    /// The intercept or 0, the slopes, and the coefficients of each smooth's basis.
    pub coefficients: DVector<f64>,
    /// The thresholds, the logs of the hazards, or the family's scales.
    pub(super) own: Vec<f64>,
    /// For each group term, a square root of its covariance.
    pub(super) roots: Vec<DMatrix<f64>>,
}

/// Rows, with NaN for what is missing.
#[derive(Clone, Debug)]
pub(super) struct Points {
    /// A column for each of [`Parameters::coefficients`].
    pub fixed: DMatrix<f64>,
    pub offset: DVector<f64>,
    /// Each group term's columns.
    pub groups: Vec<DMatrix<f64>>,
}

impl Points {
    /// η with no group effects.
    pub fn predictor(&self, parameters: &Parameters) -> DVector<f64> {
        &self.fixed * &parameters.coefficients + &self.offset
    }

    /// The variance that the effects of new groups add to it.
    pub fn variances(&self, parameters: &Parameters) -> DVector<f64> {
        let mut variances = DVector::zeros(self.offset.len());
        for (columns, root) in self.groups.iter().zip(&parameters.roots) {
            for direction in root.column_iter() {
                variances.zip_apply(&(columns * direction), |sum, part| *sum += part * part);
            }
        }
        variances
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = f64> {
        let parts = [&self.fixed].into_iter().chain(&self.groups);
        parts.flat_map(move |part| (0..part.ncols()).map(move |k| part[(row, k)])).chain([self.offset[row]])
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        Self {
            fixed: self.fixed.select_rows(rows),
            offset: self.offset.select_rows(rows),
            groups: self.groups.iter().map(|columns| columns.select_rows(rows)).collect(),
        }
    }
}

impl Regression {
    /// The parameters that `values` stand for.
    pub fn parameters(&self, values: &Values) -> Parameters {
        let mut reported = if self.has_intercept() { Vec::new() } else { vec![0.0] };
        self.report(values, &mut reported);
        let (linear, own) = reported.split_at(self.design.width());
        let count =
            if self.family.location() == Location::Intercept { self.noise_count() } else { self.location_count() };
        let smooths = (0..self.smooths.len()).flat_map(|k| Vec::from(self.smooth_coefficients(values, k).data));
        Parameters {
            coefficients: linear.iter().copied().chain(smooths).collect_vec().into(),
            own: own[..count].into(),
            roots: self.groups.iter().zip(&values.roots).map(|(term, root)| term.unscale(root)).collect(),
        }
    }

    /// Reads `table` as the model's own was read.
    pub(super) fn reader<'a>(&'a self, table: &'a Table) -> Reader<'a> {
        let mut reader = Reader::new(table, &self.coding);
        (reader.scalings, reader.is_new) = (self.scalings.clone(), true);
        reader
    }

    pub(super) fn points(&self, reader: &mut Reader, rows: &[usize]) -> Result<Points> {
        let known = self.formula.inputs.iter().zip(&self.design.variables);
        let values: Vec<_> = known.map(|(input, known)| reader.values_like(input, &known.1, rows)).try_collect()?;
        let columns = |products: &[Product]| {
            DMatrix::from_fn(rows.len(), products.len(), |row, k| {
                products[k].iter().map(|&part| part_value(part, values[part.0][row])).product()
            })
        };
        let mut fixed = columns(&self.design.products);
        for smooth in &self.smooths {
            let mut basis = smooth.basis_at(&values[smooth.input]);
            if let Some((by, level)) = smooth.by {
                values[by].iter().positions(|&own| own != level as f64).for_each(|row| basis.row_mut(row).fill(0.0));
            }
            fixed.extend(basis.column_iter());
        }
        // A missing level is in no column, and must not pass for the reference.
        let mut offset = DVector::from_fn(rows.len(), |row, _| values.iter().map(|own| 0.0 * own[row]).sum::<f64>());
        for input in &self.formula.offsets {
            let numbers = reader.numbers(input)?;
            offset.iter_mut().zip(rows).for_each(|(sum, &row)| *sum += numbers[row]);
        }
        Ok(Points { fixed, offset, groups: self.groups.iter().map(|term| columns(&term.products)).collect() })
    }
}
