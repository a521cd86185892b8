//! A function as the generator of one scenario.

use std::{
    any::Any,
    cell::OnceCell,
    sync::{Arc, Weak},
};

use anyhow::{Context as _, Result, anyhow};
use itertools::Itertools;
use rand::SeedableRng;
use simnuts_analysis::{Context, Outcome, Random, Scenario, options::Settings};
use simnuts_store::{Frame, InputError};

use crate::{
    Function, Method, answer,
    call::{Called, Step},
    interpreter::{Failure, Token, Worker},
    tables,
    value::{Value, Vector},
};

/// A generator's parameters are found from a pilot data set. One may fail by chance, but not this many.
const PILOT_DATA_SETS: u64 = 20;

/// A function with one scenario's settings.
#[derive(Clone)]
pub struct Generator {
    function: Function,
    step: Arc<Step>,
    parameters: Arc<[String]>,
}

/// A data set that a worker has, or can make again.
pub struct Held {
    generator: Generator,
    rng: Random,
    pub(crate) token: Token,
    /// Those of the generator.
    pub warnings: Vec<String>,
    fetched: OnceCell<Value>,
}

impl Generator {
    /// Calls the function, to learn its parameters.
    pub fn new(function: &Function, settings: &Settings, level: f64) -> Result<Self> {
        let step = Arc::new(function.bind(settings, level, false)?);
        let generator = Self { function: function.clone(), step, parameters: Arc::new([]) };
        let pilot = |seed: u64| {
            let (_, called) = generator.call(Random::seed_from_u64(seed), true)?;
            generator.read_truth(&called).map_err(|error| anyhow!("{error:#}\n{}", called.traceback))
        };
        let found = pilot(0).or_else(|error| (1..PILOT_DATA_SETS).find_map(|seed| pilot(seed).ok()).ok_or(error));
        let (parameters, _) = found.map_err(|error| {
            InputError(format!("the generator `{}` failed: {}", function.name, error.to_string().trim_end()))
        })?;
        Ok(Self { parameters: parameters.into(), ..generator })
    }

    fn call(&self, rng: Random, wants_traceback: bool) -> Result<(Held, Called)> {
        let (token, warnings, fetched) = Default::default();
        let held = Held { generator: self.clone(), rng, token, warnings, fetched };
        let called = held.with_worker(|worker| held.make(worker, wants_traceback))?;
        Ok((held, called))
    }

    fn read_truth(&self, called: &Called) -> Result<(Vec<String>, Vec<f64>)> {
        let form = self.function.interpreter.language().generated();
        let truth = called.value().and_then(answer::truth);
        truth.map_err(|error| if error.is::<InputError>() { anyhow!("{error}; it must return {form}") } else { error })
    }

    /// The true values, in the order of the parameters.
    fn truth(&self, called: &Called) -> Result<Vec<f64>> {
        let (names, values) = self.read_truth(called)?;
        if names == *self.parameters {
            return Ok(values);
        }
        let value = |name: &String| Some(values[names.iter().position(|own| own == name)?]);
        let ordered: Option<Vec<f64>> = self.parameters.iter().map(value).collect();
        ordered.filter(|own| own.len() == values.len()).with_context(|| {
            format!("its truth has `{}` here, but `{}` elsewhere", names.join("`, `"), self.parameters.join("`, `"))
        })
    }

    /// Where it fails on this stream.
    pub fn traceback(&self, rng: Random) -> String {
        self.call(rng, true).map(|(_, called)| called.traceback).unwrap_or_default()
    }

    /// Whether one worker can run both it and `method`.
    pub fn shares_workers(&self, method: &Method) -> bool {
        Arc::ptr_eq(&self.function.interpreter, &method.function.interpreter)
    }

    /// Has one worker make and analyse several data sets, each from its stream and with each method's context. Returns the
    /// outcomes of as many as it had time for, or `None` if it met trouble, which single calls must then pin down.
    pub fn batch(
        &self,
        methods: &[&Method],
        replicates: &[(Random, Vec<Context>)],
    ) -> Option<Vec<Result<Vec<Outcome>>>> {
        let (interpreter, cycle) = (&self.function.interpreter, methods.len() + 1);
        let steps = std::iter::once(&*self.step).chain(methods.iter().map(|method| &method.step)).collect_vec();
        let work = |worker: &mut Worker| {
            let streams = replicates.iter().flat_map(|(rng, contexts)| {
                std::iter::once(rng.clone()).chain(contexts.iter().map(|own| Random::seed_from_u64(own.seed)))
            });
            worker.holds = Weak::new();
            worker.call(&steps, streams.map(|rng| interpreter.language().seed(rng)).collect(), false, None)
        };
        let calls = interpreter.with(None, work).ok().filter(|calls| calls.len() >= cycle)?;
        let outcomes = |(calls, (_, contexts)): (&[Called], &(Random, Vec<Context>))| {
            let truth = self.truth(&calls[0])?;
            let each = methods.iter().zip(&calls[1..]).zip(contexts);
            let warnings = &calls[0].warnings;
            Ok(each.map(|((own, called), context)| own.outcome(called, &truth, context).0.after(warnings)).collect())
        };
        Some(calls.chunks_exact(cycle).zip(replicates).map(outcomes).collect())
    }
}

impl Scenario for Generator {
    fn parameters(&self) -> [Vec<String>; 2] {
        [(); 2].map(|()| self.parameters.to_vec())
    }

    fn generate(&self, rng: &mut Random) -> Result<(Box<dyn Any>, Vec<f64>)> {
        let (held, called) = self.call(rng.clone(), false)?;
        let truth = self.truth(&called)?;
        Ok((Box::new(Held { warnings: called.warnings, ..held }), truth))
    }

    fn table(&self, data: &dyn Any) -> Result<Frame> {
        tables::to_frame(data.downcast_ref::<Held>().expect("it made the data").value()?)
    }
}

impl Held {
    fn with_worker<T>(&self, work: impl Fn(&mut Worker) -> Result<T, Failure>) -> Result<T> {
        let interpreter = &self.generator.function.interpreter;
        interpreter.with(Some(&self.token), work).map_err(|failure| failure.into_error(interpreter.language()))
    }

    fn make(&self, worker: &mut Worker, wants_traceback: bool) -> Result<Called, Failure> {
        let seed = self.generator.function.interpreter.language().seed(self.rng.clone());
        worker.holds = Arc::downgrade(&self.token);
        worker.call_once(&self.generator.step, seed, wants_traceback, None)
    }

    pub(crate) fn is_for(&self, method: &Method) -> bool {
        self.generator.shares_workers(method)
    }

    /// Makes sure that `worker` has it.
    pub(crate) fn bring(&self, worker: &mut Worker) -> Result<(), Failure> {
        if worker.has(&self.token) {
            return Ok(());
        }
        self.make(worker, false)?.value().map(drop).map_err(|error| {
            worker.holds = Weak::new();
            Failure::Refusal(format!("the generator failed when it made the data again, {error}"))
        })
    }

    fn fetch(&self, kind: &str) -> Result<Value> {
        let reply =
            self.with_worker(|worker| self.bring(worker).and_then(|()| worker.ask(kind, &Value::default(), None)));
        let Vector::List(mut items) = reply.context("the data cannot leave their language")?.vector else {
            return Ok(Value::default());
        };
        Ok(items.pop().unwrap_or_default())
    }

    /// The data, for a method elsewhere.
    pub(crate) fn value(&self) -> Result<&Value> {
        match self.fetched.get() {
            Some(value) => Ok(value),
            None => self.fetch("get").map(|value| self.fetched.get_or_init(|| value)),
        }
    }

    /// The same as values by name.
    pub fn values(&self) -> Result<simnuts_store::Values> {
        crate::named::to_values(self.value()?)
    }

    /// The name and the bytes of a file that holds the very object.
    pub fn save(&self) -> Result<(&'static str, Vec<u8>)> {
        let Vector::Raw(bytes) = self.fetch("save")?.vector else { unreachable!("a worker saves bytes") };
        Ok((self.generator.function.interpreter.language().data_file(), bytes))
    }
}
