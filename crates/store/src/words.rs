//! Numbers in sentences.

use std::fmt::Display;

use itertools::Itertools;

/// `1 row`, `2 rows` or `12,000 rows`. With no `noun` it is the number alone.
pub fn counted(count: impl Display, noun: &str) -> String {
    let digits = count.to_string();
    let number = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",");
    match noun {
        "" => number,
        _ if number == "1" => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}
