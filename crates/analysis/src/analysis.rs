//! The fits of one data set, and their tables.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use simnuts_store::{Column, Frame, bad_input};

use crate::{Context, Data, Figure, Fit, Model, Outcome, Reading, Status, estimates::EstimateRows};

/// One method's result on a data set.
#[derive(Clone, Debug)]
pub struct MethodResult {
    /// The method's name.
    pub method: String,
    /// The names of its estimates.
    pub parameters: Vec<String>,
    /// What a study would store.
    pub outcome: Outcome,
    /// All that the method returned.
    pub fit: Fit,
}

/// All that is known about one data set.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    /// The report's title.
    pub title: String,
    /// The name of the model, or of the generator that simulated the data.
    pub subject: String,
    /// The model in words, with a line for each paragraph.
    pub statement: String,
    /// The registered method behind each result that has a name of its own.
    pub aliases: Vec<(String, String)>,
    /// The probability inside each interval.
    pub level: f64,
    /// About the data as a whole.
    pub remarks: Vec<String>,
    /// What the user must look at.
    pub warnings: Vec<String>,
    /// Figures that set the methods side by side.
    pub figures: Vec<Figure>,
    /// The data, if they were simulated. The estimates then have a truth. It is empty if they are not a table.
    pub simulated: Option<Frame>,
    /// Further files, by name.
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// Parameters to show before the others.
    pub foremost: Vec<String>,
    /// A config that simulates data like these, or why there is none.
    pub pilot: Option<Result<String, String>>,
    /// In the order in which they were asked for.
    pub results: Vec<MethodResult>,
}

impl Analysis {
    /// Fits a model to a data set. It is an error if no method gives numbers.
    pub fn of(model: &dyn Model, data: &Data, context: &Context) -> Result<Self> {
        Self::of_reading(model, data, data.read_by(model)?, context)
    }

    /// The same, where the model has read the data already.
    pub fn of_reading(model: &dyn Model, data: &Data, reading: Reading, context: &Context) -> Result<Self> {
        let Reading { statement, remarks, warning, figures, methods, foremost, pilot } = reading;
        let results = methods.into_iter().map(|method| {
            let (outcome, fit) = Outcome::of(method.parameters.iter().map(|_| f64::NAN), || (method.fit)(context));
            MethodResult { method: method.name, parameters: method.parameters, outcome, fit }
        });
        let results = results.collect_vec();
        if results.iter().all(|own| own.outcome.status == Status::Failed) {
            let causes = results.iter().map(|own| format!("{} failed: {}", own.method, own.outcome.message));
            bad_input!("{}: {}", data.name(), causes.format("; "));
        }
        let pilot = pilot.map(|write| match results[0].outcome.status {
            Status::Ok => write(&results[0]).map_err(|error| format!("{error:#}")),
            _ => Err(format!("{} has not converged", results[0].method)),
        });
        let (title, warnings) = (data.name().into(), warning.into_iter().collect());
        Ok(Self {
            title,
            statement,
            level: context.level,
            remarks,
            warnings,
            figures,
            results,
            foremost,
            pilot,
            files: model.files(),
            ..Self::default()
        })
    }

    /// Whether some method gave numbers that should not be trusted.
    pub fn has_unconverged(&self) -> bool {
        self.results.iter().any(|own| own.outcome.status == Status::NotConverged)
    }

    /// Each method's priors, if it has any.
    pub fn priors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.results.iter().map(|own| (&*own.method, &*own.fit.priors)).filter(|own| !own.1.is_empty())
    }

    /// The remarks on the data, and then each method's.
    pub fn all_remarks(&self) -> String {
        let own = self.results.iter().flat_map(|MethodResult { method, fit, .. }| {
            let set_aside = fit.attempts.iter().dropping_back(1).filter_map(|attempt| {
                Some(format!("Set aside an attempt with {}: {}.", attempt.algorithm, attempt.problem.as_ref()?))
            });
            set_aside.chain(fit.remarks.clone()).map(move |remark| format!("{method}: {remark}"))
        });
        self.remarks.iter().cloned().chain(own).join("\n")
    }

    /// The table of `estimates.parquet`, with the notes that a report needs.
    pub fn estimates(&self) -> Frame {
        let extras = self.results.iter().flat_map(|own| &own.outcome.extras).map(|extra| extra.0.clone());
        let mut rows = EstimateRows::new(extras.unique());
        for own in self.results.iter().sorted_by_key(|own| &own.method) {
            let mut order = rows.order(&own.parameters);
            order.retain(|&(place, _)| {
                !own.fit.is_partial || !own.outcome.rows[place].estimate.estimate.is_nan() || own.fit.problem.is_some()
            });
            rows.push(0, 1, &own.method, &order, &own.outcome);
        }
        let mut frame = rows.finish(&Frame::default(), false);
        frame.columns.retain(|name, _| name != "replicate" && (name != "truth" || self.simulated.is_some()));
        for own in &self.results {
            frame.notes.extend(
                own.fit.problem.iter().map(|problem| (format!("advice.{}", own.method), problem.advice.clone())),
            );
        }
        frame.notes.extend(
            self.pilot
                .clone()
                .map(|own| own.map_or_else(|cause| ("no_pilot".into(), cause), |own| ("pilot".into(), own))),
        );
        frame.notes.extend(self.priors().map(|(method, priors)| (format!("priors.{method}"), priors.into())));
        frame.notes.extend(self.aliases.iter().map(|(name, method)| (format!("method.{name}"), method.clone())));
        let mut parameters: indexmap::IndexSet<_> = self.results.iter().flat_map(|own| &own.parameters).collect();
        parameters = self.foremost.iter().filter(|name| parameters.contains(name)).chain(parameters.clone()).collect();
        // Methods share their tables, so the first figure of each stands for all.
        let own_figures = self.results.iter().flat_map(|own| &own.fit.figures).unique_by(|figure| figure.identity());
        Figure::store(&self.figures.iter().chain(own_figures).cloned().collect_vec(), frame)
            .noting("kind", "fit")
            .noting("title", &self.title)
            .noting("subject", &self.subject)
            .noting("model", &self.statement)
            .noting("files", self.files.iter().map(|own| own.0).join("\n"))
            .noting("level", self.level)
            .noting("remarks", self.all_remarks())
            .noting("warning", self.warnings.join("\n"))
            .noting("methods", self.results.iter().map(|own| &own.method).join("\n"))
            .noting("parameters", parameters.iter().join("\n"))
    }

    /// Every table, by the stem of its file's name. They are moved out of the fits, since some are large.
    pub fn take_tables(&mut self) -> Result<IndexMap<String, Frame>> {
        let data = self.simulated.clone().filter(|data| !data.columns.is_empty());
        let mut files = IndexMap::from_iter(data.map(|data| ("data".to_owned(), data)));
        for MethodResult { method, fit, .. } in &mut self.results {
            let (method, attempts) = (&*method, (!fit.attempts.is_empty()).then(|| ("attempts", attempts(fit))));
            for (stem, mut table) in std::mem::take(&mut fit.tables).into_iter().chain(attempts) {
                if stem.ends_with("draws") {
                    let stem = if files.contains_key(stem) { format!("draws.{method}") } else { stem.into() };
                    files.insert(stem, table.noting("method", method));
                } else {
                    table.columns.shift_insert(
                        0,
                        "method".into(),
                        Column::texts(std::iter::repeat_n(method, table.rows())),
                    );
                    files.entry(stem.into()).or_default().append(table)?;
                }
            }
        }
        let estimates = self.estimates().noting("tables", files.keys().join("\n"));
        files.insert("estimates".into(), estimates);
        Ok(files)
    }
}

fn attempts(fit: &Fit) -> Frame {
    let problems = || fit.attempts.iter().map(|own| own.problem.clone().unwrap_or_default());
    Frame::default()
        .with("attempt", Column::counts(1..=fit.attempts.len()))
        .with("algorithm", Column::texts(fit.attempts.iter().map(|own| &own.algorithm)))
        .with("draws", Column::counts(fit.attempts.iter().map(|own| own.draws)))
        .with("reason", Column::texts(problems().map(|problem| problem.reason)))
        .with("message", Column::texts(problems().map(|problem| problem.message)))
}
