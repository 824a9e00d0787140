//! One read and one commit of one stream.

use std::collections::BTreeSet;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tidemill_model::{Blame, Code, Error, Result, Snapshot, SyncMode, WriteMode};

use crate::data::{Column, Kind};
use crate::engine::Budget;
use crate::errand::Rows;
use crate::plan::{Lessons, Plan, replaced_by};
use crate::position::Position;
use crate::progress::Gauge;
use crate::pump::Pump;
use crate::quarantine::{self, Sieve};
use crate::queue::Queue;
use crate::seen::{Purpose, Seen};
use crate::select::Selected;
use crate::{Change, Emit, Errand, Input, Job, LINE_COLUMN, Load, Put, Read, Reading, Rest, Watch};

pub(crate) struct Attempt<'a> {
    job: &'a Job,
    chosen: &'a Selected,
    plan: &'a Plan,
    lessons: &'a Lessons,
    /// Only once there are bad rows, since looking for them one by one is slower.
    sieve: Option<Sieve<'a>>,
    read_as: Vec<Column>,
}

pub(crate) struct Committed {
    pub rows: u64,
    /// Rows that are new to the quarantine; after a replay, those that stay; for a discard, those that have left it.
    pub quarantined: u64,
    pub rest: Rest,
    pub position: Position,
    /// The files or the slice whose earlier rows it has replaced.
    pub replaced: Vec<String>,
}

/// Sees each batch on its way to the destination.
pub(crate) type Tap<'a> = &'a (dyn Fn(&RecordBatch) -> Result<()> + Sync);

impl<'a> Attempt<'a> {
    pub(crate) fn new(job: &'a Job, chosen: &'a Selected, plan: &'a Plan, lessons: &'a Lessons) -> Self {
        let (stream, is_replay) = (&chosen.stream, job.errand.is_about_quarantine());
        let most = job.allowance.filter(|_| !plan.wipes).map(|it| if is_replay { u64::MAX } else { it.most_rows });
        // A cursor's window gives an appending stream each row only once.
        let rereads = is_replay || plan.mode != WriteMode::Append || stream.cursor.is_none() || job.source.is_files();
        let sieve = (lessons.bad_row.is_some() || !plan.quarantine.is_empty())
            .then(|| Sieve::new(&plan.quarantine, (&plan.key, plan.shape.key_for(stream)), most, rereads));
        // Values are read as whatever holds them all, and then converted row by row.
        let lenient = |(at, to): (usize, &Column)| match plan.shape.columns.get(at) {
            _ if is_replay => to.with_kind(Kind::Text),
            Some(from) if sieve.is_some() && !to.kind.is_textual() && !matches!(from.kind, Kind::List(_)) => {
                match from.guessed {
                    false => Column { name: to.name.clone(), ..from.clone() },
                    true if job.source.is_files()
                        || job.source.is_api()
                        || from.kind == Kind::Bytes
                        || Some(&from.name) == stream.cursor.as_ref() =>
                    {
                        to.clone()
                    }
                    true => to.with_kind(Kind::Text),
                }
            }
            _ => to.clone(),
        };
        let read_as = plan.columns.iter().enumerate().map(lenient).collect();
        Self { job, chosen, plan, lessons, sieve, read_as }
    }

    pub(crate) fn is_sifting(&self) -> bool {
        self.sieve.is_some()
    }

    pub(crate) fn has_overflowed(&self) -> bool {
        self.sieve.as_ref().is_some_and(Sieve::has_overflowed)
    }

    /// Whether a merge may be given one key twice.
    fn has_repeats(&self) -> bool {
        let Plan { mode, key, shape, .. } = self.plan;
        let is_keyed = *mode == WriteMode::Merge || self.job.source.is_api() && !key.is_empty();
        is_keyed && (shape.key.is_empty() || !shape.key.iter().all(|name| key.contains(name)))
    }

    fn request(&self) -> Read<'_> {
        let (Self { job, chosen, plan, .. }, traits) = (self, self.job.destination.traits());
        let (stream, in_order) = (&chosen.stream, plan.course.skip > 0);
        let as_they_are = plan.columns.iter().zip(&plan.shape.columns).all(|(to, from)| to.native == from.native);
        let needs_a_look = stream.cursor.is_some()
            || stream.slice.is_some()
            || self.has_repeats()
            || self.is_sifting()
            || in_order
            || chosen.unit.is_some();
        Read {
            table: &chosen.table,
            stream,
            shape: &plan.shape,
            columns: &self.read_as[..self.read_as.len() - usize::from(stream.slice.is_some())],
            position: plan.position.as_ref().and_then(|position| position.source.as_ref()),
            readers: if self.has_repeats() || in_order { 1 } else { traits.readers.min(Budget::of(job).threads) },
            passthrough: traits.system.filter(|_| as_they_are && !needs_a_look),
            in_pieces: plan.mode == WriteMode::Merge
                && traits.is_database
                && !self.has_repeats()
                && job.errand.resync().is_none(),
            in_windows: stream.sync == SyncMode::Incremental && job.errand.resync().is_none(),
            merges: plan.merges_later,
            in_order,
            reject: None,
        }
    }

    pub(crate) fn may_survey(&self) -> bool {
        let has_guesses = self.plan.shape.columns.iter().any(|column| column.guessed);
        self.lessons.surveyed.is_none() && has_guesses && !self.job.errand.is_about_quarantine()
    }

    /// Where a re-sync sets its position.
    fn set(&self, watch: &Watch) -> Result<Option<serde_json::Value>> {
        let set =
            self.plan.course.start.as_ref().map(|start| self.job.source.position_at(&self.request(), start, watch));
        set.transpose().map_err(|error| error.at("the re-sync's position").blaming(Blame::NoRow))
    }

    /// Returns whether the stream has a new shape.
    pub(crate) fn fetch(&self, watch: &Watch) -> Result<bool> {
        let is_unread = self.plan.course.rows == Rows::Unread && !self.plan.shape.columns.is_empty();
        if !self.job.source.is_api() || is_unread || self.job.errand.is_about_quarantine() {
            return Ok(false);
        }
        let (set, request) = (self.set(watch)?, self.request());
        self.job.source.fetch(&Read { position: set.as_ref().or(request.position), ..request }, watch)
    }

    pub(crate) fn load(&self) -> Load<'_> {
        let Plan { owner, mode, wipes, is_anew, columns, key, before, changes, .. } = self.plan;
        let mode = match *mode {
            _ if *wipes => WriteMode::Overwrite,
            _ if self.lessons.is_filling => WriteMode::Append,
            mode => mode,
        };
        Load { target: &self.chosen.target, owner, mode, edits: None, is_anew: *is_anew, columns, key, before, changes }
    }

    pub(crate) fn survey(&self, watch: &Watch) -> Result<Vec<Option<Kind>>> {
        let columns = &self.plan.columns[..self.request().columns.len()];
        survey(self.job, &Read { columns, ..self.request() }, watch)
    }

    fn begin<'b>(&'b self, request: &'b Read, watch: &'b Watch) -> Result<Reading<'b>> {
        let Plan { quarantine, columns, course, .. } = self.plan;
        let unread = Reading { position: request.position.cloned(), ..Reading::default() };
        Ok(match self.job.errand {
            Errand::Replay(_) => Reading {
                readers: vec![Box::new(|emit: Emit| quarantine::replay(quarantine, columns, emit))],
                ..unread
            },
            Errand::Discard(_) => unread,
            _ if course.rows == Rows::Unread => unread,
            _ => self.job.source.read(request, watch)?,
        })
    }

    fn seen(&self) -> Result<Option<Seen>> {
        let Self { job, chosen, plan, .. } = self;
        let earlier = plan.position.as_ref();
        let purpose = match plan.merges_later {
            _ if plan.course.rows == Rows::Noted || earlier.is_some_and(|it| it.is_pinned) => Purpose::Append,
            true if self.has_repeats() => Purpose::Repeats,
            true => Purpose::Merge,
            false => Purpose::Append,
        };
        let cursor =
            chosen.stream.cursor.as_deref().filter(|_| !job.source.is_files() && !job.errand.is_about_quarantine());
        cursor
            .map(|cursor| Seen::new(&plan.columns, cursor, earlier.and_then(|it| it.seen.as_ref()), purpose))
            .transpose()
    }

    /// What is stored with the rows, once all of them have been read.
    fn position(
        &self,
        (set, source): (Option<serde_json::Value>, Option<serde_json::Value>),
        seen: Option<&Mutex<Seen>>,
    ) -> Position {
        let Self { job, plan, .. } = self;
        let quarantine = self.sieve.as_ref().map_or_default(Sieve::rows);
        let earlier = plan.position.as_ref();
        if let Some(earlier) = earlier.filter(|_| job.errand.is_about_quarantine()) {
            return Position { quarantine, ..earlier.clone() };
        }
        // A column that only some files have comes and goes.
        let absent = earlier.into_iter().filter(|_| job.source.is_files()).flat_map(|it| it.columns.clone());
        let names = plan.columns.iter().map(|it| it.name.clone()).chain(absent);
        let seen = seen.and_then(|seen| seen.lock().remembered());
        let set = set.map(|set| (set, seen.clone().filter(|_| plan.course.rows == Rows::Noted)));
        Position {
            set: set.or_else(|| earlier?.set.clone()),
            work: job.work.clone(),
            fingerprint: plan.fingerprint.clone(),
            is_pinned: plan.course.rows == Rows::Noted || earlier.is_some_and(|it| it.is_pinned && it.source == source),
            source,
            seen,
            skip: if plan.course.rows == Rows::Unread { plan.course.skip } else { 0 },
            columns: names.filter(|_| plan.merges_later).collect::<BTreeSet<_>>().into_iter().collect(),
            quarantine,
            ..Position::default()
        }
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let Plan { mode, before, owner, changes, wipes, course, position, .. } = self.plan;
        let is_newcomer = *mode == WriteMode::Append && !wipes && before.records.iter().all(|it| it.owner != *owner);
        let other = before.records.first().filter(|_| is_newcomer);
        let other =
            other.map(|other| format!("it is appended from its start to rows from another writer: {}", other.owner));
        let unfilled = changes.iter().filter(move |_| (*mode != WriteMode::Merge || course.start.is_some() || position.is_some()) && !wipes).filter_map(|change| match change {
            Change::Add(column) => Some(format!(
                "older rows have NULL in the new column {:?}; a re-sync with `--snapshot full --write truncate` fills it in",
                column.name
            )),
            _ => None,
        });
        other.into_iter().chain(unfilled)
    }

    /// Lets go of the quarantined rows that this attempt reads again, or has no use for.
    fn release(&self, (column, replaced): (&str, &[String])) {
        let Some(sieve) = &self.sieve else { return };
        match &self.job.errand {
            Errand::Discard(_) => sieve.retry(|_| true),
            Errand::Replay(_) => sieve.retry(|value| value(LINE_COLUMN).is_none()),
            Errand::Resync(resync) if resync.snapshot == Snapshot::Full => sieve.retry(|_| true),
            _ => sieve.retry(|value| value(column).is_some_and(|origin| replaced.contains(&origin))),
        }
    }

    /// With no `tap` it is alone in its commit, and calls `put` only if anything has changed.
    pub(crate) fn run(&self, meter: &Gauge, tap: Option<Tap>, put: Put, watch: &Watch) -> Result<Committed> {
        let (Self { job, chosen, plan, .. }, sieve, watch) = (self, self.sieve.as_ref(), &watch.child());
        let set = self.set(watch)?;
        let reject = sieve.map(|sieve| |row: &RecordBatch, error| sieve.refuse(row, 0, error));
        let mut request = self.request();
        (request.position, request.reject) = (set.as_ref().or(request.position), reject.as_ref().map(|it| it as _));
        let Reading { readers, position: source, rest, expected_rows, files, notes } = self.begin(&request, watch)?;
        meter.expect(expected_rows);
        notes.into_iter().chain(self.notes()).for_each(|note| meter.note(&note));

        let slice = chosen.stream.slice.as_ref().filter(|_| !readers.is_empty() && !job.errand.is_about_quarantine());
        let replaced = slice.map_or(files, |slice| vec![slice.clone()]);
        self.release((replaced_by(&chosen.stream), &replaced));
        let (seen, queue) = (self.seen()?.map(Mutex::new), Queue::new(Budget::of(job).queue_bytes, readers.len()));
        let has_rows = || plan.mode == WriteMode::Overwrite && queue.stays_empty() == Ok(false);
        let position =
            || Position { has_rows: has_rows(), ..self.position((set.clone(), source.clone()), seen.as_ref()) };
        let encoded = || match self.lessons.bad_row.clone() {
            // It was not found again, but what was written on the way is not the whole work.
            Some(error) if sieve.is_some_and(Sieve::is_only_looking) => Err(error),
            _ => position().encode(),
        };
        let is_as_before = |old: &Position| {
            let new = position();
            (&old.seen, old.skip, &plan.quarantine) == (&new.seen, new.skip, &new.quarantine)
        };
        let write = || match &plan.position {
            Some(old)
                if tap.is_none()
                    && old.source == source
                    && plan.changes.is_empty()
                    && queue.stays_empty()?
                    && is_as_before(old) =>
            {
                Ok(0)
            }
            _ => put(&Input {
                replaced: (replaced_by(&chosen.stream), &replaced),
                queue: &queue,
                position: &encoded,
                watch,
                sieve,
            }),
        };
        let pump = Pump {
            plan,
            stream: &chosen.stream,
            read_as: &self.read_as,
            skip: if job.errand.is_about_quarantine() { 0 } else { plan.course.skip },
            has_repeats: self.has_repeats(),
            seen: seen.as_ref(),
            sieve,
            queue: &queue,
            meter,
            tap,
            watch,
        };
        let rows = queue.run(readers, &|reader| pump.run(reader), write, watch)?;
        let quarantined = match job.errand {
            Errand::Discard(_) => plan.quarantine.len() as u64,
            Errand::Replay(_) => sieve.map_or(0, |sieve| sieve.rows().len() as u64),
            _ => sieve.map_or(0, Sieve::new_rows),
        };
        Ok(Committed { rows, quarantined, rest, position: position(), replaced })
    }
}

/// The true kind of each guessed column that does not fit.
pub(crate) fn survey(job: &Job, read: &Read, watch: &Watch) -> Result<Vec<Option<Kind>>> {
    let found = |(kind, column): (Kind, &Column)| {
        (kind != column.kind && !read.stream.types.contains_key(&column.name)).then_some(kind)
    };
    Ok(job.source.survey(read, watch)?.into_iter().zip(read.columns).map(found).collect())
}

/// A library that panics on a damaged file must fail its stream, and not leave the other side of the queue waiting.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(Code::Internal, "a connector gave up on its input")))
}
