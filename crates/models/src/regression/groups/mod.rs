//! Group effects: normal, with a covariance of their own for each term.

mod cells;
mod conditional;
mod covariance;
mod effects;

use anyhow::Result;
pub(super) use cells::{by_cell, condense};
pub(super) use covariance::Covariance;
pub(super) use effects::{Effects, Linearisation};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::{InputError, bad_input, require};

use super::{Family, Kind};
use crate::{
    design::DesignMatrix,
    formula::{Formula, GroupTerm},
    products::Product,
    variable::Variable,
};

/// The most correlated effects that one group can have.
const MOST_EFFECTS: usize = 16;

/// One group term, such as `(1 + x | g)`.
#[derive(Clone, Debug)]
pub struct Grouped {
    /// `g`, or `g:h`.
    pub name: String,
    /// Each group's label.
    pub levels: Vec<String>,
    /// The names of its columns.
    pub columns: Vec<String>,
    /// The columns, as products of the formula's inputs.
    pub(super) products: Vec<Product>,
    /// Each row's group.
    pub(super) codes: Vec<usize>,
    /// The columns, standardised as a design's are.
    pub(super) matrix: DMatrix<f64>,
    /// From effects on those to effects on the columns' own scales. It is upper triangular.
    pub(super) unscaling: DMatrix<f64>,
}

/// Each row's group, where a group is a combination of the columns `by`, and each group's label.
pub(super) fn divide(by: &[usize], groupings: &[Variable]) -> (Vec<usize>, Vec<String>) {
    // Each column in turn divides the groups so far. `firsts` has a row of each.
    let rows = groupings[by[0]].rows();
    let (mut codes, mut firsts) = (vec![0; rows], Vec::new());
    for grouping in by.iter().map(|&place| &groupings[place]) {
        let keys = (0..rows).map(|row| (codes[row], grouping.value(row) as usize, row)).sorted_unstable().collect_vec();
        firsts.clear();
        for same in keys.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            same.iter().for_each(|own| codes[own.2] = firsts.len());
            firsts.push(same[0].2);
        }
    }
    (codes, firsts.iter().map(|&row| by.iter().map(|&place| groupings[place].label(row)).join(":")).collect())
}

impl Grouped {
    pub(super) fn new(
        term: &GroupTerm,
        formula: &Formula,
        variables: &[Variable],
        groupings: &[Variable],
        family: Family,
    ) -> Result<Self> {
        let name = term.by.iter().map(|&place| &formula.groupings[place]).join(":");
        let rows = groupings[term.by[0]].rows();
        let (codes, levels) = divide(&term.by, groupings);
        require!(levels.len() > 1, "`{name}` has only one group, so it can have no group effects");

        let used = term.terms.iter().flatten().copied().sorted().dedup().collect_vec();
        let own = Formula {
            inputs: used.iter().map(|&input| formula.inputs[input].clone()).collect(),
            terms: term
                .terms
                .iter()
                .map(|term| term.iter().map(|input| used.partition_point(|own| own < input)).collect())
                .collect(),
            lacks_intercept: !term.has_intercept,
            ..Formula::default()
        };
        let design = DesignMatrix::new(&own, used.iter().map(|&input| variables[input].clone()).collect(), rows);
        let design = design.map_err(|error| InputError(format!("in the effects of `{name}`, {error}")))?;
        let first = usize::from(!term.has_intercept);
        let width = design.width() - first;
        require!(
            width <= MOST_EFFECTS,
            "each group of `{name}` has {width} correlated effects, and the limit is {MOST_EFFECTS}"
        );
        require!(
            family.kind() != Kind::Continuous || levels.len() * width < rows,
            "`{name}` has {} groups of {width} effect(s) for {rows} rows, so they cannot be told from the errors",
            levels.len()
        );
        Ok(Self {
            name,
            levels,
            codes,
            products: design.products[first..]
                .iter()
                .map(|own| own.iter().map(|&(input, level)| (used[input], level)).collect())
                .collect(),
            columns: design.names[first..].into(),
            unscaling: design.unscaling().view((first, first), (width, width)).into(),
            matrix: design.matrix.columns(first, width).into(),
        })
    }

    pub(super) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.width()).flat_map(|a| (a + 1..self.width()).map(move |b| (a, b)))
    }

    pub(super) fn parameter_names(&self) -> impl Iterator<Item = String> {
        let Self { name, columns, .. } = self;
        let sds = columns.iter().map(move |column| format!("sd.{name}.{column}"));
        sds.chain(self.pairs().map(move |(a, b)| format!("cor.{name}.{}.{}", columns[a], columns[b])))
    }

    /// Appends the sds and the correlations, on the columns' own scales.
    pub(super) fn report(&self, root: &DMatrix<f64>, reported: &mut Vec<f64>) {
        let own = &self.unscaling * root;
        reported.extend(own.row_iter().map(|row| row.norm()));
        reported
            .extend(self.pairs().map(|(a, b)| {
                (own.row(a).dot(&own.row(b)) / (own.row(a).norm() * own.row(b).norm())).clamp(-1.0, 1.0)
            }));
    }

    /// Effects on the columns' own scales, from those on the standardised ones.
    pub fn unscale(&self, effects: &DMatrix<f64>) -> DMatrix<f64> {
        &self.unscaling * effects
    }

    pub(super) fn predictor(&self, effects: &DMatrix<f64>) -> DVector<f64> {
        let at = |row: usize| (0..self.width()).map(|k| self.matrix[(row, k)] * effects[(k, self.codes[row])]).sum();
        DVector::from_fn(self.codes.len(), |row, _| at(row))
    }
}

/// Refuses two terms that give the same groups an effect of the same column, since only their sum could be known.
pub(super) fn check_distinct(terms: &[Grouped]) -> Result<()> {
    for (place, one) in terms.iter().enumerate() {
        for other in terms[..place].iter().filter(|other| other.levels.len() == one.levels.len()) {
            let shared = one.columns.iter().find(|column| other.columns.contains(column));
            if let Some(column) =
                shared.filter(|_| one.codes.iter().zip(&other.codes).unique().count() == one.levels.len())
            {
                bad_input!(
                    "the terms for `{}` and `{}` give the same groups two effects of `{column}`; leave one out",
                    other.name,
                    one.name
                );
            }
        }
    }
    Ok(())
}
