//! A benchmark's medians and spreads.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::Frame;

use super::{TextTable, short};
use crate::{bench::z_limit, columns, groups};

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// One sampler over all targets.
#[derive(Default)]
struct Standing {
    targets: usize,
    fastest: usize,
    /// Runs that converged to a wrong answer.
    wrong: usize,
    /// For each target that it solved, the log of its speed over that of the fastest sampler that did.
    log_ratios: Vec<f64>,
}

impl Standing {
    fn speed(&self) -> f64 {
        (self.log_ratios.iter().sum::<f64>() / self.log_ratios.len() as f64).exp()
    }
}

/// A row for each sampler: those that solve the most targets first, and among them the fastest.
pub fn ranking(frame: &Frame) -> Result<TextTable> {
    let [status, z, speed] = columns(frame, ["status", "max_abs_z", "ess_per_second"])?;
    let mut standings: IndexMap<String, Standing> = IndexMap::new();
    for rows in groups(frame, "target", 0..frame.rows())?.into_values() {
        let mut solvers = Vec::new();
        for (sampler, rows) in groups(frame, "sampler", rows)? {
            let converged = rows.iter().filter(|&&row| status.text(row) == "ok");
            let (wrong, right): (Vec<usize>, Vec<_>) =
                converged.partition(|&&row| z.number(row) >= z_limit(frame, row));
            let standing = standings.entry(sampler.clone()).or_default();
            (standing.targets, standing.wrong) = (standing.targets + 1, standing.wrong + wrong.len());
            if 2 * right.len() > rows.len() {
                let speeds = rows.iter().map(|row| if right.contains(row) { speed.number(*row) } else { 0.0 });
                solvers.push((sampler, median(&speeds.sorted_by(f64::total_cmp).collect_vec())));
            }
        }
        let best = solvers.iter().map(|own| own.1).fold(0.0, f64::max);
        for (sampler, speed) in solvers {
            standings[&sampler].log_ratios.push((speed / best).ln());
            standings[&sampler].fastest += usize::from(speed == best);
        }
    }
    standings.sort_by(|_, a, _, b| b.log_ratios.len().cmp(&a.log_ratios.len()).then(b.speed().total_cmp(&a.speed())));
    let title = "Ranking. A target is solved if most runs converge to the right answer. Speed is against the fastest \
                 sampler on each, as a geometric mean";
    let mut table = TextTable::new(title, ["sampler", "solved", "fastest on", "speed", "converged but wrong"], 1);
    for (sampler, own) in standings {
        let solved = format!("{} of {}", own.log_ratios.len(), own.targets);
        table.rows.push(vec![sampler, solved, own.fastest.to_string(), short(own.speed(), 2), own.wrong.to_string()]);
    }
    Ok(table)
}

/// A row for each target and sampler: the median over repeats, then the least and the most.
pub fn benchmark(frame: &Frame) -> Result<TextTable> {
    let [status, exact, z] = columns(frame, ["status", "exact", "max_abs_z"])?;
    let measures = columns(frame, ["ess_per_second", "ess_per_gradient", "max_abs_z", "divergences", "rhat", "ebfmi"])?;
    let header = ["target", "sampler", "verdict", "ESS/s", "ESS/gradient", "max |z|", "divergences", "R-hat", "E-BFMI"];
    let mut table = TextTable::new("Median (least–most) over repeats", header, 3);
    for (target, rows) in groups(frame, "target", 0..frame.rows())? {
        for (sampler, rows) in groups(frame, "sampler", rows)? {
            let count = |holds: &dyn Fn(usize) -> bool| rows.iter().filter(|&&row| holds(row)).count();
            let problems = [
                ("WRONG", count(&|row| z.number(row) >= z_limit(frame, row))),
                ("unconverged", count(&|row| status.text(row) == "not_converged")),
                ("failed", count(&|row| status.text(row) == "failed")),
            ];
            let verdict = problems
                .iter()
                .filter(|problem| problem.1 > 0)
                .map(|(name, count)| format!("{name} {count}/{}", rows.len()))
                .join(", ");
            let spreads = measures.iter().zip([3, 2, 2, 6, 4, 2]).map(|(column, digits)| {
                let sorted = rows
                    .iter()
                    .map(|&row| column.number(row))
                    .filter(|value| !value.is_nan())
                    .sorted_by(f64::total_cmp)
                    .collect_vec();
                let (Some(&least), Some(&most)) = (sorted.first(), sorted.last()) else { return String::new() };
                let [median, least, most] = [median(&sorted), least, most].map(|value| short(value, digits));
                if least == most { median } else { format!("{median} ({least}–{most})") }
            });
            let sampler = if exact.text(rows[0]) == "no" { format!("{sampler} (not exact)") } else { sampler };
            table.rows.push(
                [target.clone(), sampler, if verdict.is_empty() { "ok".into() } else { verdict }]
                    .into_iter()
                    .chain(spreads)
                    .collect(),
            );
        }
    }
    Ok(table)
}
