//! Design matrices.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::{bad_input, require};

use crate::{
    formula::Formula,
    products::{Centred, Centring, Combination, Part, Product, part_value, products},
    variable::Variable,
};

const MAX_ENTRIES: usize = 200_000_000;
/// A column with less than this share of its variance to itself is collinear.
const COLLINEAR: f64 = 1e-8;
/// The variance inflation factor from which a column is usually called nearly collinear.
const USUAL_INFLATION: f64 = 10.0;

/// The columns of a linear predictor: the intercept, then the terms with mean 0 and sd 1.
///
/// An interaction's column is built from centred covariates, so the matrix is the same whatever
/// their origin and unit. [`DesignMatrix::unscale`] gives the coefficients of the plain products.
///
/// Without an intercept the first column is zero, and the others are only divided by their root mean squares.
#[derive(Clone, Debug)]
pub struct DesignMatrix {
    /// The name of each column, starting with `intercept`.
    pub names: Vec<String>,
    /// Whether the first column is in the model.
    pub has_intercept: bool,
    /// A row for each unit.
    pub matrix: DMatrix<f64>,
    /// The columns' means before they were standardised; 0 for the intercept.
    pub means: Vec<f64>,
    /// Their sds; 1 for the intercept.
    pub sds: Vec<f64>,
    /// The factor on each column's default prior; see [`prior_widenings`].
    pub widenings: Vec<f64>,
    /// The inputs, by name.
    pub variables: Vec<(String, Variable)>,
    pub(crate) products: Vec<Product>,
    centres: Vec<Vec<f64>>,
    /// For each plain column, its weight in the later columns that were centred.
    shares: Vec<Combination>,
}

fn entry(product: &Product, centres: &[f64], value: impl Fn(usize) -> f64) -> f64 {
    product.iter().zip(centres).map(|(&part, centre)| part_value(part, value(part.0)) - centre).product()
}

impl DesignMatrix {
    /// Builds the terms of `formula` from complete `variables`, one for each of its inputs.
    pub fn new(formula: &Formula, variables: Vec<Variable>, rows: usize) -> Result<Self> {
        let variables = formula.inputs.iter().map(|input| input.name()).zip(variables).collect_vec();
        let products = products(formula, &variables)?;
        let (width, has_intercept) = (products.len(), !formula.lacks_intercept);
        require!(rows > width, "there are {rows} complete cases, too few for {width} coefficients");
        require!(rows * width <= MAX_ENTRIES, "rows times coefficients exceeds the limit of {MAX_ENTRIES}");
        let label = |&(input, level): &Part| match (&variables[input], level) {
            ((name, Variable::Category { levels, .. }), Some(level)) => format!("{name}[{}]", levels[level]),
            ((name, _), _) => name.clone(),
        };
        let names = products
            .iter()
            .map(|product| if product.is_empty() { "intercept".into() } else { product.iter().map(label).join(":") })
            .collect_vec();
        if let Some(name) = names.iter().duplicates().next() {
            bad_input!("two coefficients would be called `{name}`; name each covariate once, or rename the column");
        }

        let mut centring = Centring::new(&products, has_intercept, &variables, rows);
        let (mut matrix, mut shares) =
            (DMatrix::from_element(rows, width, has_intercept.into()), vec![Combination::new(); width]);
        let (mut means, mut sds, mut all_centres) = (vec![0.0], vec![1.0], vec![Vec::new()]);
        for (k, mut column) in matrix.column_iter_mut().enumerate().skip(1) {
            let Centred { centres, added } = centring.centre(&products[k]);
            for (row, cell) in column.iter_mut().enumerate() {
                *cell = entry(&products[k], &centres, |input| variables[input].1.value(row));
            }
            let mean = if has_intercept { column.mean() } else { 0.0 };
            column.add_scalar_mut(-mean);
            let sd = column.norm() / (rows as f64 - 1.0).sqrt();
            require!(sd.is_finite(), "the values of `{}` are too large", names[k]);
            require!(sd > 1e-11 * mean.abs(), "the covariate `{}` is constant", names[k]);
            column /= sd;
            added.into_iter().chain([(0, -mean)]).for_each(|(plain, weight)| shares[plain].push((k, weight)));
            means.push(mean);
            sds.push(sd);
            all_centres.push(centres);
        }
        let widenings = prior_widenings(&matrix, &names)?;
        Ok(Self {
            names,
            has_intercept,
            matrix,
            means,
            sds,
            widenings,
            variables,
            products,
            centres: all_centres,
            shares,
        })
    }

    /// The intercept alone.
    pub fn intercept_only(rows: usize) -> Result<Self> {
        Self::new(&Formula::default(), Vec::new(), rows)
    }

    /// The number of columns, with the intercept.
    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// One row of the plain products.
    pub fn raw_row(&self, row: usize) -> impl Iterator<Item = f64> {
        let value = move |&part: &Part| part_value(part, self.variables[part.0].1.value(row));
        self.products.iter().map(move |product| product.iter().map(value).product())
    }

    /// The given rows as they would be if one input's value, or level, were `change`d.
    pub fn counterfactual(&self, rows: &[usize], changed: usize, change: impl Fn(f64) -> f64) -> DMatrix<f64> {
        DMatrix::from_fn(rows.len(), self.width(), |row, k| {
            let actual = |input: usize| self.variables[input].1.value(rows[row]);
            let value = |input| if input == changed { change(actual(input)) } else { actual(input) };
            (entry(&self.products[k], &self.centres[k], value) - self.means[k]) / self.sds[k]
        })
    }

    /// The inputs of each term.
    pub fn terms(&self) -> impl Iterator<Item = Vec<usize>> {
        self.products[1..].iter().map(|product| product.iter().map(|part| part.0).collect_vec()).dedup()
    }

    /// Coefficient `k` on the covariates' own scales, given those of the standardised columns.
    pub fn unscaled(&self, k: usize, standardised: impl Fn(usize) -> f64) -> f64 {
        let per_unit = |k: usize| standardised(k) / self.sds[k];
        per_unit(k) + self.shares[k].iter().map(|&(later, weight)| per_unit(later) * weight).sum::<f64>()
    }

    /// The derivatives of [`DesignMatrix::unscaled`], each with its standardised column.
    pub fn unscaled_slopes(&self, k: usize) -> impl Iterator<Item = (usize, f64)> {
        std::iter::once((k, 1.0)).chain(self.shares[k].iter().copied()).map(|(k, weight)| (k, weight / self.sds[k]))
    }

    /// Turns coefficients of the standardised columns into those of the covariates' own scales,
    /// with the intercept at zero.
    pub fn unscale<'a>(&'a self, standardised: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        (0..self.width()).map(|k| self.unscaled(k, |k| standardised[k]))
    }

    /// Turns those of the `slopes` that are on their covariates' own scales into standardised ones, as the others are.
    /// They follow the intercept.
    pub fn standardise_slopes(&self, slopes: &mut [f64], is_unscaled: impl Fn(usize) -> bool) {
        let mut per_unit = slopes.to_vec();
        for k in (1..self.width()).rev() {
            if is_unscaled(k - 1) {
                per_unit[k - 1] -=
                    self.shares[k].iter().map(|&(later, weight)| per_unit[later - 1] * weight).sum::<f64>();
                slopes[k - 1] = per_unit[k - 1] * self.sds[k];
            } else {
                per_unit[k - 1] /= self.sds[k];
            }
        }
    }

    /// The matrix of [`DesignMatrix::unscale`].
    pub fn unscaling(&self) -> DMatrix<f64> {
        DMatrix::from_fn(self.width(), self.width(), |j, k| self.unscaled(j, |column| f64::from(column == k)))
    }
}

/// The factor on each column's default prior. It refuses collinear columns.
///
/// Nearly collinear columns, such as a year and its square, need large coefficients that cancel. Beyond the usual
/// limit on its variance inflation factor, a column's prior therefore widens as its standard error does.
pub fn prior_widenings(matrix: &DMatrix<f64>, names: &[String]) -> Result<Vec<f64>> {
    let root = independent_root(matrix, names)?;
    let inverse = root.solve_lower_triangular_unchecked(&DMatrix::identity(names.len(), names.len()));
    let inflation = |k: usize| root.row(k).norm_squared() * inverse.column(k).norm_squared();
    Ok((0..names.len()).map(|k| (inflation(k) / USUAL_INFLATION).sqrt().max(1.0)).collect())
}

/// Refuses a column that is a linear combination of those before it, and names them.
pub fn check_independent(matrix: &DMatrix<f64>, names: &[String]) -> Result<()> {
    independent_root(matrix, names).map(drop)
}

/// X'X, with a 1 in its corner if the first column is a missing intercept's.
pub(crate) fn gram(matrix: &DMatrix<f64>) -> DMatrix<f64> {
    let mut gram = matrix.transpose() * matrix;
    gram[(0, 0)] += f64::from(gram[(0, 0)] == 0.0);
    gram
}

/// Its Cholesky factor.
fn independent_root(matrix: &DMatrix<f64>, names: &[String]) -> Result<DMatrix<f64>> {
    let gram = gram(matrix);
    let mut root = DMatrix::zeros(names.len(), names.len());
    for k in 0..names.len() {
        let earlier = root.view((0, 0), (k, k));
        let explained: DVector<f64> = earlier.solve_lower_triangular_unchecked(&gram.view((0, k), (k, 1)).column(0));
        let own = gram[(k, k)] - explained.norm_squared();
        if own <= COLLINEAR * gram[(k, k)] {
            let weights = earlier.tr_solve_lower_triangular_unchecked(&explained);
            let others =
                (0..k).filter(|&j| weights[j].abs() > 1e-3 * weights.amax()).map(|j| format!("`{}`", names[j]));
            bad_input!("`{}` is collinear with {}; leave one of them out", names[k], others.take(10).join(", "));
        }
        root.view_mut((k, 0), (1, k)).tr_copy_from(&explained);
        root[(k, k)] = own.sqrt();
    }
    Ok(root)
}
