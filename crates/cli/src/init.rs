//! `init`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_store::{Frame, require};
use simnuts_study::{Registry, Status};

use crate::{args::one_of, run, terminal};

/// A config from a pilot is tried on so many data sets, or for so long.
const CHECKED_REPLICATES: u32 = 41;
const CHECKING_TIME: Duration = Duration::from_secs(2);
/// Standard errors that differ by a larger factor would misstate a sample size by a third or more.
const ALIKE: f64 = 1.2;

#[derive(Clone, Copy)]
struct Template {
    config: &'static str,
    /// The extension and the text of the file with its functions, which the config calls `FILE`.
    functions: Option<(&'static str, &'static str)>,
    command: &'static str,
}

const fn study(config: &'static str) -> Template {
    Template { config, functions: None, command: "run" }
}

const OF_FUNCTIONS: Template = study(include_str!("../templates/functions.toml"));
const TEMPLATES: [(&str, Template); 7] = [
    ("r", Template { functions: Some(("R", include_str!("../templates/study.R"))), ..OF_FUNCTIONS }),
    ("python", Template { functions: Some(("py", include_str!("../templates/study.py"))), ..OF_FUNCTIONS }),
    ("feno", study(include_str!("../templates/feno.toml"))),
    ("regression", study(include_str!("../templates/regression.toml"))),
    ("trial", study(include_str!("../templates/trial.toml"))),
    ("trial-curves", study(include_str!("../templates/trial-curves.toml"))),
    ("bench", Template { command: "bench", ..study(include_str!("../templates/bench.toml")) }),
];

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  simnuts init --template r\n  simnuts init --template trial power.toml\n  simnuts init --from pilot-fit power.toml"
)]
pub(crate) struct Args {
    /// The file to write, which must not exist
    #[arg(default_value = "study.toml")]
    file: PathBuf,
    /// The kind of config; `r` and `python` also write a file of functions beside it
    #[arg(long, value_name = "KIND", default_value = "feno", ignore_case = true, value_parser = one_of(TEMPLATES))]
    template: Template,
    /// The folder of a fit by `regression` or `feno`; the config then simulates data like its own
    #[arg(long, value_name = "FIT", conflicts_with = "template")]
    from: Option<PathBuf>,
}

fn like_pilot(folder: &Path) -> Result<String> {
    let (path, name) = (folder.join("estimates.parquet"), folder.display());
    require!(path.is_file(), "{name} is not the folder of a fit");
    let notes = Frame::read_notes(&path)?;
    require!(notes.note("no_pilot").is_empty(), "no config can be made from {name}: {}", notes.note("no_pilot"));
    require!(
        !notes.note("pilot").is_empty(),
        "{name} does not describe its data; make it with this version's `fit regression` or `fit feno`"
    );
    let title = notes.note("title").replace(char::is_control, " ");
    Ok(format!("# Simulates data like those of this fit. {title}\n{}", notes.note("pilot")))
}

/// Fits a few data sets from the config, and says how their standard errors compare with the pilot's.
fn check_against(folder: &Path, config: &Path, registry: &Registry) -> Result<()> {
    let (study, pilot, began) =
        (run::load(config, &[], registry)?, Frame::read(&folder.join("estimates.parquet"))?, Instant::now());
    let (method, parameter, std_error) =
        (pilot.column("method")?, pilot.column("parameter")?, pilot.column("std_error")?);
    // The pilot's fit by the same method is the fairest match.
    let name = study
        .method_names()
        .chain(pilot.note("methods").lines())
        .find(|name| pilot.note("methods").lines().contains(name));
    let rows = (0..pilot.rows())
        .filter(|&row| Some(&*method.text(row)) == name && study.focus().iter().any(|own| *own == parameter.text(row)))
        .collect_vec();
    let mut ratios = vec![Vec::new(); rows.len()];
    for number in (1..=CHECKED_REPLICATES).take_while(|&number| number == 1 || began.elapsed() < CHECKING_TIME) {
        let replicate = study.replicate(0, number);
        let (outcome, _) = replicate.fit(0, false);
        for (&row, ratios) in rows.iter().zip(&mut ratios).filter(|_| outcome.status == Status::Ok) {
            let place = replicate.parameters(0).iter().position(|own| *own == parameter.text(row));
            ratios.extend(
                place
                    .map(|place| outcome.rows[place].estimate.std_error / std_error.number(row))
                    .filter(|own| own.is_finite()),
            );
        }
    }
    let median = |(&row, mut own): (&usize, Vec<f64>)| {
        own.sort_by(f64::total_cmp);
        Some((parameter.text(row), *own.get(own.len() / 2)?))
    };
    let medians = rows.iter().zip(ratios).filter_map(median).collect_vec();
    let unlike = medians
        .iter()
        .filter(|own| own.1.ln().abs() > ALIKE.ln())
        .map(|(name, ratio)| format!("{ratio:.2} times for `{name}`"))
        .take(8)
        .join(", ");
    match medians.iter().map(|own| own.1).minmax().into_option() {
        Some((low, high)) if unlike.is_empty() => {
            terminal::note(format_args!("Simulated data give standard errors {low:.2} to {high:.2} times the pilot's."))
        }
        Some(_) => terminal::warning(format_args!(
            "simulated data give other standard errors than the pilot's: {unlike}. Check that the config describes the design, or draw the covariates from the pilot's file with `resample`"
        )),
        None => {}
    }
    Ok(())
}

pub(crate) fn init(args: &Args, registry: &Registry) -> Result<()> {
    let Template { config, functions, command } = args.template;
    let mut files = vec![(args.file.clone(), config.to_owned())];
    if let Some(folder) = &args.from {
        files[0].1 = like_pilot(folder)?;
    }
    if let Some((extension, text)) = functions {
        let path = args.file.with_extension(extension);
        require!(path != args.file, "name the config, such as study.toml; the functions go beside it");
        // A JSON string is a TOML one.
        let quoted = serde_json::to_string(&path.file_name().unwrap_or_default().to_string_lossy())?;
        files[0].1 = config.replace("\"FILE", &quoted[..quoted.len() - 1]);
        files.push((path, text.into()));
    }
    for (path, _) in &files {
        require!(!path.exists(), "{} exists already; name another file", path.display());
    }
    for (path, text) in &files {
        File::create_new(path)
            .and_then(|mut new| new.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let written = files.iter().map(|own| own.0.display()).join(" and ");
    terminal::note(format_args!("Wrote {written}. Next: simnuts {command} {} --out results", args.file.display()));
    args.from.as_ref().map_or(Ok(()), |folder| check_against(folder, &args.file, registry))
}
