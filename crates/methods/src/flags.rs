//! The options that the built-in models share.

use simnuts_analysis::{Flag, Shape};
use simnuts_sampler::Sampler;

pub(crate) fn sampler() -> Flag {
    let exact = Sampler::ALL.into_iter().filter(|own| own.is_exact());
    Flag::new("sampler", Shape::Text, "SAMPLER", "The sampler").or("auto").among(exact.map(Sampler::name))
}

pub(crate) fn ess() -> Flag {
    Flag::new("ess", Shape::Count, "N", "The bulk and tail ESS to reach; never below 400").or("2000")
}

pub(crate) fn exact_labels() -> Flag {
    let help = "Columns in which labels that differ only in case or spacing are different levels";
    Flag::new("exact_labels", Shape::Names, "A,B", help)
}

pub(crate) fn shared() -> [Flag; 4] {
    [
        Flag::new(
            "prior",
            Shape::Repeated,
            "PRIOR",
            "A prior, as CLASS=DISTRIBUTION such as \"coefficients=normal(0, 25)\"; the classes are listed below",
        ),
        Flag::new(
            "reference",
            Shape::Repeated,
            "COLUMN=LEVEL",
            "A category's reference level [default: a stored factor's first, or else the first in sorted order]",
        ),
        exact_labels(),
        ess(),
    ]
}
