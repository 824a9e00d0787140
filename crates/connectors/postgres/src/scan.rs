//! One read of one stream: its snapshot, and the readers that share it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use tidemill_model::{Code, Error, Result};
use tidemill_sync::data::{BatchBuilder, Column, Kind};
use tidemill_sync::{Emit, Read, Reader, Reading, Rest, Watch, joined, wanted_by, wanted_rows};

use crate::connection::Session;
use crate::cursor::{Cursor, Mark};
use crate::decode::{Field, Gather};
use crate::source::{Detail, row_security};
use crate::{PostgresSource, SYSTEM, catalog, literal, ranges};

/// A first load commits about this much at a time.
const PIECE_BYTES: u64 = 128 << 20;
/// What a standby gives within the time that it lets a query hold up its recovery.
const SHORT_RANGE_BYTES: u64 = 4 << 20;

pub(crate) struct Scan<'a> {
    source: &'a PostgresSource,
    read: &'a Read<'a>,
    detail: Detail,
    fields: Vec<Field>,
    is_native: bool,
    /// One that another session has exported.
    snapshot: Option<&'a str>,
    /// Which rows are wanted.
    condition: String,
}

/// What is known of a table once it is locked.
#[derive(Default)]
struct Size {
    bytes: u64,
    rows: Option<u64>,
    /// Zero where the server can't read by page.
    pages: u64,
}

impl Size {
    fn row_bytes(&self) -> u64 {
        self.rows.map_or(256, |rows| (self.bytes / rows).max(32))
    }
}

impl<'a> Scan<'a> {
    pub(crate) fn begin(
        source: &'a PostgresSource,
        read: &'a Read,
        snapshot: Option<&'a str>,
        watch: &'a Watch,
    ) -> Result<Reading<'a>> {
        let (session, detail, cursor) = (source.server.lease(watch)?, Detail::of(read)?, Cursor::of(read));
        let is_native = read.passthrough == Some(SYSTEM);
        let field = |(column, wanted): (&Column, &Column)| {
            if is_native { Field::native(column) } else { Field::decoded(column, &wanted.kind) }
        };
        let fields = read.shape.columns.iter().zip(read.columns).map(field).collect();
        let mut scan = Self { source, read, detail, fields, is_native, snapshot, condition: "true".into() };

        let old = read.position.map(Mark::deserialize).transpose().map_err(Error::internal)?;
        let (is_first, mut old) = (old.is_none(), old.unwrap_or_default());
        let was_loading = old.loaded_to.is_some();
        let loaded_to = old.loaded_to.take().filter(|key| key.len() == read.shape.key.len());
        let mut mark = None;
        if let Some(cursor) = &cursor {
            // What changed while the first pieces were loaded is above the mark of the first.
            let new = if was_loading {
                old.clone()
            } else {
                cursor.advance(
                    &session,
                    &wanted_rows(&scan.detail.rows, read.stream),
                    (&old, &row_security(read.stream)),
                )?
            };
            scan.condition = cursor.at_or_above(old.floor.as_deref().filter(|_| !was_loading));
            scan.fields.push(Field::new(cursor.at_or_above(new.floor.as_deref()), Kind::Bool));
            mark = Some(new);
        }
        let mut reading = Reading::default();
        let has_key = !read.shape.key.is_empty();
        if has_key && !was_loading && source.conflicted.lock().contains(&scan.detail.rows) {
            reading.notes.push(
                "the standby cancelled its snapshot, so it is read in short ranges, which are not one snapshot".into(),
            );
            reading.position = mark.map(|mark| serde_json::json!(mark));
            reading.readers.push(Box::new(move |emit| scan.in_short_ranges(session, emit)));
            return Ok(reading);
        }

        let size = scan.open(&session)?;
        let is_whole = cursor.is_none() || is_first || was_loading;
        let is_large = size.bytes > PIECE_BYTES || was_loading;
        if let Some(mark) = mark.as_mut().filter(|_| is_whole && read.in_pieces && has_key && is_large) {
            let table = (scan.detail.rows.as_str(), &read.shape.key[..]);
            let piece = ranges::of_keys(&session, table, loaded_to.as_deref(), PIECE_BYTES / size.row_bytes())?;
            reading.rest = match piece.last {
                Some(_) => Rest::OtherKeys,
                None if was_loading => Rest::Changes,
                None => Rest::Nothing,
            };
            (scan.condition, mark.loaded_to) = (piece.condition, piece.last);
        }
        reading.expected_rows = size.rows.filter(|_| is_whole && read.stream.filter.is_none());
        reading.position = mark.map(|mark| serde_json::json!(mark));
        let pages = if scan.condition == "true" { size.pages } else { 0 };
        reading.readers = scan.readers(session, pages)?;
        Ok(reading)
    }

    fn start(&self, session: &Session) -> String {
        let setup = row_security(self.read.stream);
        format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {} {setup} SET LOCAL synchronize_seqscans = off;",
            session.neutral()
        )
    }

    /// Takes the snapshot. Without the lock before it, a table that was just truncated and filled would look empty.
    fn open(&self, session: &Session) -> Result<Size> {
        let (Detail { rows, kind, signature, may_lock, .. }, start) = (&self.detail, self.start(session));
        if kind.is_empty() {
            return session.execute(&start).map(|_| Size::default());
        }
        let lock = match "rpv".contains(kind) {
            true if *may_lock => format!("LOCK TABLE {rows} IN ACCESS SHARE MODE;"),
            // This locks it after the snapshot, so a truncation in between shows only in `is_rewritten`.
            true => format!("SELECT FROM {rows} LIMIT 0;"),
            false => String::new(),
        };
        let import = self.snapshot.map_or_default(|it| format!("SET TRANSACTION SNAPSHOT {};", literal(it)));
        let found = session.row(&format!(
            "{start} {import} {lock} SELECT {}, bytes, tuples, pg_relation_size(oid) / current_setting('block_size')::int,
                 NOT relhassubclass AND current_setting('server_version_num')::int >= 140000, is_rewritten
             FROM pg_class c, LATERAL (
                 SELECT sum(pg_table_size(oid)) AS bytes, sum(greatest(reltuples, 0))::bigint AS tuples,
                     bool_or(relfilenode <> pg_relation_filenode(oid)) AS is_rewritten FROM pg_class
                 WHERE relkind <> 'p' AND oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)) || c.oid)) parts
             WHERE oid = {}::regclass",
            catalog::signature(rows),
            literal(rows),
        ))?;
        if found.text(0) != *signature || found.flag(5) {
            return Err(Error::new(Code::Aborted, "it was altered or truncated while it was about to be read"));
        }
        let pages = if found.flag(4) { found.number(3) } else { 0 };
        Ok(Size { bytes: found.number(1), rows: Some(found.number(2)).filter(|rows| *rows > 0), pages })
    }

    fn readers(self, first: Session<'a>, pages: u64) -> Result<Vec<Reader<'a>>> {
        let (wanted, watch) = (self.read.readers.min(ranges::readers_for(pages)), first.watch);
        let mut sessions = Vec::new();
        if wanted > 1 {
            let snapshot = literal(&first.row("SELECT pg_export_snapshot()")?.text(0));
            // Behind a waiting ALTER TABLE, a second reader would wait for the first, which waits for it.
            let lock = format!("LOCK TABLE {} IN ACCESS SHARE MODE NOWAIT", self.detail.rows);
            let join = format!(
                "{} SET TRANSACTION SNAPSHOT {snapshot}; {}",
                self.start(&first),
                if self.detail.kind == "r" { &lock } else { "" }
            );
            let spare = || self.source.server.spare(watch).filter(|session| session.execute(&join).is_ok());
            sessions.extend(std::iter::from_fn(spare).take(wanted - 1));
        }
        let ranges: Box<dyn Iterator<Item = String> + Send> = match sessions.is_empty() {
            true => Box::new(std::iter::once(self.condition.clone())),
            false => Box::new(ranges::of_pages(pages)),
        };
        sessions.push(first);
        let shared = Arc::new((self, Mutex::new(ranges)));
        let reader = |session: Session<'a>| -> Reader<'a> {
            let shared = shared.clone();
            Box::new(move |emit| {
                let (scan, ranges) = &*shared;
                let mut gather = scan.gather();
                scan.make_room_for_rows(&session)?;
                while let Some(range) = { ranges.lock().next() } {
                    scan.copy(&session, &range, &mut gather, emit)?;
                }
                gather.flush(emit)?;
                session.execute("COMMIT").map(|_| session.give_back())
            })
        };
        Ok(sessions.into_iter().map(reader).collect())
    }

    /// The server takes a kilobyte or two for each value of a row. Past 128 KB, glibc may return that to the kernel after
    /// every row, which makes a wide read four times as slow, unless it has once freed a larger block.
    fn make_room_for_rows(&self, session: &Session) -> Result<()> {
        if self.fields.len() > 48 {
            session.execute(&format!("SELECT octet_length(repeat(repeat(' ', 4096), {}))", self.fields.len()))?;
        }
        Ok(())
    }

    fn in_short_ranges(&self, session: Session, emit: Emit) -> Result<()> {
        let (mut gather, mut after) = (self.gather(), None);
        loop {
            let rows = SHORT_RANGE_BYTES / self.open(&session)?.row_bytes();
            let range = ranges::of_keys(&session, (&self.detail.rows, &self.read.shape.key), after.as_deref(), rows)?;
            // Held back until the snapshot is let go, since the destination may be slow.
            let mut batches = Vec::new();
            let condition = format!("{} AND {}", self.condition, range.condition);
            self.copy(&session, &condition, &mut gather, &mut |batch| {
                batches.push(batch);
                Ok(())
            })?;
            session.execute("COMMIT")?;
            batches.into_iter().try_for_each(&mut *emit)?;
            after = range.last;
            if after.is_none() {
                session.give_back();
                return gather.flush(emit);
            }
        }
    }

    fn gather(&self) -> Gather<'_> {
        if self.is_native {
            return Gather::native();
        }
        let mut columns = self.read.columns.to_vec();
        columns.resize(self.fields.len(), Column::new("", Kind::Bool));
        Gather::Arrow { fields: &self.fields, batch: BatchBuilder::new(&columns) }
    }

    fn copy(&self, session: &Session, condition: &str, gather: &mut Gather, emit: Emit) -> Result<()> {
        let selected = joined(&self.fields, ", ", |field| field.expression.clone());
        let query = format!(
            "SELECT {selected} FROM {} WHERE {condition} AND {}",
            self.detail.rows,
            wanted_by(self.read.stream)
        );
        session.copy_out(&query, |row| gather.push(row, emit)).inspect_err(|error| {
            if error.message.contains("conflict with recovery") {
                self.source.conflicted.lock().insert(self.detail.rows.clone());
            }
        })
    }
}
