//! Opens and closes incidents, and addresses notices to Webhooks, in the commit of whatever caused them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use tidemill_model::{
    Decision, Document, Entry, Incident, Kind, Name, Notice, Occasion, PipelineId, Report, Result, Run, RunState, Spec,
    Webhook, word,
};
use tidemill_scheduler::State;
use tidemill_store::{Changes, DocumentChange, Store};

use crate::health::Health;

/// What is learned of a pipeline other than from the end of a run.
pub(crate) enum Sighting {
    /// Its continuous run, with its progress.
    Running(Box<Run>),
    Quarantine(PipelineId, Box<Report>),
    Retained(PipelineId, u64),
}

#[derive(Default)]
pub(crate) struct Monitor {
    /// Only those that have anything to say.
    health: HashMap<PipelineId, Health>,
    /// By workspace and name. Their credentials are masked.
    webhooks: BTreeMap<(Name, Name), Webhook>,
    expiries: BTreeSet<(Timestamp, PipelineId)>,
    last_incident: i64,
}

impl Monitor {
    pub fn load(store: &Store) -> Result<Self> {
        let health: HashMap<_, Health> = store.all_health()?.into_iter().collect();
        let expiries = health.iter().filter_map(|(id, it)| Some((it.expiry()?, id.clone()))).collect();
        let mut monitor = Self { health, expiries, last_incident: store.last_incident_id()?, ..Self::default() };
        for (workspace, body) in store.all_documents(Kind::Webhook)? {
            if let Ok(Document { metadata, spec: Spec::Webhook(webhook) }) = serde_json::from_str(&body) {
                monitor.webhooks.insert((workspace, metadata.name), webhook);
            }
        }
        Ok(monitor)
    }

    /// Adds to `changes` what follows from them.
    pub fn observe(
        &mut self,
        state: &State,
        sightings: Vec<Sighting>,
        changes: &mut Changes,
        now: Timestamp,
    ) -> Result<()> {
        // Those to judge, each as it was before.
        let mut touched = BTreeMap::<PipelineId, Health>::new();
        let mut change = |health: &mut HashMap<_, Health>, id: &PipelineId, how: &dyn Fn(&mut Health)| {
            let it = health.entry(id.clone()).or_default();
            touched.entry(id.clone()).or_insert_with(|| it.clone());
            how(it);
        };
        for DocumentChange { workspace, kind, name, stored } in &changes.documents {
            let (id, body) = (PipelineId::new(workspace, name), stored.as_ref().map_or("", |it| &it.body));
            let matters = *kind == Kind::Webhook
                || self.health.contains_key(&id)
                || ["freshness", "maxRetained"].iter().any(|it| body.contains(it));
            match matters.then(|| serde_json::from_str::<Document>(body).ok()).flatten().map(|it| it.spec) {
                Some(Spec::Webhook(webhook)) => _ = self.webhooks.insert((id.workspace, id.name), webhook),
                None if *kind == Kind::Webhook => _ = self.webhooks.remove(&(id.workspace, id.name)),
                Some(Spec::Pipeline(spec)) => {
                    let last_success = state.pipeline(&id).and_then(|it| it.last_success).unwrap_or(now);
                    change(&mut self.health, &id, &|it| it.follow(&spec, last_success));
                }
                _ => {}
            }
        }
        let mut notices = Vec::new();
        for run in changes.runs.iter().filter(|run| !run.state.is_active()) {
            change(&mut self.health, &run.pipeline, &|it| it.sees(run, now));
            notices.extend((!self.webhooks.is_empty()).then(|| of_run(run, now)).flatten());
        }
        for sighting in sightings {
            match sighting {
                Sighting::Running(run) => change(&mut self.health, &run.pipeline, &|it| it.sees(&run, now)),
                Sighting::Quarantine(id, report) => change(&mut self.health, &id, &|it| it.sees_quarantine(&report)),
                Sighting::Retained(id, bytes) => change(&mut self.health, &id, &|it| it.retains(bytes)),
            }
        }
        let is_healed = |id: &PipelineId| state.pipeline(id).is_some_and(|it| it.heals_overrides().next().is_some());
        let expired = std::iter::from_fn(|| {
            self.expiries.first().filter(|it| it.0 <= now).cloned().inspect(|it| _ = self.expiries.remove(it))
        });
        let changed = changes
            .pipeline_states
            .iter()
            .map(|(id, _)| id.clone())
            .filter(|id| self.health.contains_key(id) || is_healed(id));
        for id in expired.map(|(_, id)| id).chain(changed).collect::<Vec<_>>() {
            change(&mut self.health, &id, &|_| {});
        }
        notices.extend(changes.ledger.iter().filter_map(of_entry));
        for (id, before) in touched {
            notices.extend(self.judge(id, &before, state, changes, now)?);
        }
        for notice in notices {
            let PipelineId { workspace, name } = &notice.pipeline;
            let told = self.webhooks.iter().filter(|((of, _), it)| of == workspace && it.wants(notice.event, name));
            changes.notices.extend(told.map(|((_, webhook), _)| (webhook.clone(), notice.clone())));
        }
        Ok(())
    }

    fn judge(
        &mut self,
        id: PipelineId,
        before: &Health,
        state: &State,
        changes: &mut Changes,
        now: Timestamp,
    ) -> Result<Vec<Notice>> {
        let (mut health, pipeline) = (self.health.remove(&id).unwrap_or_default(), state.pipeline(&id));
        let mut found = pipeline.map_or_default(|it| health.findings(it, now));
        let over = health
            .open
            .extract_if(.., |it| found.extract_if(.., |new| (new.0, &new.1) == (it.kind, &it.stream)).count() == 0);
        let mut news: Vec<_> = over.map(|it| Incident { closed: Some(now), ..it }).collect();
        for (kind, stream, message) in found {
            self.last_incident += 1;
            health.open.push(Incident {
                id: self.last_incident,
                pipeline: id.clone(),
                kind,
                stream,
                message,
                opened: now,
                closed: None,
            });
            news.extend(health.open.last().cloned());
        }
        before.expiry().map(|expiry| self.expiries.remove(&(expiry, id.clone())));
        let health = Some(health).filter(|it| pipeline.is_some() && *it != Health::default());
        if health.as_ref().unwrap_or(&Health::default()) != before {
            changes.health.push((id.clone(), health.as_ref().map(serde_json::to_string).transpose()?));
        }
        self.expiries
            .extend(health.iter().filter_map(Health::expiry).filter(|expiry| *expiry > now).map(|it| (it, id.clone())));
        self.health.extend(health.map(|it| (id.clone(), it)));
        changes.incidents.extend(news.iter().cloned());
        let tell = |it: Incident| {
            let (event, decision, message) = match it.closed {
                None => (
                    Occasion::Incident,
                    Decision::IncidentOpened { incident: it.id, message: it.message.clone() },
                    it.message.clone(),
                ),
                Some(_) => (
                    Occasion::Recovered,
                    Decision::IncidentClosed { incident: it.id },
                    format!("this is over: {}", it.message),
                ),
            };
            changes.ledger.push(Entry::about(&id, now, decision));
            Notice { event, time: now, pipeline: id.clone(), message, run: None, incident: Some(it) }
        };
        Ok(news.into_iter().map(tell).collect())
    }
}

fn of_run(run: &Run, time: Timestamp) -> Option<Notice> {
    let event = match run.state {
        RunState::Succeeded => Occasion::Succeeded,
        RunState::Failed => Occasion::Failed,
        _ => return None,
    };
    let why = run.report.error.as_ref().map_or_default(|error| format!(": {}", error.message));
    let message = format!("run {} {}{why}", run.id, word(&run.state));
    Some(Notice { event, time, pipeline: run.pipeline.clone(), message, run: Some(run.id), incident: None })
}

fn of_entry(entry: &Entry) -> Option<Notice> {
    let name = entry.pipeline.as_ref().filter(|_| matches!(entry.decision, Decision::GaveUp { .. }))?;
    let (pipeline, message) = (PipelineId::new(&entry.workspace, name), crate::why::sentence(entry));
    Some(Notice { event: Occasion::GaveUp, time: entry.time, pipeline, message, run: None, incident: None })
}
