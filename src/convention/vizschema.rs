use super::{Convention, Recipe, Set};
use crate::error::Result;
use crate::model::Part;
pub struct VizSchema;
impl Convention for VizSchema {
    fn name(&self) -> &'static str {
        "vizschema"
    }
    fn recognises(&self, _: &Part) -> bool {
        false
    }
    fn describe(&self, _: &Set) -> Result<Recipe> {
        Ok(Recipe::default())
    }
}
