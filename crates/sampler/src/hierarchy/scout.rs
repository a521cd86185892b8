//! Finds out early, from a few climbs, whether the mode is a guide to where the mass lies.

use super::{
    funnel::{Funnel, PROBES, narrowing},
    learnt::Learnt,
};
use crate::{
    CHAINS, LogDensity, Random,
    coordinates::Whitened,
    optimize::{Limits, PEAK_TOLERANCE, climb_until, probe_scales},
    policy::{self, Outlook},
};

/// The climb looks around after each stage, since in a funnel's neck it would never end.
const STAGE: Limits = Limits { iterations: 30, tolerance: PEAK_TOLERANCE, reach: f64::INFINITY };
/// BFGS needs some iterations for each coordinate. A climb that needs more than that has no peak in sight.
const LEAST_STAGES: usize = 8;
const ITERATIONS_PER_COORDINATE: usize = 3;

/// Two climbs whose log-densities are this close have found one peak, or its mirror image.
const SAME_HEIGHT: f64 = 0.5;

enum End {
    Funnel,
    Peak(f64),
    Nowhere,
}

/// Climbs from each of the `starts` until two agree, and moves them to where the climbs ended.
pub(crate) fn is_mode_a_guide(density: &dyn LogDensity, starts: &mut [Vec<f64>], rng: &mut Random) -> bool {
    let mut heights: Vec<f64> = Vec::new();
    for start in starts.iter_mut().take(CHAINS) {
        match scout(density, start, rng) {
            End::Funnel => return false,
            End::Peak(height) if heights.iter().any(|other| (other - height).abs() < SAME_HEIGHT) => return true,
            End::Peak(height) => heights.push(height),
            End::Nowhere => {}
        }
    }
    policy::searches_despite_disagreement(density.dim())
}

fn scout(density: &dyn LogDensity, start: &mut Vec<f64>, rng: &mut Random) -> End {
    let (mut guess, unchanged) = (probe_scales(density, start), Learnt::default());
    let mut probed = Whitened::new(density, &unchanged);
    for _ in 0..LEAST_STAGES + ITERATIONS_PER_COORDINATE * density.dim() / STAGE.iterations {
        let (reached, has_peaked) = climb_until(density, &guess, STAGE);
        guess = reached.normal;
        *start = guess.centre.as_slice().into();
        let (x, sds) = (&guess.centre, probe_scales(density, start).root.diagonal());
        let here = std::iter::repeat_n((x.clone(), probed.gradient(start)), PROBES);
        let shifts = narrowing(&mut probed, here, &sds, rng).component_mul(&sds);
        let scale = shifts.iamax();
        let effects = || Funnel::find(&mut probed, x, &sds, scale, shifts[scale]).map_or(0, |own| own.effects.len());
        if policy::is_in_a_funnel(Outlook { shift: shifts[scale].abs(), has_peaked, dim: x.len() }, effects) {
            return End::Funnel;
        } else if has_peaked {
            return End::Peak(reached.log_density);
        }
    }
    End::Nowhere
}
