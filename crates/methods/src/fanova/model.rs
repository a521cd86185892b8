//! The functional ANOVA on any table.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Bound, Figure, Flag, Manual, Model, Reading, Shape};
use simnuts_models::{
    Coding,
    fanova::{self, Columns, FanovaPriors, SCALES},
    prior::Priors,
};
use simnuts_store::{InputError, Table, option, require};

use crate::flags;

#[derive(Serialize, Deserialize)]
pub(super) struct Options {
    response: String,
    time: String,
    id: Vec<String>,
    group: String,
    covariates: Vec<String>,
    window: Option<Vec<f64>>,
    #[serde(flatten)]
    bayesian: super::Options,
    #[serde(flatten)]
    coding: Coding,
}

impl Default for Options {
    fn default() -> Self {
        let (response, time, group, covariates, window, bayesian, coding) = Default::default();
        Self { response, time, id: vec!["id".into()], group, covariates, window, bayesian, coding }
    }
}

pub(super) fn manual() -> Manual {
    let own = [
        Flag::new("response", Shape::Text, "Y", "The outcome's column").required(),
        Flag::new("time", Shape::Text, "T", "The column of times, which lie on a regular grid").required(),
        Flag::new("id", Shape::Names, "A,B", "The columns that identify a patient's series").or("id"),
        Flag::new("group", Shape::Text, "G", "The column of the two groups").required(),
        Flag::new("covariates", Shape::Names, "A,B", "Covariates that are constant within a patient"),
        Flag::new(
            "window",
            Shape::Numbers,
            "FROM,TO",
            "The times over which `mean_effect` averages the effect [default: all]",
        ),
    ];
    Manual {
        operand: None,
        title: "Functional ANOVA".into(),
        about: "Compare two groups' curves over time (functional ANOVA)".into(),
        notes: format!(
            "Example:
  simnuts fit fanova series.csv --response co2 --time time --id id --group arm --covariates osa,crt --out fit

The file has a row for each reading.
Classes of prior: {}.
`--prior paper` takes the priors of the published trial.",
            FanovaPriors::CLASSES.join(", ")
        ),
        flags: own.into_iter().chain(flags::shared()).collect(),
    }
}

pub(super) struct FanovaModel {
    columns: Columns,
    priors: FanovaPriors,
    ess: usize,
}

impl FanovaModel {
    pub fn new(options: Options) -> Result<Self> {
        let Options { response, time, id, group, covariates, window, bayesian, coding } = options;
        for (key, column) in [("response", &response), ("time", &time), ("group", &group)] {
            require!(!column.is_empty(), "the functional ANOVA needs {}", option(key));
        }
        let window = window
            .map(<[f64; 2]>::try_from)
            .transpose()
            .map_err(|_| InputError(format!("{} takes two times", option("window"))))?;
        let columns = Columns { response, time, id, group, covariates, coding, window };
        Ok(Self { columns, priors: bayesian.priors()?, ess: bayesian.ess })
    }
}

impl Model for FanovaModel {
    fn columns(&self) -> Vec<String> {
        let Columns { response, time, group, id, covariates, .. } = &self.columns;
        [response, time, group].into_iter().chain(id).chain(covariates).cloned().collect()
    }

    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let (curves, remarks) = fanova::read(table, &self.columns)?;
        let (parameters, response) = (curves.parameter_names(), &self.columns.response);
        let figures = vec![Figure::forest(response, &parameters[SCALES.len()..], false)];
        let method = Bound::new("fanova", parameters, move |context| {
            super::fit(&curves, &self.priors, self.ess, response, context)
        });
        Ok(Reading {
            statement: super::words::statement(&self.columns),
            remarks,
            figures,
            methods: vec![method],
            ..Reading::default()
        })
    }
}
