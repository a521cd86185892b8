//! The threads that compute fits, and the loop that saves them.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{
        Arc, Mutex, PoisonError,
        mpsc::{RecvTimeoutError, SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use itertools::Itertools;

use crate::{
    Monitor, Study,
    pieces::{Batch, Index, LONGEST_BATCH, Writer},
};

/// The name of the threads that run methods. Their panics become failed fits, and need no printing.
pub const WORKER_THREAD: &str = "simnuts-worker";
const SAVE_EVERY: Duration = Duration::from_secs(1);
/// About how long a worker keeps finished fits to itself.
const HAND_OVER_EVERY: Duration = Duration::from_millis(200);

/// Consecutive replicates of one scenario that lack the same methods.
#[derive(Clone)]
pub(super) struct Task {
    pub scenario: usize,
    pub replicates: Range<u32>,
    /// Each method's place in the study, and its series.
    pub methods: Arc<[(usize, u64)]>,
}

impl Task {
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

/// Works until the queue is empty or nobody is listening.
fn work(study: &Study, queue: &Queue, results: &SyncSender<Batch>) -> Option<()> {
    // How many replicates go in a batch changes no result, so it may follow the clock.
    let (mut scenario, mut most) = (usize::MAX, 1);
    while let Some(task) = queue.take(|next| if next == scenario { most } else { 1 }) {
        let began = Instant::now();
        let mut handed_over = began;
        let mut batches =
            task.methods.iter().map(|&(_, series)| Batch::starting(series, task.replicates.start)).collect_vec();
        let hand_over = |batches: &mut [Batch]| {
            batches.iter_mut().filter(|batch| !batch.replicates.is_empty()).try_for_each(|batch| {
                results.send(std::mem::replace(batch, Batch::starting(batch.series, batch.replicates.end))).ok()
            })
        };
        for number in task.replicates.clone() {
            let replicate = study.replicate(task.scenario, number);
            for (index, &(method, _)) in task.methods.iter().enumerate() {
                batches[index].push(&replicate.fit(method, false).0);
                if handed_over.elapsed() > HAND_OVER_EVERY {
                    hand_over(&mut batches)?;
                    handed_over = Instant::now();
                }
            }
        }
        hand_over(&mut batches)?;
        let count = task.replicates.len() as u32;
        (scenario, most) = (
            task.scenario,
            if began.elapsed() < HAND_OVER_EVERY / 2 { 2 * count } else { count / 2 }.clamp(1, LONGEST_BATCH as u32),
        );
    }
    Some(())
}

pub(super) struct Crew {
    pool: rayon::ThreadPool,
    writer: Writer,
}

impl Crew {
    pub fn new(threads: usize, writer: Writer) -> Result<Self> {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| WORKER_THREAD.into()).build()?;
        Ok(Self { pool, writer })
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
        let (sender, results) = sync_channel(64 * threads);
        self.pool.spawn_broadcast(move |_| work(&study, &queue, &sender).unwrap_or_default());
        let mut saved = Instant::now();
        loop {
            let stopping = monitor.should_stop();
            let (first, finished) = match results.recv_timeout(Duration::from_millis(50)) {
                Ok(batch) => (Some(batch), false),
                Err(error) => (None, error == RecvTimeoutError::Disconnected),
            };
            for batch in first.into_iter().chain(results.try_iter().take(64 * threads)) {
                self.writer.add(index, &batch)?;
                monitor.advance(batch.replicates.len() as u64);
            }
            if finished || stopping || saved.elapsed() > SAVE_EVERY {
                self.writer.save(index)?;
                saved = Instant::now();
            }
            if stopping {
                anyhow::bail!("interrupted; the finished fits are saved, and the same command carries on");
            } else if finished {
                return Ok(());
            }
        }
    }
}
