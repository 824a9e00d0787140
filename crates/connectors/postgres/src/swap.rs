//! Overwrites a table by putting a new one in its place, where nobody could tell the difference.

use tidemill_model::Result;
use tidemill_sync::quote;

use crate::load::Transaction;
use crate::publish::Target;
use crate::{literal, qualified};

/// Whether the table is just as it was created, and nothing refers to it.
pub(crate) fn is_possible(transaction: &Transaction) -> Result<bool> {
    let load = transaction.load;
    if !load.before.table.as_ref().is_some_and(|table| table.created && table.key == load.key) {
        return Ok(false);
    }
    let bare = transaction.session.row(&format!(
        "SELECT relkind = 'r' AND relpersistence = 'p' AND relreplident = 'd' AND reltablespace = 0
            AND relacl IS NULL AND reloptions IS NULL AND NOT relrowsecurity AND pg_get_userbyid(relowner) = current_user
            AND NOT EXISTS (SELECT FROM pg_default_acl) AND NOT EXISTS (SELECT FROM pg_publication)
            AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.refobjid IN (c.oid, c.reltype) AND d.deptype <> 'i'
                AND d.refclassid IN ('pg_class'::regclass, 'pg_type'::regclass)
                AND d.objid NOT IN (SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'n')))
            AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid
                AND refclassid <> 'pg_namespace'::regclass)
            AND NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0
                AND (attacl IS NOT NULL OR attoptions IS NOT NULL OR attstattarget >= 0
                    OR attcollation <> typcollation OR attstorage <> typstorage))
            AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = c.oid
                OR objoid IN (SELECT unnest(ARRAY[oid, conindid]) FROM pg_constraint WHERE conrelid = c.oid))
         FROM pg_class c WHERE oid = {}::regclass",
        literal(&transaction.target)
    ))?;
    Ok(bare.flag(0))
}

pub(crate) fn overwrite(transaction: &Transaction) -> Result<u64> {
    let Transaction { session, schema, load, target, .. } = transaction;
    let new_name = format!("_tidemill_new_{:016x}", xxhash_rust::xxh3::xxh3_64(target.as_bytes()));
    let new = qualified(schema, &new_name);
    let rows = transaction.fill_new(&new, &load.table_columns())?;
    // A long reader may hold the table, and someone may have built on it during the load.
    session.execute("SAVEPOINT swapping")?;
    if !(transaction.try_exclusive_lock(2)? && is_possible(transaction)?) {
        session.execute("ROLLBACK TO swapping")?;
        Target::of(transaction)?.publish(&new)?;
        return session.execute(&format!("DROP TABLE {new}")).map(|_| rows);
    }
    let key = session.rows(&format!(
        "SELECT conname FROM pg_constraint WHERE conrelid = {}::regclass AND contype = 'p'",
        literal(target)
    ))?;
    let rename_key = |name: String| format!("ALTER TABLE {new} RENAME CONSTRAINT {new_name}_pkey TO {};", quote(&name));
    let rename_key = key.first().map(|row| rename_key(row.text(0))).unwrap_or_default();
    session.execute(&format!(
        "DROP TABLE {target}; {rename_key} ALTER TABLE {new} RENAME TO {}",
        quote(&load.target.name)
    ))?;
    Ok(rows)
}
