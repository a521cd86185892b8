//! Runs that another sampler has made.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use itertools::Itertools;
use serde::Deserialize;
use simnuts_sampler::{Draws, LogDensity, Run, Sampler, Step};
use simnuts_stan::bracketed;
use simnuts_store::{Column, Frame, InputError, Source, Table, require};

/// Split R-hat needs a few draws in each half of a chain.
const LEAST_DRAWS: usize = 20;

/// One run of a sampler that is not ours.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outside {
    /// What to call the sampler.
    pub sampler: String,
    /// The target that it drew from.
    pub target: String,
    /// Its draws after warm-up: CmdStan's CSV files, or tables. A table holds one chain, or has a column `.chain`.
    pub draws: Vec<PathBuf>,
    /// The processor time of all its chains, with warm-up.
    pub seconds: f64,
    /// Its evaluations of the gradient, with warm-up.
    pub gradients: Option<u64>,
}

/// CmdStan puts comments before its header, after it and at the end.
fn read_cmdstan(path: &Path) -> Result<Table> {
    let comments = BufReader::new(std::fs::File::open(path)?)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| line.starts_with('#'));
    let saves_warmup =
        |line: String| matches!(line.split_whitespace().collect_vec()[..], [_, "save_warmup", "=", "1" | "true", ..]);
    require!(!comments.into_iter().any(saves_warmup), "it holds the draws of warm-up; run without save_warmup");
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_path(path)?;
    let names = reader.headers()?.clone();
    let mut columns = vec![Vec::new(); names.len()];
    for row in reader.deserialize::<Vec<f64>>() {
        columns.iter_mut().zip(row?).for_each(|(column, value)| column.push(value));
    }
    let frame =
        names.iter().zip(columns).fold(Frame::default(), |frame, (name, own)| frame.with(name, Column::Float(own)));
    Ok(Table::from_frame(&path.display().to_string(), frame))
}

fn read_chains(path: &Path, names: &[String]) -> Result<Vec<Draws>> {
    let is_cmdstan = std::fs::File::open(path)
        .is_ok_and(|file| BufReader::new(file).fill_buf().is_ok_and(|own| own.starts_with(b"#")));
    let table = match is_cmdstan {
        true => read_cmdstan(path).map_err(|error| InputError(format!("{}: {error}", path.display())))?,
        false => Table::read(&Source { path: path.into(), sheet: None }, &[])?,
    };
    let columns: HashMap<_, _> = table.columns().map(|cells| (bracketed(cells.name()), cells)).collect();
    let numbers = |name: &str| columns.get(name).map(|cells| cells.numbers()).transpose();
    let needed = |name: &String| numbers(name)?.ok_or_else(|| table.error(format!("it has no draws of `{name}`")));
    let values: Vec<Vec<f64>> = names.iter().map(needed).try_collect()?;
    let (chain, divergent) = (numbers(".chain")?.or(numbers("chain")?), numbers("divergent__")?);
    let rows = (0..table.rows()).into_group_map_by(|&row| chain.as_ref().map_or(0, |own| own[row] as i64));
    let step = |&row: &usize| Step {
        divergent: divergent.as_ref().is_some_and(|own| own[row] > 0.0),
        energy: f64::NAN,
        ..Step::default()
    };
    let draws = |(_, rows): (i64, Vec<usize>)| Draws {
        reported: rows.iter().flat_map(|&row| values.iter().map(move |column| column[row])).collect(),
        steps: rows.iter().map(step).collect(),
        positions: Vec::new(),
    };
    Ok(rows.into_iter().sorted().map(draws).collect())
}

impl Outside {
    /// Its draws, judged by the rule that our samplers stop by.
    pub(crate) fn run(&self, density: &dyn LogDensity) -> Result<Run> {
        let read = || {
            require!(Sampler::ALL.iter().all(|own| own.name() != self.sampler), "one of our samplers has that name");
            require!(self.seconds > 0.0 && self.seconds.is_finite(), "`seconds` must be above 0");
            let names = density.names();
            let chains: Vec<Draws> =
                self.draws.iter().map(|path| read_chains(path, &names)).flatten_ok().try_collect()?;
            let length = chains.iter().map(|own| own.steps.len()).all_equal_value().unwrap_or(0);
            require!(
                length >= LEAST_DRAWS,
                "its chains must have the same number of draws, and at least {LEAST_DRAWS}"
            );
            anyhow::Ok(Run { evaluations: self.gradients.unwrap_or(0), ..Run::judged(density, chains) })
        };
        read().with_context(|| format!("the run of `{}` on `{}`", self.sampler, self.target))
    }
}
