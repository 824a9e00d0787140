use rusqlite::Connection;
use tidemill_sync::data::Column;

use crate::database::Outcome;
use crate::types;

/// A table's or view's columns, and its primary key.
pub(crate) fn columns_and_key(connection: &Connection, table: &str) -> Outcome<(Vec<Column>, Vec<String>)> {
    let mut statement = connection
        .prepare_cached(r#"SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?1) WHERE hidden <> 1"#)?;
    let column = |row: &rusqlite::Row| {
        Ok((Column { nullable: !row.get::<_, bool>(2)?, ..types::column(row.get(0)?, row.get(1)?) }, row.get(3)?))
    };
    let columns: Vec<(Column, u32)> = statement.query_map([table], column)?.collect::<Result<_, _>>()?;
    let mut key: Vec<_> =
        columns.iter().filter(|(_, place)| *place > 0).map(|(column, place)| (*place, column.name.clone())).collect();
    key.sort();
    Ok((columns.into_iter().map(|(column, _)| column).collect(), key.into_iter().map(|(_, name)| name).collect()))
}

pub(crate) fn is_indexed(connection: &Connection, table: &str, column: &str) -> Outcome<bool> {
    let query = "SELECT EXISTS (SELECT 1 FROM pragma_index_list(?1) list, pragma_index_info(list.name) info
                 WHERE seqno = 0 AND info.name = ?2) OR EXISTS (SELECT 1 FROM pragma_table_info(?1) WHERE pk = 1 AND name = ?2)";
    Ok(connection.query_row(query, [table, column], |row| row.get(0))?)
}
