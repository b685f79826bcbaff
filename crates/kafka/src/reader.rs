//! The consumer group member, as the pipeline sees it.
//!
//! Nothing here is needed for safety. A chunk says which offsets it covers, and the journal takes
//! it only if it starts where the last one ended.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use sluicebox_change::TopicPartition;
use tokio::sync::watch;

use crate::reading::Reading;
use crate::{Batch, KafkaError, Offsets, client_config, service_name};

/// Stands in the metadata of our group commits, so that a reset made with Kafka's tools can be told apart.
const COMMIT_MARK: &str = "sluicebox";

/// A batch closes at whichever of these it reaches first.
pub struct Limits {
    pub interval: Duration,
    pub records: usize,
    pub bytes: usize,
    /// End offsets that close a batch once all assigned partitions have reached theirs.
    pub goal: Option<Offsets>,
}

pub(crate) enum Command {
    Subscribe(Vec<String>),
    /// `None` stands for the partition's first record.
    Seek(TopicPartition, Option<i64>),
    Pause(Arc<str>),
    /// Hand over what has been read, and read no more.
    Drain,
}

pub struct Reader {
    consumer: Arc<BaseConsumer>,
    starts: Arc<Mutex<Offsets>>,
    commands: mpsc::Sender<Command>,
    batches: tokio::sync::mpsc::Receiver<Result<Batch, KafkaError>>,
    assigned: watch::Receiver<BTreeSet<TopicPartition>>,
    committed: Offsets,
}

impl Reader {
    pub fn start(kafka: &sluicebox_config::Kafka, group: &str, limits: Limits) -> Result<Self, KafkaError> {
        // Fetches are compressed, and each queued record carries about as much again in bookkeeping.
        let (queued_kib, fetch_bytes) =
            ((limits.bytes >> 13).to_string(), (limits.bytes / 16).max(1 << 20).to_string());
        let defaults = [
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.wait.max.ms", "100"),
            ("queued.max.messages.kbytes", &queued_kib),
            ("fetch.max.bytes", &fetch_bytes),
            ("receive.message.max.bytes", "2147483647"),
            ("check.crcs", "true"),
        ];
        let mut config = client_config(kafka, &defaults);
        for (name, value) in [
            ("group.id", group),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("partition.assignment.strategy", "cooperative-sticky"),
        ] {
            config.set(name, value);
        }
        let consumer: Arc<BaseConsumer> = Arc::new(config.create()?);
        let starts = Arc::default();
        let (commands, inbox) = mpsc::channel();
        let (outbox, batches) = tokio::sync::mpsc::channel(1);
        let (announce, assigned) = watch::channel(BTreeSet::new());
        let reading = Reading::new(consumer.clone(), service_name(kafka), limits, Arc::clone(&starts), announce);
        let thread =
            std::thread::Builder::new().name("kafka-reader".into()).spawn(move || reading.run(&inbox, &outbox));
        thread.map_err(|error| KafkaError::Client(error.to_string()))?;
        Ok(Self { consumer, starts, commands, batches, assigned, committed: Offsets::new() })
    }

    /// Returns `None` once a drained reader has handed over its last batch.
    pub async fn next(&mut self) -> Option<Result<Batch, KafkaError>> {
        self.batches.recv().await
    }

    pub fn assigned(&self) -> watch::Receiver<BTreeSet<TopicPartition>> {
        self.assigned.clone()
    }

    pub fn subscribe(&self, topics: Vec<String>) {
        self.send(Command::Subscribe(topics));
    }

    pub fn seek(&self, partition: TopicPartition, offset: Option<i64>) {
        self.send(Command::Seek(partition, offset));
    }

    pub fn pause(&self, topic: Arc<str>) {
        self.send(Command::Pause(topic));
    }

    pub fn drain(&self) {
        self.send(Command::Drain);
    }

    /// A thread that has ended has left its error among the batches.
    fn send(&self, command: Command) {
        self.commands.send(command).ok();
    }

    /// Takes the journal's positions: newly assigned partitions start there, and the group learns them, for its lag.
    pub fn follow(&mut self, positions: Offsets) {
        *self.starts.lock() = positions;
        self.commit(CommitMode::Async);
    }

    fn commit(&mut self, mode: CommitMode) {
        let assigned = self.assigned.borrow().clone();
        self.committed.retain(|partition, _| assigned.contains(partition) && matches!(mode, CommitMode::Async));
        let mut list = rdkafka::TopicPartitionList::new();
        for (partition, offset) in self.starts.lock().iter().filter(|(partition, _)| assigned.contains(partition)) {
            if self.committed.insert(partition.clone(), *offset) != Some(*offset) {
                let mut element = list.add_partition(&partition.topic, partition.partition);
                element.set_metadata(COMMIT_MARK);
                element.set_offset(Offset::Offset(*offset)).ok();
            }
        }
        if list.count() > 0
            && let Err(error) = self.consumer.commit(&list, mode)
        {
            tracing::debug!("the group did not take our offsets, which only affects its lag: {error}");
        }
    }

    /// Commits once more and leaves the group, so that its partitions move on at once.
    pub async fn close(mut self) {
        self.drain();
        while self.batches.recv().await.is_some() {}
        let closing = tokio::task::spawn_blocking(move || self.commit(CommitMode::Sync));
        // With the brokers down there is nobody to tell.
        tokio::time::timeout(Duration::from_secs(5), closing).await.ok();
    }
}
