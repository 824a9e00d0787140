//! Every scheduling decision, as one pure function: [`step`].
//!
//! It does no I/O and reads no clock. The caller stores the [`Output`], and only then carries out its effects.

mod clock;
mod control;
mod firing;
mod runs;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tidemill_model::{Decision, Entry, Name, Pipeline, PipelineId, Report, Result, Run, RunId, Values};

pub use clock::{Clock, Next};
pub use control::clocks;
pub use state::{Pause, PipelineState, State};

/// Something that has happened, or that someone asks for.
#[derive(Clone, Debug)]
pub enum Event {
    /// Time has passed: fire what is due, and start what can start. Only this event starts runs.
    Tick,
    /// The process that was running things is gone.
    Recover,
    Apply {
        pipeline: PipelineId,
        version: u32,
        spec: Box<Pipeline>,
    },
    Delete(PipelineId),
    /// With what `--var` sets.
    Sync(PipelineId, Values),
    Cancel(PipelineId),
    Pause(PipelineId, Pause),
    Resume(PipelineId),
    /// `stopped` is why the run was told to stop, if it was.
    Finished {
        run: RunId,
        report: Report,
        stopped: Option<Stop>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Cancel,
    Timeout,
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Start(RunId),
    Stop(RunId, Stop),
}

/// What one or more steps decided.
#[derive(Debug, Default)]
pub struct Output {
    pub ledger: Vec<Entry>,
    /// The pipelines whose [`PipelineState`] changed or is gone.
    pub pipelines: BTreeSet<PipelineId>,
    /// The runs that changed, as they are now.
    pub runs: BTreeMap<RunId, Run>,
    pub effects: Vec<Effect>,
}

/// Decides what `event` means at `now`. Returns the run that a `Sync` or `Cancel` is about.
///
/// An event that is refused decides nothing.
pub fn step(state: &mut State, event: Event, now: Timestamp, output: &mut Output) -> Result<Option<RunId>> {
    let mut step = Step { state, now, output };
    step.follow_the_clock_back();
    match event {
        Event::Tick => step.tick(),
        Event::Recover => step.recover(),
        Event::Apply { pipeline, version, spec } => step.apply(&pipeline, version, &spec)?,
        Event::Delete(pipeline) => step.delete(&pipeline)?,
        Event::Sync(pipeline, overrides) => {
            let run = step.sync(&pipeline, overrides)?;
            step.record(&pipeline, None, Decision::SyncRequested { run });
            return Ok(Some(run));
        }
        Event::Cancel(pipeline) => return step.cancel(&pipeline).map(Some),
        Event::Pause(pipeline, pause) => step.pause(&pipeline, pause)?,
        Event::Resume(pipeline) => step.resume(&pipeline)?,
        Event::Finished { run, report, stopped } => step.finished(run, report, stopped),
    }
    Ok(None)
}

struct Step<'a> {
    state: &'a mut State,
    now: Timestamp,
    output: &'a mut Output,
}

impl Step<'_> {
    fn record(&mut self, pipeline: &PipelineId, rule: Option<&Name>, decision: Decision) {
        self.output.ledger.push(Entry { rule: rule.cloned(), ..Entry::about(pipeline, self.now, decision) });
    }

    /// The one way to change a pipeline's stored state, so that its timers and the store always follow.
    fn change<T>(&mut self, id: &PipelineId, change: impl FnOnce(&mut PipelineState) -> T) -> Option<T> {
        let changed = self.state.change(id, change)?;
        self.output.pipelines.insert(id.clone());
        Some(changed)
    }
}
