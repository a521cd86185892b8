//! `fit feno`.

use anyhow::Result;
use itertools::Itertools;
use simnuts_methods::feno::{Form, HbOptions, HmaOptions, METHODS, Recipe, screen};
use simnuts_models::{
    feno::{self, Columns, FenoPriors, FlowUnit, NO_PARAMETERS},
    formula::Formula,
    prior::{PriorTexts, Priors},
};
use simnuts_store::{InputError, bad_input, did_you_mean, require};

use super::{SamplerArg, WithData, finish};
use crate::{Ending, args::one_of, results::Heading};

#[derive(clap::Args, Debug)]
#[command(after_help = format!("\
Examples:
  simnuts fit feno data.csv --covariates age,sex --out fit
  simnuts fit feno data.xlsx --formula '~ age * sex' --methods u-hb,u-nlme,ts-hma --out fit

The file has a row for each manoeuvre, or a column for each flow (feno_30, feno_50, ...).
Methods: {}.
Classes of prior: {}.
`--prior paper` takes the priors of Weng and colleagues.", METHODS.map(|method| method.0).join(", "), FenoPriors::CLASSES.join(", ")))]
#[group(skip)]
pub(crate) struct Args {
    /// The covariates' columns
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    covariates: Vec<String>,
    /// The covariates as a formula, for interactions
    #[arg(long, conflicts_with = "covariates")]
    formula: Option<String>,
    /// The methods
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "u-hb")]
    methods: Vec<String>,
    /// The form of the hierarchical model
    #[arg(long, default_value = "auto", value_parser = one_of([("auto", Form::Auto), ("marginal", Form::Marginal), ("joint", Form::Joint)]))]
    form: Form,
    /// The columns that identify a participant, or a participant's visit
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "id")]
    id: Vec<String>,
    /// The column of measured flows
    #[arg(long, value_name = "COLUMN", default_value = "flow")]
    flow: String,
    /// The column of FeNO in ppb, or how a wide file's columns begin
    #[arg(long, value_name = "COLUMN", default_value = "feno")]
    feno: String,
    /// The column of target flows [default: target_flow, if there is one]
    #[arg(long, value_name = "COLUMN")]
    target_flow: Option<String>,
    /// The unit of the flows [default: the header's, or mL/s]
    #[arg(long, value_name = "UNIT", ignore_case = true, value_parser = one_of(FlowUnit::ALL.map(|unit| (unit.name, unit))))]
    flow_unit: Option<FlowUnit>,
    /// HMA's low, medium and high flow in mL/s [default: found from the data]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    hma_flows: Option<Vec<f64>>,
    #[command(flatten)]
    sampler: SamplerArg,
}

pub(super) fn fit(args: &WithData<Args>, threads: usize) -> Result<Ending> {
    let own = &args.own;
    let formula = own.formula.as_deref().map_or_else(|| Ok(Formula::additive(&own.covariates)), Formula::parse)?;
    require!(formula.smooths.is_empty(), "`fit feno` takes no smooths");
    require!(
        formula.response.iter().all(|response| response.column.eq_ignore_ascii_case(&own.feno)),
        "the formula describes all three NO parameters, so leave out its left side"
    );
    FenoPriors::parse(&args.shared.prior)?;
    let flows = own
        .hma_flows
        .clone()
        .map(<[f64; 3]>::try_from)
        .transpose()
        .map_err(|_| InputError("--hma-flows takes three flows".into()))?;
    let hb = HbOptions {
        prior: PriorTexts(args.shared.prior.clone()),
        form: own.form,
        sampling: args.sampling(&own.sampler),
    };
    let build = |name: String| match METHODS.iter().find(|method| method.0 == name) {
        Some((_, Recipe::Plain(build))) => Ok((name, build())),
        Some((_, Recipe::Bayesian(build))) => Ok((name, build(hb.clone()))),
        Some((_, Recipe::Hma(build))) => Ok((name, build(HmaOptions { flows }))),
        None if name == "oracle" => bad_input!("`oracle` needs the true parameters, so it runs only in a study"),
        None => bad_input!("unknown method `{name}`; {}", did_you_mean(&name, METHODS.map(|method| method.0))),
    };
    let methods =
        own.methods.iter().map(|name| name.trim().to_lowercase()).unique().map(build).collect::<Result<Vec<_>>>()?;

    let (table, claim) =
        args.open(own.id.iter().chain([&own.flow, &own.feno]).map(String::as_str).chain(formula.columns()))?;
    let columns = Columns {
        id: own.id.clone(),
        flow: own.flow.clone(),
        feno: own.feno.clone(),
        target_flow: own.target_flow.clone(),
        unit: own.flow_unit,
        formula: Formula { response: None, ..formula.clone() },
        coding: args.coding(),
    };
    let (mut data, places, remarks) = feno::read(&table, &columns)?;
    let warning = screen(&mut data, &places);
    let parameters = methods.iter().map(|(_, method)| method.parameters_for(&data)).collect::<Result<Vec<_>>>()?;
    let analyses = methods.iter().zip(parameters).map(|((name, method), parameters)| {
        args.analyse(name, parameters, threads, |context| method.fit(&data, context))
    });
    let effects = NO_PARAMETERS[..3].iter().cartesian_product(&data.design.names[1..]);
    let forest = effects
        .map(|(parameter, column)| [parameter.to_string(), column.clone(), format!("{parameter}.{column}")])
        .collect();
    finish(&table, &claim, Heading { forest, warning, ..args.heading("FeNO", remarks) }, &analyses.collect_vec())
}
