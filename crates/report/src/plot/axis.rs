//! An axis: its range, its ticks and their labels.

use std::ops::Range;

use itertools::Itertools;
use plotters::{
    coord::{
        ranged1d::{DefaultFormatting, KeyPointHint},
        types::RangedCoordf64,
    },
    prelude::Ranged,
};

use super::clipped;
use crate::tables::short;

/// One setting of a nested-loop plot.
#[derive(Clone)]
pub(crate) struct Loop {
    pub name: String,
    pub values: Vec<String>,
    /// Each scenario's place among the values.
    pub places: Vec<usize>,
}

#[derive(Clone, Default)]
pub(crate) struct Axis {
    pub(super) label: String,
    is_log: bool,
    /// Labels for the positions 0, 1, 2, …
    pub(super) categories: Vec<String>,
    /// For a share, which lies between 0 and this.
    whole: Option<f64>,
    /// Settings that change from each of those positions to the next, to draw in place of ticks.
    pub(super) loops: Vec<Loop>,
}

impl Axis {
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    pub fn log(label: impl Into<String>) -> Self {
        Self { is_log: true, ..Self::linear(label) }
    }

    /// For shares in per cent.
    pub fn percent(label: impl Into<String>) -> Self {
        Self { whole: Some(100.0), ..Self::linear(label) }
    }

    /// For shares between 0 and 1.
    pub fn share(label: impl Into<String>) -> Self {
        Self { whole: Some(1.0), ..Self::linear(label) }
    }

    pub fn nested(loops: Vec<Loop>) -> Self {
        Self { loops, ..Self::default() }
    }

    pub fn categories(label: impl Into<String>, categories: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { categories: categories.into_iter().map(Into::into).collect(), ..Self::linear(label) }
    }

    pub(super) fn position(&self, value: f64) -> f64 {
        if self.is_log { value.log10() } else { value }
    }

    pub(super) fn scale(&self, values: impl Iterator<Item = f64>) -> Scale {
        if let count @ 1.. = self.loops.first().map_or(self.categories.len(), |own| own.places.len()) {
            let ticks = (0..self.categories.len()).map(|k| k as f64).collect();
            return Scale { range: -0.5..count as f64 - 0.5, ticks };
        }
        let (low, high) = values
            .map(|value| self.position(value))
            .filter(|value| value.is_finite())
            .minmax()
            .into_option()
            .unwrap_or((0.0, 1.0));
        let pad = if high - low > 1e-9 * high.abs() { 0.05 * (high - low) } else { 0.1 * high.abs().max(0.1) };
        let (least, most) = self.whole.map_or((f64::NEG_INFINITY, f64::INFINITY), |whole| (0.0, whole));
        let range = (low - pad).max(least)..(high + pad).min(most);
        let plain = |range: Range<f64>| {
            // Long labels need more room, and the tick at zero comes with rounding error.
            let (count, tiny) = (if range.end.abs() >= 1e4 { 5_usize } else { 7 }, 1e-9 * (range.end - range.start));
            RangedCoordf64::from(range)
                .key_points(count)
                .into_iter()
                .map(|tick| if tick.abs() < tiny { 0.0 } else { tick })
                .collect_vec()
        };
        if !self.is_log {
            return Scale { ticks: plain(range.clone()), range };
        }
        let ticks = |multiples: &[f64]| {
            let decades = (range.start.floor() as i32..=range.end.ceil() as i32).cartesian_product(multiples);
            decades
                .map(|(decade, multiple)| f64::from(decade) + multiple.log10())
                .filter(|tick| range.contains(tick))
                .collect_vec()
        };
        let ticks = match range.end - range.start {
            ..0.8 => plain(10_f64.powf(range.start)..10_f64.powf(range.end)).into_iter().map(f64::log10).collect(),
            0.8..1.8 => ticks(&[1.0, 2.0, 5.0]),
            1.8..3.0 => ticks(&[1.0, 3.0]),
            decades => ticks(&[1.0]).into_iter().step_by((decades / 5.0).ceil() as usize).collect(),
        };
        Scale { range, ticks }
    }

    pub(super) fn tick_label(&self, position: f64) -> String {
        match self.categories.get(position as usize) {
            Some(category) => clipped(category, 24),
            None => short(if self.is_log { 10_f64.powf(position) } else { position }, 6),
        }
    }
}

/// A range with ticks of our choosing.
#[derive(Clone)]
pub(super) struct Scale {
    pub range: Range<f64>,
    pub ticks: Vec<f64>,
}

impl Ranged for Scale {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range.clone()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}
