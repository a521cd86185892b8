//! A regression's outcome, read as its family needs it.

use anyhow::Result;
use itertools::Itertools;
use simnuts_store::{Kind as Holds, Order, bad_input, did_you_mean, option, require};

use super::{Family, Kind};
use crate::{
    formula::{Companion, Formula, Input, Transform},
    labels::{Category, as_number, find_level, level_key, listed},
    reader::Reader,
};

/// A baseline hazard gets an interval for so many events, up to so many intervals. With fewer, coefficients on real trials
/// stray from those of the partial likelihood by over 0.2 standard errors.
const EVENTS_PER_INTERVAL: usize = 2;
const MOST_INTERVALS: usize = 30;
/// Beyond this, the log-likelihood of a count is lost in rounding.
const LARGEST_COUNT: f64 = 1e10;
const MAX_LEVELS: usize = 200;
/// Pairs of labels whose order, from no event to event, is not in doubt.
const BINARY_LABELS: [[&str; 2]; 5] = [["0", "1"], ["no", "yes"], ["false", "true"], ["n", "y"], ["f", "t"]];

/// The levels that were `found`, from low to high, if their order is not in doubt.
fn natural_order(found: &[String], stored: Order, family: Family, name: &str) -> Result<Vec<String>> {
    let (count, all) = (found.len(), listed(found));
    require!(count >= 2, "the outcome `{name}` is constant");
    if family != Family::Ordinal {
        require!(
            count == 2,
            "{} has 2 values, but `{name}` has {count}: {all}",
            if family == Family::Cox { "a status" } else { "a logistic outcome" }
        );
        let sorted = found.iter().cloned().sorted_by_key(|level| level_key(level)).collect_vec();
        if BINARY_LABELS.iter().any(|pair| sorted.iter().map(|level| level_key(level)).eq(*pair)) {
            return Ok(sorted);
        }
        // As in R, a factor's second level is the event, but not for a status.
        require!(
            stored != Order::None && family != Family::Cox,
            "it is not clear which value of `{name}` is the event ({all}); give {flag} NO_EVENT,EVENT",
            flag = option("levels")
        );
    } else if stored != Order::Ranked {
        require!(
            found.iter().all(|level| as_number(level).is_some()),
            "the order of `{name}`'s labels is not known ({all}); give them from low to high with {flag}",
            flag = option("levels")
        );
        if stored == Order::Listed {
            let value = |level: &String| as_number(level).unwrap_or_default();
            return Ok(found.iter().cloned().sorted_by(|a, b| value(a).total_cmp(&value(b))).collect());
        }
    }
    Ok(found.into())
}

/// Each row's place among the levels, or NaN, and the levels.
fn read_levels(
    reader: &mut Reader,
    response: &Input,
    family: Family,
    declared: &[String],
) -> Result<(Vec<f64>, Vec<String>)> {
    let (table, cells) = (reader.table, reader.table.column(&response.column)?);
    let (Category { levels: found, codes, .. }, name) = (reader.category(cells)?, cells.name());
    let levels = if declared.is_empty() {
        if cells.kind() != Holds::Labels {
            cells.numbers()?;
        }
        let stored = cells.stored_levels().map_or(Order::None, |(_, order)| order);
        natural_order(&found, stored, family, name).map_err(|error| table.error(error))?
    } else {
        declared.iter().map(|level| level.trim().to_owned()).collect()
    };
    require!(levels.len() <= MAX_LEVELS, "`{name}` has {} levels, and the limit is {MAX_LEVELS}", levels.len());
    let is_distinct = |level: &String| if found.contains(level) { level.clone() } else { level_key(level) };
    require!(levels.iter().map(is_distinct).all_unique(), "{flag} names a level twice", flag = option("levels"));
    require!(
        levels.len() >= 2 && (family == Family::Ordinal || levels.len() == 2),
        "{flag} needs 2 levels for a logistic model, and at least 2 for an ordinal one",
        flag = option("levels")
    );
    let places = found.iter().map(|label| find_level(&levels, label)).collect_vec();
    let place = |(row, code): (usize, &Option<usize>)| match code.map(|code| (places[code], &found[code])) {
        None => Ok(f64::NAN),
        Some((Some(place), _)) => Ok(place as f64),
        Some((None, label)) => Err(cells.error(
            row,
            format!("`{label}` is not among {flag}; {}", did_you_mean(label, &levels), flag = option("levels")),
        )),
    };
    Ok((codes.iter().enumerate().map(place).collect::<Result<_>>()?, levels))
}

/// An outcome, with what belongs to each of its rows.
#[derive(Clone, Debug, Default)]
pub struct Response {
    /// Its values, its places among `levels`, or 1 for an event and 0 for a censored time.
    pub outcome: Vec<f64>,
    /// A discrete outcome's levels, from low to high.
    pub levels: Vec<String>,
    /// The number of trials, or the time. It is empty for a family with neither.
    pub companion: Vec<f64>,
    /// It is empty if there is none.
    pub offset: Vec<f64>,
}

/// An input's numbers. One that is not `valid` is refused by its row.
pub(super) fn checked(
    reader: &mut Reader,
    input: &Input,
    valid: impl Fn(usize, f64) -> bool,
    what: &str,
) -> Result<Vec<f64>> {
    let numbers = reader.numbers(input)?;
    match numbers.iter().enumerate().position(|(row, &own)| !own.is_nan() && !valid(row, own)) {
        Some(row) => Err(reader
            .table
            .column(&input.column)?
            .error(row, format!("{} is {}, but {what}", input.name(), numbers[row]))),
        None => Ok(numbers),
    }
}

pub(super) fn counts(reader: &mut Reader, input: &Input, what: &str) -> Result<Vec<f64>> {
    let is_count = |_, own: f64| (0.0..=LARGEST_COUNT).contains(&own) && own.fract() == 0.0;
    checked(reader, input, is_count, &format!("{what} must be a whole number from 0 to {LARGEST_COUNT:e}"))
}

/// As R's Surv reads it: 1 is an event and 0 is not, unless the largest value is 2.
fn status(reader: &mut Reader, input: &Input, declared: &[String]) -> Result<Vec<f64>> {
    let cells = reader.table.column(&input.column)?;
    if input.transform == Transform::None && (cells.kind() == Holds::Labels || !declared.is_empty()) {
        let (status, levels) = read_levels(reader, input, Family::Cox, declared)?;
        reader.remarks.push(format!(
            "In `{}`, `{}` is an event and `{}` is censored.",
            input.name(),
            levels[1],
            levels[0]
        ));
        return Ok(status);
    }
    let censored = f64::from(reader.numbers(input)?.contains(&2.0));
    let what =
        format!("a status is 0 and 1, or 1 and 2; for other codes, write such as Surv(time, {} == 2)", input.column);
    let status = checked(reader, input, |_, own| own == censored || own == censored + 1.0, &what)?;
    reader.remarks.push(format!("In `{}`, {} is an event and {censored} is censored.", input.name(), censored + 1.0));
    Ok(status.into_iter().map(|own| own - censored).collect())
}

impl Response {
    pub(super) fn companion(&self, row: usize) -> f64 {
        self.companion.get(row).copied().unwrap_or(1.0)
    }

    pub(super) fn offset(&self, row: usize) -> f64 {
        self.offset.get(row).copied().unwrap_or(0.0)
    }

    /// With NaN where a value is missing. `declared` may give a discrete outcome's levels.
    pub(super) fn read(reader: &mut Reader, formula: &Formula, family: Family, declared: &[String]) -> Result<Self> {
        let Some(input) = &formula.response else { bad_input!("the formula needs an outcome, as in `y ~ x`") };
        let (mut own, is_computed) = (Self::default(), matches!(input.transform, Transform::Computed(_)));
        let has_levels = matches!(family.kind(), Kind::Levels | Kind::Event)
            || formula.companion.is_none() && family == Family::Binomial;
        require!(has_levels || declared.is_empty(), "{} is for an outcome with levels", option("levels"));
        match (family.kind(), &formula.companion) {
            (Kind::Continuous, None) => own.outcome = reader.numbers(input)?,
            (Kind::Count, None) => own.outcome = counts(reader, input, "a count")?,
            (Kind::Levels | Kind::Successes, None) if is_computed => {
                require!(family != Family::Ordinal, "an ordinal outcome must be a column");
                own.outcome = checked(reader, input, |_, y| y == 0.0 || y == 1.0, "the outcome must be 0 or 1")?;
                own.levels = vec!["0".into(), "1".into()];
            }
            (Kind::Levels, None) => (own.outcome, own.levels) = read_levels(reader, input, family, declared)?,
            (Kind::Successes, None) => {
                let advice = "with several trials in a row, write `y | trials(n) ~` or `cbind(yes, no) ~`";
                (own.outcome, own.levels) =
                    read_levels(reader, input, family, declared).map_err(|error| error.context(advice))?;
            }
            (Kind::Successes, Some((Companion::Trials, trials))) => {
                (own.outcome, own.companion) =
                    (counts(reader, input, "a count")?, counts(reader, trials, "a number of trials")?);
                let what = format!("it cannot exceed {}, the number of trials", trials.name());
                checked(reader, input, |row, y| own.companion[row].is_nan() || y <= own.companion[row], &what)?;
            }
            (Kind::Successes, Some((Companion::Failures, failures))) => {
                own.outcome = counts(reader, input, "a count")?;
                own.companion =
                    counts(reader, failures, "a count")?.iter().zip(&own.outcome).map(|(no, yes)| no + yes).collect();
            }
            (Kind::Event, Some((Companion::Time, time))) => {
                own.companion = checked(reader, time, |_, own| own >= 0.0, "a time cannot be negative")?;
                own.outcome = status(reader, input, declared)?;
            }
            (Kind::Event, _) => bad_input!("the family `cox` needs an outcome such as Surv(time, status)"),
            (_, Some((Companion::Time, _))) => bad_input!("an outcome in Surv() needs {} cox", option("family")),
            (_, Some(_)) => bad_input!("an outcome with trials needs {} binomial", option("family")),
        }
        for input in &formula.offsets {
            own.offset =
                reader.numbers(input)?.into_iter().zip(0..).map(|(part, row)| own.offset(row) + part).collect();
        }
        Ok(own)
    }

    pub(super) fn is_complete(&self, row: usize) -> bool {
        !(self.outcome[row] + self.companion(row) + self.offset(row)).is_nan()
    }

    pub(super) fn take(&self, rows: &[usize]) -> Self {
        let [outcome, companion, offset] = [&self.outcome, &self.companion, &self.offset]
            .map(|all| rows.iter().filter_map(|&row| all.get(row).copied()).collect());
        Self { outcome, companion, offset, levels: self.levels.clone() }
    }

    /// Refuses an outcome that says nothing about any predictor.
    pub fn check(&self, family: Family, name: &str) -> Result<()> {
        let is_always = |value: &dyn Fn(usize) -> f64| self.outcome.iter().zip(0..).all(|(&y, row)| y == value(row));
        match family.kind() {
            Kind::Event => {
                require!(!is_always(&|_| 0.0), "there are no events in `{name}`");
                require!(self.companion.iter().any(|&time| time > 0.0), "every time is 0");
            }
            Kind::Count => {
                require!(!is_always(&|_| 0.0), "the outcome `{name}` is always 0");
            }
            Kind::Successes => {
                require!(
                    !is_always(&|_| 0.0) && !is_always(&|row| self.companion(row)),
                    "the outcome `{name}` is constant"
                );
            }
            Kind::Continuous | Kind::Levels => {
                require!(!is_always(&|_| self.outcome[0]), "the outcome `{name}` is constant");
            }
        }
        Ok(())
    }

    /// The starts of intervals of time with about as many events each.
    pub(super) fn knots(&self) -> Vec<f64> {
        let events = self.companion.iter().zip(&self.outcome).filter(|own| *own.1 == 1.0).map(|own| *own.0);
        let events = events.sorted_by(f64::total_cmp).collect_vec();
        let count = (events.len() / EVENTS_PER_INTERVAL).clamp(1, MOST_INTERVALS);
        let inner =
            (1..count).map(|k| events[k * events.len() / count - 1]).filter(|&knot| knot < events[events.len() - 1]);
        std::iter::once(0.0).chain(inner).dedup().collect()
    }
}
