//! Tests that drive the real binary. They read its files with arrow2, which shares no code with its writer.

mod bad_input;
mod bench;
mod calibration;
mod feno;
mod interruption;
mod modes;
mod outside_data;
mod priors;
mod recovery;
mod regression;
mod study;
mod summary;
mod support;
mod tables;
