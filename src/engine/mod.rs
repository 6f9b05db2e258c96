//! Moves the data: gathers it from the parts, copies it into the output, and verifies the result.

pub mod copy;
pub mod gather;
pub mod verify;
