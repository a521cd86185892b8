//! Tunes whitened HMC, starting from a normal approximation.
//!
//! The four chains warm up together and share what they learn. Warm-up ends as soon as the
//! posterior looks normal, which for a large data set is after a few dozen draws.

use std::f64::consts::FRAC_PI_2;

use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;

use crate::{
    CHAINS, LogDensity, Random, Whitening,
    coordinates::{Coordinates, Whitened},
    cubic::Cubic,
    density::is_usable,
    hmc::{Hmc, Trajectory},
    whitening::{fisher_metric, map_eigenvalues},
};

/// Draws for each chain in successive rounds, after each of which the whitening is revised.
const ROUNDS: [usize; 4] = [12, 20, 40, 70];
const TARGET_ACCEPTANCE: f64 = 0.85;
/// The mean square of the force that a standard normal does not explain, below which it will do.
const NEARLY_NORMAL: f64 = 0.06;
/// With a gradient that is not exact, smaller steps than this gain too little. Refinement copes with stiff places.
const LEAST_INEXACT_STEP: f64 = 0.35;

/// What a round of warm-up saw, in whitened coordinates, with a column for each draw.
pub(crate) struct Round {
    pub positions: DMatrix<f64>,
    pub gradients: DMatrix<f64>,
    pub acceptance: f64,
}

/// Starts each chain at a draw from one of `normals`, taken in turn.
pub(crate) fn start_around(density: &dyn LogDensity, normals: &[Whitening], rng: &mut Random) -> Hmc {
    let mut gradient = vec![0.0; density.dim()];
    let mut start = |normal: &Whitening| {
        // A draw far below the peak shows that the approximation is too wide there.
        let floor = density.value(normal.centre.as_slice()) - 10.0 - density.dim() as f64;
        let mut x = DVector::from_vec(normal.draw(rng));
        for _ in 0..30 {
            let value = density.log_density(x.as_slice(), &mut gradient);
            if is_usable(value, &gradient) && value > floor {
                break;
            }
            x = (x + &normal.centre) / 2.0;
        }
        x.data.into()
    };
    let starts = normals.iter().cycle().take(CHAINS).map(&mut start).collect();
    Hmc {
        name: "whitened-hmc",
        whitening: normals[0].clone(),
        cubic: None,
        trajectory: Trajectory::QUARTER_TURN,
        starts,
    }
}

/// HMC that follows a cubic expansion, where gradients are costly and the expansion is good.
pub(crate) fn try_cubic(density: &dyn LogDensity, hmc: &Hmc, ess: usize, rng: &mut Random) -> Option<Hmc> {
    let dim = density.dim();
    if density.cost() < 20 * dim.pow(3) || dim * dim > 8 * ess {
        return None;
    }
    let mut whitened = Whitened::new(density, &hmc.whitening);
    let mut hmc = Hmc { cubic: Some(Cubic::measure(dim, |z| whitened.gradient_at(z))), ..hmc.clone() };
    hmc.trajectory.step_size = FRAC_PI_2 / 3.0;
    (explore(density, &mut hmc, ROUNDS[0], false, rng).acceptance > 0.7).then_some(hmc)
}

/// Adapts the whitening, the duration and the step.
pub(crate) fn tune(density: &dyn LogDensity, hmc: &mut Hmc, rng: &mut Random) {
    for draws in ROUNDS {
        let round = explore(density, hmc, draws, true, rng);
        let unexplained = &round.gradients + &round.positions;
        if unexplained.norm_squared() / (unexplained.len() as f64) < NEARLY_NORMAL && round.acceptance > 0.7 {
            return;
        }
        revise_whitening(hmc, &round);
    }
    explore(density, hmc, ROUNDS[1], true, rng);
}

/// Takes `draws` with each chain, and tunes the step if it is to `adapt`.
pub(crate) fn explore(
    density: &dyn LogDensity,
    hmc: &mut Hmc<impl Coordinates>,
    draws: usize,
    adapt: bool,
    rng: &mut Random,
) -> Round {
    let mut chains: Vec<_> = (0..CHAINS).map(|chain| hmc.chain(density, chain, Random::from_rng(rng))).collect();
    let mut positions = DMatrix::zeros(density.dim(), CHAINS * draws);
    let mut gradients = positions.clone();
    let (mut trajectory, mut total_acceptance) = (hmc.trajectory, 0.0);
    let least_step = if density.has_exact_gradient() { 0.0 } else { LEAST_INEXACT_STEP };
    for draw in 0..draws {
        let mut acceptance = 0.0;
        for (index, chain) in chains.iter_mut().enumerate() {
            chain.trajectory = trajectory;
            acceptance += chain.advance().acceptance / CHAINS as f64;
            positions.column_mut(index * draws + draw).copy_from_slice(&chain.here.z);
            gradients.column_mut(index * draws + draw).copy_from_slice(&chain.here.gradient);
        }
        total_acceptance += acceptance;
        if adapt {
            // Robbins–Monro on the log of the step.
            let step_size = trajectory.step_size * ((acceptance - TARGET_ACCEPTANCE) * 4.0 / (draw as f64 + 4.0)).exp();
            trajectory.step_size = step_size.clamp(least_step, FRAC_PI_2);
            trajectory.duration = trajectory.duration.min(trajectory.most_steps * step_size);
        }
    }
    let mut starts = hmc.starts.clone();
    for (start, chain) in starts.iter_mut().zip(chains) {
        hmc.whitening.forward(&chain.here.z, start, &mut Vec::new());
    }
    (hmc.starts, hmc.trajectory) = (starts, trajectory);
    Round { positions, gradients, acceptance: total_acceptance / draws as f64 }
}

fn revise_whitening(hmc: &mut Hmc, round: &Round) -> Option<()> {
    let (spread, force) = (covariance_within_chains(&round.positions), covariance_within_chains(&round.gradients));
    let metric = fisher_metric(&spread, force)?;
    let root = map_eigenvalues(metric.clone(), f64::sqrt)?;
    let inverse_root = map_eigenvalues(metric, |value| value.sqrt().recip())?;
    let mut widest: f64 = 0.0;
    map_eigenvalues(&inverse_root * spread * &inverse_root, |variance| {
        widest = widest.max(variance);
        variance
    })?;
    // Sampling noise alone inflates the largest variance by about this factor.
    let noise = 1.0 + (round.positions.nrows() as f64 / round.positions.ncols() as f64).sqrt();
    hmc.trajectory.duration = FRAC_PI_2 * (widest / noise).sqrt().max(1.0);
    hmc.trajectory.jitter = 0.4;
    hmc.whitening.centre += &hmc.whitening.root * round.positions.column_mean();
    hmc.whitening.root *= root;
    Some(())
}

/// Pooled within chains, so that chains in different modes do not stretch it, and shrunk a little
/// towards the identity.
fn covariance_within_chains(columns: &DMatrix<f64>) -> DMatrix<f64> {
    let (dim, count) = columns.shape();
    let mut centred = columns.clone();
    for first in (0..count).step_by(count / CHAINS) {
        let mut chain = centred.columns_mut(first, count / CHAINS);
        let mean = chain.column_mean();
        chain.column_iter_mut().for_each(|mut column| column -= &mean);
    }
    (&centred * centred.transpose() + DMatrix::identity(dim, dim)) / (count - CHAINS + 1) as f64
}
