//! Simulated two-arm trials.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random};
use simnuts_store::{Column, Frame};

use crate::{
    draw,
    regression::{Family, Kind},
    variable::Variable,
};

/// Who takes part, and how they are allocated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub participants: usize,
    /// The share that is treated.
    allocation: f64,
    pub strata: usize,
    /// The difference between the last stratum and the first.
    stratum_effect: f64,
    /// The chance that a participant drops out, whatever the outcome.
    pub dropout: f64,
}

impl Default for Enrolment {
    fn default() -> Self {
        Self { participants: 130, allocation: 0.5, strata: 1, stratum_effect: 0.0, dropout: 0.0 }
    }
}

/// One participant's place in the trial.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub is_treated: bool,
    pub stratum: usize,
    /// The stratum's effect, which averages zero.
    pub shift: f64,
}

impl Enrolment {
    pub fn check(&self) -> Result<()> {
        ensure!((8..=1_000_000).contains(&self.participants), "`participants` must be from 8 to the limit of 1000000");
        ensure!(
            (0.05..=0.95).contains(&self.allocation),
            "`allocation` is the share that is treated, from 0.05 to 0.95"
        );
        ensure!(
            (1..=100.min(self.participants / 4)).contains(&self.strata),
            "`strata` must be from 1 to 100, with at least 4 participants each"
        );
        ensure!((0.0..=0.9).contains(&self.dropout), "`dropout` must be from 0 to 0.9");
        Ok(())
    }

    /// Equal strata, with the arms as close to the allocation as can be within each.
    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        let treated_among = |count: usize| (count as f64 * self.allocation + 0.5).floor();
        (0..self.participants).map(move |who| {
            let stratum = who * self.strata / self.participants;
            let place = if self.strata > 1 { stratum as f64 / (self.strata - 1) as f64 - 0.5 } else { 0.0 };
            Seat {
                is_treated: treated_among(who + 1) > treated_among(who),
                stratum,
                shift: self.stratum_effect * place,
            }
        })
    }

    /// The strata as a category.
    pub fn stratum(&self, seats: &[Seat]) -> Variable {
        let levels = (1..=self.strata).map(|stratum| format!("s{stratum}")).collect();
        Variable::Category { levels, codes: seats.iter().map(|seat| Some(seat.stratum)).collect() }
    }
}

/// A trial with one outcome for each participant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The outcome's distribution.
    pub outcome: Family,
    #[serde(flatten)]
    enrolment: Enrolment,
    /// A difference in means, or a log odds ratio.
    effect: f64,
    /// The scale of a continuous outcome within an arm and stratum, with the baseline's share.
    sd: f64,
    nu: f64,
    /// Between the baseline and the outcome, or the latent variable behind a discrete one.
    baseline_correlation: f64,
    control_risk: f64,
    category_shares: Vec<f64>,
}

impl Default for Trial {
    fn default() -> Self {
        Self {
            outcome: Family::Gaussian,
            enrolment: Enrolment::default(),
            effect: 0.0,
            sd: 1.0,
            nu: 3.0,
            baseline_correlation: 0.0,
            control_risk: 0.2,
            category_shares: vec![0.1, 0.2, 0.3, 0.4],
        }
    }
}

/// The participants who completed a trial.
#[derive(Clone, Debug)]
pub struct TrialData {
    /// The outcome, or its place among `levels`.
    pub outcome: Vec<f64>,
    /// A discrete outcome's levels.
    pub levels: Vec<String>,
    /// One for each of [`Trial::COLUMNS`].
    pub variables: [Variable; 3],
    /// The formula that the data were drawn from.
    pub formula: &'static str,
}

impl Trial {
    /// The predictors that a formula can use.
    pub const COLUMNS: [&str; 3] = ["treatment", "baseline", "stratum"];

    /// The families that it can simulate.
    pub const FAMILIES: [Family; 4] = [Family::Gaussian, Family::Student, Family::Logistic, Family::Ordinal];

    fn shares(&self) -> Vec<f64> {
        match self.outcome {
            Family::Logistic => vec![1.0 - self.control_risk, self.control_risk],
            Family::Ordinal => self.category_shares.clone(),
            _ => Vec::new(),
        }
    }
}

impl Generator for Trial {
    type Data = TrialData;

    fn check(&self) -> Result<()> {
        ensure!(Self::FAMILIES.contains(&self.outcome), "a trial's `outcome` cannot be `{}`", self.outcome.name());
        ensure!(self.sd > 0.0 && self.nu >= 1.0, "`sd` must be positive, and `nu` at least 1");
        ensure!(self.baseline_correlation.abs() < 1.0, "`baseline_correlation` must be between -1 and 1");
        ensure!(self.control_risk > 0.0 && self.control_risk < 1.0, "`control_risk` must be between 0 and 1");
        let shares = &self.category_shares;
        ensure!(
            (2..=200).contains(&shares.len())
                && shares.iter().all(|&share| share > 0.0)
                && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-6,
            "`category_shares` must be 2 to 200 positive numbers that sum to 1"
        );
        self.enrolment.check()
    }

    fn parameters(&self) -> Vec<String> {
        vec!["treatment".into()]
    }

    fn generate(&self, rng: &mut Random) -> (TrialData, Vec<f64>) {
        let (shares, correlation) = (self.shares(), self.baseline_correlation);
        let cumulative = (1..shares.len()).map(|count| shares[..count].iter().sum::<f64>());
        let thresholds = cumulative.map(|below| libm::log(below / (1.0 - below))).collect_vec();
        let rest = (1.0 - correlation * correlation).sqrt();
        // The standard logistic distribution has sd π / √3.
        let baseline_slope = correlation
            * if self.outcome.kind() == Kind::Levels { std::f64::consts::PI / 3_f64.sqrt() / rest } else { self.sd };
        let seats = self.enrolment.seats().filter(|_| draw::uniform(rng) >= self.enrolment.dropout).collect_vec();
        let baseline = seats.iter().map(|_| draw::normal(rng)).collect_vec();
        let outcome = seats.iter().zip(&baseline).map(|(seat, baseline)| {
            let eta = self.effect * f64::from(seat.is_treated) + seat.shift + baseline_slope * baseline;
            match self.outcome.kind() {
                Kind::Levels => Family::Ordinal.draw(eta, 1.0, &thresholds, rng),
                _ => self.outcome.draw(eta, 1.0, &[self.sd * rest, self.nu], rng),
            }
        });
        let first_level = usize::from(self.outcome == Family::Ordinal);
        let data = TrialData {
            outcome: outcome.collect(),
            levels: (0..shares.len()).map(|level| (first_level + level).to_string()).collect(),
            variables: [
                Variable::Number(seats.iter().map(|seat| f64::from(seat.is_treated)).collect()),
                Variable::Number(baseline),
                self.enrolment.stratum(&seats),
            ],
            formula: if self.enrolment.strata > 1 {
                "y ~ treatment + baseline + stratum"
            } else {
                "y ~ treatment + baseline"
            },
        };
        (data, vec![self.effect])
    }

    fn table(&self, data: &TrialData) -> Frame {
        let first_level = f64::from(self.outcome == Family::Ordinal);
        let outcome = Frame::default().with("y", Column::floats(data.outcome.iter().map(|y| y + first_level)));
        Self::COLUMNS
            .iter()
            .zip(&data.variables)
            .fold(outcome, |frame, (name, variable)| frame.with(*name, variable.column(0..data.outcome.len())))
    }
}
