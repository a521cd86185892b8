//! What crosses between the languages: R's vectors with their attributes, to which Python's objects are mapped.

use itertools::Itertools;
use serde_json::Value as Json;
use simnuts_analysis::options::{ARRAY, INFINITE, number};

/// A missing integer or logical.
pub(crate) const NA: i32 = i32::MIN;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Vector {
    #[default]
    Null,
    Logical(Vec<i32>),
    Integer(Vec<i32>),
    Real(Vec<f64>),
    Text(Vec<Option<String>>),
    Raw(Vec<u8>),
    List(Vec<Value>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Value {
    pub vector: Vector,
    pub attributes: Vec<(String, Value)>,
}

impl From<Vector> for Value {
    fn from(vector: Vector) -> Self {
        Self { vector, attributes: Vec::new() }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::texts([text])
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Vector::Real(vec![number]).into()
    }
}

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Vector::Logical(vec![truth.into()]).into()
    }
}

/// A setting as R code would write it: `200` is a double, and an array of one type is a vector.
impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        let items = match json {
            Json::Null => return Self::default(),
            Json::Object(table) if table.contains_key(ARRAY) => return Self::from(&table[ARRAY]).into_array(),
            Json::Object(table) if !table.contains_key(INFINITE) => {
                return Self::record(table.iter().map(|(key, own)| (&**key, own.into())));
            }
            Json::Array(items) => &items[..],
            single => std::slice::from_ref(single),
        };
        if let Some(numbers) = items.iter().map(number).collect() {
            Vector::Real(numbers).into()
        } else if let Some(truths) = items.iter().map(|own| own.as_bool().map(i32::from)).collect() {
            Vector::Logical(truths).into()
        } else if let Some(texts) = items.iter().map(Json::as_str).collect::<Option<Vec<_>>>() {
            Self::texts(texts)
        } else {
            Self::list(items.iter().map(Self::from))
        }
    }
}

impl Value {
    /// A list of single values as a vector with its names, and a list of rows as a matrix.
    fn into_array(self) -> Self {
        let (rows, Ok(columns)) = (self.len(), self.items().iter().map(Self::len).all_equal_value()) else {
            return self;
        };
        let by_column = (0..columns).cartesian_product(self.items());
        let vector = match self.items()[0].vector {
            Vector::Text(_) => Vector::Text(by_column.map(|(k, row)| row.strings().nth(k).map(String::from)).collect()),
            Vector::Logical(_) => Vector::Logical(by_column.map(|(k, row)| (row.number(k) == 1.0).into()).collect()),
            _ => Vector::Real(by_column.map(|(k, row)| row.number(k)).collect()),
        };
        match self.names().len() {
            0 => Self::from(vector).with("dim", Vector::Integer(vec![rows as i32, columns as i32]).into()),
            _ => Self::from(vector).with("names", self.attribute("names").clone()),
        }
    }

    /// One element as a number; NaN if it is not one.
    pub fn number(&self, place: usize) -> f64 {
        match &self.vector {
            Vector::Real(numbers) => numbers.get(place).copied(),
            _ => self.numbers().and_then(|numbers| numbers.get(place).copied()),
        }
        .unwrap_or(f64::NAN)
    }

    pub fn texts<S: Into<String>>(texts: impl IntoIterator<Item = S>) -> Self {
        Vector::Text(texts.into_iter().map(|text| Some(text.into())).collect()).into()
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Vector::List(items.into_iter().collect()).into()
    }

    /// A list with names.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let (names, items): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        Self::list(items).with("names", Self::texts(names))
    }

    pub fn with(mut self, attribute: &str, value: Self) -> Self {
        self.attributes.push((attribute.into(), value));
        self
    }

    /// Null if it has none.
    pub fn attribute(&self, name: &str) -> &Self {
        self.attributes.iter().find(|own| own.0 == name).map_or(NULL, |own| &own.1)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.vector, Vector::Null)
    }

    pub fn inherits(&self, class: &str) -> bool {
        self.attribute("class").strings().contains(class)
    }

    pub fn len(&self) -> usize {
        match &self.vector {
            Vector::Null => 0,
            Vector::Logical(own) | Vector::Integer(own) => own.len(),
            Vector::Real(own) => own.len(),
            Vector::Text(own) => own.len(),
            Vector::Raw(own) => own.len(),
            Vector::List(own) => own.len(),
        }
    }

    /// The elements of a list; none for anything else.
    pub fn items(&self) -> &[Self] {
        if let Vector::List(items) = &self.vector { items } else { &[] }
    }

    /// The elements of a vector of text, with a missing one empty; none for anything else.
    pub fn strings(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        let texts = if let Vector::Text(texts) = &self.vector { &texts[..] } else { &[] };
        texts.iter().map(|text| text.as_deref().unwrap_or_default())
    }

    /// The elements of a raw vector; none for anything else.
    pub fn bytes(&self) -> &[u8] {
        if let Vector::Raw(bytes) = &self.vector { bytes } else { &[] }
    }

    pub fn string(&self) -> &str {
        self.strings().next().unwrap_or_default()
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.attribute("names").strings()
    }

    /// The elements of a list with names.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Self)> + Clone {
        self.names().zip(self.items())
    }

    /// Null if it has none.
    pub fn field(&self, name: &str) -> &Self {
        self.fields().find(|own| own.0 == name).map_or(NULL, |own| own.1)
    }

    /// Its elements as numbers, with NaN for a missing one, unless they are something else.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        match &self.vector {
            Vector::Real(numbers) => Some(numbers.clone()),
            Vector::Logical(whole) | Vector::Integer(whole) if !self.inherits("factor") => {
                Some(whole.iter().map(|&own| if own == NA { f64::NAN } else { own.into() }).collect())
            }
            _ => None,
        }
    }

    /// Its elements as labels, if it is text or a factor.
    pub fn labels(&self) -> Option<Vec<&str>> {
        match &self.vector {
            Vector::Text(_) => Some(self.strings().collect()),
            Vector::Integer(codes) if self.inherits("factor") => {
                let levels = self.attribute("levels").strings().collect_vec();
                let label = |&code: &i32| levels.get((code as usize).wrapping_sub(1)).copied().unwrap_or_default();
                Some(codes.iter().map(label).collect())
            }
            _ => None,
        }
    }

    /// The extent of each dimension of an array; none for a plain vector.
    pub fn dimensions(&self) -> Vec<usize> {
        let extents = self.attribute("dim").numbers().unwrap_or_default().into_iter().map(|own| own as usize);
        Some(extents.collect_vec())
            .filter(|own| own.iter().try_fold(1, |all: usize, &own| all.checked_mul(own)) == Some(self.len()))
            .unwrap_or_default()
    }

    /// What it is, for a complaint.
    pub fn describe(&self) -> String {
        let kind = match self.vector {
            Vector::Null => return "nothing".into(),
            Vector::Text(_) => "text",
            Vector::Raw(_) => "bytes",
            Vector::List(_) => "a list",
            Vector::Logical(_) => "a logical",
            Vector::Integer(_) | Vector::Real(_) if self.len() == 1 => "a number",
            Vector::Integer(_) | Vector::Real(_) => "numbers",
        };
        if let [_, columns] = self.attribute("dimnames").items() {
            return format!("a matrix with the columns `{}`", columns.strings().take(MOST_NAMES_SHOWN).join("`, `"));
        }
        match self.names().len() {
            0 => format!("{kind} with no names"),
            _ => format!("{kind} with the names `{}`", self.names().take(MOST_NAMES_SHOWN).join("`, `")),
        }
    }
}

const MOST_NAMES_SHOWN: usize = 12;
static NULL: &Value = &Value { vector: Vector::Null, attributes: Vec::new() };
