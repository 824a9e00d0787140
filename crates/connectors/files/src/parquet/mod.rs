//! Parquet.

mod convert;
mod write;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use convert::{convert, has_nanoseconds, kind_of};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use tidemill_model::{Code, Error, Result};
use tidemill_sync::Watch;
use tidemill_sync::data::{Column, Kind, arrow_error, schema};

use crate::At;
use crate::format::{Batches, Codec, Take, places};

/// The file's own metadata lists under this key the text columns that hold decimals of any size.
const NUMERIC_COLUMNS: &str = "tidemill.numeric";
const BATCH_BYTES: i64 = 256 << 10;

pub(crate) struct Parquet;

fn explain(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => {
            cause.downcast::<std::io::Error>().map_or_else(|cause| damaged(&cause), |error| (*error).into())
        }
        other => damaged(&other),
    }
}

fn damaged(cause: &dyn std::fmt::Display) -> Error {
    Error::invalid(cause.to_string()).remedy("check that it is a whole Parquet file, or say what it is with `format`")
}

fn open(path: &Path) -> Result<(File, ArrowReaderMetadata)> {
    // Parquet's own types are few; the Arrow types that a writer noted beside them are many, and add nothing.
    let (file, options) = (File::open(path)?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let metadata = ArrowReaderMetadata::load(&file, options.clone()).map_err(explain)?;
    // The reader would drop its months.
    let mut leaves = metadata.parquet_schema().columns().iter();
    if let Some(interval) = leaves.find(|leaf| leaf.converted_type() == ConvertedType::INTERVAL) {
        let error =
            Error::invalid(format!("column {} is a Parquet INTERVAL, which can't be read exactly", interval.path()));
        return Err(error.remedy("have the file's writer cast it to text"));
    }
    // Spark's INT96 times reach the year 9999, which would wrap around in nanoseconds.
    let roots = metadata.parquet_schema().root_schema().get_fields().iter();
    let is_int96: Vec<_> = roots.map(|root| root.is_primitive() && root.get_physical_type() == Type::INT96).collect();
    if !is_int96.contains(&true) {
        return Ok((file, metadata));
    }
    let retyped = |(field, is_int96): (&Arc<Field>, bool)| match is_int96 {
        true => Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)),
        false => Field::clone(field),
    };
    let fields: Vec<_> = metadata.schema().fields().iter().zip(is_int96).map(retyped).collect();
    Ok((
        file,
        ArrowReaderMetadata::try_new(metadata.metadata().clone(), options.with_schema(Arc::new(Schema::new(fields))))
            .map_err(explain)?,
    ))
}

fn own_columns(path: &Path) -> Result<Vec<Column>> {
    let (_, metadata) = open(path)?;
    let mut notes = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let numeric =
        notes.find(|note| note.key == NUMERIC_COLUMNS).and_then(|note| serde_json::from_str(note.value.as_ref()?).ok());
    let numeric: Vec<String> = numeric.unwrap_or_default();
    let column = |field: &Arc<Field>| {
        let kind = if numeric.contains(field.name()) { Kind::Numeric } else { kind_of(field) };
        Column {
            nullable: field.is_nullable(),
            guessed: has_nanoseconds(field.data_type()),
            ..Column::new(field.name(), kind)
        }
    };
    Ok(metadata.schema().fields().iter().map(column).collect())
}

/// Gives `take` the file's batches as they are.
fn raw_batches(path: &Path, take: Take) -> Result<()> {
    let (file, metadata) = open(path)?;
    let groups = metadata.metadata().row_groups().iter();
    // A dictionary can make long values look short.
    let bytes = |chunk: &ColumnChunkMetaData| {
        chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
    };
    let row_bytes =
        groups.map(|group| group.columns().iter().map(bytes).fold(0, i64::saturating_add) / group.num_rows().max(1));
    let row_bytes = row_bytes.max().unwrap_or(0);
    let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, 2048) as usize;
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata)
        .with_batch_size(rows)
        .build()
        .map_err(explain)?;
    reader.into_iter().try_for_each(|batch| take(batch.map_err(|error| damaged(&error))?))
}

impl Codec for Parquet {
    fn columns(&self, paths: &[PathBuf]) -> Result<Vec<Column>> {
        let mut all: Vec<Column> = Vec::new();
        for (number, path) in paths.iter().enumerate() {
            let own = own_columns(path).at(path)?;
            if own == all {
                continue;
            }
            all.iter_mut().for_each(|column| column.nullable |= own.iter().all(|it| it.name != column.name));
            for column in own {
                match all.iter_mut().find(|known| known.name == column.name) {
                    Some(_) if number == 0 => {
                        return Err(Error::invalid(format!("two columns are named {:?}", column.name))).at(path);
                    }
                    Some(known) => {
                        (known.kind, known.nullable) =
                            (known.kind.join(&column.kind), known.nullable || column.nullable);
                        known.guessed |= column.guessed;
                    }
                    None => all.push(Column { nullable: column.nullable || number > 0, ..column }),
                }
            }
        }
        Ok(all)
    }

    fn survey(&self, paths: &[PathBuf], columns: &[Column], watch: &Watch) -> Result<Vec<Kind>> {
        let mut kinds: Vec<_> = columns.iter().map(|column| column.kind.clone()).collect();
        for path in paths {
            raw_batches(path, &mut |batch| {
                let fields = batch.schema_ref().fields();
                for ((array, field), at) in
                    batch.columns().iter().zip(fields).zip(places(fields.iter().map(|it| it.name()), columns)?)
                {
                    if columns[at].guessed
                        && convert(array, field, &columns[at]).is_err_and(|error| error.code == Code::OutOfRange)
                    {
                        kinds[at] = Kind::Text;
                    }
                }
                watch.beat()
            })
            .at(path)?;
        }
        Ok(kinds)
    }

    fn read(&self, path: &Path, columns: &[Column], take: Take) -> Result<()> {
        let schema = schema(columns);
        raw_batches(path, &mut |batch| {
            let (fields, mut arrays) = (batch.schema_ref().fields(), vec![None; columns.len()]);
            for ((array, field), at) in
                batch.columns().iter().zip(fields).zip(places(fields.iter().map(|it| it.name()), columns)?)
            {
                arrays[at] = Some(convert(array, field, &columns[at])?);
            }
            let or_nulls = |(array, column): (Option<_>, &Column)| {
                array.unwrap_or_else(|| new_null_array(&column.kind.arrow(), batch.num_rows()))
            };
            take(
                RecordBatch::try_new(schema.clone(), arrays.into_iter().zip(columns).map(or_nulls).collect())
                    .map_err(arrow_error)?,
            )
        })
        .at(path)
    }

    fn rows(&self, path: &Path) -> Option<u64> {
        open(path).ok()?.1.metadata().file_metadata().num_rows().try_into().ok()
    }

    fn store_as(&self, column: &Column) -> Column {
        column.with_kind(match &column.kind {
            Kind::Opaque => Kind::Text,
            Kind::List(item) if matches!(**item, Kind::Opaque | Kind::Numeric) => Kind::List(Box::new(Kind::Text)),
            kind => kind.clone(),
        })
    }

    fn can_rewrite(&self, path: &Path) -> Result<bool> {
        let noted = ArrowReaderMetadata::load(&File::open(path)?, ArrowReaderOptions::new()).map_err(explain)?;
        let is_kept = |(field, column): (&Arc<Field>, Column)| match field.data_type() {
            DataType::LargeUtf8 | DataType::Utf8View | DataType::LargeBinary | DataType::BinaryView => true,
            other => other.equals_datatype(&column.kind.arrow()),
        };
        Ok(noted.schema().fields().iter().zip(own_columns(path)?).all(is_kept))
    }

    fn has_types(&self) -> bool {
        true
    }

    fn write(&self, out: &mut (dyn Write + Send), columns: &[Column], batches: &Batches) -> Result<()> {
        write::write(out, columns, batches)
    }
}
