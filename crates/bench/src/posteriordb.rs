//! Six posteriors of posteriordb (Magnusson, Bürkner and Vehtari). The data come from the user's folder.

use std::path::Path;

use anyhow::{Context, Result};
use num_dual::DualNum;
use serde::{Deserialize, de::DeserializeOwned};
use simnuts_models::{Number, prior::Prior, softplus};
use simnuts_sampler::{AutoDiff, DualDensity, LogDensity};
use simnuts_store::{InputError, read_text, require};

use crate::exact::indexed;

type Load = fn(&Path) -> Result<Box<dyn LogDensity>>;

pub(crate) const TARGETS: [(&str, Load); 6] = [
    ("eight_schools", |path| load::<EightSchools, 10>(path, |data| data.y.len() == 8 && data.sigma.len() == 8)),
    ("arK", |path| load::<Autoregression, 7>(path, |data| data.y.len() > LAGS)),
    ("garch", |path| load::<Garch, 4>(path, |data| !data.y.is_empty())),
    ("gp_pois_regr", |path| {
        load::<PoissonProcess, { POINTS + 2 }>(path, |data| data.x.len() == POINTS && data.k.len() == POINTS)
    }),
    ("kilpisjarvi_mod", |path| load::<Kilpisjarvi, 3>(path, |data| data.x.len() == data.y.len())),
    ("low_dim_gauss_mix", |path| load::<Mixture, 5>(path, |data| !data.y.is_empty())),
];

fn load<M: DualDensity + DeserializeOwned + 'static, const N: usize>(
    path: &Path,
    has_its_size: fn(&M) -> bool,
) -> Result<Box<dyn LogDensity>> {
    let model = serde_json::from_str(&read_text(path)?)
        .map_err(|error| InputError(error.to_string()))
        .with_context(|| path.display().to_string())?;
    require!(has_its_size(&model), "{}: the data do not have the size of posteriordb's", path.display());
    Ok(Box::new(AutoDiff::<M, N>(model)))
}

fn names<'a>(names: &'a [&str]) -> impl Iterator<Item = String> + 'a {
    names.iter().map(|name| name.to_string())
}

/// The log-likelihood of `count` normal residuals with this sum of squares.
fn normal<D: Number>(squares: D, count: usize, log_sd: D) -> D {
    squares * (log_sd * -2.0).exp() * -0.5 - log_sd * count as f64
}

/// The inverse logit, and the log of its derivative.
fn share<D: Number>(x: D) -> (D, D) {
    let log_share = -softplus(-x);
    (log_share.exp(), log_share * 2.0 - x)
}

/// Non-centred: z, mu, log tau.
#[derive(Deserialize)]
struct EightSchools {
    y: Vec<f64>,
    sigma: Vec<f64>,
}

impl DualDensity for EightSchools {
    fn names(&self) -> Vec<String> {
        indexed("theta", 8).chain(names(&["mu", "tau"])).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let (mu, tau) = (x[8], x[9].exp());
        let squares: D = (0..8).map(|j| x[j] * x[j] + ((mu + tau * x[j] - self.y[j]) / self.sigma[j]).powi(2)).sum();
        squares * -0.5
            + Prior::Normal(0.0, 5.0).log_density(mu)
            + Prior::StudentT(1.0, 0.0, 5.0).log_density(tau)
            + x[9]
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        let (mu, tau) = (x[8], x[9].exp());
        reported.extend(x[..8].iter().map(|z| mu + tau * z).chain([mu, tau]));
    }
}

const LAGS: usize = 5;

/// alpha, beta, log sigma.
#[derive(Deserialize)]
struct Autoregression {
    y: Vec<f64>,
}

impl DualDensity for Autoregression {
    fn names(&self) -> Vec<String> {
        names(&["alpha"]).chain(indexed("beta", LAGS)).chain(names(&["sigma"])).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let residual = |y: &[f64]| (1..=LAGS).fold(x[0] - y[LAGS], |sum, k| sum + x[k] * y[LAGS - k]);
        let squares = self.y.windows(LAGS + 1).map(|y| residual(y).powi(2)).sum();
        let prior: D = x[..=LAGS].iter().map(|&x| Prior::Normal(0.0, 10.0).log_density(x)).sum();
        normal(squares, self.y.len() - LAGS, x[6])
            + prior
            + Prior::StudentT(1.0, 0.0, 2.5).log_density(x[6].exp())
            + x[6]
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend(x[..=LAGS].iter().copied().chain([x[6].exp()]));
    }
}

/// mu, log alpha0, logit alpha1, and the logit of beta1's share of 1 − alpha1.
#[derive(Deserialize)]
struct Garch {
    y: Vec<f64>,
    sigma1: f64,
}

impl Garch {
    fn constrain<D: Number>(x: &[D]) -> ([D; 4], D) {
        let ((alpha1, first), (part, second)) = (share(x[2]), share(x[3]));
        let room = -alpha1 + 1.0;
        ([x[0], x[1].exp(), alpha1, room * part], x[1] + first + second + room.ln())
    }
}

impl DualDensity for Garch {
    fn names(&self) -> Vec<String> {
        names(&["mu", "alpha0", "alpha1", "beta1"]).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let ([mu, alpha0, alpha1, beta1], mut total) = Self::constrain(x);
        let mut variance = D::from(self.sigma1 * self.sigma1);
        for &y in &self.y {
            let square = (mu - y).powi(2);
            total -= (square / variance + variance.ln()) * 0.5;
            variance = alpha0 + alpha1 * square + beta1 * variance;
        }
        total
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend(Self::constrain(x).0);
    }
}

const POINTS: usize = 11;

/// log rho, log alpha, z.
#[derive(Deserialize)]
struct PoissonProcess {
    x: Vec<f64>,
    k: Vec<f64>,
}

impl PoissonProcess {
    /// f = L z, with L found row by row.
    fn latent<D: Number>(&self, x: &[D]) -> [D; POINTS] {
        let (decay, variance) = ((x[0] * -2.0).exp() * -0.5, (x[1] * 2.0).exp());
        let mut root = [[D::zero(); POINTS]; POINTS];
        std::array::from_fn(|i| {
            for j in 0..=i {
                let covariance = variance * (decay * (self.x[i] - self.x[j]).powi(2)).exp();
                let rest = (0..j).fold(covariance, |rest, k| rest - root[i][k] * root[j][k]);
                root[i][j] = if i == j { (rest + 1e-10).sqrt() } else { rest / root[j][j] };
            }
            (0..=i).map(|j| root[i][j] * x[2 + j]).sum()
        })
    }
}

impl DualDensity for PoissonProcess {
    fn names(&self) -> Vec<String> {
        names(&["rho", "alpha"]).chain(indexed("f", POINTS)).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let terms: D = self
            .latent(x)
            .iter()
            .zip(&self.k)
            .zip(&x[2..])
            .map(|((&f, &count), &z)| f * count - f.exp() - z * z * 0.5)
            .sum();
        terms
            + Prior::Gamma(25.0, 4.0).log_density(x[0].exp())
            + Prior::Normal(0.0, 2.0).log_density(x[1].exp())
            + x[0]
            + x[1]
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend([x[0].exp(), x[1].exp()].into_iter().chain(self.latent(x)));
    }
}

/// alpha, beta, log sigma.
#[derive(Deserialize)]
struct Kilpisjarvi {
    x: Vec<f64>,
    y: Vec<f64>,
    pmualpha: f64,
    psalpha: f64,
    pmubeta: f64,
    psbeta: f64,
}

impl DualDensity for Kilpisjarvi {
    fn names(&self) -> Vec<String> {
        names(&["alpha", "beta", "sigma"]).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let squares = self.x.iter().zip(&self.y).map(|(&year, &y)| (x[0] + x[1] * year - y).powi(2)).sum();
        let prior = Prior::Normal(self.pmualpha, self.psalpha).log_density(x[0])
            + Prior::Normal(self.pmubeta, self.psbeta).log_density(x[1]);
        normal(squares, self.y.len(), x[2]) + prior + x[2]
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend([x[0], x[1], x[2].exp()]);
    }
}

/// mu[1], log(mu[2] − mu[1]), the log sigmas, logit theta.
#[derive(Deserialize)]
struct Mixture {
    y: Vec<f64>,
}

impl Mixture {
    fn constrain<D: Number>(x: &[D]) -> [D; 5] {
        [x[0], x[0] + x[1].exp(), x[2].exp(), x[3].exp(), share(x[4]).0]
    }
}

impl DualDensity for Mixture {
    fn names(&self) -> Vec<String> {
        indexed("mu", 2).chain(indexed("sigma", 2)).chain(names(&["theta"])).collect()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let values = Self::constrain(x);
        let heights = [-softplus(-x[4]) - x[2], -softplus(x[4]) - x[3]];
        let curvatures = [2, 3].map(|k| values[k].powi(-2) * -0.5);
        let term = |&y: &f64| {
            let [first, second] = [0, 1].map(|k| heights[k] + (values[k] - y).powi(2) * curvatures[k]);
            first + softplus(second - first)
        };
        let prior: D = values[..4].iter().map(|&value| Prior::Normal(0.0, 2.0).log_density(value)).sum();
        // Beta(5, 5) with its Jacobian.
        self.y.iter().map(term).sum::<D>() + prior + share(x[4]).1 * 5.0 + x[1] + x[2] + x[3]
    }

    fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        reported.extend(Self::constrain(x));
    }
}
