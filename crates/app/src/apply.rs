//! Applying and deleting documents.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidemill_model::{Decision, Document, Error, Kind, Name, PipelineId, Result, Values};
use tidemill_scheduler::{Event, clocks};
use tidemill_spec::{Fault, File, Parsed};
use tidemill_store::DocumentChange;

use crate::Workspace;
use crate::catalog::missing;
use crate::foreground::trial_run;
use crate::turn::{Turn, now};

/// What an apply does to one document.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    pub resource: String,
    pub change: Change,
    pub version: u32,
    /// Whether it begins with a run at once.
    pub first_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

/// A fault in the document at this index.
pub(crate) type Refusal = (usize, Fault);

pub(crate) fn refuse(parsed: &[Parsed], (at, fault): Refusal) -> Error {
    parsed[at].refuse(fault)
}

/// The Source and the Destination that a document names, each with its field.
pub(crate) fn references(document: &Document) -> impl Iterator<Item = (Kind, &Name, &'static str)> {
    let pipeline = document.pipeline();
    let source = pipeline.and_then(|it| it.source.as_ref()).map(|it| (Kind::Source, &it.reference, "spec.source.ref"));
    let destination = pipeline.and_then(|it| it.destination.as_ref());
    source.into_iter().chain(destination.map(|it| (Kind::Destination, &it.reference, "spec.destination.ref")))
}

impl Workspace {
    /// Stores all documents of `files`, or none.
    pub fn apply(&self, files: &[File]) -> Result<Vec<Applied>> {
        let parsed = tidemill_spec::parse(files)?;
        let documents: Vec<_> = parsed.iter().map(|it| it.document.clone()).collect();
        let applied = self.write(move |turn, workspace| {
            let now = now();
            match turn.refusal(workspace, &documents, now)? {
                Some(refusal) => Ok(Err(refusal)),
                None => turn.apply(workspace, &documents, now).map(Ok),
            }
        });
        applied?.map_err(|refusal| refuse(&parsed, refusal))
    }

    pub fn delete(&self, kind: Kind, name: Name) -> Result<()> {
        self.write(move |turn, workspace| {
            turn.catalog.store.document(workspace, kind, &name)?.ok_or_else(|| missing(workspace, kind, &name))?;
            let id = PipelineId::new(workspace, &name);
            if kind != Kind::Pipeline {
                turn.refuse_if_used(workspace, kind, &name)?;
                turn.record(workspace, Decision::Removed { resource: kind.full_name(workspace, &name) });
            } else if turn.state.pipeline(&id).is_some() {
                turn.step(Event::Delete(id))?;
            } else {
                turn.changes.schedules.push((id, None));
            }
            turn.changes.documents.push(DocumentChange { workspace: workspace.clone(), kind, name, stored: None });
            Ok(())
        })
    }
}

impl Turn {
    /// What only the store and the time of day can show to be wrong.
    pub fn refusal(&self, workspace: &Name, documents: &[Document], now: Timestamp) -> Result<Option<Refusal>> {
        let untimely = |(at, document): (usize, &Document)| {
            let spec =
                document.pipeline().filter(|it| it.schedule.iter().any(|rule| rule.at.or(rule.start).is_some()))?;
            let (field, error) = clocks(&self.state, &PipelineId::new(workspace, document.name()), spec, now).err()?;
            Some((at, Fault::new(&format!("spec.{field}"), error)))
        };
        let incomputable = |(at, document): (usize, &Document)| {
            let (spec, id) = (
                document.pipeline().filter(|it| !it.variables.is_empty())?,
                PipelineId::new(workspace, document.name()),
            );
            // As its rule's run would be, and as a manual one.
            let mut rules = spec.schedule.iter().map(Some).chain([None]);
            let error = rules.find_map(|rule| trial_run(id.clone(), spec, rule, Values::new(), now).err())?;
            Some((at, Fault::new("spec.variables", error)))
        };
        let other = || documents.iter().enumerate().find_map(|it| untimely(it).or_else(|| incomputable(it)));
        Ok(self.dangling_reference(workspace, documents)?.or_else(other))
    }

    pub fn dangling_reference(&self, workspace: &Name, documents: &[Document]) -> Result<Option<Refusal>> {
        let mut known: HashSet<_> = documents.iter().map(|it| (it.kind(), it.name())).collect();
        for (at, document) in documents.iter().enumerate() {
            for (kind, name, field) in references(document) {
                if known.insert((kind, name)) && self.catalog.store.document(workspace, kind, name)?.is_none() {
                    let error = Error::invalid(format!("there is no {kind:?} named {name}"));
                    return Ok(Some((at, Fault::new(field, error.remedy("apply it first, or with this one")))));
                }
            }
        }
        Ok(None)
    }

    /// Whether the document differs from the stored one, and the version that it is or will be.
    pub fn compare(&self, workspace: &Name, document: &Document) -> Result<(Change, u32)> {
        let Some(stored) = self.catalog.store.document(workspace, document.kind(), document.name())? else {
            return Ok((Change::Created, 1));
        };
        let version = stored.version;
        // Applying again is what mends a document whose key is lost, or whose schedule can't be read.
        let is_broken = document.kind() == Kind::Pipeline
            && self.state.pipeline(&PipelineId::new(workspace, document.name())).is_none();
        match !is_broken && self.catalog.unseal(workspace, stored).is_ok_and(|stored| stored == *document) {
            true => Ok((Change::Unchanged, version)),
            false => Ok((Change::Changed, version + 1)),
        }
    }

    fn apply(&mut self, workspace: &Name, documents: &[Document], now: Timestamp) -> Result<Vec<Applied>> {
        // All that can fail comes before the first change.
        let prepared = documents.iter().map(|document| {
            let (change, version) = self.compare(workspace, document)?;
            let stored = (change != Change::Unchanged).then(|| self.catalog.seal(workspace, document, version));
            Ok((document, (change, version), stored.transpose()?))
        });
        let mut applied = Vec::new();
        for (document, compared, stored) in prepared.collect::<Result<Vec<_>>>()? {
            applied.push(self.decide(workspace, document, compared, now)?);
            if stored.is_some() {
                let (workspace, kind, name) = (workspace.clone(), document.kind(), document.name().clone());
                self.changes.documents.push(DocumentChange { workspace, kind, name, stored });
            }
        }
        Ok(applied)
    }

    /// Tells the scheduler and the ledger of a document that has been compared.
    pub fn decide(
        &mut self,
        workspace: &Name,
        document: &Document,
        (change, version): (Change, u32),
        now: Timestamp,
    ) -> Result<Applied> {
        let (resource, runs) = (document.kind().full_name(workspace, document.name()), self.output.runs.len());
        match document.pipeline() {
            _ if change == Change::Unchanged => {}
            Some(spec) => {
                let pipeline = PipelineId::new(workspace, document.name());
                self.step_at(Event::Apply { pipeline, version, spec: Box::new(spec.clone()) }, now)?;
            }
            None => self.record(workspace, Decision::Stored { resource: resource.clone() }),
        }
        Ok(Applied { resource, change, version, first_run: self.output.runs.len() > runs })
    }

    fn refuse_if_used(&self, workspace: &Name, kind: Kind, name: &Name) -> Result<()> {
        for (pipeline, newest) in self.catalog.store.documents(workspace, Kind::Pipeline, "", usize::MAX)? {
            let id = PipelineId::new(workspace, &pipeline);
            let held_back = self.state.pipeline(&id).map(|state| state.version).filter(|it| *it != newest.version);
            let in_use = held_back.map(|version| self.catalog.store.pipeline_version(&id, version)).transpose()?;
            for stored in in_use.flatten().into_iter().chain([newest]) {
                if references(&serde_json::from_str(&stored.body)?).any(|used| (used.0, used.1) == (kind, name)) {
                    let error = Error::precondition(format!("{id} uses {}", kind.full_name(workspace, name)));
                    return Err(error.remedy("delete or change that pipeline first"));
                }
            }
        }
        Ok(())
    }
}
