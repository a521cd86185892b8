//! Where each stored fit is, and how to read it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    io::{ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use rayon::prelude::*;
use simnuts_store::read_shared;

use crate::{
    Build, Outcome, Ranges, format1,
    piece::{Contents, Entry, parse},
};

/// Pieces are read in blocks of this size, because on a network each read is slow however small.
const BLOCK: usize = 1 << 19;
/// Enough for the shards that share a scenario.
const CACHED_BLOCKS: usize = 128;

struct Piece {
    path: PathBuf,
    build: Option<Build>,
    is_format_1: bool,
}

#[derive(Clone)]
struct Span {
    replicates: Range<u32>,
    piece: u32,
    bytes: Range<u32>,
}

/// The stored fits of one method in one scenario.
#[derive(Default)]
struct Series {
    spans: Vec<Span>,
    /// By replicate, the highest limit that it has run into. A fit that finished comes before any of these.
    timeouts: BTreeMap<u32, (f64, Span)>,
    extras: BTreeSet<String>,
}

static NO_SERIES: Series = Series { spans: Vec::new(), timeouts: BTreeMap::new(), extras: BTreeSet::new() };

#[derive(Default)]
pub(crate) struct Index {
    pieces: Vec<Piece>,
    series: HashMap<u64, Series>,
    pub damaged: Vec<PathBuf>,
    /// By piece and block, with the oldest first.
    blocks: Mutex<IndexMap<(u32, usize), Vec<u8>>>,
}

impl Index {
    /// Reads and checks every piece in `folder`.
    pub fn scan(folder: &Path) -> Result<Self> {
        let mut paths = Vec::new();
        if folder.exists() {
            paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "piece"));
        paths.sort();
        let read = |path: &PathBuf| {
            let once = || read_shared(path).map(|bytes| parse(&bytes));
            // A header can be newer than the length that a client has cached, so damage is believed only the second time.
            once().and_then(|contents| contents.map_or_else(once, |contents| Ok(Some(contents))))
        };
        let mut index = Self::default();
        for (contents, path) in paths.par_iter().map(read).collect::<Vec<_>>().into_iter().zip(paths) {
            match contents {
                // Another process has just set it aside as damaged.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", path.display())),
                Ok(None) => index.damaged.push(path),
                Ok(Some(contents)) => drop(index.add_piece(path, contents)),
            }
        }
        Ok(index)
    }

    /// Returns the piece's place.
    pub fn add_piece(&mut self, path: PathBuf, Contents { build, is_format_1, entries }: Contents) -> usize {
        let place = self.pieces.len();
        self.pieces.push(Piece { path, build, is_format_1 });
        entries.into_iter().for_each(|entry| self.add_entry(place, entry));
        place
    }

    pub fn add_entry(&mut self, piece: usize, Entry { label, bytes }: Entry) {
        let series = self.series.entry(label.series).or_default();
        let span =
            Span { replicates: label.replicates, piece: piece as u32, bytes: bytes.start as u32..bytes.end as u32 };
        series.extras.extend(label.extras);
        match label.timeout {
            None => series.spans.push(span),
            Some(limit) if series.timeouts.get(&span.replicates.start).is_some_and(|known| known.0 >= limit) => {}
            Some(limit) => drop(series.timeouts.insert(span.replicates.start, (limit, span))),
        }
    }

    fn of(&self, series: u64) -> &Series {
        self.series.get(&series).unwrap_or(&NO_SERIES)
    }

    /// The series that have stored fits.
    pub fn series(&self) -> impl Iterator<Item = u64> {
        self.series.keys().copied()
    }

    /// The replicates that are stored.
    pub fn done(&self, series: u64) -> Ranges {
        self.settled(series, Some(f64::NEG_INFINITY))
    }

    /// Those that need not be tried again, when the limit is `timeout`.
    pub fn settled(&self, series: u64, timeout: Option<f64>) -> Ranges {
        let Series { spans, timeouts, .. } = self.of(series);
        let hopeless =
            timeouts.values().filter(|(met, _)| timeout.is_some_and(|limit| limit <= *met)).map(|(_, span)| span);
        spans.iter().chain(hopeless).map(|span| span.replicates.clone()).collect()
    }

    /// Each replicate that has only ever timed out, and the highest limit that it had.
    pub fn timeouts(&self, series: u64) -> impl Iterator<Item = (u32, f64)> {
        let finished = self.settled(series, None);
        self.of(series)
            .timeouts
            .iter()
            .map(|(&replicate, own)| (replicate, own.0))
            .filter(move |own| !finished.contains(own.0))
    }

    /// The names of the extra numbers.
    pub fn extras(&self, series: u64) -> &BTreeSet<String> {
        &self.of(series).extras
    }

    /// Runs of finished fits, each with its build if that is known.
    pub fn origins(&self, series: u64) -> impl Iterator<Item = (Range<u32>, Option<&Build>)> {
        self.of(series)
            .spans
            .iter()
            .map(|span| (span.replicates.clone(), self.pieces[span.piece as usize].build.as_ref()))
    }

    /// A reader of the stored replicates in `range`.
    pub fn cursor(&self, series: u64, range: Range<u32>) -> Cursor<'_> {
        let overlaps = |span: &&Span| span.replicates.start < range.end && range.start < span.replicates.end;
        let mut waiting: Vec<Span> = self.of(series).spans.iter().filter(overlaps).cloned().collect();
        waiting.sort_by_key(|span| std::cmp::Reverse(span.replicates.start));
        Cursor { index: self, series: self.of(series), waiting, loaded: Loaded::default() }
    }

    fn load(&self, span: &Span) -> Result<Loaded> {
        let Piece { path, is_format_1, .. } = &self.pieces[span.piece as usize];
        let (start, end) = (span.bytes.start as usize, span.bytes.end as usize);
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = Vec::with_capacity(end - start);
        for offset in (start / BLOCK * BLOCK..end).step_by(BLOCK) {
            let wanted = start.saturating_sub(offset)..BLOCK.min(end - offset);
            let block = blocks.entry((span.piece, offset)).or_default();
            // The piece may have grown since the block was read.
            if block.len() < wanted.end {
                let mut read = || {
                    let mut file = fs::File::open(path)?;
                    file.seek(SeekFrom::Start(offset as u64))?;
                    *block = vec![0; BLOCK.min((file.metadata()?.len() as usize).saturating_sub(offset))];
                    file.read_exact(block)?;
                    ensure!(block.len() >= wanted.end, "it has been cut short");
                    Ok(())
                };
                read().with_context(|| format!("cannot read {}", path.display()))?;
            }
            bytes.extend(&block[wanted]);
            if blocks.len() > CACHED_BLOCKS {
                blocks.shift_remove_index(0);
            }
        }
        Ok(Loaded { replicates: span.replicates.clone(), bytes, read: 0, is_format_1: *is_format_1 })
    }
}

/// A batch that is being decoded.
#[derive(Default)]
struct Loaded {
    /// Those in `bytes[read..]`.
    replicates: Range<u32>,
    bytes: Vec<u8>,
    read: usize,
    is_format_1: bool,
}

impl Loaded {
    fn advance_to(&mut self, replicate: u32) -> Result<Outcome> {
        loop {
            let bytes = &self.bytes[self.read..];
            let (outcome, rest) =
                if self.is_format_1 { format1::take_outcome(bytes)? } else { postcard::take_from_bytes(bytes)? };
            self.read = self.bytes.len() - rest.len();
            if self.replicates.next() == Some(replicate) {
                return Ok(outcome);
            }
        }
    }
}

/// Reads one series in ascending order of replicate.
pub(crate) struct Cursor<'a> {
    index: &'a Index,
    series: &'a Series,
    waiting: Vec<Span>,
    loaded: Loaded,
}

impl Cursor<'_> {
    /// The outcome of `replicate`, which must be above any asked for before.
    pub fn get(&mut self, replicate: u32) -> Result<Option<Outcome>> {
        while !self.loaded.replicates.contains(&replicate) {
            let Some(span) = self.waiting.pop_if(|span| span.replicates.start <= replicate) else {
                let timeout = self.series.timeouts.get(&replicate);
                return timeout.map(|(_, span)| self.index.load(span)?.advance_to(replicate)).transpose();
            };
            if span.replicates.contains(&replicate) {
                self.loaded = self.index.load(&span)?;
            }
        }
        self.loaded.advance_to(replicate).map(Some)
    }
}
