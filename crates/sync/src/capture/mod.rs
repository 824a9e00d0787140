//! Change data capture. All `cdc` streams of a job share one reading of the source's log, and commit together.
//!
//! Each stream has its own position. One with none, or with one that its table has outgrown, is read from a snapshot, in
//! the commit that brings the others to that snapshot's place. The source forgets only what lies before all positions.

mod changes;
mod commit;
mod fold;
mod follow;
mod member;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use changes::Round;
pub use changes::{Changes, Fill, Op};
use commit::Writer;
use follow::Handover;
use jiff::Timestamp;
use member::{Lesson, Member, Opening};
use tidemill_model::{Blame, Code, Error, Result, SyncMode};

use crate::engine::{Budget, describe_all, look_at_both_ends};
use crate::plan::owner;
use crate::progress::Gauge;
use crate::retry::{PATIENCE, Retry};
use crate::select::{Selected, select};
use crate::stream::contain;
use crate::{Followed, Job, Log, Point, Progress, Revision, Watch};

pub(crate) const RESYNC: &str = "re-sync it: tidemill resync NAME --period beginning --snapshot full --write truncate; or drop its tables in the destination";
/// The least time between two commits, to a database and to files.
const PACES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(2));
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);
/// How often it looks for what the log does not tell of: new tables, and changed ones.
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub(crate) fn log_of(job: &Job) -> Result<&dyn Log> {
    job.source.log().ok_or_else(|| {
        Error::invalid("only PostgreSQL, MySQL and MariaDB have a log for `cdc` to read")
            .remedy("use `sync: incremental`")
    })
}

/// What the source knows the job by. The same pipeline with another destination must not move this one's place.
pub(crate) fn follower(job: &Job) -> String {
    let (owner, hash) =
        (job.owner.as_deref().unwrap_or_default(), |text: &str| xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32);
    let name: String = owner.rsplit('/').next().unwrap_or_default().replace('-', "_").chars().take(36).collect();
    let database = job.source.identity().rsplit('/').next().map_or_default(String::from);
    format!("tidemill_{name}_{:08x}_{:08x}", hash(&format!("{owner} {database}")), hash(&job.destination.identity()))
}

fn chosen(job: &Job, watch: &Watch) -> Result<Vec<Selected>> {
    job.source.forget();
    Ok(select(job, watch)?.into_iter().filter(|it| it.stream.sync == SyncMode::Cdc).collect())
}

#[derive(Default)]
struct Lessons {
    /// By the stream's target.
    streams: HashMap<String, Lesson>,
    /// A row was refused, maybe only because its key was taken to be new.
    is_careful: bool,
    /// Where a scheduled sync ends.
    until: Option<Point>,
    /// The source keeps its log for this job, but no stream has a position in it yet.
    is_tentative: bool,
}

/// Fails if the streams that commit together do. One that has never been synced fails alone.
pub(crate) fn capture(job: &Job, progress: &Progress, watch: &Watch) -> Result<()> {
    let mut capture = Capture {
        job,
        follower: follower(job),
        progress,
        lessons: Lessons::default(),
        retry: Retry::new(PATIENCE, progress),
        watch,
    };
    let outcome = loop {
        match contain(|| capture.attempt()) {
            Ok(true) => break Ok(()),
            Ok(false) => {}
            Err(error) if let Err(error) = capture.retry.wait(error.clone(), watch) => break Err(error),
            Err(_) => {}
        }
    };
    if capture.lessons.is_tentative {
        _ = log_of(job).and_then(|log| log.release(&capture.follower, &Watch::default()));
    }
    outcome
}

struct Capture<'a> {
    job: &'a Job,
    follower: String,
    progress: &'a Progress,
    lessons: Lessons,
    retry: Retry<'a>,
    watch: &'a Watch,
}

/// What went wrong, and with which members.
struct Failure {
    error: Error,
    culprit: Option<usize>,
    stale: Vec<usize>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, culprit: None, stale: Vec::new() }
    }
}

impl Failure {
    fn of(error: Error, changes: &Changes) -> Self {
        Self { error, culprit: changes.culprit, stale: changes.stale.clone() }
    }
}

fn followed<'a>(members: impl Iterator<Item = &'a Member<'a>>) -> Vec<Followed<'a>> {
    members.map(|member| (&member.chosen.table, &member.shape)).collect()
}

impl Capture<'_> {
    /// Returns false if it must plan again.
    fn attempt(&mut self) -> Result<bool> {
        let selected = chosen(self.job, self.watch)?;
        let (mut members, seen) = self.plan(&selected)?;
        if members.is_empty() {
            return Ok(true);
        }
        let tokens = log_of(self.job)?.subscribe(&self.follower, &followed(members.iter()), self.watch)?;
        members.iter_mut().zip(tokens).for_each(|(member, token)| member.token = token);
        let gauges: Vec<_> = members.iter().map(|member| Gauge::start(self.progress, member.chosen)).collect();
        match self.go(&members, &gauges, &seen, None) {
            Ok(is_done) => Ok(is_done),
            Err(failure) => self.learn(failure, &members, &gauges, &seen).map(|()| false),
        }
    }

    /// The members, and what every stream was like, also one that can't be a member.
    fn plan<'b>(&mut self, selected: &'b [Selected]) -> Result<(Vec<Member<'b>>, Vec<Seen>)> {
        let (Self { job, follower, progress, watch, .. }, log) = (&*self, log_of(self.job)?);
        let (shapes, inspections) = look_at_both_ends(job, &selected.iter().collect::<Vec<_>>(), watch)?;
        let seen = selected.iter().zip(&shapes).map(seen).collect();
        let fail = |chosen: &Selected, has_position: bool, error: Error| {
            if has_position || error.is_passing() {
                return Err(error.at(chosen.name()));
            }
            Gauge::start(progress, chosen).end(Some(error), None);
            Ok(())
        };
        let mut ready = Vec::new();
        for ((chosen, shape), before) in selected.iter().zip(shapes).zip(inspections) {
            let has_position =
                before.as_ref().is_ok_and(|it| it.records.iter().any(|it| it.owner == owner(job, chosen)));
            match shape.and_then(|shape| Ok((shape, before?))) {
                Ok(ends) => ready.push((chosen, has_position, ends)),
                Err(error) => fail(chosen, has_position, error)?,
            }
        }
        if ready.is_empty() {
            return Ok((Vec::new(), seen));
        }
        let span = log.look(
            follower,
            &ready.iter().map(|(chosen, _, ends)| (&chosen.table, &ends.0)).collect::<Vec<_>>(),
            watch,
        )?;
        span.notes.iter().for_each(|note| progress.note(note));
        let is_kept = |member: &Member| match member.point() {
            Some(at) if at > span.end || span.start.is_none_or(|start| at < start) => Ok(false),
            point => point.map_or(Ok(true), |at| log.seal(at, watch).map(|seal| seal == member.seal)),
        };
        let (mut members, none) = (Vec::new(), Lesson::default());
        for ((chosen, has_position, ends), token) in ready.into_iter().zip(&span.tokens) {
            let lesson = self.lessons.streams.get(&chosen.target.to_string()).unwrap_or(&none);
            match Member::plan((job, follower), chosen, ends, token.as_ref(), lesson) {
                Ok(member) if !is_kept(&member)? => {
                    let message = format!(
                        "the source's log no longer goes on from the position of {}: {}",
                        chosen.table, span.loss
                    );
                    return Err(Error::new(Code::DataLoss, message).remedy(RESYNC));
                }
                Ok(member) => members.push(member),
                Err(error) => fail(chosen, has_position, error)?,
            }
        }
        let waves = crate::order::waves(members, |member| member.before.table.as_ref());
        Ok((waves.into_iter().flatten().collect(), seen))
    }

    /// Gives the error back, unless another try would go differently.
    fn learn(
        &mut self,
        Failure { error, culprit, stale }: Failure,
        members: &[Member],
        gauges: &[Gauge],
        seen: &[Seen],
    ) -> Result<()> {
        let Some(member) = culprit.map(|at| &members[at]) else { return Err(error) };
        let lessons = &mut self.lessons.streams;
        for at in &stale {
            lessons.entry(members[*at].chosen.target.to_string()).or_default().is_stale = true;
            gauges[*at].note(&error.message);
        }
        let lesson = lessons.entry(member.chosen.target.to_string()).or_default();
        let has_guesses = member.shape.columns.iter().any(|column| column.guessed);
        match error.blame {
            _ if !stale.is_empty() => {}
            _ if error.code == Code::OutOfRange && has_guesses && lesson.surveyed.is_none() => {
                let surveyed = crate::stream::survey(self.job, &member.read(), self.watch)?;
                *lesson =
                    Lesson { is_stale: surveyed.iter().any(Option::is_some), surveyed: Some(surveyed), refusal: None };
            }
            Blame::SomeRow | Blame::NamedRow if !self.lessons.is_careful => self.lessons.is_careful = true,
            blame => {
                let named =
                    (blame == Blame::SomeRow).then(|| self.go(members, gauges, seen, Some(&error)).err()).flatten();
                let error = named.map(|it| it.error).filter(|it| it.blame == Blame::NamedRow).unwrap_or(error);
                if !member.is_new() || member.point().is_some() || error.is_passing() || error.code == Code::Cancelled {
                    return Err(error.at(member.chosen.name()));
                }
                self.lessons.streams.entry(member.chosen.target.to_string()).or_default().refusal = Some(error);
            }
        }
        Ok(())
    }

    fn go(
        &mut self,
        members: &[Member],
        gauges: &[Gauge],
        seen: &[Seen],
        bad_row: Option<&Error>,
    ) -> Result<bool, Failure> {
        let (job, log, watch) = (self.job, log_of(self.job)?, &self.watch.child());
        let mut writer = Writer::new(job, (members, gauges), bad_row, watch);
        let outcome = match members.iter().all(|member| member.point().is_some()) {
            true => self.follow(log, members, &mut writer, seen, watch),
            false => self.take_snapshot(log, members, &mut writer, watch),
        };
        if writer.has_committed {
            self.retry.reset();
            self.lessons.streams.retain(|_, lesson| lesson.refusal.is_some());
            self.lessons.is_tentative = false;
        }
        outcome.map_err(|failure| Failure { culprit: writer.culprit.get().or(failure.culprit), ..failure })
    }

    fn changes<'b>(&self, members: &'b [Member], watch: &'b Watch) -> Changes<'b> {
        Changes::new(members, 2 * Budget::of(self.job).queue_bytes, !self.lessons.is_careful, watch)
    }

    fn take_snapshot(
        &mut self,
        log: &dyn Log,
        members: &[Member],
        writer: &mut Writer,
        watch: &Watch,
    ) -> Result<bool, Failure> {
        let (from, as_of) = (members.iter().filter_map(Member::point).min(), Timestamp::now());
        self.lessons.is_tentative |= members.iter().all(Member::is_new);
        let fresh = followed(members.iter().filter(|member| member.point().is_none()));
        let snapshot = log.snapshot(&self.follower, &fresh, from.is_none(), watch)?;
        let (mut changes, reads): (_, Vec<_>) =
            (self.changes(members, watch), members.iter().map(Member::read).collect());
        let round = match from {
            Some(from) => {
                let mut tail = log.tail(&self.follower, &reads, from, watch)?;
                follow::read(&mut *tail, &mut changes, (from, Some(snapshot.point())), None, watch)
            }
            None => changes.take(snapshot.point(), None),
        };
        let round = round.map_err(|error| Failure::of(error, &changes))?;
        // Whether a commit that broke off has gone through is not known.
        writer
            .commit(&round, Some(&*snapshot), true)
            .inspect_err(|error| self.lessons.is_tentative &= !error.is_passing())?;
        self.progress.replicate(|it| it.as_of = Some(as_of));
        self.lessons.until = self.lessons.until.or(Some(snapshot.point()));
        Ok(members.iter().any(|member| member.opening == Opening::Forgets))
    }

    fn follow(
        &mut self,
        log: &dyn Log,
        members: &[Member],
        writer: &mut Writer,
        seen: &[Seen],
        watch: &Watch,
    ) -> Result<bool, Failure> {
        let (job, started) = (self.job, Timestamp::now());
        let until = match self.lessons.until {
            _ if job.is_continuous => None,
            Some(until) => Some(until),
            None => Some(*self.lessons.until.insert(log.end(watch)?)),
        };
        let (from, reads): (_, Vec<_>) = (writer.committed(), members.iter().map(Member::read).collect());
        let (mut tail, mut changes) = (log.tail(&self.follower, &reads, from, watch)?, self.changes(members, watch));
        let (is_busy, committed, (rounds, received)) =
            (AtomicBool::new(false), AtomicU64::new(from), std::sync::mpsc::sync_channel(0));
        let pace = if job.destination.traits().is_database { PACES.0 } else { PACES.1 };
        let handover = Handover { rounds, is_busy: &is_busy, committed: &committed, pace };
        let (read, written) = std::thread::scope(|scope| {
            let reader = scope
                .spawn(|| contain(|| follow::read(&mut *tail, &mut changes, (from, until), Some(handover), watch)));
            let mut chores = Chores { look: Instant::now() + LOOK_EVERY, checkpoint: Instant::now() };
            let mut write = |round: Round| {
                is_busy.store(true, Relaxed);
                let goes_on = contain(|| self.write(&round, writer, seen, &mut chores));
                committed.store(writer.committed(), Relaxed);
                is_busy.store(false, Relaxed);
                goes_on
            };
            let written = received.into_iter().map(&mut write).find(|goes_on| *goes_on != Ok(true));
            written.iter().for_each(|_| watch.stop());
            (reader.join().unwrap_or_else(|_| Err(Error::internal("the log's reader gave up"))), written)
        });
        if let Some(ended) = written {
            return Ok(ended?);
        }
        let last = read.map_err(|error| Failure::of(error, &changes))?;
        if last.has_doubts && !self.is_as(seen)? {
            return Ok(false);
        }
        writer.commit(&last, None, true)?;
        tail.acknowledge(writer.committed())?;
        drop(tail);
        let retained = log.retained(&self.follower, watch).ok().flatten();
        self.progress.replicate(|it| (it.as_of, it.retained_bytes) = (Some(started), retained));
        Ok(true)
    }

    /// Returns false if the streams are no longer as they were planned.
    fn write(&self, round: &Round, writer: &mut Writer, seen: &[Seen], chores: &mut Chores) -> Result<bool> {
        let now = Instant::now();
        if round.has_doubts || self.job.is_continuous && now >= chores.look {
            if !self.is_as(seen)? {
                return Ok(false);
            }
            chores.look = now + LOOK_EVERY.max(20 * now.elapsed());
        }
        let is_checkpoint = now >= chores.checkpoint;
        writer.commit(round, None, is_checkpoint)?;
        self.progress.replicate(|it| it.as_of = it.as_of.max(round.as_of));
        if is_checkpoint {
            chores.checkpoint = now + CHECKPOINT_EVERY.max(20 * now.elapsed());
            let retained = log_of(self.job)?.retained(&self.follower, self.watch)?;
            self.progress.replicate(|it| it.retained_bytes = retained);
        }
        Ok(true)
    }

    fn is_as(&self, earlier: &[Seen]) -> Result<bool> {
        let selected = chosen(self.job, self.watch)?;
        let shapes = describe_all(self.job, &selected.iter().collect::<Vec<_>>(), self.watch)?;
        Ok(selected.iter().zip(&shapes).map(seen).eq(earlier.iter().cloned()))
    }
}

/// When each is next due.
struct Chores {
    look: Instant,
    checkpoint: Instant,
}

/// A stream's name and, unless it can't be read, its revision.
type Seen = (String, Option<Revision>);

fn seen((chosen, shape): (&Selected, &Result<crate::Shape>)) -> Seen {
    (chosen.table.to_string(), shape.as_ref().ok().map(|it| it.revision.clone()))
}
