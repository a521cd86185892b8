//! The figures of a fit's folder of format 1, which does not list its own.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{Effect, Figure};
use simnuts_store::Frame;

use crate::{fanova, feno, regression};

/// Works them out from the notes of `estimates.parquet` and the folder's other tables.
pub fn figures(folder: &Path, estimates: &Frame) -> Result<Vec<Figure>> {
    let rows = estimates.note("forest").lines().filter_map(|line| line.split('\t').map(String::from).collect_tuple());
    let effects = rows.map(|(panel, label, parameter)| Effect { panel, label, parameter }).collect();
    let mut figures = vec![Figure::Forest {
        effects,
        are_log_odds: !estimates.note("log_odds").is_empty(),
        ratio: None,
        heading: None,
    }];
    for stem in estimates.note("tables").lines() {
        let path = folder.join(format!("{stem}.parquet"));
        figures.extend(match stem {
            _ if !path.exists() => None,
            "fitted" => Some(feno::fitted::figure()),
            "smooths" => Some(regression::figure_of_smooths(&Frame::read(&path)?)),
            "curves" | "modes" => fanova::figures::of_table(stem, &Frame::read(&path)?),
            _ => None,
        });
    }
    Ok(figures)
}
