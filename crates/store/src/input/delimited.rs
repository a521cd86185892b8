//! Text with separators.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use super::{
    MAX_BYTES, NO_HEADER, Table,
    header::{self, SEARCH_ROWS},
    rows::Rows,
    values::Cell,
};

pub(super) fn read(file: impl Read, expected: &[&str]) -> Result<Table> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it unpacks to more than the limit of {} GiB", MAX_BYTES >> 30);
    // This follows a byte-order mark to UTF-16. A byte that is not text is refused only in a cell that is used.
    let (mut text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !text.trim_end_matches('\0').contains('\0'),
        "it is not text; save it as CSV (UTF-8), .csv.gz, .xlsx or .parquet"
    );
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let text = text.trim_end_matches(['\0', '\u{1a}']);
    let reader = |separator| {
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
    };

    let candidates = b" |\t;,".iter().copied().filter_map(|separator| {
        let records: Vec<_> = reader(separator).into_records().take(SEARCH_ROWS).map_while(Result::ok).collect();
        let rows: Vec<Vec<&str>> = records.iter().map(|record| cells(record, separator).collect()).collect();
        let (index, (found, width)) = header::find(&rows, expected)?;
        // Names and titles hold spaces too, so a space separates only where nothing else fits as well.
        let score = (found, if separator == b' ' { 1 } else { width });
        Some((score, separator, index, rows[index].iter().map(|name| name.to_string()).collect_vec()))
    });
    let (_, separator, header, names) = candidates.max_by_key(|candidate| candidate.0).context(NO_HEADER)?;

    let mut widths = Widths { header: names.len(), separator, seen: Vec::new() };
    let mut rows = Rows::new(names)?;
    let (mut reader, mut record) = (reader(separator), csv::StringRecord::new());
    for _ in 0..=header {
        reader.read_record(&mut record)?;
    }
    while reader.read_record(&mut record)? {
        let start = record.position().context("a record has no position")?;
        let blank_lines = text[start.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count();
        let number = start.line() as usize + blank_lines;
        let swallows_rows =
            |cell: &str| cell.contains('\n') && cell.matches(char::from(separator)).count() + 1 >= widths.header;
        ensure!(!record.iter().any(swallows_rows), "row {number} opens a quotation mark that it does not close");
        let row = cells(&record, separator).map(Cell::Text).collect_vec();
        if !rows.skips(&row) {
            widths.note(number, &row)?;
            rows.push(number, &row)?;
        }
    }
    widths.check()?;
    Ok(Table { separator: Some(separator), ..rows.finish() })
}

fn cells(record: &csv::StringRecord, separator: u8) -> impl Iterator<Item = &str> {
    // Quotes after a space are not quotes to the CSV reader.
    let trimmed = record.iter().map(|cell| cell.trim().trim_matches(['"', '\u{feff}']).trim());
    trimmed.filter(move |cell| separator != b' ' || !cell.is_empty())
}

/// Finds rows whose cells have shifted, by a separator too many or too few.
struct Widths {
    header: usize,
    separator: u8,
    /// For each number of cells: how many rows have it, and the first of them that ends in an empty cell.
    seen: Vec<(usize, Option<usize>)>,
}

const SEPARATOR_TOO_MANY: &str = "is a separator, such as a decimal comma, not in quotes?";

impl Widths {
    fn note(&mut self, number: usize, cells: &[Cell]) -> Result<()> {
        let (filled, header) = (cells.iter().rposition(|&cell| cell != Cell::Text("")).unwrap_or(0) + 1, self.header);
        ensure!(filled <= header, "row {number} has {filled} cells but the header has {header}; {SEPARATOR_TOO_MANY}");
        ensure!(
            self.separator != b' ' || cells.len() == header,
            "row {number} has too few cells, and with spaces between them it is not clear which is missing; write NA"
        );
        self.seen.resize(self.seen.len().max(cells.len() + 1), (0, None));
        let (count, first) = &mut self.seen[cells.len()];
        *count += 1;
        // A line with one cell is a footnote.
        *first = first.or((filled < cells.len() && filled > 1).then_some(number));
        Ok(())
    }

    /// Some programs end every row with a separator, and some leave off the empty cells at a row's end. But an odd
    /// row that writes out its empty cells has gained or lost one, and nothing shows where.
    fn check(&self) -> Result<()> {
        let usual = self.seen.iter().map(|seen| seen.0).position_max().unwrap_or(0);
        let odd = self.seen.iter().enumerate().filter(|&(width, _)| width != usual && width != self.header);
        match odd.filter_map(|(width, seen)| Some((seen.1?, width))).min() {
            Some((number, width)) if width > usual => {
                bail!("row {number} has {width} cells but most rows have {usual}; {SEPARATOR_TOO_MANY}")
            }
            Some((number, width)) => {
                bail!("row {number} has {width} cells but most rows have {usual}, so it is not clear which is missing")
            }
            None => Ok(()),
        }
    }
}
