//! A config that simulates FeNO like that of a fit.

use anyhow::{Context, Result};
use itertools::Itertools;
use simnuts_analysis::MethodResult;
use simnuts_sampler::diagnostics::{mean_and_variance, quantile};
use simnuts_store::require;

use super::{FenoData, Manoeuvre, NO_PARAMETERS, SPREAD_PARAMETERS};
use crate::{
    covariates::{describe_covariates, key, number, numbers, quoted},
    formula::{Formula, Transform},
    regression::simulation::{covariates, digits_for, for_a_shell},
};

/// A protocol's number of manoeuvres is one that this share of the participants do not exceed.
const COMPLETE: f64 = 0.9;

/// The flows of a complete visit, the sd of log(measured flow / that flow), and the share of them that is missing.
fn protocol(data: &FenoData) -> (Vec<f64>, f64, f64) {
    let counts = data.manoeuvres.iter().map(|own| own.len() as f64).sorted_by(f64::total_cmp).collect_vec();
    let count = counts[(COMPLETE * (counts.len() - 1) as f64).ceil() as usize] as usize;
    let visits = data.manoeuvres.iter().filter(|own| own.len() == count);
    let visits = visits
        .map(|own| own.iter().sorted_by(|a, b| a.nominal_flow().total_cmp(&b.nominal_flow())).collect_vec())
        .collect_vec();
    let median = |k: usize| {
        quantile(&visits.iter().map(|own| own[k].nominal_flow()).sorted_by(f64::total_cmp).collect_vec(), 0.5)
    };
    let flows = (0..count).map(median).collect_vec();
    let miss =
        |own: &Manoeuvre| flows.iter().map(|flow| (own.flow / flow).ln()).min_by(|a, b| a.abs().total_cmp(&b.abs()));
    let noise = mean_and_variance(&data.manoeuvres.iter().flatten().filter_map(miss).collect_vec()).1.sqrt();
    let missing = 1.0 - data.manoeuvre_count() as f64 / (count * counts.len()) as f64;
    (flows, noise.min(0.5), missing.clamp(0.0, 0.9))
}

/// `text` is the `formula` as it was given, if it was.
pub fn pilot_config(data: &FenoData, formula: &Formula, text: Option<&str>, result: &MethodResult) -> Result<String> {
    let estimate = |name: &str| {
        let place = result.parameters.iter().position(|own| own == name).filter(|_| result.method.starts_with("u-hb"));
        place
            .map(|place| result.fit.estimates[place])
            .context("it takes the estimates of `u-hb`, so make that the first method")
    };
    require!(
        formula.inputs.iter().all(|own| !matches!(own.transform, Transform::Computed(_))),
        "its formula has arithmetic; put that in a column of the data, and fit them again"
    );
    let columns = covariates(formula, &data.design.variables, &formula.columns().collect_vec(), |_| {
        unreachable!("each is an input")
    })?;
    let (digits, (flows, noise, missing)) = (digits_for(&columns), protocol(data));
    let listed = |names: &[&str]| {
        anyhow::Ok(numbers(names.iter().map(|name| Ok(estimate(name)?.estimate)).collect::<Result<Vec<_>>>()?, digits))
    };
    let slope = |(column, parameter): (&String, &&str)| {
        let name = format!("{parameter}.{column}");
        let own = estimate(&name)?;
        anyhow::Ok(format!(
            "{} = {}   # from {} to {}\n",
            key(&name),
            number(own.estimate, digits),
            number(own.conf_low, 3),
            number(own.conf_high, 3)
        ))
    };
    let slopes: String =
        data.design.names[1..].iter().cartesian_product(&NO_PARAMETERS[..3]).map(slope).try_collect()?;
    let parameter = for_a_shell(&format!("log_caw.{}", data.design.names.get(1).unwrap_or(&data.design.names[0])));
    Ok(format!(
        "# To size a study: simnuts solve FILE --for participants --target power=0.9 --parameter {parameter} --out size
generator = \"feno\"
seed = 1
replicates = 200
solve_precision = 0.06   # `solve` stops when its interval is within this share of the answer. Half of it costs four times the fits

[settings]
participants = {}
flows = {}   # mL/s, one for each manoeuvre
flow_noise = {}   # the sd of log(measured flow / target flow)
missing = {}   # the chance that a manoeuvre is lost
sigma = {}
intercepts = {}   # of ca, log_caw and log_daw, where every covariate is 0
sds = {}
correlations = {}   # ca with log_caw, ca with log_daw, log_caw with log_daw
truncation = \"{}\"
{}
# Each data set has new covariates like the pilot's. A first level is the reference.
[settings.covariates]
{}

# The pilot's slopes. A study is usually sized for the least effect that matters, and not for the one that was seen.
[settings.truth]
{slopes}
[[methods]]
name = \"{}\"
",
        data.ids.len(),
        numbers(flows, 3),
        number((noise * 1e4).round() / 1e4, 2),
        number(missing, 2),
        number(estimate("sigma")?.estimate, digits),
        listed(&["ca.intercept", "log_caw.intercept", "log_daw.intercept"])?,
        listed(&SPREAD_PARAMETERS[..3])?,
        listed(&SPREAD_PARAMETERS[3..6])?,
        if result.method == "u-hb" { "joint" } else { "conditional" },
        text.map_or(String::new(), |own| format!("formula = {}\n", quoted(&format!("~{}", own.split_once('~').map_or(own, |own| own.1))))),
        describe_covariates(&columns, &[]).join("\n"),
        result.method
    ))
}
