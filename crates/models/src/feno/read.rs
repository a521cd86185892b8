//! FeNO data from a user's table, long or wide.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Cells, Table, parse_number, require};

use super::{FenoData, Manoeuvre};
use crate::{
    design::Design,
    formula::Formula,
    variable::{Units, read_variables},
};

const MAX_PARTICIPANTS: usize = 1_000_000;
const MAX_MANOEUVRES_EACH: usize = 1_000;
const MAX_COEFFICIENTS: usize = 60;
/// In mL/s, a protocol's highest flow lies in this range. In L/min, L/s or mL/min it does not.
const HIGHEST_FLOW: std::ops::Range<f64> = 45.0..1500.0;

/// A unit of flow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlowUnit {
    /// Its usual spelling.
    pub name: &'static str,
    in_ml_per_second: f64,
}

impl FlowUnit {
    /// The units that can be given.
    pub const ALL: [Self; 4] = [
        Self { name: "mL/s", in_ml_per_second: 1.0 },
        Self { name: "mL/min", in_ml_per_second: 1.0 / 60.0 },
        Self { name: "L/s", in_ml_per_second: 1000.0 },
        Self { name: "L/min", in_ml_per_second: 1000.0 / 60.0 },
    ];

    /// The unit that a header such as `Flow (L/min)` states.
    fn stated_in(header: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|unit| header.to_lowercase().contains(&unit.name.to_lowercase()))
    }

    /// Rounded, so that 1.8 L/min is the same flow as 30 mL/s.
    fn convert(self, flow: f64) -> f64 {
        if self.in_ml_per_second == 1.0 { flow } else { (flow * self.in_ml_per_second * 1e9).round() / 1e9 }
    }
}

/// Which columns hold what.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The columns that together identify a participant.
    pub id: Vec<String>,
    /// The measured flow.
    pub flow: String,
    /// FeNO, or how the names of a wide file's FeNO columns begin.
    pub feno: String,
    /// The flow aimed at. By default `target_flow`, if there is one.
    pub target_flow: Option<String>,
    /// The unit of the flows. By default the header's, or mL/s if that is plausible.
    pub unit: Option<FlowUnit>,
    /// The covariates.
    pub formula: Formula,
    /// `COLUMN=LEVEL` choices of reference level.
    pub references: Vec<String>,
}

fn positive(cells: Cells, what: &str) -> Result<Vec<f64>> {
    let numbers = cells.numbers()?;
    match numbers.iter().position(|&number| number <= 0.0 || number > 1e9) {
        Some(row) if numbers[row] <= 0.0 => {
            Err(cells.error(row, format!("{what} must be positive, not {}", numbers[row])))
        }
        Some(row) => Err(cells.error(row, format!("{what} is beyond the limit of 1e9"))),
        None => Ok(numbers),
    }
}

/// The flow in a wide file's header, such as `feno_50`, `FeNO 50 (ppb)`, `feno50_2` or `50`.
fn flow_in_header(header: &str, prefix: &str) -> Option<f64> {
    let header = header.to_lowercase();
    let rest = header
        .strip_prefix(&prefix.to_lowercase())
        .unwrap_or(&header)
        .trim_start_matches([' ', '_', '.', '-', '@', '(']);
    let rest = rest.trim_start_matches("at").trim_start_matches([' ', '_']);
    let number = &rest[..rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len())];
    // R and pandas call a repeated `feno_50` `feno_50.1`, and no flow of 10 or more needs decimals.
    let flow = parse_number(number.trim_end_matches('.'), '.')?;
    Some(if flow >= 10.0 { flow.floor() } else { flow }).filter(|&flow| flow > 0.0)
}

/// The manoeuvres in each row, with NaN for what is missing, and the header that may state a unit.
fn manoeuvres_by_row<'a>(table: &'a Table, columns: &Columns) -> Result<(Vec<Vec<Manoeuvre>>, &'a str)> {
    let is_covariate = |cells: &Cells| columns.formula.columns().any(|name| name.eq_ignore_ascii_case(cells.name()));
    let wide = table.columns().filter(|cells| !is_covariate(cells));
    let wide = wide.filter_map(|cells| Some((cells, flow_in_header(cells.name(), &columns.feno)?))).collect_vec();
    if wide.len() >= 2 && table.find(&columns.flow)?.is_none() {
        let series = |&(cells, flow): &(Cells, f64)| {
            Ok(positive(cells, "FeNO")?
                .into_iter()
                .map(|feno| Manoeuvre { flow, target_flow: f64::NAN, feno })
                .collect())
        };
        return Ok((wide.iter().map(series).collect::<Result<_>>()?, wide[0].0.name()));
    }
    let flow = table.column(&columns.flow)?;
    let (flows, fenos) = (positive(flow, "a flow")?, positive(table.column(&columns.feno)?, "FeNO")?);
    let targets = match &columns.target_flow {
        Some(name) => Some(table.column(name)?),
        None => table.find("target_flow")?,
    };
    let targets = targets.map_or_else(|| Ok(vec![f64::NAN; table.rows()]), |cells| positive(cells, "a flow"))?;
    let manoeuvre = |row: usize| Manoeuvre { flow: flows[row], target_flow: targets[row], feno: fenos[row] };
    Ok((vec![(0..table.rows()).map(manoeuvre).collect()], flow.name()))
}

fn check_unit(manoeuvres: &[Vec<Manoeuvre>]) -> Result<()> {
    // Judged for each participant too, since one site may have used another unit.
    let highest = manoeuvres
        .iter()
        .map(|own| own.iter().map(|m| m.flow).fold(0.0, f64::max))
        .sorted_by(f64::total_cmp)
        .collect_vec();
    let (lowest, typical) = (highest[0], highest[highest.len() * 3 / 4]);
    require!(
        HIGHEST_FLOW.contains(&typical),
        "the highest flows are about {typical}, which does not look like mL/s; give the unit with --flow-unit (mL/s, L/s, L/min or mL/min)"
    );
    let slowest = manoeuvres.iter().flatten().map(|m| m.flow).fold(f64::INFINITY, f64::min);
    let scattered_units =
        slowest < 2.0 || manoeuvres.iter().any(|own| own.len() > 3 && own.iter().all(|m| m.flow <= 21.0));
    require!(
        !scattered_units,
        "some flows are as low as {slowest} (one participant's highest is {lowest}); put all in one unit, or confirm with --flow-unit mL/s"
    );
    Ok(())
}

/// Reads the data, with remarks on what was dropped.
pub fn read(table: &Table, columns: &Columns) -> Result<(FenoData, Vec<String>)> {
    let (series, flow_header) = manoeuvres_by_row(table, columns)?;
    let unit = columns.unit.or(FlowUnit::stated_in(flow_header));
    let variables = read_variables(table, &columns.formula.inputs, &columns.references)?;
    let complete = |row: usize| series.iter().map(move |all| all[row]).filter(|m| !m.flow.is_nan() && !m.feno.is_nan());
    let incomplete = series.len() * table.rows() - (0..table.rows()).flat_map(complete).count();

    // A row with no measurement may still hold the participant's covariates.
    let first_id = table.column(&columns.id[0])?;
    let rows = (0..table.rows()).filter(|&row| complete(row).next().is_some() || first_id.get(row).is_some());
    let mut units = Units::read(table, &columns.id, rows)?;
    let measured = units
        .ids
        .into_iter()
        .zip(units.rows)
        .filter(|(_, rows)| rows.iter().any(|&row| complete(row).next().is_some()));
    (units.ids, units.rows) = measured.unzip();
    let enrolled = units.ids.len();
    let variables = units.keep_complete(table, &columns.formula.inputs, &variables)?;

    let convert = |flow: f64| unit.map_or(flow, |unit| unit.convert(flow));
    let in_ml_per_second = |m: Manoeuvre| Manoeuvre { flow: convert(m.flow), target_flow: convert(m.target_flow), ..m };
    let own = |rows: &Vec<usize>| rows.iter().flat_map(|&row| complete(row)).map(in_ml_per_second).collect_vec();
    let manoeuvres = units.rows.iter().map(own).collect_vec();
    let count = units.ids.len();
    let build = || {
        require!(count >= 5, "only {count} participants have a flow, FeNO and every covariate; at least 5 are needed");
        require!(count <= MAX_PARTICIPANTS, "it has more participants than the limit of {MAX_PARTICIPANTS}");
        if let Some(who) = manoeuvres.iter().position(|own| own.len() > MAX_MANOEUVRES_EACH) {
            anyhow::bail!(
                "`{}` has more manoeuvres than the limit of {MAX_MANOEUVRES_EACH}; is --id right?",
                units.ids[who]
            );
        }
        let design = Design::new(&columns.formula, variables, count)?;
        require!(
            design.width() <= MAX_COEFFICIENTS + 1,
            "the covariates have more columns than the limit of {MAX_COEFFICIENTS}"
        );
        let data = FenoData::new(units.ids, manoeuvres, design)?;
        if unit.is_none() {
            check_unit(&data.manoeuvres)?;
        }
        Ok(data)
    };
    let data = build().map_err(|error: anyhow::Error| table.error(error))?;

    let mut remarks = vec![format!("{count} participants with {} manoeuvres.", data.manoeuvre_count())];
    if series.len() > 1 {
        remarks.push(format!(
            "Read as wide data, at flows of {} mL/s.",
            series.iter().map(|all| convert(all[0].flow)).join(", ")
        ));
    }
    remarks.extend(
        unit.filter(|unit| unit.name != "mL/s").map(|unit| format!("Flows were converted from {} to mL/s.", unit.name)),
    );
    remarks.extend((incomplete > 0).then(|| format!("Dropped {incomplete} manoeuvres with no flow or FeNO.")));
    remarks.extend(
        (enrolled > count).then(|| format!("Dropped {} participants with a missing covariate.", enrolled - count)),
    );
    Ok((data, remarks))
}
