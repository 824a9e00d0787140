//! Writes one file, a folder for each stream, or standard output.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tidemill_model::{At, Code, Compression, Error, Format, Result, WriteMode, word};
use tidemill_sync::data::{Column, Kind};
use tidemill_sync::{Address, Destination, Existing, Feed, Input, Inspection, Load, Record, Table, Traits, Watch};

use crate::format::{Batches, Encoder, Manner, Take, decoder, encoder};
use crate::manifest::{Journal, Manifest, STATE, file_name, fingerprint};
use crate::rewrite::{self, Rewrite};
use crate::volume::{self, Blob, Entry, Volume};

pub struct FileDestination {
    volume: Box<dyn Volume>,
    place: Place,
    format: Format,
    encoder: &'static dyn Encoder,
}

enum Place {
    File(PathBuf),
    Folder(PathBuf),
    StandardOutput,
}

/// A stream's name as one folder's, which neither climbs out nor hides.
fn folder_name(name: &str) -> String {
    let name = name.replace('%', "%25").replace('/', "%2F").replace('\0', "%00");
    name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"))
}

fn part_number(entry: &Entry) -> Option<u64> {
    entry.path.file_stem()?.to_str()?.strip_prefix("part-")?.parse().ok()
}

impl FileDestination {
    pub fn new(address: &Address) -> Result<Self> {
        let (volume, path) = volume::of(address)?;
        let is_local = matches!(address.location, tidemill_model::Location::Files(_));
        let (place, usual) = match path {
            Some(path)
                if address.location.url().ends_with('/')
                    || is_local && path.is_dir()
                    || path.extension().is_none() && !(is_local && path.exists()) =>
            {
                (Place::Folder(path), Some(Format::Parquet))
            }
            Some(path) => {
                (Place::File(if is_local { volume.origin(&path).into() } else { path.clone() }), Format::of(&path))
            }
            None => (Place::StandardOutput, Some(Format::Csv)),
        };
        let format = address.format.or(usual).ok_or_else(|| {
            Error::invalid(format!("the extension of {} names no format", address.location.url()))
                .remedy("end it in .csv, .tsv, .jsonl, .json or .parquet, say `format` (`--format` for `copy`), or create it first if it is a folder")
        })?;
        if format == Format::Parquet && matches!(&place, Place::File(path) if Compression::of(path).is_some()) {
            return Err(Error::invalid("Parquet has a compression of its own, and takes no other")
                .remedy("end its name in .parquet"));
        }
        Ok(Self { volume, place, format, encoder: encoder(format)? })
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

    fn data_files(&self, path: &Path) -> Result<Vec<Entry>> {
        let refuse = |why: String| {
            Err(Error::precondition(why).remedy("move that away, or choose another `table`")).at(self.volume.name(path))
        };
        if !matches!(self.place, Place::Folder(_)) {
            let entry = self.volume.entry(path)?;
            return if entry.as_ref().is_some_and(|it| it.is_dir) {
                refuse("it is a folder".into())
            } else {
                Ok(Vec::from_iter(entry))
            };
        }
        let entries = self.volume.entries(path)?;
        match entries.iter().find(|it| it.is_dir || Format::of(&it.path).is_some_and(|it| it != self.format)) {
            Some(other) => {
                refuse(format!("it holds {}, which readers would take for part of the stream", file_name(&other.path)))
            }
            None => Ok(entries.into_iter().filter(|entry| Format::of(&entry.path).is_some()).collect()),
        }
    }

    /// A file that can't be read can still be overwritten. Anything else will read it, and say why it can't.
    fn columns(&self, file: Blob, is_ours: bool, watch: &Watch) -> Vec<Column> {
        let (decoder, manner) =
            (decoder(self.format), if is_ours { rewrite::manner(self.format) } else { Manner::default() });
        // In someone else's JSON, any row may bring a field of its own.
        let found = match self.encoder.carrier() {
            Some(Kind::Json) if !is_ours => decoder.survey(&[file], &[], &manner, watch),
            _ => decoder.describe(&[file], &manner, watch),
        };
        let stored = |column: Column| match self.encoder.carrier() {
            Some(kind) => Column { guessed: true, ..column.with_kind(kind) },
            None => Column { guessed: false, ..column },
        };
        found.unwrap_or_default().columns.into_iter().map(stored).collect()
    }

    fn inspect_one(&self, target: &Table, watch: &Watch) -> Result<Inspection> {
        let (volume, path) = (&*self.volume, self.path(target));
        let (state, folder) = self.folders(&path);
        let journal = volume.is_dir(&state)?.then(|| Journal::open(volume, &state, &folder, watch)).transpose()?;
        let (stamp, files) =
            (journal.as_ref().map_or(0, |journal| journal.number).to_string(), self.data_files(&path)?);
        let Some(newest) = files.last() else { return Ok(Inspection { stamp, ..Inspection::default() }) };
        let latest = journal.map_or_default(|journal| journal.latest);
        let last = files.iter().find(|file| file.path.ends_with(&latest.file)).filter(|_| !latest.file.is_empty());
        let is_edited = !latest.file.is_empty()
            && last.map(|it| fingerprint(volume.blob(it))).transpose()? != Some(latest.fingerprint);
        let has_strangers =
            matches!(self.place, Place::Folder(_)) && files.iter().any(|file| part_number(file).is_none());
        let (created, origins) = (
            latest.created && !is_edited && !has_strangers,
            files.iter().map(|file| volume.origin(&file.path)).collect(),
        );
        let columns = self.columns(volume.blob(newest), created, watch);
        // With no lock, what was seen may be parts of two commits.
        if Journal::number(volume, &state)?.to_string() != stamp {
            return Err(Error::new(Code::Aborted, format!("another writer is changing {}", volume.name(&path))));
        }
        let table = Some(Existing { columns, key: Vec::new(), created, origins, parents: Vec::new() });
        Ok(Inspection { table, records: latest.records, stamp, is_edited })
    }

    /// Writes the load's rows, and those of `old_files` that stay. Returns how many it took from `input`.
    fn encode(
        &self,
        out: &mut (dyn Write + Send),
        load: &Load,
        input: &Input,
        old_files: Option<&[Blob]>,
    ) -> Result<u64> {
        let (rows, mut out) = (AtomicU64::new(0), BufWriter::with_capacity(256 << 10, out));
        let new = |take: Take| {
            while let Some(batch) = input.next_arrow()? {
                input.sift(&batch, &mut |part| {
                    self.encoder.check(part, load.columns)?;
                    rows.fetch_add(part.num_rows() as u64, Relaxed);
                    take(part.clone())
                })?;
            }
            Ok(())
        };
        let abandon = &|error| input.abandon(error);
        match old_files {
            None => self.encoder.write(
                &mut out,
                load.columns,
                &Batches { threads: input.readers().max(1), feed: &new, abandon },
            )?,
            Some(old_files) => {
                let rewrite = Rewrite {
                    format: self.format,
                    load,
                    replaced: input.replaced,
                    old_files,
                    columns: &rewrite::columns(self.encoder, load),
                };
                let feed = &|take: Take| rewrite.feed(&new, take);
                self.encoder.write(&mut out, rewrite.columns, &Batches { threads: 1, feed, abandon })?;
            }
        }
        out.flush()?;
        Ok(rows.into_inner())
    }

    /// `name` says how it is compressed.
    fn stage(
        &self,
        staged: &Path,
        name: &str,
        encode: impl FnOnce(&mut (dyn Write + Send)) -> Result<u64>,
    ) -> Result<u64> {
        let mut draft = self.volume.create(staged)?;
        let rows = match Compression::of(name.as_ref()) {
            Some(Compression::Gzip) => {
                let mut packer = flate2::write::GzEncoder::new(&mut draft, flate2::Compression::new(3));
                encode(&mut packer).and_then(|rows| Ok(packer.finish().map(|_| rows)?))
            }
            Some(Compression::Zstd) => {
                let mut packer = zstd::Encoder::new(&mut draft, 0)?;
                encode(&mut packer).and_then(|rows| Ok(packer.finish().map(|_| rows)?))
            }
            None => encode(&mut draft),
        }?;
        draft.finish().map(|()| rows)
    }

    fn refuse_to_reshape(&self, file: Blob) -> Result<()> {
        let refusal = || {
            Error::precondition("adding to it would change the types, the separator or the encoding that it has")
                .remedy("write to a new file")
        };
        self.encoder.can_rewrite(file).and_then(|can| can.ok_or_else(refusal)).at(file)
    }

    fn commit(&self, load: &Load, input: &Input, watch: &Watch) -> Result<u64> {
        let (volume, path) = (&*self.volume, self.path(load.target));
        let (state, folder) = self.folders(&path);
        let (journal, entries) = (Journal::open(volume, &state, &folder, watch)?, self.data_files(&path)?);
        if journal.number.to_string() != load.before.stamp || entries.is_empty() != load.before.table.is_none() {
            return Err(load.conflict());
        }
        let files: Vec<_> = entries.iter().map(|entry| volume.blob(entry)).collect();
        let (keeps_rows, is_folder) =
            (load.mode != WriteMode::Overwrite && !files.is_empty(), matches!(self.place, Place::Folder(_)));
        let adds_a_part = is_folder && load.mode == WriteMode::Append && load.changes.is_empty();
        let deletes = load.mode == WriteMode::Replace && !input.replaced.1.is_empty();
        let is_idle = keeps_rows && load.changes.is_empty() && !deletes && input.is_empty()?;
        let mut manifest = Manifest { created: load.is_ours(), ..Manifest::default() };
        if keeps_rows && !is_idle && !manifest.created {
            // A new part only has to look like the others.
            files
                .iter()
                .rev()
                .take(if adds_a_part { 1 } else { files.len() })
                .try_for_each(|file| self.refuse_to_reshape(*file))?;
        }
        let (staged, mut rows) = ((!is_idle).then(|| journal.stage()), 0);
        if let Some(staged) = &staged {
            // Taking the same name each time makes the change of a whole folder one rename.
            let part = if adds_a_part && keeps_rows {
                entries.iter().filter_map(part_number).fold(journal.number, u64::max) + 1
            } else {
                0
            };
            manifest.file = if is_folder { format!("part-{part:06}.{}", word(&self.format)) } else { file_name(&path) };
            let names = entries.iter().map(|entry| file_name(&entry.path));
            manifest.replaced = names.filter(|name| !adds_a_part && *name != manifest.file).collect();
            let old_files = keeps_rows.then_some(if adds_a_part { &[][..] } else { &files });
            rows = self.stage(staged, &manifest.file, |out| self.encode(out, load, input, old_files))?;
        } else if let Some(last) =
            files.iter().find(|it| !journal.latest.file.is_empty() && it.entry.path.ends_with(&journal.latest.file))
        {
            (manifest.file, manifest.fingerprint) = (journal.latest.file.clone(), fingerprint(*last)?);
        }
        let position =
            input.finish(rows).inspect_err(|_| staged.iter().for_each(|staged| _ = volume.remove(staged)))?;
        manifest.records =
            load.before.records.iter().filter(|record| keeps_rows && record.owner != load.owner).cloned().collect();
        manifest.records.push(Record { owner: load.owner.into(), position });
        journal.commit(manifest, staged.as_deref()).map(|()| rows)
    }
}

impl Destination for FileDestination {
    fn identity(&self) -> String {
        self.place(&Table::default())
    }

    fn traits(&self) -> Traits {
        let cores = std::thread::available_parallelism().map_or(1, Into::into);
        Traits {
            system: None,
            has_schemas: false,
            has_types: self.encoder.carrier() != Some(Kind::Text),
            is_database: false,
            is_atomic: !matches!(self.place, Place::StandardOutput),
            readers: cores,
            writers: cores,
        }
    }

    fn place(&self, target: &Table) -> String {
        self.volume.name(&self.path(target))
    }

    fn store_as(&self, column: &Column) -> Column {
        self.encoder.store_as(column)
    }

    fn inspect(&self, targets: &[&Table], watch: &Watch) -> Result<Vec<Result<Inspection>>> {
        let is_output = matches!(self.place, Place::StandardOutput);
        Ok(targets
            .iter()
            .map(|target| if is_output { Ok(Inspection::default()) } else { self.inspect_one(target, watch) })
            .collect())
    }

    /// Each stream has a manifest of its own, and so a commit of its own.
    fn write(&self, loads: &[Load], feed: Feed, watch: &Watch) -> Result<()> {
        let put = |load: &Load, input: &Input| match self.place {
            Place::StandardOutput => {
                self.encode(&mut std::io::stdout(), load, input, None).and_then(|rows| input.finish(rows).map(|_| rows))
            }
            _ => self.commit(load, input, watch),
        };
        loads.iter().enumerate().try_for_each(|(at, load)| feed(at, &mut |input| put(load, input)))
    }
}
