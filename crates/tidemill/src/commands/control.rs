//! `sync`, `cancel`, `pause` and `resume`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidemill_calendar::Duration;
use tidemill_model::{Name, PipelineId, Result, Run, RunState, Values};

use crate::client::Client;
use crate::output::{Output, counted, note};
use crate::progress::{Bars, REFRESH};

pub fn sync(client: &Client, name: &Name, overrides: &Values, wait: bool, out: &mut Output) -> Result<()> {
    let mut run: Run = client.post(&format!("pipelines/{name}/sync"), &json!({ "variables": overrides }))?;
    // A run whose variables can't be computed fails without starting.
    let is_under_way = run.started.is_some() || run.state.is_active();
    if is_under_way && !(wait && out.json) {
        out.result(&run, format_args!("started a sync of {}", run.pipeline))?;
        // The wait goes on whether or not anyone still reads this.
        _ = out.flush();
    }
    if run.state == RunState::Waiting {
        note("every slot is taken; it is first in line");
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
            format!(": {}", counted(run.report.rows, "row"))
        };
        bars.logger()(&format!("run {} succeeded{rows}\n", run.id));
    }
    run.report.error.map_or(Ok(()), |error| {
        let remedy = error.remedy.clone().unwrap_or_else(|| format!("see `tidemill logs {}`", run.id));
        Err(error.at(format_args!("run {}", run.id)).remedy(remedy))
    })
}

pub fn cancel(client: &Client, name: &Name, out: &mut Output) -> Result<()> {
    let run: Run = client.post(&format!("pipelines/{name}/cancel"), &json!({}))?;
    // Whoever cancels may well want to sync next, which a run that is still ending would refuse.
    let run: Run = client.get(&format!("runs/{}?waitMs=10000", run.id))?;
    match run.state {
        RunState::Cancelled => out.result(&run, format_args!("cancelled run {} of {}", run.id, run.pipeline)),
        state if state.is_active() => out.result(&run, format_args!("run {} of {} is stopping", run.id, run.pipeline)),
        _ => out.result(&run, format_args!("run {} of {} ended before it could be cancelled", run.id, run.pipeline)),
    }
}

pub fn pause_end(text: &str, now: Timestamp) -> Result<Timestamp> {
    let time = || super::next::moment(text, &TimeZone::UTC).map_err(|error| error.at("--until"));
    text.parse::<Duration>().map_or_else(|_| time(), |duration| Ok(duration.after(now)))
}

pub fn pause(client: &Client, name: &Name, until: Option<&str>, reason: Option<&str>, out: &mut Output) -> Result<()> {
    let until = until.map(|text| pause_end(text, Timestamp::now())).transpose()?;
    client.post::<Value>(&format!("pipelines/{name}/pause"), &json!({ "until": until, "reason": reason }))?;
    let id = PipelineId::new(&client.workspace, name);
    out.result(&json!({ "resource": id.to_string(), "until": until, "reason": reason }), format_args!("paused {id}"))
}

pub fn resume(client: &Client, name: &Name, out: &mut Output) -> Result<()> {
    client.post::<Value>(&format!("pipelines/{name}/resume"), &json!({}))?;
    let id = PipelineId::new(&client.workspace, name);
    out.result(&json!({ "resource": id.to_string() }), format_args!("resumed {id}"))
}
