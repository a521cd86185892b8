//! A weighted sample of the participants that leaves out none of the most unusual.

use itertools::Itertools;
use simnuts_models::feno::hierarchical::{Posterior, Rule};
use simnuts_sampler::Whitening;

/// The participants need only be put roughly in order.
const RANKING_RULE: Rule = Rule { log_daw: 3, ca: 2, log_jaw: 0 };

/// Up to `count` participants, each with the number that they stand for. A third are those who pull hardest on the
/// population at the centre of `normal`, and the rest are an even spread of the others.
pub(super) fn subsample(everyone: &dyn Posterior, normal: &Whitening, count: usize) -> Vec<(usize, f64)> {
    let scores = everyone.scores(RANKING_RULE, normal.centre.as_slice());
    let whitened = normal.root.transpose() * scores.rows(0, normal.dim());
    let sizes = whitened.column_iter().map(|score| score.norm()).zip(everyone.members());
    let by_size = sizes.sorted_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, who)| who).collect_vec();
    let count = count.min(by_size.len());
    let (unusual, others) = by_size.split_at(count / 3);
    let (left, total) = (count - unusual.len(), others.len());
    let spread = (0..left).map(|k| (others[(2 * k + 1) * total / (2 * left)], total as f64 / left as f64));
    unusual.iter().map(|&who| (who, 1.0)).chain(spread).collect()
}
