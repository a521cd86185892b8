//! Performance measures and their Monte Carlo errors, as in Morris, White and Crowther (2019).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use simnuts_analysis::{Estimate, RANK_DRAWS, Row};
use simnuts_store::did_you_mean;

use crate::Config;

/// What counts as a significant result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Test {
    /// The interval lies wholly above the margin or wholly below minus the margin.
    #[default]
    TwoSided,
    /// The interval lies wholly above the margin.
    Greater,
    /// The interval lies wholly below the margin.
    Less,
    /// The interval lies wholly within the margin of zero.
    Equivalence,
}

impl Test {
    /// Whether the interval lies outside the null hypothesis. A point does so where that is false.
    fn rejects(self, margin: f64, low: f64, high: f64) -> bool {
        match self {
            Self::TwoSided => low > margin || high < -margin,
            Self::Greater => low > margin,
            Self::Less => high < margin,
            Self::Equivalence => -margin < low && high < margin,
        }
    }

    /// The name in a config.
    pub fn name(self) -> &'static str {
        match self {
            Self::TwoSided => "two-sided",
            Self::Greater => "greater",
            Self::Less => "less",
            Self::Equivalence => "equivalence",
        }
    }
}

/// A study's test, with its margin and the level of its intervals.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Criterion {
    test: Test,
    margin: f64,
    level: f64,
}

impl Criterion {
    pub fn of(config: &Config) -> Self {
        Self { test: config.test, margin: config.margin, level: config.level }
    }

    /// Whether the null hypothesis is false. A truth that is meant to lie on the margin may miss it by rounding.
    fn is_false_at(self, truth: f64) -> bool {
        let is_near = |edge: &f64| (truth - edge).abs() <= 1e-12 * self.margin.abs();
        let snapped = [self.margin, -self.margin].into_iter().find(is_near).unwrap_or(truth);
        self.test.rejects(self.margin, snapped, snapped)
    }

    /// Whether a result is significant, if that can be said. A p-value answers only the usual two-sided question.
    fn is_met(self, estimate: &Estimate) -> Option<bool> {
        let Estimate { conf_low, conf_high, p_value, .. } = *estimate;
        if self.test == Test::TwoSided && self.margin == 0.0 && !p_value.is_nan() {
            // In binary, 1 − 0.95 lies just above 0.05.
            return Some(p_value < (1.0 - self.level) * (1.0 - 1e-12));
        }
        (!conf_low.is_nan() && !conf_high.is_nan()).then(|| self.test.rejects(self.margin, conf_low, conf_high))
    }
}

macro_rules! measures {
    ($($Measure:ident $name:literal $doc:literal)*) => {
        /// A measure of a method's performance.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Measure {
            $(#[doc = $doc] $Measure,)*
        }

        impl Measure {
            /// Every measure, with its name in `summary.parquet`.
            pub const ALL: &[(Self, &str)] = &[$((Self::$Measure, $name)),*];
        }
    };
}

measures! {
    Bias "bias" "The mean error."
    RelativeBias "relative_bias" "The bias over the truth."
    EmpiricalSe "empirical_se" "The sd of the errors."
    ModelSe "model_se" "The root mean square of the standard errors."
    Rmse "rmse" "The root mean square error."
    Coverage "coverage" "The share of intervals that hold the truth."
    BiasEliminatedCoverage "bias_eliminated_coverage" "The share that hold the truth plus the bias."
    CiLength "ci_length" "The mean length of the intervals."
    Power "power" "The share of significant results where the null hypothesis is false."
    PowerWithFailures "power_with_failures" "The same, with fits that did not converge counted as misses."
    Type1Error "type_1_error" "The share of significant results where the null hypothesis is true."
    Convergence "convergence" "The share of fits that converged."
    Warnings "warnings" "The share of fits at which a function warned."
    Lost "lost" "The mean number of units that a fit could not use."
    RankUniformity "rank_uniformity" "In a calibration, the p-value for uniform ranks."
}

impl Measure {
    /// Its name in `summary.parquet`.
    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|own| own.0 == self).map_or("", |own| own.1)
    }

    /// Reads `MEASURE=VALUE`.
    pub(crate) fn with_value(text: &str, example: &str) -> Result<(Self, f64), String> {
        let (name, value) = text.split_once('=').ok_or(format!("write it as MEASURE=VALUE, such as {example}"))?;
        let choices = || Self::ALL.iter().filter(|(measure, _)| *measure != Self::RankUniformity);
        let unknown = || format!("unknown measure `{name}`; {}", did_you_mean(name, choices().map(|choice| choice.1)));
        let measure = choices().find(|choice| choice.1 == name.trim()).ok_or_else(unknown)?.0;
        let number = value.trim().parse().ok().filter(|own: &f64| own.is_finite());
        Ok((measure, number.ok_or(format!("`{value}` is not a number"))?))
    }
}

/// A measure's value, its Monte Carlo standard error and the replicates counted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    pub value: f64,
    pub mcse: f64,
    pub n: u32,
    pub is_share: bool,
}

/// Welford's running mean and sum of squares.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    n: u32,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn add(&mut self, value: f64) {
        if !value.is_nan() {
            self.n += 1;
            let step = value - self.mean;
            self.mean += step / f64::from(self.n);
            self.squares += step * (value - self.mean);
        }
    }

    fn sd(&self) -> f64 {
        if self.n < 2 { f64::NAN } else { (self.squares / f64::from(self.n - 1)).sqrt() }
    }

    fn mean(&self) -> Value {
        let value = if self.n == 0 { f64::NAN } else { self.mean };
        Value { value, mcse: self.sd() / f64::from(self.n).sqrt(), n: self.n, is_share: false }
    }

    /// The square root of the mean, with its error by the delta method.
    fn root_mean(&self) -> Value {
        let mean = self.mean();
        let mcse = if mean.mcse == 0.0 { 0.0 } else { mean.mcse / (2.0 * mean.value.sqrt()) };
        Value { value: mean.value.sqrt(), mcse, ..mean }
    }
}

fn share(count: u32, n: u32) -> Value {
    let value = f64::from(count) / f64::from(n);
    Value { value, mcse: (value * (1.0 - value) / f64::from(n)).sqrt(), n, is_share: true }
}

const RANK_BINS: usize = 10;
/// Pearson's test needs about this many ranks in each bin.
const LEAST_EXPECTED: f64 = 5.0;

/// What the replicates so far say about one parameter of one method.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    attempted: u32,
    /// Fits that are `ok`, and those of them that have an estimate.
    sound: u32,
    converged: u32,
    has_estimates: bool,
    warned: u32,
    truth: Moments,
    /// The true values that lie beyond the null hypothesis, below zero and above it.
    alternatives: [u32; 2],
    error: Moments,
    squared_error: Moments,
    variance: Moments,
    /// Of the intervals that have two finite ends.
    length: Moments,
    intervals: u32,
    lost: Moments,
    covered: u32,
    tested: u32,
    rejected: u32,
    /// Intervals that have a true value to cover.
    judged: u32,
    covered_without_bias: u32,
    ranks: [u32; RANK_BINS],
    extras: BTreeMap<String, Moments>,
}

impl Tally {
    pub fn add(&mut self, row: &Row, converged: bool, criterion: Criterion) {
        let (estimate, low, high) = (&row.estimate, row.estimate.conf_low, row.estimate.conf_high);
        self.attempted += 1;
        self.sound += u32::from(converged);
        self.has_estimates |= !estimate.estimate.is_nan();
        self.truth.add(row.truth);
        self.alternatives[usize::from(row.truth > 0.0)] +=
            u32::from(row.rank.is_none() && criterion.is_false_at(row.truth));
        if !converged || estimate.estimate.is_nan() {
            return;
        }
        self.converged += 1;
        let error = estimate.estimate - row.truth;
        self.error.add(error);
        self.squared_error.add(error * error);
        self.variance.add(estimate.std_error * estimate.std_error);
        self.lost.add(estimate.lost.map_or(f64::NAN, f64::from));
        if !low.is_nan() && !high.is_nan() {
            self.intervals += 1;
            self.length.add(if (high - low).is_finite() { high - low } else { f64::NAN });
            self.judged += u32::from(!row.truth.is_nan());
            self.covered += u32::from(low <= row.truth && row.truth <= high);
        }
        if let Some(is_significant) = criterion.is_met(estimate) {
            self.tested += 1;
            self.rejected += u32::from(is_significant);
        }
        if let Some(rank) = row.rank {
            self.ranks[usize::from(rank).min(RANK_DRAWS) * RANK_BINS / (RANK_DRAWS + 1)] += 1;
        }
    }

    pub fn add_warning(&mut self) {
        self.warned += 1;
    }

    /// Whether the method works, and has never given this parameter.
    pub fn is_left_out(&self) -> bool {
        self.sound > 0 && !self.has_estimates
    }

    /// Counts an extra number of a fit that has converged.
    pub fn add_extra(&mut self, name: &str, value: f64) {
        match self.extras.get_mut(name) {
            Some(moments) => moments.add(value),
            None => self.extras.entry(name.into()).or_default().add(value),
        }
    }

    /// The mean of each extra number that it has had.
    pub fn extras(&self) -> impl Iterator<Item = (&str, Value)> {
        self.extras.iter().filter(|(_, moments)| moments.n > 0).map(|(name, moments)| (&**name, moments.mean()))
    }

    /// Starts a second pass, which is needed once the bias is known.
    pub fn begin_second_pass(&mut self) {
        self.covered_without_bias = 0;
    }

    pub fn revisit(&mut self, row: &Row, converged: bool) {
        let (centre, estimate) = (row.truth + self.error.mean, &row.estimate);
        let counts = converged && !estimate.estimate.is_nan();
        self.covered_without_bias += u32::from(counts && estimate.conf_low <= centre && centre <= estimate.conf_high);
    }

    /// The truth, or NaN if it is unknown or differs between replicates.
    pub fn truth(&self) -> f64 {
        if self.truth.squares == 0.0 { self.truth.mean().value } else { f64::NAN }
    }

    pub fn has_converged_fits(&self) -> bool {
        self.converged > 0
    }

    /// A measure, if it exists for this parameter.
    pub fn measure(&self, measure: Measure, criterion: Criterion) -> Option<Value> {
        let (truth, bias, intervals) = (self.truth(), self.error.mean(), self.intervals);
        // A marginal effect varies a little with each data set's covariates.
        let null_is_false =
            criterion.is_false_at(truth) || self.truth.n > 0 && self.alternatives.contains(&self.truth.n);
        Some(match measure {
            Measure::Bias => bias,
            Measure::RelativeBias if truth.abs() > 0.0 => {
                Value { value: bias.value / truth, mcse: bias.mcse / truth.abs(), ..bias }
            }
            Measure::EmpiricalSe => Value {
                value: self.error.sd(),
                mcse: self.error.sd() / (2.0 * (f64::from(bias.n) - 1.0)).sqrt(),
                ..bias
            },
            Measure::ModelSe => self.variance.root_mean(),
            Measure::Rmse => self.squared_error.root_mean(),
            Measure::Coverage => share(self.covered, self.judged),
            Measure::BiasEliminatedCoverage => share(self.covered_without_bias, self.judged),
            Measure::CiLength if self.length.n < intervals => {
                Value { value: f64::INFINITY, mcse: f64::NAN, n: intervals, is_share: false }
            }
            Measure::CiLength => self.length.mean(),
            Measure::Power if null_is_false => share(self.rejected, self.tested),
            Measure::PowerWithFailures if null_is_false => {
                // A parameter that is never tested has no power, not a power of zero.
                share(self.rejected, if self.tested == 0 && self.converged > 0 { 0 } else { self.attempted })
            }
            Measure::Type1Error if !null_is_false && !truth.is_nan() => share(self.rejected, self.tested),
            Measure::Convergence => share(self.converged, self.attempted),
            Measure::Warnings if self.warned > 0 => share(self.warned, self.attempted),
            Measure::Lost if self.lost.n > 0 => self.lost.mean(),
            Measure::RankUniformity => return self.rank_uniformity(),
            _ => return None,
        })
    }

    /// The same, but power and type I error are one share, under the name that suits the truth.
    pub fn measure_or_twin(&self, measure: Measure, criterion: Criterion) -> Option<Value> {
        let twin = match measure {
            Measure::Power | Measure::PowerWithFailures => Measure::Type1Error,
            Measure::Type1Error => Measure::Power,
            other => other,
        };
        self.measure(measure, criterion).or_else(|| self.measure(twin, criterion))
    }

    /// Pearson's test on the ranks in ten bins.
    fn rank_uniformity(&self) -> Option<Value> {
        let n = Some(self.ranks.iter().sum::<u32>()).filter(|&n| n > 0)?;
        let expected = f64::from(n) / RANK_BINS as f64;
        let statistic = self.ranks.iter().map(|&count| (f64::from(count) - expected).powi(2) / expected).sum();
        Some(Value {
            value: if expected < LEAST_EXPECTED {
                f64::NAN
            } else {
                ChiSquared::new((RANK_BINS - 1) as f64).ok()?.sf(statistic)
            },
            mcse: f64::NAN,
            n,
            is_share: false,
        })
    }
}
