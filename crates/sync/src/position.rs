use serde::{Deserialize, Serialize};
use tidemill_model::{Error, Result};

use crate::seen::Remembered;

const FORMAT: u32 = 1;

/// What a destination keeps for a stream, committed with its rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub format: u32,
    /// The piece of work that committed it, so that trying that work again does not append twice.
    pub work: String,
    /// What it was read with. A position means nothing to a read of something else.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Remembered>,
}

impl Position {
    pub(crate) fn decode(text: &str) -> Result<Self> {
        match serde_json::from_str::<Self>(text) {
            Ok(position) if position.format == FORMAT => Ok(position),
            _ => Err(Error::precondition("its position in the destination is damaged, or from a newer tidemill")
                .remedy("upgrade tidemill, or drop the table so that the next sync loads it anew")),
        }
    }

    pub(crate) fn encode(self) -> Result<String> {
        serde_json::to_string(&Self { format: FORMAT, ..self }).map_err(Error::internal)
    }
}
