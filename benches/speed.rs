//! Times gradients and whole fits on one core: `cargo bench --features divan`.

use divan::Bencher;
use simnuts::{
    LogDensity, Random,
    methods::{feno::with_forms, registry},
    models::{
        feno::{FenoPriors, FenoScenario, Truncation, hierarchical::Model},
        regression::{RegressionCalibration, RegressionPosterior},
    },
    rand::SeedableRng,
    study::{Config, Generator, Study, config::interpret},
};

fn main() {
    divan::main();
}

fn time_gradient(bencher: Bencher, density: &dyn LogDensity) {
    let x = density.start(&mut Random::seed_from_u64(1));
    let mut gradient = x.clone();
    bencher.bench_local(|| density.log_density(divan::black_box(&x), &mut gradient));
}

/// With 1,000 participants.
#[divan::bench(args = ["marginal", "joint"])]
fn feno_gradient(bencher: Bencher, form: &str) {
    let (data, _) = FenoScenario::new(1000, 0.1).generate(&mut Random::seed_from_u64(1));
    let priors = &FenoPriors::default();
    let model =
        Model { data: &data, design: &data.design, priors, truncation: Truncation::Joint, with_averages: false };
    with_forms(model, |marginal, joint| time_gradient(bencher, if form == "joint" { joint } else { marginal }));
}

/// With 1,000 rows and a smooth.
#[divan::bench(args = ["student", "logistic", "ordinal"])]
fn regression_gradient(bencher: Bencher, family: &str) {
    let text = include_str!("../sim-configs/calibration-regression.toml");
    let overrides = [&format!("family={family}"), "rows=1000", "levels=4", "formula=y ~ treatment + s(x, k=20)"];
    let settings = Config::parse(text, &overrides.map(String::from)).unwrap().settings;
    let ((model, priors), _) =
        interpret::<RegressionCalibration>(settings).unwrap().generate(&mut Random::seed_from_u64(1));
    time_gradient(bencher, &RegressionPosterior::new(&model, &priors).unwrap());
}

fn time_fits(bencher: Bencher, config: &str, scenario: usize, method: &str) {
    let study = Study::new(Config::parse(config, &[]).unwrap(), &registry()).unwrap();
    let (method, mut replicate) = (study.select_methods(&[method.into()]).unwrap()[0], 0);
    let next = || {
        replicate += 1;
        study.replicate(scenario - 1, replicate)
    };
    bencher.with_inputs(next).bench_local_refs(|replicate| replicate.fit(method, false));
}

/// Replicates of the paper's scenario 11.
#[divan::bench(args = ["u-hb", "u-nlme", "ts-nlme", "ts-nls", "ts-hma"])]
fn feno_fit(bencher: Bencher, method: &str) {
    time_fits(bencher, include_str!("../sim-configs/feno.toml"), 11, method);
}

#[divan::bench(args = ["student", "gaussian"])]
fn trial_fit(bencher: Bencher, method: &str) {
    time_fits(bencher, include_str!("../sim-configs/trial.toml"), 1, method);
}
