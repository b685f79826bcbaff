//! The order of changes to one key.

use arrow::array::{Array, BinaryBuilder, StringArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A row of a snapshot.
    Read,
    Create,
    Update,
    Delete,
    Truncate,
    /// A key with no value. After compaction it may be the only trace of a delete.
    Tombstone,
}

impl Op {
    /// The value of `_op`, which is Debezium's own letter where it has one.
    pub fn code(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
            Self::Tombstone => "tombstone",
        }
    }

    pub fn from_code(code: &[u8]) -> Option<Self> {
        Some(match code {
            b"r" => Self::Read,
            b"c" => Self::Create,
            b"u" => Self::Update,
            b"d" => Self::Delete,
            b"t" => Self::Truncate,
            b"tombstone" => Self::Tombstone,
            _ => return None,
        })
    }

    pub fn writes_row(self) -> bool {
        matches!(self, Self::Read | Self::Create | Self::Update)
    }
}

/// A place in the source's log. Zero stands for a change that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Position(pub u64);

impl Position {
    pub const NONE: Self = Self(0);

    /// PostgreSQL's spelling of an LSN, padded so that it sorts as text.
    pub fn to_text(self) -> [u8; 17] {
        let mut text = [b'/'; 17];
        for digit in 0..16 {
            text[digit + digit / 8] = b"0123456789ABCDEF"[(self.0 >> (60 - 4 * digit)) as usize & 15];
        }
        text
    }

    /// As `_source_position`.
    pub fn to_column(positions: impl ExactSizeIterator<Item = Self>) -> StringArray {
        let mut texts = BinaryBuilder::with_capacity(positions.len(), 17 * positions.len());
        positions.for_each(|position| texts.append_option((position != Self::NONE).then(|| position.to_text())));
        StringArray::try_from_binary(texts.finish()).expect("positions are ASCII")
    }

    #[inline]
    pub fn in_column(column: &StringArray, row: usize) -> Self {
        if column.is_valid(row) { Self::from_text(column.value(row)) } else { Self::NONE }
    }

    pub fn from_text(text: &str) -> Self {
        let digits = text.bytes().filter(|byte| *byte != b'/');
        Self(digits.fold(0, |position, byte| (position << 4) | u64::from((byte & 15) + 9 * (byte >> 6))))
    }
}

/// What orders a change against others to the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The order of arrival. Within a lane it rises with the offset.
    pub seq: i64,
    pub emitted_us: i64,
    pub position: Position,
    /// Stands for one partition in one life of a topic.
    pub lane: u32,
}

impl Stamp {
    /// Within a partition the later offset wins, and across partitions the later emit time.
    ///
    /// The position only breaks ties: a failover can lower it, and so can a transaction that was
    /// open during a snapshot.
    pub fn beats(&self, other: &Self) -> bool {
        if self.lane == other.lane {
            self.seq > other.seq
        } else {
            (self.emitted_us, self.position, self.seq) > (other.emitted_us, other.position, other.seq)
        }
    }

    /// Whether this change does not move on from `stored` in the source's log, so that it may be a redelivery.
    pub fn rewinds(&self, stored: &Self) -> bool {
        self.position != Position::NONE && self.position <= stored.position
    }

    /// The whole rule: whether this change takes the place of `stored`.
    pub fn supersedes(&self, stored: Option<&Self>, first_copy_seq: Option<i64>) -> bool {
        let is_redelivery =
            |stored| self.rewinds(stored) && first_copy_seq.is_some_and(|first| self.is_redelivery(stored, first));
        stored.is_none_or(|stored| !is_redelivery(stored) && self.beats(stored))
    }

    /// Whether a rewinding change is a proven redelivery, given when its first copy arrived.
    ///
    /// At an equal position only a copy of the stored change counts, since one transaction can
    /// set a row to A, to B and to A again.
    pub fn is_redelivery(&self, stored: &Self, first_copy_seq: i64) -> bool {
        first_copy_seq < self.seq && (self.position < stored.position || first_copy_seq == stored.seq)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_read_as_postgres_prints_them_and_sort_as_text() {
        assert_eq!(&Position(0x16_B374_D848).to_text(), b"00000016/B374D848");
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let [a, b] = [(); 2].map(|()| Position(rng.u64(..) >> rng.u32(..64)));
            assert_eq!(Position::from_text(str::from_utf8(&a.to_text()).unwrap()), a);
            assert_eq!(a.to_text().cmp(&b.to_text()), a.cmp(&b));
        }
    }
}
