//! Finds where each participant's posterior of v lies, without a pass over their cells.
//!
//! The population is linear in v, but the curve is nearly linear in a power of Daw. With both linearised so, c and u
//! integrate out in closed form. What is left has the skew of the real posterior, and its shoulder: the likelihood
//! levels off as Daw falls to zero.
//!
//! Every search takes a fixed number of steps, so that the nodes are a continuous function of the population.

use simnuts_lanes::{Real, normal_cdf};

use super::{
    C, U, V,
    anchor::Anchor,
    population::Population,
    rule::{POWER, REACH},
};
use crate::feno::Block;

/// Daw stays between 6e-6 and 2e5 mL/s, far from any flow, so that eᵛ and eᵘ⁻ᵛ fit in an `f32`.
pub(super) const MAX_V: f64 = 12.0;

/// The steps of the search for the mode, and of each one for a reach. They only guide the nodes, so few will do.
const CLIMBS: usize = 3;
const STEPS_BELOW: usize = 3;
const STEPS_ABOVE: usize = 2;

/// A function of v as its constant, its slope on v less its mean, and its slope on the power of Daw.
type Linear<T> = [T; 3];

/// One block's posterior along v.
#[derive(Clone, Copy)]
pub(super) struct Ridge<T> {
    /// The population's means of (v, c, u).
    pub mean: [T; 3],
    /// The v at which the curve is linearised.
    anchor: T,
    /// The slopes of the log-density by the two terms of a [`Linear`], before the cut.
    by_v: Linear<T>,
    by_power: Linear<T>,
    /// The mean of c before the cut, in its sds.
    clearance: Linear<T>,
    pub mode: T,
    /// The log-density at the mode.
    height: T,
    /// How far below and above the mode the density has fallen as a normal's does at [`REACH`] sds.
    pub reach: [T; 2],
    /// How many times the usual number of nodes that takes.
    pub roughness: T,
}

#[inline(always)]
fn at<T: Real>([constant, by_v, by_power]: Linear<T>, [v, power]: [T; 2]) -> T {
    by_power.mul_add(power, by_v.mul_add(v, constant))
}

#[inline(always)]
fn dot<T: Real>(a: [T; 2], b: [T; 2]) -> T {
    a[0].mul_add(b[0], a[1] * b[1])
}

impl<T: Real> Ridge<T> {
    #[inline(always)]
    fn new(block: &Block<T>, anchor: &Anchor<T>, population: &Population<T>) -> Self {
        let (mean, j, slopes) = (block.predict(&population.coefficients), &anchor.information, population.with_v);
        let gain = population.gain([j[C][C], j[C][U], j[U][U]]);
        let offset = [mean[C] - anchor.centre[C], mean[U] - anchor.centre[U]];
        let [mut score, mut along_v] = [[T::zero(); 3]; 2];
        for k in 0..3 {
            score[k] = anchor.score[k] - dot([j[k][C], j[k][U]], offset);
            along_v[k] = dot([j[k][C], j[k][U]], slopes);
        }
        // The score by (c, u) is a `Linear`, and the gain turns each of its terms into a move of c and u.
        let terms = [[score[C], score[U]], [-along_v[C], -along_v[U]], [-j[V][C], -j[V][U]]];
        let mut by_v = [dot(slopes, terms[0]), dot(slopes, terms[1]), -along_v[V]];
        let mut by_power = [score[V], -along_v[V], -j[V][V]];
        let mut clearance = [mean[C], slopes[0], T::zero()];
        let inverse_sd = (gain[0] * population.variance).sqrt().recip();
        for k in 0..3 {
            let moves = [dot([gain[0], gain[1]], terms[k]), dot([gain[1], gain[2]], terms[k])];
            by_v[k] = (by_v[k] + dot(terms[1], moves)) * population.precision;
            by_power[k] = (by_power[k] + dot(terms[2], moves)) * population.precision;
            clearance[k] = (clearance[k] + moves[0]) * inverse_sd;
        }
        by_v[1] -= population.inverse_diagonal[V] * population.inverse_diagonal[V];
        let anchor = anchor.centre[V];
        let (height, reach) = (T::zero(), [T::zero(); 2]);
        Self { mean, anchor, by_v, by_power, clearance, mode: anchor, height, reach, roughness: height }
    }

    /// The two terms of a [`Linear`] at `v`.
    #[inline(always)]
    fn terms(&self, v: T) -> [T; 2] {
        [v - self.mean[V], ((v - self.anchor) * POWER).exp_m1() * POWER.recip()]
    }

    #[inline(always)]
    fn log_density(&self, v: T) -> T {
        let terms = self.terms(v);
        let slopes = [at(self.by_v, terms) + self.by_v[0], at(self.by_power, terms) + self.by_power[0]];
        dot(slopes, terms).mul_add(T::splat(0.5), normal_cdf(at(self.clearance, terms)).ln)
    }

    /// The reach that takes in the whole population.
    #[inline(always)]
    fn widest(&self, population: &Population<T>) -> [T; 2] {
        let (offset, own) = (self.mode - self.mean[V], population.root[V][V] * REACH);
        [offset.at_least(T::zero()) + own, (-offset).at_least(T::zero()) + own]
    }

    /// Sets the roughness, and widens the reach of those who [stray](Anchor::strays).
    #[inline(always)]
    fn finish(&mut self, anchor: &Anchor<T>, population: &Population<T>) {
        /// The cut shows in the density of v only where ca's clearance falls below this.
        const VISIBLE_CLEARANCE: f64 = 2.5;
        /// What the usual nodes cope with: a feature this much narrower than an sd, and this ratio of the two reaches.
        const USUAL_SHARPNESS: f64 = 1.15;
        const USUAL_SKEW: f64 = 1.1;
        let widest = self.widest(population);
        let [below, above] = [self.reach[0], self.reach[1].at_most(widest[1])];
        // Where c is tied closely to v, its cut is a wall in v. A normal times Φ(a z) needs nodes √(1 + a²) times as close.
        let low = at(self.clearance, self.terms(self.mode - below));
        let high = at(self.clearance, self.terms(self.mode + above));
        let steepness = (high - low) * (0.5 / REACH);
        let wall = low.at_most(high).if_below(T::splat(VISIBLE_CLEARANCE), steepness * steepness, T::zero());
        let roughness = ((wall + 1.0).sqrt() / USUAL_SHARPNESS).at_least(below / (above * USUAL_SKEW));
        // A wider rule needs as many nodes at the mode. Its stretching gives the lower side about half of them.
        let widened = roughness.at_least(widest[1].at_least(widest[0] * 0.5) / above.at_most(below));
        let half = T::splat(0.5);
        self.roughness = anchor.strays.if_below(half, roughness, widened);
        self.reach = [anchor.strays.if_below(half, below, widest[0]), anchor.strays.if_below(half, above, widest[1])];
    }

    /// The same ridge, for a rule that spans the population evenly.
    #[inline(always)]
    pub fn across(&self, population: &Population<T>) -> Self {
        Self { mode: self.mean[V], reach: [population.root[V][V] * REACH; 2], roughness: T::zero(), ..*self }
    }

    /// A Gauss–Newton step towards the mode.
    #[inline(always)]
    fn climb(&mut self, population: &Population<T>) {
        /// A long step towards a high Daw overshoots, so it multiplies Daw by e at most.
        const MAX_STEP: f64 = 1.0;
        let terms = self.terms(self.mode);
        let tangent = [T::one(), terms[1].mul_add(T::splat(POWER), T::one())];
        let along = |[_, by_v, by_power]: Linear<T>| by_power.mul_add(tangent[1], by_v);
        let (clearance, approach) = (at(self.clearance, terms), along(self.clearance));
        let mills = normal_cdf(clearance).mills;
        let slope = dot([at(self.by_v, terms), at(self.by_power, terms)], tangent) + mills * approach;
        let bend =
            mills * (mills + clearance) * approach * approach - dot([along(self.by_v), along(self.by_power)], tangent);
        // The data can only add to the population's precision, but rounding could take from it.
        let variance = bend.at_least(population.inverse_diagonal[V] * population.inverse_diagonal[V]).recip();
        self.mode = (self.mode + (slope * variance).at_most(T::splat(MAX_STEP))).within(MAX_V);
        self.reach = [variance.sqrt() * REACH; 2];
    }

    /// The factor on the `distance` from the mode that would make it the reach, if the density were normal.
    #[inline(always)]
    fn shortfall(&self, distance: T) -> T {
        /// The mode is not exact, so the density may not have fallen at all. This caps the factor.
        const MOST: f64 = 3.0;
        let fall = (self.height - self.log_density(self.mode + distance)) * (2.0 / (REACH * REACH));
        fall.at_least(T::splat(MOST.powi(-2))).sqrt().recip()
    }
}

/// Overwrites `ridges` with one for each block. Each step waits on the last, so the blocks take it in turn.
pub(super) fn find<T: Real>(
    blocks: &[Block<T>],
    anchors: &[Anchor<T>],
    population: &Population<T>,
    ridges: &mut Vec<Ridge<T>>,
) {
    ridges.clear();
    T::vectorize(
        #[inline(always)]
        || {
            for (block, anchor) in blocks.iter().zip(anchors) {
                ridges.push(Ridge::new(block, anchor, population));
            }
            for _ in 0..CLIMBS {
                for ridge in ridges.iter_mut() {
                    ridge.climb(population);
                }
            }
            for ridge in ridges.iter_mut() {
                ridge.height = ridge.log_density(ridge.mode);
                // A search from within would stop short of a shoulder, so it begins where the population ends.
                ridge.reach[0] = ridge.widest(population)[0];
            }
            for _ in 0..STEPS_BELOW {
                for ridge in ridges.iter_mut() {
                    ridge.reach[0] *= ridge.shortfall(-ridge.reach[0]);
                }
            }
            for _ in 0..STEPS_ABOVE {
                for ridge in ridges.iter_mut() {
                    // Above the mode the density falls faster than a normal's, and whole steps would swing.
                    ridge.reach[1] *= ridge.shortfall(ridge.reach[1]).sqrt();
                }
            }
            for (ridge, anchor) in ridges.iter_mut().zip(anchors) {
                ridge.finish(anchor, population);
            }
        },
    );
}
