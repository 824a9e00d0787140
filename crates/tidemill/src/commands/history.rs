//! `status`, `incidents`, `runs` and `logs`.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use jiff::Timestamp;
use tidemill_app::{Lag, Log, Pause, Status};
use tidemill_model::{Code, Error, Incident, Name, Result, RuleName, Run, RunId, word};

use crate::client::Client;
use crate::output::{Output, note, time};

/// How far back `logs NAME` looks for a run that has started. More than can be waiting.
const RUNS_SEARCHED: usize = 200;

pub fn status(client: &Client, out: &mut Output) -> Result<()> {
    let heads = ["PIPELINE", "STATE", "SCHEDULE", "NEXT", "LAST RUN", "ENDED", "ROWS", ""];
    out.table(&client.list("status?", usize::MAX)?, (heads, "there are no pipelines"), |status: &Status| {
        let last = status.last.as_ref();
        [
            status.pipeline.to_string(),
            word(&status.state),
            if status.schedules.is_empty() { "-".into() } else { status.schedules.join("; ") },
            time(status.next),
            last.map_or("-".into(), |run| format!("{} {}", run.id, word(&run.state))),
            time(last.and_then(|run| run.finished)),
            last.map_or("-".into(), |run| HumanCount(run.rows).to_string()),
            status
                .pause
                .iter()
                .map(pause)
                .chain(status.replication.iter().flat_map(lag))
                .collect::<Vec<_>>()
                .join("; "),
        ]
    })
}

fn pause(Pause { until, reason }: &Pause) -> String {
    let until = until.map_or_default(|until| format!(" until {}", time(Some(until))));
    format!("paused{until}{}", reason.as_ref().map_or_default(|reason| format!(": {reason}")))
}

fn lag(Lag { lag_seconds, retained_bytes }: &Lag) -> impl Iterator<Item = String> {
    let behind = lag_seconds.map(|seconds| match seconds < 60.0 {
        true => format!("lag {seconds:.1}s"),
        false => format!("lag {:#}", jiff::SignedDuration::from_secs(seconds as i64)),
    });
    behind.into_iter().chain(retained_bytes.map(|bytes| format!("{} of log retained", HumanBytes(bytes))))
}

pub fn incidents(client: &Client, pipeline: Option<&Name>, only_open: bool, out: &mut Output) -> Result<()> {
    let of = pipeline.map_or_default(|name| format!("pipeline={name}&"));
    let mut all: Vec<Incident> = client.list(&format!("incidents?{of}open=true&"), usize::MAX)?;
    let recent: Vec<Incident> = if only_open { Vec::new() } else { client.list(&format!("incidents?{of}"), 20)? };
    all.extend(recent.into_iter().filter(|it| it.closed.is_some()));
    all.sort_by_key(|it| (it.closed.is_none(), it.id));
    out.table(&all, (["INCIDENT", "PIPELINE", "KIND", "OPENED", "CLOSED", ""], "there are no incidents"), |it| {
        let closed = if it.closed.is_some() { time(it.closed) } else { "open".into() };
        [
            it.id.to_string(),
            it.pipeline.name.to_string(),
            word(&it.kind),
            time(Some(it.opened)),
            closed,
            it.message.lines().next().unwrap_or_default().into(),
        ]
    })
}

fn latest(client: &Client, pipeline: Option<&Name>, rule: Option<&Name>, limit: usize) -> Result<Vec<Run>> {
    let filters = [("pipeline", pipeline), ("rule", rule)]
        .map(|(key, name)| name.map_or_default(|name| format!("{key}={name}&")));
    client.list(&format!("runs?{}", filters.concat()), limit)
}

pub fn runs(
    client: &Client,
    pipeline: Option<&Name>,
    rule: Option<&RuleName>,
    limit: usize,
    out: &mut Output,
) -> Result<()> {
    let pipeline = pipeline.or(rule.and_then(|rule| rule.pipeline.as_ref()));
    let mut runs = latest(client, pipeline, rule.map(|rule| &rule.name), if limit == 0 { usize::MAX } else { limit })?;
    runs.reverse();
    let heads = ["RUN", "PIPELINE", "TRIGGER", "STATE", "DUE", "STARTED", "TOOK", "ROWS", "VERSION", ""];
    out.table(&runs, (heads, "there are no runs"), |run| {
        let took = run.started.map(|started| run.finished.unwrap_or_else(Timestamp::now).duration_since(started));
        [
            run.id.to_string(),
            run.pipeline.name.to_string(),
            word(&run.trigger),
            word(&run.state),
            time(Some(run.due)),
            time(run.started),
            took.map_or("-".into(), |took| span(took.try_into().unwrap_or_default())),
            HumanCount(run.report.rows).to_string(),
            run.version.to_string(),
            match &run.report.error {
                Some(error) => error.message.lines().next().unwrap_or_default().into(),
                None => super::control::set_aside(&run.report).trim_start_matches("; ").into(),
            },
        ]
    })
}

fn span(took: Duration) -> String {
    match took.as_secs() {
        0 => format!("{}ms", took.as_millis()),
        1..60 => format!("{:.1}s", took.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn logs(client: &Client, name: &Name, follow: bool, out: &mut Output) -> Result<()> {
    let (mut run, mut from) = (find_run(client, name)?, 0);
    loop {
        let log: Log = client.get(&format!("runs/{}/log?from={from}", run.id))?;
        match out.json {
            true => log
                .text
                .lines()
                .try_for_each(|line| out.result(&serde_json::json!({ "run": run.id, "text": line }), "")),
            false => out.raw(&log.text),
        }?;
        out.flush()?;
        from = log.next;
        let is_last = log.complete || !follow;
        run = client.get(&format!("runs/{}?waitMs={}", run.id, if is_last { 0 } else { 200 }))?;
        if is_last {
            let why = run.report.error.map_or_default(|error| format!(": {error}"));
            note(format_args!("run {} of {}: {}{why}", run.id, run.pipeline, word(&run.state)));
            return Ok(());
        }
    }
}

fn find_run(client: &Client, name: &Name) -> Result<Run> {
    let by_id = name.as_str().parse::<RunId>().ok().map(|id| client.get(&format!("runs/{id}")));
    let no_such_run = match by_id {
        Some(Err(error)) if error.code == Code::NotFound => Some(error),
        Some(found) => return found,
        None => None,
    };
    let runs = latest(client, Some(name), None, RUNS_SEARCHED).map_err(|error| no_such_run.unwrap_or(error))?;
    let run = runs.iter().find(|run| run.started.is_some()).or(runs.first());
    run.cloned().ok_or_else(|| {
        Error::not_found(format!("{name} hasn't run yet")).remedy(format!("`tidemill sync {name}` starts it"))
    })
}

pub fn clusters(client: &Client, out: &mut Output) -> Result<()> {
    let heads = (["CLUSTER", "NODES", "MADE FOR", "ENDS", "RUNS"], "there are no clusters");
    out.table(&client.get::<Vec<tidemill_app::ClusterStatus>>("clusters")?, heads, |it| {
        let runs: Vec<_> = it.runs.iter().map(|(id, pipeline)| format!("{id} ({pipeline})")).collect();
        [it.name.clone(), it.nodes.to_string(), it.made_for.clone(), time(it.ends), runs.join(", ")]
    })
}
