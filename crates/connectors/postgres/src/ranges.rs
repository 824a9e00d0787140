//! Cuts a table into ranges: of pages, to read side by side, or of keys, to read one after another.

use tidemill_model::Result;
use tidemill_sync::{joined, quote};

use crate::connection::Session;
use crate::{literal, name_list};

/// A smaller table is read faster than a second connection is made.
const PAGES_A_READER: u64 = 2048;
/// Readers take ranges of this size in turn, so that they end together.
const PAGES_A_RANGE: u64 = 2048;

pub(crate) fn readers_for(pages: u64) -> usize {
    (pages / PAGES_A_READER).max(1) as usize
}

/// Conditions that together match each row once. The last is open, since the table may have grown.
pub(crate) fn of_pages(pages: u64) -> impl Iterator<Item = String> + Send {
    (0..pages.max(1)).step_by(PAGES_A_RANGE as usize).map(move |first| match first + PAGES_A_RANGE {
        end if end < pages => format!("ctid >= '({first},0)' AND ctid < '({end},0)'"),
        _ => format!("ctid >= '({first},0)'"),
    })
}

pub(crate) struct KeyRange {
    pub condition: String,
    /// Its last key, unless it runs to the table's end.
    pub last: Option<Vec<String>>,
}

/// The next `rows` rows of a table in the order of its key.
pub(crate) fn of_keys(
    session: &Session,
    (table, key): (&str, &[String]),
    after: Option<&[String]>,
    rows: u64,
) -> Result<KeyRange> {
    let names = name_list(key);
    let compare = |operator: &str, values: &[String]| {
        format!("({names}) {operator} ({})", joined(values, ", ", |it| literal(it)))
    };
    let from = after.map_or("true".into(), |after| compare(">", after));
    let texts = joined(key, ", ", |name| format!("{}::text", quote(name)));
    let last = format!(
        "SELECT {texts} FROM (SELECT {names} FROM {table} WHERE {from} ORDER BY {names} OFFSET {rows} LIMIT 1) last"
    );
    let last: Option<Vec<_>> = session.rows(&last)?.pop().map(|row| (0..key.len()).map(|at| row.text(at)).collect());
    let condition = last.as_ref().map_or(from.clone(), |last| format!("{from} AND {}", compare("<=", last)));
    Ok(KeyRange { condition, last })
}
