//! What is live, indexed so that a step touches only what it is about.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use tidemill_model::{Duration, Overlap, PipelineId, Result, Run, RunId, RunState, Trigger, Variables};

use crate::Clock;

/// All that the store keeps about a pipeline's scheduling, besides its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PipelineState {
    /// The version that the next run takes.
    pub version: u32,
    pub is_sync: bool,
    /// Such a version's runs never go side by side, whatever a newer rule allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_position: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_since: Option<Timestamp>,
    /// Those of the version in use.
    #[serde(default, skip_serializing_if = "Variables::is_empty")]
    pub variables: Variables,
    /// When its last successful run started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_success: Option<Timestamp>,
    pub clocks: Vec<Clock>,
}

impl PipelineState {
    /// Parses again what was not stored in parsed form.
    pub fn restored(mut self) -> Result<Self> {
        self.clocks = self.clocks.into_iter().map(Clock::restored).collect::<Result<_>>()?;
        Ok(self)
    }

    fn timers<'a>(&'a self, id: &'a PipelineId) -> impl Iterator<Item = (Timestamp, Timer)> + 'a {
        let starts = self.clocks.iter().enumerate().filter_map(|(index, clock)| Some((clock.next?.start, index)));
        let resume = self.pause.as_ref().and_then(|pause| pause.until).map(|until| (until, Timer::Resume(id.clone())));
        starts.map(|(start, index)| (start, Timer::Rule(id.clone(), index))).chain(resume)
    }

    pub(crate) fn overlap(&self, clock: &Clock) -> Overlap {
        if clock.rule.overlap == Overlap::Allow && self.keeps_position { Overlap::Queue } else { clock.rule.overlap }
    }

    fn allows_overlap(&self, run: &Run) -> bool {
        self.clock_of(run).is_some_and(|clock| self.overlap(clock) == Overlap::Allow)
    }

    fn clock_of(&self, run: &Run) -> Option<&Clock> {
        self.clocks.iter().find(|clock| Some(&clock.name) == run.rule.as_ref())
    }

    /// Gives a run that is about to start its version and its variables.
    pub fn prepare(&self, run: &mut Run) -> Result<()> {
        let clock = self.clock_of(run);
        run.previous_due = clock.and_then(|clock| clock.preceding(run.due));
        (run.version, run.last_success) = (self.version, self.last_success);
        if !self.variables.is_empty() {
            // A manual run sees the same day as the scheduled ones.
            let zone = clock.or(self.clocks.first()).map_or(TimeZone::UTC, |clock| clock.rule.zone(clock.cadence()));
            let values =
                run.evaluate(&self.variables, clock.map_or(&Variables::new(), |clock| &clock.rule.variables), &zone);
            run.variables = values.map_err(|error| error.at("variables"))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
}

/// At one instant, timers go off in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Timeout(RunId),
    Resume(PipelineId),
    Rule(PipelineId, usize),
}

/// A run's place in the queue for a slot: manual runs first, then by due time.
pub(crate) type Rank = (bool, Timestamp, RunId);

pub(crate) fn rank(run: &Run) -> Rank {
    (run.trigger != Trigger::Manual, run.due, run.id)
}

#[derive(Debug)]
pub(crate) struct Live {
    pub stored: PipelineState,
    /// Its running and waiting runs, oldest first.
    pub active: Vec<RunId>,
}

#[derive(Debug, Default)]
pub struct State {
    pub(crate) pipelines: HashMap<PipelineId, Live>,
    pub(crate) runs: HashMap<RunId, Run>,
    pub(crate) timers: BTreeSet<(Timestamp, Timer)>,
    /// Waiting runs that lack nothing but a slot.
    pub(crate) ready: BTreeSet<Rank>,
    /// Runs that became ready since the last tick; those that get no slot are recorded as waiting.
    pub(crate) newly_ready: Vec<RunId>,
    pub(crate) running: usize,
    pub(crate) slots: usize,
    pub(crate) last_run: RunId,
    pub(crate) last_step: Option<Timestamp>,
}

impl State {
    /// Rebuilds the state from what was stored: the pipelines, their active runs, and the highest run id.
    pub fn restore(
        slots: usize,
        pipelines: impl IntoIterator<Item = (PipelineId, PipelineState)>,
        mut active: Vec<Run>,
        last_run: RunId,
    ) -> Self {
        let mut state = Self { slots, last_run, ..Self::default() };
        pipelines.into_iter().for_each(|(id, stored)| state.insert(id, stored));
        active.sort_by_key(|run| run.id);
        let mut waiting = BTreeSet::new();
        for run in active {
            let Some(live) = state.pipelines.get_mut(&run.pipeline) else { continue };
            live.active.push(run.id);
            match run.state {
                RunState::Running => state.running += 1,
                _ => _ = waiting.insert(run.pipeline.clone()),
            }
            state.timers.extend(run.deadline.map(|deadline| (deadline, Timer::Timeout(run.id))));
            state.runs.insert(run.id, run);
        }
        waiting.iter().for_each(|id| state.promote(id));
        state.newly_ready.clear();
        state
    }

    pub fn pipeline(&self, id: &PipelineId) -> Option<&PipelineState> {
        self.pipelines.get(id).map(|live| &live.stored)
    }

    /// When a tick next has something to do.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub(crate) fn insert(&mut self, id: PipelineId, stored: PipelineState) {
        self.timers.extend(stored.timers(&id));
        self.pipelines.insert(id, Live { stored, active: Vec::new() });
    }

    pub(crate) fn change<T>(&mut self, id: &PipelineId, change: impl FnOnce(&mut PipelineState) -> T) -> Option<T> {
        let stored = &mut self.pipelines.get_mut(id)?.stored;
        stored.timers(id).for_each(|timer| _ = self.timers.remove(&timer));
        let changed = change(stored);
        self.timers.extend(stored.timers(id));
        Some(changed)
    }

    pub(crate) fn active<'a>(&'a self, id: &PipelineId) -> impl Iterator<Item = &'a Run> + Clone + use<'a> {
        self.pipelines.get(id).into_iter().flat_map(|live| &live.active).filter_map(|run| self.runs.get(run))
    }

    pub(crate) fn active_in(&self, id: &PipelineId, state: RunState) -> Vec<RunId> {
        self.active(id).filter(|run| run.state == state).map(|run| run.id).collect()
    }

    /// Queues for a slot those waiting runs of a pipeline that no other run holds up, and only those.
    pub(crate) fn promote(&mut self, id: &PipelineId) {
        let Some(pipeline) = self.pipeline(id) else { return };
        let waiting = self.active(id).filter(|run| run.state == RunState::Waiting);
        let is_running = self.active(id).any(|run| run.state == RunState::Running);
        let first = waiting.clone().map(rank).min().filter(|_| !is_running);
        let is_free = |run: &Run| pipeline.allows_overlap(run) || Some(rank(run)) == first;
        for (rank, is_free) in waiting.map(|run| (rank(run), is_free(run))).collect::<Vec<_>>() {
            if !is_free {
                self.ready.remove(&rank);
            } else if self.ready.insert(rank) {
                self.newly_ready.push(rank.2);
            }
        }
    }
}
