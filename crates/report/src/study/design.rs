//! What a study is: its generator, settings, methods and parameters, and how much of it is done.

use anyhow::Result;
use itertools::Itertools;
use maud::{Markup, html};
use simnuts_analysis::{Explain, Outline, Term};
use simnuts_store::counted;

use super::{grid::with_meaning, results::Results};
use crate::{columns, groups, page, tables::short};

/// Of each setting that varies.
const MOST_VALUES: usize = 30;
const MOST_REMARKS: usize = 1000;

/// The fits of each method in each scenario, for a summary whose outline does not count them.
fn counts(results: &Results) -> Result<Vec<u64>> {
    let [subset, measure, n] = columns(results.summary, ["subset", "measure", "n"])?;
    let mut counts = Vec::new();
    for (_, rows) in &results.grid.scenarios {
        let own = rows.iter().copied().filter(|&row| measure.text(row) == "convergence" && subset.text(row) == "own");
        counts.extend(groups(results.summary, "method", own)?.values().map(|rows| n.number(rows[0]) as u64));
    }
    Ok(counts)
}

/// `1,000`, or `200 to 1,000`.
fn range(counts: impl IntoIterator<Item = u64>) -> String {
    let (least, most) = counts.into_iter().minmax().into_option().unwrap_or_default();
    [least, most].into_iter().dedup().map(|count| counted(count, "")).join(" to ")
}

/// A line for the top of the page, which warns if the study is not finished.
pub(super) fn headline(results: &Results, outline: &Outline) -> Markup {
    let (done, asked) = outline.methods.iter().fold((0, 0), |sums, own| (sums.0 + own.done, sums.1 + own.asked));
    html! {
        p {
            (counted(results.grid.scenarios.len(), "scenario")) " and " (counted(results.summary.note("methods").lines().count(), "method"))
            ". The design is " a href="#design" { "at the end" } "."
        }
        @if done < asked { p.bad { "The study is not finished: " (counted(done, "")) " of its " (counted(asked, "fit")) " are done." } }
    }
}

pub(super) fn section(results: &Results, outline: &Outline, explain: Explain) -> Result<Markup> {
    let (summary, generator) = (results.summary, results.summary.note("generator"));
    let replicates = if outline.methods.is_empty() {
        format!("{} in each scenario", range(counts(results)?))
    } else {
        format!("{} done in each scenario, of {} asked for", range(outline.done), range(outline.asked))
    };
    let meaning = |term: Term| html! { @if let Some(text) = explain(generator, term) { " " small { "— " (text) } } };
    let margin = Some(summary.note("margin")).filter(|&margin| margin != "0");
    let mut general = vec![
        (if outline.is_imported { "Source" } else { "Generator" }, html! { (generator) (meaning(Term::Generator)) }),
        ("Replicates", html! { (replicates) }),
        ("Intervals", html! { (short(100.0 * results.level, 4)) "%" }),
        ("Test", html! { (summary.note("test")) @if let Some(margin) = margin { ", with a margin of " (margin) } }),
    ];
    general.extend((!outline.is_imported).then(|| ("Seed", html! { (summary.note("seed")) })));
    general.extend(
        (!outline.versions.is_empty()).then(|| ("Computed by", html! { "simnuts " (outline.versions.join(" and ")) })),
    );

    let varied = results.grid.factors.iter().filter(|own| own.name != "scenario").map(|own| {
        let values = (0..own.values.len().min(MOST_VALUES)).map(|place| own.explained(place)).join("; ");
        (own.name, html! { (values) @if own.values.len() > MOST_VALUES { "; …" } (meaning(Term::Setting(own.name))) })
    });
    let constants = results.grid.constants.iter().filter_map(|own| Some((own.name, own.values.first()?)));
    let fixed = constants.chain(outline.fixed.iter().map(|(name, value)| (&**name, value))).map(|(name, value)| {
        let value = with_meaning(value, explain(generator, Term::Value(name, value)).as_deref());
        (name, html! { (value) (meaning(Term::Setting(name))) })
    });
    let methods = summary.note("methods").lines().map(|name| {
        let listed = outline.methods.iter().find(|own| own.name == name);
        let kind = listed.map_or((!outline.is_imported).then_some(name), |own| own.method.as_deref());
        let text = html! {
            @match kind {
                None => "Estimates from another program. ",
                Some(kind) => { @if kind != name { (kind) ". " } @if let Some(text) = explain(generator, Term::Method(kind)) { (text) " " } },
            }
            @if let Some(own) = listed { small {
                @if !own.options.is_empty() { "Options: " (own.options) ". " }
                (counted(own.done, "")) " of " (counted(own.asked, "fit")) " done."
            } }
        };
        (name, text)
    });
    let (truth, by_parameter) = (summary.column("truth")?, groups(summary, "parameter", 0..summary.rows())?);
    let parameters = results.parameters.iter().map(|&name| {
        let truths =
            by_parameter[name].iter().map(|&row| truth.number(row)).filter(|own| !own.is_nan()).minmax().into_option();
        let truths =
            truths.map(|ends| <[f64; 2]>::from(ends).map(|end| short(end, 3)).into_iter().dedup().join(" to "));
        let text = html! {
            @if let Some(text) = explain(generator, Term::Parameter(name)) { (text) " " }
            @if let Some(truths) = truths { small { "True value: " (truths) "." } }
        };
        (name, text)
    });
    let lists = [
        ("Settings that vary", varied.collect_vec()),
        ("Fixed settings", fixed.collect()),
        ("Methods", methods.collect()),
        ("Parameters", parameters.filter(|own| !own.1.0.is_empty()).collect()),
    ];
    let hidden = summary.note("focus").lines().count().saturating_sub(results.parameters.len());
    Ok(html! {
        h2 #design { "Design" }
        (page::definitions(general))
        @for (title, terms) in lists.into_iter().filter(|own| !own.1.is_empty()) { h3 { (title) } (page::definitions(terms)) }
        @if hidden > 0 { p.aside { "summary.parquet has " (counted(hidden, "more parameter")) "." } }
        @if !summary.note("remarks").is_empty() {
            h3 { "Remarks" }
            ul { @for remark in summary.note("remarks").lines().take(MOST_REMARKS) { li { (remark) } } }
        }
    })
}
