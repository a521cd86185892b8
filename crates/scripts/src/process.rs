//! One worker process, and the pipes to it.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use command_fds::{CommandFdExt, FdMapping};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::Signal,
};
use simnuts_store::InputError;

use crate::{language::Language, value::Value, wire};

/// The harness has a worker on every core, so libraries must keep to one thread.
const THREAD_VARIABLES: [&str; 10] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "R_DATATABLE_NUM_THREADS",
];
/// Waits until its input closes, which even `kill -9` of the run does, and then ends the worker with its children.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$1"; rm -rf "$2""#;
/// A worker's own children can hold its pipe open after it has died.
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// With R's own heap, a study of small models spends a seventh of its time collecting garbage. This one is 140 MB.
const R_HEAP_CELLS: &str = "2500k";
const KEPT_ERROR_BYTES: usize = 2000;
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 1 << 19;

/// Whether a process was ended by a signal that says nothing about its work, unless it comes again.
pub fn was_stopped_from_outside(status: ExitStatus) -> bool {
    [Signal::HUP, Signal::INT, Signal::KILL, Signal::TERM].iter().any(|own| status.signal() == Some(own.as_raw()))
}

/// Why a request has no reply.
pub(crate) enum NoReply {
    Ended(ExitStatus),
    TimedOut,
    /// The request or the reply cannot be sent as it is. The worker can go on.
    Unsendable(anyhow::Error),
}

pub(crate) struct Process {
    language: Language,
    child: Child,
    watchdog: Child,
    requests: PipeWriter,
    replies: PipeReader,
    /// For each request in turn.
    buffer: Vec<u8>,
    /// Gives the end of what it wrote to standard error.
    listener: Option<JoinHandle<Vec<u8>>>,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.watchdog.wait().and(self.child.kill()).and(self.child.wait()).ok();
    }
}

fn listen(mut output: impl Read) -> Vec<u8> {
    let (mut kept, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
    while let Ok(count @ 1..) = output.read(&mut buffer) {
        kept.extend(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(KEPT_ERROR_BYTES));
    }
    kept
}

impl Process {
    /// Starts a worker in `directory`. It reads requests from descriptor 3, and replies on 4.
    pub fn start(language: Language, directory: &Path, shows_output: bool) -> Result<Self> {
        let home = tempfile::Builder::new().prefix("simnuts-").tempdir().context("cannot make a temporary folder")?;
        language.worker().iter().try_for_each(|(name, text)| fs::write(home.path().join(name), text))?;
        let ((their_requests, requests), (replies, their_replies)) = (io::pipe()?, io::pipe()?);
        // With less room the two processes take turns many times for one request, which is slower but works.
        #[cfg(target_os = "linux")]
        rustix::pipe::fcntl_setpipe_size(&requests, PIPE_BYTES).ok();
        let program = language.program();
        let mut command = Command::new(&program);
        command.arg(home.path().join(language.worker()[0].0)).current_dir(directory).stdin(Stdio::null());
        command.envs(THREAD_VARIABLES.map(|name| (name, "1"))).env("SIMNUTS_WORKER", home.path());
        // The order of a set of strings would otherwise differ between workers.
        command.env("TMPDIR", home.path()).env("PYTHONHASHSEED", "0").env("PYTHONDONTWRITEBYTECODE", "1");
        command.env("R_NSIZE", std::env::var_os("R_NSIZE").unwrap_or(R_HEAP_CELLS.into()));
        match shows_output {
            true => command.stdout(io::stderr()).env("PYTHONUNBUFFERED", "1"),
            false => command.stdout(Stdio::null()).stderr(Stdio::piped()),
        };
        command.fd_mappings(vec![
            FdMapping { parent_fd: their_requests.into(), child_fd: 3 },
            FdMapping { parent_fd: their_replies.into(), child_fd: 4 },
        ])?;
        // In a group of its own, it does not hear a Ctrl-C, and can be ended with all that it has started.
        let mut child = command.process_group(0).spawn().map_err(|error| {
            let (program, variable) = (program.display(), language.variable());
            InputError(format!("cannot run `{program}`: {error}; install {language}, or set {variable} to its path"))
        })?;
        let listener = child.stderr.take().map(|output| thread::spawn(|| listen(output)));
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "simnuts-watchdog", &child.id().to_string()]).arg(home.keep());
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        Ok(Self { language, child, watchdog, requests, replies, buffer: Vec::new(), listener })
    }

    /// Waits for a reply to begin.
    fn wait(&mut self, limit: Option<Duration>) -> Result<(), NoReply> {
        let deadline = limit.map(|limit| Instant::now() + limit);
        loop {
            let left = deadline.map_or(CHECK_EVERY, |end| end.saturating_duration_since(Instant::now()));
            let pause = left.min(CHECK_EVERY).try_into().expect("it is short");
            if poll(&mut [PollFd::new(&self.replies, PollFlags::IN)], Some(&pause)).is_ok_and(|ready| ready > 0) {
                return Ok(());
            } else if let Ok(Some(status)) = self.child.try_wait() {
                return Err(NoReply::Ended(status));
            } else if left.is_zero() {
                return Err(NoReply::TimedOut);
            }
        }
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.replies.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_ne_bytes(length) as usize];
        self.replies.read_exact(&mut bytes).map(|()| bytes)
    }

    fn ended(&mut self) -> NoReply {
        // A function may have closed the pipes and gone on.
        let began = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < 5 * CHECK_EVERY {
            thread::sleep(Duration::from_millis(1));
        }
        NoReply::Ended(self.child.kill().and(self.child.wait()).unwrap_or_default())
    }

    pub fn ask(&mut self, request: &[&Value], limit: Option<Duration>) -> Result<Value, NoReply> {
        wire::encode(request, self.language, &mut self.buffer).map_err(NoReply::Unsendable)?;
        self.requests.write_all(&self.buffer).map_err(|_| self.ended())?;
        self.wait(limit)?;
        wire::decode(&self.receive().map_err(|_| self.ended())?).map_err(NoReply::Unsendable)
    }

    /// Ends it, and returns the end of what it wrote to standard error.
    pub fn error_output(mut self) -> String {
        let listener = self.listener.take();
        drop(self);
        String::from_utf8_lossy(&listener.and_then(|own| own.join().ok()).unwrap_or_default()).trim().into()
    }
}
