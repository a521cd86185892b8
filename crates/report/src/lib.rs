//! Tables in, one HTML page out.
//!
//! The page is made from a folder's Parquet files alone and needs no network. Each panel is
//! SVG, maud escapes every piece of text, and a few lines of script switch views and save
//! figures and tables. [`tables`] also serves the command line, so the page and the terminal say the same.

mod bench;
mod fit;
mod page;
mod plot;
mod solution;
mod study;
pub mod tables;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Result;
use indexmap::IndexMap;
use simnuts_analysis::Explain;
use simnuts_store::{Frame, lock_folder, require, write_atomically};

/// Finds the figures of a fit's folder that does not list them, given its estimates.
pub type Unlisted = fn(&Path, &Frame) -> Result<Vec<simnuts_analysis::Figure>>;

/// Writes `report.html` for the study, fit or benchmark in `folder`, and returns its path.
pub fn write(folder: &Path, unlisted: Unlisted, explain: Explain) -> Result<PathBuf> {
    let has = |name: &str| folder.join(name).is_file();
    require!(
        ["summary.parquet", "bench.parquet", "estimates.parquet"].into_iter().any(has),
        "{} has no summary.parquet, estimates.parquet or bench.parquet to report on",
        folder.display()
    );
    // No other process replaces a table while it is read.
    let (path, _lock) = (folder.join("report.html"), lock_folder(folder)?);
    let page = if has("summary.parquet") {
        solution::current(folder)?.map_or_else(|| study::page(folder, explain), |own| solution::page(folder, &own))?
    } else if has("bench.parquet") {
        bench::page(&Frame::read(&folder.join("bench.parquet"))?)?
    } else {
        fit::page(folder, unlisted, explain)?
    };
    write_atomically(&path, |file| Ok(file.write_all(page.into_string().as_bytes())?))?;
    Ok(path)
}

/// A table that the folder need not have.
fn optional(folder: &Path, stem: &str) -> Result<Option<Frame>> {
    let path = folder.join(format!("{stem}.parquet"));
    path.is_file().then(|| Frame::read(&path)).transpose()
}

/// The rows for each value of a column, in order of appearance.
fn groups(frame: &Frame, column: &str, rows: impl IntoIterator<Item = usize>) -> Result<IndexMap<String, Vec<usize>>> {
    let (column, mut groups) = (frame.column(column)?, IndexMap::<String, Vec<usize>>::new());
    for row in rows {
        let label = column.text(row);
        match groups.get_mut(&*label) {
            Some(rows) => rows.push(row),
            None => drop(groups.insert(label.into(), vec![row])),
        }
    }
    Ok(groups)
}

/// Several columns that must exist.
fn columns<'a, const N: usize>(frame: &'a Frame, names: [&str; N]) -> Result<[&'a simnuts_store::Column; N]> {
    names.iter().try_for_each(|name| frame.column(name).map(drop))?;
    Ok(names.map(|name| &frame.columns[name]))
}
