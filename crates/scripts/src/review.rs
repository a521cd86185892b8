//! Signs that a method's table does not say what its author meant.

use itertools::Itertools;
use simnuts_analysis::{Context, Estimate, Fit};

/// The standard errors on each side of a 95% interval, from Wald's to Student's with 20 degrees of freedom.
const USUAL_MULTIPLIERS: std::ops::Range<f64> = 1.95..2.09;
/// A multiplier that is off by this share moves coverage by about half a point.
const NOTICEABLE: f64 = 0.02;

/// The standard errors on each side of an interval, if it is symmetric.
fn multiplier(own: &Estimate) -> Option<f64> {
    let [below, above] = [own.estimate - own.conf_low, own.conf_high - own.estimate].map(|side| side / own.std_error);
    ((below - above).abs() < 1e-6).then_some(above)
}

/// Whether its p-value is from a t test with few degrees of freedom, while its interval is Wald's.
fn lacks_its_degrees_of_freedom(own: &Estimate, context: &Context) -> bool {
    let is_wald = multiplier(own).is_some_and(|found| (found - context.z()).abs() < 1e-6);
    let implied = || Context { level: 1.0 - own.p_value, ..*context }.z();
    is_wald
        && own.p_value > 1e-12
        && own.p_value <= 1.0
        && implied() < (1.0 - NOTICEABLE) * (own.estimate / own.std_error).abs()
}

/// Whether it has the 95% interval that most functions give by default, and the study has another level.
fn ignores_the_level(own: &Estimate, context: &Context) -> bool {
    let suits_level = |found: f64| (1.0 - NOTICEABLE..1.0 + 5.0 * NOTICEABLE).contains(&(found / context.z()));
    multiplier(own).is_some_and(|found| USUAL_MULTIPLIERS.contains(&found) && !suits_level(found))
}

pub(crate) fn warnings(fit: &Fit, context: &Context) -> Vec<String> {
    let any = |sign: fn(&Estimate, &Context) -> bool| fit.estimates.iter().any(|own| sign(own, context));
    let mut warnings = Vec::new();
    if !any(|own, _| own.conf_low <= own.conf_high) && !fit.extras.is_empty() {
        let columns = fit.extras.iter().map(|extra| &extra.0).join("`, `");
        warnings
            .push(format!("gives no interval, and `{columns}` is kept as an extra number; is `std_error` misspelt?"));
    }
    if any(lacks_its_degrees_of_freedom) {
        warnings
            .push("has a Wald interval that is shorter than its p-value implies; return the model, or add `df`".into());
    }
    if any(ignores_the_level) {
        warnings.push(format!(
            "seems to give 95% intervals, but the level is {}; give it the argument `level`",
            context.level
        ));
    }
    warnings
}
