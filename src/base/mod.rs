//! What every layer works with: options, errors and reports, names of files, threads, and the team of processes.

pub mod error;
pub mod land_value;
mod named_options;
pub mod names;
pub mod options;
pub mod progress;
pub mod ranks;
pub mod report;
pub mod staging;
pub mod sys;
pub mod team;
pub mod text;
pub mod words;
pub mod workers;

pub type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
