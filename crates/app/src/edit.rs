//! Changing one rule, which is an apply of the document that holds it; and the versions that applies have made.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidemill_model::{Code, Document, Error, Kind, Name, PipelineId, Result, Role};
use tidemill_scheduler::Clock;
use tidemill_store::Stored;

use crate::apply::Refusal;
use crate::catalog::missing;
use crate::plan::{differ, surprises};
use crate::{Applied, Difference, DueTime, DueTimes, Page, Paging, Workspace};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleEdit {
    /// A rule's fields, and for a Schedule its `targets`.
    pub spec: serde_json::Map<String, Value>,
    /// Stands for the document that this is based on. A new Schedule has none.
    #[serde(default)]
    pub etag: String,
    /// That document's. It is only told.
    #[serde(default)]
    pub version: u32,
    /// For a new Schedule: one whose description and labels it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub like: Option<Name>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Revision {
    pub version: u32,
    /// With credentials masked.
    pub document: Value,
    /// From the version before.
    pub differences: Vec<Difference>,
}

/// The document that holds a rule: the pipeline if there is one, or else the Schedule.
fn holder<'a>(pipeline: Option<&'a Name>, name: &'a Name) -> (Kind, &'a Name) {
    pipeline.map_or((Kind::Schedule, name), |pipeline| (Kind::Pipeline, pipeline))
}

/// A version alone would come again after a delete.
fn etag(stored: Option<&Stored>) -> String {
    stored.map_or_default(|it| crate::hash(&format!("{} {}", it.version, it.body))[..16].into())
}

fn changed_meanwhile(resource: &str, etag: &str) -> Error {
    match etag {
        "" => Error::new(Code::AlreadyExists, format!("{resource} exists already")).remedy("choose another name"),
        _ => Error::new(Code::Aborted, format!("someone has changed {resource} in the meantime"))
            .remedy("load it again, and repeat the edit"),
    }
}

impl Workspace {
    pub fn rule_spec(&self, pipeline: Option<&Name>, name: &Name) -> Result<RuleEdit> {
        let (kind, holder) = holder(pipeline, name);
        let stored = self
            .app
            .catalog
            .store
            .document(&self.name, kind, holder)?
            .ok_or_else(|| missing(&self.name, kind, holder))?;
        let document: Document = serde_json::from_str(&stored.body)?;
        let spec = match document.pipeline() {
            Some(pipeline) => json!(pipeline.rules().find(|(own, _)| own == name).map(|(_, rule)| rule)),
            None => json!(document)["spec"].take(),
        };
        let absent =
            |_| Error::not_found(format!("{holder} has no rule {name}")).remedy("see `tidemill schedule list`");
        Ok(RuleEdit {
            spec: serde_json::from_value(spec).map_err(absent)?,
            etag: etag(Some(&stored)),
            version: stored.version,
            like: None,
        })
    }

    /// Stores a Schedule, or a rule of a pipeline.
    pub fn put_rule(
        &self,
        pipeline: Option<&Name>,
        name: &Name,
        RuleEdit { mut spec, etag, like, .. }: RuleEdit,
    ) -> Result<Applied> {
        if pipeline.is_none() {
            return self.revise(holder(None, name), etag, |document| {
                if let Some(like) = like {
                    *document = serde_json::from_str(self.document(Kind::Schedule, &like)?.get())?;
                }
                (document["metadata"]["name"], document["spec"]) = (json!(name), spec.into());
                Ok(())
            });
        }
        spec.insert("name".into(), json!(name));
        self.revise_rules(holder(pipeline, name), etag, |rules| {
            match rules.iter_mut().find(|rule| rule["name"] == name.as_str()) {
                Some(rule) => *rule = spec.into(),
                None => rules.push(spec.into()),
            }
        })
    }

    /// Takes a rule out of its pipeline.
    pub fn delete_rule(&self, pipeline: &Name, name: &Name) -> Result<Applied> {
        self.need(Role::Admin)?;
        let etag = self.rule_spec(Some(pipeline), name)?.etag;
        self.revise_rules((Kind::Pipeline, pipeline), etag, |rules| rules.retain(|rule| rule["name"] != name.as_str()))
    }

    /// The copy is off.
    pub fn duplicate(&self, name: &Name, copy: &Name) -> Result<Applied> {
        self.need(Role::Admin)?;
        let mut spec = self.rule_spec(None, name)?.spec;
        spec.insert("enabled".into(), false.into());
        self.put_rule(None, copy, RuleEdit { spec, etag: String::new(), version: 0, like: Some(name.clone()) })
    }

    /// `change` sees each rule with its name.
    fn revise_rules(
        &self,
        pipeline: (Kind, &Name),
        etag: String,
        change: impl FnOnce(&mut Vec<Value>),
    ) -> Result<Applied> {
        self.revise(pipeline, etag, |document| {
            let before = Document::deserialize(&*document)?;
            let named = |(name, rule): (Name, &tidemill_model::Rule)| {
                json!(tidemill_model::Rule { name: Some(name), ..rule.clone() })
            };
            let mut rules: Vec<_> = before.pipeline().iter().flat_map(|it| it.rules()).map(named).collect();
            change(&mut rules);
            for (rule, place) in rules.iter_mut().filter_map(Value::as_object_mut).zip(1..) {
                rule.retain(|field, value| field != "name" || *value != Name::ordinal(place).as_str());
            }
            let is_lone = rules.len() == 1 && !document["spec"]["schedule"].is_null();
            (document["spec"]["schedule"], document["spec"]["schedules"]) =
                if is_lone { (rules.remove(0), json!([])) } else { (Value::Null, rules.into()) };
            Ok(())
        })
    }

    /// Applies a changed document, unless the stored one is no longer the one that was `seen`.
    fn revise(
        &self,
        (kind, name): (Kind, &Name),
        seen: String,
        change: impl FnOnce(&mut Value) -> Result<()>,
    ) -> Result<Applied> {
        self.need(Role::Admin)?;
        let (catalog, resource) = (&self.app.catalog, kind.full_name(&self.name, name));
        let mut document = match catalog.store.document(&self.name, kind, name)? {
            Some(stored) => json!(catalog.unseal(&self.name, stored)?),
            None if kind == Kind::Pipeline => return Err(missing(&self.name, kind, name)),
            None => json!({ "apiVersion": Document::API_VERSION, "kind": kind, "metadata": { "name": name } }),
        };
        change(&mut document)?;
        let document = tidemill_spec::read(document, "/".as_ref()).map_err(tidemill_spec::Fault::into_error)?;
        self.write(move |turn, workspace| {
            if etag(turn.catalog.store.document(workspace, kind, document.name())?.as_ref()) != seen {
                return Err(changed_meanwhile(&resource, &seen));
            }
            match turn.apply(workspace, &[document], false) {
                Ok(mut applied) => Ok(applied.remove(0)),
                Err(Refusal::At(_, fault)) => Err(fault.into_error()),
                Err(Refusal::Other(error)) => Err(error),
            }
        })
    }

    /// A rule that need not be stored: in words, its next due times, and what may surprise its author.
    pub fn preview(&self, spec: Value, replaces: Option<(Option<Name>, Name)>) -> Result<DueTimes> {
        let (rule, now, nobody) = (tidemill_spec::read_rule(spec)?, Timestamp::now(), Name::ordinal(1));
        let mut clock = Clock::new(nobody.clone(), &tidemill_model::Rule { enabled: None, ..rule.clone() }, now)?;
        let before = replaces.and_then(|(pipeline, name)| self.clock(pipeline, &name).ok()).map(|(clock, ..)| clock);
        before.iter().for_each(|before| clock.count_like(before));
        let is_off = before.map_or(rule.enabled == Some(false), |it| !it.is_enabled());
        let warnings = is_off
            .then(|| "it is off until its switch is turned on".into())
            .into_iter()
            .chain(surprises(&rule))
            .collect();
        let (state, id) = (self.app.catalog.load_only([])?, PipelineId::new(&self.name, &nobody));
        let times = DueTime::of([&clock].into_iter(), now, 5, |clock, due| state.excludes(&id, clock, due));
        Ok(DueTimes { rules: vec![format!("{rule:#}")], times, warnings })
    }

    /// Newest first.
    pub fn versions(&self, name: &Name, paging: &Paging) -> Result<Page<Revision>> {
        self.document(Kind::Pipeline, name)?;
        let stored =
            self.app.catalog.store.versions(&PipelineId::new(&self.name, name), paging.before()?, paging.size() + 1)?;
        let documents = stored
            .iter()
            .map(|it| Ok((it.version, serde_json::from_str(&it.body)?)))
            .collect::<Result<Vec<(_, Value)>>>()?;
        let revisions = documents.iter().enumerate().take(paging.size()).map(|(at, (version, document))| {
            let mut differences = Vec::new();
            documents.get(at + 1).into_iter().for_each(|(_, before)| differ("", before, document, &mut differences));
            (version, Revision { version: *version, document: document.clone(), differences })
        });
        Ok(paging.page(revisions.collect()))
    }
}
