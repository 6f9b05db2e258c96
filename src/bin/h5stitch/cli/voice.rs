//! Whether this process is the one that prints.

#[derive(Clone, Default)]
pub struct Voice;

impl Voice {
    pub fn speaks(&self) -> bool {
        true
    }

    pub fn durations(&self) -> Option<(String, serde_json::Value)> {
        None
    }
}
