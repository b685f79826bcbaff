//! The loop of one worker: batches in, followers woken, the group told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sluicebox_change::TopicPartition;
use sluicebox_config::{Config, StartFrom};
use sluicebox_kafka::{Batch, Cluster, Limits, Moment, Offsets, Reader};
use sluicebox_lake::journal::Journal;
use sluicebox_lake::{Lake, Layer, rejects};
use sluicebox_outage::{GaveUp, Patience};
use sluicebox_privacy::MasterKey;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::dead_letter::DeadLetters;
use crate::followers::Followers;
use crate::ingest::{Context, Ingest};
use crate::keys::open_keyring;
use crate::topics::{Topics, gap};
use crate::{Result, Summary, validate_offline};

/// How often Kafka is asked for new topics.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);

/// A catch-up looks this often whether other workers have finished it.
const CATCH_UP_TICK: Duration = Duration::from_millis(250);

pub struct RunOptions {
    pub until_caught_up: bool,
    pub patience: Patience,
    /// Once cancelled, the worker commits what it has read, and ends.
    pub shutdown: CancellationToken,
    pub progress: watch::Sender<Progress>,
}

/// How far a catch-up has come, in offsets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub done: u64,
    pub total: u64,
}

/// Several batches are in flight at once, each as raw records and as columns.
pub fn batch_bytes(config: &Config) -> usize {
    (config.memory.0 / 16).min(256 << 20)
}

pub async fn run(config: Config, options: RunOptions) -> Result<Summary> {
    let shutdown = options.shutdown.clone();
    let Some(worker) = shutdown.run_until_cancelled(Worker::start(config, options)).await else {
        return Ok(Summary::default());
    };
    worker?.work().await
}

struct Worker {
    context: Arc<Context>,
    options: RunOptions,
    cluster: Cluster,
    reader: Reader,
    sources: Vec<Ingest>,
    topics: Topics,
    followers: Followers,
    assigned: BTreeSet<TopicPartition>,
    paused: BTreeSet<Arc<str>>,
    /// In a catch-up, each partition's first and end offsets at the start.
    goal: Option<BTreeMap<TopicPartition, (i64, i64)>>,
    discovered_at: Instant,
    progressed_at: Instant,
}

impl Worker {
    async fn start(config: Config, options: RunOptions) -> Result<Self> {
        let (models, patience) = (validate_offline(&config)?, options.patience);
        let (cluster, lake) = (Cluster::new(&config.kafka, patience)?, Lake::open(&config, patience)?);
        let keyring = open_keyring(&lake, &MasterKey::open(&config, patience).await?).await?;
        let context = Context::new(config, lake, keyring, patience);
        let (config, lake) = (&context.config, &context.lake);

        for retired in Journal::sources(lake).await?.iter().filter(|source| !config.sources.contains_key(*source)) {
            context.note_names(retired, Journal::open(lake, retired).await?.state());
        }
        let mut sources = Vec::new();
        for name in config.sources.keys() {
            sources.push(Ingest::open(&context, name).await?);
        }
        let topics = Topics::select(config, cluster.topics().await?)?;
        let mut missing = topics.missing(config);
        if options.until_caught_up && topics.names().is_empty() {
            return Err(missing.swap_remove(0).into());
        }
        missing.iter().for_each(|missing| tracing::warn!("{missing}"));

        let partitions: Vec<_> = topics.partitions().collect();
        let (firsts, ends) = tokio::try_join!(
            cluster.offsets(&partitions, Moment::Earliest),
            cluster.offsets(&partitions, Moment::Latest)
        )?;
        let limits = Limits {
            interval: config.batch.interval.0,
            records: config.batch.max_records,
            bytes: batch_bytes(config),
            goal: options.until_caught_up.then(|| ends.clone()),
        };
        let span = |(partition, end): (&TopicPartition, &i64)| {
            (partition.clone(), (firsts.get(partition).copied().unwrap_or(0), *end))
        };
        let mut worker = Self {
            reader: Reader::start(&config.kafka, &config.name, limits)?,
            followers: Followers::start(&context, models, DeadLetters::new(config, lake, &cluster, patience)),
            goal: options.until_caught_up.then(|| ends.iter().map(span).collect()),
            context,
            options,
            cluster,
            sources,
            topics,
            assigned: BTreeSet::new(),
            paused: BTreeSet::new(),
            discovered_at: Instant::now(),
            progressed_at: Instant::now(),
        };
        worker.pin_starts().await?;
        worker.find_gaps(&partitions).await?;
        worker.spread(false);
        worker.reader.subscribe(worker.topics.names());
        Ok(worker)
    }

    async fn work(mut self) -> Result<Summary> {
        tracing::info!("reading {} topics into {}", self.topics.names().len(), self.context.config.lake.url);
        let interval = self.context.config.batch.interval.0;
        let mut ticks = tokio::time::interval(if self.goal.is_some() { interval.min(CATCH_UP_TICK) } else { interval });
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut assigned, mut has_joined) = (self.reader.assigned(), false);
        loop {
            self.drain_holds().await?;
            self.spread(false);
            if self.options.shutdown.is_cancelled() || (self.is_caught_up()? && has_joined) {
                break;
            }
            tokio::select! {
                biased;
                error = self.followers.failure() => return Err(error),
                () = self.options.shutdown.cancelled() => {}
                Ok(()) = assigned.changed() => {
                    (self.assigned, has_joined) = (assigned.borrow_and_update().clone(), true);
                    self.refresh().await?;
                    self.followers_may_have_moved();
                }
                _ = ticks.tick() => self.tick().await?,
                Some(batch) = self.reader.next() => self.take(batch?).await?,
            }
        }

        let is_complete = !self.options.shutdown.is_cancelled();
        if !is_complete {
            tracing::info!("stopping: committing what has been read");
            self.reader.drain();
            while let Some(batch) = self.reader.next().await {
                self.take(batch?).await?;
            }
        }
        self.spread(is_complete);
        if is_complete {
            self.followers.refresh_gold();
        }
        let (failing_models, ()) = tokio::join!(self.followers.finish(), self.reader.close());
        let mut summary = Summary::gather(&self.context, &self.sources, failing_models?).await?;
        if !is_complete && self.goal.is_some() {
            summary.troubles.push("it was told to stop before it had caught up. Run it again".into());
        }
        self.context.lake.settle().await;
        Ok(summary)
    }

    /// A source that starts at `latest` or a time must start at the same place after a crash.
    async fn pin_starts(&mut self) -> Result<()> {
        for (index, source) in
            self.sources.iter_mut().enumerate().filter(|(_, source)| source.state().version.is_none())
        {
            let moment = match source.settings().start_from {
                StartFrom::Earliest => continue,
                StartFrom::Latest => Moment::Latest,
                StartFrom::Time(time) => Moment::Time(time.timestamp_millis()),
            };
            let own: Vec<_> =
                self.topics.partitions().filter(|it| self.topics.source_of(&it.topic) == Some(index)).collect();
            source.start_at(self.cluster.offsets(&own, moment).await?).await?;
        }
        Ok(())
    }

    /// Stops the topics in which the journal's position no longer exists.
    async fn find_gaps(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic.to_string()).collect();
        let ids = self.cluster.topic_ids(topics.into_iter().collect()).await?;
        // Another worker may move the journal meanwhile, so each bound meets a position that cannot have passed it.
        let firsts = self.cluster.offsets(partitions, Moment::Earliest).await?;
        self.refresh().await?;
        let ends = self.cluster.offsets(partitions, Moment::Latest).await?;
        for partition in partitions {
            let Some(source) = self.topics.source_of(&partition.topic).map(|index| &mut self.sources[index]) else {
                continue;
            };
            source.check_identity(&partition.topic, &ids);
            let (number, position) = (partition.partition, source.state().position(partition));
            let cause = match (position, firsts.get(partition), ends.get(partition)) {
                (Some(at), Some(first), _) if at < *first => {
                    format!("offsets {at} to {} of partition {number} expired unread", first - 1)
                }
                (Some(at), _, Some(end)) if at > *end => {
                    format!("partition {number} ends at offset {end}, and {at} had been read")
                }
                _ => continue,
            };
            source.stop(&partition.topic, gap(&cause, &partition.topic));
        }
        Ok(())
    }

    async fn take(&mut self, batch: Batch) -> Result<()> {
        let topics: BTreeSet<_> = batch.chunks.iter().map(|chunk| chunk.partition.topic.to_string()).collect();
        let ids = self.cluster.topic_ids(topics.into_iter().collect()).await?;
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        for chunk in batch.chunks {
            by_source.entry(self.topics.source_of(&chunk.partition.topic)).or_default().push(chunk);
        }
        let mut read_again: BTreeSet<_> = batch.missing.into_iter().map(|(partition, _)| partition).collect();
        let missing = Vec::from_iter(read_again.iter().cloned());
        for (source, chunks) in by_source {
            if let Some(source) = source {
                read_again.extend(self.sources[source].take(chunks, &ids).await?);
            }
        }
        if !missing.is_empty() {
            self.find_gaps(&missing).await?;
        }
        for partition in read_again {
            if let Some(source) =
                self.source_of(&partition).filter(|source| !source.stopped.contains_key(&partition.topic))
            {
                self.reader.seek(partition.clone(), source.state().position(&partition));
            }
        }
        Ok(())
    }

    async fn tick(&mut self) -> Result<()> {
        self.refresh().await?;
        if self.assigned.len() < self.topics.partitions().count() {
            self.followers_may_have_moved();
        }
        if self.goal.is_none() && self.discovered_at.elapsed() >= DISCOVERY_INTERVAL {
            let Some(existing) = self.options.shutdown.run_until_cancelled(self.cluster.topics()).await else {
                return Ok(());
            };
            let topics = Topics::select(&self.context.config, existing?)?;
            // A broker that has just started may not know every topic yet, so none is ever let go.
            if self.topics.include(topics) {
                tracing::info!("now reading {} topics", self.topics.names().len());
                self.reader.subscribe(self.topics.names());
            }
            self.discovered_at = Instant::now();
        }
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        for source in &mut self.sources {
            source.refresh().await?;
        }
        Ok(())
    }

    async fn drain_holds(&mut self) -> Result<()> {
        for index in 0..self.sources.len() {
            while !self.options.shutdown.is_cancelled() && self.sources[index].drain().await? {
                self.spread(false);
                self.progressed_at = Instant::now();
            }
        }
        Ok(())
    }

    fn source_of(&self, partition: &TopicPartition) -> Option<&Ingest> {
        self.topics.source_of(&partition.topic).map(|index| &self.sources[index])
    }

    /// Whoever has the first partition of the first of some topics does the work that goes with them.
    fn leads<'a>(&self, mut topics: impl Iterator<Item = &'a Arc<str>>) -> bool {
        let first = topics.find(|topic| self.topics.source_of(topic).is_some()).or(self.topics.first());
        first.is_some_and(|topic| self.assigned.contains(&TopicPartition { topic: topic.clone(), partition: 0 }))
    }

    fn followers_may_have_moved(&self) {
        if self.leads([].into_iter()) {
            self.followers.refresh_gold();
        }
    }

    /// Passes the journals' state on to the reader, the group and the followers. With `everything`,
    /// this worker follows the tables of other workers too.
    fn spread(&mut self, everything: bool) {
        let (mut positions, mut silver, mut rejects_version) = (Offsets::new(), BTreeMap::new(), 0);
        for (index, source) in self.sources.iter().enumerate() {
            let state = source.state();
            let is_read =
                |topic: &str| self.topics.source_of(topic) == Some(index) && !source.stopped.contains_key(topic);
            positions.extend(state.positions().filter(|(partition, _)| is_read(&partition.topic)));
            for (origin, definition) in state.definitions() {
                let carriers =
                    state.topics.iter().filter(|(_, topic)| topic.facts.origins.contains(origin)).map(|(name, _)| name);
                let version = state.touched_at.get(&Layer::Bronze.table(&definition.name));
                silver.extend(
                    version.filter(|_| everything || self.leads(carriers)).map(|it| (definition.name.clone(), *it)),
                );
            }
            rejects_version += state.touched_at.get(&rejects::table_name()).map_or(0, |version| version + 1);
            for topic in source.stopped.keys().filter(|topic| self.paused.insert(Arc::clone(topic))) {
                self.reader.pause(topic.clone());
            }
        }
        self.reader.follow(positions);
        self.followers.follow_silver(silver);
        if everything || self.leads([].into_iter()) {
            self.followers.follow_rejects(rejects_version);
        }
    }

    /// Also reports the progress, and gives up when there is none.
    fn is_caught_up(&mut self) -> Result<bool> {
        let Some(goal) = &self.goal else { return Ok(false) };
        let mut left = 0;
        for (partition, (first, end)) in goal {
            if let Some(source) =
                self.source_of(partition).filter(|source| !source.stopped.contains_key(&partition.topic))
            {
                let read =
                    source.undecided.get(partition).map(|(read, _)| *read).or(source.state().position(partition));
                left += (end - read.unwrap_or(*first)).max(0) as u64;
            }
        }
        let before = *self.options.progress.borrow();
        let total = before.total.max(left);
        if (total - left, total) != (before.done, before.total) {
            self.options.progress.send_replace(Progress { done: total - left, total });
            self.progressed_at = Instant::now();
        }
        if let Patience::Until(waited) = self.options.patience
            && self.progressed_at.elapsed() > waited
        {
            let cause = match self.assigned.len() {
                0 => format!("the group {} has given this worker no partition", self.context.config.name),
                _ => format!("{left} offsets are still unread"),
            };
            return Err(GaveUp { service: self.cluster.service().to_owned(), waited, cause }.into());
        }
        for source in self.sources.iter_mut().filter(|_| left == 0) {
            for (partition, (_, reason)) in std::mem::take(&mut source.undecided) {
                source.stop(&partition.topic, reason);
            }
        }
        Ok(left == 0)
    }
}
