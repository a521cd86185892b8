//! Ways to analyse any table.

use anyhow::Result;
use simnuts_store::Table;

use crate::{Context, Figure, Fit};

/// A way to analyse tables, with its options chosen. It serves a user's file, and any generator as a method.
pub trait Model: Send + Sync + 'static {
    /// The columns that it will look for, which help to find a file's header and sheet.
    fn columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// Takes its data from `table`, or refuses them.
    fn read(&self, table: &Table) -> Result<Reading<'_>>;
}

/// What a model made of a table.
#[derive(Default)]
pub struct Reading<'a> {
    /// How it was read.
    pub remarks: Vec<String>,
    /// Something about the data that the user must look at.
    pub warning: Option<String>,
    /// Figures that set its methods side by side.
    pub figures: Vec<Figure>,
    /// The fits to make. In a study there must be one.
    pub methods: Vec<Bound<'a>>,
}

type Fitter<'a> = Box<dyn Fn(&Context) -> Result<Fit> + 'a>;

/// A method with its data.
pub struct Bound<'a> {
    pub(crate) name: String,
    pub(crate) parameters: Vec<String>,
    pub(crate) fit: Fitter<'a>,
}

impl<'a> Bound<'a> {
    /// `fit` gives an estimate for each of `parameters`.
    pub fn new(name: &str, parameters: Vec<String>, fit: impl Fn(&Context) -> Result<Fit> + 'a) -> Self {
        Self { name: name.into(), parameters, fit: Box::new(fit) }
    }
}
