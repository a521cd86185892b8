//! Places quadrature nodes on each participant's posterior.
//!
//! That posterior is a curved ridge along v. Gauss–Newton finds its centre, then follows it to each
//! node of v, then to each node of c. The number of steps is fixed, so that the nodes are a
//! function of the population alone.
//!
//! So no step is checked or retried, and limits keep each one safe instead. A constant that is marked
//! empirical has a reason to exist, but its size is not derived.

use simnuts_lanes::{Real, normal_cdf};

use super::{
    C, U, V,
    population::Population,
    rule::{CUTS, CUTS_PER_UNIT, Points, in_lanes},
};
use crate::feno::{Block, curve};

/// A value of (c, u) at some v. Around it, the residual sum of squares is `squares` + (u − `u`)² / `width`.
/// A width of 0 marks a plain point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Node<T> {
    pub c: T,
    pub u: T,
    pub width: T,
    pub squares: T,
    pub log_weight: T,
}

/// One block's nodes: the same number at each value of v.
#[derive(Clone, Debug)]
pub(super) struct Nodes<T> {
    pub v: Vec<T>,
    pub nodes: Vec<Node<T>>,
    /// About the log of the integral, which is taken out so that `exp` stays in range.
    pub level: T,
    /// The largest exponent at the first or the last v, relative to the level.
    pub edge: T,
    uptakes: Vec<T>,
}

impl<T: Real> Default for Nodes<T> {
    fn default() -> Self {
        Self { v: Vec::new(), nodes: Vec::new(), level: T::zero(), edge: T::zero(), uptakes: Vec::new() }
    }
}

impl<T: Real> Nodes<T> {
    /// Whether some participant's posterior reaches beyond these nodes, which are those of `points`.
    pub fn miss_a_tail(&self, points: &Points) -> bool {
        (0..T::WIDTH).any(|lane| self.edge.lane(lane) > points.max_edge)
    }

    #[inline(always)]
    pub fn by_v(&self) -> impl Iterator<Item = (T, &[Node<T>])> {
        self.v.iter().copied().zip(self.nodes.chunks_exact(self.nodes.len() / self.v.len()))
    }
}

/// A normal approximation to the ridge.
pub(super) struct Ridge<T> {
    pub centre: [T; 3],
    pub sd_v: T,
    /// How c and u change with v.
    c_slope: T,
    u_slope: T,
}

/// The search keeps c above this many ppb: positive, as the model demands, and far below what can be measured.
const LEAST_CA: f64 = 1e-3;

/// A start that needs no population: most of the output at the lowest flow is the airway's.
pub(super) fn first_centre<T: Real>(block: &Block<T>) -> [T; 3] {
    /// A Daw of 12 mL/s, which is typical.
    const TYPICAL_V: f64 = 2.5;
    /// About the share of FeNO at the highest flow that is alveolar. Empirical.
    const ALVEOLAR_SHARE: f64 = 0.4;
    let (slowest, fastest) = (block.cells[0], block.cells[block.cells.len() - 1]);
    [T::splat(TYPICAL_V), fastest.mean_log.exp() * ALVEOLAR_SHARE, slowest.mean_log - slowest.inverse_flow.ln()]
}

/// The prior's pull on θ, in the units of J'r.
#[inline(always)]
fn pull<T: Real>(population: &Population<T>, k: usize, mean: [T; 3], theta: [T; 3]) -> T {
    let row = population.penalty[k];
    row[V] * (mean[V] - theta[V]) + row[C] * (mean[C] - theta[C]) + row[U] * (mean[U] - theta[U])
}

/// The steps of [`locate`] before nodes are placed. It starts from the centre under a similar population. Empirical.
pub(super) const STEPS_BEFORE_PLACING: usize = 2;

/// Gauss–Newton, each step going to the mean of the linearised posterior after its cut at c = 0.
pub(super) fn locate<T: Real>(block: &Block<T>, population: &Population<T>, start: [T; 3], steps: usize) -> Ridge<T> {
    /// Eliminating c leaves the share 1 − ρ² of v's precision, which `f32` can round to zero or below. Empirical.
    const LEAST_PRECISION_SHARE: f64 = 1e-4;
    /// The cut removes the share λ(λ + z) of c's variance, where z is the clearance and λ its Mills ratio. That nears 1
    /// as z falls, and rounding could pass 1 and make a variance negative. Empirical.
    const MAX_LOST_VARIANCE: f64 = 0.98;
    /// v and u are logs, so a step changes Daw or the flux by a factor of e at most. Empirical.
    const MAX_STEP: f64 = 1.0;
    /// Shortens all steps but the first. Full ones can swing from side to side of a bent ridge. Empirical.
    const DAMPING: f64 = 0.8;
    T::vectorize(
        #[inline(always)]
        || {
            let (mean, penalty) = (block.predict(&population.coefficients), &population.penalty);
            let mut ridge = Ridge { centre: start, sd_v: T::zero(), c_slope: T::zero(), u_slope: T::zero() };
            for step in 0..steps {
                let theta = ridge.centre;
                let (_, score, j) = block.normal_equations([theta[C], theta[U] - theta[V], theta[V]]);
                // From (ca, log_caw, log_daw) to (v, c, u), adding the prior.
                let (uu, cu, vu) =
                    (j[1][1] + penalty[U][U], j[0][1] + penalty[C][U], j[1][2] - j[1][1] + penalty[V][U]);
                let (cc, vc) = (j[0][0] + penalty[C][C], j[0][2] - j[0][1] + penalty[V][C]);
                let vv = (j[2][2] - j[1][2] * 2.0 + j[1][1]).at_least(T::zero()) + penalty[V][V];
                let by_u = score[1] + pull(population, U, mean, theta);
                // Eliminate u, then c.
                let (c_share, v_share) = (cu / uu, vu / uu);
                let (cc, vc, vv) = (cc - c_share * cu, vc - c_share * vu, vv - v_share * vu);
                let by_c = score[0] + pull(population, C, mean, theta) - c_share * by_u;
                let by_v = score[2] - score[1] + pull(population, V, mean, theta) - v_share * by_u;
                let c_slope = -vc / cc;
                let v_variance = population.variance / (vv + c_slope * vc).at_least(vv * LEAST_PRECISION_SHARE);
                let v_step = (by_v + c_slope * by_c) * v_variance / population.variance;
                let c_sd = (population.variance / cc + c_slope * c_slope * v_variance).sqrt();

                let clearance = (theta[C] + by_c / cc + c_slope * v_step) / c_sd;
                let mills = normal_cdf(clearance).mills;
                let v_with_c = c_slope * v_variance / c_sd;
                let lost_variance = (mills * (mills + clearance)).within(MAX_LOST_VARIANCE);
                let (v_step, c_step) =
                    (v_step + v_with_c * mills, (c_sd * (clearance + mills)).at_least(T::splat(LEAST_CA)) - theta[C]);
                let u_step = by_u / uu - c_share * c_step - v_share * v_step;
                let longest = v_step.abs().at_least(u_step.abs()).at_least(T::splat(MAX_STEP));
                let length = T::splat(if step == 0 { MAX_STEP } else { DAMPING * MAX_STEP }) / longest;
                ridge = Ridge {
                    centre: [theta[V] + length * v_step, theta[C] + length * c_step, theta[U] + length * u_step],
                    sd_v: (v_variance - v_with_c * v_with_c * lost_variance).sqrt(),
                    c_slope,
                    u_slope: -v_share - c_share * c_slope,
                };
            }
            ridge
        },
    )
}

/// The posterior of c and u at one v.
struct Section<T> {
    c: T,
    u: T,
    /// The mean and sd of c before its cut.
    uncut_mean: T,
    c_sd: T,
    /// How u changes with c.
    u_slope: T,
}

/// One block at one value of v.
struct Slice<'a, T> {
    block: &'a Block<T>,
    population: &'a Population<T>,
    uptakes: &'a [T],
    mean: [T; 3],
    v: T,
}

impl<T: Real> Slice<'_, T> {
    /// A Gauss–Newton step in c and u.
    #[inline(always)]
    fn section(&self, c: T, u: T) -> Section<T> {
        /// Eliminating u leaves the share 1 − ρ² of c's precision, which `f32` can round to zero or below. Empirical.
        const LEAST_PRECISION_SHARE: f64 = 1e-5;
        /// After its cut at 0, N(m, s) has a mean near (m + √(m² + k s²)) / 2, which is much cheaper. That is right for
        /// large m, and at m = 0 if k = 8/π. This is k, rounded.
        const CUT_MEAN_FACTOR: f64 = 2.5;
        /// FeNO is linear in eᵘ, so a long step in u overshoots. Empirical.
        const MAX_U_STEP: f64 = 1.5;
        let (theta, penalty, caw) = ([self.v, c, u], &self.population.penalty, (u - self.v).exp());
        let (mut cc, mut cu, mut uu) = (penalty[C][C], penalty[C][U], penalty[U][U]);
        let (mut by_c, mut by_u) =
            (pull(self.population, C, self.mean, theta), pull(self.population, U, self.mean, theta));
        for (cell, &uptake) in self.block.cells.iter().zip(self.uptakes) {
            let (fitted, [jc, ju, _]) = curve::at_uptake(c, caw, uptake);
            let (residual, wc, wu) = (cell.mean_log - fitted, cell.count * jc, cell.count * ju);
            (cc, cu, uu) = (wc.mul_add(jc, cc), wc.mul_add(ju, cu), wu.mul_add(ju, uu));
            (by_c, by_u) = (wc.mul_add(residual, by_c), wu.mul_add(residual, by_u));
        }
        let inverse_uu = uu.recip();
        let u_slope = -cu * inverse_uu;
        let inverse_cc = (cc + u_slope * cu).at_least(cc * LEAST_PRECISION_SHARE).recip();
        let (uncut_mean, c_sd) =
            (c + (by_c + u_slope * by_u) * inverse_cc, (self.population.variance * inverse_cc).sqrt());
        let cut_mean = (uncut_mean + (uncut_mean * uncut_mean + c_sd * c_sd * CUT_MEAN_FACTOR).sqrt()) * 0.5;
        let next = cut_mean.at_least(T::splat(LEAST_CA));
        let u_step = (by_u * inverse_uu + u_slope * (next - c)).within(MAX_U_STEP);
        Section { c: next, u: u + u_step, uncut_mean, c_sd, u_slope }
    }

    /// The sum of squares R at (c, u), with −R′/2, R″/2 and R‴/2 along u.
    #[inline(always)]
    fn along_u(&self, c: T, u: T) -> [T; 4] {
        /// Large residuals can make R″ negative, so it is kept above this share of Gauss–Newton's value. Empirical.
        const LEAST_BEND_SHARE: f64 = 0.3;
        /// Where the airway adds nothing to FeNO, R is flat in u. This keeps a node's width, 1 / bend, finite.
        const LEAST_BEND: f64 = 1e-6;
        let caw = (u - self.v).exp();
        let [mut squares, mut slope, mut plain, mut bend, mut skew] = [T::zero(); 5];
        for (cell, &uptake) in self.block.cells.iter().zip(self.uptakes) {
            // log FeNO is log(A eᵘ + B), so its derivatives are w, w(1 − w) and w(1 − w)(1 − 2w).
            let (fitted, [_, w, _]) = curve::at_uptake(c, caw, uptake);
            let residual = cell.mean_log - fitted;
            let (weighted, second) = (cell.count * residual, w - w * w);
            squares = weighted.mul_add(residual, squares);
            slope = weighted.mul_add(w, slope);
            plain = (cell.count * w).mul_add(w, plain);
            bend = weighted.mul_add(second, bend);
            skew = (cell.count * second).mul_add(w.mul_add(residual * 2.0 + 3.0, -residual), skew);
        }
        [squares, slope, (plain - bend).at_least(plain * LEAST_BEND_SHARE) + LEAST_BEND, skew]
    }

    /// Adds the node, or the nodes, for u at this c.
    #[inline(always)]
    fn place_u(&self, c: T, guess: T, log_weight: T, points: &Points, nodes: &mut Vec<Node<T>>) {
        /// How far from the guess the cubic expansion of R is trusted. Empirical.
        const MAX_NEWTON_STEP: f64 = 0.5;
        /// Over that step, the cubic term may take the bend to between 0.3 and 3 times its value, so it stays positive.
        /// Empirical.
        const BEND_CHANGE: (f64, f64) = (-0.7, 2.0);
        /// The expansion can fall below zero, which R cannot. This is positive because R is then a divisor.
        const SQUARES_FLOOR: f64 = 1e-6;
        /// Where R is near zero, slope² / R is huge and would shrink the node to a point. Empirical.
        const MAX_BEND_GROWTH: f64 = 8.0;
        let [squares, slope, bend, skew] = self.along_u(c, guess);
        let penalty = self.population.penalty[U][U];
        let by_u = slope + pull(self.population, U, self.mean, [self.v, c, guess]);
        let step = (by_u / (bend + penalty)).within(MAX_NEWTON_STEP);
        // Expand again at the mode, from R(guess + s) = squares − 2 slope s + bend s² + skew s³ / 3.
        let bent = (skew * step).at_least(bend * BEND_CHANGE.0).at_most(bend * BEND_CHANGE.1);
        let squares = squares + step * (step * (bend + bent * (1.0 / 3.0)) - slope * 2.0);
        let (squares, slope) = (squares.at_least(T::splat(SQUARES_FLOOR)), slope - step * (bend + bent * 0.5));
        // A poor guess must not extrapolate to a negative sum of squares, which would be a false peak.
        // The parabola's minimum is squares − slope² / bend.
        let bend = (bend + bent).at_least((slope * slope / squares).at_most(bend * MAX_BEND_GROWTH));
        let variance = self.population.variance / (bend + penalty);
        if points.inner_count == 0 {
            // The skew moves the mean away from the mode, and this tilt does the same.
            let (slope, width) = (slope - skew * variance * 0.5, bend.recip());
            let (u, squares) = (guess + step + slope * width, squares - slope * slope * width);
            return nodes.push(Node { c, u, width, squares, log_weight: log_weight + width.ln() * 0.5 });
        }
        let (sd, log_weight) = (variance.sqrt(), log_weight + variance.ln() * 0.5);
        for _ in 0..points.inner_count {
            let point = points.inner[nodes.len() % points.inner.len()];
            let u = guess + step + sd * point.z;
            let squares = self.along_u(c, u)[0];
            nodes.push(Node { c, u, width: T::zero(), squares, log_weight: log_weight + point.log_weight });
        }
    }
}

/// Overwrites `nodes` with those for `population`, starting the search at `centre`.
pub(super) fn place<T: Real>(
    block: &Block<T>,
    population: &Population<T>,
    centre: [T; 3],
    points: &Points,
    nodes: &mut Nodes<T>,
) {
    let ridge = locate(block, population, centre, STEPS_BEFORE_PLACING);
    follow(block, population, &ridge, in_lanes(&points.outer), points, nodes);
    if nodes.miss_a_tail(points) {
        follow(block, population, &ridge, in_lanes(&points.wide), points, nodes);
    }
}

/// Overwrites `nodes` with those at the `outer` points of v, each in sds along the ridge and with its log weight.
pub(super) fn follow<T: Real>(
    block: &Block<T>,
    population: &Population<T>,
    ridge: &Ridge<T>,
    outer: impl Iterator<Item = (T, T)>,
    points: &Points,
    nodes: &mut Nodes<T>,
) {
    /// Daw stays between 6e-6 and 2e5 mL/s, far from any flow, so that eᵛ and eᵘ⁻ᵛ fit in an `f32`.
    const MAX_V: f64 = 12.0;
    /// The ridge bends, so the first guess of c follows its tangent only this far in v. Empirical.
    const MAX_V_ALONG_TANGENT: f64 = 2.0;
    /// The tangent can cross c = 0, so that guess keeps this share of the centre's c. Empirical.
    const LEAST_C_SHARE: f64 = 0.2;
    /// The most that a guess of u moves along a tangent, with v and then with c. Empirical.
    const MAX_U_WITH_V: f64 = 1.5;
    const MAX_U_WITH_C: f64 = 3.0;
    /// The widest lanes are 512 bits of `f32`.
    const MOST_LANES: usize = 16;
    nodes.v.clear();
    nodes.nodes.clear();
    T::vectorize(
        #[inline(always)]
        || {
            let (mean, log_sd_v) = (block.predict(&population.coefficients), ridge.sd_v.ln());
            for (z, outer_log_weight) in outer {
                let offset = ridge.sd_v * z;
                let v = (ridge.centre[V] + offset).within(MAX_V);
                let daw = v.exp();
                nodes.v.push(v);
                nodes.uptakes.clear();
                for cell in &block.cells {
                    nodes.uptakes.push(curve::uptake(daw, cell.inverse_flow));
                }
                let slice = Slice { block, population, uptakes: &nodes.uptakes, mean, v };
                let c = ridge.centre[C] + ridge.c_slope * offset.within(MAX_V_ALONG_TANGENT);
                let c = c.at_least(ridge.centre[C] * LEAST_C_SHARE);
                let section = slice.section(c, ridge.centre[U] + (ridge.u_slope * offset).within(MAX_U_WITH_V));
                let section = slice.section(section.c, section.u);

                // The rule for the nearest tabulated cut is exact for a normal that is shifted a little.
                let cut = -section.uncut_mean / section.c_sd;
                let (lowest, highest) = (T::splat(CUTS.0), T::splat(CUTS.1));
                let row = (cut.at_least(lowest).at_most(highest) - lowest) * CUTS_PER_UNIT + 0.5;
                let (sd, shift) = (section.c_sd * highest / cut.at_least(highest), (lowest - cut).at_least(T::zero()));
                let log_weight = sd.ln() + log_sd_v + outer_log_weight;
                let mut rows = [0; MOST_LANES];
                for lane in 0..T::WIDTH {
                    rows[lane] = row.lane(lane) as u8 as usize * points.middle_count;
                }
                for k in 0..points.middle_count {
                    let c = sd
                        * (shift
                            + T::from_fn(
                                #[inline(always)]
                                |lane| points.middle[rows[lane] + k].z,
                            ));
                    let log_weight = log_weight
                        + T::from_fn(
                            #[inline(always)]
                            |lane| points.middle[rows[lane] + k].log_weight,
                        );
                    let guess = section.u + (section.u_slope * (c - section.c)).within(MAX_U_WITH_C);
                    slice.place_u(c, guess, log_weight, points, &mut nodes.nodes);
                }
            }
            nodes.set_level(population, mean);
        },
    );
}
