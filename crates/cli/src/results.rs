//! Writes and prints the results of a run that fills its folder whole.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{Analysis, Claim, Destination, MethodResult, Record, Status};
use simnuts_report::tables;
use simnuts_store::Frame;

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Out {
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Replace different results in that folder
    #[arg(long)]
    pub overwrite: bool,
}

impl Out {
    /// Makes sure that the results have somewhere to go. `input` is a file that must survive.
    pub fn claim(&self, identity: String, input: Option<&Path>) -> Result<Claim> {
        let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect_vec();
        words
            .iter_mut()
            .take(1)
            .for_each(|program| *program = Path::new(program).file_name().unwrap_or_default().display().to_string());
        let record = Record {
            command: shlex::try_join(words.iter().map(String::as_str))?,
            identity,
            input: input.map(Into::into),
        };
        Destination { out: self.out.clone(), overwrite: self.overwrite }.claim(record)
    }
}

pub(crate) fn write_report(folder: &Path) -> Result<()> {
    simnuts_report::write(folder, simnuts_methods::format1::figures, simnuts_methods::explain).map(drop)
}

pub(crate) fn announce_report(folder: &Path) {
    terminal::note(format_args!("The report is {}.", folder.join("report.html").display()));
}

/// Writes the files of a fit or a replay, and prints its table and remarks.
pub(crate) fn deliver(mut claim: Claim, analysis: &mut Analysis, wants_csv: bool) -> Result<()> {
    terminal::note(analysis.all_remarks());
    for (method, priors) in analysis.priors() {
        claim.add(&format!("Priors of {method}"), priors);
        terminal::note(format_args!("{method}: Priors: {priors}."));
    }
    let files = analysis.take_tables()?;
    let text = tables::estimates(&files["estimates"])?;
    let as_csv = |(stem, table): (&String, &Frame)| {
        let mut bytes = Vec::new();
        table.write_csv_rows(&mut bytes, true).map(|()| (format!("{stem}.csv"), bytes))
    };
    let texts: Vec<_> = files.iter().filter(|own| wants_csv && own.0 != "term_draws").map(as_csv).try_collect()?;
    let (names, texts): (Vec<String>, Vec<_>) = texts.into_iter().unzip();
    let further = names.iter().map(String::as_str).zip(texts).chain(std::mem::take(&mut analysis.files)).collect_vec();
    announce_report(claim.write(&files, &further, write_report)?);
    terminal::table(&text)?;
    files.get("hypotheses").map(|own| terminal::table(&tables::hypotheses(own))).transpose()?;
    analysis.warnings.iter().for_each(terminal::warning);
    for MethodResult { method, outcome, fit, .. } in &analysis.results {
        let Some(problem) = &fit.problem else { continue };
        let what = if outcome.status == Status::NotConverged {
            "has not converged, so do not use its numbers"
        } else {
            "failed"
        };
        let message = format!("{method} {what}: {problem}. {}", problem.advice);
        terminal::warning(format!("{}\n{}", message.trim_end(), problem.traceback).trim_end());
    }
    Ok(())
}
