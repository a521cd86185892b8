//! Matches a method's estimates to a generator's parameters by name.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{InputError, bad_input, require};

use crate::{Estimate, Fit};

const MOST_NAMES_LISTED: usize = 20;

/// A term as all formula languages would agree on it: R's `armnew`, statsmodels' `C(arm)[T.new]` and our `arm[new]`.
fn common_spelling(name: &str) -> String {
    let factor = |part: &str| {
        let inside = ["C(", "factor(", "as.factor("].iter().find_map(|call| part.strip_prefix(call));
        let part = inside.map_or(part.into(), |inside| inside.replacen(')', "", 1));
        let part = part.replace("[T.", "").replace(['[', ']', '`', ' '], "");
        match ["TRUE", "True"].iter().find_map(|level| part.strip_suffix(level)) {
            Some(variable) => format!("{variable}true"),
            None if ["(Intercept)", "Intercept", "const"].contains(&&*part) => "intercept".into(),
            None => part,
        }
    };
    name.split(':').map(factor).sorted().join(":")
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names = names.into_iter().collect_vec();
    let more = if names.len() > MOST_NAMES_LISTED { ", …" } else { "" };
    format!("`{}`{more}", names.iter().take(MOST_NAMES_LISTED).join("`, `"))
}

/// The parameters that have a true value, and a method's other names for any of them.
#[derive(Clone, Debug)]
pub struct Matcher {
    parameters: Vec<String>,
    spellings: Vec<String>,
    /// From the method's name to the generator's.
    renamed: BTreeMap<String, String>,
}

impl Matcher {
    /// `renamed` goes from a method's names to the generator's.
    pub fn new(parameters: &[String], renamed: &BTreeMap<String, String>) -> Self {
        let spellings = parameters.iter().map(|name| common_spelling(name)).collect();
        Self { parameters: parameters.into(), spellings, renamed: renamed.clone() }
    }

    /// The parameter, if there is just one.
    pub fn only(&self) -> Option<&str> {
        self.parameters.iter().exactly_one().ok().map(String::as_str)
    }

    /// For each parameter, its place among a method's `names`. A renaming comes first, then the very name, and then
    /// another spelling of it.
    pub fn places(&self, names: &[String]) -> Result<Vec<Option<usize>>> {
        require!(!names.is_empty(), "it gave no estimates");
        let is_free = |name: &String| !self.renamed.contains_key(name);
        let spellings = std::cell::LazyCell::new(|| {
            let spelling = |name| (is_free(name) && !self.parameters.contains(name)).then(|| common_spelling(name));
            names.iter().map(spelling).collect_vec()
        });
        let place = |(parameter, spelling): (&String, &String)| {
            let rules: [&dyn Fn(usize) -> bool; 3] = [
                &|k| self.renamed.get(&names[k]) == Some(parameter),
                &|k| names[k] == *parameter && is_free(&names[k]),
                &|k| spellings[k].as_ref() == Some(spelling),
            ];
            for rule in rules {
                match (0..names.len()).filter(|&k| rule(k)).at_most_one() {
                    Ok(None) => {}
                    Ok(found) => return Ok(found),
                    Err(_) => bad_input!("it gave more than one estimate of `{parameter}`"),
                }
            }
            Ok(None)
        };
        let places = self.parameters.iter().zip(&self.spellings).map(place).collect::<Result<Vec<_>>>()?;
        require!(
            places.iter().any(Option::is_some),
            "none of its parameters ({}) has a true value: the generator's are {}",
            listed(names),
            listed(&self.parameters)
        );
        Ok(places)
    }

    /// Refuses names of which none matches. Returns a warning if a name on each side is left over.
    pub fn review(&self, names: &[String]) -> Result<Option<String>> {
        let advice = "correct a name, or give the method rename = { \"ITS NAME\" = \"THE TRUTH'S\" }";
        let places = self.places(names).map_err(|error| InputError(format!("{error}; {advice}")))?;
        let lacking = self.parameters.iter().zip(&places).filter(|own| own.1.is_none()).map(|own| own.0).collect_vec();
        let is_spare = |own: &(usize, &String)| !places.contains(&Some(own.0)) && common_spelling(own.1) != "intercept";
        let spare = names.iter().enumerate().filter(is_spare).map(|own| own.1).collect_vec();
        Ok((!lacking.is_empty() && !spare.is_empty()).then(|| {
            format!(
                "gives no estimate of {}, and its {} has no true value; is a name misspelt?",
                listed(lacking),
                listed(spare)
            )
        }))
    }

    /// A fit whose estimates have these `names`, with one for each of the generator's parameters.
    pub fn arrange(&self, names: &[String], mut fit: Fit) -> Result<Fit> {
        fn pick<T: Clone>(values: &mut Vec<T>, places: &[Option<usize>], missing: T) {
            *values =
                places.iter().map(|place| place.and_then(|k| values.get(k)).unwrap_or(&missing).clone()).collect();
        }
        let places = self.places(names)?;
        pick(&mut fit.estimates, &places, Estimate::MISSING);
        fit.extras.iter_mut().for_each(|(_, values)| pick(values, &places, f64::NAN));
        if !fit.draws.is_empty() {
            pick(&mut fit.draws, &places, Vec::new());
        }
        Ok(Fit { is_partial: true, ..fit })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(truths: &str, names: &str) -> Option<Vec<Option<usize>>> {
        let split = |text: &str| text.split(' ').map(String::from).collect_vec();
        Matcher::new(&split(truths), &[("old".into(), "new".into())].into()).places(&split(names)).ok()
    }

    #[test]
    fn each_formula_language_matches_and_an_exact_name_comes_first() {
        for names in [
            "(Intercept) armb sexTRUE:armb",
            "Intercept C(arm)[T.b] arm[T.b]:sex[T.True]",
            "intercept arm[b] arm[b]:sex[true]",
        ] {
            for truths in ["intercept arm[b] arm[b]:sex[true]", "(Intercept) armb armb:sexTRUE"] {
                assert_eq!(places(truths, names), Some(vec![Some(0), Some(1), Some(2)]), "{names}");
            }
        }
        assert_eq!(places("x1 x[1] z", "x[1] x1"), Some(vec![Some(1), Some(0), None]));
        assert_eq!(places("x1 x[1]", "x1"), Some(vec![Some(0), None]));
        assert_eq!(places("new old", "new old"), Some(vec![Some(1), None]));
        assert_eq!([places("x", "X"), places("x", "x x")], [None, None]);
    }
}
