//! The parts of the page that all reports share.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    plot::{Panel, legend_entry},
    tables::TextTable,
};

/// The size of a panel, in CSS pixels.
pub(crate) const SMALL: (i32, i32) = (350, 260);
pub(crate) const LARGE: (i32, i32) = (520, 320);

pub(crate) fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main { h1 { (title) } (body) }
                footer { "Made by simnuts " (env!("CARGO_PKG_VERSION")) "." }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

/// Panels with a legend of series and their labels, a caption, and a button that saves them as one SVG.
pub(crate) fn figure(
    title: &str,
    caption: &str,
    legend: &[(usize, String)],
    panels: &[Panel],
    (width, height): (i32, i32),
) -> Result<Markup> {
    Ok(html! {
        @if !panels.is_empty() {
            figure data-name=(title) {
                h3 { (title) button.save type="button" { "Save SVG" } }
                .legend { @for (series, label) in legend { (PreEscaped(legend_entry(*series, label)?)) } }
                .panels role="img" aria-label=(title) { @for panel in panels { (PreEscaped(panel.draw(width, height)?)) } }
                figcaption { (caption) }
            }
        }
    })
}

/// A legend in which each label is the series of its place.
pub(crate) fn numbered<S: ToString>(labels: impl IntoIterator<Item = S>) -> Vec<(usize, String)> {
    labels.into_iter().map(|label| label.to_string()).enumerate().collect()
}

pub(crate) fn table(table: &TextTable) -> Markup {
    html! {
        @if !table.rows.is_empty() {
            .scroll { table {
                caption { (table.title) }
                thead { tr { @for (k, name) in table.header.iter().enumerate() { th.label[k < table.labels] { (name) } } } }
                tbody { @for row in &table.rows { tr { @for (k, cell) in row.iter().enumerate() { td.label[k < table.labels] { (cell) } } } } }
            } }
        }
    }
}

/// A menu that shows only the elements whose `data-KEY` is the chosen option's place.
pub(crate) fn menu(key: &str, label: &str, options: &[String]) -> Markup {
    html! {
        label hidden[options.len() < 2] {
            (label) " " select data-key=(key) { @for (k, option) in options.iter().enumerate() { option value=(k) { (option) } } }
        }
    }
}
