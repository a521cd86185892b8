//! The population's parameters: their unconstrained coordinates, their prior, and the chain rule
//! from a likelihood's sums to a gradient.
//!
//! The coordinates are the standardised coefficients of v, c and u; the log sds of u and c; artanh
//! of cor(u, c); three for the spread of v, which `parts` defines; and log sigma.

use nalgebra::{Const, DMatrix, DVector, Matrix3, SMatrix, SVector, U1};
use num_dual::{Dual64, DualNum, DualSVec64};
use simnuts_lanes::Real;
use simnuts_sampler::{Objection, Whitening};

use super::{C, Model, U, V, parts};
use crate::{Number, feno::Truncation, softplus};

const SPREAD_DIM: usize = 7;
const SPREAD_SUMS: usize = 13;
/// The ridge begins where the mean of ca is this many of its sds below zero.
const RIDGE_SDS: f64 = 2.5;
/// An intercept that must be positive is this many ppb times the softplus of its coordinate.
const SOFT_FLOOR: f64 = 0.25;

/// What follows from the last seven coordinates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spread<D> {
    /// The Cholesky factor of the covariance of (v, c, u).
    pub root: [[D; 3]; 3],
    pub sigma: D,
    /// P(ca > 0) = Φ(cut · (v − mean v, mean c, u − mean u)).
    pub cut: [D; 3],
    /// The regression of v on the others: its residual sd, and its slopes on c and on u.
    pub regression: [D; 3],
    /// The sds and correlations of (`ca`, `log_caw`, `log_daw`).
    pub sds: [D; 3],
    pub correlations: [D; 3],
    /// The log Jacobian from the coordinates to those sds, those correlations and sigma.
    log_jacobian: D,
}

impl<D: Number> Spread<D> {
    fn new(x: &[D], truncation: Truncation) -> Self {
        let [sd_u, sd_c, tilt, sigma] = [x[0], x[1], x[2], x[6]].map(|x| x.exp());
        // tanh and its complement √(1 − tanh²)
        let uc_rest = tilt * 2.0 / (tilt * tilt + 1.0);
        let uc = tilt * uc_rest - 1.0;
        let ([from_u, from_c, own], log_stretch) = parts::from_coordinates(&x[3..6], sd_u);
        let given_u = (from_c * from_c + own * own).sqrt();
        let sd_v = (from_u * from_u + given_u * given_u).sqrt();
        let [uv, uv_rest, cv_u, cv_rest] = [from_u / sd_v, given_u / sd_v, from_c / given_u, own / given_u];
        let cv = uc * uv + uc_rest * uv_rest * cv_u;
        let c_rest = (-cv * cv + 1.0).sqrt();
        let zero = D::zero();
        let root = [
            [sd_v, zero, zero],
            [sd_c * cv, sd_c * c_rest, zero],
            [sd_u * uv, sd_u * (uc - uv * cv) / c_rest, sd_u * uc_rest * uv_rest * cv_rest / c_rest],
        ];
        let cut = match truncation {
            Truncation::Joint => [zero, sd_c.recip(), zero],
            Truncation::Conditional => {
                let (by_v, sd) = (sd_c * uc_rest * cv_u / (sd_v * uv_rest), sd_c * uc_rest * cv_rest);
                [by_v / sd, sd.recip(), (sd_c * uc - by_v * sd_v * uv) / (sd_u * sd)]
            }
        };
        let by_c = from_c / (sd_c * uc_rest);
        let regression = [own, by_c, (from_u - by_c * sd_c * uc) / sd_u];

        // log_caw = u − v
        let sd_caw = (sd_u * sd_u + sd_v * sd_v - sd_u * sd_v * uv * 2.0).sqrt();
        let correlations = [(sd_u * uc - sd_v * cv) / sd_caw, cv, (sd_u * uv - sd_v) / sd_caw];
        // Through the covariance, whose Jacobian from sds and correlations is the product of the sds cubed.
        let log_jacobian = x[0] * 4.0 + x[1] + x[6] + log_stretch + ((uc_rest / sd_caw / sd_v).powi(3) * own).ln();
        Self { root, sigma, cut, regression, sds: [sd_c, sd_caw, sd_v], correlations, log_jacobian }
    }
}

/// A number with its gradient by the last seven coordinates.
type Sloped = DualSVec64<SPREAD_DIM>;

fn slopes(number: Sloped) -> SVector<f64, SPREAD_DIM> {
    number.eps.unwrap_generic(Const, U1)
}

impl Spread<Sloped> {
    /// The matrix that takes [`Sums::of_spread`] to a gradient.
    pub fn chain_rule(&self) -> SMatrix<f64, SPREAD_DIM, SPREAD_SUMS> {
        // Fisher's identity: the gradient by the root L is L⁻ᵀ Σ (e e' − I).
        let root = Matrix3::from_fn(|j, k| self.root[j][k].re);
        let inverse = root.solve_lower_triangular_unchecked(&Matrix3::identity());
        let by_excess = [(V, V), (C, V), (C, C), (U, V), (U, C), (U, U)]
            .map(|(j, k)| (k..=j).map(|between| slopes(self.root[between][k]) * inverse[(j, between)]).sum());
        let others = [self.sigma.ln()].into_iter().chain(self.cut).chain(self.regression).map(slopes);
        let mut matrix = SMatrix::<f64, SPREAD_DIM, SPREAD_SUMS>::zeros();
        by_excess.into_iter().chain(others).enumerate().for_each(|(k, column)| matrix.set_column(k, &column));
        matrix
    }
}

/// The population as the kernels use it, the same in every lane.
pub(super) struct Population<T> {
    pub coefficients: Vec<T>,
    pub root: [[T; 3]; 3],
    /// The reciprocals of the root's diagonal.
    pub inverse_diagonal: [T; 3],
    /// The slopes of c and u on v.
    pub with_v: [T; 2],
    /// Their covariance given v, as (cc, cu, uu), and its determinant. The unit is sigma².
    given_v: [T; 4],
    /// The precision of u given v and c, times sigma².
    pub penalty: T,
    pub inverse_penalty: T,
    /// sigma² and its reciprocal.
    pub variance: T,
    pub precision: T,
    pub cut: [T; 3],
    pub regression: [T; 3],
    pub truncation: Truncation,
    pub spread: Spread<f64>,
}

impl<T: Real> Population<T> {
    pub fn new(model: &Model, x: &[f64]) -> Self {
        let spread = model.spread(x);
        let ([[vv, ..], [cv, cc, _], [uv, uc, uu]], variance) = (spread.root, spread.sigma.powi(2));
        let given_v = [cc * cc, cc * uc, uc * uc + uu * uu, (cc * uu).powi(2) / variance].map(|own| own / variance);
        let coefficients = model.coefficients(x);
        T::vectorize(
            #[inline(always)]
            || {
                let splat = |[a, b, c]: [f64; 3]| [T::splat(a), T::splat(b), T::splat(c)];
                Self {
                    coefficients: coefficients.iter().map(|&value| T::splat(value)).collect(),
                    root: [splat(spread.root[0]), splat(spread.root[1]), splat(spread.root[2])],
                    inverse_diagonal: splat([vv.recip(), cc.recip(), uu.recip()]),
                    with_v: [T::splat(cv / vv), T::splat(uv / vv)],
                    given_v: [T::splat(given_v[0]), T::splat(given_v[1]), T::splat(given_v[2]), T::splat(given_v[3])],
                    penalty: T::splat(variance / (uu * uu)),
                    inverse_penalty: T::splat(uu * uu / variance),
                    variance: T::splat(variance),
                    precision: T::splat(variance.recip()),
                    cut: splat(spread.cut),
                    regression: splat(spread.regression),
                    truncation: model.truncation,
                    spread,
                }
            },
        )
    }

    /// The log of the constant that the density of v and c is divided by.
    pub fn log_volume(&self) -> f64 {
        (self.spread.root[V][V] * self.spread.root[C][C]).ln()
    }

    /// The posterior covariance of c and u given v, over sigma², if the data have this J'J. Both are (cc, cu, uu).
    /// Nothing is inverted that could be singular.
    #[inline(always)]
    pub fn gain(&self, [cc, cu, uu]: [T; 3]) -> [T; 3] {
        let [own_cc, own_cu, own_uu, determinant] = self.given_v;
        let trace = cc.mul_add(own_cc, uu.mul_add(own_uu, cu * own_cu * 2.0));
        let inverse = (cc * uu - cu * cu).at_least(T::zero()).mul_add(determinant, trace + 1.0).recip();
        let share = determinant * inverse;
        [uu.mul_add(share, own_cc * inverse), own_cu * inverse - cu * share, cc.mul_add(share, own_uu * inverse)]
    }

    /// The gradient of the normal log-density by its mean, given the standardised residuals e.
    #[inline(always)]
    pub fn by_mean(&self, e: [T; 3]) -> [T; 3] {
        let u = e[U] * self.inverse_diagonal[U];
        let c = (e[C] - self.root[U][C] * u) * self.inverse_diagonal[C];
        [(e[V] - self.root[C][V] * c - self.root[U][V] * u) * self.inverse_diagonal[V], c, u]
    }
}

/// What a pass over the participants collects for the gradient.
pub(super) struct Sums<T> {
    pub by_coefficient: Vec<T>,
    /// Σ (e e' − I) for the standardised residuals e; the lower triangle.
    pub excess: [[T; 3]; 3],
    pub by_log_sigma: T,
    pub by_cut: [T; 3],
    pub by_regression: [T; 3],
}

impl<T: Real> Sums<T> {
    pub fn new(model: &Model) -> Self {
        let zeros = [T::zero(); 3];
        let by_coefficient = vec![T::zero(); 3 * model.design.width()];
        Self { by_coefficient, excess: [zeros; 3], by_log_sigma: T::zero(), by_cut: zeros, by_regression: zeros }
    }

    /// All but the coefficients', in the order of [`Spread::chain_rule`].
    #[inline(always)]
    pub fn of_spread(&self) -> [T; SPREAD_SUMS] {
        let ([[vv, ..], [cv, cc, _], [uv, uc, uu]], [a, b, c], [d, e, f]) =
            (self.excess, self.by_cut, self.by_regression);
        [vv, cv, cc, uv, uc, uu, self.by_log_sigma, a, b, c, d, e, f]
    }
}

/// The terms of the log-density that are the same for all participants.
#[derive(Clone, Copy)]
pub(super) struct Shared {
    /// The power of 1 / sigma.
    pub sigmas: f64,
    pub within_cells: f64,
}

impl Model<'_> {
    /// The number of population coordinates.
    pub(super) fn dim(&self) -> usize {
        3 * self.design.width() + SPREAD_DIM
    }

    pub(super) fn spread(&self, x: &[f64]) -> Spread<f64> {
        Spread::new(&x[self.dim() - SPREAD_DIM..], self.truncation)
    }

    pub(super) fn sloped_spread(&self, x: &[f64]) -> Spread<Sloped> {
        let seeded = |k| Sloped::from_re(x[self.dim() - SPREAD_DIM + k]).derivative(k);
        Spread::new(&std::array::from_fn::<_, SPREAD_DIM, _>(seeded), self.truncation)
    }

    /// The slope of each standardised coefficient by its coordinate.
    pub(super) fn stretches(&self, x: &[f64]) -> Vec<f64> {
        let stretch =
            |k| if self.positive_intercept() == Some(k) { (-softplus(-x[k] / SOFT_FLOOR)).exp() } else { 1.0 };
        (0..self.dim() - SPREAD_DIM).map(stretch).collect()
    }

    /// The place of ca's intercept, if its prior keeps it positive.
    fn positive_intercept(&self) -> Option<usize> {
        self.priors.intercepts[0].prior.is_positive().then_some(C * self.design.width())
    }

    /// The standardised coefficients of v, c and u, one row after another.
    pub(super) fn coefficients(&self, x: &[f64]) -> Vec<f64> {
        let mut coefficients = x[..self.dim() - SPREAD_DIM].to_vec();
        if let Some(place) = self.positive_intercept() {
            coefficients[place] = SOFT_FLOOR * softplus(x[place] / SOFT_FLOOR);
        }
        coefficients
    }

    /// A normal cut far out in its tail looks like an exponential whatever its mean. Vague priors
    /// let a chain drift along that ridge for ever.
    pub(super) fn objection(&self, x: &[f64]) -> Option<Objection> {
        let (ca, sd) = (self.coefficients(x)[C * self.design.width()], x[3 * self.design.width() + 1].exp());
        (ca < -RIDGE_SDS * sd).then_some(Objection {
            reason: "the chains drift along a ridge",
            detail: "ca.intercept runs far below zero, where the data say nothing",
            advice: "The priors are too vague for a study of this size. Use the default priors.",
        })
    }

    /// Whether nodes placed for the population `from` can serve for `to`.
    pub fn is_within_reach(&self, from: &[f64], to: &[f64]) -> bool {
        /// A population narrower than the gaps between nodes has a false peak on each, which would trap a chain.
        /// Six nodes by three resolve an sd of v or of c, given the rest, that is less by this factor.
        const MAX_NARROWING: f64 = 1.4;
        /// A population this much wider puts noticeable mass beyond the last node.
        const MAX_WIDENING: f64 = 1.7;
        let spreads = [from, to].map(|x| &x[self.dim() - SPREAD_DIM..]);
        let [before, after] = spreads.map(|x| parts::from_coordinates(&x[3..6], x[0].exp()).0);
        let [spread, new_spread] = [before, after].map(|[_, from_c, own]| own.hypot(from_c));
        let [c_given_u, new_c_given_u] = spreads.map(|x| x[1].exp() / x[2].cosh());
        let narrowing = before[2] / after[2] * (c_given_u / new_c_given_u * new_spread / spread).max(1.0);
        // The regression of v may move by as much as the spread about it.
        let moves = from.iter().zip(to).take(self.design.width()).chain(before.iter().zip(&after).take(2));
        let distance = moves.map(|(from, to)| (to - from).powi(2)).sum::<f64>().sqrt();
        narrowing <= MAX_NARROWING && distance <= spread && new_spread <= MAX_WIDENING * spread
    }

    /// The rows for `ca`, `log_caw`, `log_daw` and `log_jaw`.
    fn rows(&self, coefficients: &[f64]) -> [Vec<f64>; 4] {
        let row = |k: usize| coefficients[k * self.design.width()..][..self.design.width()].to_vec();
        [row(C), row(U).iter().zip(row(V)).map(|(u, v)| u - v).collect(), row(V), row(U)]
    }

    pub(super) fn report(&self, coefficients: &[f64], spread: &Spread<f64>, reported: &mut Vec<f64>) {
        self.rows(coefficients).iter().for_each(|row| reported.extend(self.design.unscale(row)));
        reported.extend(spread.sds.into_iter().chain(spread.correlations).chain([spread.sigma]));
    }

    fn of_spread<D: Number>(&self, spread: &Spread<D>, shared: Shared) -> D {
        let noise = spread.sigma.ln() * shared.sigmas + spread.sigma.powi(2).recip() * (shared.within_cells / 2.0);
        self.priors.of_spread(spread.sds, spread.correlations, spread.sigma) + spread.log_jacobian - noise
    }

    /// The log prior with its Jacobian, plus the shared terms. Given `sums`, it writes the whole gradient.
    pub(super) fn complete<T: Real>(
        &self,
        x: &[f64],
        spread: &Spread<f64>,
        shared: Shared,
        gradient: Option<(&Sums<T>, &mut [f64])>,
    ) -> f64 {
        let width = self.design.width();
        let rows = self.rows(&self.coefficients(x));
        let mut by_row = [(); 3].map(|()| vec![0.0; width]);
        let mut total: f64 =
            (0..3).map(|k| self.priors.of_coefficients(k, self.design, &rows[k], &mut by_row[k])).sum();
        let log_stretch = self
            .positive_intercept()
            .map(|place| (place, -softplus(-Dual64::from_re(x[place]).derivative() / SOFT_FLOOR)));
        total += self.of_spread(spread, shared) + log_stretch.map_or(0.0, |(_, stretch)| stretch.re);
        let Some((sums, gradient)) = gradient else { return total };

        for j in 0..width {
            let by_prior = [by_row[2][j] - by_row[1][j], by_row[0][j], by_row[1][j]];
            for k in [V, C, U] {
                gradient[k * width + j] = sums.by_coefficient[k * width + j].total() + by_prior[k];
            }
        }
        if let Some((place, stretch)) = log_stretch {
            gradient[place] = gradient[place] * stretch.re.exp() + stretch.eps;
        }

        let sloped = self.sloped_spread(x);
        let by_likelihood = sloped.chain_rule() * SVector::from(sums.of_spread().map(T::total));
        gradient[3 * width..][..SPREAD_DIM]
            .copy_from_slice((by_likelihood + slopes(self.of_spread(&sloped, shared))).as_slice());
        total
    }

    /// No effects and no correlations, with levels from FeNO at the lowest and the highest flows.
    pub fn first_guess(&self) -> Whitening {
        let (data, width) = (self.data, self.design.width());
        let (ca, (output, output_variance)) = data.typical_levels();
        let repeats = data.manoeuvre_count() - data.cells.iter().map(Vec::len).sum::<usize>();
        let sigma = ((data.within_cells.iter().sum::<f64>() + 0.02) / (repeats + 1) as f64).sqrt();
        let sds = [0.55, 0.6 * ca, output_variance.sqrt().max(0.1)];

        let (mut centre, mut scales) = (DVector::zeros(self.dim()), DVector::zeros(self.dim()));
        for (k, mean) in [2.5, ca, output].into_iter().enumerate() {
            centre[k * width] = mean;
            scales.rows_mut(k * width, width).fill(sds[k] * [2.0, 1.4, 1.0][k]);
        }
        let [from_u, from_c, own] = parts::to_coordinates([0.0, 0.0, sds[V]], sds[U]);
        let spread = [sds[U].ln(), sds[C].ln(), 0.0, from_u, from_c, own, sigma.ln()];
        centre.rows_mut(3 * width, SPREAD_DIM).copy_from_slice(&spread);
        scales.rows_mut(3 * width, SPREAD_DIM).copy_from_slice(&[0.7, 1.3, 1.5, 3.5, 4.5, 4.0, 0.3]);
        Whitening { centre, root: DMatrix::from_diagonal(&scales) / (data.ids.len() as f64).sqrt() }
    }
}
