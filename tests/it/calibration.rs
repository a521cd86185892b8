//! Simulation-based calibration passes for our models, and fails for a wrong one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use simnuts::{
    AutoDiff, Design, DualDensity, DualNum, Frame, Generator, Random, Registry, Sampling, fit_density,
    methods::regression,
    models::{draw, regression::RegressionCalibration},
    study::{Build, Config, Folder, Job, Monitor, Study},
};

use crate::support::{Scratch, filter, number, only, repository};

#[test]
#[ignore = "slow, so .ci/run runs it"]
fn our_models_pass() {
    let scratch = Scratch::new();
    for (model, scenarios) in [("feno", "1"), ("regression", "1-8"), ("groups", "3,11,17,20,22"), ("fanova", "1")] {
        let options = format!("--scenarios {scenarios} --replicates 150 --out {model}");
        let ended = scratch.run(&format!("simnuts run \"$REPO/sim-configs/calibration-{model}.toml\" {options}"));
        let summary = scratch.table(&format!("{model}/summary"));
        let tests = filter(&summary, &[("subset", "own"), ("measure", "rank_uniformity")]);
        assert!(
            tests.len() >= 6
                && tests
                    .iter()
                    .all(|row| number(row, "value") > 1e-4 / tests.len() as f64 && number(row, "n") >= 147.0),
            "{}",
            ended.out
        );
        assert!(scratch.read(&format!("{model}/report.html")).contains("Rank plots"));
    }
}

#[test]
fn two_replicates_are_too_few_to_judge() {
    let scratch = Scratch::new();
    let ended = scratch
        .run("simnuts run \"$REPO/sim-configs/calibration-regression.toml\" --scenarios 1 --replicates 2 --out few");
    assert!(ended.out.contains("too few to judge") && !ended.out.contains(" pass  "), "{}", ended.out);
    assert!(!scratch.read("few/report.html").contains("The ranks are consistent"));
}

/// sigma ~ Gamma(2, 1), and three observations of N(0, sigma).
#[derive(Default, Serialize, Deserialize)]
struct Scale {}

impl Generator for Scale {
    type Data = f64;
    const DRAWS_FROM_PRIOR: bool = true;

    fn parameters(&self) -> Vec<String> {
        vec!["sigma".into()]
    }

    fn generate(&self, rng: &mut Random) -> (f64, Vec<f64>) {
        let sigma = draw::gamma(2.0, rng);
        ((0..3).map(|_| (sigma * draw::normal(rng)).powi(2)).sum(), vec![sigma])
    }

    fn table(&self, _: &f64) -> Frame {
        Frame::default()
    }
}

struct LogScale {
    squares: f64,
    jacobian: f64,
}

impl DualDensity for LogScale {
    fn names(&self) -> Vec<String> {
        vec!["sigma".into()]
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        x[0] * (1.0 - 3.0 + self.jacobian) - x[0].exp() - (x[0] * -2.0).exp() * (self.squares / 2.0)
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.push(x[0].exp());
    }
}

struct Unwatched;

impl Monitor for Unwatched {
    fn add_work(&self, _: u64) {}

    fn advance(&self, _: u64) {}

    fn should_stop(&self) -> bool {
        false
    }
}

#[test]
fn a_dropped_jacobian_fails_and_a_mixture_of_builds_is_mentioned() {
    let design = Design::<Scale>::default()
        .function("right", |&squares, context| {
            fit_density(&AutoDiff::<_, 1>(LogScale { squares, jacobian: 1.0 }), Sampling::default(), context)
        })
        .function("wrong", |&squares, context| {
            fit_density(&AutoDiff::<_, 1>(LogScale { squares, jacobian: 0.0 }), Sampling::default(), context)
        });
    let config = Config::parse("generator = 'scale'\nmethods = ['right', 'wrong']", &[]).unwrap();
    let (study, scratch) =
        (Arc::new(Study::new(config, &Registry::default().with("scale", design)).unwrap()), Scratch::new());
    for (replicates, instruction_set) in [(250, "one"), (500, "another")] {
        let (job, build) = (
            Job { replicates: Some(replicates), ..Job::default() },
            Build { version: "0".into(), instruction_set: instruction_set.into(), program: None },
        );
        Folder::for_study(&scratch.path("study"), &study).unwrap().run(&study, &job, 2, build, &Unwatched).unwrap();
    }
    assert!(scratch.run("simnuts summarize study").out.contains("FAIL"));
    assert!(scratch.run("simnuts status study").out.contains("mixture of builds"));
    let summary = scratch.table("study/summary");
    let p = |method| {
        number(only(&summary, &[("method", method), ("subset", "own"), ("measure", "rank_uniformity")]), "value")
    };
    assert!(p("right") > 1e-4 && p("wrong") < 1e-6, "{} {}", p("right"), p("wrong"));
}

#[test]
fn a_bias_of_a_fifth_of_an_sd_is_caught() {
    let design = Design::<RegressionCalibration>::default().function("regression", |(model, priors), context| {
        let mut fit = regression::fit(model, priors, Sampling::default(), context)?;
        let shift = 0.2 * fit.estimates[1].std_error;
        fit.draws[1].iter_mut().for_each(|draw| *draw += shift);
        Ok(fit)
    });
    let text = std::fs::read_to_string(repository("sim-configs/calibration-groups.toml")).unwrap();
    let (registry, scratch) = (Registry::default().with("regression-calibration", design), Scratch::new());
    let study = Arc::new(Study::new(Config::parse(&text, &[]).unwrap(), &registry).unwrap());
    let job = Job { scenarios: Some("14".parse().unwrap()), ..Job::default() };
    let build = Build { version: "0".into(), instruction_set: "one".into(), program: None };
    Folder::for_study(&scratch.path("study"), &study).unwrap().run(&study, &job, 2, build, &Unwatched).unwrap();
    assert!(scratch.run("simnuts summarize study").out.contains("FAIL"));
    let summary = scratch.table("study/summary");
    let p = |parameter| {
        number(only(&summary, &[("parameter", parameter), ("subset", "own"), ("measure", "rank_uniformity")]), "value")
    };
    assert!(p("x") > 1e-4 && p("treatment") < 1e-4, "{} {}", p("x"), p("treatment"));
}
