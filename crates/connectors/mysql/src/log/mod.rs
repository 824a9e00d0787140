//! The binary log. A place in it is a file's number and an offset, and the server keeps nothing for its readers.

mod tail;
mod values;

use parking_lot::Mutex;
use serde::Deserialize;
use tidemill_model::{Code, Error, Result, Stream};
use tidemill_sync::{Followed, Log, Point, Read, Reading, Revision, Snapshot, Span, Tail, Watch, joined};

use crate::catalog::Relation;
use crate::connection::{Row, Session};
use crate::scan::{self, Detail, SNAPSHOT};
use crate::{MysqlSource, name_list, quote};

const OFFSET_BITS: u32 = 40;
const FIRST_OFFSET: u64 = 4;

fn point(file: &str, offset: u64) -> Result<Point> {
    let number = file.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
    number
        .map(|number| number << OFFSET_BITS | offset)
        .ok_or_else(|| Error::internal(format!("a log is called {file:?}")))
}

fn files(session: &mut Session) -> Result<Vec<String>> {
    Ok(session.rows("SHOW BINARY LOGS")?.iter().map(|row| row.text(0)).collect())
}

/// The file and the offset of the log's end, and the databases that are in it and that are not.
fn status(session: &mut Session) -> Result<Row> {
    // MySQL 8.2 gave it a new name.
    let rows = session.rows("SHOW MASTER STATUS").or_else(|error| match error.code {
        Code::InvalidArgument => session.rows("SHOW BINARY LOG STATUS"),
        _ => Err(error),
    });
    rows?.pop().ok_or_else(|| Error::precondition("the server has no binary log"))
}

fn end(session: &mut Session) -> Result<Point> {
    status(session).and_then(|row| point(&row.text(0), row.number(1)))
}

/// Refuses a table whose changes the log does not tell exactly.
pub(crate) fn examine(relation: &Relation, cascade: Option<String>, stream: &Stream) -> Result<Revision> {
    let refuse = |why: String, remedy: &str| Err(Error::precondition(why).remedy(remedy));
    if relation.engine != "InnoDB" || relation.is_versioned {
        return refuse("`cdc` follows only InnoDB tables that are not versioned".into(), "give it another `sync`");
    } else if relation.key.is_empty() && stream.key.is_empty() {
        return refuse(
            "it has no primary key, so its updates and deletes can't be followed".into(),
            "run: ALTER TABLE … ADD PRIMARY KEY (…); or name unique columns as `key`",
        );
    } else if relation.has_gap {
        return refuse(
            "this user isn't shown all of its columns, so the log's rows can't be read".into(),
            "grant SELECT on the whole table, and turn show_gipk_in_create_table_and_information_schema on",
        );
    } else if let Some(key) = cascade {
        return refuse(
            format!("the log leaves out the changes that its foreign key {key} makes"),
            "make that key RESTRICT, or give the stream another `sync`",
        );
    }
    for ((column, declared), charset) in relation.columns.iter().zip(&relation.declared).zip(&relation.charsets) {
        // The catalog shows an emoji among the names of an enum as a question mark.
        let is_unknown = !["", "utf8mb4", "utf8mb3", "utf8", "ascii", "latin1"].contains(&charset.as_str())
            || declared.contains('?');
        if is_unknown && stream.columns.chooses(&column.name)
            || declared.contains("COMPRESSED")
            || declared.contains("mariadb-5.3")
        {
            return refuse(
                format!("column {:?}, {declared} {charset}, can't be read from the log", column.name),
                "convert it, to utf8mb4 if it is text, or leave it out with `columns`",
            );
        }
    }
    let names: Vec<_> = relation.columns.iter().map(|column| &column.name).collect();
    let layout =
        xxhash_rust::xxh3::xxh3_64(format!("{:?}", (names, &relation.declared, &relation.charsets)).as_bytes());
    Ok(Revision { layout: format!("{layout:x}"), ..Revision::default() })
}

fn token(session: &mut Session) -> Result<String> {
    let id = if session.facts().is_mariadb { "server_id" } else { "server_uuid" };
    Ok(session.value(&format!("SELECT concat_ws(' ', @@{id}, @@log_bin_basename)"))?.unwrap_or_default())
}

impl MysqlSource {
    fn file_with(&self, place: Point, watch: &Watch) -> Result<String> {
        let is_it = |file: &String| point(file, 0).is_ok_and(|start| start >> OFFSET_BITS == place >> OFFSET_BITS);
        let file = self.server.with(watch, files)?.into_iter().find(is_it);
        file.ok_or_else(|| Error::new(Code::Aborted, "the binary log was purged a moment ago"))
    }

    fn missing(&self, session: &mut Session, watch: &Watch) -> Result<Vec<Option<String>>> {
        let is_mariadb = session.facts().is_mariadb;
        let wanted = [
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("binlog_row_value_options", ""),
            ("log_bin_compress", "OFF"),
        ];
        let names = joined(wanted, ", ", |(name, _)| format!("'{name}'"));
        let settings = session.rows(&format!("SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', {names})"))?;
        let differs = |name, value| settings.iter().any(|row| row.get(0) == Some(name) && row.text(1) != value);
        let (set, note) =
            if is_mariadb { ("GLOBAL", " -- and put it in the server's option file") } else { ("PERSIST", "") };
        let mut missing: Vec<_> = wanted
            .map(|(name, value)| differs(name, value).then(|| format!("SET {set} {name} = '{value}';{note}")))
            .into();
        if differs("log_bin", "ON") {
            missing.push(Some("-- put log_bin in the server's option file, and restart it".into()));
            return Ok(missing);
        }
        let user = session.value("SELECT current_user()")?.unwrap_or_default();
        let user = user.rsplit_once('@').map_or_default(|(name, host)| format!("{}@{}", quote(name), quote(host)));
        let is_refused = |error: &Error| matches!(error.code, Code::PermissionDenied | Code::Unauthenticated);
        let database = &self.server.settings.database;
        let is_in = |names: String| names.split(',').any(|name| name == database);
        let allowed =
            status(session).and_then(|row| {
                let is_left_out = !row.text(2).is_empty() && !is_in(row.text(2)) || is_in(row.text(3));
                missing.push(is_left_out.then(|| {
                    format!("-- let binlog_do_db and binlog_ignore_db pass {database}, and restart the server")
                }));
                tail::Binlog::open(&self.server, &[], (&row.text(0), row.number(1)), watch).map(drop)
            });
        match allowed {
            Err(error) if is_refused(&error) => {
                missing.push(Some(format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user};")))
            }
            other => other?,
        }
        // MariaDB says by itself where a snapshot lies in the log.
        if !is_mariadb
            && session
                .execute("LOCK TABLES _tidemill_none READ")
                .is_err_and(|error| is_refused(&error) && error.message.contains("database"))
        {
            missing.push(Some(format!("GRANT LOCK TABLES ON {}.* TO {user};", quote(database))));
        }
        Ok(missing)
    }
}

impl Log for MysqlSource {
    fn look(&self, _: &str, tables: &[Followed], watch: &Watch) -> Result<Span> {
        *self.seal.lock() = None;
        self.server.with(watch, |session| {
            tidemill_sync::refuse_unless_set_up(&self.server.settings.identity, self.missing(session, watch)?)?;
            Ok(Span {
                start: files(session)?.first().map(|file| point(file, 0)).transpose()?,
                end: end(session)?,
                tokens: vec![Some(token(session)?); tables.len()],
                loss: "the binary log was purged or reset; binlog_expire_logs_seconds says how long it is kept".into(),
                notes: Vec::new(),
            })
        })
    }

    fn subscribe(&self, _: &str, tables: &[Followed], watch: &Watch) -> Result<Vec<String>> {
        Ok(vec![self.server.with(watch, token)?; tables.len()])
    }

    fn end(&self, watch: &Watch) -> Result<Point> {
        self.server.with(watch, end)
    }

    fn seal(&self, point: Point, watch: &Watch) -> Result<String> {
        let (mut known, number) = (self.seal.lock(), point >> OFFSET_BITS);
        let begun = match known.filter(|(file, _)| *file == number) {
            Some((_, begun)) => begun,
            None => tail::Binlog::open(&self.server, &[], (&self.file_with(point, watch)?, FIRST_OFFSET), watch)?
                .begun(watch)?,
        };
        Ok(known.insert((number, begun)).1.to_string())
    }

    fn snapshot<'a>(
        &'a self,
        _: &str,
        tables: &[Followed],
        _: bool,
        watch: &'a Watch,
    ) -> Result<Box<dyn Snapshot + 'a>> {
        let mut session = self.server.own(watch)?;
        let names: std::collections::BTreeSet<_> = tables.iter().map(|(table, _)| quote(&table.name)).collect();
        // A table that is truncated after the snapshot is taken must fail its read, and not look empty.
        let begin = format!(
            "SET lock_wait_timeout = 1; {SNAPSHOT}; {}",
            joined(&names, "; ", |name| format!("SELECT 1 FROM {name} LIMIT 1"))
        );
        let point = match session.facts().is_mariadb {
            true => {
                let rows = session
                    .results(&format!("{begin}; SHOW STATUS LIKE 'binlog_snapshot_%'"))?
                    .pop()
                    .unwrap_or_default();
                let [file, offset] = &rows[..] else { return Err(Error::internal("the server gave no snapshot")) };
                point(&file.text(1), offset.number(1))?
            }
            false => self.server.with(watch, |holder| {
                holder.execute(&format!(
                    "SET lock_wait_timeout = 1; LOCK TABLES {}",
                    joined(&names, ", ", |name| format!("{name} READ"))
                ))?;
                let point = session.execute(&begin).and_then(|()| end(holder))?;
                holder.execute("UNLOCK TABLES; SET lock_wait_timeout = DEFAULT").map(|()| point)
            })?,
        };
        Ok(Box::new(Begun { session: Mutex::new(session), point }))
    }

    fn tail<'a>(&'a self, _: &str, reads: &'a [Read], from: Point, watch: &'a Watch) -> Result<Box<dyn Tail + 'a>> {
        let file = self.file_with(from, watch)?;
        Ok(Box::new(tail::Binlog::open(&self.server, reads, (&file, from & !(u64::MAX << OFFSET_BITS)), watch)?))
    }
}

struct Begun<'a> {
    session: Mutex<Session<'a>>,
    point: Point,
}

impl Snapshot for Begun<'_> {
    fn point(&self) -> Point {
        self.point
    }

    fn read<'a>(&'a self, read: &'a Read, _: &'a Watch) -> Result<Reading<'a>> {
        let detail = Detail::deserialize(&read.shape.detail)?;
        scan::hold(&mut self.session.lock(), read, &detail)?;
        let query =
            format!("SELECT {} FROM {}", name_list(read.shape.columns.iter().map(|column| &column.name)), detail.rows);
        Ok(Reading {
            readers: vec![Box::new(move |emit| {
                scan::pump(&mut self.session.lock(), read, &Mutex::new(vec![query]), emit)
            })],
            expected_rows: Some(detail.row_count).filter(|rows| *rows > 0),
            ..Reading::default()
        })
    }
}
