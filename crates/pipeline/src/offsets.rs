//! Compares the journal's positions with what Kafka and the consumer group say.

use std::collections::BTreeSet;
use std::fmt;

use sluicebox_change::TopicPartition;
use sluicebox_kafka::{Cluster, Moment};
use sluicebox_lake::journal::Journal;

use crate::Result;

/// Records that were never read and cannot be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    Recreated {
        id: String,
    },
    /// The partition has lost its end, so offsets that were read will be used again.
    Shortened {
        read: i64,
        end: i64,
    },
    Expired {
        from: i64,
        to: i64,
    },
    ResetForward {
        from: i64,
        to: i64,
    },
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Recreated { .. } => write!(formatter, "the topic was deleted and created again"),
            Self::Shortened { read, end } => {
                write!(formatter, "it was read up to offset {read}, and now ends at {end}")
            }
            Self::Expired { from, to } => write!(formatter, "offsets {from} to {} expired unread", to - 1),
            Self::ResetForward { from, to } => {
                write!(formatter, "the group was reset past offsets {from} to {}", to - 1)
            }
        }
    }
}

impl Gap {
    pub fn describe(&self, partition: &TopicPartition) -> String {
        match self {
            Self::Recreated { .. } => self.to_string(),
            _ => format!("in partition {}, {self}", partition.partition),
        }
    }

    /// The reason for stopping the topic.
    pub fn with_remedy(&self, partition: &TopicPartition) -> String {
        format!(
            "{}, so changes may be missing. Plan a new snapshot, then run `sluicebox gap accept --topic {} --reason TEXT`",
            self.describe(partition),
            partition.topic
        )
    }
}

/// What one partition looks like now.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub partition: TopicPartition,
    pub position: Option<i64>,
    pub first: i64,
    pub end: i64,
    /// A group offset that we did not commit.
    pub reset: Option<i64>,
    /// The topic's id, if it is not the one that the journal knows.
    pub new_id: Option<String>,
}

impl Sighting {
    pub fn gap(&self) -> Option<Gap> {
        if let Some(id) = &self.new_id {
            return Some(Gap::Recreated { id: id.clone() });
        }
        let from = self.position?;
        match self.reset.map(|reset| reset.min(self.end)) {
            _ if from > self.end => Some(Gap::Shortened { read: from, end: self.end }),
            Some(to) if to > from.max(self.first) => Some(Gap::ResetForward { from, to }),
            _ => (from < self.first).then_some(Gap::Expired { from, to: self.first }),
        }
    }

    /// Where a backward reset asks to read again from.
    pub fn replay_from(&self) -> Option<i64> {
        self.reset.map(|reset| reset.max(self.first)).filter(|from| Some(*from) < self.position)
    }
}

pub async fn survey(cluster: &Cluster, journal: &mut Journal, partitions: &[TopicPartition]) -> Result<Vec<Sighting>> {
    let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic.to_string()).collect();
    // Workers may move the journal meanwhile, so each bound is taken on the side of it that cannot mislead.
    let (ids, firsts, resets) = tokio::try_join!(
        cluster.topic_ids(topics.into_iter().collect()),
        cluster.offsets(partitions, Moment::Earliest),
        cluster.resets(partitions)
    )?;
    journal.refresh().await?;
    let (ends, state) = (cluster.offsets(partitions, Moment::Latest).await?, journal.state());
    let sight = |partition: &TopicPartition| {
        let known_id = state.topics.get(&partition.topic).and_then(|topic| topic.facts.id.as_ref());
        Some(Sighting {
            partition: partition.clone(),
            position: state.position(partition),
            first: *firsts.get(partition)?,
            end: *ends.get(partition)?,
            reset: resets.get(partition).copied(),
            new_id: ids.get(&*partition.topic).filter(|id| known_id.is_some_and(|known| known != *id)).cloned(),
        })
    };
    Ok(partitions.iter().filter_map(sight).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_judged_against_the_partition_and_the_group() {
        let sight = |position, reset| Sighting {
            partition: TopicPartition { topic: "t".into(), partition: 0 },
            position,
            first: 10,
            end: 20,
            reset,
            new_id: None,
        };
        for (position, reset, gap, replay) in [
            (None, Some(15), None, None),
            (Some(10), None, None, None),
            (Some(20), Some(99), None, None),
            (Some(15), Some(0), None, Some(10)),
            (Some(9), Some(10), Some(Gap::Expired { from: 9, to: 10 }), None),
            (Some(9), Some(12), Some(Gap::ResetForward { from: 9, to: 12 }), None),
            (Some(21), None, Some(Gap::Shortened { read: 21, end: 20 }), None),
        ] {
            assert_eq!((sight(position, reset).gap(), sight(position, reset).replay_from()), (gap, replay));
        }
    }
}
