//! The one way from data and a method to a result. Nothing here knows a model or a sampler.
//!
//! - A [`Generator`] or a [`TableGenerator`] simulates data, and a [`Method`] analyses one generator's data.
//! - A [`Model`] analyses any table, whether a user's or a generator's.
//! - A [`Registry`] names them all, for configs and for the command line.
//!
//! Every fit goes through [`Outcome::of`], which times it, contains its panics and checks its answer. An [`Analysis`]
//! is the fits of one data set, and a [`Claim`] writes them to a folder.

mod analysis;
mod api;
mod design;
mod destination;
pub mod draws;
pub mod estimates;
mod figure;
mod fit;
mod flag;
mod matcher;
mod model;
pub mod options;
mod outcome;
mod outline;
mod program;
mod registry;
mod scenario;

pub use analysis::{Analysis, MethodResult};
pub use api::{Context, Generator, Method, Random, TableGenerator};
pub use design::{Design, NoOptions};
pub use destination::{Claim, Destination, FORMAT, Record, STUDY_FILES};
pub use figure::{Band, Effect, Figure};
pub use fit::{Attempt, Estimate, Fit, Problem, RANK_DRAWS};
pub use flag::{Flag, Manual, Shape};
pub use matcher::Matcher;
pub use model::{Bound, Data, Model, OnTables, Program, Reading};
pub use outcome::{Outcome, Row, Status, contained};
pub use outline::{Explain, Outline, OutlinedMethod, Term};
pub use program::{program_hash, running_program};
pub use registry::{LoadProgram, Registry};
pub use scenario::{OwnMethod, Prepared, Scenario};
