//! What people ask for: apply, delete, sync, cancel, pause and resume.

use jiff::Timestamp;
use tidemill_calendar::just_before;
use tidemill_model::{
    Code, Decision, Error, Name, Pipeline, PipelineId, Report, Result, Rollout, Rule, Run, RunId, RunState, SkipReason,
    Trigger, Values, check_declared,
};

use crate::state::rank;
use crate::{Clock, Effect, Next, Pause, PipelineState, State, Step, Stop};

/// A clock for each rule of a pipeline, or why it can't be applied now, with the field at fault.
pub fn clocks(state: &State, id: &PipelineId, spec: &Pipeline, now: Timestamp) -> Result<Vec<Clock>, (String, Error)> {
    let clock = |(at, rule): (usize, &Rule)| {
        let name = rule.name.clone().unwrap_or(Name::ordinal(at + 1));
        let clock = Clock::new(name, rule, now).map_err(|error| ("schedule".into(), error))?;
        let objection = clock.objection(state.pipeline(id).and_then(|pipeline| pipeline.clocks.get(at)), now);
        objection.map_or(Ok(clock), |(field, error)| Err((format!("schedule.{field}"), error)))
    };
    spec.schedule.iter().enumerate().map(clock).collect()
}

impl Step<'_> {
    fn existing(&self, id: &PipelineId) -> Result<&PipelineState> {
        self.state.pipeline(id).ok_or_else(|| id.not_found())
    }

    fn not_running(&self, id: &PipelineId) -> Result<()> {
        match self.state.active_in(id, RunState::Running).is_empty() {
            true => Ok(()),
            false => Err(Error::precondition(format!("a sync of {id} is running"))),
        }
    }

    pub(crate) fn apply(&mut self, id: &PipelineId, version: u32, spec: &Pipeline) -> Result<()> {
        let now = self.now;
        let mut clocks = clocks(self.state, id, spec, now).map_err(|(field, error)| error.at(field))?;
        let first_rule = clocks.iter().find(|clock| clock.calls_for_a_first_run(now)).map(|clock| clock.name.clone());
        let latest = PipelineState {
            version,
            is_sync: spec.is_sync(),
            keeps_position: spec.keeps_position(),
            timeout: spec.timeout,
            pause: None,
            paused_since: None,
            variables: spec.variables.clone(),
            last_success: None,
            clocks: vec![],
        };
        let is_new = self.state.pipeline(id).is_none();
        if is_new {
            self.state.insert(id.clone(), latest.clone());
        }
        let mut dropped = Vec::new();
        self.change(id, |pipeline| {
            let mut earlier = std::mem::take(&mut pipeline.clocks).into_iter();
            for clock in &mut clocks {
                let name = clock.name.clone();
                dropped.push((name, clock.succeed(earlier.next(), id, now)));
            }
            dropped.extend(earlier.map(|mut gone| (gone.name.clone(), gone.drop_backlog())));
            let in_use = if spec.rollout == Rollout::Auto { latest } else { pipeline.clone() };
            *pipeline = PipelineState {
                pause: pipeline.pause.take(),
                paused_since: pipeline.paused_since,
                last_success: pipeline.last_success,
                clocks,
                ..in_use
            };
        });
        self.record(id, None, Decision::Applied { version });
        for (rule, stretches) in dropped {
            stretches.into_iter().for_each(|(due, count)| self.skip(id, &rule, SkipReason::Missed, due, count));
        }
        if is_new && first_rule.is_some() && spec.first_sync.unwrap_or(spec.is_sync()) {
            self.create(id, first_rule, Trigger::First, now);
        }
        self.state.promote(id);
        Ok(())
    }

    pub(crate) fn delete(&mut self, id: &PipelineId) -> Result<()> {
        self.existing(id)?;
        self.not_running(id).map_err(|error| error.remedy(format!("wait for it, or `tidemill cancel {}`", id.name)))?;
        self.change(id, |pipeline| (pipeline.clocks, pipeline.pause) = (Vec::new(), None));
        for run in self.state.active_in(id, RunState::Waiting) {
            self.conclude(run, RunState::Cancelled, dropped("its pipeline was deleted"));
        }
        self.state.pipelines.remove(id);
        self.record(id, None, Decision::Deleted);
        Ok(())
    }

    pub(crate) fn sync(&mut self, id: &PipelineId, overrides: Values) -> Result<RunId> {
        check_declared(&self.existing(id)?.variables, overrides.keys())?;
        if let Some(pause) = &self.existing(id)?.pause {
            let reason = pause.reason.as_ref().map(|reason| format!(" (paused because: {reason})")).unwrap_or_default();
            return Err(Error::precondition(format!("{id} is paused; resume it first{reason}")));
        }
        self.not_running(id)?;
        let Some(waiting) = self.state.active(id).min_by_key(|run| rank(run)).cloned() else {
            return self
                .enqueue(Run { overrides, ..Run::waiting(id.clone(), None, Trigger::Manual, self.now) })
                .ok_or_else(|| id.not_found());
        };
        let manual = Run { trigger: Trigger::Manual, overrides, ..waiting.clone() };
        if self.state.ready.remove(&rank(&waiting)) {
            self.state.ready.insert(rank(&manual));
        }
        self.keep(manual);
        Ok(waiting.id)
    }

    /// Stops what is running; with nothing running, drops the run that is next in line.
    pub(crate) fn cancel(&mut self, id: &PipelineId) -> Result<RunId> {
        self.existing(id)?;
        let running = self.state.active_in(id, RunState::Running);
        for &run in &running {
            self.record(id, None, Decision::CancelRequested { run });
            self.output.effects.push(Effect::Stop(run, Stop::Cancel));
            self.keep(Run { cancelling: true, ..self.state.runs[&run].clone() });
        }
        if let Some(run) = running.first() {
            return Ok(*run);
        }
        let next = self.state.active(id).map(rank).min();
        let (.., run) = next.ok_or_else(|| Error::precondition(format!("{id} has no run to cancel")))?;
        self.record(id, None, Decision::CancelRequested { run });
        self.conclude(run, RunState::Cancelled, dropped("it was cancelled"));
        Ok(run)
    }

    pub(crate) fn pause(&mut self, id: &PipelineId, pause: Pause) -> Result<()> {
        self.existing(id)?;
        if let Some(until) = pause.until.filter(|until| *until <= self.now) {
            return Err(Error::invalid(format!("{until} has passed")).remedy("pause until a time in the future"));
        }
        self.record(id, None, Decision::Paused { until: pause.until, reason: pause.reason.clone() });
        for run in self.state.active_in(id, RunState::Waiting) {
            if let Some(run) = self.remove(run, RunState::Cancelled, dropped("its pipeline was paused")) {
                let skipped = Decision::Skipped { reason: SkipReason::Paused, due: run.due, count: 1 };
                self.record(id, run.rule.as_ref(), skipped);
            }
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
        Ok(())
    }

    pub(crate) fn resume(&mut self, id: &PipelineId) -> Result<()> {
        let pipeline = self.existing(id)?;
        let Some(pause) = &pipeline.pause else { return Ok(()) };
        // No tick may have seen the pause's due times, and they must not pass for missed ones.
        let end = just_before(pause.until.map_or(self.now, |until| until.min(self.now)));
        // A pause that lay wholly within a start's jitter has held nothing up.
        let is_spared = |next: Next| Some(next.due) < pipeline.paused_since && next.start > end;
        let rules = pipeline.clocks.iter().enumerate().filter(|(_, clock)| !clock.next.is_some_and(is_spared));
        for index in rules.map(|(index, _)| index).collect::<Vec<_>>() {
            while self.skip_paused(id, index, end).is_some() {}
        }
        self.change(id, |pipeline| (pipeline.pause, pipeline.paused_since) = (None, None));
        self.record(id, None, Decision::Resumed);
        Ok(())
    }
}

fn dropped(why: &str) -> Report {
    Report::failed(Error::new(Code::Cancelled, format!("{why} before it started")))
}
