//! Declared types as kinds, and back. SQLite lacks most types, so their text is kept under a name that says which.

use rusqlite::types::ValueRef;
use tidemill_sync::data::{Column, Kind, Native, Value};

const SYSTEM: &str = "sqlite";

/// With no type that means anything, only the values can tell.
pub(crate) fn kind_of(declared: &str) -> Option<Kind> {
    let declared = declared.to_ascii_uppercase();
    let (name, size) = declared.split_once('(').unwrap_or((&declared, ""));
    let mut size = size.trim_end_matches(')').split(',').map(|number| number.trim().parse::<i64>().ok());
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    Some(match name.trim().trim_end_matches("_TEXT") {
        "BOOL" | "BOOLEAN" => Kind::Bool,
        "DATE" => Kind::Date,
        "TIME" => Kind::Time,
        "DATETIME" | "TIMESTAMP" => Kind::Timestamp,
        "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" => Kind::TimestampTz,
        "UUID" => Kind::Uuid,
        "JSON" if keeps_text(&declared) => Kind::Json,
        "DECIMAL" | "NUMERIC" => Kind::decimal(size.next().flatten().unwrap_or(0), size.next().flatten().unwrap_or(0)),
        _ if has(&["INT"]) => Kind::Int64,
        _ if has(&["CHAR", "CLOB", "TEXT", "JSON", "STRING"]) => Kind::Text,
        _ if has(&["BLOB"]) => Kind::Bytes,
        _ if has(&["REAL", "FLOA", "DOUB"]) => Kind::Float64,
        _ => return None,
    })
}

/// Whether text stays text in a column of this type. Elsewhere SQLite makes a number of whatever looks like one.
pub(crate) fn keeps_text(declared: &str) -> bool {
    let declared = declared.to_ascii_uppercase();
    declared.is_empty()
        || !declared.contains("INT") && ["CHAR", "CLOB", "TEXT", "BLOB"].iter().any(|part| declared.contains(part))
}

pub(crate) fn column(name: String, declared: String) -> Column {
    let kind = kind_of(&declared).unwrap_or(Kind::Text);
    Column { native: Some(Native { system: SYSTEM, name: declared, limit: None }), ..Column::new(name, kind) }
}

pub(crate) fn store_as(source: &Column) -> Column {
    let declared = match &source.kind {
        Kind::Bool => "BOOLEAN".into(),
        Kind::Int16 | Kind::Int32 | Kind::Int64 => "INTEGER".into(),
        Kind::Float32 | Kind::Float64 => "REAL".into(),
        // Where the source promises no type, a number that a float holds exactly stays a number.
        Kind::Decimal { precision: ..=15, .. } if source.guessed => "REAL".into(),
        Kind::Decimal { precision, scale } => format!("DECIMAL_TEXT({precision},{scale})"),
        Kind::Numeric => "NUMERIC_TEXT".into(),
        Kind::Text | Kind::Opaque => "TEXT".into(),
        Kind::Json | Kind::List(_) => "JSON_TEXT".into(),
        Kind::Uuid => "UUID_TEXT".into(),
        Kind::Bytes => "BLOB".into(),
        time @ (Kind::Date | Kind::Time | Kind::Timestamp | Kind::TimestampTz) => time.to_string().to_ascii_uppercase(),
    };
    Column { nullable: source.nullable, guessed: source.guessed, ..column(source.name.clone(), declared) }
}

#[inline]
pub(crate) fn value(stored: ValueRef<'_>) -> Option<Value<'_>> {
    match stored {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(Value::Int(number)),
        ValueRef::Real(number) => Some(Value::Float64(number)),
        ValueRef::Text(text) => Some(Value::Text(text)),
        ValueRef::Blob(bytes) => Some(Value::Bytes(bytes)),
    }
}

/// The kinds that every value of a column has fitted so far, the best first.
pub(crate) struct Candidates {
    kinds: Vec<Kind>,
    /// Text is only taken for something else where the column's type says so.
    read_from_text: Vec<Kind>,
    is_empty: bool,
    has_blob: bool,
}

impl Candidates {
    pub(crate) fn new(first: Option<&Kind>) -> Self {
        let mut read_from_text: Vec<_> = first.into_iter().cloned().collect();
        if matches!(first, Some(Kind::Date | Kind::Timestamp | Kind::TimestampTz)) {
            read_from_text.extend([Kind::Timestamp, Kind::TimestampTz]);
        }
        let kinds = [&read_from_text[..], &[Kind::Int64, Kind::Float64, Kind::Numeric, Kind::Bytes]].concat();
        Self { kinds, read_from_text, is_empty: first.is_none(), has_blob: false }
    }

    pub(crate) fn see(&mut self, value: Value) {
        self.is_empty = false;
        self.has_blob |= matches!(value, Value::Bytes(_));
        self.kinds.retain(|kind| match value {
            Value::Bytes(_) => *kind == Kind::Bytes,
            Value::Text(_) => self.read_from_text.contains(kind) && *kind != Kind::Bytes && value.fits(kind),
            _ => value.fits(kind),
        });
    }

    /// None for binary values among others: as text, they could not be told apart.
    pub(crate) fn best(&self) -> Option<Kind> {
        self.kinds.first().filter(|_| !self.is_empty).cloned().or((!self.has_blob).then_some(Kind::Text))
    }
}
