//! The threads that compute fits, and the loop that saves them.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{RecvTimeoutError, SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;

use super::executor::{Executor, Request};
use crate::{
    Monitor, Study,
    index::Index,
    piece::{Batch, LONGEST_BATCH, Writer},
};

/// The name of the threads that run methods. Their panics become failed fits, and need no printing.
pub const WORKER_THREAD: &str = "simnuts-worker";
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// About how long a worker keeps finished fits to itself.
const HAND_OVER_EVERY: Duration = Duration::from_millis(200);
/// How soon a stop is noticed.
const POLL_EVERY: Duration = Duration::from_millis(50);
/// Enough that a slow save does not hold up the threads.
const QUEUED_BATCHES_PER_THREAD: usize = 64;

/// Consecutive replicates of one scenario that lack the same methods.
#[derive(Clone)]
pub(super) struct Task {
    pub scenario: usize,
    pub replicates: Range<u32>,
    /// Each method's place in the study, and its series.
    pub methods: Arc<[(usize, u64)]>,
}

impl Task {
    pub fn request(&self) -> Request {
        let methods = self.methods.iter().map(|method| method.0).collect();
        Request { scenario: self.scenario, replicates: self.replicates.clone(), methods }
    }

    pub fn fits(&self) -> u64 {
        self.replicates.len() as u64 * self.methods.len() as u64
    }
}

struct Queue {
    tasks: Mutex<VecDeque<Task>>,
    threads: usize,
}

impl Queue {
    /// Takes up to `most` replicates, and fewer near the end of a task so that threads finish together.
    fn take(&self, most: impl FnOnce(usize) -> u32) -> Option<Task> {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let first = tasks.front_mut()?;
        let (start, fair) = (first.replicates.start, first.replicates.len().div_ceil(2 * self.threads));
        first.replicates.start += most(first.scenario).min(fair as u32);
        let taken = Task { replicates: start..first.replicates.start, ..first.clone() };
        tasks.pop_front_if(|first| first.replicates.is_empty());
        Some(taken)
    }
}

/// Works until the queue is empty or the run is stopped.
fn work(study: &Study, queue: &Queue, stop: &'static AtomicBool, results: &SyncSender<Result<Batch>>) -> Result<()> {
    let mut executor = Executor::new(study, Some(stop));
    let send = |batch: Batch| results.send(Ok(batch)).map_err(|_| anyhow!("nobody is listening"));
    // How many replicates go in a batch changes no result, so it may follow the clock.
    let (mut scenario, mut most) = (usize::MAX, 1);
    while let Some(task) = queue.take(|next| if next == scenario { most } else { 1 }) {
        let began = Instant::now();
        let mut handed_over = began;
        let mut batches =
            task.methods.iter().map(|&(_, series)| Batch::starting(series, task.replicates.start)).collect_vec();
        let hand_over = |batches: &mut [Batch]| {
            batches.iter_mut().filter_map(|batch| batch.restart(batch.label.replicates.end)).try_for_each(send)
        };
        executor.run(task.request(), &mut |replicate, method, outcome| {
            // A fit that was told to stop has not failed.
            ensure!(!stop.load(Relaxed), "stopped");
            batches[method].push(replicate, &outcome).into_iter().try_for_each(send)?;
            if handed_over.elapsed() > HAND_OVER_EVERY {
                hand_over(&mut batches)?;
                handed_over = Instant::now();
            }
            Ok(())
        })?;
        hand_over(&mut batches)?;
        let count = task.replicates.len() as u32;
        (scenario, most) = (
            task.scenario,
            if began.elapsed() < HAND_OVER_EVERY / 2 { 2 * count } else { count / 2 }.clamp(1, LONGEST_BATCH as u32),
        );
    }
    Ok(())
}

pub(crate) fn thread_pool(threads: usize) -> Result<rayon::ThreadPool> {
    Ok(rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| WORKER_THREAD.into()).build()?)
}

/// The threads of a run. Dropping them stops the fits in progress.
pub(super) struct Workers {
    pool: rayon::ThreadPool,
    writer: Writer,
    stop: &'static AtomicBool,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

impl Workers {
    pub fn new(threads: usize, writer: Writer) -> Result<Self> {
        // A byte for each run is the price of a `Context` that is `Copy` and borrows nothing.
        Ok(Self { pool: thread_pool(threads)?, writer, stop: Box::leak(Box::default()) })
    }

    /// Computes and saves `tasks`. On an error or a stop it returns without waiting for running fits.
    pub fn compute(
        &mut self,
        study: &Arc<Study>,
        tasks: Vec<Task>,
        index: &mut Index,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        monitor.add_work(tasks.iter().map(Task::fits).sum());
        let threads = self.pool.current_num_threads();
        let (study, queue) = (Arc::clone(study), Queue { tasks: Mutex::new(tasks.into()), threads });
        let (sender, results) = sync_channel(QUEUED_BATCHES_PER_THREAD * threads);
        let stop = self.stop;
        self.pool.spawn_broadcast(move |_| {
            if let Err(error) = work(&study, &queue, stop, &sender) {
                sender.send(Err(error)).ok();
            }
        });
        let mut saved = Instant::now();
        loop {
            let stopping = monitor.should_stop();
            let (first, finished) = match results.recv_timeout(POLL_EVERY) {
                Ok(batch) => (Some(batch), false),
                Err(error) => (None, error == RecvTimeoutError::Disconnected),
            };
            for batch in first.into_iter().chain(results.try_iter().take(QUEUED_BATCHES_PER_THREAD * threads)) {
                let batch = batch.or_else(|error| self.writer.save().and(Err(error)))?;
                monitor.advance(batch.label.replicates.len() as u64);
                self.writer.add(index, batch)?;
            }
            if finished || stopping || saved.elapsed() > SAVE_EVERY {
                self.writer.save()?;
                saved = Instant::now();
            }
            if stopping {
                anyhow::bail!(
                    "interrupted; the finished fits are saved, and the same command carries on, without any --redo"
                );
            } else if finished {
                return Ok(());
            }
        }
    }
}
