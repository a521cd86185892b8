//! From η to the outcome's own scale.

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::options::significant;
use simnuts_lanes::{Real, Task, dispatch};
use simnuts_store::{option, require};

use crate::{
    labels::as_number,
    regression::{Family, Kind, Regression},
};

/// An ordinal outcome with more levels gets only its mean.
const MOST_LEVELS_SHOWN: usize = 12;
/// Rows come in multiples of this, which fill any lanes.
pub(super) const PADDING: usize = 16;
/// The trapezoid rule over a normal effect is good to 1e-6 with steps of this many sds, and of this much in η.
const STEP: f64 = 0.8;
/// It reaches this many sds, and further by as much as a rare outcome's integrand is shifted.
const REACH: f64 = 5.0;
const MOST_SHIFT: f64 = 3.0;
/// Beyond this sd the outcome is all but a step in η, and finer steps would gain nothing that matters.
const LARGEST_SD: f64 = 50.0;

/// The expectations that describe an outcome: its mean, and then any others.
#[derive(Clone, Debug)]
pub(super) struct Expectations {
    family: Family,
    /// What stands before the name of each: nothing for the mean.
    pub names: Vec<String>,
    /// The number that each level of an ordinal outcome counts as.
    pub scores: Vec<f64>,
    /// The length of each interval of a baseline hazard, up to the time of interest.
    widths: Vec<f64>,
    /// What the mean is.
    pub meaning: String,
}

impl Expectations {
    /// For `cox`, the time is by default that of the middle event, to two digits.
    pub fn new(model: &Regression, time: Option<f64>) -> Result<Self> {
        let (family, name, levels) = (model.family, &model.name, &model.response.levels);
        require!(
            time.is_none() || family == Family::Cox,
            "{} is a time of survival, for the family `cox`",
            option("at")
        );
        let mut own = Self {
            family,
            names: vec![String::new()],
            scores: Vec::new(),
            widths: Vec::new(),
            meaning: format!("the mean of {name}"),
        };
        match family.kind() {
            Kind::Levels if family == Family::Ordinal => {
                let numbers: Option<Vec<f64>> = levels.iter().map(|level| as_number(level)).collect();
                own.meaning += if numbers.is_some() { "" } else { ", with its levels counted as 1, 2, 3 and so on" };
                own.scores = numbers.unwrap_or_else(|| (1..=levels.len()).map(|k| k as f64).collect());
                own.names.extend(
                    levels.iter().filter(|_| levels.len() <= MOST_LEVELS_SHOWN).map(|level| format!("share.{level}")),
                );
            }
            Kind::Levels | Kind::Successes => {
                own.meaning = levels
                    .get(1)
                    .map_or("the chance of a success".into(), |event| format!("the chance that {name} is {event}"));
            }
            Kind::Event => {
                let times = model.response.companion.iter().zip(&model.response.outcome);
                let events =
                    times.clone().filter(|own| *own.1 == 1.0).map(|own| *own.0).sorted_by(f64::total_cmp).collect_vec();
                let last = times.map(|own| *own.0).reduce(f64::max).unwrap_or(f64::INFINITY);
                let middle = || events.get(events.len() / 2).map(|&own| significant(own, 2).min(last));
                let time = time.or_else(middle).unwrap_or_default();
                require!(
                    time > 0.0 && time <= last,
                    "{} must be a time above 0, and within the follow-up of {last}",
                    option("at")
                );
                let ends = model.knots.iter().copied().take_while(|&knot| knot < time).chain([time]);
                own.widths = ends.tuple_windows().map(|(start, end)| end - start).collect();
                own.names.push("rmst".into());
                own.meaning =
                    format!("the chance of surviving to time {time}, and `rmst` the mean time survived until then");
            }
            Kind::Continuous | Kind::Count => {}
        }
        Ok(own)
    }

    /// Whether the mean of η gives them.
    pub fn are_linear(&self) -> bool {
        self.family.kind() == Kind::Continuous
    }

    /// What [`Self::add`] needs of the family's own parameters.
    pub fn constants(&self, own: &[f64]) -> Vec<f64> {
        match self.family.kind() {
            // Either of η and a log hazard can be huge where their sum is not.
            Kind::Event => {
                [own[0]].into_iter().chain(own.iter().take(self.widths.len()).map(|log| (log - own[0]).exp())).collect()
            }
            _ => own.into(),
        }
    }

    /// Adds `weight` times each expectation at η to its sum.
    #[inline(always)]
    pub fn add<T: Real>(&self, eta: T, weight: T, constants: &[f64], sums: &mut [T]) {
        match self.family.kind() {
            Kind::Continuous => sums[0] += weight * eta,
            Kind::Count => sums[0] += weight * eta.exp(),
            Kind::Levels if self.family == Family::Ordinal => {
                let mut below = T::zero();
                for (level, &score) in self.scores.iter().enumerate() {
                    let up_to =
                        if level < constants.len() { weight * logistic(-eta + constants[level]) } else { weight };
                    sums[0] += (up_to - below) * score;
                    if let Some(sum) = sums.get_mut(1 + level) {
                        *sum += up_to - below;
                    }
                    below = up_to;
                }
            }
            Kind::Levels | Kind::Successes => sums[0] += weight * logistic(eta),
            Kind::Event => {
                let (risk, mut alive) = ((eta + constants[0]).within(200.0).exp(), weight);
                for (&hazard, &width) in constants[1..].iter().zip(&self.widths) {
                    let lost = -alive * (risk * (-hazard * width)).exp_m1();
                    sums[1] += lost / (risk * hazard);
                    alive -= lost;
                }
                sums[0] += alive;
            }
        }
    }

    /// Their sums over rows with `weights`, where η is normal with the means `eta` and the `variances`.
    pub fn integrate(&self, [eta, variances, weights]: [&[f64]; 3], constants: &[f64]) -> Vec<f64> {
        if self.family.kind() == Kind::Count {
            let shifted = eta.iter().zip(variances).map(|(eta, variance)| eta + variance / 2.0).collect_vec();
            return dispatch(Integral {
                of: self,
                rows: [&shifted, variances, weights],
                constants,
                nodes: vec![(0.0, 1.0)],
            });
        }
        let largest = if self.are_linear() { 0.0 } else { variances.iter().copied().fold(0.0, f64::max).sqrt() };
        dispatch(Integral { of: self, rows: [eta, variances, weights], constants, nodes: normal_nodes(largest) })
    }
}

/// Nodes and weights for a standard normal that enters η with this `sd`.
pub(crate) fn normal_nodes(sd: f64) -> Vec<(f64, f64)> {
    let step = STEP / sd.clamp(1.0, LARGEST_SD);
    let last = if sd > 0.0 { ((REACH + sd.min(MOST_SHIFT)) / step) as i32 } else { 0 };
    let nodes = (-last..=last).map(|k| f64::from(k) * step).map(|z| (z, libm::exp(-z * z / 2.0)));
    let total: f64 = nodes.clone().map(|own| own.1).sum();
    nodes.map(|(z, weight)| (z, weight / total)).collect()
}

#[inline(always)]
fn logistic<T: Real>(x: T) -> T {
    ((-x).within(500.0).exp() + 1.0).recip()
}

struct Integral<'a> {
    of: &'a Expectations,
    rows: [&'a [f64]; 3],
    constants: &'a [f64],
    nodes: Vec<(f64, f64)>,
}

impl Task for Integral<'_> {
    type Output = Vec<f64>;

    fn run<Single: Real, T: Real>(self) -> Vec<f64> {
        T::vectorize(
            #[inline(always)]
            || {
                let ([eta, variances, weights], mut sums) = (self.rows, vec![T::zero(); self.of.names.len()]);
                for first in (0..eta.len()).step_by(T::WIDTH) {
                    let lanes = first..first + T::WIDTH;
                    let (eta, weight) = (T::load(&eta[lanes.clone()]), T::load(&weights[lanes.clone()]));
                    let sd = T::load(&variances[lanes]).sqrt();
                    for &(z, share) in &self.nodes {
                        self.of.add(eta + sd * z, weight * share, self.constants, &mut sums);
                    }
                }
                let mut totals = Vec::with_capacity(sums.len());
                for sum in sums {
                    totals.push(sum.total());
                }
                totals
            },
        )
    }
}
