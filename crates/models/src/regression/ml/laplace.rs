//! Maximum likelihood with Laplace's approximation to the integral over the group effects, as in lme4's glmer.

use anyhow::Result;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_sampler::Whitening;

use super::{
    Layout, Solution, fixed,
    newton::{inverse, maximise_values},
    system::System,
};
use crate::regression::{
    Family, Values,
    likelihood::{self, Likelihood},
};

const MOST_STEPS: usize = 100;
/// The effects are found once a step would move none by more than this. The differences outside need many digits.
const LAST_STEP: f64 = 1e-9;
/// A step this short reuses the last factorisation, which is then good to as many digits.
const SHORT_STEP: f64 = 0.02;
/// The span of the differences that give each row's curvature.
const SPAN: f64 = 1e-4;
const FIRST_SD: f64 = 0.6;

struct Laplace<'a> {
    layout: Layout<'a>,
    likelihood: &'a dyn Likelihood,
    system: System<'a>,
    /// The most likely standardised effects at the latest point, and that point if its factorisation is at hand.
    v: DVector<f64>,
    latest: Option<DVector<f64>>,
}

impl Laplace<'_> {
    fn slopes(&self, eta: &[f64], shift: f64, own: &[f64]) -> (f64, Vec<f64>) {
        let mut slopes = eta.iter().map(|eta| eta + shift).collect_vec();
        (self.likelihood.at(&mut slopes, own, &mut vec![0.0; own.len()]), slopes)
    }

    fn curvatures(&self, eta: &[f64], own: &[f64]) -> Vec<f64> {
        let [below, above] = [-SPAN, SPAN].map(|shift| self.slopes(eta, shift, own).1);
        below.iter().zip(above).map(|(below, above)| ((below - above) / (2.0 * SPAN)).max(0.0)).collect()
    }

    /// η at the effects `v`, the log of their density with the data, and its gradient.
    fn joint(&self, fixed: &[f64], v: &DVector<f64>, own: &[f64]) -> (Vec<f64>, f64, DVector<f64>) {
        let mut eta = fixed.to_vec();
        self.system.add(v.as_slice(), &mut eta);
        let (value, slopes) = self.slopes(&eta, 0.0, own);
        (eta, value - v.norm_squared() / 2.0, self.system.transposed(&slopes) - v)
    }

    /// `x` has the layout's parameters, and then θ.
    fn value(&mut self, x: &[f64]) -> f64 {
        let (([coefficients, own], theta), here) =
            ((self.layout.arguments(&x[..self.layout.dim()]), &x[self.layout.dim()..]), DVector::from_column_slice(x));
        self.system.set_theta(theta);
        let (fixed, mut v) = (self.likelihood.predict(&coefficients), self.v.clone());
        let (mut eta, mut value, mut gradient) = self.joint(&fixed, &v, &own);
        let mut moved = self.latest.take().map_or(f64::INFINITY, |latest| (latest - &here).amax());
        for steps in 0..MOST_STEPS {
            if moved > SHORT_STEP || steps % 4 == 3 {
                self.system.factorise(&self.curvatures(&eta, &own));
            }
            let mut step = gradient.clone();
            self.system.solve(step.as_mut_slice());
            moved = step.amax();
            if moved < LAST_STEP {
                let family = self.layout.model.family;
                let expected = eta.iter().map(|&eta| family.expected_information(eta, &own)).collect::<Option<_>>();
                let log_determinant = self.system.factorise(&expected.unwrap_or_else(|| self.curvatures(&eta, &own)));
                (self.v, self.latest) = (v, family.expected_information(0.0, &own).is_none().then_some(here));
                return value - log_determinant / 2.0;
            }
            let tries = (0..30)
                .map(|halvings| &v + &step / f64::from(1 << halvings))
                .map(|v| (self.joint(&fixed, &v, &own), v));
            let Some(higher) =
                tries.into_iter().find(|own| own.0.1 >= value || moved < SHORT_STEP && own.0.1.is_finite())
            else {
                break;
            };
            ((eta, value, gradient), v) = higher;
        }
        f64::NAN
    }
}

pub(super) fn fit(layout: Layout) -> Result<Solution> {
    let (model, dim) = (layout.model, layout.dim());
    let likelihood = &*likelihood::new(model, &model.design.matrix).0;
    let (ungrouped, system) = (fixed::maximum(layout, likelihood)?, System::new(&model.groups, likelihood.slots(), 1)?);
    let centre = DVector::from_vec([ungrouped.x.as_slice(), &system.start(FIRST_SD)].concat());
    // Groups add about this much to the variance of whatever is constant within them.
    let between = FIRST_SD * FIRST_SD / model.groups.iter().map(|term| term.levels.len()).max().unwrap_or(1) as f64;
    let variances =
        inverse(&ungrouped.information).diagonal().map(|own| own.min(1.0)).resize_vertically(centre.len(), between);
    let guess = Whitening { centre, root: DMatrix::from_diagonal(&variances.map(|own| (own + between).sqrt())) };
    let mut laplace = Laplace { layout, likelihood, v: DVector::zeros(system.size()), system, latest: None };
    let found = maximise_values(|x| laplace.value(x), &guess);

    let (x, unit) = (found.x.as_slice(), layout.standard.1);
    laplace.value(x);
    let roots = laplace.system.roots(&x[dim..]).into_iter().map(|root| root * unit).collect_vec();
    let values =
        Values { effects: laplace.system.effects(&roots, laplace.v.as_slice()), roots, ..layout.values(&x[..dim]) };
    // As in lme4's glmer.nb, the shape is taken as known.
    let known = usize::from(model.family == Family::NegativeBinomial);
    let information = found.information.remove_rows(layout.linear(), known).remove_columns(layout.linear(), known);
    let all = inverse(&information);
    let (first, scales) = (layout.linear(), model.noise_count() - known);
    let solution = layout.solution("Laplace", values, &all);
    Ok(Solution {
        has_converged: found.has_converged,
        covariance: all.remove_rows(first, scales).remove_columns(first, scales),
        ..solution
    })
}
