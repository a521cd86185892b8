//! What `solve` has found, as tables and in words.

use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::options::{Settings, describe, set_path, significant};
use simnuts_store::{Column, Frame, counted};

use super::{
    Goal, Target,
    line::Link,
    search::{Answer, Search},
};
use crate::{Measure, Study, Test, tables::scenarios};

/// A paragraph mentions the fits that did not converge if they are more than this share.
const FEW_FAILURES: f64 = 0.005;

/// One method in one scenario.
pub(super) struct Solved<'a> {
    pub scenario: usize,
    /// As the config gives them.
    pub settings: Settings,
    pub method: usize,
    pub parameter: &'a str,
    pub sign: f64,
    pub search: Search,
    pub answer: Answer,
    pub remarks: Vec<String>,
    /// The share of the last round's fits that converged.
    pub convergence: f64,
}

/// Each setting that is no table, by its path.
pub(super) fn paths(settings: &Settings) -> Vec<(String, &Value)> {
    let within = settings.iter().flat_map(|(name, value)| match value.as_object() {
        Some(table) => paths(table).into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)).collect(),
        None => vec![(name.clone(), value)],
    });
    within.collect()
}

fn listed(settings: &Settings) -> String {
    settings.iter().map(|(name, value)| format!("{name} = {}", describe(value))).join("; ")
}

impl Solved<'_> {
    /// The low end, the value, the high end, and the measure with its error.
    fn numbers(&self) -> [f64; 5] {
        let Answer::Found { values, achieved, .. } = self.answer else { return [f64::NAN; 5] };
        let [one, value, other] = values.map(|own| own * self.sign);
        [one.min(other), value, one.max(other), achieved[0], achieved[1]]
    }

    fn status(&self) -> &'static str {
        match self.answer {
            Answer::Found { is_precise: true, .. } => "ok",
            Answer::Found { .. } => "imprecise",
            Answer::OutOfReach => "out_of_reach",
        }
    }

    fn paragraph(&self, study: &Study, goal: &Goal) -> String {
        let (config, method, Target(measure, target)) = (&study.config, &study.methods[self.method].entry, goal.target);
        let (setting, parameter, what) =
            (&goal.setting, self.parameter, measure.name().replace("ci_", "interval_").replace('_', " "));
        let spelt = |value: f64, digits| {
            if goal.target.link() == Link::Probit {
                format!("{}%", significant(100.0 * value, digits))
            } else {
                significant(value, digits).to_string()
            }
        };
        let [low, value, high, achieved, error] = self.numbers();
        if value.is_nan() {
            let tried =
                self.search.points.iter().map(|own| own.value * self.sign).minmax().into_option().unwrap_or_default();
            let measured =
                self.search.points.iter().filter_map(|own| Some((own.value * self.sign, own.found?))).collect_vec();
            let end = |(value, found): &(f64, crate::measures::Value)| {
                format!("{} at {value} ({})", spelt(found.value, 2), counted(found.n, "replicate"))
            };
            let finding = match (measured.first(), measured.last(), self.remarks.first()) {
                (Some(_), _, Some(remark)) => remark.clone(),
                (Some(first), Some(last), _) => format!(
                    "It is {} and {}. If the generator takes other values, --range widens the search.",
                    end(first),
                    end(last)
                ),
                _ => format!("No fit by `{}` gave that measure; `simnuts status` says why any failed.", method.name),
            };
            return format!(
                "The {what} for {parameter} does not cross {} for {setting} from {} to {}. {finding}",
                spelt(target, 4),
                tried.0,
                tried.1
            );
        }
        let (level, margin) = (significant(100.0 * config.level, 6), config.margin);
        let test = match config.test {
            _ if !matches!(measure, Measure::Power | Measure::PowerWithFailures | Measure::Type1Error) => {
                format!("with {level}% intervals")
            }
            Test::TwoSided if margin == 0.0 => {
                format!("and a result counted as significant at the two-sided {}% level", significant(100.0 - level, 6))
            }
            Test::TwoSided => {
                format!("and a result counted as significant if its {level}% interval lay wholly beyond ±{margin}")
            }
            Test::Greater => {
                format!("and a result counted as significant if its {level}% interval lay wholly above {margin}")
            }
            Test::Less => {
                format!("and a result counted as significant if its {level}% interval lay wholly below {margin}")
            }
            Test::Equivalence => {
                format!("and a result counted as equivalent if its {level}% interval lay wholly within ±{margin}")
            }
        };
        let mut settings = self.settings.clone();
        set_path(&mut settings, setting, None);
        let assumed = if settings.is_empty() {
            "its defaults".into()
        } else {
            format!("these settings, and its defaults for any others: {}", listed(&settings))
        };
        // A preset's own switch says nothing.
        let options: Settings = method
            .options
            .clone()
            .into_iter()
            .filter(|own| !own.0.starts_with(method.method.as_deref().unwrap_or("")) || own.1 != true)
            .collect();
        let options = if options.is_empty() { String::new() } else { format!(" ({})", listed(&options)) };
        let mut sentences = vec![
            format!(
                "With {setting} = {value}, the {what} for {parameter} is {} (Monte Carlo standard error {}), against a target of {}.",
                spelt(achieved, 3),
                spelt(error, 1),
                spelt(target, 4)
            ),
            format!("Data were simulated by the generator `{}`, with {assumed}.", config.generator),
        ];
        sentences.extend(self.remarks.clone());
        sentences.push(format!("Each data set was analysed by the method `{}`{options}, {test}.", method.name));
        if self.convergence < 1.0 - FEW_FAILURES
            && !matches!(measure, Measure::PowerWithFailures | Measure::Convergence)
        {
            sentences.push(format!(
                "The {}% of fits that failed or did not converge were left out.",
                significant(100.0 * (1.0 - self.convergence), 2)
            ));
        }
        sentences.push(format!(
            "The value was found from {} simulated data sets (simnuts {}, seed {}), and its 95% Monte Carlo interval is {low} to {high}.",
            self.search.fits(),
            env!("CARGO_PKG_VERSION"),
            config.seed
        ));
        sentences.join(" ")
    }
}

/// `solution`, and the `curve` of what was measured.
pub(super) fn tables(study: &Study, goal: &Goal, solved: &[Solved]) -> [(&'static str, Frame); 2] {
    let number = |k: usize| Column::floats(solved.iter().map(|own| own.numbers()[k]));
    let own = Frame::default()
        .with("method", Column::texts(solved.iter().map(|own| &study.methods[own.method].entry.name)))
        .with("parameter", Column::texts(solved.iter().map(|own| own.parameter)))
        .with("measure", Column::texts(solved.iter().map(|_| goal.target.0.name())))
        .with("target", Column::floats(solved.iter().map(|_| goal.target.1)))
        .with("setting", Column::texts(solved.iter().map(|_| &goal.setting)))
        .with("value", number(1))
        .with("low", number(0))
        .with("high", number(2))
        .with("achieved", number(3))
        .with("mcse", number(4))
        .with("fits", Column::counts(solved.iter().map(|own| own.search.fits() as usize)))
        .with("status", Column::texts(solved.iter().map(Solved::status)))
        .with("paragraph", Column::texts(solved.iter().map(|own| own.paragraph(study, goal))));
    let axes = scenarios(&study.config.axes(), &solved.iter().map(|own| &own.settings).collect_vec());
    let apart = |(name, column): (String, Column)| {
        (if own.columns.contains_key(&name) { format!("setting_{name}") } else { name }, column)
    };
    let axes = Frame { columns: axes.columns.into_iter().map(apart).collect(), ..Frame::default() };
    let solution = axes.with("scenario", Column::counts(solved.iter().map(|own| own.scenario + 1))).beside(own);

    let points = solved
        .iter()
        .flat_map(|own| own.search.points.iter().filter_map(move |point| Some((own, point.value, point.found?))));
    let curve = Frame::default()
        .with("scenario", Column::counts(points.clone().map(|own| own.0.scenario + 1)))
        .with("method", Column::texts(points.clone().map(|own| &study.methods[own.0.method].entry.name)))
        .with("value", Column::floats(points.clone().map(|own| own.0.sign * own.1)))
        .with("achieved", Column::floats(points.clone().map(|own| own.2.value)))
        .with("mcse", Column::floats(points.clone().map(|own| own.2.mcse)))
        .with("smoothed", Column::floats(points.clone().map(|own| own.0.search.smoothed(own.1))))
        .with("n", Column::counts(points.map(|own| own.2.n as usize)));
    [("curve", curve), ("solution", solution)]
}
