//! Tests that drive the real binary. They read its files with arrow2, which shares no code with its writer.

mod bad_input;
mod bench;
mod calibration;
mod clusters;
mod feno;
mod imported;
mod interruption;
mod layer;
mod managing;
mod modes;
mod outside_data;
mod priors;
mod recovery;
mod regression;
mod study;
mod summary;
mod support;
mod tables;
