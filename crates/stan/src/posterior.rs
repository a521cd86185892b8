//! A program with its data, as a log-density.

use std::{collections::HashMap, sync::OnceLock};

use anyhow::Result;
use itertools::Itertools;
use rand::{Rng, RngExt, SeedableRng};
use simnuts_sampler::{CHAINS, LogDensity, Random};
use simnuts_store::{InputError, Values, bad_input, did_you_mean, require};

use crate::{
    Program,
    bridge::{Model, Through},
    data::Array,
};

/// Every draw of each is held in memory.
const MOST_REPORTED: usize = 100_000;
/// Stan's own range for random starts.
const START_RADIUS: f64 = 2.0;
/// A guess at a gradient's operations: some for the interpreter, and some for each value of the data.
const LEAST_COST: usize = 2000;
const COST_PER_VALUE: usize = 30;

/// Where sampling begins.
#[derive(Clone, Debug)]
pub enum Starts {
    /// At random, within this distance of zero on the unconstrained scale.
    Within(f64),
    /// At each of these values of the parameters. Any that are left out are random.
    At(Vec<Values>),
}

/// The variable that a name such as `beta[1]` is an element of.
pub fn variable_of(name: &str) -> &str {
    name.split(['[', ':']).next().unwrap_or(name)
}

/// `Omega.1.2` as `Omega[1,2]`.
pub fn bracketed(name: &str) -> String {
    match name.split_once('.') {
        Some((variable, indices)) if indices.split('.').all(|own| own.parse::<u32>().is_ok()) => {
            format!("{variable}[{}]", indices.replace('.', ","))
        }
        _ => name.into(),
    }
}

/// A program with its data. It reports its parameters, and whatever else it is told to [keep](Self::keep).
pub struct Posterior<'a> {
    program: &'a Program,
    model: Model,
    lean: OnceLock<Option<Model>>,
    /// The data and the seed that made the model.
    made_from: (Vec<String>, u32),
    cost: usize,
    all_names: Vec<String>,
    /// Places among those, ascending.
    reported: Vec<usize>,
    through: Through,
    radius: f64,
    /// For each start that the user gives, the places and values of its parameters.
    given_starts: Vec<Vec<(usize, f64)>>,
    /// The first error in a transformed parameter or a generated quantity, with its point and seed.
    thrown: OnceLock<(String, Vec<f64>, u32)>,
}

impl<'a> Posterior<'a> {
    pub(crate) fn new(
        program: &'a Program,
        model: Model,
        made_from: (Vec<String>, u32),
        values: usize,
    ) -> Result<Self> {
        let (name, count) = (program.name(), model.count(Through::Parameters));
        require!(model.dim > 0, "{name} has no parameters, so there is nothing to sample");
        require!(count <= MOST_REPORTED, "{name} has {count} parameters, and the limit is {MOST_REPORTED}");
        Ok(Self {
            program,
            all_names: model.names().split(',').map(bracketed).collect(),
            reported: (0..count).collect(),
            through: Through::Parameters,
            cost: LEAST_COST + COST_PER_VALUE * values,
            radius: START_RADIUS,
            given_starts: Vec::new(),
            thrown: OnceLock::new(),
            lean: OnceLock::new(),
            made_from,
            model,
        })
    }

    /// The names of its parameters, transformed parameters and generated quantities.
    pub fn all_names(&self) -> &[String] {
        &self.all_names
    }

    /// Whether the program has further blocks and gives nothing from them. stanli drops those that it cannot evaluate.
    pub fn lacks_further_blocks(&self) -> bool {
        self.program.has_further_blocks() && self.all_names.len() == self.model.count(Through::Parameters)
    }

    /// Also reports what stands in these places among [`Self::all_names`].
    pub fn keep(&mut self, places: &[usize]) -> Result<()> {
        self.reported = self.reported.iter().chain(places).copied().sorted().dedup().collect();
        let count = self.reported.len();
        require!(
            count <= MOST_REPORTED,
            "{count} quantities would be kept, and the limit is {MOST_REPORTED}; keep fewer"
        );
        let has_all = |&through: &Through| self.reported[count - 1] < self.model.count(through);
        self.through = Through::ALL.into_iter().find(has_all).unwrap_or(Through::GeneratedQuantities);
        Ok(())
    }

    /// Chooses where sampling begins.
    pub fn start_from(&mut self, starts: &Starts) -> Result<()> {
        let all = match *starts {
            Starts::Within(radius) => {
                self.radius = radius;
                return Ok(());
            }
            Starts::At(ref all) => all,
        };
        self.given_starts = all.iter().map(|values| self.places_of(values)).try_collect()?;
        for given in &self.given_starts {
            self.complete(given, &mut Random::seed_from_u64(0)).map_err(InputError)?;
        }
        Ok(())
    }

    fn places_of(&self, values: &Values) -> Result<Vec<(usize, f64)>> {
        let parameters = &self.all_names[..self.model.count(Through::Parameters)];
        let places: HashMap<&str, usize> = parameters.iter().map(String::as_str).zip(0..).collect();
        let mut given = Vec::new();
        for (variable, value) in values {
            let elements = parameters.iter().filter(|name| variable_of(name) == variable).collect_vec();
            let Some(last) = elements.last() else {
                // An earlier fit's draw has the other blocks too.
                let known = || self.all_names.iter().map(|name| variable_of(name)).dedup();
                require!(
                    known().contains(&**variable),
                    "there is no parameter `{variable}`; {}",
                    did_you_mean(variable, known())
                );
                continue;
            };
            let array = Array::new(value).and_then(|own| own.with_rank(last.matches(['[', ',']).count()));
            let Array { sizes, numbers } = array.map_err(|cause| InputError(format!("`{variable}` {cause}")))?;
            let indices = sizes.iter().map(|&size| 1..=size).multi_cartesian_product();
            let name = |index: Vec<usize>| {
                if index.is_empty() { variable.clone() } else { format!("{variable}[{}]", index.iter().format(",")) }
            };
            match indices.map(|index| places.get(&*name(index)).copied()).collect::<Option<Vec<_>>>() {
                Some(own) if own.len() == elements.len() => given.extend(own.into_iter().zip(numbers)),
                _ => bad_input!("`{variable}` has the sizes {sizes:?}, but its last element is `{last}`"),
            }
        }
        Ok(given)
    }

    fn constrain(&self, x: &[f64], through: Through, seed: u32) -> Result<Vec<f64>, String> {
        let lean = || self.lean.get_or_init(|| self.program.lean_model(&self.made_from.0, self.made_from.1)).as_ref();
        let model = (through < Through::GeneratedQuantities).then(lean).flatten();
        model.unwrap_or(&self.model).constrain(x, through, seed)
    }

    fn random_point(&self, rng: &mut Random) -> Vec<f64> {
        (0..self.model.dim).map(|_| self.radius * rng.random_range(-1.0..1.0)).collect()
    }

    fn complete(&self, given: &[(usize, f64)], rng: &mut Random) -> Result<Vec<f64>, String> {
        let mut parameters = self.constrain(&self.random_point(rng), Through::Parameters, 0)?;
        given.iter().for_each(|&(place, value)| parameters[place] = value);
        self.model.unconstrain(&parameters)
    }

    fn locate(&self, message: &str, provoke: &dyn Fn(&Model)) -> String {
        self.program.locate(message, &self.made_from.0, self.made_from.1, provoke)
    }

    /// Why a starting point is rejected, in Stan's words with the file and line.
    pub fn rejection(&self) -> String {
        let x = self.start(&mut Random::seed_from_u64(0));
        let mut gradient = x.clone();
        let message = match self.model.log_density(&x, Some(&mut gradient)) {
            Ok(value) if value.is_finite() => {
                return format!("{}: Gradient evaluated at the initial value is not finite.", self.program.name());
            }
            Ok(value) => format!("Log probability evaluates to {value}."),
            Err(message) => message,
        };
        let missing = self.made_from.0.iter().filter(|member| member.contains("\"NaN\""));
        let missing = missing.filter_map(|member| member.split('"').nth(1)).join("`, `");
        let hint = if missing.is_empty() { missing } else { format!(" The data have missing values in `{missing}`.") };
        self.locate(&message, &|model| drop(model.log_density(&x, None))) + &hint
    }

    /// The same for the first error in what was reported, which left the draw's further quantities NaN.
    pub fn error_in_reports(&self) -> Option<String> {
        let (message, x, seed) = self.thrown.get()?;
        Some(self.locate(message, &|model| drop(model.constrain(x, self.through, *seed))))
    }
}

impl LogDensity for Posterior<'_> {
    fn dim(&self) -> usize {
        self.model.dim
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        self.model.log_density(x, Some(gradient)).unwrap_or(f64::NAN)
    }

    fn value(&self, x: &[f64]) -> f64 {
        self.model.log_density(x, None).unwrap_or(f64::NAN)
    }

    fn names(&self) -> Vec<String> {
        self.reported.iter().map(|&place| self.all_names[place].clone()).collect()
    }

    fn further(&self) -> usize {
        self.reported.len() - self.model.count(Through::Parameters)
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        self.report_drawing(x, &mut Random::seed_from_u64(0), reported);
    }

    fn report_drawing(&self, x: &[f64], rng: &mut Random, reported: &mut Vec<f64>) {
        let seed = rng.next_u32();
        let blocks = Through::ALL.into_iter().rev().filter(|&through| through <= self.through);
        let evaluate = |through| {
            let keep_first = |message| drop(self.thrown.set((message, x.into(), seed)));
            self.constrain(x, through, seed).map_err(keep_first).ok()
        };
        let values = blocks.into_iter().find_map(evaluate).unwrap_or_default();
        reported.extend(self.reported.iter().map(|&place| values.get(place).copied().unwrap_or(f64::NAN)));
    }

    fn start(&self, rng: &mut Random) -> Vec<f64> {
        let given = self.given_starts.first().and_then(|given| self.complete(given, rng).ok());
        given.unwrap_or_else(|| self.random_point(rng))
    }

    fn mode_starts(&self) -> Vec<Vec<f64>> {
        let (mut rng, count) = (Random::seed_from_u64(self.made_from.1.into()), self.given_starts.len());
        let given = self.given_starts.iter().cycle().take(count.max(CHAINS));
        given.filter_map(|given| self.complete(given, &mut rng).ok()).collect()
    }

    fn kept(&self) -> usize {
        0
    }

    fn cost(&self) -> usize {
        self.cost
    }
}
