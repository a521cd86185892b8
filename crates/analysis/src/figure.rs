//! The figures that a result asks for. They name its tables and columns, so a report needs to know no model.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use simnuts_store::Frame;

/// The note in `estimates.parquet` that lists them, as JSON.
const NOTE: &str = "figures";

/// A row of a forest plot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// The panel's title.
    pub panel: String,
    /// The row's label.
    pub label: String,
    /// The parameter that it shows.
    pub parameter: String,
}

/// A panel with the column `estimate` of some rows, and any of the bands `conf_low` to `conf_high` and `band_low` to
/// `band_high`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Band {
    /// Its title.
    pub title: String,
    /// The rows, by the text that they have in some columns.
    pub rows: Vec<(String, String)>,
    /// The labels of the two axes.
    pub labels: [String; 2],
    /// Whether zero means no effect, and gets a line.
    pub marks_zero: bool,
}

/// A figure of one data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Figure {
    /// Estimates with their intervals. Logs are shown, and printed, as odds ratios or as any other `ratio`. A
    /// `heading` is a title and a caption, for effects that are not coefficients.
    Forest {
        effects: Vec<Effect>,
        are_log_odds: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ratio: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        heading: Option<[String; 2]>,
    },
    /// Curves along the column `x` of a further `table`.
    Bands { title: String, caption: String, table: String, x: String, panels: Vec<Band> },
    /// The columns `observed` and `fitted` of a further `table` along `x`, on log scales. There is a panel for each
    /// value of `by`, which is called a `unit`.
    Fitted { caption: String, table: String, by: String, unit: String, x: String, labels: [String; 2] },
    /// Estimates in order of size, from a `table` with the columns `group`, `term` and `level`.
    Groups { table: String },
    /// Each `curve` of a `table` along `time`, with its band and the column `kaplan_meier`.
    Survival { table: String },
    /// The column `observed` of a `table`, with its interval and its `n`, against `predicted`.
    Calibration { table: String },
}

impl Figure {
    /// A forest plot of `parameters` in one panel.
    pub fn forest(panel: &str, parameters: &[String], are_log_odds: bool) -> Self {
        let effect = |name: &String| Effect { panel: panel.into(), label: name.clone(), parameter: name.clone() };
        Self::Forest { effects: parameters.iter().map(effect).collect(), are_log_odds, ratio: None, heading: None }
    }

    /// A forest plot of `effects` that are neither ratios nor coefficients.
    pub fn headed(title: &str, caption: &str, effects: Vec<Effect>) -> Self {
        Self::Forest { effects, are_log_odds: false, ratio: None, heading: Some([title.into(), caption.into()]) }
    }

    /// The same for parameters that are the logs of a `ratio`, such as "hazard ratio", if one is given.
    pub fn of_ratios(panel: &str, parameters: &[String], ratio: Option<&str>) -> Self {
        let mut figure = Self::forest(panel, parameters, ratio.is_some());
        if let Self::Forest { ratio: own, .. } = &mut figure {
            *own = ratio.map(String::from);
        }
        figure
    }

    /// A forest plot's effects and the name of their ratio, if they are logs of one.
    pub fn ratios(&self) -> Option<(&[Effect], &str)> {
        let Self::Forest { effects, are_log_odds: true, ratio, .. } = self else { return None };
        Some((effects, ratio.as_deref().unwrap_or("odds ratio")))
    }

    /// What makes two methods' figures the same figure.
    pub(crate) fn identity(&self) -> [&str; 2] {
        match self {
            Self::Forest { .. } => ["", ""],
            Self::Bands { table, title, .. } => [table, title],
            Self::Fitted { table, .. }
            | Self::Groups { table }
            | Self::Survival { table }
            | Self::Calibration { table } => [table, ""],
        }
    }

    /// Stores `figures` with a table of estimates.
    pub fn store(figures: &[Self], estimates: Frame) -> Frame {
        estimates.noting(NOTE, serde_json::to_string(figures).expect("plain values have a JSON form"))
    }

    /// Those that are stored with a table of estimates, unless it is of format 1.
    pub fn stored(estimates: &Frame) -> Result<Option<Vec<Self>>> {
        estimates
            .notes
            .get(NOTE)
            .map(|note| serde_json::from_str(note))
            .transpose()
            .context("its list of figures is damaged")
    }
}
