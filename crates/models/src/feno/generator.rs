//! Simulated FeNO data.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random, options::Settings};
use simnuts_store::{Frame, did_you_mean};

use super::{
    FenoData, FenoPriors, Manoeuvre, NO_PARAMETERS, Truncation, coefficient_names, cohort::Cohort, curve,
    data::check_flows, hierarchical::averages, parameter_names, priors::determinant,
};
use crate::{
    design::DesignMatrix,
    draw,
    prior::{PriorTexts, Priors},
    regression::simulation::flat,
};

/// Which of `ca`, `log_caw` and `log_daw` the covariates act on, in each of the paper's patterns.
const PATTERNS: [[u8; 3]; 7] = [[1, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]];

/// Who is measured, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Protocol {
    participants: usize,
    flows: Vec<f64>,
    /// The sd of log(measured flow / target flow).
    flow_noise: f64,
    /// The chance that a manoeuvre is lost.
    missing: f64,
    #[serde(flatten)]
    cohort: Cohort,
    truncation: Truncation,
}

impl Default for Protocol {
    fn default() -> Self {
        Self {
            participants: 1000,
            flows: vec![30.0, 30.0, 50.0, 50.0, 100.0, 100.0, 300.0, 300.0],
            flow_noise: 0.0,
            missing: 0.0,
            cohort: Cohort::default(),
            truncation: Truncation::Joint,
        }
    }
}

/// The true parameters.
struct Population {
    /// The intercept and slopes of `ca`, `log_caw` and `log_daw`.
    coefficients: [Vec<f64>; 3],
    sds: [f64; 3],
    correlations: [f64; 3],
    sigma: f64,
}

impl Population {
    fn truth(&self) -> Vec<f64> {
        let log_jaw = self.coefficients[1].iter().zip(&self.coefficients[2]).map(|(a, b)| a + b);
        self.coefficients
            .concat()
            .into_iter()
            .chain(log_jaw)
            .chain(self.sds)
            .chain(self.correlations)
            .chain([self.sigma])
            .collect()
    }

    fn draw_theta(&self, design: &DesignMatrix, who: usize, truncation: Truncation, rng: &mut Random) -> [f64; 3] {
        let mean = self
            .coefficients
            .each_ref()
            .map(|row| design.raw_row(who).zip(row).map(|(x, slope)| x * slope).sum::<f64>());
        let [ca_caw, ca_daw, caw_daw] = self.correlations;
        // The Cholesky factor's rows for the second and third of three standardised variables.
        let factor = |r21: f64, r31: f64, r32: f64| {
            let l22 = (1.0 - r21 * r21).sqrt();
            ([r21, l22], [r31, (r32 - r21 * r31) / l22, determinant([r21, r31, r32]).sqrt() / l22])
        };
        let positive = |mean: f64, sd: f64, rng: &mut Random| sd * draw::normal_excess(-mean / sd, rng);
        let (a, b) = (draw::normal(rng), draw::normal(rng));
        let (ca, caw, daw) = match truncation {
            Truncation::Joint => {
                let (second, third) = factor(ca_caw, ca_daw, caw_daw);
                let ca = positive(mean[0], self.sds[0], rng);
                let z = (ca - mean[0]) / self.sds[0];
                (ca, second[0] * z + second[1] * a, third[0] * z + third[1] * a + third[2] * b)
            }
            Truncation::Conditional => {
                let (second, third) = factor(caw_daw, ca_caw, ca_daw);
                let ca = positive(mean[0] + self.sds[0] * (third[0] * a + third[1] * b), self.sds[0] * third[2], rng);
                (ca, a, second[0] * a + second[1] * b)
            }
        };
        [ca, mean[1] + self.sds[1] * caw, mean[2] + self.sds[2] * daw]
    }
}

/// Draws one participant's FeNO at any flow.
fn exhaler([ca, log_caw, log_daw]: [f64; 3], sigma: f64) -> impl Fn(f64, &mut Random) -> f64 {
    let (caw, daw) = (libm::exp(log_caw), libm::exp(log_daw));
    // The uptake of `curve`, by libm, whose result is the same on every machine.
    move |flow, rng| curve::feno(ca, caw, -libm::expm1(-daw / flow)) * libm::exp(sigma * draw::normal(rng))
}

/// FeNO of new participants with the covariates and flows of `data`, given values for [`parameter_names`].
pub fn replicate(data: &FenoData, parameters: &[f64], truncation: Truncation, rng: &mut Random) -> Vec<f64> {
    let (rows, spread) = parameters.split_at(4 * data.design.width());
    let population = Population {
        coefficients: std::array::from_fn(|k| rows[k * data.design.width()..][..data.design.width()].to_vec()),
        sds: [spread[0], spread[1], spread[2]],
        correlations: [spread[3], spread[4], spread[5]],
        sigma: spread[6],
    };
    let mut fenos = Vec::new();
    for (who, own) in data.manoeuvres.iter().enumerate() {
        let exhale = exhaler(population.draw_theta(&data.design, who, truncation, rng), population.sigma);
        fenos.extend(own.iter().map(|manoeuvre| exhale(manoeuvre.flow, rng)));
    }
    fenos
}

impl Protocol {
    fn check(&self) -> Result<()> {
        let least = self.cohort.columns()?.len() + 4;
        ensure!(
            (least..=1_000_000).contains(&self.participants),
            "`participants` must be from {least} to the limit of 1000000"
        );
        ensure!(self.flows.iter().all(|flow| (2.0..=1500.0).contains(flow)), "`flows` must be in mL/s, from 2 to 1500");
        ensure!(
            self.flows.len() <= 1000 && self.flows.len() * self.participants <= 10_000_000,
            "`flows` exceeds the limit of 1000 for a participant, or 10000000 in all"
        );
        ensure!((0.0..=0.5).contains(&self.flow_noise), "`flow_noise` must be from 0 to 0.5");
        ensure!((0.0..=0.9).contains(&self.missing), "`missing` must be from 0 to 0.9");
        check_flows(self.flows.iter().copied())
    }

    fn columns(&self) -> Vec<String> {
        self.cohort.columns().expect("`check` has found them")
    }

    fn draw_design(&self, rng: &mut Random) -> DesignMatrix {
        self.cohort.draw(self.participants, rng).unwrap_or_else(|error| panic!("{error:#}"))
    }

    fn measure(&self, exhale: impl Fn(f64, &mut Random) -> f64, rng: &mut Random) -> Vec<Manoeuvre> {
        let mut manoeuvres = Vec::with_capacity(self.flows.len());
        while manoeuvres.is_empty() {
            for &target in &self.flows {
                if self.missing > 0.0 && draw::uniform(rng) < self.missing {
                    continue;
                }
                let (flow, target_flow) = if self.flow_noise > 0.0 {
                    (target * libm::exp(self.flow_noise * draw::normal(rng)), target)
                } else {
                    (target, f64::NAN)
                };
                manoeuvres.push(Manoeuvre { flow, target_flow, feno: exhale(flow, rng) });
            }
        }
        manoeuvres
    }

    fn simulate(&self, design: DesignMatrix, population: &Population, rng: &mut Random) -> (FenoData, Vec<f64>) {
        let participant = |who: usize| {
            let theta = population.draw_theta(&design, who, self.truncation, rng);
            (theta, self.measure(exhaler(theta, population.sigma), rng))
        };
        let (true_theta, manoeuvres) = (0..self.participants).map(participant).unzip();
        let ids = (1..=self.participants).map(|id| id.to_string()).collect();
        let data = FenoData::new(ids, manoeuvres, design).unwrap_or_else(|error| panic!("{error}"));
        (FenoData { true_theta, ..data }, population.truth())
    }
}

/// Whether a method's option `effects` asks for the average effects: it is true, or names a covariate.
pub fn wants_averages(effects: Option<&serde_json::Value>) -> bool {
    effects.is_some_and(|own| own.is_string() || own == true)
}

/// A scenario of a FeNO study. The defaults are the paper's, with no effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FenoScenario {
    #[serde(flatten)]
    protocol: Protocol,
    pattern: usize,
    effect: f64,
    /// Slopes by name, in place of those that `effect` and `pattern` give.
    truth: Settings,
    intercepts: [f64; 3],
    sds: [f64; 3],
    correlations: [f64; 3],
    sigma: f64,
}

impl Default for FenoScenario {
    fn default() -> Self {
        Self {
            protocol: Protocol::default(),
            pattern: 1,
            effect: 0.0,
            truth: Settings::new(),
            intercepts: [1.0, 3.5, 2.5],
            sds: [0.66392, 0.78669, 0.59813],
            correlations: [0.255, -0.357, -0.311],
            sigma: 0.1,
        }
    }
}

impl FenoScenario {
    /// The paper's pattern 1, with this many participants and this effect.
    pub fn new(participants: usize, effect: f64) -> Self {
        Self { protocol: Protocol { participants, ..Protocol::default() }, effect, ..Self::default() }
    }

    /// The names of the design's columns.
    pub fn columns(&self) -> Vec<String> {
        self.protocol.columns()
    }

    fn population(&self) -> Population {
        let (columns, given) = (self.columns(), flat(&self.truth).unwrap_or_default());
        let coefficients = std::array::from_fn(|k| {
            let shared = if PATTERNS[self.pattern - 1][k] == 1 { self.effect } else { 0.0 };
            let slope =
                |column: &String| given.get(&format!("{}.{column}", NO_PARAMETERS[k])).copied().unwrap_or(shared);
            std::iter::once(self.intercepts[k]).chain(columns[1..].iter().map(slope)).collect_vec()
        });
        Population { coefficients, sds: self.sds, correlations: self.correlations, sigma: self.sigma }
    }

    /// The names of the covariates' average effects.
    pub fn averages(&self) -> Result<Vec<String>> {
        ensure!(self.protocol.truncation == Truncation::Joint, "average effects are known only under joint truncation");
        Ok(averages::names(&self.protocol.cohort.template()?).collect())
    }
}

impl Generator for FenoScenario {
    type Data = FenoData;

    fn check(&self) -> Result<()> {
        ensure!((1..=PATTERNS.len()).contains(&self.pattern), "`pattern` must be from 1 to 7");
        ensure!(self.sigma > 0.0 && self.sds.iter().all(|&sd| sd > 0.0), "`sigma` and `sds` must be positive");
        ensure!(
            self.correlations.iter().all(|r| r.abs() < 1.0) && determinant(self.correlations) > 0.0,
            "`correlations` do not form a positive definite matrix"
        );
        self.protocol.check()?;
        let slopes = coefficient_names(&self.columns()[1..])
            .into_iter()
            .filter(|name| !name.starts_with("log_jaw."))
            .collect_vec();
        match flat(&self.truth)?.keys().find(|name| !slopes.contains(name)) {
            Some(name) => {
                anyhow::bail!("`truth` has `{name}`, which is not one of the slopes; {}", did_you_mean(name, &slopes))
            }
            None => Ok(()),
        }
    }

    fn load(&mut self, directory: &Path) -> Result<bool> {
        self.protocol.cohort.load(directory)
    }

    fn estimands(&self, options: &Settings) -> Result<Vec<String>> {
        if wants_averages(options.get("effects")) { self.averages() } else { Ok(Vec::new()) }
    }

    fn true_values(&self, data: &FenoData, _: &Settings) -> Result<Vec<(String, f64)>> {
        let values = averages::known(&data.design, &self.population().coefficients, self.sds, self.correlations);
        Ok(averages::names(&data.design).zip(values).collect())
    }

    fn parameters(&self) -> Vec<String> {
        parameter_names(&self.columns())
    }

    fn parameters_in(&self, data: &FenoData) -> Vec<String> {
        parameter_names(&data.design.names)
    }

    fn focus(&self) -> Vec<String> {
        let column = self.columns().get(1).cloned().unwrap_or("intercept".into());
        NO_PARAMETERS[..3].iter().map(|parameter| format!("{parameter}.{column}")).collect()
    }

    fn generate(&self, rng: &mut Random) -> (FenoData, Vec<f64>) {
        self.protocol.simulate(self.protocol.draw_design(rng), &self.population(), rng)
    }

    fn table(&self, data: &FenoData) -> Frame {
        data.table()
    }
}

/// Calibration: the covariates are fixed, and the parameters are drawn from the priors of the fit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FenoCalibration {
    #[serde(flatten)]
    protocol: Protocol,
    prior: PriorTexts,
}

impl Generator for FenoCalibration {
    type Data = (FenoData, FenoPriors);
    const DRAWS_FROM_PRIOR: bool = true;

    fn load(&mut self, directory: &Path) -> Result<bool> {
        self.protocol.cohort.load(directory)
    }

    fn check(&self) -> Result<()> {
        ensure!(FenoPriors::parse(&self.prior.0)?.can_draw(), "the paper's priors are too vague to draw from");
        self.protocol.check()
    }

    fn parameters(&self) -> Vec<String> {
        parameter_names(&self.protocol.columns())
    }

    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>) {
        let priors = FenoPriors::parse(&self.prior.0).expect("`check` has parsed them");
        let design = self.protocol.draw_design(&mut Random::seed_from_u64(0));
        let (coefficients, sds, correlations, sigma) = priors.draw(&design, rng);
        let (data, truth) = self.protocol.simulate(design, &Population { coefficients, sds, correlations, sigma }, rng);
        ((data, priors), truth)
    }

    fn table(&self, data: &Self::Data) -> Frame {
        data.0.table()
    }
}
