//! Delimited text, workbooks and Parquet, each turned into a [`Table`].

use std::{
    fs::File,
    io::{BufReader, Read},
};

use anyhow::{Context, Result, bail, ensure};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use calamine::{Data, Reader, Xlsx};
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{
    MAX_BYTES, MAX_CELLS, MAX_COLUMNS, Source, Table,
    header::{self, SEARCH_ROWS},
};
use crate::did_you_mean;

const NO_HEADER: &str = "it is empty";

pub(super) fn read(source: &Source, expected: &[&str]) -> Result<Table> {
    let file = File::open(&source.path)?;
    ensure!(file.metadata()?.len() <= MAX_BYTES, "it is larger than the limit of {} GiB", MAX_BYTES >> 30);
    let extension = source.path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let table = match &*extension {
        "parquet" | "pq" => read_parquet(source, file)?,
        "xlsx" | "xlsm" => read_workbook(source, file, expected)?,
        _ => read_delimited(source, file, expected)?,
    };
    ensure!(table.rows() > 0, "it has a header but no rows");
    Ok(table)
}

fn read_delimited(source: &Source, file: File, expected: &[&str]) -> Result<Table> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES).read_to_end(&mut bytes)?;
    // This follows a byte-order mark to UTF-16. A byte that is not text is refused only in a cell that is used.
    let (mut text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.trim_end_matches('\0').contains('\0'), "it is not text; save it as CSV (UTF-8), .xlsx or .parquet");
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    let text = text.trim_end_matches(['\0', '\u{1a}']);
    let reader = |separator| {
        csv::ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes())
    };

    let candidates = [b' ', b'|', b'\t', b';', b','].into_iter().filter_map(|separator| {
        let records: Vec<_> = reader(separator).into_records().take(SEARCH_ROWS).map_while(Result::ok).collect();
        let rows: Vec<Vec<&str>> = records.iter().map(|record| cells(record, separator)).collect();
        let (index, (found, width)) = header::find(&rows, expected)?;
        // Names and titles hold spaces too, so a space separates only where nothing else fits as well.
        let score = (found, if separator == b' ' { 1 } else { width });
        Some((score, separator, index, rows[index].iter().map(|name| name.to_string()).collect()))
    });
    let (_, separator, header, names) = candidates.max_by_key(|candidate| candidate.0).context(NO_HEADER)?;

    let mut table = Table::new(source, names, Some(separator))?;
    let (mut reader, mut record) = (reader(separator), csv::StringRecord::new());
    for _ in 0..=header {
        reader.read_record(&mut record)?;
    }
    while reader.read_record(&mut record)? {
        let start = record.position().context("a record has no position")?;
        let blank_lines = text[start.byte() as usize..].bytes().take_while(|&byte| byte == b'\n').count();
        let number = start.line() as usize + blank_lines;
        let swallows_rows =
            |cell: &str| cell.contains('\n') && cell.matches(char::from(separator)).count() + 1 >= table.names.len();
        ensure!(!record.iter().any(swallows_rows), "row {number} opens a quotation mark that it does not close");
        table.push_row(number, &cells(&record, separator))?;
    }
    Ok(table)
}

fn cells(record: &csv::StringRecord, separator: u8) -> Vec<&str> {
    // Quotes after a space are not quotes to the CSV reader.
    let trimmed = record.iter().map(|cell| cell.trim().trim_matches(['"', '\u{feff}']).trim());
    trimmed.filter(|cell| separator != b' ' || !cell.is_empty()).collect()
}

/// The non-empty rows of a sheet with their numbers, up to `limit` of them.
fn sheet_rows(workbook: &mut Xlsx<BufReader<File>>, sheet: &str, limit: usize) -> Result<Vec<(usize, Vec<String>)>> {
    // Read cell by cell, since a dense range would grow with one stray cell far away.
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let (mut rows, mut size): (Vec<(usize, Vec<String>)>, _) = (Vec::new(), 0);
    while let Some(cell) = reader.next_cell()?.filter(|_| rows.len() <= limit) {
        let text = Data::from(cell.get_value().clone()).to_string().trim().to_owned();
        let (number, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
        if text.is_empty() {
            continue;
        }
        ensure!(column < MAX_COLUMNS, "row {number} has more columns than the limit of {MAX_COLUMNS}");
        if rows.last().is_none_or(|row| row.0 != number) {
            rows.push((number, Vec::new()));
        }
        let row = &mut rows.last_mut().expect("just pushed").1;
        size += (column + 1).saturating_sub(row.len());
        ensure!(size <= MAX_CELLS, "it has more cells than the limit of {MAX_CELLS}");
        row.resize(row.len().max(column + 1), String::new());
        row[column] = text;
    }
    Ok(rows)
}

fn read_workbook(source: &Source, file: File, expected: &[&str]) -> Result<Table> {
    let mut workbook = Xlsx::new(BufReader::new(file))?;
    let mut sheets = workbook.sheet_names();
    if let Some(sheet) = &source.sheet {
        ensure!(sheets.contains(sheet), "there is no sheet `{sheet}`; {}", did_you_mean(sheet, &sheets));
        sheets = vec![sheet.clone()];
    }
    let candidates = sheets.iter().filter_map(|sheet| {
        let rows: Vec<_> = sheet_rows(&mut workbook, sheet, SEARCH_ROWS).ok()?.into_iter().map(|row| row.1).collect();
        let (header, (found, _)) = header::find(&rows, expected)?;
        Some((found, sheet, header))
    });
    let (sheet, header) = match candidates.max_set_by_key(|candidate| candidate.0)[..] {
        [] => bail!(NO_HEADER),
        [(_, sheet, header)] | [(0, sheet, header), ..] => (sheet, header),
        [(_, first, _), (_, second, _), ..] => {
            bail!("the sheets `{first}` and `{second}` both fit; choose one with --sheet")
        }
    };
    let mut rows = sheet_rows(&mut workbook, sheet, usize::MAX)?.into_iter().skip(header);
    let mut table = Table::new(source, rows.next().context(NO_HEADER)?.1, None)?;
    for (number, row) in rows {
        // A cell beside the table is a remark: nothing can shift in a workbook.
        table.push_row(number, &row.iter().take(table.names.len()).map(String::as_str).collect_vec())?;
    }
    Ok(table)
}

fn read_parquet(source: &Source, file: File) -> Result<Table> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let names = builder.schema().fields().iter().map(|field| field.name().trim().to_owned()).collect();
    let mut table = Table::new(source, names, None)?;
    table.check_size(builder.metadata().file_metadata().num_rows().try_into()?)?;
    let mut cell = String::new();
    for batch in builder.build()? {
        let batch = batch?;
        for (column, array) in table.columns.iter_mut().zip(batch.columns()) {
            // A type that has no text, such as a time in a named zone, is no covariate either.
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::default()).ok();
            for row in 0..batch.num_rows() {
                cell.clear();
                formatter.iter().try_for_each(|formatter| formatter.value(row).write(&mut cell))?;
                column.text.push_str(cell.trim());
                column.ends.push(column.text.len());
            }
        }
        let before = table.rows() as u32;
        table.row_numbers.extend(before + 1..=before + batch.num_rows() as u32);
    }
    Ok(table)
}
