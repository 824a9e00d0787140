//! Each object is a row, and each of its fields a cell. Numbers and nested values keep their text.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tidemill_model::{Error, Result};

use crate::text::{Cell, Form, Sink};

const LINE_BYTES: u64 = 512 << 20;

#[derive(serde::Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

type Fields<'a> = Vec<(Name<'a>, &'a RawValue)>;

struct Object(usize);

impl<'de> Visitor<'de> for Object {
    type Value = Fields<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(self.0);
        while let Some(field) = map.next_entry()? {
            fields.push(field);
        }
        Ok(fields)
    }
}

fn cell(raw: &str) -> serde_json::Result<Option<(Cow<'_, str>, Form)>> {
    Ok(Some(match raw.as_bytes()[0] {
        b'n' => return Ok(None),
        b't' | b'f' => (raw.into(), Form::Boolean),
        b'{' | b'[' => (raw.into(), Form::Nested),
        b'"' if raw.contains('\\') => (serde_json::from_str::<String>(raw)?.into(), Form::String),
        b'"' => (raw[1..raw.len() - 1].into(), Form::String),
        // Elsewhere 1E5 may be a code, so it is only read as a number with a sign in its exponent.
        _ if raw.bytes().any(|byte| byte | 32 == b'e') && !raw[1..].contains(['.', '+', '-']) => {
            (raw.replace(['e', 'E'], "e+").into(), Form::Number)
        }
        _ => (raw.into(), Form::Number),
    }))
}

struct Rows<'a, S> {
    sink: &'a mut S,
    /// The last row's names with their places, since the next one mostly has the same.
    usual: Vec<(String, usize)>,
    /// For each place, the last row that had it.
    filled: Vec<u64>,
}

impl<'a, S: Sink> Rows<'a, S> {
    fn new(sink: &'a mut S) -> Self {
        Self { sink, usual: Vec::new(), filled: Vec::new() }
    }

    fn bad(&mut self, line: u64, text: &[u8], why: impl std::fmt::Display) -> Result<bool> {
        let why = why.to_string().replace(" at line 1 column ", " at character ");
        self.sink
            .bad(line, text.trim_ascii(), Error::invalid(why).remedy("each row must be one JSON object"))
            .map(|()| true)
    }

    /// Returns whether more are wanted.
    fn take(&mut self, line: u64, text: &[u8]) -> Result<bool> {
        let Ok(json) = str::from_utf8(text) else { return self.bad(line, text, "it isn't UTF-8") };
        let mut parser = serde_json::Deserializer::from_str(json);
        let fields =
            match parser.deserialize_map(Object(self.usual.len())).and_then(|fields| parser.end().map(|()| fields)) {
                Ok(fields) => fields,
                Err(error) => return self.bad(line, text, error),
            };
        let mut cells = Vec::with_capacity(fields.len());
        for (at, (Name(name), raw)) in fields.iter().enumerate() {
            if self.usual.get(at).is_none_or(|(usual, _)| usual != name) {
                self.usual.truncate(at);
                self.usual.push((name.to_string(), self.sink.column(name)?));
            }
            let place = self.usual[at].1;
            self.filled.resize(self.filled.len().max(place + 1), 0);
            if std::mem::replace(&mut self.filled[place], line) == line {
                return self.bad(line, text, format_args!("it has the field {name:?} twice"));
            }
            match cell(raw.get()) {
                Ok(cell) => cells.extend(cell.map(|(text, form)| (place, text, form))),
                Err(error) => return self.bad(line, text, format_args!("field {name:?}: {error}")),
            }
        }
        self.sink
            .row(line, cells.iter().map(|(place, text, form)| (*place, Cell { text: text.as_bytes(), form: *form })))
    }
}

pub(super) fn lines(mut text: impl BufRead, sink: &mut impl Sink) -> Result<()> {
    let (mut rows, mut line) = (Rows::new(sink), Vec::new());
    for number in 1.. {
        line.clear();
        match text.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
            LINE_BYTES => {
                return Err(Error::invalid(format!("line {number} is longer than 512 MiB"))
                    .remedy("for one array, say `format: json`"));
            }
            1.. if line.trim_ascii().is_empty() || rows.take(number, &line)? => {}
            _ => break,
        }
    }
    Ok(())
}

/// Hands on an array's items one by one, until `take` says no more.
struct Items<F>(F);

impl<'de, F: FnMut(&RawValue) -> bool> Visitor<'de> for Items<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.0(&item).ok_or_else(|| de::Error::custom("stopped"))?;
        }
        Ok(())
    }
}

pub(super) fn values(mut text: std::io::BufReader<impl Read>, sink: &mut impl Sink) -> Result<()> {
    let (mut rows, mut number, mut outcome) = (Rows::new(sink), 0, Ok(true));
    let mut take = |item: &RawValue| {
        number += 1;
        outcome = rows.take(number, item.get().as_bytes());
        outcome == Ok(true)
    };
    let is_array = text.fill_buf()?.trim_ascii_start().starts_with(b"[");
    let mut parser = serde_json::Deserializer::from_reader(text);
    let parsed = match is_array {
        true => parser.deserialize_seq(Items(take)).and_then(|()| parser.end()),
        false => parser
            .into_iter::<Box<RawValue>>()
            .map(|item| item.map(|it| take(&it)))
            .find(|it| !matches!(it, Ok(true)))
            .transpose()
            .map(drop),
    };
    match (outcome?, parsed) {
        (true, Err(error)) if error.is_io() => Err(std::io::Error::from(error).into()),
        (true, Err(error)) => Err(Error::invalid(format!("it isn't JSON: {error}")).remedy("correct it there")),
        _ => Ok(()),
    }
}
