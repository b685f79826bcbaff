//! The end of a catch-up: the offsets that the topics had when it started.

use sluicebox_kafka::Offsets;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::ingest::Ingest;
use crate::topics::Topics;

/// How far a catch-up has come, in offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

pub struct Goal {
    pub firsts: Offsets,
    pub ends: Offsets,
    pub progress: watch::Sender<Progress>,
    pub progressed_at: Instant,
}

impl Goal {
    /// The offsets that no worker has journalled yet, and those still to be replayed. Also reports the progress.
    pub fn offsets_left(&mut self, topics: &Topics, sources: &[Ingest]) -> u64 {
        let mut left = 0;
        for (partition, end) in &self.ends {
            let source = topics.source_of(&partition.topic).map(|index| &sources[index]);
            if let Some(source) = source.filter(|source| !source.stopped.contains_key(&partition.topic)) {
                let read =
                    source.undecided.get(partition).map(|(read, _)| *read).or(source.state().position(partition));
                left += (end - read.or(self.firsts.get(partition).copied()).unwrap_or(0)).max(0) as u64;
                left += source.state().replay(partition).map_or(0, |replay| replay.end - replay.next) as u64;
            }
        }
        let total = self.progress.borrow().total.max(left);
        let progress = Progress { done: total - left, total };
        if self.progress.send_if_modified(|known| std::mem::replace(known, progress) != progress) {
            self.progressed_at = Instant::now();
        }
        left
    }
}
