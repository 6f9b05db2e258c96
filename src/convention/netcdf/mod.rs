//! The codes that write netCDF-4. Each says how its dimensions are cut, and the variables follow their dimensions.

mod classic;
mod decomposition;
mod extract;
mod fms;
mod icebergs;
mod nemo;
mod roms;
mod xios;

pub use classic::is_marked_as_part;
pub use fms::Fms;
pub use nemo::Nemo;
pub use roms::Roms;
