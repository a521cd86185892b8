//! The hazard is exp(η) times a baseline that is constant within intervals of time.
//!
//! The interval in which a row ends is its stratum. Its outcome says whether that was by an event, and its companion is
//! the time that it spent there.

use simnuts_analysis::Random;
use simnuts_lanes::Real;

use super::{Distribution, Kind, Location, Rows, Stratum};
use crate::draw;

pub(super) struct Cox;

impl Distribution for Cox {
    const KIND: Kind = Kind::Event;
    const LOCATION: Location = Location::Hazards;
    const RATIO: Option<&str> = Some("hazard ratio");

    #[inline(always)]
    fn log_likelihood<T: Real>(rows: impl Rows<T>, stratum: &Stratum, own: &[f64], by_own: &mut [f64]) -> f64 {
        let earlier = || stratum.earlier_widths.iter().zip(own).map(|(width, hazard)| width * hazard);
        let (hazard, before) = (own[stratum.place], earlier().sum::<f64>());
        let log_hazard = hazard.ln();
        let [value, by_before, by_log_hazard] = rows.sum(
            #[inline(always)]
            |eta, event, time| {
                let risk = eta.exp();
                let cumulative = risk * (time * hazard + before);
                (event * (eta + log_hazard) - cumulative, [event - cumulative, -risk, event - risk * time * hazard])
            },
        );
        by_own.iter_mut().zip(&stratum.earlier_widths).for_each(|(slope, width)| *slope += by_before * width);
        by_own[stratum.place] += by_log_hazard / hazard;
        value
    }

    /// The baseline's cumulative hazard at the event.
    fn draw(eta: f64, _: f64, _: &[f64], rng: &mut Random) -> f64 {
        -libm::log(draw::uniform(rng)) / libm::exp(eta)
    }
}
