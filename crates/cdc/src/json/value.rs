//! One located JSON value into its column. Numbers go by their text, never through a float.

use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::{Jiter, JiterError, Peek};
use sluicebox_change::{ColumnBuilder, Decimal, Unfit, Value};
use sluicebox_config::DecimalNotation;

use crate::envelope::Hints;
use crate::types::{Carrier, MICRO, MILLI, Meaning, Type};

/// The end of the year 9999 in milliseconds, which is 1978 in microseconds.
const LAST_MILLISECOND: u64 = 253_402_300_799_999;

pub fn read(field: &Type, json: &[u8], builder: &mut ColumnBuilder, hints: &mut Hints) -> Result<(), Unfit> {
    match (json, &field.carrier) {
        ([b'n', ..], _) => builder.push(Value::Null),
        (_, Carrier::Untyped) => read_untyped(json, builder, hints),
        ([b'{' | b'[', ..], _) => read_nested(field, json, builder, hints),
        ([b'"', ..], Carrier::Bytes) => {
            with_base64(json, |bytes| builder.push(field.meaning.apply(Value::Bytes(bytes))))
        }
        ([b'"', ..], _) => with_text(json, |text| builder.push_utf8(text)),
        _ => builder.push(field.meaning.apply(bare(json)?)),
    }
}

/// A number or a boolean.
fn bare(json: &[u8]) -> Result<Value<'_>, Unfit> {
    let text = str::from_utf8(json).map_err(|_| Unfit::Type)?;
    Ok(match text {
        "true" | "false" => Value::Bool(text == "true"),
        _ => text.parse().map_or(Value::Decimal(Decimal::Text(text)), Value::Int),
    })
}

pub fn with_text<T>(json: &[u8], then: impl FnOnce(&[u8]) -> Result<T, Unfit>) -> Result<T, Unfit> {
    match json {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => then(text),
        _ => then(Jiter::new(json).next_str().map_err(|_| Unfit::Utf8)?.as_bytes()),
    }
}

fn with_base64<T>(json: &[u8], then: impl FnOnce(&[u8]) -> Result<T, Unfit>) -> Result<T, Unfit> {
    with_text(json, |text| {
        let mut short = [0; 24];
        match BASE64_STANDARD.decode_slice(text, &mut short) {
            Ok(length) => then(&short[..length]),
            Err(_) => then(&BASE64_STANDARD.decode(text).map_err(|_| Unfit::Base64)?),
        }
    })
}

/// Steps over the next value and returns its text.
pub fn locate<'a>(jiter: &mut Jiter<'a>) -> Result<&'a [u8], JiterError> {
    let peek = jiter.peek()?;
    locate_known(jiter, peek)
}

fn locate_known<'a>(jiter: &mut Jiter<'a>, peek: Peek) -> Result<&'a [u8], JiterError> {
    let start = jiter.current_index();
    jiter.known_skip(peek)?;
    Ok(jiter.slice_to_current(start))
}

/// The named members of an object, or the nameless items of an array.
fn parts(json: &[u8]) -> Result<Vec<(String, &[u8])>, JiterError> {
    let (mut jiter, mut parts) = (Jiter::new(json), Vec::new());
    if json.starts_with(b"[") {
        let mut next = jiter.next_array()?;
        while let Some(peek) = next {
            parts.push((String::new(), locate_known(&mut jiter, peek)?));
            next = jiter.array_step()?;
        }
    } else {
        let mut next = jiter.next_object()?.map(str::to_owned);
        while let Some(name) = next {
            parts.push((name, locate(&mut jiter)?));
            next = jiter.next_key()?.map(str::to_owned);
        }
    }
    Ok(parts)
}

fn member<'a>(parts: &[(String, &'a [u8])], name: &str) -> &'a [u8] {
    parts.iter().find(|(own, _)| own == name).map_or(b"null", |(_, json)| json)
}

fn read_variable_decimal(json: &[u8], builder: &mut ColumnBuilder) -> Result<(), Unfit> {
    let parts = parts(json).map_err(|_| Unfit::Type)?;
    let Value::Int(scale) = bare(member(&parts, "scale"))? else { return Err(Unfit::Type) };
    let scale = scale.try_into().map_err(|_| Unfit::Number)?;
    with_base64(member(&parts, "value"), |bytes| builder.push(Value::Decimal(Decimal::Unscaled { bytes, scale })))
}

fn read_nested(field: &Type, json: &[u8], builder: &mut ColumnBuilder, hints: &mut Hints) -> Result<(), Unfit> {
    if field.meaning == Meaning::VariableDecimal {
        return read_variable_decimal(json, builder);
    }
    let parts = parts(json).map_err(|_| Unfit::Utf8)?;
    match (&field.carrier, json[0], builder.children()) {
        (Carrier::List(item), b'[', [items]) => {
            parts.iter().try_for_each(|(_, json)| read(item, json, items, hints))?
        }
        (Carrier::Map(value), b'{', [entries]) => {
            for (key, json) in &parts {
                let [keys, values] = entries.children() else { return Err(Unfit::Type) };
                keys.push(Value::Text(key))?;
                read(value, json, values, hints)?;
                entries.close();
            }
        }
        (Carrier::Struct(fields), b'{', builders) if fields.len() == builders.len() && !fields.is_empty() => {
            for ((name, field), builder) in fields.iter().zip(builders) {
                read(field, member(&parts, name), builder, hints)?;
            }
        }
        _ => return Err(Unfit::Type),
    }
    builder.close();
    Ok(())
}

/// Without a schema the column's type says how to read the value. A column that has none yet takes
/// one that loses nothing: boolean, bigint, or else the value's text.
fn read_untyped(json: &[u8], builder: &mut ColumnBuilder, hints: &mut Hints) -> Result<(), Unfit> {
    if *builder.data_type() == DataType::Null {
        builder.adopt(match bare(json) {
            Ok(Value::Bool(_)) => DataType::Boolean,
            Ok(Value::Int(_)) => DataType::Int64,
            _ => DataType::Utf8,
        });
    }
    match (json[0], builder.data_type()) {
        (b'{', DataType::Decimal128(..)) => read_variable_decimal(json, builder),
        (b'{' | b'[', DataType::Utf8) => builder.push_utf8(json),
        (b'{' | b'[', _) => Err(Unfit::Type),
        (b'"', DataType::Binary) => with_base64(json, |bytes| builder.push(Value::Bytes(bytes))),
        (b'"', &DataType::Decimal128(_, scale)) => match notation(json, hints)? {
            DecimalNotation::Text => with_text(json, |text| builder.push_utf8(text)),
            DecimalNotation::Base64 => with_base64(json, |bytes| {
                builder.push(Value::Decimal(Decimal::Unscaled { bytes, scale: scale.into() }))
            }),
        },
        (b'"', _) => with_text(json, |text| builder.push_utf8(text)),
        (_, DataType::Date32) => builder.push(Meaning::Date.apply(bare(json)?)),
        (_, DataType::Timestamp(..)) => {
            let value = bare(json)?;
            let unit = match (hints.digits, value) {
                (None, Value::Int(count)) if (1..=LAST_MILLISECOND).contains(&count.unsigned_abs()) => {
                    return Err(Unfit::AmbiguousUnit);
                }
                (Some(..=3), _) => MILLI,
                (Some(7..), _) => 1,
                _ => MICRO,
            };
            builder.push(Meaning::Timestamp { unit, zoned: false }.apply(value))
        }
        (_, DataType::Int64) if !hints.declared => {
            builder.push(bare(json)?).map_err(|unfit| if unfit == Unfit::Number { Unfit::Undeclared } else { unfit })
        }
        _ => builder.push(bare(json)?),
    }
}

/// `"1234"` is both a number and base64. So a column goes by the config, or by its first value that can be only one.
fn notation(json: &[u8], hints: &mut Hints) -> Result<DecimalNotation, Unfit> {
    if let Some(notation) = hints.notation {
        return Ok(notation);
    }
    let text = &json[1..json.len() - 1];
    let is_number =
        text.iter().any(u8::is_ascii_digit) && text.iter().all(|byte| byte.is_ascii_digit() || b".-".contains(byte));
    match (is_number, BASE64_STANDARD.decode(text).is_ok_and(|bytes| !bytes.is_empty())) {
        (true, true) => Err(Unfit::AmbiguousDecimal),
        (true, false) => Ok(*hints.notation.insert(DecimalNotation::Text)),
        (false, true) => Ok(*hints.notation.insert(DecimalNotation::Base64)),
        // A word such as NAN, which fits neither way.
        (false, false) => Ok(DecimalNotation::Text),
    }
}

pub fn visit(json: &[u8], visitor: &mut dyn FnMut(Value)) {
    match json.first() {
        Some(b'{' | b'[') => parts(json).unwrap_or_default().iter().for_each(|(name, json)| {
            if !name.is_empty() {
                visitor(Value::Bytes(name.as_bytes()));
            }
            visit(json, visitor);
        }),
        Some(b'"') => with_text(json, |text| {
            visitor(Value::Bytes(text));
            Ok(())
        })
        .unwrap_or_default(),
        Some(b'n') => visitor(Value::Null),
        _ => visitor(bare(json).unwrap_or(Value::Null)),
    }
}
