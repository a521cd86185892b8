//! The files that hold finished fits.
//!
//! A piece is a header, batches of consecutive replicates, and a checksum, all in postcard's
//! encoding. A process saves by replacing its own latest piece with a longer one, so files stay
//! few, no two processes share one, and a reader's offsets stay valid.

use std::{
    collections::{BTreeSet, HashMap},
    fmt, fs,
    hash::{BuildHasher, RandomState},
    io::{Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use simnuts_store::write_atomically;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Outcome, Ranges};

/// A piece is closed once it has this many bytes.
const FULL: usize = 1 << 20;
/// A reader holds one batch of each method in memory.
pub(crate) const LONGEST_BATCH: usize = 1024;

/// What computed a piece. Draws may differ between builds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    /// The program's version.
    pub version: String,
    /// The instruction set.
    pub instruction_set: String,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "version {} with {}", self.version, self.instruction_set)
    }
}

/// Encoded outcomes of one method for consecutive replicates of one scenario.
pub(crate) struct Batch {
    pub series: u64,
    pub replicates: Range<u32>,
    pub bytes: Vec<u8>,
}

impl Batch {
    pub fn starting(series: u64, replicate: u32) -> Self {
        Self { series, replicates: replicate..replicate, bytes: Vec::new() }
    }

    pub fn push(&mut self, outcome: &Outcome) {
        append(outcome, &mut self.bytes);
        self.replicates.end += 1;
    }
}

fn append(value: &impl Serialize, bytes: &mut Vec<u8>) {
    *bytes = postcard::to_extend(value, std::mem::take(bytes)).expect("a vector takes any number of bytes");
}

#[derive(Clone)]
struct Span {
    replicates: Range<u32>,
    piece: u32,
    bytes: Range<u32>,
}

/// Where each stored fit is.
#[derive(Default)]
pub(crate) struct Index {
    paths: Vec<PathBuf>,
    spans: HashMap<u64, Vec<Span>>,
    pub builds: BTreeSet<Build>,
    pub damaged: Vec<PathBuf>,
}

impl Index {
    /// Reads and checks every piece in `folder`.
    pub fn scan(folder: &Path) -> Result<Self> {
        let mut index = Self::default();
        let mut paths = Vec::new();
        if folder.exists() {
            paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "piece"));
        paths.sort();
        for path in paths {
            let bytes = match fs::read(&path) {
                // Another process has just set it aside as damaged.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                read => read.with_context(|| format!("cannot read {}", path.display()))?,
            };
            match index.add(&bytes) {
                Some(()) => index.paths.push(path),
                None => index.damaged.push(path),
            }
        }
        Ok(index)
    }

    fn add(&mut self, bytes: &[u8]) -> Option<()> {
        let (body, _) = bytes.split_last_chunk().filter(|(body, sum)| xxh3_64(body) == u64::from_le_bytes(**sum))?;
        let (build, mut rest) = postcard::take_from_bytes::<Option<Build>>(body).ok()?;
        self.builds.extend(build);
        while !rest.is_empty() {
            let ((series, replicates, batch), after) =
                postcard::take_from_bytes::<(u64, Range<u32>, &[u8])>(rest).ok()?;
            self.note(series, replicates, self.paths.len(), body.len() - after.len(), batch.len());
            rest = after;
        }
        Some(())
    }

    fn note(&mut self, series: u64, replicates: Range<u32>, piece: usize, end: usize, length: usize) {
        let span = Span { replicates, piece: piece as u32, bytes: (end - length) as u32..end as u32 };
        self.spans.entry(series).or_default().push(span);
    }

    fn spans(&self, series: u64) -> impl Iterator<Item = &Span> {
        self.spans.get(&series).into_iter().flatten()
    }

    /// The series that have stored fits.
    pub fn series(&self) -> impl Iterator<Item = u64> {
        self.spans.keys().copied()
    }

    /// The replicates that are stored.
    pub fn done(&self, series: u64) -> Ranges {
        self.spans(series).map(|span| span.replicates.clone()).collect()
    }

    /// A reader of the stored replicates in `range`.
    pub fn cursor(&self, series: u64, range: Range<u32>) -> Cursor<'_> {
        let overlaps = |span: &&Span| span.replicates.start < range.end && range.start < span.replicates.end;
        let mut waiting: Vec<Span> = self.spans(series).filter(overlaps).cloned().collect();
        waiting.sort_by_key(|span| std::cmp::Reverse(span.replicates.start));
        Cursor { index: self, waiting, loaded: 0..0, bytes: Vec::new(), read: 0 }
    }
}

/// Reads one series in ascending order of replicate.
pub(crate) struct Cursor<'a> {
    index: &'a Index,
    waiting: Vec<Span>,
    /// The replicates in `bytes[read..]`.
    loaded: Range<u32>,
    bytes: Vec<u8>,
    read: usize,
}

impl Cursor<'_> {
    /// The outcome of `replicate`, which must be above any asked for before.
    pub fn get(&mut self, replicate: u32) -> Result<Option<Outcome>> {
        while !self.loaded.contains(&replicate) {
            let Some(span) = self.waiting.pop_if(|span| span.replicates.start <= replicate) else { return Ok(None) };
            if span.replicates.contains(&replicate) {
                let path = &self.index.paths[span.piece as usize];
                let mut file = fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                self.bytes.resize(span.bytes.len(), 0);
                file.seek(SeekFrom::Start(span.bytes.start.into()))?;
                file.read_exact(&mut self.bytes)?;
                (self.loaded, self.read) = (span.replicates, 0);
            }
        }
        loop {
            let (outcome, rest) = postcard::take_from_bytes(&self.bytes[self.read..])?;
            self.read = self.bytes.len() - rest.len();
            if self.loaded.next() == Some(replicate) {
                return Ok(Some(outcome));
            }
        }
    }
}

/// Writes one process's pieces.
pub(crate) struct Writer {
    folder: PathBuf,
    /// `None` for estimates made by another program.
    build: Option<Build>,
    /// The open piece's place in the index.
    piece: usize,
    bytes: Vec<u8>,
    saved: usize,
}

impl Writer {
    pub fn new(folder: PathBuf, build: Option<Build>) -> Self {
        Self { folder, build, piece: 0, bytes: Vec::new(), saved: 0 }
    }

    /// Adds a batch. The index can read it after the next save.
    pub fn add(&mut self, index: &mut Index, batch: &Batch) -> Result<()> {
        if batch.replicates.is_empty() {
            return Ok(());
        } else if self.bytes.is_empty() {
            let name = RandomState::new().hash_one((std::process::id(), index.paths.len()));
            self.piece = index.paths.len();
            index.paths.push(self.folder.join(format!("{name:016x}.piece")));
            index.builds.extend(self.build.clone());
            append(&self.build, &mut self.bytes);
        }
        append(&(batch.series, &batch.replicates, batch.bytes.len()), &mut self.bytes);
        self.bytes.extend(&batch.bytes);
        index.note(batch.series, batch.replicates.clone(), self.piece, self.bytes.len(), batch.bytes.len());
        if self.bytes.len() >= FULL {
            self.save(index)?;
            (self.bytes, self.saved) = (Vec::new(), 0);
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
            if batch.replicates.end != replicate || batch.replicates.len() >= LONGEST_BATCH {
                self.add(index, &std::mem::replace(&mut batch, Batch::starting(series, replicate)))?;
            }
            batch.push(&outcome);
        }
        self.add(index, &batch)
    }

    /// Puts everything added so far on the disk.
    pub fn save(&mut self, index: &Index) -> Result<()> {
        if self.saved < self.bytes.len() {
            fs::create_dir_all(&self.folder).with_context(|| format!("cannot write {}", self.folder.display()))?;
            write_atomically(&index.paths[self.piece], |file| {
                file.write_all(&self.bytes)?;
                Ok(file.write_all(&xxh3_64(&self.bytes).to_le_bytes())?)
            })?;
            // The new name is on the disk only once the folder is.
            simnuts_store::sync_folder(&self.folder)?;
            self.saved = self.bytes.len();
        }
        Ok(())
    }
}
