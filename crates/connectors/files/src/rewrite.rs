//! A file can't be changed in place, so adding to one means writing its old rows again beside the new.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow_select::filter::filter_record_batch;
use arrow_select::interleave::interleave;
use tidemill_model::{At, FileOptions, Format, Result, WriteMode};
use tidemill_sync::data::{Cells, Column, arrow_error, recast, schema};
use tidemill_sync::{GONE_COLUMN, Load, hash_row};

use crate::format::{Encoder, Manner, Take, decoder};
use crate::volume::Blob;

pub(crate) struct Rewrite<'a> {
    pub format: Format,
    pub load: &'a Load<'a>,
    pub replaced: (&'a str, &'a [String]),
    pub old_files: &'a [Blob<'a>],
    /// The columns of the new file.
    pub columns: &'a [Column],
}

impl Rewrite<'_> {
    /// Gives `take` the rows of `new`, and the old ones that stay.
    pub(crate) fn feed(&self, new: &dyn Fn(Take) -> Result<()>, take: Take) -> Result<()> {
        match self.load.mode {
            WriteMode::Merge => {
                let (mut keys, kept) = (HashSet::new(), self.kept_values()?);
                new(&mut |batch| {
                    let (gone, batch) = (batch.column_by_name(GONE_COLUMN).cloned(), self.widened(&batch)?);
                    let hashes = self.key_hashes(&batch);
                    keys.extend(hashes.iter().copied());
                    let batch = kept.fill(batch, &hashes)?;
                    let Some(gone) = gone else { return take(batch) };
                    take(
                        filter_record_batch(&batch, &BooleanArray::new(!gone.as_boolean().values(), None))
                            .map_err(arrow_error)?,
                    )
                })?;
                self.old_rows(take, |batch| self.key_hashes(batch).iter().map(|it| !keys.contains(it)).collect())
            }
            _ => {
                let replaces = self.load.mode == WriteMode::Replace;
                let as_stored =
                    |name: &String| if self.is_json() { serde_json::json!(name).to_string() } else { name.clone() };
                let files: HashSet<_> = self.replaced.1.iter().filter(|_| replaces).map(as_stored).collect();
                self.old_rows(take, |batch| {
                    let origins = batch.column_by_name(self.replaced.0).map(Cells::new);
                    let stays = |row| {
                        origins.as_ref().and_then(|it| it.get(row)).is_none_or(|it| !files.contains(&it.to_string()))
                    };
                    (0..batch.num_rows()).map(stays).collect()
                })?;
                new(&mut |batch| take(self.widened(&batch)?))
            }
        }
    }

    fn is_json(&self) -> bool {
        matches!(self.format, Format::Json | Format::Jsonl)
    }

    fn key_hashes(&self, batch: &RecordBatch) -> Vec<u128> {
        // A key that was a number in JSON is the same key once its column has become text.
        let bare = |array: &ArrayRef| match array.as_string_opt::<i32>().filter(|_| self.is_json()) {
            Some(texts) => Arc::new(texts.iter().map(|it| it.map(|it| it.trim_matches('"'))).collect::<StringArray>()),
            None => array.clone(),
        };
        let key: Vec<_> = self.load.key.iter().filter_map(|name| batch.column_by_name(name)).map(bare).collect();
        let (cells, mut text): (Vec<_>, _) = (key.iter().map(Cells::new).collect(), Vec::new());
        (0..batch.num_rows()).map(|row| hash_row(&cells, row, &mut text)).collect()
    }

    fn each_old_batch(&self, take: Take) -> Result<()> {
        let (decoder, manner) = (decoder(self.format), manner(self.format));
        self.old_files.iter().try_for_each(|file| decoder.read(*file, self.columns, &manner, None, take).at(file))
    }

    fn old_rows(&self, take: Take, stays: impl Fn(&RecordBatch) -> Vec<bool>) -> Result<()> {
        self.each_old_batch(&mut |batch| {
            take(filter_record_batch(&batch, &BooleanArray::from(stays(&batch))).map_err(arrow_error)?)
        })
    }

    fn kept_values(&self) -> Result<Kept> {
        let is_absent = |at: &usize| self.load.columns.iter().all(|it| it.name != self.columns[*at].name);
        let nulls = |at: usize| (at, vec![new_null_array(&self.columns[at].kind.arrow(), 1)]);
        let mut kept =
            Kept { columns: (0..self.columns.len()).filter(is_absent).map(nulls).collect(), places: HashMap::new() };
        if !kept.columns.is_empty() {
            self.each_old_batch(&mut |batch| {
                let number = kept.columns[0].1.len();
                kept.places.extend(self.key_hashes(&batch).into_iter().zip((0..).map(|row| (number, row))));
                kept.columns.iter_mut().for_each(|(at, arrays)| arrays.push(batch.column(*at).clone()));
                Ok(())
            })?;
        }
        Ok(kept)
    }

    /// A batch of the load, with the file's columns.
    fn widened(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let array = |column: &Column| match self.load.columns.iter().position(|it| it.name == column.name) {
            Some(at) if self.is_json() => {
                let (cells, kind) = (Cells::new(batch.column(at)), &self.load.columns[at].kind);
                let json = |value| {
                    let mut text = Vec::new();
                    crate::json::write_value(value, kind, &mut text);
                    String::from_utf8_lossy_owned(text)
                };
                Ok(Arc::new((0..batch.num_rows()).map(|row| cells.get(row).map(json)).collect::<StringArray>()) as _)
            }
            Some(at) => recast(batch.column(at), &self.load.columns[at].kind, column),
            None => Ok(new_null_array(&column.kind.arrow(), batch.num_rows())),
        };
        RecordBatch::try_new(schema(self.columns), self.columns.iter().map(array).collect::<Result<_>>()?)
            .map_err(arrow_error)
    }
}

/// What old rows hold in the columns that a merge does not write.
struct Kept {
    /// Each with its place, and its arrays. The first holds one NULL.
    columns: Vec<(usize, Vec<ArrayRef>)>,
    /// Each key's array and row.
    places: HashMap<u128, (usize, usize)>,
}

impl Kept {
    fn fill(&self, batch: RecordBatch, keys: &[u128]) -> Result<RecordBatch> {
        let (schema, mut filled, _) = batch.into_parts();
        for (at, arrays) in &self.columns {
            let places: Vec<_> = keys.iter().map(|key| self.places.get(key).copied().unwrap_or_default()).collect();
            filled[*at] =
                interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places).map_err(arrow_error)?;
        }
        RecordBatch::try_new(schema, filled).map_err(arrow_error)
    }
}

/// How a file that tidemill writes is read again. Nothing is left to detection.
pub(crate) fn manner(format: Format) -> Manner {
    let delimiter = Some(if format == Format::Tsv { '\t' } else { ',' });
    let options = FileOptions { delimiter, encoding: Some("utf-8".into()), header: Some(1), ..FileOptions::default() };
    Manner { options, ..Manner::default() }
}

/// The columns of a file that keeps old rows. Where it has no types, those rows are carried over as their text.
pub(crate) fn columns(encoder: &dyn Encoder, load: &Load) -> Vec<Column> {
    let carried = |column: Column| {
        encoder.carrier().map_or(column.clone(), |kind| Column { guessed: true, ..column.with_kind(kind) })
    };
    load.table_columns().into_iter().map(carried).collect()
}
