//! The workers of one language, which are started when they are needed and replaced when they are lost.

use std::{
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use simnuts_store::{InputError, bad_input};

use crate::{
    function::Description,
    language::Language,
    process::{Process, Silence},
    value::Value,
};

/// SIGHUP, SIGINT, SIGKILL and SIGTERM come from outside, and say nothing about a function unless they come again.
const OUTSIDE_SIGNALS: [i32; 4] = [1, 2, 9, 15];

/// Stands for one data set, for as long as that is wanted.
pub(crate) type Token = Arc<()>;

pub(crate) struct Worker {
    process: Process,
    /// The data set that it has.
    pub holds: Weak<()>,
}

/// Why a worker did not do as it was asked.
pub(crate) enum Trouble {
    Silence(Silence),
    /// It said why not.
    Refusal(String),
}

impl Trouble {
    pub fn into_error(self, language: Language) -> anyhow::Error {
        match self {
            Self::Silence(Silence::Ended(status)) => anyhow!("{language} ended ({status})"),
            Self::Silence(Silence::TimedOut) => anyhow!("{language} did not answer in time"),
            Self::Silence(Silence::Garbled(error)) => InputError(error.to_string()).into(),
            Self::Refusal(message) => InputError(message).into(),
        }
    }
}

impl Worker {
    pub fn ask(&mut self, kind: &str, request: &Value, limit: Option<Duration>) -> Result<Value, Trouble> {
        let reply = self.process.ask(&[&kind.into(), request], limit).map_err(Trouble::Silence)?;
        let refusal = reply.field("refusal");
        if refusal.is_null() { Ok(reply) } else { Err(Trouble::Refusal(refusal.string().into())) }
    }

    pub fn has(&self, token: &Token) -> bool {
        self.holds.as_ptr() == Arc::as_ptr(token)
    }
}

/// How each worker is started.
pub(crate) struct Setup {
    pub language: Language,
    pub directory: PathBuf,
    pub shows_output: bool,
    /// The request that loads the files.
    pub load: Vec<(&'static str, Value)>,
}

impl Setup {
    /// Only the first worker sends the values that functions use, which can be large.
    fn start(&self, is_first: bool) -> Result<(Worker, Vec<Description>)> {
        let process = Process::start(self.language, &self.directory, self.shows_output)?;
        let mut worker = Worker { process, holds: Weak::new() };
        match worker.ask("load", &Value::record(self.load.iter().cloned().chain([("values", is_first.into())])), None) {
            Ok(reply) => Ok((worker, reply.field("functions").items().iter().map(Description::new).collect())),
            Err(Trouble::Silence(Silence::Ended(status))) => {
                let (language, words) = (self.language, worker.process.last_words());
                bad_input!(
                    "{}",
                    format!("{language} ended while it loaded the functions ({status})\n{words}").trim_end()
                )
            }
            Err(trouble) => Err(trouble.into_error(self.language)),
        }
    }
}

pub(crate) struct Interpreter {
    setup: Setup,
    /// Of each function, as the first worker found it.
    pub descriptions: Vec<Description>,
    idle: Mutex<Vec<Worker>>,
    /// Why no further worker can be started, which must stop the run.
    pub breakdown: OnceLock<String>,
}

impl Interpreter {
    pub fn new(setup: Setup) -> Result<Self> {
        let (worker, descriptions) = setup.start(true)?;
        Ok(Self { setup, descriptions, idle: Mutex::new(vec![worker]), breakdown: OnceLock::new() })
    }

    pub fn language(&self) -> Language {
        self.setup.language
    }

    /// The files themselves were read once, but those that they load are read by each worker.
    fn start_another(&self) -> Result<Worker> {
        let (worker, descriptions) = self.setup.start(false)?;
        let edited = self.descriptions.iter().zip(&descriptions).flat_map(|(old, new)| old.code.edited(&new.code));
        match edited.unique().join("`, `") {
            names if names.is_empty() => Ok(worker),
            names => bail!("`{names}` was edited while the study ran"),
        }
    }

    /// The worker that has the data set, or one whose own is no longer wanted, or a new one.
    fn lease(&self, token: Option<&Token>) -> Result<Worker> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let holder = token.and_then(|token| idle.iter().position(|own| own.has(token)));
        if let Some(place) = holder.or_else(|| idle.iter().rposition(|own| own.holds.strong_count() == 0)) {
            return Ok(idle.remove(place));
        }
        drop(idle);
        let started = self.breakdown.get().map_or_else(|| self.start_another(), |why| Err(anyhow!(why.clone())));
        started.inspect_err(|error| drop(self.breakdown.set(format!("{error:#}"))))
    }

    /// Has `work` done by a worker, the one with the data set if there is one.
    pub fn with<T>(
        &self,
        token: Option<&Token>,
        work: impl Fn(&mut Worker) -> Result<T, Trouble>,
    ) -> Result<T, Trouble> {
        let attempt = || {
            let mut worker = self.lease(token).map_err(|error| Trouble::Refusal(format!("{error:#}")))?;
            let result = work(&mut worker);
            if !matches!(result, Err(Trouble::Silence(Silence::Ended(_) | Silence::TimedOut))) {
                self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(worker);
            }
            result
        };
        match attempt() {
            Err(Trouble::Silence(Silence::Ended(status)))
                if status.signal().is_some_and(|signal| OUTSIDE_SIGNALS.contains(&signal)) =>
            {
                attempt()
            }
            result => result,
        }
    }
}
