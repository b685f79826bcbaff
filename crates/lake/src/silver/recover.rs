//! What a silver commit notes, and how the state in memory comes back from that note and the tables.

use arrow::array::{AsArray, RecordBatch};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use sluicebox_change::{Op, Position, Stamp, audit};

use super::changes::column;
use super::files::{File, Files};
use super::index::{Address, Entry, Key, Place};
use super::past::Past;
use super::replica::Replica;
use crate::Result;
use crate::audit::Lane;
use crate::delta::{Rows, Stats, Table, read_file, read_vector};

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub bronze_id: String,
    pub bronze_version: u64,
    floor: Option<Floor>,
    has_partial_rows: bool,
    orphans: Vec<(Position, Vec<Key>)>,
}

#[derive(Serialize, Deserialize)]
struct Floor {
    seq: i64,
    emitted_us: i64,
    position: Position,
    lane: Lane,
}

impl Replica {
    pub fn note(&self, bronze: &Table) -> Note {
        let floor = self.floor.map(|Stamp { seq, emitted_us, position, lane }| Floor {
            seq,
            emitted_us,
            position,
            lane: self.reader.lane(lane).clone(),
        });
        Note {
            bronze_id: bronze.id().to_owned(),
            bronze_version: bronze.version().unwrap_or(0),
            floor,
            has_partial_rows: self.has_partial_rows,
            orphans: self.orphans.clone().into_iter().collect(),
        }
    }

    /// Reads only keys and stamps. `bronze` is at the version of the note.
    pub async fn recover(silver: &Table, bronze: &Table, note: Note) -> Result<Self> {
        let mut replica = Self::new(bronze, Files::default());
        (replica.has_partial_rows, replica.orphans) = (note.has_partial_rows, note.orphans.into_iter().collect());
        if let Some(Floor { seq, emitted_us, position, lane }) = note.floor {
            replica.floor = Some(Stamp { seq, emitted_us, position, lane: replica.reader.lane_number(lane)? });
        }
        replica.index.reserve(silver.files().map(Stats::live_rows).sum::<u64>() as usize);
        replica.recover_rows(silver).await?;
        replica.recover_deletes(bronze).await?;
        Ok(replica)
    }

    async fn recover_rows(&mut self, silver: &Table) -> Result<()> {
        let (lake, name) = (silver.lake(), silver.name());
        let (schema, mut changes) = (self.reader.stamp_columns_and(silver.schema(), &[]), Vec::new());
        for add in silver.files() {
            let deleted = read_vector(lake, name, add).await?;
            let mut batches = read_file(lake, name, add, &schema, Rows::Except(&deleted)).await?;
            changes.clear();
            while let Some(batch) = batches.try_next().await? {
                self.reader.read(&batch, 0, &mut changes)?;
            }
            let slot = self.files.insert(File::committed(
                add.clone(),
                (changes.len() as u64 + deleted.len()) as u32,
                &deleted,
            ))?;
            for (change, row) in changes.iter().zip((0..).filter(|row| !deleted.contains(*row))) {
                self.index.insert(change.key, Entry::new(change.stamp, Place::Stored(Address { slot, row })));
            }
        }
        Ok(())
    }

    /// A deleted key has no row in silver, yet an old change that is resent must not bring it back.
    async fn recover_deletes(&mut self, bronze: &Table) -> Result<()> {
        let past = Past { bronze, so_far: None };
        let probe = std::sync::Arc::new(arrow::datatypes::Schema::new(vec![audit::field(audit::OP)]));
        let (wanted, delete) = (self.reader.stamp_columns_and(bronze.schema(), &[]), Op::Delete.code());
        let is_delete = |batch: &RecordBatch| {
            Ok(column(batch, audit::OP)?.as_string::<i32>().iter().map(|op| op == Some(delete)).collect())
        };
        for file in bronze.files() {
            if Stats::of(file).text_range(audit::OP).is_some_and(|(low, high)| !(low..=high).contains(&delete)) {
                continue;
            }
            for change in self.reader.read_all(past.matching(file, &probe, is_delete, &wanted).await?)?.changes {
                let is_latest = match self.index.get(&change.key) {
                    None => self.floor.is_none_or(|floor| change.stamp.beats(&floor) && !change.stamp.rewinds(&floor)),
                    // Of two copies of a delete, the first is the one that took effect.
                    Some(entry) => {
                        let rank = |stamp: Stamp| {
                            (stamp.position, if stamp.position == Position::NONE { stamp.seq } else { -stamp.seq })
                        };
                        entry.place() == Place::Nowhere && rank(change.stamp) > rank(entry.stamp())
                    }
                };
                if is_latest {
                    self.index.insert(change.key, Entry::new(change.stamp, Place::Nowhere));
                }
            }
        }
        Ok(())
    }
}
