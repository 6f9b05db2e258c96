use super::{Convention, Recipe, Set};
use crate::error::Result;
use crate::model::Part;
pub struct Dedalus;
impl Convention for Dedalus {
    fn name(&self) -> &'static str {
        "dedalus"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
