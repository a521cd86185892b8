//! How a column is held: as what its file says that it is.

use std::hash::{Hash, Hasher};

/// What a file says about one cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    Missing,
    Number(f64),
    /// Days since 1970-01-01.
    Date(f64),
    /// Seconds.
    Duration(f64),
    /// A label, whatever it spells.
    Label(&'a str),
    /// Typed text, whose meaning has to be guessed.
    Text(&'a str),
}

/// Makes a cell of one kind from a number.
pub(super) type Quantity = fn(f64) -> Cell<'static>;

/// What the order of a factor's levels means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Order {
    /// Nothing: the file stores only labels.
    #[default]
    None,
    /// Someone chose it, and the first level is the reference.
    Listed,
    /// The levels run from low to high.
    Ranked,
}

/// A column of a CSV file or a sheet, in which each cell has a type of its own.
#[derive(Clone, Debug, Default)]
pub(super) struct Mixed {
    text: String,
    ends: Vec<usize>,
    /// The cells that are not text. It stays empty for a column of text.
    typed: Vec<Option<Cell<'static>>>,
}

impl Mixed {
    pub fn push(&mut self, cell: Cell) {
        let typed = match cell {
            Cell::Missing => None,
            Cell::Text(text) | Cell::Label(text) => {
                self.text.push_str(text);
                None
            }
            Cell::Number(number) => Some(Cell::Number(number)),
            Cell::Date(days) => Some(Cell::Date(days)),
            Cell::Duration(seconds) => Some(Cell::Duration(seconds)),
        };
        if typed.is_some() {
            self.typed.resize(self.ends.len(), None);
            self.typed.push(typed);
        }
        self.ends.push(self.text.len());
    }

    pub fn remove_first(&mut self) {
        let length = self.ends.remove(0);
        self.text.drain(..length);
        self.ends.iter_mut().for_each(|end| *end -= length);
        self.typed.drain(..self.typed.len().min(1));
    }

    fn get(&self, row: usize) -> Cell<'_> {
        let text = || Cell::Text(&self.text[row.checked_sub(1).map_or(0, |above| self.ends[above])..self.ends[row]]);
        self.typed.get(row).copied().flatten().unwrap_or_else(text)
    }
}

/// A column of a table.
#[derive(Clone, Debug)]
pub(super) enum Values {
    Mixed(Mixed),
    /// NaN where one is missing.
    Quantities(Quantity, Vec<f64>),
    Factor {
        levels: Vec<String>,
        codes: Vec<Option<u32>>,
        order: Order,
    },
    /// A type that no model can use, by its name.
    Unusable(String),
}

impl Values {
    pub fn get(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Mixed(cells) => cells.get(row),
            Self::Quantities(_, numbers) if numbers[row].is_nan() => Cell::Missing,
            Self::Quantities(quantity, numbers) => quantity(numbers[row]),
            Self::Factor { levels, codes, .. } => {
                codes[row].map_or(Cell::Missing, |code| Cell::Label(&levels[code as usize]))
            }
            Self::Unusable(_) => Cell::Missing,
        }
    }

    pub fn hash(&self, rows: usize, hasher: &mut impl Hasher) {
        if let Self::Factor { levels, order, .. } = self {
            (levels, order).hash(hasher);
        }
        for cell in (0..rows).map(|row| self.get(row)) {
            std::mem::discriminant(&cell).hash(hasher);
            match cell {
                Cell::Missing => {}
                Cell::Number(number) | Cell::Date(number) | Cell::Duration(number) => number.to_bits().hash(hasher),
                Cell::Label(text) | Cell::Text(text) => text.hash(hasher),
            }
        }
    }
}
