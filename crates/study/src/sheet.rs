//! A table of estimates that another program made, in the layout of `estimates.parquet`.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::{
    Problem,
    estimates::{CONF_HIGH, CONF_LOW, FIXED_COLUMNS, P_VALUE, PARAMETER, STD_ERROR},
};
use simnuts_store::{Cells, Kind, Table, did_you_mean};

use crate::{Context, Estimate, Outcome, Status, config::MAX_REPLICATES, methods::check_method_name};

pub(crate) const KEYS: [&str; 4] = ["scenario", "replicate", "method", "parameter"];

const TRUTH: &[&str] = &["truth", "true_value", "true"];
/// Columns of `estimates.parquet`, or of a method's table, that are neither axes nor extra numbers.
const OTHERS: &[&str] = &["df", "reason", "attempts", "warnings"];
const MOST_EXTRAS: usize = 100;

/// The rows of one method in one scenario, by replicate.
pub(crate) type Series = BTreeMap<u32, Vec<usize>>;

pub(crate) struct Sheet<'a> {
    table: &'a Table,
    pub parameter: Cells<'a>,
    estimates: Vec<Estimate>,
    pub truth: Vec<f64>,
    extras: Vec<(String, Vec<f64>)>,
    lost: Vec<f64>,
    rank: Vec<f64>,
    /// Whether `rank` is that of a calibration.
    pub has_ranks: bool,
    algorithm: Option<Cells<'a>>,
    reason: Option<Cells<'a>>,
    warnings: Option<Cells<'a>>,
    seconds: Vec<f64>,
    status: Option<Cells<'a>>,
    message: Option<Cells<'a>>,
    /// What was made of its columns, and which measures it cannot give.
    pub remarks: Vec<String>,
}

pub(crate) fn find<'a>(table: &'a Table, names: &[&str]) -> Result<Option<Cells<'a>>> {
    names.iter().find_map(|name| table.find(name).transpose()).transpose()
}

impl<'a> Sheet<'a> {
    /// A standard error with no interval gives a Wald interval at `level`.
    pub fn new(table: &'a Table, level: f64) -> Result<Self> {
        let mut remarks = table.remarks().to_vec();
        let mut optional = |names: &[&str], read: fn(&Cells<'a>) -> Result<Vec<f64>>| {
            let Some(cells) = find(table, names)? else { return Ok(vec![f64::NAN; table.rows()]) };
            remarks
                .extend(table.find(names[0])?.is_none().then(|| format!("Read `{}` as `{}`.", cells.name(), names[0])));
            read(&cells)
        };
        let numbers = [
            table.column("estimate")?.numbers()?,
            optional(STD_ERROR, Cells::numbers)?,
            optional(CONF_LOW, Cells::bounds)?,
            optional(CONF_HIGH, Cells::bounds)?,
            optional(&["rhat"], Cells::bounds)?,
            optional(&["ess_bulk"], Cells::numbers)?,
            optional(&["ess_tail"], Cells::numbers)?,
            optional(P_VALUE, Cells::numbers)?,
        ];
        let freedom = optional(&["df"], Cells::bounds)?;
        let (truth, seconds) = (optional(TRUTH, Cells::numbers)?, optional(&["seconds"], Cells::numbers)?);
        let (lost, rank) = (optional(&["lost"], Cells::numbers)?, optional(&["rank"], Cells::numbers)?);

        let context = Context { level, ..Context::default() };
        let (mut walds, mut bare) = (0, 0);
        let estimate = |row: usize| {
            let given = Estimate::from_numbers(numbers.each_ref().map(|column| column[row]));
            let own = given.or_wald(freedom[row], &context);
            walds += usize::from(given.conf_low.is_nan() && !own.conf_low.is_nan());
            bare += usize::from(!own.estimate.is_nan() && (own.conf_low.is_nan() || own.conf_high.is_nan()));
            own
        };
        let estimates = (0..table.rows()).map(estimate).collect();
        remarks.extend((walds > 0).then(|| {
            format!("{walds} estimates have a standard error and no interval, so they get a Wald interval at the level {level}.")
        }));
        remarks.extend((bare > 0).then(|| {
            format!(
                "{bare} estimates have no interval, so coverage leaves them out, as does power unless they have a `p_value`. Give `std_error`, or both \
                 `conf_low` and `conf_high`, with Inf or -Inf for an open end. The columns are {}.",
                table.columns().take(30).map(|cells| format!("`{}`", cells.name())).join(", ")
            )
        }));
        let parameter = find(table, PARAMETER)?.map_or_else(|| table.column(PARAMETER[0]), Ok)?;
        let (status, message) = (table.find("status")?, table.find("message")?);
        let (algorithm, reason, extras) = (table.find("algorithm")?, table.find("reason")?, Vec::new());
        Ok(Self {
            table,
            parameter,
            estimates,
            truth,
            extras,
            lost,
            rank,
            has_ranks: false,
            algorithm,
            reason,
            warnings: table.find("warnings")?,
            seconds,
            status,
            message,
            remarks,
        })
    }

    /// The named columns that the layout does not account for.
    pub fn further(&self) -> Vec<Cells<'a>> {
        let lists = [PARAMETER, STD_ERROR, CONF_LOW, CONF_HIGH, P_VALUE, TRUTH];
        let names = lists.into_iter().chain(FIXED_COLUMNS.chunks(1)).chain(OTHERS.chunks(1));
        let known = names.filter_map(|names| Some(find(self.table, names).ok()??.name())).collect_vec();
        // R's `write.csv` puts row names in a column with no name.
        self.table.columns().filter(|cells| !cells.name().is_empty() && !known.contains(&cells.name())).collect()
    }

    /// Keeps those of `columns` that hold numbers as extra numbers, and says so.
    pub fn keep_extras(&mut self, columns: impl IntoIterator<Item = Cells<'a>>) -> Result<()> {
        let mut others = Vec::new();
        for cells in columns {
            match cells.numbers() {
                Ok(numbers) if cells.kind() == Kind::Numbers => self.extras.push((cells.name().into(), numbers)),
                _ => others.push(cells.name()),
            }
        }
        if self.extras.len() > MOST_EXTRAS {
            return Err(self.table.error(format!("it has more further columns than the limit of {MOST_EXTRAS}")));
        }
        let kept = self.extras.iter().map(|extra| &extra.0).join("`, `");
        self.remarks.extend((!kept.is_empty()).then(|| format!("Kept `{kept}` as extra numbers.")));
        self.remarks.extend(
            (!others.is_empty()).then(|| format!("Left out `{}`: not all cells are numbers.", others.join("`, `"))),
        );
        Ok(())
    }

    /// The rows by scenario and method. `scenarios` has the folder's number for each of the file's.
    pub fn group(&self, scenarios: &[Option<u32>]) -> Result<BTreeMap<(u32, Cow<'a, str>), Series>> {
        let counts = |name: &str, most: u32| {
            let cells = self.table.column(name)?;
            let whole =
                |(row, number): (usize, f64)| match number.fract() == 0.0 && (1.0..=most.into()).contains(&number) {
                    true => Ok(number as u32),
                    false => Err(cells.error(row, format!("it must be a whole number from 1 to {most}"))),
                };
            cells.numbers()?.into_iter().enumerate().map(whole).collect::<Result<Vec<_>>>()
        };
        let (scenario, replicate) = (counts("scenario", scenarios.len() as u32)?, counts("replicate", MAX_REPLICATES)?);
        let methods = self.table.column("method")?;
        let mut groups: BTreeMap<_, Series> = BTreeMap::new();
        for row in 0..self.table.rows() {
            let method = methods.get(row).unwrap_or_default();
            check_method_name(&method).map_err(|error| methods.error(row, error))?;
            let cause = "the config and the folder number this scenario differently; give `--numbering config` \
                         for numbers from `simulate` with the latest config, or `--numbering folder`";
            let ambiguous =
                || self.table.column("scenario").map_or_else(|error| error, |cells| cells.error(row, cause));
            groups
                .entry((scenarios[scenario[row] as usize - 1].ok_or_else(ambiguous)?, method))
                .or_default()
                .entry(replicate[row])
                .or_default()
                .push(row);
        }
        Ok(groups)
    }

    /// One fit, from its rows. `truth` has the true value of each of the generator's parameters.
    pub fn outcome(&self, rows: &[usize], parameters: &[String], truth: &[(&str, f64)]) -> Result<Outcome> {
        let true_value = |name: &String| truth.iter().find(|known| known.0 == name).map_or(f64::NAN, |known| known.1);
        let text = |cells: Option<Cells<'a>>| cells.and_then(|cells| cells.get(rows[0])).map(String::from);
        let (seconds, algorithm) = (self.seconds[rows[0]], text(self.algorithm).unwrap_or_default());
        let warnings = text(self.warnings).unwrap_or_default();
        let mut outcome = Outcome { seconds, algorithm, warnings, ..Outcome::blank(parameters.iter().map(true_value)) };
        let mut seen = vec![false; parameters.len()];
        for &row in rows {
            let complaint = |cause: String| Err(self.parameter.error(row, cause));
            let name = self.parameter.get(row).unwrap_or_default();
            let Some(index) = parameters.iter().position(|known| *known == name) else {
                let hint = did_you_mean(&name, truth.iter().map(|known| known.0));
                return complaint(format!("unknown parameter `{name}`; {hint}"));
            };
            let (estimate, true_value) = (self.estimates[row], outcome.rows[index].truth);
            if std::mem::replace(&mut seen[index], true) {
                return complaint(format!("`{name}` appears twice for this scenario, replicate and method"));
            } else if (self.truth[row] - true_value).abs() > 1e-6 * (1.0 + true_value.abs()) {
                return complaint(format!(
                    "the truth of `{name}` is {true_value} in this study, not {}",
                    self.truth[row]
                ));
            } else if estimate.std_error < 0.0 || estimate.conf_low > estimate.conf_high {
                return complaint(format!(
                    "`{name}` has a negative `std_error`, or a `conf_low` above its `conf_high`"
                ));
            } else if estimate.p_value < 0.0 || estimate.p_value > 1.0 {
                return complaint(format!("the p-value of `{name}` is not between 0 and 1"));
            }
            let count = |values: &[f64]| Some(values[row]).filter(|&value| value >= 0.0);
            outcome.rows[index].estimate = Estimate { lost: count(&self.lost).map(|lost| lost as u32), ..estimate };
            outcome.rows[index].rank = count(&self.rank).filter(|_| self.has_ranks).map(|rank| rank as u8);
            self.extras.iter().for_each(|(name, values)| outcome.set_extra(name, index, values[row]));
            if let Some((cells, text)) = self.status.and_then(|cells| Some((cells, cells.get(row)?))) {
                let known = Status::from_name(&text);
                let known = known.ok_or_else(|| cells.error(row, "it must be ok, not_converged, failed or no_data"))?;
                outcome.status = outcome.status.max(known);
            }
            if let Some(message) = self.message.and_then(|cells| cells.get(row)) {
                outcome.message = message.into();
            }
        }
        if outcome.status == Status::Ok && outcome.estimates().all(|estimate| estimate.estimate.is_nan()) {
            outcome.status = Status::Failed;
        }
        if outcome.status != Status::Ok && outcome.message.is_empty() {
            outcome.message = "no reason was given".into();
        }
        outcome.reason = text(self.reason).unwrap_or_else(|| Problem::from(&outcome.message).reason);
        Ok(outcome)
    }
}
