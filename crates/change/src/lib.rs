//! Raw records, change batches, the ordering rule and typed column builders. No I/O happens here.

pub mod audit;
mod builder;
mod changes;
mod convert;
mod decimal;
mod digest;
mod order;
mod record;
mod value;

pub use builder::ColumnBuilder;
pub use changes::{Changes, Event, Fault};
pub use convert::storable_time;
pub use decimal::Decimal;
pub use digest::{RowDigest, hex_128};
pub use order::{Op, Position, Stamp};
pub use record::{Record, Records, TopicPartition};
pub use value::{Unfit, Value, arrow_type, type_name};
