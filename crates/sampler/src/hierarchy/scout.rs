//! Finds out early, from one climb, whether the mode is a guide to where the mass lies.

use super::{
    funnel::{Funnel, PROBES, narrowing},
    learnt::Learnt,
};
use crate::{
    LogDensity, Random,
    coordinates::Whitened,
    optimize::{Limits, PEAK_TOLERANCE, climb_until, probe_scales},
    policy::{self, Outlook},
};

/// The climb looks around after each stage, since in a funnel's neck it would never end.
const STAGE: Limits = Limits { iterations: 30, tolerance: PEAK_TOLERANCE, reach: f64::INFINITY };
/// BFGS needs some iterations for each coordinate. A climb that needs more than that has no peak in sight.
const LEAST_STAGES: usize = 8;
const ITERATIONS_PER_COORDINATE: usize = 3;

/// Climbs from `start`, and moves it to where the climb ended.
pub(crate) fn is_mode_a_guide(density: &dyn LogDensity, start: &mut Vec<f64>, rng: &mut Random) -> bool {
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
            return false;
        } else if has_peaked {
            return true;
        }
    }
    false
}
