//! Design matrices.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::{bad_input, require};

use crate::{
    formula::{Formula, Term},
    variable::Variable,
};

const MAX_COLUMNS: usize = 500;
const MAX_ENTRIES: usize = 200_000_000;
/// A column with less than this share of its variance to itself is collinear.
const COLLINEAR: f64 = 1e-8;

/// For each input in a term, the level that a column indicates, or `None` for a number.
type Recipe = Vec<(usize, Option<usize>)>;

/// The columns of a linear predictor: the intercept, then the terms with mean 0 and sd 1.
#[derive(Clone, Debug)]
pub struct Design {
    /// The name of each column, starting with `intercept`.
    pub names: Vec<String>,
    /// A row for each unit.
    pub matrix: DMatrix<f64>,
    /// The columns' original means; 0 for the intercept.
    pub means: Vec<f64>,
    /// Their original sds; 1 for the intercept.
    pub sds: Vec<f64>,
    /// The inputs, by name.
    pub variables: Vec<(String, Variable)>,
    recipes: Vec<Recipe>,
}

/// As in R, a category loses its reference level only if the term without it is in the model too.
fn recipes(term: &Term, formula: &Formula, variables: &[(String, Variable)]) -> Result<Vec<Recipe>> {
    let choices = |&input: &usize| match &variables[input].1 {
        Variable::Number(_) => vec![(input, None)],
        Variable::Category { levels, .. } => {
            let rest: Term = term.iter().copied().filter(|&other| other != input).collect();
            let first = usize::from(rest.is_empty() || formula.terms.contains(&rest));
            (first..levels.len()).map(|level| (input, Some(level))).collect()
        }
    };
    let choices = term.iter().map(choices).collect_vec();
    let count: f64 = choices.iter().map(|choices| choices.len() as f64).product();
    let name = term.iter().map(|&input| &variables[input].0).join(":");
    require!(count > 0.0, "the covariate `{name}` is constant");
    require!(count <= MAX_COLUMNS as f64, "`{name}` has {count} levels, and the limit is {MAX_COLUMNS} coefficients");
    Ok(choices.into_iter().multi_cartesian_product().collect())
}

fn entry(recipe: &Recipe, value: impl Fn(usize) -> f64) -> f64 {
    recipe
        .iter()
        .map(|&(input, level)| level.map_or(value(input), |level| f64::from(value(input) == level as f64)))
        .product()
}

impl Design {
    /// Builds the terms of `formula` from complete `variables`, one for each of its inputs.
    pub fn new(formula: &Formula, variables: Vec<Variable>, rows: usize) -> Result<Self> {
        let variables = formula.inputs.iter().map(|input| input.name()).zip(variables).collect_vec();
        let mut all = vec![Recipe::new()];
        for term in &formula.terms {
            all.extend(recipes(term, formula, &variables)?);
            require!(all.len() <= MAX_COLUMNS + 1, "the model has more coefficients than the limit of {MAX_COLUMNS}");
        }
        require!(rows > all.len(), "there are {rows} complete cases, too few for {} coefficients", all.len());
        require!(rows * all.len() <= MAX_ENTRIES, "rows times coefficients exceeds the limit of {MAX_ENTRIES}");
        let label = |&(input, level): &(usize, Option<usize>)| match (&variables[input], level) {
            ((name, Variable::Category { levels, .. }), Some(level)) => format!("{name}[{}]", levels[level]),
            ((name, _), _) => name.clone(),
        };
        let names = all
            .iter()
            .map(|recipe| if recipe.is_empty() { "intercept".into() } else { recipe.iter().map(label).join(":") })
            .collect_vec();
        if let Some(name) = names.iter().duplicates().next() {
            bad_input!("two coefficients would be called `{name}`; name each covariate once, or rename the column");
        }
        let mut matrix =
            DMatrix::from_fn(rows, all.len(), |row, k| entry(&all[k], |input| variables[input].1.value(row)));
        let (mut means, mut sds) = (vec![0.0], vec![1.0]);
        for (mut column, name) in matrix.column_iter_mut().zip(&names).skip(1) {
            let mean = column.mean();
            column.add_scalar_mut(-mean);
            let sd = column.norm() / (rows as f64 - 1.0).sqrt();
            require!(sd > 1e-11 * mean.abs(), "the covariate `{name}` is constant");
            column /= sd;
            means.push(mean);
            sds.push(sd);
        }
        check_independent(&matrix, &names)?;
        Ok(Self { names, matrix, means, sds, variables, recipes: all })
    }

    /// The intercept alone.
    pub fn intercept_only(rows: usize) -> Result<Self> {
        Self::new(&Formula::default(), Vec::new(), rows)
    }

    /// The number of columns, with the intercept.
    pub fn width(&self) -> usize {
        self.names.len()
    }

    /// One row before it was standardised.
    pub fn raw_row(&self, row: usize) -> impl Iterator<Item = f64> {
        self.recipes.iter().map(move |recipe| entry(recipe, |input| self.variables[input].1.value(row)))
    }

    /// The given rows as they would be if one input's value, or level, were `change`d.
    pub fn counterfactual(&self, rows: &[usize], changed: usize, change: impl Fn(f64) -> f64) -> DMatrix<f64> {
        DMatrix::from_fn(rows.len(), self.width(), |row, k| {
            let actual = |input: usize| self.variables[input].1.value(rows[row]);
            let raw =
                entry(&self.recipes[k], |input| if input == changed { change(actual(input)) } else { actual(input) });
            (raw - self.means[k]) / self.sds[k]
        })
    }

    /// Whether any column depends on this input.
    pub fn uses(&self, input: usize) -> bool {
        self.recipes.iter().flatten().any(|part| part.0 == input)
    }

    /// Turns coefficients of the standardised columns into those of the covariates' own scales,
    /// with the intercept at zero.
    pub fn unscale<'a>(&'a self, standardised: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
        let slopes = standardised.iter().zip(&self.sds).skip(1).map(|(slope, sd)| slope / sd);
        let intercept =
            standardised[0] - slopes.clone().zip(&self.means[1..]).map(|(slope, mean)| slope * mean).sum::<f64>();
        std::iter::once(intercept).chain(slopes)
    }

    /// The matrix of [`Design::unscale`].
    pub fn unscaling(&self) -> DMatrix<f64> {
        let identity = DMatrix::<f64>::identity(self.width(), self.width());
        let columns = identity.as_slice().chunks(self.width()).flat_map(|unit| self.unscale(unit));
        DMatrix::from_iterator(self.width(), self.width(), columns)
    }
}

/// Refuses a column that is a linear combination of those before it, and names them.
pub fn check_independent(matrix: &DMatrix<f64>, names: &[String]) -> Result<()> {
    let gram = matrix.transpose() * matrix;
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
    Ok(())
}
