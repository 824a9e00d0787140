//! What a source implements if it has a log of its changes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidemill_model::{Error, Result};

use crate::{Changes, Read, Reading, Shape, Table, Watch};

/// A place in a log. Later places are higher.
pub type Point = u64;

pub type Followed<'a> = (&'a Table, &'a Shape);

/// Tells of the changes to a table that its log leaves out, after which it must be read again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// Changes with its columns and its partitions.
    pub layout: String,
    /// Where both of these have changed, its rows may have been rewritten.
    pub storage: String,
    pub definition: String,
    /// Of its enums. It only grows, unless one is renamed.
    pub labels: String,
}

impl Revision {
    pub(crate) fn keeps_rows_of(&self, earlier: &Self) -> bool {
        self.layout == earlier.layout
            && self.labels.starts_with(&earlier.labels)
            && (self.storage == earlier.storage || self.definition == earlier.definition)
    }
}

/// What a log holds for one follower.
pub struct Span {
    /// The earliest place that it can be read from.
    pub start: Option<Point>,
    pub end: Point,
    /// For each table whose changes it holds: a text that stays the same for as long as it has held them all.
    pub tokens: Vec<Option<String>>,
    /// Why a place before `start` is gone.
    pub loss: String,
    pub notes: Vec<String>,
}

/// Each `follower` is a name of up to 63 lower-case letters, digits and `_`.
pub trait Log: Sync {
    /// Changes nothing. If the server is not set up, the error has the statements that are missing.
    fn look(&self, follower: &str, tables: &[Followed], watch: &Watch) -> Result<Span>;

    /// Makes it hold the changes of these tables and no others. Returns their tokens.
    fn subscribe(&self, follower: &str, tables: &[Followed], watch: &Watch) -> Result<Vec<String>>;

    /// A place after all that has been committed, which a tail will reach.
    fn end(&self, watch: &Watch) -> Result<Point>;

    /// Tells this log from one that was reset, and has come to the same place again.
    fn seal(&self, _point: Point, _watch: &Watch) -> Result<String> {
        Ok(String::new())
    }

    /// With `is_first`, nothing before the snapshot is wanted any more.
    fn snapshot<'a>(
        &'a self,
        follower: &str,
        tables: &[Followed],
        is_first: bool,
        watch: &'a Watch,
    ) -> Result<Box<dyn Snapshot + 'a>>;

    /// The streams of [`Changes`] are numbered as `reads` are.
    fn tail<'a>(
        &'a self,
        follower: &str,
        reads: &'a [Read],
        from: Point,
        watch: &'a Watch,
    ) -> Result<Box<dyn Tail + 'a>>;

    /// How many bytes the server keeps for the follower's sake.
    fn retained(&self, _follower: &str, _watch: &Watch) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Removes all that the follower has made at the source.
    fn release(&self, _follower: &str, _watch: &Watch) -> Result<()> {
        Ok(())
    }
}

/// Fails with the statements that are missing, if there are any.
pub fn refuse_unless_set_up(server: &str, missing: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    let missing = crate::joined(missing.into_iter().flatten(), "", |statement| format!("\n    {statement}"));
    let refusal = || {
        Error::precondition(format!("{server} isn't set up for `cdc`"))
            .remedy(format!("as an administrator, run:{missing}"))
    };
    missing.is_empty().ok_or_else(refusal)
}

/// Tables as they were at one place in the log.
pub trait Snapshot {
    fn point(&self) -> Point;

    fn read<'a>(&'a self, read: &'a Read, watch: &'a Watch) -> Result<Reading<'a>>;
}

pub trait Tail: Send {
    /// Reads a little further, or waits a few hundredths of a second.
    fn next(&mut self, changes: &mut Changes) -> Result<Passed>;

    /// Lets the server forget what lies before this place.
    fn acknowledge(&mut self, _point: Point) -> Result<()> {
        Ok(())
    }
}

pub enum Passed {
    /// A transaction begins. It is not yet in a table that stands at this place or before.
    Begin(Point),
    More,
    /// All transactions before this place are whole. The last was committed at this time.
    End(Point, Option<Timestamp>),
    Nothing,
}
