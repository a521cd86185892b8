//! Quadrature rules for a normal, and for a normal cut off below.

use std::{
    f64::consts::PI,
    sync::{LazyLock, OnceLock},
};

use itertools::Itertools;
use nalgebra::{DMatrix, DVector, SMatrix, SVector};
use simnuts_lanes::Real;
use statrs::distribution::{ContinuousCDF, Normal};

/// The numbers of nodes in a participant's three nested integrals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Nodes for `log_daw`, where its posterior is nearly normal. A participant with a rougher one gets more.
    pub log_daw: usize,
    /// Nodes for `ca`, at each of those.
    pub ca: usize,
    /// Nodes for `log_jaw`, at each of those. With 0, that integral is done in closed form.
    pub log_jaw: usize,
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}x{}", self.log_daw, self.ca)?;
        if self.log_jaw > 0 { write!(f, "x{}", self.log_jaw) } else { Ok(()) }
    }
}

/// ∫ f(z) dz / √(2π) ≈ Σ exp(log_weight) f(z), for f near a multiple of the normal density.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    pub z: f64,
    pub log_weight: f64,
}

/// The nodes of v are stretched to fit the posterior this many sds from its mode.
pub(super) const REACH: f64 = 3.5;
/// The power of Daw in which the curve is nearest to linear. It is 1 for flows far above Daw, and falls as they near it.
/// It is also the rate g at which the lower tail is stretched, for each sd.
pub(super) const POWER: f64 = 0.5;
/// The map is increasing while the lower reach is less than 5.7 times the upper. This keeps it well short of that.
const MAX_REACH_RATIO: f64 = 4.0;
/// A rough posterior gets one of these multiples of the usual gaps between nodes. Five nodes become 7, 9, 14 and so on.
const REFINEMENTS: [f64; 7] = [1.0, 1.34, 1.7, 2.5, 3.5, 5.0, 7.0];

/// A point for v, under the map z ↦ a z + b (1 − exp(−g z)), which stretches the lower tail.
#[derive(Clone, Copy)]
pub(super) struct Outer<T> {
    /// Its offset and its weight, for each unit of the reach above the mode and of the excess of the reach below.
    offset: [T; 2],
    weight: [T; 2],
}

impl<T: Real> Outer<T> {
    fn new(Point { z, log_weight }: Point) -> Self {
        let g = POWER;
        let bent = |z: f64| -(-g * z).exp_m1();
        let (b, tilt) = (-1.0 / (bent(REACH) + bent(-REACH)), bent(REACH) / REACH);
        let weight = [1.0 / REACH, b * (g * (-g * z).exp() - tilt)].map(|slope| slope * log_weight.exp());
        Self { offset: [z / REACH, b * (bent(z) - tilt * z)].map(T::splat), weight: weight.map(T::splat) }
    }

    /// Its offset from the mode and its weight, given the reach below and above.
    #[inline(always)]
    pub fn stretched(&self, [below, above]: [T; 2]) -> [T; 2] {
        let above = above.at_least(below * MAX_REACH_RATIO.recip());
        let excess = (below - above).at_least(T::zero());
        [self.offset[0].mul_add(above, self.offset[1] * excess), self.weight[0].mul_add(above, self.weight[1] * excess)]
    }
}

/// (x + √(x² + `softness`)) / 2, without cancellation.
#[inline(always)]
fn soft_ramp<T: Real>(x: T, softness: f64) -> T {
    let larger = x.abs() + x.mul_add(x, T::splat(softness)).sqrt();
    x.if_below(T::zero(), T::splat(softness / 2.0) / larger, larger * 0.5)
}

/// About the mean of N(`clearance`, 1) after its cut at 0. It is right for a large clearance and at 0, and always positive.
#[inline(always)]
pub(super) fn cut_mean<T: Real>(clearance: T) -> T {
    soft_ramp(clearance, 8.0 / PI)
}

/// The points are interpolated in a ramp of the clearance. One this soft leaves errors of about 1e-4.
const SOFTNESS: f64 = 25.0;
/// Above this range of the clearance a cut does not matter, and below it only the scale changes.
const CLEARANCES: [f64; 2] = [-8.0, 5.0];
/// The rule for c is interpolated between this many clearances, since looking one up in each lane is slow.
const KNOTS: usize = 12;

/// The polynomials in [`Cut::knot`] that give a point for c and its log weight, in units of [`Cut::scale`].
pub(super) type Middle<T> = [[T; KNOTS]; 2];

/// A normal with an sd of 1, cut off at 0.
pub(super) struct Cut<T> {
    pub scale: T,
    /// The scale, mapped to −1..=1.
    knot: T,
    shift: T,
}

impl<T: Real> Cut<T> {
    /// Where a point lies, and its log weight less that of the scale.
    #[inline(always)]
    pub fn place(&self, point: &Middle<T>) -> (T, T) {
        let (mut z, mut log_weight, square) = (T::zero(), T::zero(), self.knot * self.knot);
        for k in (0..KNOTS).step_by(2).rev() {
            z = z.mul_add(square, point[0][k + 1].mul_add(self.knot, point[0][k]));
            log_weight = log_weight.mul_add(square, point[1][k + 1].mul_add(self.knot, point[1][k]));
        }
        (z.mul_add(self.scale, self.shift), log_weight)
    }
}

/// Interpolates the points that `rule` gives for a clearance, at Chebyshev's knots.
fn interpolate(rule: impl Fn(f64) -> Vec<Point>) -> Vec<Middle<f64>> {
    static FIT: LazyLock<SMatrix<f64, KNOTS, KNOTS>> = LazyLock::new(|| {
        SMatrix::<f64, KNOTS, KNOTS>::from_fn(|row, power| knot(row).powi(power as i32))
            .try_inverse()
            .expect("the knots are distinct")
    });
    fn knot(row: usize) -> f64 {
        (PI * row as f64 / (KNOTS - 1) as f64).cos()
    }
    let [least, most] = CLEARANCES.map(|end| soft_ramp(end, SOFTNESS));
    let at_knot = |row| {
        let scale = least + (most - least) * (knot(row) + 1.0) / 2.0;
        let points = rule(scale - SOFTNESS / (4.0 * scale)).into_iter();
        points.map(|point| [point.z / scale, point.log_weight - scale.ln()]).collect_vec()
    };
    let rules = (0..KNOTS).map(at_knot).collect_vec();
    let fit = |k: usize, part: usize| (*FIT * SVector::from_fn(|row, _| rules[row][k][part])).into();
    (0..rules[0].len()).map(|k| [fit(k, 0), fit(k, 1)]).collect()
}

/// The points of a rule.
pub(super) struct Points<T> {
    /// Ever finer rules for v, each with the factor by which it is finer than the first.
    outer: Vec<(f64, Vec<Outer<T>>)>,
    pub middle: Vec<Middle<T>>,
    /// `inner_count` points for each node in turn, used cyclically.
    pub inner: Vec<Point>,
    pub inner_count: usize,
}

/// The nodes and shares of a Gauss rule, from the recurrence of its polynomials (Golub and Welsch, 1969).
fn gauss(diagonal: &[f64], beside: impl Fn(usize) -> f64) -> Vec<(f64, f64)> {
    let entry = |j: usize, k: usize| [diagonal[j], beside(j.max(k)), 0.0][j.abs_diff(k).min(2)];
    let eigen = DMatrix::from_fn(diagonal.len(), diagonal.len(), entry).symmetric_eigen();
    let shares = eigen.eigenvectors.row(0).map(|first| first * first);
    eigen.eigenvalues.iter().copied().zip(shares.iter().copied()).sorted_by(|a, b| a.0.total_cmp(&b.0)).collect()
}

fn hermite(count: usize) -> Vec<Point> {
    static RULES: [OnceLock<Vec<Point>>; 16] = [const { OnceLock::new() }; 16];
    let point = |(z, share): (f64, f64)| Point { z, log_weight: share.ln() + z * z / 2.0 };
    let rule = || gauss(&vec![0.0; count], |k| (k as f64).sqrt()).into_iter().map(point).collect();
    if count == 0 { Vec::new() } else { RULES[count].get_or_init(rule).clone() }
}

/// The rule for v. Gauss–Hermite is the best with few nodes, but would spend more on the far tails. The trapezoid rule
/// brings them closer, which is what a rough integrand needs.
fn for_v(count: usize) -> Vec<Point> {
    /// The first nodes that it leaves out lie this many sds from the mode, where a normal has 2e-8 of its mass left.
    const END: f64 = 5.5;
    const MOST_HERMITE: usize = 7;
    if count <= MOST_HERMITE {
        return hermite(count);
    }
    // With fewer nodes, the gap that makes the errors of spacing and of ending equal is the shorter.
    let gaps = count as f64 + 1.0;
    let gap = (4.0 * PI / gaps).sqrt().min(2.0 * END / gaps);
    let log_weight = (gap / std::f64::consts::TAU.sqrt()).ln();
    (1..=count).map(|k| Point { z: gap * (k as f64 - gaps / 2.0), log_weight }).collect()
}

/// The recurrence that [`gauss`] needs, for the distribution with masses `root`² at `x`, by the Lanczos process.
fn lanczos(x: &DVector<f64>, root: &DVector<f64>, count: usize) -> (Vec<f64>, Vec<f64>) {
    let (mut previous, mut current) = (DVector::<f64>::zeros(x.len()), root.normalize());
    let (mut diagonal, mut beside) = (Vec::<f64>::new(), vec![0.0_f64]);
    for k in 0..count {
        let raised = x.component_mul(&current);
        diagonal.push(raised.dot(&current));
        let next = raised - diagonal[k] * &current - beside[k] * &previous;
        beside.push(next.norm());
        (previous, current) = (current, next.normalize());
    }
    (diagonal, beside)
}

/// The Gauss rule of a truncated normal, which is first made discrete by a fine Legendre rule.
fn truncated(count: usize, clearance: f64) -> Vec<Point> {
    static LEGENDRE: LazyLock<Vec<(f64, f64)>> =
        LazyLock::new(|| gauss(&[0.0; 40], |k| k as f64 / (4.0 * (k * k) as f64 - 1.0).abs().sqrt()));
    // Beyond this the density is below e⁻⁵⁰ of its peak.
    let length = (clearance.min(0.0).powi(2) + 100.0).sqrt() + clearance;
    let x = DVector::from_iterator(LEGENDRE.len(), LEGENDRE.iter().map(|(node, _)| (node + 1.0) / 2.0 * length));
    let mass_at = |k: usize| LEGENDRE[k].1 * length * (-(x[k] - clearance).powi(2) / 2.0).exp();
    let root: DVector<f64> = DVector::from_fn(x.len(), |k, _| mass_at(k).sqrt());
    let mass = root.norm_squared() / std::f64::consts::TAU.sqrt();
    let (diagonal, beside) = lanczos(&x, &root, count);
    let point = |(z, share): (f64, f64)| Point { z, log_weight: (share * mass).ln() + (z - clearance).powi(2) / 2.0 };
    gauss(&diagonal, |k| beside[k]).into_iter().map(point).collect()
}

impl<T: Real> Points<T> {
    fn new(outer: Vec<(f64, Vec<Point>)>, middle: &[Middle<f64>], inner: Vec<Point>, inner_count: usize) -> Self {
        let middle = middle.iter().map(|point| point.map(|terms| terms.map(T::splat))).collect();
        let outer = outer.into_iter().map(|(factor, points)| (factor, points.into_iter().map(Outer::new).collect()));
        Self { outer: outer.collect(), middle, inner, inner_count }
    }

    pub fn gauss(Rule { log_daw: outer, ca: middle, log_jaw: inner }: Rule) -> Self {
        static TRUNCATED: [OnceLock<Vec<Middle<f64>>>; 16] = [const { OnceLock::new() }; 16];
        let middle = TRUNCATED[middle].get_or_init(|| interpolate(|clearance| truncated(middle, clearance)));
        let refined = |factor: f64| (factor, for_v((factor * (outer + 1) as f64) as usize - 1));
        Self::new(REFINEMENTS.map(refined).into(), middle, hermite(inner), inner)
    }

    /// The `index`th of a sequence of stratified rules whose points together fill the space evenly.
    /// Gauss rules suit smooth integrands; quantiles need these.
    pub fn scattered(index: usize) -> Self {
        const OUTER: usize = 10;
        const MIDDLE: usize = 4;
        /// Wider than the posterior, which keeps the weights bounded in its tails.
        const WIDTH: f64 = 1.25;
        let shift = |irrational: f64, index: usize| (0.5 + index as f64 * irrational).fract().clamp(1e-4, 1.0 - 1e-4);
        let stratum = |cut: f64, width: f64, upper_share: f64, count: usize| {
            let mass = Normal::standard().sf(cut / width);
            let z = -Normal::standard().inverse_cdf(mass * upper_share / count as f64);
            Point { z: width * z, log_weight: (mass * width / count as f64).ln() + z * z / 2.0 }
        };
        let (first, second) = (shift(0.754_877_666, index), shift(0.569_840_291, index));
        let middle = interpolate(|clearance| {
            let points = (0..MIDDLE).map(|k| stratum(-clearance, WIDTH, k as f64 + second, MIDDLE));
            points.map(|point| Point { z: point.z + clearance, ..point }).collect()
        });
        let outer = (0..OUTER).map(|k| stratum(f64::NEG_INFINITY, WIDTH, k as f64 + first, OUTER)).collect_vec();
        let inner =
            |node: usize| stratum(f64::NEG_INFINITY, 1.0, shift(0.618_033_989, index * OUTER * MIDDLE + node), 1);
        Self::new(vec![(1.0, outer)], &middle, (0..OUTER * MIDDLE).map(inner).collect(), 1)
    }

    /// The coarsest rule for v that suits the `roughness` in every lane, or else the finest.
    #[inline(always)]
    pub fn outer(&self, roughness: T) -> &[Outer<T>] {
        let factor = (0..T::WIDTH).map(|lane| roughness.lane(lane)).fold(0.0, f64::max);
        &self.outer.iter().find_or_last(|rule| rule.0 >= factor).expect("there is a rule").1
    }

    /// The normal with this clearance, as [`Points::middle`] needs it.
    #[inline(always)]
    pub fn cut(&self, clearance: T) -> Cut<T> {
        let [least, most] = [soft_ramp(CLEARANCES[0], SOFTNESS), soft_ramp(CLEARANCES[1], SOFTNESS)];
        let scale = soft_ramp(clearance.at_most(T::splat(CLEARANCES[1])), SOFTNESS);
        let knot = (scale.at_least(T::splat(least)) - (least + most) / 2.0) * (2.0 / (most - least));
        Cut { scale, knot, shift: (clearance - CLEARANCES[1]).at_least(T::zero()) }
    }
}
