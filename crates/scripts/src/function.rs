//! One function: what it asks for, and the code behind it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::options::Settings;
use simnuts_store::{bad_input, did_you_mean};
use xxhash_rust::xxh3::xxh3_64;

use crate::{call::Step, interpreter::Interpreter, language::Language, value::Value};

type Hashes = BTreeMap<String, u64>;

/// Hashes of a function and of all that it uses, by name. Comments and layout do not count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The language's version, on which the hashes depend.
    dialect: String,
    /// Of the whole file.
    file: u64,
    functions: Hashes,
    /// Its variables, and the functions that a setting names if it looks any up by name.
    values: Hashes,
}

fn differing<'a>(old: &'a Hashes, new: &'a Hashes) -> impl Iterator<Item = &'a str> {
    old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).map(String::as_str)
}

impl Code {
    /// Of a program, which is one piece of code.
    pub fn whole(hash: u64) -> Self {
        Self { file: hash, functions: [(String::new(), hash)].into(), ..Self::default() }
    }

    /// The names of what has changed. A variable that only one has is a column's namesake, or is not reached.
    pub fn changes<'a>(&'a self, new: &'a Self) -> Vec<&'a str> {
        if self.dialect != new.dialect && self.file == new.file {
            return Vec::new();
        }
        let values = differing(&self.values, &new.values);
        let values = values.filter(|&name| self.values.contains_key(name) && new.values.contains_key(name));
        differing(&self.functions, &new.functions).chain(values).unique().collect()
    }

    /// Becomes `new`, which has no changes, and keeps the variables that only earlier runs had.
    pub fn update(&mut self, new: &Self) {
        let earlier = std::mem::replace(self, new.clone());
        if earlier.dialect == self.dialect {
            self.values.extend(earlier.values);
        }
    }

    /// One hash of its functions.
    pub fn hash(&self) -> u64 {
        xxh3_64(format!("{:?}", self.functions).as_bytes())
    }
}

/// What a worker says of a function.
pub(crate) struct Description {
    /// Its arguments' names, each with whether it lacks a default.
    arguments: Vec<(String, bool)>,
    /// Whether it has `...` or `**kwargs`.
    takes_any: bool,
    sets_seed: bool,
    pub code: Code,
}

impl Description {
    pub fn new(reply: &Value) -> Self {
        let hash = |digest: &Value| xxh3_64(digest.bytes());
        let hashes = |field: &str| reply.field(field).fields().map(|(name, own)| (name.into(), hash(own))).collect();
        let is_required = |name: &str| reply.field("required").strings().contains(name);
        Self {
            arguments: reply.field("arguments").strings().map(|name| (name.into(), is_required(name))).collect(),
            takes_any: *reply.field("takes_any") == true.into(),
            sets_seed: *reply.field("sets_seed") == true.into(),
            code: Code {
                dialect: reply.field("dialect").string().into(),
                file: 0,
                functions: hashes("functions"),
                values: hashes("values"),
            },
        }
    }
}

/// A function in a file.
#[derive(Clone)]
pub struct Function {
    /// As the config has it: `FILE:FUNCTION`.
    pub(crate) name: String,
    pub(crate) interpreter: Arc<Interpreter>,
    /// Its place among the interpreter's functions.
    pub(crate) place: usize,
    pub(crate) file_hash: u64,
}

impl Function {
    fn description(&self) -> &Description {
        &self.interpreter.descriptions[self.place]
    }

    /// As the config has it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The code behind it.
    pub fn code(&self) -> Code {
        Code { file: self.file_hash, ..self.description().code.clone() }
    }

    /// Whether it, or a helper, has a call that seeds random numbers.
    pub fn sets_seed(&self) -> bool {
        self.description().sets_seed
    }

    /// The names of its arguments.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.description().arguments.iter().map(|own| &*own.0)
    }

    /// Whether it can be given an argument of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.description().takes_any || self.arguments().contains(name)
    }

    /// The argument that takes a method's data: `data`, or else the first if nothing else fills that.
    pub(crate) fn data_argument(&self, offered: &Settings) -> Option<&str> {
        let is_free = |name: &&str| !offered.contains_key(*name) && !["level", "rng"].contains(name);
        let named = self.arguments().find(|&name| name == "data").or(self.arguments().next().filter(is_free));
        named.or(self.description().takes_any.then_some("data"))
    }

    /// Whether R would take a name that is meant for `...` as short for another argument, such as `n` for `nboot`.
    fn would_abbreviate(&self, name: &str, offered: &Settings) -> bool {
        let is_open = |own: &str| own.starts_with(name) && own != "data" && !offered.contains_key(own);
        self.interpreter.language() == Language::R && !self.arguments().contains(name) && self.arguments().any(is_open)
    }

    /// Gives it those of the `offered` values that it asks for, and a method its data.
    pub(crate) fn bind(&self, offered: &Settings, level: f64, is_method: bool) -> Result<Step> {
        let (language, description) = (self.interpreter.language(), self.description());
        let asks = |name: &str| self.arguments().contains(name) && !offered.contains_key(name);
        let takes_rng = language == Language::Python && asks("rng");
        let data = self.data_argument(offered).filter(|_| is_method);
        let mut given = offered.clone();
        given.retain(|name, _| self.takes(name) && Some(&**name) != data && !self.would_abbreviate(name, offered));
        given.extend(asks("level").then(|| ("level".into(), level.into())));
        let is_given = |name: &str| given.contains_key(name) || Some(name) == data || takes_rng && name == "rng";
        if let Some((name, _)) = description.arguments.iter().find(|own| own.1 && !is_given(&own.0)) {
            let hint = did_you_mean(name, offered.keys());
            bad_input!("`{}` asks for `{name}`, which is not a setting or an option; {hint}", self.name);
        }
        Ok(Step(Value::record([
            ("place", (self.place as f64).into()),
            ("arguments", language.arguments(given)),
            ("generates", (!is_method).into()),
            ("data", data.unwrap_or_default().into()),
            ("rng", takes_rng.into()),
            ("level", level.into()),
        ])))
    }
}
