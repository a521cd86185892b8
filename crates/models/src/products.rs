//! Which columns a formula's terms give, and how each is built from centred covariates.
//!
//! `arm:year` is almost a multiple of `arm` when `year` is near 2020, so a prior "for one sd of the
//! column" would pin the interaction to zero. The product of the centred covariates spans the same
//! model, and does not depend on where `year` is counted from.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::require;

use crate::{
    formula::{Formula, Term},
    variable::Variable,
};

const MAX_COLUMNS: usize = 500;

/// An input, and the level that it indicates or `None` for a number.
pub(crate) type Part = (usize, Option<usize>);
/// A column, as the product of its parts.
pub(crate) type Product = Vec<Part>;
/// Columns, each with a weight.
pub(crate) type Combination = Vec<(usize, f64)>;

/// As in R, a category loses its reference level if the rest of the term lies within an `earlier` one.
fn of_term(
    term: &Term,
    earlier: &[Term],
    has_intercept: bool,
    variables: &[(String, Variable)],
) -> Result<Vec<Product>> {
    let choices = |&input: &usize| match &variables[input].1 {
        Variable::Number(_) => vec![(input, None)],
        Variable::Category { levels, .. } => {
            let holds_the_rest = |other: &Term| term.iter().all(|own| *own == input || other.contains(own));
            let first = usize::from(if term.len() == 1 { has_intercept } else { earlier.iter().any(holds_the_rest) });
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

/// The intercept, and then the columns of each term.
pub(crate) fn products(formula: &Formula, variables: &[(String, Variable)]) -> Result<Vec<Product>> {
    let mut all = vec![Product::new()];
    for (place, term) in formula.terms.iter().enumerate() {
        // The first category takes the place of a missing intercept.
        let has_intercept = !formula.lacks_intercept || all.iter().any(|own| matches!(own[..], [(_, Some(_))]));
        all.extend(of_term(term, &formula.terms[..place], has_intercept, variables)?);
        require!(all.len() <= MAX_COLUMNS + 1, "the model has more coefficients than the limit of {MAX_COLUMNS}");
    }
    Ok(all)
}

/// The value of a part, given its input's number or level.
pub(crate) fn part_value((_, level): Part, value: f64) -> f64 {
    level.map_or(value, |level| f64::from(value == level as f64))
}

/// A column built from centred parts.
#[derive(Clone, Debug)]
pub(crate) struct Centred {
    /// What is taken from each part: its mean, or 0 if the model lacks a term that would make up for it.
    pub centres: Vec<f64>,
    /// What that adds to the plain product, in plain columns.
    pub added: Combination,
}

/// Centres products without changing the model that they span.
pub(crate) struct Centring<'a> {
    variables: &'a [(String, Variable)],
    rows: usize,
    /// Products as combinations of the columns, or `None` for those that the columns do not span.
    known: HashMap<Product, Option<Combination>>,
    means: HashMap<Part, f64>,
}

fn without(product: &[Part], dropped: Part) -> Product {
    product.iter().copied().filter(|&part| part != dropped).collect()
}

impl<'a> Centring<'a> {
    pub fn new(columns: &[Product], has_intercept: bool, variables: &'a [(String, Variable)], rows: usize) -> Self {
        let known = columns
            .iter()
            .zip(0..)
            .skip((!has_intercept).into())
            .map(|(product, k)| (product.clone(), Some(vec![(k, 1.0)])));
        Self { variables, rows, known: known.collect(), means: HashMap::new() }
    }

    fn in_columns(&mut self, product: &Product) -> Option<Combination> {
        if let Some(known) = self.known.get(product) {
            return known.clone();
        }
        // A reference level has no column of its own: it is 1 minus the other levels.
        let found = product.iter().positions(|part| part.1 == Some(0)).find_map(|place| {
            let Variable::Category { levels, .. } = &self.variables[product[place].0].1 else { return None };
            let (mut sum, mut other) = (self.in_columns(&without(product, product[place]))?, product.clone());
            for level in 1..levels.len() {
                other[place].1 = Some(level);
                sum.extend(self.in_columns(&other)?.into_iter().map(|(column, weight)| (column, -weight)));
            }
            Some(sum)
        });
        self.known.entry(product.clone()).or_insert(found).clone()
    }

    fn mean(&mut self, part: Part) -> f64 {
        let (variable, rows) = (&self.variables[part.0].1, self.rows);
        let mean = || (0..rows).map(|row| part_value(part, variable.value(row))).sum::<f64>() / rows as f64;
        *self.means.entry(part).or_insert_with(mean)
    }

    pub fn centre(&mut self, product: &Product) -> Centred {
        let (mut centres, mut expansion) = (vec![0.0; product.len()], vec![(product.clone(), 1.0)]);
        // A main effect is centred with its column.
        for (place, &part) in product.iter().enumerate().filter(|_| product.len() > 1) {
            let mean = self.mean(part);
            let lower = expansion.iter().map(|(term, weight)| (without(term, part), -weight * mean)).collect_vec();
            if lower.iter().all(|(term, _)| self.in_columns(term).is_some()) {
                centres[place] = mean;
                expansion.extend(lower);
            }
        }
        let mut added = BTreeMap::new();
        for (term, weight) in &expansion[1..] {
            for (column, sign) in self.in_columns(term).into_iter().flatten() {
                *added.entry(column).or_default() += sign * weight;
            }
        }
        Centred { centres, added: added.into_iter().collect() }
    }
}
