//! A lake's data keys, and the keys derived from them.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{KeyError, MasterKey};

const KEYRING_FORMAT: u32 = 1;
const SEALED_FORMAT: u8 = 1;

pub(crate) type DataKey = Zeroizing<[u8; 32]>;

/// The keyring as the lake holds it: every key wrapped, in base64.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredKeyring {
    format: u32,
    /// Never rotated, so that tokens always join.
    token_key: String,
    /// Version 1 first. The last one encrypts.
    encryption_keys: Vec<String>,
}

pub struct Keyring {
    token_key: DataKey,
    /// By version, from 1.
    pub(crate) versions: Vec<Ciphers>,
}

/// Values take synthetic nonces and payloads random ones, so each has a key of its own.
pub(crate) struct Ciphers {
    pub values: Cipher,
    payloads: Cipher,
}

impl StoredKeyring {
    pub async fn generate(master: &MasterKey) -> Result<Self, KeyError> {
        let wrapped = async || Ok::<_, KeyError>(BASE64_STANDARD.encode(master.generate().await?.1));
        Ok(Self { format: KEYRING_FORMAT, token_key: wrapped().await?, encryption_keys: vec![wrapped().await?] })
    }

    pub async fn open(&self, master: &MasterKey) -> Result<Keyring, KeyError> {
        if self.format > KEYRING_FORMAT {
            return Err(KeyError::NewerFormat(self.format));
        }
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|_| KeyError::Undecryptable);
        let mut encryption_keys = Vec::new();
        for wrapped in &self.encryption_keys {
            encryption_keys.push(master.unwrap(&decode(wrapped)?).await?);
        }
        Keyring::new(master.unwrap(&decode(&self.token_key)?).await?, &encryption_keys)
    }
}

impl Keyring {
    pub(crate) fn new(token_key: DataKey, encryption_keys: &[DataKey]) -> Result<Self, KeyError> {
        let ciphers = |key| {
            Ok(Ciphers { values: Cipher::new(&derive(key, "value"))?, payloads: Cipher::new(&derive(key, "payload"))? })
        };
        let versions: Vec<_> = encryption_keys.iter().map(ciphers).collect::<Result<_, KeyError>>()?;
        if versions.is_empty() { Err(KeyError::Undecryptable) } else { Ok(Self { token_key, versions }) }
    }

    /// An HMAC keyed for one purpose, ready to be cloned for each value.
    pub(crate) fn hmac_for(&self, label: &str) -> Hmac<Sha256> {
        hmac(&derive(&self.token_key, label))
    }

    /// Encrypts a raw record: a format byte, the key's version, the nonce, and the ciphertext with its tag.
    pub fn seal(&self, payload: &[u8]) -> Result<Vec<u8>, KeyError> {
        let version = self.versions.len();
        let sealed = self.versions[version - 1].payloads.seal(payload)?;
        Ok([&[SEALED_FORMAT][..], &(version as u32).to_be_bytes(), &sealed].concat())
    }

    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>, KeyError> {
        let Some(([SEALED_FORMAT, version @ ..], rest)) = sealed.split_first_chunk::<5>() else {
            return Err(KeyError::Undecryptable);
        };
        let version = (u32::from_be_bytes(*version) as usize).checked_sub(1).and_then(|at| self.versions.get(at));
        version.ok_or(KeyError::Undecryptable)?.payloads.open(rest)
    }
}

fn hmac(key: &DataKey) -> Hmac<Sha256> {
    Hmac::new_from_slice(&**key).expect("HMAC takes keys of any length")
}

fn derive(key: &DataKey, label: &str) -> DataKey {
    Zeroizing::new(hmac(key).chain_update(label).finalize().into_bytes().into())
}

pub(crate) fn random_key() -> Result<DataKey, KeyError> {
    let mut key = DataKey::default();
    aws_lc_rs::rand::fill(&mut *key)?;
    Ok(key)
}

/// AES-256-GCM. Its messages are the nonce, the ciphertext and the tag.
pub(crate) struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: &DataKey) -> Result<Self, KeyError> {
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &**key)?)))
    }

    pub fn seal(&self, plain: &[u8]) -> Result<Vec<u8>, KeyError> {
        let (mut nonce, mut message) = ([0; NONCE_LEN], Vec::new());
        aws_lc_rs::rand::fill(&mut nonce)?;
        self.seal_into(nonce, plain, &mut message)?;
        Ok(message)
    }

    pub fn seal_into(&self, nonce: [u8; NONCE_LEN], plain: &[u8], message: &mut Vec<u8>) -> Result<(), KeyError> {
        message.clear();
        message.extend_from_slice(&nonce);
        message.extend_from_slice(plain);
        let nonce = Nonce::assume_unique_for_key(nonce);
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::empty(), &mut message[NONCE_LEN..])?;
        message.extend_from_slice(tag.as_ref());
        Ok(())
    }

    pub fn open(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let (nonce, sealed) = message.split_first_chunk().ok_or(KeyError::Undecryptable)?;
        let mut bytes = sealed.to_vec();
        let opened = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut bytes);
        let length = opened.map_err(|_| KeyError::Undecryptable)?.len();
        bytes.truncate(length);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_master_key_opens_the_keyring_and_its_payloads() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["own.key", "other.key"].map(|name| {
            let file = folder.path().join(name);
            assert!(MasterKey::create_file(&file).unwrap());
            MasterKey::from_file(&file).unwrap()
        });
        let stored = StoredKeyring::generate(&own).await.unwrap();
        let mut sealed = stored.open(&own).await.unwrap().seal(b"123-45-6789").unwrap();

        assert!(!MasterKey::create_file(&folder.path().join("own.key")).unwrap(), "an existing key is kept");
        let reopened = stored.open(&MasterKey::from_file(&folder.path().join("own.key")).unwrap()).await.unwrap();
        assert_eq!(reopened.unseal(&sealed).unwrap(), b"123-45-6789");
        sealed[20] ^= 1;
        assert!(matches!(reopened.unseal(&sealed), Err(KeyError::Undecryptable)));
        assert!(matches!(stored.open(&other).await, Err(KeyError::WrongKey(_))));
    }
}
