//! The tables that follow from a regression's draws, and the comparison of two fits' predictions.

use std::hash::Hash;

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{Context, Fit};
use simnuts_models::regression::{
    Regression, RegressionPosterior,
    after::{Draws, Loo, Margins, NewRows},
};
use simnuts_sampler::{Run, diagnostics::mean_and_variance};
use simnuts_store::{Column, Frame, Table, require};
use xxhash_rust::xxh3::Xxh3;

use crate::bayes::draw_numbers;

/// Above this shape, a row's importance weights cannot be trusted.
const RELIABLE_K: f64 = 0.7;
/// The note by which two fits are known to be of the same outcome in the same rows.
const OUTCOME: &str = "outcome_hash";

/// What is wanted besides the parameters.
#[derive(Default)]
pub(super) struct Asked<'a> {
    pub margins: Option<Margins>,
    pub new_rows: Option<NewRows>,
    /// The model's own table, for cross-validation.
    pub loo: Option<&'a Table>,
}

/// The sum of some terms, and its standard error.
fn total(terms: &[f64]) -> [f64; 2] {
    [terms.iter().sum(), (terms.len() as f64 * mean_and_variance(terms).1).sqrt()]
}

fn numbers(table: &Frame, name: &str) -> Result<Vec<f64>> {
    table.column(name).map(|column| (0..table.rows()).map(|row| column.number(row)).collect())
}

fn loo_table(model: &Regression, rows: &[Loo]) -> Frame {
    let (mut hasher, response) = (Xxh3::new(), &model.response);
    // A trial's one companion may be spelt out or not.
    let companions = response.companion.iter().filter(|&&own| own != 1.0);
    response.outcome.iter().chain(companions).for_each(|own| (own + 0.0).to_bits().hash(&mut hasher));
    model.rows.hash(&mut hasher);
    Frame::default()
        .noting(OUTCOME, format!("{:016x}", hasher.digest()))
        .with("row", Column::counts(model.rows.iter().map(|row| row + 1)))
        .with("elpd", Column::floats(rows.iter().map(|own| own.elpd)))
        .with("p_loo", Column::floats(rows.iter().map(|own| own.p_loo)))
        .with("pareto_k", Column::floats(rows.iter().map(|own| own.pareto_k)))
}

fn describe_loo(table: &Frame) -> Result<String> {
    let ([elpd, error], [p_loo, _]) = (total(&numbers(table, "elpd")?), total(&numbers(table, "p_loo")?));
    let doubt = match numbers(table, "pareto_k")?.iter().filter(|&&k| k > RELIABLE_K).count() {
        0 => format!("Every Pareto k is at most {RELIABLE_K}."),
        count => {
            format!("It is too hopeful, since {count} of the {} rows have a Pareto k above {RELIABLE_K}.", table.rows())
        }
    };
    Ok(format!(
        "The leave-one-out elpd is {elpd:.1}, with a standard error of {error:.1} and p_loo {p_loo:.1}. {doubt}"
    ))
}

/// Each smooth's basis functions at its knots.
fn bases(model: &Regression) -> Result<Frame> {
    let mut all = Frame::default();
    for smooth in &model.smooths {
        let knots = smooth.knots();
        let basis = smooth.basis_at(&knots);
        let names = (0..basis.len()).map(|k| format!("{}[{}]", smooth.name, k / knots.len() + 1));
        let frame = Frame::default().with("coefficient", Column::texts(names));
        all.append(
            frame.with("x", Column::Float(knots.repeat(basis.ncols()))).with("value", Column::Float(basis.data.into())),
        )?;
    }
    Ok(all)
}

impl Asked<'_> {
    /// Adds the tables and the remarks.
    pub fn answer(
        &self,
        model: &Regression,
        posterior: &RegressionPosterior,
        run: &Run,
        fit: &mut Fit,
        context: &Context,
    ) -> Result<()> {
        let margins = fit.estimates.iter().rev().zip(self.margins.iter().flat_map(|own| own.names.iter().rev()));
        let wild = margins.filter(|(own, _)| own.std_error > own.conf_high - own.conf_low).map(|own| own.1).last();
        fit.remarks.extend(wild.map(|name| {
            format!(
                "The posterior of `{name}` has such long tails that its mean and sd say little. Quote its interval."
            )
        }));
        let has_terms = !model.smooths.is_empty() || !model.groups.is_empty();
        if !has_terms && self.new_rows.is_none() && self.loo.is_none() {
            return Ok(());
        }
        let draws = Draws::new(model, posterior, &run.thinned_positions(run.draw_count()).collect_vec());
        if let Some(new) = &self.new_rows {
            fit.remarks.push(new.remark.clone());
            fit.tables.push(("predictions", draws.predict(new, context)));
        }
        if let Some(table) = self.loo {
            let table = loo_table(model, &draws.loo(table)?);
            fit.remarks.push(describe_loo(&table)?);
            fit.tables.push(("loo", table));
        }
        fit.tables.extend(has_terms.then(|| ("term_draws", draw_numbers(run).beside(draws.into_table()))));
        if !model.smooths.is_empty() {
            fit.tables.push(("bases", bases(model)?));
        }
        Ok(())
    }
}

/// Sets fits side by side, the best first, given each one's name and its table `loo`.
pub fn compare(fits: &[(String, Frame)]) -> Result<Frame> {
    let (first, reference) = &fits[0];
    for (name, table) in fits {
        require!(
            table.note(OUTCOME) == reference.note(OUTCOME),
            "{first} and {name} are not fits of the same outcome in the same rows; {}",
            match [reference.rows(), table.rows()] {
                [one, other] if one == other => "give the outcome one scale".into(),
                [one, other] => format!("they have {one} and {other}, so drop the rows that either lacks"),
            }
        );
    }
    let read = |(name, table): &(String, Frame)| {
        Ok((name.clone(), numbers(table, "elpd")?, numbers(table, "p_loo")?, numbers(table, "pareto_k")?))
    };
    let mut fits = fits.iter().map(read).collect::<Result<Vec<_>>>()?;
    fits.sort_by(|a, b| total(&b.1)[0].total_cmp(&total(&a.1)[0]));
    let behind = |elpd: &[f64]| total(&elpd.iter().zip(&fits[0].1).map(|(own, best)| own - best).collect_vec());
    Ok(Frame::default()
        .with("fit", Column::texts(fits.iter().map(|own| &own.0)))
        .with("elpd_diff", Column::floats(fits.iter().map(|own| behind(&own.1)[0])))
        .with("se_diff", Column::floats(fits.iter().map(|own| behind(&own.1)[1])))
        .with("elpd", Column::floats(fits.iter().map(|own| total(&own.1)[0])))
        .with("se", Column::floats(fits.iter().map(|own| total(&own.1)[1])))
        .with("p_loo", Column::floats(fits.iter().map(|own| total(&own.2)[0])))
        .with(
            "unreliable_rows",
            Column::counts(fits.iter().map(|own| own.3.iter().filter(|&&k| k > RELIABLE_K).count())),
        ))
}
