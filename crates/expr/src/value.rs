use std::fmt;

use jiff::ZonedDateTime;
use jiff::tz::Offset;

use crate::{Fault, fail};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    Time(ZonedDateTime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    /// Not known before the expression is evaluated: NULL, or a variable.
    Any,
    Boolean,
    Number,
    Text,
    Time,
}

impl Type {
    /// The type that both are, if there can be one.
    pub(crate) fn meet(self, other: Self) -> Result<Self, Fault> {
        match (self, other) {
            (Self::Any, known) | (known, Self::Any) => Ok(known),
            _ if self == other => Ok(self),
            _ => fail(format!("expected {self}, and found {other}{}", self.hint(other))),
        }
    }

    fn hint(self, found: Self) -> &'static str {
        match (self, found) {
            (Self::Text, _) => "; (chararray) or ToString makes text",
            (Self::Number, Self::Text) => "; (long) or (double) reads a number, and CONCAT joins texts",
            (Self::Time, Self::Text) => "; ToDate reads a datetime",
            _ => "",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "a value",
            Self::Boolean => "true or false",
            Self::Number => "a number",
            Self::Text => "text",
            Self::Time => "a datetime",
        })
    }
}

impl Value {
    pub(crate) fn type_of(&self) -> Type {
        match self {
            Self::Null => Type::Any,
            Self::Boolean(_) => Type::Boolean,
            Self::Integer(_) | Self::Double(_) => Type::Number,
            Self::Text(_) => Type::Text,
            Self::Time(_) => Type::Time,
        }
    }

    pub(crate) fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }
}

/// NULL is the empty text, and a datetime is RFC 3339.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Boolean(value) => value.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Double(number) => write!(f, "{number:?}"),
            Self::Text(text) => text.fmt(f),
            Self::Time(time) if time.offset() == Offset::UTC => time.timestamp().fmt(f),
            Self::Time(time) => time.timestamp().display_with_offset(time.offset()).fmt(f),
        }
    }
}
