//! Carries the files of committed entries to their tables. Any worker may do it, any number of times.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::{FileChange, Journal};
use crate::delta::{Add, Draft, Layout, Outcome, Table, removal};
use crate::{LakeError, Layer, Result, TableName, rejects};

const TABLES_AT_ONCE: usize = 16;

impl Journal {
    /// The `txn` id under which tables keep their place in this journal.
    pub fn upstream_id(&self) -> String {
        format!("sluicebox:{}", self.table.name())
    }

    /// Brings every table up to the journal.
    pub async fn publish(&mut self) -> Result<()> {
        let (upstream, state) = (self.upstream_id(), self.state.clone());
        let is_behind = |name: &&TableName| {
            self.targets.get(name).is_none_or(|table| table.position(&upstream) < state.touched_at.get(name).copied())
        };
        let behind: Vec<_> = state.touched_at.keys().filter(is_behind).collect();
        let behind: Vec<_> = behind.into_iter().map(|name| (name.clone(), self.targets.remove(name))).collect();
        let work: Vec<_> = behind.into_iter().map(|(name, table)| self.publish_to(name, table)).collect();
        let published: Vec<_> = stream::iter(work).buffer_unordered(TABLES_AT_ONCE).try_collect().await?;
        self.targets.extend(published.into_iter().map(|table| (table.name().clone(), table)));
        Ok(())
    }

    /// A table as of the last `publish`.
    pub fn published(&self, name: &TableName) -> Option<&Table> {
        self.targets.get(name)
    }

    async fn publish_to(&self, name: TableName, table: Option<Table>) -> Result<Table> {
        let upstream = self.upstream_id();
        let mut table = match table {
            Some(table) => table,
            None => Table::open_for(self.table.lake(), &name, std::slice::from_ref(&upstream)).await?,
        };
        if table.position(&upstream) > self.state.version && table.position(&upstream) > self.latest_version().await? {
            let cause = format!("it lacks entries that {name} already has");
            return Err(LakeError::Damaged { table: self.table.name().to_string(), cause });
        }
        while let Some((version, change)) = self.unpublished(&table).await? {
            if let Some(gone) = change.remove.iter().find(|file| table.file(&file.path).is_none()) {
                let (path, known) = (gone.path.clone(), table.version());
                table.catch_up().await?;
                if table.version() == known {
                    let cause =
                        format!("{path} was compacted while a journal entry still needed it. Restore the table");
                    return Err(LakeError::Foreign { table: name.to_string(), cause });
                }
                continue;
            }
            let now_us = table.lake().now_us();
            let draft = Draft {
                operation: "STREAMING UPDATE",
                layout: Some(self.layout_of(&table)?),
                removes: change.remove.iter().map(|file| removal(file, now_us, true)).collect(),
                adds: change.add,
                txn: Some((upstream.clone(), version)),
                ..Draft::default()
            };
            if table.commit(draft).await? == Outcome::Overtaken {
                table.catch_up().await?;
            }
        }
        Ok(table)
    }

    async fn latest_version(&self) -> Result<Option<u64>> {
        Ok(Table::open(self.table.lake(), self.table.name()).await?.version())
    }

    /// The sum of the entries that a table does not have yet, and the version of the last one.
    pub(crate) async fn unpublished(&self, table: &Table) -> Result<Option<(u64, FileChange)>> {
        let (reached, last) = (table.position(&self.upstream_id()), self.state.touched_at.get(table.name()).copied());
        let (mut next, mut changes) = (last, Vec::new());
        while let Some(version) = next.filter(|_| next > reached) {
            let change = self.entry_at(version).await?.tables.get(table.name()).cloned().unwrap_or_default();
            next = change.previous;
            changes.push(change);
        }
        let Some(last) = last.filter(|_| !changes.is_empty()) else { return Ok(None) };
        let (mut added, mut removed) = (BTreeMap::<String, Add>::new(), Vec::new());
        for change in changes.into_iter().rev() {
            removed.extend(change.remove.into_iter().filter(|file| added.remove(&file.path).is_none()));
            added.extend(change.add.into_iter().map(|file| (file.path.clone(), file)));
        }
        Ok(Some((last, FileChange { add: added.into_values().collect(), remove: removed, previous: reached })))
    }

    fn layout_of(&self, table: &Table) -> Result<Layout> {
        if table.name().layer != Layer::Bronze {
            return Ok(rejects::layout());
        }
        let mut definitions = self.state.definitions().map(|(_, definition)| definition);
        let definition = definitions.find(|definition| *definition.name == *table.name().name);
        definition.ok_or_else(|| LakeError::Missing(format!("the definition of {}", table.name())))?.layout()
    }
}
