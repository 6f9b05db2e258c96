//! `h5stitch doctor`.

use super::launch::Launch;

#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    /// The findings as text for a person, and as JSON.
    pub fn run(&self, _launch: &Launch) -> h5stitch::Result<(String, serde_json::Value)> {
        Ok(Default::default())
    }
}
