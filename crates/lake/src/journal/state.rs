//! All that a journal's entries add up to, and whether a new entry may follow them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sluicebox_change::TopicPartition;

use super::{Definition, Entry, Origin, TopicFacts};
use crate::TableName;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Topic {
    pub facts: TopicFacts,
    /// How often the topic has been re-created.
    pub life: i32,
    /// The next offset to read, by partition.
    pub offsets: BTreeMap<i32, i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// The version of the latest entry.
    pub version: Option<u64>,
    pub next_seq: i64,
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub origins: BTreeMap<Arc<str>, Origin>,
    /// The latest entry that changed each origin.
    changed_at: BTreeMap<Arc<str>, u64>,
    /// The latest entry that has files for each table.
    pub touched_at: BTreeMap<TableName, u64>,
}

impl State {
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.topics.get(&partition.topic)?.offsets.get(&partition.partition).copied()
    }

    pub fn positions(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        self.topics.iter().flat_map(|(topic, known)| {
            known
                .offsets
                .iter()
                .map(|(partition, offset)| (TopicPartition { topic: topic.clone(), partition: *partition }, *offset))
        })
    }

    pub fn life(&self, topic: &str) -> i32 {
        self.topics.get(topic).map_or(0, |topic| topic.life)
    }

    pub fn definitions(&self) -> impl Iterator<Item = (&Arc<str>, &Definition)> {
        self.origins.iter().filter_map(|(origin, known)| Some((origin, known.definition.as_ref()?)))
    }

    pub fn holds(&self) -> impl Iterator<Item = (&Arc<str>, &str)> {
        self.origins.iter().filter_map(|(origin, known)| Some((origin, known.hold.as_deref()?)))
    }

    /// Whether an entry that was made under an earlier state still holds. `relied_on` are the
    /// origins whose records it has.
    pub(super) fn admits(&self, entry: &Entry, made_under: &Self, relied_on: &[Arc<str>]) -> bool {
        let continues = entry.ranges.iter().all(|range| {
            self.life(&range.partition.topic) == range.life
                && self.position(&range.partition).is_none_or(|position| position == range.from)
        });
        let mut origins = relied_on.iter().chain(entry.origins.keys());
        let takes_a_name = entry.origins.iter().filter_map(|(origin, it)| Some((origin, it.definition.as_ref()?))).any(
            |(origin, own)| {
                self.definitions().any(|(other, definition)| other != origin && definition.name == own.name)
            },
        );
        let starts_late = entry.kind == super::Kind::Start && self.version.is_some();
        continues
            && !takes_a_name
            && !starts_late
            && origins.all(|it| self.changed_at.get(it) == made_under.changed_at.get(it))
    }

    pub(super) fn apply(&mut self, version: u64, entry: &Entry) {
        self.version = Some(version);
        self.next_seq = self.next_seq.max(entry.next_seq);
        for range in &entry.ranges {
            self.topics
                .entry(range.partition.topic.clone())
                .or_default()
                .offsets
                .insert(range.partition.partition, range.to);
        }
        for (topic, news) in &entry.topics {
            let facts = &mut self.topics.entry(topic.clone()).or_default().facts;
            facts.id = facts.id.take().or(news.id.clone());
            facts.read_as = news.read_as.clone().or(facts.read_as.take());
            facts.origins.extend(news.origins.iter().cloned());
        }
        self.origins.extend(entry.origins.clone());
        self.changed_at.extend(entry.origins.keys().map(|origin| (origin.clone(), version)));
        self.touched_at.extend(entry.tables.keys().map(|table| (table.clone(), version)));
    }
}
