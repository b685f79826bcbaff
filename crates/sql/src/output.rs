//! A query's result under the names and types that a Delta table can have.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use sluicebox_change::audit::UTC;
use sluicebox_config::lake_name;

use crate::SqlError;

pub fn stored_schema(result: &Schema) -> Result<SchemaRef, SqlError> {
    let mut fields: Vec<Field> = Vec::new();
    for field in result.fields() {
        let name = lake_name(field.name());
        if fields.iter().any(|earlier| *earlier.name() == name) {
            return Err(SqlError::Invalid(format!("two columns are called `{name}`. Rename one with AS")));
        }
        let unstorable =
            || format!("Delta has no type for column `{name}` ({}). CAST it to text or a number", field.data_type());
        let data_type = stored_type(field.data_type()).ok_or_else(|| SqlError::Invalid(unstorable()))?;
        fields.push(Field::new(name, data_type, true));
    }
    Ok(Arc::new(Schema::new(fields)))
}

fn stored_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    let named = |name: &str, field: &FieldRef| Some(Field::new(name, stored_type(field.data_type())?, true));
    Some(match data_type {
        Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => data_type.clone(),
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            let digits = digits.saturating_add(scale.min(&0).unsigned_abs()).min(38);
            (*scale <= 38).then(|| Decimal128(digits, *scale.max(&0)))?
        }
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| UTC.into())),
        Dictionary(_, values) => stored_type(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => List(named("element", item)?.into()),
        Struct(fields) => Struct(fields.iter().map(|field| named(field.name(), field)).collect::<Option<_>>()?),
        Map(entry, _) => {
            let Struct(pair) = entry.data_type() else { return None };
            let pair = vec![named("key", pair.first()?)?.with_nullable(false), named("value", pair.get(1)?)?];
            Map(Field::new_struct("key_value", pair, false).into(), false)
        }
        _ => return None,
    })
}

/// A value that does not fit is an error, never another value.
pub fn stored_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, SqlError> {
    let exact = CastOptions { safe: false, ..CastOptions::default() };
    let convert = |(column, field): (&ArrayRef, &FieldRef)| {
        let fitted = cast_with_options(column, field.data_type(), &exact).and_then(|column| {
            if let DataType::Decimal128(digits, _) = field.data_type() {
                column.as_primitive::<Decimal128Type>().validate_decimal_precision(*digits)?;
            }
            Ok(column)
        });
        fitted.map_err(|error| SqlError::Invalid(format!("column `{}` overflows: {error}", field.name())))
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(convert).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
