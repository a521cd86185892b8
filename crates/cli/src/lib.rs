//! The command line: arguments, progress and tables. It wires the other crates together.
//!
//! [`main`] takes the registry of generators and methods, so a user's own program gets every
//! command for studies by calling it.

mod args;
mod bench;
mod compare;
mod fit;
mod init;
mod inspect;
mod package;
mod replay;
mod results;
mod run;
mod simulate;
mod solve;
mod submit;
mod summarize;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use simnuts_store::InputError;
use simnuts_study::{Registry, WORKER_ARGUMENT, WORKER_THREAD};

use crate::args::{Cli, Command};

/// How a command that did its work ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Done = 0,
    NotConverged = 3,
}

/// Runs the command in the process's arguments.
pub fn main(registry: Registry) -> ExitCode {
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() != Some(WORKER_THREAD) {
            usual_hook(panic);
        }
    }));
    let execute = || match std::env::args_os().nth(1) {
        Some(first) if first == WORKER_ARGUMENT => simnuts_study::serve(&registry).map(|()| Ending::Done),
        _ => execute(&command(&registry).get_matches(), &registry),
    };
    // A panic has already printed its message, and must not pass for a documented status.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(execute)) {
        Ok(Ok(ending)) => ExitCode::from(ending as u8),
        Ok(Err(error)) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::from(if error.is::<InputError>() { 2 } else { 1 })
        }
        Err(_) => ExitCode::FAILURE,
    }
}

fn command(registry: &Registry) -> clap::Command {
    Cli::command().mut_subcommand("fit", |fit| fit::with_models(fit, registry))
}

fn execute(matches: &ArgMatches, registry: &Registry) -> Result<Ending> {
    let cli = Cli::from_arg_matches(matches)?;
    terminal::set_quiet(cli.quiet);
    if cli.for_package {
        package::connect();
    }
    let threads = cli.threads.map_or_else(allocated_threads, usize::from);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    match cli.command {
        Command::Fit => {
            return fit::fit(matches.subcommand_matches("fit").expect("it is the command"), registry, threads);
        }
        Command::Solve(args) => return solve::solve(args, registry, threads),
        Command::Compare(args) => compare::compare(&args),
        Command::Run(args) => run::run(&args, registry, threads),
        Command::Status { dir } => inspect::status(&dir, registry),
        Command::Summarize(args) => summarize::summarize(&args, registry),
        Command::Remove(args) => summarize::remove(&args, registry),
        Command::Report { dir } => summarize::report(&dir, registry),
        Command::Replay(args) => replay::replay(&args, registry),
        Command::Submit(args) => submit::submit(&args, registry, cli.threads),
        Command::Simulate(args) => simulate::simulate(&args, registry),
        Command::Bench(args) => bench::bench(&args, threads),
        Command::Init(args) => init::init(&args, registry),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(registry), "simnuts", &mut script);
            terminal::print(String::from_utf8_lossy(&script))
        }
    }?;
    Ok(Ending::Done)
}

/// The cores that this process may use. Slurm does not always enforce its allocation, so its variables count too.
fn allocated_threads() -> usize {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    let allocated =
        ["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"].iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    allocated.unwrap_or(available).clamp(1, available)
}
