//! The FeNO model, its methods and its generator, in words.

use simnuts_analysis::Term;

pub(super) const STATEMENT: &str = "\
At a flow V, FeNO = Caw + (Ca − Caw) exp(−Daw / V). Ca is the alveolar concentration, and Caw and Daw are the airway wall's \
concentration and diffusing capacity. The log of a reading is normal around the log of that curve, with sd sigma.
Each participant has their own ca, log_caw and log_daw. Across participants these are correlated and normal, with means that are \
linear in the covariates. log_jaw is log_caw + log_daw, the log of the airway's flux. In simulations from this \
model, only u-hb gives slopes that are unbiased and intervals that cover.";

fn quantity(name: &str) -> Option<&'static str> {
    Some(match name {
        "ca" => "the alveolar concentration",
        "log_caw" => "the log of the airway wall's concentration",
        "log_daw" => "the log of the airway wall's diffusing capacity",
        "log_jaw" => "the log of the airway's flux",
        _ => return None,
    })
}

fn parameter(name: &str) -> Option<String> {
    Some(match name.split_once('.') {
        None => (name == "sigma").then_some("The sd of the log of a reading.")?.into(),
        Some(("sd", own)) => format!("The sd between participants of {}.", quantity(own)?),
        Some(("cor", both)) => {
            let (one, other) = both.split_once('.')?;
            format!("The correlation of {} with {}.", quantity(one)?, quantity(other)?)
        }
        Some(("average", rest)) => {
            let (own, covariate) = rest.split_once('.')?;
            format!(
                "The effect of {covariate} on the actual mean of {}, averaged over the participants.",
                quantity(own)?
            )
        }
        Some((own, "intercept")) => format!("The mean of {} where every covariate is 0.", quantity(own)?),
        Some((own, covariate)) => format!("The effect of {covariate} on {}.", quantity(own)?),
    })
}

fn method(name: &str) -> Option<&'static str> {
    Some(match name {
        "u-hb" => {
            "Unified hierarchical Bayes: the posterior of the whole model, with the population cut off at ca = 0."
        }
        "u-hb-conditional" => "Unified hierarchical Bayes, with ca cut off at 0 given the other two parameters.",
        "u-nlme" => "Unified nonlinear mixed effects, by Lindstrom–Bates maximum likelihood, with no cut at ca = 0.",
        "ts-nlme" => {
            "Two stages: each participant's parameters from a mixed model with no covariates, then least squares."
        }
        "ts-nls" => {
            "Two stages: each participant's curve by nonlinear least squares, then least squares on those that succeed."
        }
        "ts-nls-constrained" => {
            "Two stages: each participant's curve by nonlinear least squares with ca kept positive, then least squares."
        }
        "ts-nls-weighted" => {
            "Two stages: each participant's curve by nonlinear least squares, then least squares weighted by precision."
        }
        "ts-hma" => {
            "Two stages: each participant's parameters by Högman and Meriläinen's algorithm on three flows, then least squares."
        }
        "ts-hb" => {
            "Two stages: each participant's posterior mean from the Bayesian model with no covariates, then least squares."
        }
        "oracle" => "Least squares on each participant's true parameters.",
        _ => return None,
    })
}

fn setting(name: &str) -> Option<&'static str> {
    Some(match name {
        "flows" => "In mL/s, one for each manoeuvre.",
        "flow_noise" => "The sd of the log of a measured flow over its target.",
        "missing" => "The chance that a manoeuvre is lost.",
        "sigma" => "The sd of the log of a reading.",
        "effect" => "The slope of each parameter that the covariates act on.",
        "pattern" => "Which parameters the covariates act on.",
        "intercepts" | "sds" => "Of ca, log_caw and log_daw.",
        "correlations" => "Of ca with log_caw, ca with log_daw, and log_caw with log_daw.",
        "truncation" => "How ca is kept positive.",
        _ => return None,
    })
}

/// The methods serve any generator.
pub(crate) fn explain(subject: &str, term: Term) -> Option<String> {
    const PATTERNS: [&str; 7] =
        ["all three", "ca alone", "log_caw alone", "log_daw alone", "all but ca", "all but log_caw", "all but log_daw"];
    let text = match term {
        Term::Method(name) => method(name)?,
        _ if !["feno", "feno-calibration"].contains(&subject) => return None,
        Term::Generator if subject == "feno" => {
            "Exhaled nitric oxide (FeNO) at several flows, from the two-compartment model."
        }
        Term::Generator => "Exhaled nitric oxide (FeNO), with the population's parameters drawn from their priors.",
        Term::Parameter(name) => return parameter(name),
        Term::Setting(name) => setting(name)?,
        Term::Value("pattern", code) => PATTERNS.get(code.parse::<usize>().ok()?.checked_sub(1)?)?,
        Term::Value(..) => return None,
    };
    Some(text.into())
}
