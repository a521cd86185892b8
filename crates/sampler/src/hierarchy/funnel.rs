//! Finds funnels: coordinates, such as the log of an sd, that govern the width of many others.

use nalgebra::DVector;
use rand::RngExt;

use crate::{Random, coordinates::Whitened};

/// The length of a probe, in sds. It is short enough to measure a derivative, and long enough for single precision.
const PROBE: f64 = 0.25;
/// The probes that go into an estimate of the narrowing.
pub(super) const PROBES: usize = 8;
/// How far along a scale its neck is probed, and again at twice that. The prior's force then dwarfs the data's.
const DEPTH: f64 = 8.0;
/// A precision grows as exp(2 t) with the log of an sd, and as exp(t) with that of a variance.
const LEAST_EXPONENT: f64 = 0.4;
const SAME_EXPONENT: f64 = 0.05;
/// A pull that moves a conditional mean by less than this many sds, for each sd of its cause, is rounding or the data's.
const NEGLIGIBLE_PULL: f64 = 1e-3;
/// A coordinate that is tied to more than this many in the neck is no group effect.
const MOST_PARENTS: usize = 12;

/// Random steps of [`PROBE`] times each of `sds`.
pub(super) fn probe(sds: &DVector<f64>, rng: &mut Random) -> DVector<f64> {
    sds.map(|sd| if rng.random() { PROBE * sd } else { -PROBE * sd })
}

/// For each coordinate, the rate at which the volume of the others shrinks along it: half the gradient of the sum of
/// the log curvatures. It is Hutchinson's estimate, with a probe at each of `points`, given with their gradients.
pub(super) fn narrowing(
    density: &mut Whitened,
    points: impl ExactSizeIterator<Item = (DVector<f64>, DVector<f64>)>,
    conditional_sds: &DVector<f64>,
    rng: &mut Random,
) -> DVector<f64> {
    let (mut total, count) = (DVector::zeros(conditional_sds.len()), points.len() as f64);
    for (x, gradient) in points {
        let step = probe(conditional_sds, rng);
        let bend = 2.0 * gradient - density.gradient((&x + &step).as_slice()) - density.gradient((x - step).as_slice());
        total += bend.map(|own| if own.is_finite() { own } else { 0.0 });
    }
    total / (2.0 * PROBE * PROBE * count)
}

/// Group effects whose prior precision grows as exp(exponent × scale), and which are independent given their parents.
pub(super) struct Funnel {
    pub scale: usize,
    pub exponent: f64,
    pub effects: Vec<usize>,
    /// The coordinates that their prior means depend on.
    pub parents: Vec<usize>,
}

/// A point deep in a funnel's neck, where the gradient is the prior's alone.
pub(super) struct Neck<'a, 'b> {
    density: &'a mut Whitened<'b>,
    pub x: DVector<f64>,
    pub gradient: DVector<f64>,
}

impl<'a, 'b> Neck<'a, 'b> {
    /// From `x`, along `scale` in the direction of the sign of `towards`.
    pub fn new(density: &'a mut Whitened<'b>, x: &DVector<f64>, scale: usize, towards: f64) -> Self {
        Self::at_depth(density, x, scale, 2.0 * DEPTH.copysign(towards))
    }

    fn at_depth(density: &'a mut Whitened<'b>, x: &DVector<f64>, scale: usize, depth: f64) -> Self {
        let mut x = x.clone();
        x[scale] += depth;
        Self { gradient: density.gradient(x.as_slice()), density, x }
    }

    /// Moves each of the coordinates to its value.
    pub fn move_to(&mut self, values: impl Iterator<Item = (usize, f64)>) {
        values.for_each(|(k, value)| self.x[k] = value);
        self.gradient = self.density.gradient(self.x.as_slice());
    }

    /// How much the gradient falls when the coordinates in `moved` each grow by their sd.
    pub fn response(&mut self, moved: &[usize], sds: &DVector<f64>) -> DVector<f64> {
        let mut x = self.x.clone();
        moved.iter().for_each(|&k| x[k] += sds[k]);
        &self.gradient - self.density.gradient(x.as_slice())
    }

    /// Those of the `governed` that pull on coordinate `k`, unless they are too many.
    fn tied_to(&mut self, k: usize, governed: &[usize], sds: &DVector<f64>) -> Option<Vec<usize>> {
        // The Hessian is symmetric, so the responses to k also tell what pulls on it.
        let pulls = self.response(&[k], sds).component_mul(sds);
        let tied = governed.iter().copied().filter(|&other| other != k && is_pull(pulls[other], pulls[k]));
        Some(tied.take(MOST_PARENTS + 1).collect::<Vec<_>>()).filter(|own| pulls[k] > 0.0 && own.len() <= MOST_PARENTS)
    }

    /// Each of the `governed` that has few ties, with those. Effects tend to share their parents, so all are first
    /// tried together against the parents of one. Only those with a further tie cost a gradient of their own.
    fn ties(&mut self, governed: &[usize], sds: &DVector<f64>) -> Vec<(usize, Vec<usize>)> {
        let shared = self.tied_to(governed[governed.len() / 2], governed, sds).unwrap_or_default();
        let others: Vec<usize> = governed.iter().copied().filter(|k| !shared.contains(k)).collect();
        // No two steps are alike, so that a tie cannot pass for an effect's own response.
        let steps = DVector::from_fn(sds.len(), |k, _| sds[k] * (1.5 + (k as f64).sin()));
        let (even, uneven) = (self.response(&others, sds), self.response(&others, &steps));
        let is_free = |k: usize| even[k] > 0.0 && !is_pull(uneven[k] * sds[k] / steps[k] - even[k], even[k]);
        let with_ties = |&k: &usize| match !shared.contains(&k) && is_free(k) {
            true => Some((k, shared.clone())),
            false => Some((k, self.tied_to(k, governed, sds)?)),
        };
        governed.iter().filter_map(with_ties).collect()
    }
}

/// Whether a `response` in one coordinate matters beside its response to itself.
pub(super) fn is_pull(response: f64, own_response: f64) -> bool {
    response.abs() > NEGLIGIBLE_PULL * own_response
}

impl Funnel {
    /// Looks down `scale` from `x`.
    pub fn find(
        density: &mut Whitened,
        x: &DVector<f64>,
        sds: &DVector<f64>,
        scale: usize,
        towards: f64,
    ) -> Option<Self> {
        let halfway = Neck::at_depth(density, x, scale, DEPTH.copysign(towards)).gradient;
        let mut neck = Neck::new(density, x, scale, towards);
        let growth = |k: usize| (k, (neck.gradient[k] / halfway[k]).ln() / DEPTH);
        let mut governed: Vec<_> = (0..x.len()).filter(|&k| k != scale).map(growth).collect();
        governed.retain(|own| own.1.is_finite() && own.1 > LEAST_EXPONENT);
        governed.sort_by(|a, b| a.1.total_cmp(&b.1));
        // What the effects are tied to feels a force that grows half as fast, so the faster group counts for more.
        let groups = governed
            .chunk_by(|a, b| b.1 - a.1 < SAME_EXPONENT / 2.0)
            .map(|own| (own.len() as f64, own[own.len() / 2].1));
        let (_, exponent) = groups.max_by(|a, b| (a.0 * a.1.powi(2)).total_cmp(&(b.0 * b.1.powi(2))))?;
        governed.retain(|own| (own.1 - exponent).abs() < SAME_EXPONENT);
        governed.sort_by_key(|own| own.0);

        let governed: Vec<usize> = governed.into_iter().map(|own| own.0).collect();
        let mut candidates = neck.ties(&governed, sds);
        candidates.sort_by_key(|own| own.1.len());
        let (mut is_effect, mut is_parent) = (vec![false; x.len()], vec![false; x.len()]);
        for (k, parents) in candidates {
            if !is_parent[k] && parents.iter().all(|&parent| !is_effect[parent]) {
                is_effect[k] = true;
                parents.into_iter().for_each(|parent| is_parent[parent] = true);
            }
        }
        let places = |flags: Vec<bool>| (0..flags.len()).filter(|&k| flags[k]).collect();
        Some(Self {
            scale,
            exponent: exponent.copysign(towards),
            effects: places(is_effect),
            parents: places(is_parent),
        })
    }
}
