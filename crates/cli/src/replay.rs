//! `replay`.

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;
use simnuts_study::{Folder, Registry, config::MAX_REPLICATES};

use crate::{
    destination::Destination,
    inspect,
    results::{Analysis, Heading, deliver},
    terminal, this_build,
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
    destination: Destination,
}

pub(crate) fn replay(args: &Args, registry: &Registry) -> Result<()> {
    let folder = Folder::open(&args.dir)?;
    let study = folder.restore(args.scenario, registry)?;
    let methods = study.select_methods(&args.methods)?;
    let identity = format!(
        "replay of replicate {} with methods {methods:?} of {}",
        args.replicate,
        serde_json::to_string(&study.config)?
    );
    let claim = args.destination.claim(identity, None)?;
    let (replicate, names) = (study.replicate(0, args.replicate), study.method_names().collect_vec());
    let mut heading = Heading {
        title: format!("Scenario {}, replicate {}", args.scenario, args.replicate),
        level: study.config.level,
        forest: study.focus().iter().map(|name| ["Estimates".into(), name.clone(), name.clone()]).collect(),
        simulated: Some(replicate.table()?),
        ..Heading::default()
    };
    inspect::mixture(folder.builds().chain([&this_build()])).into_iter().for_each(terminal::warn);
    let mut analyses = Vec::new();
    for method in methods {
        let ((outcome, fit), name) = (replicate.fit(method, true), names[method]);
        match folder.stored(args.scenario, args.replicate, name)? {
            Some(stored) if stored.is_same_as(&outcome) => {
                heading.remarks.push(format!("{name} matches the stored result bit for bit."))
            }
            Some(_) => terminal::warn(format_args!("warning: {name} differs from the stored result")),
            None => heading.remarks.push(format!("{name} has no stored result for this replicate.")),
        }
        analyses.push(Analysis { method: name.into(), parameters: replicate.parameters(method).into(), outcome, fit });
    }
    deliver(&claim, heading, &analyses)
}
