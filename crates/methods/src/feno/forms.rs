//! Chooses the cheapest form of the hierarchical model that is accurate, and samples it.
//!
//! The error of a quadrature rule is the sd, over posterior draws, of its log-density minus that of
//! a much finer rule. Reweighting the draws by that difference would move no posterior mean by more
//! than so many posterior sds.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_models::feno::hierarchical::{Density, Model, Posterior, Rule};
use simnuts_sampler::{
    LogDensity, Random, Run, Sampler, Settings, Whitening,
    diagnostics::mean_and_variance,
    optimize::{Limits, climb, measure_curvature},
    sample, sample_around,
};

/// The largest error at which the marginal form counts as accurate.
const MAX_ERROR: f64 = 0.07;
/// Rules whose nodes stay fixed. They serve while the posterior is narrow.
const FIXED_RULES: [Rule; 3] = [Rule(5, 3, 0), Rule(7, 4, 0), Rule(10, 6, 0)];
/// Rules whose nodes are placed afresh at every evaluation, which costs ten times as much.
const MOVING_RULES: [Rule; 3] = [Rule(7, 3, 0), Rule(11, 4, 0), Rule(12, 4, 3)];
const SEARCH_RULE: Rule = Rule(7, 3, 0);

/// How the participants' parameters are dealt with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// Marginal where that is accurate, and otherwise joint.
    #[default]
    Auto,
    /// They are integrated out by quadrature.
    Marginal,
    /// They are sampled, which is exact.
    Joint,
}

/// Draws, and how they were made.
pub(super) struct Sampled {
    pub run: Run,
    pub form: &'static str,
    pub explanation: String,
}

/// The rule that others are measured against. Errors add up over participants, so it grows with them.
fn fine_rule(participants: usize) -> Rule {
    match participants {
        ..=2_500 => Rule(15, 5, 3),
        2_501..=25_000 => Rule(21, 6, 3),
        _ => Rule(31, 7, 3),
    }
}

/// Alternates between placing the nodes and climbing with them fixed.
fn find_mode(posterior: &mut dyn Posterior) -> Whitening {
    let mut normal = posterior.first_guess();
    for _ in 0..25 {
        let start = normal.centre.clone();
        posterior.recentre(start.as_slice());
        let density = posterior.fixed(SEARCH_RULE, start.as_slice(), None);
        normal =
            climb(&*density, &normal, Limits { iterations: 15 + normal.dim(), tolerance: 0.02, reach: 0.5 }).normal;
        if normal.whiten(start.as_slice()).norm() < 1.0 {
            break;
        }
    }
    normal
}

/// A rule with a linear term added, so that its gradient at the mode is the fine rule's. That
/// removes the part of its error that grows with the number of participants.
struct Corrected<'a> {
    density: Density<'a>,
    normal: &'a Whitening,
    tilt: Vec<f64>,
}

fn gradient(density: &dyn LogDensity, x: &[f64]) -> Vec<f64> {
    let mut gradient = vec![0.0; x.len()];
    density.log_density(x, &mut gradient);
    gradient
}

impl<'a> Corrected<'a> {
    fn new(density: Density<'a>, normal: &'a Whitening, fine_gradient: &[f64]) -> Self {
        let tilt = fine_gradient
            .iter()
            .zip(gradient(&*density, normal.centre.as_slice()))
            .map(|(fine, own)| fine - own)
            .collect();
        Self { density, normal, tilt }
    }

    fn correction(&self, x: &[f64]) -> f64 {
        x.iter().zip(&self.normal.centre).zip(&self.tilt).map(|((x, centre), tilt)| (x - centre) * tilt).sum()
    }

    /// Infinite if any value is not finite.
    fn error(&self, draws: &[Vec<f64>], fine_values: &[f64]) -> f64 {
        let differences = draws.iter().zip(fine_values).map(|(x, fine)| fine - self.value(x)).collect_vec();
        mean_and_variance(&differences).1.sqrt().min(f64::INFINITY)
    }
}

impl LogDensity for Corrected<'_> {
    fn dim(&self) -> usize {
        self.density.dim()
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let value = self.density.log_density(x, gradient);
        gradient.iter_mut().zip(&self.tilt).for_each(|(slope, tilt)| *slope += tilt);
        value + self.correction(x)
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.density.value(x) + self.correction(x)
    }

    fn names(&self) -> Vec<String> {
        self.density.names()
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.density.report(x, reported);
    }

    fn objection(&self, x: &[f64]) -> Option<&'static str> {
        self.density.objection(x)
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        self.normal.draw(rng)
    }

    fn cost(&self) -> usize {
        self.density.cost()
    }
}

/// Tries rules from coarse to fine.
struct Ladder<'a> {
    posterior: &'a dyn Posterior,
    participants: usize,
    normal: &'a Whitening,
    nodes_move: bool,
}

impl Ladder<'_> {
    fn density(&self, rule: Rule) -> Density<'_> {
        let survey = Rule(fine_rule(self.participants).0.max(2 * rule.0 + 3) - 2, 3, 0);
        if self.nodes_move {
            self.posterior.moving(rule)
        } else {
            self.posterior.fixed(rule, self.normal.centre.as_slice(), Some(survey))
        }
    }

    fn fine_gradient(&self) -> Vec<f64> {
        gradient(&*self.posterior.moving(fine_rule(self.participants)), self.normal.centre.as_slice())
    }

    fn fine_values(&self, draws: &[Vec<f64>]) -> Vec<f64> {
        let rule = fine_rule(self.participants);
        if !self.nodes_move {
            return self.posterior.fixed_values(rule, self.normal.centre.as_slice(), draws);
        }
        let fine = self.posterior.moving(rule);
        draws.iter().map(|x| fine.value(x)).collect()
    }

    /// The first run that is accurate, or else the last one made, each with its error. With
    /// `must_sample`, the finest rule is sampled however inaccurate it looks.
    fn climb(&self, settings: &Settings, must_sample: bool, rng: &mut Random) -> Result<Option<(Sampled, f64)>> {
        let (rules, fine_gradient) = (if self.nodes_move { MOVING_RULES } else { FIXED_RULES }, self.fine_gradient());
        // A small study has a wide posterior, whose corners take more draws to find. They also cost less.
        let checks = (16_000 / self.participants).clamp(16, 160);
        let (mut normal, mut screen, mut last) = (self.normal.clone(), None, None);
        for rule in rules {
            let density = Corrected::new(self.density(rule), self.normal, &fine_gradient);
            // Draws from the normal approximation, or from the last run, save sampling with a poor rule.
            let (draws, fine_values) = screen.get_or_insert_with(|| {
                measure_curvature(&density, &mut normal);
                let draws = (0..checks / 2).map(|_| normal.draw(rng)).collect_vec();
                let fine_values = self.fine_values(&draws);
                (draws, fine_values)
            });
            if density.error(draws, fine_values) > MAX_ERROR && !(must_sample && rule == rules[rules.len() - 1]) {
                continue;
            }
            let run = sample_around(&density, &normal, settings)?;
            *draws = run.thinned_positions(checks).map(<[f64]>::to_vec).collect();
            *fine_values = self.fine_values(draws);
            let error = density.error(draws, fine_values);
            let nodes = if self.nodes_move { "moving" } else { "fixed" };
            let explanation = format!(
                "Took the marginal form, with {rule} {nodes} nodes. Its measured error is {error:.3} posterior sds."
            );
            let is_final = run.is_futile || error <= MAX_ERROR;
            last = Some((Sampled { run, form: "marginal", explanation }, error));
            if is_final {
                break;
            }
        }
        Ok(last)
    }
}

/// Calls `work` with the marginal form, at its fastest, and the joint form. For benchmarks of large studies.
pub fn with_forms<T>(model: Model, work: impl FnOnce(&dyn LogDensity, &dyn LogDensity) -> T) -> T {
    let mut posterior = model.posterior();
    let normal = &find_mode(&mut *posterior);
    let ladder = Ladder { posterior: &*posterior, participants: model.data.ids.len(), normal, nodes_move: false };
    work(&Corrected::new(ladder.density(FIXED_RULES[0]), normal, &ladder.fine_gradient()), &*posterior.joint(normal))
}

pub(super) fn sample_form(
    posterior: &mut dyn Posterior,
    participants: usize,
    form: Form,
    settings: &Settings,
    rng: &mut Random,
) -> Result<Sampled> {
    let mut normal = find_mode(posterior);
    if form != Form::Joint {
        let fixed =
            Ladder { posterior, participants, normal: &normal, nodes_move: false }.climb(settings, false, rng)?;
        if let Some((sampled, _)) = fixed.filter(|(sampled, error)| sampled.run.is_settled() && *error <= MAX_ERROR) {
            return Ok(sampled);
        }
    }
    // Fixed nodes can mislead the search where the posterior is wide.
    let limits = Limits { iterations: 100, tolerance: 0.02, reach: f64::INFINITY };
    let first_guess = posterior.first_guess();
    normal = {
        let density = posterior.moving(SEARCH_RULE);
        let higher = density.value(normal.centre.as_slice()) > density.value(first_guess.centre.as_slice());
        let start =
            Whitening { centre: if higher { normal.centre } else { first_guess.centre.clone() }, ..first_guess };
        climb(&*density, &start, limits).normal
    };
    posterior.recentre(normal.centre.as_slice());
    let mut explanation = "Took the joint form, which is exact.";
    if form != Form::Joint {
        match (Ladder { posterior, participants, normal: &normal, nodes_move: true }).climb(
            settings,
            form == Form::Marginal,
            rng,
        )? {
            Some((sampled, error)) if sampled.run.is_futile || error <= MAX_ERROR => return Ok(sampled),
            Some((mut sampled, error)) if form == Form::Marginal => {
                sampled.run.problem = Some(format!(
                    "the marginal form is not accurate: its error is {error:.2} posterior sds; use the joint form"
                ));
                return Ok(sampled);
            }
            _ => explanation = "Took the joint form, which is exact, because the marginal form is not accurate here.",
        }
    }
    let sampler = if settings.sampler == Sampler::Auto { Sampler::Nuts } else { settings.sampler };
    let run = sample(&*posterior.joint(&normal), &Settings { sampler, ..*settings })?;
    Ok(Sampled { run, form: "joint", explanation: explanation.into() })
}
