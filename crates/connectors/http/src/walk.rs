//! Goes through all pages of a stream, and for a child, through those of each record of its parent.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::Value;
use serde_json::value::RawValue;
use tidemill_model::{ApiStream, At, Code, Error, JsonPath, Result};
use tidemill_sync::{Watch, in_url};

use crate::client::{Answer, Client};
use crate::cursor::{Cursor, Place};
use crate::paging::{Page, Pager};
use crate::text_of;

const IF_CHILDLESS: &str = "if such a parent has no children, say `mayLackRecords: true`";

/// The fields of a parent's record that its child needs.
pub(crate) type Parent = BTreeMap<String, Box<RawValue>>;
pub(crate) type Take<'a> = &'a (dyn Fn(&[&RawValue], &Parent) -> Result<()> + Sync);

/// The cursors that are asked for.
#[derive(Clone)]
pub(crate) struct Span {
    pub from: Option<Place>,
    pub to: Option<Timestamp>,
    pub is_last: bool,
}

impl Span {
    /// The first window from there, or all that follows.
    pub(crate) fn from(stream: &ApiStream, from: Option<Place>, now: Timestamp) -> Result<Self> {
        let to = match (stream.cursor.as_ref().and_then(|it| it.window), &from) {
            (None, _) => None,
            (Some(window), Some(Place::Time(from))) => Some(window.after(*from)),
            (Some(_), _) => {
                return Err(
                    Error::invalid("a `window` needs a cursor that is a time").remedy("give the cursor's `format`")
                );
            }
        };
        Ok(Self { from, to, is_last: to.is_none_or(|to| to > now) })
    }

    pub(crate) fn next(&self, stream: &ApiStream, now: Timestamp) -> Result<Option<Self>> {
        (!self.is_last).then(|| Self::from(stream, self.to.map(Place::Time), now)).transpose()
    }
}

pub(crate) struct Walk<'a> {
    pub client: &'a Client,
    /// How many children are asked for side by side.
    pub threads: usize,
    pub now: Timestamp,
    pub watch: &'a Watch,
}

impl Walk<'_> {
    /// All of them, since a child's records change without their parent.
    pub(crate) fn parents(&self, child: &ApiStream) -> Result<Vec<Parent>> {
        let Some(stream) = self.client.api.parent_of(child) else { return Ok(vec![Parent::new()]) };
        let (found, older) = (Mutex::new(BTreeMap::new()), self.parents(stream)?);
        let take = |records: &[&RawValue], older: &Parent| {
            for record in records {
                let field = |name: &str| {
                    let value =
                        JsonPath::field(record, name).map(ToOwned::to_owned).or_else(|| older.get(name).cloned());
                    let absent = || {
                        Error::invalid(format!("a record of its parent {} has no field {name:?}", stream.name))
                            .remedy("check its `path`")
                    };
                    Ok((name.to_owned(), value.ok_or_else(absent)?))
                };
                let own = child
                    .placeholders()
                    .chain(child.from_parent.values().map(String::as_str))
                    .map(field)
                    .collect::<Result<Parent>>()?;
                found.lock().insert(serde_json::to_string(&own)?, older.clone().into_iter().chain(own).collect());
            }
            Ok(())
        };
        let mut span = Some(Span::from(
            stream,
            stream.cursor.as_ref().map(|it| Cursor(it).start()).transpose()?.flatten(),
            self.now,
        )?);
        while let Some(current) = span {
            self.each(stream, &older, &current, &take)?;
            span = current.next(stream, self.now)?;
        }
        Ok(found.into_inner().into_values().collect())
    }

    pub(crate) fn each(&self, stream: &ApiStream, parents: &[Parent], span: &Span, take: Take) -> Result<()> {
        let (left, failure) = (Mutex::new(parents.iter()), Mutex::new(None));
        let watch = &self.watch.child();
        let work = || {
            while let Some(parent) = { left.lock().next() } {
                if let Err(error) = (Walk { watch, ..*self }).pages(stream, parent, span, take) {
                    failure.lock().get_or_insert(error);
                    return watch.stop();
                }
            }
        };
        std::thread::scope(|scope| {
            (1..self.threads.min(parents.len())).for_each(|_| _ = scope.spawn(work));
            work();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn pages(&self, stream: &ApiStream, parent: &Parent, span: &Span, take: Take) -> Result<()> {
        let is_child = stream.placeholders().next().is_some();
        let is_unnamed = stream.placeholders().any(|name| parent.get(name).is_some_and(|it| it.get() == "null"));
        if is_unnamed && stream.may_lack_records {
            return Ok(());
        }
        let mut pager = Pager::new(stream.pagination.as_ref());
        let mut next = Some(pager.counted());
        while let Some(page) = next {
            let (url, body) = self.request(stream, parent, span, page)?;
            let place = self.client.masked(url.path());
            let mut turn = || {
                let answer = self.client.get(stream, url.clone(), body.as_deref(), self.watch)?;
                let root = self.json(&answer)?;
                let records = if answer.status == 204 { Vec::new() } else { self.records(stream, root)? };
                take(&records, parent).and_then(|()| pager.next(self.client, &answer, (root, &records)))
            };
            next = match turn().at(place) {
                Err(error) if error.code == Code::NotFound && is_child && pager.is_at_first() => {
                    match stream.may_lack_records {
                        true => None,
                        false => return Err(error.remedy(format!("check its `path`; {IF_CHILDLESS}"))),
                    }
                }
                turned => turned?,
            };
        }
        Ok(())
    }

    fn request(&self, stream: &ApiStream, parent: &Parent, span: &Span, page: Page) -> Result<(Url, Option<String>)> {
        let mut path = stream.path.clone();
        for name in stream.placeholders() {
            let value =
                parent.get(name).and_then(|it| text_of(it)).filter(|it| !["", ".", ".."].contains(&it.as_str()));
            let value = value.ok_or_else(|| {
                Error::invalid(format!("the field {name:?} of a record of its parent names nothing"))
                    .remedy(IF_CHILDLESS)
            })?;
            path = path.replace(&format!("{{{name}}}"), &in_url(&value));
        }
        let whole = format!("{}/{}", self.client.api.base_url.trim_end_matches('/'), path.trim_start_matches('/'));
        let (mut url, mut body, mut own) =
            (self.client.follow(&self.client.base, &whole, "its path")?, stream.body.clone(), Vec::new());
        if let Some(cursor) = &stream.cursor {
            let ends =
                [(Some(&cursor.param), span.from.clone()), (cursor.end_param.as_ref(), span.to.map(Place::Time))];
            for (name, place) in ends.into_iter().filter_map(|(name, place)| name.zip(place)) {
                own.push((name.clone(), Cursor(cursor).written(&place)?));
            }
        }
        let link = match page {
            Page::With(parameter) => {
                own.extend(parameter);
                None
            }
            Page::At(link) => Some(link),
        };
        if stream.params_in_body {
            let body = body.get_or_insert(Value::Object(Default::default()));
            own.drain(..).for_each(|(name, value)| body[name] = value);
        }
        for (name, value) in stream.params.clone().into_iter().chain(own).collect::<BTreeMap<_, _>>() {
            for item in
                value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice).iter().filter(|it| !it.is_null())
            {
                url.query_pairs_mut().append_pair(&name, &item.as_str().map_or_else(|| item.to_string(), Into::into));
            }
        }
        Ok((link.unwrap_or(url), body.map(|body| body.to_string())))
    }

    fn json<'b>(&self, answer: &'b Answer) -> Result<&'b RawValue> {
        let text = answer.body.trim_prefix("\u{feff}".as_bytes());
        serde_json::from_slice(if answer.status == 204 { b"null" } else { text }).map_err(|error| {
            let (kind, start) = (answer.header("content-type").unwrap_or("of no type"), String::from_utf8_lossy(text));
            Error::invalid(format!(
                "the answer isn't JSON ({error}); it is {}",
                self.client.masked(&format!("{kind}: {start}"))
            ))
            .remedy("check `baseUrl`, `auth` and the stream's `path`")
        })
    }

    fn records<'b>(&self, stream: &ApiStream, root: &'b RawValue) -> Result<Vec<&'b RawValue>> {
        let misplaced = |what: &str| {
            let path = stream.records.as_ref().map_or("$".into(), ToString::to_string);
            Error::invalid(format!("the answer has {what} at {path}: {}", self.client.masked(root.get())))
        };
        let found = stream.records.as_ref().map_or(Some(vec![root]), |path| path.select(root));
        let found = found.filter(|all| all.is_empty() || all.iter().any(|it| it.get() != "null"));
        let tells_of =
            |field| JsonPath::field(root, field).is_some_and(|it| !["null", "false", "[]", "\"\""].contains(&it.get()));
        if stream.records.is_none() && ["error", "errors"].into_iter().any(tells_of) {
            return Err(misplaced("an error").remedy("if that is a record, say `records: $`"));
        }
        let found = found.or(stream.may_lack_records.then(Vec::new));
        let found = found.ok_or_else(|| {
            misplaced("nothing").remedy("check `records`; if an empty page looks so, say `mayLackRecords: true`")
        })?;
        let items = |it: &'b RawValue| {
            it.get().starts_with('[').then(|| JsonPath::items(it)).flatten().unwrap_or_else(|| vec![it])
        };
        let records: Vec<_> = found.into_iter().flat_map(items).filter(|it| it.get() != "null").collect();
        let are_objects = records.iter().all(|it| it.get().starts_with('{'));
        are_objects
            .then_some(records)
            .ok_or_else(|| misplaced("something other than objects").remedy("check `records`"))
    }
}
