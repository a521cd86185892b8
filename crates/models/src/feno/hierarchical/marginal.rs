//! The marginal form: each participant's θ is integrated out by quadrature.
//!
//! The curve does not depend on the population, so once the nodes are placed the log-density is a
//! log-sum-exp of quadratic forms, and its gradient is their weighted moments.

use std::sync::Mutex;

use itertools::Itertools;
use nalgebra::{DMatrix, SVector};
use simnuts_lanes::{Real, normal_cdf};
use simnuts_sampler::{LogDensity, Objection, Random};

use super::{
    C, Hierarchy, Model, Rule, U, V,
    integrand::{AtV, Term, fill},
    placement::{Nodes, Placer},
    population::{Population, Shared, Sums},
    ridge::Ridge,
    rule::Points,
};
use crate::feno::{Block, Truncation};

/// Each participant's log-likelihood, without the terms that all participants share.
#[inline(always)]
fn integrate<T: Real, const CONDITIONAL: bool>(
    block: &Block<T>,
    population: &Population<T>,
    nodes: &Nodes<T>,
    terms: &mut Vec<Term<T>>,
    sums: Option<&mut Sums<T>>,
) -> T {
    let mean = block.predict(&population.coefficients);
    let level = fill::<T, CONDITIONAL>(population, mean, nodes, terms);
    let kept = normal_cdf(population.cut[C] * mean[C]);
    let offset = if CONDITIONAL { level.ln() } else { level.ln() - kept.ln };
    let mut total = T::zero();
    let Some(sums) = sums else {
        for term in terms.iter() {
            total += level.weigh(term);
        }
        return (total.ln() + offset) * block.weight;
    };

    // Weighted moments of e = (e_v, e_c, pull), in which the last is e_u over the root's corner.
    let ([mut first, mut by_cut], mut second) = ([[T::zero(); 3]; 2], [[T::zero(); 3]; 3]);
    let (mut squares, spread) = (T::zero(), population.root[U][U] * population.root[U][U]);
    for term in terms.iter_mut() {
        term.weight = level.weigh(term);
    }
    for ((v, at_v), terms) in nodes.by_v().zip(terms.chunks_exact(nodes.nodes.len() / nodes.v.len())) {
        let (shared, [mut weights, mut e_c, mut pull, mut mills]) = (AtV::new(population, mean, v), [T::zero(); 4]);
        for (node, term) in at_v.iter().zip(terms) {
            let [own_e_c, offset] = shared.offsets(node);
            let [shift, u_offset] = shared.shifts(node, offset, term.left);
            // The slope of the exponent by the population's mean of u.
            let plain_pull = (-node.bend).mul_add(offset, node.slope) * (term.left * population.precision);
            let (weight, bend) = (term.weight, node.bend * term.left);
            let (mut own_pull, mut surplus) =
                (plain_pull, plain_pull.mul_add(plain_pull, -bend * population.precision));
            if CONDITIONAL {
                // The cut is taken at the mean of u, which moves with the population.
                let drag = term.mills * population.cut[U] * term.left;
                own_pull -= drag;
                surplus -= drag * plain_pull * 2.0;
                squares += weight * drag * plain_pull * population.variance * spread * 2.0;
                mills = weight.mul_add(term.mills, mills);
                by_cut[U] -= weight * term.mills * u_offset;
            }
            let weighted_c = weight * own_e_c;
            (weights, e_c, pull) = (weights + weight, e_c + weighted_c, weight.mul_add(own_pull, pull));
            second[C][C] = weighted_c.mul_add(own_e_c, second[C][C]);
            second[U][C] = weighted_c.mul_add(own_pull, second[U][C]);
            second[U][U] = weight.mul_add(surplus, second[U][U]);
            let at_mean = node.bend.mul_add(shift, node.slope * -2.0).mul_add(shift, node.squares);
            squares = weight.mul_add(bend.mul_add(spread, at_mean), squares);
        }
        let e_v = shared.e_v;
        total += weights;
        first = [e_v.mul_add(weights, first[V]), first[C] + e_c, first[U] + pull];
        second[V][V] = (e_v * e_v).mul_add(weights, second[V][V]);
        second[C][V] = e_v.mul_add(e_c, second[C][V]);
        second[U][V] = e_v.mul_add(pull, second[U][V]);
        (by_cut[V], by_cut[C]) = (by_cut[V] - mills * (v - mean[V]), by_cut[C] - mills);
    }

    let share = block.weight / total;
    let scales = [T::one(), T::one(), population.root[U][U]];
    let mut by_mean = population.by_mean([first[V] * share, first[C] * share, first[U] * share * scales[U]]);
    let by_clearance = if CONDITIONAL { by_cut[C] * share } else { -kept.mills * block.weight };
    by_cut = [by_cut[V] * share, by_clearance * mean[C], by_cut[U] * share];
    for j in 0..3 {
        by_mean[j] += population.cut[j] * if j == C { by_clearance } else { -by_clearance };
        sums.by_cut[j] += by_cut[j];
        for k in 0..=j {
            let identity = if j == k && j != U { block.weight } else { T::zero() };
            sums.excess[j][k] += second[j][k] * share * scales[j] * scales[k] - identity;
        }
    }
    sums.by_log_sigma += squares * share * population.precision;
    block.accumulate(by_mean, &mut sums.by_coefficient);
    (total.ln() + offset) * block.weight
}

/// What an evaluation writes to. It is kept for the next, since allocating takes as long as a block does.
struct Room<T> {
    ridges: Vec<Ridge<T>>,
    placer: Placer<T>,
    terms: Vec<Term<T>>,
}

impl<T: Real> Default for Room<T> {
    fn default() -> Self {
        Self { ridges: Vec::new(), placer: Placer::default(), terms: Vec::new() }
    }
}

pub(super) struct Marginal<'a, T> {
    hierarchy: &'a Hierarchy<'a, T>,
    points: Points<T>,
    /// Each block's nodes, unless they move.
    fixed: Option<Vec<Nodes<T>>>,
    /// One for each thread that has come.
    rooms: Mutex<Vec<Room<T>>>,
}

impl<'a, T: Real> Marginal<'a, T> {
    pub fn moving(hierarchy: &'a Hierarchy<'a, T>, rule: Rule) -> Self {
        Self { hierarchy, points: Points::gauss(rule), fixed: None, rooms: Mutex::default() }
    }

    pub fn fixed(hierarchy: &'a Hierarchy<'a, T>, rule: Rule, x: &[f64]) -> Self {
        let (moving, mut placer, mut fixed) = (Self::moving(hierarchy, rule), Placer::default(), Vec::new());
        hierarchy.each_block(&Population::new(&hierarchy.model, x), &mut Vec::new(), |own| {
            fixed.push(placer.place_lines(own, &moving.points).clone());
        });
        Self { fixed: Some(fixed), ..moving }
    }

    fn evaluate(&self, x: &[f64], gradient: Option<&mut [f64]>) -> f64 {
        let Hierarchy { model, blocks, .. } = self.hierarchy;
        let rooms = || self.rooms.lock().expect("no thread panics with the lock");
        let mut room = rooms().pop().unwrap_or_default();
        let (population, Room { ridges, placer, terms }) = (&Population::new(model, x), &mut room);
        let mut sum = Sum::new(model, x, population, gradient.is_some());
        match &self.fixed {
            Some(fixed) => blocks.iter().zip(fixed).for_each(|(block, nodes)| {
                sum.add(block, nodes, terms);
            }),
            None => (self.hierarchy).each_block(population, ridges, |own| {
                sum.add(own.block, placer.place_lines(own, &self.points), terms);
            }),
        }
        rooms().push(room);
        sum.finish(self.hierarchy, gradient)
    }
}

/// The log-density at each of `draws`, with nodes placed for `x`. It keeps one block's nodes at a
/// time, so the rule can be very fine.
pub(super) fn values<T: Real>(hierarchy: &Hierarchy<T>, rule: Rule, x: &[f64], draws: &[&[f64]]) -> Vec<f64> {
    let (model, points, mut room) = (&hierarchy.model, Points::gauss(rule), Room::default());
    let populations = draws.iter().map(|draw| Population::new(model, draw)).collect_vec();
    let mut sums = draws.iter().zip(&populations).map(|(draw, own)| Sum::new(model, draw, own, false)).collect_vec();
    // A parabola takes the conditional cut at one u, so merged points would hide that error of the closed form.
    let keeps_points = model.truncation == Truncation::Conditional && points.inner_count > 0;
    hierarchy.each_block(&Population::new(model, x), &mut room.ridges, |own| {
        let nodes = if keeps_points { room.placer.place(own, &points) } else { room.placer.place_lines(own, &points) };
        for sum in &mut sums {
            sum.add(own.block, nodes, &mut room.terms);
        }
    });
    // Each participant's points have a factor of sigma.
    let surplus = if keeps_points { hierarchy.weight } else { 0.0 };
    sums.into_iter().map(|sum| -surplus * sum.population.spread.sigma.ln() + sum.finish(hierarchy, None)).collect()
}

/// See [`Posterior::scores`](super::Posterior::scores).
pub(super) fn scores<T: Real>(hierarchy: &Hierarchy<T>, rule: Rule, x: &[f64]) -> DMatrix<f64> {
    let (model, points, mut room) = (&hierarchy.model, Points::gauss(rule), Room::default());
    let (population, stretches) = (&Population::new(model, x), model.stretches(x));
    let (chain_rule, mut scores) = (model.sloped_spread(x).chain_rule(), Vec::new());
    hierarchy.each_block(population, &mut room.ridges, |own| {
        let mut sum = Sum::new(model, x, population, true);
        let value = sum.add(own.block, room.placer.place_lines(own, &points), &mut room.terms);
        let sums = sum.sums.expect("it has a gradient");
        let of_spread = sums.of_spread();
        for lane in 0..own.block.members.len() {
            scores.extend(sums.by_coefficient.iter().zip(&stretches).map(|(sum, stretch)| sum.lane(lane) * stretch));
            scores.extend(&(chain_rule * SVector::from_fn(|k, _| of_spread[k].lane(lane))));
            scores.push(value.lane(lane) - own.block.weight.lane(lane) * population.log_volume());
        }
    });
    DMatrix::from_vec(model.dim() + 1, scores.len() / (model.dim() + 1), scores)
}

/// The log-density at one point, as it builds up block by block.
struct Sum<'a, T> {
    x: &'a [f64],
    population: &'a Population<T>,
    sums: Option<Sums<T>>,
    total: f64,
}

impl<'a, T: Real> Sum<'a, T> {
    fn new(model: &Model, x: &'a [f64], population: &'a Population<T>, with_gradient: bool) -> Self {
        Self { x, population, sums: with_gradient.then(|| Sums::new(model)), total: 0.0 }
    }

    fn add(&mut self, block: &Block<T>, nodes: &Nodes<T>, terms: &mut Vec<Term<T>>) -> T {
        let (population, sums) = (self.population, self.sums.as_mut());
        let own = match population.truncation {
            Truncation::Joint => T::vectorize(
                #[inline(always)]
                || integrate::<T, false>(block, population, nodes, terms, sums),
            ),
            Truncation::Conditional => T::vectorize(
                #[inline(always)]
                || integrate::<T, true>(block, population, nodes, terms, sums),
            ),
        };
        self.total += own.total();
        own
    }

    fn finish(self, hierarchy: &Hierarchy<T>, gradient: Option<&mut [f64]>) -> f64 {
        let (model, spread) = (&hierarchy.model, &self.population.spread);
        let shared = Shared { sigmas: hierarchy.manoeuvres, within_cells: hierarchy.within_cells };
        self.total - hierarchy.weight * self.population.log_volume()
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

    fn has_exact_gradient(&self) -> bool {
        self.fixed.is_some()
    }

    fn cost(&self) -> usize {
        let nodes = self.points.outer(T::one()).len() * self.points.middle.len() * self.points.inner_count.max(1);
        self.hierarchy.blocks.len() * T::WIDTH * nodes * if self.fixed.is_some() { 40 } else { 400 }
    }
}
