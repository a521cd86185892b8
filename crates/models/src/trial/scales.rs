//! From the risks and the correlations that a trialist knows to the parameters of a regression.

use std::f64::consts::PI;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::Trial;
use crate::{
    bisect,
    regression::{Family, Kind, after::normal_nodes},
};

/// The widest that an intercept or a cluster's sd is searched for, in log odds or log rates.
const FURTHEST_INTERCEPT: f64 = 60.0;
const LARGEST_SD: f64 = 8.0;

pub(super) struct Scales {
    pub intercept: f64,
    pub baseline_slope: f64,
    pub cluster_sd: f64,
    /// The thresholds, or the family's scales.
    pub own: Vec<f64>,
    /// Those of a discrete outcome, over the control arm and over the treated one.
    pub means: [f64; 2],
    /// The correlation that `cluster_sd` gives.
    icc: f64,
}

fn logit(chance: f64) -> f64 {
    libm::log(chance / (1.0 - chance))
}

impl Trial {
    pub(super) fn has_risk(&self) -> bool {
        matches!(self.outcome, Family::Logistic | Family::Binomial | Family::Cox)
    }

    pub(super) fn check_icc(&self) -> Result<()> {
        let room = 1.0 - self.baseline_correlation.powi(2);
        ensure!(self.icc < room, "`icc` must be below {room:.3}, since the baseline has the rest of the variance");
        ensure!(
            self.icc == 0.0 || (self.scales().icc - self.icc).abs() < 1e-3 * self.icc,
            "this outcome cannot have so high an `icc`"
        );
        Ok(())
    }

    fn thresholds(&self) -> Vec<f64> {
        let shares = if self.outcome == Family::Ordinal { &self.category_shares[..] } else { &[] };
        (1..shares.len()).map(|count| logit(shares[..count].iter().sum())).collect()
    }

    /// The mean and the mean square of a discrete outcome, of one trial of a binomial one, or of whether an event is seen.
    fn moments(&self, eta: f64, thresholds: &[f64]) -> [f64; 2] {
        let chance = |eta: f64| (1.0 + libm::exp(-eta)).recip();
        match self.outcome {
            Family::Cox => [-libm::expm1(-libm::exp(eta)); 2],
            Family::Poisson | Family::NegativeBinomial => {
                let (mean, excess) =
                    (libm::exp(eta), if self.outcome == Family::Poisson { 0.0 } else { self.shape.recip() });
                [mean, mean + mean * mean * (1.0 + excess)]
            }
            Family::Ordinal => thresholds.iter().zip(0..).fold([0.0; 2], |[mean, square], (threshold, k)| {
                [mean + chance(eta - threshold), square + f64::from(2 * k + 1) * chance(eta - threshold)]
            }),
            _ => [chance(eta); 2],
        }
    }

    /// The outcome's mean over an arm, and its correlation within a cluster of one stratum.
    fn over_arm(&self, centre: f64, slope: f64, cluster_sd: f64) -> (f64, f64) {
        let (enrolment, thresholds, baselines) = (self.enrolment, self.thresholds(), normal_nodes(slope.abs()));
        let shifts = (0..enrolment.strata).map(|stratum| enrolment.shift(stratum)).dedup().collect_vec();
        let (mut mean, mut between, mut total) = (0.0, 0.0, 0.0);
        for shift in &shifts {
            let [mut first, mut shared, mut second] = [0.0; 3];
            for (effect, weight) in normal_nodes(cluster_sd) {
                let [own, square] = baselines.iter().fold([0.0; 2], |sums, (baseline, share)| {
                    let own = self.moments(centre + shift + cluster_sd * effect + slope * baseline, &thresholds);
                    [sums[0] + share * own[0], sums[1] + share * own[1]]
                });
                (first, shared, second) = (first + weight * own, shared + weight * own * own, second + weight * square);
            }
            (mean, between, total) = (mean + first, between + shared - first * first, total + second - first * first);
        }
        (mean / shifts.len() as f64, between / total)
    }
}

impl Scales {
    pub fn new(trial: &Trial) -> Self {
        let (family, correlation, icc) = (trial.outcome, trial.baseline_correlation, trial.icc);
        let rest = (1.0 - correlation * correlation).sqrt();
        if family.kind() == Kind::Continuous {
            let own = vec![trial.sd * (1.0 - correlation * correlation - icc).sqrt(), trial.nu];
            return Self {
                intercept: 0.0,
                baseline_slope: correlation * trial.sd,
                cluster_sd: trial.sd * icc.sqrt(),
                own,
                means: [0.0, trial.effect],
                icc,
            };
        }
        // The standard logistic distribution has sd π / √3, and the log of a waiting time π / √6.
        let latent_sd =
            PI / if matches!(family.kind(), Kind::Count | Kind::Event) { 6_f64.sqrt() } else { 3_f64.sqrt() };
        let slope = correlation * (latent_sd / rest);
        let intercept_for = |cluster_sd: f64| {
            // An average over clusters and baselines alone is one over their sum.
            let mean = |centre: f64| trial.over_arm(centre, slope.hypot(cluster_sd), 0.0).0;
            match (family, trial.actual_control_risk) {
                (Family::Ordinal, _) => 0.0,
                (Family::Poisson | Family::NegativeBinomial, _) => libm::log(trial.control_rate / mean(0.0)),
                (_, Some(risk)) => bisect(-FURTHEST_INTERCEPT, FURTHEST_INTERCEPT, |centre| mean(centre) - risk),
                (Family::Cox, None) => libm::log(-libm::log1p(-trial.control_risk)),
                (_, None) => -logit(1.0 - trial.control_risk),
            }
        };
        let control = |cluster_sd: f64| trial.over_arm(intercept_for(cluster_sd), slope, cluster_sd);
        let largest = if family.kind() == Kind::Count { LARGEST_SD / 4.0 } else { LARGEST_SD };
        let cluster_sd = if icc > 0.0 { bisect(0.0, largest, |sd| control(sd).1 - icc) } else { 0.0 };
        let (intercept, (mean, icc)) = (intercept_for(cluster_sd), control(cluster_sd));
        let own = match family {
            Family::Ordinal => trial.thresholds(),
            Family::Logistic => vec![-intercept],
            _ => vec![trial.shape],
        };
        let means = [mean, trial.over_arm(intercept + trial.effect, slope, cluster_sd).0];
        Self { intercept, baseline_slope: slope, cluster_sd, own, means, icc }
    }
}
