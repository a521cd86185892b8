//! Tables in and out.
//!
//! Users' files, in any format, become a typed [`Table`] that remembers each row's place, so
//! that every command reads them alike and every complaint can point at a cell. Results are a
//! typed [`Frame`], written as Parquet or CSV. No file appears under its name until it is whole.

mod error;
mod files;
mod frame;
mod input;
mod lock;
mod named;
mod parquet_io;
pub mod programs;
mod replace;
mod words;

pub use error::{InputError, did_you_mean, option, spell_options_as_flags};
pub use files::{read_shared, read_text, sync_folder, write_atomically};
pub use frame::{Column, Frame, Labels};
pub use input::{Cells, Kind, Order, Source, Table, is_same_name, parse_number};
pub use lock::{Lock, lock_folder};
pub use named::{Values, as_factor, json_factor, json_number, parse_json, read_json};
pub use parquet_io::{ParquetWriter, write_parquet_in_batches};
pub use replace::{finish_replacing, replace_files};
pub use words::counted;
