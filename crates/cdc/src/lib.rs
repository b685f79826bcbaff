//! Debezium messages to change batches. No I/O happens here: schemas are handed in.

mod avro;
mod decoder;
mod envelope;
mod json;
mod run;
mod types;
mod unavailable;

pub use decoder::{Decoded, Decoder, TableSettings, UnreadableTail};

#[cfg(test)]
mod tests;
