//! The keyring's place in the lake.

use sluicebox_config::Config;
use sluicebox_lake::journal::Journal;
use sluicebox_lake::{Lake, LakeError, Layer};
use sluicebox_outage::Patience;
use sluicebox_privacy::{Keyring, MasterKey, StoredKeyring};

use crate::{Error, Result};

const FOLDER: &str = "_keys";
const FILE: &str = "keyring-1.json";

/// What `keys init` had to make.
pub struct KeysMade {
    pub key_file: Option<std::path::PathBuf>,
    pub keyring: bool,
}

/// Makes the key file and the data keys where they are absent.
pub async fn init_keys(config: &Config, patience: Patience) -> Result<KeysMade> {
    let lake = Lake::open(config, patience)?;
    let had_keyring = stored_keyring(&lake).await?.is_some();
    let mut key_file = None;
    // A new key file could not open the keyring that is there.
    if let Some(file) = config.keys.file.as_ref().filter(|_| !had_keyring).map(|file| config.resolve(file)) {
        key_file = MasterKey::create_file(&file)?.then_some(file);
    }
    open_keyring(&lake, &MasterKey::open(config, patience).await?).await?;
    Ok(KeysMade { key_file, keyring: !had_keyring })
}

pub async fn stored_keyring(lake: &Lake) -> Result<Option<StoredKeyring>> {
    let bytes = lake.get(&Layer::Ops.table(FOLDER), FILE).await?;
    bytes.map(|bytes| parse(&bytes)).transpose()
}

/// Makes the keyring of a lake that is still empty. Of several workers that try, all end up with the first one's.
pub async fn open_keyring(lake: &Lake, master: &MasterKey) -> Result<Keyring> {
    // Looked at first: another worker may make the keyring, and then data, at any moment.
    let has_data = !Journal::sources(lake).await?.is_empty();
    let stored = match stored_keyring(lake).await? {
        Some(stored) => stored,
        None if has_data => return Err(Error::KeyringLost),
        None => {
            let proposed =
                serde_json::to_vec_pretty(&StoredKeyring::generate(master).await?).map_err(LakeError::from)?;
            parse(&lake.put_if_absent(&Layer::Ops.table(FOLDER), FILE, proposed.into()).await?)?
        }
    };
    Ok(stored.open(master).await?)
}

fn parse(bytes: &[u8]) -> Result<StoredKeyring> {
    let damaged = |error: serde_json::Error| LakeError::Damaged {
        table: format!("ops/{FOLDER}/{FILE}"),
        cause: error.to_string(),
    };
    Ok(serde_json::from_slice(bytes).map_err(damaged)?)
}
