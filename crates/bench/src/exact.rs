//! Targets whose means and sds are known exactly.

use num_dual::DualNum;
use simnuts_sampler::{AutoDiff, DualDensity, LogDensity};

use crate::Known;

/// A log-density and its answers.
pub type Target = (Box<dyn LogDensity>, Vec<Known>);

pub(crate) fn indexed(name: &str, count: usize) -> impl Iterator<Item = String> {
    (1..=count).map(move |k| format!("{name}[{k}]"))
}

fn centred(density: impl LogDensity + 'static, sd: impl Fn(usize) -> f64) -> Target {
    let reference = density.names().into_iter().enumerate().map(|(k, name)| Known::exact(name, 0.0, sd(k))).collect();
    (Box::new(density), reference)
}

/// 100 dimensions with sds from 0.01 to 100, in which neighbours have correlation 0.9.
pub fn gaussian() -> Target {
    const CORRELATION: f64 = 0.9;
    struct Gaussian(Vec<f64>);
    impl LogDensity for Gaussian {
        fn dim(&self) -> usize {
            self.0.len()
        }

        fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
            let (mut total, mut before) = (0.0, 0.0);
            for (k, inverse_sd) in self.0.iter().enumerate() {
                let (now, precision) =
                    (x[k] * inverse_sd, if k == 0 { 1.0 } else { (1.0 - CORRELATION * CORRELATION).recip() });
                let innovation = now - CORRELATION * std::mem::replace(&mut before, now);
                total -= 0.5 * precision * innovation * innovation;
                gradient[k] = -precision * innovation * inverse_sd;
                if k > 0 {
                    gradient[k - 1] += precision * innovation * CORRELATION * self.0[k - 1];
                }
            }
            total
        }

        fn names(&self) -> Vec<String> {
            indexed("x", self.dim()).collect()
        }
    }
    let sd = |k: usize| 10_f64.powf(4.0 * k as f64 / 99.0 - 2.0);
    centred(Gaussian((0..100).map(|k| sd(k).recip()).collect()), sd)
}

/// Neal's funnel: v ~ N(0, 3) and nine x ~ N(0, exp(v / 2)).
pub fn funnel() -> Target {
    struct Funnel;
    impl DualDensity for Funnel {
        fn names(&self) -> Vec<String> {
            std::iter::once("v".into()).chain(indexed("z", 9)).collect()
        }

        fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
            -(x[0] * x[0] / 9.0 + x[1..].iter().map(|&x| x * x).sum::<D>() * (-x[0]).exp() + x[0] * 9.0) / 2.0
        }

        /// Each x over its sd, since x itself has tails too heavy for a Monte Carlo error.
        fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
            reported.extend(std::iter::once(x[0]).chain(x[1..].iter().map(|own| own * (-x[0] / 2.0).exp())));
        }
    }
    centred(AutoDiff::<_, 10>(Funnel), |k| if k == 0 { 3.0 } else { 1.0 })
}

/// x ~ N(0, 1) and y ~ N(x² − 1, 1).
pub fn banana() -> Target {
    struct Banana;
    impl DualDensity for Banana {
        fn names(&self) -> Vec<String> {
            vec!["x".into(), "y".into()]
        }

        fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
            -(x[0] * x[0] + (x[1] - x[0] * x[0] + 1.0).powi(2)) / 2.0
        }
    }
    centred(AutoDiff::<_, 2>(Banana), |k| [1.0, 3_f64.sqrt()][k])
}

/// Five independent Student-t variables with 6 degrees of freedom.
pub fn heavy_tail() -> Target {
    const NU: f64 = 6.0;
    struct HeavyTail;
    impl DualDensity for HeavyTail {
        fn names(&self) -> Vec<String> {
            indexed("x", 5).collect()
        }

        fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
            x.iter().map(|&x| x * x / NU + 1.0).product::<D>().ln() * (-(NU + 1.0) / 2.0)
        }
    }
    centred(AutoDiff::<_, 5>(HeavyTail), |_| (NU / (NU - 2.0)).sqrt())
}
