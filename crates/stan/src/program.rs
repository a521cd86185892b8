//! A compiled program, which takes data.

use std::{fmt::Write, path::Path, sync::OnceLock};

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use simnuts_store::{InputError, Values, bad_input, did_you_mean, require};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Declaration, Posterior, ReadFile,
    bridge::{Library, Model, Thrown, capture_prints},
    data::Array,
    source::{Source, tokens},
    stanli::{self, Compiled},
};

const LIBRARY_EXTENSIONS: [&str; 2] = ["so", "dylib"];
/// stanli takes a 3 × 2 matrix for a 2 × 3 one. So each size goes in as a further variable, bounded by the declared one.
const SIZE: &str = "simnuts_size_";

fn has_extension(name: &str, extensions: &[&str]) -> bool {
    Path::new(name).extension().is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)))
}

/// Whether a file's name is that of a Stan program, or of a library that BridgeStan has built from one.
pub fn is_program(name: &str) -> bool {
    has_extension(name, &["stan"]) || has_extension(name, &LIBRARY_EXTENSIONS)
}

/// A program that stanli runs.
struct Interpreted {
    source: Source,
    declarations: Vec<Declaration>,
    compiled: Compiled,
    traced: OnceLock<Option<Compiled>>,
    /// Without its generated quantities, which stanli evaluates even if they are not asked for.
    lean: OnceLock<Option<Compiled>>,
}

enum Form {
    Interpreted(Box<Interpreted>),
    Built(Library),
}

/// A Stan program, ready for data.
pub struct Program {
    name: String,
    hash: u64,
    form: Form,
}

/// Each dimension, and its size, of the variables that have several.
fn checked_sizes(declaration: &Declaration) -> impl Iterator<Item = (usize, &String)> {
    declaration.sizes.iter().filter(|sizes| sizes.len() > 1).flatten().enumerate()
}

fn with_size_checks(source: &Source, declarations: &[Declaration]) -> String {
    let checks = declarations.iter().flat_map(|own| {
        // An empty array has no sizes to check.
        let is_full = checked_sizes(own).map(|(_, size)| format!("({size}) != 0")).join(" && ");
        let bounds = move |size| format!("lower=({is_full} ? ({size}) : 0), upper=({is_full} ? ({size}) : 0)");
        checked_sizes(own).map(move |(k, size)| format!("int<{}> {SIZE}{k}_{};", bounds(size), own.name))
    });
    let (before, after) = source.code.split_at(source.block(&["data"]).map_or(0, |own| own.1.end));
    [before, &checks.collect::<String>(), after].concat()
}

impl Interpreted {
    fn new(source: Source) -> Result<Self> {
        let declarations = source.declarations();
        let compiled = match stanli::compile(&with_size_checks(&source, &declarations))? {
            Ok(compiled) => compiled,
            // The message should quote the user's own lines.
            Err(error) => bad_input!("{}", source.relocate(&stanli::compile(&source.code)?.err().unwrap_or(error))),
        };
        Ok(Self { source, declarations, compiled, traced: OnceLock::new(), lean: OnceLock::new() })
    }

    /// The members of the data's JSON, and the number of values.
    fn members(&self, data: &Values) -> Result<(Vec<String>, usize)> {
        let (mut members, mut count) = (Vec::new(), 0);
        for declaration @ Declaration { name, sizes, is_integer } in &self.declarations {
            let place = || self.source.place_of(name).unwrap_or_default();
            let Some(value) = data.get(name) else {
                let is_spare = |key: &&String| self.declarations.iter().all(|own| own.name != **key);
                let spare = data.keys().filter(is_spare).collect_vec();
                let hint = if spare.is_empty() { String::new() } else { format!("; {}", did_you_mean(name, spare)) };
                bad_input!("{}: variable does not exist; variable name={name}{hint}", place());
            };
            let Some(sizes) = sizes else {
                members.push(format!("\"{name}\":{value}"));
                continue;
            };
            let complaint = |cause| InputError(format!("{}: `{name}` {cause}", place()));
            let array = Array::new(value).and_then(|own| own.with_rank(sizes.len())).map_err(complaint)?;
            if let Some(k) = array.numbers.iter().position(|&own| *is_integer && f64::from(own as i32) != own) {
                bad_input!("{}", complaint(format!("is an int, but its value {} is {}", k + 1, array.numbers[k])));
            }
            let mut member = format!("\"{name}\":");
            array.write(&mut member);
            for (k, _) in checked_sizes(declaration) {
                let size = if array.numbers.is_empty() { 0 } else { array.sizes[k] };
                write!(member, ",\"{SIZE}{k}_{name}\":{size}")?;
            }
            members.push(member);
            count += array.numbers.len();
        }
        Ok((members, count))
    }
}

fn construct(compiled: &Compiled, members: &[String], seed: u32) -> Thrown<Model> {
    let json = format!("{{{}}}", members.iter().chain([&compiled.member]).format(","));
    Model::new(compiled.library, json, seed, true)
}

/// The variable that one of Stan's checks complains of.
fn blamed_variable(message: &str) -> Option<&str> {
    let (_, rest) = ["variable name=", "MIR check: "].iter().find_map(|mark| message.split_once(mark))?;
    tokens(rest).next().map(|own| own.text)
}

impl Program {
    /// Compiles the file `name`, or loads it if it is a library. Names are relative to `directory`, and `read` gives
    /// the contents. An `#include` is looked for in `include_paths`, and then beside the program.
    pub fn load(name: &str, directory: &Path, include_paths: &[String], read: ReadFile) -> Result<Self> {
        let (hash, form) = if has_extension(name, &LIBRARY_EXTENSIONS) {
            let unusable = |error| InputError(format!("{name} is not a library built by BridgeStan: {error:#}"));
            let (bytes, path) = (read(name)?, directory.join(name));
            require!(
                std::fs::read(&path).is_ok_and(|own| own == bytes),
                "{name} has been changed or moved since it was given"
            );
            (xxh3_64(&bytes), Form::Built(Library::load(&path).map_err(unusable)?))
        } else {
            let source = Source::read(name, include_paths, read)?;
            let hash = xxh3_64(tokens(&source.code).map(|own| own.text).join(" ").as_bytes());
            (hash, Form::Interpreted(Box::new(Interpreted::new(source)?)))
        };
        Ok(Self { name: name.into(), hash, form })
    }

    /// The same for a file on disk.
    pub fn open(path: &Path, include_paths: &[String]) -> Result<Self> {
        let mut read = |name: &str| Ok(std::fs::read(name).map_err(|error| InputError(format!("{name}: {error}")))?);
        Self::load(&path.display().to_string(), Path::new(""), include_paths, &mut read)
    }

    /// Its file's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A hash of its code and of all that it includes. Comments and layout do not count.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    fn interpreted(&self) -> Option<&Interpreted> {
        if let Form::Interpreted(own) = &self.form { Some(own) } else { None }
    }

    /// Its text, with all that it includes. A library has none.
    pub fn code(&self) -> Option<&str> {
        Some(&self.interpreted()?.source.code)
    }

    /// Its data. A library does not say what it takes.
    pub fn declarations(&self) -> Option<&[Declaration]> {
        Some(&self.interpreted()?.declarations)
    }

    /// Whether its data may have a variable of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.declarations().is_none_or(|all| all.iter().any(|own| own.name == name))
    }

    /// Whether its transformed data may depend on the seed.
    pub fn may_draw_data(&self) -> bool {
        let draws = |own: &Interpreted| {
            own.source
                .block(&["transformed", "data"])
                .is_some_and(|own| own.0.iter().any(|own| own.text.ends_with("_rng")))
        };
        self.interpreted().is_none_or(draws)
    }

    /// Gives it its data. The transformed data draw from `seed`.
    pub fn with_data(&self, data: &Values, seed: u32) -> Result<Posterior<'_>> {
        let (members, count) = match &self.form {
            Form::Interpreted(own) => own.members(data)?,
            Form::Built(_) => undeclared_members(data),
        };
        let model = match &self.form {
            Form::Interpreted(own) => construct(&own.compiled, &members, seed),
            Form::Built(library) => Model::new(*library, format!("{{{}}}", members.join(",")), seed, false),
        };
        let model = model.map_err(|message| InputError(self.locate(&message, &members, seed, &|_| ())))?;
        Posterior::new(self, model, (members, seed), count)
    }

    /// A model with the same data and no generated quantities, if it has any and could be spared them.
    pub(crate) fn lean_model(&self, members: &[String], seed: u32) -> Option<Model> {
        let Interpreted { source, lean, .. } = self.interpreted()?;
        let compile = || {
            let generated = source.block(&["generated", "quantities"])?.1;
            stanli::compile(&[&source.code[..generated.start], &source.code[generated.end..]].concat()).ok()?.ok()
        };
        construct(lean.get_or_init(compile).as_ref()?, members, seed).ok()
    }

    /// Whether it has transformed parameters or generated quantities, as far as is known.
    pub(crate) fn has_further_blocks(&self) -> bool {
        let has = |own: &Interpreted, title| own.source.block(title).is_some_and(|block| !block.0.is_empty());
        self.interpreted()
            .is_some_and(|own| has(own, &["transformed", "parameters"]) || has(own, &["generated", "quantities"]))
    }

    /// Stan's `message` after its file and line. `provoke` makes a model with the same data throw it again.
    pub(crate) fn locate(&self, message: &str, members: &[String], seed: u32, provoke: &dyn Fn(&Model)) -> String {
        let Some(Interpreted { source, traced, .. }) = self.interpreted() else {
            return format!("{}: {message}", self.name);
        };
        let blamed = blamed_variable(message);
        if let Some((k, name)) = blamed.and_then(|own| own.strip_prefix(SIZE)?.split_once('_')) {
            let (place, k) = (source.place_of(name).unwrap_or_default(), k.parse().unwrap_or(0) + 1);
            let found = message.split_once(" is ").and_then(|own| own.1.split_once(',')).map_or("", |own| own.0);
            return format!(
                "{place}: mismatch in dimension declared and found; dimension {k} of `{name}` has size {found}"
            );
        }
        let place = blamed.and_then(|name| source.place_of(name)).or_else(|| {
            let traced = traced.get_or_init(|| stanli::compile(&source.traced()).ok()?.ok()).as_ref()?;
            source.last_statement(&capture_prints(|| construct(traced, members, seed).iter().for_each(provoke)))
        });
        let words = ["stanli MIR check: ", "stanli compile: "]
            .iter()
            .fold(message.into(), |own: String, mark| own.replace(mark, ""));
        format!("{}: {words}", place.as_ref().unwrap_or(&self.name))
    }
}

/// All that a library could take.
fn undeclared_members(data: &Values) -> (Vec<String>, usize) {
    let (mut members, mut count) = (Vec::new(), 0);
    for (name, value) in data {
        let mut member = format!("{}:", Value::from(&**name));
        match Array::new(value) {
            Ok(array) => {
                count += array.numbers.len();
                array.write(&mut member);
            }
            Err(_) if value.is_object() || value[0].is_object() => member += &value.to_string(),
            Err(_) => continue,
        }
        members.push(member);
    }
    (members, count)
}
