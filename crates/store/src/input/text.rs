//! What typed text means, other than a number.

use chrono::{DateTime, Timelike, Utc};
use itertools::Itertools;

use super::values::Cell;

pub(super) const SECONDS_IN_A_DAY: f64 = 86_400.0;

const MISSING: [&str; 8] = ["", "NA", "N/A", "NaN", "null", ".", "#N/A", "<NA>"];

pub(super) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing))
}

/// What a spreadsheet shows, and exports, where a formula fails or a column is too narrow.
pub(super) fn is_spreadsheet_error(text: &str) -> bool {
    match text.strip_prefix('#') {
        Some(rest) => {
            rest.ends_with(['!', '?']) && rest.starts_with(|c: char| c.is_uppercase() || "¡¿".contains(c))
                || rest.len() >= 2 && rest.bytes().all(|byte| byte == b'#')
        }
        None => text.strip_prefix("Err:").is_some_and(|code| code.parse::<u16>().is_ok()),
    }
}

fn is_digits(text: &str, lengths: &[usize]) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` is a date or a time in any common spelling, such as `3/4/21`, `5-Jan-2020` or `08:30`.
pub(super) fn looks_like_a_time(text: &str) -> bool {
    let is_date = |word: &str| {
        ['/', '.', '-'].into_iter().filter_map(|mark| word.split(mark).collect_tuple()).any(|(first, month, last)| {
            let is_month = is_digits(month, &[1, 2]) || month.len() == 3 && month.chars().all(char::is_alphabetic);
            is_month
                && (is_digits(first, &[4]) && is_digits(last, &[1, 2])
                    || is_digits(first, &[1, 2]) && is_digits(last, &[2, 4]))
        })
    };
    let is_clock = |word: &str| {
        let mut parts = word.split(':');
        parts.next().is_some_and(|hours| is_digits(hours, &[1, 2]))
            && parts.next().is_some_and(|minutes| is_digits(minutes, &[2]))
    };
    text.starts_with(|c: char| c.is_ascii_digit()) && text.split([' ', 'T']).any(|word| is_date(word) || is_clock(word))
}

pub(super) fn date(moment: DateTime<Utc>) -> Cell<'static> {
    Cell::Date(moment.timestamp_millis() as f64 / 1e3 / SECONDS_IN_A_DAY)
}

/// A date or a time in the one spelling that is not ambiguous: ISO 8601.
pub(super) fn parse_time(text: &str) -> Option<Cell<'static>> {
    let clock = || {
        let time: chrono::NaiveTime = text.parse().ok().filter(|_| text.matches(':').count() == 2)?;
        Some(Cell::Duration(f64::from(time.num_seconds_from_midnight()) + f64::from(time.nanosecond()) / 1e9))
    };
    arrow_cast::parse::string_to_datetime(&Utc, text).ok().map(date).or_else(clock)
}

/// The ISO 8601 spelling of [`Cell::Date`].
pub(super) fn spell_date(days: f64) -> String {
    match DateTime::from_timestamp_millis((days * SECONDS_IN_A_DAY * 1e3).round() as i64) {
        Some(moment) if days.fract() == 0.0 => moment.date_naive().to_string(),
        Some(moment) => moment.naive_utc().to_string(),
        None => days.to_string(),
    }
}
