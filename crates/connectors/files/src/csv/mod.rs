//! CSV. Kinds are guessed from a sample, and each value is checked against its kind as it is read.

mod guess;
mod sheet;
mod tokens;
mod write;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use guess::Guess;
use sheet::Sheet;
use tidemill_model::{Error, Result};
use tidemill_sync::Watch;
use tidemill_sync::data::{Batch, BatchBuilder, Column, Kind, Value};

use crate::At;
use crate::format::{Batches, Codec, Take, places};

const SAMPLE_ROWS: usize = 2000;

pub(crate) struct Csv;

fn head(path: &Path, bytes: u64) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    std::fs::File::open(path)?.take(bytes).read_to_end(&mut head)?;
    Ok(head)
}

/// Shows `see` each value of up to `rows` rows, with its place in the file.
fn scan(sheet: &mut Sheet, rows: usize, watch: &Watch, mut see: impl FnMut(usize, &[u8])) -> Result<()> {
    for row in 0..rows {
        if row % 4096 == 0 {
            watch.beat()?;
        }
        if !sheet.advance()? {
            break;
        }
        for (at, field) in sheet.records.fields().enumerate() {
            sheet.value(&field, false).into_iter().for_each(|text| see(at, text));
        }
    }
    Ok(())
}

fn read(path: &Path, columns: &[Column], take: Take) -> Result<()> {
    let (mut sheet, mut batch) = (Sheet::open(path)?, BatchBuilder::new(columns));
    let places = places(sheet.names.iter(), columns)?;
    let missing: Vec<_> = (0..columns.len()).filter(|at| !places.contains(at)).collect();
    let emit = &mut |batch| if let Batch::Arrow(batch) = batch { take(batch) } else { Ok(()) };
    let mut offset = sheet.records.offset;
    while sheet.advance()? {
        for (field, at) in sheet.records.fields().zip(&places) {
            let value = sheet.value(&field, columns[*at].kind == Kind::Text).map(Value::Text);
            batch.columns[*at]
                .push_option(value)
                .map_err(|error| error.at(format_args!("line {}", sheet.records.line)))?;
        }
        missing.iter().for_each(|at| batch.columns[*at].push_null());
        batch.end_row((sheet.records.offset - std::mem::replace(&mut offset, sheet.records.offset)) as usize, emit)?;
    }
    batch.flush(emit)
}

impl Codec for Csv {
    fn columns(&self, paths: &[PathBuf]) -> Result<Vec<Column>> {
        let (mut names, mut guesses) = (Vec::new(), HashMap::<String, Guess>::new());
        let mut last_header = Vec::new();
        for path in paths {
            // Most files of a set start like the one before, which spares the look at their dialect.
            if last_header.ends_with(b"\n") && head(path, last_header.len() as u64).at(path)? == last_header {
                continue;
            }
            let mut sheet = Sheet::open(path).at(path)?;
            last_header = head(path, sheet.records.offset).at(path)?;
            names.extend(sheet.names.iter().filter(|name| !guesses.contains_key(*name)).cloned());
            let mut own: Vec<_> = sheet.names.iter().map(|name| guesses.remove(name).unwrap_or_default()).collect();
            // A bad row is for the read to report, if this file is read at all.
            _ = scan(&mut sheet, SAMPLE_ROWS, &Watch::default(), |at, text| own[at].see(text));
            guesses.extend(sheet.names.into_iter().zip(own));
        }
        if names.is_empty() {
            let error = Error::invalid("the file is empty, and has not even a header").remedy("check what wrote it");
            return Err(error).at(paths.first().map_or(Path::new(""), PathBuf::as_path));
        }
        Ok(names.iter().map(|name| Column { guessed: true, ..Column::new(name, guesses[name].kind()) }).collect())
    }

    fn survey(&self, paths: &[PathBuf], columns: &[Column], watch: &Watch) -> Result<Vec<Kind>> {
        let mut found: Vec<_> = columns.iter().map(|_| (true, Guess::default())).collect();
        for path in paths {
            let mut sheet = Sheet::open(path).at(path)?;
            let places = places(sheet.names.iter(), columns).at(path)?;
            scan(&mut sheet, usize::MAX, watch, |at, text| {
                let (fits, guess) = &mut found[places[at]];
                *fits = *fits && Value::Text(text).fits(&columns[places[at]].kind);
                guess.see(text);
            })
            .at(path)?;
        }
        Ok(found
            .iter()
            .zip(columns)
            .map(|((fits, guess), column)| if *fits { column.kind.clone() } else { guess.kind() })
            .collect())
    }

    fn read(&self, path: &Path, columns: &[Column], take: Take) -> Result<()> {
        read(path, columns, take).at(path)
    }

    fn rows(&self, path: &Path) -> Option<u64> {
        let head = head(path, 64 << 10).ok()?;
        let lines = memchr::memchr_iter(b'\n', &head).count() as u64;
        (path.metadata().ok()?.len().saturating_mul(lines)).checked_div(head.len() as u64)
    }

    fn store_as(&self, column: &Column) -> Column {
        // As text, an array keeps its dimensions.
        column.with_kind(if matches!(column.kind, Kind::List(_)) { Kind::Text } else { column.kind.clone() })
    }

    fn can_rewrite(&self, path: &Path) -> Result<bool> {
        Ok(Sheet::open(path)?.is_plain)
    }

    fn has_types(&self) -> bool {
        false
    }

    fn write(&self, out: &mut (dyn Write + Send), columns: &[Column], batches: &Batches) -> Result<()> {
        write::write(out, columns, batches)
    }
}
