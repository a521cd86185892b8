//! A study's design in brief, for its report.

use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::{
    Outline, OutlinedMethod,
    options::{describe, set_path},
};

use crate::{Folder, config::Settings, manifest::MethodEntry};

/// A setting can be a large matrix, and `study.json` has it whole.
const MOST_CHARACTERS: usize = 600;

/// Each setting that has a value, as text.
fn assignments(settings: &Settings) -> Vec<(String, String)> {
    let is_empty = |value: &Value| ["", "[]", "{}"].contains(&&*describe(value));
    let text = |value: &Value| match describe(value) {
        long if long.chars().count() > MOST_CHARACTERS => long.chars().take(MOST_CHARACTERS).chain(['…']).collect(),
        text => text,
    };
    settings.iter().filter(|own| !is_empty(own.1)).map(|(name, value)| (name.clone(), text(value))).collect()
}

/// The same as one text.
pub(crate) fn listed(settings: &Settings) -> String {
    assignments(settings).iter().map(|(name, value)| format!("{name} = {value}")).join("; ")
}

impl Folder {
    pub(crate) fn outline(&self) -> Outline {
        let manifest = &self.manifest;
        let planned = manifest.scenarios.iter().filter(|own| !own.plans.is_empty()).collect_vec();
        let mut fixed = planned.first().map(|own| own.settings.clone()).unwrap_or_default();
        manifest.axes.iter().for_each(|axis| set_path(&mut fixed, axis, None));
        // A setting that is no axis can follow from one.
        let is_shared = |name: &String| {
            let has_axis =
                manifest.axes.iter().any(|axis| axis.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')));
            has_axis || planned.iter().map(|own| own.settings.get(name)).all_equal()
        };
        fixed.retain(|name, _| is_shared(name));
        let progress = self.progress().map(|own| (own.method, own.done, own.done + own.missing.count())).collect_vec();
        let method = |entry: &MethodEntry| {
            let mut options = manifest.options.get(&entry.name).unwrap_or(&entry.options).clone();
            // A switch that is off by default says nothing.
            options.retain(|name, value| *value != false || entry.options.contains_key(name));
            let own = progress.iter().filter(|own| own.0 == entry.name);
            let (done, asked) = (own.clone().map(|own| own.1).sum(), own.map(|own| own.2).sum());
            OutlinedMethod {
                name: entry.name.clone(),
                method: entry.method.clone(),
                options: listed(&options),
                done,
                asked,
            }
        };
        Outline {
            fixed: assignments(&fixed),
            methods: manifest.methods.iter().map(method).collect(),
            done: progress.iter().map(|own| own.1).minmax().into_option().unwrap_or_default().into(),
            asked: progress.iter().map(|own| own.2).minmax().into_option().unwrap_or_default().into(),
            versions: self.builds().into_iter().map(|own| own.version.clone()).dedup().collect(),
            is_imported: false,
        }
    }
}
