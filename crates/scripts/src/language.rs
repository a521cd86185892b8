//! All that differs between R and Python on this side of the pipes.

use std::{ffi::OsString, fmt};

use rand::{Rng, RngExt};
use simnuts_analysis::{Random, options::Settings};
use simnuts_store::programs;

use crate::value::{Value, Vector};

/// `.Random.seed` begins with R's default kinds (Mersenne-Twister, inversion and rejection), and the place in the state.
const R_SEED_HEAD: [i32; 2] = [10403, MERSENNE_WORDS as i32];
const MERSENNE_WORDS: usize = 624;
/// 128 bits each for `rng`, NumPy's global generator, `random`, and the generators that a function keeps itself.
const PYTHON_SEED_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Language {
    R,
    Python,
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl Language {
    /// A file's language, and whether it is a bundle: the functions of a session, as the packages save them.
    pub fn of(file: &str) -> Option<(Self, bool)> {
        match &*file.rsplit_once('.')?.1.to_lowercase() {
            "r" => Some((Self::R, false)),
            "rds" => Some((Self::R, true)),
            "py" => Some((Self::Python, false)),
            "pickle" => Some((Self::Python, true)),
            _ => None,
        }
    }

    /// The environment variable that names its program.
    pub fn variable(self) -> &'static str {
        match self {
            Self::R => programs::RSCRIPT_VARIABLE,
            Self::Python => programs::PYTHON_VARIABLE,
        }
    }

    pub fn program(self) -> OsString {
        match self {
            Self::R => programs::rscript(),
            Self::Python => programs::python(),
        }
    }

    /// The worker's files, of which the first is run.
    pub fn worker(self) -> &'static [(&'static str, &'static str)] {
        macro_rules! files {
            ($($name:literal)*) => { &[$(($name, include_str!(concat!("../workers/", $name)))),*] };
        }
        match self {
            Self::R => files!("start.R" "worker.R" "answers.R" "digest.R" "reach.R"),
            Self::Python => files!("simnuts_worker.py" "simnuts_answers.py" "simnuts_reach.py" "simnuts_wire.py"),
        }
    }

    /// The name of a data set that is saved as the language's own object.
    pub fn data_file(self) -> &'static str {
        match self {
            Self::R => "data.rds",
            Self::Python => "data.pickle",
        }
    }

    /// The whole state of the language's random numbers. With the 32 bits of `set.seed`, a large study repeats itself.
    pub fn seed(self, mut rng: Random) -> Value {
        match self {
            Self::R => {
                let mut state = vec![0; R_SEED_HEAD.len() + MERSENNE_WORDS];
                state[..R_SEED_HEAD.len()].copy_from_slice(&R_SEED_HEAD);
                rng.fill(&mut state[R_SEED_HEAD.len()..]);
                Vector::Integer(state).into()
            }
            Self::Python => {
                let mut key = vec![0; PYTHON_SEED_BYTES];
                rng.fill_bytes(&mut key);
                Vector::Raw(key).into()
            }
        }
    }

    /// A function's arguments. Python tells whole numbers from others, and one number from a list of one.
    pub fn arguments(self, arguments: Settings) -> Value {
        let json = serde_json::Value::Object(arguments);
        match self {
            Self::R => (&json).into(),
            Self::Python => json.to_string().as_str().into(),
        }
    }

    /// What a generator must return.
    pub fn generated(self) -> &'static str {
        match self {
            Self::R => "list(data = ..., truth = c(NAME = value))",
            Self::Python => "a pair such as (data, {\"NAME\": value})",
        }
    }
}
