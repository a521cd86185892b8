//! The integrand at the nodes: likelihood times population density.

use simnuts_lanes::{Real, normal_cdf};

use super::{
    C, U, V,
    placement::{Node, Nodes},
    population::Population,
};
use crate::feno::Truncation;

/// The integrand at one node.
#[derive(Clone, Copy)]
pub(super) struct Term<T> {
    exponent: T,
    /// What [`Term::weigh`] returned.
    pub weight: T,
    /// The share of the population's variance of u, given v and c, that the data leave.
    pub left: T,
    /// The standardised residual of c.
    pub e_c: T,
    /// The slope of the exponent by the population's mean of u, times sigma².
    pub pull: T,
    /// The posterior mean of u, less the node's.
    pub shift: T,
    /// Under conditional truncation, the Mills ratio at the node, and E[u] minus its mean.
    pub mills: T,
    pub u_offset: T,
}

impl<T: Real> Term<T> {
    /// The node's share of the integral, over exp(`level`).
    #[inline(always)]
    pub fn weigh(&mut self, level: T) -> T {
        self.weight = (self.exponent - level).exp() * self.left.sqrt();
        self.weight
    }
}

/// What all the nodes at one v have in common.
struct AtV<'a, T, const CONDITIONAL: bool> {
    population: &'a Population<T>,
    base: T,
    c_mean: T,
    u_mean: T,
    /// Under conditional truncation, the unconditional mean of u, and the clearance of ca if u were there.
    u_centre: T,
    clearance: T,
}

impl<'a, T: Real, const CONDITIONAL: bool> AtV<'a, T, CONDITIONAL> {
    #[inline(always)]
    fn new(population: &'a Population<T>, mean: [T; 3], v: T) -> Self {
        let e_v = (v - mean[V]) * population.inverse_diagonal[V];
        Self {
            population,
            base: e_v * e_v,
            c_mean: e_v.mul_add(population.root[C][V], mean[C]),
            u_mean: e_v.mul_add(population.root[U][V], mean[U]),
            u_centre: mean[U],
            clearance: population.cut[C] * mean[C] + population.cut[V] * (v - mean[V]),
        }
    }

    #[inline(always)]
    fn write(&self, node: &Node<T>, term: &mut Term<T>) {
        /// A negative bend can cancel all the precision of a wider population than the nodes were placed for.
        const MOST_LEFT: f64 = 10.0;
        let Population { root, inverse_diagonal, inverse_penalty, precision, cut, .. } = self.population;
        let e_c = (node.c - self.c_mean) * inverse_diagonal[C];
        let offset = e_c.mul_add(root[U][C], self.u_mean) - node.u;
        let left = node.bend.mul_add(*inverse_penalty, T::one()).at_least(T::splat(MOST_LEFT.recip())).recip();
        let pull = (-node.bend).mul_add(offset, node.slope) * left;
        let shift = node.slope.mul_add(*inverse_penalty, offset) * left;
        let squares = (-node.slope).mul_add(shift, (-offset).mul_add(pull, node.squares));
        let squares = e_c.mul_add(e_c, squares.mul_add(*precision, self.base));
        (term.exponent, term.left) = (squares.mul_add(T::splat(-0.5), node.log_weight), left);
        (term.e_c, term.pull, term.shift) = (e_c, pull, shift);
        if CONDITIONAL {
            term.u_offset = node.u + shift - self.u_centre;
            let kept = normal_cdf(term.u_offset.mul_add(cut[U], self.clearance));
            (term.exponent, term.mills) = (term.exponent - kept.ln, kept.mills);
        }
    }
}

/// Fills `terms` with the integrand at each node. Returns the largest exponent, which keeps `exp` in range.
///
/// `exp` comes in a later pass. Two short loops overlap better in the processor than one long one.
#[inline(always)]
pub(super) fn fill<T: Real, const CONDITIONAL: bool>(
    population: &Population<T>,
    mean: [T; 3],
    nodes: &Nodes<T>,
    terms: &mut Vec<Term<T>>,
) -> T {
    let (zero, mut level) = (T::zero(), T::splat(-1e30));
    terms.resize(
        nodes.nodes.len(),
        Term {
            exponent: zero,
            weight: zero,
            left: zero,
            e_c: zero,
            pull: zero,
            shift: zero,
            mills: zero,
            u_offset: zero,
        },
    );
    for ((v, at_v), terms) in nodes.by_v().zip(terms.chunks_exact_mut(nodes.nodes.len() / nodes.v.len())) {
        let shared = AtV::<T, CONDITIONAL>::new(population, mean, v);
        for (node, term) in at_v.iter().zip(terms) {
            shared.write(node, term);
            level = level.at_least(term.exponent);
        }
    }
    level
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
                for term in &mut terms {
                    let weight = term.weigh(level);
                    shares.push(weight);
                    total += weight;
                }
                let inverse = total.recip();
                for share in &mut shares {
                    *share *= inverse;
                }
                (shares, total.ln() + level)
            },
        )
    }
}
