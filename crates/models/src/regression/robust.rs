//! Where to look for the modes of a Student-t regression.
//!
//! A row far out in x can be fitted or ignored, and each choice is a mode. A climb from least squares
//! finds only the one that fits them all. So the rows of high leverage are set aside, as in BACON
//! (Billor, Hadi and Velleman, 2000), and the rest are fitted robustly. Those that disagree with
//! that fit are then forced back in, in each combination.
//!
//! A cluster of wrong outcomes can hold that fit too, so least trimmed squares gives a further start.
//!
//! Ignoring a row need not be a peak. It can be a broad shoulder beside the spike that fits the row.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{Cholesky, DMatrix, DVector, Dyn};
use rand::{RngExt, SeedableRng};
use simnuts_analysis::Random;
use simnuts_store::bad_input;

use super::{Regression, priors::Resolved};
use crate::prior::Prior;

/// The median absolute deviation times this is the sd of a normal distribution.
const MAD_TO_SD: f64 = 1.4826;
/// Extreme values may make a column's sd this many times its robust sd before its prior stops tightening.
const MOST_INFLATED_SD: f64 = 10.0;
/// A value this many robust sds from its column's median is set aside at once, since such values can mask each other.
const FAR_OUT: f64 = 4.0;
/// So is a row with this many times the mean leverage, or with [`HIGH_LEVERAGE`].
const LEVERAGE_MULTIPLE: f64 = 3.0;
/// Rows with less leverage than this between them cannot pull the fit into another mode.
const HIGH_LEVERAGE: f64 = 0.3;
/// A row with this much leverage on the fit of the others makes a spike several times narrower than they do.
const EXTREME_LEVERAGE: f64 = 8.0;
/// The weight of a row that is set aside. It still settles a coefficient that no other row informs.
const ASIDE: f64 = 1e-6;
/// A residual of this many scales disagrees with a fit. It is also the tuning constant of Cauchy's weights.
const DISAGREEMENT: f64 = 2.4;
/// Rounds of each iteration. A start need only lie in its mode's basin.
const ROUNDS: usize = 5;
/// Every combination of this many disagreeing rows is tried, and as many again one at a time.
const COMBINED: usize = 4;
/// Exact fits to random rows that are tried. With 8 coefficients and 30% of the rows wrong, 17 of them are clean.
const ELEMENTAL_FITS: usize = 300;
/// With more coefficients than this, hardly one of them would be clean if it mattered.
const MOST_ELEMENTAL_COEFFICIENTS: usize = 20;
/// They are judged on about this many rows.
const JUDGING_ROWS: usize = 300;
/// Concentration has ended when a step leaves more than this share of the misfit.
const STALLED: f64 = 0.9;
/// A residual below this, in sds of the outcome, is a tie.
const TIE: f64 = 1e-9;

/// A start, for the standardised outcome.
pub(super) struct Line {
    pub coefficients: DVector<f64>,
    pub sigma: f64,
    pub nu: f64,
    /// If it ignores a row of extreme leverage, the X'W X of the rows that it fits.
    pub shoulder: Option<DMatrix<f64>>,
}

fn order_statistic(mut values: Vec<f64>, rank: usize) -> f64 {
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// The median, and the sd that the median absolute deviation implies.
fn robust_moments(values: &[f64]) -> (f64, f64) {
    let median = order_statistic(values.into(), values.len() / 2);
    let deviations = values.iter().map(|value| (value - median).abs()).collect();
    (median, MAD_TO_SD * order_statistic(deviations, values.len() / 2))
}

/// The factor on the default prior of a standardised column. One gross error in x could otherwise raise its sd,
/// and so tighten the prior "for one sd", until that ruled out the slope of all the other rows.
pub(super) fn prior_widening(column: &[f64]) -> f64 {
    let (_, sd) = robust_moments(column);
    if sd > TIE { (MOST_INFLATED_SD * sd).recip().max(1.0) } else { 1.0 }
}

struct Problem<'a> {
    x: &'a DMatrix<f64>,
    y: DVector<f64>,
}

impl Problem<'_> {
    /// The size of the subset in least trimmed squares: half of the rows that no fit can pass through at will.
    fn majority(&self) -> usize {
        (self.x.nrows() + self.x.ncols() + 1).div_ceil(2).min(self.x.nrows())
    }

    /// W X, transposed, and the factor of X'W X.
    fn weighted(&self, weights: &DVector<f64>) -> Option<(DMatrix<f64>, Cholesky<f64, Dyn>)> {
        let mut weighted = self.x.transpose();
        weighted.column_iter_mut().zip(weights).for_each(|(mut row, &weight)| row *= weight);
        let mut gram = &weighted * self.x;
        gram.set_diagonal(&gram.diagonal().add_scalar(1e-13 * gram.trace()));
        Some((weighted, gram.cholesky()?))
    }

    fn least_squares(&self, weights: &DVector<f64>) -> Option<DVector<f64>> {
        let (weighted, gram) = self.weighted(weights)?;
        Some(gram.solve(&(weighted * &self.y)))
    }

    /// Each row's x'(X'W X)⁻¹x.
    fn leverages(&self, weights: &DVector<f64>) -> Option<DVector<f64>> {
        Some((self.x * self.weighted(weights)?.1.inverse()).component_mul(self.x).column_sum())
    }

    /// The absolute residuals, and the largest among the majority that fits best.
    fn misfit(&self, coefficients: &DVector<f64>) -> (DVector<f64>, f64) {
        let residuals = (&self.y - self.x * coefficients).abs();
        let limit = order_statistic(residuals.as_slice().into(), self.majority() - 1);
        (residuals, limit)
    }

    /// A weight of 1 for each ordinary row and of [`ASIDE`] for the others, and the leverages under those weights.
    fn core(&self) -> Option<(DVector<f64>, DVector<f64>)> {
        let mut weights = DVector::from_element(self.x.nrows(), 1.0);
        for column in self.x.as_slice().chunks(self.x.nrows()) {
            let (median, sd) = robust_moments(column);
            column
                .iter()
                .positions(|x| sd > TIE && (x - median).abs() > FAR_OUT * sd)
                .for_each(|row| weights[row] = ASIDE);
        }
        let limit = (LEVERAGE_MULTIPLE * self.x.ncols() as f64 / self.x.nrows() as f64).min(HIGH_LEVERAGE);
        // Twice, since the worst rows hide the next.
        for _ in 0..2 {
            self.leverages(&weights)?
                .iter()
                .positions(|&leverage| leverage > limit)
                .for_each(|row| weights[row] = ASIDE);
        }
        self.leverages(&weights).map(|leverages| (weights, leverages))
    }

    /// Iteratively reweighted least squares from `weights`. The `forced` rows keep their full weight, and any other
    /// row that could pull the fit by itself stays aside.
    fn robust(
        &self,
        leverages: &DVector<f64>,
        mut weights: DVector<f64>,
        forced: &[usize],
    ) -> Option<(Line, DVector<f64>)> {
        let mut fit = None;
        for _ in 0..ROUNDS {
            forced.iter().for_each(|&row| weights[row] = 1.0);
            let coefficients = self.least_squares(&weights)?;
            let (residuals, limit) = self.misfit(&coefficients);
            let sigma = (MAD_TO_SD * limit).max(TIE);
            weights = leverages.zip_map(&residuals, |leverage, residual| {
                (if leverage > 1.0 { ASIDE } else { 1.0 }) / (1.0 + (residual / (DISAGREEMENT * sigma)).powi(2))
            });
            fit = Some((coefficients, sigma));
        }
        forced.iter().for_each(|&row| weights[row] = 1.0);
        let ignores_extreme =
            leverages.iter().zip(&weights).any(|(&leverage, &weight)| leverage > EXTREME_LEVERAGE && weight < 1.0);
        let shoulder = if ignores_extreme { Some(self.weighted(&weights)?.0 * self.x) } else { None };
        fit.map(|(coefficients, sigma)| (Line { coefficients, sigma, nu: 3.0, shoulder }, weights))
    }

    /// The best of many exact fits to random rows, by least median of squares (Rousseeuw, 1984).
    fn elemental(&self) -> Option<DVector<f64>> {
        let (rows, columns) = self.x.shape();
        let judges = (0..rows).step_by(rows.div_ceil(JUDGING_ROWS)).collect_vec();
        let sample = Problem { x: &self.x.select_rows(&judges), y: self.y.select_rows(&judges) };
        let mut rng = Random::seed_from_u64(0);
        let fits = (0..if columns > MOST_ELEMENTAL_COEFFICIENTS { 0 } else { ELEMENTAL_FITS }).filter_map(|_| {
            let chosen = (0..columns).map(|_| rng.random_range(0..rows)).collect_vec();
            let coefficients = self.x.select_rows(&chosen).lu().solve(&self.y.select_rows(&chosen))?;
            Some((sample.misfit(&coefficients).1, coefficients))
        });
        fits.filter(|fit| fit.0.is_finite()).min_by(|a, b| a.0.total_cmp(&b.0)).map(|fit| fit.1)
    }

    /// Concentration steps towards least trimmed squares (Rousseeuw and Van Driessen, 2006). It gives the last misfit.
    fn concentrate(&self, coefficients: &DVector<f64>) -> Option<(DVector<f64>, f64)> {
        let (mut residuals, mut limit) = self.misfit(coefficients);
        let mut before = f64::INFINITY;
        while limit >= TIE && limit < STALLED * std::mem::replace(&mut before, limit) {
            (residuals, limit) =
                self.misfit(&self.least_squares(&residuals.map(|residual| f64::from(residual <= limit)))?);
        }
        limit.is_finite().then_some((residuals, limit))
    }

    /// The sets of rows that could each pull the robust `line` into another mode.
    fn rivals(&self, line: &Line, core: &DVector<f64>, leverages: &DVector<f64>) -> Vec<Vec<usize>> {
        let (residuals, _) = self.misfit(&line.coefficients);
        let disagrees = |row: usize| core[row] < 1.0 && residuals[row] > DISAGREEMENT * line.sigma;
        let disagreeing = (0..self.x.nrows()).filter(|&row| disagrees(row) || leverages[row] > EXTREME_LEVERAGE);
        let all = disagreeing.sorted_by(|&a, &b| residuals[b].total_cmp(&residuals[a])).collect_vec();
        let alone = all.iter().copied().filter(|&row| leverages[row] > HIGH_LEVERAGE).take(2 * COMBINED).collect_vec();
        let (worst, others) = alone.split_at(alone.len().min(COMBINED));
        let sets = worst.iter().copied().powerset().chain(others.iter().map(|&row| vec![row])).chain([all]);
        sets.filter(|set| set.iter().map(|&row| leverages[row]).sum::<f64>() > HIGH_LEVERAGE).unique().collect()
    }
}

/// Starts for the standardised `outcome` on `columns`. It refuses ties that leave the posterior improper.
pub(super) fn lines(
    model: &Regression,
    columns: &DMatrix<f64>,
    outcome: &[f64],
    priors: &Resolved,
) -> Result<Vec<Line>> {
    let problem = Problem { x: columns, y: DVector::from_column_slice(outcome) };
    let ordinary = problem.least_squares(&problem.y.map(|_| 1.0)).map(|coefficients| {
        let sigma = (problem.misfit(&coefficients).0.norm() / (outcome.len() as f64).sqrt()).max(TIE);
        Line { coefficients, sigma, nu: 20.0, shoulder: None }
    });
    let mut lines = Vec::from_iter(ordinary);
    let Some((core, leverages)) = problem.core() else { return Ok(lines) };
    let Some((line, weights)) = problem.robust(&leverages, core.clone(), &[]) else { return Ok(lines) };
    let level = DVector::from_fn(columns.ncols(), |k, _| if k == 0 { robust_moments(outcome).0 } else { 0.0 });
    let starts = [level, line.coefficients.clone()].into_iter().chain(problem.elemental());
    let trimmed = starts.filter_map(|start| problem.concentrate(&start)).min_by(|a, b| a.1.total_cmp(&b.1));
    let majority = trimmed.as_ref().map(|(residuals, limit)| residuals.map(|r| if r <= *limit { 1.0 } else { ASIDE }));
    let second = majority.and_then(|majority| problem.robust(&leverages, majority, &[])).filter(|(other, _)| {
        let gap = columns * (&other.coefficients - &line.coefficients);
        gap.norm() > other.sigma * (outcome.len() as f64).sqrt()
    });
    for (line, weights) in std::iter::once((line, weights)).chain(second) {
        let rivals = problem.rivals(&line, &core, &leverages);
        lines.push(line);
        lines.extend(rivals.iter().filter_map(|forced| Some(problem.robust(&leverages, weights.clone(), forced)?.0)));
    }

    // With k of n rows on a plane of p coefficients, the posterior of sigma near 0 goes as sigma^(nu (n − k) + p − k).
    // As nu may be near 1, a majority makes its integral infinite, unless the prior vanishes faster than any power.
    if matches!(priors.scales[0].0, Prior::LogNormal(..) | Prior::PrecisionGamma(..)) {
        return Ok(lines);
    }
    if let Some((residuals, ..TIE)) = trimmed {
        let tied = residuals.iter().positions(|&residual| residual < TIE).collect_vec();
        let (name, mut values) = (&model.name, tied.iter().map(|&row| model.response.outcome[row]));
        let how = values.all_equal_value().map_or("is fitted exactly".into(), |value| format!("equals {value}"));
        bad_input!(
            "`{name}` {how} in {} of {} rows. With so many ties a Student-t model has no posterior, since `sigma` \
             shrinks to 0; use the ordinal or the gaussian family",
            tied.len(),
            outcome.len()
        );
    }
    Ok(lines)
}
