//! What the source and the destination ask of a file format.

use std::io::Write;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use tidemill_model::{Code, Error, Format, Result};
use tidemill_sync::Watch;
use tidemill_sync::data::{Column, Kind};

pub(crate) type Take<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub(crate) trait Codec: Sync {
    /// The columns of all of these files, matched by name.
    fn columns(&self, paths: &[PathBuf]) -> Result<Vec<Column>>;

    /// For each column, its own kind if every value fits, and otherwise one that does.
    fn survey(&self, paths: &[PathBuf], columns: &[Column], watch: &Watch) -> Result<Vec<Kind>>;

    /// Reads a file as `columns`. One that it lacks is NULL.
    fn read(&self, path: &Path, columns: &[Column], take: Take) -> Result<()>;

    /// About how many rows a file has.
    fn rows(&self, path: &Path) -> Option<u64>;

    fn store_as(&self, column: &Column) -> Column;

    /// Whether a file says what types its columns have.
    fn has_types(&self) -> bool;

    /// Whether reading someone else's file and writing it again would leave its types and its dialect as they are.
    fn can_rewrite(&self, path: &Path) -> Result<bool>;

    /// Writes a whole file.
    fn write(&self, out: &mut (dyn Write + Send), columns: &[Column], batches: &Batches) -> Result<()>;
}

pub(crate) fn codec(format: Format) -> &'static dyn Codec {
    match format {
        Format::Csv => &crate::csv::Csv,
        Format::Parquet => &crate::parquet::Parquet,
    }
}

/// Rows to write, as a number of feeds that may run side by side.
pub(crate) struct Batches<'a> {
    pub threads: usize,
    /// Called once on each thread, which takes whatever it is given.
    pub feed: &'a (dyn Fn(Take) -> Result<()> + Sync),
    /// Ends the other feeds, and gives the first error of all.
    pub abandon: &'a (dyn Fn(Error) -> Error + Sync),
}

impl Batches<'_> {
    pub(crate) fn on_each_thread(&self, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
        let work = || work().map_err(self.abandon);
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..self.threads).map(|_| scope.spawn(work)).collect();
            others.into_iter().fold(work(), |outcome, other| {
                outcome.and(other.join().map_err(|_| Error::internal("a writer gave up"))?)
            })
        })
    }
}

/// Where each of a file's columns goes.
pub(crate) fn places<'a>(names: impl Iterator<Item = &'a String>, columns: &[Column]) -> Result<Vec<usize>> {
    let known: std::collections::HashMap<_, _> =
        columns.iter().enumerate().map(|(at, column)| (&column.name, at)).collect();
    let unknown =
        |name| Error::new(Code::Aborted, format!("it has a column {name:?} that the other files lacked a moment ago"));
    names.map(|name| known.get(name).copied().ok_or_else(|| unknown(name))).collect()
}
