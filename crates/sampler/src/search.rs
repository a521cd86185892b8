//! Searches for the modes of a density that does not know them.

use crate::{
    Error, LogDensity, Random, Settings,
    density::{is_usable, usable_start},
    optimize::{Mode, climb_to_a_mode, noticeable},
    policy,
};

/// A start that is about twice as far out as the model's own.
fn wide_start(density: &dyn LogDensity, rng: &mut Random) -> Result<Vec<f64>, Error> {
    let (start, other) = (usable_start(density, rng)?, density.start(rng));
    let wide: Vec<f64> = start.iter().zip(&other).map(|(own, other)| 2.0 * own - other).collect();
    let mut gradient = other;
    Ok(if is_usable(density.log_density(&wide, &mut gradient), &gradient) { wide } else { start })
}

/// The modes with a noticeable mass that climbs reach from `starts` and, if it `goes_on`, from random ones.
pub(crate) fn modes(
    density: &dyn LogDensity,
    starts: &[Vec<f64>],
    goes_on: bool,
    settings: &Settings,
    rng: &mut Random,
) -> Result<Vec<Mode>, Error> {
    let mut peaks = Vec::new();
    for climbs in 0.. {
        settings.check_stop()?;
        let start = match starts.get(climbs) {
            Some(start) => start.clone(),
            None if !goes_on || !policy::climbs_again(climbs, peaks.len(), density.dim()) => break,
            None if policy::starts_wide(climbs) => wide_start(density, rng)?,
            None => usable_start(density, rng)?,
        };
        climb_to_a_mode(density, &start, &mut peaks);
    }
    noticeable(peaks)
}
