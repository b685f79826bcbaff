//! Masks over whole columns. All are deterministic, so that masked keys join and a replay changes nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray, make_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use aws_lc_rs::aead::NONCE_LEN;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::Mac;
use sluicebox_config::Mask;

use crate::Keyring;

const TOKEN_BYTES: usize = 16;
const NONCE_CHARACTERS: usize = NONCE_LEN / 3 * 4;

impl Keyring {
    /// Replaces each value that is not NULL by text. Arrays and structs keep their shape.
    pub fn mask(&self, mask: &Mask, column: &str, values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        match mask {
            Mask::Plaintext => Ok(values.clone()),
            Mask::Token { domain } => {
                let domain = domain.as_deref().unwrap_or(column);
                let (hmac, digits) = (self.hmac_for(&format!("token:{domain}")), number_length(domain));
                let mut scratch = Vec::new();
                map_values(values, &mut |value, out| {
                    let value = digits.and_then(|digits| bare_number(value, digits, &mut scratch)).unwrap_or(value);
                    let digest = hmac.clone().chain_update(value).finalize().into_bytes();
                    let token = sluicebox_change::hex_128(std::array::from_fn(|at| digest[at]));
                    out.extend_from_slice(&token);
                    Ok(())
                })
            }
            Mask::Encrypt => {
                let (hmac, version) = (self.hmac_for(&format!("nonce:{column}")), self.versions.len());
                let (prefix, mut message) = (format!("v{version}:"), Vec::new());
                map_values(values, &mut |value, out| {
                    let digest = hmac.clone().chain_update(value).finalize().into_bytes();
                    let nonce = std::array::from_fn(|at| digest[at]);
                    let sealed = self.versions[version - 1].values.seal_into(nonce, value, &mut message);
                    sealed.map_err(|error| ArrowError::ExternalError(error.into()))?;
                    out.extend_from_slice(prefix.as_bytes());
                    let start = out.len();
                    out.resize(start + (4 * message.len()).div_ceil(3), 0);
                    let encoded = BASE64_URL_SAFE_NO_PAD.encode_slice(&message, &mut out[start..]);
                    encoded.map(drop).map_err(|error| ArrowError::ExternalError(error.into()))
                })
            }
        }
    }
}

/// The part of each ciphertext that stands for its value under every key version: the nonce.
pub fn without_key_version(encrypted: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    map_values(encrypted, &mut |value, out| {
        let start = value.iter().position(|byte| *byte == b':').map_or(0, |colon| colon + 1);
        out.extend_from_slice(value.get(start..start + NONCE_CHARACTERS).unwrap_or(value));
        Ok(())
    })
}

/// Domains of numbers that sources spell in several ways, with the length to pad them to.
fn number_length(domain: &str) -> Option<usize> {
    match domain {
        "ssn" => Some(9),
        "pan" => Some(0),
        _ => None,
    }
}

/// A number without its separators, and with the leading zeros that a numeric column drops.
fn bare_number<'a>(value: &[u8], length: usize, digits: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    digits.clear();
    for byte in value.iter().filter(|byte| !matches!(byte, b' ' | b'-')) {
        digits.push(byte.is_ascii_digit().then_some(*byte)?);
    }
    while (1..length).contains(&digits.len()) {
        digits.insert(0, b'0');
    }
    (!digits.is_empty()).then_some(digits)
}

/// The type of a column after a mask that hides it.
pub fn masked_type(data_type: &DataType) -> DataType {
    let masked = |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(masked_type(field.data_type())));
    match data_type {
        DataType::Null => DataType::Null,
        DataType::List(item) => DataType::List(masked(item)),
        DataType::Map(entry, _) => DataType::Map(masked(entry), false),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(masked).collect()),
        _ => DataType::Utf8,
    }
}

/// Turns each plain value, as its text or its bytes, into what `write` appends.
fn map_values(
    values: &ArrayRef,
    write: &mut impl FnMut(&[u8], &mut Vec<u8>) -> Result<(), ArrowError>,
) -> Result<ArrayRef, ArrowError> {
    let plain: BinaryArray = match values.data_type() {
        DataType::Null => return Ok(values.clone()),
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            let data = values.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(map_values(&make_array(child.clone()), write)?.to_data()));
            let children = children.collect::<Result<_, ArrowError>>()?;
            let masked = data.into_builder().data_type(masked_type(values.data_type())).child_data(children);
            return Ok(make_array(masked.build()?));
        }
        DataType::Binary => values.as_binary().clone(),
        _ => cast(values, &DataType::Utf8)?.as_string::<i32>().clone().into(),
    };
    let mut offsets = Vec::with_capacity(plain.len() + 1);
    let mut bytes = Vec::with_capacity(plain.len() * 2 * TOKEN_BYTES);
    offsets.push(0);
    for value in &plain {
        value.map(|value| write(value, &mut bytes)).transpose()?;
        offsets.push(bytes.len() as i32);
    }
    Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), plain.nulls().cloned())?))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, ListArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    fn keyring(versions: u8) -> Keyring {
        Keyring::new([1; 32].into(), &(2..2 + versions).map(|byte| [byte; 32].into()).collect::<Vec<_>>()).unwrap()
    }

    fn masked(keyring: &Keyring, mask: &str, column: &str, values: impl Array + 'static) -> ArrayRef {
        keyring.mask(&mask.parse().unwrap(), column, &(Arc::new(values) as ArrayRef)).unwrap()
    }

    fn texts(array: &ArrayRef) -> Vec<Option<&str>> {
        array.as_string::<i32>().iter().collect()
    }

    /// The expected values were computed from docs/privacy.md with Python's `hmac` and `cryptography`.
    #[test]
    fn masks_follow_the_documented_constructions() {
        let values = || StringArray::from(vec![Some("ann@example.com"), None]);
        assert_eq!(
            texts(&masked(&keyring(1), "token", "email", values())),
            [Some("d78e0902c5b501555557ec43367b407d"), None]
        );
        assert_eq!(
            texts(&masked(&keyring(1), "encrypt", "email", values())),
            [Some("v1:iVqU2hKlPB_aIV6E73NcABmN5OBX0BG9ss_IQtEgaRyf3rql6UG8ZEDcPw"), None]
        );
    }

    #[test]
    fn a_domain_joins_columns_however_they_spell_a_number() {
        let keyring = keyring(1);
        let text = masked(&keyring, "token", "ssn", StringArray::from(vec!["012-34-5678"]));
        assert_eq!(&text, &masked(&keyring, "token:ssn", "tax_no", Int64Array::from(vec![12_345_678])));
        assert_ne!(&text, &masked(&keyring, "token", "tax_no", StringArray::from(vec!["012-34-5678"])));
        let codes = masked(&keyring, "token", "code", StringArray::from(vec!["007", "7"]));
        assert_ne!(texts(&codes)[0], texts(&codes)[1], "other domains keep every character");
    }

    #[test]
    fn a_new_key_version_changes_the_ciphertext_but_not_its_stable_part() {
        let [old, new] =
            [1, 2].map(|versions| masked(&keyring(versions), "encrypt", "a", StringArray::from(vec!["x"])));
        assert_ne!(&old, &new);
        assert_eq!(&without_key_version(&old).unwrap(), &without_key_version(&new).unwrap());
    }

    #[test]
    fn masks_reach_into_arrays() {
        let list = ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(5), None]), None]);
        let tokens = masked(&keyring(1), "token", "a", list);
        let alone = masked(&keyring(1), "token", "a", Int64Array::from(vec![Some(5), None]));
        assert_eq!(&tokens.as_list::<i32>().value(0), &alone);
        assert!(tokens.is_null(1));
    }
}
