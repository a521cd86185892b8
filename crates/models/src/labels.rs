//! Turns a column's labels into the levels of a category.

use std::{borrow::Cow, cmp::Reverse, collections::HashMap};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Cells, option, parse_number};
use unicode_normalization::UnicodeNormalization;

/// How many names a message lists.
const MOST_LISTED: usize = 12;

/// A category as it was read.
pub struct Category {
    /// In order.
    pub levels: Vec<String>,
    /// Each row's place among them.
    pub codes: Vec<Option<usize>>,
    /// A remark on the spellings that were taken for one level, if any were.
    pub merged: Option<String>,
}

pub(crate) fn folded(text: &str) -> String {
    text.nfkc().flat_map(char::to_lowercase).collect()
}

pub(crate) fn as_number(label: &str) -> Option<f64> {
    parse_number(label, '.').or_else(|| parse_number(label, ','))
}

/// Labels that differ only in case, spacing, Unicode form or a final full stop, or that spell one number, share a key.
pub(crate) fn level_key(label: &str) -> String {
    let label = folded(label);
    // Two long ids can be one float.
    as_number(&label)
        .filter(|number| number.abs() < 1e15)
        .map_or_else(|| label.trim_end_matches('.').split_whitespace().join(" "), |number| number.to_string())
}

/// The place of the level that a user means by `label`: the one spelt so, or else the only one with its key.
pub(crate) fn find_level(levels: &[String], label: &str) -> Option<usize> {
    let alike = || levels.iter().positions(|level| level_key(level) == level_key(label)).exactly_one().ok();
    levels.iter().position(|level| level == label.trim()).or_else(alike)
}

/// The first few `names`, in backticks.
pub(crate) fn listed<S: std::fmt::Display>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(MOST_LISTED).map(|name| format!("`{name}`")).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Whether case carries the meaning among these spellings of one key, as it does in the genotypes `Aa`, `A/a` and
/// `AaBb`, and in `aB` or `mM`, which no one types for a word.
fn case_matters(spellings: &[&str]) -> bool {
    spellings.iter().any(|label| {
        let letters = label.chars().filter(|&c| c != '/').collect_vec();
        let is_pair =
            |pair: &[char]| pair.len() == 2 && pair[0].is_alphabetic() && pair[0].eq_ignore_ascii_case(&pair[1]);
        letters.chunks(2).all(is_pair) || matches!(letters[..], [a, b] if a.is_lowercase() && b.is_uppercase())
    })
}

/// A factor keeps the levels and the order that its file stores.
fn stored(texts: &[Option<Cow<str>>], levels: &[String]) -> Category {
    let present = texts.iter().flatten().map(|text| &**text).counts();
    let levels = levels.iter().filter(|level| present.contains_key(level.as_str())).cloned().collect_vec();
    let places: HashMap<&str, usize> = levels.iter().map(String::as_str).zip(0..).collect();
    let codes = texts.iter().map(|text| text.as_ref().map(|text| places[&**text])).collect();
    Category { codes, levels, merged: None }
}

impl Category {
    /// Unless the file stores a factor, the levels are sorted, numbers by value, and each takes its commonest
    /// spelling. With `is_exact`, each spelling is a level of its own.
    pub fn read(cells: Cells, is_exact: bool) -> Result<Self> {
        let texts = cells.texts()?;
        if let Some((levels, _)) = cells.stored_levels() {
            return Ok(stored(&texts, levels));
        }
        let present = || texts.iter().zip(0..).filter_map(|(text, row)| Some((text.as_deref()?, row)));
        let row_of: HashMap<&str, usize> = present().collect();
        let mut by_key: IndexMap<String, Vec<&str>> = IndexMap::new();
        let by_count = present().map(|cell| cell.0).counts().into_iter();
        for (text, _) in by_count.sorted_by_key(|&(text, count)| (Reverse(count), text)) {
            by_key.entry(level_key(text)).or_default().push(text);
        }
        let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
        for (key, all) in &by_key {
            let is_fraction = as_number(key).is_some_and(|number| number.fract() != 0.0);
            if is_exact || case_matters(all) {
                groups.extend(all.iter().map(|&spelling| (&**key, vec![spelling])));
            } else if let Some(other) = all.iter().find(|other| is_fraction && other.len() != all[0].len()) {
                let cause = format!("`{}` and `{other}` could be one level or two", all[0]);
                return Err(cells.error(
                    row_of[other],
                    format!("{cause}; spell them alike, or give {flag}", flag = option("exact_labels")),
                ));
            } else {
                groups.push((key, all.clone()));
            }
        }
        // The column as a whole settles its decimal mark.
        let numbers = cells.numbers().ok();
        let position = |(key, all): &(&str, Vec<&str>)| {
            numbers.as_ref().map(|numbers| numbers[row_of[all[0]]]).or(as_number(key)).unwrap_or(f64::INFINITY)
        };
        groups.sort_by(|a, b| position(a).total_cmp(&position(b)).then(a.cmp(b)));

        let places: HashMap<&str, usize> =
            groups.iter().zip(0..).flat_map(|((_, all), code)| all.iter().map(move |&text| (text, code))).collect();
        let merged = groups.iter().filter(|(_, all)| all.len() > 1).take(MOST_LISTED);
        let merged = merged.map(|(_, all)| format!("{} as `{}`", listed(&all[1..]), all[0])).join("; ");
        Ok(Self {
            levels: groups.iter().map(|(_, all)| all[0].to_owned()).collect(),
            codes: texts.iter().map(|text| text.as_ref().map(|text| places[&**text])).collect(),
            merged: (!merged.is_empty()).then(|| {
                let name = cells.name();
                format!(
                    "In `{name}`, merged the spellings {merged}. To keep them apart, give {flag} {name}.",
                    flag = option("exact_labels")
                )
            }),
        })
    }
}
