//! A run's log. A long one keeps its head and its tail.

use rusqlite::Connection;
use tidemill_model::{Result, RunId};

use crate::Store;
use crate::changes::execute;

pub const LOG_HEAD_BYTES: u64 = 512 << 10;
pub const LOG_TAIL_BYTES: u64 = 512 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct LogPiece {
    /// How many bytes the run wrote before it.
    pub start: u64,
    pub text: String,
}

impl LogPiece {
    pub fn end(&self) -> u64 {
        self.start + self.text.len() as u64
    }
}

pub(crate) fn append(store: &Connection, run: RunId, piece: &LogPiece) -> rusqlite::Result<()> {
    execute(store, "INSERT INTO logs VALUES (?1, ?2, ?3)", (run, piece.start as i64, &piece.text))?;
    let tail = piece.end().saturating_sub(LOG_TAIL_BYTES);
    if tail <= LOG_HEAD_BYTES {
        return Ok(());
    }
    let sql = "DELETE FROM logs WHERE run = ?1 AND start >= ?2 AND start < ?3 AND start + octet_length(text) <= ?3";
    execute(store, sql, (run, LOG_HEAD_BYTES as i64, tail as i64))
}

impl Store {
    /// The pieces that start at `from` or later, in order.
    pub fn log(&self, run: RunId, from: u64) -> Result<Vec<LogPiece>> {
        let sql = "SELECT start, text FROM logs WHERE run = ?1 AND start >= ?2 ORDER BY start";
        self.rows(sql, (run, i64::try_from(from).unwrap_or(i64::MAX)), |row| {
            Ok(LogPiece { start: row.get::<_, i64>(0)?.unsigned_abs(), text: row.get(1)? })
        })
    }
}
