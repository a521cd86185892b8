//! `fit fanova`.

use anyhow::Result;
use simnuts_models::{
    fanova::{self, Columns, FanovaPriors, SCALES},
    prior::Priors,
};
use simnuts_store::InputError;

use super::{WithData, finish};
use crate::{Ending, results::Heading};

#[derive(clap::Args, Debug)]
#[command(after_help = format!("\
Example:
  simnuts fit fanova series.csv --response co2 --time time --id id --group arm --covariates osa,crt --out fit

The file has a row for each reading.
Classes of prior: {}.
`--prior paper` takes the priors of the published trial.", FanovaPriors::CLASSES.join(", ")))]
#[group(skip)]
pub(crate) struct Args {
    /// The outcome's column
    #[arg(long, value_name = "Y")]
    response: String,
    /// The column of times, which lie on a regular grid
    #[arg(long, value_name = "T")]
    time: String,
    /// The columns that identify a patient's series
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "id")]
    id: Vec<String>,
    /// The column of the two groups
    #[arg(long, value_name = "G")]
    group: String,
    /// Covariates that are constant within a patient
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    covariates: Vec<String>,
    /// The times over which `mean_effect` averages the effect [default: all]
    #[arg(long, value_name = "FROM,TO", value_delimiter = ',', allow_hyphen_values = true)]
    window: Option<Vec<f64>>,
}

pub(super) fn fit(args: &WithData<Args>, threads: usize) -> Result<Ending> {
    let Args { response, time, id, group, covariates, window } = &args.own;
    let priors = FanovaPriors::parse(&args.shared.prior)?;
    let columns = Columns {
        response: response.clone(),
        time: time.clone(),
        id: id.clone(),
        group: group.clone(),
        covariates: covariates.clone(),
        coding: args.coding(),
        window: window
            .clone()
            .map(<[f64; 2]>::try_from)
            .transpose()
            .map_err(|_| InputError("--window takes two times".into()))?,
    };
    let (table, claim) =
        args.open([response, time, group].into_iter().chain(id).chain(covariates).map(String::as_str))?;
    let (curves, remarks) = fanova::read(&table, &columns)?;
    let (parameters, ess) = (curves.parameter_names(), args.shared.ess as usize);
    let forest = parameters[SCALES.len()..].iter().map(|name| [response.clone(), name.clone(), name.clone()]).collect();
    let analysis = args.analyse("fanova", parameters, threads, |context| {
        simnuts_methods::fanova::fit(&curves, &priors, ess, response, context)
    });
    finish(&table, &claim, Heading { forest, ..args.heading("Functional ANOVA", remarks) }, &[analysis])
}
