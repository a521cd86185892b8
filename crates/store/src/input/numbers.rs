//! Numbers as people spell them.

/// Reads a finite number whose decimal mark is `decimal` (`.` or `,`). The other mark, a space or
/// an apostrophe may separate thousands.
pub fn parse_number(text: &str, decimal: char) -> Option<f64> {
    let finite = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    if decimal == '.'
        && let Some(number) = finite(text)
    {
        return Some(number);
    }
    let text = text.replace(['−', '–'], "-");
    let (whole, fraction) = text.split_once(decimal).unwrap_or((&text, ""));
    let separates = |c: char| ".,'’".contains(c) || c.is_whitespace();
    let mut groups = whole.trim_start_matches(['-', '+']).split(separates);
    let first = groups.next()?;
    let leads_thousands = (1..=3).contains(&first.len()) && !first.starts_with('0');
    if !groups.all(|group| leads_thousands && group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit())) {
        return None;
    }
    let whole = whole.replace(separates, "");
    finite(&if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") })
}

/// The decimal mark that `text` proves, by being a number with that one alone.
pub(super) fn proven_mark(text: &str) -> Option<char> {
    if !text.contains(['.', ',']) {
        return None;
    }
    match (parse_number(text, '.'), parse_number(text, ',')) {
        (Some(_), None) => Some('.'),
        (None, Some(_)) => Some(','),
        _ => None,
    }
}

/// What stands inside `(0.15)`, which is how accountants write −0.15.
pub(super) fn bracketed(text: &str) -> Option<&str> {
    text.strip_prefix('(')?.strip_suffix(')').map(str::trim).filter(|inside| !inside.starts_with(['-', '+', '−', '–']))
}

/// `Inf`, `-Infinity` or `∞`.
pub(super) fn parse_infinity(text: &str) -> Option<f64> {
    text.replace(['−', '–'], "-").replace('∞', "inf").parse().ok().filter(|number: &f64| number.is_infinite())
}

/// Whether `text` is a number, perhaps with a currency or a percent sign. `(1)` could be a label, but `(1.5)` is none.
pub(super) fn looks_numeric(text: &str) -> bool {
    let text = bracketed(text).filter(|inside| inside.contains(['.', ','])).unwrap_or(text);
    let bare = text.trim_matches(|c: char| "%$€£'= ".contains(c));
    text.contains(|c: char| c.is_ascii_digit()) && parse_number(bare, '.').or_else(|| parse_number(bare, ',')).is_some()
}
