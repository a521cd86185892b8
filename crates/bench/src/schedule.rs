//! Shares a benchmark's runs between threads, and keeps those that are finished.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{RecvTimeoutError, channel},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};
use simnuts_store::Frame;

use crate::{Config, catalogue::with_targets, measure_once, measure_outside};

const SAVE_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// Follows a benchmark, and can stop it.
pub trait Monitor {
    /// This many of all the runs are finished.
    fn progress(&self, finished: usize, all: usize);
    /// Keeps the table so far.
    fn save(&self, table: Frame) -> Result<()>;
    /// Whether to save and leave.
    fn should_stop(&self) -> bool;
}

fn joined(rows: &[Option<Frame>]) -> Result<Frame> {
    let mut table = Frame::default();
    rows.iter().flatten().try_for_each(|row| table.append(row.clone())).map(|()| table)
}

/// The table of `bench.parquet`. It makes only the runs that an `earlier` one of the same config lacks.
pub fn run(config: &Config, threads: usize, earlier: Option<Frame>, monitor: &dyn Monitor) -> Result<Frame> {
    let names = config.checked_targets()?;
    let runs =
        iproduct!(0..names.len(), config.samplers.iter().copied().unique_by(|own| own.name()), 1..=config.repeats)
            .collect_vec();
    let earlier = earlier.unwrap_or_default();
    let key = |row: usize| {
        ["target", "sampler", "repeat"].map(|name| earlier.columns.get(name).map(|own| own.text(row).into_owned()))
    };
    let known: std::collections::HashMap<_, _> = (0..earlier.rows()).map(|row| (key(row), row)).collect();
    let kept = |&(target, sampler, repeat): &(usize, simnuts_sampler::Sampler, usize)| {
        let row = *known.get(&[names[target].clone(), sampler.name().into(), repeat.to_string()].map(Some))?;
        Some(earlier.take(row..row + 1))
    };
    let mut rows = runs.iter().map(kept).collect_vec();
    let queue = Mutex::new(rows.iter().positions(Option::is_none).collect_vec().into_iter());
    let stop: &'static AtomicBool = Box::leak(Box::default());

    with_targets(&names, &[], config, &mut |targets| {
        for (place, outside) in config.outside.iter().enumerate() {
            let is_alike = |own: &&crate::Outside| own.sampler == outside.sampler && own.target == outside.target;
            let (target, repeat) = (
                names.iter().position(|own| *own == outside.target),
                config.outside[..=place].iter().filter(is_alike).count(),
            );
            rows.push(Some(measure_outside(targets[target.expect("it was checked")], outside, repeat)?));
        }
        thread::scope(|scope| {
            let (sender, results) = channel();
            for sender in vec![sender; threads] {
                let (queue, runs) = (&queue, &runs);
                scope.spawn(move || {
                    let next = || queue.lock().ok()?.next().filter(|_| !stop.load(Relaxed));
                    while let Some(place) = next() {
                        let (target, sampler, repeat) = runs[place];
                        sender.send((place, measure_once(targets[target], sampler, repeat, config, Some(stop)))).ok();
                    }
                });
            }
            let (mut saved, mut has_news) = (Instant::now(), false);
            let mut collect = || loop {
                match results.recv_timeout(POLL_EVERY) {
                    Ok((place, row)) => (rows[place], has_news) = (Some(row?), true),
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    Err(RecvTimeoutError::Timeout) => {}
                }
                monitor.progress(rows.iter().flatten().count(), rows.len());
                let is_stopping = monitor.should_stop();
                if has_news && (is_stopping || saved.elapsed() > SAVE_EVERY) {
                    monitor.save(joined(&rows)?)?;
                    (saved, has_news) = (Instant::now(), false);
                }
                ensure!(!is_stopping, "interrupted; the finished runs are saved, and the same command carries on");
            };
            collect().inspect_err(|_| stop.store(true, Relaxed))
        })
    })?;
    joined(&rows)
}
