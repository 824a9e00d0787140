//! Carries a store over from SQLite to PostgreSQL.

use tidemill_model::{Error, Result};

use crate::Store;
use crate::sql::{Cell, Connection, Insert, Value, args};

const BATCH_BYTES: usize = 8 << 20;

impl Store {
    /// Copies all of this file into a shared store that is empty, in one transaction. Returns the count of rows.
    pub fn move_to(&self, shared: &Self) -> Result<usize> {
        // In the order of their making, so that a row comes after any that it refers to.
        let sql = "SELECT name, instr(sql, 'AUTOINCREMENT') FROM sqlite_schema \
                   WHERE type = 'table' AND name NOT IN ('sqlite_sequence', 'leader') ORDER BY rowid";
        let tables = self.rows(sql, &[], |row| Ok((row.text(0)?.to_owned(), row.int(1)? > 0)))?;
        let is_used = || {
            Error::precondition("the new store is in use").remedy("stop its servers, and move into an empty database")
        };
        let moved = shared.lead()?.ok_or_else(is_used).and_then(|()| {
            shared.write(|to| {
                if !to
                    .rows("SELECT 1 FROM documents UNION ALL SELECT 1 FROM ledger LIMIT 1", &[], |_| Ok(()))?
                    .is_empty()
                {
                    return Err(is_used());
                }
                tables.iter().map(|(table, counts)| self.copy_table(table, *counts, to)).sum()
            })
        });
        shared.resign();
        moved
    }

    fn copy_table(&self, table: &str, counts: bool, to: &mut dyn Connection) -> Result<usize> {
        let kinds =
            self.rows("SELECT type FROM pragma_table_info(?1)", &args![table], |row| Ok(row.text(0)?.to_owned()))?;
        let (mut values, mut bytes, mut rows) = (Vec::new(), 0, 0);
        let mut flush = |values: Vec<Value>| match values.is_empty() {
            true => Ok(()),
            false => {
                to.insert(Insert { into: table, tail: "ON CONFLICT DO NOTHING", width: kinds.len(), values: &values })
            }
        };
        self.rows(&format!("SELECT * FROM {table}"), &[], |row| {
            for (at, kind) in kinds.iter().enumerate() {
                let (value, size) = match (row.cell(at)?, kind.as_str()) {
                    (Cell::Int(number), _) => (number.into(), 0),
                    (Cell::Text(text), _) => (text.to_owned().into(), text.len()),
                    (Cell::Bytes(blob), _) => (Value::Bytes(Some(blob.to_vec().into())), blob.len()),
                    (Cell::Null, "INTEGER") => (Value::Int(None), 0),
                    (Cell::Null, "TEXT") => (Value::Text(None), 0),
                    (Cell::Null, _) => (Value::Bytes(None), 0),
                };
                values.push(value);
                bytes += size + 100;
            }
            rows += 1;
            if bytes < BATCH_BYTES {
                return Ok(());
            }
            bytes = 0;
            flush(std::mem::take(&mut values))
        })?;
        flush(values)?;
        if counts {
            let last = self.number("SELECT seq FROM sqlite_sequence WHERE name = ?1", &args![table])?;
            to.execute("SELECT setval(pg_get_serial_sequence(?1, 'id'), ?2 + 1, false)", &args![table, last])?;
        }
        Ok(rows)
    }
}
