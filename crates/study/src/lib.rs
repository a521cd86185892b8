//! The harness for simulation studies. Nothing here knows a model.
//!
//! A [`Generator`] makes data and [`Method`]s analyse it. A [`Registry`] names them, and a
//! [`Config`] picks from it to give a [`Study`]: scenarios × replicates × methods.
//!
//! Every random stream is a hash of the seed, the scenario's settings, the replicate and the
//! purpose. So a fit is the same whoever computes it and whenever, and a [`Folder`] only has to
//! keep finished fits safe. Resuming, shards and extension are all "compute what is missing".

mod api;
pub mod config;
mod folder;
mod manifest;
mod measures;
mod outcome;
mod outside;
mod pieces;
mod precision;
mod ranges;
mod recovery;
mod registry;
mod runner;
mod sheet;
mod status;
mod study;
mod summarize;
mod tables;

pub use api::{Context, Estimate, Fit, Generator, Method, RANK_DRAWS, Random};
pub use config::Config;
pub use folder::Folder;
pub use measures::{Measure, Test};
pub use outcome::{Outcome, Status};
pub use outside::Numbering;
pub use pieces::Build;
pub use precision::Precision;
pub use ranges::Ranges;
pub use registry::{Design, NoOptions, Registry};
pub use runner::{Forecast, Job, Monitor, Shard, WORKER_THREAD};
pub use status::Progress;
pub use study::{Replicate, Study};
pub use tables::EstimateRows;
