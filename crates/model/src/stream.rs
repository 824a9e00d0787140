use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, is_default};

/// One table, view, query or set of files, or a glob of tables or files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a mapping, such as { name: public.orders }")]
pub struct Stream {
    /// A table or view, a path under a file source, or a glob. A later entry overrides an earlier glob.
    pub name: String,
    /// Names or globs that this entry's glob leaves out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// SQL to read in place of a table; `name` then only names the stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// Read everything, or what changed. Only `simulate` takes `cdc`. Default: `full_refresh`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sync: SyncMode,
    /// The column that rises when a row is added or changed. Files need none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// How far behind the cursor is read again. Default: `5m` for a time, 1000 for a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookback: Option<Lookback>,
    /// The columns that identify a row. Default: the primary key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key: Vec<String>,
    /// The name in the destination, with or without a schema. Default: the source's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// Default: `overwrite` for a full refresh; else `merge` with a key and `append` with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write: Option<WriteMode>,
    /// Accept that PostgreSQL's row-level security hides rows. Default: such a table is an error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub row_security: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SyncMode {
    #[default]
    FullRefresh,
    Incremental,
    Cdc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WriteMode {
    Overwrite,
    Append,
    Merge,
    Replace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a duration such as 5m, or a whole number")]
pub enum Lookback {
    Count(u32),
    Time(Duration),
}
