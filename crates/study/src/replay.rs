//! One replicate of a study, fitted again in full.

use anyhow::Result;
use simnuts_analysis::{Analysis, Figure, MethodResult};

use simnuts_store::require;

use crate::{Folder, Registry, runner::agrees};

/// A replicate that is ready to be fitted again.
pub struct Replay<'a> {
    folder: &'a Folder,
    study: crate::Study,
    numbers: [u32; 2],
    methods: Vec<usize>,
    are_named: bool,
}

impl Folder {
    /// Prepares to refit a replicate with the methods called `names`, or with all if there are none.
    pub fn replay(&self, scenario: u32, replicate: u32, names: &[String], registry: &Registry) -> Result<Replay<'_>> {
        let mut config = self.config_of(scenario)?;
        config.sources.shows_output = true;
        let study = crate::Study::new(config, registry)?;
        let methods = study.select_methods(names)?;
        Ok(Replay { folder: self, study, numbers: [scenario, replicate], methods, are_named: !names.is_empty() })
    }
}

impl Replay<'_> {
    /// All that its results depend on.
    pub fn identity(&self) -> String {
        format!("replay of replicate {} with methods {:?} of {:?}", self.numbers[1], self.methods, self.study.config)
    }

    /// Makes the fits, with no time limit, and sets each beside the stored one.
    pub fn run(&self) -> Result<Analysis> {
        let [scenario, number] = self.numbers;
        let replicate = self.study.replicate(0, number);
        replicate.check()?;
        let (generator, entries) = (&self.study.config.generator, self.study.methods.iter().map(|own| &own.entry));
        let settings = crate::outline::listed(&self.study.scenarios[0].prepared.settings.all);
        let mut analysis = Analysis {
            subject: generator.clone(),
            statement: format!(
                "The data were simulated by the generator {generator}{}{settings}.",
                if settings.is_empty() { "" } else { ", with " }
            ),
            aliases: entries.filter_map(|own| Some((own.name.clone(), own.method.clone()?))).collect(),
            title: format!("Scenario {scenario}, replicate {number}"),
            level: self.study.config.level,
            figures: vec![Figure::forest("Estimates", self.study.focus(), false)],
            simulated: Some(replicate.table().unwrap_or_default()),
            files: replicate.held().and_then(|held| held.save().ok()).into_iter().collect(),
            ..Analysis::default()
        };
        for &method in &self.methods {
            let name = &self.study.methods[method].entry.name;
            let stored = self.folder.stored(scenario, number, name)?;
            if !self.are_named && stored.as_ref().is_some_and(|own| own.timeout().is_some()) {
                analysis
                    .warnings
                    .push(format!("{name} ran out of time in the study, and is fitted only if --methods names it"));
                continue;
            }
            let (outcome, fit) = replicate.fit(method, true);
            self.study.check_workers()?;
            analysis.warnings.extend(outcome.warnings.lines().map(|warning| format!("{name}: {warning}")));
            let bits = |own: &crate::Outcome| {
                own.estimates()
                    .flat_map(|own| own.numbers())
                    .map(|number| (!number.is_nan()).then_some(number.to_bits()))
                    .collect::<Vec<_>>()
            };
            match stored.filter(|own| own.timeout().is_none()) {
                Some(stored) if stored.status == outcome.status && bits(&stored) == bits(&outcome) => {
                    analysis.remarks.push(format!("{name} matches the stored result bit for bit."))
                }
                Some(stored) if stored.status == outcome.status && agrees(&stored, &outcome, false) => analysis
                    .warnings
                    .push(format!("{name} differs from the stored result, but no more than another build's may")),
                Some(_) => analysis.warnings.push(format!("{name} differs from the stored result")),
                None => analysis.remarks.push(format!("{name} has no stored result for this replicate.")),
            }
            let (method, parameters) = (name.clone(), replicate.parameters(method).into());
            analysis.results.push(MethodResult { method, parameters, outcome, fit });
        }
        require!(!analysis.results.is_empty(), "{}", analysis.warnings.join("; "));
        Ok(analysis)
    }
}
