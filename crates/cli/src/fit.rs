//! `fit`: a subcommand for each model in the registry, with the flags that its manual lists.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, builder::PossibleValuesParser, value_parser};
use serde_json::Value;
use simnuts_analysis::{
    Analysis, Context, Flag, Registry, Shape,
    options::{Settings, describe},
};
use simnuts_store::{Source, Table, spell_options_as_flags};

use crate::{
    Ending,
    results::{self, Out},
};

/// What every model takes.
#[derive(clap::Args)]
struct Shared {
    /// A CSV, TSV, xlsx or Parquet file
    data: PathBuf,
    #[command(flatten)]
    out: Out,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The probability inside each interval
    #[arg(long, default_value_t = 0.95, value_parser = level)]
    level: f64,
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
        Shape::Text => arg,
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
        Shape::Text => matches.get_one(flag.key).map(spelt),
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
        let command = <Shared as clap::Args>::augment_args(Command::new(name.to_owned()));
        command.about(&manual.about).after_help(&manual.notes).args(manual.flags.iter().map(argument))
    };
    fit.subcommands(registry.manuals().map(model)).subcommand_required(true).arg_required_else_help(true)
}

pub(crate) fn fit(matches: &ArgMatches, registry: &Registry, threads: usize) -> Result<Ending> {
    spell_options_as_flags();
    let chosen = registry.manuals().find_map(|(name, manual)| Some((name, manual, matches.subcommand_matches(name)?)));
    let (name, manual, matches) = chosen.expect("clap requires a model");
    let Shared { data, out, sheet, level, seed } = Shared::from_arg_matches(matches)?;
    let given: Settings =
        manual.flags.iter().filter_map(|flag| Some((flag.key.into(), value(flag, matches)?))).collect();
    let (model, options) = registry.model(name, &given)?;
    let columns = model.columns();
    let table =
        Table::read(&Source { path: data.clone(), sheet }, &columns.iter().map(String::as_str).collect::<Vec<_>>())?;

    let (cells, options) = (table.fingerprint(), Value::Object(options.all));
    let mut claim =
        out.claim(format!("fit {name} to {cells:016x} with {options}, level {level}, seed {seed}"), Some(&data))?;
    let context = Context { seed, level, threads, wants_tables: true, ..Context::default() };
    let title = format!("{}: {}", manual.title, data.file_name().unwrap_or_default().display());
    let analysis = Analysis { title, ..Analysis::of(&*model, &table, &context)? };
    claim.add("Data", format_args!("{}, with {} rows whose hash is {cells:016x}", table.file(), table.rows()));
    claim.add("Model", format_args!("{name} {}", describe(&Value::Object(given))));
    claim.add("Level and seed", format_args!("{level}, {seed}"));
    results::deliver(claim, &analysis)?;
    Ok(if analysis.has_unconverged() { Ending::NotConverged } else { Ending::Done })
}
