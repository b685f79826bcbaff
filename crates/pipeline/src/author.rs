//! Who writes a journal entry.

use sha2::{Digest, Sha256};
use sluicebox_config::Config;
use sluicebox_lake::Lake;
use sluicebox_lake::journal::{Entry, Kind};

/// One run of one process under one config.
pub struct Author {
    lake: Lake,
    pub run_id: String,
    config_hash: String,
}

impl Author {
    pub fn new(config: &Config, lake: &Lake) -> Self {
        let config_hash = hex::encode(&Sha256::digest(serde_json::to_vec(config).unwrap_or_default())[..8]);
        Self { lake: lake.clone(), run_id: uuid::Uuid::now_v7().to_string(), config_hash }
    }

    /// Make it before its files: its age says whether vacuum may have taken them.
    pub fn entry(&self, kind: Kind) -> Entry {
        let (run_id, config_hash) = (self.run_id.clone(), self.config_hash.clone());
        Entry { kind, at_us: self.lake.now_us(), run_id, config_hash, ..Entry::default() }
    }
}
