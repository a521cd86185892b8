//! `init`.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_store::require;

use crate::{args::one_of, terminal};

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
const TEMPLATES: [(&str, Template); 6] = [
    ("r", Template { functions: Some(("R", include_str!("../templates/study.R"))), ..OF_FUNCTIONS }),
    ("python", Template { functions: Some(("py", include_str!("../templates/study.py"))), ..OF_FUNCTIONS }),
    ("feno", study(include_str!("../templates/feno.toml"))),
    ("trial", study(include_str!("../templates/trial.toml"))),
    ("trial-curves", study(include_str!("../templates/trial-curves.toml"))),
    ("bench", Template { command: "bench", ..study(include_str!("../templates/bench.toml")) }),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  simnuts init --template r\n  simnuts init --template trial power.toml")]
pub(crate) struct Args {
    /// The file to write, which must not exist
    #[arg(default_value = "study.toml")]
    file: PathBuf,
    /// The kind of config; `r` and `python` also write a file of functions beside it
    #[arg(long, value_name = "KIND", default_value = "feno", ignore_case = true, value_parser = one_of(TEMPLATES))]
    template: Template,
}

pub(crate) fn init(args: &Args) -> Result<()> {
    let Template { config, functions, command } = args.template;
    let mut files = vec![(args.file.clone(), config.to_owned())];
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
    Ok(())
}
