//! Parquet files. A column's type is believed.

use std::fs::File;

use anyhow::{Context, Result, bail};
use arrow_array::{
    Array, ArrayRef,
    cast::AsArray,
    types::{Float32Type, Float64Type, Int64Type},
};
use arrow_cast::{cast, display::ArrayFormatter};
use arrow_schema::{DataType, Field, TimeUnit};
use indexmap::IndexSet;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{
    Table, arrow_note, check_size,
    numbers::parse_number,
    text::{SECONDS_IN_A_DAY, looks_like_a_time},
    values::{Cell, Mixed, Order, Quantity, Values},
};

/// From here up, a float no longer holds every whole number, and two ids could become one.
const LARGEST_EXACT: f64 = (1_u64 << 53) as f64;

pub(super) fn read(file: File) -> Result<Table> {
    let metadata = arrow_note::read_metadata(&file).context("it is not a whole Parquet file")?;
    let (fields, rows) = (metadata.schema().fields(), metadata.metadata().file_metadata().num_rows().try_into()?);
    check_size(rows, fields.len())?;
    let mut chunks = vec![Vec::new(); fields.len()];
    // A batch that spans two row groups loses the order of their dictionaries.
    for group in 0..metadata.metadata().num_row_groups() {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, metadata.clone());
        for batch in builder.with_row_groups(vec![group]).with_batch_size(1 << 16).build()? {
            chunks.iter_mut().zip(batch?.columns()).for_each(|(chunks, array)| chunks.push(array.clone()));
        }
    }
    let column = |(field, chunks): (&std::sync::Arc<Field>, Vec<ArrayRef>)| {
        if chunks.iter().map(|chunk| chunk.len()).sum::<usize>() != rows {
            bail!("it is damaged: it does not hold the {rows} rows that it states");
        }
        values(field, &chunks).with_context(|| format!("the column `{}`", field.name()))
    };
    let columns = fields.iter().zip(chunks).map(column).collect::<Result<_>>()?;
    let names = fields.iter().map(|field| field.name().trim().to_owned()).collect();
    Ok(Table::new(names, columns, (1..=rows as u32).collect()))
}

fn values(field: &Field, chunks: &[ArrayRef]) -> Result<Values> {
    use DataType::*;
    let in_a_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e3,
        TimeUnit::Microsecond => 1e6,
        TimeUnit::Nanosecond => 1e9,
    };
    Ok(match field.data_type() {
        Date32 => times(Cell::Date, 1.0, chunks)?,
        Date64 => times(Cell::Date, 1e3 * SECONDS_IN_A_DAY, chunks)?,
        Timestamp(unit, _) => times(Cell::Date, in_a_second(unit) * SECONDS_IN_A_DAY, chunks)?,
        Duration(unit) | Time32(unit) | Time64(unit) => times(Cell::Duration, in_a_second(unit), chunks)?,
        // polars lists a categorical's levels as it met them, and only strings keep their order in a file.
        Dictionary(_, levels)
            if levels.is_string() && !field.metadata().keys().any(|key| key.starts_with("_PL_CAT")) =>
        {
            let order = if field.dict_is_ordered() == Some(true) { Order::Ranked } else { Order::Listed };
            factor(chunks, order)?
        }
        Dictionary(..) | Boolean | FixedSizeBinary(_) | Null => factor(chunks, Order::None)?,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => strings(chunks)?,
        // The shortest decimal that gives the same float is the number that was meant.
        Float32 => {
            let singles = chunks.iter().flat_map(|chunk| chunk.as_primitive::<Float32Type>());
            let widened = singles.map(|single| single.and_then(|single| single.to_string().parse().ok()));
            Values::Quantities(Cell::Number, widened.map(|number| number.unwrap_or(f64::NAN)).collect())
        }
        kind if kind.is_numeric() => {
            let mut numbers = Vec::new();
            for chunk in chunks {
                let floats = cast(chunk, &Float64)?;
                numbers.extend(floats.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)));
            }
            if !kind.is_floating() && numbers.iter().any(|number| number.abs() >= LARGEST_EXACT) {
                as_text(&factor(chunks, Order::None)?, numbers.len())
            } else {
                Values::Quantities(Cell::Number, numbers)
            }
        }
        kind if kind.is_nested() => Values::Unusable("lists or records".into()),
        kind => Values::Unusable(format!("the type {kind}")),
    })
}

fn times(quantity: Quantity, in_a_unit: f64, chunks: &[ArrayRef]) -> Result<Values> {
    let mut numbers = Vec::new();
    for chunk in chunks {
        let narrow = matches!(chunk.data_type(), DataType::Time32(_)).then(|| cast(chunk, &DataType::Int32));
        let ticks = cast(narrow.transpose()?.as_ref().unwrap_or(chunk), &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>().iter();
        numbers.extend(ticks.map(|ticks| ticks.map_or(f64::NAN, |ticks| ticks as f64 / in_a_unit)));
    }
    Ok(Values::Quantities(quantity, numbers))
}

/// The code of each entry of a plain array, which is added to `levels` if it is new.
fn encode(array: &dyn Array, levels: &mut IndexSet<String>) -> Result<Vec<Option<u32>>> {
    let is_bytes = matches!(array.data_type(), DataType::Binary | DataType::LargeBinary | DataType::BinaryView);
    let bytes = is_bytes.then(|| cast(array, &DataType::LargeBinary)).transpose()?;
    let (formatter, mut text) = (ArrayFormatter::try_new(array, &Default::default())?, String::new());
    let code = |row: usize| {
        text.clear();
        match &bytes {
            _ if array.is_null(row) => {}
            Some(bytes) => text.push_str(&String::from_utf8_lossy(bytes.as_binary::<i64>().value(row))),
            None => formatter.value(row).write(&mut text)?,
        }
        let label = Some(text.trim()).filter(|label| !label.is_empty());
        Ok(label.map(|label| levels.get_index_of(label).unwrap_or_else(|| levels.insert_full(label.into()).0) as u32))
    };
    (0..array.len()).map(code).collect()
}

fn factor(chunks: &[ArrayRef], order: Order) -> Result<Values> {
    let (mut levels, mut codes) = (IndexSet::new(), Vec::new());
    for chunk in chunks {
        match chunk.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty()) {
            Some(dictionary) => {
                let known = encode(dictionary.values(), &mut levels)?;
                let keys = dictionary.normalized_keys().into_iter().enumerate();
                codes.extend(keys.map(|(row, key)| known[key].filter(|_| chunk.is_valid(row))));
            }
            None => codes.extend(encode(chunk, &mut levels)?),
        }
    }
    Ok(Values::Factor { levels: levels.into_iter().collect(), codes, order })
}

/// Strings are labels, even `NA` and `1`. But no one labels with fractions or dates: those were read as text by mistake.
fn strings(chunks: &[ArrayRef]) -> Result<Values> {
    let is_quantity = |label: &String| {
        looks_like_a_time(label)
            || ['.', ','].iter().any(|&mark| label.contains(mark) && parse_number(label, mark).is_some())
    };
    Ok(match factor(chunks, Order::None)? {
        Values::Factor { levels, codes, order } if levels.iter().any(is_quantity) => {
            let rows = codes.len();
            as_text(&Values::Factor { levels, codes, order }, rows)
        }
        labels => labels,
    })
}

fn as_text(labels: &Values, rows: usize) -> Values {
    let mut text = Mixed::default();
    (0..rows).for_each(|row| text.push(labels.get(row)));
    Values::Mixed(text)
}
