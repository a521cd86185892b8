//! The engine on awkward densities: it must give a right answer or say that it has none.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use simnuts_sampler::{
    CHAINS, Error, History, LogDensity, Problem, Random, Run, Sampler, Settings, Whitening,
    diagnostics::{mcse_mean, mcse_sd},
    sample,
};

/// Independent coordinates, each with a log-density and its slope.
struct Product {
    dim: usize,
    term: fn(usize, f64) -> (f64, f64),
    start: fn(usize) -> f64,
    starts_given: AtomicUsize,
    cost: usize,
    has_exact_gradient: bool,
}

impl LogDensity for Product {
    fn dim(&self) -> usize {
        self.dim
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let mut total = 0.0;
        for k in 0..self.dim {
            let (value, slope) = (self.term)(k, x[k]);
            (total, gradient[k]) = (total + value, slope);
        }
        total
    }

    fn names(&self) -> Vec<String> {
        (0..self.dim).map(|k| format!("x{k}")).collect()
    }

    fn start(&self, _: &mut Random) -> Vec<f64> {
        vec![(self.start)(self.starts_given.fetch_add(1, Relaxed)); self.dim]
    }

    fn cost(&self) -> usize {
        self.cost
    }

    fn has_exact_gradient(&self) -> bool {
        self.has_exact_gradient
    }
}

fn product(dim: usize, term: fn(usize, f64) -> (f64, f64), start: fn(usize) -> f64) -> Product {
    Product { dim, term, start, starts_given: AtomicUsize::new(0), cost: 0, has_exact_gradient: true }
}

fn normal(x: f64, mean: f64, sd: f64) -> (f64, f64) {
    (-0.5 * ((x - mean) / sd).powi(2), (mean - x) / (sd * sd))
}

/// The log of a Gamma(shape) variable, which is skewed.
fn log_gamma(x: f64, shape: f64) -> (f64, f64) {
    (shape * x - x.exp(), shape - x.exp())
}

fn run(density: &Product, sampler: Sampler) -> Result<Run, Error> {
    sample(density, &Settings { sampler, ess: 1000, ..Settings::default() })
}

/// Within 4.5 Monte Carlo errors, which a correct sampler exceeds once in 150,000 times.
fn assert_moments(run: &Run, moments: impl Fn(usize) -> (f64, f64)) {
    assert_eq!(run.problem, None, "{}", run.sampler);
    for (k, summary) in run.summaries.iter().enumerate() {
        let (draws, (mean, sd)) = (run.column(k), moments(k));
        assert!((summary.mean - mean).abs() < 4.5 * mcse_mean(&draws, CHAINS), "{}: {summary:?}", run.sampler);
        assert!((summary.sd - sd).abs() < 4.5 * mcse_sd(&draws, CHAINS), "{}: {summary:?}", run.sampler);
    }
}

fn exact_samplers() -> impl Iterator<Item = Sampler> {
    Sampler::ALL.into_iter().filter(|sampler| sampler.is_exact())
}

#[test]
fn a_start_where_the_gradient_is_zero() {
    for sampler in exact_samplers() {
        assert_moments(&run(&product(3, |_, x| normal(x, 0.0, 1.0), |_| 0.0), sampler).unwrap(), |_| (0.0, 1.0));
    }
}

#[test]
fn scales_from_a_millionth_to_a_hundred_thousand() {
    let density = product(12, |k, x| normal(x, 0.0, 10_f64.powi(k as i32 - 6)), |_| 1.0);
    for sampler in [Sampler::Auto, Sampler::Nuts, Sampler::WhitenedNuts] {
        assert_moments(&run(&density, sampler).unwrap(), |k| (0.0, 10_f64.powi(k as i32 - 6)));
    }
}

#[test]
fn a_mean_of_a_hundred_thousand() {
    for sampler in [Sampler::Auto, Sampler::Nuts, Sampler::WhitenedNuts] {
        assert_moments(&run(&product(3, |_, x| normal(x, 1e5, 1.0), |_| 0.5), sampler).unwrap(), |_| (1e5, 1.0));
    }
}

#[test]
fn a_constant_gradient_component() {
    // Constant on each side of a peak: a Laplace distribution.
    let laplace = product(2, |k, x| if k == 0 { (-x.abs(), -x.signum()) } else { normal(x, 0.0, 1.0) }, |_| 1.5);
    assert_moments(&run(&laplace, Sampler::Auto).unwrap(), |k| (0.0, [2_f64.sqrt(), 1.0][k]));
    // Constant everywhere: no posterior exists.
    let flat = product(2, |k, x| if k == 0 { (0.0, 0.0) } else { normal(x, 0.0, 1.0) }, |_| 1.5);
    let rising = product(2, |k, x| if k == 0 { (x, 1.0) } else { normal(x, 0.0, 1.0) }, |_| 1.5);
    for density in [flat, rising] {
        assert!(run(&density, Sampler::Auto).map_or(true, |run| run.problem.is_some()));
    }
}

#[test]
fn a_region_where_the_density_is_nan() {
    let far = product(
        2,
        |_, x| if x > 5.0 { (f64::NAN, f64::NAN) } else { normal(x, 0.0, 1.0) },
        |k| if k == 0 { 6.0 } else { 1.0 },
    );
    assert_moments(&run(&far, Sampler::Auto).unwrap(), |_| (0.0, 1.0));
    let near = product(2, |_, x| if x > 1.0 { (f64::NAN, f64::NAN) } else { normal(x, 0.0, 1.0) }, |_| 0.5);
    assert!(run(&near, Sampler::Auto).unwrap().problem.unwrap().to_string().starts_with("too many divergences"));
    let everywhere = product(2, |_, _| (f64::NAN, 0.0), |_| 0.5);
    assert!(exact_samplers().all(|sampler| matches!(run(&everywhere, sampler), Err(Error::NoStart))));
}

#[test]
fn a_chain_in_another_mode_shows_unless_it_can_jump() {
    // A narrow mode at 0 and, with three times the mass, a wide one at 50.
    let term = |_, x| if x > 25.0 { normal(x, 50.0, 3.0) } else { normal(x, 0.0, 1.0) };
    let density = || product(1, term, |k| if k == 2 { 49.0 } else { 0.5 });
    assert!(matches!(run(&density(), Sampler::Nuts).unwrap().problem, Some(Problem::Disagreement { .. })));
    let variance: f64 = 0.25 + 0.75 * (9.0 + 2500.0) - 37.5 * 37.5;
    assert_moments(&run(&density(), Sampler::Auto).unwrap(), |_| (37.5, variance.sqrt()));
}

#[test]
fn an_attempt_that_met_trouble_is_not_forgotten() {
    let term = |_, x| normal(x, if x > 25.0 { 50.0 } else { 0.0 }, 1.0);
    let (settings, mut history) = (Settings { sampler: Sampler::Nuts, ..Settings::default() }, History::default());
    history.sample(&product(1, term, |k| if k == 2 { 49.0 } else { 0.5 }), &settings).unwrap();
    // Left to itself, this one would converge without ever seeing the other mode.
    let blind = product(1, term, |_| 0.5);
    assert_eq!(sample(&blind, &settings).unwrap().problem, None);
    let problem = history.sample(&blind, &settings).unwrap().problem;
    assert!(matches!(problem, Some(Problem::Unvisited { value, .. }) if value > 25.0), "{problem:?}");
    assert_eq!(history.attempts.len(), 2);
}

#[test]
fn no_run_grows_to_dilute_its_divergences() {
    // About one draw in a thousand reaches the edge.
    let edged = |_, x| if x > 3.5 { (f64::NAN, f64::NAN) } else { normal(x, 0.0, 1.0) };
    let mut diverged = 0;
    for seed in 0..60 {
        let settings = Settings { sampler: Sampler::WhitenedHmc, seed, retry: false, ..Settings::default() };
        let run = sample(&product(1, edged, |_| 0.5), &settings).unwrap();
        let first_batch = run.chains.iter().flat_map(|chain| &chain.steps[..200]);
        if first_batch.filter(|step| step.divergent).count() == 1
            && run.min_ess() * 800.0 > 600.0 * run.draw_count() as f64
        {
            assert!(run.draw_count() == 800 && matches!(run.problem, Some(Problem::Divergences { .. })), "{seed}");
            diverged += 1;
        }
    }
    assert!(diverged >= 3, "{diverged}");
}

#[test]
fn refined_trajectories_stay_exact() {
    // The mean and variance of the log of a Gamma(2) variable are digamma(2) and trigamma(2).
    let moments = |_| (1.0 - std::f64::consts::EULER_GAMMA, (std::f64::consts::PI.powi(2) / 6.0 - 1.0).sqrt());
    for cost in [0, usize::MAX] {
        let density = Product { cost, ..product(2, |_, x| log_gamma(x, 2.0), |_| 0.0) };
        let run = sample(&density, &Settings { ess: 100_000, ..Settings::default() }).unwrap();
        assert_moments(&run, moments);
        // A first try that is run again counts as rejected, and one on the cubic expansion evaluates the density once.
        let refined = run.steps().filter(|step| step.acceptance == 0.0 && !step.divergent).count();
        let cubic = run.steps().filter(|step| step.evaluations == 1 && step.step_size < 0.7).count();
        assert!(refined > 100, "{refined}");
        assert_eq!(cubic > run.draw_count() / 2, cost > 0, "{cubic} of {}", run.draw_count());
    }
}

#[test]
fn a_gradient_that_is_far_off_in_a_tail_gives_way_to_differences() {
    let off = |_, x: f64| (-0.5 * x * x, if x > 1.5 { 30.0 } else { -x });
    let normal = Whitening { centre: vec![0.0; 2].into(), root: nalgebra::DMatrix::identity(2, 2) };
    let run = |has_exact_gradient| {
        let density = Product { has_exact_gradient, ..product(2, off, |_| 0.0) };
        History::default().try_around(&density, &normal, &Settings { ess: 4000, ..Settings::default() }).unwrap()
    };
    assert!(matches!(run(true).problem, Some(Problem::Divergences { .. })));
    assert_moments(&run(false), |_| (0.0, 1.0));
}

#[test]
fn a_nearly_normal_posterior_takes_few_evaluations_on_any_number_of_threads() {
    let density = Product { cost: usize::MAX, ..product(10, |_, x| log_gamma(x, 200.0), |_| 5.0) };
    let [one, three] =
        [1, 3].map(|threads| sample(&density, &Settings { threads, ess: 2000, ..Settings::default() }).unwrap());
    assert_eq!(one.column(3), three.column(3));
    assert!((one.evaluations as f64) < 2.0 * one.min_ess(), "{} for {}", one.evaluations, one.min_ess());
}
