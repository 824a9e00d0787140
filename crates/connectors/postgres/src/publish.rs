//! Brings the rows of a working table into the target, in place.

use tidemill_model::{Result, WriteMode};
use tidemill_sync::{FILE_COLUMN, Load, joined, quote};

use crate::literal;
use crate::load::Transaction;

/// Returns how many rows that touched.
pub(crate) fn publish(transaction: &Transaction, stage: &str) -> Result<u64> {
    let Transaction { session, load, target, .. } = transaction;
    transaction.alter()?;
    let insert = insert(transaction, stage);
    session.execute(&match load.mode {
        WriteMode::Append => insert,
        WriteMode::Merge => merge(transaction, stage)?,
        WriteMode::Overwrite if is_keyed_alike(load) => {
            let gone = format!("NOT EXISTS (SELECT FROM {stage} s WHERE {})", same_key(load));
            format!("DELETE FROM {target} t WHERE {gone}; {}", merge(transaction, stage)?)
        }
        WriteMode::Overwrite => format!("DELETE FROM {target}; {insert}"),
        WriteMode::Replace => {
            let files = joined(load.files, ", ", |file| literal(file));
            format!("DELETE FROM {target} WHERE {FILE_COLUMN} = ANY (ARRAY[{files}]::text[]); {insert}")
        }
    })
}

fn is_keyed_alike(load: &Load) -> bool {
    let existing = load.before.table.as_ref().map_or(&[][..], |table| &table.key);
    !load.key.is_empty() && existing.len() == load.key.len() && load.key.iter().all(|name| existing.contains(name))
}

fn same_key(load: &Load) -> String {
    joined(load.key, " AND ", |name| format!("t.{0} = s.{0}", quote(name)))
}

fn insert(transaction: &Transaction, stage: &str) -> String {
    let (target, names) = (&transaction.target, transaction.names());
    format!("INSERT INTO {target} ({names}) OVERRIDING SYSTEM VALUE SELECT {names} FROM {stage} s")
}

/// SQL that updates the rows that differ, and inserts those that are new.
fn merge(transaction: &Transaction, stage: &str) -> Result<String> {
    let Transaction { session, load, target, .. } = transaction;
    let found = session.row(&format!(
        "SELECT current_setting('server_version_num')::int >= 150000 AND NOT relhasrules, relhastriggers
         FROM pg_class WHERE oid = {}::regclass",
        literal(target)
    ))?;
    let (takes_merge, has_triggers) = (found.flag(0), found.flag(1));
    // Looking each key up costs what changed; the planner would rather read all that is stored. A trigger's own
    // queries must not be bound by that choice.
    let by_key = load.mode == WriteMode::Merge && is_keyed_alike(load) && !has_triggers;
    let plan = if by_key { "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;" } else { "" };

    let others = |prefix: &str| joined(load.other_columns(), ", ", |column| format!("{prefix}{}", quote(&column.name)));
    let (same_key, has_others) = (same_key(load), load.other_columns().next().is_some());
    let set = format!("SET ({}) = ROW({})", others(""), others("s."));
    // Compared as stored, since not every type has an equals, and 1.0 is not 1.00.
    let differs = format!("ROW({})::record *<> ROW({})::record", others("t."), others("s."));
    Ok(if takes_merge {
        let update = if has_others { format!("WHEN MATCHED AND {differs} THEN UPDATE {set}") } else { String::new() };
        let values = joined(load.columns, ", ", |column| format!("s.{}", quote(&column.name)));
        let insert = format!("INSERT ({}) OVERRIDING SYSTEM VALUE VALUES ({values})", transaction.names());
        format!("{plan} MERGE INTO {target} t USING {stage} s ON {same_key} {update} WHEN NOT MATCHED THEN {insert}")
    } else {
        let update = format!("UPDATE {target} t {set} FROM {stage} s WHERE {same_key} AND {differs};");
        let (update, insert) = (if has_others { &update } else { "" }, insert(transaction, stage));
        format!("{plan} {update} {insert} WHERE NOT EXISTS (SELECT FROM {target} t WHERE {same_key})")
    })
}
