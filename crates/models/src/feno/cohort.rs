//! The covariates of simulated participants.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simnuts_analysis::{Data, Random, options::interpret};
use simnuts_store::Table;

use crate::{
    Coding,
    covariates::{Covariates, Described, Resampling, TEMPLATE_ROWS},
    design::DesignMatrix,
    draw,
    formula::Formula,
    reader::Reader,
    variable::Variable,
};

const MOST_COLUMNS: usize = 60;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum CovariateType {
    /// Standard normal.
    Normal,
    /// 0 or 1, with equal chances.
    Binary,
}

#[derive(Debug)]
struct Plan {
    formula: Formula,
    /// `None` for covariates that are only counted.
    covariates: Option<Covariates>,
    columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Cohort {
    /// How many there are of `covariate_type`, or a description of each.
    covariates: Value,
    covariate_type: CovariateType,
    /// By default, their main effects.
    formula: Option<String>,
    #[serde(flatten)]
    file: Resampling,
    #[serde(skip)]
    plan: Arc<crate::Planned<Plan>>,
}

impl Default for Cohort {
    fn default() -> Self {
        let (formula, file, plan) = Default::default();
        Self { covariates: 1.into(), covariate_type: CovariateType::Normal, formula, file, plan }
    }
}

fn design(formula: &Formula, covariates: &Covariates, count: usize, rng: &mut Random) -> Result<DesignMatrix> {
    let (table, coding) = (Table::from_frame(Data::SIMULATED, covariates.draw(count, &[], rng)), Coding::default());
    let variables = Reader::new(&table, &coding).variables(&formula.inputs)?;
    DesignMatrix::new(formula, variables, count)
}

impl Cohort {
    pub fn load(&mut self, directory: &Path) -> Result<bool> {
        self.file.load(directory, &[])
    }

    fn make_plan(&self) -> Result<Plan> {
        let described: Described = match (&self.covariates, self.covariates.as_u64()) {
            (Value::Object(table), _) => {
                interpret(table.clone()).map_err(|error| anyhow!("in `covariates`, {error}"))?
            }
            (_, Some(1)) if self.formula.is_some() => Described::new(),
            (_, count) => {
                let count = count.filter(|&count| count <= MOST_COLUMNS as u64 && self.formula.is_none());
                let count = count.ok_or_else(|| anyhow!("`covariates` must describe each or, with no `formula`, be a number up to the limit of {MOST_COLUMNS}"))?;
                let names = (1..=count).map(|k| if count == 1 { "x".into() } else { format!("x{k}") }).collect_vec();
                return Ok(Plan {
                    formula: Formula::additive(&names),
                    covariates: None,
                    columns: [vec!["intercept".into()], names].concat(),
                });
            }
        };
        let additive = || Ok(Formula::additive(&described.keys().cloned().collect_vec()));
        let formula = self.formula.as_deref().map_or_else(additive, Formula::parse)?;
        ensure!(formula.is_plain() && formula.response.is_none(), "`formula` takes only terms, as in ~ age * sex");
        let covariates = Covariates::new(&described, &formula.columns().collect_vec(), &[], &self.file)?;
        let columns = design(&formula, &covariates, TEMPLATE_ROWS, &mut Random::seed_from_u64(0))?.names;
        ensure!(columns.len() <= MOST_COLUMNS + 1, "there are more slopes than the limit of {MOST_COLUMNS}");
        Ok(Plan { formula, covariates: Some(covariates), columns })
    }

    fn plan(&self) -> Result<&Plan> {
        crate::planned(&self.plan, || self.make_plan())
    }

    /// The names of the design's columns.
    pub fn columns(&self) -> Result<Vec<String>> {
        Ok(self.plan()?.columns.clone())
    }

    /// A design with every level.
    pub fn template(&self) -> Result<DesignMatrix> {
        self.draw(TEMPLATE_ROWS, &mut Random::seed_from_u64(0))
    }

    pub fn draw(&self, count: usize, rng: &mut Random) -> Result<DesignMatrix> {
        let Plan { formula, covariates, columns } = self.plan()?;
        if let Some(covariates) = covariates {
            let design = design(formula, covariates, count, rng)?;
            ensure!(design.names == *columns, "no participant has one of the levels");
            return Ok(design);
        }
        let mut value = || match self.covariate_type {
            CovariateType::Normal => draw::normal(rng),
            CovariateType::Binary => f64::from(draw::uniform(rng) < 0.5),
        };
        let variables =
            formula.inputs.iter().map(|_| Variable::Number((0..count).map(|_| value()).collect())).collect();
        DesignMatrix::new(formula, variables, count)
    }
}
