//! A Debezium message taken apart, and what an encoding must do to get there.

use std::borrow::Cow;
use std::sync::Arc;

use sluicebox_change::{ColumnBuilder, Position, Unfit, Value};
use sluicebox_config::DecimalNotation;

use crate::types::{Shape, Type};

/// Why a message is not a change event. The text never quotes the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the message does not start with Confluent's Avro framing")]
    Framing,
    #[error("the registry has no schema with id {0}")]
    UnknownSchema(u32),
    #[error("the message's schema cannot be used: {0}")]
    Schema(Arc<str>),
    #[error("the message is cut short, or does not match its Avro schema")]
    Avro,
    #[error("the message is cut short, or is not a JSON object")]
    Json,
    #[error("the message's row does not match its schema")]
    Row,
    #[error("the message is not a Debezium change event: it needs `op`, `source.table` and its row")]
    NotAChange,
    #[error("the message's `op` is none of r, c, u, d and t")]
    Operation,
}

/// A row or key whose values are located but not yet read.
#[derive(Default)]
pub struct Image<'a> {
    /// Kept while the image is absent, so that the next message need not clone it.
    shape: Option<Arc<Shape>>,
    pub values: Vec<&'a [u8]>,
    present: bool,
}

impl Image<'_> {
    pub fn shape(&self) -> Option<&Arc<Shape>> {
        self.shape.as_ref().filter(|_| self.present)
    }

    pub fn set_shape(&mut self, shape: &Arc<Shape>) {
        if !self.shape.as_ref().is_some_and(|own| Arc::ptr_eq(own, shape)) {
            self.shape = Some(shape.clone());
        }
        self.present = true;
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.present = false;
    }
}

/// The fields of an envelope that matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Before,
    After,
    Source,
    Op,
    EmittedMs,
    EmittedUs,
    Connector,
    Database,
    Schema,
    Table,
    SourceMs,
    SourceUs,
    Lsn,
    /// Marks a transaction boundary or a schema change.
    Notice,
    Other,
}

impl Role {
    pub fn in_envelope(name: &[u8]) -> Self {
        match name {
            b"before" => Self::Before,
            b"after" => Self::After,
            b"source" => Self::Source,
            b"op" => Self::Op,
            b"ts_ms" => Self::EmittedMs,
            b"ts_us" => Self::EmittedUs,
            b"data_collections" | b"tableChanges" => Self::Notice,
            _ => Self::Other,
        }
    }

    pub fn in_source(name: &[u8]) -> Self {
        match name {
            b"name" => Self::Connector,
            b"db" => Self::Database,
            b"schema" => Self::Schema,
            b"table" => Self::Table,
            b"ts_ms" => Self::SourceMs,
            b"ts_us" => Self::SourceUs,
            b"lsn" => Self::Lsn,
            _ => Self::Other,
        }
    }
}

#[derive(Default)]
pub struct Header<'a> {
    pub op: Option<Cow<'a, [u8]>>,
    pub connector: Cow<'a, [u8]>,
    pub database: Cow<'a, [u8]>,
    pub schema: Cow<'a, [u8]>,
    pub table: Cow<'a, [u8]>,
    pub position: Position,
    pub notice: bool,
    /// How many fields the envelope has. A heartbeat has only its time.
    pub fields: usize,
    emitted_ms: Option<i64>,
    emitted_us: Option<i64>,
    source_ms: Option<i64>,
    source_us: Option<i64>,
}

impl<'a> Header<'a> {
    #[inline]
    pub fn set_number(&mut self, role: Role, number: i64) {
        match role {
            Role::EmittedMs => self.emitted_ms = Some(number),
            Role::EmittedUs => self.emitted_us = Some(number),
            Role::SourceMs => self.source_ms = Some(number),
            Role::SourceUs => self.source_us = Some(number),
            Role::Lsn => self.position = Position(number as u64),
            _ => {}
        }
    }

    #[inline]
    pub fn set_text(&mut self, role: Role, text: Cow<'a, [u8]>) {
        match role {
            Role::Op => self.op = Some(text),
            Role::Connector => self.connector = text,
            Role::Database => self.database = text,
            Role::Schema => self.schema = text,
            Role::Table => self.table = text,
            _ => {}
        }
    }

    pub fn emitted_us(&self) -> Option<i64> {
        micros(self.emitted_us, self.emitted_ms)
    }

    pub fn source_us(&self) -> Option<i64> {
        micros(self.source_us, self.source_ms)
    }

    /// Heartbeats, transaction boundaries, schema changes and logical messages.
    pub fn is_non_row(&self) -> bool {
        match &self.op {
            Some(op) => **op == *b"m",
            None => self.notice || (self.fields == 1 && self.emitted_ms.is_some()),
        }
    }
}

/// A time that Delta cannot hold counts as not given.
fn micros(us: Option<i64>, ms: Option<i64>) -> Option<i64> {
    us.or_else(|| ms?.checked_mul(1000)).and_then(sluicebox_change::storable_time)
}

#[derive(Default)]
pub struct Envelope<'a> {
    pub header: Header<'a>,
    pub before: Image<'a>,
    pub after: Image<'a>,
}

impl Envelope<'_> {
    pub fn clear(&mut self) {
        self.header = Header::default();
        self.before.clear();
        self.after.clear();
    }
}

/// What the config and earlier values tell about a column of untyped messages.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub declared: bool,
    pub notation: Option<DecimalNotation>,
    /// The declared digits of a second.
    pub digits: Option<u8>,
}

pub trait Encoding<'a> {
    /// Locates everything in a message, so that a malformed one is known before any column is touched.
    fn envelope(&mut self, message: &'a [u8], envelope: &mut Envelope<'a>) -> Result<(), Unreadable>;

    fn key(&mut self, message: &'a [u8], key: &mut Image<'a>) -> Result<(), Unreadable>;

    /// Appends one located value. After an error the builder may hold a part of it.
    fn read(field: &Type, value: &[u8], builder: &mut ColumnBuilder, hints: &mut Hints) -> Result<(), Unfit>;

    /// Passes on each plain value within a located one, before any meaning is applied.
    fn visit(field: &Type, value: &[u8], visitor: &mut dyn FnMut(Value));
}
