//! The key index: where each key's row is, and what orders its next change. It is a cache.

use std::hash::{BuildHasherDefault, Hasher};

use serde::{Deserialize, Serialize};
use sluicebox_change::{Position, Stamp};

/// A 128-bit digest of a row's key values, seeded for each table. Among a billion keys, two
/// share one with a chance of 1 in 10^21.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(pub [u64; 2]);

impl From<u128> for Key {
    fn from(digest: u128) -> Self {
        Self([digest as u64, (digest >> 64) as u64])
    }
}

impl std::hash::Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0[0]);
    }
}

/// A key is a hash already.
#[derive(Default)]
pub struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("a key writes one number")
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

pub type KeySet = hashbrown::HashSet<Key, BuildHasherDefault<Unhashed>>;
pub type KeyMap<V> = hashbrown::HashMap<Key, V, BuildHasherDefault<Unhashed>>;

/// A row of a silver file. The file is named by its slot in [`Files`](super::files::Files).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub slot: u16,
    pub row: u32,
}

/// Where the latest version of a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Nowhere,
    Stored(Address),
    /// At this index among the changes being folded.
    Change(u32),
}

pub const MOST_SLOTS: usize = u16::MAX as usize - 1;
pub const MOST_LANES: usize = u16::MAX as usize;

/// A stamp and a place in 32 bytes.
#[derive(Clone, Copy)]
pub struct Entry {
    seq: i64,
    emitted_us: i64,
    position: Position,
    row: u32,
    slot: u16,
    lane: u16,
}

impl Entry {
    const NOWHERE: u16 = u16::MAX;
    const CHANGE: u16 = u16::MAX - 1;

    pub fn new(stamp: Stamp, place: Place) -> Self {
        let (slot, row) = match place {
            Place::Nowhere => (Self::NOWHERE, 0),
            Place::Change(change) => (Self::CHANGE, change),
            Place::Stored(Address { slot, row }) => (slot, row),
        };
        Self {
            seq: stamp.seq,
            emitted_us: stamp.emitted_us,
            position: stamp.position,
            row,
            slot,
            lane: stamp.lane as u16,
        }
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { seq: self.seq, emitted_us: self.emitted_us, position: self.position, lane: self.lane.into() }
    }

    pub fn place(&self) -> Place {
        match self.slot {
            Self::NOWHERE => Place::Nowhere,
            Self::CHANGE => Place::Change(self.row),
            slot => Place::Stored(Address { slot, row: self.row }),
        }
    }
}

pub type Index = KeyMap<Entry>;
