//! `fit`: what its three models share.

mod fanova;
mod feno;
mod regression;

use std::{fmt::Debug, path::PathBuf};

use anyhow::Result;
use simnuts_methods::Sampling;
use simnuts_models::Coding;
use simnuts_sampler::Sampler;
use simnuts_store::{Source, Table};
use simnuts_study::{Context, Fit, Outcome, Status};

use crate::{
    Ending,
    args::one_of,
    destination::{Claim, Destination},
    results::{Analysis, Heading, deliver},
};

#[derive(clap::Subcommand)]
pub(crate) enum Model {
    /// Relate covariates to the NO parameters, from FeNO at several flows
    Feno(WithData<feno::Args>),
    /// Gaussian, Student-t, logistic or proportional-odds regression, with smooths
    Regression(WithData<regression::Args>),
    /// Compare two groups' curves over time (functional ANOVA)
    Fanova(WithData<fanova::Args>),
}

#[derive(clap::Args)]
pub(crate) struct WithData<A: clap::Args> {
    /// A CSV, TSV, xlsx or Parquet file
    data: PathBuf,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    own: A,
    #[command(flatten)]
    shared: Shared,
}

#[derive(clap::Args, Debug)]
struct Shared {
    /// A prior, as CLASS=DISTRIBUTION such as "coefficients=normal(0, 25)"; the classes are listed below
    #[arg(long, value_name = "PRIOR")]
    prior: Vec<String>,
    /// A category's reference level [default: a stored factor's first, or else the first in sorted order]
    #[arg(long, value_name = "COLUMN=LEVEL")]
    reference: Vec<String>,
    /// Columns in which labels that differ only in case or spacing are different levels
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    exact_labels: Vec<String>,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The bulk and tail ESS to reach; never below 400
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    ess: u32,
    /// The probability inside each interval
    #[arg(long, default_value_t = 0.95, value_parser = level)]
    level: f64,
    /// The seed of the sampler
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
}

fn level(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&level| level > 0.0 && level < 1.0).ok_or("it must be between 0 and 1, such as 0.95")
}

#[derive(clap::Args, Debug)]
struct SamplerArg {
    /// The sampler
    #[arg(long, default_value = "auto", value_parser = one_of(Sampler::ALL.into_iter().filter(|own| own.is_exact()).map(|own| (own.name(), own))))]
    sampler: Sampler,
}

impl<A: clap::Args + Debug> WithData<A> {
    /// Reads the file, and makes sure that the results have somewhere to go.
    fn open<'a>(&self, columns: impl IntoIterator<Item = &'a str>) -> Result<(Table, Claim<'_>)> {
        let source = Source { path: self.data.clone(), sheet: self.shared.sheet.clone() };
        let table = Table::read(&source, &columns.into_iter().collect::<Vec<_>>())?;
        let identity = format!("fit of data {:016x} with {:?} and {:?}", table.fingerprint(), self.own, self.shared);
        Ok((table, self.destination.claim(identity, Some(&self.data))?))
    }

    fn coding(&self) -> Coding {
        Coding { references: self.shared.reference.clone(), exact_labels: self.shared.exact_labels.clone() }
    }

    fn sampling(&self, choice: &SamplerArg) -> Sampling {
        Sampling { sampler: choice.sampler, ess: self.shared.ess as usize }
    }

    fn heading(&self, model: &str, remarks: Vec<String>) -> Heading {
        let title = format!("{model}: {}", self.data.file_name().unwrap_or_default().display());
        Heading { title, remarks, level: self.shared.level, ..Heading::default() }
    }

    fn analyse(
        &self,
        method: &str,
        parameters: Vec<String>,
        threads: usize,
        fit: impl FnOnce(&Context) -> Result<Fit>,
    ) -> Analysis {
        let context = Context {
            seed: self.shared.seed,
            level: self.shared.level,
            threads,
            wants_tables: true,
            wants_draws: false,
        };
        let (outcome, fit) = Outcome::of(parameters.iter().map(|_| f64::NAN), || fit(&context));
        Analysis { method: method.into(), parameters, outcome, fit }
    }
}

/// Delivers the results, unless there are none.
fn finish(table: &Table, claim: &Claim, heading: Heading, analyses: &[Analysis]) -> Result<Ending> {
    if analyses.iter().all(|own| own.outcome.status == Status::Failed) {
        let reasons: Vec<_> =
            analyses.iter().map(|own| format!("{} failed: {}", own.method, own.outcome.message)).collect();
        return Err(table.error(reasons.join("; ")));
    }
    deliver(claim, heading, analyses)?;
    Ok(if analyses.iter().any(|own| own.outcome.status == Status::NotConverged) {
        Ending::NotConverged
    } else {
        Ending::Done
    })
}

pub(crate) fn fit(model: &Model, threads: usize) -> Result<Ending> {
    match model {
        Model::Feno(args) => feno::fit(args, threads),
        Model::Regression(args) => regression::fit(args, threads),
        Model::Fanova(args) => fanova::fit(args, threads),
    }
}
