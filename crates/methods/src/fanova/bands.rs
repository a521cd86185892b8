//! The curves with their pointwise and simultaneous bands.
//!
//! Given the scales a curve is normal, so its posterior is a mixture of normals. Quantiles of that
//! mixture are much steadier than those of draws, most of all where a rare mode sets a band's end.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DMatrix;
use rand::SeedableRng;
use rayon::prelude::*;
use simnuts_analysis::Estimate;
use simnuts_lanes::normal_cdf;
use simnuts_models::fanova::FanovaPosterior;
use simnuts_sampler::{Random, WeightedDraw};
use simnuts_store::{Column, Frame};

use crate::bayes::estimate_columns;

/// Draws of the curves from which each conditional sd is estimated, and how many of them are kept.
const DRAWS: usize = 32;
const KEPT: usize = 6;

/// Both curves, given one draw of the scales.
pub(super) struct Conditional {
    mode: usize,
    weight: f64,
    means: Vec<f64>,
    sds: Vec<f64>,
    draws: DMatrix<f32>,
}

pub(super) fn conditionals(
    posterior: &FanovaPosterior,
    draws: &[WeightedDraw],
    times: usize,
    rng: &mut Random,
) -> Vec<Conditional> {
    let seeded = draws.iter().map(|draw| (draw, Random::from_rng(rng))).collect_vec();
    let conditional = |(draw, mut rng): (&WeightedDraw, Random)| {
        let terms = posterior.curves(&draw.position, DRAWS, &mut rng)?;
        let curves = terms.columns(0, 2 * times);
        Some(Conditional {
            mode: draw.mode,
            weight: draw.weight,
            means: curves.row(0).iter().copied().collect(),
            sds: curves
                .column_iter()
                .map(|column| column.add_scalar(-column[0]).norm() / (DRAWS as f64).sqrt())
                .collect(),
            draws: DMatrix::from_fn(KEPT, 2 * times, |row, k| (curves[(row + 1, k)] - curves[(0, k)]) as f32),
        })
    };
    seeded.into_par_iter().filter_map(conditional).collect()
}

/// The posterior at one point. Each part is a weight, a mean and an sd.
fn pointwise(parts: &[(f64, f64, f64)], level: f64) -> Estimate {
    let mean: f64 = parts.iter().map(|(weight, mean, _)| weight * mean).sum();
    let sd = parts.iter().map(|(weight, own, sd)| weight * (sd * sd + (own - mean).powi(2))).sum::<f64>().sqrt();
    let quantile = |probability: f64| {
        // Newton's method within a bracket that Chebyshev's inequality gives.
        let reach = sd / probability.min(1.0 - probability).sqrt();
        let (mut low, mut high, mut x) = (mean - reach, mean + reach, mean + (2.0 * sd).copysign(probability - 0.5));
        for _ in 0..40 {
            let (mut excess, mut density) = (-probability, 0.0);
            for (weight, mean, sd) in parts {
                let cdf = normal_cdf((x - mean) / sd);
                let below = weight * cdf.ln.exp();
                (excess, density) = (excess + below, density + below * cdf.mills / sd);
            }
            if excess.abs() < 1e-5 {
                break;
            }
            (low, high) = if excess < 0.0 { (x, high) } else { (low, x) };
            x = Some(x - excess / density).filter(|x| (low..high).contains(x)).unwrap_or((low + high) / 2.0);
        }
        x
    };
    Estimate {
        std_error: sd,
        conf_low: quantile((1.0 - level) / 2.0),
        conf_high: quantile((1.0 + level) / 2.0),
        ..Estimate::point(mean)
    }
}

/// The factor on the pointwise band, each side of the mean, at which it holds whole curves with probability `level`.
fn widening(conditionals: &[(f64, &Conditional)], estimates: &[Estimate], first: usize, level: f64) -> f64 {
    let reach = |(&(weight, conditional), draw): (&(f64, &Conditional), usize)| {
        let distances = estimates.iter().zip(first..).map(|(estimate, k)| {
            let offset = conditional.means[k] + f64::from(conditional.draws[(draw, k)]) - estimate.estimate;
            offset / (if offset > 0.0 { estimate.conf_high } else { estimate.conf_low } - estimate.estimate)
        });
        (distances.fold(1.0, f64::max), weight / KEPT as f64)
    };
    let mut held = 0.0;
    let mut ascending = conditionals.iter().cartesian_product(0..KEPT).map(reach).sorted_by(|a, b| a.0.total_cmp(&b.0));
    let enough = ascending.find(|(_, weight)| {
        held += weight;
        held >= level
    });
    enough.map_or(f64::NAN, |(factor, _)| factor)
}

/// The table of `curves.parquet`, for one mode or for all.
pub(super) fn table(conditionals: &[Conditional], mode: Option<usize>, times: &[f64], level: f64) -> Frame {
    let own = || conditionals.iter().filter(|conditional| mode.is_none_or(|mode| conditional.mode == mode));
    let mass: f64 = own().map(|conditional| conditional.weight).sum();
    let weighted = own().map(|conditional| (conditional.weight / mass, conditional)).collect_vec();
    let at = |k: usize| {
        pointwise(&weighted.iter().map(|&(weight, given)| (weight, given.means[k], given.sds[k])).collect_vec(), level)
    };
    let estimates: Vec<Estimate> = (0..2 * times.len()).into_par_iter().map(at).collect();
    let factors = [0, times.len()].map(|first| widening(&weighted, &estimates[first..][..times.len()], first, level));
    let band = |end: fn(&Estimate) -> f64| {
        Column::floats(
            estimates
                .iter()
                .enumerate()
                .map(|(k, own)| own.estimate + factors[k / times.len()] * (end(own) - own.estimate)),
        )
    };
    Frame::default()
        .with(
            "curve",
            Column::texts(["baseline", "effect"].into_iter().flat_map(|curve| times.iter().map(move |_| curve))),
        )
        .with("time", Column::Float(times.repeat(2)))
        .beside(estimate_columns(&estimates))
        .with("band_low", band(|estimate| estimate.conf_low))
        .with("band_high", band(|estimate| estimate.conf_high))
}

/// Stacks the tables of single modes, each with its number and mass.
pub(super) fn by_mode(tables: impl Iterator<Item = (usize, f64, Frame)>) -> Result<Frame> {
    let mut all = Frame::default();
    for (mode, mass, table) in tables {
        let labels = Frame::default()
            .with("mode", Column::counts(vec![mode + 1; table.rows()]))
            .with("mass", Column::Float(vec![mass; table.rows()]));
        all.append(Frame { notes: table.notes.clone(), ..labels }.beside(table))?;
    }
    Ok(all)
}
