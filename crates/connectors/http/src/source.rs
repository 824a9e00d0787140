//! Fetches a stream's records, and gives them to the engine.

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tidemill_files::JsonLines;
use tidemill_model::{ApiStream, Error, JsonPath, Location, Result, Stream, SyncMode};
use tidemill_sync::data::{Batch, Cells, Column, Kind, arrow_error, schema};
use tidemill_sync::{Address, Read, Reading, Rest, Shape, Source, Start, Table, Watch, matching};

use crate::client::Client;
use crate::cursor::{Cursor, Place};
use crate::text_of;
use crate::walk::{Parent, Span, Walk};

pub struct HttpSource {
    client: Client,
    threads: usize,
    /// When the run began.
    now: Mutex<Timestamp>,
    fetched: Mutex<HashMap<String, Arc<Fetched>>>,
}

struct Fetched {
    /// The position that it was fetched from.
    position: Option<Value>,
    lines: JsonLines,
    count: u64,
    columns: Vec<Column>,
    /// The records from here on will be fetched again.
    floor: Option<Place>,
    highest: Option<Place>,
    is_last: bool,
}

/// The records so far.
struct Tally {
    file: BufWriter<std::fs::File>,
    count: u64,
    /// Of those that are not in the future.
    highest: Option<Place>,
}

fn key(table: &Table, stream: &Stream) -> String {
    format!("{table} {:?}", stream.table)
}

impl HttpSource {
    pub fn new(address: &Address) -> Result<Self> {
        let Location::Api(api) = &address.location else { return Err(Error::internal("not an API")) };
        let (client, threads) =
            (Client::new(api.clone(), address)?, address.max_connections.map_or(4, |it| it.get().into()));
        Ok(Self { client, threads, now: Mutex::new(Timestamp::now()), fetched: Mutex::default() })
    }

    fn declared(&self, table: &Table) -> Result<&ApiStream> {
        self.client.api.stream(&table.name).ok_or_else(|| Error::internal("no such stream"))
    }

    fn fetched(&self, read: &Read) -> Result<Arc<Fetched>> {
        self.fetched
            .lock()
            .get(&key(read.table, read.stream))
            .cloned()
            .ok_or_else(|| Error::internal("nothing was fetched"))
    }

    fn get(&self, read: &Read, watch: &Watch) -> Result<Fetched> {
        let (stream, now) = (self.declared(read.table)?, *self.now.lock());
        let (cursor, walk) =
            (stream.cursor.as_ref().map(Cursor), Walk { client: &self.client, threads: self.threads, now, watch });
        let old = read.position.map(Option::<Place>::deserialize).transpose()?.flatten();
        let old = old.or(cursor.map(Cursor::start).transpose()?.flatten());
        let tally = Mutex::new(Tally {
            file: BufWriter::with_capacity(1 << 18, tempfile::tempfile()?),
            count: 0,
            highest: None,
        });
        let (parents, mut span) = (walk.parents(stream)?, Span::from(stream, old.clone(), now)?);
        let behind = |place: Option<Place>| {
            Ok::<_, Error>(
                cursor.zip(place).map(|(it, place)| it.behind(place, read.stream.lookback)).transpose()?.flatten(),
            )
        };
        let settled = behind(span.to.map(|_| Place::Time(now)))?;
        let needs_places = read.stream.cursor.is_some() || span.to.is_some();
        loop {
            // An API may give more than it was asked for, which an append must not take twice.
            let is_wanted = |place: &Place| {
                let is_early = span.from.as_ref().is_some_and(|from| place < from)
                    && (read.position.is_some() || span.from != old);
                read.merges || !is_early && (span.is_last || span.to.is_none_or(|to| *place < Place::Time(to)))
            };
            let take = |records: &[&RawValue], parent: &Parent| {
                let tally = &mut *tally.lock();
                for record in records {
                    let text = cursor
                        .filter(|_| needs_places)
                        .and_then(|it| Some((it, text_of(JsonPath::field(record, &it.0.field)?)?)));
                    let place = text.map(|(cursor, text)| cursor.read(&text)).transpose()?;
                    if place.as_ref().is_none_or(is_wanted) {
                        write_line(record, (stream, parent), &mut tally.file)?;
                        let place = place.filter(|it| !matches!(it, Place::Time(time) if *time > now));
                        (tally.count, tally.highest) = (tally.count + 1, tally.highest.take().max(place));
                    }
                }
                Ok(())
            };
            walk.each(stream, &parents, &span, &take)?;
            // With no record yet, there is no table to keep a position in.
            let may_end = read.in_windows && (tally.lock().count > 0 || !read.shape.columns.is_empty());
            match span.next(stream, now)? {
                // The position can't move into the look-back, so all windows there are read together.
                Some(next) if !may_end || span.to.map(Place::Time) > settled => span = next,
                _ => break,
            }
        }
        let (Tally { file, count, highest }, is_last) = (tally.into_inner(), span.is_last);
        let floor = match span.to.map(Place::Time) {
            Some(end) => Some(end).min(settled),
            None => behind(highest.clone())?,
        };
        let lines = JsonLines::new(file.into_inner().map_err(|error| error.into_error())?)?;
        let columns = lines.survey(&[], watch)?;
        Ok(Fetched { position: read.position.cloned(), lines, count, columns, floor: floor.max(old), highest, is_last })
    }
}

/// Only white space between values can hold a line break.
fn write_line(record: &RawValue, (stream, parent): (&ApiStream, &Parent), out: &mut impl Write) -> Result<()> {
    let mut line = record.get().to_owned();
    for (column, field) in &stream.from_parent {
        let value = parent.get(field).map_or("null", |it| it.get());
        match JsonPath::field(record, column) {
            Some(own) if own.get() == value => continue,
            Some(_) => {
                let error =
                    Error::invalid(format!("a record has a field {column:?} that differs from its parent's {field:?}"));
                return Err(error.remedy("give the column another name in `fromParent`"));
            }
            None => {}
        }
        let comma = if line[1..].trim_start().starts_with('}') { "" } else { "," };
        line.insert_str(1, &format!("{}:{value}{comma}", json!(column)));
    }
    let mut line = line.into_bytes();
    line.iter_mut().for_each(|byte| *byte = if *byte == b'\n' { b' ' } else { *byte });
    line.push(b'\n');
    Ok(out.write_all(&line)?)
}

impl Source for HttpSource {
    fn identity(&self) -> String {
        self.client.api.base_url.clone()
    }

    fn in_words(&self, position: &Value) -> Option<String> {
        Some(match Place::deserialize(position).ok()? {
            Place::Number(number) => number.to_string(),
            Place::Time(time) => time.to_string(),
            Place::Text(text) => text,
        })
    }

    fn is_api(&self) -> bool {
        true
    }

    fn forget(&self) {
        *self.now.lock() = Timestamp::now();
        self.fetched.lock().clear();
    }

    fn find(&self, entry: Option<&Stream>, _: &Watch) -> Result<Vec<Table>> {
        // What a position was read with: another request makes another stream.
        let table = |it: &ApiStream| {
            let request = json!((
                &it.path,
                &it.params,
                &it.body,
                &it.records,
                it.cursor.as_ref().map(|it| (&it.param, &it.format, &it.start))
            ));
            // It is stored in the destination, and may hold a key.
            Table {
                request: Some(format!("{:x}", xxhash_rust::xxh3::xxh3_128(request.to_string().as_bytes()))),
                ..Table::new(None, &it.name)
            }
        };
        let tables: Vec<_> = self.client.api.streams.iter().map(table).collect();
        Ok(matching(tables.iter().map(|table| (table, true, true)), entry))
    }

    fn adapt(&self, table: &Table, stream: &mut Stream) {
        let Ok(declared) = self.declared(table) else { return };
        if stream.key.is_empty() {
            stream.key.clone_from(&declared.key);
        }
        if stream.sync == SyncMode::Incremental && stream.cursor.is_none() {
            stream.cursor = declared.cursor.as_ref().map(|cursor| cursor.field.clone());
        }
    }

    fn describe(&self, streams: &[(&Table, &Stream)], _: &Watch) -> Result<Vec<Result<Shape>>> {
        let shape = |(table, stream): &(&Table, &Stream)| {
            if stream.query.is_some() || stream.filter.is_some() {
                return Err(
                    Error::invalid("an API takes no `query` and no `where`").remedy("use its `params`, or a transform")
                );
            }
            let declared = self.declared(table)?.cursor.as_ref();
            if stream.cursor.is_some() && stream.cursor.as_ref() != declared.map(|it| &it.field) {
                return Err(Error::invalid("its `cursor` isn't the one that the Source declares")
                    .remedy("declare it there, and remove it here"));
            }
            let columns = self.fetched.lock().get(&key(table, stream)).map_or_default(|it| it.columns.clone());
            let is_unused = declared.is_some() && stream.cursor.is_none();
            let notes =
                is_unused.then(|| "it is read in full each time; `sync: incremental` would use its cursor".into());
            Ok(Shape { columns, is_open: true, notes: notes.into_iter().collect(), ..Shape::default() })
        };
        Ok(streams.iter().map(shape).collect())
    }

    fn fetch(&self, read: &Read, watch: &Watch) -> Result<bool> {
        if self.fetched(read).is_ok_and(|it| it.position.as_ref() == read.position) {
            return Ok(false);
        }
        let fetched = Arc::new(self.get(read, watch)?);
        self.fetched.lock().insert(key(read.table, read.stream), fetched);
        Ok(true)
    }

    fn survey(&self, read: &Read, watch: &Watch) -> Result<Vec<Kind>> {
        let found =
            self.fetched(read).map_or_else(|_| Ok(read.columns.to_vec()), |it| it.lines.survey(read.columns, watch))?;
        Ok(found.into_iter().take(read.columns.len()).map(|column| column.kind).collect())
    }

    fn position_at(&self, read: &Read, start: &Start, watch: &Watch) -> Result<Value> {
        let cursor = Cursor(self.declared(read.table)?.cursor.as_ref().ok_or_else(|| Error::internal("no cursor"))?);
        Ok(match (start, self.fetched(read)) {
            (Start::At(text), _) => json!(cursor.read(text)?),
            (Start::Now, _) if cursor.is_time() => json!(Place::Time(*self.now.lock())),
            (Start::Now, Ok(fetched)) => fetched.position.clone().unwrap_or_default(),
            (Start::Now, Err(_)) => json!(self.get(&Read { position: None, ..*read }, watch)?.highest),
        })
    }

    fn read<'a>(&'a self, read: &'a Read, _: &'a Watch) -> Result<Reading<'a>> {
        let (fetched, declared) = (self.fetched(read)?, self.declared(read.table)?.cursor.as_ref());
        let cursor = declared.zip(read.cursor()).map(|(cursor, _)| Cursor(cursor));
        let with_flags = schema(&[read.columns, &[Column::new("", Kind::Bool)]].concat());
        Ok(Reading {
            position: cursor.map(|_| json!(fetched.floor)),
            rest: if fetched.is_last { Rest::Nothing } else { Rest::Changes },
            expected_rows: Some(fetched.count),
            readers: vec![Box::new(move |emit| {
                fetched.lines.read(read, &mut |rows| {
                    let Some((cursor, values)) =
                        cursor.and_then(|it| Some((it, Cells::new(rows.column_by_name(&it.0.field)?))))
                    else {
                        return emit(Batch::Arrow(rows));
                    };
                    let comes_again = |row| {
                        values
                            .get(row)
                            .and_then(|it| cursor.read(&it.to_string()).ok())
                            .is_none_or(|it| Some(it) >= fetched.floor)
                    };
                    let flags = Arc::new(BooleanArray::from((0..rows.num_rows()).map(comes_again).collect::<Vec<_>>()));
                    emit(Batch::Arrow(
                        RecordBatch::try_new(with_flags.clone(), [rows.columns(), &[flags]].concat())
                            .map_err(arrow_error)?,
                    ))
                })
            })],
            ..Reading::default()
        })
    }
}
