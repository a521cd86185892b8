//! The request that has a worker call functions, and its reply.

use std::time::Duration;

use anyhow::{Result, anyhow};
use simnuts_store::InputError;

use crate::{
    interpreter::{Failure, Worker},
    value::{Value, Vector},
};

/// A worker begins no further cycle after this many seconds, so that little is lost with it.
const LONGEST_BATCH: f64 = 0.5;

/// A function with its arguments.
#[derive(Clone)]
pub(crate) struct Step(pub Value);

/// What came of one call.
#[derive(Default)]
pub(crate) struct Called {
    /// A generator's truth, or a method's answer.
    value: Value,
    error: Option<String>,
    /// Whether the error is that it returned the wrong kind of thing.
    is_mistake: bool,
    pub traceback: String,
    pub warnings: Vec<String>,
    pub seconds: f64,
}

impl Called {
    /// What it returned. A wrong kind of thing is an [`InputError`].
    pub fn value(&self) -> Result<&Value> {
        match &self.error {
            Some(message) if self.is_mistake => Err(InputError(message.clone()).into()),
            Some(message) => Err(anyhow!(message.clone())),
            None => Ok(&self.value),
        }
    }
}

impl Worker {
    /// Calls `steps` in turn, again and again, each time with the next of the `seeds`. It may stop early, but only after a
    /// whole cycle. A cycle whose generator fails has blanks for its methods.
    pub fn call(
        &mut self,
        steps: &[&Step],
        seeds: Vec<Value>,
        wants_traceback: bool,
        limit: Option<Duration>,
    ) -> Result<Vec<Called>, Failure> {
        let fields = [
            ("steps", Value::list(steps.iter().map(|step| step.0.clone()))),
            ("seeds", Value::list(seeds)),
            ("seconds", LONGEST_BATCH.into()),
            ("traceback", wants_traceback.into()),
        ];
        let Vector::List(mut reply) = self.ask("call", &Value::record(fields), limit)?.vector else {
            return Ok(Vec::new());
        };
        let [Value { vector: Vector::List(values), .. }, seconds, notes] = &mut reply[..] else {
            return Ok(Vec::new());
        };
        let times = seconds.numbers().unwrap_or_default();
        let mut calls: Vec<_> = values
            .drain(..)
            .zip(times)
            .map(|(value, seconds)| Called { value, seconds, ..Called::default() })
            .collect();
        for note in notes.items() {
            let place = note.field("call").number(0);
            let Some(called) = calls.get_mut(place as usize) else { continue };
            let text = note.field("text").string().trim().to_owned();
            match note.field("kind").string() {
                "warning" => called.warnings.push(text),
                "traceback" => called.traceback = text,
                kind => (called.error, called.is_mistake) = (Some(text), kind == "mistake"),
            }
        }
        Ok(calls)
    }

    pub fn call_once(
        &mut self,
        step: &Step,
        seed: Value,
        wants_traceback: bool,
        limit: Option<Duration>,
    ) -> Result<Called, Failure> {
        Ok(self.call(&[step], vec![seed], wants_traceback, limit)?.pop().unwrap_or_default())
    }
}
