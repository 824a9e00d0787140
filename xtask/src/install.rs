//! Finds PostgreSQL's programs, or unpacks them into a folder of ours. That needs no privileges.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::output;

/// Set to `apt` or `micromamba` to use that build even if the machine has PostgreSQL.
const INSTALL_WITH: &str = "TIDEMILL_TEST_INSTALL";

#[derive(Clone)]
pub struct Programs {
    bin: PathBuf,
    /// Where an unpacked Debian build finds the libraries that the machine lacks.
    libraries: Option<PathBuf>,
}

impl Programs {
    pub fn find_or_install() -> Result<Self> {
        let wanted = std::env::var(INSTALL_WITH).ok();
        let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
        let mut installed = debian_bins(Path::new("/")).into_iter().chain(on_path);
        if let Some(bin) = installed.find(|bin| wanted.is_none() && is_complete(bin)) {
            return Ok(Self { bin, libraries: None });
        }
        let cache = cache()?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        let is_usable = |tool: &str, name: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted == name) && output(Command::new(tool).arg("--version")).is_ok()
        };
        if is_usable("apt-get", "apt") {
            from_debian(&cache.join("debian"))
        } else if is_usable("micromamba", "micromamba") {
            from_conda_forge(&cache.join("conda-forge"))
        } else {
            bail!("found no PostgreSQL, and neither apt-get nor micromamba; put initdb, postgres and psql on the PATH")
        }
    }

    pub fn path(&self, program: &str) -> PathBuf {
        self.bin.join(program)
    }

    /// `program` is a path, and may be any that starts one of ours.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(self.libraries.iter().map(|libraries| ("LD_LIBRARY_PATH", libraries))).env("LC_ALL", "C");
        std::env::vars().filter(|(name, _)| name.starts_with("PG")).for_each(|(name, _)| _ = command.env_remove(name));
        command
    }
}

fn is_complete(bin: &Path) -> bool {
    ["initdb", "postgres", "psql"].iter().all(|program| bin.join(program).is_file())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Newest first.
fn debian_bins(root: &Path) -> Vec<PathBuf> {
    entries(&root.join("usr/lib/postgresql")).into_iter().rev().map(|version| version.join("bin")).collect()
}

/// Outside the home folder, since root's server runs as another user.
fn cache() -> Result<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let cache = PathBuf::from(format!("/var/tmp/tidemill-servers-{user}"));
    fs::create_dir_all(&cache)?;
    ensure!(cache.symlink_metadata()?.uid() == user, "{} is someone else's", cache.display());
    fs::set_permissions(&cache, fs::Permissions::from_mode(0o755))?;
    Ok(cache)
}

fn from_debian(folder: &Path) -> Result<Programs> {
    let (root, done) = (folder.join("root"), folder.join("done"));
    if !done.exists() {
        eprintln!("unpacking Debian's PostgreSQL into {}", root.display());
        ["lists/partial", "archives/partial"].iter().try_for_each(|part| fs::create_dir_all(folder.join(part)))?;
        let apt = |tool: &str, arguments: &[&str]| {
            let lists = format!("-oDir::State::Lists={}", folder.join("lists").display());
            let options = [&lists, &format!("-oDir::Cache={}", folder.display()), "-oDebug::NoLocking=1"];
            output(Command::new(tool).args(options).args(arguments).env("LC_ALL", "C"))
        };
        apt("apt-get", &["update"])?;
        let depends = apt("apt-cache", &["depends", "postgresql"])?;
        let version = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: postgresql-"));
        let version = version.context("apt knows no package postgresql")?;
        let (server, client) = (format!("postgresql-{version}"), format!("postgresql-client-{version}"));
        let download =
            ["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends", &server, &client];
        apt("apt-get", &download)?;
        for package in entries(&folder.join("archives")).iter().filter(|it| it.extension() == Some("deb".as_ref())) {
            output(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&root))?;
        }
        File::create(done)?;
    }
    let bin = debian_bins(&root).into_iter().find(|bin| is_complete(bin)).context("the packages hold no server")?;
    Ok(Programs { bin, libraries: Some(root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH))) })
}

fn from_conda_forge(prefix: &Path) -> Result<Programs> {
    let bin = prefix.join("bin");
    if !is_complete(&bin) {
        eprintln!("installing conda-forge's PostgreSQL into {}", prefix.display());
        let create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "postgresql"];
        output(Command::new("micromamba").args(create).arg("--prefix").arg(prefix))?;
    }
    Ok(Programs { bin, libraries: None })
}
