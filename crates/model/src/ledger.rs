use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Name, PipelineId, RunId, RunState, Trigger};

/// One decision about a pipeline, stored in the transaction that makes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    #[serde(flatten)]
    pub decision: Decision,
    #[serde(flatten)]
    pub pipeline: PipelineId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rule: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Decision {
    Applied {
        version: u32,
    },
    Deleted,
    Paused {
        until: Option<Timestamp>,
        reason: Option<String>,
    },
    Resumed,
    Waiting {
        run: RunId,
        reason: WaitReason,
        due: Timestamp,
    },
    Started {
        run: RunId,
        trigger: Trigger,
        due: Timestamp,
        version: u32,
        attempt: u32,
    },
    Finished {
        run: RunId,
        outcome: RunState,
    },
    /// `count` due times in a row, from `due` on, start nothing.
    Skipped {
        reason: SkipReason,
        due: Timestamp,
        count: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitReason {
    Overlap,
    Capacity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    Overlap,
    Paused,
    Missed,
}
