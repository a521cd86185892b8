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
    /// 1 / the variance of the node's u about its conditional mean.
    pub precision: T,
    /// The standardised residual of c.
    pub e_c: T,
    /// The residual of u times `precision`.
    pub pull: T,
    /// Under conditional truncation, the Mills ratio at the node, and E[u] minus its mean.
    pub mills: T,
    pub u_offset: T,
}

impl<T: Real> Term<T> {
    /// The node's share of the integral, over exp([`Nodes::level`]).
    #[inline(always)]
    pub fn weigh(&mut self) -> T {
        self.weight = self.exponent.exp() * self.precision.sqrt();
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
    fn new(population: &'a Population<T>, mean: [T; 3], v: T, level: T) -> Self {
        let e_v = (v - mean[V]) * population.inverse_diagonal[V];
        Self {
            population,
            base: e_v.mul_add(e_v, level + level),
            c_mean: e_v.mul_add(population.root[C][V], mean[C]),
            u_mean: e_v.mul_add(population.root[U][V], mean[U]),
            u_centre: mean[U],
            clearance: population.cut[C] * mean[C] + population.cut[V] * (v - mean[V]),
        }
    }

    #[inline(always)]
    fn write(&self, node: &Node<T>, term: &mut Term<T>) {
        let Population { root, inverse_diagonal, variance, precision: noise_precision, cut, .. } = self.population;
        let e_c = (node.c - self.c_mean) * inverse_diagonal[C];
        let residual = node.u - e_c.mul_add(root[U][C], self.u_mean);
        let precision = node.width.mul_add(*variance, root[U][U] * root[U][U]).recip();
        let pull = residual * precision;
        let squares = pull.mul_add(residual, e_c.mul_add(e_c, node.squares.mul_add(*noise_precision, self.base)));
        (term.exponent, term.precision) = (squares.mul_add(T::splat(-0.5), node.log_weight), precision);
        (term.e_c, term.pull) = (e_c, pull);
        if CONDITIONAL {
            term.u_offset = node.u - node.width * variance * pull - self.u_centre;
            let kept = normal_cdf(term.u_offset.mul_add(cut[U], self.clearance));
            (term.exponent, term.mills) = (term.exponent - kept.ln, kept.mills);
        }
    }
}

/// Fills `terms` with the integrand at each node.
///
/// `exp` comes in a later pass. Two short loops overlap better in the processor than one long one.
#[inline(always)]
pub(super) fn fill<T: Real, const CONDITIONAL: bool>(
    population: &Population<T>,
    mean: [T; 3],
    nodes: &Nodes<T>,
    terms: &mut Vec<Term<T>>,
) {
    let zero = T::zero();
    terms.resize(
        nodes.nodes.len(),
        Term { exponent: zero, weight: zero, precision: zero, e_c: zero, pull: zero, mills: zero, u_offset: zero },
    );
    for ((v, at_v), terms) in nodes.by_v().zip(terms.chunks_exact_mut(nodes.nodes.len() / nodes.v.len())) {
        let shared = AtV::<T, CONDITIONAL>::new(population, mean, v, nodes.level);
        for (node, term) in at_v.iter().zip(terms) {
            shared.write(node, term);
        }
    }
}

#[inline(always)]
fn terms<T: Real>(population: &Population<T>, mean: [T; 3], nodes: &Nodes<T>) -> Vec<Term<T>> {
    let mut terms = Vec::new();
    match population.truncation {
        Truncation::Joint => fill::<T, false>(population, mean, nodes, &mut terms),
        Truncation::Conditional => fill::<T, true>(population, mean, nodes, &mut terms),
    }
    terms
}

#[inline(always)]
fn largest<T: Real>(terms: &[Term<T>]) -> T {
    let mut largest = T::splat(-1e30);
    for term in terms {
        largest = largest.at_least(term.exponent);
    }
    largest
}

impl<T: Real> Nodes<T> {
    /// Sets the level to the largest exponent under `population`, and measures the edge.
    pub fn set_level(&mut self, population: &Population<T>, mean: [T; 3]) {
        T::vectorize(
            #[inline(always)]
            || {
                self.level = T::zero();
                let (terms, at_v) = (terms(population, mean, self), self.nodes.len() / self.v.len());
                self.level = largest(&terms);
                self.edge = largest(&terms[..at_v]).at_least(largest(&terms[terms.len() - at_v..])) - self.level;
            },
        );
    }

    /// Each node's share of the integral under `population`.
    pub fn shares(&self, population: &Population<T>, mean: [T; 3]) -> Vec<T> {
        T::vectorize(
            #[inline(always)]
            || {
                let (mut shares, mut total) = (Vec::with_capacity(self.nodes.len()), T::zero());
                for term in &mut terms(population, mean, self) {
                    let weight = term.weigh();
                    shares.push(weight);
                    total += weight;
                }
                let inverse = total.recip();
                for share in &mut shares {
                    *share *= inverse;
                }
                shares
            },
        )
    }
}
