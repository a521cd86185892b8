//! Excel workbooks. A cell's type is believed, and only text is guessed.

use std::{fs::File, io::BufReader, ops::ControlFlow};

use anyhow::{Context, Result, bail, ensure};
use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xlsx};
use chrono::{NaiveDate, Utc};
use itertools::Itertools;

use super::{
    MAX_COLUMNS, NO_HEADER, Table,
    header::{self, SEARCH_ROWS},
    rows::Rows,
    text::{self, SECONDS_IN_A_DAY},
    values::Cell,
};
use crate::did_you_mean;

type Workbook = Xlsx<BufReader<File>>;

/// A cell as calamine gives it, with anything that is not a number or a time spelt out.
fn plain(data: &DataRef) -> Data {
    match Data::from(data.clone()) {
        data @ (Data::Empty | Data::Int(_) | Data::Float(_) | Data::DateTime(_)) => data,
        data => Data::String(data.to_string().trim().into()),
    }
}

fn cell(data: &Data) -> Cell<'_> {
    match data {
        Data::Int(number) => Cell::Number(*number as f64),
        Data::Float(number) => Cell::Number(*number),
        // A time of day is stored as a date before day 1.
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            Cell::Duration((time.as_f64() * SECONDS_IN_A_DAY * 1e3).round() / 1e3)
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())
                .and_then(|day| day.and_hms_milli_opt(hour.into(), minute.into(), second.into(), milli.into()))
                .map_or(Cell::Text("####"), |moment| text::date(moment.and_local_timezone(Utc).unwrap()))
        }
        Data::String(text) => Cell::Text(text),
        _ => Cell::Missing,
    }
}

/// Visits each row that is not empty, with its number. A dense range would grow with one stray cell far away.
fn each_row(
    workbook: &mut Workbook,
    sheet: &str,
    mut visit: impl FnMut(usize, &[Data]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut reader = workbook.worksheet_cells_reader(sheet)?;
    let (mut number, mut row) = (0, Vec::new());
    while let Some(found) = reader.next_cell()? {
        let (data, (line, column)) = (plain(found.get_value()), found.get_position());
        if matches!(cell(&data), Cell::Missing | Cell::Text("")) {
            continue;
        }
        if line as usize + 1 != number && !row.is_empty() && visit(number, &std::mem::take(&mut row))?.is_break() {
            return Ok(());
        }
        number = line as usize + 1;
        ensure!((column as usize) < MAX_COLUMNS, "row {number} has more columns than the limit of {MAX_COLUMNS}");
        row.resize(row.len().max(column as usize + 1), Data::Empty);
        row[column as usize] = data;
    }
    if row.is_empty() { Ok(()) } else { visit(number, &row).map(drop) }
}

/// How many of the `expected` names a sheet's header has, the number of that row, and its names.
fn find_header(workbook: &mut Workbook, sheet: &str, expected: &[&str]) -> Result<Option<(usize, usize, Vec<String>)>> {
    let (mut numbers, mut rows) = (Vec::new(), Vec::new());
    each_row(workbook, sheet, |number, row| {
        numbers.push(number);
        rows.push(row.iter().map(Data::to_string).collect_vec());
        Ok(if rows.len() > SEARCH_ROWS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(header::find(&rows, expected).map(|(index, (found, _))| (found, numbers[index], rows.swap_remove(index))))
}

/// Reads the sheet that is `chosen`, or else the visible one that has the most of the `expected` columns.
pub(super) fn read(file: File, chosen: Option<&str>, expected: &[&str]) -> Result<Table> {
    let mut workbook = Xlsx::new(BufReader::new(file))?;
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned();
    let sheets = sheets.collect_vec();
    if let Some(name) = chosen.filter(|&name| sheets.iter().all(|sheet| sheet.name != name)) {
        bail!("there is no sheet `{name}`; {}", did_you_mean(name, sheets.iter().map(|sheet| &sheet.name)));
    }
    let mut candidates = Vec::new();
    for sheet in &sheets {
        if chosen.map_or(sheet.visible == SheetVisible::Visible, |name| name == sheet.name) {
            let found = find_header(&mut workbook, &sheet.name, expected);
            let found = found.with_context(|| format!("the sheet `{}`", sheet.name))?;
            candidates.extend(found.map(|found| (&sheet.name, found)));
        }
    }
    let (sheet, (_, header, names)) = match &candidates.into_iter().max_set_by_key(|candidate| candidate.1.0)[..] {
        [] => bail!(NO_HEADER),
        [only] | [only @ (_, (0, ..)), ..] => only.clone(),
        [(first, _), (second, _), ..] => bail!("the sheets `{first}` and `{second}` both fit; choose one with --sheet"),
    };
    let mut rows = Rows::new(names)?;
    let width = rows.width();
    each_row(&mut workbook, sheet, |number, row| {
        // A cell beside the table is a remark: nothing can shift in a workbook.
        let cells = row.iter().take(width).map(cell).collect_vec();
        if number > header && !rows.skips(&cells) {
            rows.push(number, &cells)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut table = rows.finish();
    table.remarks.insert(0, format!("Read the sheet `{sheet}`."));
    Ok(Table { sheet: Some(sheet.clone()), ..table })
}
