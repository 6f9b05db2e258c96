//! Undo records, which hold what a merged file cannot give back of its parts. docs/formats.md has their format.
//!
//! A part is a stream of bytes. The stretches that hold cells are *segments*, and each says where the merged file has
//! its cells. That is only a prediction: the record keeps a *patch* for every byte that differs from it, and keeps all
//! bytes between the segments. So a placement that this module does not understand makes a record larger, never wrong.

mod describe;
mod file;
mod predict;
mod rebuild;
mod recorder;
mod replay;
mod store;
mod table;

pub use file::Entry;
pub use predict::Predictor;
pub use rebuild::PartBuilder;
pub use recorder::Recorder;
pub use replay::Replay;
pub use store::{FOLDER, Label, Shelf, Shelved};
