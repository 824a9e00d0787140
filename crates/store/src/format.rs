//! The store's format version, and the steps from each to the next.

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};
use tidemill_model::{Error, Result};

use crate::failure;

/// Step N makes format N. A step that has been released never changes.
const STEPS: [&str; 1] = [include_str!("format-1.sql")];

pub(crate) fn upgrade(store: &mut Connection, path: &Path) -> Result<()> {
    let (found, known) = (version(store).map_err(|error| failure(path, &error))?, STEPS.len());
    if found > known {
        let message = format!("{} has format {found}, and this tidemill reads up to {known}", path.display());
        return Err(Error::precondition(message).remedy("use the newer tidemill that wrote it"));
    }
    // A backup that was put back is not in WAL mode yet.
    let upgraded = store.pragma_update(None, "journal_mode", "WAL");
    upgraded.and_then(|()| if found < known { migrate(store) } else { Ok(()) }).map_err(|error| failure(path, &error))
}

fn version(store: &Connection) -> rusqlite::Result<usize> {
    store.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|version| version as usize)
}

fn migrate(store: &mut Connection) -> rusqlite::Result<()> {
    let within = store.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have done it in the meantime.
    for (step, format) in STEPS.iter().zip(1..).skip(version(&within)?) {
        within.execute_batch(step)?;
        within.pragma_update(None, "user_version", format)?;
    }
    within.commit()
}
