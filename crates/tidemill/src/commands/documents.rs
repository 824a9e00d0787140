//! `plan`, `apply`, `get` and `delete`.

use axum::http::Method;
use serde_json::{Value, json};
use tidemill_app::{Applied, Change, Planned};
use tidemill_model::{Code, Credential, Document, Error, Kind, Name, Result, Spec, word};
use tidemill_sync::Preview;

use crate::cli::Apply;
use crate::client::Client;
use crate::files;
use crate::output::{Output, note};

fn request(Apply { documents, prune }: &Apply) -> Result<Value> {
    Ok(json!({ "files": files::documents(documents)?, "prune": prune }))
}

pub fn apply(client: &Client, options: &Apply, out: &mut Output) -> Result<()> {
    report(&client.post::<Vec<_>>("apply", &request(options)?)?, out)
}

pub fn report(applied: &[Applied], out: &mut Output) -> Result<()> {
    applied
        .iter()
        .for_each(|it| it.warnings.iter().for_each(|warning| note(format_args!("{}: {warning}", it.resource))));
    applied.iter().try_for_each(|it| out.result(it, format_args!("{} {}", word(&it.change), with_version(it))))
}

fn with_version(Applied { resource, change, version, .. }: &Applied) -> String {
    if *change == Change::Changed { format!("{resource} (version {version})") } else { resource.clone() }
}

pub fn plan(client: &Client, options: &Apply, out: &mut Output) -> Result<()> {
    let plan: Vec<Planned> = client.post("plan", &request(options)?)?;
    plan.iter().try_for_each(|planned| out.result(planned, describe(planned)))
}

fn describe(Planned { applied, differences, schedules, next, streams, warnings }: &Planned) -> String {
    let verb = match applied.change {
        Change::Created => "create",
        Change::Changed => "change",
        Change::Unchanged => "keep",
        Change::Deleted => "delete",
    };
    let shown = |value: &Value| if value.is_null() { "(not set)".into() } else { value.to_string() };
    let mut lines = vec![format!("{verb} {}", with_version(applied))];
    lines.extend(differences.iter().map(|it| format!("{}: {} -> {}", it.field, shown(&it.from), shown(&it.to))));
    lines.extend((applied.change == Change::Changed && differences.is_empty()).then(|| "a credential changes".into()));
    lines.extend(applied.first_run.then(|| "its first run starts at once".into()));
    lines.extend(schedules.iter().map(|words| format!("schedule: {words}")));
    let times: Vec<_> = next.iter().map(|due| due.local.replace("+00:00", "Z")).collect();
    lines.extend((!times.is_empty()).then(|| format!("next due: {}", times.join(", "))));
    lines.extend(streams.iter().map(describe_stream));
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.join("\n  ")
}

fn describe_stream(Preview { stream, table, sync, write, key, cursor, notes, .. }: &Preview) -> String {
    let facts = [
        Some(word(sync)),
        write.map(|write| word(&write)),
        (!key.is_empty()).then(|| format!("key {}", key.join("+"))),
        cursor.as_ref().map(|cursor| format!("cursor {cursor}")),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let notes: String = notes.iter().flat_map(|note| ["\n    ", note]).collect();
    format!("stream {stream} -> {table}: {}{notes}", facts.join(", "))
}

pub fn get(client: &Client, name: Option<&str>, out: &mut Output) -> Result<()> {
    let kinds = match name.map(|name| (find(client, name), Kind::from_collection(name))) {
        None => Kind::ALL.to_vec(),
        Some((Err(error), Some(kind))) if error.code == Code::NotFound => vec![kind],
        Some((found, _)) => {
            return found?.iter().enumerate().try_for_each(|(at, document)| {
                let yaml = serde_saphyr::to_string(document).map_err(Error::internal)?;
                out.result(
                    document,
                    format_args!("{}{}", if at == 0 { "" } else { "---\n" }, yaml.trim_end_matches('\n')),
                )
            });
        }
    };
    let mut documents: Vec<Document> = Vec::new();
    for kind in kinds {
        documents.extend(client.list(&format!("{}?", kind.collection()), usize::MAX)?);
    }
    let heads = (["KIND", "NAME", "WHAT"], "nothing has been applied");
    out.table(&documents, heads, |it| [word(&it.kind()), it.name().to_string(), summary(it)])
}

fn summary(document: &Document) -> String {
    match &document.spec {
        Spec::Source(endpoint) | Spec::Destination(endpoint) => match (&endpoint.url, &endpoint.http) {
            (_, Some(api)) => api.base_url.clone(),
            (Some(Credential::Text(url)), _) => url.clone(),
            (reference, _) => json!(reference).to_string(),
        },
        Spec::Schedule(schedule) => schedule.rule.to_string(),
        Spec::Calendar(_) | Spec::Webhook(_) => document.metadata.description.clone().unwrap_or_default(),
        Spec::Pipeline(pipeline) => {
            match (&pipeline.command, pipeline.source.as_ref().zip(pipeline.destination.as_ref())) {
                (_, Some((source, destination))) => format!("{} -> {}", source.reference, destination.reference),
                (command, None) => {
                    command.iter().flat_map(|it| it.words()).flat_map(|it| it.chars().chain([' '])).take(80).collect()
                }
            }
        }
    }
}

pub fn delete(client: &Client, name: &str, out: &mut Output) -> Result<()> {
    let found = find(client, name)?;
    let paths: Vec<_> = found.iter().map(|it| format!("{}/{}", it.kind().collection(), it.name())).collect();
    let [document] = &found[..] else {
        let error = Error::invalid(format!("several documents are named {name}"));
        return Err(error.remedy(format!("say which: {}", paths.join(" or "))));
    };
    client.call::<Value>(Method::DELETE, &paths[0], &Value::Null)?;
    let resource = document.kind().full_name(&client.workspace, document.name());
    out.result(&json!({ "resource": resource }), format_args!("deleted {resource}"))
}

/// The documents that `NAME`, `KIND/NAME` or a full name means: one at least.
fn find(client: &Client, text: &str) -> Result<Vec<Document>> {
    let text = text.trim_prefix(&format!("workspaces/{}/", client.workspace));
    let named = text.split_once('/').and_then(|(kind, name)| Some((vec![Kind::from_collection(kind)?], name)));
    let is_any_kind = named.is_none();
    let (kinds, name) = named.unwrap_or((Kind::ALL.to_vec(), text));
    let name: Name = name.parse()?;
    let (mut found, mut absence) = (Vec::new(), None);
    for kind in kinds {
        match client.get(&format!("{}/{name}", kind.collection())) {
            Err(error) if error.code == Code::NotFound => absence = Some(error),
            document => found.push(document?),
        }
    }
    match absence.filter(|_| found.is_empty()) {
        Some(error) if is_any_kind => Err(Error { message: format!("no document is named {name}"), ..error }),
        absence => absence.map_or(Ok(found), Err),
    }
}
