//! Sorts the records of a partition into tables, non-rows and failures.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use arrow::error::ArrowError;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use sluicebox_change::{Changes, Event, Fault, Op, Position, Record, Records};
use sluicebox_config::{self as config, DecimalNotation};

use crate::avro::{Avro, Plan, Plans, unframe};
use crate::envelope::{Encoding, Envelope, Header, Image, Unreadable};
use crate::json::Json;
use crate::run::Run;
use crate::types::Shape;

/// What is known of a table before its messages are read.
#[derive(Default)]
pub struct TableSettings<'a> {
    pub table: Option<&'a config::Table>,
    /// The columns that it has in the lake, under the types that they had before masking.
    pub stored: Fields,
}

/// Each record is a row of `changes`, one of `unplaced`, or one of `non_rows`.
#[derive(Default)]
pub struct Decoded {
    pub changes: Vec<Changes>,
    /// Records that belong to no known table, by index, with the reason.
    pub unplaced: Vec<(u32, String)>,
    pub non_rows: Vec<u32>,
    /// Whether any record had a value that could be read.
    pub any_readable: bool,
    /// The unreadable records after the last readable one.
    pub unreadable_tail: Option<UnreadableTail>,
}

pub struct UnreadableTail {
    pub first_offset: i64,
    pub records: usize,
    pub first_reason: String,
}

/// Decodes the messages of one source. Several partitions may use it at once.
pub struct Decoder {
    encoding: config::Encoding,
    notation: Option<DecimalNotation>,
    plans: RwLock<Plans>,
    /// How each untyped decimal column has been seen to spell its values, by table and column.
    notations: Mutex<HashMap<(Arc<str>, String), DecimalNotation>>,
}

impl Decoder {
    pub fn new(encoding: config::Encoding, notation: Option<DecimalNotation>) -> Self {
        Self { encoding, notation, plans: RwLock::default(), notations: Mutex::default() }
    }

    /// The schema ids that `records` use and that were not added yet.
    pub fn missing_schemas(&self, records: &Records) -> BTreeSet<u32> {
        if self.encoding != config::Encoding::Avro {
            return BTreeSet::new();
        }
        let plans = self.plans.read();
        let messages = records.iter().flat_map(|record| [record.key, record.value]).flatten();
        messages.filter_map(unframe).map(|(id, _)| id).filter(|id| !plans.contains_key(id)).collect()
    }

    /// `texts` are the schema's references, each after those that it needs, and then the schema.
    pub fn add_schema(&self, id: u32, texts: &[String]) {
        self.plans.write().insert(id, Plan::new(texts).map_err(Arc::from));
    }

    /// `topic_tables` are the tables that the topic is known to carry. A tombstone does not name its own.
    pub fn decode<'s>(
        &self,
        records: &Records,
        topic_tables: &[Arc<str>],
        settings: &dyn Fn(&str) -> TableSettings<'s>,
    ) -> Result<Decoded, ArrowError> {
        let mut sorter = Sorter {
            decoder: self,
            settings,
            topic_tables: topic_tables.to_vec(),
            runs: Vec::new(),
            run_by_name: HashMap::default(),
            latest: None,
            records: records.len(),
            decoded: Decoded::default(),
        };
        match self.encoding {
            config::Encoding::Avro => sorter.sort(records, Avro(&self.plans.read())),
            config::Encoding::Json => sorter.sort(records, Json::default()),
        }
        for (run, _) in sorter.runs {
            for (name, hints) in run.shape.names.iter().zip(&run.hints).filter(|(_, hints)| hints.declared) {
                self.notations.lock().extend(hints.notation.map(|seen| ((run.origin().clone(), name.clone()), seen)));
            }
            sorter.decoded.changes.push(run.finish()?);
        }
        Ok(sorter.decoded)
    }
}

/// Connector, database, schema and table, as a message spells them.
type TableName = [Vec<u8>; 4];

struct Sorter<'d, 's> {
    decoder: &'d Decoder,
    settings: &'d dyn Fn(&str) -> TableSettings<'s>,
    topic_tables: Vec<Arc<str>>,
    runs: Vec<(Run, TableName)>,
    /// The latest run of each table and shape, the shape by its address.
    run_by_name: HashMap<(TableName, usize), usize>,
    latest: Option<usize>,
    records: usize,
    decoded: Decoded,
}

impl Sorter<'_, '_> {
    fn sort<'a, E: Encoding<'a>>(&mut self, records: &'a Records, mut encoding: E) {
        let (mut envelope, mut key) = (Envelope::default(), Image::default());
        // The key of the last record, if that record became a row of the latest run.
        let mut previous_key = None;
        for (index, record) in records.iter().enumerate() {
            key.clear();
            let key_outcome = record.key.map(|bytes| encoding.key(bytes, &mut key).inspect_err(|_| key.clear()));
            let tombstone = Event {
                record: index as u32,
                op: Op::Tombstone,
                emitted_us: record.timestamp_us(),
                source_us: None,
                position: Position::NONE,
            };
            let follows_its_change = record.key.is_some() && previous_key.take() == record.key;
            let Some(value) = record.value else {
                let fault = key_outcome.and_then(Result::err).map(|cause| format!("a tombstone's key: {cause}"));
                self.place_by_key::<E>(tombstone, &key, follows_its_change, fault);
                continue;
            };
            envelope.clear();
            match encoding.envelope(value, &mut envelope).and_then(|()| self.place::<E>(tombstone, &envelope, &key)) {
                Ok(is_row) => {
                    previous_key = record.key.filter(|_| is_row);
                    self.decoded.any_readable = true;
                    self.decoded.unreadable_tail = None;
                }
                Err(cause) => {
                    self.note_unreadable(record, &cause);
                    self.place_by_key::<E>(tombstone, &key, false, Some(cause.to_string()));
                }
            }
        }
    }

    fn note_unreadable(&mut self, record: Record, cause: &Unreadable) {
        let first = || UnreadableTail { first_offset: record.offset, records: 0, first_reason: cause.to_string() };
        self.decoded.unreadable_tail.get_or_insert_with(first).records += 1;
    }

    /// Returns whether the message became a row.
    fn place<'a, E: Encoding<'a>>(
        &mut self,
        bare: Event,
        envelope: &Envelope,
        key: &Image,
    ) -> Result<bool, Unreadable> {
        let header = &envelope.header;
        if header.is_non_row() {
            self.decoded.non_rows.push(bare.record);
            return Ok(false);
        }
        let code = header.op.as_deref().filter(|_| !header.table.is_empty()).ok_or(Unreadable::NotAChange)?;
        let op = Op::from_code(code).filter(|op| *op != Op::Tombstone).ok_or(Unreadable::Operation)?;
        let emitted_us = header.emitted_us().unwrap_or(bare.emitted_us);
        let event = Event { op, emitted_us, source_us: header.source_us(), position: header.position, ..bare };
        let row = if op == Op::Delete { &envelope.before } else { &envelope.after };
        match (op, row.shape(), key.shape()) {
            (Op::Truncate, ..) => self.run_for(header, None, None)?.push_key::<E>(event, &Image::default(), None),
            (_, Some(shape), key) => {
                self.run_for(header, Some(shape), key)?.push_row::<E>(event, row, &envelope.before)
            }
            (Op::Delete, None, Some(shape)) => self.run_for(header, None, Some(shape))?.push_key::<E>(event, key, None),
            _ => return Err(Unreadable::NotAChange),
        }
        Ok(true)
    }

    /// Places a record whose value does not name its table: a tombstone, or one that is unreadable.
    fn place_by_key<'a, E: Encoding<'a>>(&mut self, event: Event, key: &Image, follows: bool, fault: Option<String>) {
        let run = match (key.shape(), self.topic_tables.as_slice()) {
            (Some(shape), tables) if follows || tables.len() == 1 => {
                let has_key = |run: &usize| self.runs[*run].0.message_key.as_ref().is_some_and(|own| same(own, shape));
                let origin = self.latest.map(|run| self.runs[run].0.origin()).or(tables.first()).cloned();
                let fresh = |sorter: &mut Self| Some(sorter.add_run(origin?, TableName::default(), None, Some(shape)));
                self.latest.filter(has_key).or_else(|| fresh(self))
            }
            _ => None,
        };
        match (run, fault) {
            (Some(run), fault) => self.runs[run].0.push_key::<E>(event, key, fault.map(Fault::Reject)),
            (None, Some(reason)) => self.decoded.unplaced.push((event.record, reason)),
            // No table of this topic has a row that the tombstone is known to mean.
            (None, None) => self.decoded.non_rows.push(event.record),
        }
    }

    /// The run for a table's rows of one shape, or for its keys alone.
    #[inline]
    fn run_for(
        &mut self,
        header: &Header,
        row: Option<&Arc<Shape>>,
        key: Option<&Arc<Shape>>,
    ) -> Result<&mut Run, Unreadable> {
        let name = [&*header.connector, &*header.database, &*header.schema, &*header.table];
        let address = row.or(key).map_or(0, |shape| Arc::as_ptr(shape) as usize);
        let fits = |run: &usize| {
            let (run, own_name) = &self.runs[*run];
            row.or(key).is_none_or(|shape| Arc::ptr_eq(shape, &run.shape))
                && key.is_none_or(|key| run.message_key.as_ref().is_some_and(|own| same(own, key)))
                && own_name.iter().eq(name)
        };
        let known = self
            .latest
            .filter(fits)
            .or_else(|| self.run_by_name.get(&(name.map(<[u8]>::to_vec), address)).copied().filter(fits));
        let run = match known {
            Some(run) => run,
            None => {
                let [_, database, schema, table] = name.map(str::from_utf8);
                let schema = if schema == Ok("") { database } else { schema };
                let origin = schema.and_then(|schema| Ok(format!("{schema}.{}", table?)));
                let name = name.map(<[u8]>::to_vec);
                self.run_by_name.insert((name.clone(), address), self.runs.len());
                self.add_run(origin.map_err(|_| Unreadable::NotAChange)?.into(), name, row, key)
            }
        };
        self.latest = Some(run);
        Ok(&mut self.runs[run].0)
    }

    fn add_run(
        &mut self,
        origin: Arc<str>,
        name: TableName,
        row: Option<&Arc<Shape>>,
        key: Option<&Arc<Shape>>,
    ) -> usize {
        let [connector, database, _, table] = name.each_ref().map(|part| String::from_utf8_lossy(part));
        let changes = Changes {
            origin: origin.clone(),
            system: (!table.is_empty()).then(|| format!("{connector}/{database}")),
            message_key: Vec::new(),
            whole_rows: row.is_some(),
            columns: Vec::new(),
            events: Vec::new(),
            unavailable: Vec::new(),
            faults: Vec::new(),
        };
        // Most partitions carry one table of one shape.
        let rows = if row.is_some() && self.runs.len() < 2 { self.records } else { 0 };
        let shape = row.or(key).cloned().unwrap_or_default();
        let mut run = Run::new(changes, shape, key.cloned(), &(self.settings)(&origin), self.decoder.notation, rows);
        for (name, hints) in run.shape.names.iter().zip(&mut run.hints).filter(|(_, hints)| hints.declared) {
            let seen = || self.decoder.notations.lock().get(&(origin.clone(), name.clone())).copied();
            hints.notation = hints.notation.or_else(seen);
        }
        if !self.topic_tables.contains(&origin) {
            self.topic_tables.push(origin);
        }
        self.runs.push((run, name));
        *self.latest.insert(self.runs.len() - 1)
    }
}

fn same(a: &Arc<Shape>, b: &Arc<Shape>) -> bool {
    Arc::ptr_eq(a, b) || a.names == b.names
}
