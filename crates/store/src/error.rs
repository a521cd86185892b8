//! The error that is the user's to fix.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::Itertools;

static OPTIONS_ARE_FLAGS: AtomicBool = AtomicBool::new(false);

/// Bad usage or input. The command line exits with status 2 when this is the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

/// Returns an [`InputError`] with a formatted message.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => {
        return Err($crate::InputError(format!($($message)*)).into())
    };
}

/// Returns an [`InputError`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bad_input!($($message)*);
        }
    };
}

/// The end of a message about an unknown name: the closest known one, or else the choices.
pub fn did_you_mean<S: AsRef<str>>(unknown: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let clipped = |name: &str| name.chars().take(60).collect::<String>();
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&clipped(unknown).to_lowercase(), &clipped(name).to_lowercase())
    };
    let names = || known.iter().map(AsRef::as_ref);
    match names().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none to choose from".into(),
        Some(closest) if likeness(closest) >= 0.6 => format!("did you mean `{closest}`?"),
        Some(_) => {
            let listed = names().take(30).map(|name| format!("`{}`", clipped(name))).join(", ");
            format!("the choices are {listed}{}", if known.len() > 30 { ", …" } else { "" })
        }
    }
}

/// For a program whose user gives a model's options as flags, and not as keys.
pub fn spell_options_as_flags() {
    OPTIONS_ARE_FLAGS.store(true, Relaxed);
}

/// An option's name in a message, as the user would write it.
pub fn option(key: &str) -> String {
    if OPTIONS_ARE_FLAGS.load(Relaxed) { format!("--{}", key.replace('_', "-")) } else { format!("`{key}`") }
}
