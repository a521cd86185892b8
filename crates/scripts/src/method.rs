//! A function as a method in one scenario.

use std::{
    borrow::Cow,
    sync::Weak,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use rand::SeedableRng;
use simnuts_analysis::{Context, Fit, Matcher, Outcome, Random, options::Settings};
use simnuts_store::{Frame, InputError};

use crate::{
    Function, Held, answer,
    call::{Called, Step},
    interpreter::{Failure, Worker},
    language::Language,
    process::NoReply,
    review, tables,
};

/// What a worker may need beyond a fit's own time, to hear the request and to answer.
const GRACE: Duration = Duration::from_millis(100);

/// The data of one replicate.
pub enum Input<'a> {
    /// From a function.
    Held(&'a Held),
    /// From any other generator.
    Table(&'a dyn Fn() -> Result<Frame>),
}

/// A function with its options and one scenario's settings.
pub struct Method {
    pub(crate) function: Function,
    pub(crate) step: Step,
    matcher: Matcher,
    takes_data: bool,
}

impl Method {
    /// `offered` holds the settings and the options.
    pub fn new(function: &Function, offered: &Settings, level: f64, matcher: Matcher) -> Result<Self> {
        Ok(Self {
            function: function.clone(),
            step: function.bind(offered, level, true)?,
            matcher,
            takes_data: function.data_argument(offered).is_some(),
        })
    }

    /// `None` if it ran out of time.
    fn call(&self, input: &Input, context: &Context, limit: Option<f64>) -> Result<Option<Called>> {
        let (interpreter, language) = (&self.function.interpreter, self.function.interpreter.language());
        let (held, sent) = match *input {
            Input::Held(held) if held.is_for(self) => (Some(held), None),
            Input::Held(held) => (None, Some(Cow::Borrowed(held.value()?))),
            Input::Table(table) => (None, Some(Cow::Owned(tables::from_frame(table()?)))),
        };
        let work = |worker: &mut Worker| {
            held.iter().try_for_each(|held| held.bring(worker))?;
            if let Some(data) = &sent {
                worker.holds = Weak::new();
                worker.ask("put", data, None)?;
            }
            let seed = language.seed(Random::seed_from_u64(context.seed));
            let limit = limit.map(|seconds| Duration::from_secs_f64(seconds) + GRACE);
            worker.call_once(&self.step, seed, context.wants_tables, limit)
        };
        match interpreter.with(held.map(|held| &held.token), work) {
            Ok(called) => Ok(Some(called).filter(|called| limit.is_none_or(|limit| called.seconds <= limit))),
            Err(Failure::NoReply(NoReply::TimedOut)) => Ok(None),
            Err(Failure::NoReply(NoReply::Unsendable(error))) => Err(answer::mistake(error)),
            Err(failure) => Err(failure.into_error(language)),
        }
    }

    fn read(&self, called: &Called, context: &Context) -> Result<(Vec<String>, Fit)> {
        let value =
            called.value().map_err(|error| if error.is::<InputError>() { answer::mistake(error) } else { error });
        answer::read(value?, &self.matcher, context)
    }

    pub(crate) fn outcome(&self, called: &Called, truth: &[f64], context: &Context) -> (Outcome, Fit) {
        let (outcome, mut fit) = Outcome::of(truth.iter().copied(), || {
            self.read(called, context).and_then(|(names, fit)| self.matcher.arrange(&names, fit))
        });
        fit.problem.iter_mut().for_each(|problem| problem.traceback.clone_from(&called.traceback));
        (Outcome { seconds: called.seconds, ..outcome }.warned(&called.warnings), fit)
    }

    /// Analyses one data set, in at most `limit` seconds. `truth` has a value for each of the generator's parameters.
    pub fn fit(&self, input: &Input, truth: &[f64], context: &Context, limit: Option<f64>) -> (Outcome, Fit) {
        let began = Instant::now();
        match (self.call(input, context, limit), limit) {
            (Ok(Some(called)), _) => self.outcome(&called, truth, context),
            (Ok(None), limit) => (Outcome::timed_out(truth.iter().copied(), limit.unwrap_or_default()), Fit::default()),
            (Err(error), _) => {
                let (outcome, fit) = Outcome::of(truth.iter().copied(), || Err(error));
                (Outcome { seconds: began.elapsed().as_secs_f64(), ..outcome }, fit)
            }
        }
    }

    /// The same, for the names of its estimates and for warnings about them. A wrong kind of answer is an [`InputError`].
    pub fn rehearse(&self, input: &Input, context: &Context, limit: Option<f64>) -> Result<(Vec<String>, Vec<String>)> {
        let called = self.call(input, context, limit)?.ok_or_else(|| anyhow!("it ran out of time"))?;
        let (names, fit) = self.read(&called, context)?;
        let mut warnings = review::warnings(&fit, context);
        if let Some(first) = self.function.arguments().next().filter(|_| !self.takes_data) {
            warnings.push(format!("gets no data, since its `{first}` is filled by name; give it an argument `data`"));
        }
        // In Python, making a generator from `rng` looks the same.
        if self.function.sets_seed() && self.function.interpreter.language() == Language::R {
            warnings.push("calls set.seed, so it may draw the same numbers in every replicate".into());
        }
        Ok((names, warnings))
    }
}
