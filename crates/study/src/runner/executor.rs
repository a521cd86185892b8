//! Computes a task's fits: on this thread, or where they have a time limit in a process that can be killed.
//!
//! A thread cannot be stopped from outside, and a method may never look up from its work. So the program starts
//! itself again as a worker, and the two talk over a socket that stands in for the worker's standard input. What a method
//! prints therefore harms nothing. A worker ends as soon as its socket closes, so none outlives the run.

use std::{
    io::{self, BufReader, ErrorKind, Read, Write},
    ops::Range,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command},
    sync::{atomic::AtomicBool, mpsc::channel},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use simnuts_analysis::{Problem, running_program};
use simnuts_scripts::was_stopped_from_outside;

use super::workers::thread_pool;
use crate::{Config, Outcome, Registry, Status, Study, config::Sources};

/// The argument with which a program is started as a worker. It must then call [`serve`].
pub const WORKER_ARGUMENT: &str = "--simnuts-worker";
/// In one batch for a function's worker. Each has a seed of up to 2.5 kB, and together they should stay in the cache.
const MOST_CALLS: usize = 200;

/// Some methods on consecutive replicates of one scenario, each by its place in the study.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Request {
    pub scenario: usize,
    pub replicates: Range<u32>,
    pub methods: Vec<usize>,
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&bytes)
}

fn receive<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// A worker's life: it is sent a config, and then requests. For each replicate it sends the true values of each
/// method's parameters, and then each method's outcome.
pub fn serve(registry: &Registry) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (config, sources, functions): (String, Sources, u64) = receive(&mut &socket)?;
    let config = Config { sources, ..serde_json::from_str(&config)? };
    let (sender, requests) = channel::<Request>();
    let listening = socket.try_clone()?;
    thread::spawn(move || {
        while receive(&mut &listening).is_ok_and(|request| sender.send(request).is_ok()) {}
        std::process::exit(0)
    });
    thread_pool(1)?.install(move || {
        let study = Study::new(config, registry)?;
        ensure!(study.scripts.hash() == functions, "a function was edited while the study ran");
        for Request { scenario, replicates, methods } in requests {
            for replicate in replicates.map(|number| study.replicate(scenario, number)) {
                send(
                    &socket,
                    &methods.iter().map(|&method| replicate.truth_for(method).collect()).collect::<Vec<Vec<f64>>>(),
                )?;
                for &method in &methods {
                    let outcome = replicate.fit(method, false).0;
                    send(&socket, &study.check_workers().map(|()| outcome).map_err(|error| error.to_string()))?;
                }
            }
        }
        Ok(())
    })
}

struct Worker {
    process: Child,
    socket: BufReader<UnixStream>,
    /// The limit that the socket has now.
    limit: Option<f64>,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

impl Worker {
    fn start(study: &Study) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, it does not hear a Ctrl-C before this process has.
        let process = Command::new(running_program()?)
            .arg(WORKER_ARGUMENT)
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()?;
        let worker = Self { process, socket: BufReader::new(ours), limit: None };
        send(
            worker.socket.get_ref(),
            &(serde_json::to_string(&study.config)?, &study.config.sources, study.scripts.hash()),
        )?;
        Ok(worker)
    }

    fn receive<T: DeserializeOwned>(&mut self, limit: Option<f64>) -> io::Result<T> {
        if std::mem::replace(&mut self.limit, limit) != limit {
            let wait = limit.map(|seconds| Duration::from_secs_f64(seconds).max(Duration::from_micros(1)));
            self.socket.get_ref().set_read_timeout(wait)?;
        }
        receive(&mut self.socket)
    }

    /// The next outcome, and whether the worker can go on.
    fn outcome(&mut self, truth: Vec<f64>, limit: Option<f64>) -> Result<(Outcome, bool)> {
        Ok(match (self.receive::<Result<Outcome, String>>(limit), limit) {
            (Ok(Err(breakdown)), _) => bail!(breakdown),
            (Ok(Ok(outcome)), Some(limit)) if outcome.seconds > limit => (Outcome::timed_out(truth, limit), true),
            (Ok(Ok(outcome)), _) => (outcome, true),
            (Err(error), Some(limit)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                (Outcome::timed_out(truth, limit), false)
            }
            (Err(error), _) => {
                ensure!(matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset), error);
                let ending = self.process.wait()?;
                ensure!(!was_stopped_from_outside(ending), "a worker process was stopped ({ending})");
                (
                    Outcome::blank(truth).ended(Status::Failed, Problem::new("the method ended its process", ending)),
                    false,
                )
            }
        })
    }
}

/// Hears of each outcome, with its replicate and its method's place in the request.
pub(crate) type Emit<'a> = &'a mut dyn FnMut(u32, usize, Outcome) -> Result<()>;

/// Computes fits for one thread.
pub(crate) struct Executor<'a> {
    study: &'a Study,
    stop: Option<&'static AtomicBool>,
    worker: Option<Worker>,
}

impl<'a> Executor<'a> {
    pub fn new(study: &'a Study, stop: Option<&'static AtomicBool>) -> Self {
        Self { study, stop, worker: None }
    }

    /// The limit on a method that runs in this program. A function's own worker can be killed.
    fn limit(&self, method: usize) -> Option<f64> {
        Some(&self.study.methods[method]).filter(|own| own.function.is_none())?.timeout
    }

    pub fn run(&mut self, request: Request, emit: Emit) -> Result<()> {
        if request.methods.iter().any(|&method| self.limit(method).is_some()) {
            return self.run_in_worker(request, emit);
        }
        let Request { scenario, mut replicates, methods } = request;
        while !replicates.is_empty() {
            let part =
                replicates.start..replicates.end.min(replicates.start + (MOST_CALLS / (methods.len() + 1)) as u32);
            // Trouble in a batch has its fits made again singly, so a lone replicate is made that way at once.
            if let Some(batch) = (part.len() > 1).then(|| self.study.batch(scenario, part.clone(), &methods)).flatten()
            {
                for (outcomes, number) in batch.into_iter().zip(&mut replicates) {
                    outcomes.into_iter().enumerate().try_for_each(|(place, outcome)| emit(number, place, outcome))?;
                }
                continue;
            }
            for number in replicates.by_ref().take(part.len()) {
                let replicate = self.study.replicate(scenario, number);
                for (place, &method) in methods.iter().enumerate() {
                    let outcome = replicate.fit_until(method, false, self.stop).0;
                    if outcome.status >= Status::Failed {
                        self.study.check_workers()?;
                    }
                    emit(number, place, outcome)?;
                }
            }
        }
        Ok(())
    }

    pub fn run_one(&mut self, scenario: usize, replicate: u32, method: usize) -> Result<Outcome> {
        let mut made = None;
        self.run(
            Request { scenario, replicates: replicate..replicate + 1, methods: vec![method] },
            &mut |_, _, outcome| {
                made = Some(outcome);
                Ok(())
            },
        )?;
        made.context("the fit was not made")
    }

    fn run_in_worker(&mut self, Request { scenario, mut replicates, methods }: Request, emit: Emit) -> Result<()> {
        // After a worker is lost, the next one finishes that replicate from this method on, and then does the rest.
        let mut first = 0;
        'requests: while !replicates.is_empty() {
            let mut worker = self
                .worker
                .take()
                .map_or_else(|| Worker::start(self.study), Ok)
                .context("cannot start a worker process")?;
            let asked = if first == 0 { replicates.clone() } else { replicates.start..replicates.start + 1 };
            send(
                worker.socket.get_ref(),
                &Request { scenario, replicates: asked.clone(), methods: methods[first..].into() },
            )?;
            for number in asked {
                let truths: Vec<Vec<f64>> =
                    worker.receive(None).context("a worker process ended before it had made its data")?;
                for (place, truth) in (first..).zip(truths) {
                    let (outcome, can_go_on) = worker.outcome(truth, self.limit(methods[place]))?;
                    emit(number, place, outcome)?;
                    first = (place + 1) % methods.len();
                    replicates.start += u32::from(first == 0);
                    if !can_go_on {
                        continue 'requests;
                    }
                }
            }
            self.worker = Some(worker);
        }
        Ok(())
    }
}
