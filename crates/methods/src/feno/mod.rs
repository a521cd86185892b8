//! The methods for FeNO data.

mod accuracy;
mod coreset;
pub(crate) mod fitted;
mod fixed;
mod forms;
mod hb;
mod hma;
mod model;
mod nlme;
mod nls;
mod screening;
mod selection;
mod subsample;
mod two_stage;
pub(crate) mod words;

use std::sync::Arc;

use anyhow::Result;
pub use forms::{Form, with_forms};
pub use hb::HbOptions;
pub use hma::HmaOptions;
pub use screening::screen;
use simnuts_analysis::{Context, Design, Fit, Method, NoOptions, Registry};
use simnuts_models::feno::{FenoCalibration, FenoData, FenoScenario, Truncation};

use self::{
    hb::{TwoStageHb, UnifiedHb},
    nlme::Nlme,
    nls::Nls,
};

/// A way to relate covariates to the NO parameters.
pub trait FenoMethod: Send + Sync + 'static {
    /// The names of its estimates, for a design with these columns. Refuses bad options.
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>>;

    /// Whether, in a study, the average effects follow those.
    fn has_averages(&self) -> bool {
        false
    }

    /// The names for a user's data, which may go beyond what a study can score.
    fn parameters_for(&self, data: &FenoData) -> Result<Vec<String>> {
        self.parameters(&data.design.names)
    }

    /// Analyses a data set.
    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit>;
}

/// A [`FenoMethod`] as a method of the generator.
struct OnFeno<M>(M);

impl<M: FenoMethod> Method<FenoScenario> for OnFeno<M> {
    fn parameters(&self, scenario: &FenoScenario) -> Result<Vec<String>> {
        let averages = if self.0.has_averages() { scenario.averages()? } else { Vec::new() };
        Ok([self.0.parameters(&scenario.columns())?, averages].concat())
    }

    fn parameters_in(&self, _: &FenoScenario, data: &FenoData) -> Result<Vec<String>> {
        self.0.parameters_for(data)
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        self.0.fit(data, context)
    }
}

/// The built-in methods.
pub fn design() -> Design<FenoScenario> {
    Design::default()
        .method("u-hb", |options| OnFeno(UnifiedHb(options, Truncation::Joint)))
        .method("u-hb-conditional", |options| OnFeno(UnifiedHb(options, Truncation::Conditional)))
        .method("u-nlme", |NoOptions {}| OnFeno(Nlme::Unified))
        .method("ts-nlme", |NoOptions {}| OnFeno(Nlme::TwoStage))
        .method("ts-nls", |NoOptions {}| OnFeno(Nls::Plain))
        .method("ts-hma", |options: HmaOptions| OnFeno(options))
        .method("ts-hb", |options| OnFeno(TwoStageHb(options)))
        .method("ts-nls-constrained", |NoOptions {}| OnFeno(Nls::Constrained))
        .method("ts-nls-weighted", |NoOptions {}| OnFeno(Nls::Weighted))
        .method("oracle", |NoOptions {}| OnFeno(two_stage::Oracle))
}

/// Makes the methods of `design` those of the generator `feno` and of `fit feno`.
pub fn with_methods(registry: Registry, design: Design<FenoScenario>) -> Registry {
    let (manual, shared) = (model::manual(&design), Arc::new(design.clone()));
    let preset = |registry: Registry, name: &str| {
        registry.with_preset(name, "feno", [("methods".into(), [name].into())].into_iter().collect())
    };
    // The oracle needs the true parameters, which no table has.
    let registry = design.names().filter(|&name| name != "oracle").fold(registry, preset);
    registry
        .with("feno", design)
        .with_model("feno", manual, move |options| model::FenoModel::new(Arc::clone(&shared), options))
}

pub(crate) fn register(registry: Registry) -> Registry {
    let calibration = Design::<FenoCalibration>::default()
        .method("u-hb", |options| UnifiedHb(options, Truncation::Joint))
        .method("u-hb-conditional", |options| UnifiedHb(options, Truncation::Conditional));
    with_methods(registry, design()).with("feno-calibration", calibration)
}
