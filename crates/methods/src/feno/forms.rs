//! Chooses the cheapest form of the hierarchical model that is accurate, and samples it.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use simnuts_analysis::Problem;
use simnuts_models::feno::hierarchical::{Model, Posterior, Rule};
use simnuts_sampler::{
    History, LogDensity, Random, Run, Sampler, Settings, Whitening,
    optimize::{Limits, climb, measure_curvature},
};
use simnuts_store::option;

use super::approximation::{MeasuredError, Reference};

/// The largest error, in posterior sds, at which the marginal form counts as accurate.
const MAX_ERROR: f64 = 0.07;
/// Rules whose nodes stay fixed, which serve while the posterior is narrow. Each comes with the share
/// of the posterior beyond its reach at which the next rule becomes cheaper.
const FIXED_RULES: [(Rule, f64); 3] = [
    (Rule { log_daw: 6, ca: 3, log_jaw: 0 }, 0.025),
    (Rule { log_daw: 8, ca: 4, log_jaw: 0 }, 0.07),
    (Rule { log_daw: 12, ca: 6, log_jaw: 0 }, 0.2),
];
/// Rules whose nodes are placed afresh at every evaluation, which costs fifteen times as much.
const MOVING_RULES: [Rule; 3] = [
    Rule { log_daw: 7, ca: 3, log_jaw: 0 },
    Rule { log_daw: 11, ca: 4, log_jaw: 0 },
    Rule { log_daw: 12, ca: 4, log_jaw: 3 },
];
pub(super) const SEARCH_RULE: Rule = Rule { log_daw: 7, ca: 3, log_jaw: 0 };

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
            "Took the marginal form, with {rule} {nodes} nodes. Its measured error is {:.3} posterior sds, and at most {:.3}.",
            error.estimate, error.high
        );
        Self { run, form: "marginal", explanation, error: error.high }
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

/// Climbs on with moving nodes, since fixed ones can mislead the search where the posterior is wide.
fn refine_mode(posterior: &mut dyn Posterior, found: Whitening) -> Whitening {
    let (mut start, density) = (posterior.model().first_guess(), posterior.moving(SEARCH_RULE));
    if density.value(found.centre.as_slice()) > density.value(start.centre.as_slice()) {
        start.centre = found.centre;
    }
    let mut normal = climb(&*density, &start, Limits { iterations: 100, tolerance: 0.02, reach: f64::INFINITY }).normal;
    measure_curvature(&*density, &mut normal);
    drop(density);
    posterior.recentre(normal.centre.as_slice());
    normal
}

/// The first run with fixed nodes that is accurate and has converged.
fn sample_fixed(
    posterior: &dyn Posterior,
    mode: &Whitening,
    settings: &Settings,
    history: &mut History,
    rng: &mut Random,
) -> Result<Option<Sampled>> {
    let reference = Reference::new(posterior, mode);
    let (mut check, probed) = reference.guess(&reference.probes(), true, rng);
    for (rule, most_beyond) in FIXED_RULES {
        let (density, mut normal) = (reference.fixed(rule, &probed), mode.clone());
        if density.error(&check).estimate > MAX_ERROR {
            continue;
        }
        measure_curvature(&density, &mut normal);
        if density.share_beyond(&normal, rng) > most_beyond {
            continue;
        }
        let earlier = history.clone();
        let run = history.try_around(&density, &normal, settings)?;
        history.name_form(&format!("marginal {rule} fixed"));
        let error;
        (error, check) = density.measure(&run, MAX_ERROR);
        if error.high <= MAX_ERROR {
            return Ok(run.is_settled().then(|| Sampled::marginal(run, rule, "fixed", error)));
        }
        history.discredit_since(&earlier, error.high);
    }
    Ok(None)
}

/// The first run with moving nodes that is accurate, or else the last one made. With `must_sample`,
/// the finest rule is sampled however inaccurate it looks.
fn sample_moving(
    posterior: &dyn Posterior,
    normal: &Whitening,
    settings: &Settings,
    must_sample: bool,
    history: &mut History,
    rng: &mut Random,
) -> Result<Option<Sampled>> {
    let reference = Reference::new(posterior, normal);
    let (mut check, mut last) = (reference.guess(&[], false, rng).0, None);
    for rule in MOVING_RULES {
        let density = reference.moving(rule);
        if density.error(&check).estimate > MAX_ERROR && !(must_sample && Some(&rule) == MOVING_RULES.last()) {
            continue;
        }
        let earlier = history.clone();
        let run = if must_sample { History::sample_around } else { History::try_around }(
            history, &density, normal, settings,
        )?;
        history.name_form(&format!("marginal {rule} moving"));
        let error;
        (error, check) = density.measure(&run, MAX_ERROR);
        if error.high > MAX_ERROR {
            history.discredit_since(&earlier, error.high);
        }
        let sampled = last.insert(Sampled::marginal(run, rule, "moving", error));
        if sampled.run.is_futile() || sampled.error <= MAX_ERROR || !(must_sample || sampled.run.is_settled()) {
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
        match sample_moving(posterior, &normal, settings, form == Form::Marginal, history, rng)? {
            Some(sampled) if form == Form::Marginal || sampled.run.is_futile() => return Ok(sampled),
            Some(sampled) if sampled.error <= MAX_ERROR && sampled.run.is_settled() => return Ok(sampled),
            _ => explanation = "Took the joint form, which is exact, because the marginal form does not serve here.",
        }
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
    let reference = Reference::new(&*posterior, normal);
    work(&reference.fixed(FIXED_RULES[0].0, &reference.values(&reference.probes(), true)), &*posterior.joint(normal))
}
