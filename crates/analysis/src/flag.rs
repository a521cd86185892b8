//! How a model explains itself and its options. A front end builds its interface from this.

/// What an option's value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// True if it is given, with no value.
    Switch,
    /// One text.
    Text,
    /// The path of a file, whose contents matter and whose name does not.
    File,
    /// One number.
    Number,
    /// One whole number.
    Count,
    /// A list of names, which is typed with commas.
    Names,
    /// The same, but they may begin with a minus sign.
    Labels,
    /// A list of numbers.
    Numbers,
    /// A list of texts that may hold commas, so the flag is repeated.
    Repeated,
}

/// One option of a model.
#[derive(Clone, Debug)]
pub struct Flag {
    /// Its name in a config. The command line has `-` for `_`.
    pub key: &'static str,
    /// What its value is.
    pub shape: Shape,
    /// What stands for the value in the help.
    pub placeholder: &'static str,
    /// A line of help.
    pub help: &'static str,
    /// Its value in a `fit`, if none is given.
    pub default: Option<&'static str>,
    /// The values that it can have; empty if any will do.
    pub choices: Vec<&'static str>,
    /// Whether it must be given.
    pub is_required: bool,
}

impl Flag {
    /// An option that may be left out.
    pub fn new(key: &'static str, shape: Shape, placeholder: &'static str, help: &'static str) -> Self {
        Self { key, shape, placeholder, help, default: None, choices: Vec::new(), is_required: false }
    }

    /// Gives it a default.
    pub fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Limits its values.
    pub fn among(self, choices: impl IntoIterator<Item = &'static str>) -> Self {
        Self { choices: choices.into_iter().collect(), ..self }
    }

    /// Makes it necessary.
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

/// A model's help.
#[derive(Clone, Debug, Default)]
pub struct Manual {
    /// What a report calls it.
    pub title: String,
    /// What it does, in a line.
    pub about: String,
    /// Examples and anything further.
    pub notes: String,
    /// An option that comes first on the command line, with no flag. The data then follow `--data`, and may be left out.
    pub operand: Option<Flag>,
    /// Its options.
    pub flags: Vec<Flag>,
}
