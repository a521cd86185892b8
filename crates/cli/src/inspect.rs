//! `status`, and what the commands that open a study's folder say about it.

use std::path::Path;

use anyhow::Result;
use indicatif::HumanCount;
use itertools::Itertools;
use simnuts_report::tables::{self, TextTable};
use simnuts_study::{Build, Folder, Ranges, Registry};

use crate::terminal;

const MOST_GAPS_LISTED: usize = 100;

pub(crate) fn warn_of_damage(folder: &Folder, consequence: &str) {
    for path in folder.damaged() {
        terminal::warning(format_args!("{} is damaged; {consequence}", path.display()));
    }
}

/// A sentence if the builds differ.
pub(crate) fn mixture<'a>(builds: impl Iterator<Item = &'a Build>) -> Option<String> {
    let builds = builds.sorted().dedup().collect_vec();
    (builds.len() > 1).then(|| {
        format!(
            "There is a mixture of builds: {}. Their data agree, but their draws may not.",
            builds.iter().join("; ")
        )
    })
}

/// Says so if there were fits that only `estimates.parquet` still had.
pub(crate) fn announce_recovery(fits: u64) {
    if fits > 0 {
        terminal::warning(format_args!(
            "{} fits were missing from pieces/, and have been recovered from estimates.parquet",
            HumanCount(fits)
        ));
    }
}

pub(crate) fn open(dir: &Path, registry: &Registry) -> Result<Folder> {
    let mut folder = Folder::open(dir)?;
    warn_of_damage(&folder, "any fits that cannot be recovered count as missing until the study is run again");
    folder.adopt_copied(registry)?;
    announce_recovery(folder.recover()?);
    if folder.unlisted() > 0 {
        terminal::warning(format_args!(
            "pieces/ also holds {} fits of another config, which are left out; `run` with it takes them in",
            HumanCount(folder.unlisted())
        ));
    }
    Ok(folder)
}

pub(crate) fn status(dir: &Path, registry: &Registry) -> Result<()> {
    let folder = open(dir, registry)?;
    let progress = folder.progress().collect_vec();
    let mut totals = TextTable::new("Fits", ["method", "done", "missing"], 1);
    for (method, own) in progress.iter().into_group_map_by(|own| &own.method).into_iter().sorted_by_key(|group| group.0)
    {
        let [done, missing] =
            [own.iter().map(|own| own.done).sum::<u64>(), own.iter().map(|own| own.missing.count()).sum()];
        totals.rows.push(vec![method.clone(), done.to_string(), missing.to_string()]);
    }
    terminal::table(&totals)?;

    // Scenarios with the same gaps share a row.
    let lacking = progress
        .iter()
        .filter(|own| own.missing.count() > 0)
        .into_group_map_by(|own| (own.scenario, own.missing.to_string()));
    let gaps = lacking.into_iter().map(|((scenario, missing), own)| {
        ((missing, own.iter().map(|own| &own.method).join(",")), scenario..scenario + 1)
    });
    let gaps = gaps
        .into_group_map()
        .into_iter()
        .map(|((missing, methods), scenarios)| (Ranges::from_iter(scenarios), missing, methods));
    let gaps = gaps.sorted_by_key(|gap| (gap.0.numbers().next(), gap.2.clone())).collect_vec();
    let mut missing = TextTable::new("Missing", ["scenarios", "replicates", "methods"], 3);
    missing.rows = gaps
        .iter()
        .take(MOST_GAPS_LISTED)
        .map(|(scenarios, gap, methods)| vec![scenarios.to_string(), gap.clone(), methods.clone()])
        .collect();
    missing.rows.extend((gaps.len() > MOST_GAPS_LISTED).then(|| vec!["…".into()]));
    terminal::table(&missing)?;
    terminal::table(&tables::failures(&folder.outcomes()?)?)?;

    let mut lines = vec![
        if gaps.is_empty() {
            "Everything asked for is done."
        } else {
            "The same `run` or `submit` command fills the gaps, or `summarize --add` for an outside method."
        }
        .to_owned(),
    ];
    lines.extend(
        (folder.unplanned().count() > 0).then(|| format!("Scenarios {} have not been asked for.", folder.unplanned())),
    );
    lines.extend(
        mixture(folder.builds().into_iter()).or(folder.builds().first().map(|build| format!("Computed by {build}."))),
    );
    terminal::print(lines.join("\n"))
}
