//! The form that makes and changes a rule.

use axum::Form;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;
use tidemill_app::{Among, Paging, RuleEdit};
use tidemill_model::{At, Error, Name, Result, Role};

use super::actions::rule_named;
use super::form::{Fields, WHENS};
use super::frame::{Page, View};
use super::parts::{problem, prose, yaml};
use super::schedules::path_of;
use crate::failure::status_of;

/// For each of [`WHENS`].
const WHEN_LABELS: [&str; 9] =
    ["Hourly", "Daily", "Weekly", "Monthly", "Interval", "Repeat", "Cron", "Once", "After others"];
/// Each with its kind of "when", and the field that it sets.
const PRESETS: [(&str, &str, &str); 5] = [
    ("Every 15 minutes", "every", "15m"),
    ("Weekdays at 06:00", "cron", "0 6 * * MON-FRI"),
    ("Office hours", "cron", "0 9-17 * * MON-FRI"),
    ("Last day of the month", "cron", "0 23 L * *"),
    ("Every other week", "repeat", "2 weeks"),
];
const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const SUGGESTED_PIPELINES: usize = 500;

#[derive(Deserialize)]
pub(super) struct Opening {
    /// The rule to change.
    rule: Option<String>,
    /// The rule to start from.
    copy: Option<String>,
    /// The pipeline of a new one.
    target: Option<String>,
}

pub(super) fn open(view: &View, Query(Opening { rule, copy, target }): Query<Opening>) -> Result<Page> {
    view.workspace.need(Role::Admin)?;
    let original = rule.as_ref().or(copy.as_ref()).map(|text| rule_named(text)).transpose()?;
    let stored =
        original.as_ref().map(|(pipeline, name)| view.workspace.rule_spec(pipeline.as_ref(), name)).transpose()?;
    let (etag, mut spec) = stored.map_or_default(|it| (it.etag, it.spec));
    if original.is_none() {
        spec.insert("timezone".into(), json!(view.zone.iana_name()));
    } else if rule.is_none() {
        spec.retain(|field, _| field != "name");
        spec.insert("enabled".into(), false.into());
    }
    let mut fields = Fields::of(spec);
    match (rule, original) {
        (Some(rule), _) => [("rule", rule), ("etag", etag)].into_iter().for_each(|(name, text)| fields.set(name, text)),
        (None, Some((pipeline, name))) => {
            fields.set("name", format!("{}-copy", pipeline.as_ref().unwrap_or(&name)));
            match pipeline {
                Some(own) => fields.set_targets(vec![[own.to_string(), String::new()]]),
                None => fields.set("like", name.as_str()),
            }
        }
        (None, None) => fields.set_targets(vec![[target.unwrap_or_default(), String::new()]]),
    }
    let usual = [
        ("hourly.minute", "0"),
        ("daily.time", "06:00"),
        ("weekly.time", "06:00"),
        ("monthly.day", "1"),
        ("monthly.time", "06:00"),
        ("every", "15m"),
        ("repeat", "2 weeks"),
    ];
    for (name, text) in usual {
        if fields.get(name).is_empty() {
            fields.set(name, text);
        }
    }
    Editor { view, fields: &fields, fault: None }.page()
}

pub(super) fn submit(view: &View, Form(mut fields): Form<Fields>) -> Result<Response> {
    view.workspace.need(Role::Admin)?;
    let (mut targets, mut fault) = (fields.targets(), None);
    match fields.get("intent") {
        "preview" => {
            return Ok(
                axum::response::Html(Editor { view, fields: &fields, fault }.preview().into_string()).into_response()
            );
        }
        "add" => targets.push(Default::default()),
        intent if let Ok(at) = intent.parse::<usize>() => {
            targets = targets.into_iter().enumerate().filter(|it| it.0 != at).map(|it| it.1).collect()
        }
        _ => match save(view, &fields) {
            Ok(rule) => return Ok(Redirect::to(&path_of(view, &rule)).into_response()),
            Err(error) => fault = Some(fields.blame(error)),
        },
    }
    fields.set_targets(targets);
    let status = fault.as_ref().map_or(StatusCode::OK, |(_, error)| status_of(error));
    Ok((status, Editor { view, fields: &fields, fault }.page()?).into_response())
}

/// Returns the rule's name.
fn save(view: &View, fields: &Fields) -> Result<String> {
    let rule = match fields.get("rule") {
        "" => fields.get("name").parse::<Name>().at("name")?.to_string(),
        rule => rule.into(),
    };
    let (pipeline, name) = rule_named(&rule)?;
    let edit = RuleEdit {
        spec: fields.spec(pipeline.is_none())?,
        etag: fields.get("etag").into(),
        version: 0,
        like: fields.get("like").parse().ok(),
    };
    view.workspace.put_rule(pipeline.as_ref(), &name, edit).map(|_| rule)
}

struct Editor<'a> {
    view: &'a View,
    fields: &'a Fields,
    /// With its field, if it has one.
    fault: Option<(Option<String>, Error)>,
}

enum Control<'a> {
    /// With an example.
    Line(&'a str),
    /// With the id of a list of suggestions.
    Suggested(&'a str),
    /// Each with its value and its label.
    Choice(&'a [(&'a str, &'a str)]),
    Lines,
}

impl Editor<'_> {
    fn field(&self, name: &str, label: &str, control: Control, hint: &str) -> Markup {
        let fault = self.fault.as_ref().filter(|(field, _)| field.as_deref() == Some(name)).map(|(_, error)| error);
        let is_new = self.fields.get("intent") == "add"
            && name.ends_with(".pipeline")
            && name == format!("targets[{}].pipeline", self.fields.targets().len() - 1);
        let has_focus = fault.is_some() || is_new;
        let (value, note, invalid) = (self.fields.get(name), format!("{name}-note"), fault.map(|_| "true"));
        html! {
            .field {
                label for=(name) { (label) }
                @match control {
                    Control::Choice(choices) => select id=(name) name=(name) aria-invalid=[invalid] aria-describedby=(note) autofocus[has_focus] {
                        @for (own, text) in choices { option value=(own) selected[own.eq_ignore_ascii_case(value)] { (text) } }
                    },
                    Control::Lines => textarea id=(name) name=(name) rows=(value.lines().count().clamp(1, 8)) placeholder="name = value" spellcheck="false"
                        aria-invalid=[invalid] aria-describedby=(note) autofocus[has_focus] { (value) },
                    Control::Line(text) | Control::Suggested(text) => {
                        @let is_list = matches!(control, Control::Suggested(_));
                        input id=(name) name=(name) value=(value) list=[is_list.then_some(text)] placeholder=[(!is_list).then_some(text)] autocomplete="off"
                            autocapitalize="none" spellcheck="false" aria-invalid=[invalid] aria-describedby=(note) autofocus[has_focus];
                    }
                }
                div id=(note) {
                    @if let Some(error) = fault { p.problem { (prose(&error.message)) @if let Some(remedy) = &error.remedy { "; " (prose(remedy)) } } }
                    @if !hint.is_empty() { p.hint { (prose(hint)) } }
                }
            }
        }
    }

    fn line(&self, name: &str, label: &str, example: &str) -> Markup {
        self.field(name, label, Control::Line(example), "")
    }

    fn choice(&self, name: &str, label: &str, choices: &[(&str, &str)]) -> Markup {
        self.field(name, label, Control::Choice(choices), "")
    }

    fn has_targets(&self) -> bool {
        !self.fields.get("rule").contains('/')
    }

    fn page(&self) -> Result<Page> {
        let Self { view, fields, fault } = self;
        let (rule, known) = (
            fields.get("rule"),
            view.workspace.statuses(&Among::default(), 0, &Paging::first(SUGGESTED_PIPELINES))?.items,
        );
        let title = if rule.is_empty() { "New schedule".into() } else { format!("Edit {rule}") };
        let main = html! {
            main #main tabindex="-1" {
                .heading { h1 { (title) } }
                @match fault {
                    Some((None, error)) => div role="alert" { (problem(error)) },
                    Some((Some(field), _)) => .notice.failed role="alert" { p { "Nothing was saved. " a href={ "#" (field) } { "One field needs a change." } } },
                    None => {}
                }
                form.editor method="post" action=(view.to("/editor")) data-preview {
                    // Enter presses a form's first button.
                    button hidden {}
                    @for name in ["rule", "etag", "like", "kept"] { input type="hidden" name=(name) value=(fields.get(name)); }
                    div {
                        @if self.has_targets() { (self.targets()) }
                        (self.when())
                        (self.what())
                        (self.more())
                    }
                    aside.card aria-label="Preview" {
                        #preview aria-live="polite" { (self.preview()) }
                        @if !self.has_targets() { p.hint { "This makes a new version of the pipeline. Applying its file again undoes the edit." } }
                        .buttons { button.primary name="intent" value="save" { "Save" } a.button href=(view.to("/schedules")) { "Cancel" } }
                    }
                    datalist #pipelines { @for it in known { option value=(it.pipeline) {} } }
                    datalist #zones { @for zone in jiff::tz::db().available() { option value=(zone.as_str()) {} } }
                }
            }
        };
        view.framed("Schedules", &title, main)
    }

    fn targets(&self) -> Markup {
        let targets = self.fields.targets();
        html! {
            fieldset.card {
                legend { "Pipelines" }
                @if self.fields.get("rule").is_empty() { .fields { (self.line("name", "Name of the schedule", "nightly")) } }
                @for at in 0..targets.len() {
                    .fields.target {
                        (self.field(&format!("targets[{at}].pipeline"), "Pipeline", Control::Suggested("pipelines"), ""))
                        (self.field(&format!("targets[{at}].variables"), "Its variables", Control::Lines, ""))
                        @if targets.len() > 1 { button name="intent" value=(at) aria-label={ "Remove pipeline " (at + 1) } { "Remove" } }
                    }
                }
                button name="intent" value="add" { "Add a pipeline" }
            }
        }
    }

    fn when(&self) -> Markup {
        let days = DAYS.map(|day| (day, day));
        html! {
            fieldset.card {
                legend { "When" }
                .choices role="radiogroup" aria-label="Kind of rule" {
                    @for (when, text) in WHENS.into_iter().zip(WHEN_LABELS) { label { input type="radio" name="when" value=(when) checked[self.fields.get("when") == when]; (text) } }
                }
                .fields data-when="hourly" { (self.field("hourly.minute", "Minutes past the hour", Control::Line("0, 30"), "")) }
                .fields data-when="daily" { (self.line("daily.time", "Time", "06:00")) }
                .fields data-when="weekly" { (self.choice("weekly.day", "Day", &days)) (self.line("weekly.time", "Time", "06:00")) }
                .fields data-when="monthly" { (self.field("monthly.day", "Day of the month", Control::Line("1"), "A shorter month takes its last day.")) (self.line("monthly.time", "Time", "06:00")) }
                .fields data-when="every" { (self.field("every", "Every", Control::Line("15m"), "Such as `90s` or `1h30m`, at round times in UTC.")) }
                .fields data-when="repeat" { (self.field("repeat", "Every", Control::Line("2 weeks"), "Minutes, hours, days, weeks or months, counted from “Not before” below, or else from when it is saved.")) }
                .fields data-when="cron" { (self.field("cron", "Expression", Control::Line("0 6 * * MON-FRI"), "Minute, hour, day of month, month and weekday.")) }
                .fields data-when="at" { (self.line("at", "Date and time", "2030-03-06 06:00")) }
                .fields data-when="after" {
                    (self.field("after", "Pipelines that must succeed", Control::Line("extract-a, extract-b"), ""))
                    (self.choice("ifChanged", "Run", &[("", "Always"), ("true", "Only if rows changed")]))
                }
                .fields { (self.field("timezone", "Time zone", Control::Suggested("zones"), "Without one, UTC.")) }
                p.presets { span.hint { "Presets" } @for (text, when, value) in PRESETS { button type="button" data-when-preset=(when) value=(value) { (text) } } }
            }
        }
    }

    fn what(&self) -> Markup {
        let actions =
            [("", "Sync"), ("resync", "Re-sync"), ("start", "Start"), ("stop", "Stop"), ("upgrade", "Upgrade")];
        html! {
            fieldset.card {
                legend { "What it does" }
                .fields {
                    (self.choice("action", "Action", &actions[..if self.has_targets() { 5 } else { 2 }]))
                    (self.field("variables", "Variables", Control::Lines, "One a line: `region = eu`, or `day := CurrentTime()` for an expression."))
                }
                .fields data-resync {
                    (self.choice("resync.snapshot", "Read", &[("full", "Everything"), ("incremental", "From the position on"), ("skip", "Nothing")]))
                    (self.choice("resync.period", "Set the position to", &[("beginning", "The beginning"), ("position", "A given one"), ("now", "Now")]))
                    (self.choice("resync.write", "The table is", &[("merge", "Merged into"), ("truncate", "Emptied first"), ("drop", "Dropped first")]))
                    (self.line("resync.position", "Position", "a cursor’s value"))
                    (self.line("resync.streams", "Streams", "all"))
                }
                .fields {
                    (self.choice("overlap", "If a run is active", &[("", "Default"), ("skip", "Skip"), ("wait", "Wait, once"), ("queue", "Queue each"), ("allow", "Run side by side")]))
                    (self.choice("catchUp", "After downtime", &[("", "Default"), ("one", "Run once"), ("all", "Run each missed time"), ("none", "Run nothing")]))
                    (self.choice("retry.attempts", "Retries", &[("", "None"), ("1", "1"), ("2", "2"), ("3", "3"), ("4", "4"), ("5", "5")]))
                    (self.line("retry.backoff", "First wait", "30s"))
                }
            }
        }
    }

    fn more(&self) -> Markup {
        let is_open = |names: &[&str]| {
            let blamed = self.fault.as_ref().and_then(|(field, _)| field.as_deref());
            names.iter().any(|name| !self.fields.get(name).is_empty() || blamed == Some(name))
        };
        let reuse = [
            ("similar", "Any that is large enough"),
            ("same_size", "One of the same size"),
            ("own", "Only its own"),
            ("least_busy", "The least busy"),
            ("never", "Never"),
        ];
        html! {
            details.card open[is_open(&["start", "end", "jitter", "except"])] {
                summary { "Start, end and exceptions" }
                .fields {
                    (self.line("start", "Not before", "2030-01-01")) (self.line("end", "Only before", "2031-01-01"))
                    (self.line("jitter", "Random delay, up to", "10m")) (self.line("except", "Except in calendars", "holidays"))
                }
            }
            details.card open[is_open(&["cluster.nodes"])] {
                summary { "Cluster" }
                .fields {
                    (self.line("cluster.nodes", "Nodes", "none")) (self.choice("cluster.reuse", "Reuse a cluster", &reuse))
                    (self.line("cluster.idleTimeout", "End when idle for", "1m, or never"))
                }
            }
        }
    }

    fn preview(&self) -> Markup {
        let (view, rule) = (self.view, self.fields.rule());
        match rule.and_then(|rule| {
            Ok((view.workspace.preview(rule.clone().into(), rule_named(self.fields.get("rule")).ok())?, rule))
        }) {
            Err(error) => {
                let (field, error) = self.fields.blame(error);
                html! { h2 { "Not a rule yet" } (problem(&field.map_or(error.clone(), |field| error.at(field)))) }
            }
            Ok((due, rule)) => html! {
                h2.words { (due.rules.concat()) }
                @if due.times.is_empty() { p.hint { (if rule.contains_key("after") { "It follows other runs, and has no times of its own." } else { "It has no due time ahead." }) } }
                ol.times { @for it in &due.times { li { span { (view.clock(it.time, "%a %b %-d %Y, %H:%M")) @if it.time.as_second() % 60 != 0 { (view.clock(it.time, ":%S")) } } span.hint { (view.distance(Some(it.time))) } } } }
                @if !due.times.is_empty() { p.hint { "These are on your clock, in " (view.zone.iana_name().unwrap_or("UTC")) "." } }
                @for warning in &due.warnings { .notice.warning { p { (prose(warning)) } } }
                details { summary { "YAML" } (yaml(&self.fields.spec(self.has_targets()).unwrap_or(rule))) }
            },
        }
    }
}
