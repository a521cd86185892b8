//! What a report needs to say what a result is: a study's design, and what its names mean.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use simnuts_store::Frame;

/// A name that a reader may not know.
#[derive(Clone, Copy, Debug)]
pub enum Term<'a> {
    /// The generator itself.
    Generator,
    /// A registered method.
    Method(&'a str),
    /// A parameter.
    Parameter(&'a str),
    /// A setting.
    Setting(&'a str),
    /// A setting, and a value of it that is a code.
    Value(&'a str, &'a str),
}

/// Says what a term means for the generator or the model of this name, if it knows.
pub type Explain = fn(&str, Term) -> Option<String>;

/// One method of a study.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutlinedMethod {
    /// Its label in the results.
    pub name: String,
    /// The registered method or the function. `None` for estimates from another program.
    pub method: Option<String>,
    /// The options that have a value, as `name = value; …`.
    pub options: String,
    /// Its fits over all scenarios that are done.
    pub done: u64,
    /// Those that have been asked for.
    pub asked: u64,
}

/// The part of a study's design that its summary's rows do not show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// The settings that all scenarios share, with their values.
    pub fixed: Vec<(String, String)>,
    /// The methods.
    pub methods: Vec<OutlinedMethod>,
    /// The fewest and the most replicates of a method in a scenario that are done.
    pub done: [u64; 2],
    /// The same of those that have been asked for.
    pub asked: [u64; 2],
    /// The versions of the program that computed the fits.
    pub versions: Vec<String>,
    /// Whether it is of a table of estimates, which has no generator and no seed.
    pub is_imported: bool,
}

impl Outline {
    /// The note in `summary.parquet` that holds it, as JSON.
    pub const NOTE: &str = "design";

    /// Stores it with a summary.
    pub fn store(&self, summary: Frame) -> Frame {
        summary.noting(Self::NOTE, serde_json::to_string(self).expect("plain values have a JSON form"))
    }

    /// That of a summary. It is empty if the summary has none.
    pub fn stored(summary: &Frame) -> Result<Self> {
        let note = summary.notes.get(Self::NOTE);
        note.map_or(Ok(Self::default()), |note| serde_json::from_str(note)).context("its note on the design is damaged")
    }
}
