//! A coreset: a few participants, weighted so that their log-likelihood is that of them all.
//!
//! Over the posterior, the participants' log-likelihoods nearly lie in a space of a hundred functions, however many
//! participants there are. So least squares can match their sum with that many, as in Campbell and Broderick (2018).
//! The weights are positive, which makes it a likelihood too: a negative one could raise a false peak in the tails.

use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use simnuts_models::feno::hierarchical::{Model, Posterior, Rule};
use simnuts_sampler::Whitening;

use super::{
    accuracy::{at_each, gradient_and_value},
    selection::select,
    subsample::subsample,
};

/// A coreset needs about 7 members for each coordinate, so it saves too little with fewer participants than this.
const LEAST_PARTICIPANTS_PER_COORDINATE: usize = 11;
/// The fit takes a time that grows as the fourth power of the dimension. Beyond this it would cost more than it saves.
const MOST_COORDINATES: usize = 46;
/// A value counts for this many whitened slopes. There are fewer values, and they are what has to be right.
const VALUE_WEIGHT: f64 = 3.0;
/// With fewer equations than this for each member, the weights would not carry over to other draws.
const EQUATIONS_PER_MEMBER: usize = 3;

/// How a coreset is made.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The rule for its members.
    pub rule: Rule,
    /// The rules for the gradient and the value that it is to match. The weights make up for much of a coarser rule.
    pub gradient: Rule,
    pub value: Rule,
    /// The participants to choose from, for each coordinate.
    pub candidates: usize,
    /// The root mean square residual that will do. The error comes to about five times as much.
    pub tolerance: f64,
}

/// Whether a coreset would save time.
pub(super) fn pays(model: &Model, dim: usize) -> bool {
    dim <= MOST_COORDINATES && model.data.ids.len() > LEAST_PARTICIPANTS_PER_COORDINATE * dim
}

/// For each draw, a column for each candidate and a last one for everyone: the whitened gradient, then the value.
fn observe(
    everyone: &dyn Posterior,
    candidates: &dyn Posterior,
    plan: &Plan,
    normal: &Whitening,
    draws: &[&[f64]],
    threads: usize,
) -> Vec<DMatrix<f64>> {
    /// A draw from a normal approximation can be far worse than any that the posterior yields, whose log-density falls
    /// by about a half for each coordinate. It is then brought nearer, a few times at most.
    const MAX_FALL_PER_COORDINATE: f64 = 2.3;
    const SHRINKAGE: f64 = 0.7;
    const MOST_SHRINKINGS: usize = 5;
    let (dim, nobody) = (normal.dim(), everyone.weighted(&[]));
    let [target, fine, prior] = [everyone.moving(plan.gradient), everyone.moving(plan.value), nobody.moving(plan.rule)];
    let floor = target.value(normal.centre.as_slice()) - MAX_FALL_PER_COORDINATE * dim as f64;
    let seen = at_each(draws, threads, |x| {
        let nearer = |x: &DVector<f64>| Some(normal.centre.lerp(x, SHRINKAGE));
        let tries = std::iter::successors(Some(DVector::from_column_slice(x)), nearer).take(MOST_SHRINKINGS);
        let (mut total, x) =
            tries.map(|x| (gradient_and_value(&*target, x.as_slice()), x)).find(|(total, _)| total[dim] > floor)?;
        if plan.value != plan.gradient {
            total[dim] = fine.value(x.as_slice());
        }
        let scores = candidates.scores(plan.rule, x.as_slice());
        let last = scores.ncols();
        let mut seen = scores.insert_column(last, 0.0);
        seen.set_column(last, &(total - gradient_and_value(&*prior, x.as_slice())));
        let whitened = normal.root.transpose() * seen.rows(0, dim);
        seen.rows_mut(0, dim).copy_from(&whitened);
        // Values from a finer rule than the gradients must overrule those.
        seen.row_mut(dim).scale_mut(VALUE_WEIGHT.powi(if plan.value == plan.gradient { 1 } else { 2 }));
        seen.iter().all(|entry| entry.is_finite()).then_some(seen)
    });
    seen.into_iter().flatten().collect()
}

/// The mean products of the columns. Each row is centred over the draws, since the values have an arbitrary constant,
/// and a quadrature's gradient is not quite that of its value.
fn products(seen: &[DMatrix<f64>]) -> DMatrix<f64> {
    let (rows, columns) = seen[0].shape();
    let mean = seen.iter().fold(DMatrix::zeros(rows, columns), |sum, own| sum + own) / seen.len() as f64;
    let mut all = DMatrix::zeros(columns, rows * seen.len());
    for (index, own) in seen.iter().enumerate() {
        all.columns_mut(index * rows, rows).tr_copy_from(&(own - &mean));
    }
    &all * all.transpose() / all.ncols() as f64
}

/// A coreset that matches `everyone` at `draws`, unless too few of them are of use.
pub(super) fn fit<'a>(
    everyone: &'a dyn Posterior,
    plan: &Plan,
    normal: &Whitening,
    draws: &[&[f64]],
    threads: usize,
) -> Option<Box<dyn Posterior + 'a>> {
    let sample = subsample(everyone, normal, plan.candidates * normal.dim());
    let candidates = everyone.weighted(&sample.into_iter().map(|(who, _)| (who, 1.0)).collect_vec());
    let seen =
        Some(observe(everyone, &*candidates, plan, normal, draws, threads)).filter(|seen| seen.len() > normal.dim())?;
    let (most, who) = ((seen.len() - 1) * (normal.dim() + 1) / EQUATIONS_PER_MEMBER, candidates.members());
    let chosen = select(&products(&seen), most, plan.tolerance);
    let members = chosen.into_iter().map(|(place, weight)| (who[place], weight)).collect_vec();
    (!members.is_empty()).then(|| everyone.weighted(&members))
}
