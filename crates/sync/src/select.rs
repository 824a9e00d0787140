//! Which streams a pipeline's entries name, and where each goes.

use std::collections::HashMap;

use tidemill_model::template::{has_variables, outline};
use tidemill_model::{At, Deletes, Error, NewColumns, Result, Stream, SyncMode, Transform};
use wildmatch::WildMatch;

use crate::transform::not_by_row;
use crate::{BOOKKEEPING, Dialect, Errand, Job, Reference, Table, Watch, references};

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

/// A transform.
#[derive(Clone)]
pub(crate) struct Derivation {
    /// Its place among the job's.
    pub number: usize,
    pub query: String,
    /// Each table that it names, with the id of that stream.
    pub inputs: Vec<(Reference, String)>,
}

/// A stream; or a transform, with the fields of the first stream that it reads.
#[derive(Clone, Default)]
pub(crate) struct Selected {
    pub table: Table,
    pub stream: Stream,
    pub target: Table,
    /// Its path holds a variable.
    pub varies: bool,
    /// Why it cannot be synced, if that is known already.
    pub refusal: Option<Error>,
    /// Its entry's `name` as it was written.
    pub entry: String,
    /// How many streams come from that entry, with this one.
    pub siblings: usize,
    pub derivation: Option<Derivation>,
    /// The same for transforms and streams that commit as one.
    pub unit: Option<usize>,
}

impl Selected {
    pub(crate) fn id(&self) -> String {
        format!("{:?} {}", self.table, self.target)
    }

    /// What reports call it.
    pub(crate) fn name(&self) -> String {
        if self.derivation.is_some() { self.entry.clone() } else { self.table.to_string() }
    }

    /// What people call it, whatever the values of variables.
    pub(crate) fn label(&self) -> String {
        if has_variables(&self.entry) { self.entry.clone() } else { self.name() }
    }

    pub(crate) fn is_meant(&self, errand: &Errand) -> bool {
        errand.streams().is_empty() || errand.streams().iter().any(|name| self.is_named(name))
    }

    pub(crate) fn is_named(&self, name: &str) -> bool {
        [&self.table.to_string(), &self.table.name, &self.entry]
            .into_iter()
            .chain(&self.table.path)
            .any(|it| it == name)
    }
}

pub(crate) fn select(job: &Job, watch: &Watch) -> Result<Vec<Selected>> {
    let mut selected: Vec<Selected> = Vec::new();
    let mut from_globs: HashMap<String, usize> = HashMap::new();
    let entries: Vec<_> = if job.streams.is_empty() { vec![None] } else { job.streams.iter().map(Some).collect() };
    for written in entries {
        let varies = job.source.varies() || written.is_some_and(|it| has_variables(&it.name));
        let name = written.map_or("*", |it| &it.name);
        let stream = match written.map(|written| filled(job, written)).transpose() {
            Ok(stream) => stream.unwrap_or_default(),
            Err(error) => {
                let (table, refusal) = (Table::new(None, name), Some(error));
                selected.push(Selected {
                    target: table.clone(),
                    table,
                    stream: Stream::default(),
                    varies,
                    refusal,
                    entry: name.into(),
                    ..Selected::default()
                });
                continue;
            }
        };
        let entry = written.map(|_| &stream);
        let mut tables = match stream.query {
            Some(_) => vec![Table::new(None, &stream.name)],
            None => job.source.find(entry, watch)?,
        };
        tables.retain(|table| {
            let names = [Some(table.to_string()), Some(table.name.clone()), table.path.clone()];
            !names.iter().flatten().any(|name| stream.excludes(name))
        });
        let refusal = tables.is_empty().then(|| nothing_found(job, entry));
        if tables.is_empty() {
            tables.push(Table::new(None, entry.map_or("*", |entry| &entry.name)));
        }
        for table in tables {
            let identity = format!("{table} {:?}", table.path);
            let mut chosen = Selected {
                target: target(job, &table, &stream)?,
                varies,
                table,
                stream: stream.clone(),
                refusal: refusal.clone(),
                entry: name.into(),
                ..Selected::default()
            };
            job.source.adapt(&chosen.table, &mut chosen.stream);
            let at = from_globs.remove(&identity).unwrap_or(selected.len());
            from_globs.extend(is_glob(&stream.name).then_some((identity, at)));
            match selected.get_mut(at) {
                Some(overridden) => *overridden = chosen,
                None => selected.push(chosen),
            }
        }
    }
    let mut counts: HashMap<String, usize> = HashMap::new();
    selected.iter().for_each(|chosen| *counts.entry(chosen.entry.clone()).or_default() += 1);
    selected.iter_mut().for_each(|chosen| chosen.siblings = counts[&chosen.entry]);
    (0..job.transforms.len()).try_for_each(|number| derive(job, number, &mut selected))?;
    refuse_collisions(job, &mut selected);
    let wanted = job.errand.streams();
    if let Some(unknown) = wanted.iter().find(|name| !selected.iter().any(|chosen| chosen.is_named(name))) {
        let known = crate::joined(selected.iter().take(20), ", ", Selected::label);
        return Err(Error::not_found(format!("it has no stream {unknown}")).remedy(format!("it has {known}")));
    }
    // Those that follow the log move together.
    let follows = |chosen: &Selected| chosen.stream.sync == SyncMode::Cdc;
    let moves_log = selected.iter().any(|chosen| follows(chosen) && chosen.is_meant(&job.errand));
    let units: Vec<_> = selected.iter().filter(|it| it.is_meant(&job.errand)).filter_map(|it| it.unit).collect();
    selected.retain(|chosen| {
        chosen.is_meant(&job.errand)
            || chosen.unit.is_some_and(|unit| units.contains(&unit))
            || moves_log && follows(chosen)
    });
    if let Some(share) = &job.share {
        let own: std::collections::HashSet<_> = share.ids.iter().collect();
        selected.retain(|chosen| own.contains(&chosen.id()));
        if selected.len() < own.len() {
            return Err(Error::precondition("a stream has left the source since the run began").remedy("sync again"));
        }
    }
    Ok(selected)
}

/// Adds a transform, and joins it and the streams that it reads into one unit.
fn derive(job: &Job, number: usize, selected: &mut Vec<Selected>) -> Result<()> {
    let (Transform { name, query }, streams) =
        (&job.transforms[number], || selected.iter().enumerate().filter(|it| it.1.derivation.is_none()));
    let query = Dialect::default().fill(query, &job.bindings)?;
    let find = |reference: Reference| {
        let written = reference.join(".");
        let names: [fn(&Selected) -> String; 4] = [
            |it| it.table.to_string(),
            |it| it.table.name.clone(),
            |it| it.target.to_string(),
            |it| it.target.name.clone(),
        ];
        let named =
            |name: &fn(&Selected) -> String| streams().filter(|(_, it)| name(it) == written).collect::<Vec<_>>();
        let found = names.iter().map(named).find(|found| !found.is_empty()).unwrap_or_default();
        let known = || format!("its streams are {}", crate::joined(streams().take(20), ", ", |(_, it)| it.name()));
        match found[..] {
            [(at, _)] => Ok((reference, at)),
            [] => Err(Error::invalid(format!("the pipeline has no stream {written}")).remedy(known())),
            _ => Err(Error::invalid(format!("several streams are named {written}")).remedy(known())),
        }
    };
    let inputs = references(job.transformer.as_deref(), &query)
        .and_then(|all| all.into_iter().map(find).collect::<Result<Vec<_>>>());
    let inputs = inputs.and_then(|inputs| match &inputs[..] {
        [] => Err(Error::invalid("it reads no stream").remedy("name one after FROM")),
        [_, _, ..] if inputs.iter().any(|(_, at)| selected[*at].stream.sync != SyncMode::FullRefresh) => {
            Err(not_by_row())
        }
        _ => Ok(inputs),
    });
    let (refusal, inputs) = (inputs.as_ref().err().cloned(), inputs.unwrap_or_default());
    let (first, unit) =
        (inputs.first().map_or_default(|(_, at)| selected[*at].clone()), refusal.is_none().then_some(number));
    let joined: Vec<_> = inputs.iter().filter_map(|(_, at)| selected[*at].unit).collect();
    for (at, chosen) in selected.iter_mut().enumerate() {
        if inputs.iter().any(|input| input.1 == at) || chosen.unit.is_some_and(|unit| joined.contains(&unit)) {
            chosen.unit = unit;
        }
    }
    let inputs = inputs.into_iter().map(|(reference, at)| (reference, selected[at].id())).collect();
    let target = target(job, &Table::default(), &Stream { table: Some(name.clone()), ..Stream::default() })?;
    let (derivation, refusal) = (Some(Derivation { number, query, inputs }), refusal.or(first.refusal));
    let stream = Stream { deletes: Deletes::Hard, new_columns: NewColumns::Add, write: None, ..first.stream };
    selected.push(Selected { stream, target, refusal, entry: name.clone(), siblings: 0, derivation, unit, ..first });
    Ok(())
}

/// With its variables put in. Only its `table` is left for later, since a dot in a value names no schema.
fn filled(job: &Job, written: &Stream) -> Result<Stream> {
    let (bindings, is_files) = (&job.bindings, job.source.is_files());
    let sql = |field, sql: &Option<String>| {
        sql.as_ref().map(|sql| job.source.dialect().fill(sql, bindings).at(field)).transpose()
    };
    let name = if is_files { bindings.in_path(&written.name) } else { bindings.in_name(&written.name) };
    let lasting_name = (is_files && has_variables(&written.name)).then(|| lasting_name(&written.name));
    written.table.iter().try_for_each(|table| bindings.in_name(table).map(drop))?;
    Ok(Stream {
        name: name?,
        query: sql("query", &written.query)?,
        filter: sql("where", &written.filter)?,
        slice: written.slice.as_ref().map(|slice| bindings.in_text(slice)).transpose()?,
        table: written.table.clone().or(lasting_name),
        ..written.clone()
    })
}

/// Names files after the last part of their path that is the same for all values: `events/${day}/*.csv` is `events`.
pub fn lasting_name(template: &str) -> String {
    let outline = outline(template, "\0");
    let lasting = |part: &str| {
        let words = part.split('.').next()?.split('\0').map(|word| word.trim_matches(['_', '-', ' ']));
        let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        (!name.is_empty() && !is_glob(part) && !part.contains('=')).then_some(name)
    };
    outline.rsplit('/').find_map(lasting).unwrap_or("files".into())
}

fn nothing_found(job: &Job, entry: Option<&Stream>) -> Error {
    let (source, what) = (
        job.source.identity(),
        if job.source.is_files() {
            "file"
        } else if job.source.is_api() {
            "stream"
        } else {
            "table"
        },
    );
    let remedy = "check the name and its letter case, and that this user may read it";
    match entry {
        Some(entry) if is_glob(&entry.name) => {
            Error::not_found(format!("no {what} in {source} matches it")).remedy(remedy)
        }
        Some(_) => Error::not_found(format!("{source} has no such {what}")).remedy(remedy),
        None => Error::not_found(format!("there is no {what} to read in {source}")).remedy("check the source's url"),
    }
}

fn target(job: &Job, table: &Table, stream: &Stream) -> Result<Table> {
    let (schema, name) = match stream.table.as_deref() {
        Some(given) => match given.split_once('.') {
            Some((schema, name)) => (Some(job.bindings.in_name(schema)?), job.bindings.in_name(name)?),
            None => (None, job.bindings.in_name(given)?),
        },
        None => (None, table.name.clone()),
    };
    let schema = schema.as_deref().or(job.namespace.as_deref()).or(table.schema.as_deref());
    Ok(Table::new(schema.filter(|_| job.destination.traits().has_schemas), &name))
}

fn refuse_collisions(job: &Job, selected: &mut [Selected]) {
    let mut places: HashMap<String, usize> = HashMap::new();
    for at in 0..selected.len() {
        let Selected { target, refusal: None, .. } = &selected[at] else { continue };
        if target.name.is_empty() {
            selected[at].refusal = Some(Error::invalid("its `table` is empty").remedy("check its variables"));
        } else if target.name.starts_with(BOOKKEEPING) {
            let error = Error::invalid(format!("names that start with {BOOKKEEPING} are kept for bookkeeping"));
            selected[at].refusal = Some(error.remedy("give the stream another `table`"));
        } else if let Some(first) = places.insert(job.destination.place(target), at) {
            let name =
                |it: &Selected| it.table.path.clone().filter(|_| it.derivation.is_none()).unwrap_or_else(|| it.name());
            let error = Error::invalid(format!(
                "{} and {} would be written to the same place",
                name(&selected[first]),
                name(&selected[at])
            ))
            .remedy("give one of them another `table`; a file takes one stream, and a folder takes many");
            (selected[first].refusal, selected[at].refusal) = (Some(error.clone()), Some(error));
        }
    }
}
