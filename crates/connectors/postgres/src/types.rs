//! PostgreSQL's types as kinds, and back.

use std::collections::HashMap;

use tidemill_sync::data::{Column, Kind, Native};
use tokio_postgres::types::{self as pg, Type};

use crate::SYSTEM;

/// Types below this id are the same on every server.
pub(crate) const FIRST_CUSTOM: u32 = 10_000;

/// A type as a column has it.
#[derive(Clone)]
pub(crate) struct Declared {
    pub id: u32,
    pub modifier: i32,
    pub name: String,
}

/// What a type that is not built in is made of.
pub(crate) enum Custom {
    Domain(Declared),
    Array(u32),
}

pub(crate) type Customs = HashMap<u32, Custom>;

/// The built-in type that has the same values: a domain's base, or text for an enum, a composite or an extension's type.
fn portable(declared: &Declared, customs: &Customs) -> Declared {
    let plain = |it: Type, name: &str| Declared { id: it.oid(), modifier: -1, name: name.into() };
    // The `reg` types are ids of this database's own objects.
    let is_local =
        |it: &Type| it.name().trim_start_matches('_').starts_with("reg") || matches!(it.kind(), pg::Kind::Pseudo);
    match (Type::from_oid(declared.id), customs.get(&declared.id)) {
        (Some(known), _) if !is_local(&known) && !known.name().ends_with("aclitem") => declared.clone(),
        (_, Some(Custom::Domain(base))) => portable(base, customs),
        (_, Some(Custom::Array(item))) => {
            let item = portable(&Declared { id: *item, ..declared.clone() }, customs);
            let is_its_array = |it: &Type| matches!(it.kind(), pg::Kind::Array(of) if of.oid() == item.id);
            match (0..FIRST_CUSTOM).filter_map(Type::from_oid).find(is_its_array) {
                Some(array) => Declared { id: array.oid(), name: format!("{}[]", item.name), ..item },
                None => plain(Type::TEXT_ARRAY, "text[]"),
            }
        }
        _ => plain(Type::TEXT, "text"),
    }
}

/// The kind, and the limit of a type that is narrower than its kind.
fn kind_of(known: &Type, modifier: i32) -> (Kind, Option<u32>) {
    let (digits, length) =
        (u32::try_from(modifier).ok().filter(|digits| *digits < 6), u32::try_from(modifier - 4).ok());
    match *known {
        Type::BOOL => (Kind::Bool, None),
        Type::INT2 => (Kind::Int16, None),
        Type::INT4 => (Kind::Int32, None),
        Type::INT8 => (Kind::Int64, None),
        Type::FLOAT4 => (Kind::Float32, None),
        Type::FLOAT8 => (Kind::Float64, None),
        Type::NUMERIC => {
            let Some(packed) = length else { return (Kind::Numeric, None) };
            // The scale is eleven bits with a sign.
            let scale = i64::from((packed & 0x7ff) ^ 1024) - 1024;
            let kind = Kind::decimal((packed >> 16).into(), scale);
            let limit = (kind == Kind::Numeric).then_some(scale.max(0) as u32);
            (kind, limit)
        }
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => (Kind::Text, length),
        Type::JSON | Type::JSONB => (Kind::Json, None),
        Type::BYTEA => (Kind::Bytes, None),
        Type::UUID => (Kind::Uuid, None),
        Type::DATE => (Kind::Date, None),
        Type::TIME => (Kind::Time, digits),
        Type::TIMESTAMP => (Kind::Timestamp, digits),
        Type::TIMESTAMPTZ => (Kind::TimestampTz, digits),
        Type::INT2_VECTOR | Type::OID_VECTOR => (Kind::Opaque, None),
        _ => match known.kind() {
            pg::Kind::Array(item) => (Kind::List(Box::new(kind_of(item, modifier).0)), None),
            _ => (Kind::Opaque, None),
        },
    }
}

/// A column of a type that every server has.
pub(crate) fn column(name: String, declared: &Declared, customs: &Customs) -> Column {
    let Declared { id, modifier, name: type_name } = portable(declared, customs);
    let (kind, limit) = Type::from_oid(id).map_or((Kind::Opaque, None), |known| kind_of(&known, modifier));
    // Any array may turn out to have several dimensions.
    let guessed = matches!(kind, Kind::List(_));
    Column { native: Some(Native { system: SYSTEM, name: type_name, limit }), guessed, ..Column::new(name, kind) }
}

fn name_of(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "boolean",
        Kind::Int16 => "smallint",
        Kind::Int32 => "integer",
        Kind::Int64 => "bigint",
        Kind::Float32 => "real",
        Kind::Float64 => "double precision",
        Kind::Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
        Kind::Numeric => "numeric",
        Kind::Text | Kind::Opaque => "text",
        // `jsonb` would reorder keys, drop repeated ones and refuse \u0000.
        Kind::Json => "json",
        Kind::Bytes => "bytea",
        Kind::Uuid => "uuid",
        Kind::Date => "date",
        Kind::Time => "time without time zone",
        Kind::Timestamp => "timestamp without time zone",
        Kind::TimestampTz => "timestamp with time zone",
        Kind::List(item) => return format!("{}[]", name_of(item)),
    }
    .into()
}

pub(crate) fn store_as(column: &Column) -> Column {
    match (&column.native, &column.kind) {
        // As text, an array keeps its dimensions and bounds.
        (Some(Native { system: SYSTEM, .. }), Kind::List(_)) => {
            Column { kind: Kind::Opaque, guessed: false, ..column.clone() }
        }
        (Some(Native { system: SYSTEM, .. }), _) => column.clone(),
        (_, kind) => {
            let native = Some(Native { system: SYSTEM, name: name_of(kind), limit: None });
            Column { kind: if *kind == Kind::Opaque { Kind::Text } else { kind.clone() }, native, ..column.clone() }
        }
    }
}

/// Whether the codec knows this kind's binary form. Any other travels as text.
pub(crate) fn is_binary(kind: &Kind) -> bool {
    !matches!(kind, Kind::Numeric | Kind::Opaque | Kind::List(_))
}
