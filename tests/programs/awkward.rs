//! Methods that hang, crash and change, for the tests. `EDIT` in the environment stands for an edit of the code.

use std::{process::ExitCode, thread::sleep, time::Duration};

use serde::{Deserialize, Serialize};
use simnuts::{
    Column, Context, Design, Estimate, Fit, Frame, Generator, Method, Problem, Random, Result, TableGenerator,
    anyhow::ensure, rand::RngExt, rand_distr::StandardNormal,
};

fn is_edited(part: &str) -> bool {
    std::env::var("EDIT").is_ok_and(|edit| edit == part)
}

#[derive(Serialize, Deserialize)]
struct Point {
    size: usize,
    sd: f64,
}

impl Default for Point {
    fn default() -> Self {
        Self { size: 1, sd: if is_edited("sd") { 2.0 } else { 1.0 } }
    }
}

impl Generator for Point {
    type Data = f64;

    fn parameters(&self) -> Vec<String> {
        vec!["mu".into()]
    }

    fn generate(&self, rng: &mut Random) -> (f64, Vec<f64>) {
        (self.sd * rng.sample::<f64, _>(StandardNormal) + f64::from(is_edited("generator")), vec![0.0])
    }

    fn table(&self, &y: &f64) -> Frame {
        Frame::default().with("y", Column::floats([y]))
    }
}

fn plain(&y: &f64, context: &Context) -> Result<Fit> {
    Ok(vec![Estimate::symmetric(y, 1.0, context.z())].into())
}

#[derive(Serialize, Deserialize)]
struct Shrunk {
    factor: f64,
}

impl Default for Shrunk {
    fn default() -> Self {
        Self { factor: if is_edited("default") { 0.25 } else { 0.5 } }
    }
}

impl Method<Point> for Shrunk {
    fn fit(&self, y: &f64, context: &Context) -> Result<Fit> {
        plain(&(self.factor * y + if is_edited("shrunk") { 1e-4 } else { 0.0 }), context)
    }
}

/// y = effect × x + noise, which fails for one data set in ten.
struct Line(usize, f64);

impl TableGenerator for Line {
    fn parameters(&self) -> Vec<String> {
        vec!["x".into()]
    }

    fn generate(&self, rng: &mut Random) -> Result<(Frame, Vec<f64>)> {
        ensure!(rng.random_bool(0.9), "bad luck");
        let x: Vec<f64> = (0..self.0).map(|_| rng.sample(StandardNormal)).collect();
        let y = Column::floats(x.iter().map(|x| self.1 * x + rng.sample::<f64, _>(StandardNormal)));
        Ok((Frame::default().with("x", Column::Float(x)).with("y", y), vec![self.1]))
    }
}

fn main() -> ExitCode {
    let design = Design::<Point>::default()
        .function("plain", plain)
        .method("shrunk", |options: Shrunk| options)
        .function("endless", |y, context| {
            while std::hint::black_box(*y > 0.0) {}
            plain(y, context)
        })
        .function("slow", |y, context| {
            sleep(Duration::from_millis(if *y > 0.0 { 400 } else { 0 }));
            println!("what a method prints harms nothing");
            plain(y, context)
        })
        .function("crashing", |y, context| if *y > 0.0 { std::process::exit(7) } else { plain(y, context) })
        .function("rich", |&y, _| {
            let estimate = Estimate { p_value: if y > 0.0 { 0.01 } else { 0.05 }, ..Estimate::point(y) };
            let problem = (y < -1.0).then(|| Problem::new("too low: far too low", y).advising("Aim higher."));
            Ok(Fit { problem, ..vec![estimate].into() }.with_extra("size", [y * y]).with_extra("twice", [2.0 * y]))
        })
        .reading(|table| Ok(table.column("y")?.numbers()?[0]));
    let registry = simnuts::methods::registry().with("point", design).with_table_generator("line", |settings| {
        Ok(Line(settings["n"].as_u64().unwrap_or(0) as usize, settings["effect"].as_f64().unwrap_or(0.0)))
    });
    simnuts::main(registry)
}
