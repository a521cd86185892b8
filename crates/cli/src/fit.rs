//! `fit`: a subcommand for each model in the registry, with the flags that its manual lists.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, builder::PossibleValuesParser, value_parser};
use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::{
    Analysis, Context, Data, Flag, Registry, Shape,
    options::{Settings, describe},
};
use simnuts_methods::Hypothesis;
use simnuts_store::{Source, spell_options_as_flags};

use crate::{
    Ending,
    results::{self, Out},
};

/// What every model takes.
#[derive(clap::Args)]
struct Shared {
    /// A CSV, TSV, xlsx or Parquet file
    #[arg(required = true)]
    data: Option<PathBuf>,
    #[command(flatten)]
    out: Out,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The probability inside each interval
    #[arg(long, default_value_t = 0.95, value_parser = level)]
    level: f64,
    /// Give the probability of a statement about the parameters, such as "arm[new] > 0.1"
    #[arg(long, value_name = "STATEMENT", allow_hyphen_values = true)]
    hypothesis: Vec<String>,
    /// Also write each table as CSV
    #[arg(long)]
    csv: bool,
    /// The seed of the sampler
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

pub(crate) fn level(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&level| level > 0.0 && level < 1.0).ok_or("it must be between 0 and 1, such as 0.95")
}

fn argument(flag: &Flag) -> Arg {
    let mut arg = Arg::new(flag.key)
        .long(flag.key.replace('_', "-"))
        .value_name(flag.placeholder)
        .help(flag.help)
        .required(flag.is_required)
        .default_value(flag.default);
    if !flag.choices.is_empty() {
        arg = arg.value_parser(PossibleValuesParser::new(flag.choices.clone())).ignore_case(true);
    }
    match flag.shape {
        Shape::Switch => arg.action(ArgAction::SetTrue).value_name(None),
        Shape::Text | Shape::File => arg,
        Shape::Number => arg.value_parser(value_parser!(f64)),
        Shape::Count => arg.value_parser(value_parser!(u32)),
        Shape::Repeated => arg.action(ArgAction::Append),
        Shape::Names => arg.action(ArgAction::Append).value_delimiter(','),
        Shape::Labels => arg.action(ArgAction::Append).value_delimiter(',').allow_hyphen_values(true),
        Shape::Numbers => arg
            .action(ArgAction::Append)
            .value_delimiter(',')
            .allow_hyphen_values(true)
            .value_parser(value_parser!(f64)),
    }
}

fn value(flag: &Flag, matches: &ArgMatches) -> Option<Value> {
    let spelt = |text: &String| {
        flag.choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text)).unwrap_or(text).into()
    };
    match flag.shape {
        Shape::Switch => matches.get_flag(flag.key).then_some(true.into()),
        Shape::Number => matches.get_one::<f64>(flag.key).map(|&number| number.into()),
        Shape::Text | Shape::File => matches.get_one(flag.key).map(spelt),
        Shape::Count => matches.get_one::<u32>(flag.key).map(|&count| count.into()),
        Shape::Numbers => matches.get_many::<f64>(flag.key).map(|numbers| numbers.copied().collect()),
        Shape::Names | Shape::Labels | Shape::Repeated => {
            matches.get_many(flag.key).map(|texts| Value::Array(texts.map(spelt).collect()))
        }
    }
}

/// Gives `fit` its subcommands.
pub(crate) fn with_models(fit: Command, registry: &Registry) -> Command {
    let model = |(name, manual): (&str, &simnuts_analysis::Manual)| {
        let mut command = <Shared as clap::Args>::augment_args(Command::new(name.to_owned()));
        if let Some(operand) = &manual.operand {
            let help = "A JSON file of values by name, or a CSV, TSV, xlsx or Parquet file";
            command = command.mut_arg("data", |data| data.long("data").required(false).help(help));
            command = command.arg(argument(operand).long(None));
        }
        command.about(&manual.about).after_help(&manual.notes).args(manual.flags.iter().map(argument))
    };
    fit.subcommands(registry.manuals().map(model)).subcommand_required(true).arg_required_else_help(true)
}

pub(crate) fn fit(matches: &ArgMatches, registry: &Registry, threads: usize) -> Result<Ending> {
    spell_options_as_flags();
    let chosen = registry.manuals().find_map(|(name, manual)| Some((name, manual, matches.subcommand_matches(name)?)));
    let (name, manual, matches) = chosen.expect("clap requires a model");
    let Shared { data, out, sheet, level, hypothesis, csv, seed } = Shared::from_arg_matches(matches)?;
    let flags = manual.operand.iter().chain(&manual.flags);
    let given: Settings = flags.filter_map(|flag| Some((flag.key.into(), value(flag, matches)?))).collect();
    let (model, mut options) = registry.model(name, &given)?;
    let read = match &data {
        Some(path) => Data::read(&Source { path: path.clone(), sheet }, &*model)?,
        None => Data::Values("with no --data".into(), Settings::new()),
    };

    for flag in manual.flags.iter().filter(|flag| flag.shape == Shape::File) {
        let contents = given.get(flag.key).and_then(|path| std::fs::read(path.as_str()?).ok());
        options.all.insert(flag.key.into(), contents.map(|own| xxhash_rust::xxh3::xxh3_64(&own)).into());
    }
    let ((hash, size), options) = (read.fingerprint(), Value::Object(options.all));
    let files: String = model.files().iter().map(|own| format!("\n{}", String::from_utf8_lossy(&own.1))).collect();
    let identity = format!("fit {name} to {hash:016x} with {options}, level {level}, seed {seed}{files}");
    let mut claim = out.claim(identity, data.as_deref())?;
    let context = Context { seed, level, threads, wants_tables: true, ..Context::default() };
    let operand = manual.operand.as_ref().and_then(|flag| given.get(flag.key)?.as_str()).map(Path::new);
    let subjects = operand.into_iter().chain(data.as_deref()).map(|own| own.file_name().unwrap_or_default().display());
    let title = format!("{}: {}", manual.title, subjects.format(", "));
    let reading = read.read_by(&*model)?;
    let known = reading.methods.iter().flat_map(|own| &own.parameters).unique().collect_vec();
    let hypotheses: Vec<_> = hypothesis.iter().map(|text| Hypothesis::parse(text, &known)).try_collect()?;
    let mut analysis =
        Analysis { title, subject: name.into(), ..Analysis::of_reading(&*model, &read, reading, &context)? };
    Hypothesis::test_all(&hypotheses, &mut analysis);
    if data.is_some() {
        claim.add("Data", format_args!("{}, with {size} whose hash is {hash:016x}", read.name()));
    }
    claim.add("Model", format_args!("{name} {}", describe(&Value::Object(given))));
    claim.add("Level and seed", format_args!("{level}, {seed}"));
    results::deliver(claim, &mut analysis, csv)?;
    Ok(if analysis.has_unconverged() { Ending::NotConverged } else { Ending::Done })
}
