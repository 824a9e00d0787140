//! `resync`, `overrides` and `quarantine`.

use axum::http::Method;
use serde_json::{Value, json};
use tidemill_app::Override;
use tidemill_model::{PipelineId, Report, Result, Resync};
use tidemill_sync::Quarantined;

use crate::cli::{self, HealVerb, Healed, HealedField, Quarantine};
use crate::client::{Client, escaped};
use crate::output::{Output, counted, note, time};

pub fn choices(options: &cli::Resync) -> Resync {
    let cli::Resync { snapshot, period, write, position, streams, .. } = options;
    Resync {
        snapshot: *snapshot,
        period: *period,
        write: *write,
        position: position.clone().map(Into::into),
        streams: streams.clone(),
    }
}

pub fn resync(client: &Client, options: &cli::Resync, out: &mut Output) -> Result<()> {
    let choices = choices(options);
    let run = client.post(&format!("pipelines/{}/resync", options.pipeline.name), &json!(choices))?;
    choices.warning().into_iter().for_each(note);
    super::control::follow(client, run, options.wait, out)
}

pub fn overrides(client: &Client, Healed { name, verb }: &Healed, out: &mut Output) -> Result<()> {
    let (method, done, HealedField { pipeline, field }) = match verb {
        Some(HealVerb::Remove(it)) => (Method::DELETE, ["removed heal's override of", "from"], it),
        Some(HealVerb::Accept(it)) => (Method::POST, ["accepted heal's proposal of", "for"], it),
        None => {
            let all: Vec<Override> =
                client.get(&format!("pipelines/{}/overrides", name.as_ref().map_or("", |it| it.as_str())))?;
            return out.table(&all, (["WHAT", "VALUE", "REASON"], "nothing is overridden or paused"), |it| {
                let value = if it.proposed { format!("{} (proposed)", it.value) } else { it.value.clone() };
                [it.field.clone(), value, it.reason.clone().unwrap_or("-".into())]
            });
        }
    };
    client.call::<Value>(method, &format!("pipelines/{}/overrides/{}", pipeline.name, escaped(field)), &Value::Null)?;
    let id = PipelineId::new(&client.workspace, &pipeline.name);
    out.result(
        &json!({ "resource": id.to_string(), "field": field }),
        format_args!("{} {field} {} {id}", done[0], done[1]),
    )
}

pub fn quarantine(
    client: &Client,
    Quarantine { pipeline, stream, replay, discard }: &Quarantine,
    out: &mut Output,
) -> Result<()> {
    let path = format!("pipelines/{}/quarantine", pipeline.name);
    let query = stream.as_ref().map_or_default(|stream| format!("stream={}&", escaped(stream)));
    if *replay {
        let report: Report = client.post(&format!("{path}/replay?{query}"), &json!({}))?;
        let text = format!("replayed {}; {} left in the quarantine", counted(report.rows, "row"), report.quarantined);
        return out.result(&json!({ "replayed": report.rows, "left": report.quarantined }), text);
    } else if *discard {
        let report: Report = client.post(&format!("{path}/discard?{query}"), &json!({}))?;
        return out.result(
            &json!({ "discarded": report.quarantined }),
            format_args!("discarded {}", counted(report.quarantined, "row")),
        );
    }
    let rows: Vec<Quarantined> = client.list(&format!("{path}?{query}"), usize::MAX)?;
    let short =
        |text: &str, most| text.chars().take(most).chain(text.chars().nth(most).map(|_| '…')).collect::<String>();
    out.table(
        &rows,
        (["STREAM", "SINCE", "ROW", "REASON"], "the quarantine is empty"),
        |Quarantined { stream, bad }| {
            [stream.clone(), time(Some(bad.time)), short(&json!(bad.row).to_string(), 60), short(&bad.reason, 200)]
        },
    )
}
