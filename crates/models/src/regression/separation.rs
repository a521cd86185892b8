//! Separation: predictors that put a discrete outcome in perfect order, so that the likelihood has no maximum.

use itertools::Itertools;

use super::{Kind, Regression, Response, Values};
use crate::{labels::listed, variable::Variable};

impl Regression {
    /// Whether the outcome never falls, or never rises, as `x` rises over these rows.
    fn is_ordered_by(&self, rows: &[usize], x: impl Fn(usize) -> f64) -> bool {
        let mut ranges = vec![None::<(f64, f64)>; self.response.levels.len()];
        for &row in rows {
            let range = ranges[self.response.outcome[row] as usize].get_or_insert((x(row), x(row)));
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
            Variable::Number(values) => {
                (term.len() > 1 || self.response.levels.is_empty())
                    && values.iter().map(|x| x.to_bits()).unique().nth(2).is_none()
            }
        };
        let (categories, numbers): (Vec<_>, Vec<_>) = variables.partition(divides);
        let cell = |&row: &usize| categories.iter().map(|(_, variable)| variable.value(row).to_bits()).collect_vec();
        let Response { outcome, levels, .. } = &self.response;
        let (lowest, highest) = outcome.iter().copied().minmax().into_option().unwrap_or_default();
        let is_highest = |&row: &usize| match self.family.kind() {
            Kind::Levels => outcome[row] == highest,
            Kind::Successes => outcome[row] == self.response.companion(row),
            _ => false,
        };
        let is_lowest = |&row: &usize| outcome[row] == if levels.is_empty() { 0.0 } else { lowest };
        let is_separated = |rows: &Vec<usize>| match numbers[..] {
            [] => rows.iter().all(is_lowest) || rows.iter().all(is_highest),
            _ if levels.is_empty() => false,
            _ => self.is_ordered_by(rows, |row| numbers.iter().map(|(_, variable)| variable.value(row)).product()),
        };
        let name = |rows: Vec<usize>| {
            let levels = categories.iter().map(|(name, variable)| format!("{name}[{}]", variable.label(rows[0])));
            levels.chain(numbers.iter().map(|(name, _)| name.clone())).join(":")
        };
        (0..self.response.outcome.len())
            .into_group_map_by(cell)
            .into_values()
            .filter(is_separated)
            .sorted()
            .map(name)
            .collect()
    }

    /// Says so if a term, or the whole predictor at one of the `draws`, separates the outcome.
    pub fn separation(&self, draws: &[Values]) -> Option<String> {
        if self.family.kind() == Kind::Continuous {
            return None;
        }
        let mut culprits = listed(self.design.terms().flat_map(|term| self.separated_cells(&term)));
        if culprits.is_empty() {
            if self.response.levels.is_empty() {
                return None;
            }
            let rows = (0..self.response.outcome.len()).collect_vec();
            draws
                .iter()
                .map(|values| self.predictor(&Values { effects: Vec::new(), ..values.clone() }))
                .find(|eta| self.is_ordered_by(&rows, |row| eta[row]))?;
            culprits = "the predictors together".into();
        }
        Some(format!("separation by {culprits}: the data bound the effect on one side only"))
    }
}
