//! Decides how one `cdc` stream goes on, from its position and what both ends look like now.

use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use serde::{Deserialize, Serialize};
use tidemill_model::{Deletes, Error, Period, Result, ResyncWrite, Snapshot, WriteMode};

use crate::data::{Column, Kind, arrow_error, recast, schema};
use crate::derived::compile;
use crate::plan::{guard, mode_and_key, owner, refuse_collisions, stored_columns, stored_position, wanted_columns};
use crate::position::{Position, fingerprint_of};
use crate::select::Selected;
use crate::{Change, DELETED_COLUMN, Inspection, Job, Point, Query, Read, Revision, Shape, columns, evolve};

/// The source's part of a position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub point: Point,
    pub seal: String,
    token: String,
    revision: Revision,
}

impl Mark {
    pub(super) fn of(position: &Position) -> Option<Self> {
        Self::deserialize(position.source.as_ref()?).ok()
    }
}

/// What the destination holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Table(Deletes),
    /// A row for each change.
    Journal,
}

impl Form {
    fn own_columns(self) -> Vec<Column> {
        match self {
            Self::Table(Deletes::Hard) => Vec::new(),
            Self::Table(Deletes::Soft) => vec![Column::new(DELETED_COLUMN, Kind::Bool)],
            Self::Journal => {
                let own = [
                    ("_op", Kind::Text),
                    ("_position", Kind::Int64),
                    ("_sequence", Kind::Int64),
                    ("_unchanged", Kind::Json),
                ];
                own.map(|(name, kind)| Column::new(name, kind)).into()
            }
        }
    }
}

/// What a stream does before it follows the log.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    GoesOn(Point),
    Snapshot,
    /// It takes the snapshot's place, and none of its rows.
    Skips,
    /// It drops its position, and follows nothing until the next sync.
    Forgets,
}

/// What earlier tries have found out about one stream.
#[derive(Default)]
pub(super) struct Lesson {
    /// The log does not tell all that happened to it.
    pub is_stale: bool,
    pub surveyed: Option<Vec<Option<Kind>>>,
    /// Its first snapshot failed for this reason.
    pub refusal: Option<Error>,
}

pub(super) struct Member<'a> {
    pub chosen: &'a Selected,
    pub shape: Shape,
    pub owner: String,
    pub form: Form,
    pub key: Vec<String>,
    /// For a transform: its query, and the columns that it takes.
    pub query: Option<(Query, Vec<Column>)>,
    /// The shape's or the query's, and then those of its form.
    pub columns: Vec<Column>,
    pub before: Inspection,
    pub changes: Vec<Change>,
    pub opening: Opening,
    /// The rows of the table are from an earlier reading, which the snapshot replaces.
    pub starts_over: bool,
    pub wipes: bool,
    pub is_anew: bool,
    /// No one else has rows in the table.
    pub may_clear: bool,
    /// A row that is inserted at the source can't be there yet, and the table would say so if it were.
    pub trusts_inserts: bool,
    pub token: String,
    /// Of the position that it goes on from.
    pub seal: String,
    fingerprint: String,
}

impl<'a> Member<'a> {
    pub(super) fn plan(
        (job, follower): (&Job, &str),
        chosen: &'a Selected,
        (mut shape, mut before): (Shape, Inspection),
        token: Option<&String>,
        lesson: &Lesson,
    ) -> Result<Self> {
        lesson.refusal.clone().map_or(Ok(()), Err)?;
        let (stream, destination, owner) = (&chosen.stream, &*job.destination, owner(job, chosen));
        let resync = job.errand.resync().filter(|_| chosen.is_meant(&job.errand));
        let stored = stored_position(&before, &owner).or_else(|error| resync.map(|_| None).ok_or(error))?;
        let resync = resync.filter(|_| stored.as_ref().is_none_or(|it| it.work != job.work));
        let is_anew = resync.is_some_and(|it| it.write == ResyncWrite::Drop);
        if let Some(table) =
            before.table.as_ref().filter(|table| !is_anew && !table.columns.is_empty() && chosen.derivation.is_none())
        {
            columns::meet(&mut shape, stream, table, destination)?;
        }
        let (mode, mut table_key) = mode_and_key(job, chosen, &shape)?;
        let (form, surveyed) = (
            if mode == WriteMode::Append { Form::Journal } else { Form::Table(stream.deletes) },
            lesson.surveyed.as_deref().unwrap_or_default(),
        );
        let (mut key, mut wanted) =
            (shape.key_for(stream).to_vec(), wanted_columns(job, chosen, &shape, (mode, &table_key), surveyed)?);
        let mut query = None;
        if let Some(derivation) = &chosen.derivation {
            let compiled = compile(job, derivation, &[&wanted])?;
            key = compiled.kept(&wanted, &key)?;
            table_key = if table_key.is_empty() { table_key } else { key.clone() };
            let stored = stored_columns(job, compiled.columns.iter().cloned(), &table_key);
            query = Some((compiled, std::mem::replace(&mut wanted, stored)));
        }
        let sql = chosen.derivation.as_ref().map(|it| &it.query);
        let read_with = (
            job.source.identity(),
            follower,
            chosen.table.to_string(),
            &key,
            &stream.columns,
            mode,
            stream.deletes,
            sql,
        );
        let fingerprint = fingerprint_of(&read_with)?;

        let has_column = |name: &String| {
            before
                .table
                .iter()
                .flat_map(|it| &it.columns)
                .any(|it| destination.fold(&it.name) == destination.fold(name))
        };
        let is_whole = !lesson.is_stale
            && !before.is_edited
            && wanted.iter().all(|it| form == Form::Journal || has_column(&it.name));
        let mark = stored.as_ref().filter(|it| is_whole && it.fingerprint == fingerprint).and_then(Mark::of);
        let mark = mark.filter(|it| Some(&it.token) == token && shape.revision.keeps_rows_of(&it.revision));
        let seal = mark.as_ref().map_or_default(|it| it.seal.clone());
        let opening = match resync.map(|it| (it.snapshot, it.period)) {
            None => mark.map_or(Opening::Snapshot, |mark| Opening::GoesOn(mark.point)),
            Some((Snapshot::Full, _) | (Snapshot::Incremental, Period::Beginning)) => Opening::Snapshot,
            Some((_, Period::Beginning)) => Opening::Forgets,
            Some((_, Period::Now)) => Opening::Skips,
            Some((_, Period::Position)) => {
                return Err(Error::invalid("a `cdc` stream has no cursor to set")
                    .remedy("re-sync it from `beginning` or from `now`"));
            }
        };
        let has_rows = stored.as_ref().is_some_and(|it| it.source.is_some());
        let is_taken_over = stored.is_none() && stream.write_mode(job.write) == Some(WriteMode::Overwrite);
        let starts_over = resync.is_none() && opening == Opening::Snapshot && has_rows;
        let wipes = resync.map_or(is_taken_over || starts_over && form == Form::Table(Deletes::Hard), |it| {
            it.write != ResyncWrite::Merge
        });
        let may_empty = |wipes| guard(job, chosen, &shape, &before, (&owner, mode, wipes));
        may_empty(wipes || starts_over && form != Form::Journal)?;
        let may_clear = form == Form::Journal || before.table.is_none() || may_empty(true).is_ok();

        if let Some(file) = before.table.as_mut().filter(|_| wipes && !destination.traits().is_database) {
            file.columns.clear();
        }
        let surveyed = if query.is_some() { &[] } else { surveyed };
        wanted.iter_mut().for_each(|column| column.nullable |= form == Form::Journal);
        wanted.extend(form.own_columns().iter().map(|column| destination.store_as(column)));
        refuse_collisions(job, &wanted)?;
        let (columns, changes) = match before.table.as_ref().filter(|table| !table.columns.is_empty() && !is_anew) {
            Some(table) => {
                crate::plan::refuse_longer_key(chosen, table, &table_key)?;
                evolve::fit(
                    wanted,
                    table,
                    table.created || may_clear && form != Form::Journal,
                    (surveyed, true),
                    destination,
                )?
            }
            None => (wanted, Vec::new()),
        };
        let trusts_inserts = form == Form::Table(Deletes::Hard) && before.table.as_ref().is_none_or(|it| it.key == key);
        let token = token.cloned().unwrap_or_default();
        Ok(Self {
            chosen,
            shape,
            owner,
            form,
            key,
            query,
            columns,
            before,
            changes,
            opening,
            starts_over,
            wipes,
            is_anew,
            may_clear,
            trusts_inserts,
            token,
            seal,
            fingerprint,
        })
    }

    pub(super) fn is_new(&self) -> bool {
        self.before.records.iter().all(|record| record.owner != self.owner)
    }

    /// Where it stands, once it follows the log.
    pub(super) fn point(&self) -> Option<Point> {
        if let Opening::GoesOn(point) = self.opening { Some(point) } else { None }
    }

    /// Its columns, less those of its form.
    pub(super) fn values(&self) -> &[Column] {
        &self.columns[..self.columns.len() - self.form.own_columns().len()]
    }

    /// Turns what was read into its own values, and says which rows pass its query.
    pub(super) fn derive(&self, arrays: Vec<ArrayRef>) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let Some((query, read)) = &self.query else { return Ok((arrays, None)) };
        let (arrays, passes) =
            query.aligned(&RecordBatch::try_new(schema(read), arrays).map_err(arrow_error)?, &self.key)?;
        let values = arrays
            .iter()
            .zip(&query.columns)
            .zip(self.values())
            .map(|((array, from), to)| recast(array, &from.kind, to));
        Ok((values.collect::<Result<_>>()?, Some(passes)))
    }

    pub(super) fn read(&self) -> Read<'_> {
        Read {
            table: &self.chosen.table,
            stream: &self.chosen.stream,
            shape: &self.shape,
            columns: self.query.as_ref().map_or(self.values(), |(_, columns)| columns),
            position: None,
            readers: 1,
            passthrough: None,
            in_pieces: false,
            in_windows: false,
            merges: false,
            in_order: false,
            reject: None,
        }
    }

    pub(super) fn position(&self, work: &str, point: Point, seal: String) -> Position {
        let mark = Mark { point, seal, token: self.token.clone(), revision: self.shape.revision.clone() };
        let source = (self.opening != Opening::Forgets).then(|| serde_json::json!(mark));
        Position { work: work.into(), fingerprint: self.fingerprint.clone(), source, ..Position::default() }
    }
}
