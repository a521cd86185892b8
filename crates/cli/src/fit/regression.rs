//! `fit regression`.

use anyhow::Result;
use simnuts_models::{
    formula::Formula,
    prior::Priors,
    regression::{self, Family, RegressionPriors},
};

use super::{SamplerArg, WithData, finish};
use crate::{Ending, args::one_of, results::Heading};

#[derive(clap::Args, Debug)]
#[command(after_help = format!("\
Examples:
  simnuts fit regression trial.csv --formula 'y ~ s(baseline, k=20) + arm * sex' --family student --out fit
  simnuts fit regression trial.csv --formula 'pain ~ arm' --family ordinal --levels none,mild,severe --out fit

Classes of prior: {}.
Distributions: normal(mean, sd), student_t(df, location, scale), gamma(shape, rate), lognormal(mean, sd).", RegressionPriors::CLASSES.join(", ")))]
#[group(skip)]
pub(crate) struct Args {
    /// The model, as in R
    #[arg(long)]
    formula: String,
    /// The outcome's distribution
    #[arg(long, default_value = "gaussian", value_parser = one_of(Family::ALL.map(|family| (family.0, family))))]
    family: (&'static str, Family),
    /// A discrete outcome's levels from low to high, with any that were not observed
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true)]
    levels: Vec<String>,
    #[command(flatten)]
    sampler: SamplerArg,
}

pub(super) fn fit(args: &WithData<Args>, threads: usize) -> Result<Ending> {
    let Args { formula: text, family: (name, family), levels, sampler } = &args.own;
    let (formula, priors) = (Formula::parse(text)?, RegressionPriors::parse(&args.shared.prior)?);
    let (table, claim) = args.open(formula.columns())?;
    let (model, mut remarks) = regression::read(&table, &formula, *family, levels, &args.coding())?;
    remarks.insert(0, format!("Formula: {text}"));
    let analysis = args.analyse(name, model.parameter_names(), threads, |context| {
        simnuts_methods::regression::fit(&model, &priors, args.sampling(sampler), context)
    });
    let slopes = &model.design.names[1..];
    let heading = Heading {
        forest: slopes.iter().map(|slope| [model.name.clone(), slope.clone(), slope.clone()]).collect(),
        log_odds: if family.is_discrete() { slopes.into() } else { Vec::new() },
        ..args.heading("Regression", remarks)
    };
    finish(&table, &claim, heading, &[analysis])
}
