//! CSV and Parquet files as a source and as a destination.

mod csv;
mod destination;
mod format;
mod listing;
mod manifest;
mod parquet;
mod partitions;
mod rewrite;
mod source;

use std::path::Path;

pub use destination::FileDestination;
pub use source::FileSource;
use tidemill_model::{Error, Result};

/// Names the file in an error about it.
trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().at(path.display()))
    }
}

/// Names a file, by whichever path it is reached.
fn origin(path: &Path) -> String {
    path.canonicalize().unwrap_or_else(|_| path.into()).display().to_string()
}
