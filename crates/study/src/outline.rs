//! A study's design in brief, for its report.

use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::{
    Outline, OutlinedMethod,
    options::{describe, set_path},
};

use crate::{config::Settings, manifest::Manifest};

/// A setting can be a large matrix, and `study.json` has it whole.
const MOST_CHARACTERS: usize = 600;

/// Each setting that has a value, as text.
pub(crate) fn assignments(settings: &Settings) -> Vec<(String, String)> {
    let is_empty = |value: &Value| ["", "[]", "{}"].contains(&&*describe(value));
    let text = |value: &Value| match describe(value) {
        long if long.chars().count() > MOST_CHARACTERS => long.chars().take(MOST_CHARACTERS).chain(['…']).collect(),
        text => text,
    };
    settings.iter().filter(|own| !is_empty(own.1)).map(|(name, value)| (name.clone(), text(value))).collect()
}

impl Manifest {
    /// `versions` are those that computed its fits.
    pub fn outline(&self, versions: Vec<String>) -> Outline {
        let planned = self.scenarios.iter().filter(|own| !own.plans.is_empty()).collect_vec();
        let mut fixed = planned.first().map(|own| own.settings.clone()).unwrap_or_default();
        self.axes.iter().for_each(|axis| set_path(&mut fixed, axis, None));
        // A setting that is no axis can follow from one.
        let is_shared = |name: &String| {
            let has_axis =
                self.axes.iter().any(|axis| axis.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')));
            has_axis || planned.iter().map(|own| own.settings.get(name)).all_equal()
        };
        fixed.retain(|name, _| is_shared(name));
        let methods = self.methods.iter().map(|own| OutlinedMethod {
            name: own.name.clone(),
            method: own.method.clone(),
            options: assignments(self.options.get(&own.name).unwrap_or(&own.options))
                .into_iter()
                .filter(|(name, value)| value != "false" || own.options.contains_key(name))
                .collect(),
            asked: self.plans().filter(|plan| *plan.1 == own.name).map(|plan| u64::from(plan.2.replicates)).sum(),
        });
        let replicates =
            self.plans().map(|plan| u64::from(plan.2.replicates)).minmax().into_option().unwrap_or_default();
        Outline {
            fixed: assignments(&fixed),
            methods: methods.collect(),
            replicates: replicates.into(),
            versions,
            is_imported: false,
        }
    }
}
