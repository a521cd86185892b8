//! The note in a Parquet file that has its Arrow schema, and so its factors.
//!
//! R's nanoparquet 0.4 misaligns that schema's list of features, for which Arrow's Rust library refuses the whole file
//! (r-lib/nanoparquet#152). No reader uses the list, so it is left out.

use std::fs::File;

use anyhow::Result;
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::{
    arrow::{
        ARROW_SCHEMA_META_KEY,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        parquet_to_arrow_schema,
    },
    file::metadata::ParquetMetaDataReader,
};

/// The marker and the length that go before the flatbuffer.
const PREFIX: usize = 8;
/// The places of `Message.header` and `Schema.features` among their tables' fields.
const HEADER: usize = 2;
const FEATURES: usize = 3;

fn without_features(note: &str) -> Option<String> {
    let mut bytes = BASE64_STANDARD.decode(note).ok().filter(|bytes| bytes.starts_with(&[0xff; 4]))?;
    let short = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let offset = |at: usize| Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as isize);
    let follow = |at: usize| at.checked_add_signed(offset(at)?);
    // A table begins with the way back to its list of fields, which begins with its own length and the table's.
    let entry = |table: usize, field: usize| {
        let list = table.checked_add_signed(-offset(table)?)?;
        (short(list)? >= 6 + 2 * field).then_some(list + 4 + 2 * field)
    };
    let message = follow(PREFIX)?;
    let features = entry(follow(message + short(entry(message, HEADER)?)?)?, FEATURES)?;
    bytes.get_mut(features..features + 2)?.fill(0);
    Some(BASE64_STANDARD.encode(bytes))
}

pub(super) fn read_metadata(file: &File) -> Result<ArrowReaderMetadata> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file)?;
    let mut notes = metadata.file_metadata().key_value_metadata().cloned().unwrap_or_default();
    let mut options = ArrowReaderOptions::new();
    if let Some(note) = notes.iter_mut().find(|note| note.key == ARROW_SCHEMA_META_KEY)
        && let Some(mended) =
            note.value.as_deref().and_then(without_features).filter(|own| Some(own) != note.value.as_ref())
    {
        note.value = Some(mended);
        options =
            options.with_schema(parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), Some(&notes))?.into());
    }
    let read = ArrowReaderMetadata::try_new(metadata.into(), options)?;
    // Arrow's reader panics at a categorical of booleans, which pandas can write.
    let plain = |field: &FieldRef| match field.data_type() {
        DataType::Dictionary(_, levels) if **levels == DataType::Boolean => {
            Field::new(field.name(), DataType::Boolean, field.is_nullable()).into()
        }
        _ => field.clone(),
    };
    let fields: Fields = read.schema().fields().iter().map(plain).collect();
    if fields == *read.schema().fields() {
        return Ok(read);
    }
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    Ok(ArrowReaderMetadata::try_new(read.metadata().clone(), options)?)
}
