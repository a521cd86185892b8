//! Vector code against the standard library and libm.

use proptest::{prelude::*, test_runner::RngSeed};
use simnuts_lanes::{Real, Task, dispatch, normal_cdf, partials};

/// Checks every function at one point.
struct At(f64);

fn check<T: Real>(x: f64, precision: f64) {
    let lanes = T::from_fn(|lane| x * (1.0 + lane as f64 / 64.0));
    let close = |name: &str, found: T, exact: fn(f64) -> f64, precision: f64, floor: f64| {
        for lane in 0..T::WIDTH {
            let (found, exact) = (found.lane(lane), exact(lanes.lane(lane)));
            assert!((found - exact).abs() <= precision * (exact.abs() + floor), "{name}({x}): {found} vs {exact}");
        }
    };
    close("exp", lanes.exp(), f64::exp, precision, 0.0);
    close("exp2", lanes.exp2(), f64::exp2, precision, 0.0);
    close("exp_m1", lanes.exp_m1(), f64::exp_m1, precision, 0.0);
    close("ln", lanes.abs().ln(), |x| x.abs().ln(), precision, 0.0);
    close("ln_1p", lanes.abs().ln_1p(), |x| x.abs().ln_1p(), precision, 0.0);
    assert!((-lanes.abs()).ln().lane(0).is_nan());
    let nan = T::splat(f64::NAN);
    assert!([nan.at_least(lanes), nan.at_most(lanes), nan.exp()].iter().all(|own| own.lane(0).is_nan()));

    fn cdf(z: f64) -> f64 {
        libm::erfc(-z / 2_f64.sqrt()) / 2.0
    }
    let density_over_cdf = |z: f64| (-z * z / 2.0).exp() / std::f64::consts::TAU.sqrt() / cdf(z);
    close("ln Φ", normal_cdf(lanes).ln, |z| cdf(z).ln(), 1e-6, 1.0);
    close("Mills ratio", normal_cdf(lanes).mills, density_over_cdf, 1e-6, 1.0);

    let (_, slopes) = partials([lanes, T::splat(2.0), T::splat(3.0)], |[a, b, c]| a * a * b + c);
    close("d/da", slopes[0], |a| 4.0 * a, precision, 0.0);
    close("d/db", slopes[1], |a| a * a, precision, 0.0);
}

impl Task for At {
    type Output = ();

    fn run<Single: Real, Double: Real>(self) {
        check::<Single>(self.0, 1e-6);
        check::<Double>(self.0, 2e-15);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn lanes_agree_with_scalars(magnitude in -12.0..3.3_f64, negative: bool) {
        dispatch(At(if negative { -magnitude.exp() } else { magnitude.exp() }));
    }
}
