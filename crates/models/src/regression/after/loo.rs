//! Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry, 2017).

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DMatrix;
use rayon::prelude::*;
use simnuts_sampler::pareto::smooth;
use simnuts_store::Table;

use super::{Draws, ROWS_AT_ONCE};
use crate::regression::{Kind, family::Rows};

/// What the other rows say of one.
#[derive(Clone, Copy, Debug)]
pub struct Loo {
    /// The log of its predictive density.
    pub elpd: f64,
    /// How much higher that is with the row left in.
    pub p_loo: f64,
    /// The shape of the weights' tail.
    pub pareto_k: f64,
}

/// Rows that keep their terms apart. Each has its η, which its term replaces, its outcome and its companion.
struct Apart<'a>(&'a mut [[f64; 3]]);

impl Rows<f64> for Apart<'_> {
    fn sum(self, term: impl Fn(f64, f64, f64) -> (f64, [f64; 3])) -> [f64; 3] {
        self.0.iter_mut().for_each(|row| row[0] = term(row[0], row[1], row[2]).0);
        // What the family then returns is what the rows share.
        [0.0; 3]
    }
}

fn leave_out(log_likelihoods: &[f64]) -> Loo {
    let least = log_likelihoods.iter().copied().fold(f64::INFINITY, f64::min);
    let most = log_likelihoods.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let mut weights = log_likelihoods.iter().map(|own| (least - own).exp()).collect_vec();
    let pareto_k = smooth(&mut weights);
    let likelihoods = log_likelihoods.iter().map(|own| (own - most).exp()).collect_vec();
    let weighted: f64 = weights.iter().zip(&likelihoods).map(|(weight, likelihood)| weight * likelihood).sum();
    // If that has underflowed, the unsmoothed weights give the harmonic mean.
    let total = if weighted > 0.0 { most + weighted.ln() } else { least + (weights.len() as f64).ln() };
    let elpd = total - weights.iter().sum::<f64>().ln();
    Loo { elpd, p_loo: most + (likelihoods.iter().sum::<f64>() / weights.len() as f64).ln() - elpd, pareto_k }
}

impl Draws<'_> {
    /// Replaces η in each of the `rows`, which share a stratum and any count, with its log-likelihood.
    fn log_likelihoods(&self, rows: &[usize], eta: &mut DMatrix<f64>) {
        let (model, response) = (self.model, &self.model.response);
        let stratum = model.stratum(model.stratum_of(rows[0]), rows);
        let start = model.knots.get(stratum.place).copied().unwrap_or(0.0);
        let mut terms =
            rows.iter().map(|&row| [0.0, response.outcome[row], response.companion(row) - start]).collect_vec();
        let constants = terms.iter().map(|own| model.family.constant(own[1], own[2])).collect_vec();
        let (mut own, mut slopes) = (Vec::new(), self.parameters[0].own.clone());
        for (mut eta, parameters) in eta.row_iter_mut().zip(&self.parameters) {
            own.clone_from(&parameters.own);
            let shift = if model.family.kind() == Kind::Event { own[0] } else { 0.0 };
            own.iter_mut().filter(|_| model.family.kind() == Kind::Event).for_each(|log| *log = (*log - shift).exp());
            terms.iter_mut().zip(eta.iter()).for_each(|(term, eta)| term[0] = eta + shift);
            let shared = model.family.log_likelihood(Apart(&mut terms), &stratum, &own, &mut slopes) / stratum.count;
            eta.iter_mut()
                .zip(&terms)
                .zip(&constants)
                .for_each(|((eta, term), constant)| *eta = term[0] + shared + constant);
        }
    }

    /// For each of the model's rows of its `table`, given the effects of the row's groups.
    pub fn loo(&self, table: &Table) -> Result<Vec<Loo>> {
        let model = self.model;
        let points = model.points(&mut model.reader(table), &model.rows)?;
        let count =
            |row: usize| if model.family.kind() == Kind::Count { model.response.outcome[row] as u64 } else { 0 };
        let kind = |&row: &usize| (model.stratum_of(row), count(row));
        let rows = (0..model.rows.len()).sorted_by_key(kind).collect_vec();
        let batches =
            rows.chunk_by(|a, b| kind(a) == kind(b)).flat_map(|alike| alike.chunks(ROWS_AT_ONCE)).collect_vec();
        let of_rows = |rows: &[usize]| {
            let mut eta = self.predictor(&points.take(rows), |term, k| Some(model.groups[term].codes[rows[k]]));
            self.log_likelihoods(rows, &mut eta);
            eta.as_slice().chunks(eta.nrows()).map(leave_out).collect_vec()
        };
        let found: Vec<Loo> = batches.into_par_iter().flat_map_iter(of_rows).collect();
        Ok(rows.into_iter().zip(found).sorted_by_key(|own| own.0).map(|own| own.1).collect())
    }
}
