//! What a due time does: run, wait or be skipped.

use jiff::{SignedDuration, Timestamp};
use tidemill_calendar::just_before;
use tidemill_model::{CatchUp, Decision, Name, Overlap, PipelineId, Run, RunState, SkipReason, Trigger, WaitReason};

use crate::clock::Stretch;
use crate::state::Timer;
use crate::{Clock, Effect, Step, Stop};

/// A start noticed later than this was missed.
const GRACE: SignedDuration = SignedDuration::from_mins(1);
/// Past this many, a rule's queued due times wait as a stretch instead of a run each.
const MOST_WAITING: usize = 100;
/// Past this many, due times skipped together during a pause share one ledger entry.
const MOST_LISTED: u64 = 100;

impl Step<'_> {
    pub(crate) fn tick(&mut self) {
        while self.state.next_wake().is_some_and(|time| time <= self.now) {
            match self.state.timers.pop_first() {
                Some((_, Timer::Timeout(run))) => self.output.effects.push(Effect::Stop(run, Stop::Timeout)),
                Some((_, Timer::Resume(id))) => _ = self.resume(&id),
                Some((_, Timer::Rule(id, index))) => _ = self.fire(&id, index),
                None => {}
            }
        }
        self.start_ready();
    }

    /// The first step after a restore checks too, since the clock may have moved while nothing ran.
    pub(crate) fn follow_the_clock_back(&mut self) {
        let (now, before) = (self.now, self.state.last_step.replace(self.now));
        if before.is_some_and(|before| before <= now) {
            return;
        }
        let clocks = self.state.pipelines.iter().flat_map(|(id, live)| {
            let clocks = live.stored.clocks.iter().enumerate();
            clocks.filter_map(move |(index, clock)| Some((id.clone(), index, clock.rewound(id, now)?)))
        });
        for (id, index, clock) in clocks.collect::<Vec<_>>() {
            self.change(&id, |pipeline| pipeline.clocks[index] = clock);
        }
    }

    fn clock(&self, id: &PipelineId, index: usize) -> Option<&Clock> {
        self.state.pipeline(id)?.clocks.get(index)
    }

    fn fire(&mut self, id: &PipelineId, index: usize) -> Option<()> {
        if let Some(pause) = &self.state.pipeline(id)?.pause {
            return self.skip_paused(id, index, pause.until.map_or(self.now, |until| self.now.min(just_before(until))));
        }
        let clock = self.clock(id, index)?;
        let (next, name, catch_up) = (clock.next?, clock.name.clone(), clock.rule.catch_up);
        let (due, count) = clock.due_until(next.due, self.now);
        let missed = count > 1 || self.now.duration_since(next.start) > GRACE;
        let fired = if missed && catch_up != CatchUp::All { Stretch { first: due.last, ..due } } else { due };
        self.change(id, |pipeline| pipeline.clocks[index].pass(id, fired));
        match catch_up {
            _ if !missed => self.admit(id, index, due.first, Trigger::Schedule),
            CatchUp::One => {
                self.skip(id, &name, SkipReason::Missed, due.first, count - 1);
                self.admit(id, index, due.last, Trigger::CatchUp)
            }
            CatchUp::All => self.defer(id, index, due, Trigger::CatchUp),
            CatchUp::None => {
                self.skip(id, &name, SkipReason::Missed, due.first, count);
                Some(())
            }
        }
    }

    /// Skips a paused rule's due times up to `until`.
    pub(crate) fn skip_paused(&mut self, id: &PipelineId, index: usize, until: Timestamp) -> Option<()> {
        let clock = self.clock(id, index)?;
        let (due, count) = clock.due_until(clock.next.filter(|next| next.due <= until)?.due, until);
        let entries: Vec<_> = match count {
            ..=MOST_LISTED => clock.upcoming().take(count as usize).map(|due| (due, 1)).collect(),
            _ => vec![(due.first, count)],
        };
        let name = clock.name.clone();
        entries.into_iter().for_each(|(due, count)| self.skip(id, &name, SkipReason::Paused, due, count));
        self.change(id, |pipeline| pipeline.clocks[index].pass(id, due))
    }

    /// The overlap policy.
    fn admit(&mut self, id: &PipelineId, index: usize, due: Timestamp, trigger: Trigger) -> Option<()> {
        let clock = self.clock(id, index)?;
        let name = clock.name.clone();
        let waits = |run: &&Run| run.state == RunState::Waiting && run.rule.as_ref() == Some(&name);
        let (active, waiting) = (self.state.active(id).count(), self.state.active(id).filter(waits).count());
        let admitted = match self.state.pipeline(id)?.overlap(clock) {
            _ if active == 0 => true,
            Overlap::Skip => false,
            Overlap::Wait => waiting == 0,
            overlap if waiting >= MOST_WAITING || overlap == Overlap::Queue && clock.has_backlog() => {
                return self.defer(id, index, Stretch { first: due, last: due }, trigger);
            }
            Overlap::Queue | Overlap::Allow => true,
        };
        match admitted {
            true => {
                let run = self.create(id, Some(name.clone()), trigger, due)?;
                if self.state.newly_ready.last() != Some(&run) {
                    self.record(id, Some(&name), Decision::Waiting { run, reason: WaitReason::Overlap, due });
                }
            }
            false => self.skip(id, &name, SkipReason::Overlap, due, 1),
        }
        Some(())
    }

    fn defer(&mut self, id: &PipelineId, index: usize, due: Stretch, trigger: Trigger) -> Option<()> {
        self.change(id, |pipeline| pipeline.clocks[index].defer(due, trigger));
        self.work_off_backlog(id)
    }

    /// Gives the oldest deferred due time a run, once no other is in its way. Missed times always go one by one.
    pub(crate) fn work_off_backlog(&mut self, id: &PipelineId) -> Option<()> {
        let pipeline = self.state.pipeline(id)?;
        let index = pipeline.clocks.iter().position(Clock::has_backlog)?;
        let (name, active) = (pipeline.clocks[index].name.clone(), || self.state.active(id));
        let is_in_the_way = match pipeline.overlap(&pipeline.clocks[index]) {
            Overlap::Allow => {
                let waiting = active().filter(|run| run.state == RunState::Waiting).count();
                waiting >= MOST_WAITING || active().any(|run| run.trigger == Trigger::CatchUp)
            }
            _ => active().next().is_some(),
        };
        if is_in_the_way {
            return None;
        }
        let (due, trigger) = self.change(id, |pipeline| pipeline.clocks[index].take_deferred())??;
        self.create(id, Some(name), trigger, due).map(drop)
    }

    pub(crate) fn skip(&mut self, id: &PipelineId, rule: &Name, reason: SkipReason, due: Timestamp, count: u64) {
        if count > 0 {
            self.record(id, Some(rule), Decision::Skipped { reason, due, count });
        }
    }
}
