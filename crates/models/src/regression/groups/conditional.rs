//! One term's effects, each standardised by its approximate posterior given all that comes before it.
//!
//! With Λ a root of the covariance, a group's effects are u = Λ v, and v is standard normal beforehand. If the group's
//! log-likelihood is about τ (rᵀu − uᵀA u / 2), then v has the precision P = I + τ ΛᵀA Λ = L Lᵀ, and the sampler's
//! coordinates z are given by
//!
//! ```text
//! v = L⁻ᵀ (L⁻¹ τ Λᵀr + z)        r = pull − Σ weighted column × (η so far)
//! ```
//!
//! That is only a change of variables, so it is exact whatever A and r are. For a normal likelihood it makes z standard
//! normal, whether the data say much about a group or little.

use std::ops::Range;

use nalgebra::{DMatrix, SMatrix, SVector};

/// So many determinants can be multiplied without overflow, which saves their logarithms.
const FACTORS_PER_LOG: usize = 4;

/// What one evaluation gives a term, and what it gets back.
pub(super) struct Pass<'a> {
    pub root: &'a DMatrix<f64>,
    /// τ: one over the variance of a continuous outcome, or else 1.
    pub tightness: f64,
    pub z: &'a [f64],
    pub by_root: &'a mut DMatrix<f64>,
    pub by_tightness: &'a mut f64,
    pub by_z: &'a mut [f64],
}

pub(super) trait Conditional: Send + Sync {
    /// Adds its effects to `eta`, and has `rest` turn that into a value and its derivatives by η. Returns that value
    /// with its own prior and Jacobian, and leaves the derivatives by the η that it was given.
    fn evaluate(&self, pass: Pass, eta: &mut [f64], rest: &mut dyn FnMut(&mut [f64]) -> f64) -> f64;

    /// Only adds its effects, and returns them with a column for each group.
    fn effects(&self, root: &DMatrix<f64>, tightness: f64, z: &[f64], eta: &mut [f64]) -> DMatrix<f64>;
}

/// A term's approximate likelihood. The matrices have a column for each slot or for each group.
pub(super) struct Quadratic<'a> {
    pub codes: &'a [usize],
    pub columns: &'a DMatrix<f64>,
    pub weighted: DMatrix<f64>,
    /// Each group's A, column after column.
    pub information: DMatrix<f64>,
    pub pulls: DMatrix<f64>,
}

type Vector<const K: usize> = SVector<f64, K>;
type Square<const K: usize> = SMatrix<f64, K, K>;

/// A term of up to `K` effects, padded with zeros.
struct OfSize<const K: usize> {
    width: usize,
    /// Each run of slots that are in one group.
    runs: Vec<(usize, Range<usize>)>,
    columns: Vec<Vector<K>>,
    /// Minus the weighted columns.
    drags: Vec<Vector<K>>,
    information: Vec<Square<K>>,
    pulls: Vec<Vector<K>>,
}

/// What the way forward leaves for the way back.
struct Taped<const K: usize> {
    r: Vector<K>,
    /// L⁻¹.
    inverse: Square<K>,
    /// L⁻¹ τ Λᵀr.
    mean: Vector<K>,
    v: Vector<K>,
}

#[inline(always)]
fn padded<const K: usize>(values: &[f64]) -> Vector<K> {
    Vector::from_fn(|k, _| values.get(k).copied().unwrap_or(0.0))
}

fn padded_square<const K: usize>(values: &[f64], width: usize) -> Square<K> {
    Square::from_fn(|j, k| if j < width && k < width { values[k * width + j] } else { 0.0 })
}

/// The inverse of the Cholesky factor. nalgebra's would take several times as long at these sizes.
#[inline(always)]
fn inverse_root<const K: usize>(mut matrix: Square<K>) -> Square<K> {
    let mut inverse = Square::identity();
    for k in 0..K {
        let scale = matrix[(k, k)].sqrt().recip();
        (0..=k).for_each(|column| inverse[(k, column)] *= scale);
        for row in k + 1..K {
            let entry = matrix[(row, k)] * scale;
            (k + 1..=row).for_each(|column| matrix[(row, column)] -= entry * matrix[(column, k)] * scale);
            (0..=k).for_each(|column| inverse[(row, column)] -= entry * inverse[(k, column)]);
        }
    }
    inverse
}

impl<const K: usize> OfSize<K> {
    fn boxed(own: Quadratic) -> Box<dyn Conditional> {
        let width = own.columns.nrows();
        let mut end = 0;
        let run = |same: &[usize]| {
            end += same.len();
            (same[0], end - same.len()..end)
        };
        Box::new(Self {
            width,
            runs: own.codes.chunk_by(usize::eq).map(run).collect(),
            columns: own.columns.as_slice().chunks(width).map(padded).collect(),
            drags: own.weighted.as_slice().chunks(width).map(|own| -padded(own)).collect(),
            information: own
                .information
                .as_slice()
                .chunks(width * width)
                .map(|own| padded_square(own, width))
                .collect(),
            pulls: own.pulls.as_slice().chunks(width).map(padded).collect(),
        })
    }

    /// Adds Σ column × value over each group's slots to its sum.
    #[inline(always)]
    fn gather(&self, columns: &[Vector<K>], values: &[f64], sums: &mut [Vector<K>]) {
        for (group, slots) in &self.runs {
            if slots.len() == 1 {
                sums[*group] += columns[slots.start] * values[slots.start];
                continue;
            }
            let ((columns, last_columns), (values, last_values)) =
                (columns[slots.clone()].as_chunks::<4>(), values[slots.clone()].as_chunks::<4>());
            // Partial sums need not wait for each other.
            let mut parts = [Vector::zeros(); 4];
            for (columns, values) in columns.iter().zip(values) {
                (0..4).for_each(|k| parts[k] += columns[k] * values[k]);
            }
            let total = (parts[0] + parts[2]) + (parts[1] + parts[3]);
            sums[*group] +=
                last_columns.iter().zip(last_values).fold(total, |sum, (column, &value)| sum + column * value);
        }
    }

    /// Adds each slot's column times its group's `effects` to its value.
    #[inline(always)]
    fn scatter(&self, columns: &[Vector<K>], effects: &[Vector<K>], values: &mut [f64]) {
        for (group, slots) in &self.runs {
            let own = effects[*group];
            if slots.len() == 1 {
                values[slots.start] += columns[slots.start].dot(&own);
                continue;
            }
            values[slots.clone()]
                .iter_mut()
                .zip(&columns[slots.clone()])
                .for_each(|(value, column)| *value += column.dot(&own));
        }
    }

    /// Returns the tape, the effects, and the log of the prior and the Jacobian.
    #[inline(always)]
    fn forward(
        &self,
        root: &Square<K>,
        tightness: f64,
        z: &[f64],
        eta: &mut [f64],
    ) -> (Vec<Taped<K>>, Vec<Vector<K>>, f64) {
        let mut sums = self.pulls.clone();
        self.gather(&self.drags, eta, &mut sums);
        let (transposed, mut tape) = (root.transpose() * tightness, Vec::with_capacity(sums.len()));
        for ((sum, information), z) in sums.iter_mut().zip(&self.information).zip(z.chunks_exact(self.width)) {
            let inverse = inverse_root(Square::identity() + transposed * information * root);
            let mean = inverse * (transposed * *sum);
            let v = inverse.transpose() * (mean + padded(z));
            tape.push(Taped { r: *sum, inverse, mean, v });
            *sum = root * v;
        }
        self.scatter(&self.columns, &sums, eta);
        let volume = |some: &[Taped<K>]| some.iter().map(|own| own.inverse.diagonal().product()).product::<f64>().ln();
        let total = tape.chunks(FACTORS_PER_LOG).map(volume).sum::<f64>()
            - tape.iter().map(|own| own.v.norm_squared()).sum::<f64>() / 2.0;
        (tape, sums, total)
    }
}

impl<const K: usize> Conditional for OfSize<K> {
    fn evaluate(&self, pass: Pass, eta: &mut [f64], rest: &mut dyn FnMut(&mut [f64]) -> f64) -> f64 {
        let (root, tightness) = (padded_square::<K>(pass.root.as_slice(), self.width), pass.tightness);
        let (tape, mut sums, own) = self.forward(&root, tightness, pass.z, eta);
        let total = own + rest(eta);

        sums.fill(Vector::zeros());
        self.gather(&self.columns, eta, &mut sums);
        let (mut by_root, mut through_data, mut through_precision) =
            (Square::<K>::zeros(), Square::<K>::zeros(), Square::<K>::zeros());
        let groups = sums.iter_mut().zip(&tape).zip(&self.information);
        for (((sum, Taped { r, inverse, mean, v }), information), (z, by_z)) in
            groups.zip(pass.z.chunks_exact(self.width).zip(pass.by_z.chunks_exact_mut(self.width)))
        {
            let slope = inverse * (root.transpose() * *sum - v);
            by_z.iter_mut().zip(&slope).for_each(|(own, slope)| *own = *slope);
            let by_pull = inverse.transpose() * slope;
            // The adjoint of a Cholesky factorisation (Murray, 2016), from Lᵀ times that of L.
            let lower = -(mean + padded(z)) * slope.transpose() - slope * mean.transpose() - Square::identity();
            let by_precision =
                inverse.transpose() * Square::<K>::from_fn(|j, k| lower[(j.max(k), j.min(k))] / 2.0) * inverse;
            by_root += *sum * v.transpose();
            through_data += r * by_pull.transpose();
            through_precision += information * root * by_precision;
            *sum = root * by_pull * tightness;
        }
        self.scatter(&self.drags, &sums, eta);
        by_root += (through_data + 2.0 * through_precision) * tightness;
        pass.by_root.copy_from(&by_root.view((0, 0), (self.width, self.width)));
        *pass.by_tightness += root.dot(&(through_data + through_precision));
        total
    }

    fn effects(&self, root: &DMatrix<f64>, tightness: f64, z: &[f64], eta: &mut [f64]) -> DMatrix<f64> {
        let effects = self.forward(&padded_square(root.as_slice(), self.width), tightness, z, eta).1;
        DMatrix::from_fn(self.width, effects.len(), |k, group| effects[group][k])
    }
}

pub(super) fn new(quadratic: Quadratic) -> Box<dyn Conditional> {
    match quadratic.columns.nrows() {
        1 => OfSize::<1>::boxed(quadratic),
        2 => OfSize::<2>::boxed(quadratic),
        3 | 4 => OfSize::<4>::boxed(quadratic),
        5..=8 => OfSize::<8>::boxed(quadratic),
        _ => OfSize::<{ super::MOST_EFFECTS }>::boxed(quadratic),
    }
}
