//! The files that hold finished fits.
//!
//! A piece belongs to one process, which only appends to it. So nothing is written twice, and no reader on another
//! machine has a file replaced under it. A piece is a header and then frames, each with its length and checksum. The
//! first frame is the build, and each other is a batch of fits, all in postcard's encoding.
//!
//! The header says how much has reached the disk for certain. A bad frame before that point is damage. One after it is
//! a write that is under way or was cut short, and is passed over.

use std::{
    collections::BTreeSet,
    fmt, fs,
    hash::{BuildHasher, RandomState},
    io::{Seek, SeekFrom, Write},
    ops::Range,
    path::PathBuf,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use simnuts_analysis::program_hash;
use simnuts_store::{sync_folder, write_atomically};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Outcome, format1, index::Index};

const MAGIC: &[u8; 8] = b"simnuts2";
/// The magic and the committed length.
const HEADER: usize = 16;
/// A piece is closed once it has this many bytes, which bounds what one flipped bit costs.
const FULL: usize = 4 << 20;
/// A reader holds one batch of each method in memory.
pub(crate) const LONGEST_BATCH: usize = 1024;

/// What computed a piece. Draws may differ between builds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    /// The program's version.
    pub version: String,
    /// The instruction set.
    pub instruction_set: String,
    /// A hash of the program's code, which format 1 lacks.
    pub program: Option<String>,
}

impl Build {
    /// That of the running program.
    pub fn current() -> Self {
        let (version, instruction_set) = (env!("CARGO_PKG_VERSION").into(), simnuts_lanes::instruction_set().into());
        Self { version, instruction_set, program: Some(program_hash().into()) }
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let program = self.program.as_ref().map_or("format 1".into(), |hash| format!("program {hash}"));
        write!(f, "version {} ({program}) with {}", self.version, self.instruction_set)
    }
}

/// What can be known about a batch without decoding it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Label {
    pub series: u64,
    pub replicates: Range<u32>,
    /// The limit that it ran into, for a batch of one fit that timed out.
    pub timeout: Option<f64>,
    /// The names of its extra numbers.
    pub extras: BTreeSet<String>,
}

impl Label {
    pub fn new(series: u64, replicates: Range<u32>) -> Self {
        Self { series, replicates, timeout: None, extras: BTreeSet::new() }
    }
}

/// Encoded outcomes of one method for consecutive replicates of one scenario.
pub(crate) struct Batch {
    pub label: Label,
    pub bytes: Vec<u8>,
}

impl Batch {
    pub fn starting(series: u64, replicate: u32) -> Self {
        Self { label: Label::new(series, replicate..replicate), bytes: Vec::new() }
    }

    /// Takes out what it holds, if anything, and goes on from `replicate`.
    pub fn restart(&mut self, replicate: u32) -> Option<Self> {
        Some(std::mem::replace(self, Self::starting(self.label.series, replicate)))
            .filter(|own| !own.label.replicates.is_empty())
    }

    /// Adds an outcome. If that cannot follow the earlier ones, they are returned as a batch of their own.
    #[must_use]
    pub fn push(&mut self, replicate: u32, outcome: &Outcome) -> Option<Self> {
        let Label { replicates, timeout, .. } = &self.label;
        let follows =
            replicates.end == replicate && replicates.len() < LONGEST_BATCH && timeout.or(outcome.timeout()).is_none();
        let earlier = if follows { None } else { self.restart(replicate) };
        append(outcome, &mut self.bytes);
        (self.label.replicates.end, self.label.timeout) = (replicate + 1, outcome.timeout());
        self.label.extras.extend(outcome.extras.iter().map(|extra| extra.0.clone()));
        earlier
    }
}

fn append(value: &impl Serialize, bytes: &mut Vec<u8>) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("a vector takes any number of bytes");
}

/// A batch, and where its outcomes lie in the piece.
pub(crate) struct Entry {
    pub label: Label,
    pub bytes: Range<usize>,
}

/// What a piece holds.
pub(crate) struct Contents {
    /// `None` for fits that were recovered, or made by another program.
    pub build: Option<Build>,
    pub is_format_1: bool,
    pub entries: Vec<Entry>,
}

/// The body of the frame at `start`, and where the frame ends.
fn frame_at(bytes: &[u8], start: usize) -> Option<(&[u8], usize)> {
    let (length, rest) = bytes.get(start..)?.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let body =
        rest.get(..u32::from_le_bytes(*length) as usize).filter(|body| xxh3_64(body) == u64::from_le_bytes(*sum))?;
    Some((body, bytes.len() - rest.len() + body.len()))
}

/// `None` if the piece is damaged.
pub(crate) fn parse(bytes: &[u8]) -> Option<Contents> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else { return format1::parse_piece(bytes) };
    let committed = u64::from_le_bytes(*rest.first_chunk()?);
    let (build, mut end) = frame_at(bytes, HEADER)?;
    let mut contents = Contents { build: postcard::from_bytes(build).ok()?, is_format_1: false, entries: Vec::new() };
    while let Some((body, next)) = frame_at(bytes, end) {
        let (label, outcomes) = postcard::take_from_bytes(body).ok()?;
        contents.entries.push(Entry { label, bytes: next - outcomes.len()..next });
        end = next;
    }
    (end as u64 >= committed).then_some(contents)
}

/// Writes one process's pieces.
pub(crate) struct Writer {
    folder: PathBuf,
    build: Option<Build>,
    /// The open piece's place in the index, and its path.
    piece: (usize, PathBuf),
    file: Option<fs::File>,
    /// The length of the piece on the disk, and what is still to be appended.
    saved: usize,
    unsaved: Vec<u8>,
}

impl Writer {
    pub fn new(folder: PathBuf, build: Option<Build>) -> Self {
        Self { folder, build, piece: Default::default(), file: None, saved: 0, unsaved: Vec::new() }
    }

    fn frame(&mut self, head: &impl Serialize, tail: &[u8]) {
        let mut body = Vec::with_capacity(tail.len() + 64);
        append(head, &mut body);
        body.extend(tail);
        self.unsaved.extend((body.len() as u32).to_le_bytes().into_iter().chain(xxh3_64(&body).to_le_bytes()));
        self.unsaved.extend(body);
    }

    /// Adds a batch. The index can read it after the next save.
    pub fn add(&mut self, index: &mut Index, batch: Batch) -> Result<()> {
        if self.saved + self.unsaved.len() == 0 {
            let path = self.folder.join(format!("{:016x}.piece", RandomState::new().hash_one(std::process::id())));
            let contents = Contents { build: self.build.clone(), is_format_1: false, entries: Vec::new() };
            self.piece = (index.add_piece(path.clone(), contents), path);
            self.unsaved.extend(MAGIC.iter().chain(&[0; 8]));
            self.frame(&self.build.clone(), &[]);
        }
        self.frame(&batch.label, &batch.bytes);
        let end = self.saved + self.unsaved.len();
        index.add_entry(self.piece.0, Entry { label: batch.label, bytes: end - batch.bytes.len()..end });
        if end >= FULL {
            self.save()?;
            (self.file, self.saved) = (None, 0);
        }
        Ok(())
    }

    /// Adds outcomes, each with its replicate, in ascending order.
    pub fn add_all(
        &mut self,
        index: &mut Index,
        series: u64,
        outcomes: impl IntoIterator<Item = (u32, Outcome)>,
    ) -> Result<()> {
        let mut batch = Batch::starting(series, 0);
        for (replicate, outcome) in outcomes {
            batch.push(replicate, &outcome).into_iter().try_for_each(|full| self.add(index, full))?;
        }
        batch.restart(0).into_iter().try_for_each(|last| self.add(index, last))
    }

    /// Puts everything added so far on the disk.
    pub fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let (path, end) = (&self.piece.1, self.saved + self.unsaved.len());
        let failed = || format!("cannot write {}", path.display());
        if let Some(file) = &mut self.file {
            let mut write_at = |offset: usize, bytes: &[u8]| {
                file.seek(SeekFrom::Start(offset as u64))?;
                file.write_all(bytes)?;
                file.sync_data()
            };
            write_at(self.saved, &self.unsaved)
                .and_then(|()| write_at(MAGIC.len(), &(end as u64).to_le_bytes()))
                .with_context(failed)?;
        } else {
            // A piece gets its name only once it has a whole header.
            self.unsaved[MAGIC.len()..HEADER].copy_from_slice(&(end as u64).to_le_bytes());
            fs::create_dir_all(&self.folder).with_context(failed)?;
            write_atomically(path, |file| Ok(file.write_all(&self.unsaved)?))?;
            sync_folder(&self.folder).with_context(failed)?;
            self.file = Some(fs::File::options().write(true).open(path).with_context(failed)?);
        }
        self.saved = end;
        self.unsaved.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_cut_short_at_any_byte_keeps_what_was_saved_and_any_flipped_bit_is_damage() {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, mut index) = (Writer::new(folder.path().into(), None), Index::default());
        let [before, after] = [1, 2].map(|replicate| {
            writer.add_all(&mut index, 7, [(replicate, Outcome::blank([0.5]))]).and_then(|()| writer.save()).unwrap();
            fs::read(&writer.piece.1).unwrap()
        });
        for end in before.len()..=after.len() {
            let cut = [&before, &after[before.len()..end]].concat();
            assert_eq!(parse(&cut).unwrap().entries.len(), if end == after.len() { 2 } else { 1 });
        }
        for place in HEADER..after.len() {
            let mut flipped = after.clone();
            flipped[place] ^= 4;
            assert!(parse(&flipped).is_none() && parse(&after[..place]).is_none(), "{place}");
        }
    }
}
