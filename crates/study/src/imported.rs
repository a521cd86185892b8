//! A study that was run elsewhere, from its table of estimates.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    path::Path,
};

use anyhow::Result;
use indexmap::IndexSet;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};
use simnuts_analysis::options::{Settings, interpret};
use simnuts_store::{Cells, Frame, Source, Table, is_same_name};

use crate::{
    Config, Outcome,
    axes::{Coded, Keys},
    config::{MAX_METHODS, MAX_REPLICATES, MAX_SCENARIOS},
    folder::TABLES,
    manifest::{Manifest, MethodEntry, StoredScenario},
    methods::check_method_name,
    sheet::{KEYS, Series, Sheet, find},
    summarize::{Fits, write_tables},
};

const REPLICATE: &[&str] = &["replicate", "rep", "replication", "iteration", "dataset", "sim"];

/// The fits in a table, in memory.
pub struct Imported {
    manifest: Manifest,
    fits: HashMap<u64, BTreeMap<u32, Outcome>>,
    /// What was made of the columns.
    pub remarks: Vec<String>,
    /// All that the tables depend on.
    pub identity: String,
}

/// The numbers in a column, if all are whole and from 1 to `most`.
fn counts(cells: &Cells, most: u32) -> Option<Vec<u32>> {
    let whole = |number: f64| (number.fract() == 0.0 && (1.0..=most.into()).contains(&number)).then_some(number as u32);
    cells.numbers().ok()?.into_iter().map(whole).collect()
}

/// A column in which every row needs a value.
fn key<'a>(cells: Cells<'a>) -> Result<Coded<'a>> {
    match (0..cells.rows()).find(|&row| cells.get(row).is_none()) {
        Some(row) => Err(cells.error(row, "it is missing")),
        None => Ok(Coded::new(cells)),
    }
}

/// The `level`, `test` and `margin`: as `chosen`, or else as a table of ours has noted them.
fn config(source: &Source, notes: &Frame, chosen: Settings) -> Result<Config> {
    let name = source.path.file_name().unwrap_or_default().to_string_lossy();
    let mut values = Settings::from_iter([("generator".into(), name.into()), ("methods".into(), json!([{}]))]);
    for (key, note) in ["level", "test", "margin"].into_iter().filter_map(|key| notes.notes.get_key_value(key)) {
        values.insert(key.clone(), note.parse::<f64>().map_or_else(|_| note.as_str().into(), Value::from));
    }
    let config: Config = interpret(values.into_iter().chain(chosen).collect())?;
    config.check().map(|()| config)
}

impl Imported {
    /// The files that [`Imported::write`] writes.
    pub const FILES: [&str; 3] = TABLES;

    /// Reads a table in the layout of `estimates.parquet`. Its `axes` are found unless they are named.
    pub fn read(source: &Source, axes: Option<&[String]>, chosen: Settings) -> Result<Self> {
        let (table, notes) = (Table::read(source, &KEYS)?, Frame::read_notes(&source.path).unwrap_or_default());
        let config = config(source, &notes, chosen)?;
        let mut sheet = Sheet::new(&table, config.level)?;
        sheet.has_ranks = notes.note("kind") == "calibration";
        let replicate = key(find(&table, REPLICATE)?.map_or_else(|| table.column(REPLICATE[0]), Ok)?)?;
        let (method, parameter) = (key(table.column("method")?)?, key(sheet.parameter)?);
        let scenario = table.find("scenario")?.map(key).transpose()?;
        let further = sheet.further().into_iter().filter(|cells| cells.name() != replicate.cells.name()).collect();
        let keys = Keys { scenario, replicate, method, parameter };
        let (mut axes, others, mut places) = keys.find_axes(&table, further, axes)?;
        sheet.keep_extras(others)?;

        // Scenarios and replicates keep their numbers if they can.
        match keys.scenario.as_ref().map(|own| (own, counts(&own.cells, MAX_SCENARIOS as u32))) {
            Some((_, Some(numbers))) => places = numbers.into_iter().map(|number| number - 1).collect(),
            Some((labels, None)) => axes.insert(0, labels.clone()),
            None => {}
        }
        let replicates = counts(&keys.replicate.cells, MAX_REPLICATES).unwrap_or_else(|| {
            sheet.remarks.push("Numbered the replicates from 1, in their order of appearance.".into());
            keys.replicate.codes.iter().map(|code| code + 1).collect()
        });
        let count = places.iter().max().map_or(0, |&last| last as usize + 1);
        if count > MAX_SCENARIOS || keys.method.levels > MAX_METHODS {
            return Err(
                table.error(format!("it is beyond the limit of {MAX_SCENARIOS} scenarios or {MAX_METHODS} methods"))
            );
        }
        let names = axes.iter().map(|axis| axis.cells.name()).join("`, `");
        sheet.remarks.extend((!axes.is_empty()).then(|| format!("Took `{names}` as the axes.")));
        if sheet.truth.iter().all(|truth| truth.is_nan()) {
            sheet.remarks.push("There is no `truth`, so there is no bias, coverage or power.".into());
        }

        let mut manifest = Manifest::new(&config, sheet.has_ranks);
        manifest.axes = axes.iter().map(|axis| axis.cells.name().into()).collect();
        let empty = |place: usize| StoredScenario {
            remarks: Vec::new(),
            key: place.to_string(),
            settings: Settings::new(),
            plans: BTreeMap::new(),
            data: None,
        };
        manifest.scenarios = (0..count).map(empty).collect();
        let mut groups: BTreeMap<(u32, u32), Series> = BTreeMap::new();
        for row in 0..table.rows() {
            groups
                .entry((places[row], keys.method.codes[row]))
                .or_default()
                .entry(replicates[row])
                .or_default()
                .push(row);
        }
        let (mut fits, text) =
            (HashMap::new(), |column: &Coded, row: usize| column.cells.get(row).unwrap_or_default().into_owned());
        manifest.focus = notes.note("focus").lines().map(String::from).collect();
        for ((place, _), series) in groups {
            let (place, first) = (place as usize, series.values().next().expect("a group has a row")[0]);
            let name = text(&keys.method, first);
            check_method_name(&name).map_err(|error| keys.method.cells.error(first, error))?;
            manifest.scenarios[place].settings =
                axes.iter().map(|axis| (axis.cells.name().into(), axis.value(first))).collect();
            let rows = series.values().flatten().unique_by(|&&row| keys.parameter.codes[row]);
            let parameters = rows.map(|&row| text(&keys.parameter, row)).collect_vec();
            let read = series.par_iter().map(|(&number, rows)| {
                let place =
                    |row: usize| parameters.iter().find(|&name| keys.parameter.cells.get(row).as_deref() == Some(name));
                let truth = rows.iter().filter_map(|&row| Some((place(row)?.as_str(), sheet.truth[row]))).collect_vec();
                Ok((number, sheet.outcome(rows, &parameters, &truth)?))
            });
            let outcomes = read.collect::<Vec<Result<_>>>().into_iter().collect::<Result<_>>()?;
            fits.insert(manifest.replan(place, &MethodEntry::outside(&name), &parameters, 0, 0), outcomes);
        }
        let names = manifest.methods.iter().map(|known| &known.name);
        for [one, other] in names.array_combinations().filter(|[one, other]| is_same_name(one, other)) {
            sheet
                .remarks
                .push(format!("Took `{one}` and `{other}` for two methods; if they are one, spell them alike."));
        }
        if manifest.focus.is_empty() {
            manifest.focus = manifest.parameter_lists.iter().flatten().cloned().collect::<IndexSet<_>>();
        }
        let identity = format!("summary of {:016x} by {:?} with {config:?}", table.fingerprint(), manifest.axes);
        Ok(Self { manifest, fits, remarks: sheet.remarks, identity })
    }

    /// Writes a study's three tables into `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let extras = self.fits.values().flat_map(BTreeMap::values).flat_map(|outcome| &outcome.extras);
        let names: BTreeSet<&String> = extras.map(|extra| &extra.0).collect();
        let outline = simnuts_analysis::Outline { is_imported: true, ..Default::default() };
        write_tables(folder, &self.manifest, self, names.into_iter().cloned().collect(), "", &outline)
    }
}

impl Fits for Imported {
    fn each_replicate(
        &self,
        series: &[u64],
        range: Range<u32>,
        mut visit: impl FnMut(u32, &[Option<Outcome>]) -> Result<()>,
    ) -> Result<()> {
        let replicates =
            series.iter().map(|own| self.fits[own].range(range.clone()).map(|fit| *fit.0)).kmerge().dedup();
        replicates.into_iter().try_for_each(|replicate| {
            visit(replicate, &series.iter().map(|own| self.fits[own].get(&replicate).cloned()).collect_vec())
        })
    }
}
