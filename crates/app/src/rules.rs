//! Rules as things of their own: listing, switching, firing and backfilling them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidemill_model::{Action, Name, PipelineId, Result};
use tidemill_scheduler::{Event, PipelineState, RuleId};

use crate::Workspace;

#[derive(Debug, Serialize, Deserialize)]
pub struct RuleStatus {
    /// A Schedule's name, or `PIPELINE/RULE`.
    pub name: String,
    pub enabled: bool,
    pub when: String,
    pub action: Action,
    pub pipelines: Vec<Name>,
    /// Its latest due time that has come.
    pub last: Option<Timestamp>,
    pub next: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct BackfillRequest {
    pub rule: Option<Name>,
    pub from: Timestamp,
    pub to: Timestamp,
    #[serde(default)]
    pub count_only: bool,
}

impl Workspace {
    pub fn rules(&self) -> Result<Vec<RuleStatus>> {
        let ours = |id: PipelineId, stored: &str| {
            (id.workspace == self.name).then(|| Some((id.name, serde_json::from_str::<PipelineState>(stored).ok()?)))?
        };
        let mut rules = BTreeMap::new();
        for (pipeline, state) in self.app.catalog.store.all_schedules(ours)?.into_iter().flatten() {
            for clock in state.clocks {
                let name = if clock.is_shared { clock.name.to_string() } else { format!("{pipeline}/{}", clock.name) };
                let (enabled, when, action) = (clock.is_enabled(), clock.rule.to_string(), clock.rule.action);
                let (last, next) = (clock.last_due(), clock.next.map(|next| next.start));
                let status =
                    RuleStatus { name: name.clone(), enabled, when, action, pipelines: Vec::new(), last, next };
                rules.entry(name).or_insert(status).pipelines.push(pipeline.clone());
            }
        }
        Ok(rules.into_values().collect())
    }

    fn rule(&self, pipeline: Option<Name>, name: Name) -> RuleId {
        RuleId { workspace: self.name.clone(), pipeline, name }
    }

    /// With no `pipeline`, `name` is a Schedule's.
    pub fn switch(&self, pipeline: Option<Name>, name: Name, enabled: bool) -> Result<()> {
        let event = Event::Switch(self.rule(pipeline, name), enabled);
        self.write(move |turn, _| turn.step(event).map(drop))
    }

    pub fn fire(&self, pipeline: Option<Name>, name: Name) -> Result<()> {
        let event = Event::Fire(self.rule(pipeline, name));
        self.refuse_unless_serving()?;
        self.write(move |turn, _| turn.step(event).map(drop))
    }

    /// Returns how many runs it takes.
    pub fn backfill(
        &self,
        name: &Name,
        BackfillRequest { rule, from, to, count_only }: BackfillRequest,
    ) -> Result<u64> {
        let pipeline = PipelineId::new(&self.name, name);
        self.write(move |turn, _| {
            let (_, count) = turn.state.backfill(&pipeline, rule.as_ref(), (from, to), turn.now)?;
            if !count_only {
                turn.step(Event::Backfill { pipeline, rule, from, to })?;
            }
            Ok(count)
        })
    }
}
