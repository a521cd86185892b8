//! How the R and Python packages hear from the program: a line on standard output for each message, with its kind first.
//!
//! The kinds are `note`, `warning`, `error`, `table` and `progress`. A message of several lines has a record separator
//! (U+001E) for each line break.

use std::{
    io::Write,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use indicatif::ProgressBar;

/// R notices an interrupt only between lines, so there is one this often.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

static IS_LISTENING: AtomicBool = AtomicBool::new(false);
static BAR: OnceLock<ProgressBar> = OnceLock::new();

fn write(kind: &str, message: &str) -> std::io::Result<()> {
    std::io::stdout().write_all(format!("{kind} {}\n", message.replace('\n', "\x1e")).as_bytes())
}

/// From now on messages go to a package. If that dies, the program stops as it would on Ctrl-C.
pub(crate) fn connect() {
    IS_LISTENING.store(true, Relaxed);
    thread::spawn(|| {
        let progress = || BAR.get().map_or((0, 0), |bar| (bar.position(), bar.length().unwrap_or(0)));
        while write("progress", &format!("{} {}", progress().0, progress().1)).is_ok() {
            thread::sleep(PROGRESS_EVERY);
        }
        signal_hook::low_level::raise(signal_hook::consts::SIGTERM).ok();
    });
}

pub(crate) fn follow(bar: &ProgressBar) {
    if IS_LISTENING.load(Relaxed) {
        BAR.get_or_init(|| bar.clone());
    }
}

/// Whether a package has been given the message.
pub(crate) fn send(kind: &str, message: impl FnOnce() -> String) -> bool {
    IS_LISTENING.load(Relaxed).then(|| write(kind, &message()).ok()).is_some()
}
