//! `ts-nls` and its variants: each participant's curve by Gauss–Newton.
//!
//! The rules are those of R's `nls`. Who fails under them is what biases the method, so a better
//! optimiser would be a different method.

use anyhow::Result;
use nalgebra::{Matrix3, Vector3};
use rayon::prelude::*;
use simnuts_analysis::{Context, Estimate, Fit};
use simnuts_models::feno::{Cell, FenoData, coefficient_names, curve};

use super::{FenoMethod, fitted::Own, two_stage::second_stage};

const MAX_ITERATIONS: usize = 50;
const LEAST_STEP: f64 = 1.0 / 1024.0;
/// The relative offset at which the fit has converged.
const TOLERANCE: f64 = 1e-5;
/// A column of the Jacobian with less than this share of its length to itself is singular.
const RANK_TOLERANCE: f64 = 1e-7;
const LEAST_CA: f64 = 0.001;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nls {
    Plain,
    /// With ca kept at or above a bound.
    Constrained,
    /// With stage II weighted by 1 / SE².
    Weighted,
}

/// One participant's least-squares problem.
struct Problem<'a> {
    cells: &'a [Cell<f64>],
    within_cells: f64,
    /// For each cell, the Jacobian's row and the residual, weighted.
    rows: &'a mut Vec<[f64; 4]>,
}

impl Problem<'_> {
    /// Linearises at θ, and returns the residual sum of squares.
    fn visit(&mut self, theta: Vector3<f64>) -> f64 {
        let (caw, daw) = (theta[1].exp(), theta[2].exp());
        self.rows.clear();
        self.rows.extend(self.cells.iter().map(|cell| {
            let (fitted, [a, b, c]) = curve::linearised(theta[0], caw, daw, cell.inverse_flow);
            let weight = cell.count.sqrt();
            [a * weight, b * weight, c * weight, (cell.mean_log - fitted) * weight]
        }));
        self.within_cells + self.rows.iter().map(|row| row[3] * row[3]).sum::<f64>()
    }

    /// R and Q'r by modified Gram–Schmidt, with the columns in this order. `None` if the Jacobian is singular.
    fn decompose(&mut self, order: [usize; 3]) -> Option<(Matrix3<f64>, Vector3<f64>)> {
        let dot = |rows: &[[f64; 4]], a: usize, b: usize| rows.iter().map(|row| row[a] * row[b]).sum::<f64>();
        let lengths = order.map(|k| dot(self.rows, k, k).sqrt());
        let mut r = [[0.0; 4]; 3];
        for (j, &own) in order.iter().enumerate() {
            let square = dot(self.rows, own, own);
            r[j][j] = Some(square.sqrt()).filter(|&length| length > RANK_TOLERANCE * lengths[j])?;
            for k in j + 1..4 {
                let other = *order.get(k).unwrap_or(&3);
                let share = dot(self.rows, own, other) / square;
                self.rows.iter_mut().for_each(|row| row[other] -= share * row[own]);
                r[j][k] = share * r[j][j];
            }
        }
        Some((Matrix3::from_fn(|j, k| r[j][k]), Vector3::from_fn(|j, _| r[j][3])))
    }

    /// The estimate and its covariance, or `None` where the participant fails.
    fn solve(&mut self, is_constrained: bool) -> Option<(Vector3<f64>, Matrix3<f64>, usize)> {
        let freedom =
            (self.cells.iter().map(|cell| cell.count).sum::<f64>() as usize).checked_sub(3).filter(|&left| left > 0)?;
        // With ca last, holding it on its bound leaves the rest of the decomposition as it is.
        let order = if is_constrained { [1, 2, 0] } else { [0, 1, 2] };
        let reorder = Matrix3::from_fn(|j, k| f64::from(order[k] == j));
        let (mut theta, mut factor) = (Vector3::new(2.0, 68_f64.ln(), 12_f64.ln()), 1.0);
        let mut deviance = self.visit(theta);
        for _ in 0..MAX_ITERATIONS {
            let (r, mut along) = self.decompose(order)?;
            if is_constrained && theta[0] <= LEAST_CA && along[2] < 0.0 {
                along[2] = 0.0;
            }
            if along.norm_squared() <= TOLERANCE * TOLERANCE * (deviance - along.norm_squared()) {
                let root = reorder * r.solve_upper_triangular(&Matrix3::identity())?;
                return Some((theta, root * root.transpose() * (deviance / freedom as f64), freedom));
            }
            let step = reorder * r.solve_upper_triangular(&along)?;
            // A step that would cross the bound stops on it.
            let room =
                if is_constrained && theta[0] + step[0] < LEAST_CA { (LEAST_CA - theta[0]) / step[0] } else { 1.0 };
            loop {
                let mut trial = theta + factor * room * step;
                if room < 1.0 && factor == 1.0 {
                    trial[0] = LEAST_CA;
                }
                let there = Some(self.visit(trial)).filter(|there| there.is_finite() && factor >= LEAST_STEP)?;
                if there <= deviance {
                    (theta, deviance, factor) = (trial, there, f64::min(1.0, 2.0 * factor));
                    break;
                }
                factor /= 2.0;
            }
        }
        None
    }
}

impl FenoMethod for Nls {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        Ok(coefficient_names(columns))
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        let most = if context.wants_tables { data.manoeuvres.iter().map(Vec::len).max().unwrap_or(0) } else { 0 };
        let multipliers: Vec<f64> = (0..most).map(|freedom| context.t(freedom as f64)).collect();
        let own = |rows: &mut Vec<_>, (cells, &within_cells): (&Vec<Cell<f64>>, &f64)| -> Own {
            let Some((theta, covariance, freedom)) =
                Problem { cells, within_cells, rows }.solve(*self == Self::Constrained)
            else {
                return [Estimate::MISSING; 4];
            };
            [Vector3::x(), Vector3::y(), Vector3::z(), Vector3::new(0.0, 1.0, 1.0)].map(|sum| {
                Estimate::symmetric(
                    sum.dot(&theta),
                    sum.dot(&(covariance * sum)).sqrt(),
                    *multipliers.get(freedom).unwrap_or(&f64::NAN),
                )
            })
        };
        let chunk = if context.threads > 1 { 256 } else { usize::MAX };
        let first: Vec<Own> =
            data.cells.par_iter().zip(&data.within_cells).with_min_len(chunk).map_init(Vec::new, own).collect();
        second_stage(data, &first, *self == Self::Weighted, context)
    }
}
