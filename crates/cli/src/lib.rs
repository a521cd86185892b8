//! The command line: arguments, progress and tables. It wires the other crates together.
//!
//! [`main`] takes the registry of generators and methods, so a user's own program gets every
//! command for studies by calling it.

mod args;
mod bench;
mod destination;
mod fit;
mod init;
mod inspect;
mod replay;
mod results;
mod run;
mod simulate;
mod submit;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use simnuts_store::InputError;
use simnuts_study::{Build, Registry, WORKER_THREAD};

use crate::args::{Cli, Command};

/// How a command that did its work ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Done = 0,
    NotConverged = 3,
}

/// Runs the command in the process's arguments.
pub fn main(registry: Registry) -> ExitCode {
    let cli = Cli::parse();
    terminal::set_quiet(cli.quiet);
    let usual_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::thread::current().name() != Some(WORKER_THREAD) {
            usual_hook(panic);
        }
    }));
    // A panic has already printed its message, and must not pass for a documented status.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| execute(cli, &registry))) {
        Ok(Ok(ending)) => ExitCode::from(ending as u8),
        Ok(Err(error)) => {
            terminal::warn(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<InputError>() { 2 } else { 1 })
        }
        Err(_) => ExitCode::FAILURE,
    }
}

fn execute(cli: Cli, registry: &Registry) -> Result<Ending> {
    let threads = cli.threads.map_or_else(allocated_threads, usize::from);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    match cli.command {
        Command::Fit(model) => return fit::fit(&model, threads),
        Command::Run(args) => run::run(&args, registry, threads),
        Command::Status { dir } => inspect::status(&dir, registry),
        Command::Summarize(args) => inspect::summarize(&args, registry),
        Command::Report { dir } => inspect::report(&dir, registry),
        Command::Replay(args) => replay::replay(&args, registry),
        Command::Submit(args) => submit::submit(&args, registry, cli.threads),
        Command::Simulate(args) => simulate::simulate(&args, registry),
        Command::Bench(args) => bench::bench(&args),
        Command::Init(args) => init::init(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "simnuts", &mut script);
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

fn this_build() -> Build {
    Build { version: env!("CARGO_PKG_VERSION").into(), instruction_set: simnuts_lanes::instruction_set().into() }
}
