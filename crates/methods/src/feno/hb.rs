//! `u-hb`, `u-hb-conditional` and `ts-hb`.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Context, Estimate, Fit, Generator, Method};
use simnuts_models::{
    design::DesignMatrix,
    feno::{
        self, FenoCalibration, FenoData, FenoPriors, Truncation, coefficient_names,
        hierarchical::{Interval, Model, Posterior},
        parameter_names,
    },
    prior::{PriorTexts, Priors},
};
use simnuts_sampler::{History, MIN_ESS, Run};
use simnuts_store::require;

use super::{
    FenoMethod, Form, fitted,
    forms::{Sampled, sample_form},
    two_stage::second_stage,
};
use crate::bayes::{Sampling, fit_from, predictive_table, side_stream};

/// The options of the hierarchical Bayesian methods.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HbOptions {
    /// `paper`, and any `CLASS=DISTRIBUTION`.
    pub prior: PriorTexts,
    /// The form of the model.
    pub form: Form,
    /// Whether a study's fits have the average effects, as those of a user's data always do: true, or a covariate's name.
    pub effects: Option<serde_json::Value>,
    /// The sampler and the ESS.
    #[serde(flatten)]
    pub sampling: Sampling,
}

impl HbOptions {
    pub(super) fn priors(&self) -> Result<FenoPriors> {
        self.sampling.check()?;
        FenoPriors::parse(&self.prior.0)
    }

    /// The fit of the population, with the participants' tables if they are wanted, and what it came from.
    fn fit<'a>(&self, model: Model<'a>, context: &Context) -> Result<(Fit, Run, Box<dyn Posterior + 'a>)> {
        // Numbers that cannot be trusted are not worth a long run.
        let ess = if model.data.doubt.is_some() { MIN_ESS } else { self.sampling.ess };
        let (mut posterior, settings) = (model.posterior(), Sampling { ess, ..self.sampling }.settings(context));
        let mut history = History::default();
        let sampled = sample_form(&mut *posterior, self.form, &settings, &mut history, &mut side_stream(context))?;
        let (inaccuracy, Sampled { run, form, explanation, .. }) = (sampled.inaccuracy(), sampled);
        let mut fit = fit_from(&run, &history, context);
        fit.problem = model.data.doubt.clone().or(inaccuracy).or(fit.problem);
        fit.algorithm = format!("{form}, {}", fit.algorithm);
        fit.remarks.insert(0, explanation);
        if context.wants_tables {
            let estimate = |own: Interval| Estimate {
                std_error: own.sd,
                conf_low: own.low,
                conf_high: own.high,
                ..Estimate::point(own.mean)
            };
            let participants = posterior.participants(&population_draws(&run, model.data, 32), context.level);
            fit.priors = model.priors.describe();
            fitted::add_tables(
                &mut fit,
                model.data,
                &participants.into_iter().map(|own| own.map(estimate)).collect_vec(),
            );
        }
        Ok((fit, run, posterior))
    }
}

/// The smaller the study, the less certain the population, and the more of its draws a participant needs.
fn population_draws<'a>(run: &'a Run, data: &FenoData, least: usize) -> Vec<&'a [f64]> {
    run.thinned_positions((least * 1000 / data.ids.len()).clamp(least, 400)).collect()
}

pub(super) struct UnifiedHb(pub HbOptions, pub Truncation);

impl UnifiedHb {
    fn model<'a>(&self, data: &'a FenoData, priors: &'a FenoPriors) -> Model<'a> {
        let with_averages = self.1 == Truncation::Joint && data.true_theta.is_empty() || self.has_averages();
        Model { data, design: &data.design, priors, truncation: self.1, with_averages }
    }

    fn fit_with(&self, data: &FenoData, priors: &FenoPriors, context: &Context) -> Result<Fit> {
        let (mut fit, run, _) = self.0.fit(self.model(data, priors), context)?;
        if context.wants_tables {
            let logs = |fenos: Vec<f64>| fenos.into_iter().map(f64::ln).collect();
            let (observed, mut rng) =
                (data.manoeuvres.iter().flatten().map(|manoeuvre| manoeuvre.feno), side_stream(context));
            let replicate = |_: &[f64], reported: &[f64]| logs(feno::replicate(data, reported, self.1, &mut rng));
            fit.tables.push(predictive_table(&run, "log FeNO", logs(observed.collect()), &[], replicate));
        }
        Ok(fit)
    }
}

impl FenoMethod for UnifiedHb {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        self.0.priors().map(|_| parameter_names(columns))
    }

    fn has_averages(&self) -> bool {
        self.1 == Truncation::Joint && feno::wants_averages(self.0.effects.as_ref())
    }

    fn parameters_for(&self, data: &FenoData) -> Result<Vec<String>> {
        Ok(self.model(data, &self.0.priors()?).names())
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        self.fit_with(data, &self.0.priors()?, context)
    }
}

impl Method<FenoCalibration> for UnifiedHb {
    fn parameters(&self, scenario: &FenoCalibration) -> Result<Vec<String>> {
        require!(
            self.0.prior.0.is_empty(),
            "a calibration fits with the priors that it draws from: set `prior` under [settings]"
        );
        require!(!self.has_averages(), "a calibration has no `effects`");
        self.0.priors().map(|_| scenario.parameters())
    }

    fn fit(&self, (data, priors): &(FenoData, FenoPriors), context: &Context) -> Result<Fit> {
        self.fit_with(data, priors, context)
    }
}

/// `u-hb` with no covariates, then stage II on the posterior means.
pub(super) struct TwoStageHb(pub HbOptions);

impl FenoMethod for TwoStageHb {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        self.0.priors().map(|_| coefficient_names(columns))
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        let (design, priors) = (&DesignMatrix::intercept_only(data.ids.len())?, &self.0.priors()?);
        let model = Model { data, design, priors, truncation: Truncation::Joint, with_averages: false };
        let (first, run, posterior) = self.0.fit(model, context)?;
        let means = posterior
            .participant_means(&population_draws(&run, data, 16))
            .into_iter()
            .map(|own| own.map(Estimate::point))
            .collect_vec();
        let second = second_stage(data, &means, false, &Context { wants_tables: false, ..*context })?;
        Ok(Fit { estimates: second.estimates, ..first })
    }
}
