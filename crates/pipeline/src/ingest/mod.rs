//! One source's records into bronze and rejects, exactly once. It is handed chunks, and knows
//! nothing of where they come from.

mod admit;
mod drain;
mod payload;
mod prepare;
mod screen;
mod sort;
mod source;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sluicebox_cdc::Decoded;
use sluicebox_change::TopicPartition;
use sluicebox_kafka::Chunk;
use sluicebox_lake::journal::{Entry, Journal, Kind, Range, State, TopicFacts, Verdict, offset_digest};

pub use self::admit::declared;
pub use self::source::{Context, cores};
pub use self::write::Tally;

use self::screen::{Screening, second_systems};
use self::sort::{Holds, Sorted};
use self::source::{Piece, Seqs, Source, in_parallel};
use crate::Result;

pub struct Ingest {
    source: Arc<Source>,
    pub journal: Journal,
    /// Why each stopped topic cannot go on. Its records stay in Kafka.
    pub stopped: BTreeMap<Arc<str>, String>,
    /// Partitions whose records are all unreadable so far: how far they were read, and why they failed.
    pub undecided: BTreeMap<TopicPartition, (i64, String)>,
    /// What this run has done, by origin.
    pub tallies: BTreeMap<Option<Arc<str>>, Tally>,
    /// Each topic's unreadable records since its last readable one.
    streaks: BTreeMap<Arc<str>, usize>,
    /// Held tables that today's config does not release.
    stuck: BTreeSet<Arc<str>>,
}

impl Ingest {
    /// Also finishes what an earlier worker left between its journal and the tables.
    pub async fn open(context: &Arc<Context>, name: &str) -> Result<Self> {
        let mut journal = Journal::open(&context.lake, name).await?;
        journal.publish().await?;
        context.note_names(name, journal.state());
        Ok(Self {
            source: Source::new(context, name)?,
            journal,
            stopped: BTreeMap::new(),
            undecided: BTreeMap::new(),
            tallies: BTreeMap::new(),
            streaks: BTreeMap::new(),
            stuck: BTreeSet::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    pub fn settings(&self) -> &sluicebox_config::Source {
        &self.source.settings
    }

    pub fn state(&self) -> &Arc<State> {
        self.journal.state()
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.journal.refresh().await?;
        self.journal.publish().await?;
        self.source.context.note_names(self.name(), self.state());
        Ok(())
    }

    pub fn stop(&mut self, topic: &Arc<str>, reason: String) {
        if !self.stopped.contains_key(topic) {
            tracing::error!("topic {topic} is stopped: {reason}");
            self.undecided.retain(|partition, _| partition.topic != *topic);
            self.stopped.insert(topic.clone(), reason);
        }
    }

    /// Pins where a source starts, unless it has started.
    pub async fn start_at(&mut self, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Result<()> {
        let state = self.state().clone();
        let ranges =
            offsets.into_iter().map(|(partition, offset)| Range::empty(partition, 0, offset..offset)).collect();
        let entry = Entry { ranges, ..self.source.context.entry(Kind::Start) };
        self.commit(entry, Sorted::default(), &state).await.map(drop)
    }

    /// Journals the part of each chunk that is new. `topic_ids` were looked up after the chunks were read.
    ///
    /// Returns the partitions to read again from the journal's position.
    pub async fn take(
        &mut self,
        chunks: Vec<Chunk>,
        topic_ids: &BTreeMap<String, String>,
    ) -> Result<BTreeSet<TopicPartition>> {
        let mut chunks: Vec<_> =
            chunks.into_iter().map(|it| (it.partition, it.from, it.to, Arc::new(it.records))).collect();
        let mut read_again = BTreeSet::new();
        loop {
            let state = self.state().clone();
            let (mut pieces, mut next_seq) = (Vec::new(), state.next_seq);
            for (partition, from, to, records) in &mut chunks {
                self.check_identity(&partition.topic, topic_ids);
                let first = from.or(records.iter().next().map(|record| record.offset)).unwrap_or(*to);
                let position = state.position(partition).or(from.is_none().then_some(first));
                match position {
                    _ if self.stopped.contains_key(&partition.topic) => {}
                    Some(position) if position >= *to && state.position(partition).is_some() => {}
                    Some(position) if position >= first => {
                        if position > first {
                            Arc::make_mut(records).retain_offsets(position..*to);
                            *from = Some(position);
                        }
                        let (life, seqs) = (state.life(&partition.topic), Seqs::From(next_seq));
                        next_seq += records.len() as i64;
                        pieces.push(Piece {
                            partition: partition.clone(),
                            life,
                            offsets: position..*to,
                            records: records.clone(),
                            seqs,
                        });
                    }
                    _ => drop(read_again.insert(partition.clone())),
                }
            }
            let decoded = self.source.decode(&state, pieces, None).await?;
            let pieces = self.screen(&state, decoded).await?;
            if pieces.is_empty() || self.journal_pieces(&state, pieces, next_seq, topic_ids).await? == Verdict::Taken {
                break;
            }
        }
        let is_proven = |partition: &TopicPartition| self.source.is_proven(self.journal.state(), &partition.topic);
        read_again
            .extend(self.undecided.extract_if(.., |partition, _| is_proven(partition)).map(|(partition, _)| partition));
        Ok(read_again)
    }

    /// A re-created topic starts its offsets again, so the journal's positions mean nothing in it.
    pub fn check_identity(&mut self, topic: &Arc<str>, topic_ids: &BTreeMap<String, String>) {
        let known = self.state().topics.get(topic).and_then(|topic| topic.facts.id.as_ref());
        if known.zip(topic_ids.get(&**topic)).is_some_and(|(known, id)| known != id) {
            self.stop(topic, crate::topics::gap("it was deleted and created again", topic));
        }
    }

    /// Leaves out the topics that must stop, but keeps what comes before their unreadable records.
    async fn screen(&mut self, state: &Arc<State>, mut pieces: Vec<(Piece, Decoded)>) -> Result<Vec<(Piece, Decoded)>> {
        for (topic, reason) in second_systems(state, &pieces) {
            self.stop(&topic, reason);
        }
        pieces.retain(|(piece, _)| !self.stopped.contains_key(&piece.partition.topic));
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        pieces.iter().for_each(|it| by_topic.entry(it.0.partition.topic.clone()).or_default().push(it));
        let screen = |(topic, pieces): (Arc<str>, Vec<_>)| {
            let screening = self.source.screen(state, &topic, &pieces, self.streaks.get(&topic).copied().unwrap_or(0));
            (topic, screening)
        };
        let screenings: BTreeMap<_, _> = by_topic.into_iter().map(screen).collect();

        let (mut passed, mut shortened) = (Vec::new(), Vec::new());
        for (mut piece, decoded) in pieces {
            match (&screenings[&piece.partition.topic], &decoded.unreadable_tail) {
                (Screening::Pass, _) | (_, None) => passed.push((piece, decoded)),
                (Screening::Undecided(reason), _) => {
                    if self.undecided.insert(piece.partition.clone(), (piece.offsets.end, reason.clone())).is_none() {
                        tracing::warn!("waiting for a readable record in {}: {reason}", piece.partition.topic);
                    }
                }
                (Screening::Stop(reason), Some(tail)) => {
                    self.stop(&piece.partition.topic, reason.clone());
                    piece.offsets.end = tail.first_offset;
                    Arc::make_mut(&mut piece.records).retain_offsets(piece.offsets.clone());
                    shortened.extend(decoded.any_readable.then_some(piece));
                }
            }
        }
        passed.extend(self.source.decode(state, shortened, None).await?);
        Ok(passed)
    }

    async fn journal_pieces(
        &mut self,
        state: &Arc<State>,
        pieces: Vec<(Piece, Decoded)>,
        next_seq: i64,
        topic_ids: &BTreeMap<String, String>,
    ) -> Result<Verdict> {
        let mut entry = Entry { next_seq, ..self.source.context.entry(Kind::Batch) };
        let mut streaks = BTreeMap::new();
        for (piece, decoded) in &pieces {
            let topic = &piece.partition.topic;
            let facts: &mut TopicFacts = entry.topics.entry(topic.clone()).or_default();
            facts.id = topic_ids.get(&**topic).cloned();
            facts.read_as = facts.read_as.take().or_else(|| decoded.any_readable.then(|| self.source.read_as()));
            facts.origins.extend(decoded.changes.iter().map(|changes| changes.origin.clone()));
            let streak = streaks.entry(topic.clone()).or_insert(self.streaks.get(topic).copied());
            *streak = facts
                .read_as
                .is_none()
                .then(|| streak.unwrap_or(0) + decoded.unreadable_tail.as_ref().map_or(0, |it| it.records));
        }
        entry.topics.retain(|topic, facts| state.topics.get(topic).is_none_or(|known| known.facts != *facts));

        let ranges: Vec<_> = pieces.iter().map(|(piece, _)| piece.clone()).collect();
        let sorted = self.source.sort(state, pieces, Holds::Respect, entry.at_us).await?;
        for (piece, (rejects, non_rows)) in ranges.into_iter().zip(&sorted.counts) {
            let all = piece.records.iter().map(|record| offset_digest(record.offset)).fold(0, i64::wrapping_add);
            let non_row_digests = non_rows.iter().map(|index| offset_digest(piece.records.get(*index as usize).offset));
            entry.ranges.push(Range {
                rows: (piece.records.len() - non_rows.len()) as u64 - rejects,
                rejects: *rejects,
                non_rows: non_rows.len() as u64,
                digest: non_row_digests.fold(all, i64::wrapping_sub),
                ..Range::empty(piece.partition, piece.life, piece.offsets)
            });
        }
        let changed =
            sorted.origins.iter().filter(|(origin, it)| it.hold.is_some() || state.origins.get(*origin) != Some(it));
        entry.origins = changed.map(|(origin, after)| (origin.clone(), after.clone())).collect();
        let is_new_hold = |origin: &&Arc<str>| {
            entry.origins[*origin].hold.is_some() && !state.holds().any(|(held, _)| held == *origin)
        };
        let new_holds: Vec<_> = entry.origins.keys().filter(is_new_hold).cloned().collect();

        let verdict = self.commit(entry, sorted, state).await?;
        if verdict == Verdict::Taken {
            self.stuck.extend(new_holds);
            self.streaks.extend(streaks.into_iter().map(|(topic, streak)| (topic, streak.unwrap_or(0))));
        }
        Ok(verdict)
    }
}
