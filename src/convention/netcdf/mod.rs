//! The codes that write netCDF. Each says how its dimensions are cut, and the variables follow their dimensions.

mod bout;
mod compressed;
mod decomposition;
mod extract;
mod fms;
mod halos;
mod icebergs;
mod mitgcm;
mod nemo;
mod roms;
mod wrf;
mod xios;

pub use bout::Bout;
pub use fms::Fms;
pub use mitgcm::{Mitgcm, MitgcmProcesses};
pub use nemo::Nemo;
pub use roms::Roms;
pub use wrf::Wrf;
