//! A 128-bit digest of a row's values: the record hash, and a key's place in the index.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// Lower-case hexadecimal, without a branch for each digit as the `hex` crate has.
#[inline]
pub fn hex_128(bytes: [u8; 16]) -> [u8; 32] {
    let nibbles: [u8; 32] = std::array::from_fn(|at| (bytes[at / 2] >> (4 - 4 * (at % 2))) & 15);
    nibbles.map(|nibble| nibble + if nibble < 10 { b'0' } else { b'a' - 10 })
}

/// Hashes rows by column name and value, leaving out NULLs.
///
/// So a digest does not change when columns are added or reordered, or an integer is widened.
/// `_record_hash` is stored: this encoding is part of the lake's format.
pub struct RowDigest<'a> {
    columns: Vec<Column<'a>>,
    buffer: Vec<u8>,
}

struct Column<'a> {
    tag: [u8; 4],
    nulls: Option<NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Int16(&'a [i16]),
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Int128(&'a [i128]),
    Float(&'a [f32]),
    Double(&'a [f64]),
    Bool(&'a arrow::array::BooleanArray),
    Bytes(&'a [i32], &'a [u8]),
    List(&'a [i32], Box<Column<'a>>),
    Struct(Vec<Column<'a>>),
    Null,
}

impl<'a> RowDigest<'a> {
    pub fn new(columns: impl IntoIterator<Item = (&'a str, &'a dyn Array)>) -> Self {
        let mut columns: Vec<_> = columns.into_iter().collect();
        columns.sort_by_key(|(name, _)| *name);
        Self {
            columns: columns.into_iter().map(|(name, array)| Column::new(name, array)).collect(),
            buffer: Vec::new(),
        }
    }

    #[inline]
    pub fn of(&mut self, row: usize, seed: u64) -> u128 {
        self.buffer.clear();
        for column in &self.columns {
            column.write(row, &mut self.buffer);
        }
        xxh3_128_with_seed(&self.buffer, seed)
    }
}

impl<'a> Column<'a> {
    fn new(name: &str, array: &'a dyn Array) -> Self {
        let values = match array.data_type() {
            DataType::Int16 => Values::Int16(array.as_primitive::<Int16Type>().values()),
            DataType::Int32 => Values::Int32(array.as_primitive::<Int32Type>().values()),
            DataType::Date32 => Values::Int32(array.as_primitive::<Date32Type>().values()),
            DataType::Int64 => Values::Int64(array.as_primitive::<Int64Type>().values()),
            DataType::Timestamp(..) => Values::Int64(array.as_primitive::<TimestampMicrosecondType>().values()),
            DataType::Decimal128(..) => Values::Int128(array.as_primitive::<Decimal128Type>().values()),
            DataType::Float32 => Values::Float(array.as_primitive::<Float32Type>().values()),
            DataType::Float64 => Values::Double(array.as_primitive::<Float64Type>().values()),
            DataType::Boolean => Values::Bool(array.as_boolean()),
            DataType::Utf8 => Values::Bytes(array.as_string::<i32>().offsets(), array.as_string::<i32>().values()),
            DataType::Binary => Values::Bytes(array.as_binary::<i32>().offsets(), array.as_binary::<i32>().values()),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Values::List(list.offsets(), Box::new(Self::new("", list.values())))
            }
            DataType::Map(..) => {
                Values::List(array.as_map().offsets(), Box::new(Self::new("", array.as_map().entries())))
            }
            DataType::Struct(_) => {
                Values::Struct(array.as_struct().columns().iter().map(|field| Self::new("", field)).collect())
            }
            _ => Values::Null,
        };
        Self { tag: (xxh3_64(name.as_bytes()) as u32).to_le_bytes(), nulls: array.logical_nulls(), values }
    }

    #[inline(always)]
    fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return;
        }
        out.extend_from_slice(&self.tag);
        match &self.values {
            Values::Int16(values) => out.extend_from_slice(&i64::from(values[row]).to_le_bytes()),
            Values::Int32(values) => out.extend_from_slice(&i64::from(values[row]).to_le_bytes()),
            Values::Int64(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            Values::Int128(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            Values::Float(values) => out.extend_from_slice(&f64::from(values[row]).to_le_bytes()),
            Values::Double(values) => out.extend_from_slice(&values[row].to_le_bytes()),
            Values::Bool(values) => out.push(values.value(row).into()),
            Values::Bytes(offsets, bytes) => {
                out.extend_from_slice(&(offsets[row + 1] - offsets[row]).to_le_bytes());
                out.extend_from_slice(&bytes[offsets[row] as usize..offsets[row + 1] as usize]);
            }
            Values::List(offsets, items) => {
                write_nested((offsets[row]..offsets[row + 1]).map(|item| (&**items, item as usize)), out);
            }
            Values::Struct(fields) => write_nested(fields.iter().map(|field| (field, row)), out),
            Values::Null => {}
        }
    }
}

/// Each part is announced, so that a NULL among them keeps its place.
#[inline(never)]
fn write_nested<'a>(parts: impl Iterator<Item = (&'a Column<'a>, usize)>, out: &mut Vec<u8>) {
    for (column, row) in parts {
        out.push(1 + u8::from(column.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))));
        column.write(row, out);
    }
    out.push(0);
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn values_keep_their_boundaries_and_null_is_not_empty() {
        let a = StringArray::from(vec![Some("ab"), Some("a"), Some(""), None, Some("x")]);
        let b = StringArray::from(vec![Some("c"), Some("bc"), Some("x"), Some("x"), None]);
        let mut digest = RowDigest::new([("a", &a as &dyn Array), ("b", &b)]);
        let digests: std::collections::HashSet<_> = (0..5).map(|row| digest.of(row, 0)).collect();
        assert_eq!(digests.len(), 5);
    }

    #[test]
    fn a_wider_type_and_a_new_null_column_change_nothing() {
        let (narrow, wide, added) = (Int32Array::from(vec![-7]), Int64Array::from(vec![-7]), StringArray::new_null(1));
        let before = RowDigest::new([("id", &narrow as &dyn Array)]).of(0, 0);
        assert_eq!(RowDigest::new([("added", &added as &dyn Array), ("id", &wide)]).of(0, 0), before);
    }
}
