//! R-style model formulas.

mod expression;
mod parser;
mod scanner;

use anyhow::{Context, Result};
pub use expression::{Expression, Scalings};
use itertools::Itertools;
use simnuts_store::require;

const MAX_LENGTH: usize = 10_000;

/// What is done to a column before it is used.
#[derive(Clone, Debug, PartialEq)]
pub enum Transform {
    /// Nothing.
    None,
    /// Its numbers are labels.
    Factor,
    /// Arithmetic, which may take in other columns.
    Computed(Expression),
}

/// A column, perhaps transformed.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// The column's name, or that of the first one.
    pub column: String,
    /// The function around it.
    pub transform: Transform,
}

impl Input {
    /// A column as it is.
    pub fn plain(column: &str) -> Self {
        Self { column: column.trim().into(), transform: Transform::None }
    }

    /// The name in results.
    pub fn name(&self) -> String {
        match &self.transform {
            Transform::Computed(expression) => expression.to_string(),
            _ => self.column.clone(),
        }
    }

    /// The columns that it needs.
    pub fn columns(&self) -> Vec<&str> {
        match &self.transform {
            Transform::Computed(expression) => expression.columns(),
            _ => vec![&self.column],
        }
    }
}

/// A product of inputs, as ascending places in [`Formula::inputs`].
pub type Term = Vec<usize>;

/// The second part of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Companion {
    /// `y | trials(n)`.
    Trials,
    /// `cbind(yes, no)`.
    Failures,
    /// `Surv(time, status)`, whose response is the status.
    Time,
}

/// `s(x, k, by)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SmoothTerm {
    /// The input along which it runs.
    pub input: usize,
    /// The size of its basis.
    pub size: usize,
    /// The input whose levels each get a smooth of their own.
    pub by: Option<usize>,
}

/// `(terms | group)`, whose effects are correlated.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupTerm {
    /// The places in [`Formula::groupings`] of the columns whose combinations are the groups.
    pub by: Vec<usize>,
    /// Whether each group has an intercept.
    pub has_intercept: bool,
    /// The terms whose slopes vary.
    pub terms: Vec<Term>,
}

/// `response ~ terms`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formula {
    /// What stands before `~`.
    pub response: Option<Input>,
    /// What goes with it.
    pub companion: Option<(Companion, Input)>,
    /// How often each row counts.
    pub weights: Option<Input>,
    /// The inputs after `~`, in order of appearance.
    pub inputs: Vec<Input>,
    /// Whether `0 +` or `- 1` has taken the intercept away.
    pub lacks_intercept: bool,
    /// Main effects first, then interactions.
    pub terms: Vec<Term>,
    /// The smooths.
    pub smooths: Vec<SmoothTerm>,
    /// What is added to the predictor with no coefficient.
    pub offsets: Vec<Input>,
    /// The columns that say which group a row is in.
    pub groupings: Vec<String>,
    /// The group effects.
    pub groups: Vec<GroupTerm>,
}

impl Formula {
    /// The main effects of `columns`.
    pub fn additive(columns: &[String]) -> Self {
        let inputs = columns.iter().map(|column| Input::plain(column)).collect_vec();
        Self { terms: (0..inputs.len()).map(|input| vec![input]).collect(), inputs, ..Self::default() }
    }

    /// Parses `y ~ s(x, k=20) + a * b + (1 | site)`. The response and `~` may be left out.
    pub fn parse(text: &str) -> Result<Self> {
        require!(text.len() <= MAX_LENGTH, "the formula is longer than the limit of {MAX_LENGTH} characters");
        let (result, rest) = parser::parse(text);
        let place = text[..text.len() - rest].chars().count() + 1;
        result.with_context(|| format!("the formula `{text}`, at character {place}"))
    }

    /// The names of the columns that it needs.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        let companion = self.companion.iter().map(|own| &own.1);
        let inputs =
            self.response.iter().chain(companion).chain(&self.weights).chain(&self.inputs).chain(&self.offsets);
        inputs.flat_map(Input::columns).chain(self.groupings.iter().map(String::as_str)).unique()
    }

    /// Whether it has only an intercept and terms after `~`, and at most an outcome before it.
    pub fn is_plain(&self) -> bool {
        let (response, inputs, terms) = (self.response.clone(), self.inputs.clone(), self.terms.clone());
        *self == Self { response, inputs, terms, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use simnuts_store::InputError;

    use super::*;

    fn terms(text: &str) -> String {
        let formula = Formula::parse(text).unwrap();
        formula.terms.iter().map(|term| term.iter().map(|&input| formula.inputs[input].name()).join(":")).join(" ")
    }

    #[test]
    fn terms_expand_as_in_r() {
        assert_eq!(terms("y ~ a*b*c"), "a b c a:b a:c b:c a:b:c");
        assert_eq!(terms("y ~ b:a + (a + `c d`)*log(e) - a:log(e) + 1"), "a c d log(e) b:a c d:log(e)");
        assert_eq!(Formula::parse("y ~ a + s(x, k = 20, bs=\"tp\")").unwrap().smooths[0].size, 20);
        assert_eq!(terms("y ~ (a + b + c)^2 + d/e"), "a b c d a:b a:c b:c d:e");
        assert_eq!(terms("y ~ I(-x^2*3) + log( x+1 ) + scale(sqrt(a/b))"), "I(-x^2 * 3) log(x + 1) scale(sqrt(a/b))");
        let mixed = Formula::parse("Surv(t, s == 2) ~ x - 1 + (x || a/b) + (0 + z | c) + offset(log(n))").unwrap();
        let groups = mixed.groups.iter().map(|own| (own.by.len(), own.has_intercept, own.terms.len())).collect_vec();
        assert_eq!(groups, [(1, true, 0), (1, false, 1), (2, true, 0), (2, false, 1), (1, false, 1)]);
        assert!(mixed.lacks_intercept && mixed.columns().eq(["s", "t", "x", "z", "n", "a", "b", "c"]));
        assert!(
            ["y ~ (s(x) + b):c", "y ~ a * (s(x) + b)", "y ~ a - (s(x) + b)", "y ~ a * (1 | g)", "y ~ (s(x) | g)"]
                .iter()
                .all(|text| Formula::parse(text).is_err())
        );
        let huge = (0..40).map(|k| format!("x{k}")).join("*");
        assert!(format!("{:#}", Formula::parse(&huge).unwrap_err()).contains("limit of 500"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn any_text_gives_a_formula_or_an_input_error(text in "(y ~)?[absI01é()*:+,k=`|^/ -]{0,16}") {
            match Formula::parse(&text) {
                Ok(formula) => prop_assert!(formula.terms.iter().flatten().all(|&input| input < formula.inputs.len())),
                Err(error) => prop_assert!(error.is::<InputError>()),
            }
        }
    }
}
