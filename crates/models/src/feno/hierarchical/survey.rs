//! Looks across the whole population for mass that a participant's ridge misses.
//!
//! FeNO that hardly falls with flow can come from a high ca or from a high Daw. Such a participant has two modes, and a
//! linearisation at one knows nothing of the other.

use simnuts_lanes::Real;

use super::{
    Rule,
    placement::{Participants, Placer},
    rule::Points,
};

/// A rough integral along the ridge, and one across the population. A second mode is broad, so few nodes find it.
const RULES: [Rule; 2] = [Rule { log_daw: 5, ca: 2, log_jaw: 0 }, Rule { log_daw: 15, ca: 2, log_jaw: 0 }];
/// A normal has 1e-5 of its mass beyond this multiple of the reach, where the usual rules end.
const BEYOND: f64 = 1.25;
/// Less of a participant's mass than this is within the usual error of their integral.
const NOTICEABLE: f64 = 0.002;

pub(super) struct Survey<T> {
    points: [Points<T>; 2],
    placer: Placer<T>,
}

impl<T: Real> Survey<T> {
    pub fn new() -> Self {
        Self { points: RULES.map(Points::gauss), placer: Placer::default() }
    }

    /// 1 for each participant with noticeable mass beyond their ridge's reach, and otherwise 0.
    pub fn strays(&mut self, own: &Participants<T>) -> T {
        let Participants { ridge, population, .. } = *own;
        let (_, along) = self.placer.place(own, &self.points[0]).shares(population, ridge.mean);
        T::vectorize(
            #[inline(always)]
            || {
                let nodes =
                    self.placer.place(&Participants { ridge: &ridge.across(population), ..*own }, &self.points[1]);
                let ((shares, across), zero) = (nodes.shares(population, ridge.mean), T::zero());
                let [low, high] = [ridge.mode - ridge.reach[0] * BEYOND, ridge.mode + ridge.reach[1] * BEYOND];
                let mut missed = zero;
                for (index, &share) in shares.iter().enumerate() {
                    let v = nodes.v[index / RULES[1].ca];
                    missed += v.if_below(low, share, high.if_below(v, share, zero));
                }
                (missed * (across - along).exp()).if_below(T::splat(NOTICEABLE), zero, T::one())
            },
        )
    }
}
