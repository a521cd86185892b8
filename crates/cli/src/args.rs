//! The commands. Each one's arguments stand beside its code.

use std::path::PathBuf;

use clap::{
    Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};

use crate::{bench, compare, init, replay, run, simulate, solve, submit, summarize};

/// Fast Bayesian fits and simulation studies.
#[derive(Parser)]
#[command(
    name = "simnuts",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  simnuts init study.toml && simnuts run study.toml --out results
  simnuts fit feno data.xlsx --covariates age,sex --out fit

Exit status: 0 done; 2 bad usage or input; 3 a fit was written but did not converge, or a target is out of reach; 1 anything else."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Threads to use [default: the cores available, or allocated by Slurm]
    #[arg(long, global = true, value_name = "T", value_parser = clap::value_parser!(u16).range(1..=4096), help_heading = "Global options")]
    pub threads: Option<u16>,
    /// Print only tables, warnings and errors
    #[arg(long, short, global = true, help_heading = "Global options")]
    pub quiet: bool,
    /// Send every message as a line for the R or Python package
    #[arg(long, hide = true)]
    pub for_package: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a simulation study, or whatever its folder still lacks
    Run(run::Args),
    /// Find the sample size, or any other setting, at which a measure such as power reaches a target
    Solve(solve::Args),
    /// Show what a study has done, lacks and failed at
    #[command(after_help = "Example:\n  simnuts status results")]
    Status {
        /// The study's folder
        dir: PathBuf,
    },
    /// Make Parquet files and a report from a study's finished fits, or from any table of estimates
    Summarize(summarize::Args),
    /// Drop a method's fits from a study
    Remove(summarize::RemoveArgs),
    /// Write DIR/report.html for a study, a fit or a benchmark
    #[command(after_help = "Example:\n  simnuts report results")]
    Report {
        /// The folder with the Parquet files
        dir: PathBuf,
    },
    /// Refit one replicate exactly, and keep its data and draws
    Replay(replay::Args),
    /// Send a study to Slurm as a job array, followed by a job that summarizes
    Submit(submit::Args),
    /// Write a study's simulated data sets to a file
    Simulate(simulate::Args),
    /// Fit a model to your own data
    Fit,
    /// Compare fits by how well they predict rows that are left out
    Compare(compare::Args),
    /// Compare samplers for speed and accuracy
    Bench(bench::Args),
    /// Write a commented config to start from
    Init(init::Args),
    /// Print a script of completions for your shell
    #[command(after_help = "Example:\n  simnuts completions bash > ~/.local/share/bash-completion/completions/simnuts")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// A parser for one of a few named values, which help and completions then list.
pub(crate) fn one_of<T: Clone + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|choice| choice.0)).map(move |name| {
        choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&name)).expect("clap has checked the name").1.clone()
    })
}
