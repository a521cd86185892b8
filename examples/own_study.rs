//! A study of your own: the sample mean against a Bayesian Student-t fit, under heavy tails.
//!
//!     cargo run --release --example own_study -- run examples/own_study.toml --out results/own

use serde::{Deserialize, Serialize};
use simnuts::{
    AutoDiff, Column, Context, Design, DualDensity, DualNum, Estimate, Fit, Frame, Generator, Random, Registry, Result,
    Sampling, fit_density, rand::RngExt, rand_distr::StudentT,
};

/// The settings of a scenario. Any of them can be a grid axis.
#[derive(Default, Serialize, Deserialize)]
struct Sample {
    size: usize,
    location: f64,
    nu: f64,
}

impl Generator for Sample {
    type Data = Vec<f64>;

    fn parameters(&self) -> Vec<String> {
        vec!["location".into()]
    }

    fn generate(&self, rng: &mut Random) -> (Vec<f64>, Vec<f64>) {
        let noise = StudentT::new(self.nu).expect("nu must be positive");
        ((0..self.size).map(|_| self.location + rng.sample(noise)).collect(), vec![self.location])
    }

    fn table(&self, data: &Vec<f64>) -> Frame {
        Frame::default().with("y", Column::Float(data.clone()))
    }
}

fn mean(y: &[f64], context: &Context) -> Result<Fit> {
    let (n, mean) = (y.len() as f64, y.iter().sum::<f64>() / y.len() as f64);
    let variance = y.iter().map(|y| (y - mean).powi(2)).sum::<f64>() / (n - 1.0);
    Ok(vec![Estimate::symmetric(mean, (variance / n).sqrt(), context.t(n - 1.0))].into())
}

/// y ~ t(3, location, scale), with flat priors on the location and the log of the scale.
struct Robust<'a>(&'a [f64]);

impl DualDensity for Robust<'_> {
    fn names(&self) -> Vec<String> {
        vec!["location".into()]
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let (location, scale) = (x[0], x[1].exp());
        self.0.iter().map(|&y| (((location - y) / scale).powi(2) / 3.0).ln_1p() * -2.0 - x[1]).sum()
    }
}

fn main() -> std::process::ExitCode {
    let design = Design::<Sample>::default()
        .function("mean", |y, context| mean(y, context))
        .function("robust", |y, context| fit_density(&AutoDiff::<_, 2>(Robust(y)), Sampling::default(), context))
        // For `fit sample FILE`.
        .reading(|table| Ok(table.column("y")?.numbers()?.into_iter().filter(|y| !y.is_nan()).collect()));
    simnuts::main(Registry::default().with("sample", design))
}
