//! `run`.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use indicatif::{HumanBytes, HumanCount, ProgressBar};
use simnuts_report::tables::{TextTable, duration};
use simnuts_store::counted;
use simnuts_study::{Build, Config, Folder, Job, Monitor, Precision, Ranges, Registry, Shard, Study};

use crate::{inspect, summarize, terminal};

const MOST_REMARKS: usize = 12;
const MOST_SCENARIOS_LISTED: usize = 200;

/// The arguments that give a config.
#[derive(clap::Args)]
pub(crate) struct ConfigArgs {
    /// The study's TOML file
    pub config: PathBuf,
    /// Change the config: participants=200, seed=7, u-hb.prior=default or 'grid.effect=[0,0.1]'
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The folder that the config's files are named from, and that its functions run in [default: the config's]
    #[arg(long, value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// Read a file that the config names from another path
    #[arg(long, num_args = 2, value_names = ["NAME", "PATH"])]
    pub source: Vec<String>,
}

/// The arguments that say what to compute, which `submit` shares.
#[derive(clap::Args)]
pub(crate) struct JobArgs {
    #[command(flatten)]
    pub source: ConfigArgs,
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Replicates of each scenario, or the cap with --until-mcse [default: the config's]
    #[arg(long, value_name = "N")]
    pub replicates: Option<u32>,
    /// Only these scenarios, such as 1,5-9
    #[arg(long, value_name = "LIST")]
    pub scenarios: Option<Ranges>,
    /// Only these of the config's methods
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub methods: Vec<String>,
    /// Discard these methods' fits, and compute them again
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub redo: Vec<String>,
    /// Run each scenario until a measure has this Monte Carlo error, such as coverage=0.005
    #[arg(long, value_name = "MEASURE=VALUE")]
    pub until_mcse: Option<Precision>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  simnuts run sim-configs/feno.toml --out results
  simnuts run sim-configs/feno.toml --out trial --scenarios 11 --replicates 100 --set participants=300")]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobArgs,
    /// Do only this share of the work; `summarize` gathers the shares
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Show the scenarios, estimate time and disk, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn load(config: &Path, overrides: &[String], registry: &Registry) -> Result<Study> {
    Study::new(Config::read(config, overrides)?, registry)
        .with_context(|| config.display().to_string())
        .inspect(note_remarks)
}

impl ConfigArgs {
    pub fn read(&self) -> Result<Config> {
        let mut config = Config::read(&self.config, &self.set)?;
        self.directory.iter().for_each(|directory| config.sources.directory.clone_from(directory));
        for [name, path] in self.source.as_chunks().0 {
            config.sources.read(name, path.as_ref())?;
        }
        Ok(config)
    }
}

/// What the generator says of the scenarios.
pub(crate) fn note_remarks(study: &Study) {
    let remarks = study.remarks();
    remarks.iter().take(MOST_REMARKS).for_each(terminal::note);
    if remarks.len() > MOST_REMARKS {
        terminal::note("The report has the same for the other scenarios.");
    }
}

impl JobArgs {
    pub fn open(&self, registry: &Registry) -> Result<(Study, Folder, Job)> {
        let study =
            Study::new(self.source.read()?, registry).with_context(|| self.source.config.display().to_string())?;
        note_remarks(&study);
        let methods = self.methods.iter().map(|name| name.trim().into()).collect();
        let job = Job {
            replicates: self.replicates,
            scenarios: self.scenarios.clone(),
            methods,
            redo: self.redo.iter().map(|name| name.trim().into()).collect(),
            until: self.until_mcse,
            ..Job::default()
        };
        let folder = Folder::for_study(&self.out, &study)?;
        Ok((study, folder, job))
    }

    /// For complaints about the job as a whole.
    pub fn describe(&self) -> String {
        format!("{} in {}", self.source.config.display(), self.out.display())
    }
}

pub(crate) struct Watcher {
    bar: ProgressBar,
    stop: Arc<AtomicBool>,
    has_begun: Once,
    began: Instant,
}

impl Watcher {
    pub fn new() -> Result<Self> {
        Ok(Self {
            bar: terminal::progress_bar("fits"),
            stop: terminal::stop_on_signal()?,
            has_begun: Once::new(),
            began: Instant::now(),
        })
    }

    /// Everything is saved, so from here on a signal need not wait.
    pub fn finish(self) {
        self.stop.store(true, SeqCst);
        self.bar.finish_and_clear();
        let time = duration(self.began.elapsed().as_secs_f64());
        terminal::note(format_args!("Computed {} in {time}.", counted(self.bar.position(), "fit")));
    }
}

impl Monitor for Watcher {
    fn recovered(&self, fits: u64) {
        inspect::announce_recovery(fits);
    }

    fn warn(&self, doubt: &str) {
        terminal::warning(doubt);
    }

    fn begin(&self) {
        // A later round of `solve` must not forget a signal.
        self.has_begun.call_once(|| self.stop.store(false, SeqCst));
    }

    fn add_work(&self, fits: u64) {
        self.bar.inc_length(fits);
    }

    fn advance(&self, fits: u64) {
        self.bar.inc(fits);
    }

    fn should_stop(&self) -> bool {
        self.stop.load(SeqCst)
    }
}

pub(crate) fn run(args: &Args, registry: &Registry, threads: usize) -> Result<()> {
    let (study, mut folder, job) = args.job.open(registry)?;
    let job = Job { shard: args.shard, ..job };
    if args.dry_run {
        return dry_run(&study, &folder, &job, threads).with_context(|| args.job.describe());
    }
    inspect::warn_of_damage(&folder, "its fits will be recovered or computed again");
    let watcher = Watcher::new()?;
    let imprecise =
        folder.run(&Arc::new(study), &job, threads, Build::current(), &watcher).with_context(|| args.job.describe())?;
    watcher.finish();
    if imprecise.count() > 0 {
        terminal::warning(format_args!(
            "scenarios {imprecise} reached the cap on replicates before the precision; raise --replicates"
        ));
    }
    if args.shard.is_some() {
        terminal::note(format_args!("When all shards are done, run: simnuts summarize {}", args.job.out.display()));
        return Ok(());
    }
    summarize::gather(&mut folder, &args.job.out, false)
}

fn dry_run(study: &Study, folder: &Folder, job: &Job, threads: usize) -> Result<()> {
    folder.check(study, job, threads)?.iter().for_each(terminal::warning);
    let forecast = folder.forecast(study, job)?;
    let scenarios = &forecast.scenarios;
    let mut table =
        TextTable::new(counted(scenarios.rows(), "scenario"), scenarios.columns.keys(), scenarios.columns.len());
    let row = |row: usize| scenarios.columns.values().map(|column| column.text(row).into()).collect();
    table.rows = (0..scenarios.rows().min(MOST_SCENARIOS_LISTED)).map(row).collect();
    table.rows.extend((scenarios.rows() > MOST_SCENARIOS_LISTED).then(|| vec!["…".into()]));
    terminal::table(&table)?;
    terminal::print(format_args!(
        "{} fits to compute: about {} of time on {threads} threads, and {} of disk.",
        HumanCount(forecast.fits),
        duration(forecast.seconds / threads as f64),
        HumanBytes(forecast.bytes as u64)
    ))?;
    match job.until {
        Some(_) => terminal::print(format_args!(
            "That is up to the first check. A scenario may go on to {} replicates.",
            job.cap(study)
        )),
        None => Ok(()),
    }
}
