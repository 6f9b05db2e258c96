use super::{Convention, Recipe, Set};
use crate::error::Result;
use crate::model::Part;
pub struct Gadget;
impl Convention for Gadget {
    fn name(&self) -> &'static str {
        "gadget"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
