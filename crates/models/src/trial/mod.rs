//! Simulated two-arm trials.

mod enrolment;
mod scales;

use std::sync::OnceLock;

use anyhow::{Result, ensure};
pub(crate) use enrolment::{Enrolment, Seat};
use itertools::Itertools;
use rand::SeedableRng;
use scales::Scales;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random, options::Settings};
use simnuts_store::{Column, Frame};

use crate::{
    draw,
    formula::Formula,
    regression::{
        Family, Kind,
        simulation::{Known, Truth},
    },
};

/// A trial with one outcome for each participant.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    /// The outcome's distribution.
    pub outcome: Family,
    #[serde(flatten)]
    enrolment: Enrolment,
    /// A difference in means, or the log of a ratio of odds, rates or hazards.
    effect: f64,
    /// The scale of a continuous outcome within an arm and stratum, with the shares of the baseline and the cluster.
    sd: f64,
    nu: f64,
    /// Between the baseline and the outcome, or the latent variable behind a discrete one.
    baseline_correlation: f64,
    control_risk: f64,
    /// Over the whole control arm. It replaces `control_risk`.
    actual_control_risk: Option<f64>,
    category_shares: Vec<f64>,
    /// The mean count over the whole control arm.
    control_rate: f64,
    shape: f64,
    trials: usize,
    /// With none, participants are randomised one by one.
    clusters: usize,
    /// It replaces `participants`.
    cluster_size: Option<usize>,
    /// The correlation between two outcomes of a control cluster.
    icc: f64,
    #[serde(skip)]
    scales: OnceLock<Scales>,
    #[serde(skip)]
    known: crate::Planned<Known>,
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
            actual_control_risk: None,
            category_shares: vec![0.1, 0.2, 0.3, 0.4],
            control_rate: 1.0,
            shape: 1.0,
            trials: 10,
            clusters: 0,
            cluster_size: None,
            icc: 0.0,
            scales: OnceLock::new(),
            known: OnceLock::new(),
        }
    }
}

/// The participants who completed a trial.
#[derive(Clone, Debug)]
pub struct TrialData {
    /// A row for each.
    pub table: Frame,
    /// The formula that they were drawn from.
    pub formula: String,
    /// An ordinal outcome's levels.
    pub levels: Vec<String>,
}

impl Trial {
    fn enrolment(&self) -> Enrolment {
        let participants = self.cluster_size.map(|size| size.saturating_mul(self.clusters));
        Enrolment { participants: participants.unwrap_or(self.enrolment.participants), ..self.enrolment }
    }

    /// The names of its table's columns.
    pub fn columns(&self) -> Vec<&'static str> {
        let outcome = match self.outcome.kind() {
            Kind::Successes => &["y", "n"][..],
            Kind::Event => &["time", "status"],
            _ => &["y"],
        };
        [outcome, &["treatment", "baseline", "stratum"], if self.clusters > 0 { &["cluster"] } else { &[] }].concat()
    }

    fn formula(&self) -> String {
        let outcome = match self.outcome.kind() {
            Kind::Successes => "y | trials(n)",
            Kind::Event => "Surv(time, status)",
            _ => "y",
        };
        let terms = [
            (true, "treatment + baseline"),
            (self.enrolment.strata > 1, "stratum"),
            (self.clusters > 0, "(1 | cluster)"),
        ];
        format!("{outcome} ~ {}", terms.iter().filter(|own| own.0).map(|own| own.1).join(" + "))
    }

    fn scales(&self) -> &Scales {
        self.scales.get_or_init(|| Scales::new(self))
    }

    fn simulate(&self, enrolment: &Enrolment, rng: &mut Random) -> Frame {
        let (Scales { intercept, baseline_slope, cluster_sd, own, .. }, family) = (self.scales(), self.outcome);
        let seats = enrolment.seats_in(if self.clusters > 0 { self.clusters } else { enrolment.participants });
        let (seats, clusters): (Vec<Seat>, Vec<usize>) =
            seats.filter(|_| draw::uniform(rng) >= enrolment.dropout).unzip();
        let baseline = seats.iter().map(|_| draw::normal(rng)).collect_vec();
        let effects = (0..self.clusters).map(|_| cluster_sd * draw::normal(rng)).collect_vec();
        let outcome = itertools::izip!(&seats, &baseline, &clusters).map(|(seat, baseline, &cluster)| {
            let eta = self.effect * f64::from(seat.is_treated)
                + seat.shift
                + baseline_slope * baseline
                + effects.get(cluster).unwrap_or(&0.0);
            match family.kind() {
                Kind::Levels => Family::Ordinal.draw(eta, 1.0, own, rng) + f64::from(family == Family::Ordinal),
                _ => family.draw(eta + intercept, self.trials as f64, own, rng),
            }
        });
        let (outcome, frame) = (outcome.collect_vec(), Frame::default());
        let frame = match family.kind() {
            Kind::Event => frame
                .with("time", Column::floats(outcome.iter().map(|time| time.min(1.0))))
                .with("status", Column::floats(outcome.iter().map(|&time| f64::from(time <= 1.0)))),
            Kind::Successes => {
                frame.with("y", Column::Float(outcome)).with("n", Column::counts(seats.iter().map(|_| self.trials)))
            }
            _ => frame.with("y", Column::Float(outcome)),
        };
        let mut frame = frame
            .with("treatment", Column::floats(seats.iter().map(|seat| f64::from(seat.is_treated))))
            .with("baseline", Column::Float(baseline))
            .with("stratum", enrolment.stratum(&seats).factor());
        frame.columns.extend(
            (self.clusters > 0).then(|| ("cluster".into(), Column::counts(clusters.iter().map(|own| own + 1)))),
        );
        frame
    }

    /// The same trial as a regression, which knows its marginal effects.
    fn make_known(&self) -> Result<Known> {
        let (Scales { intercept, baseline_slope, cluster_sd, own, .. }, enrolment) = (self.scales(), self.enrolment());
        let shifts = (0..enrolment.strata).map(|stratum| enrolment.shift(stratum)).collect_vec();
        let mut values = vec![("treatment".to_owned(), self.effect), ("baseline".into(), *baseline_slope)];
        values.extend((1..shifts.len()).map(|k| (format!("stratum[s{}]", k + 1), shifts[k] - shifts[0])));
        values.extend((self.clusters > 0).then(|| ("sd.cluster.intercept".into(), *cluster_sd)));
        match self.outcome {
            Family::Ordinal => {
                values.extend(own.iter().zip(1..).map(|(own, k)| (format!("threshold[{k}]"), own - shifts[0])))
            }
            Family::Cox => values.push(("log_hazard[1]".into(), intercept + shifts[0])),
            _ => values.push(("intercept".into(), intercept + shifts[0])),
        }
        values.extend(self.outcome.scales().iter().map(|name| name.to_string()).zip(own.iter().copied()));
        let whole = Enrolment { participants: 2 * enrolment.participants, dropout: 0.0, ..enrolment };
        let truth = Truth { values: values.into_iter().collect(), knots: vec![0.0], ..Truth::default() };
        Known::new(
            self.outcome,
            &Formula::parse(&self.formula())?,
            self.simulate(&whole, &mut Random::seed_from_u64(0)),
            &truth,
        )
    }

    fn known(&self) -> Result<&Known> {
        crate::planned(&self.known, || self.make_known())
    }
}

impl Generator for Trial {
    type Data = TrialData;

    fn check(&self) -> Result<()> {
        ensure!(self.sd > 0.0 && self.nu >= 1.0, "`sd` must be positive, and `nu` at least 1");
        ensure!(self.baseline_correlation.abs() < 1.0, "`baseline_correlation` must be between -1 and 1");
        for (name, risk) in
            [("control_risk", Some(self.control_risk)), ("actual_control_risk", self.actual_control_risk)]
        {
            ensure!(risk.is_none_or(|risk| risk > 0.0 && risk < 1.0), "`{name}` must be between 0 and 1");
        }
        ensure!(
            self.actual_control_risk.is_none() || self.has_risk(),
            "`actual_control_risk` is for `logistic`, `binomial` and `cox`"
        );
        ensure!(
            self.control_rate > 0.0 && self.shape > 0.0 && self.trials > 0,
            "`control_rate`, `shape` and `trials` must be positive"
        );
        let shares = &self.category_shares;
        ensure!(
            (2..=200).contains(&shares.len())
                && shares.iter().all(|&share| share > 0.0)
                && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-6,
            "`category_shares` must be 2 to 200 positive numbers that sum to 1"
        );
        ensure!(
            self.clusters > 0 || self.icc == 0.0 && self.cluster_size.is_none(),
            "`icc` and `cluster_size` need `clusters`"
        );
        let (enrolment, usual) = (self.enrolment(), Self::default());
        ensure!(
            [usual.enrolment.participants, enrolment.participants].contains(&self.enrolment.participants),
            "`cluster_size` replaces `participants`, so give only one"
        );
        ensure!(
            self.actual_control_risk.is_none() || self.control_risk == usual.control_risk,
            "`actual_control_risk` replaces `control_risk`, so give only one"
        );
        enrolment.check()?;
        ensure!(
            self.clusters == 0 || (4.max(2 * enrolment.strata)..=enrolment.participants / 2).contains(&self.clusters),
            "`clusters` must be at least 4, with 2 in each stratum, and have at least 2 participants each"
        );
        ensure!((0.0..=0.9).contains(&self.icc), "`icc` must be from 0 to 0.9");
        self.check_icc()
    }

    fn parameters(&self) -> Vec<String> {
        vec!["treatment".into()]
    }

    fn generate(&self, rng: &mut Random) -> (TrialData, Vec<f64>) {
        let levels =
            (1..=self.category_shares.len()).filter(|_| self.outcome == Family::Ordinal).map(|own| own.to_string());
        (
            TrialData {
                table: self.simulate(&self.enrolment(), rng),
                formula: self.formula(),
                levels: levels.collect(),
            },
            vec![self.effect],
        )
    }

    fn table(&self, data: &TrialData) -> Frame {
        data.table.clone()
    }

    fn remarks(&self) -> Vec<String> {
        let risks = |[control, treated]: [f64; 2]| {
            let [control, treated] = [control, treated].map(|risk| crate::covariates::number(100.0 * risk, 3));
            format!("The actual risk is {control}% in the control arm and {treated}% in the treated arm.")
        };
        self.has_risk().then(|| risks(self.scales().means)).into_iter().collect()
    }

    fn suggest(&self, options: &Settings) -> Settings {
        Known::suggest(self.outcome, &self.formula(), self.category_shares.len(), options)
    }

    fn estimands(&self, options: &Settings) -> Result<Vec<String>> {
        if options.get("effects").is_none_or(|own| own.is_null()) {
            Ok(Vec::new())
        } else {
            self.known()?.estimands(options)
        }
    }

    fn true_values(&self, data: &TrialData, options: &Settings) -> Result<Vec<(String, f64)>> {
        self.known()?.true_values(data.table.clone(), options)
    }
}
