//! A generator with the methods that analyse its own type of data.

use std::{rc::Rc, sync::Arc};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use simnuts_store::{Table, bad_input, did_you_mean};

use crate::{
    Bound, Context, Figure, Fit, Flag, Generator, Manual, Method, Model, Reading, Shape,
    options::{Resolved, Settings, resolve},
};

/// The options of a method that has none.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NoOptions {}

type Built<G> = (Arc<dyn Method<G>>, Resolved);
type Build<G> = Arc<dyn Fn(&Settings) -> Result<Built<G>> + Send + Sync>;
type Read<G> = fn(&Table) -> Result<<G as Generator>::Data>;

/// A generator with the methods that can analyse its data.
pub struct Design<G: Generator> {
    methods: IndexMap<String, Build<G>>,
    pub(crate) read: Option<Read<G>>,
}

impl<G: Generator> Default for Design<G> {
    fn default() -> Self {
        Self { methods: IndexMap::new(), read: None }
    }
}

impl<G: Generator> Clone for Design<G> {
    fn clone(&self) -> Self {
        Self { methods: self.methods.clone(), read: self.read }
    }
}

impl<G: Generator> Design<G> {
    /// Adds a method that `build` makes from the options in a config.
    pub fn method<O, M>(mut self, name: &str, build: impl Fn(O) -> M + Send + Sync + 'static) -> Self
    where
        O: Serialize + DeserializeOwned + Default,
        M: Method<G>,
    {
        let build: Build<G> = Arc::new(move |given| {
            let (options, resolved) = resolve(given)?;
            Ok((Arc::new(build(options)), resolved))
        });
        self.methods.insert(name.into(), build);
        self
    }

    /// Adds a method with no options that estimates all of the generator's parameters.
    pub fn function(self, name: &str, fit: fn(&G::Data, &Context) -> Result<Fit>) -> Self {
        struct Function<G: Generator>(fn(&G::Data, &Context) -> Result<Fit>);
        impl<G: Generator> Method<G> for Function<G> {
            fn fit(&self, data: &G::Data, context: &Context) -> Result<Fit> {
                self.0(data, context)
            }
        }
        self.method(name, move |NoOptions {}| Function::<G>(fit))
    }

    /// Says how a user's table becomes a data set. The methods can then analyse a file, with `fit GENERATOR`.
    pub fn reading(self, read: Read<G>) -> Self {
        Self { read: Some(read), ..self }
    }

    /// The methods' names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.methods.keys().map(String::as_str)
    }

    pub(crate) fn build(&self, method: &str, given: &Settings) -> Result<Built<G>> {
        match self.methods.get(method) {
            Some(build) => build(given),
            None => bad_input!("unknown method `{method}`; {}", did_you_mean(method, self.names())),
        }
    }

    /// Builds a method with those of the `offered` options that it has.
    fn offer(&self, method: &str, offered: &Settings) -> Result<Built<G>> {
        let own = self.build(method, &Settings::new())?.1.all;
        self.build(method, &offered.clone().into_iter().filter(|(key, _)| own.contains_key(key)).collect())
    }

    /// The method that a user typed as `name`.
    pub fn find(&self, name: &str) -> Result<&str> {
        let typed = name.trim();
        match self
            .names()
            .find(|&own| own == typed)
            .or_else(|| self.names().find(|own| own.eq_ignore_ascii_case(typed)))
        {
            Some(own) => Ok(own),
            None => bad_input!("unknown method `{typed}`; {}", did_you_mean(typed, self.names())),
        }
    }

    /// Joins a user's data to some methods, each with those of the `offered` options that it has.
    pub fn bind(
        &self,
        names: &[String],
        offered: &Settings,
        scenario: &G,
        data: Rc<G::Data>,
    ) -> Result<Vec<Bound<'static>>> {
        let names = names.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let bind = |name: &str| {
            let (method, data) = (self.offer(name, offered)?.0, Rc::clone(&data));
            Ok(Bound::new(name, method.parameters_in(scenario, &data)?, move |context| method.fit(&data, context)))
        };
        names.into_iter().unique().map(bind).collect()
    }
}

/// The options of `fit GENERATOR`.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FileOptions {
    methods: Vec<String>,
    set: Vec<String>,
}

/// A design's methods as a model of files.
pub(crate) struct OnFile<G: Generator> {
    design: Arc<Design<G>>,
    read: Read<G>,
    methods: Vec<String>,
    offered: Settings,
    scenario: G,
}

impl<G: Generator> OnFile<G> {
    pub fn manual(name: &str, design: &Design<G>) -> Manual {
        let flags = vec![
            Flag::new("methods", Shape::Names, "A,B", "The methods [default: all]"),
            Flag::new("set", Shape::Repeated, "KEY=VALUE", "An option of the methods, or a setting of the generator"),
        ];
        let (about, notes) =
            (format!("Apply the methods of `{name}`"), format!("Methods: {}.", design.names().join(", ")));
        Manual { title: name.into(), about, notes, operand: None, flags }
    }

    pub fn new(design: Arc<Design<G>>, read: Read<G>, FileOptions { mut methods, set }: FileOptions) -> Result<Self> {
        if methods.is_empty() {
            methods = design.names().map(String::from).collect();
        }
        let mut offered = Settings::new();
        for assignment in &set {
            let Some((key, text)) = assignment.split_once('=') else { bad_input!("write `{assignment}` as KEY=VALUE") };
            offered
                .insert(key.trim().into(), serde_json::from_str::<Value>(text).unwrap_or_else(|_| text.trim().into()));
        }
        let mut others = offered.clone();
        for name in &methods {
            let own = design.offer(design.find(name)?, &offered)?.1.all;
            others.retain(|key, _| !own.contains_key(key));
        }
        Ok(Self { scenario: resolve(&others)?.0, design, read, methods, offered })
    }
}

impl<G: Generator> Model for OnFile<G> {
    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let methods = self.design.bind(&self.methods, &self.offered, &self.scenario, Rc::new((self.read)(table)?))?;
        let parameters = methods.iter().flat_map(|method| method.parameters.iter().cloned()).unique().collect_vec();
        let figures = vec![Figure::forest("Estimates", &parameters, false)];
        let statement = "The model and its methods are this program's own.".into();
        Ok(Reading { statement, remarks: table.remarks().into(), figures, methods, ..Reading::default() })
    }
}
