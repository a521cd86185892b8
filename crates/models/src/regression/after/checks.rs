//! The fitted model beside the data: the calibration of a chance, and curves of survival.

use itertools::{Itertools, izip};
use nalgebra::DVector;
use rayon::prelude::*;
use simnuts_analysis::{Context, options::significant};
use simnuts_sampler::diagnostics::{mean_and_variance, quantile};
use simnuts_store::{Column, Frame};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::{
    regression::{Family, Regression, Values},
    variable::Variable,
};

const CALIBRATION_GROUPS: usize = 10;
/// A predictor with more values than this would give too many curves to tell apart.
const MOST_CURVES: usize = 6;
/// A curve has this many times evenly spaced, and as many among the events, which may crowd at its start.
const TIMES: usize = 100;
/// Rows whose η lie in one bin this wide count as their mean, which moves a curve by less than 2e-4.
const BIN_WIDTH: f64 = 0.1;
/// Beyond this many bins from the mean, survival is all but 0 or 1.
const MOST_BINS: f64 = 200.0;

/// Wilson's interval for a share.
fn wilson(share: f64, count: f64, z: f64) -> [f64; 2] {
    let weight = z * z / count;
    let half = (weight * (share * (1.0 - share) + weight / 4.0)).sqrt();
    [-half, half].map(|side| ((share + weight / 2.0 + side) / (1.0 + weight)).clamp(0.0, 1.0))
}

impl Regression {
    /// For a binary or binomial outcome, the share of events in groups of rows with like chances. A row's chance is its
    /// mean over the `draws`.
    pub fn calibration(&self, draws: &[Values], context: &Context) -> Option<Frame> {
        if !matches!(self.family, Family::Logistic | Family::Binomial) {
            return None;
        }
        let each = draws.iter().map(|values| self.predictor(values).map(|eta| 1.0 / (1.0 + (-eta).exp())));
        let chances = each.reduce(|sum, own| sum + own)? / draws.len() as f64;
        let rows = (0..chances.len()).sorted_by(|&a, &b| chances[a].total_cmp(&chances[b])).collect_vec();
        // The expected events, the events and the trials of each group. Rows with the same chance stay together.
        let (mut sums, mut before) = ([[0.0; 3]; CALIBRATION_GROUPS], 0);
        for same in rows.chunk_by(|&a, &b| (chances[a] - chances[b]).abs() < 1e-12) {
            let sums = &mut sums[(before + same.len() / 2) * CALIBRATION_GROUPS / rows.len()];
            for &row in same {
                let trials = self.response.companion(row);
                izip!(&mut *sums, [chances[row] * trials, self.response.outcome[row], trials])
                    .for_each(|(sum, own)| *sum += own);
            }
            before += same.len();
        }
        let (groups, z) =
            (sums.iter().filter(|own| own[2] > 0.0), Normal::standard().inverse_cdf((1.0 + context.level) / 2.0));
        let end = |side: usize| Column::floats(groups.clone().map(|own| wilson(own[1] / own[2], own[2], z)[side]));
        let frame = Frame::default()
            .noting(
                "outcome",
                self.response.levels.get(1).map_or(self.name.clone(), |event| format!("{} = {event}", self.name)),
            )
            .with("predicted", Column::floats(groups.clone().map(|own| own[0] / own[2])))
            .with("observed", Column::floats(groups.clone().map(|own| own[1] / own[2])))
            .with("conf_low", end(0))
            .with("conf_high", end(1));
        Some(frame.with("n", Column::floats(groups.map(|own| own[2]))))
    }

    /// The rows at each value of the first predictor that has few, or else all together.
    fn arms(&self) -> Vec<(String, Vec<usize>)> {
        let rows = 0..self.response.outcome.len();
        let has_few = |own: &Variable| {
            let most = if matches!(own, Variable::Number(_)) { 2 } else { MOST_CURVES };
            rows.clone().map(|row| own.value(row).to_bits()).unique().nth(most).is_none()
        };
        let Some((name, variable)) = self.design.variables.iter().find(|own| has_few(&own.1)) else {
            return vec![("all rows".into(), rows.collect())];
        };
        let sorted = rows.sorted_by(|&a, &b| variable.value(a).total_cmp(&variable.value(b))).collect_vec();
        let arms = sorted.chunk_by(|&a, &b| variable.value(a) == variable.value(b));
        let label = |row: usize| match variable {
            Variable::Number(values) => significant(values[row], 6).to_string(),
            Variable::Category { .. } => variable.label(row),
        };
        arms.map(|rows| (format!("{name} = {}", label(rows[0])), rows.into())).collect()
    }

    /// The product-limit estimate of some `rows` at each of the ascending `times`.
    fn kaplan_meier(&self, rows: &[usize], times: &[f64]) -> Vec<f64> {
        // At a tie the events come first.
        let ends = rows.iter().map(|&row| (self.response.companion[row], self.response.outcome[row]));
        let mut ends = ends.sorted_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1))).enumerate().peekable();
        let mut surviving = 1.0;
        let at = |&time: &f64| {
            while let Some((gone, (_, event))) = ends.next_if(|own| own.1.0 <= time) {
                surviving *= 1.0 - event / (rows.len() - gone) as f64;
            }
            surviving
        };
        times.iter().map(at).collect()
    }

    /// The mean chance that some `rows` survive to each of the `times`, given their η and the logs of the hazards.
    fn mean_survival(&self, rows: &[usize], eta: &DVector<f64>, log_hazards: &[f64], times: &[f64]) -> Vec<f64> {
        let centre = rows.iter().map(|&row| eta[row]).sum::<f64>() / rows.len() as f64;
        let mut bins = vec![(0.0, 0.0); 2 * MOST_BINS as usize + 1];
        for &row in rows {
            let bin = &mut bins[(((eta[row] - centre) / BIN_WIDTH).clamp(-MOST_BINS, MOST_BINS) + MOST_BINS) as usize];
            *bin = (bin.0 + 1.0, bin.1 + eta[row] - centre);
        }
        let risks =
            bins.iter().filter(|own| own.0 > 0.0).map(|(count, sum)| (count, (sum / count).exp())).collect_vec();
        let hazards = log_hazards.iter().map(|log| (log + centre).exp()).collect_vec();
        let at = |&time: &f64| {
            let ends = self.knots.iter().copied().take_while(|&knot| knot < time).chain([time]);
            let cumulative: f64 =
                izip!(ends.tuple_windows(), &hazards).map(|((start, end), own)| own * (end - start)).sum();
            risks.iter().map(|&(count, risk)| count * (-cumulative * risk).exp()).sum::<f64>() / rows.len() as f64
        };
        times.iter().map(at).collect()
    }

    /// For `cox`, each arm's curve as far as its last time, from these `draws` and from the data alone.
    pub fn survival(&self, draws: &[Values], context: &Context) -> Frame {
        let times_of = |rows: &[usize]| {
            let last = rows.iter().map(|&row| self.response.companion[row]).fold(0.0, f64::max);
            let events = rows.iter().filter(|&&row| self.response.outcome[row] == 1.0);
            let events = events.map(|&row| self.response.companion[row]).sorted_by(f64::total_cmp).collect_vec();
            let some = events.iter().copied().step_by(events.len().div_ceil(TIMES).max(1));
            (0..=TIMES).map(|k| last * (k as f64 / TIMES as f64)).merge(some).dedup().collect_vec()
        };
        let arms = self.arms().into_iter().map(|(name, rows)| (name, times_of(&rows), rows)).collect_vec();
        let of_draw = |values: &Values| {
            let eta = self.predictor(values);
            arms.iter()
                .flat_map(|(_, times, rows)| self.mean_survival(rows, &eta, &values.location, times))
                .collect_vec()
        };
        let curves: Vec<_> = draws.par_iter().map(of_draw).collect();
        let sorted = |point: usize| curves.iter().map(|own| own[point]).sorted_by(f64::total_cmp).collect_vec();
        let points = (0..curves[0].len()).map(sorted).collect_vec();
        let end =
            |side: f64| Column::floats(points.iter().map(|own| quantile(own, (1.0 + side * context.level) / 2.0)));
        Frame::default()
            .with("curve", Column::texts(arms.iter().flat_map(|(name, times, _)| times.iter().map(move |_| name))))
            .with("time", Column::floats(arms.iter().flat_map(|own| own.1.clone())))
            .with("estimate", Column::floats(points.iter().map(|own| mean_and_variance(own).0)))
            .with("conf_low", end(-1.0))
            .with("conf_high", end(1.0))
            .with(
                "kaplan_meier",
                Column::floats(arms.iter().flat_map(|(_, times, rows)| self.kaplan_meier(rows, times))),
            )
    }
}
