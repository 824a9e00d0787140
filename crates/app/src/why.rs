//! The ledger in plain sentences, and what a pipeline will do next.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_model::{
    Action, Decision, Entry, GiveUpReason, Name, NoActionReason, PipelineId, Result, Run, RunState, SkipReason,
    Trigger, WaitReason, word,
};
use tidemill_scheduler::{Clock, PipelineState};

use crate::turn::now;
use crate::{Paging, Workspace};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    /// Its latest ledger entries, oldest first.
    #[schemars(with = "Vec<(tidemill_model::Moment, String)>")]
    pub past: Vec<(Timestamp, String)>,
    /// How it stands, and what happens next.
    pub present: Vec<String>,
}

impl Workspace {
    pub fn why(&self, name: &Name, paging: &Paging) -> Result<Why> {
        let (store, id) = (&self.app.catalog.store, PipelineId::new(&self.name, name));
        let pipeline = self.pipeline_state(name)?;
        let past =
            self.ledger(Some(name), paging)?.items.iter().rev().map(|entry| (entry.time, sentence(entry))).collect();
        let active: Vec<_> = store.active_runs()?.into_iter().filter(|run| run.pipeline == id).collect();
        let is_running = active.iter().any(|run| run.state == RunState::Running);
        let mut present: Vec<_> = active.iter().take(10).map(|run| standing(run, is_running)).collect();
        let state = self.app.catalog.load_only([])?;
        present.extend(outlook(&pipeline, |clock, due| state.excludes(&id, clock, due)));
        let streams = pipeline.streams_paused_at(now());
        present.extend(streams.map(|it| format!("The stream {} is paused, so syncs leave it alone.", it.stream)));
        Ok(Why { past, present })
    }
}

fn standing(Run { id, started, not_before, due, .. }: &Run, is_running: bool) -> String {
    match (started, not_before) {
        (Some(started), _) => format!("Run {id} has been running since {started:.0}."),
        (_, Some(time)) => format!("Run {id} will try again at {time:.0}."),
        _ if is_running => format!("Run {id}, due {due:.0}, waits for the run before it."),
        _ => format!("Run {id}, due {due:.0}, waits for its turn and a free slot."),
    }
}

fn outlook(pipeline: &PipelineState, is_excluded: impl Fn(&Clock, Timestamp) -> bool) -> Vec<String> {
    let pause = pipeline.pause.iter().map(|pause| {
        let until = pause.until.map_or("it is resumed".into(), |until| format!("{until:.0}"));
        format!(
            "It is paused{}, so due times are skipped until {until}.",
            pause.reason.as_ref().map_or_default(|it| format!(" ({it})"))
        )
    });
    let newest = pipeline
        .newest
        .iter()
        .map(|it| format!("It runs version {}; version {} waits for an upgrade.", pipeline.version.number, it.number));
    let backfill = pipeline
        .backfill
        .iter()
        .map(|it| format!("A backfill has the due times from {:.0} to {:.0} left.", it.from, it.to));
    let rule = |clock: &Clock| {
        let awaited: Vec<_> = clock.awaited().map(Name::as_str).collect();
        let what = match clock.next {
            _ if !clock.is_enabled() => "is disabled".into(),
            Some(next) if is_excluded(clock, next.due) => {
                format!("will skip {:.0}, which a calendar excludes", next.due)
            }
            None if clock.rule.end.and_then(|end| end.instant(&clock.zone())).is_some_and(|end| end <= now()) => {
                "has ended".into()
            }
            _ if !awaited.is_empty() => format!("waits for a success of {}", awaited.join(" and ")),
            _ if !clock.rule.after.is_empty() => "waits for a run that changes rows".into(),
            Some(next) if next.start > next.due => {
                format!("is next due at {:.0}, and with jitter starts at {:.0}", next.due, next.start)
            }
            Some(next) => format!("is next due at {:.0}", next.due),
            None => "has no due time left".into(),
        };
        format!("{} {}, {:#}, {what}.", if clock.is_shared { "The Schedule" } else { "Rule" }, clock.name, clock.rule)
    };
    let unruled = pipeline.clocks.is_empty().then(|| "It has no rule, so it runs only when asked.".into());
    pause.chain(newest).chain(backfill).chain(pipeline.clocks.iter().map(rule)).chain(unruled).collect()
}

/// One entry, for someone who knows which pipeline it is about.
pub fn sentence(Entry { decision, rule, by, .. }: &Entry) -> String {
    let rule = rule.as_ref().map_or("a request".into(), |rule| format!("rule {rule}"));
    let text = match decision {
        Decision::Applied { version } => format!("Version {version} was applied"),
        Decision::Deleted => "It was deleted".into(),
        Decision::Stored { resource } => format!("Stored {resource}"),
        Decision::Removed { resource } => format!("Deleted {resource}"),
        Decision::SyncRequested { run } => format!("Run {run} was asked for"),
        Decision::CancelRequested { run } => format!("Run {run} was asked to cancel"),
        Decision::BackfillRequested { from, to, count } => {
            format!("A backfill of {count} from {from:.0} to {to:.0} was asked for")
        }
        Decision::Paused { until, reason } => {
            let until = until.map_or_default(|until| format!(" until {until:.0}"));
            format!("It was paused{until}{}", reason.as_ref().map_or_default(|reason| format!(": {reason}")))
        }
        Decision::StreamPaused { stream, reason, .. } => {
            format!("The stream {stream} was paused{}", reason.as_ref().map_or_default(|reason| format!(": {reason}")))
        }
        Decision::StreamResumed { stream } => format!("The pause of the stream {stream} ended"),
        Decision::QuarantineReplayed { rows } => format!("The quarantine was replayed, and {rows} of its rows landed"),
        Decision::QuarantineDiscarded { rows } => format!("The quarantine was discarded, with {rows} in it"),
        Decision::BackfillEnded { from, to } => {
            format!("The backfill was ended, with the due times from {from:.0} to {to:.0} left")
        }
        Decision::StopRequested => format!("It was told to stop by {rule}"),
        Decision::Resumed => "It was resumed".into(),
        Decision::Switched { enabled } => {
            format!("The switch of {rule} was turned {}", if *enabled { "on" } else { "off" })
        }
        Decision::Waiting { run, reason: WaitReason::Overlap, due } => {
            format!("Run {run}, due {due:.0}, had to wait for another run")
        }
        Decision::Waiting { run, reason: WaitReason::Capacity, due } => {
            format!("Run {run}, due {due:.0}, had to wait for a slot")
        }
        Decision::Started { run, trigger, action, due, attempt, cluster, .. } => {
            let because = match trigger {
                Trigger::First => "because the pipeline is new".into(),
                Trigger::Schedule => format!("because {rule} was due at {due:.0}"),
                Trigger::Manual => "on request".into(),
                Trigger::CatchUp => format!("to make up for {due:.0}, which {rule} missed"),
                Trigger::Retry => format!("as attempt {attempt} for {due:.0}"),
                Trigger::After => format!("because the pipelines that {rule} follows had succeeded"),
                Trigger::Backfill => format!("to backfill {due:.0}"),
            };
            let (what, place) = (
                if *action == Action::Resync { ", a re-sync," } else { "" },
                cluster.as_ref().map(|it| format!(" on {it}")),
            );
            format!("Run {run}{what} started{} {because}", place.unwrap_or_default())
        }
        Decision::Finished { run, outcome, error } => {
            let was = if matches!(outcome, RunState::Cancelled | RunState::Lost) { "was " } else { "" };
            format!("Run {run} {was}{}{}", word(outcome), error.as_ref().map_or_default(|error| format!(": {error}")))
        }
        Decision::Skipped { reason, due, count } => {
            let because = match reason {
                SkipReason::Overlap => "an earlier run was still active",
                SkipReason::Paused => "the pipeline was paused",
                SkipReason::Excluded => "a calendar excludes that time",
                SkipReason::Missed => "the scheduler was down, or its clock jumped",
            };
            let times = if *count == 1 { format!("{due:.0}") } else { format!("{count} due times from {due:.0}") };
            format!("Nothing ran for {times} of {rule}, because {because}")
        }
        Decision::GaveUp { reason: GiveUpReason::Attempts, due } => {
            format!("The run due {due:.0} has used up its attempts")
        }
        Decision::GaveUp { due, .. } => format!("The run due {due:.0} is not tried again, because the next is near"),
        Decision::NoAction { reason } => {
            let state = match reason {
                NoActionReason::AlreadyActive => "active",
                NoActionReason::AlreadyInactive => "inactive",
                NoActionReason::UpToDate => "on its newest version",
            };
            format!("Nothing was done for {rule}, because it was {state} already")
        }
        Decision::Stopped { version } => format!("Version {version} was stopped"),
        Decision::Upgraded { version } => format!("It was upgraded to version {version}"),
        Decision::Override { field, value } => {
            format!("Heal set {field} to {value}, because of the source's rate limit")
        }
        Decision::Proposal { field, value } => {
            format!("Heal proposed to set {field} to {value}, because of the source's rate limit")
        }
        Decision::OverrideRemoved { field } => format!("Heal's override of {field} was removed"),
        Decision::IncidentOpened { incident, message } => {
            format!("Incident {incident} opened: {}", message.lines().next().unwrap_or_default())
        }
        Decision::IncidentClosed { incident } => format!("Incident {incident} closed"),
        Decision::Undelivered { webhook, message } => {
            format!("A notice never reached the Webhook {webhook}: {message}")
        }
        Decision::ClusterCreated { cluster, nodes } => format!("Created {cluster}, of size {nodes}"),
        Decision::ClusterTerminated { cluster, .. } => format!("Terminated {cluster}, which was idle"),
        Decision::Refused { message, .. } => format!("Refused: {}", message.lines().next().unwrap_or_default()),
    };
    format!("{text}{}.", by.as_ref().map_or_default(|by| format!(" (by {by})")))
}
