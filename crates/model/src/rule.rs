use std::borrow::Cow;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tidemill_calendar::Cadence;

use crate::{Error, Name, Result, is_default};

/// When a pipeline runs. It takes one of `every` and `cron`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a rule, such as { every: 1h }")]
pub struct Rule {
    /// Shown in the history. Default: `1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Due at each multiple of this interval since 1970, in UTC. At least `1s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Duration>,
    /// Five cron fields, a macro such as `@daily`, or `never`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    /// The IANA zone in which `cron` is read. Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// Delays each scheduled start by up to this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter: Option<Duration>,
    /// What a due time does while the pipeline is active. Default: `skip`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overlap: Overlap,
    /// Which missed due times still run. Default: `one`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub catch_up: CatchUp,
}

impl Rule {
    /// The rule's due times. An error comes with the field at fault, if it is one field.
    pub fn cadence(&self) -> Result<Cadence, (Option<&'static str>, Error)> {
        let field = |name| move |refusal: tidemill_calendar::Refusal| (Some(name), refusal.into());
        self.timezone.as_deref().map(tidemill_calendar::zone).transpose().map_err(field("timezone"))?;
        match (self.every, &self.cron) {
            (Some(every), None) => Cadence::every(*every).map_err(field("every")),
            (None, Some(cron)) => Cadence::cron(cron, self.timezone.as_deref()).map_err(field("cron")),
            (None, None) => {
                Err((None, Error::invalid("the rule doesn't say when").remedy("give it `every` or `cron`")))
            }
            (Some(_), Some(_)) => {
                Err((None, Error::invalid("the rule has both `every` and `cron`").remedy("keep one")))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overlap {
    #[default]
    Skip,
    Wait,
    Queue,
    Allow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CatchUp {
    #[default]
    One,
    All,
    None,
}

/// A duration as documents spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration(pub tidemill_calendar::Duration);

impl Deref for Duration {
    type Target = tidemill_calendar::Duration;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A bare number goes to the parser too, which says that it lacks a unit.
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map(Self).map_err(de::Error::custom)
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^([0-9.]+ ?(ns|us|µs|ms|s|m|h|d|w) ?)+$" })
    }
}
