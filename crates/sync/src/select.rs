//! Which streams a pipeline's entries name, and where each goes.

use std::collections::HashMap;

use tidemill_model::{Error, Result, Stream};
use wildmatch::WildMatch;

use crate::{BOOKKEEPING, Job, Table, Watch};

pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// For databases: the tables that an entry names. `listed` says of each whether it is an ordinary table, which a glob
/// may match, and whether it is found without its schema.
pub fn matching<'a>(
    listed: impl Iterator<Item = (&'a Table, bool, bool)> + Clone,
    entry: Option<&Stream>,
) -> Vec<Table> {
    let name = entry.map_or("*", |entry| &entry.name);
    let named = |name: &str| {
        let is_named = |table: &Table| match &table.schema {
            Some(schema) => name.strip_prefix(schema).and_then(|rest| rest.strip_prefix('.')) == Some(&table.name),
            None => false,
        };
        let mut tables = listed.clone();
        tables
            .find(|(table, _, visible)| is_named(table) || *visible && table.name == name)
            .map(|(table, ..)| table.clone())
    };
    if let Some(table) = entry.and_then(|_| named(name).or_else(|| named(&name.replace('"', "")))) {
        return vec![table];
    }
    let glob = WildMatch::new(name);
    let matches = |(table, ordinary, visible): &(&Table, bool, bool)| {
        *ordinary
            && !table.name.starts_with(BOOKKEEPING)
            && (glob.matches(&table.to_string()) || *visible && glob.matches(&table.name))
    };
    listed.filter(matches).map(|(table, ..)| table.clone()).collect()
}

pub(crate) struct Selected {
    pub table: Table,
    pub stream: Stream,
    pub target: Table,
    /// Why it cannot be synced, if that is known already.
    pub refusal: Option<Error>,
}

pub(crate) fn select(job: &Job, watch: &Watch) -> Result<Vec<Selected>> {
    let mut selected: Vec<Selected> = Vec::new();
    let mut from_globs: HashMap<String, usize> = HashMap::new();
    let entries: Vec<_> = if job.streams.is_empty() { vec![None] } else { job.streams.iter().map(Some).collect() };
    for entry in entries {
        let stream = entry.cloned().unwrap_or_default();
        let mut tables = match stream.query {
            Some(_) => vec![Table::new(None, &stream.name)],
            None => job.source.find(entry, watch)?,
        };
        let excluded: Vec<_> = stream.exclude.iter().map(|glob| WildMatch::new(glob)).collect();
        tables.retain(|table| {
            let names = [Some(table.to_string()), Some(table.name.clone()), table.path.clone()];
            !names.iter().flatten().any(|name| excluded.iter().any(|glob| glob.matches(name)))
        });
        let refusal = tables.is_empty().then(|| nothing_found(job, entry));
        if tables.is_empty() {
            tables.push(Table::new(None, entry.map_or("*", |entry| &entry.name)));
        }
        for table in tables {
            let identity = format!("{table} {:?}", table.path);
            let chosen = Selected {
                target: target(job, &table, &stream),
                table,
                stream: stream.clone(),
                refusal: refusal.clone(),
            };
            let at = from_globs.remove(&identity).unwrap_or(selected.len());
            from_globs.extend(is_glob(&stream.name).then_some((identity, at)));
            match selected.get_mut(at) {
                Some(overridden) => *overridden = chosen,
                None => selected.push(chosen),
            }
        }
    }
    refuse_collisions(job, &mut selected);
    Ok(selected)
}

fn nothing_found(job: &Job, entry: Option<&Stream>) -> Error {
    let (source, what) = (job.source.identity(), if job.source.is_files() { "file" } else { "table" });
    let remedy = "check the name and its letter case, and that this user may read it";
    match entry {
        Some(entry) if is_glob(&entry.name) => {
            Error::not_found(format!("no {what} in {source} matches it")).remedy(remedy)
        }
        Some(_) => Error::not_found(format!("{source} has no such {what}")).remedy(remedy),
        None => Error::not_found(format!("there is no {what} to read in {source}")).remedy("check the source's url"),
    }
}

fn target(job: &Job, table: &Table, stream: &Stream) -> Table {
    let (schema, name) = match stream.table.as_deref() {
        Some(given) => given.split_once('.').map_or((None, given), |(schema, name)| (Some(schema), name)),
        None => (None, table.name.as_str()),
    };
    let schema = schema.or(job.namespace.as_deref()).or(table.schema.as_deref());
    Table::new(schema.filter(|_| job.destination.traits().has_schemas), name)
}

fn refuse_collisions(job: &Job, selected: &mut [Selected]) {
    let mut places: HashMap<String, usize> = HashMap::new();
    for at in 0..selected.len() {
        let Selected { table, target, refusal: None, .. } = &selected[at] else { continue };
        if target.name.starts_with(BOOKKEEPING) {
            let error = Error::invalid(format!("names that start with {BOOKKEEPING} are kept for bookkeeping"));
            selected[at].refusal = Some(error.remedy("give the stream another `table`"));
        } else if let Some(first) = places.insert(job.destination.place(target), at) {
            let name = |table: &Table| table.path.clone().unwrap_or_else(|| table.to_string());
            let error = Error::invalid(format!(
                "{} and {} would be written to the same place",
                name(&selected[first].table),
                name(table)
            ))
            .remedy("give one of them another `table`; a file takes one stream, and a folder takes many");
            (selected[first].refusal, selected[at].refusal) = (Some(error.clone()), Some(error));
        }
    }
}
