//! The generator `regression`.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Data, Generator, Random, options::Settings};
use simnuts_sampler::diagnostics::quantile;
use simnuts_store::{Column, Frame, Table, bad_input, did_you_mean, require};

use super::known::{Curve, Known, Truth, flat};
use crate::{
    Coding,
    covariates::{Covariates, Described, Grouping, Layout, Resampling, TEMPLATE_ROWS},
    draw,
    formula::{Companion, Formula, Input, Transform},
    reader::Reader,
    regression::{Family, Kind, outcome::counts},
};

/// A regression with known parameters, on covariates that are drawn afresh for each data set.
#[derive(Serialize, Deserialize)]
pub struct RegressionScenario {
    formula: String,
    family: Family,
    rows: Option<usize>,
    groups: IndexMap<String, Grouping>,
    covariates: Described,
    #[serde(flatten)]
    file: Resampling,
    truth: Settings,
    curves: IndexMap<String, Curve>,
    /// Where each interval of a baseline hazard begins.
    knots: Vec<f64>,
    /// The time from the first entry to the end of the study.
    follow_up: Option<f64>,
    /// Entries are spread evenly over this time.
    accrual: f64,
    /// The hazard of being lost to follow-up.
    censoring: f64,
    /// Quantiles of a further time to censoring, at evenly spaced probabilities from 0 to 1.
    censored_at: Vec<f64>,
    /// The chance that a row is lost or, with `dropout_by`, that a group's rows end early.
    dropout: f64,
    dropout_by: Option<String>,
    #[serde(skip)]
    plan: crate::Planned<Plan>,
}

impl Default for RegressionScenario {
    fn default() -> Self {
        let (formula, family, rows, groups, covariates, file, truth, curves, follow_up, dropout_by, plan) =
            Default::default();
        let (knots, accrual, censoring, dropout) = (vec![0.0], 0.0, 0.0, 0.0);
        Self {
            formula,
            family,
            rows,
            groups,
            covariates,
            file,
            truth,
            curves,
            knots,
            follow_up,
            accrual,
            censoring,
            censored_at: Vec::new(),
            dropout,
            dropout_by,
            plan,
        }
    }
}

/// The settings, checked and made ready.
struct Plan {
    formula: Formula,
    layout: Layout,
    covariates: Covariates,
    known: Known,
}

/// The columns that a formula needs besides its outcome.
pub(super) fn predictors(formula: &Formula) -> Vec<&str> {
    let trials = formula.companion.iter().filter(|own| own.0 == Companion::Trials).map(|own| &own.1);
    let inputs = formula.inputs.iter().chain(&formula.offsets).chain(trials).flat_map(Input::columns);
    inputs.chain(formula.groupings.iter().map(String::as_str)).unique().collect()
}

fn outcome_of(formula: &Formula) -> String {
    formula.response.iter().map(Input::name).collect()
}

impl RegressionScenario {
    fn parsed(&self) -> Result<Formula> {
        require!(!self.formula.is_empty(), "give `formula` under [settings]");
        let formula = Formula::parse(&self.formula)?;
        let example = match (self.family.kind(), &formula.companion) {
            (Kind::Event, Some((Companion::Time, _))) | (Kind::Successes, Some((Companion::Trials, _)) | None) => None,
            (Kind::Event, _) => Some("Surv(time, status)"),
            (Kind::Successes, _) => Some("y | trials(n)"),
            (_, companion) => companion.as_ref().map(|_| "y"),
        };
        let time = formula.companion.iter().filter(|own| own.0 == Companion::Time).map(|own| &own.1);
        let is_new = |own: &Input| {
            own.transform == Transform::None
                && !predictors(&formula).contains(&&*own.column)
                && !self.covariates.contains_key(&own.column)
        };
        require!(
            example.is_none()
                && formula.response.is_some()
                && formula.weights.is_none()
                && formula.response.iter().chain(time).all(is_new),
            "the formula's left side must name the columns to be simulated, as in `{} ~`",
            example.unwrap_or("y")
        );
        Ok(formula)
    }

    /// With a column for the outcome, which is yet to be drawn.
    fn draw_covariates(&self, outcome: &str, layout: &Layout, covariates: &Covariates, rng: &mut Random) -> Frame {
        let groups = layout.draw(rng);
        let blank = Frame::default().with(outcome, Column::Float(vec![0.0; layout.rows]));
        let mut frame = blank.beside(covariates.draw(layout.rows, &groups, rng));
        frame.columns.extend(
            self.groups.keys().cloned().zip(groups.iter().map(|codes| Column::counts(codes.iter().map(|own| own + 1)))),
        );
        frame
    }

    fn make_plan(&self) -> Result<Plan> {
        let (formula, layout) = (self.parsed()?, Layout::new(self.rows, &self.groups)?);
        require!((0.0..=0.9).contains(&self.dropout), "`dropout` must be from 0 to 0.9");
        if let Some(name) = self.dropout_by.as_ref().filter(|name| !self.groups.contains_key(*name)) {
            bad_input!("`dropout_by` must be one of the `groups`; {}", did_you_mean(name, self.groups.keys()));
        }
        let has_times =
            self.follow_up.is_some() || self.accrual != 0.0 || self.censoring != 0.0 || !self.censored_at.is_empty();
        require!(
            self.censored_at.is_sorted() && self.censored_at.iter().all(|&own| own >= 0.0),
            "`censored_at` must hold ascending times"
        );
        require!(
            self.family == Family::Cox || !has_times,
            "`follow_up`, `accrual`, `censoring` and `censored_at` are for the family `cox`"
        );
        require!(
            self.censoring >= 0.0
                && self.accrual >= 0.0
                && self.follow_up.map_or(self.accrual == 0.0, |end| end > 0.0 && end >= self.accrual),
            "`censoring` cannot be negative, and `accrual` must be from 0 to `follow_up`"
        );
        if let Some(name) = formula
            .groupings
            .iter()
            .find(|name| !self.groups.contains_key(*name) && !self.covariates.contains_key(*name))
        {
            bad_input!("describe `{name}` under `groups`, as in {name} = {{ count = 20, size = 10 }}");
        }
        let covariates =
            Covariates::new(&self.covariates, &predictors(&formula), &self.groups.keys().collect_vec(), &self.file)?;
        let template = self.draw_covariates(
            &outcome_of(&formula),
            &layout.times(TEMPLATE_ROWS.div_ceil(layout.rows)),
            &covariates,
            &mut Random::seed_from_u64(0),
        );
        let truth = Truth { values: flat(&self.truth)?, knots: self.knots.clone(), curves: self.curves.clone() };
        Ok(Plan { known: Known::new(self.family, &formula, template, &truth)?, formula, layout, covariates })
    }

    fn plan(&self) -> Result<&Plan> {
        crate::planned(&self.plan, || self.make_plan())
    }

    fn checked(&self) -> &Plan {
        self.plan().expect("`check` has made it")
    }

    /// The rows that are not lost. A group that drops out keeps from one of its rows to all but one.
    fn completers(&self, frame: &Frame, rng: &mut Random) -> Vec<usize> {
        let Some(groups) = self.dropout_by.as_ref().map(|name| &frame.columns[name]) else {
            return (0..frame.rows()).filter(|_| draw::uniform(rng) >= self.dropout).collect();
        };
        let by_group = (0..frame.rows()).into_group_map_by(|&row| groups.number(row) as usize).into_iter().sorted();
        let kept = |(_, mut rows): (usize, Vec<usize>)| {
            if draw::uniform(rng) < self.dropout {
                rows.truncate(1 + (draw::uniform(rng) * (rows.len() - 1) as f64) as usize);
            }
            rows
        };
        by_group.flat_map(kept).sorted().collect()
    }

    fn simulate(&self, rng: &mut Random) -> Result<Frame> {
        let Plan { formula, layout, covariates, known } = self.checked();
        let (frame, coding) = (self.draw_covariates(&outcome_of(formula), layout, covariates, rng), Coding::default());
        let table = Table::from_frame(Data::SIMULATED, frame.clone());
        let trials = match &formula.companion {
            Some((Companion::Trials, input)) => counts(&mut Reader::new(&table, &coding), input, "a number of trials")?,
            _ => Vec::new(),
        };
        let (mut outcome, mut outcomes) = (known.simulate(&table, &trials, rng)?, Frame::default());
        if let Some((Companion::Time, time)) = &formula.companion {
            let censor = |time: &mut f64| {
                let end = self.follow_up.unwrap_or(f64::INFINITY) - self.accrual * draw::uniform(rng);
                let end = end.min(-libm::log(draw::uniform(rng)) / self.censoring);
                let end = if self.censored_at.is_empty() {
                    end
                } else {
                    end.min(quantile(&self.censored_at, draw::uniform(rng)))
                };
                std::mem::replace(time, f64::from(*time <= end)).min(end)
            };
            outcomes = outcomes.with(&time.column, Column::floats(outcome.iter_mut().map(censor)));
        }
        let first_level = f64::from(self.family == Family::Ordinal);
        let frame =
            outcomes.beside(frame).with(outcome_of(formula), Column::floats(outcome.iter().map(|y| y + first_level)));
        Ok(if self.dropout > 0.0 { frame.take(self.completers(&frame, rng).into_iter()) } else { frame })
    }
}

impl Generator for RegressionScenario {
    type Data = Frame;

    fn load(&mut self, directory: &Path) -> Result<bool> {
        let formula = self.parsed()?;
        self.file.load(directory, &predictors(&formula))
    }

    fn check(&self) -> Result<()> {
        self.plan().map(drop)
    }

    fn parameters(&self) -> Vec<String> {
        self.checked().known.truth.keys().cloned().collect()
    }

    fn focus(&self) -> Vec<String> {
        Some(self.checked().known.slopes().to_vec()).filter(|own| !own.is_empty()).unwrap_or_else(|| self.parameters())
    }

    fn generate(&self, rng: &mut Random) -> (Frame, Vec<f64>) {
        (
            self.simulate(rng).unwrap_or_else(|error| panic!("{error:#}")),
            self.checked().known.truth.values().copied().collect(),
        )
    }

    fn table(&self, data: &Frame) -> Frame {
        data.clone()
    }

    fn suggest(&self, options: &Settings) -> Settings {
        Known::suggest(self.family, &self.formula, self.checked().known.level_count(), options)
    }

    fn estimands(&self, options: &Settings) -> Result<Vec<String>> {
        self.checked().known.estimands(options)
    }

    fn true_values(&self, data: &Frame, options: &Settings) -> Result<Vec<(String, f64)>> {
        self.checked().known.true_values(data.clone(), options)
    }
}
