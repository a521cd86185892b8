//! Finds modes and the normal approximations there.

use nalgebra::{DMatrix, DVector};

use crate::{
    Error, LogDensity, Random, Whitening, coordinates::Whitened, density::is_usable, whitening::map_eigenvalues,
};

/// A mode with this much less log mass than the heaviest is left out,
const NEGLIGIBLE_LOG_MASS: f64 = 10.0;
/// unless it lies so far away that it adds this share to a variance.
const NOTICEABLE_VARIANCE: f64 = 0.02;
/// A region that reaches this many of a mode's sds is not that mode.
const BEYOND_A_MODE: f64 = 4.0;
/// A peak is needed only to a small part of an sd.
pub(crate) const PEAK_TOLERANCE: f64 = 1e-3;
/// The draws from which a shoulder's mass is estimated.
const SHOULDER_DRAWS: usize = 16;

/// A local maximum of a log-density.
#[derive(Clone, Debug)]
pub struct Mode {
    /// The log-density there.
    pub log_density: f64,
    /// The maximum and the curvature around it.
    pub normal: Whitening,
}

impl Mode {
    /// Its mean square about the centre of `main`, in variances of `main`, in the coordinate where that is largest.
    pub(crate) fn squared_reach(&self, main: &Self) -> f64 {
        let (own, main) = (&self.normal, &main.normal);
        let square = |k: usize| (own.centre[k] - main.centre[k]).powi(2) + own.root.row(k).norm_squared();
        (0..main.dim()).map(|k| square(k) / main.root.row(k).norm_squared()).fold(0.0, f64::max)
    }

    /// Laplace's estimate of the log of the mass around this mode, up to a constant.
    pub fn log_mass(&self) -> f64 {
        self.log_density + self.normal.log_volume()
    }
}

/// Each mode's share of the mass, by Laplace's estimate.
pub fn shares(modes: &[Mode]) -> impl Iterator<Item = f64> + use<> {
    let log_masses: Vec<f64> = modes.iter().map(Mode::log_mass).collect();
    let largest = log_masses.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let total: f64 = log_masses.iter().map(|own| (own - largest).exp()).sum();
    log_masses.into_iter().map(move |own| (own - largest).exp() / total)
}

/// When a climb ends.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most iterations.
    pub iterations: usize,
    /// The rise still expected at which to stop.
    pub tolerance: f64,
    /// How far any coordinate may move from the start.
    pub reach: f64,
}

/// Climbs by BFGS from the centre of `guess`, whose covariance is the first inverse Hessian.
pub fn climb(density: &dyn LogDensity, guess: &Whitening, limits: Limits) -> Mode {
    climb_until(density, guess, limits).0
}

/// The same, and whether it ended before the limit on its iterations.
pub(crate) fn climb_until(density: &dyn LogDensity, guess: &Whitening, limits: Limits) -> (Mode, bool) {
    let dim = guess.dim();
    let mut whitened = Whitened::new(density, guess);
    let (mut z, mut gradient) = (DVector::zeros(dim), DVector::zeros(dim));
    let mut value = whitened.log_density(z.as_slice(), gradient.as_mut_slice());
    let mut covariance = DMatrix::identity(dim, dim);
    let mut iterations = 0..limits.iterations;
    for _ in iterations.by_ref() {
        let direction = &covariance * &gradient;
        let slope = direction.dot(&gradient);
        if slope.is_nan() || slope < 2.0 * limits.tolerance {
            break;
        }
        let room = (limits.reach - (&guess.root * &z).amax()) / (&guess.root * &direction).amax();
        // Bisect for a step that meets the weak Wolfe conditions.
        let (mut short, mut long, mut length) = (0.0, f64::INFINITY, room.min(1.0));
        let mut accepted = None;
        for _ in 0..40 {
            let (there, mut slopes) = (&z + length * &direction, DVector::zeros(dim));
            let height = whitened.log_density(there.as_slice(), slopes.as_mut_slice());
            if is_usable(height, slopes.as_slice()) && height >= value + 1e-4 * length * slope {
                let flat_enough = slopes.dot(&direction) <= 0.9 * slope;
                (short, accepted) = (length, Some((there, height, slopes)));
                if flat_enough || length == room {
                    break;
                }
            } else {
                long = length;
            }
            length = if long.is_infinite() { (4.0 * length).min(room) } else { short + 0.3 * (long - short) };
            if (long - short) * slope < limits.tolerance {
                break;
            }
        }
        let Some((there, height, slopes)) = accepted else { break };
        let (moved, turned) = (&there - &z, &gradient - &slopes);
        let curvature = moved.dot(&turned);
        if curvature > 1e-10 * moved.norm() * turned.norm() {
            let image = &covariance * &turned;
            covariance.ger((1.0 + turned.dot(&image) / curvature) / curvature, &moved, &moved, 1.0);
            covariance.ger(-1.0 / curvature, &image, &moved, 1.0);
            covariance.ger(-1.0 / curvature, &moved, &image, 1.0);
        }
        (z, value, gradient) = (there, height, slopes);
        if (&guess.root * &z).amax() > 0.9 * limits.reach {
            break;
        }
    }
    let root = covariance.cholesky().map_or_else(|| guess.root.clone(), |factor| &guess.root * factor.l());
    let normal = Whitening { centre: &guess.centre + &guess.root * z, root };
    (Mode { log_density: value, normal }, !iterations.is_empty())
}

/// Replaces the covariance of `normal` with the inverse of the curvature around its centre.
///
/// The differences span most of a standard deviation, so they suit single-precision gradients and
/// describe the bulk better than the exact Hessian does.
pub fn measure_curvature(density: &dyn LogDensity, normal: &mut Whitening) {
    const SPAN: f64 = 0.7;
    for _ in 0..8 {
        let mut whitened = Whitened::new(density, normal);
        let columns: Vec<_> = (0..normal.dim())
            .map(|k| whitened.gradient_at(&[(k, -SPAN)]) - whitened.gradient_at(&[(k, SPAN)]))
            .collect();
        let hessian = DMatrix::from_columns(&columns) / (2.0 * SPAN);
        let mut settled = true;
        let correction = map_eigenvalues((&hessian + hessian.transpose()) / 2.0, |curvature| {
            settled &= (0.2..5.0).contains(&curvature);
            curvature.abs().clamp(1e-2, 1e4).sqrt().recip()
        });
        match correction {
            Some(correction) => normal.root *= correction,
            None => (normal.root, settled) = (&normal.root / 8.0, false),
        }
        if settled {
            return;
        }
    }
}

/// A first guess at each coordinate's scale: the step over which its own gradient changes by one
/// over that step. It copes with scales that differ by many orders of magnitude.
pub(crate) fn probe_scales(density: &dyn LogDensity, x: &[f64]) -> Whitening {
    let (mut here, mut there) = (vec![0.0; x.len()], vec![0.0; x.len()]);
    density.log_density(x, &mut here);
    let scales = DVector::from_fn(x.len(), |k, _| {
        let mut step: f64 = 0.3;
        for _ in 0..6 {
            let mut moved = x.to_vec();
            moved[k] += step.copysign(here[k]);
            let usable = is_usable(density.log_density(&moved, &mut there), &there);
            let change = if usable { (there[k] - here[k]).abs() * step } else { 100.0 };
            if change == 0.0 {
                break;
            }
            step *= change.sqrt().recip().clamp(1e-3, 30.0);
            if (1e-2..1e3).contains(&change) {
                break;
            }
        }
        step
    });
    Whitening { centre: DVector::from_column_slice(x), root: DMatrix::from_diagonal(&scales) }
}

/// The distinct modes reached from `starts` that hold a noticeable mass, the heaviest first.
pub fn find_modes(density: &dyn LogDensity, starts: &[Vec<f64>]) -> Result<Vec<Mode>, Error> {
    find_more_modes(density, Vec::new(), starts)
}

/// As [`find_modes`], with some `modes` known already.
pub fn find_more_modes(
    density: &dyn LogDensity,
    mut modes: Vec<Mode>,
    starts: &[Vec<f64>],
) -> Result<Vec<Mode>, Error> {
    starts.iter().for_each(|start| climb_to_a_mode(density, start, &mut modes));
    noticeable(modes)
}

/// Adds the mode that `start` leads to, if it is new.
pub(crate) fn climb_to_a_mode(density: &dyn LogDensity, start: &[f64], modes: &mut Vec<Mode>) {
    let limits = Limits { iterations: 200 + 5 * density.dim(), tolerance: PEAK_TOLERANCE, reach: f64::INFINITY };
    let is_known =
        |found: &Mode| modes.iter().any(|mode| mode.normal.whiten(found.normal.centre.as_slice()).norm() < 2.0);
    let mut found = climb(density, &probe_scales(density, start), limits);
    // BFGS stops early where its scales are stale, so climb again with measured ones.
    for _ in 0..5 {
        if is_known(&found) {
            break;
        }
        measure_curvature(density, &mut found.normal);
        let higher = climb(density, &found.normal, limits);
        if higher.log_density < found.log_density + 0.1 {
            break;
        }
        found = higher;
    }
    if found.log_mass().is_finite() && !is_known(&found) {
        modes.push(found);
    }
}

pub(crate) fn noticeable(mut modes: Vec<Mode>) -> Result<Vec<Mode>, Error> {
    modes.sort_by(|a, b| b.log_mass().total_cmp(&a.log_mass()));
    let main = modes.first().ok_or(Error::NoPeak)?.clone();
    modes.retain(|mode| {
        let log_share = mode.log_mass() - main.log_mass();
        log_share >= -NEGLIGIBLE_LOG_MASS || log_share.exp() * mode.squared_reach(&main) >= NOTICEABLE_VARIANCE
    });
    Ok(modes)
}

/// Adds each of `shoulders` that lies beyond all of the `modes` and holds a noticeable mass, as if it were a mode.
pub(crate) fn add_shoulders(
    density: &dyn LogDensity,
    mut modes: Vec<Mode>,
    shoulders: Vec<Whitening>,
    rng: &mut Random,
) -> Result<Vec<Mode>, Error> {
    for normal in shoulders {
        let is_within = |mode: &Mode| {
            let spread = mode
                .normal
                .root
                .clone()
                .lu()
                .solve(&normal.root)
                .map_or(f64::INFINITY, |own| own.singular_values().max());
            spread.hypot(mode.normal.whiten(normal.centre.as_slice()).norm()) < BEYOND_A_MODE
        };
        if modes.iter().any(is_within) {
            continue;
        }
        // The height of a normal with the same mass. A mean of logs is not swayed by a spike inside the shoulder.
        let height = |x: Vec<f64>| density.value(&x) + normal.whiten(&x).norm_squared() / 2.0;
        let log_density = (0..SHOULDER_DRAWS).map(|_| height(normal.draw(rng))).sum::<f64>() / SHOULDER_DRAWS as f64;
        modes.extend(log_density.is_finite().then_some(Mode { log_density, normal }));
    }
    noticeable(modes)
}
