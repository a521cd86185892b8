//! What a fit is, and whether to trust it, in words.

use std::path::Path;

use anyhow::Result;
use maud::{Markup, html};
use simnuts_analysis::{Explain, Term};
use simnuts_store::{Frame, counted, read_text};

use crate::{columns, groups, page};

const STAN_PROGRAM: &str = "program.stan.txt";

/// For each method, whether to trust it and why.
pub(super) fn verdicts(estimates: &Frame) -> Result<Markup> {
    let [status, message, rhat, bulk, tail] =
        columns(estimates, ["status", "message", "rhat", "ess_bulk", "ess_tail"])?;
    let algorithm = estimates.column("algorithm")?;
    let by_method = groups(estimates, "method", 0..estimates.rows())?;
    let most = |name: &str, rows: &[usize]| {
        estimates.columns.get(name).map_or(0.0, |column| rows.iter().map(|&row| column.number(row)).fold(0.0, f64::max))
    };
    Ok(html! {
        @for (method, rows) in estimates.note("methods").lines().filter_map(|name| by_method.get_key_value(name)) {
            @let worst_rhat = rows.iter().map(|&row| rhat.number(row)).fold(f64::NAN, f64::max);
            @let least_ess = rows.iter().flat_map(|&row| [bulk.number(row), tail.number(row)]).fold(f64::NAN, f64::min);
            @let (message, lost, is_singular) = (message.text(rows[0]), most("lost", rows), most("singular", rows) > 0.0);
            @match &*status.text(rows[0]) {
                "ok" if worst_rhat.is_nan() => p.good[lost == 0.0 && !is_singular].bad[lost > 0.0 || is_singular] {
                    strong { (method) " has finished" @if !algorithm.text(rows[0]).is_empty() { ", by " (algorithm.text(rows[0])) } ". " }
                    @if lost > 0.0 { "It lost up to " (counted(lost as u64, "participant")) ", which can bias its estimates." }
                    @else if is_singular { "Its fit is singular: some group effects have an sd of 0 or a correlation of ±1." }
                    @else { "It does not sample, so it has no chains to check." }
                },
                "ok" => p.good {
                    strong { (method) " has converged. " }
                    (format!("The chains agree (R-hat is at most {worst_rhat:.3}; it must be below 1.01) and are worth at least {least_ess:.0} independent draws, "))
                    (format!("so chance moves a mean by about {:.0}% of its posterior sd. For more digits, raise --ess.", (100.0 / least_ess.sqrt()).max(1.0)))
                },
                "failed" => p.bad { strong { (method) " gave no estimates: " } (message) "." },
                _ => p.bad {
                    strong { (method) " has not converged, so do not use its numbers. " } "The reason: " (message) ". "
                    (estimates.note(&format!("advice.{method}")))
                },
            }
        }
    })
}

/// The model, and each method with its priors.
pub(super) fn model(folder: &Path, estimates: &Frame, explain: Explain) -> Result<Markup> {
    let (subject, program) = (estimates.note("subject"), folder.join(STAN_PROGRAM));
    let methods = estimates.note("methods").lines().filter_map(|name| {
        let meaning = explain(subject, Term::Method(estimates.notes.get(&format!("method.{name}")).map_or(name, |own| own)));
        let priors = estimates.notes.get(&format!("priors.{name}"));
        let text = html! { @if let Some(text) = &meaning { (text) " " } @if let Some(priors) = priors { "Its priors are: " (priors) "." } };
        (meaning.is_some() || priors.is_some()).then_some((name, text))
    });
    Ok(html! {
        h2 { "Model" }
        @for paragraph in estimates.note("model").lines() { p { (paragraph) } }
        (page::definitions(methods))
        @if estimates.notes.keys().any(|key| key.starts_with("priors.")) {
            p.aside { "A prior is written as normal(mean, sd), student_t(degrees of freedom, location, scale), gamma(shape, rate) or lognormal(mean, sd of the log). One on an sd is cut off at zero." }
        }
        @if estimates.note("files").lines().any(|own| own == STAN_PROGRAM) { pre { (read_text(&program)?) } }
        @if !estimates.note("remarks").is_empty() {
            h3 { "The data and the computation" }
            ul { @for remark in estimates.note("remarks").lines() { li { (remark) } } }
        }
    })
}
