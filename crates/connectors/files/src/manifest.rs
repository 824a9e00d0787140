//! Commits for files. Data is staged in `.tidemill-state`, the next numbered manifest commits it, and only then does
//! it get its name. Whoever takes the lock next finishes a publish that was cut short.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tidemill_model::{Code, Error, Result};
use tidemill_sync::{Record, Watch};

use crate::At;

pub(crate) const STATE: &str = ".tidemill-state";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format: u32,
    pub created: bool,
    pub records: Vec<Record>,
    /// The data file that was written last, and its [`fingerprint`].
    pub file: String,
    pub fingerprint: String,
    /// Its name until it is published.
    pub staged: Option<String>,
    /// The data files that it replaces.
    pub replaced: Vec<String>,
}

/// The bookkeeping of one file or folder, locked.
pub(crate) struct Journal {
    state: PathBuf,
    /// Where the data files are.
    folder: PathBuf,
    _lock: File,
    pub number: u64,
    pub latest: Manifest,
}

/// Tells a file from one that was edited or put in its place, at a cost that does not grow with it.
pub(crate) fn fingerprint(path: &Path) -> Result<String> {
    let file = File::open(path).at(path)?;
    let length = file.metadata()?.len();
    let mut ends = vec![0; 2 * length.min(1 << 20) as usize];
    let (head, tail) = ends.split_at_mut(length.min(1 << 20) as usize);
    file.read_exact_at(head, 0).and_then(|()| file.read_exact_at(tail, length - tail.len() as u64)).at(path)?;
    Ok(format!("{length} {:016x}", xxhash_rust::xxh3::xxh3_64(&ends)))
}

fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).at(folder)
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        .at(path)
}

impl Journal {
    pub(crate) fn open(state: &Path, folder: &Path, watch: &Watch) -> Result<Self> {
        fs::create_dir_all(state).at(state)?;
        let lock = File::create(state.join("lock")).at(state)?;
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::WouldBlock => watch.sleep(Duration::from_millis(20))?,
                TryLockError::Error(error) => return Err(error).at(state),
            }
        }
        let numbered = |path: &PathBuf| path.file_name()?.to_str()?.strip_suffix(".manifest")?.parse().ok();
        let number = crate::listing::entries(state)?.iter().filter_map(numbered).max().unwrap_or(0);
        let mut journal =
            Self { state: state.into(), folder: folder.into(), _lock: lock, number, latest: Manifest::default() };
        if number > 0 {
            let path = journal.manifest_path();
            let latest = serde_json::from_slice(&fs::read(&path).at(&path)?)
                .ok()
                .filter(|latest: &Manifest| latest.format == FORMAT);
            let unreadable = Error::precondition("it is damaged, or from a newer tidemill")
                .remedy("upgrade tidemill, or write somewhere else");
            journal.latest = latest.ok_or(unreadable).at(&path)?;
        }
        journal.publish().map(|()| journal)
    }

    fn manifest_path(&self) -> PathBuf {
        self.state.join(format!("{:06}.manifest", self.number))
    }

    /// A file that is deleted unless it is committed.
    pub(crate) fn stage(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder
            .prefix("staged-")
            .rand_bytes(12)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&self.state)
            .at(&self.state)
    }

    /// Commits `manifest`, with the staged data for its `file` if there is any.
    pub(crate) fn commit(mut self, mut manifest: Manifest, data: Option<NamedTempFile>) -> Result<()> {
        if let Some(data) = &data {
            if let Ok(old) = self.folder.join(&manifest.file).metadata() {
                data.as_file().set_permissions(old.permissions())?;
            }
            data.as_file().sync_all().at(&self.folder)?;
            manifest.fingerprint = fingerprint(data.path())?;
            manifest.staged = data.path().file_name().map(|name| name.to_string_lossy().into());
        }
        (self.number, self.latest) = (self.number + 1, Manifest { format: FORMAT, ..manifest });
        let mut draft = self.stage()?;
        draft
            .write_all(&serde_json::to_vec(&self.latest).map_err(Error::internal)?)
            .and_then(|()| draft.as_file().sync_all())
            .at(&self.state)?;
        draft.persist_noclobber(self.manifest_path()).map_err(|failure| match failure.error.kind() {
            ErrorKind::AlreadyExists => Error::new(Code::Aborted, "another writer committed first"),
            _ => Error::from(failure.error).at(self.state.display()),
        })?;
        data.into_iter().for_each(|mut data| data.disable_cleanup(true));
        sync_folder(&self.state)?;
        self.publish()
    }

    /// Gives the latest commit its names, and clears away what came before it. Each step may be repeated.
    fn publish(&self) -> Result<()> {
        let Manifest { file, staged, replaced, .. } = &self.latest;
        let pending = self.state.join("removing");
        if let Some(staged) = staged.as_ref().map(|name| self.state.join(name)).filter(|staged| staged.exists()) {
            fs::create_dir_all(&self.folder).at(&self.folder)?;
            if !replaced.is_empty() {
                File::create(&pending).at(&pending)?;
            }
            fs::rename(staged, self.folder.join(file)).at(&self.folder.join(file))?;
            sync_folder(&self.folder)?;
        }
        if pending.exists() {
            replaced.iter().try_for_each(|name| remove(&self.folder.join(name)))?;
            sync_folder(&self.folder)?;
        }
        let is_old = |path: &&PathBuf| **path != self.manifest_path() && !path.ends_with("lock");
        crate::listing::entries(&self.state)?.iter().filter(is_old).try_for_each(|path| remove(path))
    }
}
