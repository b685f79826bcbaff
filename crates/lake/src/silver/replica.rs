//! Silver's state in memory, and how a set of changes moves it on. Nothing here commits.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use sluicebox_change::{Op, Position, Stamp};

use super::changes::{ChangeSet, Reader, silver_columns};
use super::files::{File, Files};
use super::fold::{Fold, Reach, first_copies};
use super::index::{Address, Entry, Index, Key, KeySet, Place};
use super::past::Past;
use super::rows::assemble;
use crate::Result;
use crate::delta::{Partition, Table, write_file};

pub struct Replica {
    pub reader: Reader,
    pub index: Index,
    pub files: Files,
    /// The latest truncate.
    pub floor: Option<Stamp>,
    pub has_partial_rows: bool,
    /// Keys that wait for a value from their old key, by the position of that key's delete.
    pub orphans: BTreeMap<Position, Vec<Key>>,
}

/// The keys that a step settles, and the rows of those that live.
#[derive(Default)]
struct Settled {
    rows: Vec<RecordBatch>,
    /// In the order of the rows.
    live: Vec<(Key, Stamp)>,
}

impl Replica {
    pub fn new(bronze: &Table, files: Files) -> Self {
        let reader = Reader::new(bronze);
        Self { reader, index: Index::default(), files, floor: None, has_partial_rows: false, orphans: BTreeMap::new() }
    }

    /// Folds new rows of bronze, and refolds the keys in `unsettled`. `past` includes the new rows.
    pub async fn apply(
        &mut self,
        silver: &Table,
        past: &Past<'_>,
        batches: Vec<RecordBatch>,
        mut unsettled: KeySet,
    ) -> Result<()> {
        let set = self.reader.read_all(batches)?;
        self.has_partial_rows |= set.changes.iter().any(|change| change.is_partial);
        self.truncate(&set, past).await?;
        if !self.orphans.is_empty() {
            let waiting: KeySet = self.orphans.values().flatten().copied().collect();
            for change in &set.changes {
                unsettled.extend(waiting.get(&change.key));
                unsettled.extend(self.orphans.get(&change.stamp.position).into_iter().flatten());
            }
        }

        let mut fold =
            Fold::new(&set, Reach::Latest { has_partial_rows: self.has_partial_rows }, self.floor, unsettled);
        let rewinding = fold.run(&mut self.index, 0..set.changes.len() as u32, None);
        if !rewinding.is_empty() {
            let positions = rewinding.iter().map(|at| set.changes[*at as usize].stamp.position).collect();
            let copies = first_copies(&set, rewinding.clone(), &past.at_positions(&mut self.reader, &positions).await?);
            fold.run(&mut self.index, rewinding, Some(&copies));
        }
        // A key that is set aside takes its delete with it, which can orphan the next key in turn.
        while let orphans @ [_, ..] = &fold.orphans()[..] {
            fold.unsettled.extend(orphans.iter().map(|(key, _)| *key));
        }
        fold.displaced.iter().for_each(|address| self.files.delete(*address));

        let (schema, mut settled) = (silver_columns(past.bronze.schema()), Settled::default());
        self.settle(&fold, fold.heads().map(|(at, _)| at).collect(), &schema, silver, &mut settled).await?;
        if !fold.unsettled.is_empty() {
            self.refold(&fold.unsettled, past, &schema, silver, &mut settled).await?;
        }
        drop(set);

        if !settled.live.is_empty() {
            let add = write_file(silver.lake(), silver.name(), &Partition::default(), &schema, settled.rows).await?;
            let slot = self.files.insert(File::new(add, settled.live.len() as u32))?;
            for ((key, stamp), row) in settled.live.into_iter().zip(0..) {
                self.index.insert(key, Entry::new(stamp, Place::Stored(Address { slot, row })));
            }
        }
        Ok(())
    }

    /// Raises the floor, and deletes every key whose latest change lies below it.
    async fn truncate(&mut self, set: &ChangeSet, past: &Past<'_>) -> Result<()> {
        for (at, change) in (0..).zip(&set.changes).filter(|(_, change)| change.op == Op::Truncate) {
            if let Some(floor) = self.floor.filter(|floor| change.stamp.rewinds(floor)) {
                let earlier = past.at_positions(&mut self.reader, &[change.stamp.position].into()).await?;
                if first_copies(set, [at], &earlier)
                    .get(&at)
                    .is_some_and(|first| change.stamp.is_redelivery(&floor, *first))
                {
                    continue;
                }
            }
            if self.floor.is_none_or(|floor| change.stamp.beats(&floor)) {
                self.floor = Some(change.stamp);
                for (_, entry) in self.index.extract_if(|_, entry| !entry.stamp().beats(&change.stamp)) {
                    if let Place::Stored(address) = entry.place() {
                        self.files.delete(address);
                    }
                }
            }
        }
        Ok(())
    }

    async fn settle(
        &mut self,
        fold: &Fold<'_>,
        heads: Vec<u32>,
        schema: &SchemaRef,
        silver: &Table,
        settled: &mut Settled,
    ) -> Result<()> {
        let change = |at: &u32| &fold.set.changes[*at as usize];
        let (mut live, deleted): (Vec<u32>, Vec<u32>) = heads.into_iter().partition(|at| change(at).op.writes_row());
        self.index
            .extend(deleted.iter().map(change).map(|change| (change.key, Entry::new(change.stamp, Place::Nowhere))));
        settled.rows.extend(assemble(fold, &mut live, schema, silver, &self.files).await?);
        settled.live.extend(live.iter().map(change).map(|change| (change.key, change.stamp)));
        Ok(())
    }

    /// Folds these keys from their first change, along with the old keys that they inherit values from.
    async fn refold(
        &mut self,
        keys: &KeySet,
        past: &Past<'_>,
        schema: &SchemaRef,
        silver: &Table,
        settled: &mut Settled,
    ) -> Result<()> {
        tracing::debug!("{}: folding {} keys again from bronze", silver.name(), keys.len());
        for key in keys {
            if let Some(Place::Stored(address)) = self.index.remove(key).map(|entry| entry.place()) {
                self.files.delete(address);
            }
        }
        self.orphans.retain(|_, orphans| {
            orphans.retain(|key| !keys.contains(key));
            !orphans.is_empty()
        });
        let (mut family, mut searched) = (keys.clone(), BTreeSet::new());
        loop {
            let set = past.of_keys(&mut self.reader, &family).await?;
            let all = 0..set.changes.len() as u32;
            let mut fold = Fold::new(&set, Reach::Whole, self.floor, KeySet::default());
            fold.run(&mut Index::default(), all.clone(), Some(&first_copies(&set, all, &set)));
            let orphans: Vec<_> = fold.orphans().into_iter().filter(|(key, _)| keys.contains(key)).collect();
            let positions: BTreeSet<_> =
                orphans.iter().map(|(_, position)| *position).filter(|it| searched.insert(*it)).collect();
            let known = family.len();
            if !positions.is_empty() {
                let found = past.at_positions(&mut self.reader, &positions).await?;
                family.extend(found.changes.iter().filter(|change| change.op == Op::Delete).map(|change| change.key));
            }
            if family.len() == known {
                orphans.into_iter().for_each(|(key, position)| self.orphans.entry(position).or_default().push(key));
                let heads = fold.heads().filter(|(_, change)| keys.contains(&change.key)).map(|(at, _)| at).collect();
                return self.settle(&fold, heads, schema, silver, settled).await;
            }
        }
    }
}
