//! Short errands about a job that move no rows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_model::{Error, Result, Stream, SyncMode, WriteMode};

use crate::capture::{follower, log_of};
use crate::derived::compile;
use crate::engine::describe_all;
use crate::plan::{mode_and_key, owner, stored_position, wanted_columns};
use crate::select::{Selected, select};
use crate::{BadRow, Job, Shape, Watch};

/// How a stream would be synced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub stream: String,
    /// The `name` under the pipeline's `streams` that it comes from.
    pub entry: String,
    pub table: String,
    pub sync: SyncMode,
    pub write: Option<WriteMode>,
    pub key: Vec<String>,
    pub cursor: Option<String>,
    pub notes: Vec<String>,
    /// A transform's place among the pipeline's, and what is wrong with its query.
    #[serde(skip)]
    pub refusal: Option<(usize, Error)>,
}

/// Looks at the source only.
pub fn preview(job: &Job, watch: &Watch) -> Result<Vec<Preview>> {
    let selected = select(job, watch)?;
    let shapes = describe_all(job, &selected.iter().collect::<Vec<_>>(), watch)?;
    let followed = selected.iter().zip(&shapes).filter(|(chosen, _)| chosen.stream.sync == SyncMode::Cdc);
    let followed: Vec<_> = followed.filter_map(|(chosen, shape)| Some((&chosen.table, shape.as_ref().ok()?))).collect();
    let span = (!followed.is_empty()).then(|| log_of(job)?.look(&follower(job), &followed, watch));
    let mut of_log = span.map(|span| span.map_or_else(|error| vec![failure(&error)], |span| span.notes));
    let refusals: Vec<_> = selected.iter().map(|chosen| refusal(job, chosen, (&selected, &shapes))).collect();
    let preview = |((chosen, shape), refusal): ((&Selected, Result<Shape>), _)| {
        let (write, key, mut notes) =
            match shape.and_then(|shape| Ok((mode_and_key(job, chosen, &shape)?, shape.notes))) {
                Ok(((mode, key), notes)) => (Some(mode), key, notes),
                Err(error) => (None, Vec::new(), vec![failure(&error)]),
            };
        let Stream { sync, cursor, .. } = chosen.stream.clone();
        notes.extend(of_log.take_if(|_| sync == SyncMode::Cdc).into_iter().flatten());
        Preview {
            stream: chosen.label(),
            entry: chosen.entry.clone(),
            table: chosen.target.to_string(),
            sync,
            write,
            key,
            cursor,
            notes: if chosen.derivation.is_some() { vec!["it is a transform".into()] } else { notes },
            refusal,
        }
    };
    Ok(selected.iter().zip(shapes).zip(refusals).map(preview).collect())
}

/// As far as the columns of its streams are known.
fn refusal(job: &Job, chosen: &Selected, (all, shapes): (&[Selected], &[Result<Shape>])) -> Option<(usize, Error)> {
    let derivation = chosen.derivation.as_ref()?;
    if derivation.inputs.is_empty() {
        return Some((derivation.number, chosen.refusal.clone()?));
    }
    let table = |(_, id): &(_, String)| {
        let (stream, shape) = all.iter().zip(shapes).find(|(it, _)| it.id() == *id)?;
        let shape = shape.as_ref().ok().filter(|it| !it.is_open)?;
        let (mode, key) = mode_and_key(job, stream, shape).ok()?;
        Some((wanted_columns(job, stream, shape, (mode, &key), &[]).ok()?, key))
    };
    let tables = derivation.inputs.iter().map(table).collect::<Option<Vec<_>>>()?;
    let query = compile(job, derivation, &tables.iter().map(|(columns, _)| &columns[..]).collect::<Vec<_>>());
    let is_partial = chosen.stream.sync != SyncMode::FullRefresh;
    let error = query
        .and_then(|query| if is_partial { query.kept(&tables[0].0, &tables[0].1).map(drop) } else { Ok(()) })
        .err()?;
    Some((derivation.number, error))
}

fn failure(error: &Error) -> String {
    format!("it would fail: {}{}", error.message, error.remedy.as_ref().map_or_default(|remedy| format!("; {remedy}")))
}

/// How many bytes of its log the source keeps for the job.
pub fn retained(job: &Job, watch: &Watch) -> Result<Option<u64>> {
    job.source.log().map_or(Ok(None), |log| log.retained(&follower(job), watch))
}

/// Differs between jobs that do not share what they make at a source. Nothing connects for it.
pub fn trace(job: &Job, _: &Watch) -> Result<String> {
    Ok(format!("{} {}", job.source.identity(), follower(job)))
}

/// Lets the source forget the job.
pub fn release(job: &Job, watch: &Watch) -> Result<()> {
    job.source.log().map_or(Ok(()), |log| log.release(&follower(job), watch))
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Quarantined {
    pub stream: String,
    #[serde(flatten)]
    pub bad: BadRow,
}

pub fn quarantined(job: &Job, watch: &Watch) -> Result<Vec<Quarantined>> {
    let mut selected = select(job, watch)?;
    selected.retain(|chosen| chosen.refusal.is_none() && chosen.derivation.is_none());
    let inspections = job.destination.inspect(&selected.iter().map(|it| &it.target).collect::<Vec<_>>(), watch)?;
    let mut all = Vec::new();
    for (chosen, inspection) in selected.iter().zip(inspections) {
        let rows = stored_position(&inspection?, &owner(job, chosen))?.into_iter().flat_map(|it| it.quarantine);
        all.extend(rows.map(|bad| Quarantined { stream: chosen.label(), bad }));
    }
    Ok(all)
}
