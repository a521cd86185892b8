//! The posterior probability of a statement about any model's parameters.

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_analysis::{Analysis, draws::rounded};
use simnuts_models::formula::{Expression, Scalings};
use simnuts_sampler::{CHAINS, diagnostics::mcse_mean};
use simnuts_store::{Column, Frame, bad_input, did_you_mean, require};

const LONGEST: usize = 2000;

/// Such as `arm[new] > 0.1`, or `a > 0 & abs(b - c) < 1`.
pub struct Hypothesis {
    text: String,
    /// Its columns are places among the `parameters`.
    condition: Expression,
    parameters: Vec<String>,
}

fn bare(text: &str) -> String {
    text.replace(|c: char| c.is_whitespace() || c == '`', "")
}

fn is_in_a_name(c: char) -> bool {
    c.is_alphanumeric() || "._".contains(c)
}

impl Hypothesis {
    /// A parameter's name can hold any sign, so the longest of the `known` ones that fits is taken wherever one begins.
    pub fn parse(text: &str, known: &[&String]) -> Result<Self> {
        require!(text.len() <= LONGEST, "a hypothesis is longer than the limit of {LONGEST} characters");
        let spellings = known
            .iter()
            .flat_map(|&name| {
                [bare(name), bare(&rounded(name)), bare(&name.rsplit(':').join(":"))].map(|own| (own, name))
            })
            .collect_vec();
        let (whole, mut marked, mut parameters) = (bare(text), String::new(), Vec::new());
        let mut rest = &*whole;
        let mut parse = || {
            while let Some(first) = rest.chars().next() {
                let fits = |own: &&(String, &String)| {
                    rest.strip_prefix(&own.0)
                        .is_some_and(|after| !after.starts_with(|c| is_in_a_name(c) || "[:(".contains(c)))
                };
                let word = rest.find(|c| !is_in_a_name(c)).unwrap_or(rest.len());
                let length = if let Some((spelling, name)) =
                    spellings.iter().filter(fits).max_by_key(|own| (own.0.len(), own.0 == bare(own.1)))
                {
                    marked += &format!("`{}`", parameters.len());
                    parameters.push((*name).clone());
                    spelling.len()
                } else if word > 0 && !first.is_ascii_digit() && first != '.' && !rest[word..].starts_with('(') {
                    let name = rest.split(['<', '>', '=', '&', '|', '+', '*', '/', ')']).next().unwrap_or(rest);
                    bad_input!("no Bayesian method has the parameter `{name}`; {}", did_you_mean(name, known));
                } else {
                    marked += &rest[..word.max(first.len_utf8())];
                    word.max(first.len_utf8())
                };
                rest = &rest[length..];
            }
            let condition = Expression::condition(&marked)?;
            let is_marked = |column: &&str| column.parse().is_ok_and(|place: usize| place < parameters.len());
            require!(
                !parameters.is_empty() && condition.columns().iter().all(is_marked),
                "it must compare parameters and numbers"
            );
            anyhow::Ok(condition)
        };
        let condition = parse().with_context(|| format!("the hypothesis `{text}`"))?;
        Ok(Self { text: text.into(), condition, parameters })
    }

    /// Its probability and the Monte Carlo error of that, if the `draws` have its parameters.
    fn test(&self, draws: &Frame) -> Option<[f64; 2]> {
        let column = |name: &String| draws.columns.get(name).or_else(|| draws.columns.get(&rounded(name)));
        let columns: Vec<&Column> = self.parameters.iter().map(column).collect::<Option<_>>()?;
        let mut read = |place: &str, _: Option<&str>| {
            let column = columns[place.parse::<usize>()?];
            Ok((0..draws.rows()).map(|row| column.number(row)).collect())
        };
        let holds = self.condition.evaluate(draws.rows(), &mut Scalings::new(), &mut read).ok()?;
        let probability = holds.iter().sum::<f64>() / holds.len() as f64;
        Some([probability, if probability > 0.0 && probability < 1.0 { mcse_mean(&holds, CHAINS) } else { f64::NAN }])
    }

    /// Adds the table `hypotheses` to each method that has draws of them, and a warning for any that gets no answer.
    pub fn test_all(all: &[Self], analysis: &mut Analysis) {
        let mut open = all.iter().map(|own| &own.text).collect_vec();
        for fit in analysis.results.iter_mut().map(|own| &mut own.fit) {
            let Some((_, draws)) = fit.tables.iter().find(|own| own.0 == "draws") else { continue };
            let found = all
                .iter()
                .filter_map(|own| Some((&own.text, own.test(draws).filter(|own| !own[0].is_nan())?)))
                .collect_vec();
            open.retain(|text| found.iter().all(|own| own.0 != *text));
            let table = Frame::default()
                .with("hypothesis", Column::texts(found.iter().map(|own| own.0)))
                .with("probability", Column::floats(found.iter().map(|own| own.1[0])))
                .with("mcse", Column::floats(found.iter().map(|own| own.1[1])));
            fit.tables.extend((!found.is_empty()).then_some(("hypotheses", table)));
        }
        let cause = "no method has draws of its parameters, or it is undefined in some of them";
        analysis
            .warnings
            .extend(open.iter().map(|text| format!("the hypothesis `{text}` has no probability: {cause}")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_signs_in_them_are_found_whole() {
        let names = ["x", "x:g[a > b]", "I(x^2)", "Omega[1,2]"].map(String::from);
        let parse = |text| Hypothesis::parse(text, &names.each_ref()).map(|own| own.parameters);
        assert_eq!(
            parse("x:g[a > b] - x > 1e-3 & exp(I(x^2)) < Omega[1, 2]").unwrap(),
            [1, 0, 2, 3].map(|k| names[k].clone())
        );
        assert!(
            ["x", "0 < x < 1", "xx > 0", "x[1] > 0", "1 > 0", "x > 'a'", "x = 0", "x > 2x", ""]
                .iter()
                .all(|text| parse(text).is_err())
        );
    }
}
