//! Replaces many nodes of v with the few of a Gauss rule for each participant's own posterior.
//!
//! That posterior is skewed, so Gauss–Hermite needs a dozen nodes. Its own rule is exact at the
//! population where it is built, and five nodes then cover the small changes around it.

use simnuts_lanes::Real;

use super::{
    placement::{Nodes, STEPS_BEFORE_PLACING, follow, locate},
    population::Population,
    rule::{Points, in_lanes},
};
use crate::feno::Block;

/// The orthonormal polynomials of a discrete distribution, as their three-term recurrence.
struct Recurrence<T> {
    diagonal: Vec<T>,
    /// Entry k links polynomials k − 1 and k.
    beside: Vec<T>,
    inverse_beside: Vec<T>,
}

impl<T: Real> Recurrence<T> {
    /// Stieltjes' procedure, for a distribution in each lane. Each lane's `masses` must sum to 1.
    #[inline(always)]
    fn stieltjes(points: &[f64], masses: &[T], degree: usize) -> Self {
        let (mut previous, mut current) = (vec![T::zero(); points.len()], vec![T::one(); points.len()]);
        let (mut diagonal, mut beside, mut inverse_beside) = (Vec::new(), vec![T::zero()], Vec::new());
        for k in 0..degree {
            let (mut mean, mut norm) = (T::zero(), T::zero());
            for j in 0..points.len() {
                mean += masses[j] * current[j] * current[j] * points[j];
            }
            for j in 0..points.len() {
                previous[j] = (-mean + points[j]) * current[j] - beside[k] * previous[j];
                norm += masses[j] * previous[j] * previous[j];
            }
            diagonal.push(mean);
            beside.push(norm.sqrt());
            inverse_beside.push(beside[k + 1].recip());
            for next in &mut previous {
                *next *= inverse_beside[k];
            }
            std::mem::swap(&mut previous, &mut current);
        }
        Self { diagonal, beside, inverse_beside }
    }

    /// The last polynomial's value and slope at `x`, and the sum of the squares of the others.
    #[inline(always)]
    fn evaluate(&self, x: T) -> (T, T, T) {
        let ([mut previous, mut previous_slope, mut slope, mut squares], mut value) = ([T::zero(); 4], T::one());
        for (k, &centre) in self.diagonal.iter().enumerate() {
            squares = value.mul_add(value, squares);
            let scale = self.inverse_beside[k];
            let next = ((x - centre) * value - self.beside[k] * previous) * scale;
            let next_slope = ((x - centre) * slope + value - self.beside[k] * previous_slope) * scale;
            (previous, previous_slope, value, slope) = (value, slope, next, next_slope);
        }
        (value, slope, squares)
    }

    /// The Gauss rule's nodes and masses. Newton's method finds the roots from the right, where it
    /// cannot fail, with those already found divided out.
    #[inline(always)]
    fn gauss(&self, upper_bound: f64) -> (Vec<T>, Vec<T>) {
        let (mut roots, mut masses) = (Vec::<T>::new(), Vec::new());
        let mut x = T::splat(upper_bound);
        for found in 0..self.diagonal.len() {
            for _ in 0..self.diagonal.len() - found + if found == 0 { 10 } else { 4 } {
                let (value, slope, _) = self.evaluate(x);
                let mut known = T::zero();
                for &root in &roots {
                    known += (x - root).recip();
                }
                x -= value / (slope - value * known);
            }
            roots.push(x);
            x -= self.beside[1] * 0.1;
        }
        for &root in &roots {
            masses.push(self.evaluate(root).2.recip());
        }
        (roots, masses)
    }
}

#[inline(always)]
fn masses_of_v<T: Real>(nodes: &Nodes<T>, population: &Population<T>, mean: [T; 3]) -> Vec<T> {
    let mut masses = vec![T::splat(1e-30); nodes.v.len()];
    let shares = nodes.shares(population, mean);
    for (mass, shares) in masses.iter_mut().zip(shares.chunks_exact(shares.len() / nodes.v.len())) {
        for share in shares {
            *mass += *share;
        }
    }
    masses
}

/// The nodes of `points`, with those of v from the distribution that `survey` sees. The integral is
/// right only up to a factor for each participant, which does not depend on the population.
pub(super) fn place<T: Real>(
    block: &Block<T>,
    population: &Population<T>,
    centre: [T; 3],
    survey: &Points,
    points: &Points,
) -> Nodes<T> {
    let (ridge, mut nodes) = (locate(block, population, centre, STEPS_BEFORE_PLACING), Nodes::default());
    follow(block, population, &ridge, in_lanes(&survey.outer), survey, &mut nodes);
    let mut outer = &survey.outer;
    if nodes.miss_a_tail(survey) {
        outer = &survey.wide;
        follow(block, population, &ridge, in_lanes(outer), survey, &mut nodes);
    }
    T::vectorize(
        #[inline(always)]
        || {
            let mean = block.predict(&population.coefficients);
            let surveyed: Vec<f64> = outer.iter().map(|point| point.z).collect();
            // A trace of the normal keeps the recurrence regular. Anything with heavier tails would
            // become a false peak under a wider population.
            let mut masses = masses_of_v(&nodes, population, mean);
            for (mass, point) in masses.iter_mut().zip(outer) {
                *mass += T::splat(1e-6 * point.share());
            }
            let recurrence = Recurrence::stieltjes(&surveyed, &masses, points.outer.len());
            let (roots, wanted) = recurrence.gauss(surveyed.iter().copied().fold(0.0, f64::max));
            follow(block, population, &ridge, roots.iter().map(|&z| (z, T::zero())), points, &mut nodes);
            let (found, count) = (masses_of_v(&nodes, population, mean), nodes.nodes.len() / roots.len());
            for (k, at_v) in nodes.nodes.chunks_exact_mut(count).enumerate() {
                let correction = (wanted[k] / found[k]).ln();
                for node in at_v {
                    node.log_weight += correction;
                }
            }
        },
    );
    nodes
}
