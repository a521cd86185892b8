//! The FeNO methods on a user's table.

use std::{rc::Rc, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use simnuts_analysis::{Design, Effect, Figure, Flag, Manual, Model, Reading, Shape, options::Settings};
use simnuts_models::{
    Coding,
    feno::{self, Columns, FenoPriors, FenoScenario, FlowUnit, NO_PARAMETERS},
    formula::Formula,
    prior::Priors,
};
use simnuts_store::{InputError, Table, did_you_mean, option, require};

use super::{HbOptions, screen};
use crate::flags;

#[derive(Serialize, Deserialize)]
pub(super) struct Options {
    covariates: Vec<String>,
    formula: Option<String>,
    methods: Vec<String>,
    id: Vec<String>,
    flow: String,
    feno: String,
    target_flow: Option<String>,
    flow_unit: Option<String>,
    hma_flows: Option<Vec<f64>>,
    #[serde(flatten)]
    bayesian: HbOptions,
    #[serde(flatten)]
    coding: Coding,
}

impl Default for Options {
    fn default() -> Self {
        let (covariates, formula, target_flow, flow_unit, hma_flows, bayesian, coding) = Default::default();
        let (methods, id, flow, feno) = (vec!["u-hb".into()], vec!["id".into()], "flow".into(), "feno".into());
        Self { covariates, formula, methods, id, flow, feno, target_flow, flow_unit, hma_flows, bayesian, coding }
    }
}

pub(super) fn manual(design: &Design<FenoScenario>) -> Manual {
    let own = [
        Flag::new("covariates", Shape::Names, "A,B", "The covariates' columns"),
        Flag::new("formula", Shape::Text, "FORMULA", "The covariates as a formula, for interactions"),
        Flag::new("methods", Shape::Names, "A,B", "The methods").or("u-hb"),
        Flag::new("form", Shape::Text, "FORM", "The form of the hierarchical model")
            .or("auto")
            .among(["auto", "marginal", "joint"]),
        Flag::new("id", Shape::Names, "A,B", "The columns that identify a participant, or a participant's visit")
            .or("id"),
        Flag::new("flow", Shape::Text, "COLUMN", "The column of measured flows").or("flow"),
        Flag::new("feno", Shape::Text, "COLUMN", "The column of FeNO in ppb, or how a wide file's columns begin")
            .or("feno"),
        Flag::new(
            "target_flow",
            Shape::Text,
            "COLUMN",
            "The column of target flows [default: target_flow, if there is one]",
        ),
        Flag::new("flow_unit", Shape::Text, "UNIT", "The unit of the flows [default: the header's, or mL/s]")
            .among(FlowUnit::ALL.map(|unit| unit.name)),
        Flag::new(
            "hma_flows",
            Shape::Numbers,
            "A,B,C",
            "HMA's low, medium and high flow in mL/s [default: found from the data]",
        ),
        flags::sampler(),
    ];
    Manual {
        operand: None,
        title: "FeNO".into(),
        about: "Relate covariates to the NO parameters, from FeNO at several flows".into(),
        notes: format!(
            "Examples:
  simnuts fit feno data.csv --covariates age,sex --out fit
  simnuts fit feno data.xlsx --formula '~ age * sex' --methods u-hb,u-nlme,ts-hma --out fit

The file has a row for each manoeuvre, or a column for each flow (feno_30, feno_50, ...).
Methods: {}.
Classes of prior: {}.
`--prior paper` takes the priors of Weng and colleagues.",
            design.names().filter(|&name| name != "oracle").join(", "),
            FenoPriors::CLASSES.join(", ")
        ),
        flags: own.into_iter().chain(flags::shared()).collect(),
    }
}

pub(super) struct FenoModel {
    design: Arc<Design<FenoScenario>>,
    columns: Columns,
    /// As it was given.
    formula: Option<String>,
    methods: Vec<String>,
    /// Each method takes those that it has.
    offered: Settings,
}

impl FenoModel {
    pub fn new(design: Arc<Design<FenoScenario>>, options: Options) -> Result<Self> {
        let Options {
            covariates,
            formula,
            methods,
            id,
            flow,
            feno,
            target_flow,
            flow_unit,
            hma_flows,
            bayesian,
            coding,
        } = options;
        require!(
            formula.is_none() || covariates.is_empty(),
            "{} cannot be used with {}",
            option("formula"),
            option("covariates")
        );
        let text = formula.clone();
        let formula = formula.as_deref().map_or_else(|| Ok(Formula::additive(&covariates)), Formula::parse)?;
        require!(
            formula.is_plain(),
            "the FeNO model takes no smooths, groups, offsets or weights, and keeps its intercept"
        );
        require!(
            formula.response.iter().all(|response| response.column.eq_ignore_ascii_case(&feno)),
            "the formula describes all three NO parameters, so leave out its left side"
        );
        require!(hma_flows.iter().all(|flows| flows.len() == 3), "{} takes three flows", option("hma_flows"));
        bayesian.priors()?;
        methods.iter().try_for_each(|name| design.find(name).map(drop))?;
        let unit = |name: String| {
            let unknown = || {
                InputError(format!(
                    "unknown unit `{name}`; {}",
                    did_you_mean(&name, FlowUnit::ALL.map(|unit| unit.name))
                ))
            };
            FlowUnit::ALL.into_iter().find(|unit| unit.name.eq_ignore_ascii_case(&name)).ok_or_else(unknown)
        };
        let (unit, formula) = (flow_unit.map(unit).transpose()?, Formula { response: None, ..formula });
        let Value::Object(mut offered) = json!(bayesian) else { unreachable!("a struct is an object") };
        offered.insert("flows".into(), json!(hma_flows));
        Ok(Self {
            design,
            columns: Columns { id, flow, feno, target_flow, unit, formula, coding },
            formula: text,
            methods,
            offered,
        })
    }
}

impl Model for FenoModel {
    fn columns(&self) -> Vec<String> {
        let Columns { id, flow, feno, formula, .. } = &self.columns;
        id.iter().chain([flow, feno]).cloned().chain(formula.columns().map(String::from)).collect()
    }

    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let (mut data, places, remarks) = feno::read(table, &self.columns)?;
        let warning = screen(&mut data, &places);
        let effects = |prefix: &str| {
            let effect = |(panel, label): (&&str, &String)| Effect {
                panel: panel.to_string(),
                label: label.clone(),
                parameter: format!("{prefix}{panel}.{label}"),
            };
            NO_PARAMETERS.iter().cartesian_product(&data.design.names[1..]).map(effect).collect()
        };
        let figures = vec![
            Figure::Forest { effects: effects(""), are_log_odds: false, ratio: None, heading: None },
            Figure::headed(
                "Average effects",
                "The change in each actual mean, averaged over the participants. The cut at ca = 0 makes these differ from the coefficients.",
                effects("average."),
            ),
        ];
        let data = Rc::new(data);
        let methods = self.design.bind(&self.methods, &self.offered, &FenoScenario::default(), Rc::clone(&data))?;
        let averages = methods.iter().flat_map(|own| &own.parameters).filter(|name| name.starts_with("average."));
        Ok(Reading {
            remarks,
            warning,
            statement: super::words::STATEMENT.into(),
            figures,
            foremost: averages.cloned().collect(),
            methods,
            pilot: Some(Box::new(move |result| {
                feno::pilot_config(&data, &self.columns.formula, self.formula.as_deref(), result)
            })),
        })
    }
}
