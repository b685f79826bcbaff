//! Avro's binary encoding. `None` always means that the bytes do not match the schema.

use sluicebox_change::Value;

use crate::types::{Carrier, Type};

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn long(&mut self) -> Option<i64> {
        let (first, rest) = self.0.split_first()?;
        let zigzag = if *first < 0x80 {
            self.0 = rest;
            u64::from(*first)
        } else {
            self.long_varint()?
        };
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline(always)]
    fn long_varint(&mut self) -> Option<u64> {
        let mut number = 0;
        for (at, byte) in self.0.iter().take(10).enumerate() {
            number |= u64::from(byte & 0x7f) << (7 * at);
            if *byte < 0x80 {
                self.0 = &self.0[at + 1..];
                return (at < 9 || *byte < 2).then_some(number);
            }
        }
        None
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.long()?;
        self.take(length.try_into().ok()?)
    }

    /// Reads the union's branch, if the type has one.
    #[inline(always)]
    pub fn is_null(&mut self, field: &Type) -> Option<bool> {
        let Some(null_branch) = field.null_branch else { return Some(false) };
        match self.take(1)?[0] {
            zigzag @ (0 | 2) => Some(zigzag / 2 == null_branch),
            _ => None,
        }
    }

    /// Calls `item` for each item of an array or entry of a map.
    pub fn items(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let left = self.0.len();
                item(self)?;
                // Items that take no bytes would let a few bytes ask for endless work.
                (self.0.len() < left).then_some(())?;
            }
        }
    }

    /// A value that is not a collection. Text comes as bytes, not yet known to be UTF-8.
    #[inline(always)]
    pub fn plain(&mut self, carrier: &'a Carrier) -> Option<Value<'a>> {
        Some(match carrier {
            Carrier::Int16 | Carrier::Int32 | Carrier::Int64 => Value::Int(self.long()?),
            Carrier::Text | Carrier::Bytes => Value::Bytes(self.bytes()?),
            Carrier::Bool => Value::Bool(*[false, true].get(usize::from(self.take(1)?[0]))?),
            Carrier::Float => Value::Float(f32::from_le_bytes(self.take(4)?.try_into().ok()?)),
            Carrier::Double => Value::Double(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            Carrier::Fixed(length) => Value::Bytes(self.take(*length)?),
            Carrier::Enum(symbols) => Value::Text(symbols.get(usize::try_from(self.long()?).ok()?)?),
            _ => Value::Null,
        })
    }

    /// Steps over one value and returns its bytes.
    #[inline(always)]
    pub fn locate(&mut self, field: &Type) -> Option<&'a [u8]> {
        let start = self.0;
        if !self.is_null(field)? {
            self.skip(&field.carrier)?;
        }
        Some(&start[..start.len() - self.0.len()])
    }

    #[inline(always)]
    pub fn skip(&mut self, carrier: &Carrier) -> Option<()> {
        match carrier {
            Carrier::Int16 | Carrier::Int32 | Carrier::Int64 => self.long().map(drop),
            Carrier::Text | Carrier::Bytes => self.bytes().map(drop),
            _ => {
                let mut cursor = Cursor(self.0);
                cursor.walk(carrier, &mut |_| ())?;
                self.take(self.0.len() - cursor.0.len()).map(drop)
            }
        }
    }

    /// Passes on each plain value within one that is known not to be NULL.
    pub fn walk(&mut self, carrier: &'a Carrier, visitor: &mut dyn FnMut(Value)) -> Option<()> {
        match carrier {
            Carrier::List(item) => self.items(|cursor| cursor.visit(item, visitor)),
            Carrier::Map(value) => self.items(|cursor| {
                visitor(Value::Bytes(cursor.bytes()?));
                cursor.visit(value, visitor)
            }),
            Carrier::Struct(fields) => fields.iter().try_for_each(|(_, field)| self.visit(field, visitor)),
            _ => self.plain(carrier).map(visitor),
        }
    }

    pub fn visit(&mut self, field: &'a Type, visitor: &mut dyn FnMut(Value)) -> Option<()> {
        let carrier = if self.is_null(field)? { &Carrier::Null } else { &field.carrier };
        self.walk(carrier, visitor)
    }
}
