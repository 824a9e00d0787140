//! The common cron rules, under names.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TimeOfDay, Weekday};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping, such as { minute: 20 }")]
pub struct Hourly {
    /// From 0 to 59.
    pub minute: Minutes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a minute from 0 to 59, or a list of them")]
pub enum Minutes {
    One(u8),
    Several(Vec<u8>),
}

impl Minutes {
    pub fn all(&self) -> &[u8] {
        match self {
            Self::One(minute) => std::slice::from_ref(minute),
            Self::Several(minutes) => minutes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping, such as { time: \"06:00\" }")]
pub struct Daily {
    /// Such as `"06:00"`.
    pub time: TimeOfDay,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping, such as { day: sat, time: \"06:00\" }")]
pub struct Weekly {
    /// `mon` to `sun`, or the whole name.
    pub day: Weekday,
    /// Such as `"06:00"`.
    pub time: TimeOfDay,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping, such as { day: 1, time: \"06:00\" }")]
pub struct Monthly {
    /// From 1 to 31. In a month that lacks it, the last day.
    pub day: u8,
    /// Such as `"06:00"`.
    pub time: TimeOfDay,
}
