//! Each kind of source and destination, filled and read without tidemill's help.

use std::path::Path;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rusqlite::types::ValueRef;

use crate::support::{Database, Folder};

pub enum Place {
    Postgres(Database),
    Sqlite(&'static str),
    /// A file, or a folder with its format.
    Files(&'static str, Option<&'static str>),
}

impl Place {
    pub fn databases(sqlite: &'static str) -> [Self; 2] {
        [Self::Postgres(Database::with("")), Self::Sqlite(sqlite)]
    }

    pub fn destinations() -> impl Iterator<Item = Self> {
        let files = [("to.csv", None), ("to.parquet", None), ("to", Some("csv")), ("to", Some("parquet"))];
        Self::databases("to.db").into_iter().chain(files.map(|(path, format)| Self::Files(path, format)))
    }

    pub fn url(&self) -> &str {
        match self {
            Self::Postgres(database) => &database.url,
            Self::Sqlite(path) | Self::Files(path, _) => path,
        }
    }

    /// The arguments of a `copy` to here.
    pub fn copy_from<'a>(&'a self, source: &'a str, options: &[&'a str]) -> Vec<&'a str> {
        let format = if let Self::Files(_, Some(format)) = self { vec!["--format", format] } else { vec![] };
        [&["copy", source, self.url()], options, &format].concat()
    }

    pub fn execute(&self, folder: &Folder, sql: &str) {
        match self {
            Self::Postgres(database) => drop(database.sql(sql)),
            Self::Sqlite(path) => rusqlite::Connection::open(folder.path(path)).unwrap().execute_batch(sql).unwrap(),
            Self::Files(..) => unreachable!("files take no SQL"),
        }
    }

    /// The rows of the table `t`, sorted, with `|` between values and `∅` for NULL.
    pub fn rows(&self, folder: &Folder) -> Vec<String> {
        let mut rows = match self {
            Self::Postgres(database) => database.sql("TABLE t").lines().map(String::from).collect(),
            Self::Sqlite(path) => sqlite_rows(&folder.path(path), "SELECT * FROM t"),
            Self::Files(path, None) => file_rows(&folder.path(path)),
            Self::Files(path, Some(_)) => folder
                .path(path)
                .join("t")
                .read_dir()
                .unwrap()
                .flat_map(|file| file_rows(&file.unwrap().path()))
                .collect(),
        };
        rows.sort();
        rows
    }

    pub fn remove_table(&self, folder: &Folder) {
        match self {
            Self::Files(path, None) => std::fs::remove_file(folder.path(path)).unwrap(),
            Self::Files(path, Some(_)) => std::fs::remove_dir_all(folder.path(path).join("t")).unwrap(),
            _ => self.execute(folder, "DROP TABLE t"),
        }
    }
}

pub fn sqlite_rows(path: &Path, query: &str) -> Vec<String> {
    let shown = |value: ValueRef| match value {
        ValueRef::Null => "∅".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
    };
    let database = rusqlite::Connection::open(path).unwrap();
    let mut query = database.prepare(query).unwrap();
    let columns = query.column_count();
    let rows = query
        .query_map((), |row| Ok((0..columns).map(|at| shown(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|")));
    rows.unwrap().map(Result::unwrap).collect()
}

/// CSV values must hold no comma or line break.
pub fn file_rows(path: &Path) -> Vec<String> {
    if path.extension().unwrap() == "csv" {
        let value = |field: &str| if field.is_empty() { "∅".into() } else { field.trim_matches('"').to_owned() };
        let text = std::fs::read_to_string(path).unwrap();
        return text.lines().skip(1).map(|line| line.split(',').map(value).collect::<Vec<_>>().join("|")).collect();
    }
    let options = FormatOptions::new().with_null("∅");
    let rows = |batch: RecordBatch| -> Vec<_> {
        let columns: Vec<_> = batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap()).collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
        (0..batch.num_rows()).map(row).collect()
    };
    let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path).unwrap()).unwrap().build().unwrap();
    reader.flat_map(|batch| rows(batch.unwrap())).collect()
}
