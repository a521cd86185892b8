//! The parts of the page that all reports share.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use crate::{
    plot::{Panel, legend_entry},
    tables::TextTable,
};

/// The size of a panel, in CSS pixels.
pub(crate) const SMALL: (i32, i32) = (350, 260);
pub(crate) const LARGE: (i32, i32) = (520, 320);
pub(crate) const WIDE: (i32, i32) = (1050, 280);

/// In the width of a printed table, a longer word counts as this many characters, since it may be broken.
const LONGEST_WORD: usize = 20;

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
                output hidden {}
                script { (PreEscaped(concat!(include_str!("menus.js"), include_str!("saving.js")))) }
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
    size: (i32, i32),
) -> Result<Markup> {
    figure_for("", title, caption, legend, panels, size)
}

/// The same, for one `setting` among several.
pub(crate) fn figure_for(
    setting: &str,
    title: &str,
    caption: &str,
    legend: &[(usize, String)],
    panels: &[Panel],
    (width, height): (i32, i32),
) -> Result<Markup> {
    Ok(html! {
        @if !panels.is_empty() {
            figure.small[panels.len() == 1 && width == SMALL.0] {
                h3 { span { b { (title) } " " small { (setting) } } button.save type="button" { "Save SVG" } }
                .legend { @for (series, label) in legend { (legend_entry(*series, label)) } }
                .panels.wide[width == WIDE.0] role="img" aria-label=(title) { @for panel in panels { (panel.draw(width, height)?) } }
                figcaption { (caption) }
            }
        }
    })
}

/// A legend in which each label is the series of its place.
pub(crate) fn numbered<S: ToString>(labels: impl IntoIterator<Item = S>) -> Vec<(usize, String)> {
    labels.into_iter().map(|label| label.to_string()).enumerate().collect()
}

/// A style that tells the page how many characters wide a table must be, so that it can print all its columns.
pub(crate) fn least_width<'a, Column: IntoIterator<Item = &'a str>>(columns: impl Iterator<Item = Column>) -> String {
    let words =
        |column: Column| column.into_iter().flat_map(str::split_whitespace).map(|word| word.chars().count()).max();
    format!("--characters: {}", columns.map(|own| words(own).unwrap_or(0).min(LONGEST_WORD) + 2).sum::<usize>())
}

pub(crate) fn table(table: &TextTable) -> Markup {
    let column =
        |k: usize| table.rows.iter().chain([&table.header]).filter_map(move |row| row.get(k).map(String::as_str));
    html! {
        @if !table.rows.is_empty() {
            .scroll { table style=(least_width((0..table.header.len()).map(column))) {
                caption { (table.title) }
                thead { tr { @for (k, name) in table.header.iter().enumerate() { th.label[k < table.labels] { (name) } } } }
                tbody { @for row in &table.rows { tr { @for (k, cell) in row.iter().enumerate() { td.label[k < table.labels] { (cell) } } } } }
            } }
        }
    }
}

/// Terms, each with what it is or means.
pub(crate) fn definitions(terms: impl IntoIterator<Item = (impl Render, impl Render)>) -> Markup {
    html! { dl { @for (term, meaning) in terms { div { dt { (term) } dd { (meaning) } } } } }
}

/// A menu that hides every element whose `data-KEY` does not list the chosen option's place.
pub(crate) fn menu(key: &str, label: &str, options: &[String], chosen: usize) -> Markup {
    html! {
        label hidden[options.len() < 2] {
            (label) " "
            select name=(key) autocomplete="off" {
                @for (k, option) in options.iter().enumerate() { option value=(k) selected[k == chosen] { (option) } }
            }
        }
    }
}
