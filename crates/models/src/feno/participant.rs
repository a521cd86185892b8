//! One participant's posterior given the population, in plain numbers and with no quadrature.

use nalgebra::{DMatrix, DVector, Matrix3, Vector3};
use num_dual::DualNum;
use simnuts_sampler::{
    AutoDiff, DualDensity, Whitening,
    optimize::{Limits, climb},
};

use super::{FenoData, Manoeuvre, curve};

/// Values of `log_daw` to climb from, from a curve that falls as 1 / flow to one that is flat.
const STARTING_LOG_DAWS: [f64; 4] = [0.0, 2.5, 5.0, 8.0];
/// The share of FeNO at the highest flow that each start gives to `ca`.
const STARTING_CA_SHARES: [f64; 2] = [0.1, 0.95];
const CLIMB: Limits = Limits { iterations: 200, tolerance: 1e-4, reach: f64::INFINITY };
/// Points between two peaks at which a valley is looked for, and the depth that makes one.
const VALLEY_POINTS: usize = 8;
const VALLEY_DEPTH: f64 = 0.5;

/// What the population says about one participant.
#[derive(Clone, Copy, Debug)]
pub struct Expectation {
    mean: Vector3<f64>,
    precision: Matrix3<f64>,
    /// The sd of a reading.
    pub sigma: f64,
    /// The degrees of freedom of θ's distribution, which is normal if they are infinite.
    pub freedom: f64,
}

/// A local maximum of a participant's posterior.
#[derive(Clone, Copy, Debug)]
pub struct Peak {
    /// Minus twice the log-density, up to a constant.
    pub deviance: f64,
    /// `ca`, `log_caw` and `log_daw`.
    pub theta: [f64; 3],
}

/// FeNO at a flow.
pub fn expected_feno([ca, log_caw, log_daw]: [f64; 3], flow: f64) -> f64 {
    curve::feno(ca, log_caw.exp(), curve::uptake(log_daw.exp(), flow.recip()))
}

/// Its coordinates are log `ca`, `log_jaw` and `log_daw`.
struct Participant<'a>(&'a Expectation, &'a [Manoeuvre]);

impl DualDensity for Participant<'_> {
    fn names(&self) -> Vec<String> {
        Vec::new()
    }

    fn log_density<D: DualNum<Primitive = f64> + Copy>(&self, x: &[D]) -> D {
        let (Self(expected, manoeuvres), theta) = (self, [x[0].exp(), x[1] - x[2], x[2]]);
        let (caw, daw) = (theta[1].exp(), theta[2].exp());
        let residual =
            |m: &Manoeuvre| curve::feno(theta[0], caw, curve::uptake(daw, m.flow.recip().into())).ln() - m.feno.ln();
        let squares: D = manoeuvres.iter().map(|m| (residual(m) / expected.sigma).powi(2)).sum();
        let distance = match expected.squared_distance(theta) {
            squared if expected.freedom.is_infinite() => squared,
            squared => (squared / expected.freedom).ln_1p() * (expected.freedom + 3.0),
        };
        x[0] - (squares + distance) / 2.0
    }
}

impl Expectation {
    /// For participant `who`, given values for [`parameter_names`](super::parameter_names).
    pub fn new(data: &FenoData, who: usize, parameters: &[f64]) -> Option<Self> {
        let width = data.design.width();
        let &[a, b, c, ab, ac, bc, sigma] = &parameters[4 * width..][..7] else { return None };
        let sds = Matrix3::from_diagonal(&Vector3::new(a, b, c));
        let covariance = sds * Matrix3::new(1.0, ab, ac, ab, 1.0, bc, ac, bc, 1.0) * sds;
        let mean = Vector3::from_fn(|k, _| {
            data.design.raw_row(who).zip(&parameters[k * width..]).map(|(x, slope)| x * slope).sum()
        });
        Some(Self { mean, precision: covariance.cholesky()?.inverse(), sigma, freedom: f64::INFINITY })
    }

    /// The squared Mahalanobis distance of θ from the population's mean.
    pub fn squared_distance<D: DualNum<Primitive = f64> + Copy>(&self, theta: [D; 3]) -> D {
        let offset = |k: usize| theta[k] - self.mean[k];
        (0..3).map(|j| (0..3).map(|k| offset(k) * self.precision[(j, k)]).sum::<D>() * offset(j)).sum()
    }

    /// The distinct peaks that these manoeuvres give, by ascending flow; the highest first.
    pub fn peaks(&self, manoeuvres: &[Manoeuvre]) -> Vec<Peak> {
        let density = AutoDiff::<_, 3>(Participant(self, manoeuvres));
        let (slowest, fastest) = (manoeuvres[0], manoeuvres[manoeuvres.len() - 1]);
        let mut tops = Vec::new();
        for (log_daw, share) in itertools::iproduct!(STARTING_LOG_DAWS, STARTING_CA_SHARES) {
            let caw = slowest.feno / curve::uptake(log_daw.exp(), slowest.flow.recip());
            let centre = vec![(share * fastest.feno).ln(), caw.ln() + log_daw, log_daw].into();
            let root = DMatrix::from_diagonal_element(3, 3, self.sigma);
            let top = climb(&density, &Whitening { centre, root }, CLIMB);
            tops.extend(top.log_density.is_finite().then_some((top.log_density, top.normal.centre)));
        }
        tops.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Climbs stop at different places on a flat ridge, so two peaks need a valley between them.
        let mut distinct: Vec<(f64, DVector<f64>)> = Vec::new();
        for (height, x) in tops {
            let is_apart = |(_, higher): &(f64, DVector<f64>)| {
                let between = |k: usize| x.lerp(higher, k as f64 / VALLEY_POINTS as f64);
                (1..VALLEY_POINTS).any(|k| density.0.log_density(between(k).as_slice()) < height - VALLEY_DEPTH)
            };
            if distinct.iter().all(is_apart) {
                distinct.push((height, x));
            }
        }
        let peak =
            |(height, x): (f64, DVector<f64>)| Peak { deviance: -2.0 * height, theta: [x[0].exp(), x[1] - x[2], x[2]] };
        distinct.into_iter().map(peak).collect()
    }
}
