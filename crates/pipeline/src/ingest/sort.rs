//! Takes decoded records to where each belongs: a bronze table, a shelf of rejects, or the count of non-rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use sluicebox_cdc::Decoded;
use sluicebox_change::Changes;
use sluicebox_lake::journal::{Definition, Origin, State};
use sluicebox_lake::rejects::{Reject, Shelf, Status};

use super::admit::{Admission, declared};
use super::prepare::{Preparation, Prepared};
use super::{Piece, Source, in_parallel, payload};
use crate::Result;

/// The records of some pieces, ready to be written.
#[derive(Default)]
pub struct Sorted {
    /// By origin.
    pub bronze: BTreeMap<Arc<str>, (Definition, Vec<RecordBatch>)>,
    pub rejects: BTreeMap<Shelf, Vec<Reject>>,
    /// Each origin that has records here, as it is after them.
    pub origins: BTreeMap<Arc<str>, Origin>,
    /// For each piece: how many records went to rejects, and which are non-rows.
    pub counts: Vec<(u64, Vec<u32>)>,
    /// By origin and check.
    pub warnings: BTreeMap<(Arc<str>, String), usize>,
}

/// Whether records join those that wait for a held table, or are the ones that waited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holds {
    Respect,
    Reconsider,
}

type Verdicts = BTreeMap<Arc<str>, Result<Definition, String>>;

impl Source {
    pub(super) async fn sort(
        self: &Arc<Self>,
        state: &State,
        pieces: Vec<(Piece, Decoded)>,
        holds: Holds,
        ingested_us: i64,
    ) -> Result<Sorted> {
        let verdicts = Arc::new(self.admit(state, &pieces, holds));
        let (source, admitted) = (self.clone(), verdicts.clone());
        let prepared = in_parallel(pieces, move |(piece, mut decoded)| {
            let mut prepared = Vec::new();
            for changes in &mut decoded.changes {
                prepared.push(source.prepare(&piece, changes, &admitted[&changes.origin], ingested_us)?);
                // The values in the clear have served.
                changes.columns.clear();
            }
            Ok((piece, decoded, prepared))
        })
        .await?;

        let mut verdicts = Arc::unwrap_or_clone(verdicts);
        for (changes, outcome) in
            prepared.iter().flat_map(|(_, decoded, prepared)| decoded.changes.iter().zip(prepared))
        {
            if let (Err(reason), Some(verdict @ Ok(_))) = (outcome, verdicts.get_mut(&changes.origin)) {
                *verdict = Err(reason.clone());
            }
        }
        let mut sorted = Sorted::default();
        for (origin, verdict) in &verdicts {
            let stored = state.origins.get(origin).and_then(|known| known.definition.clone());
            let after = Origin { definition: verdict.clone().ok().or(stored), hold: verdict.clone().err() };
            sorted.origins.insert(origin.clone(), after);
        }
        for (piece, decoded, prepared) in prepared {
            self.shelve(&piece, decoded, prepared, &verdicts, &mut sorted)?;
        }
        Ok(sorted)
    }

    fn admit(&self, state: &State, pieces: &[(Piece, Decoded)], holds: Holds) -> Verdicts {
        let mut runs: BTreeMap<&Arc<str>, Vec<&Changes>> = BTreeMap::new();
        for changes in pieces.iter().flat_map(|(_, decoded)| &decoded.changes) {
            runs.entry(&changes.origin).or_default().push(changes);
        }
        let config = &self.context.config;
        // Declared tables go first, so that their names are taken before any is discovered.
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_cached_key(|(origin, _)| declared(config, &self.name, origin).is_none());
        let mut taken: HashSet<String> = self.context.names_of_other_sources(&self.name);
        let verdict = |(origin, runs): (&Arc<str>, Vec<&Changes>)| {
            let hold =
                state.origins.get(origin).and_then(|known| known.hold.clone()).filter(|_| holds == Holds::Respect);
            let admission = Admission { config, source: &self.name, state, taken: &taken, origin };
            let verdict = hold.map_or_else(|| admission.admit(&runs), Err);
            taken.extend(declared(config, &self.name, origin).map(|(name, _)| name.clone()));
            taken.extend(verdict.as_ref().ok().map(|definition| definition.name.clone()));
            (origin.clone(), verdict)
        };
        runs.into_iter().map(verdict).collect()
    }

    fn prepare(
        &self,
        piece: &Piece,
        changes: &Changes,
        verdict: &Result<Definition, String>,
        ingested_us: i64,
    ) -> Result<Result<Prepared, String>> {
        let definition = match verdict {
            Ok(definition) => definition,
            Err(hold) => return Ok(Err(hold.clone())),
        };
        let checks =
            declared(&self.context.config, &self.name, &changes.origin).map_or(&[][..], |(_, table)| &table.expect);
        Preparation { context: &self.context, source: &self.name, piece, definition, checks, ingested_us }
            .prepare(changes)
    }

    fn shelve(
        &self,
        piece: &Piece,
        decoded: Decoded,
        prepared: Vec<Result<Prepared, String>>,
        verdicts: &Verdicts,
        sorted: &mut Sorted,
    ) -> Result<()> {
        let mut rejects = 0;
        let mut shelve = |status, origin: Option<&Arc<str>>, index: u32, emitted_us: Option<i64>, reason, key| {
            let record = piece.records.get(index as usize);
            rejects += 1;
            sorted
                .rejects
                .entry(Shelf { source: self.name.clone(), status, origin: origin.cloned() })
                .or_default()
                .push(Reject {
                    partition: piece.partition.clone(),
                    life: piece.life,
                    offset: record.offset,
                    seq: piece.seq(index),
                    emitted_us: emitted_us.unwrap_or(record.timestamp_us()),
                    reason,
                    key,
                    payload: self.context.keyring.seal(&payload::pack(record))?,
                });
            Ok::<_, crate::Error>(())
        };
        for (index, reason) in decoded.unplaced {
            shelve(Status::Rejected, None, index, None, reason.into(), None)?;
        }
        for (changes, prepared) in decoded.changes.iter().zip(prepared) {
            let origin = &changes.origin;
            match verdicts[origin].as_ref().map_err(String::clone).and_then(|definition| Ok((definition, prepared?))) {
                Ok((definition, prepared)) => {
                    for (row, (reason, key)) in prepared.rejected {
                        let event = changes.events[row as usize];
                        shelve(Status::Rejected, Some(origin), event.record, Some(event.emitted_us), reason, key)?;
                    }
                    for (check, rows) in prepared.warnings {
                        *sorted.warnings.entry((origin.clone(), check)).or_default() += rows;
                    }
                    if prepared.rows.num_rows() > 0 {
                        sorted
                            .bronze
                            .entry(origin.clone())
                            .or_insert_with(|| (definition.clone(), Vec::new()))
                            .1
                            .push(prepared.rows);
                    }
                }
                Err(reason) => {
                    let reason: Arc<str> = reason.as_str().into();
                    for event in &changes.events {
                        shelve(Status::Held, Some(origin), event.record, Some(event.emitted_us), reason.clone(), None)?;
                    }
                }
            }
        }
        sorted.counts.push((rejects, decoded.non_rows));
        Ok(())
    }
}
