//! The sparse matrix I + ΛᵀZᵀW Z Λ of a mixed model, as in lme4 (Bates, Mächler, Bolker and Walker, 2015).
//!
//! Z has the group terms' columns, and Λ a lower triangular factor for each term. Its entries θ are free of sign, so a
//! singular fit is an ordinary maximum.

use anyhow::{Result, anyhow};
use faer::{
    Conj, MatMut, Par, Side,
    dyn_stack::{MemBuffer, MemStack},
    sparse::{
        SparseColMatRef, SymbolicSparseColMat,
        linalg::cholesky::{
            LltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
            supernodal::SupernodalLltRef,
        },
    },
};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_store::require;

use crate::regression::Grouped;

/// The most entries in the Cholesky factor. Large crossed terms fill it.
const LARGEST_FACTOR: usize = 300_000_000;

pub(super) struct System<'a> {
    terms: &'a [Grouped],
    /// The effects that one row has.
    width: usize,
    /// For each slot, the places of its effects, its columns, and those times Λ.
    places: Vec<usize>,
    columns: Vec<f64>,
    mixed: Vec<f64>,
    /// For each slot, where the product of each two of its effects goes among the `entries`.
    targets: Vec<usize>,
    pattern: SymbolicSparseColMat<usize>,
    entries: Vec<f64>,
    symbolic: SymbolicCholesky<usize>,
    factor: Vec<f64>,
    scratch: MemBuffer,
}

impl<'a> System<'a> {
    /// It will solve for up to `sides` right-hand sides at once.
    pub fn new(terms: &'a [Grouped], slots: &[Option<usize>], sides: usize) -> Result<Self> {
        let (width, size) =
            (terms.iter().map(Grouped::width).sum(), terms.iter().map(|own| own.width() * own.levels.len()).sum());
        let (mut places, mut columns) = (Vec::new(), Vec::new());
        for row in slots {
            let mut first = 0;
            for term in terms {
                places
                    .extend((0..term.width()).map(|k| first + term.width() * row.map_or(0, |row| term.codes[row]) + k));
                columns.extend((0..term.width()).map(|k| row.map_or(0.0, |row| term.matrix[(row, k)])));
                first += term.width() * term.levels.len();
            }
        }
        // The upper triangle, by column.
        let pairs = places
            .chunks(width)
            .flat_map(|own| (0..width).flat_map(move |k| (0..=k).map(move |j| own[k] * size + own[j])));
        let distinct = pairs.clone().sorted_unstable().dedup().collect_vec();
        let starts = (0..=size).map(|column| distinct.partition_point(|own| own / size < column)).collect_vec();
        let find = |pair: usize| {
            starts[pair / size]
                + distinct[starts[pair / size]..starts[pair / size + 1]].partition_point(|&own| own < pair)
        };
        let targets = pairs.map(find).collect();
        let pattern = SymbolicSparseColMat::new_checked(
            size,
            size,
            starts,
            None,
            distinct.iter().map(|own| own % size).collect(),
        );
        let ordering = if terms.len() == 1 { SymmetricOrdering::Identity } else { SymmetricOrdering::Amd };
        let symbolic = factorize_symbolic_cholesky(pattern.as_ref(), Side::Upper, ordering, Default::default())
            .map_err(|error| anyhow!("{error}"))?;
        require!(symbolic.len_val() <= LARGEST_FACTOR, "its crossed groups are beyond the limit of `ml`");
        let needed = symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        Ok(Self {
            scratch: MemBuffer::new(needed.or(symbolic.solve_in_place_scratch::<f64>(sides, Par::Seq))),
            factor: vec![0.0; symbolic.len_val()],
            entries: vec![0.0; distinct.len()],
            mixed: columns.clone(),
            terms,
            width,
            places,
            columns,
            targets,
            pattern,
            symbolic,
        })
    }

    /// The number of effects.
    pub fn size(&self) -> usize {
        self.pattern.ncols()
    }

    /// The θ at which each term has independent effects of this sd.
    pub fn start(&self, sd: f64) -> Vec<f64> {
        let triangle = |width: usize| {
            (0..width).flat_map(move |row| (0..=row).map(move |column| if row == column { sd } else { 0.0 }))
        };
        self.terms.iter().flat_map(|term| triangle(term.width())).collect()
    }

    /// Each term's Λ.
    pub fn roots(&self, mut theta: &[f64]) -> Vec<DMatrix<f64>> {
        let root = |term: &Grouped| {
            let own;
            (own, theta) = theta.split_at(term.width() * (term.width() + 1) / 2);
            DMatrix::from_fn(term.width(), term.width(), |row, column| {
                if column <= row { own[row * (row + 1) / 2 + column] } else { 0.0 }
            })
        };
        self.terms.iter().map(root).collect()
    }

    /// Each term's effects, Λ v.
    pub fn effects(&self, roots: &[DMatrix<f64>], mut v: &[f64]) -> Vec<DMatrix<f64>> {
        let effects = |(term, root): (&Grouped, &DMatrix<f64>)| {
            let own;
            (own, v) = v.split_at(term.width() * term.levels.len());
            root * DMatrix::from_column_slice(term.width(), term.levels.len(), own)
        };
        self.terms.iter().zip(roots).map(effects).collect()
    }

    pub fn set_theta(&mut self, theta: &[f64]) {
        let (mut first, mut theta) = (0, theta.iter());
        self.mixed.fill(0.0);
        for width in self.terms.iter().map(Grouped::width) {
            for ((row, column), entry) in
                (0..width).flat_map(|row| (0..=row).map(move |column| (row, column))).zip(&mut theta)
            {
                let slots = self.mixed.chunks_exact_mut(self.width).zip(self.columns.chunks_exact(self.width));
                slots.for_each(|(mixed, columns)| mixed[first + column] += columns[first + row] * entry);
            }
            first += width;
        }
    }

    fn slots(&self) -> impl Iterator<Item = (&[usize], &[f64])> {
        self.places.chunks_exact(self.width).zip(self.mixed.chunks_exact(self.width))
    }

    /// Adds Z Λ v to `eta`.
    pub fn add(&self, v: &[f64], eta: &mut [f64]) {
        for ((places, mixed), eta) in self.slots().zip(eta) {
            *eta += places.iter().zip(mixed).map(|(&place, mixed)| v[place] * mixed).sum::<f64>();
        }
    }

    /// ΛᵀZᵀ times `values`, which has a number for each slot.
    pub fn transposed(&self, values: &[f64]) -> DVector<f64> {
        let mut sums = vec![0.0; self.size()];
        for ((places, mixed), value) in self.slots().zip(values) {
            places.iter().zip(mixed).for_each(|(&place, mixed)| sums[place] += mixed * value);
        }
        sums.into()
    }

    /// Factorises the matrix for these `weights`, and returns the log of its determinant.
    pub fn factorise(&mut self, weights: &[f64]) -> f64 {
        self.entries.fill(0.0);
        self.pattern.col_ptr()[1..].iter().for_each(|&end| self.entries[end - 1] = 1.0);
        let slots =
            self.mixed.chunks_exact(self.width).zip(self.targets.chunks_exact(self.width * (self.width + 1) / 2));
        for ((mixed, targets), weight) in slots.zip(weights) {
            let mut targets = targets.iter();
            for (k, own) in mixed.iter().enumerate() {
                mixed[..=k]
                    .iter()
                    .zip(&mut targets)
                    .for_each(|(other, &target)| self.entries[target] += weight * own * other);
            }
        }
        let (matrix, stack) =
            (SparseColMatRef::new(self.pattern.as_ref(), &self.entries), MemStack::new(&mut self.scratch));
        if self
            .symbolic
            .factorize_numeric_llt(
                &mut self.factor,
                matrix,
                Side::Upper,
                Default::default(),
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_err()
        {
            return f64::NAN;
        }
        2.0 * match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(own) => {
                own.col_ptr()[..own.ncols()].iter().map(|&first| self.factor[first].ln()).sum::<f64>()
            }
            SymbolicCholeskyRaw::Supernodal(own) => {
                let blocks =
                    (0..own.n_supernodes()).map(|node| SupernodalLltRef::new(own, &self.factor).supernode(node).val());
                blocks.flat_map(|block| (0..block.ncols()).map(move |k| block[(k, k)].ln())).sum()
            }
        }
    }

    /// Solves in place, for each column of `sides`.
    pub fn solve(&mut self, sides: &mut [f64]) {
        let (size, count) = (self.size(), sides.len() / self.size());
        let (sides, stack) =
            (MatMut::from_column_major_slice_mut(sides, size, count), MemStack::new(&mut self.scratch));
        LltRef::new(&self.symbolic, &self.factor).solve_in_place_with_conj(Conj::No, sides, Par::Seq, stack);
    }
}
