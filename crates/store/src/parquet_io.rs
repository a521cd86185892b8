//! Frames to and from Parquet.

use std::{fs::File, io::BufWriter, path::Path, sync::Arc};

use anyhow::{Context, Result};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, Float64Array, Int32Array, RecordBatch, RecordBatchReader, StringArray,
    cast::AsArray,
    types::{Float64Type, Int32Type},
};
use arrow_schema::{DataType, Field, Schema};
use indexmap::IndexMap;
use parquet::{
    arrow::{
        ArrowWriter, ProjectionMask,
        arrow_reader::ParquetRecordBatchReaderBuilder,
        arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves},
    },
    basic::Compression,
    file::{
        metadata::{KeyValue, ParquetMetaData},
        properties::{EnabledStatistics, WriterProperties},
        writer::SerializedFileWriter,
    },
};
use rayon::prelude::*;

use crate::{Column, Frame, write_atomically};

type Out<'a> = &'a mut BufWriter<File>;

/// Writes frames with the same columns to one file, each as a row group.
pub struct ParquetWriter<'a> {
    unopened: Option<Out<'a>>,
    open: Option<(SerializedFileWriter<Out<'a>>, ArrowRowGroupWriterFactory)>,
}

/// Writes a file that need not fit in memory. `fill` must write at least one frame, if only an empty one.
pub fn write_parquet_in_batches(path: &Path, fill: impl FnOnce(&mut ParquetWriter) -> Result<()>) -> Result<()> {
    write_atomically(path, |file| {
        let mut writer = ParquetWriter { unopened: Some(file), open: None };
        fill(&mut writer)?;
        writer.open.context("there is no table to write")?.0.close()?;
        Ok(())
    })
}

fn field(name: &str, column: &Column) -> Field {
    let data_type = match column {
        Column::Float(_) => DataType::Float64,
        Column::Int(_) => DataType::Int32,
        Column::Text(_) => DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into()),
    };
    Field::new(name, data_type, true)
}

fn to_arrow(column: &Column) -> ArrayRef {
    match column {
        Column::Float(values) => {
            let present = values.iter().map(|value| !value.is_nan());
            Arc::new(Float64Array::new(values.clone().into(), Some(present.collect())))
        }
        Column::Int(values) => Arc::new(Int32Array::from_iter(values)),
        Column::Text(labels) => {
            // The spare level keeps the dictionary valid when every row is null.
            let levels = StringArray::from_iter_values(labels.levels().chain([""]));
            Arc::new(DictionaryArray::new(Int32Array::from_iter(&labels.codes), Arc::new(levels)))
        }
    }
}

impl ParquetWriter<'_> {
    /// Appends a frame, encoding its columns in parallel. The first frame's notes are the file's.
    pub fn write(&mut self, frame: &Frame) -> Result<()> {
        if let Some(file) = self.unopened.take() {
            let notes = frame.notes.iter().map(|(key, note)| KeyValue::new(key.clone(), note.clone()));
            let mut properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_key_value_metadata(Some(notes.collect()));
            for (name, _) in frame.columns.iter().filter(|(_, column)| matches!(column, Column::Float(_))) {
                properties = properties.set_column_dictionary_enabled(name.as_str().into(), false);
            }
            // Without Arrow's metadata, readers see plain strings and not factors.
            let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
            let schema =
                Schema::new(frame.columns.iter().map(|(name, column)| field(name, column)).collect::<Vec<_>>());
            self.open =
                Some(ArrowWriter::try_new_with_options(file, schema.into(), options)?.into_serialized_writer()?);
        }
        let (writer, factory) = self.open.as_mut().context("the file could not be opened")?;
        if frame.rows() == 0 {
            return Ok(());
        }
        let encoders = factory.create_column_writers(writer.flushed_row_groups().len())?;
        let columns: Vec<_> = frame.columns.iter().zip(encoders).collect();
        let chunks = columns.into_par_iter().map(|((name, column), mut encoder)| {
            compute_leaves(&field(name, column), &to_arrow(column))?.iter().try_for_each(|leaf| encoder.write(leaf))?;
            encoder.close()
        });
        let mut group = writer.next_row_group()?;
        for chunk in chunks.collect::<Result<Vec<_>, _>>()? {
            chunk.append_to_row_group(&mut group)?;
        }
        group.close()?;
        Ok(())
    }
}

fn from_arrow(batch: &RecordBatch) -> Result<Frame> {
    let mut frame = Frame::default();
    for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
        let column = match array.data_type() {
            DataType::Float64 => {
                Column::floats(array.as_primitive::<Float64Type>().iter().map(|x| x.unwrap_or(f64::NAN)))
            }
            DataType::Int32 => Column::Int(array.as_primitive::<Int32Type>().iter().collect()),
            DataType::Utf8 => Column::texts(array.as_string::<i32>().iter().map(Option::unwrap_or_default)),
            other => anyhow::bail!("the column `{}` has the unexpected type {other}", field.name()),
        };
        frame.columns.insert(field.name().clone(), column);
    }
    Ok(frame)
}

fn notes(metadata: &ParquetMetaData) -> IndexMap<String, String> {
    let pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    pairs.filter_map(|note| Some((note.key.clone(), note.value.clone()?))).collect()
}

impl Frame {
    /// Writes a Parquet file.
    pub fn write_parquet(&self, path: &Path) -> Result<()> {
        write_parquet_in_batches(path, |writer| writer.write(self))
    }

    /// Reads a Parquet file of results.
    pub fn read(path: &Path) -> Result<Self> {
        let mut whole = Self::default();
        Self::read_batches(path, |_| true, |batch| whole.append(batch))?;
        Ok(whole)
    }

    /// Reads only the notes of a Parquet file.
    pub fn read_notes(path: &Path) -> Result<Self> {
        let attempt = || anyhow::Ok(notes(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.metadata()));
        Ok(Self { notes: attempt().with_context(|| format!("cannot read {}", path.display()))?, ..Self::default() })
    }

    /// Reads the columns that `wanted` accepts, a batch at a time. The first batch has the notes and no rows.
    pub fn read_batches(
        path: &Path,
        wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let mut attempt = || {
            let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
            let notes = notes(builder.metadata());
            let fields = builder.schema().fields().iter().enumerate();
            let mask = ProjectionMask::roots(
                builder.parquet_schema(),
                fields.filter(|(_, f)| wanted(f.name())).map(|(k, _)| k),
            );
            let reader = builder.with_projection(mask).with_batch_size(1 << 16).build()?;
            let mut empty = from_arrow(&RecordBatch::new_empty(reader.schema()))?;
            empty.notes = notes;
            visit(empty)?;
            reader.into_iter().try_for_each(|batch| visit(from_arrow(&batch?)?))
        };
        attempt().with_context(|| format!("cannot read {}", path.display()))
    }
}
