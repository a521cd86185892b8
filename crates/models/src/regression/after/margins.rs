//! Marginal means and their contrasts, by standardisation: each row is given each value of one column in turn, and its
//! expected outcome in a new group is averaged over the rows.

use std::cmp::Ordering;

use anyhow::{Context, Result};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};
use simnuts_sampler::diagnostics::mean_and_variance;
use simnuts_store::{Kind as Holds, Table, did_you_mean, option, require};

use super::expectation::{Expectations, PADDING};
use crate::{
    formula::{Input, Transform},
    labels::find_level,
    reader::{Change, Reader},
    regression::{Parameters, Regression, points::Points},
    variable::Variable,
};

/// The most values of the column, and the most subgroups.
const MOST_LEVELS: usize = 50;
/// A derivative is a central difference over this many sds of the column, either way.
const NUDGE: f64 = 1e-4;

/// Which marginal effects are wanted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Question {
    /// `COLUMN`, or `COLUMN=A,B` with the values to compare.
    pub effects: Option<String>,
    /// The column whose levels are subgroups.
    pub by: Option<String>,
    /// The time of interest, for survival.
    pub at: Option<f64>,
}

/// The rows of one subgroup, with those that are alike counted once.
struct Subgroup {
    /// The rows under each change.
    worlds: Vec<Points>,
    weights: Vec<f64>,
}

/// The marginal effects of one column.
pub struct Margins {
    /// Those of the differences, the ratios and the means, in the order of [`Margins::report`].
    pub names: Vec<String>,
    /// What they are, in a sentence.
    pub remark: String,
    expectations: Expectations,
    /// The last has the rows that are in none.
    subgroups: Vec<Subgroup>,
    /// The span of a derivative.
    span: Option<f64>,
}

/// The values that a column is given, or the half-span of its derivative.
fn changes(model: &Regression, reader: &mut Reader, text: &str, rows: &[usize]) -> Result<(String, Vec<Change>, bool)> {
    let table = reader.table;
    let (column, chosen) = match text.split_once('=').filter(|_| !matches!(table.find(text), Ok(Some(_)))) {
        Some((column, values)) => (column, values.split(',').map(|own| own.trim().to_owned()).collect()),
        None => (text, Vec::new()),
    };
    let cells = table.column(column.trim())?;
    let is_it = |name: &str| table.column(name).is_ok_and(|own| own.name() == cells.name());
    let inputs = model.formula.inputs.iter().zip(&model.design.variables);
    let inputs = inputs.filter(|own| own.0.columns().into_iter().any(is_it)).collect_vec();
    let known = || model.formula.inputs.iter().flat_map(Input::columns).unique();
    require!(!inputs.is_empty(), "`{column}` is not a predictor in the formula; {}", did_you_mean(column, known()));
    // As the formula spells it, which is how its coefficients are named.
    let name = inputs[0].0.columns().into_iter().find(|&own| is_it(own)).unwrap_or(column).to_owned();
    let as_fitted = inputs
        .iter()
        .find(|own| !matches!(own.0.transform, Transform::Computed(_)) && matches!(own.1.1, Variable::Category { .. }));
    let variable = match as_fitted {
        Some(own) => own.1.1.clone(),
        None => reader.variable(&Input::plain(cells.name()))?.take(rows),
    };
    let (labels, is_a_step) = match variable {
        Variable::Category { levels, .. } if chosen.is_empty() => (levels, false),
        Variable::Category { levels, .. } => {
            let level = |label: &String| {
                let place = find_level(&levels, label);
                require!(place.is_some(), "`{name}` has no level `{label}`; {}", did_you_mean(label, &levels));
                anyhow::Ok(levels[place.unwrap_or_default()].clone())
            };
            (chosen.iter().map(level).try_collect()?, false)
        }
        Variable::Number(_) if !chosen.is_empty() => (chosen, false),
        Variable::Number(values) => {
            let distinct =
                values.iter().map(|own| own + 0.0).unique_by(|own| own.to_bits()).take(3).sorted_by(f64::total_cmp);
            if distinct.len() > 2 {
                let has_steps = |input: &Input| matches!(&input.transform, Transform::Computed(own) if own.has_steps());
                require!(
                    !inputs.iter().any(|own| has_steps(own.0)),
                    "the model has steps in `{name}`, so give values, as in {name}=A,B"
                );
                let nudge = NUDGE * mean_and_variance(&values).1.sqrt();
                return Ok((name, vec![Change::By(-nudge), Change::By(nudge)], true));
            }
            (distinct.map(|own| own.to_string()).collect(), true)
        }
    };
    require!(
        (2..=MOST_LEVELS).contains(&labels.len()) && labels.iter().all_unique(),
        "it needs from 2 to {MOST_LEVELS} different values of `{name}`"
    );
    Ok((name, labels.into_iter().map(Change::To).collect(), is_a_step))
}

impl Subgroup {
    fn new(worlds: &[Points], mut rows: Vec<usize>, is_linear: bool) -> Self {
        if is_linear && !rows.is_empty() {
            let mean = |own: &Points| {
                let Points { fixed, offset, .. } = own.take(&rows);
                let fixed = DMatrix::from_rows(&vec![fixed.row_mean(); PADDING]);
                Points { fixed, offset: DVector::repeat(PADDING, offset.mean()), groups: Vec::new() }
            };
            return Self {
                worlds: worlds.iter().map(mean).collect(),
                weights: vec![rows.len() as f64 / PADDING as f64; PADDING],
            };
        }
        let entries = |row: usize| worlds.iter().flat_map(move |own| own.row(row));
        let order = |&a: &usize, &b: &usize| entries(a).partial_cmp(entries(b)).unwrap_or(Ordering::Equal);
        rows.sort_unstable_by(order);
        let (mut kept, mut weights): (Vec<_>, Vec<_>) =
            rows.chunk_by(|a, b| order(a, b).is_eq()).map(|same| (same[0], same.len() as f64)).unzip();
        weights.resize(kept.len().next_multiple_of(PADDING), 0.0);
        kept.resize(weights.len(), rows.first().copied().unwrap_or(0));
        Self { worlds: worlds.iter().map(|own| own.take(&kept)).collect(), weights }
    }
}

impl Margins {
    /// Over the model's own rows of its `table`. It is `None` if the `question` asks for none.
    pub fn of(model: &Regression, table: &Table, question: &Question) -> Result<Option<Self>> {
        Self::over(model, model.reader(table), &model.rows, question)
    }

    pub(in crate::regression) fn over(
        model: &Regression,
        reader: Reader,
        rows: &[usize],
        question: &Question,
    ) -> Result<Option<Self>> {
        require!(question.by.is_none() || question.effects.is_some(), "{} needs {}", option("by"), option("effects"));
        let margins = |text: &String| {
            Self::new(model, reader, rows, text, question).with_context(|| format!("{} {text}", option("effects")))
        };
        question.effects.as_ref().map(margins).transpose()
    }

    fn new(model: &Regression, mut reader: Reader, rows: &[usize], text: &str, question: &Question) -> Result<Self> {
        let expectations = Expectations::new(model, question.at)?;
        let (name, changes, is_a_step) = changes(model, &mut reader, text, rows)?;
        let header = reader.table.column(&name)?.name();
        let (labels, codes) = match &question.by {
            None => (Vec::new(), vec![None; rows.len()]),
            Some(by) => {
                let cells = reader.table.column(by)?;
                let Variable::Category { levels, codes } =
                    reader.groupings(std::slice::from_ref(by))?.remove(0).take(rows)
                else {
                    unreachable!("a grouping is a category")
                };
                let what = if cells.kind() == Holds::Labels { "levels" } else { "values" };
                require!(
                    levels.len() <= MOST_LEVELS,
                    "`{by}` has {} {what}, and the limit on subgroups is {MOST_LEVELS}",
                    levels.len()
                );
                (levels.iter().map(|level| format!(":{by}[{level}]")).collect(), codes)
            }
        };
        let world = |change: &Change| {
            reader.change = Some((header.into(), change.clone()));
            model.points(&mut reader, rows)
        };
        let worlds: Vec<Points> = changes.iter().map(world).try_collect()?;
        let members = |code: Option<usize>| codes.iter().positions(|own| *own == code).collect();
        let subgroups = (0..labels.len())
            .map(Some)
            .chain([None])
            .map(|code| Subgroup::new(&worlds, members(code), expectations.are_linear()));

        let levels = changes
            .iter()
            .filter_map(|own| if let Change::To(label) = own { Some(format!("{name}[{label}]")) } else { None })
            .collect_vec();
        let contrasts = if is_a_step { std::slice::from_ref(&name) } else { &levels[1..] };
        let kinds =
            [("average", contrasts), ("ratio", if levels.is_empty() { &[] } else { contrasts }), ("mean", &levels)];
        let mut names = Vec::new();
        for (quantity, subgroup) in
            expectations.names.iter().cartesian_product([&String::new()].into_iter().chain(&labels))
        {
            let dot = if quantity.is_empty() { "" } else { "." };
            names.extend(
                kinds.iter().flat_map(|(kind, own)| {
                    own.iter().map(move |own| format!("{quantity}{dot}{kind}.{own}{subgroup}"))
                }),
            );
        }
        let over = if model.groups.is_empty() {
            "the rows"
        } else {
            "the rows and over the distribution of the group effects"
        };
        let (span, contrast) = match (&changes[1], levels.first()) {
            (Change::By(nudge), _) => (Some(2.0 * nudge), format!("`average` is its slope for one unit of {name}")),
            (_, first) => (
                None,
                format!("`average` is its difference from {}, and `ratio` its ratio to that", first.unwrap_or(&name)),
            ),
        };
        let remark = format!("The marginal mean is {}, averaged over {over}. {contrast}.", expectations.meaning);
        Ok(Self { names, remark, subgroups: subgroups.collect(), expectations, span })
    }

    /// Appends a value for each of the names.
    pub fn report(&self, parameters: &Parameters, reported: &mut Vec<f64>) {
        let constants = self.expectations.constants(&parameters.own);
        let sums = |own: &Subgroup| {
            let of_world = |points: &Points| {
                let (eta, variances) = (points.predictor(parameters), points.variances(parameters));
                self.expectations.integrate([eta.as_slice(), variances.as_slice(), &own.weights], &constants)
            };
            let sums = own.worlds.iter().flat_map(of_world).collect();
            (DMatrix::from_vec(self.expectations.names.len(), own.worlds.len(), sums), own.weights.iter().sum::<f64>())
        };
        let mut sums = self.subgroups.iter().map(sums).collect_vec();
        let rest = sums.pop().expect("the last is always there");
        sums.insert(0, sums.iter().fold(rest, |all, own| (all.0 + &own.0, all.1 + own.1)));
        for (quantity, (sums, count)) in (0..self.expectations.names.len()).cartesian_product(&sums) {
            let means = sums.row(quantity) / *count;
            reported.extend(means.iter().skip(1).map(|mean| (mean - means[0]) / self.span.unwrap_or(1.0)));
            if self.span.is_none() {
                reported.extend(means.iter().skip(1).map(|mean| mean / means[0]).chain(means.iter().copied()));
            }
        }
    }

    /// Whether the one in this place is a difference, a ratio or a mean: `average`, `ratio` or `mean`.
    pub fn kind(&self, place: usize) -> &'static str {
        let contrasts = self.subgroups[0].worlds.len() - 1;
        ["average", "ratio", "mean"]
            [if self.span.is_some() { 0 } else { (place % (3 * contrasts + 1) / contrasts).min(2) }]
    }
}
