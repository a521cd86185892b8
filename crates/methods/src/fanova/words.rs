//! The functional ANOVA, in words.

use simnuts_analysis::Term;
use simnuts_models::fanova::{Columns, MEAN_EFFECT};

pub(super) fn statement(Columns { response, time, group, covariates, .. }: &Columns) -> String {
    let covariates = if covariates.is_empty() {
        String::new()
    } else {
        format!(" a linear effect of {},", covariates.join(" and "))
    };
    format!(
        "{response} is the sum of a baseline curve in {time}, an effect curve for the second group of {group},{covariates} an intercept \
         for each patient, and an error. Both curves are second-order random walks, whose sds say how far they stray from a straight \
         line. The intercepts are normal with sd.id. The errors are normal with sd.ar1, and successive ones have the correlation rho. \
         {MEAN_EFFECT} is the mean of the effect curve over the chosen times."
    )
}

/// The method serves any generator.
pub(crate) fn explain(subject: &str, term: Term) -> Option<String> {
    let text = match (subject, term) {
        (_, Term::Method("fanova")) => {
            "A Bayesian functional ANOVA, with a smooth curve for the baseline and one for the effect."
        }
        ("trial-curves", Term::Generator) => {
            "A randomised trial of two arms, with a series of readings for each patient."
        }
        ("fanova-calibration", Term::Generator) => {
            "Series of readings, with the model's parameters drawn from their priors."
        }
        ("trial-curves" | "fanova-calibration", Term::Parameter(MEAN_EFFECT)) => {
            "The mean of the effect curve over the window."
        }
        _ => return None,
    };
    Some(text.into())
}
