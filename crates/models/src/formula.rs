//! R-style model formulas.

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_store::{bad_input, did_you_mean, require};

const MAX_LENGTH: usize = 10_000;
const MAX_DEPTH: usize = 32;
const MAX_TERMS: usize = 500;
const MAX_BASIS: usize = 100;
const MAX_SMOOTHS: usize = 20;

/// What is done to a column before it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    /// Nothing.
    None,
    /// Its numbers are labels.
    Factor,
    /// The natural logarithm.
    Log,
}

/// A column, perhaps transformed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    /// The column's name.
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
        match self.transform {
            Transform::Log => format!("log({})", self.column),
            _ => self.column.clone(),
        }
    }
}

/// A product of inputs, as ascending places in [`Formula::inputs`].
pub type Term = Vec<usize>;

/// `response ~ terms`. There is always an intercept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formula {
    /// What stands before `~`.
    pub response: Option<Input>,
    /// The inputs after it, in order of appearance.
    pub inputs: Vec<Input>,
    /// Main effects first, then interactions.
    pub terms: Vec<Term>,
    /// Each smooth's input and the size of its basis.
    pub smooths: Vec<(usize, usize)>,
}

impl Formula {
    /// The main effects of `columns`.
    pub fn additive(columns: &[String]) -> Self {
        let inputs = columns.iter().map(|column| Input::plain(column)).collect_vec();
        Self { terms: (0..inputs.len()).map(|input| vec![input]).collect(), inputs, ..Self::default() }
    }

    /// Parses `y ~ s(x, k=20) + a * b`. The response and `~` may be left out.
    pub fn parse(text: &str) -> Result<Self> {
        require!(text.len() <= MAX_LENGTH, "the formula is longer than the limit of {MAX_LENGTH} characters");
        let mut parser = Parser { rest: text, formula: Self::default(), depth: 0 };
        let result = parser.formula();
        let place = text[..text.len() - parser.rest.len()].chars().count() + 1;
        result.with_context(|| format!("the formula `{text}`, at character {place}"))?;
        Ok(parser.formula)
    }

    /// The names of the columns that it needs.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.response.iter().chain(&self.inputs).map(|input| input.column.as_str())
    }
}

struct Parser<'a> {
    rest: &'a str,
    formula: Formula,
    depth: usize,
}

impl Parser<'_> {
    /// Every product of two terms. `smooths` is how many there were before either side was read.
    fn crossed(&self, left: &[Term], right: &[Term], smooths: usize) -> Result<Vec<Term>> {
        require!(left.len() * right.len() <= MAX_TERMS, "it has more terms than the limit of {MAX_TERMS}");
        require!(
            !left.is_empty() && !right.is_empty() && self.formula.smooths.len() == smooths,
            "a smooth or the intercept cannot be part of an interaction"
        );
        let product = |(b, a): (&Term, &Term)| a.iter().chain(b).copied().sorted().dedup().collect();
        Ok(right.iter().cartesian_product(left).map(product).unique().collect())
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        require!(self.eat(symbol), "expected `{symbol}`");
        Ok(())
    }

    fn formula(&mut self) -> Result<()> {
        if self.rest.contains('~') && !self.eat('~') {
            let name = self.name()?;
            self.formula.response = Some(self.input(name)?);
            self.expect('~')?;
        }
        let terms = self.sum()?;
        require!(self.rest.trim().is_empty(), "expected `+`, `-`, `*`, `:` or the end");
        self.formula.terms = terms.into_iter().sorted_by_key(Vec::len).collect();
        Ok(())
    }

    fn sum(&mut self) -> Result<Vec<Term>> {
        require!(!self.eat('-'), "the intercept cannot be removed");
        let mut terms = self.product()?;
        loop {
            if self.eat('+') {
                terms = terms.into_iter().chain(self.product()?).unique().collect();
                require!(terms.len() <= MAX_TERMS, "it has more terms than the limit of {MAX_TERMS}");
            } else if self.eat('-') {
                let (smooths, removed) = (self.formula.smooths.len(), self.product()?);
                require!(
                    !removed.is_empty() && self.formula.smooths.len() == smooths,
                    "neither the intercept nor a smooth can be removed"
                );
                terms.retain(|term| !removed.contains(term));
            } else {
                require!(!self.eat('|'), "random effects are not supported");
                return Ok(terms);
            }
        }
    }

    fn product(&mut self) -> Result<Vec<Term>> {
        let (smooths, mut terms) = (self.formula.smooths.len(), self.interaction()?);
        while self.eat('*') {
            let right = self.interaction()?;
            let both = self.crossed(&terms, &right, smooths)?;
            terms = terms.into_iter().chain(right).chain(both).unique().collect();
        }
        require!(terms.len() <= MAX_TERMS, "it has more terms than the limit of {MAX_TERMS}");
        Ok(terms)
    }

    fn interaction(&mut self) -> Result<Vec<Term>> {
        let (smooths, mut terms) = (self.formula.smooths.len(), self.atom()?);
        while self.eat(':') {
            let right = self.atom()?;
            terms = self.crossed(&terms, &right, smooths)?;
        }
        Ok(terms)
    }

    fn atom(&mut self) -> Result<Vec<Term>> {
        if self.eat('(') {
            self.depth += 1;
            require!(self.depth <= MAX_DEPTH, "its brackets are deeper than the limit of {MAX_DEPTH}");
            let terms = self.sum()?;
            self.depth -= 1;
            return self.expect(')').map(|()| terms);
        }
        let name = self.name()?;
        match &*name {
            "1" => {}
            "0" => bad_input!("the intercept cannot be removed"),
            "." => bad_input!("`.` is not supported; name the columns"),
            "s" if self.eat('(') => self.smooth()?,
            _ => {
                let input = self.input(name)?;
                return Ok(vec![vec![self.place(input)?]]);
            }
        }
        Ok(Vec::new())
    }

    fn place(&mut self, input: Input) -> Result<usize> {
        let inputs = &mut self.formula.inputs;
        require!(self.formula.response.as_ref() != Some(&input), "`{}` is on both sides", input.name());
        let place = inputs.iter().position(|known| known.name() == input.name()).unwrap_or(inputs.len());
        require!(
            inputs.get(place).is_none_or(|known| *known == input),
            "`{}` is both a factor and a number",
            input.name()
        );
        inputs.extend((place == inputs.len()).then_some(input));
        Ok(place)
    }

    fn name(&mut self) -> Result<String> {
        for quote in ['`', '"', '\''] {
            if self.eat(quote) {
                let Some((name, rest)) = self.rest.split_once(quote) else { bad_input!("the {quote} is not closed") };
                self.rest = rest;
                return Ok(name.into());
            }
        }
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(self.rest.len());
        require!(end > 0, "expected a column's name; put one with spaces or symbols in `backticks`");
        let name;
        (name, self.rest) = self.rest.split_at(end);
        Ok(name.into())
    }

    fn input(&mut self, name: String) -> Result<Input> {
        if !self.eat('(') {
            return Ok(Input::plain(&name));
        }
        let transform = match &*name {
            "factor" | "as.factor" => Transform::Factor,
            "log" => Transform::Log,
            _ => bad_input!("unknown function `{name}`; {}", did_you_mean(&name, ["s", "factor", "log"])),
        };
        let column = self.name()?;
        self.expect(')').map(|()| Input { column, transform })
    }

    fn smooth(&mut self) -> Result<()> {
        let name = self.name()?;
        let input = self.input(name)?;
        let (input, mut size) = (self.place(input)?, 10);
        while self.eat(',') {
            let option = self.name()?;
            require!(self.eat('='), "a smooth takes one column, then k=");
            match (&*option, self.name()?) {
                ("k", value) => size = value.parse().unwrap_or(0),
                ("bs", value) if value == "tp" => {}
                _ => bad_input!("a smooth takes only k= and bs=\"tp\""),
            }
        }
        require!((3..=MAX_BASIS).contains(&size), "k must be a whole number from 3 to the limit of {MAX_BASIS}");
        require!(self.formula.smooths.iter().all(|smooth| smooth.0 != input), "one column has two smooths");
        require!(self.formula.smooths.len() < MAX_SMOOTHS, "it has more smooths than the limit of {MAX_SMOOTHS}");
        self.formula.smooths.push((input, size));
        self.expect(')')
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
        assert_eq!(Formula::parse("y ~ a + s(x, k = 20, bs=\"tp\")").unwrap().smooths, [(1, 20)]);
        assert!(
            ["y ~ (s(x) + b):c", "y ~ a * (s(x) + b)", "y ~ a - (s(x) + b)"]
                .iter()
                .all(|text| Formula::parse(text).is_err())
        );
        let huge = (0..40).map(|k| format!("x{k}")).join("*");
        assert!(format!("{:#}", Formula::parse(&huge).unwrap_err()).contains("limit of 500"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..Default::default() })]

        #[test]
        fn any_text_gives_a_formula_or_an_input_error(text in "(y ~)?[abs1é()*:+,k=`| -]{0,16}") {
            match Formula::parse(&text) {
                Ok(formula) => prop_assert!(formula.terms.iter().flatten().all(|&input| input < formula.inputs.len())),
                Err(error) => prop_assert!(error.is::<InputError>()),
            }
        }
    }
}
