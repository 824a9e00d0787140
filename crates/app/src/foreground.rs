//! Runs pipelines once, straight from their files. Nothing is stored.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tidemill_model::{
    At, Document, Error, Name, Pipeline, PipelineId, Report, Result, Run, Trigger, Values, Variables, check_declared,
};
use tidemill_runner::{Control, Request, Transfer};
use tidemill_scheduler::State;
use tidemill_spec::File;

use crate::Workspace;
use crate::apply::documents;
use crate::turn::{Turn, now};

/// A pipeline that is ready to run.
pub struct Once {
    pub pipeline: Name,
    request: Request,
    timeout: Option<std::time::Duration>,
}

impl Once {
    pub fn is_sync(&self) -> bool {
        matches!(self.request, Request::Sync(_))
    }
}

impl Workspace {
    /// The pipelines of `files` in their order, or the one that is named.
    pub fn prepare(&self, files: &[File], only: Option<&Name>, overrides: &Values) -> Result<Vec<Once>> {
        let parsed = self.parse(files)?;
        let (documents, turn) = (documents(&parsed), Turn::new(self.app.catalog.clone(), State::default()));
        turn.refuse_dangling_references(&self.name, &documents).map_err(|refusal| refusal.placed(&parsed))?;
        let endpoints: Vec<_> = documents.iter().filter(|it| it.endpoint().is_some()).collect();
        let chosen = documents.iter().filter(|it| only.is_none_or(|name| name == it.name()));
        let chosen = chosen.filter_map(|it| Some((it.name(), it.pipeline()?)));
        // Of several pipelines, each takes those of the values that it declares.
        check_declared(&chosen.clone().flat_map(|(_, spec)| spec.variables.clone()).collect(), overrides.keys())?;
        let prepared = chosen.map(|(name, spec)| {
            let timeout = spec.timeout.map(|timeout| timeout.0.into());
            Ok(Once {
                pipeline: name.clone(),
                request: self.request_now(name, spec, &endpoints, overrides.clone())?,
                timeout,
            })
        });
        let prepared = prepared.collect::<Result<Vec<_>>>()?;
        if prepared.is_empty() {
            let named = only.map_or_default(|name| format!(" named {name}"));
            return Err(Error::not_found(format!("these files have no Pipeline{named}")));
        }
        Ok(prepared)
    }

    /// A manual run that someone is waiting for. `endpoints` come before the stored ones.
    pub(crate) fn request_now(
        &self,
        name: &Name,
        spec: &Pipeline,
        endpoints: &[&Document],
        overrides: Values,
    ) -> Result<Request> {
        let mut run =
            Run { overrides, ..Run::waiting(PipelineId::new(&self.name, name), None, Trigger::Manual, now()) };
        let zone = spec.rules().find_map(|(_, rule)| Some(rule.zone(&rule.cadence().ok()?))).unwrap_or(TimeZone::UTC);
        run.evaluate(&spec.variables, &Variables::new(), &zone).at(name)?;
        let ticks = spec.rules().find_map(|(_, rule)| rule.ticks.as_ref());
        run.tick =
            ticks.map(|ticks| ticks.at(run.due.round(jiff::Unit::Second).unwrap_or(run.due), name)).transpose()?;
        let endpoint = |kind, name: &Name| self.app.catalog.endpoint(&self.name, kind, name, endpoints);
        let mut request = Request::new(&run, spec.clone(), endpoint)?;
        if let Request::Sync(transfer) = &mut request {
            transfer.patience = Transfer::ATTENDED_PATIENCE;
            // There is no state in which a pause could last.
            transfer.allowance.iter_mut().for_each(|allowance| allowance.may_pause = false);
        }
        Ok(request)
    }

    pub async fn run_once(&self, once: Once, control: &Arc<Control>) -> Report {
        let secrets = self.app.catalog.secrets(&self.name);
        let mut run = std::pin::pin!(self.app.runner.run(once.request, secrets, control));
        if let Ok(report) = tokio::time::timeout(once.timeout.unwrap_or(std::time::Duration::MAX), &mut run).await {
            return report;
        }
        control.stop();
        let report = run.await;
        Report { error: report.error.map(|_| Error::timed_out()), ..report }
    }
}
