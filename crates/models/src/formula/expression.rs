//! Arithmetic on columns, as within `log()` or `I()`.

use std::{collections::BTreeMap, fmt};

use anyhow::Result;
use itertools::Itertools;
use simnuts_sampler::diagnostics::mean_and_variance;
use simnuts_store::{bad_input, did_you_mean, require};

use super::scanner::Scanner;

/// The functions of one number. `scale` is the other that is known.
type Function = (&'static str, fn(f64) -> f64);
const FUNCTIONS: [Function; 9] = [
    ("I", |x| x),
    ("as.numeric", |x| x),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("log10", f64::log10),
    ("log1p", f64::ln_1p),
    ("sqrt", f64::sqrt),
    ("exp", f64::exp),
    ("abs", f64::abs),
];
/// From the loosest to the tightest. A longer sign comes before the shorter one that it begins with.
const OPERATORS: [&[&str]; 5] = [&["|"], &["&"], &["==", "!=", "<=", ">=", "<", ">"], &["+", "-"], &["*", "/"]];
/// The place of the comparisons. Those before them need brackets, since `|` also has a meaning in a formula.
const COMPARISONS: usize = 2;
const MAX_OPERATORS: usize = 200;

/// A number for each row.
#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    /// The same in all.
    Number(f64),
    /// A column's.
    Column(String),
    /// 1 where a column has this label, and 0 elsewhere; or the reverse, if the flag is false.
    Is(String, String, bool),
    /// A function of one number. Brackets have the name "", and a minus sign "-".
    Call(String, Box<Self>),
    /// Two, with a sign between them.
    Operation(Box<Self>, &'static str, Box<Self>),
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Column(name) => write!(f, "{name}"),
            Self::Is(name, label, holds) => write!(f, "{name} {} \"{label}\"", if *holds { "==" } else { "!=" }),
            Self::Call(name, inner) if name == "-" => write!(f, "-{inner}"),
            Self::Call(name, inner) => write!(f, "{name}({inner})"),
            Self::Operation(left, sign @ ("^" | "/"), right) => write!(f, "{left}{sign}{right}"),
            Self::Operation(left, sign, right) => write!(f, "{left} {sign} {right}"),
        }
    }
}

fn operate(left: f64, sign: &str, right: f64) -> f64 {
    match sign {
        _ if left.is_nan() || right.is_nan() => f64::NAN,
        "+" => left + right,
        "-" => left - right,
        "*" => left * right,
        "/" => left / right,
        "^" => left.powf(right),
        "|" => f64::from(left != 0.0 || right != 0.0),
        "&" => f64::from(left != 0.0 && right != 0.0),
        "==" => f64::from(left == right),
        "!=" => f64::from(left != right),
        "<=" => f64::from(left <= right),
        ">=" => f64::from(left >= right),
        "<" => f64::from(left < right),
        _ => f64::from(left > right),
    }
}

/// Gives a column's numbers or, with a label, where it has that.
type ReadColumn<'a> = dyn FnMut(&str, Option<&str>) -> Result<Vec<f64>> + 'a;

/// The mean and the variance that each `scale()` has met first, by what it holds. New rows are scaled by the same.
pub type Scalings = BTreeMap<String, (f64, f64)>;

impl Expression {
    /// Parses something that is true or false.
    pub fn condition(text: &str) -> Result<Self> {
        let mut scanner = Scanner::new(text);
        let expression = scanner.operations(0)?;
        require!(scanner.rest.trim().is_empty() && expression.is_logical(), "expected a comparison");
        Ok(expression)
    }

    /// Whether it changes by steps with some column.
    pub fn has_steps(&self) -> bool {
        match self {
            Self::Call(_, inner) => inner.has_steps(),
            Self::Operation(left, _, right) => self.is_logical() || left.has_steps() || right.has_steps(),
            _ => self.is_logical(),
        }
    }

    /// The columns that it needs.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Column(name) | Self::Is(name, ..) => vec![name],
            Self::Call(_, inner) => inner.columns(),
            Self::Operation(left, _, right) => [left.columns(), right.columns()].concat(),
        }
    }

    /// Whether it is true or false, which makes it a category, as in R.
    pub fn is_logical(&self) -> bool {
        match self {
            Self::Is(..) => true,
            Self::Call(name, inner) => ["", "I"].contains(&&**name) && inner.is_logical(),
            Self::Operation(_, sign, _) => OPERATORS[..=COMPARISONS].iter().any(|own| own.contains(sign)),
            _ => false,
        }
    }

    /// Its value in each of the `rows`.
    pub fn evaluate(&self, rows: usize, scalings: &mut Scalings, read: &mut ReadColumn) -> Result<Vec<f64>> {
        let each = |values: Vec<f64>, function: &dyn Fn(f64) -> f64| values.into_iter().map(function).collect();
        Ok(match self {
            Self::Number(number) => vec![*number; rows],
            Self::Column(name) => read(name, None)?,
            Self::Is(name, label, holds) => each(read(name, Some(label))?, &|own| if *holds { own } else { 1.0 - own }),
            Self::Call(name, inner) => {
                let values = inner.evaluate(rows, scalings, read)?;
                match (&**name, FUNCTIONS.iter().find(|own| own.0 == name)) {
                    (_, Some(function)) => each(values, &function.1),
                    ("-", _) => each(values, &|own| -own),
                    ("scale", _) => {
                        let finite = || values.iter().copied().filter(|own| own.is_finite()).collect_vec();
                        let (mean, variance) =
                            *scalings.entry(inner.to_string()).or_insert_with(|| mean_and_variance(&finite()));
                        each(values, &|own| (own - mean) / variance.sqrt())
                    }
                    _ => values,
                }
            }
            Self::Operation(left, sign, right) => {
                let (left, right) = (left.evaluate(rows, scalings, read)?, right.evaluate(rows, scalings, read)?);
                left.into_iter().zip(right).map(|(left, right)| operate(left, sign, right)).collect()
            }
        })
    }
}

impl Scanner<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        self.operations(COMPARISONS)
    }

    fn operations(&mut self, level: usize) -> Result<Expression> {
        let Some(signs) = OPERATORS.get(level) else { return self.signed() };
        let mut left = self.operations(level + 1)?;
        for turn in 0..MAX_OPERATORS {
            let Some(sign) = signs.iter().find(|sign| self.eat(sign)) else { return Ok(left) };
            require!(level != COMPARISONS || turn == 0, "comparisons cannot be chained; write such as 0 < x & x < 1");
            left = match left {
                Expression::Column(name) if ["==", "!="].contains(sign) && (self.sees("\"") || self.sees("'")) => {
                    Expression::Is(name, self.name()?, *sign == "==")
                }
                _ => Expression::Operation(left.into(), sign, self.operations(level + 1)?.into()),
            };
        }
        bad_input!("it has more operations in a row than the limit of {MAX_OPERATORS}")
    }

    /// As in R, a power binds more tightly than a minus sign, and from the right.
    fn signed(&mut self) -> Result<Expression> {
        self.deeper()?;
        let mut expression =
            if self.eat("-") { Expression::Call("-".into(), self.signed()?.into()) } else { self.operand()? };
        if self.eat("^") || self.eat("**") {
            expression = Expression::Operation(expression.into(), "^", self.signed()?.into());
        }
        self.shallower();
        Ok(expression)
    }

    fn operand(&mut self) -> Result<Expression> {
        if self.eat("(") {
            return self.call("");
        }
        let may_be_number = self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let mut name = self.name()?;
        if may_be_number && name.ends_with(['e', 'E']) && self.eat("-") {
            name = format!("{name}-{}", self.name()?);
        }
        match name.parse() {
            Ok(number) if may_be_number => Ok(Expression::Number(number)),
            _ if self.eat("(") => self.call(&name),
            _ => Ok(Expression::Column(name)),
        }
    }

    /// The rest of a call, after its opening bracket.
    pub(super) fn call(&mut self, name: &str) -> Result<Expression> {
        let known = || FUNCTIONS.iter().map(|own| own.0).chain(["scale"]);
        let advice = || match name {
            "poly" | "ns" | "bs" => "write such as x + I(x^2), or s(x)".into(),
            "strata" | "cluster" | "frailty" => "write the column as a term, or as (1 | column)".into(),
            "factor" | "s" | "offset" => "it cannot stand within another".into(),
            _ => did_you_mean(name, known().chain(["factor", "s", "offset"])),
        };
        require!(
            name.is_empty() || known().contains(name),
            "the function `{name}` is not supported here; {}",
            advice()
        );
        let inner = self.operations(0)?;
        require!(!self.sees(","), "further arguments to `{name}` are not supported");
        self.expect(")").map(|()| Expression::Call(name.into(), inner.into()))
    }
}
