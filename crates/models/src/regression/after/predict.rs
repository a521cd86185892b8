//! Predictions for new rows, in known groups or in new ones.

use std::collections::HashMap;

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DVector;
use rand::SeedableRng;
use rayon::prelude::*;
use simnuts_analysis::{Context, Random};
use simnuts_sampler::diagnostics::{mean_and_variance, quantile};
use simnuts_store::{Column, Frame, Table};

use super::{Draws, ROWS_AT_ONCE, expectation::Expectations};
use crate::{
    draw,
    formula::Companion,
    labels::level_key,
    regression::{Regression, outcome::counts, points::Points},
};

/// Rows to predict.
pub struct NewRows {
    points: Points,
    /// For each group term, each row's group if the model knows it.
    members: Vec<Vec<Option<usize>>>,
    /// NaN where they are not given.
    trials: Vec<f64>,
    expectations: Expectations,
    /// What will be predicted, in a few sentences.
    pub remark: String,
}

impl NewRows {
    /// `at` is the time of interest, for survival.
    pub fn read(model: &Regression, table: &Table, at: Option<f64>) -> Result<Self> {
        let (mut reader, rows) = (model.reader(table), (0..table.rows()).collect_vec());
        let points = model.points(&mut reader, &rows)?;
        let (mut members, expectations) = (Vec::new(), Expectations::new(model, at)?);
        let mut remark = format!("The prediction is {}.", expectations.meaning);
        for (term, own) in model.formula.groups.iter().zip(&model.groups) {
            let mut columns = term.by.iter().map(|&place| model.formula.groupings[place].clone()).collect_vec();
            columns.retain(|name| !matches!(table.find(name), Ok(None)));
            let groupings = reader.groupings(&columns)?;
            let exact: HashMap<&String, usize> = own.levels.iter().zip(0..).collect();
            let alike = own.levels.iter().map(|level| level_key(level)).zip(0..).into_group_map();
            let member = |row: usize| {
                let is_given = groupings.len() == term.by.len() && groupings.iter().all(|own| !own.value(row).is_nan());
                let label = is_given.then(|| groupings.iter().map(|own| own.label(row)).join(":"))?;
                exact.get(&label).or_else(|| alike.get(&level_key(&label))?.iter().exactly_one().ok()).copied()
            };
            members.push((0..table.rows()).map(member).collect_vec());
            let new = members.iter().last().map_or(0, |own| own.iter().filter(|own| own.is_none()).count());
            if new > 0 && !remark.contains(&format!("of `{}`.", own.name)) {
                remark +=
                    &format!(" {new} of the {} rows are taken to be in new groups of `{}`.", table.rows(), own.name);
            }
        }
        let trials = match &model.formula.companion {
            Some((Companion::Trials, input)) if table.find(&input.column)?.is_some() => {
                counts(&mut reader, input, "a number of trials")?
            }
            Some((Companion::Trials | Companion::Failures, _)) => vec![f64::NAN; table.rows()],
            _ => vec![1.0; table.rows()],
        };
        Ok(Self { points, members, trials, expectations, remark })
    }
}

impl Draws<'_> {
    /// The mean, the sd and the interval of each expectation in one row, and then the interval of a new outcome.
    fn predict_row(
        &self,
        new: &NewRows,
        row: usize,
        eta: &[f64],
        constants: &[Vec<f64>],
        context: &Context,
    ) -> Vec<f64> {
        let (count, tails) = (new.expectations.names.len(), [(1.0 - context.level) / 2.0, (1.0 + context.level) / 2.0]);
        if new.points.offset[row].is_nan() {
            return vec![f64::NAN; 4 * count + 2];
        }
        // All rows have the same stream, so that rows that are alike get the same answer.
        let mut rng = Random::seed_from_u64(context.seed.rotate_left(32));
        let (mut expected, mut outcomes) = (vec![0.0; count * eta.len()], Vec::with_capacity(eta.len()));
        for (((&eta, parameters), constants), sums) in
            eta.iter().zip(&self.parameters).zip(constants).zip(expected.chunks_mut(count))
        {
            let mut eta = eta;
            for (term, root) in parameters.roots.iter().enumerate().filter(|own| new.members[own.0][row].is_none()) {
                let effects = root * DVector::from_fn(root.ncols(), |_, _| draw::normal(&mut rng));
                eta += new.points.groups[term].row(row).tr_dot(&effects);
            }
            new.expectations.add(eta, 1.0, constants, sums);
            if !new.trials[row].is_nan() {
                let outcome = self.model.draw(eta, new.trials[row], &parameters.own, &mut rng);
                outcomes.push(new.expectations.scores.get(outcome as usize).copied().unwrap_or(outcome));
            }
        }
        let summary = |k: usize| {
            let sorted =
                expected.iter().skip(k).step_by(count).copied().sorted_unstable_by(f64::total_cmp).collect_vec();
            let (mean, variance) = mean_and_variance(&sorted);
            [mean, variance.sqrt(), quantile(&sorted, tails[0]), quantile(&sorted, tails[1])]
        };
        outcomes.sort_unstable_by(f64::total_cmp);
        let ends = tails.map(|tail| outcomes.get((tail * outcomes.len() as f64) as usize).copied().unwrap_or(f64::NAN));
        (0..count).flat_map(summary).chain(ends).collect()
    }

    /// A row for each of the `new` ones.
    pub fn predict(&self, new: &NewRows, context: &Context) -> Frame {
        let constants = self.parameters.iter().map(|own| new.expectations.constants(&own.own)).collect_vec();
        let rows = (0..new.trials.len()).collect_vec();
        let of_rows = |rows: &[usize]| {
            let eta = self.predictor(&new.points.take(rows), |term, k| new.members[term][rows[k]]);
            let each = rows.iter().zip(eta.as_slice().chunks(eta.nrows()));
            each.map(|(&row, eta)| self.predict_row(new, row, eta, &constants, context)).collect_vec()
        };
        let found: Vec<Vec<f64>> = rows.par_chunks(ROWS_AT_ONCE).flat_map_iter(of_rows).collect();
        let names = new.expectations.names.iter().flat_map(|name| match &**name {
            "" => ["estimate", "std_error", "conf_low", "conf_high"].map(String::from),
            _ => ["", "_std_error", "_low", "_high"].map(|end| format!("{name}{end}")),
        });
        let mut frame = Frame::default().with("row", Column::counts(1..=rows.len()));
        let names = names.chain(["pred_low", "pred_high"].map(String::from));
        frame.columns.extend(names.enumerate().map(|(k, name)| (name, Column::floats(found.iter().map(|row| row[k])))));
        let is_new = |&row: &usize| usize::from(new.members.iter().any(|own| own[row].is_none()));
        frame
            .columns
            .extend((!new.members.is_empty()).then(|| ("new_group".into(), Column::counts(rows.iter().map(is_new)))));
        frame
    }
}
