//! Regression and simulated trials, in words.

use itertools::Itertools;
use simnuts_analysis::Term;
use simnuts_models::regression::{Family, Regression};
use simnuts_store::counted;

/// How the outcome depends on the linear predictor.
fn distribution(family: Family) -> &'static str {
    match family {
        Family::Gaussian => "is normal, with the linear predictor as its mean and sigma as its sd",
        Family::Student => {
            "has a Student-t distribution around the linear predictor, with scale sigma and nu degrees of freedom"
        }
        Family::Logistic => "has two levels, and the linear predictor is the log odds of the second",
        Family::Ordinal => {
            "has ordered levels, and the log odds of each level or a lower one are its threshold minus the linear predictor"
        }
        Family::Binomial => "counts successes in so many trials, and the linear predictor is the log odds of a success",
        Family::Poisson => "is a Poisson count, and the linear predictor is the log of its mean",
        Family::NegativeBinomial => {
            "is a negative binomial count: the linear predictor is the log of its mean μ, and its variance is μ + μ² / shape"
        }
        Family::Cox => {
            "is a time that may be censored, and its hazard is a baseline times the exponential of the linear predictor"
        }
    }
}

/// A regression with this `formula`.
pub(super) fn statement(model: &Regression, formula: &str) -> String {
    let outcome =
        if model.family == Family::Cox { "The outcome".into() } else { format!("The outcome, {},", model.name) };
    let mut sentences = vec![format!("The model is {formula}. {outcome} {}.", distribution(model.family))];
    sentences.extend(model.family.ratio().map(|ratio| format!("The exponential of a coefficient is its {ratio}.")));
    if model.family == Family::Cox {
        sentences.push(format!(
            "The baseline hazard has {}, and is constant within each.",
            counted(model.knots.len(), "interval")
        ));
    }
    sentences.extend(
        model
            .smooths
            .iter()
            .map(|own| format!("{} is a penalised spline, whose sd sets how much it may bend.", own.name)),
    );
    sentences.extend(model.groups.iter().map(|term| {
        let how = if term.columns.len() > 1 {
            "These are normal around zero, and correlated"
        } else {
            "It is normal around zero"
        };
        format!(
            "Each of the {} groups of {} has its own {}. {how}.",
            term.levels.len(),
            term.name,
            term.columns
                .iter()
                .map(|own| if own == "intercept" { own.clone() } else { format!("slope of {own}") })
                .join(" and ")
        )
    }));
    sentences.join(" ")
}

fn of_a_trial(setting: &str) -> Option<&'static str> {
    Some(match setting {
        "participants" => "Over both arms.",
        "allocation" => "The share that is treated.",
        "effect" => "A difference in means, or the log of a ratio of odds, rates or hazards.",
        "stratum_effect" => "From the first stratum to the last.",
        "dropout" => "The chance of having no outcome, or of a series ending early.",
        "sd" => "The outcome's scale within an arm and a stratum.",
        "nu" => "The degrees of freedom of a Student-t outcome.",
        "control_risk" => "For a binary outcome, at the average baseline, stratum and cluster.",
        "actual_control_risk" => "The risk over the whole control arm.",
        "category_shares" => "For an ordinal outcome, in the control arm.",
        "control_rate" => "For a count, the mean in the control arm.",
        "shape" => "For a negative binomial outcome.",
        "trials" => "For a binomial outcome.",
        "clusters" => "How many are randomised. With 0, participants are.",
        "icc" => "The correlation of two outcomes in a control cluster.",
        "rho" => "The correlation of successive errors.",
        _ => return None,
    })
}

/// The methods serve any generator, and the rest is for those of trials and regressions.
pub(crate) fn explain(subject: &str, term: Term) -> Option<String> {
    let text = match (subject, term) {
        (_, Term::Method("regression")) => "A Bayesian regression.",
        (_, Term::Method("ml")) => {
            "The regression by least squares, REML or maximum likelihood (partial, for a hazard), with no priors."
        }
        // A fit's statement has said that already.
        ("regression", Term::Method(name)) if Family::ALL.map(Family::name).contains(&name) => {
            "The posterior of that model."
        }
        ("trial", Term::Method(name)) => {
            let family = Family::ALL.into_iter().find(|own| own.name() == name)?;
            return Some(format!("A Bayesian regression in which the outcome {}.", distribution(family)));
        }
        ("trial", Term::Generator) => "A randomised trial of two arms, with a baseline measurement.",
        ("regression", Term::Generator) => "Data from a regression with known parameters.",
        ("regression-calibration", Term::Generator) => {
            "Data from a regression whose parameters are drawn from its priors."
        }
        ("trial", Term::Parameter("treatment")) => "The effect of the treatment, on the scale of the linear predictor.",
        ("trial" | "trial-curves", Term::Setting(name)) => of_a_trial(name)?,
        _ => return None,
    };
    Some(text.into())
}
