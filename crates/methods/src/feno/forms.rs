//! Chooses the cheapest form of the hierarchical model that is accurate, and samples it.

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::Problem;
use simnuts_models::feno::hierarchical::{Model, Posterior, Rule};
use simnuts_sampler::{
    History, LogDensity, MIN_ESS, Random, Run, Sampler, Settings, Whitening,
    optimize::{Limits, climb, measure_curvature},
};
use simnuts_store::option;

use super::{
    accuracy::{MAX_ERROR, MeasuredError, at_each, closed_form_error, fine_rule, measure},
    coreset::{self, Plan},
    fixed::{FIXED_RULES, Fixed, sample_to_thin},
};

/// The rule with which the mode is found.
pub(super) const SEARCH_RULE: Rule = Rule { log_daw: 5, ca: 4, log_jaw: 0 };
/// The draws that a coreset is fitted to, for each coordinate: from the normal approximation, and from an earlier run.
const FIRST_TRAINING_DRAWS: usize = 4;
const LATER_TRAINING_DRAWS: usize = 5;
/// The posterior has longer tails than its normal approximation, so those draws are spread this much wider.
const TRAINING_SPREAD: f64 = 1.3;
/// A coreset's weights make up for some of the closed form's error, but not for more than this.
const MAX_CLOSED_FORM_ERROR: f64 = 2.0 * MAX_ERROR;

/// What is tried in turn with nodes that are placed afresh at every evaluation.
///
/// The first serves most studies. Where Σ may be nearly singular, ca is skewed and needs its six nodes. The second
/// learns from where the first run went, and takes its values from the `fine` rule. The last is for participants whose
/// airway may add little to their FeNO, which skews `log_jaw` too much for the closed form. It takes four times as long.
fn plans(fine: Rule) -> [Plan; 3] {
    let rule = |log_daw, ca, log_jaw| Rule { log_daw, ca, log_jaw };
    [
        Plan { rule: rule(6, 6, 0), gradient: rule(8, 7, 0), value: rule(8, 7, 0), candidates: 28, tolerance: 0.007 },
        Plan { rule: rule(9, 7, 0), gradient: rule(12, 7, 0), value: fine, candidates: 44, tolerance: 0.004 },
        Plan { rule: rule(9, 9, 6), gradient: rule(12, 9, 6), value: rule(12, 9, 6), candidates: 44, tolerance: 0.005 },
    ]
}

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
    /// The upper bound on the quadrature's error.
    error: f64,
}

impl Sampled {
    fn marginal(run: Run, rule: Rule, nodes: &str, error: MeasuredError) -> Self {
        let explanation = format!(
            "Took the marginal form, with {rule} {nodes}. Its measured error is {:.3} posterior sds, and at most {:.3}.",
            error.estimate, error.high
        );
        Self { run, form: "marginal", explanation, error: error.high }
    }

    /// Whether no other form would do better.
    fn is_final(&self) -> bool {
        self.run.is_futile() || self.error <= MAX_ERROR && self.run.is_settled()
    }

    /// Why it is not accurate, if it is not.
    pub fn inaccuracy(&self) -> Option<Problem> {
        (self.error > MAX_ERROR && !self.run.is_futile()).then(|| {
            Problem::new(
                "the marginal form is not accurate",
                format!("its error may be {:.2} posterior sds", self.error),
            )
            .advising(format!("Leave out {}.", option("form")))
        })
    }
}

/// Alternates between placing the nodes and climbing with them fixed.
pub(super) fn find_mode(posterior: &mut dyn Posterior) -> Whitening {
    let mut normal = posterior.model().first_guess();
    for _ in 0..10 {
        let start = normal.centre.clone();
        posterior.recentre(start.as_slice());
        let density = posterior.fixed(SEARCH_RULE, start.as_slice());
        normal =
            climb(&*density, &normal, Limits { iterations: 15 + normal.dim(), tolerance: 0.02, reach: 0.5 }).normal;
        if normal.whiten(start.as_slice()).norm() < 1.0 {
            break;
        }
    }
    posterior.settle(normal.centre.as_slice());
    normal
}

/// Climbs on with moving nodes, since fixed ones can mislead the search where the posterior is wide.
fn refine_mode(posterior: &mut dyn Posterior, found: Whitening) -> Whitening {
    let (mut start, density) = (posterior.model().first_guess(), posterior.moving(SEARCH_RULE));
    if density.value(found.centre.as_slice()) > density.value(start.centre.as_slice()) {
        start.centre = found.centre;
    }
    let mut normal = climb(&*density, &start, Limits { iterations: 100, tolerance: 0.02, reach: f64::INFINITY }).normal;
    measure_curvature(&*density, &mut normal);
    drop(density);
    posterior.settle(normal.centre.as_slice());
    normal
}

/// A run with fixed nodes, if they serve: few draws leave their trust region, and it is accurate and has converged.
fn sample_fixed(
    posterior: &dyn Posterior,
    mode: &Whitening,
    settings: &Settings,
    history: &mut History,
    rng: &mut Random,
) -> Result<Option<Sampled>> {
    let ess = settings.ess.max(MIN_ESS);
    let (model, sample) = (posterior.model(), sample_to_thin(posterior, mode, ess));
    for rule in FIXED_RULES {
        let (density, earlier) = (Fixed::new(posterior, rule, mode, ess), history.clone());
        if !density.reaches_far_enough(rng) {
            break;
        }
        let mut density = density.tilted();
        let mut nodes = "fixed nodes".to_string();
        if let Some(sample) = &sample {
            density = density.thinned(&**sample);
            nodes += &format!(" for {} participants and a polynomial for the rest", sample.members().len());
        }
        let run = history.try_around(&density, &density.normal, settings)?;
        if density.has_given_up() {
            *history = earlier;
            break;
        }
        history.name_form(&format!("marginal {rule} fixed"));
        let error = measure(&model, &density, &run, |draws| density.values(fine_rule(&model), draws));
        if error.high <= MAX_ERROR {
            return Ok(run.is_settled().then(|| Sampled::marginal(run, rule, &nodes, error)));
        }
        history.discredit_since(&earlier, error.high);
    }
    Ok(None)
}

/// The first run with moving nodes that is accurate and has converged, or else the last one made. With `must_sample`,
/// the sampler turns to NUTS where HMC fails.
fn sample_moving(
    posterior: &dyn Posterior,
    normal: &Whitening,
    settings: &Settings,
    must_sample: bool,
    history: &mut History,
    rng: &mut Random,
) -> Result<Option<Sampled>> {
    let (model, dim, threads) = (posterior.model(), normal.dim(), settings.threads);
    let wider = Whitening { centre: normal.centre.clone(), root: &normal.root * TRAINING_SPREAD };
    let guesses = (0..FIRST_TRAINING_DRAWS * dim).map(|_| wider.draw(rng)).collect_vec();
    let (plans, fine, mut last) = (plans(fine_rule(&model)), posterior.moving(fine_rule(&model)), None::<Sampled>);
    let is_skewed = closed_form_error(posterior, normal) > MAX_CLOSED_FORM_ERROR;
    for plan in plans.iter().filter(|plan| plan.rule.log_jaw > 0 || !is_skewed) {
        let draws = match &last {
            Some(last) => last.run.thinned_positions(LATER_TRAINING_DRAWS * dim).collect_vec(),
            None => guesses.iter().map(Vec::as_slice).collect(),
        };
        let coreset =
            coreset::pays(&model, dim).then(|| coreset::fit(posterior, plan, normal, &draws, threads)).flatten();
        let (density, earlier) = (coreset.as_deref().unwrap_or(posterior).moving(plan.rule), history.clone());
        let sample = if must_sample { History::sample_around } else { History::try_around };
        let run = sample(history, &*density, normal, settings)?;
        history.name_form(&format!("marginal {} moving", plan.rule));
        let error = measure(&model, &*density, &run, |draws| at_each(draws, threads, |x| fine.value(x)));
        if error.high > MAX_ERROR {
            history.discredit_since(&earlier, error.high);
        }
        let whose = coreset.as_ref().map(|own| format!(" for a coreset of {} participants", own.members().len()));
        let nodes = format!("moving nodes{}", whose.unwrap_or_default());
        if last.insert(Sampled::marginal(run, plan.rule, &nodes, error)).is_final() {
            break;
        }
    }
    Ok(last)
}

pub(super) fn sample_form(
    posterior: &mut dyn Posterior,
    form: Form,
    settings: &Settings,
    history: &mut History,
    rng: &mut Random,
) -> Result<Sampled> {
    let mode = find_mode(posterior);
    if form != Form::Joint
        && let Some(sampled) = sample_fixed(posterior, &mode, settings, history, rng)?
    {
        return Ok(sampled);
    }
    let normal = refine_mode(posterior, mode);
    let mut explanation = "Took the joint form, which is exact.";
    if form != Form::Joint {
        let sampled = sample_moving(posterior, &normal, settings, form == Form::Marginal, history, rng)?;
        if let Some(sampled) = sampled.filter(|sampled| form == Form::Marginal || sampled.is_final()) {
            return Ok(sampled);
        }
        explanation = "Took the joint form, which is exact, because the marginal form does not serve here.";
    }
    let sampler = if settings.sampler == Sampler::Auto { Sampler::Nuts } else { settings.sampler };
    let run = history.sample(&*posterior.joint(&normal), &Settings { sampler, ..*settings })?;
    history.name_form("joint");
    Ok(Sampled { run, form: "joint", explanation: explanation.into(), error: 0.0 })
}

/// Calls `work` with the marginal form, at its fastest, and the joint form. For benchmarks of large studies.
pub fn with_forms<T>(model: Model, work: impl FnOnce(&dyn LogDensity, &dyn LogDensity) -> T) -> T {
    let mut posterior = model.posterior();
    let normal = &find_mode(&mut *posterior);
    work(&Fixed::new(&*posterior, FIXED_RULES[0], normal, usize::MAX).tilted(), &*posterior.joint(normal))
}

#[cfg(test)]
pub(super) mod tests {
    use nalgebra::DMatrix;
    use rand::SeedableRng;
    use simnuts_analysis::Generator;
    use simnuts_models::feno::{
        FenoPriors, FenoScenario, Truncation,
        hierarchical::{Density, Interval},
    };

    use super::*;

    /// Calls `work` with a data set of the paper's design.
    pub fn with_model(participants: usize, work: impl FnOnce(Model)) {
        let (data, priors) =
            (&FenoScenario::new(participants, 0.1).generate(&mut Random::seed_from_u64(1)).0, &FenoPriors::default());
        work(Model { data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false });
    }

    /// A posterior whose fine rule disagrees with all the others, since it sees the `wrong` participants.
    struct Misleading<'a> {
        right: &'a dyn Posterior,
        wrong: Box<dyn Posterior + 'a>,
    }

    impl Posterior for Misleading<'_> {
        fn model(&self) -> Model<'_> {
            self.right.model()
        }
        fn recentre(&mut self, _: &[f64]) {}
        fn settle(&mut self, _: &[f64]) {}
        fn fixed(&self, rule: Rule, x: &[f64]) -> Density<'_> {
            self.right.fixed(rule, x)
        }
        fn fixed_values(&self, rule: Rule, x: &[f64], draws: &[&[f64]]) -> Vec<f64> {
            self.wrong.fixed_values(rule, x, draws)
        }
        fn moving(&self, rule: Rule) -> Density<'_> {
            if rule == fine_rule(&self.model()) {
                self.wrong.moving(SEARCH_RULE)
            } else {
                self.right.moving(SEARCH_RULE)
            }
        }
        fn weighted(&self, members: &[(usize, f64)]) -> Box<dyn Posterior + '_> {
            self.right.weighted(members)
        }
        fn members(&self) -> Vec<usize> {
            self.right.members()
        }
        fn scores(&self, rule: Rule, x: &[f64]) -> DMatrix<f64> {
            self.right.scores(rule, x)
        }
        fn joint(&self, population: &Whitening) -> Density<'_> {
            self.right.joint(population)
        }
        fn participants(&self, draws: &[&[f64]], level: f64) -> Vec<[Interval; 4]> {
            self.right.participants(draws, level)
        }
        fn participant_means(&self, draws: &[&[f64]]) -> Vec<[f64; 4]> {
            self.right.participant_means(draws)
        }
    }

    #[test]
    fn it_turns_to_the_joint_form_if_no_rule_is_accurate() {
        with_model(32, |model| {
            let mut right = model.posterior();
            find_mode(&mut *right);
            let mut posterior =
                Misleading { wrong: right.weighted(&(0..16).map(|who| (who, 1.0)).collect_vec()), right: &*right };
            let mut sample = |form| {
                let (mut history, mut rng) = (History::default(), Random::seed_from_u64(1));
                (
                    sample_form(&mut posterior, form, &Settings::default(), &mut history, &mut rng).unwrap(),
                    history.attempts,
                )
            };
            let (sampled, attempts) = sample(Form::Auto);
            assert!(sampled.form == "joint" && sampled.inaccuracy().is_none() && sampled.run.problem.is_none());
            let marginal = attempts.iter().filter(|own| own.form.starts_with("marginal")).collect_vec();
            assert!(!marginal.is_empty() && marginal.iter().all(|own| own.problem.is_some()), "{attempts:?}");
            let (sampled, _) = sample(Form::Marginal);
            assert!(sampled.form == "marginal" && sampled.inaccuracy().is_some());
        });
    }
}
