//! The model: a database, the Debezium connector that follows it, and the Kafka topic that they fill.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use sluicebox_change::{Record, TopicPartition};
use sluicebox_kafka::Chunk;

const UNCHANGED: &str = "__debezium_unavailable_value";
/// Few, so that keys are deleted and used again.
const ACCOUNT_IDS: i64 = 24;

#[derive(Clone)]
struct Event {
    table: &'static str,
    op: &'static str,
    id: i64,
    row: Value,
    lsn: i64,
}

pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    timestamp_ms: i64,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Bronze,
    /// It fails the old config's check, and passes a loosened one.
    Overdrawn,
    Unreadable,
    /// A heartbeat.
    NonRow,
}

pub struct World {
    /// Balance and document, by id. An update that keeps the document does not send it.
    pub accounts: BTreeMap<i64, (i64, String)>,
    pub people: BTreeMap<i64, i64>,
    /// Each table has its own topic. `None` is an offset with no record, like a transaction marker.
    pub partitions: BTreeMap<TopicPartition, Vec<Option<Message>>>,
    partition_count: i64,
    log: Vec<Event>,
    /// How much of the log the connector has sent, and how far back a restart can take it.
    sent: usize,
    oldest: usize,
    lsn: i64,
    now_us: i64,
    counter: i64,
}

impl World {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            accounts: BTreeMap::new(),
            people: BTreeMap::new(),
            partitions: BTreeMap::new(),
            partition_count: rng.i64(1..=3),
            log: Vec::new(),
            sent: 0,
            oldest: 0,
            lsn: 1_000_000,
            now_us: 1_800_000_000_000_000,
            counter: 0,
        }
    }

    /// Something happens at the source, and is sent. Returns what it was.
    pub fn step(&mut self, rng: &mut Rng) -> &'static str {
        let what = match rng.u32(..200) {
            0..4 => {
                self.sent = self.sent.saturating_sub(rng.usize(1..25)).max(self.oldest);
                "connector restart"
            }
            4 => {
                // Positions fall, and stay apart from the old ones.
                (self.lsn, self.oldest) = (self.lsn - 10 * rng.i64(1..100) + 1, self.log.len());
                "failover"
            }
            5..7 => {
                self.partition_count += 1;
                "repartitioning"
            }
            7..9 => {
                self.accounts.clear();
                self.write("accounts", "t", 0, Value::Null);
                "truncate"
            }
            9 => {
                self.snapshot();
                "snapshot"
            }
            10..40 => self.change_person(rng),
            _ => self.change_account(rng),
        };
        while let Some(event) = self.log.get(self.sent).cloned() {
            self.send(&event, rng);
            self.sent += 1;
        }
        what
    }

    /// No restart of the connector goes back before this.
    pub fn forget_log(&mut self) {
        self.oldest = self.log.len();
    }

    fn write(&mut self, table: &'static str, op: &'static str, id: i64, row: Value) {
        self.lsn += 10;
        self.log.push(Event { table, op, id, row, lsn: self.lsn });
    }

    /// Its rows share one position, and the connector cannot go back before it.
    fn snapshot(&mut self) {
        self.lsn += 10;
        let read = |(id, (balance, document)): (&i64, &(i64, String))| Event {
            table: "accounts",
            op: "r",
            id: *id,
            row: json!({"id": id, "balance": balance, "document": document}),
            lsn: self.lsn,
        };
        self.log.extend(self.accounts.iter().map(read).collect::<Vec<_>>());
        self.oldest = self.log.len();
    }

    fn change_person(&mut self, rng: &mut Rng) -> &'static str {
        let (id, age) = (rng.i64(0..8), rng.i64(0..99));
        let op = if self.people.insert(id, age).is_some() { "u" } else { "c" };
        self.write("people", op, id, json!({"id": id, "age": age, "ssn": format!("900-00-{id:04}")}));
        "change"
    }

    fn change_account(&mut self, rng: &mut Rng) -> &'static str {
        self.counter += 1;
        let (id, other_id, balance) = (rng.i64(0..ACCOUNT_IDS), rng.i64(0..ACCOUNT_IDS), rng.i64(0..1000));
        let (fresh, row) = (
            format!("document {}", self.counter),
            |id, balance, it: &str| json!({"id": id, "balance": balance, "document": it}),
        );
        match (self.accounts.remove(&id), rng.u32(..10)) {
            (None, 0) => {
                // An id that is never touched again, so that a reject leaves no other row stale.
                let id = ACCOUNT_IDS + self.counter;
                self.write("accounts", "c", id, row(id, -1, &fresh));
                self.accounts.insert(id, (-1, fresh));
            }
            (Some(_), 0..2) => self.write("accounts", "d", id, row(id, 0, "")),
            (Some((_, document)), 2..4) if other_id != id && !self.accounts.contains_key(&other_id) => {
                self.write("accounts", "d", id, row(id, 0, ""));
                self.lsn -= 10;
                self.write("accounts", "c", other_id, row(other_id, balance, UNCHANGED));
                self.accounts.insert(other_id, (balance, document));
                return "key change";
            }
            (Some((_, document)), ..8) => {
                self.write("accounts", "u", id, row(id, balance, UNCHANGED));
                self.accounts.insert(id, (balance, document));
            }
            (before, _) => {
                self.write("accounts", if before.is_some() { "u" } else { "c" }, id, row(id, balance, &fresh));
                self.accounts.insert(id, (balance, fresh));
            }
        }
        "change"
    }

    fn send(&mut self, event: &Event, rng: &mut Rng) {
        self.now_us += rng.i64(1..700);
        let has_key = event.op != "t";
        let number = if has_key { (event.id * 7 + 3) % self.partition_count } else { rng.i64(0..self.partition_count) };
        let partition =
            TopicPartition { topic: format!("core.public.{}", event.table).into(), partition: number as i32 };
        let source = json!({"name": "core", "db": "bank", "schema": "public", "table": event.table, "lsn": event.lsn});
        let image = if event.op == "d" { "before" } else { "after" };
        let value =
            json!({image: event.row, "source": source, "op": event.op, "ts_us": self.now_us}).to_string().into_bytes();
        let key = has_key.then(|| json!({"id": event.id}).to_string().into_bytes());

        let (log, timestamp_ms) = (self.partitions.entry(partition).or_default(), self.now_us / 1000);
        let mut append = |key, value, fate| log.push(Some(Message { key, value, timestamp_ms, fate }));
        append(
            key.clone(),
            Some(value.clone()),
            if event.row["balance"] == -1 { Fate::Overdrawn } else { Fate::Bronze },
        );
        if event.op == "d" {
            append(key, None, Fate::Bronze);
        }
        match rng.u32(..40) {
            0 => append(Some(br#"{"stray": 1}"#.to_vec()), Some(value[..value.len() / 2].to_vec()), Fate::Unreadable),
            1 => append(None, Some(br#"{"ts_ms": 1}"#.to_vec()), Fate::NonRow),
            2 => log.push(None),
            _ => {}
        }
    }

    pub fn read(&self, partition: &TopicPartition, from: Option<i64>, most: usize) -> Option<Chunk> {
        let (log, start) = (&self.partitions[partition], from.unwrap_or(0) as usize);
        let end = log.len().min(start + most);
        let records = (start..end).filter_map(|offset| {
            let Message { key, value, timestamp_ms, .. } = log[offset].as_ref()?;
            Some(Record {
                offset: offset as i64,
                timestamp_ms: *timestamp_ms,
                key: key.as_deref(),
                value: value.as_deref(),
            })
        });
        (start < end).then(|| Chunk {
            partition: partition.clone(),
            from,
            to: end as i64,
            records: Arc::new(records.collect()),
        })
    }
}
