//! Rows of bronze or silver as the fold sees them: a key, an operation and a stamp each.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{Fields, Int32Type, Int64Type, Schema, SchemaRef, TimestampMicrosecondType};
use arrow::error::ArrowError;
use sluicebox_change::{Op, Position, RowDigest, Stamp, TopicPartition, audit};

use super::index::{Key, MOST_LANES};
use crate::audit::Lane;
use crate::delta::Table;
use crate::journal::KEY_PROPERTY;
use crate::{LakeError, Result};

/// What a stamp is read from.
const STAMP: [&str; 6] =
    [audit::SEQ, audit::TOPIC, audit::TOPIC_LIFE, audit::PARTITION, audit::EMITTED_AT, audit::SOURCE_POSITION];

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub key: Key,
    pub stamp: Stamp,
    pub op: Op,
    /// Whether it leaves out columns as unchanged.
    pub is_partial: bool,
    pub batch: u32,
    pub row: u32,
}

/// Changes in the order of their arrival, and the rows that they come from.
#[derive(Default)]
pub struct ChangeSet {
    pub batches: Vec<RecordBatch>,
    pub changes: Vec<Change>,
}

impl ChangeSet {
    pub fn iter(&self) -> impl Iterator<Item = (&Self, &Change)> {
        self.changes.iter().map(move |change| (self, change))
    }

    pub fn text(&self, change: &Change, name: &str) -> Option<&str> {
        let texts = self.batches[change.batch as usize].column_by_name(name)?.as_string::<i32>();
        texts.is_valid(change.row as usize).then(|| texts.value(change.row as usize))
    }
}

fn select(schema: &Schema, keep: impl Fn(&str) -> bool) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().filter(|field| keep(field.name())).cloned().collect::<Fields>()))
}

/// The columns of bronze that make up silver.
pub fn silver_columns(bronze: &Schema) -> SchemaRef {
    select(bronze, |name| !audit::is_audit(name) || audit::SILVER.contains(&name))
}

/// The columns of bronze that a follower reads.
pub fn followed_columns(bronze: &Schema) -> SchemaRef {
    select(bronze, |name| {
        !audit::is_audit(name) || audit::SILVER.contains(&name) || [audit::OP, audit::RECORD_HASH].contains(&name)
    })
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    Ok(batch.column_by_name(name).ok_or_else(|| ArrowError::SchemaError(format!("the column {name} is missing")))?)
}

/// Reads the keys and stamps of one table's rows.
pub struct Reader {
    key: Vec<String>,
    seed: u64,
    lanes: Vec<Lane>,
    lane_numbers: HashMap<Lane, u32>,
}

impl Reader {
    pub fn new(bronze: &Table) -> Self {
        Self {
            key: bronze.property(KEY_PROPERTY).unwrap_or_default().split(',').map(str::to_owned).collect(),
            // Not known outside the lake, so that nobody can choose keys that collide.
            seed: xxhash_rust::xxh3::xxh3_64(bronze.id().as_bytes()),
            lanes: Vec::new(),
            lane_numbers: HashMap::new(),
        }
    }

    pub fn key(&self) -> &[String] {
        &self.key
    }

    /// The key columns of a table, and the named others.
    pub fn key_columns_and(&self, table: &Schema, others: &[&str]) -> SchemaRef {
        select(table, |name| self.key.iter().any(|key| key == name) || others.contains(&name))
    }

    /// The columns that `read` needs, and the named others.
    pub fn stamp_columns_and(&self, table: &Schema, others: &[&str]) -> SchemaRef {
        self.key_columns_and(table, &[&STAMP[..], others].concat())
    }

    pub fn lane(&self, number: u32) -> &Lane {
        &self.lanes[number as usize]
    }

    pub fn lane_number(&mut self, lane: Lane) -> Result<u32> {
        if let Some(number) = self.lane_numbers.get(&lane) {
            return Ok(*number);
        }
        if self.lanes.len() == MOST_LANES {
            return Err(LakeError::Limit(format!("a table can be fed by at most {MOST_LANES} partitions")));
        }
        self.lanes.push(lane.clone());
        Ok(*self.lane_numbers.entry(lane).or_insert(self.lanes.len() as u32 - 1))
    }

    pub fn keys<'a>(&'a self, batch: &'a RecordBatch) -> Result<impl Iterator<Item = Key> + 'a> {
        let columns = self.key.iter().map(|name| Ok((name.as_str(), column(batch, name)?.as_ref())));
        let mut digest = RowDigest::new(columns.collect::<Result<Vec<_>>>()?);
        Ok((0..batch.num_rows()).map(move |row| digest.of(row, self.seed).into()))
    }

    /// Appends a change for each row. Silver's rows, which have no `_op`, count as read.
    pub fn read(&mut self, batch: &RecordBatch, batch_number: u32, changes: &mut Vec<Change>) -> Result<()> {
        let [seq, topic, life, partition, emitted, position] = STAMP.map(|name| column(batch, name));
        let (topic, life, partition) = (topic?, life?, partition?);
        let mut lanes = Vec::with_capacity(batch.num_rows());
        for rows in arrow::compute::partition(&[topic.clone(), life.clone(), partition.clone()])?.ranges() {
            let int = |column: &ArrayRef| column.as_primitive::<Int32Type>().value(rows.start);
            let topic = topic.as_string::<i32>().value(rows.start).into();
            lanes.resize(rows.end, self.lane_number((TopicPartition { topic, partition: int(partition) }, int(life)))?);
        }
        let (seq, position) = (seq?.as_primitive::<Int64Type>(), position?.as_string::<i32>());
        let emitted = emitted?.as_primitive::<TimestampMicrosecondType>();
        let ops: Option<&StringArray> = batch.column_by_name(audit::OP).map(AsArray::as_string);
        let unavailable = batch.column_by_name(audit::UNAVAILABLE).filter(|column| column.null_count() < column.len());
        for (row, key) in self.keys(batch)?.enumerate() {
            let op = ops.map_or(Some(Op::Read), |ops| Op::from_code(ops.value(row).as_bytes()));
            let position = Position::in_column(position, row);
            changes.push(Change {
                key,
                stamp: Stamp { seq: seq.value(row), emitted_us: emitted.value(row), position, lane: lanes[row] },
                op: op.ok_or_else(|| ArrowError::ParseError("bronze has an `_op` that is not known".into()))?,
                is_partial: unavailable.is_some_and(|column| column.is_valid(row)),
                batch: batch_number,
                row: row as u32,
            });
        }
        Ok(())
    }

    pub fn read_all(&mut self, batches: Vec<RecordBatch>) -> Result<ChangeSet> {
        let mut changes = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for (batch, number) in batches.iter().zip(0..) {
            self.read(batch, number, &mut changes)?;
        }
        if !changes.is_sorted_by_key(|change| change.stamp.seq) {
            changes.sort_by_key(|change| change.stamp.seq);
        }
        Ok(ChangeSet { batches, changes })
    }
}
