//! From a pilot's columns to lines of a config that simulate their like.

use std::collections::HashMap;

use itertools::Itertools;
use nalgebra::DMatrix;
use serde_json::{Value, json};
use simnuts_analysis::options::significant;
use simnuts_sampler::diagnostics::{mean_and_variance, quantile};

use super::{
    Covariate, Grouping,
    marginal::Marginal,
    spelling::{inline, key},
};
use crate::variable::Variable;

/// A number with no more distinct values is given value by value.
const FEW_VALUES: usize = 15;
const QUANTILES: usize = 21;
/// A number that is more skewed is given by its quantiles.
const NEARLY_SYMMETRIC: f64 = 0.5;
/// A weaker correlation would change a standard error by under 0.2%, and is left out.
const WEAKEST_CORRELATION: f64 = 0.05;
/// The pairs of more covariates would fill the config.
const MOST_CORRELATED: usize = 30;
/// Correlations that no copula can give are shrunk by this factor until one can.
const SHRINKING: f64 = 0.97;
const NEARLY_EVEN: f64 = 0.05;
/// Values are spread over groups by design, and not by chance, if Pearson's χ² is this many sds from its mean.
const BY_DESIGN: f64 = 2.5;
/// The most sequences, and the most entries in each. More are thinned evenly.
const MOST_SEQUENCES: usize = 48;
const LONGEST_SEQUENCE: usize = 120;
/// A sequence belongs to larger groups if this share of the rows are in smaller ones that have their commonest.
const SHARED: f64 = 0.8;

/// A column of groups: its name, and each row's group from 0.
type Groups = (String, Vec<usize>);

fn line(name: &str, value: impl serde::Serialize) -> String {
    format!("{} = {}", key(name), inline(&json!(value)))
}

fn count(groups: &Groups) -> usize {
    crate::group_count(&groups.1)
}

fn members(groups: &Groups) -> Vec<Vec<usize>> {
    let mut members = vec![Vec::new(); count(groups)];
    groups.1.iter().zip(0..).for_each(|(&group, row)| members[group].push(row));
    members
}

/// The first row of each group, if `value` is constant within them.
fn representatives(groups: &Groups, value: impl Fn(usize) -> f64) -> Option<Vec<usize>> {
    let mut firsts = vec![None; count(groups)];
    let is_constant =
        groups.1.iter().zip(0..).all(|(&group, row)| value(*firsts[group].get_or_insert(row)) == value(row));
    is_constant.then(|| firsts.into_iter().flatten().collect())
}

/// The nested columns, from the one with most groups outwards.
fn nested(groups: &[Groups]) -> Vec<&Groups> {
    let mut chain = Vec::<&Groups>::new();
    for own in groups.iter().sorted_by_key(|own| count(own)).rev() {
        chain.extend(
            chain.last().is_none_or(|finer| representatives(finer, |row| own.1[row] as f64).is_some()).then_some(own),
        );
    }
    chain
}

/// The lines, and the column whose count sets the size of the whole.
pub(crate) fn describe_groups(groups: &[Groups]) -> (Vec<String>, Option<&String>) {
    let chain = nested(groups);
    let describe = |own: &Groups| {
        let place = chain.iter().position(|other| other.0 == own.0);
        let mut grouping = match place.and_then(|place| chain.get(place + 1)) {
            Some(outer) => Grouping {
                within: Some(outer.0.clone()),
                each: Some(significant(count(own) as f64 / count(outer) as f64, 8)),
                ..Grouping::default()
            },
            None => Grouping { count: Some(count(own)), crossed: place.is_none(), ..Grouping::default() },
        };
        if place == Some(0) {
            let (size, variance) = mean_and_variance(&members(own).iter().map(|rows| rows.len() as f64).collect_vec());
            let spread = Some(variance.sqrt() / size).filter(|&own| own > NEARLY_EVEN).unwrap_or(0.0);
            (grouping.size, grouping.size_cv) = (Some(significant(size, 8)), significant(spread.min(3.0), 2));
        }
        line(&own.0, grouping)
    };
    (groups.iter().sorted_by_key(|own| count(own)).map(describe).collect(), chain.last().map(|own| &own.0))
}

/// The distinct values with their counts, if they are few or are levels.
fn tally(variable: &Variable, sorted: &[f64]) -> Option<Vec<(usize, f64)>> {
    let all = sorted.iter().copied().dedup_with_count().collect_vec();
    (all.len() <= FEW_VALUES || matches!(variable, Variable::Category { .. })).then_some(all)
}

fn with_levels(variable: &Variable) -> Covariate {
    let levels = if let Variable::Category { levels, .. } = variable { levels.clone() } else { Vec::new() };
    Covariate { levels, ..Covariate::default() }
}

fn distribution(variable: &Variable, sorted: &[f64], keeps_its_range: bool) -> Covariate {
    let (count, (mean, variance), blank) = (sorted.len() as f64, mean_and_variance(sorted), with_levels(variable));
    if let Some(tally) = tally(variable, sorted) {
        let shares = tally.iter().map(|own| significant(own.0 as f64 / count, 3)).collect_vec();
        let values = tally.iter().filter(|_| blank.levels.is_empty()).map(|own| own.1).collect_vec();
        return match tally.iter().all(|own| (own.0 as f64 - count / tally.len() as f64).abs() <= 1.0) {
            true => Covariate { values, balanced: true, ..blank },
            false if values == [0.0, 1.0] && shares[1] < 1.0 => Covariate { prevalence: Some(shares[1]), ..blank },
            false => Covariate { values, shares, ..blank },
        };
    }
    let skewness = sorted.iter().map(|own| (own - mean).powi(3)).sum::<f64>() / count / variance.powf(1.5);
    let digits = 4 + (mean.abs() / variance.sqrt()).max(1.0).log10().ceil() as usize;
    if !keeps_its_range && skewness.abs() < NEARLY_SYMMETRIC {
        return Covariate { mean: Some(significant(mean, digits)), sd: Some(significant(variance.sqrt(), 4)), ..blank };
    }
    let mut quantiles = (0..QUANTILES).map(|k| quantile(sorted, k as f64 / (QUANTILES - 1) as f64)).collect_vec();
    // A straight line out to one extreme value would fatten the tail, so each end keeps its stretch's mean instead.
    let (size, last) = (sorted.len().div_ceil(QUANTILES - 1), QUANTILES - 1);
    let end = |stretch: &[f64], inner: f64| 2.0 * stretch.iter().sum::<f64>() / size as f64 - inner;
    quantiles[0] = end(&sorted[..size], quantiles[1]).clamp(quantiles[0], quantiles[1]);
    quantiles[last] =
        end(&sorted[sorted.len() - size..], quantiles[last - 1]).clamp(quantiles[last - 1], quantiles[last]);
    Covariate {
        quantiles: quantiles.iter().map(|&own| significant(own, digits)).collect(),
        whole: sorted.iter().all(|own| own.fract() == 0.0),
        ..blank
    }
}

/// Whether groups differ in their shares of the values by more than chance would make them, or by less.
fn is_by_design(variable: &Variable, tally: &[(usize, f64)], members: &[Vec<usize>]) -> bool {
    let share = |row: &usize| {
        tally[tally.partition_point(|own| own.1 < variable.value(*row))].0 as f64 / variable.rows() as f64
    };
    let of_group = |rows: &Vec<usize>| {
        let alike = rows.iter().sorted_by(|a, b| variable.value(**a).total_cmp(&variable.value(**b)));
        let cells = alike.dedup_by_with_count(|a, b| variable.value(**a) == variable.value(**b));
        cells.map(|(count, row)| (count * count) as f64 / (share(row) * rows.len() as f64)).sum::<f64>()
    };
    let (squares, freedom) = (
        members.iter().map(of_group).sum::<f64>() - variable.rows() as f64,
        ((members.len() - 1) * (tally.len() - 1)) as f64,
    );
    squares < 1e-6 || (squares - freedom).abs() > BY_DESIGN * (2.0 * freedom).sqrt()
}

fn thinned<T: Clone>(items: &[T], most: usize) -> Vec<T> {
    let count = items.len().min(most);
    (0..count).map(|k| items[(2 * k + 1) * items.len() / (2 * count)].clone()).collect()
}

/// Sorted items, without the repeats that all share.
fn reduced<T: Clone + PartialEq>(items: &[T], most: usize) -> Vec<T> {
    let runs = items.iter().dedup_with_count().map(|own| own.0).collect_vec();
    let common = (1..=runs[0]).rev().find(|divisor| runs.iter().all(|run| run % divisor == 0)).unwrap_or(1);
    thinned(&items.iter().step_by(common).cloned().collect_vec(), most)
}

/// The `columns` together, as the sequences that the smallest groups of the `chain` have.
fn as_sequences(columns: &[&Variable], chain: &[&Groups], members: &[Vec<usize>]) -> Vec<Covariate> {
    let order = |a: &Vec<f64>, b: &Vec<f64>| a.partial_cmp(b).expect("no value is missing");
    let pattern = |rows: &Vec<usize>| {
        let entries = rows.iter().map(|&row| columns.iter().map(|own| own.value(row)).collect_vec());
        reduced(&entries.sorted_by(order).collect_vec(), LONGEST_SEQUENCE)
    };
    let patterns = members.iter().map(pattern).collect_vec();
    let mut numbers = HashMap::new();
    let number = |own: &Vec<Vec<f64>>| {
        let next = numbers.len();
        *numbers.entry(own.iter().flatten().map(|own| own.to_bits()).collect_vec()).or_insert(next)
    };
    let kinds = patterns.iter().map(number).collect_vec();
    // Larger groups share a sequence if nearly all of their smaller ones do: the others have lost a row.
    let commonest = |rows: &Vec<usize>| {
        let inner = rows
            .iter()
            .map(|&row| chain[0].1[row])
            .sorted_by_key(|&group| kinds[group])
            .dedup_by_with_count(|&a, &b| kinds[a] == kinds[b]);
        inner.max().expect("a group has a row")
    };
    let shared_by = |outer: &&Groups| {
        let (rows, groups): (Vec<usize>, Vec<usize>) = self::members(outer).iter().map(commonest).unzip();
        let differ = !groups.iter().map(|&own| kinds[own]).all_equal();
        (differ && rows.iter().sum::<usize>() as f64 > SHARED * outer.1.len() as f64)
            .then(|| (Some(outer.0.clone()), groups))
    };
    let (between, owners) = chain[1..].iter().rev().find_map(shared_by).unwrap_or((None, (0..members.len()).collect()));
    let chosen = reduced(&owners.iter().map(|&group| kinds[group]).sorted().collect_vec(), MOST_SEQUENCES);
    let chosen = chosen
        .iter()
        .map(|kind| &patterns[kinds.iter().position(|own| own == kind).expect("it is among them")])
        .collect_vec();
    let describe = |(k, variable): (usize, &&Variable)| {
        let own = with_levels(variable);
        let entry = |values: &Vec<f64>| {
            own.levels.get(values[k] as usize).map_or(values[k].into(), |level| Value::from(&**level))
        };
        let sequences = chosen.iter().map(|pattern| pattern.iter().map(entry).collect()).collect();
        Covariate { sequences, within: Some(chain[0].0.clone()), between: between.clone(), ..own }
    };
    columns.iter().enumerate().map(describe).collect()
}

/// By the analysis of variance.
fn intraclass_correlation(values: &[f64], members: &[Vec<usize>]) -> f64 {
    let squares = |rows: &Vec<usize>| {
        let mean = rows.iter().map(|&row| values[row]).sum::<f64>() / rows.len() as f64;
        rows.iter().map(|&row| (values[row] - mean).powi(2)).sum::<f64>()
    };
    1.0 - members.iter().map(squares).sum::<f64>() / (values.len() - members.len()) as f64 / mean_and_variance(values).1
}

fn correlation(one: &[f64], other: &[f64]) -> f64 {
    let [(a, spread), (b, other_spread)] = [one, other].map(mean_and_variance);
    one.iter().zip(other).map(|(x, y)| (x - a) * (y - b)).sum::<f64>()
        / (one.len() - 1) as f64
        / (spread * other_spread).sqrt()
}

/// Gives each of some covariates, which come with their values, its correlations with those before it.
fn correlate(together: &mut [(&String, &mut Covariate, &[f64])]) {
    let marginals = together.iter().map(|own| Marginal::new(own.1)).collect_vec();
    let pairs = (0..together.len()).flat_map(|j| (0..j).map(move |k| (j, k)));
    let pairs = pairs
        .map(|(j, k)| (j, k, correlation(together[j].2, together[k].2)))
        .filter(|own| own.2.abs() >= WEAKEST_CORRELATION);
    let (mut pairs, count) = (pairs.collect_vec(), together.len());
    let short = |own: f64| (own * 100.0).round() / 100.0;
    loop {
        let mut latent = DMatrix::<f64>::identity(count, count);
        for (j, k, own) in &mut pairs {
            latent[(*j, *k)] = loop {
                match marginals[*j].latent_correlation(&marginals[*k], short(*own)) {
                    Ok(found) => break found,
                    Err(_) if short(*own) == 0.0 => break 0.0,
                    Err(_) => *own *= SHRINKING,
                }
            };
        }
        if latent.cholesky().is_some() {
            break;
        }
        pairs.iter_mut().for_each(|own| own.2 *= SHRINKING);
    }
    for (j, k, own) in pairs.into_iter().filter(|own| short(own.2) != 0.0) {
        let other = together[k].0.clone();
        together[j].1.correlations.insert(other, short(own));
    }
}

/// Each column comes with whether it must keep within its range, as one that a logarithm takes must.
pub(crate) fn describe_covariates(columns: &[(String, Variable, bool)], groups: &[Groups]) -> Vec<String> {
    let (chain, by_count) = (nested(groups), groups.iter().sorted_by_key(|own| count(own)).collect_vec());
    let smallest = chain.first().map(|own| members(own)).unwrap_or_default();
    let (mut all, mut discrete) = (Vec::new(), Vec::new());
    for (name, variable, keeps_its_range) in columns {
        let between = by_count
            .iter()
            .find_map(|own| Some((Some(own.0.clone()), representatives(own, |row| variable.value(row))?)));
        let (between, units) = between.unwrap_or_else(|| (None, (0..variable.rows()).collect()));
        let values = units.iter().map(|&row| variable.value(row)).collect_vec();
        let sorted = values.iter().copied().sorted_unstable_by(f64::total_cmp).collect_vec();
        let mut own = Covariate { between, ..distribution(variable, &sorted, *keeps_its_range) };
        if own.between.is_none() && !smallest.is_empty() {
            match tally(variable, &sorted) {
                Some(tally) => discrete.push((all.len(), tally)),
                None => {
                    let icc =
                        Some(intraclass_correlation(&values, &smallest)).filter(|&own| own >= WEAKEST_CORRELATION);
                    own.icc.extend(icc.map(|icc| (chain[0].0.clone(), significant(icc.min(0.99), 2))));
                }
            }
        }
        all.push((name, own, values));
    }
    // The column with most values, such as the period, comes first. It orders the rows of a sequence, and a treatment
    // that follows it is part of the design too.
    let (mut designed, mut divisions) = (Vec::new(), chain.iter().map(|own| members(own)).collect_vec());
    for (k, tally) in discrete.into_iter().sorted_by_key(|own| own.1.len()).rev() {
        let variable = &columns[k].1;
        if divisions.iter().any(|members| is_by_design(variable, &tally, members)) {
            designed.push(k);
            divisions.extend([tally
                .iter()
                .map(|own| (0..variable.rows()).filter(|&row| variable.value(row) == own.1).collect())
                .collect()]);
        }
    }
    if !designed.is_empty() {
        let sequences = as_sequences(&designed.iter().map(|&k| &columns[k].1).collect_vec(), &chain, &smallest);
        designed.into_iter().zip(sequences).for_each(|(k, own)| all[k].1 = own);
    }
    let drawn = all.iter_mut().filter(|own| own.1.sequences.is_empty() && columns.len() <= MOST_CORRELATED);
    let by_level = drawn.map(|own| (own.1.between.clone(), (own.0, &mut own.1, &own.2[..]))).into_group_map();
    by_level.into_values().for_each(|mut together| correlate(&mut together));
    all.iter().map(|own| line(own.0, &own.1)).collect()
}
