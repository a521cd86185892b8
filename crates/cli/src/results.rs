//! The tables of a fit or a replay.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_report::tables;
use simnuts_store::{Column, Frame};
use simnuts_study::{EstimateRows, Fit, Outcome, Status};

use crate::{destination::Claim, terminal};

/// One method's result on a data set.
pub(crate) struct Analysis {
    pub method: String,
    pub parameters: Vec<String>,
    pub outcome: Outcome,
    pub fit: Fit,
}

/// What the tables and the report say about a data set as a whole.
#[derive(Default)]
pub(crate) struct Heading {
    pub title: String,
    pub remarks: Vec<String>,
    /// Something about the data that the user must look at.
    pub warning: Option<String>,
    pub level: f64,
    /// The rows of the forest plot: a panel, a label and a parameter.
    pub forest: Vec<[String; 3]>,
    /// The parameters that are log odds ratios.
    pub log_odds: Vec<String>,
    /// The data, if they were simulated. The estimates then have a truth.
    pub simulated: Option<Frame>,
}

/// Writes the files of a fit or a replay, and prints its table and remarks.
pub(crate) fn deliver(claim: &Claim, heading: Heading, analyses: &[Analysis]) -> Result<()> {
    let own_remarks =
        analyses.iter().flat_map(|own| own.fit.remarks.iter().map(|remark| format!("{}: {remark}", own.method)));
    let remarks = heading.remarks.into_iter().chain(own_remarks).join("\n");
    let mut estimates =
        EstimateRows::single(analyses.iter().map(|own| (&*own.method, &own.parameters[..], &own.outcome)))
            .noting("kind", "fit")
            .noting("title", heading.title)
            .noting("level", heading.level)
            .noting("remarks", &remarks)
            .noting("warning", heading.warning.as_deref().unwrap_or_default())
            .noting("methods", analyses.iter().map(|own| &own.method).join("\n"))
            .noting("parameters", analyses.iter().flat_map(|own| &own.parameters).unique().join("\n"))
            .noting("forest", heading.forest.iter().map(|row| row.join("\t")).join("\n"))
            .noting("log_odds", heading.log_odds.join("\n"));
    let mut files = IndexMap::<String, Frame>::new();
    match heading.simulated {
        Some(data) => drop(files.insert("data".into(), data)),
        None => drop(estimates.columns.shift_remove("truth")),
    }
    for (method, (stem, table)) in
        analyses.iter().flat_map(|own| own.fit.tables.iter().map(|table| (&own.method, table)))
    {
        let mut table = table.clone();
        if *stem == "draws" {
            files.insert(
                if files.contains_key("draws") { format!("draws.{method}") } else { "draws".into() },
                table.noting("method", method),
            );
        } else {
            table.columns.shift_insert(0, "method".into(), Column::texts(std::iter::repeat_n(method, table.rows())));
            files.entry(stem.to_string()).or_default().append(table)?;
        }
    }
    estimates = estimates.noting("tables", files.keys().join("\n"));
    terminal::note(remarks);
    let text = tables::estimates(&estimates)?;
    files.insert("estimates".into(), estimates);
    claim.write(&files)?;
    terminal::table(&text)?;
    heading.warning.iter().for_each(|warning| terminal::warn(format_args!("warning: {warning}")));
    for Analysis { method, outcome, .. } in analyses.iter().filter(|own| own.outcome.status != Status::Ok) {
        let what = match outcome.status {
            Status::NotConverged => "has not converged, so do not use its numbers",
            _ => "failed",
        };
        terminal::warn(format_args!("warning: {method} {what}: {}", outcome.message));
    }
    Ok(())
}
