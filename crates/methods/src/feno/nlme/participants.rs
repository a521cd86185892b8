//! Each participant's penalised least squares, in SIMD lanes.
//!
//! With D = ΛΛ', θ = μ + Λc, and c minimises the sum of squares plus |c|². D is never inverted, so it may be singular.

use nalgebra::{DMatrix, DVector, Matrix3, SMatrix};
use simnuts_lanes::Real;
use simnuts_models::{
    design::DesignMatrix,
    feno::{Block, FenoData},
};

use super::{State, scoring::map_eigenvalues};

const MAX_STEPS: usize = 60;
/// A longer step in `log_caw` or `log_daw` could land where the curve overflows.
const LONGEST_STEP: f64 = 1.5;

type Vector<T> = [T; 3];
type Square<T> = [[T; 3]; 3];

#[inline(always)]
fn dot<T: Real>(a: Vector<T>, b: Vector<T>) -> T {
    a[0].mul_add(b[0], a[1].mul_add(b[1], a[2] * b[2]))
}

#[inline(always)]
fn times<T: Real>(matrix: &Square<T>, x: Vector<T>) -> Vector<T> {
    [dot(matrix[0], x), dot(matrix[1], x), dot(matrix[2], x)]
}

/// a + factor b
#[inline(always)]
fn plus<T: Real>(a: Vector<T>, factor: T, b: Vector<T>) -> Vector<T> {
    [factor.mul_add(b[0], a[0]), factor.mul_add(b[1], a[1]), factor.mul_add(b[2], a[2])]
}

/// The factor, at most 1, that keeps a change of θ within bounds.
#[inline(always)]
fn restraint<T: Real>(change: Vector<T>) -> T {
    T::splat(LONGEST_STEP) / change[1].abs().at_least(change[2].abs()).at_least(T::splat(LONGEST_STEP))
}

/// (I + Λ J'J Λ)⁻¹, and J'J Λ. Λ is symmetric.
#[inline(always)]
fn shrinkage<T: Real>(root: &Square<T>, information: &Square<T>) -> (Square<T>, Square<T>) {
    let half = [times(root, information[0]), times(root, information[1]), times(root, information[2])];
    let column = |k: usize| [half[0][k], half[1][k], half[2][k]];
    let [a, b, c] = times(root, column(0));
    let (d, e, f) = (dot(root[1], column(1)), dot(root[1], column(2)), dot(root[2], column(2)));
    // By elimination: cofactors would cancel where one direction has far more information than the others.
    let first = (a + 1.0).recip();
    let (l21, l31) = (b * first, c * first);
    let second = (d + 1.0 - l21 * b).recip();
    let l32 = (e - l31 * b) * second;
    let third = (f + 1.0 - l31 * c - l32 * (e - l31 * b)).recip();
    let corner = l21 * l32 - l31;
    let last = [corner * third, -l32 * third, third];
    let middle = [-l21 * second - l32 * last[0], second - l32 * last[1], last[1]];
    ([[first + l21 * l21 * second + corner * last[0], middle[0], last[0]], middle, last], half)
}

/// A block's θ, and the curve linearised there.
#[derive(Clone, Copy)]
struct Linear<T> {
    theta: Vector<T>,
    c: Vector<T>,
    /// The sum of squares plus |c|².
    objective: T,
    score: Vector<T>,
    information: Square<T>,
}

impl<T: Real> Linear<T> {
    #[inline(always)]
    fn at(block: &Block<T>, theta: Vector<T>, c: Vector<T>) -> Self {
        let (squares, score, information) = block.normal_equations(theta);
        Self { theta, c, objective: squares + dot(c, c), score, information }
    }

    /// Takes `other` in the lanes where its objective is below `limit`.
    #[inline(always)]
    fn adopt(&mut self, other: &Self, limit: T) {
        for j in 0..3 {
            self.theta[j] = other.objective.if_below(limit, other.theta[j], self.theta[j]);
            self.c[j] = other.objective.if_below(limit, other.c[j], self.c[j]);
            self.score[j] = other.objective.if_below(limit, other.score[j], self.score[j]);
            for k in 0..3 {
                self.information[j][k] =
                    other.objective.if_below(limit, other.information[j][k], self.information[j][k]);
            }
        }
        self.objective = other.objective.if_below(limit, other.objective, self.objective);
    }

    /// Minus half the gradient of the objective by c.
    #[inline(always)]
    fn descent(&self, root: &Square<T>) -> Vector<T> {
        plus(times(root, self.score), -T::one(), self.c)
    }

    /// Minimises the objective from the last linearisation. A lane stops when its own step is
    /// below `tolerance`, so its result does not depend on its neighbours.
    #[inline(always)]
    fn settle(&mut self, block: &Block<T>, mean: Vector<T>, root: &Square<T>, tolerance: f64) {
        let (zero, one) = (T::zero(), T::one());
        let working = plus(self.score, one, times(&self.information, plus(self.theta, -one, mean)));
        let linearised = times(&shrinkage(root, &self.information).0, times(root, working));
        let mut c =
            plus([zero; 3], restraint(plus(plus(mean, -one, self.theta), one, times(root, linearised))), linearised);
        let (mut length, unusable) = (one, T::splat(1e300));
        self.objective = unusable;
        let (mut step, mut slope) = (c, unusable);
        for _ in 0..MAX_STEPS {
            let trial = Self::at(block, plus(mean, one, times(root, c)), c);
            // A lane that has stopped adopts nothing.
            let limit = slope.if_below(T::splat(tolerance * tolerance), -one, self.objective * (1.0 + 1e-13));
            // The secant along the last step tells whether Gauss–Newton overshoots here or falls short.
            let secant = (length * slope / (slope - dot(trial.descent(root), step)))
                .abs()
                .at_least(T::splat(0.1))
                .at_most(T::splat(4.0));
            length = trial.objective.if_below(limit, self.objective.if_below(unusable, secant, length), length * 0.3);
            self.adopt(&trial, limit);

            let descent = self.descent(root);
            step = times(&shrinkage(root, &self.information).0, descent);
            slope = self.objective.if_below(unusable, dot(descent, step), unusable);
            if slope.if_below(T::splat(tolerance * tolerance), zero, one).total() == 0.0 {
                return;
            }
            // Until a lane has a usable point, it backs off towards the population's mean.
            length *= restraint(plus([zero; 3], length, times(root, step)));
            let next = plus(self.c, length, step);
            for k in 0..3 {
                c[k] = self.objective.if_below(unusable, next[k], c[k] * 0.7);
            }
        }
    }
}

/// Sums over the participants of the linearised model, in which W = J'(I + J D J')⁻¹ J and s is the score of μ.
pub(super) struct Totals {
    pub objective: f64,
    /// Σ W ⊗ xx' and Σ s ⊗ x.
    pub information: DMatrix<f64>,
    pub score: DVector<f64>,
    /// Σ W, Σ ss' and Σ W ⊗ W.
    pub weights: Matrix3<f64>,
    pub scatter: Matrix3<f64>,
    pub weight_squares: SMatrix<f64, 9, 9>,
}

/// The place of entry (j, k) in a packed symmetric matrix.
#[inline(always)]
fn packed(j: usize, k: usize) -> usize {
    j.max(k) * (j.max(k) + 1) / 2 + j.min(k)
}

pub(super) struct Participants<T> {
    blocks: Vec<(Block<T>, Linear<T>)>,
    width: usize,
}

impl<T: Real> Participants<T> {
    pub fn new(data: &FenoData, design: &DesignMatrix, state: &State) -> Self {
        let coefficients: Vec<T> = state.coefficients().iter().map(|&value| T::splat(value)).collect();
        let start = |block: Block<T>| {
            let linear = T::vectorize(
                #[inline(always)]
                || Linear::at(&block, block.predict(&coefficients), [T::zero(); 3]),
            );
            (block, linear)
        };
        Self { blocks: Block::all(data, design).into_iter().map(start).collect(), width: design.width() }
    }

    pub fn theta(&self) -> Vec<[f64; 3]> {
        let mut all = vec![[0.0; 3]; self.blocks.iter().map(|(block, _)| block.members.len()).sum()];
        for (block, linear) in &self.blocks {
            block
                .members
                .iter()
                .enumerate()
                .for_each(|(lane, &who)| all[who] = linear.theta.map(|theta| theta.lane(lane)));
        }
        all
    }

    /// Solves every participant's problem for `state`, and linearises the model there.
    pub fn settle(&mut self, state: &State, tolerance: f64) -> Totals {
        let root = map_eigenvalues(state.covariance(), |value| value.max(0.0).sqrt());
        let root: Square<T> = std::array::from_fn(|j| std::array::from_fn(|k| T::splat(root[(j, k)])));
        let coefficients: Vec<T> = state.coefficients().iter().map(|&value| T::splat(value)).collect();
        let width = self.width;
        let (mut objective, mut score) = (T::zero(), vec![T::zero(); 3 * width]);
        let (mut information, mut scatter, mut squares) =
            (vec![[T::zero(); 6]; packed(width, 0)], [T::zero(); 6], [T::zero(); 21]);
        T::vectorize(
            #[inline(always)]
            || {
                for (block, linear) in &mut self.blocks {
                    linear.settle(block, block.predict(&coefficients), &root, tolerance);
                    let (inverse, half) = shrinkage(&root, &linear.information);
                    let s = plus(linear.score, -T::one(), times(&half, times(&inverse, linear.descent(&root))));
                    let mut w = [T::zero(); 6];
                    for j in 0..3 {
                        let shrunk = times(&inverse, half[j]);
                        for k in 0..=j {
                            w[packed(j, k)] = (linear.information[j][k] - dot(shrunk, half[k])) * block.weight;
                            scatter[packed(j, k)] += s[j] * s[k] * block.weight;
                        }
                    }
                    objective += linear.objective * block.weight;
                    block.accumulate([s[0] * block.weight, s[1] * block.weight, s[2] * block.weight], &mut score);
                    for j in 0..6 {
                        for k in 0..=j {
                            squares[packed(j, k)] += w[j] * w[k];
                        }
                    }
                    for j in 0..width {
                        for k in 0..=j {
                            let (product, sums) = (block.design[j] * block.design[k], &mut information[packed(j, k)]);
                            for entry in 0..6 {
                                sums[entry] = product.mul_add(w[entry], sums[entry]);
                            }
                        }
                    }
                }
            },
        );
        Totals {
            objective: objective.total(),
            information: DMatrix::from_fn(3 * width, 3 * width, |j, k| {
                information[packed(j % width, k % width)][packed(j / width, k / width)].total()
            }),
            score: DVector::from_fn(3 * width, |j, _| score[j].total()),
            weights: Matrix3::from_fn(|j, k| information[0][packed(j, k)].total()),
            scatter: Matrix3::from_fn(|j, k| scatter[packed(j, k)].total()),
            weight_squares: SMatrix::from_fn(|j, k| {
                squares[packed(packed(j / 3, k / 3), packed(j % 3, k % 3))].total()
            }),
        }
    }
}
