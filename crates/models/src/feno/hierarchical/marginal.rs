//! The marginal form: each participant's θ is integrated out by quadrature.
//!
//! The curve does not depend on the population, so once the nodes are placed the log-density is a
//! log-sum-exp of quadratic forms, and its gradient is their weighted moments.

use simnuts_lanes::{Real, normal_cdf};
use simnuts_sampler::{LogDensity, Objection, Random};

use super::{
    C, Hierarchy, Model, Rule, U, V, condense,
    integrand::{Term, fill},
    placement::{Nodes, place},
    population::{Population, Shared, Sums},
    rule::Points,
};
use crate::feno::{Block, Truncation};

/// The block's log-likelihood, without the terms that all participants share.
#[inline(always)]
fn integrate<T: Real, const CONDITIONAL: bool>(
    block: &Block<T>,
    population: &Population<T>,
    nodes: &Nodes<T>,
    terms: &mut Vec<Term<T>>,
    sums: Option<&mut Sums<T>>,
) -> f64 {
    let mean = block.predict(&population.coefficients);
    fill::<T, CONDITIONAL>(population, mean, nodes, terms);
    let kept = normal_cdf(population.cut[C] * mean[C]);
    let offset = if CONDITIONAL { nodes.level } else { nodes.level - kept.ln };
    let mut total = T::zero();
    let Some(sums) = sums else {
        for term in terms.iter_mut() {
            total += term.weigh();
        }
        return ((total.ln() + offset) * block.present).total();
    };

    // Weighted moments of e = (e_v, e_c, pull), in which the last is e_u over the root's corner.
    let ([mut first, mut by_cut], mut second) = ([[T::zero(); 3]; 2], [[T::zero(); 3]; 3]);
    let (mut squares, fourth_power) = (T::zero(), population.variance * population.variance);
    for term in terms.iter_mut() {
        term.weigh();
    }
    for ((v, at_v), terms) in nodes.by_v().zip(terms.chunks_exact(nodes.nodes.len() / nodes.v.len())) {
        let [mut weights, mut e_c, mut pull, mut mills] = [T::zero(); 4];
        for (node, term) in at_v.iter().zip(terms) {
            let weight = term.weight;
            let (mut own_pull, mut surplus) = (term.pull, term.pull.mul_add(term.pull, -term.precision));
            if CONDITIONAL {
                // The cut is taken at the mean of u, which moves with the population.
                let drag = term.mills * population.cut[U] * node.width * population.variance;
                own_pull -= drag * term.precision;
                surplus -= drag * term.precision * term.pull * 2.0;
                squares += weight * drag * term.pull * population.variance * 2.0;
                mills = weight.mul_add(term.mills, mills);
                by_cut[U] -= weight * term.mills * term.u_offset;
            }
            let weighted_c = weight * term.e_c;
            (weights, e_c, pull) = (weights + weight, e_c + weighted_c, weight.mul_add(own_pull, pull));
            second[C][C] = weighted_c.mul_add(term.e_c, second[C][C]);
            second[U][C] = weighted_c.mul_add(own_pull, second[U][C]);
            second[U][U] = weight.mul_add(surplus, second[U][U]);
            squares = weight.mul_add((node.width * fourth_power).mul_add(surplus, node.squares), squares);
        }
        let e_v = (v - mean[V]) * population.inverse_diagonal[V];
        total += weights;
        first = [e_v.mul_add(weights, first[V]), first[C] + e_c, first[U] + pull];
        second[V][V] = (e_v * e_v).mul_add(weights, second[V][V]);
        second[C][V] = e_v.mul_add(e_c, second[C][V]);
        second[U][V] = e_v.mul_add(pull, second[U][V]);
        (by_cut[V], by_cut[C]) = (by_cut[V] - mills * (v - mean[V]), by_cut[C] - mills);
    }

    let share = block.present / total;
    let scales = [T::one(), T::one(), population.root[U][U]];
    let mut by_mean = population.by_mean([first[V] * share, first[C] * share, first[U] * share * scales[U]]);
    let by_clearance = if CONDITIONAL { by_cut[C] * share } else { -kept.mills * block.present };
    by_cut = [by_cut[V] * share, by_clearance * mean[C], by_cut[U] * share];
    for j in 0..3 {
        by_mean[j] += population.cut[j] * if j == C { by_clearance } else { -by_clearance };
        sums.by_cut[j] += by_cut[j];
        for k in 0..=j {
            let identity = if j == k && j != U { block.present } else { T::zero() };
            sums.excess[j][k] += second[j][k] * share * scales[j] * scales[k] - identity;
        }
    }
    sums.by_log_sigma += squares * share * population.precision;
    block.accumulate(by_mean, &mut sums.by_coefficient);
    ((total.ln() + offset) * block.present).total()
}

pub(super) struct Marginal<'a, T> {
    hierarchy: &'a Hierarchy<'a, T>,
    points: Points,
    /// Each block's nodes, unless they move.
    fixed: Option<Vec<Nodes<T>>>,
}

impl<'a, T: Real> Marginal<'a, T> {
    pub fn moving(hierarchy: &'a Hierarchy<'a, T>, rule: Rule) -> Self {
        Self { hierarchy, points: Points::gauss(rule), fixed: None }
    }

    pub fn fixed(hierarchy: &'a Hierarchy<'a, T>, rule: Rule, x: &[f64], survey: Option<Rule>) -> Self {
        let (points, survey, population) =
            (Points::gauss(rule), survey.map(Points::gauss), Population::new(&hierarchy.model, x));
        let placed = |(block, &centre)| match &survey {
            Some(survey) => condense::place(block, &population, centre, survey, &points),
            None => {
                let mut nodes = Nodes::default();
                place(block, &population, centre, &points, &mut nodes);
                nodes
            }
        };
        Self { hierarchy, fixed: Some(hierarchy.blocks.iter().zip(&hierarchy.centres).map(placed).collect()), points }
    }

    fn evaluate(&self, x: &[f64], gradient: Option<&mut [f64]>) -> f64 {
        let Hierarchy { model, blocks, centres, .. } = self.hierarchy;
        let mut sum = Sum::new(model, x, gradient.is_some());
        let (mut moving, mut terms) = (Nodes::default(), Vec::new());
        for (index, block) in blocks.iter().enumerate() {
            if self.fixed.is_none() {
                place(block, &sum.population, centres[index], &self.points, &mut moving);
            }
            sum.add(block, self.fixed.as_ref().map_or(&moving, |fixed| &fixed[index]), &mut terms);
        }
        sum.finish(self.hierarchy, &self.points, gradient)
    }
}

/// The log-density at each of `draws`, with nodes placed for `x`. It keeps one block's nodes at a
/// time, so the rule can be very fine.
pub(super) fn values<T: Real>(hierarchy: &Hierarchy<T>, rule: Rule, x: &[f64], draws: &[Vec<f64>]) -> Vec<f64> {
    let (points, population) = (Points::gauss(rule), Population::new(&hierarchy.model, x));
    let mut sums: Vec<_> = draws.iter().map(|draw| Sum::new(&hierarchy.model, draw, false)).collect();
    let (mut nodes, mut terms) = (Nodes::default(), Vec::new());
    for (block, &centre) in hierarchy.blocks.iter().zip(&hierarchy.centres) {
        place(block, &population, centre, &points, &mut nodes);
        sums.iter_mut().for_each(|sum| sum.add(block, &nodes, &mut terms));
    }
    sums.into_iter().map(|sum| sum.finish(hierarchy, &points, None)).collect()
}

/// The log-density at one point, as it builds up block by block.
struct Sum<'a, T> {
    x: &'a [f64],
    population: Population<T>,
    sums: Option<Sums<T>>,
    total: f64,
}

impl<'a, T: Real> Sum<'a, T> {
    fn new(model: &Model, x: &'a [f64], with_gradient: bool) -> Self {
        Self { x, population: Population::new(model, x), sums: with_gradient.then(|| Sums::new(model)), total: 0.0 }
    }

    fn add(&mut self, block: &Block<T>, nodes: &Nodes<T>, terms: &mut Vec<Term<T>>) {
        let (population, sums) = (&self.population, self.sums.as_mut());
        self.total += match population.truncation {
            Truncation::Joint => T::vectorize(
                #[inline(always)]
                || integrate::<T, false>(block, population, nodes, terms, sums),
            ),
            Truncation::Conditional => T::vectorize(
                #[inline(always)]
                || integrate::<T, true>(block, population, nodes, terms, sums),
            ),
        };
    }

    fn finish(self, hierarchy: &Hierarchy<T>, points: &Points, gradient: Option<&mut [f64]>) -> f64 {
        let (model, spread) = (&hierarchy.model, &self.population.spread);
        let participants = model.data.ids.len() as f64;
        // The closed form for u brings a factor of sigma for each participant.
        let sigmas = hierarchy.manoeuvres - if points.inner_count == 0 { participants } else { 0.0 };
        let shared = Shared { sigmas, within_cells: hierarchy.within_cells };
        let volume = spread.root[V][V] * spread.root[C][C];
        self.total - participants * volume.ln()
            + model.complete(self.x, spread, shared, self.sums.as_ref().zip(gradient))
    }
}

impl<T: Real> LogDensity for Marginal<'_, T> {
    fn dim(&self) -> usize {
        self.hierarchy.model.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        self.evaluate(x, Some(gradient))
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.evaluate(x, None)
    }

    fn names(&self) -> Vec<String> {
        self.hierarchy.model.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.hierarchy.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<Objection> {
        self.hierarchy.model.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.hierarchy.model.first_guess().draw(rng)
    }

    fn cost(&self) -> usize {
        let nodes = self.points.outer.len() * self.points.middle_count * self.points.inner_count.max(1);
        self.hierarchy.model.data.ids.len() * nodes * if self.fixed.is_some() { 40 } else { 400 }
    }
}
