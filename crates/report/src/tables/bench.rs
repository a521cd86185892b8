//! A benchmark's medians and spreads.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::Frame;

use super::{TextTable, short};
use crate::{bench::WRONG_Z, columns, groups};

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
                ("WRONG", count(&|row| z.number(row) >= WRONG_Z)),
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
                let [median, least, most] =
                    [(sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0, least, most]
                        .map(|value| short(value, digits));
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
