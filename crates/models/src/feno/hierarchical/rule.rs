//! Quadrature rules for a normal, and for a normal cut off below.

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_lanes::Real;
use statrs::distribution::{ContinuousCDF, Normal};

/// The numbers of nodes in a participant's three nested integrals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Nodes for `log_daw`.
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

impl Point {
    /// Its weight for the normal density itself.
    pub fn share(&self) -> f64 {
        (self.log_weight - self.z * self.z / 2.0).exp()
    }
}

/// Rules are tabulated for cuts in this range. Below it a cut does not matter, and above it only the scale changes.
pub(super) const CUTS: (f64, f64) = (-5.0, 8.0);
pub(super) const CUTS_PER_UNIT: f64 = 10.0;

/// The range of the wide rule, in sds along the ridge. The likelihood levels off as `log_daw` falls,
/// so a participant who seems to have a high one keeps a long shoulder on the left.
const WIDE_SPAN: (f64, f64) = (-13.0, 6.0);

/// An end node's term may be this share of the largest, beyond what a mild skew explains. The error is then about 0.02.
const MAX_EDGE: f64 = 0.05;

/// The points of a rule.
pub(super) struct Points {
    /// In ascending order.
    pub outer: Vec<Point>,
    /// What replaces them for a participant whose posterior reaches beyond them.
    pub wide: Vec<Point>,
    /// The log of the ratio of an end node's term to the largest, above which it does.
    pub max_edge: f64,
    /// For each tabulated cut in turn, `middle_count` points, measured from the cut.
    pub middle: Arc<[Point]>,
    pub middle_count: usize,
    /// `inner_count` points for each node in turn, used cyclically.
    pub inner: Vec<Point>,
    pub inner_count: usize,
}

fn cuts() -> impl Iterator<Item = f64> {
    (0..=((CUTS.1 - CUTS.0) * CUTS_PER_UNIT) as usize).map(|index| CUTS.0 + index as f64 / CUTS_PER_UNIT)
}

/// The nodes and shares of a Gauss rule, from the recurrence of its polynomials (Golub and Welsch, 1969).
fn gauss(diagonal: &[f64], beside: impl Fn(usize) -> f64) -> Vec<(f64, f64)> {
    let entry = |j: usize, k: usize| [diagonal[j], beside(j.max(k)), 0.0][j.abs_diff(k).min(2)];
    let eigen = DMatrix::from_fn(diagonal.len(), diagonal.len(), entry).symmetric_eigen();
    eigen.eigenvalues.iter().zip(eigen.eigenvectors.row(0).iter()).map(|(&node, first)| (node, first * first)).collect()
}

fn hermite(count: usize) -> Vec<Point> {
    let rule = if count == 0 { Vec::new() } else { gauss(&vec![0.0; count], |k| (k as f64).sqrt()) };
    let ascending = rule.into_iter().sorted_by(|a, b| a.0.total_cmp(&b.0));
    ascending.map(|(z, share)| Point { z, log_weight: share.ln() + z * z / 2.0 }).collect()
}

/// Evenly spaced points over [`WIDE_SPAN`], each `shift` of the way through its own stretch.
fn even(count: usize, shift: f64) -> Vec<Point> {
    let gap = (WIDE_SPAN.1 - WIDE_SPAN.0) / count as f64;
    let log_weight = (gap / std::f64::consts::TAU.sqrt()).ln();
    (0..count).map(|k| Point { z: WIDE_SPAN.0 + gap * (k as f64 + shift), log_weight }).collect()
}

/// Each point and its log weight, the same in every lane.
pub(super) fn in_lanes<T: Real>(points: &[Point]) -> impl Iterator<Item = (T, T)> {
    points.iter().map(
        #[inline(always)]
        |point| (T::splat(point.z), T::splat(point.log_weight)),
    )
}

/// The recurrence that [`gauss`] needs, for the distribution with masses `root`² at `x`, by the Lanczos process.
///
/// Its vectors are the polynomials of Stieltjes' procedure times `root`. `condense` runs that procedure in lanes, and
/// the two differ in their rounding.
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

/// The Gauss rules of the truncated normals, each of which is first made discrete by a fine Legendre rule.
fn truncated(count: usize) -> Arc<[Point]> {
    let legendre = gauss(&[0.0; 64], |k| k as f64 / (4.0 * (k * k) as f64 - 1.0).abs().sqrt());
    let rule = |cut: f64| {
        let length = (cut.max(0.0).powi(2) + 100.0).sqrt() - cut;
        let x: DVector<f64> = DVector::from_iterator(64, legendre.iter().map(|(node, _)| (node + 1.0) / 2.0 * length));
        let root: DVector<f64> =
            DVector::from_fn(64, |k, _| (legendre[k].1 * length * (-(x[k] + cut).powi(2) / 2.0).exp()).sqrt());
        let mass = root.norm_squared() / std::f64::consts::TAU.sqrt();
        let (diagonal, beside) = lanczos(&x, &root, count);
        let point =
            move |(z, share): (f64, f64)| Point { z, log_weight: (share * mass).ln() + (z + cut).powi(2) / 2.0 };
        gauss(&diagonal, |k| beside[k]).into_iter().map(point)
    };
    cuts().flat_map(rule).collect()
}

impl Points {
    pub fn gauss(Rule { log_daw: outer, ca: middle, log_jaw: inner }: Rule) -> Self {
        static TABLES: [OnceLock<Arc<[Point]>>; 16] = [const { OnceLock::new() }; 16];
        let table = Arc::clone(TABLES[middle].get_or_init(|| truncated(middle)));
        let (wide, outer) = (even((4 * outer).min(48), 0.5), hermite(outer));
        let normal_edge = outer[0].share() / outer[outer.len() / 2].share();
        let max_edge = (MAX_EDGE + 30.0 * normal_edge).ln();
        Self { outer, wide, max_edge, middle: table, middle_count: middle, inner: hermite(inner), inner_count: inner }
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
        let middle = |cut: f64| {
            (0..MIDDLE)
                .map(move |k| stratum(cut, WIDTH, k as f64 + second, MIDDLE))
                .map(move |point| Point { z: point.z - cut, ..point })
        };
        let inner =
            |node: usize| stratum(f64::NEG_INFINITY, 1.0, shift(0.618_033_989, index * OUTER * MIDDLE + node), 1);
        Self {
            outer: (0..OUTER).rev().map(|k| stratum(f64::NEG_INFINITY, WIDTH, k as f64 + first, OUTER)).collect(),
            wide: even(3 * OUTER, first),
            max_edge: f64::INFINITY,
            middle: cuts().flat_map(middle).collect(),
            middle_count: MIDDLE,
            inner: (0..OUTER * MIDDLE).map(inner).collect(),
            inner_count: 1,
        }
    }
}
