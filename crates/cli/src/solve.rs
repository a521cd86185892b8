//! `solve`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use simnuts_report::tables;
use simnuts_store::{Frame, require};
use simnuts_study::{Folder, Goal, Registry, Study, Target};

use crate::{
    Ending,
    results::{announce_report, write_report},
    run::{ConfigArgs, Watcher},
    terminal,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  simnuts solve trial.toml --for participants --target power=0.9 --out size
  simnuts solve trial.toml --for effect --target power=0.8 --out least-effect
  simnuts solve pilot.toml --for groups.site.count --target ci_length=0.5 --parameter 'arm[new]' --out precise")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The numeric setting to find; the search starts from the config's value
    #[arg(long = "for", value_name = "SETTING")]
    setting: String,
    /// The measure and the value that it is to reach, such as power=0.9
    #[arg(long, value_name = "MEASURE=VALUE")]
    target: Target,
    /// The folder for the results
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Only these of the config's methods [default: each has an answer]
    #[arg(long, alias = "methods", value_name = "A,B", value_delimiter = ',')]
    method: Vec<String>,
    /// The parameter that the measure is of [default: the one of main interest]
    #[arg(long, value_name = "NAME")]
    parameter: Option<String>,
    /// Stop when the interval is within this share of the answer [default: the config's solve_precision, or 0.02]
    #[arg(long, value_name = "SHARE")]
    precision: Option<f64>,
    /// The values to search between [default: within a factor of 100 of the start; a count from 1 to at least 20000]
    #[arg(long, value_name = "LOW,HIGH", value_delimiter = ',', allow_hyphen_values = true)]
    range: Vec<f64>,
    /// Try only its multiples, or with 0 any value [default: 1 for a count, and otherwise 0]
    #[arg(long, value_name = "SIZE")]
    step: Option<f64>,
    /// The most fits for one answer
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(100..=1_000_000_000))]
    max_fits: u32,
}

pub(crate) fn solve(mut args: Args, registry: &Registry, threads: usize) -> Result<Ending> {
    require!([0, 2].contains(&args.range.len()), "write --range as LOW,HIGH");
    args.config.set.extend(args.precision.map(|own| format!("solve_precision={own}")));
    let Args { config: source, setting, target, out, method, parameter, range, step, max_fits, .. } = args;
    let goal =
        Goal { setting, target, methods: method, parameter, range: range.try_into().ok(), step, most_fits: max_fits };
    let mut config = source.read()?;
    goal.free(&mut config);
    let study = Study::new(config, registry).with_context(|| source.config.display().to_string())?;
    let (mut folder, watcher) = (Folder::for_study(&out, &study)?, Watcher::new()?);
    folder
        .solve(&study, &goal, threads, &watcher)
        .with_context(|| format!("{} in {}", source.config.display(), out.display()))?;
    watcher.finish();

    let solution = Frame::read(&out.join("solution.parquet"))?;
    terminal::table(&tables::solution(&solution))?;
    let (status, paragraph, mut ending) = (solution.column("status")?, solution.column("paragraph")?, Ending::Done);
    for row in 0..solution.rows() {
        let which =
            format!("scenario {}, {}", solution.column("scenario")?.text(row), solution.column("method")?.text(row));
        match &*status.text(row) {
            "ok" if solution.rows() == 1 => terminal::print(paragraph.text(row))?,
            "ok" => {}
            "imprecise" => {
                terminal::warning(format_args!("{which}: the interval is wider than was asked for; raise --max-fits"))
            }
            _ => {
                terminal::warning(format_args!("{which}: the target is out of reach. {}", paragraph.text(row)));
                ending = Ending::NotConverged;
            }
        }
    }
    write_report(&out).map(|()| announce_report(&out)).map(|()| ending)
}
