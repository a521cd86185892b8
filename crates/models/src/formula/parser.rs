//! The grammar of a formula.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{bad_input, require};

use super::{Companion, Expression, Formula, GroupTerm, Input, SmoothTerm, Term, Transform, scanner::Scanner};

const MAX_TERMS: usize = 500;
const MAX_BASIS: usize = 100;
const MAX_SMOOTHS: usize = 20;
const MAX_GROUP_TERMS: usize = 50;

/// Also returns the length of what it did not read.
pub(super) fn parse(text: &str) -> (Result<Formula>, usize) {
    let mut parser = Parser { scanner: Scanner::new(text), formula: Formula::default() };
    (parser.formula().map(|()| parser.formula), parser.scanner.rest.len())
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    formula: Formula,
}

fn input_of(expression: Expression) -> Result<Input> {
    let Some(first) = expression.columns().first().map(|own| own.trim().to_owned()) else {
        bad_input!("`{expression}` has no column")
    };
    let is_plain = matches!(expression, Expression::Column(_));
    Ok(Input { column: first, transform: if is_plain { Transform::None } else { Transform::Computed(expression) } })
}

fn joined(terms: impl IntoIterator<Item = Term>) -> Result<Vec<Term>> {
    let terms = terms.into_iter().unique().collect_vec();
    require!(terms.len() <= MAX_TERMS, "it has more terms than the limit of {MAX_TERMS}");
    Ok(terms)
}

impl Parser<'_> {
    /// The number of smooths, offsets and group terms so far, none of which is a term.
    fn specials(&self) -> usize {
        self.formula.smooths.len() + self.formula.offsets.len() + self.formula.groups.len()
    }

    /// Every product of two terms. `specials` is how many there were before either side was read.
    fn crossed(&self, left: &[Term], right: &[Term], specials: usize) -> Result<Vec<Term>> {
        require!(
            !left.is_empty() && !right.is_empty() && self.specials() == specials,
            "a smooth, an offset, a group term or the intercept cannot be part of an interaction"
        );
        let product = |(b, a): (&Term, &Term)| a.iter().chain(b).copied().sorted().dedup().collect();
        joined(right.iter().cartesian_product(left).map(product))
    }

    fn formula(&mut self) -> Result<()> {
        if self.scanner.rest.contains('~') && !self.scanner.eat("~") {
            self.response()?;
            self.scanner.expect("~")?;
        }
        let terms = self.sum()?;
        require!(!self.scanner.sees("|"), "put a group term in brackets, as in (1 | site)");
        require!(self.scanner.rest.is_empty(), "expected `+`, `-`, `*`, `:` or the end");
        self.formula.terms = terms.into_iter().sorted_by_key(Vec::len).collect();
        Ok(())
    }

    /// An argument of a call, with the sign that follows it.
    fn argument(&mut self, closing: &str) -> Result<Input> {
        let input = input_of(self.scanner.expression()?)?;
        self.scanner.expect(closing).map(|()| input)
    }

    fn survival(&mut self) -> Result<(Input, Input)> {
        let mut named = |closing, name: &str| {
            require!(
                self.scanner.argument_name().is_none_or(|own| own == name),
                "write Surv(time, status), in that order"
            );
            let input = input_of(self.scanner.expression()?)?;
            require!(self.scanner.eat(closing), "only right-censored times are supported, as in Surv(time, status)");
            anyhow::Ok(input)
        };
        Ok((named(",", "time")?, named(")", "event")?))
    }

    fn response(&mut self) -> Result<()> {
        let (response, companion) = if self.scanner.eat_call("Surv") || self.scanner.eat_call("survival::Surv") {
            self.survival().map(|(time, status)| (status, Some((Companion::Time, time))))?
        } else if self.scanner.eat_call("cbind") {
            (self.argument(",")?, Some((Companion::Failures, self.argument(")")?)))
        } else {
            let name = self.scanner.name()?;
            (self.input(name)?, None)
        };
        (self.formula.response, self.formula.companion) = (Some(response), companion);
        let mut sign = "|";
        while self.scanner.eat(std::mem::replace(&mut sign, "+")) {
            if self.formula.companion.is_none() && self.scanner.eat_call("trials") {
                let trials = self.scanner.expression()?;
                let column = trials.columns().first().map(|&own| own.into()).or(self
                    .formula
                    .response
                    .clone()
                    .map(|own| own.column));
                let input =
                    Input { column: column.unwrap_or_default(), transform: Transform::Computed(trials.clone()) };
                self.formula.companion = Some((Companion::Trials, input_of(trials).unwrap_or(input)));
                self.scanner.expect(")")?;
            } else if self.scanner.eat_call("weights") {
                self.formula.weights = Some(self.argument(")")?);
            } else {
                bad_input!("only trials() and weights() are supported after the outcome");
            }
        }
        Ok(())
    }

    fn sum(&mut self) -> Result<Vec<Term>> {
        let mut terms = if self.scanner.sees("-") { Vec::new() } else { self.product()? };
        loop {
            if self.scanner.eat("+") && !self.scanner.sees("-") {
                terms = joined(terms.into_iter().chain(self.product()?))?;
            } else if self.scanner.eat("-") {
                let (specials, is_one, removed) = (self.specials(), self.scanner.sees("1"), self.product()?);
                require!(self.specials() == specials, "a smooth, an offset or a group term cannot be removed");
                if removed.is_empty() {
                    self.formula.lacks_intercept = is_one;
                }
                terms.retain(|term| !removed.contains(term));
            } else {
                return Ok(terms);
            }
        }
    }

    fn product(&mut self) -> Result<Vec<Term>> {
        let (specials, mut terms) = (self.specials(), self.interaction()?);
        loop {
            let added = if self.scanner.eat("*") {
                let right = self.interaction()?;
                [right.clone(), self.crossed(&terms, &right, specials)?].concat()
            } else if self.scanner.eat("/") {
                let (all, right) = (terms.concat(), self.interaction()?);
                self.crossed(&Vec::from_iter((!all.is_empty()).then_some(all)), &right, specials)?
            } else {
                return Ok(terms);
            };
            terms = joined(terms.into_iter().chain(added))?;
        }
    }

    fn interaction(&mut self) -> Result<Vec<Term>> {
        let (specials, mut terms) = (self.specials(), self.power()?);
        while self.scanner.eat(":") {
            let right = self.power()?;
            terms = self.crossed(&terms, &right, specials)?;
        }
        Ok(terms)
    }

    fn power(&mut self) -> Result<Vec<Term>> {
        let (specials, base) = (self.specials(), self.atom()?);
        if !self.scanner.eat("^") {
            return Ok(base);
        }
        let order: usize = self.scanner.name()?.parse().unwrap_or(0);
        require!(order > 0, "a power must be a whole number from 1 up");
        // R would take x^2 for x, in silence.
        require!(base.len() > 1, "`^` crosses terms, as in (a + b)^2; for a square, write I(x^2)");
        let mut terms = base.clone();
        for _ in 1..order.min(base.len()) {
            terms = joined(base.iter().cloned().chain(self.crossed(&base, &terms, specials)?.into_iter().sorted()))?;
        }
        Ok(terms)
    }

    fn atom(&mut self) -> Result<Vec<Term>> {
        if self.scanner.eat("(") {
            return self.bracket();
        }
        let name = self.scanner.name()?;
        match &*name {
            "0" | "1" => self.formula.lacks_intercept = name == "0",
            "." => bad_input!("`.` is not supported; name the columns"),
            "s" if self.scanner.eat("(") => self.smooth()?,
            "offset" if self.scanner.eat("(") => {
                let offset = self.argument(")")?;
                require!(!self.formula.offsets.contains(&offset), "it has one offset twice");
                self.formula.offsets.push(offset);
            }
            _ => {
                let input = self.input(name)?;
                return Ok(vec![vec![self.place(input)?]]);
            }
        }
        Ok(Vec::new())
    }

    /// Terms in brackets, or a group term.
    fn bracket(&mut self) -> Result<Vec<Term>> {
        self.scanner.deeper()?;
        let (specials, lacked) = (self.specials(), std::mem::take(&mut self.formula.lacks_intercept));
        let mut terms = self.sum()?;
        if self.scanner.eat("|") {
            require!(self.specials() == specials, "a smooth, an offset or a group term cannot vary by group");
            let has_intercept = !std::mem::take(&mut self.formula.lacks_intercept);
            self.group_terms(has_intercept, std::mem::take(&mut terms))?;
        }
        self.formula.lacks_intercept |= lacked;
        self.scanner.shallower();
        self.scanner.expect(")").map(|()| terms)
    }

    /// What follows the first `|`.
    fn group_terms(&mut self, has_intercept: bool, mut terms: Vec<Term>) -> Result<()> {
        require!(has_intercept || !terms.is_empty(), "the group term has no effects");
        terms.sort_by_key(Vec::len);
        let parts = match self.scanner.eat("|") {
            true => has_intercept
                .then(|| (true, Vec::new()))
                .into_iter()
                .chain(terms.into_iter().map(|term| (false, vec![term])))
                .collect(),
            false => vec![(has_intercept, terms)],
        };
        let mut by = Vec::new();
        loop {
            let name = self.scanner.name()?;
            let Input { column, transform } = self.input(name)?;
            require!(!matches!(transform, Transform::Computed(_)), "groups must be given by a column");
            let groupings = &mut self.formula.groupings;
            by.push(groupings.iter().position(|own| *own == column).unwrap_or(groupings.len()));
            groupings.extend(by.contains(&groupings.len()).then_some(column));
            if self.scanner.eat(":") {
                continue;
            }
            let term = |(has_intercept, terms): &(bool, Vec<Term>)| GroupTerm {
                by: by.clone(),
                has_intercept: *has_intercept,
                terms: terms.clone(),
            };
            self.formula.groups.extend(parts.iter().map(term));
            require!(
                self.formula.groups.len() <= MAX_GROUP_TERMS,
                "it has more group terms than the limit of {MAX_GROUP_TERMS}"
            );
            if !self.scanner.eat("/") {
                return Ok(());
            }
        }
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

    fn input(&mut self, name: String) -> Result<Input> {
        if !self.scanner.eat("(") {
            return Ok(Input::plain(&name));
        } else if !["factor", "as.factor"].contains(&&*name) {
            return input_of(self.scanner.call(&name)?);
        }
        let column = self.scanner.name()?;
        self.scanner.expect(")").map(|()| Input { column, transform: Transform::Factor })
    }

    fn named_input(&mut self) -> Result<usize> {
        let name = self.scanner.name()?;
        self.input(name).and_then(|input| self.place(input))
    }

    fn smooth(&mut self) -> Result<()> {
        let mut smooth = SmoothTerm { input: self.named_input()?, size: 10, by: None };
        while self.scanner.eat(",") {
            match self.scanner.argument_name().as_deref() {
                None => bad_input!("a smooth of several columns is not supported"),
                Some("k") => smooth.size = self.scanner.name()?.parse().unwrap_or(0),
                Some("by") => smooth.by = Some(self.named_input()?),
                Some("bs") if self.scanner.name()? == "tp" => {}
                _ => bad_input!("a smooth takes only k=, by= and bs=\"tp\""),
            }
        }
        let smooths = &mut self.formula.smooths;
        require!((3..=MAX_BASIS).contains(&smooth.size), "k must be a whole number from 3 to the limit of {MAX_BASIS}");
        require!(smooths.iter().all(|own| own.input != smooth.input), "one column has two smooths");
        require!(smooths.len() < MAX_SMOOTHS, "it has more smooths than the limit of {MAX_SMOOTHS}");
        smooths.push(smooth);
        self.scanner.expect(")")
    }
}
