//! The life of a run: waiting, running, ended.

use jiff::Timestamp;
use tidemill_model::{Code, Decision, Error, Name, PipelineId, Report, Run, RunId, RunState, Trigger, WaitReason};

use crate::state::{Timer, rank};
use crate::{Effect, Step, Stop};

/// How often a sync goes on after being lost.
const MOST_RESUMES: u32 = 3;

impl Step<'_> {
    pub(crate) fn create(
        &mut self,
        id: &PipelineId,
        rule: Option<Name>,
        trigger: Trigger,
        due: Timestamp,
    ) -> Option<RunId> {
        self.enqueue(Run::waiting(id.clone(), rule, trigger, due))
    }

    pub(crate) fn enqueue(&mut self, run: Run) -> Option<RunId> {
        let live = self.state.pipelines.get_mut(&run.pipeline)?;
        self.state.last_run += 1;
        let run = Run { id: self.state.last_run, version: live.stored.version, ..run };
        live.active.push(run.id);
        let (id, pipeline) = (run.id, run.pipeline.clone());
        self.keep(run);
        self.state.promote(&pipeline);
        Some(id)
    }

    pub(crate) fn keep(&mut self, run: Run) {
        self.output.runs.insert(run.id, run.clone());
        self.state.runs.insert(run.id, run);
    }

    pub(crate) fn start_ready(&mut self) {
        while self.state.running < self.state.slots
            && let Some((.., run)) = self.state.ready.pop_first()
        {
            self.start(run);
        }
        for run in std::mem::take(&mut self.state.newly_ready) {
            if let Some(run) = self.state.runs.get(&run).filter(|run| run.state == RunState::Waiting).cloned() {
                let waiting = Decision::Waiting { run: run.id, reason: WaitReason::Capacity, due: run.due };
                self.record(&run.pipeline, run.rule.as_ref(), waiting);
            }
        }
    }

    fn start(&mut self, id: RunId) -> Option<()> {
        let mut run = self.state.runs.get(&id)?.clone();
        let pipeline = self.state.pipeline(&run.pipeline)?;
        let deadline = pipeline.timeout.map(|timeout| timeout.after(self.now));
        if let Err(error) = pipeline.prepare(&mut run) {
            return self.conclude(id, RunState::Failed, Report::failed(error));
        }
        let Run { trigger, due, version, attempt, .. } = run;
        let started = Decision::Started { run: id, trigger, due, version, attempt, variables: run.variables.clone() };
        self.record(&run.pipeline, run.rule.as_ref(), started);
        self.state.timers.extend(deadline.map(|deadline| (deadline, Timer::Timeout(id))));
        self.state.running += 1;
        self.output.effects.push(Effect::Start(id));
        self.keep(Run { state: RunState::Running, started: Some(self.now), deadline, ..run });
        Some(())
    }

    pub(crate) fn finished(&mut self, run: RunId, mut report: Report, stopped: Option<Stop>) {
        if self.state.runs.get(&run).is_none_or(|run| run.state != RunState::Running) {
            return;
        }
        let (outcome, error) = match (report.error.take(), stopped) {
            (None, _) => (RunState::Succeeded, None),
            (error, None) => (RunState::Failed, error),
            (_, Some(Stop::Cancel)) => (RunState::Cancelled, Some(Error::new(Code::Cancelled, "it was cancelled"))),
            (_, Some(Stop::Timeout)) => (RunState::Failed, Some(Error::timed_out())),
            (_, Some(Stop::Shutdown)) => (RunState::Lost, Some(Error::new(Code::Aborted, "the server shut down"))),
        };
        match outcome {
            RunState::Lost => self.lose(run, Report { error, ..report }, 0),
            _ => self.conclude(run, outcome, Report { error, ..report }),
        };
    }

    pub(crate) fn recover(&mut self) {
        let mut lost: Vec<_> =
            self.state.runs.values().filter(|run| run.state == RunState::Running).map(|run| run.id).collect();
        lost.sort_unstable();
        for run in lost {
            self.lose(run, Report::failed(Error::new(Code::Aborted, "its process died")), 1);
        }
    }

    /// A lost sync goes on in a new run. Only `deaths` count against it, since a shutdown is not its own doing.
    fn lose(&mut self, id: RunId, mut report: Report, deaths: u32) -> Option<()> {
        let run = self.state.runs.get(&id)?.clone();
        let (pipeline, resumed) = (self.state.pipeline(&run.pipeline)?, run.resumed + deaths);
        let may_go_on = pipeline.is_sync && pipeline.pause.is_none() && !run.cancelling;
        if may_go_on && resumed <= MOST_RESUMES {
            let again = Run::waiting(run.pipeline, run.rule, run.trigger, run.due);
            self.enqueue(Run { attempt: run.attempt, overrides: run.overrides, resumed, ..again });
        } else if may_go_on {
            report.error = report
                .error
                .map(|error| error.remedy("it has died too often to go on; see whether it runs out of memory"));
        }
        self.conclude(id, RunState::Lost, report)
    }

    /// Ends a run, records its outcome, and lets the pipeline's next run go ahead.
    pub(crate) fn conclude(&mut self, id: RunId, outcome: RunState, report: Report) -> Option<()> {
        let run = self.remove(id, outcome, report)?;
        self.record(&run.pipeline, run.rule.as_ref(), Decision::Finished { run: id, outcome });
        if outcome == RunState::Succeeded {
            self.change(&run.pipeline, |pipeline| pipeline.last_success = pipeline.last_success.max(run.started));
        }
        self.state.promote(&run.pipeline);
        self.work_off_backlog(&run.pipeline)
    }

    pub(crate) fn remove(&mut self, id: RunId, outcome: RunState, report: Report) -> Option<Run> {
        let run = self.state.runs.remove(&id)?;
        self.state.ready.remove(&rank(&run));
        self.state.running -= usize::from(run.state == RunState::Running);
        run.deadline.map(|deadline| self.state.timers.remove(&(deadline, Timer::Timeout(id))));
        self.state.pipelines.get_mut(&run.pipeline)?.active.retain(|active| *active != id);
        let run = Run { state: outcome, finished: Some(self.now), cancelling: false, report, ..run };
        self.output.runs.insert(id, run.clone());
        Some(run)
    }
}
