//! Ways to analyse any table.

use anyhow::Result;
use simnuts_store::{Frame, Table, require};

use crate::{Context, Figure, Fit, Matcher};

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

/// A model as a method of a study. It estimates those of the generator's parameters that it has by name.
pub struct OnTables {
    /// The model.
    pub model: Box<dyn Model>,
    /// The generator's parameters.
    pub matcher: Matcher,
}

impl OnTables {
    fn bind(&self, data: Frame) -> Result<Bound<'_>> {
        let mut methods = self.model.read(&Table::from_frame("the simulated data", data))?.methods;
        require!(
            methods.len() == 1,
            "in a study a model makes one fit; list each of its methods under a name of its own"
        );
        Ok(methods.remove(0))
    }

    /// The names that it would give its estimates.
    pub fn names(&self, data: Frame) -> Result<Vec<String>> {
        Ok(self.bind(data)?.parameters)
    }

    /// Analyses a simulated data set.
    pub fn fit(&self, data: Frame, context: &Context) -> Result<Fit> {
        let Bound { parameters, fit, .. } = self.bind(data)?;
        self.matcher.arrange(&parameters, fit(context)?)
    }
}
