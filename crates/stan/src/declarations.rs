//! The variables of a program's `data` block.

use itertools::Itertools;

use crate::source::{Source, Token};

/// The types whose one size is that of both their rows and their columns.
const SQUARE: [&str; 4] = ["corr_matrix", "cov_matrix", "cholesky_factor_corr", "cholesky_factor_cov"];

/// One variable of the data.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    /// Its name.
    pub name: String,
    /// Whether it holds integers.
    pub is_integer: bool,
    /// The expression for the size of each dimension. `None` for a tuple.
    pub sizes: Option<Vec<String>>,
}

/// Each token with the number of brackets around it. A bracket itself counts as outside.
fn with_depths<'a>(tokens: &[Token<'a>]) -> Vec<(usize, Token<'a>)> {
    let (mut depth, mut is_in_bounds) = (0_usize, false);
    let place = |&token: &Token<'a>| {
        // A comparison within bounds must be in round brackets.
        let opens_bounds = token.text == "<" && depth == 0;
        let closes_bounds = token.text == ">" && depth == 1 && is_in_bounds;
        is_in_bounds ^= opens_bounds || closes_bounds;
        depth = depth.saturating_sub((closes_bounds || [")", "]", "}"].contains(&token.text)).into());
        let own = depth;
        depth += usize::from(opens_bounds || ["(", "[", "{"].contains(&token.text));
        (own, token)
    };
    tokens.iter().map(place).collect()
}

fn declare(code: &str, statement: &[Token]) -> Vec<Declaration> {
    let tokens = with_depths(statement);
    let mut words = tokens.iter().filter(|own| own.0 == 0 && own.1.is_name()).map(|own| own.1.text);
    let kind = words.find(|&word| word != "array").unwrap_or_default();
    let (mut sizes, mut start, mut in_last_brackets) = (Vec::new(), None, 0);
    for (depth, token) in &tokens {
        match (depth, token.text, start) {
            (0, "[", _) => (start, in_last_brackets) = (Some(token.end()), 0),
            (0, "]", Some(first)) | (1, ",", Some(first)) => {
                sizes.push(code[first..token.start].trim_matches(' ').to_owned());
                (start, in_last_brackets) = ((token.text == ",").then(|| token.end()), in_last_brackets + 1);
            }
            _ => {}
        }
    }
    sizes.extend(sizes.last().cloned().filter(|_| SQUARE.contains(&kind) && in_last_brackets == 1));
    sizes.extend(kind.starts_with("complex").then(|| "2".into()));
    let sizes = (kind != "tuple").then_some(sizes);
    words.map(|name| Declaration { name: name.into(), is_integer: kind == "int", sizes: sizes.clone() }).collect()
}

impl Source {
    pub fn declarations(&self) -> Vec<Declaration> {
        let tokens = self.block(&["data"]).unwrap_or_default().0;
        tokens.split(|own| own.text == ";").flat_map(|statement| declare(&self.code, statement)).collect_vec()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn source(code: &str) -> anyhow::Result<Source> {
        Source::read("a.stan", &[], &mut |name| Ok(if name == "a.stan" { code } else { "int M; // ;" }.into()))
    }

    #[test]
    fn types_bounds_comments_and_includes_are_read() {
        let code = "functions { real data(real x) { return x; } } /* data { int no; } */
            data { int<lower=(1 > 0), upper={2, 3}[1]> N, K; #include <m.stan>
            array[N, max(K, 2)] cov_matrix[K] S; cholesky_factor_cov[N, K] L; tuple(real, array[2] int) t; complex z; }
            transformed data { int J; }";
        let found = source(code).unwrap().declarations();
        let shown = found.iter().map(|own| format!("{} {} {:?}", own.name, own.is_integer, own.sizes));
        let expected = [
            "N true Some([])",
            "K true Some([])",
            "M true Some([])",
            r#"S false Some(["N", "max(K, 2)", "K", "K"])"#,
            r#"L false Some(["N", "K"])"#,
            "t false None",
            r#"z false Some(["2"])"#,
        ];
        assert_eq!(shown.collect_vec(), expected);
        assert_eq!(source(code).unwrap().place_of("S").unwrap(), "a.stan, line 3");
        assert_eq!(source(code).unwrap().place_of("M").unwrap(), "m.stan, line 1");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn any_text_is_read_without_a_panic(code in r#"(data ?\{|model ?\{|int|array|#include|[\]\[(){}<>,;"'/*é\n x]){0,40}"#) {
            if let Ok(source) = source(&code) {
                prop_assert!(source.declarations().iter().all(|own| source.code.contains(&own.name)));
                prop_assert_eq!(source.traced().lines().count(), source.code.lines().count());
                source.relocate(&format!("in 'string', line 900, column 1\n{code}"));
            }
        }
    }
}
