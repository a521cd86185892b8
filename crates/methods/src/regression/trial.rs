//! Each family as a method of the generator `trial`, for the effect of the treatment.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;
use simnuts_analysis::{Context, Data, Design, Fit, Generator, Method, Model};
use simnuts_models::{
    formula::Formula,
    prior::PriorTexts,
    regression::{Family, Kind, after::Question},
    trial::{Trial, TrialData},
};
use simnuts_store::{did_you_mean, require};

use super::model::{Options, RegressionModel};
use crate::Sampling;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct TrialOptions {
    /// By default the one that the data were drawn from.
    formula: Option<String>,
    prior: PriorTexts,
    #[serde(flatten)]
    sampling: Sampling,
    #[serde(flatten)]
    question: Question,
}

struct OnTrial(Family, TrialOptions);

impl OnTrial {
    fn model(&self, formula: &str, levels: &[String]) -> Result<RegressionModel> {
        let TrialOptions { formula: own, prior, sampling, question } = self.1.clone();
        let formula = own.unwrap_or(formula.into());
        // The outcome need not be named.
        let formula = if Formula::parse(&formula)?.response.is_some() {
            formula
        } else {
            format!("y ~ {}", formula.trim().trim_start_matches('~'))
        };
        RegressionModel::new(Options {
            formula,
            family: Some(self.0),
            levels: levels.into(),
            prior,
            sampling,
            question,
            ..Options::default()
        })
    }
}

impl Method<Trial> for OnTrial {
    fn parameters(&self, trial: &Trial) -> Result<Vec<String>> {
        let Self(family, options) = self;
        let shares_a_scale =
            matches!(family.kind(), Kind::Continuous | Kind::Count) && family.kind() == trial.outcome.kind();
        require!(
            *family == trial.outcome || shares_a_scale,
            "its effect is not on the scale of this `outcome`, so bias and coverage would mean nothing"
        );
        if let Some(formula) = options.formula.as_deref().map(Formula::parse).transpose()? {
            let columns = trial.columns();
            let unknown = formula.columns().find(|name| !columns.contains(name));
            require!(
                unknown.is_none(),
                "the trial has no column `{}`; {}",
                unknown.unwrap_or(""),
                did_you_mean(unknown.unwrap_or(""), &columns)
            );
            require!(
                formula.response.iter().all(|own| own.name() == own.column),
                "a trial's outcome is `y`, untransformed"
            );
            let is_treatment =
                |term: &Vec<usize>| matches!(term[..], [input] if formula.inputs[input].name() == "treatment");
            require!(formula.terms.iter().any(is_treatment), "the formula needs the term `treatment`");
        }
        self.model("y ~ treatment", &[])?;
        let estimands = trial.estimands(json!(options.question).as_object().expect("a struct is an object"))?;
        Ok([trial.parameters(), estimands].concat())
    }

    fn fit(&self, data: &TrialData, context: &Context) -> Result<Fit> {
        let (model, data) = (self.model(&data.formula, &data.levels)?, Data::simulated(data.table.clone()));
        let reading = data.read_by(&model as &dyn Model)?;
        let (method, is_margin) = (&reading.methods[0], |name: &str| {
            name.contains("average.") || name.contains("ratio.") || name.contains("mean.")
        });
        let places = method.parameters.iter().positions(|name| name == "treatment" || is_margin(name)).collect_vec();
        Ok((method.fit)(context)?.select(&places))
    }
}

pub(super) fn design() -> Design<Trial> {
    let add =
        |design: Design<Trial>, family: Family| design.method(family.name(), move |options| OnTrial(family, options));
    Family::ALL.into_iter().fold(Design::default(), add)
}
