//! The methods for FeNO data.

mod approximation;
mod fitted;
mod forms;
mod hb;
mod hma;
mod nlme;
mod nls;
mod screening;
mod two_stage;

use anyhow::Result;
pub use forms::{Form, with_forms};
pub use hb::HbOptions;
pub use hma::HmaOptions;
pub use screening::screen;
use simnuts_models::feno::{FenoCalibration, FenoData, FenoScenario, Truncation};
use simnuts_study::{Context, Design, Fit, Method, NoOptions, Registry};

use self::{
    hb::{TwoStageHb, UnifiedHb},
    nlme::Nlme,
    nls::Nls,
};

/// A way to relate covariates to the NO parameters.
pub trait FenoMethod: Send + Sync + 'static {
    /// The names of its estimates, for a design with these columns. Refuses bad options.
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>>;

    /// The names for a user's data, which may go beyond what a study can score.
    fn parameters_for(&self, data: &FenoData) -> Result<Vec<String>> {
        self.parameters(&data.design.names)
    }

    /// Analyses a data set.
    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit>;
}

/// How a method is built from its options.
#[derive(Clone, Copy)]
pub enum Recipe {
    /// It has no options.
    Plain(fn() -> Box<dyn FenoMethod>),
    /// It samples the hierarchical model.
    Bayesian(fn(HbOptions) -> Box<dyn FenoMethod>),
    /// It needs three flows.
    Hma(fn(HmaOptions) -> Box<dyn FenoMethod>),
}

/// The methods that apply to any data.
pub const METHODS: [(&str, Recipe); 9] = [
    ("u-hb", Recipe::Bayesian(|options| Box::new(UnifiedHb(options, Truncation::Joint)))),
    ("u-hb-conditional", Recipe::Bayesian(|options| Box::new(UnifiedHb(options, Truncation::Conditional)))),
    ("u-nlme", Recipe::Plain(|| Box::new(Nlme::Unified))),
    ("ts-nlme", Recipe::Plain(|| Box::new(Nlme::TwoStage))),
    ("ts-nls", Recipe::Plain(|| Box::new(Nls::Plain))),
    ("ts-hma", Recipe::Hma(|options| Box::new(options))),
    ("ts-hb", Recipe::Bayesian(|options| Box::new(TwoStageHb(options)))),
    ("ts-nls-constrained", Recipe::Plain(|| Box::new(Nls::Constrained))),
    ("ts-nls-weighted", Recipe::Plain(|| Box::new(Nls::Weighted))),
];

struct InStudy(Box<dyn FenoMethod>);

impl Method<FenoScenario> for InStudy {
    fn parameters(&self, scenario: &FenoScenario) -> Result<Vec<String>> {
        self.0.parameters(&scenario.columns())
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        self.0.fit(data, context)
    }
}

pub(crate) fn register(registry: Registry) -> Registry {
    let design = METHODS.into_iter().fold(Design::<FenoScenario>::default(), |design, (name, recipe)| match recipe {
        Recipe::Plain(build) => design.method(name, move |NoOptions {}| InStudy(build())),
        Recipe::Bayesian(build) => design.method(name, move |options| InStudy(build(options))),
        Recipe::Hma(build) => design.method(name, move |options| InStudy(build(options))),
    });
    let calibration = Design::<FenoCalibration>::default()
        .method("u-hb", |options| UnifiedHb(options, Truncation::Joint))
        .method("u-hb-conditional", |options| UnifiedHb(options, Truncation::Conditional));
    registry
        .with("feno", design.method("oracle", |NoOptions {}| InStudy(Box::new(two_stage::Oracle))))
        .with("feno-calibration", calibration)
}
