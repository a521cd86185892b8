//! Finds the readings that the model cannot explain, such as one with a slipped decimal point.
//!
//! The posterior can put such a reading down to noise, or move its participant to one of several places far outside
//! the population. Each is a mode, and neither the quadrature nor a chain can cross between them.

use itertools::Itertools;
use rayon::prelude::*;
use simnuts_analysis::Problem;
use simnuts_models::feno::{
    FenoData, FenoPriors, Manoeuvre, Places, Truncation,
    hierarchical::Model,
    participant::{Expectation, expected_feno},
};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::forms::{SEARCH_RULE, find_mode};

/// The chance that anything is named in data that follow the model.
const FALSE_ALARM: f64 = 0.001;
/// A participant is examined if a residual exceeds this many sigmas, or θ this many sds.
const SUSPECT: f64 = 3.5;
/// The readings of a participant that are tried for leaving out, and the most that are left out.
const MOST_TRIED: usize = 12;
const MOST_LEFT_OUT: usize = 6;
/// A reading whose removal leaves this much more deviance than the best one's is clearly not the culprit.
const CLEARLY_WORSE: f64 = 6.0;
/// Errors inflate sigma and so hide each other. The population is fitted again without them, at most this often.
const ROUNDS: usize = 4;
/// Until then sigma is at most this many times what the median residual implies.
const MOST_INFLATED_SIGMA: f64 = 1.5;
/// A participant far out widens the population, so θ is in effect Student-t. It takes about this many participants to
/// give it one degree of freedom, since each says little about the spread of `log_daw`.
const PARTICIPANTS_PER_FREEDOM: f64 = 20.0;
/// A peak with this much more deviance than the highest cannot become the main mode.
const NEGLIGIBLE_DEVIANCE: f64 = 40.0;
const MOST_LISTED: usize = 50;

/// A reading that the model cannot explain.
struct Outlier {
    manoeuvre: Manoeuvre,
    /// What the participant's other readings suggest.
    expected: f64,
    /// Others that could as well be the wrong one.
    rivals: Vec<Manoeuvre>,
}

/// What is wrong with one participant.
struct Finding {
    who: usize,
    outliers: Vec<Outlier>,
    /// The readings that are left.
    kept: Vec<Manoeuvre>,
    /// Whether even those put the participant outside the population.
    is_far: bool,
}

/// The population at its mode, and each participant's posterior mean there.
struct Population {
    parameters: Vec<f64>,
    theta: Vec<[f64; 3]>,
    sigma: f64,
}

fn residual(theta: [f64; 3], manoeuvre: &Manoeuvre) -> f64 {
    (manoeuvre.feno / expected_feno(theta, manoeuvre.flow)).ln().abs()
}

impl Population {
    fn new(data: &FenoData) -> Self {
        let priors = &FenoPriors::default();
        let model = Model { data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false };
        let (mut posterior, mut parameters) = (model.posterior(), Vec::new());
        let mode = find_mode(&mut *posterior).centre;
        posterior.moving(SEARCH_RULE).report(mode.as_slice(), &mut parameters);
        let theta =
            posterior.participant_means(&[mode.as_slice()]).into_iter().map(|[a, b, c, _]| [a, b, c]).collect_vec();

        let each =
            data.manoeuvres.iter().zip(&theta).flat_map(|(own, &theta)| own.iter().map(move |m| residual(theta, m)));
        let mut residuals = each.collect_vec();
        let (count, middle) = (residuals.len() as f64, residuals.len() / 2);
        // A participant's curve takes up about two degrees of freedom.
        let share_left = (1.0 - 2.0 * theta.len() as f64 / count).max(0.1);
        let robust = 1.4826 * *residuals.select_nth_unstable_by(middle, f64::total_cmp).1 / share_left.sqrt();
        Self { sigma: parameters[parameters.len() - 1].min(MOST_INFLATED_SIGMA * robust), parameters, theta }
    }

    fn expectation(&self, data: &FenoData, who: usize) -> Option<Expectation> {
        let mut expectation = Expectation::new(data, who, &self.parameters)?;
        expectation.sigma = self.sigma;
        Some(expectation)
    }
}

/// The value that the largest of `count` chi-squared variables exceeds with the chance [`FALSE_ALARM`].
fn bonferroni(freedom: f64, count: usize) -> f64 {
    ChiSquared::new(freedom).expect("positive").inverse_cdf(1.0 - FALSE_ALARM / count as f64)
}

/// The deviance beyond which a reading is wrong, and the squared distance beyond which θ is outside the population.
#[derive(Clone, Copy)]
struct Limits {
    reading: f64,
    distance: f64,
}

/// Leaves out readings one by one, for as long as a likelihood-ratio test says that one is wrong.
fn examine(data: &FenoData, who: usize, population: &Population, limits: Limits) -> Option<Finding> {
    let (expectation, theta) = (population.expectation(data, who)?, population.theta[who]);
    let mut kept = data.manoeuvres[who].clone();
    let fits = |m: &Manoeuvre| residual(theta, m) < SUSPECT * expectation.sigma;
    if kept.iter().all(fits) && expectation.squared_distance(theta) < SUSPECT * SUSPECT {
        return None;
    }
    let (mut best, mut outliers) = (*expectation.peaks(&kept).first()?, Vec::new());
    while kept.len() > 1 && outliers.len() < MOST_LEFT_OUT && best.deviance > limits.reading / 2.0 {
        let by_misfit = (0..kept.len())
            .sorted_by(|&a, &b| residual(best.theta, &kept[b]).total_cmp(&residual(best.theta, &kept[a])));
        let without = |k: usize| Some((k, *expectation.peaks(&[&kept[..k], &kept[k + 1..]].concat()).first()?));
        let tried =
            by_misfit.take(MOST_TRIED).filter_map(without).sorted_by(|a, b| a.1.deviance.total_cmp(&b.1.deviance));
        let tried = tried.collect_vec();
        let Some(&(culprit, peak)) = tried.first().filter(|(_, peak)| best.deviance - peak.deviance > limits.reading)
        else {
            break;
        };
        let rivals = tried[1..].iter().filter(|(_, own)| own.deviance < peak.deviance + CLEARLY_WORSE);
        let rivals = rivals.map(|&(k, _)| kept[k]).collect();
        let manoeuvre = kept.remove(culprit);
        outliers.push(Outlier { manoeuvre, expected: expected_feno(peak.theta, manoeuvre.flow), rivals });
        best = peak;
    }
    let is_far = expectation.squared_distance(best.theta) > limits.distance;
    (is_far || !outliers.is_empty()).then_some(Finding { who, outliers, kept, is_far })
}

/// The findings, and the population that the rest of the data give.
fn find(data: &FenoData, limits: Limits) -> (Vec<Finding>, Population) {
    let (mut population, mut named) = (Population::new(data), 0);
    for round in 1.. {
        let everyone = (0..data.ids.len()).into_par_iter();
        let findings: Vec<_> = everyone.filter_map(|who| examine(data, who, &population, limits)).collect();
        let count = findings.iter().map(|finding| finding.outliers.len()).sum();
        if std::mem::replace(&mut named, count) == count || round == ROUNDS {
            return (findings, population);
        }
        let mut manoeuvres = data.manoeuvres.clone();
        findings.iter().for_each(|finding| manoeuvres[finding.who].clone_from(&finding.kept));
        let Ok(cleaned) = FenoData::new(data.ids.clone(), manoeuvres, data.design.clone()) else {
            return (findings, population);
        };
        population = Population::new(&cleaned);
    }
    unreachable!("the loop returns")
}

impl Finding {
    /// Whether the posterior could account for it in two ways: by two peaks or, for a wrong reading, either by a larger
    /// sigma or by a θ outside the population.
    fn is_ambiguous(&self, data: &FenoData, population: &Population, limits: Limits) -> bool {
        let Some(mut expectation) = population.expectation(data, self.who) else { return true };
        [f64::INFINITY, data.ids.len() as f64 / PARTICIPANTS_PER_FREEDOM].into_iter().any(|freedom| {
            expectation.freedom = freedom;
            let mut peaks = expectation.peaks(&data.manoeuvres[self.who]);
            let least = peaks.first().map_or(0.0, |peak| peak.deviance);
            peaks.retain(|peak| peak.deviance < least + NEGLIGIBLE_DEVIANCE);
            match peaks[..] {
                [only] => !self.outliers.is_empty() && expectation.squared_distance(only.theta) > limits.distance,
                _ => true,
            }
        })
    }

    fn describe(&self, data: &FenoData, places: &Places) -> Vec<String> {
        let (who, id) = (self.who, &data.ids[self.who]);
        let reading = |Outlier { manoeuvre, expected, rivals }: &Outlier| {
            let rivals: String =
                rivals.iter().map(|rival| format!(" (or {} is wrong)", places.of(who, rival))).collect();
            let (place, Manoeuvre { feno, flow, .. }) = (places.of(who, manoeuvre), manoeuvre);
            format!(
                "{place}: `{id}` has {feno} ppb at {flow} mL/s, where the other readings suggest {expected:.1}{rivals}"
            )
        };
        let far =
            self.is_far.then(|| format!("{}: `{id}` is far from all other participants", places.of_participant(who)));
        self.outliers.iter().map(reading).chain(far).collect()
    }
}

/// Returns a warning that names what the model cannot explain, if there is anything. If that could leave
/// a posterior in a minor mode, it also sets [`FenoData::doubt`].
pub fn screen(data: &mut FenoData, places: &Places) -> Option<String> {
    let limits = Limits { reading: bonferroni(1.0, data.manoeuvre_count()), distance: bonferroni(3.0, data.ids.len()) };
    let (findings, population) = find(data, limits);
    let split = findings.par_iter().find_first(|finding| finding.is_ambiguous(data, &population, limits));
    data.doubt = split.map(|finding| {
        let place = finding.outliers.first().map(|outlier| places.of(finding.who, &outlier.manoeuvre));
        let place = place.unwrap_or_else(|| format!("the participant in {}", places.of_participant(finding.who)));
        Problem::new(
            "the posterior may have a heavier mode",
            format!("the model can account for {place} in more than one way"),
        )
        .advising("Correct it or leave it out.")
    });
    let lines = findings.iter().flat_map(|finding| finding.describe(data, places)).collect_vec();
    let more = (lines.len() > MOST_LISTED).then(|| format!("and {} more", lines.len() - MOST_LISTED));
    let listed = lines.iter().take(MOST_LISTED).chain(&more).join("\n  ");
    (!lines.is_empty()).then(|| format!("the model cannot explain these readings, so check them:\n  {listed}"))
}
