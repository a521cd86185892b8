//! FeNO data from a user's table, long or wide.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Cells, Table, counted, option, parse_number, require};

use super::{FenoData, Manoeuvre};
use crate::{
    design::DesignMatrix,
    formula::Formula,
    reader::{Coding, Reader, after_dropping, missing_by_column},
    units::Units,
};

const MAX_PARTICIPANTS: usize = 1_000_000;
const MAX_MANOEUVRES_EACH: usize = 1_000;
const MAX_COEFFICIENTS: usize = 60;
/// A measured flow this many times its target, or as far below it, is in another unit.
const MOST_OFF_TARGET: f64 = 10.0;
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

    /// The unit that a header such as `Flow (L/min)` states, or the row of units under it.
    fn stated_for(cells: &Cells) -> Option<Self> {
        let header = format!("{} {}", cells.name(), cells.unit()).to_lowercase();
        Self::ALL.into_iter().find(|unit| header.contains(&unit.name.to_lowercase()))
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
    /// How to read the categories.
    pub coding: Coding,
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

/// The flow in a wide file's header, such as `feno_50`, `FeNO 50 b (ppb)`, `feno50_2` or just `50`.
/// Others, such as `feno_50_sd` and `25OHD`, are not measurements.
fn flow_in_header(header: &str, prefix: &str, table: &Table) -> Option<f64> {
    // R and pandas call a repeated `feno_50` `feno_50.1`.
    let is_first = |(first, count): &(&str, &str)| {
        count.len() == 1 && count.parse::<u8>().is_ok() && table.columns().any(|cells| cells.name() == *first)
    };
    let header = header.rsplit_once('.').filter(is_first).map_or(header, |(first, _)| first).to_lowercase();
    let is_mark = |c: char| " _.-@(".contains(c);
    let named = header
        .strip_prefix(&prefix.to_lowercase())
        .map(|rest| rest.trim_start_matches(is_mark).trim_start_matches("at").trim_start_matches(is_mark));
    let rest = named.unwrap_or(&header);
    let (number, suffix) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(rest.len()));
    let is_unit = |word: &str| word == "ppb" || FlowUnit::ALL.iter().any(|unit| unit.name.eq_ignore_ascii_case(word));
    let is_repeat = |word: &str| {
        let marker = ["repeat", "rep", "r"].iter().find_map(|start| word.strip_prefix(start)).unwrap_or(word);
        marker.len() <= 2 && marker.bytes().all(|byte| byte.is_ascii_digit())
            || matches!(word, "a" | "b" | "c" | "d" | "e" | "f")
    };
    let mut words = suffix.split(|c: char| " _.-()[]#".contains(c)).filter(|word| !word.is_empty());
    let flow = parse_number(number.trim_end_matches('.'), '.')?;
    (flow > 0.0
        && (named.is_some() || flow < 1500.0)
        && words.all(|word| is_unit(word) || named.is_some() && is_repeat(word)))
    .then_some(flow)
}

/// For each column of FeNO, its manoeuvre in each row: in mL/s, and with NaN for what is missing.
struct Measured<'a> {
    series: Vec<(Cells<'a>, Vec<Manoeuvre>)>,
    /// The unit of the flows, if it was stated.
    unit: Option<FlowUnit>,
}

fn measured<'a>(table: &'a Table, columns: &Columns) -> Result<Measured<'a>> {
    let unit_of = |cells: &Cells| columns.unit.or(FlowUnit::stated_for(cells));
    let convert = |flow: f64, unit: Option<FlowUnit>| unit.map_or(flow, |unit| unit.convert(flow));
    if table.find(&columns.flow)?.is_none() {
        let covariates =
            columns.formula.columns().map(|name| Ok(table.column(name)?.name())).collect::<Result<Vec<_>>>()?;
        let others = table.columns().filter(|cells| !covariates.contains(&cells.name()));
        let wide =
            others.filter_map(|cells| Some((cells, flow_in_header(cells.name(), &columns.feno, table)?))).collect_vec();
        let series = |(cells, flow): &(Cells<'a>, f64)| {
            let manoeuvre = |feno| Manoeuvre { flow: convert(*flow, unit_of(cells)), target_flow: f64::NAN, feno };
            Ok((*cells, positive(*cells, "FeNO")?.into_iter().map(manoeuvre).collect()))
        };
        if wide.len() >= 2 {
            return Ok(Measured { series: wide.iter().map(series).collect::<Result<_>>()?, unit: unit_of(&wide[0].0) });
        }
    }
    let (flow, feno) = (table.column(&columns.flow)?, table.column(&columns.feno)?);
    let (flows, fenos, unit) = (positive(flow, "a flow")?, positive(feno, "FeNO")?, unit_of(&flow));
    let mut all = (0..table.rows())
        .map(|row| Manoeuvre { flow: convert(flows[row], unit), target_flow: f64::NAN, feno: fenos[row] })
        .collect_vec();
    let target =
        columns.target_flow.as_ref().map_or_else(|| table.find("target_flow"), |name| table.column(name).map(Some))?;
    if let Some(target) = target {
        let target_unit = FlowUnit::stated_for(&target).or(unit);
        all.iter_mut()
            .zip(positive(target, "a flow")?)
            .for_each(|(own, flow)| own.target_flow = convert(flow, target_unit));
        if let Some(row) = all.iter().position(|own| (own.flow / own.target_flow).ln().abs() > MOST_OFF_TARGET.ln()) {
            return Err(
                target.error(row, "it is far from the measured flow; if their units differ, state each in its header")
            );
        }
    }
    Ok(Measured { series: vec![(feno, all)], unit })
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
        "the highest flows are about {typical}, which does not look like mL/s; give the unit with {flag} (mL/s, L/s, L/min or mL/min)",
        flag = option("flow_unit")
    );
    let slowest = manoeuvres.iter().flatten().map(|m| m.flow).fold(f64::INFINITY, f64::min);
    let scattered_units =
        slowest < 2.0 || manoeuvres.iter().any(|own| own.len() > 3 && own.iter().all(|m| m.flow <= 21.0));
    require!(
        !scattered_units,
        "some flows are as low as {slowest} (one participant's highest is {lowest}); put all in one unit, or confirm with {flag} mL/s",
        flag = option("flow_unit")
    );
    Ok(())
}

/// Where in its table each manoeuvre stands.
pub struct Places<'a> {
    series: Vec<(Cells<'a>, Vec<Manoeuvre>)>,
    /// The rows of each participant.
    rows: Vec<Vec<usize>>,
}

impl Places<'_> {
    /// The row and column of one of a participant's manoeuvres, and of any that are just like it.
    pub fn of(&self, who: usize, manoeuvre: &Manoeuvre) -> String {
        let cells = self.rows[who].iter().cartesian_product(&self.series);
        let same = cells.filter(|&(&row, (_, all))| (all[row].flow, all[row].feno) == (manoeuvre.flow, manoeuvre.feno));
        same.map(|(&row, (cells, _))| cells.place(row)).join(" and ")
    }

    /// The rows of one participant.
    pub fn of_participant(&self, who: usize) -> String {
        let (cells, rows) = (self.series[0].0, &self.rows[who]);
        let others = (rows.len() > 1).then(|| format!(" and {} more", rows.len() - 1));
        format!("row {}{}", cells.row_number(rows[0]), others.unwrap_or_default())
    }
}

/// Reads the data, with their places in the table and remarks on how they were read.
pub fn read<'a>(table: &'a Table, columns: &Columns) -> Result<(FenoData, Places<'a>, Vec<String>)> {
    let Measured { series, unit } = measured(table, columns)?;
    let mut reader = Reader::new(table, &columns.coding);
    let variables = reader.variables(&columns.formula.inputs)?;
    let complete =
        |row: usize| series.iter().map(move |(_, all)| all[row]).filter(|m| !m.flow.is_nan() && !m.feno.is_nan());
    let incomplete = series.len() * table.rows() - (0..table.rows()).flat_map(complete).count();

    let mut units = Units::read(table, &columns.id, |row| complete(row).next().is_some())?;
    let enrolled = units.ids.len();
    let (variables, missing) = units.keep_complete(table, &columns.formula.inputs, &variables)?;
    let dropped = (enrolled > units.ids.len()).then(|| {
        format!("Dropped {} with a missing covariate: {missing}.", counted(enrolled - units.ids.len(), "participant"))
    });

    let own = |rows: &Vec<usize>| rows.iter().flat_map(|&row| complete(row)).collect_vec();
    let manoeuvres = units.rows.iter().map(own).collect_vec();
    let count = units.ids.len();
    let build = || {
        require!(count >= 5, "only {count} participants have a flow, FeNO and every covariate; at least 5 are needed");
        require!(count <= MAX_PARTICIPANTS, "it has more participants than the limit of {MAX_PARTICIPANTS}");
        if let Some(who) = manoeuvres.iter().position(|own| own.len() > MAX_MANOEUVRES_EACH) {
            anyhow::bail!(
                "`{}` has more manoeuvres than the limit of {MAX_MANOEUVRES_EACH}; is {flag} right?",
                units.ids[who],
                flag = option("id")
            );
        }
        let design = DesignMatrix::new(&columns.formula, variables, count)?;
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
    let data = build().map_err(|error: anyhow::Error| table.error(after_dropping(error, &dropped)))?;

    let remarks = &mut reader.remarks;
    remarks.push(format!("{count} participants with {} manoeuvres.", data.manoeuvre_count()));
    if series.len() > 1 {
        let each = series.iter().map(|(cells, all)| format!("`{}` at {} mL/s", cells.name(), all[0].flow)).join(", ");
        remarks.push(format!("Read as wide data: {each}."));
    }
    remarks.extend(
        unit.filter(|unit| unit.name != "mL/s").map(|unit| format!("Flows were converted from {} to mL/s.", unit.name)),
    );
    let flows = (&*columns.flow, series[0].1.iter().filter(|m| m.flow.is_nan()).count());
    let fenos = series.iter().map(|(cells, all)| (cells.name(), all.iter().filter(|m| m.feno.is_nan()).count()));
    let missing = missing_by_column(std::iter::once(flows).chain(fenos));
    remarks.extend(
        (incomplete > 0)
            .then(|| format!("Dropped {} with no flow or FeNO: {missing}.", counted(incomplete, "manoeuvre"))),
    );
    remarks.extend(dropped);
    let remarks = reader.finish(&data.design);
    Ok((data, Places { series, rows: units.rows }, remarks))
}
