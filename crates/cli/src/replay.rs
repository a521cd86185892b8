//! `replay`.

use std::path::PathBuf;

use anyhow::Result;
use simnuts_study::{Build, Folder, Registry, config::MAX_REPLICATES};

use crate::{
    inspect,
    results::{Out, deliver},
    terminal,
};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  simnuts replay results --scenario 11 --replicate 42 --out one")]
pub(crate) struct Args {
    /// The study's folder
    dir: PathBuf,
    /// The scenario's number
    #[arg(long, value_name = "S")]
    scenario: u32,
    /// The replicate's number
    #[arg(long, value_name = "R", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REPLICATES)))]
    replicate: u32,
    /// Only these methods
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    methods: Vec<String>,
    #[command(flatten)]
    out: Out,
}

pub(crate) fn replay(args: &Args, registry: &Registry) -> Result<()> {
    let folder = Folder::open(&args.dir)?;
    let replay = folder.replay(args.scenario, args.replicate, &args.methods, registry)?;
    let claim = args.out.claim(replay.identity(), None)?;
    inspect::mixture(folder.builds().into_iter().chain([&Build::current()])).into_iter().for_each(terminal::warn);
    deliver(claim, &mut replay.run()?, false)
}
