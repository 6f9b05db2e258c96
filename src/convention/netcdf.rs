use super::{Convention, Recipe, Set};
use crate::error::Result;
use crate::model::Part;
pub struct Fms;
impl Convention for Fms {
    fn name(&self) -> &'static str {
        "fms"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
pub struct Nemo;
impl Convention for Nemo {
    fn name(&self) -> &'static str {
        "nemo"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
pub struct Roms;
impl Convention for Roms {
    fn name(&self) -> &'static str {
        "roms"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
pub fn is_marked_as_part(_header: &[u8]) -> bool {
    false
}
