//! Simulated covariates and groups, for any generator.
//!
//! A covariate is a rising function of a standard normal, and those normals may be correlated: a Gaussian copula.

mod describe;
mod layout;
mod marginal;
mod sequences;
mod spelling;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
pub(crate) use describe::{describe_covariates, describe_groups};
use indexmap::IndexMap;
use itertools::Itertools;
pub(crate) use layout::{Grouping, Layout};
use marginal::Marginal;
use nalgebra::{DMatrix, DVector};
use sequences::Sequences;
use serde::{Deserialize, Serialize};
use simnuts_analysis::Random;
use simnuts_store::{Column, Frame, Labels, Order, Source, Table, bad_input, did_you_mean, require};
pub(crate) use spelling::{key, number, numbers, quoted};

use crate::{Coding, draw, formula::Input, reader::Reader, variable::Variable};

/// So many rows show every level of a category, unless it is too rare to be worth a coefficient.
pub(crate) const TEMPLATE_ROWS: usize = 2000;
const MOST_COVARIATES: usize = 500;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One covariate, as a config describes it. With no key at all it is standard normal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Covariate {
    #[serde(skip_serializing_if = "is_default")]
    mean: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    sd: Option<f64>,
    /// It is 1 with this chance, and otherwise 0.
    #[serde(skip_serializing_if = "is_default")]
    prevalence: Option<f64>,
    /// The first is the reference.
    #[serde(skip_serializing_if = "is_default")]
    levels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    values: Vec<f64>,
    #[serde(skip_serializing_if = "is_default")]
    shares: Vec<f64>,
    /// At evenly spaced probabilities from 0 to 1.
    #[serde(skip_serializing_if = "is_default")]
    quantiles: Vec<f64>,
    /// Whether it is rounded to a whole number.
    #[serde(skip_serializing_if = "is_default")]
    whole: bool,
    #[serde(skip_serializing_if = "is_default")]
    resampled: bool,
    /// Whether each value gets its share exactly, as the arms of a trial do.
    #[serde(skip_serializing_if = "is_default")]
    balanced: bool,
    /// The groups in each of which it is constant, or has one sequence.
    #[serde(skip_serializing_if = "is_default")]
    between: Option<String>,
    /// The groups in each of which it takes its values in turn.
    #[serde(skip_serializing_if = "is_default")]
    within: Option<String>,
    /// With `within`: each group has one of these, stretched over its rows. They hold levels or numbers.
    #[serde(skip_serializing_if = "is_default")]
    sequences: Vec<Vec<serde_json::Value>>,
    /// The share of its normal's variance that lies between the groups of each column.
    #[serde(skip_serializing_if = "is_default")]
    icc: IndexMap<String, f64>,
    /// Pearson's, with other covariates. Levels count as 0, 1, 2 and so on.
    #[serde(skip_serializing_if = "is_default")]
    correlations: IndexMap<String, f64>,
}

/// Covariates by name.
pub(crate) type Described = IndexMap<String, Covariate>;

/// A file whose rows are drawn with replacement.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Resampling {
    resample: Option<String>,
    /// Of its contents, which makes them part of a study's identity.
    resample_hash: Option<String>,
    #[serde(skip)]
    table: Option<Arc<Table>>,
}

impl Resampling {
    /// Reads the file, and says whether there is one.
    pub fn load(&mut self, directory: &Path, columns: &[&str]) -> Result<bool> {
        let Some(name) = &self.resample else { return Ok(false) };
        let table = Table::read(&Source { path: directory.join(name), sheet: None }, columns)?;
        let hash = format!("{:016x}", table.fingerprint());
        require!(
            *self.resample_hash.get_or_insert(hash.clone()) == hash,
            "{} has changed since the study was run",
            table.file()
        );
        self.table = Some(Arc::new(table));
        Ok(true)
    }

    /// The columns, in the rows that have them all.
    fn columns(&self, names: &[&String]) -> Result<Vec<Variable>> {
        let Some(first) = names.first() else { return Ok(Vec::new()) };
        let Some(table) = &self.table else {
            bad_input!("describe `{first}` under `covariates`, or name a file with that column as `resample`")
        };
        let coding = Coding::default();
        let all = Reader::new(table, &coding).variables(&names.iter().map(|name| Input::plain(name)).collect_vec())?;
        let rows = (0..table.rows()).filter(|&row| all.iter().all(|own| !own.value(row).is_nan())).collect_vec();
        require!(!rows.is_empty(), "{}: no row has every covariate", table.file());
        Ok(all.iter().map(|own| own.take(&rows)).collect())
    }
}

/// Covariates that are drawn together, for each row or for each group of one column.
#[derive(Debug)]
struct Block {
    between: Option<usize>,
    marginals: Vec<(String, Marginal)>,
    /// A square root of the normals' correlation matrix.
    root: DMatrix<f64>,
    /// The place of a covariate, that of a column of groups, and the share of the variance that those have.
    clustering: Vec<(usize, usize, f64)>,
    resampled: Vec<(String, Variable)>,
}

/// Covariates that are ready to be drawn.
#[derive(Debug)]
pub(crate) struct Covariates {
    blocks: Vec<Block>,
    /// Each with the place of its groups' column.
    in_turn: Vec<(String, usize, Marginal)>,
    sequences: Vec<Sequences>,
    order: Vec<String>,
}

fn place(groups: &[&String], name: &str) -> Result<usize> {
    match groups.iter().position(|own| *own == name) {
        Some(place) => Ok(place),
        None => bad_input!("`{name}` is not among the `groups`; {}", did_you_mean(name, groups)),
    }
}

fn column_of(levels: &[String], values: impl Iterator<Item = f64>) -> Column {
    if levels.is_empty() {
        return Column::floats(values);
    }
    Column::Text(Labels::factor(levels.iter().map(String::as_str), values.map(|own| Some(own as usize)), Order::Listed))
}

impl Block {
    fn new(
        between: Option<usize>,
        members: &[(&String, &Covariate)],
        file: &Resampling,
        groups: &[&String],
    ) -> Result<Self> {
        let (resampled, drawn): (Vec<&(&String, &Covariate)>, Vec<_>) = members.iter().partition(|own| own.1.resampled);
        let marginals = drawn.iter().map(|(name, own)| ((*name).clone(), Marginal::new(own))).collect_vec();
        let mut latent = DMatrix::<f64>::identity(drawn.len(), drawn.len());
        for (j, (name, own)) in drawn.iter().enumerate() {
            for (other, &correlation) in &own.correlations {
                let Some(k) = drawn.iter().position(|own| own.0 == other).filter(|&k| k != j) else {
                    bad_input!(
                        "`{name}` can be correlated only with another covariate that has the same `between`, and `{other}` is not one"
                    )
                };
                let found = marginals[j]
                    .1
                    .latent_correlation(&marginals[k].1, correlation)
                    .with_context(|| format!("`{name}` and `{other}`"))?;
                require!(
                    latent[(j, k)] == 0.0 || latent[(j, k)] == found,
                    "`{name}` and `{other}` have two correlations"
                );
                (latent[(j, k)], latent[(k, j)]) = (found, found);
            }
        }
        let Some(root) = latent.cholesky() else {
            bad_input!("the covariates' correlations cannot all hold at once; weaken the strongest")
        };
        let shares = drawn
            .iter()
            .enumerate()
            .flat_map(|(k, own)| own.1.icc.iter().map(move |(group, &share)| Ok((k, place(groups, group)?, share))));
        let clustering = shares.collect::<Result<_>>()?;
        let names = resampled.iter().map(|own| own.0).collect_vec();
        let resampled = names.iter().copied().cloned().zip(file.columns(&names)?).collect();
        Ok(Self { between, marginals, root: root.unpack(), clustering, resampled })
    }

    fn draw(&self, each_row: &[usize], groups: &[Vec<usize>], frame: &mut Frame, rng: &mut Random) {
        let units = self.between.map_or(each_row, |place| &groups[place]);
        let count = crate::group_count(units);
        let own_share = |k: usize| 1.0 - self.clustering.iter().filter(|own| own.0 == k).map(|own| own.2).sum::<f64>();
        let own_sds = (0..self.marginals.len()).map(|k| own_share(k).sqrt()).collect_vec();
        let mut normals = DMatrix::from_fn(count, self.marginals.len(), |_, k| own_sds[k] * draw::normal(rng));
        for &(k, place, share) in &self.clustering {
            let effects = (0..=groups[place].iter().copied().max().unwrap_or(0))
                .map(|_| share.sqrt() * draw::normal(rng))
                .collect_vec();
            groups[place].iter().zip(0..).for_each(|(&group, row)| normals[(row, k)] += effects[group]);
        }
        for ((name, marginal), weights) in self.marginals.iter().zip(self.root.row_iter()) {
            let latent: DVector<f64> = &normals * weights.transpose();
            let values = marginal.transform(latent.as_slice());
            frame.columns.insert(name.clone(), column_of(&marginal.levels, units.iter().map(|&unit| values[unit])));
        }
        let Some(size) = self.resampled.first().map(|own| own.1.rows()) else { return };
        let rows = (0..count).map(|_| (draw::uniform(rng) * size as f64) as usize).collect_vec();
        for (name, variable) in &self.resampled {
            let levels = if let Variable::Category { levels, .. } = variable { &levels[..] } else { &[] };
            frame.columns.insert(name.clone(), column_of(levels, units.iter().map(|&unit| variable.value(rows[unit]))));
        }
    }
}

impl Covariates {
    /// Any of the `needed` columns that is neither described nor one of the `groups` comes from the file.
    pub fn new(described: &Described, needed: &[&str], groups: &[&String], file: &Resampling) -> Result<Self> {
        let mut all = described.clone();
        for &name in needed.iter().filter(|&&name| !groups.iter().any(|own| *own == name)) {
            all.entry(name.into()).or_insert(Covariate { resampled: true, ..Covariate::default() });
        }
        require!(all.len() <= MOST_COVARIATES, "there are more covariates than the limit of {MOST_COVARIATES}");
        let (place, mut by_groups) = (|name: &String| place(groups, name), IndexMap::<_, Vec<_>>::new());
        let (mut in_turn, mut by_level) = (Vec::new(), IndexMap::<_, Vec<_>>::new());
        for (name, own) in &all {
            require!(!groups.contains(&name), "`{name}` is among both the `groups` and the `covariates`");
            own.check().with_context(|| format!("the covariate `{name}`"))?;
            match &own.within {
                Some(group) if !own.sequences.is_empty() => {
                    let places = [place(group)?, place(own.between.as_ref().unwrap_or(group))?];
                    by_groups.entry(places).or_default().push((name, own));
                }
                Some(group) => in_turn.push((name.clone(), place(group)?, Marginal::new(own))),
                None => by_level.entry(own.between.as_ref().map(place).transpose()?).or_default().push((name, own)),
            }
        }
        let blocks =
            by_level.iter().map(|(between, members)| Block::new(*between, members, file, groups)).try_collect()?;
        let sequences = by_groups.iter().map(|(places, members)| Sequences::new(*places, members)).try_collect()?;
        Ok(Self { blocks, in_turn, sequences, order: all.keys().cloned().collect() })
    }

    /// The covariates of so many rows, where `groups` has each row's group in each column.
    pub fn draw(&self, rows: usize, groups: &[Vec<usize>], rng: &mut Random) -> Frame {
        let (mut frame, each_row) = (Frame::default(), (0..rows).collect_vec());
        self.blocks.iter().for_each(|block| block.draw(&each_row, groups, &mut frame, rng));
        self.sequences.iter().for_each(|own| own.draw(groups, &mut frame, rng));
        // The first changes fastest, so that several make a factorial design.
        let mut strides = vec![1_usize; groups.len()];
        for (name, place, marginal) in &self.in_turn {
            let mut seen = vec![0; rows];
            let values = groups[*place].iter().map(|&group| {
                seen[group] += 1;
                marginal.in_turn((seen[group] - 1) / strides[*place])
            });
            frame.columns.insert(name.clone(), column_of(&marginal.levels, values));
            strides[*place] = strides[*place].saturating_mul(marginal.count());
        }
        frame.columns.sort_by_cached_key(|name, _| self.order.iter().position(|own| own == name));
        frame
    }
}
