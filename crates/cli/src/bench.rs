//! `bench`.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use simnuts_analysis::Claim;
use simnuts_bench::{Config, Monitor};
use simnuts_report::tables;
use simnuts_store::Frame;
use simnuts_study::config::{interpret, read_toml};

use crate::{
    results::{Out, announce_report, write_report},
    terminal,
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simnuts bench --out bench\n  simnuts init --template bench bench.toml && simnuts bench bench.toml --out bench"
)]
pub(crate) struct Args {
    /// A TOML file that names targets and samplers [default: all samplers on the targets with exact answers]
    config: Option<PathBuf>,
    #[command(flatten)]
    out: Out,
}

fn load(path: &Path) -> Result<Config> {
    let values = read_toml(path)?;
    let checked = || {
        let mut config: Config = interpret(values)?;
        let draws = config.outside.iter_mut().flat_map(|own| &mut own.draws);
        for folder in [&mut config.posteriordb, &mut config.trial, &mut config.stan].into_iter().flatten().chain(draws)
        {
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

struct Watcher {
    claim: Claim,
    bar: ProgressBar,
    stop: Arc<AtomicBool>,
}

impl Watcher {
    fn write(&self, table: Frame) -> Result<&Path> {
        self.claim.write(&[("bench".into(), table)].into(), &[], write_report)
    }
}

impl Monitor for Watcher {
    fn progress(&self, finished: usize, all: usize) {
        self.bar.set_length(all as u64);
        self.bar.set_position(finished as u64);
    }

    fn save(&self, table: Frame) -> Result<()> {
        self.write(table).map(drop)
    }

    fn should_stop(&self) -> bool {
        self.stop.load(SeqCst)
    }
}

pub(crate) fn bench(args: &Args, threads: usize) -> Result<()> {
    let config = args.config.as_deref().map(load).transpose()?.unwrap_or_default();
    // Outside runs are read afresh, so adding one keeps ours.
    let own = Config { outside: Vec::new(), ..config.clone() };
    let claim = args.out.claim(format!("bench {own:?} on {:x}", config.data_hash()?), None)?;
    let earlier = claim.earlier_table("bench");
    if let Some(table) = &earlier {
        terminal::note(format_args!("Kept {} finished runs; --overwrite measures them again.", table.rows()));
    }
    let watcher = Watcher { claim, bar: terminal::progress_bar("runs"), stop: terminal::stop_on_signal()? };
    watcher.stop.store(false, SeqCst);
    let table = simnuts_bench::run(&config, threads, earlier, &watcher)?;
    watcher.bar.finish_and_clear();
    let (text, ranking) = (tables::benchmark(&table)?, tables::ranking(&table)?);
    announce_report(watcher.write(table)?);
    terminal::table(&text)?;
    terminal::table(&ranking)
}
