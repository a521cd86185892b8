//! The harness for simulation studies. Nothing here knows a model.
//!
//! A [`Generator`] makes data and [`Method`]s analyse it. A [`Registry`] names them, and a
//! [`Config`] picks from it to give a [`Study`]: scenarios × replicates × methods.
//!
//! Every random stream is a hash of the seed, the scenario's settings, the replicate and the
//! purpose. So a fit is the same whoever computes it and whenever, and a [`Folder`] only has to
//! keep finished fits safe. Resuming, shards and extension are all "compute what is missing".

mod axes;
pub mod config;
mod endings;
mod folder;
mod format1;
mod functions;
mod imported;
mod index;
mod manifest;
mod measures;
mod methods;
mod outline;
mod outside;
mod piece;
mod precision;
mod ranges;
mod recovery;
mod replay;
mod replicate;
mod runner;
mod sheet;
mod solve;
mod status;
mod study;
mod summarize;
mod tables;

pub use config::Config;
pub use folder::Folder;
pub use imported::Imported;
pub use measures::{Measure, Test};
pub use outside::Numbering;
pub use piece::Build;
pub use precision::Precision;
pub use ranges::Ranges;
pub use replay::Replay;
pub use replicate::Replicate;
pub use runner::{Forecast, Job, Monitor, Shard, WORKER_ARGUMENT, WORKER_THREAD, serve};
pub use simnuts_analysis::{
    Context, Design, Estimate, Fit, Generator, Method, NoOptions, Outcome, RANK_DRAWS, Random, Registry, Status,
};
pub use solve::{Goal, Target};
pub use status::Progress;
pub use study::Study;
