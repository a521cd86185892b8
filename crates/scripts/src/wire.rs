//! Values as bytes, in version 2 of R's native serialization ("R Internals", section 1.8), for vectors only.
//!
//! So R reads and writes them at the speed of a copy. Python's worker speaks the same, but for text: it would be slow at
//! one string at a time, and gets them joined.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;

use crate::{
    language::Language,
    value::{Value, Vector},
};

const SYMBOL: i32 = 1;
const PAIR: i32 = 2;
const STRING: i32 = 9;
const LOGICAL: i32 = 10;
const INTEGER: i32 = 13;
const REAL: i32 = 14;
const TEXT: i32 = 16;
const LIST: i32 = 19;
const RAW: i32 = 24;
/// Ours: a count, the strings with a zero byte between them, and the places of the missing ones.
const JOINED_TEXT: i32 = 200;
const NULL: i32 = 254;
const REFERENCE: i32 = 255;

const IS_OBJECT: i32 = 1 << 8;
const HAS_ATTRIBUTES: i32 = 1 << 9;
const HAS_TAG: i32 = 1 << 10;
const IS_LATIN_1: i32 = 1 << 14;
const IS_UTF_8: i32 = 1 << 15;

const MAGIC: &[u8] = b"B\n";
/// The format, the version of R that wrote it, and the oldest that reads it.
const VERSIONS: [i32; 3] = [2, 0x04_00_00, 0x02_03_00];
/// R's `NA_real_` is one particular NaN.
const R_MISSING: u64 = 0x7ff0_0000_0000_07a2;
/// Far beyond any data, and well within a thread's stack.
const DEEPEST: usize = 200;

struct Encoder<'a> {
    bytes: &'a mut Vec<u8>,
    language: Language,
}

impl Encoder<'_> {
    fn integers(&mut self, integers: &[i32]) {
        self.bytes.extend(integers.iter().flat_map(|own| own.to_ne_bytes()));
    }

    fn counted(&mut self, bytes: &[u8]) {
        self.integers(&[bytes.len() as i32]);
        self.bytes.extend(bytes);
    }

    fn string(&mut self, text: Option<&str>) {
        self.integers(&[if text.is_some() { STRING | IS_UTF_8 } else { STRING }]);
        match text {
            Some(text) => self.counted(text.as_bytes()),
            None => self.integers(&[-1]),
        }
    }

    fn value(&mut self, value: &Value) {
        let is_for_r = self.language == Language::R;
        let kind = match value.vector {
            Vector::Null => return self.integers(&[NULL]),
            Vector::Logical(_) => LOGICAL,
            Vector::Integer(_) => INTEGER,
            Vector::Real(_) => REAL,
            Vector::Text(_) if is_for_r => TEXT,
            Vector::Text(_) => JOINED_TEXT,
            Vector::Raw(_) => RAW,
            Vector::List(_) => LIST,
        };
        let attributes = if value.attributes.is_empty() { 0 } else { HAS_ATTRIBUTES };
        let object = if value.attribute("class").is_null() { 0 } else { IS_OBJECT };
        self.integers(&[kind | attributes | object, value.len() as i32]);
        match &value.vector {
            Vector::Null => {}
            Vector::Logical(integers) | Vector::Integer(integers) => self.integers(integers),
            Vector::Real(numbers) => {
                // R's is a signalling NaN, at which NumPy warns.
                let missing = if is_for_r { R_MISSING } else { f64::NAN.to_bits() };
                let bits = numbers.iter().map(|own| if own.is_nan() { missing } else { own.to_bits() });
                self.bytes.extend(bits.flat_map(u64::to_ne_bytes));
            }
            Vector::Text(texts) if is_for_r => texts.iter().for_each(|text| self.string(text.as_deref())),
            Vector::Text(texts) => {
                self.counted(value.strings().collect_vec().join("\0").as_bytes());
                let missing = texts.iter().positions(Option::is_none).map(|place| place as i32).collect_vec();
                self.integers(&[missing.len() as i32]);
                self.integers(&missing);
            }
            Vector::Raw(bytes) => self.bytes.extend(bytes),
            Vector::List(items) => items.iter().for_each(|item| self.value(item)),
        }
        for (name, attribute) in &value.attributes {
            self.integers(&[PAIR | HAS_TAG, SYMBOL]);
            self.string(Some(name));
            self.value(attribute);
        }
        if attributes != 0 {
            self.integers(&[NULL]);
        }
    }
}

/// Makes `bytes` a message for a worker: its length, and then a list of the `parts`.
pub(crate) fn encode(parts: &[&Value], language: Language, bytes: &mut Vec<u8>) -> Result<()> {
    bytes.splice(.., [0; 4].iter().chain(MAGIC).copied());
    let mut encoder = Encoder { bytes, language };
    encoder.integers(&VERSIONS);
    encoder.integers(&[LIST, parts.len() as i32]);
    parts.iter().for_each(|part| encoder.value(part));
    let length = i32::try_from(encoder.bytes.len() - 4).ok().context("the data are larger than the limit of 2 GiB")?;
    encoder.bytes[..4].copy_from_slice(&length.to_ne_bytes());
    Ok(())
}

struct Decoder<'a> {
    rest: &'a [u8],
    /// A symbol is spelt out once, and then referred to by its number.
    symbols: Vec<String>,
}

impl<'a> Decoder<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).context("the message is cut short")
    }

    fn integer(&mut self) -> Result<i32> {
        Ok(i32::from_ne_bytes(self.take(4)?.try_into()?))
    }

    fn count(&mut self) -> Result<usize> {
        self.integer()?.try_into().context("a vector is too long")
    }

    fn integers(&mut self, count: usize) -> Result<Vec<i32>> {
        Ok(self.take(4 * count)?.as_chunks().0.iter().map(|&own| i32::from_ne_bytes(own)).collect())
    }

    fn string(&mut self) -> Result<Option<String>> {
        let flags = self.integer()?;
        let Ok(length) = self.integer()?.try_into() else { return Ok(None) };
        let bytes = self.take(length)?;
        Ok(Some(match flags & IS_LATIN_1 {
            0 => String::from_utf8_lossy(bytes).into(),
            _ => bytes.iter().map(|&byte| char::from(byte)).collect(),
        }))
    }

    fn joined_text(&mut self, count: usize) -> Result<Vec<Option<String>>> {
        let joined = self.count().and_then(|length| self.take(length))?;
        let parts = joined.split(|&byte| byte == 0).skip(usize::from(count == 0));
        let mut texts = parts.map(|part| Some(String::from_utf8_lossy(part).into())).collect_vec();
        ensure!(texts.len() == count, "it holds text with a zero byte");
        for place in self.count().and_then(|count| self.integers(count))? {
            *texts.get_mut(place as usize).context("the message is damaged")? = None;
        }
        Ok(texts)
    }

    fn symbol(&mut self) -> Result<String> {
        let flags = self.integer()?;
        if flags & 0xff == REFERENCE {
            return self
                .symbols
                .get(((flags >> 8) as usize).wrapping_sub(1))
                .cloned()
                .context("the message is damaged");
        }
        let name = self.string()?.unwrap_or_default();
        self.symbols.push(name.clone());
        Ok(name)
    }

    fn value(&mut self, depth: usize) -> Result<Value> {
        ensure!(depth < DEEPEST, "its lists are nested too deeply");
        let flags = self.integer()?;
        let kind = flags & 0xff;
        if kind == NULL {
            return Ok(Value::default());
        }
        ensure!(
            [LOGICAL, INTEGER, REAL, TEXT, JOINED_TEXT, RAW, LIST].contains(&kind),
            "it holds something other than numbers and text, such as a function, a formula or a fitted model"
        );
        let count = self.count()?;
        let mut value = Value::from(match kind {
            LOGICAL => Vector::Logical(self.integers(count)?),
            INTEGER => Vector::Integer(self.integers(count)?),
            REAL => {
                Vector::Real(self.take(8 * count)?.as_chunks().0.iter().map(|&own| f64::from_ne_bytes(own)).collect())
            }
            TEXT => Vector::Text((0..count).map(|_| self.string()).try_collect()?),
            JOINED_TEXT => Vector::Text(self.joined_text(count)?),
            RAW => Vector::Raw(self.take(count)?.into()),
            _ => Vector::List((0..count).map(|_| self.value(depth + 1)).try_collect()?),
        });
        while flags & HAS_ATTRIBUTES != 0 && self.integer()? & 0xff == PAIR {
            value.attributes.push((self.symbol()?, self.value(depth + 1)?));
        }
        Ok(value)
    }
}

/// A worker's message, without its length.
pub(crate) fn decode(bytes: &[u8]) -> Result<Value> {
    let Some(rest) = bytes.strip_prefix(MAGIC) else { bail!("the message is damaged") };
    let mut decoder = Decoder { rest, symbols: Vec::new() };
    decoder.integers(VERSIONS.len())?;
    decoder.value(0)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            vec(any::<i32>(), 0..4).prop_map(Vector::Integer),
            vec(-1e9..1e9, 0..4).prop_map(Vector::Real),
            vec(option::of("\\PC{0,3}"), 0..4).prop_map(Vector::Text),
            vec(any::<u8>(), 0..4).prop_map(Vector::Raw),
        ];
        leaf.prop_map(Value::from).prop_recursive(3, 20, 4, |inner| {
            (vec(inner.clone(), 0..3), vec(("[a-z]{1,4}", inner), 0..2))
                .prop_map(|(items, attributes)| Value { vector: Vector::List(items), attributes })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..Default::default() })]

        #[test]
        fn a_value_comes_back_whole_and_a_part_of_one_is_refused(value in any_value(), place: prop::sample::Index, byte: u8) {
            for language in [Language::R, Language::Python] {
                let mut bytes = Vec::new();
                encode(&[&value], language, &mut bytes).unwrap();
                bytes.drain(..4);
                prop_assert_eq!(decode(&bytes).unwrap(), Value::list([value.clone()]));
                let place = place.index(bytes.len());
                prop_assert!(decode(&bytes[..place]).is_err());
                bytes[place] = byte;
                // Any answer will do but a panic.
                decode(&bytes).ok();
            }
        }
    }
}
