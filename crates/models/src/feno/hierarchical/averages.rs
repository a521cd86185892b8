//! Each covariate's average effect on the actual means of the NO parameters.
//!
//! The coefficients act before the cut at ca = 0. After it, E[θ | x] = μ + Σ[·, c] λ(μ_c / sd_c) / sd_c,
//! where λ is the Mills ratio. The effect is the change in that mean, averaged over the
//! participants: for one unit of a number, or from the reference level to another.

use itertools::Itertools;
use nalgebra::DMatrix;
use simnuts_lanes::{Real, normal_cdf};
use simnuts_sampler::diagnostics::mean_and_variance;

use super::{C, U, V};
use crate::{design::DesignMatrix, feno::NO_PARAMETERS, variable::Variable};

/// The average is over at most this many participants, evenly spaced.
const MOST_PARTICIPANTS: usize = 4096;

/// Everyone's row of the design, had one covariate been different.
struct World<T> {
    /// Block after block. Spare lanes are zero, so the intercept's column marks who is present.
    rows: Vec<T>,
    column_means: Vec<f64>,
    count: f64,
}

impl<T: Real> World<T> {
    fn new(matrix: &DMatrix<f64>) -> Self {
        let lanes = |first: usize, k: usize| T::from_fn(|lane| matrix.get((first + lane, k)).copied().unwrap_or(0.0));
        let blocks =
            (0..matrix.nrows()).step_by(T::WIDTH).flat_map(|first| (0..matrix.ncols()).map(move |k| lanes(first, k)));
        Self { rows: blocks.collect(), column_means: matrix.row_mean().data.into(), count: matrix.nrows() as f64 }
    }

    /// The means of (v, c, u), given the `covariances` of each with c.
    fn means(&self, coefficients: &[f64], covariances: [f64; 3]) -> [f64; 3] {
        let (width, sd_c) = (self.column_means.len(), covariances[C].sqrt());
        let mills = T::vectorize(
            #[inline(always)]
            || {
                let mut total = T::zero();
                for row in self.rows.chunks_exact(width) {
                    let mut clearance = T::zero();
                    for (x, coefficient) in row.iter().zip(&coefficients[C * width..]) {
                        clearance = x.mul_add(T::splat(*coefficient), clearance);
                    }
                    total = row[0].mul_add(normal_cdf(clearance * sd_c.recip()).mills, total);
                }
                total.total() / self.count
            },
        );
        [V, C, U].map(|k| {
            let before: f64 =
                self.column_means.iter().zip(&coefficients[k * width..]).map(|(x, slope)| x * slope).sum();
            before + covariances[k] / sd_c * mills
        })
    }
}

/// A change of one input.
enum Change {
    /// From the reference level to another, for which the effect is given whole.
    To(f64),
    /// Between the only two values of a number.
    Between([f64; 2]),
    /// By this much either way, which gives the derivative.
    By(f64),
}

/// Each effect's name, input and change.
fn changes(design: &DesignMatrix) -> Vec<(String, usize, Change)> {
    let used =
        design.variables.iter().enumerate().filter(|&(input, _)| design.terms().any(|term| term.contains(&input)));
    let each = used.flat_map(|(input, (name, variable))| match variable {
        Variable::Category { levels, .. } => {
            (1..levels.len()).map(|k| (format!("{name}[{}]", levels[k]), input, Change::To(k as f64))).collect()
        }
        Variable::Number(values) => {
            let (low, high) = values.iter().copied().minmax().into_option().unwrap_or_default();
            let change = if values.iter().all(|&value| value == low || value == high) {
                Change::Between([low, high])
            } else {
                Change::By(0.05 * mean_and_variance(values).1.sqrt())
            };
            vec![(name.clone(), input, change)]
        }
    });
    each.collect()
}

pub(in crate::feno) fn names(design: &DesignMatrix) -> impl Iterator<Item = String> {
    changes(design)
        .into_iter()
        .flat_map(|(name, ..)| NO_PARAMETERS.map(|parameter| format!("average.{parameter}.{name}")))
}

struct Contrast<T> {
    worlds: [World<T>; 2],
    distance: f64,
}

pub(super) struct Averages<T>(Vec<Contrast<T>>);

impl<T: Real> Averages<T> {
    pub fn new(design: &DesignMatrix) -> Self {
        let count = design.matrix.nrows();
        let rows: Vec<usize> = (0..count).step_by(count.div_ceil(MOST_PARTICIPANTS)).collect();
        let at =
            |input: usize, values: [f64; 2]| values.map(|to| World::new(&design.counterfactual(&rows, input, |_| to)));
        let contrast = |(_, input, change)| match change {
            Change::To(level) => Contrast { worlds: at(input, [0.0, level]), distance: 1.0 },
            Change::Between(values) => Contrast { worlds: at(input, values), distance: values[1] - values[0] },
            Change::By(step) => Contrast {
                worlds: [-step, step].map(|by| World::new(&design.counterfactual(&rows, input, |x| x + by))),
                distance: 2.0 * step,
            },
        };
        Self(changes(design).into_iter().map(contrast).collect())
    }

    /// `sds` and `correlations` are those of (`ca`, `log_caw`, `log_daw`).
    pub fn report(&self, coefficients: &[f64], sds: [f64; 3], correlations: [f64; 3], reported: &mut Vec<f64>) {
        let [with_caw, with_daw] = [0, 1].map(|k| correlations[k] * sds[0] * sds[k + 1]);
        let covariances = [with_daw, sds[0] * sds[0], with_caw + with_daw];
        for contrast in &self.0 {
            let [from, to] = contrast.worlds.each_ref().map(|world| world.means(coefficients, covariances));
            let [v, c, u] = [V, C, U].map(|k| (to[k] - from[k]) / contrast.distance);
            reported.extend([c, u - v, v, u]);
        }
    }
}

/// The effects when the `coefficients` of `ca`, `log_caw` and `log_daw` are known, on the covariates' own scales.
pub(in crate::feno) fn known(
    design: &DesignMatrix,
    coefficients: &[Vec<f64>; 3],
    sds: [f64; 3],
    correlations: [f64; 3],
) -> Vec<f64> {
    let [c, caw, v] = coefficients
        .clone()
        .map(|own| design.unscaling().solve_upper_triangular_unchecked(&nalgebra::DVector::from_vec(own)));
    let mut effects = Vec::new();
    Averages::<f64>::new(design).report(
        &[v.as_slice(), c.as_slice(), (caw + &v).as_slice()].concat(),
        sds,
        correlations,
        &mut effects,
    );
    effects
}
