//! Reads what format 1 stored. Its pieces stay as they are, and each fit is migrated as it is read.

use std::ops::Range;

use anyhow::Result;
use serde::Deserialize;
use simnuts_analysis::{Problem, Row};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Build, Estimate, Outcome, Status,
    piece::{Contents, Entry, Label},
};

#[derive(Deserialize)]
struct StoredOutcome {
    status: Status,
    message: String,
    algorithm: String,
    seconds: f64,
    rows: Vec<StoredRow>,
}

/// The truth, the seven numbers, `lost` and the rank.
type StoredRow = (f64, [f64; 7], Option<u32>, Option<u8>);

/// Format 1 counted fits by the text before the first colon.
pub(crate) fn reason(message: &str) -> String {
    Problem::from(message.split(':').next().unwrap_or_default()).reason
}

/// The first outcome in `bytes`, and the rest.
pub(crate) fn take_outcome(bytes: &[u8]) -> Result<(Outcome, &[u8])> {
    let (StoredOutcome { status, message, algorithm, seconds, rows }, rest) = postcard::take_from_bytes(bytes)?;
    let row = |(truth, numbers, lost, rank): StoredRow| {
        let estimate = Estimate::from_numbers(std::array::from_fn(|k| numbers.get(k).copied().unwrap_or(f64::NAN)));
        Row { truth, estimate: Estimate { lost, ..estimate }, rank }
    };
    let (reason, rows) = (reason(&message), rows.into_iter().map(row).collect());
    Ok((Outcome { status, message, reason, algorithm, seconds, rows, ..Outcome::blank([]) }, rest))
}

/// A piece was a build, batches and one checksum.
pub(crate) fn parse_piece(bytes: &[u8]) -> Option<Contents> {
    let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| xxh3_64(body) == u64::from_le_bytes(**sum))?;
    let (build, mut rest) = postcard::take_from_bytes::<Option<(String, String)>>(body).ok()?;
    let build = build.map(|(version, instruction_set)| Build { version, instruction_set, program: None });
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let ((series, replicates, batch), after) = postcard::take_from_bytes::<(u64, Range<u32>, &[u8])>(rest).ok()?;
        let end = body.len() - after.len();
        entries.push(Entry { label: Label::new(series, replicates), bytes: end - batch.len()..end });
        rest = after;
    }
    Some(Contents { build, is_format_1: true, entries })
}
