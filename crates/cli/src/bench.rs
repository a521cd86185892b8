//! `bench`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use simnuts_bench::Config;
use simnuts_report::tables;
use simnuts_study::config::{interpret, read_toml};

use crate::{destination::Destination, terminal};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simnuts bench --out bench\n  simnuts init --template bench bench.toml && simnuts bench bench.toml --out bench"
)]
pub(crate) struct Args {
    /// A TOML file that names targets and samplers [default: all samplers on the targets with exact answers]
    config: Option<PathBuf>,
    #[command(flatten)]
    destination: Destination,
}

fn load(path: &Path) -> Result<Config> {
    let values = read_toml(path)?;
    let checked = || {
        let mut config: Config = interpret(values)?;
        for folder in [&mut config.posteriordb, &mut config.trial].into_iter().flatten() {
            // Relative to the config, unless only the working directory has it.
            let beside = path.with_file_name(&*folder);
            if beside.exists() {
                *folder = beside;
            }
        }
        config.checked_targets()?;
        anyhow::Ok(config)
    };
    checked().with_context(|| path.display().to_string())
}

pub(crate) fn bench(args: &Args) -> Result<()> {
    let config = args.config.as_deref().map(load).transpose()?.unwrap_or_default();
    let claim = args.destination.claim(format!("bench {config:?}"), None)?;
    let bar = terminal::progress_bar("runs");
    bar.set_length((config.checked_targets()?.len() * config.samplers.len() * config.repeats) as u64);
    let table = simnuts_bench::run(&config, &|| bar.inc(1))?;
    bar.finish_and_clear();
    let text = tables::benchmark(&table)?;
    claim.write(&[("bench".into(), table)].into())?;
    terminal::table(&text)
}
