//! All the group terms of a posterior, in [coordinates](super::conditional) that leave no funnel.
//!
//! The terms with fewest groups come first. Each is standardised given those before it, and with those after it
//! integrated out as far as they lie within its own groups. Time and memory are proportional to the rows.

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;
use nalgebra::DMatrix;

use super::{
    Covariance, Grouped,
    conditional::{self, Conditional, Pass, Quadratic},
};

struct Term {
    /// Its place among the model's.
    place: usize,
    covariance: Covariance,
    /// Where its coordinates lie among those of all the terms.
    of_covariance: Range<usize>,
    of_effects: Range<usize>,
    /// Each slot's group, and its column of the term's matrix.
    codes: Vec<usize>,
    columns: DMatrix<f64>,
    /// For each later term, the number of each slot's pair of groups.
    cells: Vec<Vec<usize>>,
}

/// The coordinates are those of every covariance, and then every effect's.
pub(in crate::regression) struct Effects {
    terms: Vec<Term>,
    conditionals: Vec<Box<dyn Conditional>>,
}

/// Where the likelihood is taken to be quadratic. Each has a number for each slot, and the slopes and weights are over τ.
pub(in crate::regression) struct Linearisation<'a> {
    pub eta: &'a [f64],
    pub slopes: &'a [f64],
    pub weights: &'a [f64],
    pub tightness: f64,
    /// The effects that give that η, in the model's order. At first there are none, and η is a guess for each row.
    pub effects: &'a [DMatrix<f64>],
}

/// Σ left × rightᵀ over the slots that have each code, as a column for each.
fn products_by(codes: &[usize], left: &DMatrix<f64>, right: &DMatrix<f64>) -> DMatrix<f64> {
    let (rows, size) = (left.nrows(), left.nrows() * right.nrows());
    let mut sums = DMatrix::zeros(size, crate::group_count(codes));
    for ((&code, left), right) in
        codes.iter().zip(left.as_slice().chunks(rows)).zip(right.as_slice().chunks(right.nrows()))
    {
        for (sums, right) in sums.as_mut_slice()[code * size..][..size].chunks_mut(rows).zip(right) {
            sums.iter_mut().zip(left).for_each(|(sum, left)| *sum += left * right);
        }
    }
    sums
}

fn scaled(columns: &DMatrix<f64>, factors: &[f64]) -> DMatrix<f64> {
    DMatrix::from_fn(columns.nrows(), columns.ncols(), |k, slot| columns[(k, slot)] * factors[slot])
}

/// The nearest symmetric matrix with no negative eigenvalue, in place. Only with such an A is every Λ allowed.
fn make_semidefinite(entries: &mut [f64], width: usize) {
    if let [only] = entries {
        *only = only.max(0.0);
        return;
    }
    let matrix = DMatrix::from_column_slice(width, width, entries);
    let mut eigen = ((&matrix + matrix.transpose()) / 2.0).symmetric_eigen();
    eigen.eigenvalues.apply(|own| *own = own.max(0.0));
    entries.copy_from_slice(eigen.recompose().as_slice());
}

impl Term {
    fn part_of_eta(&self, effects: &DMatrix<f64>) -> impl Iterator<Item = f64> {
        self.codes.iter().zip(self.columns.column_iter()).map(|(&group, column)| column.dot(&effects.column(group)))
    }

    /// For each slot, its `net` columns times the posterior covariance of its group's effects, given their `information`.
    fn leverages(
        &self,
        net: &DMatrix<f64>,
        root: &DMatrix<f64>,
        information: &DMatrix<f64>,
        tightness: f64,
    ) -> DMatrix<f64> {
        let width = root.nrows();
        let covariance = |entries: &[f64]| {
            let precision = DMatrix::identity(width, width) / tightness
                + root.tr_mul(&DMatrix::from_column_slice(width, width, entries)) * root;
            root * precision.try_inverse().unwrap_or_else(|| DMatrix::zeros(width, width)) * root.transpose()
        };
        let covariances = information.as_slice().chunks(width * width).map(covariance).collect_vec();
        DMatrix::from_fn(width, self.codes.len(), |k, slot| {
            covariances[self.codes[slot]].column(k).dot(&net.column(slot))
        })
    }
}

impl Effects {
    /// It must be [linearised](Self::linearise) before it is evaluated.
    pub fn new(groups: &[Grouped], covariances: &[Covariance], slots: &[Option<usize>]) -> Self {
        let order = (0..groups.len()).sorted_by_key(|&place| groups[place].levels.len()).collect_vec();
        let (mut terms, mut ends) = (Vec::<Term>::new(), [0, covariances.iter().map(Covariance::dim).sum()]);
        for place in order {
            let (own, covariance, starts) = (&groups[place], covariances[place].clone(), ends);
            ends = [starts[0] + covariance.dim(), starts[1] + own.width() * own.levels.len()];
            let codes = slots.iter().map(|row| row.map_or(0, |row| own.codes[row])).collect_vec();
            for earlier in &mut terms {
                let mut numbers = HashMap::new();
                let number = |pair| {
                    let next = numbers.len();
                    *numbers.entry(pair).or_insert(next)
                };
                earlier.cells.push(earlier.codes.iter().zip(&codes).map(number).collect());
            }
            let columns = DMatrix::from_fn(own.width(), slots.len(), |k, slot| {
                slots[slot].map_or(0.0, |row| own.matrix[(row, k)])
            });
            let (of_covariance, of_effects) = (starts[0]..ends[0], starts[1]..ends[1]);
            terms.push(Term { place, covariance, of_covariance, of_effects, codes, columns, cells: Vec::new() });
        }
        Self { terms, conditionals: Vec::new() }
    }

    /// The coordinates of the covariances, to begin with.
    pub fn start(&self) -> impl Iterator<Item = f64> {
        self.terms.iter().flat_map(|term| term.covariance.start())
    }

    /// The number of all its coordinates.
    pub fn dim(&self) -> usize {
        self.terms.last().map_or(0, |term| term.of_effects.end)
    }

    /// The number of effects in as many terms, short of the last, as have at most so many.
    pub fn earlier_effects(&self, most: usize) -> usize {
        let counts = self.terms.iter().map(|term| term.of_effects.start - self.terms[0].of_effects.start);
        counts.filter(|&count| count <= most).max().unwrap_or(0)
    }

    /// The places of the logs of the sds.
    pub fn log_sds(&self) -> impl Iterator<Item = usize> {
        self.terms.iter().flat_map(|term| term.of_covariance.clone().take(term.covariance.width()))
    }

    /// Each term's root, in the model's order.
    pub fn roots(&self, x: &[f64]) -> Vec<DMatrix<f64>> {
        let terms = self.terms.iter().sorted_by_key(|term| term.place);
        terms.map(|term| term.covariance.root(&x[term.of_covariance.clone()])).collect()
    }

    /// Chooses the coordinates, for covariances near those at `x`.
    pub fn linearise(&mut self, x: &[f64], at: &Linearisation) {
        let (roots, mut leverages, mut conditionals) = (self.roots(x), Vec::new(), Vec::new());
        // With no effects yet, each term is fitted to the guess. After that, the later terms are at their best.
        let mut reached = at.eta.to_vec();
        for (rank, term) in self.terms.iter().enumerate().rev() {
            let (width, mut net) = (term.columns.nrows(), term.columns.clone());
            for ((later, cells), leverages) in self.terms[rank + 1..].iter().zip(&term.cells).rev().zip(&leverages) {
                let (shared, leverages): (_, &DMatrix<f64>) =
                    (products_by(cells, &later.columns, &scaled(&net, at.weights)), leverages);
                for ((mut net, leverage), &cell) in net.column_iter_mut().zip(leverages.column_iter()).zip(cells) {
                    net.iter_mut().zip(0..).for_each(|(own, k)| {
                        *own -= shared.column(cell).rows(k * leverage.len(), leverage.len()).dot(&leverage)
                    });
                }
            }
            let weighted = scaled(&net, at.weights);
            let mut information = products_by(&term.codes, &weighted, &term.columns);
            if !term.cells.is_empty() {
                information.as_mut_slice().chunks_mut(width * width).for_each(|own| make_semidefinite(own, width));
            }
            let row = |values: &[f64]| DMatrix::from_row_slice(1, values.len(), values);
            let moved = if at.effects.is_empty() { &net } else { &term.columns };
            let pulls =
                products_by(&term.codes, &weighted, &row(&reached)) + products_by(&term.codes, moved, &row(at.slopes));
            if let Some(effects) = at.effects.get(term.place) {
                reached.iter_mut().zip(term.part_of_eta(effects)).for_each(|(eta, part)| *eta -= part);
            }
            leverages.extend((rank > 0).then(|| term.leverages(&net, &roots[term.place], &information, at.tightness)));
            conditionals.push(conditional::new(Quadratic {
                codes: &term.codes,
                columns: &term.columns,
                weighted,
                information,
                pulls,
            }));
        }
        conditionals.reverse();
        self.conditionals = conditionals;
    }

    /// Adds the effects at `x` to `eta`, and returns them in the model's order.
    pub fn add(&self, x: &[f64], tightness: f64, eta: &mut [f64]) -> Vec<DMatrix<f64>> {
        let add = |(term, conditional): (&Term, &dyn Conditional)| {
            let root = term.covariance.root(&x[term.of_covariance.clone()]);
            (term.place, conditional.effects(&root, tightness, &x[term.of_effects.clone()], eta))
        };
        self.terms
            .iter()
            .zip(self.conditionals.iter().map(Box::as_ref))
            .map(add)
            .sorted_by_key(|own| own.0)
            .map(|own| own.1)
            .collect()
    }

    /// The log of the priors and of the `likelihood`, which replaces η with its derivatives, and the derivative by τ.
    /// Writes the `gradient`, and leaves the derivatives by the η that it was given.
    pub fn evaluate(
        &self,
        x: &[f64],
        tightness: f64,
        eta: &mut [f64],
        gradient: &mut [f64],
        likelihood: &mut dyn FnMut(&mut [f64]) -> f64,
    ) -> (f64, f64) {
        let (by_covariances, by_effects) = gradient.split_at_mut(self.terms[0].of_effects.start);
        self.evaluate_from(0, x, tightness, eta, [by_covariances, by_effects], likelihood)
    }

    fn evaluate_from(
        &self,
        rank: usize,
        x: &[f64],
        tightness: f64,
        eta: &mut [f64],
        [by_covariances, by_effects]: [&mut [f64]; 2],
        likelihood: &mut dyn FnMut(&mut [f64]) -> f64,
    ) -> (f64, f64) {
        let Some(term) = self.terms.get(rank) else { return (likelihood(eta), 0.0) };
        let (by_covariance, by_covariances) = by_covariances.split_at_mut(term.of_covariance.len());
        let (by_z, by_effects) = by_effects.split_at_mut(term.of_effects.len());
        let (own, z) = (&x[term.of_covariance.clone()], &x[term.of_effects.clone()]);
        let (root, mut by_tightness, mut through_later) = (&term.covariance.root(own), 0.0, 0.0);
        let mut by_root = root.clone();
        let pass = Pass { root, tightness, z, by_root: &mut by_root, by_tightness: &mut by_tightness, by_z };
        let value = self.conditionals[rank].evaluate(pass, eta, &mut |eta| {
            let value;
            (value, through_later) =
                self.evaluate_from(rank + 1, x, tightness, eta, [by_covariances, by_effects], likelihood);
            value
        });
        (value + term.covariance.pull_back(own, &by_root, by_covariance), by_tightness + through_later)
    }
}
