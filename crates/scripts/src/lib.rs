//! Functions in R or Python as generators and methods.
//!
//! They run in long-lived worker processes, about one for each thread and language, whose code is in `workers/`. A
//! worker holds one data set at a time, as whatever object the generator made. The data leave it only for a method
//! elsewhere, and are made again from their seed if the worker is lost.
//!
//! A worker is asked for a cycle of calls, repeated. One call at a time suits any mixture of languages, a time limit,
//! and finding the fit that crashes. Where one worker can do a whole replicate, [`Generator::batch`] asks for many.
//!
//! Workers only call functions and pass on what they return. What that means is decided here, once for both languages.

mod answer;
mod call;
mod function;
mod generator;
mod interpreter;
mod language;
mod method;
mod named;
mod process;
mod review;
mod scripts;
mod tables;
mod value;
mod wire;

pub use function::{Code, Function};
pub use generator::{Generator, Held};
pub use method::{Input, Method};
pub use process::was_stopped_from_outside;
pub use scripts::{Scripts, Sources, function_name};
