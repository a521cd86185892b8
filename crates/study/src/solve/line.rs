//! A measure as a straight line in the log of a setting, near where it meets its target.

use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use crate::measures::Value;

/// Fisher scoring needs fewer rounds than this, unless the shares are all 0 or 1.
const ROUNDS: usize = 10;
/// Beyond this probit a share's weight would vanish.
const FURTHEST_PROBIT: f64 = 3.3;
/// A mean that does not vary at all gets this error, which keeps its weight finite.
const LEAST_ERROR: f64 = 1e-7;

/// The scale on which a measure is nearly straight.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    Probit,
    Log,
    Identity,
}

impl Link {
    pub fn of(self, value: f64) -> f64 {
        match self {
            Self::Probit => Normal::standard().inverse_cdf(value),
            Self::Log => value.max(f64::MIN_POSITIVE).ln(),
            Self::Identity => value,
        }
    }

    /// The measure at a point of this scale, and its slope there.
    pub fn back(self, height: f64) -> (f64, f64) {
        match self {
            Self::Probit => (Normal::standard().cdf(height), Normal::standard().pdf(height)),
            Self::Log => (height.exp(), height.exp()),
            Self::Identity => (height, 1.0),
        }
    }

    /// A height on this scale and its weight, for a measure that is expected at the height `near`.
    pub fn working(self, found: &Value, near: f64) -> (f64, f64) {
        if self != Self::Probit {
            let height = self.of(found.value);
            return (height, (found.mcse / self.back(height).1).max(LEAST_ERROR).powi(-2));
        }
        let near = near.clamp(-FURTHEST_PROBIT, FURTHEST_PROBIT);
        let (share, slope) = self.back(near);
        (near + (found.value - share) / slope, f64::from(found.n) * slope * slope / (share * (1.0 - share)))
    }
}

/// height + slope × (x − centre). The errors of the two are independent.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub centre: f64,
    pub height: f64,
    pub height_variance: f64,
    pub slope: f64,
    pub slope_variance: f64,
}

impl Line {
    pub fn flat(height: f64) -> Self {
        Self { centre: 0.0, height, height_variance: f64::INFINITY, slope: 0.0, slope_variance: f64::INFINITY }
    }

    /// The height at `x`, and its standard error.
    pub fn at(&self, x: f64) -> (f64, f64) {
        let distance = x - self.centre;
        (self.height + self.slope * distance, (self.height_variance + self.slope_variance * distance * distance).sqrt())
    }

    /// The line through `points`, by Fisher scoring. It may keep this one's slope.
    pub fn through(mut self, points: &[(f64, Value)], link: Link, keeps_its_slope: bool) -> Self {
        // As in R's glm, it begins at each point's own share. From a line far off them it would diverge.
        let own = |found: &Value| (found.value * f64::from(found.n) + 0.5) / (f64::from(found.n) + 1.0);
        for round in 0..ROUNDS {
            let is_first = round == 0 && link == Link::Probit;
            let near = |x: f64, found: &Value| if is_first { link.of(own(found)) } else { self.at(x).0 };
            let working: Vec<_> = points.iter().map(|(x, found)| (*x, link.working(found, near(*x, found)))).collect();
            let sum = |term: &dyn Fn(f64, f64) -> f64| {
                working.iter().map(|&(x, (y, weight))| weight * term(x, y)).sum::<f64>()
            };
            let total = sum(&|_, _| 1.0);
            let (centre, height) = (sum(&|x, _| x) / total, sum(&|_, y| y) / total);
            self = Self { centre, height, height_variance: total.recip(), ..self };
            if !keeps_its_slope && points.len() > 1 {
                let spread = sum(&|x, _| (x - centre).powi(2));
                self.slope = sum(&|x, y| (x - centre) * (y - height)) / spread;
                // Where the points are precise enough to show a bend, the slope is less sure than they are.
                let misfit = sum(&|x, y| (y - self.at(x).0).powi(2)) / (points.len() as f64 - 2.0).max(1.0);
                self.slope_variance = misfit.max(1.0) / spread;
            }
        }
        self
    }

    /// Where it meets `target`, between Fieller's limits for so many standard errors. They exist if the slope is clear.
    pub fn crossing(&self, target: f64, errors: f64) -> Option<[f64; 3]> {
        let (gap, squared) = (target - self.height, errors * errors);
        let leading = Some(self.slope * self.slope - squared * self.slope_variance).filter(|&own| own > 0.0)?;
        let reach = errors * (leading * self.height_variance + gap * gap * self.slope_variance).sqrt();
        let [low, high] = [-reach, reach].map(|own| self.centre + (self.slope * gap + own) / leading);
        Some([low, self.centre + gap / self.slope, high])
    }
}
