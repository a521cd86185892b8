//! The independence sampler against a posterior with known modes.

use rand::SeedableRng;
use simnuts_sampler::{
    AutoDiff, DualDensity, History, Mixture, Problem, Random, Settings, diagnostics::Summarizer, optimize::find_modes,
};

const LIGHT_MASS: f64 = 0.05;

/// `a` is the log of an exponential variable or, in the light mode, N(8, 1). `b` is minus such a log.
struct SkewedModes;

impl DualDensity for SkewedModes {
    fn names(&self) -> Vec<String> {
        vec!["a".into(), "b".into()]
    }

    fn log_density<D: num_dual::DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let light = (-(x[0] - 8.0).powi(2) / 2.0).exp() * (LIGHT_MASS / std::f64::consts::TAU.sqrt());
        ((x[0] - x[0].exp()).exp() * (1.0 - LIGHT_MASS) + light).ln() - x[1] - (-x[1]).exp()
    }
}

#[test]
fn skewed_modes_get_their_masses_and_their_tails() {
    let (density, mut rng) = (AutoDiff::<_, 2>(SkewedModes), Random::seed_from_u64(1));
    let modes = find_modes(&density, &[vec![0.5, 0.5], vec![7.0, 0.5]]).unwrap();
    let mut mixture = Mixture::fit(&density, &modes, &mut rng).unwrap();
    let run =
        mixture.sample(&density, &Settings { ess: 20_000, ..Settings::default() }, &mut Default::default()).unwrap();
    assert!(run.problem.is_none() && run.draw_count() < 80_000, "{:?} {}", run.problem, run.draw_count());

    let summarizer = Summarizer::new(4, run.draw_count() / 4, 0.95);
    let beyond_three = 1.0 - (-(-3.0_f64).exp()).exp();
    for (parameter, expected) in [(0, LIGHT_MASS), (1, beyond_three)] {
        let is_beyond: Vec<f64> = run.column(parameter).into_iter().map(|x| f64::from(x > 3.0)).collect();
        let share = summarizer.summarize(&is_beyond);
        let error = (expected * (1.0 - expected) / share.ess_bulk).sqrt();
        assert!((share.mean - expected).abs() < 4.0 * error, "{} vs {expected}", share.mean);
    }
}

#[test]
fn importance_weights_are_mended_or_reported() {
    let (density, mut rng) = (AutoDiff::<_, 2>(SkewedModes), Random::seed_from_u64(1));
    let modes = find_modes(&density, &[vec![0.5, 0.5], vec![7.0, 0.5]]).unwrap();
    let fitted = Mixture::fit(&density, &modes, &mut rng).unwrap();
    let sample = fitted.clone().importance_sample(&density, 0.001, &mut rng).unwrap();
    assert!(sample.problem.is_none() && sample.ess >= 400.0 && sample.pareto_k <= 0.7, "{:?}", sample.problem);
    assert!((sample.masses[1] - LIGHT_MASS).abs() < 4.0 * LIGHT_MASS / 100_f64.sqrt(), "{:?}", sample.masses);

    // A proposal for another density: near enough for patches to reach, and then hopelessly far.
    let near = fitted.clone().importance_sample(&AutoDiff::<_, 2>(Normal(-5.0)), 0.001, &mut rng).unwrap();
    let mean: f64 = near.draws.iter().map(|draw| draw.weight * draw.position[1]).sum();
    assert!(near.problem.is_none() && (mean - 5.0).abs() < 4.5 / near.ess.sqrt(), "{:?} {mean}", near.problem);
    let far = fitted.clone().importance_sample(&AutoDiff::<_, 2>(Normal(500.0)), 0.001, &mut rng).unwrap();
    assert!(matches!(far.problem, Some(Problem::Weights { .. })), "{:?}", far.problem);
}

#[test]
fn chains_that_stick_start_again_with_a_patched_proposal() {
    let (density, mut rng) = (AutoDiff::<_, 2>(SkewedModes), Random::seed_from_u64(1));
    let modes = find_modes(&density, &[vec![0.5, 0.5], vec![7.0, 0.5]]).unwrap();
    let (mut mixture, mut history) = (Mixture::fit(&density, &modes, &mut rng).unwrap(), History::default());
    // The proposal is for another density, and is thin where this one lies.
    let run = mixture.sample(&AutoDiff::<_, 2>(Normal(-5.0)), &Settings::default(), &mut history).unwrap();
    assert!(
        history.attempts.len() > 1 && history.attempts[0].problem.is_some() && run.problem.is_none(),
        "{history:?}"
    );
    for (own, mean) in run.summaries.iter().zip([0.0, 5.0]) {
        assert!((own.mean - mean).abs() < 4.5 / own.ess_bulk.sqrt(), "{own:?}");
    }
}

/// A standard normal with `b` centred at minus this.
struct Normal(f64);

impl DualDensity for Normal {
    fn names(&self) -> Vec<String> {
        SkewedModes.names()
    }

    fn log_density<D: num_dual::DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        -(x[0].powi(2) + (x[1] + self.0).powi(2)) / 2.0
    }
}
