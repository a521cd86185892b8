//! Prior distributions, and how users write them.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use num_dual::Dual64;
use simnuts_analysis::{Random, options::significant};
use simnuts_store::{bad_input, did_you_mean, require};

use crate::{Number, draw};

/// A distribution of one parameter. On a parameter with a bound it is cut off at that bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prior {
    /// Mean and sd.
    Normal(f64, f64),
    /// Degrees of freedom, location and scale.
    StudentT(f64, f64, f64),
    /// Shape and rate.
    Gamma(f64, f64),
    /// Mean and sd of the logarithm.
    LogNormal(f64, f64),
    /// For an sd: the shape and rate of a gamma distribution on 1 / sd².
    PrecisionGamma(f64, f64),
}

impl Prior {
    /// The log-density, up to a constant.
    pub fn log_density<D: Number>(self, x: D) -> D {
        match self {
            Self::Normal(mean, sd) => ((x - mean) / sd).powi(2) * -0.5,
            Self::StudentT(df, location, scale) => {
                (((x - location) / scale).powi(2) / df).ln_1p() * (-(df + 1.0) / 2.0)
            }
            Self::Gamma(shape, rate) => x.ln() * (shape - 1.0) - x * rate,
            Self::LogNormal(mean, sd) => Self::Normal(mean, sd).log_density(x.ln()) - x.ln(),
            Self::PrecisionGamma(shape, rate) => x.ln() * (-2.0 * shape - 1.0) - (x * x).recip() * rate,
        }
    }

    /// The log-density and its derivative.
    pub fn with_slope(self, x: f64) -> (f64, f64) {
        let result = self.log_density(Dual64::from_re(x).derivative());
        (result.re, result.eps)
    }

    /// Whether it allows positive values only.
    pub fn is_positive(self) -> bool {
        !matches!(self, Self::Normal(..) | Self::StudentT(..))
    }

    /// Refuses a prior that would silently restrict a coefficient's sign.
    pub fn unbounded(self) -> Result<Self> {
        require!(!self.is_positive(), "this parameter can be negative, so give it a normal, student_t or cauchy prior");
        Ok(self)
    }

    /// A draw.
    pub fn draw(self, rng: &mut Random) -> f64 {
        match self {
            Self::Normal(mean, sd) => mean + sd * draw::normal(rng),
            Self::StudentT(df, location, scale) => location + scale * draw::student_t(df, rng),
            Self::Gamma(shape, rate) => draw::gamma(shape, rng) / rate,
            Self::LogNormal(mean, sd) => libm::exp(mean + sd * draw::normal(rng)),
            Self::PrecisionGamma(shape, rate) => (rate / draw::gamma(shape, rng)).sqrt(),
        }
    }

    /// A draw given that it exceeds `bound`.
    pub fn draw_above(self, bound: f64, rng: &mut Random) -> f64 {
        first_accepted(|| Some(self.draw(rng)).filter(|&x| x > bound))
    }
}

/// Rejection sampling. It panics, which a study records, if the prior all but excludes what is asked.
pub(crate) fn first_accepted<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    (0..1_000_000).find_map(|_| attempt()).expect("the prior puts almost no mass on valid values")
}

/// Splits `name(a, b)` into its name and numbers.
pub(crate) fn parse_call(text: &str) -> Result<(String, Vec<f64>)> {
    let Some((name, arguments)) = text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) else {
        bad_input!("write a distribution such as normal(0, 2.5)");
    };
    let number = |text: &str| match text.trim().replace('−', "-").parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => bad_input!("`{}` is not a number", text.trim()),
    };
    Ok((name.trim().to_lowercase(), arguments.split(',').map(number).collect::<Result<_>>()?))
}

impl FromStr for Prior {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORMS: [(&str, &str); 7] = [
            ("normal", "mean, sd"),
            ("student_t", "df, location, scale"),
            ("cauchy", "location, scale"),
            ("exponential", "rate"),
            ("gamma", "shape, rate"),
            ("lognormal", "mean of the log, sd of the log"),
            ("precision_gamma", "shape, rate"),
        ];
        let (name, numbers) = parse_call(text)?;
        Ok(match (&*name, &numbers[..]) {
            ("normal", &[mean, sd]) if sd > 0.0 => Self::Normal(mean, sd),
            ("student_t", &[df, location, scale]) if df > 0.0 && scale > 0.0 => Self::StudentT(df, location, scale),
            ("cauchy", &[location, scale]) if scale > 0.0 => Self::StudentT(1.0, location, scale),
            ("exponential", &[rate]) if rate > 0.0 => Self::Gamma(1.0, rate),
            ("gamma", &[shape, rate]) if shape > 0.0 && rate > 0.0 => Self::Gamma(shape, rate),
            ("lognormal", &[mean, sd]) if sd > 0.0 => Self::LogNormal(mean, sd),
            ("precision_gamma", &[shape, rate]) if shape > 0.0 && rate > 0.0 => Self::PrecisionGamma(shape, rate),
            _ => match FORMS.iter().find(|form| form.0 == name) {
                Some((_, form)) => bad_input!("write {name}({form}), with any sd, scale, df, shape or rate above 0"),
                None => bad_input!("unknown distribution `{name}`; {}", did_you_mean(&name, FORMS.map(|form| form.0))),
            },
        })
    }
}

impl fmt::Display for Prior {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let short = |x: f64| significant(x, 4);
        match *self {
            Self::Normal(a, b) => write!(f, "normal({}, {})", short(a), short(b)),
            Self::StudentT(1.0, b, c) => write!(f, "cauchy({}, {})", short(b), short(c)),
            Self::Gamma(1.0, rate) => write!(f, "exponential({})", short(rate)),
            Self::StudentT(a, b, c) => write!(f, "student_t({}, {}, {})", short(a), short(b), short(c)),
            Self::Gamma(a, b) => write!(f, "gamma({}, {})", short(a), short(b)),
            Self::LogNormal(a, b) => write!(f, "lognormal({}, {})", short(a), short(b)),
            Self::PrecisionGamma(a, b) => write!(f, "precision_gamma({}, {})", short(a), short(b)),
        }
    }
}

/// A model's priors, which users change with `CLASS=DISTRIBUTION` or with the name of a preset.
pub trait Priors: Default {
    /// The classes that can be set.
    const CLASSES: &[&str];

    /// Whether any other name is taken for one coefficient's.
    const NAMES_COEFFICIENTS: bool = false;

    /// The priors that a name such as `paper` stands for.
    fn preset(name: &str) -> Option<Self> {
        (name == "default").then(Self::default)
    }

    /// Sets one of [`Priors::CLASSES`].
    fn set(&mut self, class: &str, distribution: &str) -> Result<()>;

    /// The defaults or a preset, with each assignment applied in turn.
    fn parse(specifications: &[String]) -> Result<Self> {
        let (assignments, presets): (Vec<_>, Vec<_>) = specifications.iter().partition(|text| text.contains('='));
        require!(presets.len() <= 1, "give at most one set of priors by name");
        let name = presets.first().map_or("default", |name| name.trim());
        let Some(mut priors) = Self::preset(&name.to_lowercase()) else {
            let names = ["default", "paper"].into_iter().filter(|name| Self::preset(name).is_some());
            bad_input!("unknown prior `{name}`; write CLASS=DISTRIBUTION, or a name: {}", did_you_mean(name, names));
        };
        for (class, distribution) in assignments.iter().filter_map(|text| text.rsplit_once('=')) {
            let class = class.trim().to_lowercase();
            require!(
                Self::NAMES_COEFFICIENTS || Self::CLASSES.contains(&&*class),
                "unknown class of prior `{class}`; {}",
                did_you_mean(&class, Self::CLASSES)
            );
            priors.set(&class, distribution).with_context(|| format!("the prior `{class}={distribution}`"))?;
        }
        Ok(priors)
    }
}

/// Priors in a config: one text or a list of them.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
#[serde(from = "OneOrMany")]
pub struct PriorTexts(pub Vec<String>);

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "a prior in quotes, or a list of them")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for PriorTexts {
    fn from(given: OneOrMany) -> Self {
        let texts = match given {
            OneOrMany::One(text) => vec![text],
            OneOrMany::Many(texts) => texts,
        };
        // Spelling does not make a study a different one.
        let tidy = texts.iter().map(|text| text.to_lowercase().replace(char::is_whitespace, ""));
        Self(tidy.filter(|text| text != "default").collect())
    }
}
