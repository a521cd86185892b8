//! Tables to standard output; messages and progress to standard error.

use std::{
    fmt::Display,
    io::{ErrorKind, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, presets};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use simnuts_report::tables::TextTable;

use crate::package;

static QUIET: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Relaxed);
}

/// Text from a user's file must not steer the terminal.
fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// There is nowhere to report a failure to write a message.
fn say(kind: &str, prefix: &str, message: impl Display) {
    if !package::send(kind, || printable(&message)) {
        writeln!(std::io::stderr(), "{prefix}{}", printable(message)).ok();
    }
}

/// A message that `--quiet` does not hide.
pub(crate) fn warn(message: impl Display) {
    say("note", "", message);
}

pub(crate) fn warning(message: impl Display) {
    say("warning", "warning: ", message);
}

pub(crate) fn error(message: impl Display) {
    say("error", "error: ", message);
}

pub(crate) fn note(message: impl Display) {
    if !QUIET.load(Relaxed) {
        warn(message);
    }
}

/// A reader that has gone, as with `| head`, is not an error.
pub(crate) fn print(text: impl Display) -> Result<()> {
    if package::send("table", || printable(&text)) {
        return Ok(());
    }
    match writeln!(std::io::stdout(), "{}", printable(text)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

pub(crate) fn table(table: &TextTable) -> Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    let mut text = comfy_table::Table::new();
    text.load_style(presets::NOTHING).set_header(&table.header).add_rows(&table.rows);
    text.column_iter_mut().skip(table.labels).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    print(format_args!("{}\n{}\n", table.title, text.trim_fmt()))
}

/// It draws nothing unless standard error is a terminal.
pub(crate) fn progress_bar(unit: &str) -> ProgressBar {
    let template = format!("{{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{elapsed}} gone, {{eta}} left");
    let bar = if QUIET.load(Relaxed) { ProgressBar::hidden() } else { ProgressBar::no_length() };
    bar.set_length(0);
    package::follow(&bar);
    bar.with_style(ProgressStyle::with_template(&template).expect("the template is valid"))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// A flag that Ctrl-C and SIGTERM set. While it is set, as it is at first, they end the process at once.
pub(crate) fn stop_on_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(true));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    Ok(stop)
}
