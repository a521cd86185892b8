//! Series from a user's table.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Table, bad_input, counted, require};

use super::{Curves, MAX_TIMES, Patient, check_size, window};
use crate::{
    design::{DesignMatrix, check_independent},
    formula::{Formula, Input, Transform},
    reader::{Coding, Reader, after_dropping, missing_by_column},
    units::Units,
    variable::Variable,
};

/// Which columns hold what.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The outcome.
    pub response: String,
    /// The time of each reading.
    pub time: String,
    /// The columns that together identify a patient.
    pub id: Vec<String>,
    /// The two groups. The reference level is the baseline.
    pub group: String,
    /// Covariates that are constant within a patient.
    pub covariates: Vec<String>,
    /// How to read the categories.
    pub coding: Coding,
    /// The times over which to average the effect. All by default.
    pub window: Option<[f64; 2]>,
}

/// The coarsest regular grid that holds all of the distinct, ascending `times`.
fn grid(times: &[f64]) -> Result<Vec<f64>> {
    require!(times.len() >= 4, "there are {} distinct times, and at least 4 are needed", times.len());
    let (first, span) = (times[0], times[times.len() - 1] - times[0]);
    let closest = times.windows(2).map(|pair| pair[1] - pair[0]).fold(span, f64::min);
    // Rounded times, such as thirds of an hour, lie near the grid and not on it.
    let fits = |&steps: &usize| {
        let slack = (0.02 * closest * steps as f64 / span).min(0.02);
        times.iter().map(|time| (time - first) / span * steps as f64).all(|place| (place - place.round()).abs() < slack)
    };
    let Some(steps) = ((0.9 * span / closest) as usize..MAX_TIMES).find(fits) else {
        bad_input!(
            "the times lie on no regular grid of up to the limit of {MAX_TIMES} points (the closest two are {closest} apart); round them to a common step"
        );
    };
    Ok((0..=steps).map(|step| first + span * step as f64 / steps as f64).collect())
}

/// Reads the series, with remarks on what was dropped.
pub fn read(table: &Table, columns: &Columns) -> Result<(Curves, Vec<String>)> {
    let (mut reader, time_cells) = (Reader::new(table, &columns.coding), table.column(&columns.time)?);
    let (values, times) = (reader.quantities(table.column(&columns.response)?)?, reader.quantities(time_cells)?);
    let formula = Formula::additive(&columns.covariates);
    let group = Input { column: columns.group.clone(), transform: Transform::Factor };
    let inputs = formula.inputs.iter().cloned().chain([group]).collect_vec();
    let variables = reader.variables(&inputs)?;
    let is_measured = |row: usize| !values[row].is_nan() && !times[row].is_nan();
    let mut units = Units::read(table, &columns.id, is_measured)?;
    let enrolled = units.ids.len();
    let (mut variables, missing) = units.keep_complete(table, &inputs, &variables)?;
    let dropped = (enrolled > units.ids.len()).then(|| {
        format!(
            "Dropped {} with a missing group or covariate: {missing}.",
            counted(enrolled - units.ids.len(), "patient")
        )
    });
    units.rows.iter_mut().for_each(|rows| rows.retain(|&row| is_measured(row)));
    let group = variables.pop().expect("the group is the last input");
    let Variable::Category { levels, .. } = &group else { unreachable!("it was read as a factor") };

    let distinct = units.rows.iter().flatten().map(|&row| times[row]).sorted_by(f64::total_cmp).dedup().collect_vec();
    let grid = grid(&distinct).map_err(|error| table.error(after_dropping(error, &dropped)))?;
    let mut patients = Vec::new();
    for (who, rows) in units.rows.iter_mut().enumerate() {
        rows.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
        if let Some((&first, &second)) = rows.iter().tuple_windows().find(|&(&a, &b)| times[a] == times[b]) {
            return Err(time_cells.error(
                second,
                format!("`{}` already has a reading at this time, in row {}", units.ids[who], table.row_number(first)),
            ));
        }
        let readings =
            rows.iter().map(|&row| (((times[row] - grid[0]) / (grid[1] - grid[0])).round() as usize, values[row]));
        patients.push(Patient { is_treated: group.value(who) == 1.0, readings: readings.collect() });
    }
    let build = || {
        require!(
            levels.len() == 2,
            "`{}` must have 2 groups, but has {}: {}",
            columns.group,
            levels.len(),
            levels.iter().take(10).join(", ")
        );
        check_size(grid.len(), patients.len())?;
        for (level, is_treated) in levels.iter().zip([false, true]) {
            let readings = patients
                .iter()
                .filter(|patient| patient.is_treated == is_treated)
                .flat_map(|patient| &patient.readings);
            require!(
                !readings.map(|reading| reading.0).all_equal(),
                "the group `{level}` has readings at only one time"
            );
        }
        let design = DesignMatrix::new(&formula, variables, patients.len())?;
        let mut with_group = design.matrix.clone().insert_column(1, 0.0);
        patients.iter().enumerate().for_each(|(who, patient)| with_group[(who, 1)] = f64::from(patient.is_treated));
        check_independent(
            &with_group,
            &[&design.names[..1], std::slice::from_ref(&columns.group), &design.names[1..]].concat(),
        )?;
        let window = window(&grid, columns.window.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]))?;
        let curves = Curves { times: grid, patients, design, window };
        require!(!curves.values().iter().all_equal(), "the outcome `{}` is constant", columns.response);
        require!(curves.parameter_names().iter().all_unique(), "a covariate has the name of a parameter; rename it");
        Ok(curves)
    };
    let curves = build().map_err(|error: anyhow::Error| table.error(after_dropping(error, &dropped)))?;
    let (patients, unmeasured) = (curves.patients.len(), (0..table.rows()).filter(|&row| !is_measured(row)).count());
    reader.remarks.extend([
        format!(
            "{patients} patients with {} readings, on a grid of {} times.",
            curves.values().len(),
            curves.times.len()
        ),
        format!("The effect is {} = {} minus {} = {}.", columns.group, levels[1], columns.group, levels[0]),
    ]);
    let lacking = [&values, &times].map(|numbers| numbers.iter().filter(|number| number.is_nan()).count());
    let missing = missing_by_column([&*columns.response, &columns.time].into_iter().zip(lacking));
    reader.remarks.extend(
        (unmeasured > 0).then(|| format!("Dropped {} with no outcome or time: {missing}.", counted(unmeasured, "row"))),
    );
    reader.remarks.extend(dropped);
    let remarks = reader.finish(&curves.design);
    Ok((curves, remarks))
}
