//! What people ask for: sync, cancel, pause, resume, and a rule's switch.

use tidemill_calendar::just_before;
use tidemill_model::{
    Code, Decision, Error, Name, PipelineId, Report, Result, Run, RunId, RunState, SkipReason, Trigger, Values,
    check_declared,
};

use crate::state::rank;
use crate::{Next, Pause, PipelineState, RuleId, Step, Stop};

impl Step<'_> {
    pub(crate) fn existing(&self, id: &PipelineId) -> Result<&PipelineState> {
        self.state.pipeline(id).ok_or_else(|| id.not_found())
    }

    pub(crate) fn not_running(&self, id: &PipelineId) -> Result<()> {
        match self.state.active_in(id, RunState::Running).is_empty() {
            true => Ok(()),
            false => Err(Error::precondition(format!("a sync of {id} is running"))),
        }
    }

    pub(crate) fn not_paused(&self, id: &PipelineId) -> Result<()> {
        let Some(pause) = &self.existing(id)?.pause else { return Ok(()) };
        let reason = pause.reason.as_ref().map_or_default(|reason| format!(" (paused because: {reason})"));
        Err(Error::precondition(format!("{id} is paused; resume it first{reason}")))
    }

    pub(crate) fn sync(&mut self, id: &PipelineId, overrides: Values) -> Result<RunId> {
        let version = &self.existing(id)?.version;
        if version.is_continuous {
            return Err(Error::precondition(format!("{id} is continuous, and has no syncs"))
                .remedy("`tidemill start` starts it"));
        }
        check_declared(&version.variables, overrides.keys())?;
        self.not_paused(id)?;
        self.not_running(id)?;
        // A re-sync does other work, and a due time with a slice of its own must keep its variables.
        let pipeline = self.existing(id)?;
        let keeps_slice = |run: &Run| {
            !overrides.is_empty() && pipeline.clock_of(run).is_some_and(|it| self.state.reads_slices(id, pipeline, it))
        };
        let is_alike = |run: &&Run| run.trigger != Trigger::Backfill && run.resync.is_none() && !keeps_slice(run);
        let waiting = self.state.active(id).filter(is_alike).map(rank).min();
        let was_ready = waiting.is_some_and(|rank| self.state.ready.contains(&rank));
        let run = match waiting.and_then(|(.., run)| self.state.take_run(run)) {
            Some(waiting) => {
                let manual =
                    Run { trigger: Trigger::Manual, overrides, attempt: 1, retries: 0, not_before: None, ..*waiting };
                self.state.ready.extend(was_ready.then(|| rank(&manual)));
                self.activate(Box::new(manual))
            }
            None => self.enqueue(Run { overrides, ..Run::waiting(id.clone(), None, Trigger::Manual, self.now) }),
        };
        let run = run.ok_or_else(|| id.not_found())?;
        self.record(id, None, Decision::SyncRequested { run });
        Ok(run)
    }

    /// Stops what is running; with nothing running, drops the run that is next in line, or a suspended backfill.
    pub(crate) fn cancel(&mut self, id: &PipelineId) -> Result<Option<RunId>> {
        self.existing(id)?;
        let running = self.state.active_in(id, RunState::Running);
        let run = running.first().copied().or_else(|| Some(self.state.active(id).map(rank).min()?.2));
        if run.is_none() && self.end_backfill(id).is_some() {
            return Ok(None);
        }
        let run = run.ok_or_else(|| Error::precondition(format!("{id} has no run to cancel")))?;
        running.iter().skip(1).for_each(|other| self.stop(*other, Stop::Cancel));
        self.cancel_run(run).map(Some)
    }

    pub(crate) fn cancel_run(&mut self, run: RunId) -> Result<RunId> {
        let Run { pipeline: id, trigger, state, .. } =
            self.state.run(run).cloned().ok_or_else(|| Error::precondition(format!("run {run} has ended")))?;
        self.record(&id, None, Decision::CancelRequested { run });
        self.change(&id, |pipeline| {
            pipeline.is_started = false;
            pipeline.backfill.take_if(|_| trigger == Trigger::Backfill);
        });
        match state {
            RunState::Running => self.stop(run, Stop::Cancel),
            _ => _ = self.conclude(run, RunState::Cancelled, dropped("it was cancelled")),
        }
        Ok(run)
    }

    pub(crate) fn refuse_past(&self, until: Option<jiff::Timestamp>) -> Result<()> {
        let Some(until) = until.filter(|until| *until <= self.now) else { return Ok(()) };
        Err(Error::invalid(format!("{until} has passed")).remedy("pause until a time in the future"))
    }

    pub(crate) fn pause(&mut self, id: &PipelineId, pause: Pause) -> Result<()> {
        let is_continuous = self.existing(id)?.version.is_continuous;
        self.refuse_past(pause.until)?;
        self.record(id, None, Decision::Paused { until: pause.until, reason: pause.reason.clone() });
        for run in self.state.active_in(id, RunState::Waiting) {
            let Some(run) = self.remove(run, RunState::Cancelled, dropped("its pipeline was paused")) else { continue };
            // A backfill is only suspended.
            if run.trigger != Trigger::Backfill {
                let skipped = Decision::Skipped { reason: SkipReason::Paused, due: run.due, count: 1 };
                self.record(id, run.rule.as_ref(), skipped);
            }
            self.output.ended.push(run);
        }
        let now = self.now;
        let backlogs = self.change(id, |pipeline| {
            pipeline.paused_since.get_or_insert(now);
            pipeline.pause = Some(pause);
            pipeline.clocks.iter_mut().map(|clock| (clock.name.clone(), clock.drop_backlog())).collect::<Vec<_>>()
        });
        for (rule, stretches) in backlogs.unwrap_or_default() {
            stretches.into_iter().for_each(|(due, count)| self.skip(id, &rule, SkipReason::Paused, due, count));
        }
        if is_continuous {
            self.stop_running(id, Stop::Halt);
        }
        Ok(())
    }

    pub(crate) fn resume(&mut self, id: &PipelineId) -> Result<()> {
        let pipeline = self.existing(id)?;
        let Some(pause) = &pipeline.pause else { return Ok(()) };
        // No tick may have seen the pause's due times, and they must not pass for missed ones.
        let end = just_before(pause.until.map_or(self.now, |until| until.min(self.now)));
        // A pause that lay wholly within a start's jitter has held nothing up.
        let is_spared = |next: Next| Some(next.due) < pipeline.paused_since && next.start > end;
        let rules = pipeline.clocks.iter().enumerate();
        let rules = rules.filter(|(_, clock)| pipeline.pauses(clock) && !clock.next.is_some_and(is_spared));
        for index in rules.map(|(index, _)| index).collect::<Vec<_>>() {
            while self.skip_until(id, index, end, SkipReason::Paused).is_some() {}
        }
        self.change(id, |pipeline| (pipeline.pause, pipeline.paused_since) = (None, None));
        self.record(id, None, Decision::Resumed);
        self.carry_on(id, Trigger::Manual);
        Ok(())
    }

    /// Each copy of a rule, as its pipeline and its place there.
    fn copies(&self, rule: &RuleId) -> Result<Vec<(PipelineId, usize)>> {
        let RuleId { workspace, pipeline, name } = rule;
        let holders = pipeline
            .as_ref()
            .map_or_else(|| self.state.targets(workspace, name), |it| vec![PipelineId::new(workspace, it)]);
        let place = |id: PipelineId| {
            let mut clocks = self.state.pipeline(&id)?.clocks.iter();
            Some((id, clocks.position(|clock| clock.name == *name && clock.is_shared == pipeline.is_none())?))
        };
        let copies: Vec<_> = holders.into_iter().filter_map(place).collect();
        if copies.is_empty() {
            return Err(Error::not_found(format!("there is no schedule {rule}")).remedy("see `tidemill schedule list`"));
        }
        Ok(copies)
    }

    pub(crate) fn switch(&mut self, rule: &RuleId, enabled: bool) -> Result<()> {
        let now = self.now;
        for (id, index) in self.copies(rule)? {
            if let Some(dropped) =
                self.change(&id, |pipeline| pipeline.clocks[index].switch(enabled, &id, now)).flatten()
            {
                self.record(&id, Some(&rule.name), Decision::Switched { enabled });
                self.skip_dropped(&id, &rule.name, dropped);
            }
        }
        Ok(())
    }

    /// Fires a rule by hand, whether or not it is enabled.
    pub(crate) fn fire_now(&mut self, rule: &RuleId) -> Result<()> {
        let copies = self.copies(rule)?;
        if let [(only, _)] = &copies[..] {
            self.not_paused(only)?;
        }
        copies.into_iter().for_each(|(id, index)| _ = self.due_once(&id, index, self.now, Trigger::Manual));
        Ok(())
    }

    /// Gives an outcome to the due times that a change of their rule has left behind.
    pub(crate) fn skip_dropped(&mut self, id: &PipelineId, rule: &Name, dropped: Vec<(jiff::Timestamp, u64)>) {
        dropped.into_iter().for_each(|(due, count)| self.skip(id, rule, SkipReason::Missed, due, count));
    }

    pub(crate) fn skip(&mut self, id: &PipelineId, rule: &Name, reason: SkipReason, due: jiff::Timestamp, count: u64) {
        if count > 0 {
            self.record(id, Some(rule), Decision::Skipped { reason, due, count });
        }
    }
}

pub(crate) fn dropped(why: &str) -> Report {
    Report::failed(Error::new(Code::Cancelled, format!("{why} before it started")))
}
