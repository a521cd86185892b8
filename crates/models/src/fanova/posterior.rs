//! The posterior of the five scales, with the Gaussian terms integrated out.
//!
//! The coordinates are the four log sds and log((1 + rho) / (1 − rho)). Each curve is the line
//! through its two ends plus a deviation that is zero there. The prior then acts on the deviation
//! alone, which keeps the matrix well conditioned when a curve is all but straight. For the same reason
//! the covariates are centred inside, and the baseline is moved back to where they are zero.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_sampler::{LogDensity, Random, diagnostics::mean_and_variance, standard_normal};

use super::{
    Curves, FanovaPriors, Patient,
    system::{Factor, Layout},
    walk_scaling,
};
use crate::{design::DesignMatrix, prior::Prior};

const MOST_REMEMBERED: usize = 4096;

/// A sparse row of the design, with the outcome as one more column.
type Row = Vec<(usize, f64)>;

/// The parts of the precision matrix, each of which has a factor that depends on the scales.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Constant,
    /// The prior of a curve or of the patients' intercepts, by the place of its sd.
    Prior(usize),
    FirstReading,
    /// For readings so many steps apart: the term in (1 − rho^gap) to this power. Written in the
    /// difference of the two rows, it loses no precision when rho is near 1.
    Step(usize, i32),
}

/// The place of each unknown. Whichever of the curves and the patients are more numerous come
/// first, as the narrow part of the matrix. Times run backwards and the shortest series come first, so that the
/// two meet in a staircase.
#[derive(Clone, Copy)]
struct Places {
    times: usize,
    deviations: usize,
    patients: usize,
    ends: usize,
    covariates: usize,
    /// The outcome, then a probe for each reported Gaussian term.
    outcome: usize,
}

impl Places {
    /// The entries that give a curve's value at a time: 0 is the baseline and 1 the effect.
    fn curve(self, curve: usize, time: usize) -> impl Iterator<Item = (usize, f64)> {
        let along = time as f64 / (self.times - 1) as f64;
        self.deviation(curve, time)
            .map(|place| (place, 1.0))
            .into_iter()
            .chain([(self.ends + 2 * curve, 1.0 - along), (self.ends + 2 * curve + 1, along)])
    }

    fn deviation(self, curve: usize, time: usize) -> Option<usize> {
        (1..self.times - 1).contains(&time).then(|| self.deviations + 2 * (self.times - 2 - time) + curve)
    }

    fn are_curves_narrow(self) -> bool {
        self.deviations < self.patients
    }

    /// The shape of the matrix, for `patients` in the order of their places.
    fn layout(self, patients: &[&Patient], probes: usize) -> Layout {
        let (deviations, shared) = (2 * (self.times - 2), self.outcome + probes - self.ends);
        if !self.are_curves_narrow() {
            let reaches = patients.iter().map(|own| shared + deviations.min(2 * own.last_time())).collect_vec();
            return Layout::new(&(0..patients.len()).collect_vec(), &reaches, deviations + shared, probes);
        }
        let mut first_columns = (0..deviations).map(|row| row.saturating_sub(4)).collect_vec();
        for (before, now) in patients.iter().flat_map(|patient| patient.readings.iter().tuple_windows()) {
            for (row, column) in
                (0..2).filter_map(|curve| self.deviation(curve, before.0).zip(self.deviation(0, now.0)))
            {
                first_columns[row] = first_columns[row].min(column);
            }
        }
        let ended = |row: usize| patients.partition_point(|own| own.last_time() < self.times - 2 - row / 2);
        let reaches = (0..deviations).map(|row| shared + patients.len() - ended(row)).collect_vec();
        Layout::new(&first_columns, &reaches, patients.len() + shared, probes)
    }
}

/// Sums entries by part.
struct Builder<'a> {
    layout: &'a Layout,
    parts: BTreeMap<Part, HashMap<usize, f64>>,
}

impl Builder<'_> {
    /// Adds `weight` times the lower triangle of a b'.
    fn add(&mut self, part: Part, weight: f64, a: &[(usize, f64)], b: &[(usize, f64)]) {
        let sums = self.parts.entry(part).or_default();
        for (&(j, a), &(k, b)) in a.iter().cartesian_product(b).filter(|(a, b)| a.0 >= b.0) {
            *sums.entry(self.layout.place(j, k)).or_default() += weight * a * b;
        }
    }
}

fn difference(now: &Row, before: &Row) -> Row {
    let merged =
        now.iter().copied().chain(before.iter().map(|&(place, value)| (place, -value))).sorted_by_key(|entry| entry.0);
    merged
        .coalesce(|a, b| if a.0 == b.0 { Ok((a.0, a.1 + b.1)) } else { Err((a, b)) })
        .filter(|entry| entry.1 != 0.0)
        .collect()
}

/// The log-density of a functional ANOVA.
pub struct FanovaPosterior<'a> {
    data: &'a Curves,
    priors: [Prior; 5],
    places: Places,
    layout: Layout,
    parts: Vec<(Part, Vec<(usize, f64)>)>,
    scaling: f64,
    /// How many pairs of successive readings have each gap.
    gaps: BTreeMap<usize, f64>,
    outcome_mean: f64,
    outcome_sd: f64,
    /// What recent evaluations left among the probes, so that reporting a draw needs no second factorisation.
    probed: Mutex<HashMap<[u64; 5], DMatrix<f64>>>,
}

impl<'a> FanovaPosterior<'a> {
    /// Collects the sums of squares.
    pub fn new(data: &'a Curves, priors: &FanovaPriors) -> Self {
        let (times, patients, covariates) = (data.times.len(), data.patients.len(), data.design.width() - 1);
        let (deviations, (outcome_mean, variance)) = (2 * (times - 2), mean_and_variance(&data.values()));
        let ends = deviations + patients;
        let places = Places {
            times,
            deviations: if deviations > patients { 0 } else { patients },
            patients: if deviations > patients { deviations } else { 0 },
            ends,
            covariates: ends + 4,
            outcome: ends + 4 + covariates,
        };
        let by_length = data.patients.iter().enumerate().sorted_by_key(|own| own.1.last_time()).collect_vec();
        let layout = places.layout(&by_length.iter().map(|own| own.1).collect_vec(), covariates + 2);
        let (mut builder, mut gaps) = (Builder { layout: &layout, parts: BTreeMap::new() }, BTreeMap::new());

        for (intercept, (who, patient)) in (places.patients..).zip(by_length) {
            let centred =
                data.design.raw_row(who).zip(&data.design.means).skip(1).map(|(x, mean)| x - mean).collect_vec();
            let row = |&(time, value): &(usize, f64)| -> Row {
                let curves = (0..=usize::from(patient.is_treated)).flat_map(|curve| places.curve(curve, time));
                let own = (places.covariates..).zip(centred.iter().copied());
                curves.chain(own).chain([(intercept, 1.0), (places.outcome, value - outcome_mean)]).collect()
            };
            let rows = patient.readings.iter().map(|reading| (reading.0, row(reading))).collect_vec();
            builder.add(Part::FirstReading, 1.0, &rows[0].1, &rows[0].1);
            for ((earlier, before), (time, now)) in rows.iter().tuple_windows() {
                let (gap, change) = (time - earlier, difference(now, before));
                *gaps.entry(gap).or_default() += 1.0;
                for (power, a, b) in
                    [(0, &change, &change), (1, &change, before), (1, before, &change), (2, before, before)]
                {
                    builder.add(Part::Step(gap, power), 1.0, a, b);
                }
            }
            builder.add(Part::Prior(2), 1.0, &[(intercept, 1.0)], &[(intercept, 1.0)]);
        }
        let scaling = walk_scaling(times);
        // Narrow curves get their bends as they are eliminated, except the last, which begins at no unknown.
        let first_bend = if places.are_curves_narrow() { times - 3 } else { 0 };
        for (curve, time) in (0..2).cartesian_product(first_bend..times - 2) {
            let bend = (time..)
                .zip([1.0, -2.0, 1.0])
                .filter_map(|(time, weight)| Some((places.deviation(curve, time)?, weight)))
                .collect_vec();
            builder.add(Part::Prior(curve), scaling, &bend, &bend);
        }

        // A normal prior is one more observation.
        let mut observe = |mut row: Row, mean: f64, sd: f64| {
            row.push((places.outcome, mean));
            builder.add(Part::Constant, sd.powi(-2), &row, &row);
        };
        let DesignMatrix { means, sds, widenings, .. } = &data.design;
        for k in 1..=covariates {
            let (mean, sd) = priors.coefficients.unwrap_or((0.0, 2.5 * variance.sqrt() * widenings[k] / sds[k]));
            observe(vec![(places.covariates + k - 1, 1.0)], mean, sd);
        }
        for (sd, end) in priors.curve_ends.into_iter().cartesian_product(0..4) {
            let is_baseline = end < 2;
            let to_zero = (places.covariates..).zip(means[1..].iter().map(|mean| -mean)).filter(|_| is_baseline);
            let row = std::iter::once((ends + end, 1.0)).chain(to_zero).collect();
            observe(row, if is_baseline { -outcome_mean } else { 0.0 }, sd);
        }
        for k in 0..covariates {
            builder.add(Part::Constant, 1.0, &[(places.outcome + 1 + k, 1.0)], &[(places.covariates + k, 1.0)]);
        }
        let window = data.window.clone().flat_map(|time| places.curve(1, time)).collect_vec();
        builder.add(
            Part::Constant,
            (data.window.clone().count() as f64).recip(),
            &[(places.outcome + 1 + covariates, 1.0)],
            &window,
        );

        let parts = builder
            .parts
            .into_iter()
            .map(|(part, sums)| {
                (part, sums.into_iter().filter(|entry| entry.1 != 0.0).sorted_by_key(|entry| entry.0).collect())
            })
            .collect();
        let outcome_sd = variance.sqrt();
        Self {
            data,
            priors: priors.of_scales(outcome_sd),
            places,
            layout,
            parts,
            scaling,
            gaps,
            outcome_mean,
            outcome_sd,
            probed: Mutex::default(),
        }
    }

    /// The outcome's sd.
    pub fn outcome_sd(&self) -> f64 {
        self.outcome_sd
    }

    /// The four sds and rho.
    pub fn scales(x: &[f64]) -> [f64; 5] {
        [x[0].exp(), x[1].exp(), x[2].exp(), x[3].exp(), (x[4] / 2.0).tanh()]
    }

    /// 1 − rho^gap, and the variance of a reading given the one `gap` steps before.
    fn step(scales: &[f64; 5], gap: usize) -> (f64, f64) {
        let decay = 1.0 - scales[4].powi(gap as i32);
        (decay, scales[3] * scales[3] * decay * (2.0 - decay))
    }

    fn factor(&self, x: &[f64]) -> Option<Factor<'_>> {
        let (scales, mut entries) = (Self::scales(x), vec![0.0; self.layout.size()]);
        for (part, sums) in &self.parts {
            let weight = match *part {
                Part::Constant => 1.0,
                Part::Prior(k) => scales[k].powi(-2),
                Part::FirstReading => scales[3].powi(-2),
                Part::Step(gap, power) => {
                    let (decay, variance) = Self::step(&scales, gap);
                    decay.powi(power) / variance
                }
            };
            sums.iter().for_each(|&(place, sum)| entries[place] += weight * sum);
        }
        let bends = if self.places.are_curves_narrow() { 2 * (self.places.times - 3) } else { 0 };
        let stiffness = [0, 1].map(|curve| self.scaling * scales[curve].powi(-2));
        self.layout.factor(entries, |row| if row < bends { stiffness[row % 2] } else { 0.0 })
    }

    /// The baseline and then the effect at each time, in columns. Row 0 is their mean given the
    /// scales `x`, and `count` draws follow. The covariates' coefficients come after the curves.
    pub fn curves(&self, x: &[f64], count: usize, rng: &mut Random) -> Option<DMatrix<f64>> {
        let noise = DMatrix::from_fn(
            1 + count,
            self.places.outcome,
            |row, _| if row == 0 { 0.0 } else { standard_normal(rng) },
        );
        let (unknowns, times) = (self.factor(x)?.draws(noise), self.places.times);
        let mut curves = DMatrix::zeros(1 + count, 2 * times);
        let at_means =
            unknowns.columns_range(self.places.covariates..) * DVector::from_column_slice(&self.data.design.means[1..]);
        curves
            .columns_mut(0, times)
            .column_iter_mut()
            .for_each(|mut column| column -= at_means.add_scalar(-self.outcome_mean));
        for (index, mut column) in curves.column_iter_mut().enumerate() {
            self.places
                .curve(index / times, index % times)
                .for_each(|(place, weight)| column.axpy(weight, &unknowns.column(place), 1.0));
        }
        curves.extend(unknowns.columns_range(self.places.covariates..).column_iter());
        Some(curves)
    }

    fn key(x: &[f64]) -> [u64; 5] {
        std::array::from_fn(|k| x[k].to_bits())
    }
}

impl LogDensity for FanovaPosterior<'_> {
    fn dim(&self) -> usize {
        5
    }

    fn value(&self, x: &[f64]) -> f64 {
        let (scales, Some(factor)) = (Self::scales(x), self.factor(x)) else { return f64::NEG_INFINITY };
        let (deviations, patients) = (self.places.times as f64 - 2.0, self.data.patients.len() as f64);
        let steps: f64 = self.gaps.iter().map(|(&gap, count)| count * Self::step(&scales, gap).1.ln()).sum();
        let likelihood = -(factor.log_determinant + factor.probes[(0, 0)] + steps) / 2.0
            - deviations * (x[0] + x[1])
            - patients * (x[2] + x[3]);
        let mut probed = self.probed.lock().expect("no holder panics");
        if probed.len() >= MOST_REMEMBERED {
            probed.clear();
        }
        probed.insert(Self::key(x), factor.probes);
        likelihood
            + self.priors[4].log_density(x[4])
            + (0..4).map(|k| self.priors[k].log_density(scales[k]) + x[k]).sum::<f64>()
    }

    /// By differences: only the search for modes needs it.
    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        const STEP: f64 = 1e-4;
        let here = self.value(x);
        for (k, slope) in gradient.iter_mut().enumerate() {
            let mut moved = x.to_vec();
            moved[k] += STEP;
            *slope = (self.value(&moved) - here) / STEP;
        }
        here
    }

    fn names(&self) -> Vec<String> {
        self.data.parameter_names()
    }

    fn cost(&self) -> usize {
        100 * self.layout.size()
    }

    fn report_drawing(&self, x: &[f64], rng: &mut Random, reported: &mut Vec<f64>) {
        let remembered = self.probed.lock().expect("no holder panics").get(&Self::key(x)).cloned();
        let probes = remembered.unwrap_or_else(|| self.factor(x).expect("the density is finite at a draw").probes);
        let count = probes.nrows() - 1;
        let root = (-probes.view((1, 1), (count, count)))
            .cholesky()
            .map_or(DMatrix::from_element(count, count, f64::NAN), |factor| factor.l());
        let draw = root * DVector::from_fn(count, |_, _| standard_normal(rng)) - probes.view((1, 0), (count, 1));
        reported.extend(Self::scales(x).iter().chain(&draw));
    }
}
