//! The part of a posterior that its group effects add, and the search for their coordinates.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::DMatrix;
use rand::SeedableRng;
use simnuts_sampler::{
    LogDensity, Random, Whitening,
    optimize::{Limits, climb, find_modes, measure_curvature},
    standard_normal,
};

use super::RegressionPosterior;
use crate::regression::{
    Family, Grouped, Kind,
    groups::{Effects, Linearisation},
    likelihood::slopes_and_curvatures,
};

/// Curvatures are averaged over this span of η, or of sigma, since an effect is uncertain by about that much.
const SPAN: f64 = 0.5;
const MOST_ROUNDS: usize = 20;
/// The coordinates need only be near the best ones, so a round that gains less than this is the last.
const SETTLED: f64 = 0.1;
/// So many effects of the earlier terms are searched for too. Where terms are crossed, those effects move together in a
/// way that their own coordinates do not foresee.
const MOST_LEADING_EFFECTS: usize = 50;
const ROUND: Limits = Limits { iterations: 60, tolerance: 0.01, reach: 3.0 };

/// The posterior with all later effects at their conditional means, which is about Laplace's approximation to the marginal.
struct Leading<'a>(&'a RegressionPosterior<'a>, usize);

impl LogDensity for Leading<'_> {
    fn dim(&self) -> usize {
        self.1
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        self.0.log_density(x, gradient)
    }

    fn names(&self) -> Vec<String> {
        Vec::new()
    }
}

impl RegressionPosterior<'_> {
    /// The number of coordinates, with those of any effects that are integrated out.
    pub(super) fn whole_dim(&self) -> usize {
        self.parts[2].end + self.grouped.as_ref().map_or(0, |own| own.0.dim())
    }

    /// With normal errors and one term, its coordinates are standard normal whatever the others are. The density at zero
    /// is then exactly the marginal one, and the effects can be drawn afterwards.
    pub(super) fn integrates_effects(&self) -> bool {
        self.model.family == Family::Gaussian && self.model.groups.len() == 1
    }

    pub(super) fn at_conditional_means(&self, leading: &[f64]) -> Vec<f64> {
        let mut x = leading.to_vec();
        x.resize(self.whole_dim(), 0.0);
        x
    }

    /// With draws for the effects that are integrated out. The position seeds them, so all that is made of a draw agrees.
    pub(super) fn with_drawn_effects(&self, x: &[f64]) -> Vec<f64> {
        let mut rng = Random::seed_from_u64(x.iter().fold(0, |seed: u64, own| seed.rotate_left(17) ^ own.to_bits()));
        x.iter().copied().pad_using(self.whole_dim(), |_| standard_normal(&mut rng)).collect()
    }

    fn tightness(&self, own: &[f64]) -> f64 {
        if self.model.family.kind() == Kind::Continuous { own[0].powi(-2) } else { 1.0 }
    }

    /// The log of the likelihood and of the group effects' priors, and its derivatives by each of the `arguments`.
    pub(super) fn with_effects(&self, effects: &Effects, arguments: [&[f64]; 3], gradients: [&mut [f64]; 3]) -> f64 {
        let ([coefficients, own, x], [by_coefficient, by_own, gradient]) = (arguments, gradients);
        let (mut eta, tightness) = (self.likelihood.predict(coefficients), self.tightness(own));
        let (value, by_tightness) =
            effects.evaluate(x, tightness, &mut eta, gradient, &mut |eta| self.likelihood.at(eta, own, by_own));
        self.likelihood.pull_back(&eta, by_coefficient);
        if self.model.family.kind() == Kind::Continuous {
            by_own[0] -= 2.0 * by_tightness * tightness / own[0];
        }
        value
    }

    /// η in each slot, and the effects, for the standardised outcome.
    pub(super) fn effects_at(&self, x: &[f64]) -> (Vec<f64>, Vec<DMatrix<f64>>) {
        let Some((effects, _)) = &self.grouped else { return Default::default() };
        let mut numbers = vec![0.0; self.parts[2].end + 1];
        let (coefficients, own) = self.unpack(x, &mut numbers);
        let mut eta = self.likelihood.predict(coefficients);
        let effects = effects.add(&x[self.parts[2].end..], self.tightness(own), &mut eta);
        (eta, effects)
    }

    /// What each row alone would say, as R's glm begins, or else the fit without the groups.
    fn first_eta(&self) -> Vec<f64> {
        let (response, mut numbers) = (&self.model.response, vec![0.0; self.parts[2].end + 1]);
        let fixed = self.likelihood.predict(self.unpack(&self.start, &mut numbers).0);
        let own = |row: &Option<usize>| self.model.family.link(response.outcome[(*row)?], response.companion((*row)?));
        self.likelihood.slots().iter().zip(fixed).map(|(row, fixed)| own(row).unwrap_or(fixed)).collect()
    }

    /// Takes the likelihood to be quadratic about the latest fit, and fits again, until nothing is gained.
    pub(super) fn add_groups(&mut self, groups: &[Grouped]) -> Result<()> {
        if !self.lines.is_empty() && self.penalised.is_empty() {
            self.start = find_modes(self, &self.mode_starts())?.swap_remove(0).normal.centre.data.into();
        }
        self.lines.clear();
        let (mut eta, mut fitted, mut height) = (self.first_eta(), Vec::new(), f64::NEG_INFINITY);
        let effects = Effects::new(groups, &self.priors.covariances, self.likelihood.slots());
        let mut centre = self.start.iter().copied().chain(effects.start()).collect_vec();
        let first_effect = centre.len();
        centre.resize(first_effect + effects.earlier_effects(MOST_LEADING_EFFECTS), 0.0);
        let (dim, fewest) = (centre.len(), groups.iter().map(|term| term.levels.len()).min().unwrap_or(1));
        let root = DMatrix::identity(dim, dim) / ((fewest * self.model.response.outcome.len()) as f64).powf(0.25);
        let mut leading = Whitening { centre: centre.into(), root };
        self.grouped = Some((effects, leading.clone()));
        for _ in 0..MOST_ROUNDS {
            let (x, mut numbers) = (leading.centre.as_slice(), vec![0.0; self.parts[2].end + 1]);
            let own = &*self.unpack(x, &mut numbers).1;
            let tightness = self.tightness(own);
            let [slopes, weights] = slopes_and_curvatures(&*self.likelihood, &eta, own, SPAN / tightness.sqrt());
            let slopes = slopes.iter().map(|own| own / tightness).collect_vec();
            let weights = weights.iter().map(|own| own.max(0.0) / tightness).collect_vec();
            let at = Linearisation { eta: &eta, slopes: &slopes, weights: &weights, tightness, effects: &fitted };
            self.grouped.iter_mut().for_each(|own| own.0.linearise(&x[self.parts[2].end..], &at));
            leading.centre.as_mut_slice()[first_effect..].fill(0.0);
            let reached = climb(&Leading(self, dim), &leading, ROUND);
            leading = reached.normal;
            if (reached.log_density - std::mem::replace(&mut height, reached.log_density)).abs() < SETTLED {
                break;
            }
            (eta, fitted) = self.effects_at(&self.at_conditional_means(leading.centre.as_slice()));
        }
        measure_curvature(&Leading(self, dim), &mut leading);
        self.grouped.iter_mut().for_each(|own| own.1 = leading.clone());
        Ok(())
    }
}
