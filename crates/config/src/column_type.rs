//! The types that `columns` can declare.

use std::fmt;
use std::str::FromStr;

use crate::text::written_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Binary,
    Date,
    /// `digits` of a second say which unit a bare count is in.
    Timestamp {
        zoned: bool,
        digits: Option<u8>,
    },
}

impl FromStr for ColumnType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (name, arguments) = lower.trim().trim_end_matches(')').split_once('(').unwrap_or((lower.trim(), ""));
        let arguments = arguments.split_terminator(',').map(|number| number.trim().parse().ok());
        let arguments: Option<Vec<u8>> = arguments.collect();
        let closed = text.matches('(').count() == text.matches(')').count();
        Ok(match (name.trim(), arguments.as_deref().filter(|_| closed)) {
            ("boolean" | "bool", Some([])) => Self::Boolean,
            ("smallint" | "short", Some([])) => Self::SmallInt,
            ("int" | "integer", Some([])) => Self::Int,
            ("bigint" | "long", Some([])) => Self::BigInt,
            ("float" | "real", Some([])) => Self::Float,
            ("double" | "double precision", Some([])) => Self::Double,
            ("decimal" | "numeric", Some(&[precision @ 1..=38])) => Self::Decimal { precision, scale: 0 },
            ("decimal" | "numeric", Some(&[precision @ 1..=38, scale])) if scale <= precision => {
                Self::Decimal { precision, scale }
            }
            ("decimal" | "numeric", _) => {
                return Err(format!(
                    "`{text}` is not a decimal type. Write \"decimal(18,2)\", in quotes, with at most 38 digits"
                ));
            }
            ("string" | "text" | "varchar" | "char", _) => Self::String,
            ("binary" | "bytea", Some([])) => Self::Binary,
            ("date", Some([])) => Self::Date,
            (name @ ("timestamp" | "timestamptz" | "timestamp_ntz"), Some(digits @ ([] | [0..=9]))) => {
                Self::Timestamp { zoned: name != "timestamp_ntz", digits: digits.first().copied() }
            }
            _ => {
                return Err(format!(
                    "`{text}` is not a type. Use boolean, smallint, int, bigint, float, double, \"decimal(p,s)\", \
                     string, binary, date, timestamp or timestamp_ntz"
                ));
            }
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(formatter, "decimal({precision},{scale})"),
            Self::Timestamp { zoned, digits } => {
                formatter.write_str(if *zoned { "timestamp" } else { "timestamp_ntz" })?;
                digits.map_or(Ok(()), |digits| write!(formatter, "({digits})"))
            }
            plain => formatter.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}

written_as_text!(ColumnType);
