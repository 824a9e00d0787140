//! A PostgreSQL server on loopback that goes away with the process that started it, however that ends.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::{Programs, output};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
/// Runs the server until standard input closes, and then removes its folder.
const WATCHDOG: &str =
    r#"folder=$1; shift; "$@" >"$folder/log" 2>&1 & read -r _; kill -QUIT $!; wait; rm -rf "$folder""#;

/// The user `postgres` needs no password; any other does. It offers TLS, with a certificate for `localhost`.
pub struct Postgres {
    pub port: u16,
    pub programs: Programs,
    folder: PathBuf,
    watchdog: Child,
}

impl Postgres {
    /// Each setting is `name=value`.
    pub fn start(settings: &[&str]) -> Result<Self> {
        let programs = Programs::find_or_install()?;
        let folder = tempfile::Builder::new().prefix("tidemill-postgres-").tempdir_in("/tmp")?.keep();
        let user = rustix::process::getuid().is_root().then_some(NOBODY);
        chown(&folder, user, user)?;
        let as_user = |program: &Path| {
            let mut command = programs.command(program);
            user.map(|user| command.uid(user).gid(user));
            command.current_dir("/");
            command
        };
        let data = folder.join("data");
        let options = ["--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"];
        output(as_user(&programs.path("initdb")).args(options).arg(&data))?;
        let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
        let access = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n".into();
        let files = [("server.crt", identity.cert.pem()), ("server.key", identity.signing_key.serialize_pem())];
        for (name, text) in files.into_iter().chain([("pg_hba.conf", access)]) {
            fs::write(data.join(name), text)?;
            fs::set_permissions(data.join(name), fs::Permissions::from_mode(0o600))?;
            chown(data.join(name), user, user)?;
        }
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut watchdog = as_user("/bin/sh".as_ref());
        watchdog.args(["-c", WATCHDOG, "watchdog"]).arg(&folder).arg(programs.path("postgres")).arg("-D").arg(&data);
        let fixed = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "ssl=on", &format!("port={port}")];
        watchdog.args(fixed.iter().chain(settings).flat_map(|setting| ["-c", setting]));
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?;
        let (server, started) = (Self { port, programs, folder, watchdog }, Instant::now());
        while server.sql("postgres", "SELECT").is_err() {
            let log = fs::read_to_string(server.folder.join("log")).unwrap_or_default();
            ensure!(started.elapsed() < Duration::from_secs(60), "PostgreSQL didn't start:\n{log}");
            std::thread::sleep(Duration::from_millis(30));
        }
        Ok(server)
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.join("data/server.crt")
    }

    /// Prints bare rows, with `|` between values and `∅` for NULL, and stops at the first error.
    pub fn psql(&self, database: &str) -> Command {
        let mut psql = self.programs.command(self.programs.path("psql"));
        psql.args(["-XAtq", "-vON_ERROR_STOP=1", "-Pnull=∅", &self.url(database)]);
        psql.envs([("PGTZ", "UTC"), ("PGDATESTYLE", "ISO"), ("PGCLIENTENCODING", "UTF8")]);
        psql
    }

    pub fn sql(&self, database: &str, sql: &str) -> Result<String> {
        Ok(output(self.psql(database).args(["-c", sql]))?.trim_end_matches('\n').into())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        _ = self.watchdog.wait();
    }
}
