//! Writes one file, a folder for each stream, or standard output.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tidemill_model::{Error, Format, Location, Result, WriteMode, word};
use tidemill_sync::data::{Column, Kind};
use tidemill_sync::{Address, Destination, Existing, Input, Inspection, Load, Record, Table, Traits, Watch};

use crate::format::{Batches, Take, codec};
use crate::manifest::{Journal, Manifest, STATE, fingerprint};
use crate::rewrite::{self, Rewrite};
use crate::{At, listing, origin};

pub struct FileDestination {
    place: Place,
    format: Format,
}

enum Place {
    File(PathBuf),
    Folder(PathBuf),
    StandardOutput,
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A stream's name as one folder's, which neither climbs out nor hides.
fn folder_name(name: &str) -> String {
    let name = name.replace('%', "%25").replace('/', "%2F").replace('\0', "%00");
    name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"))
}

impl FileDestination {
    pub fn new(address: &Address) -> Result<Self> {
        let (place, usual) = match &address.location {
            Location::Files(path) if path.is_dir() || path.extension().is_none() && !path.exists() => {
                (Place::Folder(path.clone()), Some(Format::Parquet))
            }
            Location::Files(path) => {
                (Place::File(path.canonicalize().unwrap_or_else(|_| path.clone())), Format::of(path))
            }
            _ => (Place::StandardOutput, Some(Format::Csv)),
        };
        let format = address.format.or(usual).ok_or_else(|| {
            Error::invalid(format!("the extension of {} names no format", address.location.url()))
                .remedy("end it in .csv or .parquet, say `format` (`--format` for `copy`), or create it first if it is a folder")
        })?;
        Ok(Self { place, format })
    }

    fn path(&self, target: &Table) -> PathBuf {
        match &self.place {
            Place::File(path) => path.clone(),
            Place::Folder(root) => root.join(folder_name(&target.name)),
            Place::StandardOutput => "standard output".into(),
        }
    }

    /// Where the bookkeeping is, and where the data files are.
    fn folders(&self, path: &Path) -> (PathBuf, PathBuf) {
        let parent = path.parent().unwrap_or(path);
        (
            parent.join(STATE).join(file_name(path)),
            if matches!(self.place, Place::File(_)) { parent.into() } else { path.into() },
        )
    }

    fn data_files(&self, path: &Path) -> Result<Vec<PathBuf>> {
        match self.place {
            _ if !path.try_exists().at(path)? => Ok(Vec::new()),
            Place::Folder(_) => {
                let entries = listing::entries(path)?;
                let is_other_data =
                    |path: &&PathBuf| path.is_dir() || Format::of(path).is_some_and(|it| it != self.format);
                if let Some(other) = entries.iter().find(is_other_data) {
                    let error = Error::precondition(format!(
                        "it holds {}, which readers would take for part of the stream",
                        file_name(other)
                    ));
                    return Err(error.remedy("move that away, or choose another `table`")).at(path);
                }
                Ok(entries.into_iter().filter(|path| Format::of(path).is_some()).collect())
            }
            _ if path.is_file() => Ok(vec![path.into()]),
            _ => Err(Error::invalid("it isn't an ordinary file").remedy("use `-` for standard output")).at(path),
        }
    }

    fn inspect_one(&self, target: &Table, watch: &Watch) -> Result<Inspection> {
        let path = self.path(target);
        let (state, folder) = self.folders(&path);
        let journal = state.exists().then(|| Journal::open(&state, &folder, watch)).transpose()?;
        let (stamp, files) =
            (journal.as_ref().map_or(0, |journal| journal.number).to_string(), self.data_files(&path)?);
        let Some(newest) = files.last() else { return Ok(Inspection { stamp, ..Inspection::default() }) };
        let latest = journal.map(|journal| journal.latest).unwrap_or_default();
        let last = folder.join(&latest.file);
        let is_edited = !latest.file.is_empty() && (!last.is_file() || fingerprint(&last)? != latest.fingerprint);
        let has_strangers =
            matches!(self.place, Place::Folder(_)) && files.iter().any(|file| part_number(file).is_none());
        // A file that can't be read can still be overwritten. Anything else will read it, and say why it can't.
        let (codec, untyped) =
            (codec(self.format), |column: Column| Column { guessed: true, ..column.with_kind(Kind::Text) });
        let columns = codec.columns(std::slice::from_ref(newest)).unwrap_or_default().into_iter();
        let columns = columns
            .map(|column| if codec.has_types() { Column { guessed: false, ..column } } else { untyped(column) })
            .collect();
        let (created, origins) =
            (latest.created && !is_edited && !has_strangers, files.iter().map(|file| origin(file)).collect());
        Ok(Inspection {
            table: Some(Existing { columns, key: Vec::new(), created, origins, parents: Vec::new() }),
            records: latest.records,
            stamp,
            is_edited,
        })
    }

    /// Writes the load's rows, and those of `old_files` that stay. Returns how many it took from `input`.
    fn encode(
        &self,
        out: &mut (dyn Write + Send),
        load: &Load,
        input: &Input,
        old_files: Option<&[PathBuf]>,
    ) -> Result<u64> {
        let (codec, rows, mut out) = (codec(self.format), AtomicU64::new(0), BufWriter::with_capacity(256 << 10, out));
        let new = |take: Take| {
            while let Some(batch) = input.next_arrow()? {
                rows.fetch_add(batch.num_rows() as u64, Relaxed);
                take(batch)?;
            }
            Ok(())
        };
        let abandon = &|error| input.abandon(error);
        match old_files {
            None => codec.write(&mut out, load.columns, &Batches { threads: input.readers(), feed: &new, abandon })?,
            Some(old_files) => {
                let rewrite = Rewrite { codec, load, old_files, columns: &rewrite::columns(codec, load) };
                codec.write(
                    &mut out,
                    rewrite.columns,
                    &Batches { threads: 1, feed: &|take| rewrite.feed(&new, take), abandon },
                )?;
            }
        }
        out.flush()?;
        Ok(rows.into_inner())
    }

    fn refuse_to_reshape(&self, file: &Path) -> Result<()> {
        match codec(self.format).can_rewrite(file)? {
            true => Ok(()),
            false => Err(Error::precondition(
                "adding to it would change the types, the separator or the encoding that it has",
            )
            .remedy("write to a new file")),
        }
    }

    fn commit(&self, load: &Load, input: &Input, watch: &Watch) -> Result<u64> {
        let path = self.path(load.target);
        let (state, folder) = self.folders(&path);
        let journal = Journal::open(&state, &folder, watch)?;
        let files = self.data_files(&path)?;
        if journal.number.to_string() != load.before.stamp || files.is_empty() != load.before.table.is_none() {
            return Err(load.conflict());
        }
        let keeps_rows = load.mode != WriteMode::Overwrite && !files.is_empty();
        let adds_a_part =
            matches!(self.place, Place::Folder(_)) && load.mode == WriteMode::Append && load.changes.is_empty();
        let is_idle = keeps_rows && load.changes.is_empty() && load.mode != WriteMode::Replace && input.is_empty()?;
        let mut manifest =
            Manifest { created: load.before.table.as_ref().is_none_or(|table| table.created), ..Manifest::default() };
        if keeps_rows && !is_idle && !manifest.created {
            // A new part only has to look like the others.
            files
                .iter()
                .rev()
                .take(if adds_a_part { 1 } else { files.len() })
                .try_for_each(|file| self.refuse_to_reshape(file).at(file))?;
        }
        let (mut data, mut rows) = (None, 0);
        if is_idle {
            manifest.file = journal.latest.file.clone();
            manifest.fingerprint = fingerprint(&folder.join(&manifest.file)).unwrap_or_default();
        } else {
            let old_files = keeps_rows.then_some(if adds_a_part { &[][..] } else { &files });
            let staged = data.insert(journal.stage()?);
            rows = self.encode(staged.as_file_mut(), load, input, old_files).map_err(|error| in_file(error, &path))?;
            // Taking the same name each time makes the change of a whole folder one rename.
            let part = if adds_a_part && keeps_rows {
                files.iter().filter_map(|file| part_number(file)).fold(journal.number, u64::max) + 1
            } else {
                0
            };
            manifest.file = if matches!(self.place, Place::File(_)) {
                file_name(&path)
            } else {
                format!("part-{part:06}.{}", word(&self.format))
            };
            manifest.replaced = files
                .iter()
                .map(|file| file_name(file))
                .filter(|name| !adds_a_part && *name != manifest.file)
                .collect();
        }
        manifest.records =
            load.before.records.iter().filter(|record| keeps_rows && record.owner != load.owner).cloned().collect();
        manifest.records.push(Record { owner: load.owner.into(), position: input.finish(rows)? });
        journal.commit(manifest, data).map(|()| rows)
    }
}

/// Errors of the disk are about this file. The others come from the source, and say where themselves.
fn in_file(error: Error, path: &Path) -> Error {
    if error.code == tidemill_model::Code::ResourceExhausted { error.at(path.display()) } else { error }
}

fn part_number(path: &Path) -> Option<u64> {
    path.file_stem()?.to_str()?.strip_prefix("part-")?.parse().ok()
}

impl Destination for FileDestination {
    fn traits(&self) -> Traits {
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        let is_atomic = !matches!(self.place, Place::StandardOutput);
        Traits {
            system: None,
            has_schemas: false,
            has_types: codec(self.format).has_types(),
            is_database: false,
            is_atomic,
            readers: cores,
            writers: cores,
        }
    }

    fn place(&self, target: &Table) -> String {
        self.path(target).display().to_string()
    }

    fn store_as(&self, column: &Column) -> Column {
        codec(self.format).store_as(column)
    }

    fn inspect(&self, targets: &[&Table], watch: &Watch) -> Result<Vec<Result<Inspection>>> {
        let is_output = matches!(self.place, Place::StandardOutput);
        Ok(targets
            .iter()
            .map(|target| if is_output { Ok(Inspection::default()) } else { self.inspect_one(target, watch) })
            .collect())
    }

    fn write(&self, load: &Load, input: &Input, watch: &Watch) -> Result<u64> {
        if !matches!(self.place, Place::StandardOutput) {
            return self.commit(load, input, watch);
        }
        let rows = self.encode(&mut std::io::stdout(), load, input, None)?;
        input.finish(rows).map(|_| rows)
    }
}
