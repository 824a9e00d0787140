//! What `information_schema` says about tables. Each question takes one round trip, however many tables it is about.

use tidemill_model::Result;
use tidemill_sync::data::Column;
use tidemill_sync::joined;

use crate::connection::{Row, Session};
use crate::{literal, quote, types};

/// Each table's or view's name, and whether it is a table.
pub(crate) fn list(session: &mut Session) -> Result<Vec<(String, bool)>> {
    let rows = session.rows(
        "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 1",
    )?;
    Ok(rows.iter().map(|row| (row.text(0), is_a_table(row.get(1)))).collect())
}

fn is_a_table(kind: Option<&str>) -> bool {
    matches!(kind, Some("BASE TABLE" | "SYSTEM VERSIONED"))
}

#[derive(Clone, Default)]
pub(crate) struct Relation {
    pub is_table: bool,
    pub is_versioned: bool,
    pub engine: String,
    /// Estimates.
    pub rows: u64,
    pub bytes: u64,
    /// The same by whichever address the server is reached.
    pub origin: String,
    pub columns: Vec<Column>,
    /// Each column's type as the server spells it.
    pub declared: Vec<String>,
    /// Each column's character set, if it has one.
    pub charsets: Vec<String>,
    /// The columns that the server computes.
    pub generated: Vec<String>,
    /// The columns whose collation takes some different texts for equal.
    pub loose: Vec<String>,
    pub key: Vec<String>,
    /// The columns that an index starts with.
    pub indexed: Vec<String>,
    /// It has a foreign key, and the server would not log what that cascades.
    pub may_cascade: bool,
    /// This user is not shown a column that lies before one of the others.
    pub has_gap: bool,
    /// Its first column is a key that the server has added.
    pub has_generated_key: bool,
    /// The names of its constraints.
    pub constraints: Vec<String>,
    /// The origins of the tables that its foreign keys refer to.
    pub parents: Vec<String>,
}

/// The relations with these names, where they exist.
pub(crate) fn relations(session: &mut Session, names: &[&str]) -> Result<Vec<Option<Relation>>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let chosen = format!("table_schema = DATABASE() AND table_name IN ({})", joined(names, ", ", |name| literal(name)));
    let results = session.results(&format!(
        "SELECT concat_ws(' ', @@hostname, @@port, @@datadir, DATABASE()), @@lower_case_table_names;
         SELECT table_name, table_type, engine, table_rows, data_length FROM information_schema.tables WHERE {chosen};
         SELECT table_name, column_name, column_type, is_nullable, extra, collation_name, character_set_name, ordinal_position
             FROM information_schema.columns WHERE {chosen} ORDER BY ordinal_position;
         SELECT table_name, column_name, index_name, seq_in_index FROM information_schema.statistics WHERE {chosen} ORDER BY seq_in_index;
         SELECT table_name, constraint_name FROM information_schema.table_constraints WHERE {chosen};
         SELECT table_name, referenced_table_name, referenced_table_schema = DATABASE() FROM information_schema.key_column_usage
             WHERE {chosen} AND referenced_table_name IS NOT NULL;
         SHOW VARIABLES LIKE 'innodb_native_foreign_keys'"
    ))?;
    let [server, tables, columns, indexes, constraints, references, native_keys] = &results[..] else {
        return Err(tidemill_model::Error::internal("the server gave no catalog"));
    };
    let (server, ignores_case) = server.first().map_or_default(|row| (row.text(0), row.number(1) > 0));
    let fold = |name: &str| if ignores_case { name.to_lowercase() } else { name.into() };
    let mut found = std::collections::HashMap::<String, Relation>::new();
    let mut each = |rows: &[Row], add: &dyn Fn(&mut Relation, &Row)| {
        rows.iter().for_each(|row| add(found.entry(fold(&row.text(0))).or_default(), row))
    };
    each(tables, &|it, row| {
        (it.is_table, it.engine, it.rows, it.bytes) =
            (is_a_table(row.get(1)), row.text(2), row.number(3), row.number(4));
        it.is_versioned = row.get(1) == Some("SYSTEM VERSIONED");
        it.origin = format!("{server} {}", fold(&row.text(0)));
    });
    each(columns, &|it, row| {
        it.columns.push(Column { nullable: row.get(3) == Some("YES"), ..types::column(row.text(1), &row.text(2)) });
        it.has_gap |= row.number(7) != it.columns.len() as u64;
        it.has_generated_key |= row.number(7) == 1 && row.get(4) == Some("auto_increment INVISIBLE");
        it.declared.push(row.text(2));
        it.charsets.push(row.text(6));
        it.generated.extend(row.text(4).contains(" GENERATED").then(|| row.text(1)));
        it.loose.extend(
            row.get(5).filter(|it| !it.ends_with("nopad_bin") && !it.ends_with("0900_bin")).map(|_| row.text(1)),
        );
    });
    each(indexes, &|it, row| {
        it.key.extend((row.get(2) == Some("PRIMARY")).then(|| row.text(1)));
        it.indexed.extend((row.number(3) == 1).then(|| row.text(1)));
    });
    each(constraints, &|it, row| it.constraints.push(row.text(1)));
    // From MySQL 9.6 on, the server cascades by itself, and logs it.
    let is_logged = native_keys.first().is_some_and(|row| row.get(1) == Some("OFF"));
    each(references, &|it, row| {
        it.may_cascade = !is_logged;
        it.parents.extend((row.number(2) > 0).then(|| format!("{server} {}", fold(&row.text(1)))));
    });
    Ok(names.iter().map(|name| found.get(&fold(name)).cloned()).collect())
}

/// The table's `CREATE TABLE`, with a line for each column and constraint.
pub(crate) fn definition(session: &mut Session, table: &str) -> Result<String> {
    Ok(session.rows(&format!("SHOW CREATE TABLE {}", quote(table)))?.pop().map_or_default(|row| row.text(1)))
}

/// A foreign key of the table's own that changes its rows. MariaDB's catalog hides such rules from a user who only reads.
pub(crate) fn cascade(session: &mut Session, table: &str) -> Result<Option<String>> {
    let name = |line: &str| {
        let (name, rest) = line.trim_start().strip_prefix("CONSTRAINT ")?.split_once(" FOREIGN KEY (")?;
        let rules = rest.rsplit(')').next()?;
        (rules.contains(" CASCADE") || rules.contains(" SET ")).then(|| name.trim_matches(['`', '"']).to_owned())
    };
    Ok(definition(session, table)?.lines().find_map(name))
}
