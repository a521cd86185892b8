//! Separation: predictors that put a discrete outcome in perfect order, so that the likelihood has no maximum.

use itertools::Itertools;

use super::{Regression, Values};
use crate::{labels::listed, variable::Variable};

impl Regression {
    /// Whether the outcome never falls, or never rises, as `x` rises over these rows.
    fn is_ordered_by(&self, rows: &[usize], x: impl Fn(usize) -> f64) -> bool {
        let mut ranges = vec![None::<(f64, f64)>; self.levels.len()];
        for &row in rows {
            let range = ranges[self.outcome[row] as usize].get_or_insert((x(row), x(row)));
            *range = (range.0.min(x(row)), range.1.max(x(row)));
        }
        let pairs = || ranges.iter().flatten().tuple_windows();
        !rows.iter().map(|&row| x(row)).all_equal()
            && pairs().next().is_some()
            && (pairs().all(|(low, high)| low.1 <= high.0) || pairs().all(|(low, high)| low.0 >= high.1))
    }

    /// The cells of a term's categories, reference levels included, in which the outcome is always the lowest or
    /// always the highest, or is ordered by the term's numbers.
    fn separated_cells(&self, term: &[usize]) -> Vec<String> {
        let variables = term.iter().map(|&input| &self.design.variables[input]);
        // In an interaction, a number with two values divides the rows as a category does.
        let divides = |(_, variable): &&(String, Variable)| match variable {
            Variable::Category { .. } => true,
            Variable::Number(values) => term.len() > 1 && values.iter().map(|x| x.to_bits()).unique().nth(2).is_none(),
        };
        let (categories, numbers): (Vec<_>, Vec<_>) = variables.partition(divides);
        let cell = |&row: &usize| categories.iter().map(|(_, variable)| variable.value(row).to_bits()).collect_vec();
        let (lowest, highest) = self.outcome.iter().copied().minmax().into_option().unwrap_or_default();
        let is_separated = |rows: &Vec<usize>| match numbers[..] {
            [] => [lowest, highest].iter().any(|&end| rows.iter().all(|&row| self.outcome[row] == end)),
            _ => self.is_ordered_by(rows, |row| numbers.iter().map(|(_, variable)| variable.value(row)).product()),
        };
        let name = |rows: Vec<usize>| {
            let levels = categories.iter().map(|(name, variable)| match variable {
                Variable::Category { levels, .. } => format!("{name}[{}]", levels[variable.value(rows[0]) as usize]),
                Variable::Number(values) => format!("{name}[{}]", values[rows[0]]),
            });
            levels.chain(numbers.iter().map(|(name, _)| name.clone())).join(":")
        };
        (0..self.outcome.len()).into_group_map_by(cell).into_values().filter(is_separated).sorted().map(name).collect()
    }

    /// A remark if a term, or the whole predictor at one of the `draws`, separates the outcome.
    pub fn separation(&self, draws: &[Values]) -> Option<String> {
        if !self.family.is_discrete() {
            return None;
        }
        let mut culprits = listed(self.design.terms().flat_map(|term| self.separated_cells(&term)));
        if culprits.is_empty() {
            let rows = (0..self.outcome.len()).collect_vec();
            draws.iter().map(|values| self.predictor(values)).find(|eta| self.is_ordered_by(&rows, |row| eta[row]))?;
            culprits = "the predictors together".into();
        }
        Some(format!(
            "There is separation by {culprits}: the data bound the effect on one side only, so its size depends on the prior."
        ))
    }
}
