//! The diagnostics against those of the R package posterior 1.4.0 on the same draws.

use simnuts_sampler::{
    diagnostics::{Summarizer, mcse_mean, mcse_sd},
    pareto::pareto_k,
};

/// The length of a chain, its autocorrelation, a shift between chains, and whether there are ties.
type Recipe = (usize, f64, f64, bool);

/// rhat, ess_bulk, ess_tail, mcse_mean, mcse_sd and the 2.5% quantile.
const FROM_R: [(Recipe, [f64; 6]); 6] = [
    (
        (200, 0.0, 0.0, false),
        [1.0015471183e+00, 7.4840155774e+02, 7.3640614440e+02, 1.0773515893e-02, 5.1827743275e-03, 6.2433630834e-01],
    ),
    (
        (500, 0.7, 0.0, false),
        [1.0075905682e+00, 3.6962063960e+02, 7.6418385936e+02, 2.3424132911e-02, 1.5947681241e-02, 4.6654704409e-01],
    ),
    (
        (300, -0.6, 0.0, false),
        [1.0003213190e+00, 3.6950174953e+03, 1.0727080769e+03, 6.5641991297e-03, 1.0531701600e-02, 4.9977088484e-01],
    ),
    (
        (1000, 0.995, 0.0, false),
        [1.5226551257e+00, 7.2452107763e+00, 1.9729760252e+01, 3.4797288534e+02, 1.2357048737e+03, 2.1796067322e-02],
    ),
    (
        (100, 0.3, 0.5, false),
        [1.9100667394e+00, 6.1080213714e+00, 3.8194152676e+01, 2.5958359628e-01, 8.4798552808e-02, 1.1637872061e+00],
    ),
    (
        (400, 0.5, 0.0, true),
        [1.0015180685e+00, 5.6821912026e+02, 8.2615137344e+02, 7.5031403566e-02, 3.8160727635e-02, 3.0000000000e+00],
    ),
];

/// Four chains from the minimal standard generator, which R can reproduce exactly.
fn draws((length, correlation, shift, has_ties): Recipe) -> Vec<f64> {
    let (mut state, mut draws) = (1_u64, Vec::new());
    for chain in 1..=4 {
        let mut value = 0.0_f64;
        for _ in 0..length {
            state = state * 48_271 % 2_147_483_647;
            value = correlation * value + state as f64 / 2_147_483_647.0 - 0.5;
            let draw = value.exp() + shift * f64::from(chain);
            draws.push(if has_ties { (5.0 * draw).round() } else { draw });
        }
    }
    draws
}

#[test]
fn equal_those_of_posterior() {
    for (recipe, expected) in FROM_R {
        let draws = draws(recipe);
        let summary = Summarizer::new(4, recipe.0, 0.95).summarize(&draws);
        let found =
            [summary.rhat, summary.ess_bulk, summary.ess_tail, mcse_mean(&draws, 4), mcse_sd(&draws, 4), summary.low];
        for (found, expected) in found.into_iter().zip(expected) {
            assert!((found / expected - 1.0).abs() < 1e-8, "{recipe:?}: {found} vs {expected}");
        }
    }
}

#[test]
fn one_stuck_chain_shows() {
    let mut draws = draws((500, 0.0, 0.0, false));
    draws[..500].fill(1.0);
    assert!(Summarizer::new(4, 500, 0.95).summarize(&draws).rhat > 1.1);
}

#[test]
fn pareto_k_equals_that_of_loo() {
    // loo::psis on the quantiles of Pareto distributions.
    for (shape, from_r) in [(0.3, 0.3320548), (0.9, 0.8264136)] {
        let weights: Vec<f64> = (0..500).map(|k| ((f64::from(k) + 0.5) / 500.0).powf(-shape)).collect();
        assert!((pareto_k(&weights) - from_r).abs() < 1e-6, "{}", pareto_k(&weights));
    }
}
