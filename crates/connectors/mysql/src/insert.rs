//! Gets batches into a table.

use arrow_array::RecordBatch;
use tidemill_model::{Code, Error, Result};
use tidemill_sync::data::{Column, Kind};

use crate::connection::Session;
use crate::encode::{Form, encode};
use crate::{name_list, quote, types};

/// The server only tells of a bad row when its `LOAD DATA` ends, so a long load is several.
const BYTES_A_LOAD: usize = 256 << 20;
const BYTES_A_STATEMENT: usize = 256 << 10;

pub(crate) struct Insert<'a> {
    /// As SQL.
    pub table: &'a str,
    /// Those of the batches.
    pub columns: &'a [Column],
    /// Those that the table does not compute itself.
    pub written: &'a [String],
}

impl Insert<'_> {
    pub(crate) fn statement(&self, session: &mut Session, batch: &RecordBatch) -> Result<u64> {
        let rows =
            String::from_utf8(encode(batch, self.columns, self.written, Form::Rows)?).map_err(Error::internal)?;
        let statement = format!("INSERT INTO {} ({}) VALUES {rows}", self.table, name_list(self.written));
        match (statement.len() < session.facts().packet_bytes, batch.num_rows()) {
            (true, _) => session.change(&statement),
            (false, 1) => {
                Err(Error::new(Code::OutOfRange, "it is larger than the server's max_allowed_packet")
                    .remedy("raise that"))
            }
            (false, count) => {
                let half = count / 2;
                Ok(self.statement(session, &batch.slice(0, half))?
                    + self.statement(session, &batch.slice(half, count - half))?)
            }
        }
    }

    /// A batch of any size.
    pub(crate) fn batch(&self, session: &mut Session, batch: &RecordBatch) -> Result<u64> {
        let count = batch.num_rows();
        let length = (count * BYTES_A_STATEMENT / batch.get_array_memory_size().max(1)).max(1);
        let mut slices = (0..count).step_by(length).map(|start| batch.slice(start, length.min(count - start)));
        self.stream(session, &mut || Ok(slices.next()))
    }

    pub(crate) fn stream(
        &self,
        session: &mut Session,
        batches: &mut dyn FnMut() -> Result<Option<RecordBatch>>,
    ) -> Result<u64> {
        let Self { table, columns, written } = self;
        // Bytes come as hex and bits as a number, so both go through a variable.
        let read = |(at, column): (usize, &Column)| match column.kind {
            Kind::Bytes => (format!("@v{at}"), Some(format!("{} = unhex(@v{at})", quote(&column.name)))),
            _ if types::is_bits(column) => {
                (format!("@v{at}"), Some(format!("{} = CAST(@v{at} AS UNSIGNED)", quote(&column.name))))
            }
            _ => (quote(&column.name), None),
        };
        let (fields, sets): (Vec<_>, Vec<_>) =
            columns.iter().filter(|it| written.contains(&it.name)).enumerate().map(read).unzip();
        let sets = sets
            .into_iter()
            .flatten()
            .reduce(|all, set| format!("{all}, {set}"))
            .map_or_default(|sets| format!("SET {sets}"));
        let statement = format!(
            "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({}) {sets}",
            fields.join(", ")
        );
        let mut rows = 0;
        while let Some(first) = batches()? {
            if !session.facts().takes_files {
                rows += self.statement(session, &first)?;
                continue;
            }
            let (mut first, mut sent) = (Some(first), 0);
            rows += session.load(&statement, || {
                let next = if first.is_some() || sent >= BYTES_A_LOAD { first.take() } else { batches()? };
                let lines = next.map(|batch| encode(&batch, columns, written, Form::Lines)).transpose()?;
                Ok(lines.inspect(|lines| sent += lines.len()).map(Into::into))
            })?;
        }
        Ok(rows)
    }
}
