//! Ways to analyse any table.

use std::hash::Hash;

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{Frame, Source, Table, Values, bad_input, counted, read_json, require};
use xxhash_rust::xxh3::Xxh3;

use crate::{Context, Figure, Fit, Matcher, MethodResult, options::Settings};

/// A way to analyse tables, with its options chosen. It serves a user's file, and any generator as a method.
pub trait Model: Send + Sync + 'static {
    /// The columns that it will look for, which help to find a file's header and sheet.
    fn columns(&self) -> Vec<String> {
        Vec::new()
    }

    /// Takes its data from `table`, or refuses them.
    fn read<'a>(&'a self, table: &'a Table) -> Result<Reading<'a>>;

    /// Whether it also takes data that are not a table. It then gets a function's data as they are.
    fn takes_values(&self) -> bool {
        false
    }

    /// The same for such data, which messages call `name`.
    fn read_values(&self, name: &str, _values: &Values) -> Result<Reading<'_>> {
        bad_input!("{name}: this model takes a table")
    }

    /// Files to keep with a fit, because it depends on them: each with its name there and its contents.
    fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        Vec::new()
    }
}

/// A model in a file of the user's, which a study names as a method.
pub trait Program: Send + Sync {
    /// A hash of its code.
    fn hash(&self) -> u64;

    /// Whether it has a use for a setting of this name.
    fn takes(&self, setting: &str) -> bool;

    /// The model in a scenario with these `settings`. It need only estimate what `matcher` has a true value for.
    fn model(&self, settings: &Settings, matcher: &Matcher) -> Box<dyn Model>;
}

/// One data set.
pub enum Data {
    /// Rows and columns.
    Table(Table),
    /// Values by name, with what messages call them.
    Values(String, Values),
}

impl Data {
    /// Reads a file as `model` can take it.
    pub fn read(source: &Source, model: &dyn Model) -> Result<Self> {
        let path = &source.path;
        if !model.takes_values() || !path.extension().is_some_and(|own| own.eq_ignore_ascii_case("json")) {
            return Table::read(source, &model.columns().iter().map(String::as_str).collect_vec()).map(Self::Table);
        }
        match read_json(path)? {
            Value::Object(values) => Ok(Self::Values(path.display().to_string(), values)),
            _ => bad_input!("{}: it must hold one object, with a member for each variable", path.display()),
        }
    }

    /// A generator's table.
    pub fn simulated(table: Frame) -> Self {
        Self::Table(Table::from_frame(Self::SIMULATED, table))
    }

    /// What messages call a generator's data.
    pub const SIMULATED: &str = "the simulated data";

    /// What messages call it.
    pub fn name(&self) -> &str {
        match self {
            Self::Table(table) => table.file(),
            Self::Values(name, _) => name,
        }
    }

    /// A hash of its contents, and its size in words.
    pub fn fingerprint(&self) -> (u64, String) {
        match self {
            Self::Table(table) => (table.fingerprint(), counted(table.rows(), "row")),
            Self::Values(_, values) => {
                let mut hasher = Xxh3::new();
                values.hash(&mut hasher);
                (hasher.digest(), counted(values.len(), "variable"))
            }
        }
    }

    /// What `model` makes of it.
    pub fn read_by<'a>(&'a self, model: &'a dyn Model) -> Result<Reading<'a>> {
        match self {
            Self::Table(table) => model.read(table),
            Self::Values(name, values) => model.read_values(name, values),
        }
    }
}

/// What a model made of a table.
#[derive(Default)]
pub struct Reading<'a> {
    /// The model in words, with a line for each paragraph.
    pub statement: String,
    /// How it was read.
    pub remarks: Vec<String>,
    /// Something about the data that the user must look at.
    pub warning: Option<String>,
    /// Figures that set its methods side by side.
    pub figures: Vec<Figure>,
    /// The fits to make. In a study there must be one.
    pub methods: Vec<Bound<'a>>,
    /// Parameters to show before the others, in order.
    pub foremost: Vec<String>,
    /// Writes a config that simulates data like these, given the first method's result.
    pub pilot: Option<Pilot<'a>>,
}

type Pilot<'a> = Box<dyn Fn(&MethodResult) -> Result<String> + 'a>;

type Fitter<'a> = Box<dyn Fn(&Context) -> Result<Fit> + 'a>;

/// A method with its data.
pub struct Bound<'a> {
    pub(crate) name: String,
    /// The names of its estimates.
    pub parameters: Vec<String>,
    /// Makes the fit.
    pub fit: Fitter<'a>,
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
    fn bind<'a>(&'a self, data: &'a Data) -> Result<Bound<'a>> {
        let mut methods = data.read_by(&*self.model)?.methods;
        require!(
            methods.len() == 1,
            "in a study a model makes one fit; list each of its methods under a name of its own"
        );
        Ok(methods.remove(0))
    }

    /// The names that it would give its estimates.
    pub fn names(&self, data: Data) -> Result<Vec<String>> {
        self.bind(&data).map(|own| own.parameters)
    }

    /// Analyses a simulated data set.
    pub fn fit(&self, data: Data, context: &Context) -> Result<Fit> {
        let Bound { parameters, fit, .. } = self.bind(&data)?;
        self.matcher.arrange(&parameters, fit(context)?)
    }
}
