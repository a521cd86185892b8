//! Draws in the long tail of a scale. The log of an sd that may be zero has one, and HMC would only diffuse along it.

use super::{learnt::Layer, sample::Sample};

/// The rate at which the long side stretches, for each sd and each unit of skewness, and the most for each sd.
const RATE_PER_SKEWNESS: f64 = 1.5;
const LARGEST_RATE: f64 = 1.2;
/// Enough for the inverse to reach full precision.
const NEWTON_STEPS: usize = 8;

/// x = centre + (u + (exp(rate × u) − 1) / rate) / 2, whose slope is 1 at the centre and never below a half.
#[derive(Clone, Debug)]
pub(super) struct Skew {
    place: usize,
    centre: f64,
    rate: f64,
}

impl Skew {
    pub fn fit(place: usize, sample: &Sample) -> Option<Self> {
        let (draws, sd) = (sample.positions.row(place), sample.sd(place));
        let centre = draws.mean();
        let skewness = draws.map(|x| ((x - centre) / sd).powi(3)).mean();
        let rate = (RATE_PER_SKEWNESS * skewness).clamp(-LARGEST_RATE, LARGEST_RATE) / sd;
        rate.is_normal().then_some(Self { place, centre, rate })
    }

    fn stretched(&self, u: f64) -> (f64, f64) {
        let growth = (self.rate * u).exp_m1();
        (self.centre + (u + growth / self.rate) / 2.0, 1.0 + growth / 2.0)
    }
}

impl Layer for Skew {
    fn tape_length(&self) -> usize {
        1
    }

    fn forward(&self, x: &mut [f64], tape: &mut Vec<f64>) -> f64 {
        let slope;
        (x[self.place], slope) = self.stretched(x[self.place]);
        tape.push(slope);
        slope.ln()
    }

    fn pull_back(&self, gradient: &mut [f64], tape: &[f64]) {
        let slope = tape[0];
        gradient[self.place] = slope * gradient[self.place] + self.rate * (slope - 0.5) / slope;
    }

    fn inverse(&self, x: &mut [f64]) {
        // The map is convex or concave, so Newton's steps close in from the side that they begin on.
        let (wanted, offset) = (x[self.place], x[self.place] - self.centre);
        let mut u = if self.rate * offset > 0.0 { (2.0 * self.rate * offset).ln_1p() / self.rate } else { offset };
        for _ in 0..NEWTON_STEPS {
            let (found, slope) = self.stretched(u);
            u -= (found - wanted) / slope;
        }
        x[self.place] = u;
    }
}
