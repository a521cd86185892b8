//! One function: what it asks for, and the code behind it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::options::Settings;
use simnuts_store::{bad_input, did_you_mean};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    call::Step,
    interpreter::Interpreter,
    language::Language,
    value::{Value, Vector},
};

type Hashes = BTreeMap<String, u64>;

/// Hashes of a function and of all that it uses, by name. Comments and layout do not count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    /// The language's version, on which the hashes depend.
    dialect: String,
    /// Of the whole file.
    file: u64,
    functions: Hashes,
    values: Hashes,
    /// The functions that a setting names, if it looks any up by name. Another config may name others.
    named: Hashes,
}

fn differing<'a>(old: &'a Hashes, new: &'a Hashes) -> impl Iterator<Item = &'a str> {
    old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).map(String::as_str)
}

impl Code {
    /// The functions that differ.
    pub(crate) fn edited<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a str> {
        differing(&self.functions, &new.functions)
    }

    /// The names of what has changed.
    pub fn changes<'a>(&'a self, new: &'a Self) -> Vec<&'a str> {
        if self.dialect != new.dialect && self.file == new.file {
            return Vec::new();
        }
        let in_both = |name: &&str| self.named.contains_key(*name) && new.named.contains_key(*name);
        let named = differing(&self.named, &new.named).filter(in_both);
        self.edited(new).chain(differing(&self.values, &new.values)).chain(named).unique().collect()
    }

    /// Becomes `new`, which has no changes, and keeps what only an earlier config named.
    pub fn update(&mut self, new: &Self) {
        let earlier = std::mem::replace(self, new.clone());
        if earlier.dialect == self.dialect {
            self.named.extend(earlier.named);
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
    /// The versions of the libraries that it uses.
    pub libraries: String,
}

impl Description {
    pub fn new(reply: &Value) -> Self {
        let hash = |value: &Value| match &value.vector {
            Vector::Raw(bytes) => xxh3_64(bytes),
            _ => xxh3_64(value.strings().join("\n").as_bytes()),
        };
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
                named: hashes("named"),
            },
            libraries: reply.field("libraries").strings().sorted().join(" "),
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

    /// Gives it those of the `offered` values that it asks for. A method also gets the data: as `data`, or else as its
    /// first argument.
    pub(crate) fn bind(&self, offered: &Settings, level: f64, is_method: bool) -> Result<Step> {
        let (language, description) = (self.interpreter.language(), self.description());
        let asks = |name: &str| self.arguments().contains(name) && !offered.contains_key(name);
        let takes_rng = language == Language::Python && asks("rng");
        let first = self.arguments().next().filter(|&first| asks(first) && !["level", "rng"].contains(&first));
        let data = if self.arguments().contains("data") { Some("data") } else { first }.filter(|_| is_method);
        let mut given: Settings =
            offered.clone().into_iter().filter(|(name, _)| self.takes(name) && Some(&**name) != data).collect();
        given.extend(asks("level").then(|| ("level".into(), level.into())));
        let is_given = |name: &str| given.contains_key(name) || Some(name) == data || takes_rng && name == "rng";
        if let Some((name, _)) = description.arguments.iter().find(|own| own.1 && !is_given(&own.0)) {
            let hint = did_you_mean(name, offered.keys());
            bad_input!("`{}` asks for `{name}`, which is not a setting or an option; {hint}", self.name);
        }
        let data = data.or((is_method && description.takes_any).then_some("data"));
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
