//! Simulated series.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random};
use simnuts_store::Frame;

use super::{Curves, FanovaPriors, MEAN_EFFECT, Patient, SCALES, check_size, walk_scaling, window};
use crate::{
    design::DesignMatrix,
    draw,
    formula::Formula,
    prior::{PriorTexts, Priors},
    trial::Enrolment,
};

/// The true curves and noise.
struct Truth {
    curves: [Vec<f64>; 2],
    sd_id: f64,
    sd_ar1: f64,
    rho: f64,
}

impl Truth {
    /// The first `length` readings of a patient whose covariates add `shift`.
    fn patient(&self, is_treated: bool, shift: f64, length: usize, rng: &mut Random) -> Patient {
        Patient { is_treated, readings: self.readings(is_treated, shift, 0..length, rng) }
    }

    fn readings(
        &self,
        is_treated: bool,
        shift: f64,
        times: impl Iterator<Item = usize>,
        rng: &mut Random,
    ) -> Vec<(usize, f64)> {
        let (level, mut before) = (shift + self.sd_id * draw::normal(rng), None);
        let reading = |time: usize| {
            let (kept, error) =
                before.map_or((0.0, 0.0), |(earlier, error)| (libm::pow(self.rho, (time - earlier) as f64), error));
            let error = kept * error + (1.0 - kept * kept).sqrt() * draw::normal(rng);
            before = Some((time, error));
            (time, self.curves[0][time] + f64::from(is_treated) * self.curves[1][time] + level + self.sd_ar1 * error)
        };
        times.map(reading).collect()
    }

    fn mean_effect(&self, curves: &Curves) -> f64 {
        let within = &self.curves[1][curves.window.clone()];
        within.iter().sum::<f64>() / within.len() as f64
    }
}

/// The readings of new patients like those of `data`, given the scales and a row of
/// [`FanovaPosterior::curves`](super::FanovaPosterior::curves).
pub fn replicate(data: &Curves, [_, _, sd_id, sd_ar1, rho]: [f64; 5], terms: &[f64], rng: &mut Random) -> Vec<f64> {
    let count = data.times.len();
    let truth = Truth { curves: [terms[..count].into(), terms[count..2 * count].into()], sd_id, sd_ar1, rho };
    let series = data.patients.iter().enumerate().flat_map(|(who, patient)| {
        let shift = data.design.raw_row(who).skip(1).zip(&terms[2 * count..]).map(|(x, slope)| x * slope).sum();
        truth.readings(patient.is_treated, shift, patient.readings.iter().map(|reading| reading.0), rng)
    });
    series.map(|reading| reading.1).collect()
}

fn times(count: usize) -> Vec<f64> {
    (0..count).map(|time| time as f64).collect()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Shape {
    Constant,
    /// From nothing at the start to the full effect at the end.
    Rising,
    /// Half a sine wave, with the full effect in the middle.
    Peak,
}

/// A two-arm trial whose outcome is a curve, read at times 0, 1, 2, …
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CurvesTrial {
    #[serde(flatten)]
    enrolment: Enrolment,
    times: usize,
    effect: f64,
    effect_shape: Shape,
    /// The first and last time of the estimand. All by default.
    window: Option<[f64; 2]>,
    /// A reading's sd within an arm and stratum.
    sd: f64,
    /// Between a patient's first reading and one long after: the share of the variance that is the patient's own.
    baseline_correlation: f64,
    rho: f64,
}

impl Default for CurvesTrial {
    fn default() -> Self {
        let enrolment = Enrolment::default();
        Self {
            enrolment,
            times: 20,
            effect: 0.0,
            effect_shape: Shape::Constant,
            window: None,
            sd: 1.0,
            baseline_correlation: 0.3,
            rho: 0.6,
        }
    }
}

impl CurvesTrial {
    fn window(&self) -> Result<std::ops::RangeInclusive<usize>> {
        window(&times(self.times), self.window.unwrap_or([0.0, f64::INFINITY]))
    }
}

impl Generator for CurvesTrial {
    type Data = Curves;

    fn check(&self) -> Result<()> {
        ensure!(self.sd > 0.0 && self.rho.abs() < 1.0, "`sd` must be positive, and `rho` between -1 and 1");
        ensure!((0.0..1.0).contains(&self.baseline_correlation), "`baseline_correlation` must be from 0 to below 1");
        self.enrolment.check()?;
        check_size(self.times, self.enrolment.participants)?;
        self.window().map(drop)
    }

    fn parameters(&self) -> Vec<String> {
        vec![MEAN_EFFECT.into()]
    }

    fn generate(&self, rng: &mut Random) -> (Curves, Vec<f64>) {
        let along = || (0..self.times).map(|time| time as f64 / (self.times - 1) as f64);
        let shape = |along: f64| match self.effect_shape {
            Shape::Constant => 1.0,
            Shape::Rising => along,
            Shape::Peak => libm::sin(std::f64::consts::PI * along),
        };
        let truth = Truth {
            // The baseline rises by one sd and levels off.
            curves: [
                along().map(|along| -self.sd * libm::expm1(-4.0 * along)).collect(),
                along().map(|along| self.effect * shape(along)).collect(),
            ],
            sd_id: self.sd * self.baseline_correlation.sqrt(),
            sd_ar1: self.sd * (1.0 - self.baseline_correlation).sqrt(),
            rho: self.rho,
        };
        let seats = self.enrolment.seats().collect_vec();
        let patients = seats.iter().map(|seat| {
            let (drops_out, when) = (draw::uniform(rng) < self.enrolment.dropout, draw::uniform(rng));
            let length = if drops_out { 1 + (when * (self.times - 1) as f64) as usize } else { self.times };
            truth.patient(seat.is_treated, seat.shift, length, rng)
        });
        let design = match self.enrolment.strata {
            1 => DesignMatrix::intercept_only(seats.len()),
            _ => DesignMatrix::new(
                &Formula::additive(&["stratum".into()]),
                vec![self.enrolment.stratum(&seats)],
                seats.len(),
            ),
        };
        let checked = "`check` allows only valid settings";
        let curves = Curves {
            times: times(self.times),
            patients: patients.collect(),
            design: design.expect(checked),
            window: self.window().expect(checked),
        };
        let mean_effect = truth.mean_effect(&curves);
        (curves, vec![mean_effect])
    }

    fn table(&self, curves: &Curves) -> Frame {
        curves.table()
    }
}

/// Calibration: every other patient is treated, and the curves and scales are drawn from the priors of the fit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CurvesCalibration {
    participants: usize,
    times: usize,
    prior: PriorTexts,
}

impl Default for CurvesCalibration {
    fn default() -> Self {
        Self { participants: 20, times: 10, prior: PriorTexts::default() }
    }
}

impl Generator for CurvesCalibration {
    type Data = (Curves, FanovaPriors);
    const DRAWS_FROM_PRIOR: bool = true;

    fn check(&self) -> Result<()> {
        let priors = FanovaPriors::parse(&self.prior.0)?;
        ensure!(
            priors.scales[..4].iter().all(Option::is_some) && priors.curve_ends.is_some(),
            "set the priors of the four sds and of `curve_ends`"
        );
        ensure!(self.participants >= 4, "`participants` must be at least 4");
        check_size(self.times, self.participants)
    }

    fn parameters(&self) -> Vec<String> {
        SCALES.into_iter().chain([MEAN_EFFECT]).map(String::from).collect()
    }

    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>) {
        let priors = FanovaPriors::parse(&self.prior.0).expect("`check` has parsed them");
        let (of_scales, last) = (priors.of_scales(f64::NAN), self.times - 1);
        let sds = [0, 1, 2, 3].map(|k| of_scales[k].draw_above(0.0, rng));
        let curves = [sds[0], sds[1]].map(|sd| {
            let (mut walk, innovation) = (vec![0.0; self.times], sd / walk_scaling(self.times).sqrt());
            (2..self.times)
                .for_each(|time| walk[time] = 2.0 * walk[time - 1] - walk[time - 2] + innovation * draw::normal(rng));
            let [start, end] = [(); 2].map(|()| priors.curve_ends.unwrap_or(f64::NAN) * draw::normal(rng));
            (0..self.times)
                .map(|time| walk[time] + start + (end - start - walk[last]) * time as f64 / last as f64)
                .collect()
        });
        let truth = Truth { curves, sd_id: sds[2], sd_ar1: sds[3], rho: libm::tanh(of_scales[4].draw(rng) / 2.0) };
        let curves = Curves {
            times: times(self.times),
            patients: (0..self.participants).map(|who| truth.patient(who % 2 == 1, 0.0, self.times, rng)).collect(),
            design: DesignMatrix::intercept_only(self.participants).expect("there are enough patients"),
            window: 0..=last,
        };
        let values = sds.into_iter().chain([truth.rho, truth.mean_effect(&curves)]).collect();
        ((curves, priors), values)
    }

    fn table(&self, data: &Self::Data) -> Frame {
        data.0.table()
    }
}
