//! How each measure of performance is named and written.

use simnuts_store::Frame;

use super::{short, to_precision_of, with_decimals};

const MOST_EXTRAS: usize = 4;
const EXTRA: &str = "the mean of a further number that a method gives";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scale {
    Plain,
    /// Shown in per cent.
    Relative,
    /// The same, and between 0 and 1.
    Share,
}

#[derive(Clone, Copy)]
pub(crate) struct Measure<'a> {
    /// As `summary.parquet` has it.
    pub name: &'a str,
    pub title: &'a str,
    /// Its heading in the terminal, if it is shown there.
    pub heading: Option<&'a str>,
    pub scale: Scale,
    /// What follows "It is".
    pub meaning: &'a str,
}

#[rustfmt::skip]
const USUAL: [(&str, &str, Option<&str>, Scale, &str); 14] = [
    ("bias", "Bias", Some("bias"), Scale::Plain, "the mean of the estimate minus the truth"),
    ("relative_bias", "Relative bias", Some("rel. bias %"), Scale::Relative, "the bias over the truth, where that is not zero"),
    ("coverage", "Coverage", Some("coverage %"), Scale::Share, "the share of intervals that hold the truth"),
    ("ci_length", "Interval length", Some("length"), Scale::Plain, "the mean length of the intervals"),
    ("power", "Power", Some("power %"), Scale::Share, "the share of significant results, where the effect is real"),
    ("type_1_error", "Type I error", Some("type I %"), Scale::Share, "the share of significant results, where the null hypothesis holds"),
    ("convergence", "Convergence", Some("converged %"), Scale::Share, "the share of all fits that converged"),
    ("warnings", "Warnings", Some("warned %"), Scale::Share, "the share of all fits at which a function warned"),
    ("rmse", "RMSE", None, Scale::Plain, "the root of the mean squared error"),
    ("empirical_se", "Empirical SE", None, Scale::Plain, "the sd of the estimate minus the truth"),
    ("model_se", "Model SE", None, Scale::Plain, "the root mean square of the standard errors that a method states"),
    ("bias_eliminated_coverage", "Bias-eliminated coverage", None, Scale::Share, "the share of intervals that hold the mean estimate"),
    ("power_with_failures", "Power with failures", None, Scale::Share, "power, with fits that did not converge counted as misses"),
    ("lost", "Loss", None, Scale::Plain, "the mean number of participants that a first stage lost"),
];

/// The usual measures, and then the first few that are means of extra numbers.
pub(crate) fn measures(summary: &Frame) -> Vec<Measure<'_>> {
    let extras = summary.note("extra_measures").lines().take(MOST_EXTRAS);
    let all = USUAL.into_iter().chain(extras.map(|name| (name, name, Some(name), Scale::Plain, EXTRA)));
    all.map(|(name, title, heading, scale, meaning)| Measure { name, title, heading, scale, meaning }).collect()
}

pub(crate) fn is_share(measure: &str) -> bool {
    USUAL.iter().any(|own| own.0 == measure && own.3 == Scale::Share)
}

impl Measure<'_> {
    pub fn is_extra(&self) -> bool {
        self.meaning == EXTRA
    }

    /// Whether it also counts the fits that did not converge, so that the subsets mean nothing for it.
    pub fn counts_all_fits(&self) -> bool {
        ["convergence", "warnings", "power_with_failures"].contains(&self.name)
    }

    /// What its values are multiplied by to be shown.
    pub fn factor(&self) -> f64 {
        if self.scale == Scale::Plain { 1.0 } else { 100.0 }
    }

    /// The title with its unit.
    pub fn label(&self) -> String {
        format!("{}{}", self.title, if self.scale == Scale::Plain { "" } else { " (%)" })
    }

    /// A value, with any Monte Carlo error in brackets.
    pub fn spell(&self, value: f64, error: f64) -> String {
        let (value, error) = (self.factor() * value, self.factor() * error);
        match error > 0.0 {
            true if self.scale != Scale::Plain => format!("{} ({error:.1})", with_decimals(value, 1)),
            true => format!("{} ({})", to_precision_of(value, error), to_precision_of(error, error)),
            false => short(value, 3),
        }
    }
}
