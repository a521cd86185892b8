//! The integrand at the nodes: likelihood times population density.

use std::f64::consts::{LN_2, LOG2_E};

use simnuts_lanes::{Real, normal_cdf};

use super::{
    C, U, V,
    placement::{MOST_CANCELLED, Node, Nodes},
    population::Population,
};
use crate::feno::Truncation;

/// The integrand at one node. It holds little, since working the rest out again is faster than storing it.
#[derive(Clone, Copy)]
pub(super) struct Term<T> {
    /// To base 2.
    exponent: T,
    /// The share of the population's variance of u, given v and c, that the data leave.
    pub left: T,
    /// Its share of the integral, once that has been asked for.
    pub weight: T,
    /// Under conditional truncation, the Mills ratio at the node.
    pub mills: T,
}

/// The largest exponent of some terms, which keeps their weights in range.
#[derive(Clone, Copy)]
pub(super) struct Level<T>(T);

impl<T: Real> Level<T> {
    /// The log of what the weights are divided by.
    #[inline(always)]
    pub fn ln(self) -> T {
        self.0 * LN_2
    }

    /// The term's share of the integral.
    #[inline(always)]
    pub fn weigh(self, term: &Term<T>) -> T {
        (term.exponent - self.0).exp2() * term.left.sqrt()
    }
}

/// What all the nodes at one v have in common.
pub(super) struct AtV<'a, T> {
    population: &'a Population<T>,
    /// The standardised residual of v.
    pub e_v: T,
    c_mean: T,
    u_mean: T,
    /// Under conditional truncation, the unconditional mean of u, and the clearance of ca if u were there.
    u_centre: T,
    clearance: T,
}

impl<'a, T: Real> AtV<'a, T> {
    #[inline(always)]
    pub fn new(population: &'a Population<T>, mean: [T; 3], v: T) -> Self {
        let e_v = (v - mean[V]) * population.inverse_diagonal[V];
        Self {
            population,
            e_v,
            c_mean: e_v.mul_add(population.root[C][V], mean[C]),
            u_mean: e_v.mul_add(population.root[U][V], mean[U]),
            u_centre: mean[U],
            clearance: population.cut[C] * mean[C] + population.cut[V] * (v - mean[V]),
        }
    }

    /// The standardised residual of c, and the population's mean of u there less the node's u.
    #[inline(always)]
    pub fn offsets(&self, node: &Node<T>) -> [T; 2] {
        let e_c = (node.c - self.c_mean) * self.population.inverse_diagonal[C];
        [e_c, e_c.mul_add(self.population.root[U][C], self.u_mean - node.u)]
    }

    /// The posterior mean of u, less the node's and less the population's.
    #[inline(always)]
    pub fn shifts(&self, node: &Node<T>, offset: T, left: T) -> [T; 2] {
        let shift = node.slope.mul_add(self.population.inverse_penalty, offset) * left;
        [shift, node.u + shift - self.u_centre]
    }

    #[inline(always)]
    fn write<const CONDITIONAL: bool>(&self, node: &Node<T>, term: &mut Term<T>) {
        /// A negative bend can cancel all the precision of a wider population than the nodes were placed for.
        const MOST_LEFT: f64 = 10.0;
        let (Population { inverse_penalty, precision, cut, .. }, [e_c, offset]) = (self.population, self.offsets(node));
        term.left = node.bend.mul_add(*inverse_penalty, T::one()).at_least(T::splat(MOST_LEFT.recip())).recip();
        // What letting u move takes off the sum of squares. Nothing here waits for the division.
        let by_offset = (-node.bend).mul_add(offset, node.slope + node.slope);
        let saved = offset.mul_add(by_offset, node.slope * node.slope * *inverse_penalty);
        let of_population = e_c.mul_add(e_c, node.log_weight.mul_add(T::splat(-2.0), self.e_v * self.e_v));
        term.exponent = (-saved).mul_add(term.left, node.squares).mul_add(*precision, of_population) * (-0.5 * LOG2_E);
        if CONDITIONAL {
            let kept = normal_cdf(self.shifts(node, offset, term.left)[1].mul_add(cut[U], self.clearance));
            (term.exponent, term.mills) = (term.exponent - kept.ln * LOG2_E, kept.mills);
        }
    }
}

/// Fills `terms` with the integrand at each node.
///
/// The weights come in a later pass. Two short loops overlap better in the processor than one long one.
#[inline(always)]
pub(super) fn fill<T: Real, const CONDITIONAL: bool>(
    population: &Population<T>,
    mean: [T; 3],
    nodes: &Nodes<T>,
    terms: &mut Vec<Term<T>>,
) -> Level<T> {
    let (zero, mut level) = (T::zero(), T::splat(-1e30));
    terms.resize(nodes.nodes.len(), Term { exponent: zero, left: zero, weight: zero, mills: zero });
    for ((v, at_v), terms) in nodes.by_v().zip(terms.chunks_exact_mut(nodes.nodes.len() / nodes.v.len())) {
        let shared = AtV::new(population, mean, v);
        for (node, term) in at_v.iter().zip(terms) {
            shared.write::<CONDITIONAL>(node, term);
            level = level.at_least(term.exponent);
        }
    }
    Level(level)
}

/// Replaces each run of `count` points of u by one parabola, which has their mass under `population`.
///
/// Its slope is the regression of theirs on u. Under joint truncation, integration by parts shows that it then gives u
/// their mean and variance too. So it serves nearby populations, and the gradient, at a fraction of the cost.
#[inline(always)]
pub(super) fn merge_points<T: Real, const CONDITIONAL: bool>(
    population: &Population<T>,
    mean: [T; 3],
    count: usize,
    nodes: &mut Nodes<T>,
    terms: &mut Vec<Term<T>>,
) {
    /// Keeps the regression finite if one point has all the mass. No data pin down u nearly so closely.
    const LEAST_VARIANCE: f64 = 1e-10;
    let level = fill::<T, CONDITIONAL>(population, mean, nodes, terms);
    for term in terms.iter_mut() {
        term.weight = (term.exponent - level.0).exp2();
    }
    for (line, terms) in terms.chunks_exact(count).enumerate() {
        let points = &nodes.nodes[line * count..][..count];
        let (middle, [mut mass, mut u, mut slope, mut squares, mut variance, mut covariance]) =
            (points[count / 2], [T::zero(); 6]);
        for (point, &Term { weight, .. }) in points.iter().zip(terms) {
            let offset = point.u - middle.u;
            (mass, squares) = (mass + weight, weight.mul_add(point.squares, squares));
            (u, slope) = (weight.mul_add(offset, u), weight.mul_add(point.slope, slope));
            variance = (weight * offset).mul_add(offset, variance);
            covariance = (weight * offset).mul_add(point.slope, covariance);
        }
        let inverse = mass.recip();
        let (u, slope) = (u * inverse, slope * inverse);
        let variance = (variance * inverse - u * u).at_least(T::splat(LEAST_VARIANCE));
        let bend = ((u * slope - covariance * inverse) / variance).at_least(population.penalty * -MOST_CANCELLED);
        // A point is a narrow parabola, whose integral has a factor of sigma.
        let log_weight = mass.ln() + (terms[0].left * population.precision).ln() * 0.5 + level.ln();
        let squares = squares * inverse - bend * variance;
        nodes.nodes[line] = Node { c: middle.c, u: middle.u + u, squares, slope, bend, log_weight };
    }
    nodes.nodes.truncate(terms.len() / count);
    fill::<T, CONDITIONAL>(population, mean, nodes, terms);
    for (node, term) in nodes.nodes.iter_mut().zip(terms) {
        node.log_weight += node.log_weight - term.exponent * LN_2 - term.left.ln() * 0.5;
    }
}

impl<T: Real> Nodes<T> {
    /// Each node's share of the integral under `population`, and the log of that integral.
    pub fn shares(&self, population: &Population<T>, mean: [T; 3]) -> (Vec<T>, T) {
        T::vectorize(
            #[inline(always)]
            || {
                let (mut shares, mut terms, mut total) = (Vec::with_capacity(self.nodes.len()), Vec::new(), T::zero());
                let level = match population.truncation {
                    Truncation::Joint => fill::<T, false>(population, mean, self, &mut terms),
                    Truncation::Conditional => fill::<T, true>(population, mean, self, &mut terms),
                };
                for term in &terms {
                    let weight = level.weigh(term);
                    shares.push(weight);
                    total += weight;
                }
                let inverse = total.recip();
                for share in &mut shares {
                    *share *= inverse;
                }
                (shares, total.ln() + level.ln())
            },
        )
    }
}
