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

/// The replicates that each method has analysed, in each scenario.
fn done(results: &Results) -> Result<Vec<Vec<u64>>> {
    let [subset, measure, method, n] = columns(results.summary, ["subset", "measure", "method", "n"])?;
    let mut done = vec![vec![0; results.grid.scenarios.len()]; results.methods.len()];
    for (scenario, (_, rows)) in results.grid.scenarios.iter().enumerate() {
        for &row in rows.iter().filter(|&&row| measure.text(row) == "convergence" && subset.text(row) == "own") {
            if let Some(place) = results.methods.iter().position(|&name| name == method.text(row)) {
                done[place][scenario] = done[place][scenario].max(n.number(row) as u64);
            }
        }
    }
    Ok(done)
}

/// `1,000`, or `200 to 1,000`.
fn range(counts: impl Iterator<Item = u64>) -> String {
    let (least, most) = counts.minmax().into_option().unwrap_or_default();
    [least, most].into_iter().dedup().map(|count| counted(count, "")).join(" to ")
}

fn assignments(settings: &[(String, String)]) -> String {
    settings.iter().map(|(name, value)| format!("{name} = {value}")).join("; ")
}

/// A line for the top of the page, which warns if the study is not finished.
pub(super) fn headline(results: &Results, outline: &Outline) -> Result<Markup> {
    let done = done(results)?;
    let (fits, asked) = (done.iter().flatten().sum::<u64>(), outline.methods.iter().map(|own| own.asked).sum::<u64>());
    Ok(html! {
        p {
            (counted(results.grid.scenarios.len(), "scenario")) ", " (counted(results.methods.len(), "method")) " and "
            (counted(fits, "fit")) ". The design is " a href="#design" { "at the end" } "."
        }
        @if fits < asked {
            p.bad { "These are " (counted(fits, "")) " of the " (counted(asked, "fit")) " that were asked for. The others are not done yet, or their generator failed." }
        }
    })
}

pub(super) fn section(results: &Results, outline: &Outline, explain: Explain) -> Result<Markup> {
    let (summary, generator, done) = (results.summary, results.summary.note("generator"), done(results)?);
    let meaning = |term: Term| html! { @if let Some(text) = explain(generator, term) { " " small { "— " (text) } } };
    let margin = Some(summary.note("margin")).filter(|&margin| margin != "0");
    let mut general = vec![
        (if outline.is_imported { "Source" } else { "Generator" }, html! { (generator) (meaning(Term::Generator)) }),
        (
            "Replicates",
            html! { (range(done.iter().flatten().copied())) " done in each scenario" @if outline.replicates[1] > 0 { ", of " (range(outline.replicates.into_iter())) " asked for" } },
        ),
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
    let fixed = outline.fixed.iter().map(|(name, value)| {
        let value = with_meaning(value, explain(generator, Term::Value(name, value)).as_deref());
        (&**name, html! { (value) (meaning(Term::Setting(name))) })
    });
    let methods = results.methods.iter().zip(&done).map(|(&name, done)| {
        let listed = outline.methods.iter().find(|own| own.name == name);
        let kind = listed.map_or((!outline.is_imported).then_some(name), |own| own.method.as_deref());
        let text = html! {
            @match kind {
                None => "Estimates from another program. ",
                Some(kind) => { @if kind != name { (kind) ". " } @if let Some(text) = explain(generator, Term::Method(kind)) { (text) " " } },
            }
            small {
                @if let Some(own) = listed.filter(|own| !own.options.is_empty()) { "Options: " (assignments(&own.options)) ". " }
                (counted(done.iter().sum::<u64>(), "fit")) @if let Some(own) = listed { " of " (counted(own.asked, "")) } "."
            }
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
        ("Parameters", parameters.collect()),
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
