//! Which rows are in which groups.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::Random;
use simnuts_store::{bad_input, require};

use super::is_default;
use crate::draw;

const MOST_ROWS: usize = 1_000_000;

/// One column of groups, as a config describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Grouping {
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<usize>,
    /// In place of a count: the column of larger groups, and the mean number of these in each.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub each: Option<f64>,
    /// The mean number of rows in a group.
    #[serde(skip_serializing_if = "is_default")]
    pub size: Option<f64>,
    /// The sd of the sizes, over their mean.
    #[serde(skip_serializing_if = "is_default")]
    pub size_cv: f64,
    /// Otherwise it is nested with the other columns that are not crossed.
    #[serde(skip_serializing_if = "is_default")]
    pub crossed: bool,
}

/// The number of rows, and of each column's groups.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub rows: usize,
    counts: Vec<usize>,
    are_crossed: Vec<bool>,
    /// Of the nested column with most groups.
    size_cv: f64,
}

/// A column's number of groups, unless that follows from the rows. It may lie within so many `others`.
fn stated_count(groups: &IndexMap<String, Grouping>, name: &str, others: usize) -> Result<Option<usize>> {
    let own = &groups[name];
    match (&own.within, own.each, own.count) {
        (None, None, count) => Ok(count),
        (Some(outer), Some(each @ 1.0..), None)
            if others > 0 && !own.crossed && groups.get(outer).is_some_and(|own| !own.crossed) =>
        {
            let count = stated_count(groups, outer, others - 1)?;
            require!(count.is_some(), "`{name}` lies within `{outer}`, so give that a `count`");
            Ok(count.map(|count| (count as f64 * each).round() as usize))
        }
        _ => bad_input!(
            "in place of a `count`, `{name}` needs `within`, which names larger groups that are not crossed, and an `each` of at least 1"
        ),
    }
}

impl Layout {
    pub fn new(rows: Option<usize>, groups: &IndexMap<String, Grouping>) -> Result<Self> {
        let stated: Vec<_> = groups.keys().map(|name| stated_count(groups, name, groups.len())).try_collect()?;
        let implied = groups
            .values()
            .zip(&stated)
            .filter_map(|(own, count)| Some(((*count)? as f64 * own.size?).round() as usize));
        let rows = match rows.into_iter().chain(implied).dedup().at_most_one() {
            Ok(Some(rows)) => rows,
            Ok(None) => bad_input!("give `rows`, or both `count` and `size` for one of the `groups`"),
            Err(both) => {
                bad_input!("`rows` and the groups' `count` × `size` disagree: {}; give only one", both.format(" and "))
            }
        };
        require!((4..=MOST_ROWS).contains(&rows), "the rows must be from 4 to the limit of {MOST_ROWS}");
        let count = |((name, own), count): ((&String, &Grouping), &Option<usize>)| {
            let count = count.or(own.size.map(|size| (rows as f64 / size).round() as usize));
            require!(
                count.is_some_and(|count| (2..=rows).contains(&count)),
                "the groups `{name}` need a `count` or a `size` that gives from 2 to {rows} of them"
            );
            require!((0.0..=3.0).contains(&own.size_cv), "the `size_cv` of `{name}` must be from 0 to 3");
            anyhow::Ok(count.unwrap_or_default())
        };
        let (counts, are_crossed): (Vec<usize>, Vec<bool>) =
            (groups.iter().zip(&stated).map(count).try_collect()?, groups.values().map(|own| own.crossed).collect());
        let finest = (0..counts.len()).filter(|&k| !are_crossed[k]).max_by_key(|&k| counts[k]);
        let stray = groups.iter().enumerate().find(|(k, own)| own.1.size_cv > 0.0 && Some(*k) != finest);
        require!(
            stray.is_none(),
            "`size_cv` is for the smallest nested groups, and not for `{}`",
            stray.map_or("", |own| own.1.0)
        );
        Ok(Self { rows, counts, are_crossed, size_cv: finest.map_or(0.0, |k| groups[k].size_cv) })
    }

    /// With so many times the rows and the nested groups.
    pub fn times(&self, factor: usize) -> Self {
        let counts = self
            .counts
            .iter()
            .zip(&self.are_crossed)
            .map(|(count, &crossed)| if crossed { *count } else { count * factor });
        Self { rows: self.rows * factor, counts: counts.collect(), ..self.clone() }
    }

    /// Runs of rows. Uneven sizes are one row, and a share of the rest that has a gamma distribution.
    fn runs(&self, count: usize, rng: &mut Random) -> Vec<usize> {
        let spare = self.rows - count;
        if self.size_cv == 0.0 || spare == 0 {
            return (0..self.rows).map(|row| row * count / self.rows).collect();
        }
        let cv = self.size_cv * self.rows as f64 / spare as f64;
        let weights = (0..count).map(|_| draw::gamma((cv * cv).recip(), rng) + f64::MIN_POSITIVE).collect_vec();
        let (total, mut below, mut codes) = (weights.iter().sum::<f64>(), 0.0, Vec::new());
        for (group, weight) in weights.into_iter().enumerate() {
            below += weight;
            codes.resize(group + 1 + (spare as f64 * below / total).round() as usize, group);
        }
        codes
    }

    /// Each row's group in each column.
    pub fn draw(&self, rng: &mut Random) -> Vec<Vec<usize>> {
        let (mut all, mut finer) = (vec![Vec::new(); self.counts.len()], None);
        let (crossed, nested): (Vec<usize>, Vec<usize>) = (0..all.len()).partition(|&k| self.are_crossed[k]);
        for k in nested.into_iter().sorted_by_key(|&k| self.counts[k]).rev() {
            all[k] = match finer.replace(k) {
                None => self.runs(self.counts[k], rng),
                Some(finer) => all[finer].iter().map(|group| group * self.counts[k] / self.counts[finer]).collect(),
            };
        }
        // The first takes its groups in turn. Any other is shuffled, or it could keep step with the first.
        for (turn, k) in crossed.into_iter().enumerate() {
            all[k] = (0..self.rows).map(|row| row % self.counts[k]).collect();
            if turn > 0 {
                draw::shuffle(&mut all[k], rng);
            }
        }
        all
    }
}
