//! The workers of one language, which are started when they are needed and replaced when they are lost.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use simnuts_store::{InputError, bad_input};

use crate::{
    function::Description,
    language::Language,
    process::{NoReply, Process, was_stopped_from_outside},
    value::Value,
};

/// Stands for one data set, for as long as that is wanted.
pub(crate) type Token = Arc<()>;

pub(crate) struct Worker {
    process: Process,
    /// The data set that it has.
    pub holds: Weak<()>,
}

/// Why a worker did not do as it was asked.
pub(crate) enum Failure {
    NoReply(NoReply),
    /// It said why not.
    Refusal(String),
}

impl Failure {
    pub fn into_error(self, language: Language) -> anyhow::Error {
        match self {
            Self::NoReply(NoReply::Ended(status)) => anyhow!("{language} ended ({status})"),
            Self::NoReply(NoReply::TimedOut) => anyhow!("{language} did not answer in time"),
            Self::NoReply(NoReply::Unsendable(error)) => InputError(error.to_string()).into(),
            Self::Refusal(message) => InputError(message).into(),
        }
    }
}

impl Worker {
    pub fn ask(&mut self, kind: &str, request: &Value, limit: Option<Duration>) -> Result<Value, Failure> {
        let reply = self.process.ask(&[&kind.into(), request], limit).map_err(Failure::NoReply)?;
        let refusal = reply.field("refusal");
        if refusal.is_null() { Ok(reply) } else { Err(Failure::Refusal(refusal.string().into())) }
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
    pub load: Value,
}

impl Setup {
    fn start(&self) -> Result<(Worker, Vec<Description>)> {
        let process = Process::start(self.language, &self.directory, self.shows_output)?;
        let mut worker = Worker { process, holds: Weak::new() };
        match worker.ask("load", &self.load, None) {
            Ok(reply) => Ok((worker, reply.field("functions").items().iter().map(Description::new).collect())),
            Err(Failure::NoReply(NoReply::Ended(status))) => {
                let (language, words) = (self.language, worker.process.error_output());
                bad_input!(
                    "{}",
                    format!("{language} ended while it loaded the functions ({status})\n{words}").trim_end()
                )
            }
            Err(failure) => Err(failure.into_error(self.language)),
        }
    }
}

pub(crate) struct Interpreter {
    setup: Setup,
    /// Of each function, as the first worker found it.
    pub descriptions: Vec<Description>,
    idle: Mutex<Vec<Worker>>,
    /// The variables that differ at each loading.
    unstable: OnceLock<Vec<String>>,
    /// Why no further worker can be started, which must stop the run.
    pub fatal_error: OnceLock<String>,
}

impl Interpreter {
    pub fn new(setup: Setup) -> Result<Self> {
        let (worker, descriptions) = setup.start()?;
        Ok(Self {
            setup,
            descriptions,
            idle: Mutex::new(vec![worker]),
            unstable: OnceLock::new(),
            fatal_error: OnceLock::new(),
        })
    }

    pub fn language(&self) -> Language {
        self.setup.language
    }

    /// The files themselves were read once, but those that they load are read by each worker.
    fn start_another(&self) -> Result<Worker> {
        let (worker, found) = self.setup.start()?;
        let changes = |old: &[Description], new: &[Description]| {
            old.iter().zip(new).flat_map(|(old, new)| old.code.changes(&new.code)).map(String::from).collect_vec()
        };
        let mut edited = changes(&self.descriptions, &found);
        // A variable such as the time of loading differs between any two workers, and shows no edit.
        if !edited.is_empty() && self.unstable.get().is_none() {
            self.unstable.set(changes(&found, &self.setup.start()?.1)).ok();
        }
        edited.retain(|name| self.unstable.get().is_none_or(|unstable| !unstable.contains(name)));
        ensure!(edited.is_empty(), "`{}` was edited while the study ran", edited.iter().unique().join("`, `"));
        Ok(worker)
    }

    /// The worker that has the data set, or one whose own is no longer wanted, or a new one.
    fn lease(&self, token: Option<&Token>) -> Result<Worker> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let holder = token.and_then(|token| idle.iter().position(|own| own.has(token)));
        if let Some(place) = holder.or_else(|| idle.iter().rposition(|own| own.holds.strong_count() == 0)) {
            return Ok(idle.remove(place));
        }
        drop(idle);
        let started = self.fatal_error.get().map_or_else(|| self.start_another(), |why| Err(anyhow!(why.clone())));
        started.inspect_err(|error| drop(self.fatal_error.set(format!("{error:#}"))))
    }

    /// Has `work` done by a worker, the one with the data set if there is one.
    pub fn with<T>(
        &self,
        token: Option<&Token>,
        work: impl Fn(&mut Worker) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let attempt = || {
            let mut worker = self.lease(token).map_err(|error| Failure::Refusal(format!("{error:#}")))?;
            let result = work(&mut worker);
            if !matches!(result, Err(Failure::NoReply(NoReply::Ended(_) | NoReply::TimedOut))) {
                self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(worker);
            }
            result
        };
        match attempt() {
            Err(Failure::NoReply(NoReply::Ended(status))) if was_stopped_from_outside(status) => attempt(),
            result => result,
        }
    }
}
