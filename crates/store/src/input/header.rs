//! Finds the header among the first rows.

/// How many non-empty rows may come before the header.
pub(super) const SEARCH_ROWS: usize = 50;

/// A name without what people vary: case, spaces and punctuation between words.
fn simplified(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !c.is_whitespace() && !"_-.".contains(*c)).flat_map(char::to_lowercase)
}

/// Whether two names of columns differ only in case, spacing or punctuation.
pub fn is_same_name(one: &str, other: &str) -> bool {
    simplified(one).eq(simplified(other))
}

/// `Flow (mL/s)` without its unit.
pub(super) fn without_unit(name: &str) -> &str {
    match name.find(['(', '[']) {
        Some(start) if start > 0 && name.ends_with([')', ']']) => &name[..start],
        _ => name,
    }
}

/// How much a row looks like the header: the expected names in it, then its filled cells.
pub(super) type Score = (usize, usize);

/// The index and score of the first row with the most expected names, or else of the first widest.
pub(super) fn find<S: AsRef<str>>(rows: &[Vec<S>], expected: &[&str]) -> Option<(usize, Score)> {
    let expected: Vec<String> = expected.iter().map(|name| simplified(without_unit(name)).collect()).collect();
    let score = |row: &Vec<S>| {
        let names: Vec<String> = row.iter().map(|cell| simplified(without_unit(cell.as_ref())).collect()).collect();
        let found = expected.iter().filter(|name| names.contains(name)).count();
        (found, names.iter().filter(|name| !name.is_empty()).count())
    };
    rows.iter().map(score).enumerate().rev().max_by_key(|&(_, score)| score).filter(|&(_, score)| score.1 > 0)
}
