//! Keeps four chains alive, on one thread or several, and extends them on request.

use std::{
    sync::mpsc::{Receiver, Sender, channel},
    thread,
};

use rand::SeedableRng;

use crate::{CHAINS, Draws, Error, LogDensity, Random, Settings, Step};

/// Moves one chain.
pub(crate) trait Transition {
    /// Takes a draw and writes it to `position`.
    fn step(&mut self, position: &mut [f64]) -> Result<Step, Error>;
}

/// A warmed-up chain, and the evaluations that its warm-up took.
pub(crate) type Started<'a> = (Box<dyn Transition + 'a>, u64);

/// A tuned sampler, from which each thread starts its own chains: those of nuts-rs are not `Send`.
pub(crate) trait Kernel: Sync {
    fn name(&self) -> &'static str;

    fn start<'a>(&'a self, density: &'a dyn LogDensity, chain: usize, rng: Random) -> Result<Started<'a>, Error>;

    /// The fewest draws that could do, if it knows of a rare region that the diagnostics could overlook.
    fn least_draws(&self) -> usize {
        0
    }
}

/// New draws for each of a thread's chains, and the evaluations spent.
type Batch = Result<Vec<(usize, Draws, u64)>, Error>;

/// A chain that has started, and the stream for what its reports draw.
type Running<'a> = (Box<dyn Transition + 'a>, Random);

/// The chains of one thread.
struct Chains<'a> {
    density: &'a dyn LogDensity,
    kernel: &'a dyn Kernel,
    settings: &'a Settings,
    /// The number of names.
    reported: usize,
    chains: Vec<(usize, Option<Running<'a>>)>,
}

impl Chains<'_> {
    fn draw(&mut self, count: usize) -> Batch {
        let mut position = vec![0.0; self.density.dim()];
        let mut batch = Vec::new();
        for (chain, slot) in &mut self.chains {
            let mut evaluations = 0;
            let (transition, rng) = match slot {
                Some(running) => running,
                None => {
                    let mut seeds = Random::seed_from_u64(self.settings.seed);
                    let mut streams = std::iter::repeat_with(|| Random::from_rng(&mut seeds)).skip(2 * *chain);
                    let [moves, reports] = [(); 2].map(|()| streams.next().expect("endless"));
                    let started = self.kernel.start(self.density, *chain, moves)?;
                    evaluations += started.1;
                    slot.insert((started.0, reports))
                }
            };
            let mut draws = Draws { reported: Vec::with_capacity(count * self.reported), ..Draws::default() };
            for _ in 0..count {
                self.settings.check_stop()?;
                let step = transition.step(&mut position)?;
                evaluations += u64::from(step.evaluations);
                self.density.report_drawing(&position, rng, &mut draws.reported);
                draws.reported.truncate((draws.steps.len() + 1) * self.reported);
                draws.positions.extend(&position[..self.density.kept()]);
                draws.steps.push(step);
            }
            batch.push((*chain, draws, evaluations));
        }
        Ok(batch)
    }
}

/// Appends a number of draws to each chain, and returns the evaluations spent.
pub(crate) type Extend<'a> = &'a mut dyn FnMut(usize, &mut [Draws]) -> Result<u64, Error>;

/// Calls `work` with a function that extends the chains.
pub(crate) fn with_chains(
    density: &dyn LogDensity,
    kernel: &dyn Kernel,
    settings: &Settings,
    work: impl FnOnce(Extend) -> Result<(), Error>,
) -> Result<(), Error> {
    let threads = settings.threads.clamp(1, CHAINS);
    let of_thread = &|thread: usize| Chains {
        density,
        kernel,
        settings,
        reported: density.names().len(),
        chains: (thread..CHAINS).step_by(threads).map(|chain| (chain, None)).collect(),
    };
    thread::scope(|scope| {
        let spawn = |thread| {
            let ((order, orders), (deliver, deliveries)) = (channel(), channel());
            scope.spawn(move || {
                let mut own = of_thread(thread);
                orders.iter().try_for_each(|count| deliver.send(own.draw(count))).ok();
            });
            (order, deliveries)
        };
        let others: Vec<(Sender<usize>, Receiver<Batch>)> = (1..threads).map(spawn).collect();
        let mut own = of_thread(0);
        work(&mut |count, chains| {
            let lost = || Error::Stopped("a chain's thread panicked".into());
            others.iter().try_for_each(|(order, _)| order.send(count)).map_err(|_| lost())?;
            let mut batch = own.draw(count)?;
            for (_, deliveries) in &others {
                batch.extend(deliveries.recv().map_err(|_| lost())??);
            }
            let mut spent = 0;
            for (chain, draws, evaluations) in batch {
                if chains[chain].steps.is_empty() {
                    (chains[chain], spent) = (draws, spent + evaluations);
                    continue;
                }
                chains[chain].reported.extend(draws.reported);
                chains[chain].positions.extend(draws.positions);
                chains[chain].steps.extend(draws.steps);
                spent += evaluations;
            }
            Ok(spent)
        })
    })
}
