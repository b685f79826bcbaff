//! Rows of one shape and table on their way into columns.

use std::sync::Arc;

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use sluicebox_change::{Changes, ColumnBuilder, Event, Fault, Op, Unfit, Value, type_name};
use sluicebox_config::{ColumnType, DecimalNotation};

use crate::TableSettings;
use crate::envelope::{Encoding, Hints, Image};
use crate::types::{Carrier, Shape};
use crate::unavailable::is_unavailable;

pub struct Run {
    pub shape: Arc<Shape>,
    pub message_key: Option<Arc<Shape>>,
    pub hints: Vec<Hints>,
    builders: Vec<ColumnBuilder>,
    /// Columns of the configured key that the message key lacks.
    own_key: Vec<usize>,
    key: Vec<usize>,
    changes: Changes,
}

impl Run {
    /// `changes` names the table and holds no rows yet. `rows` is how many to make room for.
    pub fn new(
        changes: Changes,
        shape: Arc<Shape>,
        message_key: Option<Arc<Shape>>,
        settings: &TableSettings,
        notation: Option<DecimalNotation>,
        rows: usize,
    ) -> Self {
        let (mut builders, mut hints) = (Vec::new(), Vec::new());
        for (name, field) in shape.names.iter().zip(&shape.types) {
            let declared = settings.table.and_then(|table| table.columns.get(name)).copied();
            let data_type = match (declared, &field.carrier) {
                (Some(declared), _) => field.declared_as(declared),
                (None, Carrier::Untyped) => {
                    settings.stored.find(name).map_or(DataType::Null, |(_, stored)| stored.data_type().clone())
                }
                (None, _) => field.data_type(),
            };
            builders.push(ColumnBuilder::new(data_type, rows));
            let digits = if let Some(ColumnType::Timestamp { digits, .. }) = declared { digits } else { None };
            hints.push(Hints { declared: declared.is_some(), notation, digits });
        }
        let in_message = message_key.as_ref().map_or(&[][..], |key| &key.names);
        let configured = settings.table.map_or(&[][..], |table| &table.key);
        let key = if configured.is_empty() { in_message } else { configured };
        let own_key = key.iter().filter(|name| !in_message.contains(name));
        Self {
            key: key.iter().filter_map(|name| shape.index_of(name)).collect(),
            own_key: own_key.filter_map(|name| shape.index_of(name)).collect(),
            changes: Changes { message_key: in_message.to_vec(), events: Vec::with_capacity(rows), ..changes },
            shape,
            message_key,
            hints,
            builders,
        }
    }

    pub fn origin(&self) -> &Arc<str> {
        &self.changes.origin
    }

    /// Appends a row whose image has this run's shape.
    pub fn push_row<'a, E: Encoding<'a>>(&mut self, event: Event, row: &Image, before: &Image) {
        let at = self.changes.events.len();
        let may_omit = event.op != Op::Read;
        let mut fault = None;
        let columns = self.builders.iter_mut().zip(&mut self.hints).zip(self.shape.types.iter().zip(&row.values));
        for (column, ((builder, hints), (field, value))) in columns.enumerate() {
            if may_omit && is_unavailable::<E>(field, value) && !self.key.contains(&column) {
                builder.push_null();
                self.changes.unavailable.push((at as u32, column as u32));
            } else if let Err(unfit) = E::read(field, value, builder, hints) {
                builder.truncate(at);
                builder.push_null();
                // Besides its key, a delete holds only filler.
                if fault.is_none() && (event.op.writes_row() || self.key.contains(&column)) {
                    fault = Some(explain(&self.shape.names[column], builder.data_type(), unfit));
                }
            }
        }
        if !self.own_key.is_empty() {
            fault = fault.or_else(|| self.own_key_fault::<E>(event.op, row, before));
        }
        self.close_row(event, fault);
    }

    /// Debezium turns a key change into a delete and an insert, and fills a delete's key, only for its own key.
    fn own_key_fault<'a, E: Encoding<'a>>(&self, op: Op, row: &Image, before: &Image) -> Option<Fault> {
        let is_filler = |column: &&usize| {
            let mut filler = true;
            E::visit(&self.shape.types[**column], row.values[**column], &mut |part| {
                filler &= matches!(part, Value::Null | Value::Int(0) | Value::Bytes([] | [0] | b"AA=="));
            });
            filler && self.message_key.is_some()
        };
        let changed = |column: &&usize| before.values.get(**column).is_some_and(|old| *old != row.values[**column]);
        let (column, what) = match op {
            Op::Update => (self.own_key.iter().find(changed)?, "was changed by an update"),
            Op::Delete => (self.own_key.iter().find(is_filler)?, "is missing from a delete"),
            _ => return None,
        };
        Some(Fault::Reject(format!(
            "key column `{}` {what}. Set Debezium's message.key.columns to this key, with REPLICA IDENTITY FULL",
            self.shape.names[*column]
        )))
    }

    /// Appends a row that has at most the values of its message key.
    pub fn push_key<'a, E: Encoding<'a>>(&mut self, event: Event, key: &Image, mut fault: Option<Fault>) {
        let at = self.changes.events.len();
        if let Some(shape) = key.shape() {
            for ((name, field), value) in shape.names.iter().zip(&shape.types).zip(&key.values) {
                let Some(column) = self.shape.index_of(name).filter(|column| self.builders[*column].len() == at) else {
                    continue;
                };
                let builder = &mut self.builders[column];
                if let Err(unfit) = E::read(field, value, builder, &mut self.hints[column]) {
                    builder.truncate(at);
                    fault = fault.or_else(|| Some(explain(name, builder.data_type(), unfit)));
                }
            }
        }
        self.builders.iter_mut().filter(|builder| builder.len() == at).for_each(ColumnBuilder::push_null);
        self.close_row(event, fault);
    }

    fn close_row(&mut self, event: Event, fault: Option<Fault>) {
        self.changes.faults.extend(fault.map(|fault| (self.changes.events.len() as u32, fault)));
        self.changes.events.push(event);
    }

    pub fn finish(self) -> Result<Changes, ArrowError> {
        let columns =
            self.shape.names.iter().zip(self.builders).map(|(name, builder)| Ok((name.clone(), builder.finish()?)));
        Ok(Changes { columns: columns.collect::<Result<_, ArrowError>>()?, ..self.changes })
    }
}

fn explain(column: &str, data_type: &DataType, unfit: Unfit) -> Fault {
    let cause = format!("column `{column}` ({}) {unfit}", type_name(data_type));
    match unfit {
        Unfit::AmbiguousDecimal => Fault::Hold(format!(
            "{cause}. Add `decimals: base64` (Debezium's default) or `decimals: text` to the source"
        )),
        Unfit::AmbiguousUnit => Fault::Hold(format!(
            "{cause}. Declare the source column's digits: `columns: {{ {column}: {0}(3) }}` or `{0}(6)`",
            type_name(data_type)
        )),
        Unfit::Undeclared => Fault::Hold(format!("{cause}. Declare its type under `columns`")),
        Unfit::Number | Unfit::Year | Unfit::Nanoseconds => {
            Fault::Reject(format!("{cause}. A new table keeps it with `columns: {{ {column}: string }}`"))
        }
        Unfit::Type | Unfit::Utf8 | Unfit::Base64 => Fault::Reject(cause),
    }
}
