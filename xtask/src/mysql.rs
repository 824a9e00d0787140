//! MariaDB or MySQL.

use anyhow::Result;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Value};

use crate::daemon::{Daemon, free_ports};
use crate::{Package, Programs, output};

/// The user `root` needs no password.
pub struct Mysql {
    pub port: u16,
    daemon: Daemon,
}

impl Mysql {
    /// Each setting is `name=value`.
    pub fn start(package: Package, settings: &[&str]) -> Result<Self> {
        let (mut daemon, [port]) = (Daemon::new(package)?, free_ports()?);
        let (program, own) =
            if package == Package::Mysql { ("mysqld", "mysqlx=off") } else { ("mariadbd", "loose-feedback=off") };
        let (base, folder) = (
            daemon.programs.path(program).ancestors().nth(2).map(|it| it.display().to_string()),
            daemon.folder.display(),
        );
        let places = [
            "--no-defaults".into(),
            format!("--basedir={}", base.unwrap_or_default()),
            format!("--datadir={folder}/data"),
            format!("--tmpdir={folder}"),
        ];
        let fixed = [
            own,
            "bind-address=127.0.0.1",
            &format!("port={port}"),
            &format!("socket={folder}/socket"),
            "secure-file-priv=",
        ];
        let arguments: Vec<_> =
            places.iter().cloned().chain(fixed.iter().chain(settings).map(|it| format!("--{it}"))).collect();
        match package {
            Package::Mysql => output(daemon.command("mysqld").args(&places).arg("--initialize-insecure"))?,
            _ => output(daemon.command("mariadb-install-db").args(&places).args([
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--skip-name-resolve",
            ]))?,
        };
        daemon.start((program, "KILL"), arguments)?;
        let server = Self { port, daemon };
        server.daemon.wait_until(|| server.sql("mysql", "SELECT 1")).map(|()| server)
    }

    /// It is killed, and recovers.
    pub fn crash(&self) -> Result<()> {
        self.daemon.kill_and_start().and_then(|()| self.daemon.wait_until(|| self.sql("mysql", "SELECT 1")))
    }

    pub fn url(&self, database: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{database}", self.port)
    }

    pub fn programs(&self) -> &Programs {
        &self.daemon.programs
    }

    /// The rows of all statements, with `|` between values and `∅` for NULL. Names may be in double quotes.
    pub fn sql(&self, database: &str, sql: &str) -> Result<String> {
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.port)
            .user(Some("root"))
            .db_name(Some(database));
        let shown = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy_owned(bytes),
            _ => "∅".into(),
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (mut link, mut lines) = (Conn::new(options.prefer_socket(false)).await?, Vec::new());
            link.query_drop("SET sql_mode = 'ANSI_QUOTES,ALLOW_INVALID_DATES', time_zone = '+00:00'").await?;
            let mut results = link.query_iter(sql).await?;
            while !results.is_empty() {
                lines.extend(
                    results.map(|row| row.unwrap().into_iter().map(shown).collect::<Vec<_>>().join("|")).await?,
                );
            }
            drop(results);
            link.disconnect().await?;
            Ok(lines.join("\n"))
        })
    }
}
