//! Fits a Stan program.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use itertools::Itertools;
use simnuts_analysis::{Bound, Context, Estimate, Fit, Matcher, Model, Problem, Reading, options::Settings};
use simnuts_sampler::{Error, History, LogDensity};
use simnuts_stan::{Posterior, Program, Starts, variable_of};
use simnuts_store::{Table, Values, bad_input, did_you_mean, option, require};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{data, options::Options};
use crate::bayes::fit_from;

#[derive(Clone)]
pub(super) struct StanModel {
    pub program: Arc<Program>,
    pub options: Options,
    pub starts: Option<Starts>,
    /// Variables for what the data lack.
    pub given: Values,
    /// The variables to report. All are if it is empty,
    pub keep: Vec<String>,
    /// except in a study, which reports those that have a true value.
    pub matcher: Option<Matcher>,
}

impl StanModel {
    /// The places of what to report, among all of the program's `names`.
    fn kept(&self, names: &[String]) -> Result<Vec<usize>> {
        let variables = || names.iter().map(|name| variable_of(name)).dedup();
        if let Some(unknown) = self.keep.iter().find(|own| !variables().contains(own.trim())) {
            bad_input!(
                "{} has no variable `{unknown}` to keep; {}",
                self.program.name(),
                did_you_mean(unknown, variables())
            );
        }
        // With no match, all are listed in the complaint.
        let matched = self.matcher.as_ref().and_then(|matcher| matcher.places(names).ok());
        let is_kept =
            |name: &String| self.keep.is_empty() || self.keep.iter().any(|own| own.trim() == variable_of(name));
        Ok(matched.map_or_else(
            || names.iter().positions(is_kept).collect(),
            |places| places.into_iter().flatten().sorted().dedup().collect(),
        ))
    }

    /// `name` is what messages call the data.
    fn posterior(&self, name: &str, values: &Values, seed: u32) -> Result<(Posterior<'_>, Vec<String>)> {
        let mut posterior = self.program.with_data(values, seed).with_context(|| name.to_owned())?;
        let kept = self.kept(posterior.all_names())?;
        posterior.keep(&kept)?;
        if let Some(starts) = &self.starts {
            posterior.start_from(starts).with_context(|| option("init"))?;
        }
        let names = kept.into_iter().map(|place| posterior.all_names()[place].clone()).collect();
        Ok((posterior, names))
    }

    fn fit(&self, posterior: &Posterior, kept: &[String], context: &Context) -> Result<Fit> {
        if context.wants_tables {
            simnuts_stan::show_prints();
        }
        let mut history = History::default();
        let mut run =
            history.sample(posterior, &self.options.sampling.settings(context)).map_err(|error| match error {
                Error::NoStart => Problem::new("every starting point was rejected", posterior.rejection()).into(),
                other => anyhow::Error::from(other),
            })?;
        let (names, mut wanted) = (posterior.names(), kept.iter().peekable());
        run.retain(&names.iter().positions(|name| wanted.next_if_eq(&name).is_some()).collect_vec());
        let mut fit = Fit { is_partial: true, ..fit_from(&run, &history, context) };
        let undefined = fit.estimates.iter().positions(|own| !own.std_error.is_finite()).collect_vec();
        for &place in &undefined {
            fit.estimates[place] = Estimate::MISSING;
            fit.draws.get_mut(place).into_iter().for_each(Vec::clear);
        }
        if let Some(error) = posterior.error_in_reports() {
            let advice = format!("Mend the program, or leave its generated quantities out with {}.", option("keep"));
            fit.problem.get_or_insert(Problem::new("Stan threw an error at some draws", error).advising(advice));
        } else if !undefined.is_empty() {
            let variables = undefined.iter().map(|&place| variable_of(&kept[place])).dedup().join("`, `");
            fit.remarks
                .push(format!("Gave no estimate for the elements of `{variables}` that are not finite in some draws."));
        }
        Ok(fit)
    }

    /// The data come first, so a `--set` of one of their variables would be ignored.
    fn refuse_overruled(&self, name: &str, values: &Values) -> Result<()> {
        match self.given.keys().find(|own| self.matcher.is_none() && values.contains_key(*own)) {
            Some(variable) => bad_input!("{name} has `{variable}` already, so {} cannot give it", option("set")),
            None => Ok(()),
        }
    }

    fn bind(&self, name: &str, values: Values, counted: bool, mut remarks: Vec<String>) -> Result<Reading<'_>> {
        let values = data::complete(&self.program, values, &self.given, counted, &mut remarks)
            .with_context(|| name.to_owned())?;
        let ((posterior, kept), name) = (self.posterior(name, &values, 0)?, name.to_owned());
        let warning = posterior.lacks_further_blocks().then(|| {
            "there are no transformed parameters or generated quantities: they are empty, or stanli cannot evaluate \
             them, as with tuples and complex numbers"
                .into()
        });
        let method = Bound::new("stan", kept.clone(), move |context| {
            if !self.program.may_draw_data() {
                return self.fit(&posterior, &kept, context);
            }
            let (seeded, names) = self.posterior(&name, &values, context.seed as u32)?;
            require!(names == kept, "the sizes of its variables depend on random numbers");
            self.fit(&seeded, &kept, context)
        });
        let statement = format!("The model and its priors are those of the Stan program {}.", self.program.name());
        Ok(Reading { statement, remarks, warning, methods: vec![method], ..Reading::default() })
    }
}

impl Model for StanModel {
    fn columns(&self) -> Vec<String> {
        let declarations = self.program.declarations().unwrap_or_default().iter();
        declarations
            .filter(|own| own.sizes.as_ref().is_some_and(|sizes| sizes.len() == 1))
            .map(|own| own.name.clone())
            .collect()
    }

    fn read(&self, table: &Table) -> Result<Reading<'_>> {
        let mut remarks = table.remarks().to_vec();
        let values = data::from_table(&self.program, table, &self.given, &self.options.exact_labels, &mut remarks)?;
        self.refuse_overruled(table.file(), &values)?;
        self.bind(table.file(), values, true, remarks)
    }

    fn takes_values(&self) -> bool {
        true
    }

    fn read_values(&self, name: &str, values: &Values) -> Result<Reading<'_>> {
        self.refuse_overruled(name, values)?;
        // A file of JSON is complete, as it is for CmdStan.
        self.bind(name, values.clone(), self.matcher.is_some(), Vec::new())
    }

    fn files(&self) -> Vec<(&'static str, Vec<u8>)> {
        let code = self.program.code().map_or_else(
            || format!("// {}, with the hash {:016x}\n", self.program.name(), self.program.hash()),
            String::from,
        );
        vec![("program.stan.txt", code.into())]
    }
}

impl simnuts_analysis::Program for StanModel {
    fn hash(&self) -> u64 {
        xxh3_64_with_seed(format!("{:?}", self.starts).as_bytes(), self.program.hash())
    }

    fn takes(&self, setting: &str) -> bool {
        self.program.takes(setting)
    }

    fn model(&self, settings: &Settings, matcher: &Matcher) -> Box<dyn Model> {
        let given = settings.clone().into_iter().filter(|own| self.takes(&own.0)).chain(self.given.clone()).collect();
        Box::new(Self { given, matcher: Some(matcher.clone()), ..self.clone() })
    }
}
