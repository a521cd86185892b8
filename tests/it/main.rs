//! Tests that drive the real binary. They read its files row by row, not through Arrow as it does. The readers of other
//! projects get their turn in `tests/python`.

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
