//! `sync`, `cancel`, `pause` and `resume`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidemill_app::{Pause, Paused, StreamRequest};
use tidemill_calendar::Duration;
use tidemill_model::{At, Name, PipelineId, Report, Result, Run, RunState, Values};

use crate::cli;
use crate::client::Client;
use crate::output::{Output, counted, note};
use crate::progress::{Bars, REFRESH};

pub fn sync(client: &Client, name: &Name, overrides: &Values, wait: bool, out: &mut Output) -> Result<()> {
    follow(client, client.post(&format!("pipelines/{name}/sync"), &json!({ "variables": overrides }))?, wait, out)
}

/// What a report's count of rows leaves out.
pub fn set_aside(report: &Report) -> String {
    let quarantined = (report.quarantined > 0).then(|| format!("; {} quarantined", counted(report.quarantined, "row")));
    let paused = report.streams.iter().filter(|it| it.pause.is_some()).map(|it| format!("; heal paused {}", it.stream));
    quarantined.into_iter().chain(paused).collect()
}

/// Tells of a run that was just asked for.
pub fn follow(client: &Client, mut run: Run, wait: bool, out: &mut Output) -> Result<()> {
    // A run whose variables can't be computed fails without starting.
    let is_under_way = run.started.is_some() || run.state.is_active();
    if is_under_way && !(wait && out.json) {
        out.result(
            &run,
            format_args!("started a {} of {}", if run.resync.is_some() { "re-sync" } else { "sync" }, run.pipeline),
        )?;
        // The wait goes on whether or not anyone still reads this.
        _ = out.flush();
    }
    if run.state == RunState::Waiting {
        note("it waits for a running run or a free slot, and is first in line");
    }
    if is_under_way && !wait {
        return Ok(());
    }
    let mut bars = Bars::new();
    while run.state.is_active() {
        run = client.get(&format!("runs/{}?waitMs={}", run.id, REFRESH.as_millis()))?;
        bars.show(&run.report.streams);
    }
    if out.json {
        out.result(&run, "")?;
    } else if run.state == RunState::Succeeded {
        let rows = if run.report.streams.is_empty() {
            String::new()
        } else {
            format!(": {}{}", counted(run.report.rows, "row"), set_aside(&run.report))
        };
        bars.logger()(&format!("run {} succeeded{rows}\n", run.id));
    }
    run.report.error.map_or(Ok(()), |error| {
        let remedy = error.remedy.clone().unwrap_or_else(|| format!("see `tidemill logs {}`", run.id));
        Err(error.at(format_args!("run {}", run.id)).remedy(remedy))
    })
}

pub fn cancel(client: &Client, name: &Name, out: &mut Output) -> Result<()> {
    let Some(run): Option<Run> = client.post(&format!("pipelines/{name}/cancel"), &json!({}))? else {
        return out.result(
            &json!({}),
            format_args!("cancelled the backfill of {}", PipelineId::new(&client.workspace, name)),
        );
    };
    // Whoever cancels may well want to sync next, which a run that is still ending would refuse.
    let run: Run = client.get(&format!("runs/{}?waitMs=10000", run.id))?;
    match run.state {
        RunState::Cancelled => out.result(&run, format_args!("cancelled run {} of {}", run.id, run.pipeline)),
        state if state.is_active() => out.result(&run, format_args!("run {} of {} is stopping", run.id, run.pipeline)),
        _ => out.result(&run, format_args!("run {} of {} ended before it could be cancelled", run.id, run.pipeline)),
    }
}

pub fn pause_of(options: &cli::Pause, now: Timestamp) -> Result<Pause> {
    let end = |text: &String| {
        let time = || super::next::moment(text, &TimeZone::UTC).at("--until");
        text.parse::<Duration>().map_or_else(|_| time(), |duration| Ok(duration.after(now)))
    };
    Ok(Pause { until: options.until.as_ref().map(end).transpose()?, reason: options.reason.clone() })
}

pub fn pause(client: &Client, options: &cli::Pause, out: &mut Output) -> Result<()> {
    let (pause, id) =
        (pause_of(options, Timestamp::now())?, PipelineId::new(&client.workspace, &options.pipeline.name));
    let mut result = json!({ "resource": id.to_string(), "until": pause.until, "reason": pause.reason });
    let Some(stream) = options.stream.clone() else {
        let Paused { warning } = client.post(&format!("pipelines/{}/pause", id.name), &json!(pause))?;
        warning.into_iter().for_each(note);
        return out.result(&result, format_args!("paused {id}"));
    };
    let stream: String =
        client.post(&format!("pipelines/{}/streams/pause", id.name), &json!(StreamRequest { stream, pause }))?;
    result["stream"] = json!(stream);
    out.result(&result, format_args!("paused stream {stream} of {id}"))
}

pub fn resume(client: &Client, name: &Name, stream: Option<&str>, out: &mut Output) -> Result<()> {
    let (path, id) =
        (if stream.is_some() { "streams/resume" } else { "resume" }, PipelineId::new(&client.workspace, name));
    client.post::<Value>(&format!("pipelines/{name}/{path}"), &json!({ "stream": stream }))?;
    let what = stream.map_or_default(|stream| format!("stream {stream} of "));
    out.result(&json!({ "resource": id.to_string(), "stream": stream }), format_args!("resumed {what}{id}"))
}
