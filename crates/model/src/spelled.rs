//! The calendar's values, which documents spell as text.

use std::borrow::Cow;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

macro_rules! spelled {
    ($($name:ident $pattern:literal),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub tidemill_calendar::$name);

        impl Deref for $name {
            type Target = tidemill_calendar::$name;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                text(deserializer)?.parse().map(Self).map_err(de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": "string", "pattern": $pattern })
            }
        }
    )*};
}

spelled!(
    Duration "^([0-9.]+ ?(ns|us|µs|ms|s|m|h|d|w) ?)+$",
    Moment "^[0-9]{4}-[0-9]{2}-[0-9]{2}",
    Step "^[0-9]+ ?(minute|hour|day|week|month)s?$",
    TimeOfDay "^[0-9]{1,2}:[0-9]{2}(:00)?$",
    Weekday "^[A-Za-z]{3,9}$"
);

/// A bare number goes to the parser too, which says what it lacks.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    })
}
