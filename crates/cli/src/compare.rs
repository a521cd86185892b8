//! `compare`.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use simnuts_report::tables;
use simnuts_store::{Frame, require};

use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simnuts compare linear smooth")]
pub(crate) struct Args {
    /// The folders of fits that were made with --loo
    #[arg(value_name = "DIR", num_args = 2.., required = true)]
    fits: Vec<PathBuf>,
    /// What to call each fit, in order [default: its folder]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    name: Vec<String>,
    /// Also write the table to this Parquet file, which must not exist
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub(crate) fn compare(args: &Args) -> Result<()> {
    let read = |(place, folder): (usize, &PathBuf)| {
        let (name, estimates) =
            (args.name.get(place).cloned().unwrap_or(folder.display().to_string()), folder.join("estimates.parquet"));
        require!(estimates.is_file(), "{name} is not the folder of a fit");
        require!(
            Frame::read_notes(&estimates)?.note("tables").lines().contains("loo"),
            "{name} has no cross-validation; fit it with --loo"
        );
        let (estimates, loo) = (Frame::read(&estimates)?, Frame::read(&folder.join("loo.parquet"))?);
        let (method, status, own) =
            (estimates.column("method")?, estimates.column("status")?, loo.column("method")?.text(0).into_owned());
        require!(
            (0..estimates.rows()).all(|row| method.text(row) != own || status.text(row) == "ok"),
            "{name} has not converged"
        );
        anyhow::Ok((name, loo))
    };
    let table =
        simnuts_methods::regression::compare(&args.fits.iter().enumerate().map(read).collect::<Result<Vec<_>>>()?)?;
    if let Some(path) = &args.out {
        require!(!path.exists(), "{} exists already; name another file", path.display());
        table.write_parquet(path)?;
    }
    terminal::table(&tables::plain("Leave-one-out cross-validation, the best first", &table, |_, value| {
        format!("{value:.1}")
    }))?;
    terminal::note(
        "A difference within about two of its standard errors, or of less than 4, is no reason to prefer a model.",
    );
    let unreliable = table.column("unreliable_rows")?;
    for row in (0..table.rows()).filter(|&row| unreliable.number(row) > 0.0) {
        terminal::warning(format_args!(
            "the elpd of {} is too hopeful: some of its rows have a Pareto k above 0.7",
            table.column("fit")?.text(row)
        ));
    }
    Ok(())
}
