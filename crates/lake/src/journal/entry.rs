//! What one journal commit says. These types are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use serde::{Deserialize, Serialize};
use sluicebox_change::TopicPartition;
use sluicebox_change::audit::UTC;
use sluicebox_config::Mask;

use crate::delta::{Add, DeltaType};
use crate::{Result, TableName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Records read from Kafka.
    #[default]
    Batch,
    /// Pins where a source that does not start at the earliest offsets begins.
    Start,
    /// Held records move on to bronze.
    Drain,
}

/// The offsets of one partition that an entry accounts for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Range {
    #[serde(flatten)]
    pub partition: TopicPartition,
    pub life: i32,
    pub from: i64,
    /// The next offset to read.
    pub to: i64,
    /// Records that went to bronze.
    pub rows: u64,
    /// Records that went to rejects, the held ones included.
    pub rejects: u64,
    pub non_rows: u64,
    /// The sum of [`offset_digest`] over the records in bronze and rejects.
    pub digest: i64,
}

impl Range {
    /// Offsets that hold no record.
    pub fn empty(partition: TopicPartition, life: i32, offsets: std::ops::Range<i64>) -> Self {
        Self { partition, life, from: offsets.start, to: offsets.end, rows: 0, rejects: 0, non_rows: 0, digest: 0 }
    }
}

/// Sums of these tell two sets of offsets apart even where their counts agree.
pub fn offset_digest(offset: i64) -> i64 {
    xxhash_rust::xxh3::xxh3_64(&offset.to_le_bytes()) as i64
}

/// What is known of a topic. In an entry, what is new about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicFacts {
    /// Kafka's id for the topic.
    pub id: Option<String>,
    /// The encoding and registry under which a record of it was last read.
    pub read_as: Option<String>,
    /// The source tables that it has carried.
    pub origins: BTreeSet<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Unknown while an untyped column has held only NULL.
    pub source_type: Option<DeltaType>,
    /// After the mask.
    pub stored_type: Option<DeltaType>,
    pub mask: Mask,
}

/// A source table as the lake holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    /// The connector and database that it comes from.
    pub system: Option<String>,
    pub key: Vec<String>,
    pub columns: Vec<Column>,
}

/// A source table, known by the source's own name for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub definition: Option<Definition>,
    /// Why its records wait in rejects.
    pub hold: Option<String>,
}

/// What one table gains and loses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileChange {
    pub add: Vec<Add>,
    pub remove: Vec<Add>,
    /// The last entry before this one that touched the table.
    pub previous: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub at_us: i64,
    pub run_id: String,
    pub config_hash: String,
    /// Above every `_seq` in the entry's files.
    pub next_seq: i64,
    pub ranges: Vec<Range>,
    pub topics: BTreeMap<Arc<str>, TopicFacts>,
    /// Each source table whose definition, hold or held records the entry changes.
    pub origins: BTreeMap<Arc<str>, Origin>,
    pub tables: BTreeMap<TableName, FileChange>,
}

impl Entry {
    /// The entry as rows of the journal table: one for each range, or one without a range.
    pub(super) fn to_rows(&self) -> Result<RecordBatch> {
        let ranges: Vec<_> = if self.ranges.is_empty() { vec![None] } else { self.ranges.iter().map(Some).collect() };
        let text = |text: &str| Arc::new(StringArray::new_repeated(text, ranges.len())) as ArrayRef;
        let long =
            |of: fn(&Range) -> i64| Arc::new(Int64Array::from_iter(ranges.iter().map(|it| it.map(of)))) as ArrayRef;
        let int =
            |of: fn(&Range) -> i32| Arc::new(Int32Array::from_iter(ranges.iter().map(|it| it.map(of)))) as ArrayRef;
        let topics = StringArray::from_iter(ranges.iter().map(|range| range.map(|range| &*range.partition.topic)));
        let columns = [
            (
                "written_at",
                Arc::new(TimestampMicrosecondArray::from_value(self.at_us, ranges.len()).with_timezone(UTC)) as _,
            ),
            ("kind", text(serde_json::to_value(self.kind)?.as_str().unwrap_or_default())),
            ("run_id", text(&self.run_id)),
            ("config_hash", text(&self.config_hash)),
            ("topic", Arc::new(topics)),
            ("topic_life", int(|range| range.life)),
            ("partition", int(|range| range.partition.partition)),
            ("from_offset", long(|range| range.from)),
            ("to_offset", long(|range| range.to)),
            ("bronze_rows", long(|range| range.rows as i64)),
            ("rejects", long(|range| range.rejects as i64)),
            ("non_rows", long(|range| range.non_rows as i64)),
            ("offsets_digest", long(|range| range.digest)),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
    }
}
