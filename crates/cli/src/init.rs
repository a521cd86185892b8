//! `init`.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use simnuts_store::require;

use crate::{args::one_of, terminal};

const TEMPLATES: [(&str, &str); 4] = [
    ("feno", include_str!("../templates/feno.toml")),
    ("trial", include_str!("../templates/trial.toml")),
    ("trial-curves", include_str!("../templates/trial-curves.toml")),
    ("bench", include_str!("../templates/bench.toml")),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  simnuts init\n  simnuts init --template trial power.toml")]
pub(crate) struct Args {
    /// The file to write, which must not exist
    #[arg(default_value = "study.toml")]
    file: PathBuf,
    /// The kind of config
    #[arg(long, value_name = "KIND", default_value = "feno", value_parser = one_of(TEMPLATES.map(|template| (template.0, template))))]
    template: (&'static str, &'static str),
}

pub(crate) fn init(args: &Args) -> Result<()> {
    let (file, (kind, text)) = (args.file.display(), args.template);
    require!(!args.file.exists(), "{file} exists already; name another file");
    File::create_new(&args.file)
        .and_then(|mut new| new.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {file}"))?;
    terminal::note(format_args!(
        "Wrote {file}. Next: simnuts {} {file} --out results",
        if kind == "bench" { "bench" } else { "run" }
    ));
    Ok(())
}
