//! Places quadrature nodes on each participant's posterior: along its ridge in v, then across it in c, then in u.
//!
//! Each stage is a short loop over all the nodes, because the processor overlaps those far better than one long one.

use simnuts_lanes::Real;

use super::{
    C, U, V,
    anchor::Anchor,
    integrand::{Term, merge_points},
    population::Population,
    ridge::{MAX_V, Ridge},
    rule::{Points, cut_mean},
};
use crate::feno::{Block, Truncation, curve};

/// Gauss–Newton steps at each v. The first guess takes no notice of the population, so one is too few.
const SECTION_STEPS: usize = 2;
/// FeNO is linear in eᵘ, so a long step in u overshoots. This one changes the flux by a factor of 4.5.
const MAX_U_STEP: f64 = 1.5;

/// How far in u an expansion of the sum of squares is trusted. Its next term is then about a hundredth of the bend.
const TRUSTED_STEP: f64 = 0.5;
/// Large residuals make the bend negative. It may cancel this share of the population's precision at most.
pub(super) const MOST_CANCELLED: f64 = 0.5;
/// The bend of a node that stands for a single point of u. No population is narrow enough to tell the difference.
const POINT_BEND: f64 = 1e12;

/// A value of (c, u) at some v. At u + s, the residual sum of squares is `squares` − 2 `slope` s + `bend` s².
#[derive(Clone, Copy, Debug)]
pub(super) struct Node<T> {
    pub c: T,
    pub u: T,
    pub squares: T,
    pub slope: T,
    pub bend: T,
    pub log_weight: T,
}

/// One block's nodes: the same number at each value of v.
#[derive(Clone, Debug)]
pub(super) struct Nodes<T> {
    pub v: Vec<T>,
    pub nodes: Vec<Node<T>>,
}

impl<T: Real> Nodes<T> {
    #[inline(always)]
    pub fn by_v(&self) -> impl Iterator<Item = (T, &[Node<T>])> {
        self.v.iter().copied().zip(self.nodes.chunks_exact(self.nodes.len() / self.v.len()))
    }
}

/// The posterior of c and u at one v.
#[derive(Clone, Copy)]
struct Section<T> {
    v: T,
    /// The length of v that it stands for.
    span: T,
    /// The population's means of c and u at this v.
    mean: [T; 2],
    /// FeNO is linear in ca and Caw. These are the anchor's normal equations for those two.
    score: [T; 2],
    information: [T; 3],
    /// The posterior means.
    c: T,
    u: T,
    /// The sd of c before its cut, and its mean in those sds.
    c_sd: T,
    clearance: T,
    /// How u changes with c.
    u_slope: T,
}

impl<T: Real> Section<T> {
    /// The section at `v` before any step. Appends each cell's uptake.
    #[inline(always)]
    fn new(own: &Participants<T>, [v, span]: [T; 2], uptakes: &mut Vec<T>) -> Self {
        let (daw, zero) = (v.exp(), T::zero());
        let ([mut by_c, mut by_caw], [mut cc, mut cross, mut caws]) = ([zero; 2], [zero; 3]);
        for (cell, &[weight, target]) in own.block.cells.iter().zip(&own.anchor.cells) {
            let uptake = curve::uptake(daw, cell.inverse_flow);
            let (rest, weighted) = (-uptake + 1.0, weight * uptake);
            (by_c, by_caw) = (target.mul_add(rest, by_c), target.mul_add(uptake, by_caw));
            (cc, cross) = ((weight - weighted).mul_add(rest, cc), weighted.mul_add(rest, cross));
            caws = weighted.mul_add(uptake, caws);
            uptakes.push(uptake);
        }
        let (centre, [c_slope, u_slope]) = (own.ridge.mean, own.population.with_v);
        let mean = [c_slope.mul_add(v - centre[V], centre[C]), u_slope.mul_add(v - centre[V], centre[U])];
        // The first guess keeps the airway's part of FeNO as it is at the anchor.
        let u = (own.anchor.information[U][U] / caws).ln().mul_add(T::splat(0.5), v);
        let (score, information) = ([by_c, by_caw], [cc, cross, caws]);
        Self { v, span, mean, score, information, c: zero, u, c_sd: zero, clearance: zero, u_slope: zero }
    }

    /// A Gauss–Newton step, to the mean of the linearised posterior after its cut at c = 0.
    #[inline(always)]
    fn step(&mut self, population: &Population<T>) {
        let (caw, [cc, cross, caws]) = ((self.u - self.v).exp(), self.information);
        let gain = population.gain([cc, cross * caw, caws * caw * caw]);
        // The score at the population's mean, where the tangent of eᵘ puts Caw.
        let (c, tangent) = (self.mean[0], caw.mul_add(self.mean[1] - self.u, caw));
        let by_c = self.score[0] - c * cc - tangent * cross;
        let by_u = (self.score[1] - c * cross - tangent * caws) * caw;
        let uncut = gain[0].mul_add(by_c, gain[1].mul_add(by_u, c));
        let inverse_sd = (gain[0] * population.variance).sqrt().recip();
        (self.c_sd, self.clearance) = (gain[0] * population.variance * inverse_sd, uncut * inverse_sd);
        self.u_slope = gain[1] * population.variance * inverse_sd * inverse_sd;
        self.c = self.c_sd * cut_mean(self.clearance);
        let u = gain[1].mul_add(by_c, gain[2].mul_add(by_u, self.mean[1])) + self.u_slope * (self.c - uncut);
        self.u += (u - self.u).within(MAX_U_STEP);
    }
}

/// The likelihood along u at one (v, c).
#[derive(Clone, Copy)]
struct Line<T> {
    c: T,
    /// Where it is expanded, and Caw there.
    u: T,
    caw: T,
    /// The population's mean of u, given v and c.
    mean: T,
    log_weight: T,
    /// The sum of squares R, with −R′/2, R″/2, R‴/2 and R⁗/2.
    expansion: [T; 5],
}

/// The [expansion](Line::expansion) of the sum of squares.
#[inline(always)]
fn expand<T: Real>(block: &Block<T>, uptakes: &[T], c: T, caw: T) -> [T; 5] {
    let [mut squares, mut slope, mut bend, mut skew, mut fourth] = [T::zero(); 5];
    for (cell, &uptake) in block.cells.iter().zip(uptakes) {
        // log FeNO is log(A eᵘ + B), so its derivatives are w, s = w(1 − w), s(1 − 2w) and s(1 − 6s).
        let feno = curve::feno(c, caw, uptake);
        let (residual, w) = (cell.mean_log - feno.ln(), caw * uptake / feno);
        let (weighted, second) = (cell.count * residual, (-w).mul_add(w, w));
        squares = weighted.mul_add(residual, squares);
        slope = weighted.mul_add(w, slope);
        bend = (cell.count * w).mul_add(w, (-weighted).mul_add(second, bend));
        let weighted = cell.count * second;
        skew = weighted.mul_add(w.mul_add(residual.mul_add(T::splat(2.0), T::splat(3.0)), -residual), skew);
        let terms =
            second.mul_add(residual.mul_add(T::splat(6.0), T::splat(11.0)), w.mul_add(T::splat(-4.0), -residual));
        fourth = weighted.mul_add(terms, fourth);
    }
    [squares, slope, bend, skew, fourth]
}

impl<T: Real> Line<T> {
    /// Moves the expansion to the mode of u, by one step of Newton's method.
    #[inline(always)]
    fn centre(&mut self, population: &Population<T>) {
        let ([squares, slope, bend, skew, fourth], penalty) = (self.expansion, population.penalty);
        let least_bend = penalty * -MOST_CANCELLED;
        let step =
            (penalty.mul_add(self.mean - self.u, slope) / (bend.at_least(least_bend) + penalty)).within(TRUSTED_STEP);
        // R(u + s) = squares − 2 slope s + bend s² + skew s³ / 3 + fourth s⁴ / 12
        let (cubic, quartic) = (skew * step, fourth * step * step);
        let in_squares = quartic.mul_add(T::splat(1.0 / 12.0), cubic.mul_add(T::splat(1.0 / 3.0), bend));
        let in_slope = quartic.mul_add(T::splat(1.0 / 6.0), cubic.mul_add(T::splat(0.5), bend));
        let squares = step.mul_add(step.mul_add(in_squares, slope * -2.0), squares).at_least(T::zero());
        let (slope, bend) =
            (slope - step * in_slope, quartic.mul_add(T::splat(0.5), cubic + bend).at_least(least_bend));
        (self.u, self.expansion) = (self.u + step, [squares, slope, bend, fourth.mul_add(step, skew), fourth]);
    }

    /// The node that stands for the whole line: a parabola that gives u's posterior the right mass, mean and variance,
    /// to second order in its skewness.
    #[inline(always)]
    fn parabola(&self, population: &Population<T>) -> Node<T> {
        /// The series is of no use beyond about this skewness and this kurtosis, so they are kept within it.
        const MAX_CUMULANT: f64 = 0.6;
        let ([squares, slope, bend, skew, fourth], penalty) = (self.expansion, population.penalty);
        // If the mode is still far off, the parabola could be a false peak. A greater bend keeps it where it is trusted.
        let bend = bend.at_least(
            penalty.mul_add(self.mean - self.u, slope).abs().mul_add(T::splat(TRUSTED_STEP.recip()), -penalty),
        );
        let total = bend + penalty;
        let inverse = total.recip();
        let (variance, sd) = (population.variance * inverse, (population.variance * inverse).sqrt());
        // In sds from the mode, the log-density is −z²/2 − a z³/6 + b z⁴/24.
        let (a, b) = ((skew * sd * inverse).within(MAX_CUMULANT), (-fourth * variance * inverse).within(MAX_CUMULANT));
        let slope = (a * sd * total).mul_add(T::splat(-0.5), slope);
        let bend = bend - b.mul_add(T::splat(0.5), a * a) * total;
        let log_weight = (a * a).mul_add(T::splat(-5.0 / 12.0), b.mul_add(T::splat(-0.125), self.log_weight));
        Node { c: self.c, u: self.u, squares, slope, bend, log_weight }
    }
}

/// One block under one population.
pub(super) struct Participants<'a, T> {
    pub block: &'a Block<T>,
    pub anchor: &'a Anchor<T>,
    pub ridge: &'a Ridge<T>,
    pub population: &'a Population<T>,
}

impl<T: Real> Participants<'_, T> {
    /// The mode of v, and the means of c and u there.
    pub fn centre(&self) -> [T; 3] {
        T::vectorize(
            #[inline(always)]
            || {
                let mut section = Section::new(self, [self.ridge.mode, T::one()], &mut Vec::new());
                for _ in 0..SECTION_STEPS {
                    section.step(self.population);
                }
                [section.v, section.c, section.u]
            },
        )
    }
}

/// The latest block's nodes, and room for the stages that lead to them.
pub(super) struct Placer<T> {
    pub nodes: Nodes<T>,
    uptakes: Vec<T>,
    sections: Vec<Section<T>>,
    lines: Vec<Line<T>>,
    terms: Vec<Term<T>>,
}

impl<T: Real> Default for Placer<T> {
    fn default() -> Self {
        let nodes = Nodes { v: Vec::new(), nodes: Vec::new() };
        Self { nodes, uptakes: Vec::new(), sections: Vec::new(), lines: Vec::new(), terms: Vec::new() }
    }
}

impl<T: Real> Placer<T> {
    #[inline(always)]
    fn place_v(&mut self, own: &Participants<T>, points: &Points<T>) {
        self.uptakes.clear();
        self.sections.clear();
        self.nodes.v.clear();
        for point in points.outer(own.ridge.roughness) {
            let [offset, span] = point.stretched(own.ridge.reach);
            let v = (own.ridge.mode + offset).within(MAX_V);
            self.nodes.v.push(v);
            self.sections.push(Section::new(own, [v, span], &mut self.uptakes));
        }
        for _ in 0..SECTION_STEPS {
            for section in &mut self.sections {
                section.step(own.population);
            }
        }
    }

    #[inline(always)]
    fn place_c(&mut self, population: &Population<T>, points: &Points<T>) {
        self.lines.clear();
        let u_with_c = population.root[U][C] * population.inverse_diagonal[C];
        for section in &self.sections {
            let cut = points.cut(section.clearance);
            let log_weight = (section.span * section.c_sd * cut.scale).ln();
            for point in &points.middle {
                let (z, own_weight) = cut.place(point);
                let c = section.c_sd * z;
                let u = section.u + (section.u_slope * (c - section.c)).within(MAX_U_STEP);
                let (caw, mean) = ((u - section.v).exp(), u_with_c.mul_add(c - section.mean[0], section.mean[1]));
                self.lines.push(Line { c, u, caw, mean, log_weight: log_weight + own_weight, expansion: [c; 5] });
            }
        }
    }

    /// A Gauss–Newton step in u alone, since the ridge bends.
    #[inline(always)]
    fn approach_u(&mut self, population: &Population<T>, points: &Points<T>) {
        for (lines, section) in self.lines.chunks_exact_mut(points.middle.len()).zip(&self.sections) {
            let [_, cross, caws] = section.information;
            for line in lines {
                let by_u = (section.score[1] - line.c * cross - line.caw * caws) * line.caw;
                let step = population.penalty.mul_add(line.mean - line.u, by_u)
                    / (caws * line.caw).mul_add(line.caw, population.penalty);
                line.u += step.within(MAX_U_STEP);
                line.caw = (line.u - section.v).exp();
            }
        }
    }

    #[inline(always)]
    fn place_u(&mut self, Participants { block, population, .. }: &Participants<T>, points: &Points<T>) {
        let (uptakes, nodes) = (self.uptakes.chunks_exact(block.cells.len()), &mut self.nodes.nodes);
        for (lines, uptakes) in self.lines.chunks_exact_mut(points.middle.len()).zip(uptakes.clone()) {
            for line in lines {
                line.expansion = expand(block, uptakes, line.c, line.caw);
            }
        }
        for line in &mut self.lines {
            line.centre(population);
        }
        nodes.clear();
        if points.inner_count == 0 {
            for line in &self.lines {
                nodes.push(line.parabola(population));
            }
            return;
        }
        let mut inner = points.inner.iter().cycle();
        for line in &self.lines {
            let (sd, zero) = ((population.variance / (line.expansion[2] + population.penalty)).sqrt(), T::zero());
            let log_weight = line.log_weight + (sd * POINT_BEND.sqrt()).ln();
            for point in inner.by_ref().take(points.inner_count) {
                let (u, log_weight) = (line.u + sd * point.z, log_weight + point.log_weight);
                nodes.push(Node { c: line.c, u, squares: zero, slope: zero, bend: T::splat(POINT_BEND), log_weight });
            }
        }
        let at_each_v = nodes.chunks_exact_mut(points.middle.len() * points.inner_count);
        for ((nodes, uptakes), v) in at_each_v.zip(uptakes).zip(&self.nodes.v) {
            for node in nodes.iter_mut() {
                node.squares = (node.u - v).exp();
            }
            for node in nodes {
                [node.squares, node.slope, ..] = expand(block, uptakes, node.c, node.squares);
            }
        }
    }

    /// Overwrites the nodes with those of `points` for `own`.
    pub fn place(&mut self, own: &Participants<T>, points: &Points<T>) -> &Nodes<T> {
        T::vectorize(
            #[inline(always)]
            || {
                self.place_v(own, points);
                self.place_c(own.population, points);
                self.approach_u(own.population, points);
                self.place_u(own, points);
            },
        );
        &self.nodes
    }

    /// The same, with one node for each line of u, however many points that has.
    pub fn place_lines(&mut self, own: &Participants<T>, points: &Points<T>) -> &Nodes<T> {
        self.place(own, points);
        let (Self { nodes, terms, .. }, population, mean) = (self, own.population, own.ridge.mean);
        if let count @ 1.. = points.inner_count {
            T::vectorize(
                #[inline(always)]
                || match population.truncation {
                    Truncation::Joint => merge_points::<T, false>(population, mean, count, nodes, terms),
                    Truncation::Conditional => merge_points::<T, true>(population, mean, count, nodes, terms),
                },
            );
        }
        nodes
    }
}
