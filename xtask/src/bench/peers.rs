//! The other tools, from PyPI.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use xtask::output;

use super::median;
use super::rig::Cost;

/// They would otherwise report their use, and look for a cloud's credentials.
const QUIET: [(&str, &str); 5] = [
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("DISABLE_TELEMETRY", "true"),
    ("DO_NOT_TRACK", "true"),
    ("INGESTR_DISABLE_TELEMETRY", "true"),
    ("RUNTIME__DLTHUB_TELEMETRY", "false"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Peer {
    Apitap,
    Ingestr,
    Dlt,
    Apscheduler,
}

impl Peer {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The folder of its programs. It is installed on first use, and kept with the build.
    fn programs(self) -> Result<PathBuf> {
        let packages: &[&str] = match self {
            Self::Apitap => &["apitap==0.63.*", "pyarrow==27.*"],
            // The latest wheels hold no program: they download one from GitHub.
            Self::Ingestr => &["ingestr==1.1.22"],
            Self::Dlt => &["dlt[postgres,parquet]==1.34.*", "adbc-driver-postgresql==1.13.*", "pyarrow==27.*"],
            Self::Apscheduler => &["apscheduler[sqlalchemy]==3.11.*"],
        };
        let folder = crate::root().join("target/peers").join(self.name());
        if std::fs::read_to_string(folder.join("packages")).ok() != Some(packages.join(" ")) {
            output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
            output(Command::new(folder.join("bin/pip")).args(["install", "--quiet"]).args(packages))?;
            std::fs::write(folder.join("packages"), packages.join(" "))?;
        }
        Ok(folder.join("bin"))
    }

    pub(super) fn program(self, name: &str) -> Result<Command> {
        let mut command = Command::new(self.programs()?.join(name));
        command.envs(QUIET);
        Ok(command)
    }

    /// Runs one of the scripts in `xtask/peers`.
    pub(super) fn script(self, name: &str, arguments: &[&str]) -> Result<Command> {
        let mut python = self.program("python")?;
        python.arg(crate::root().join("xtask/peers").join(name)).args(arguments);
        Ok(python)
    }
}

/// `call` is a Python expression on the module.
pub(super) fn apitap(call: &str) -> Result<Command> {
    let mut python = Peer::Apitap.program("python")?;
    python.args(["-c", &format!("import apitap; apitap.{call}")]);
    Ok(python)
}

/// Each end is a URI and a table.
pub(super) fn ingestr(from: (&str, &str), to: (&str, &str)) -> Result<Command> {
    let end = |side: &str, (uri, table): (&str, &str)| {
        let plain = if uri.starts_with("postgres:") { "?sslmode=disable" } else { "" };
        [format!("--{side}-uri={uri}{plain}"), format!("--{side}-table={table}")]
    };
    let mut ingestr = Peer::Ingestr.program("ingestr")?;
    ingestr.args(["ingest", "--yes", "--progress=log", "--no-load-timestamp"]);
    ingestr.args(end("source", from)).args(end("dest", to));
    Ok(ingestr)
}

/// The turns of all entrants of one job.
#[derive(Default)]
pub(super) struct Race {
    pub ours: Vec<Cost>,
    pub floor: Vec<Cost>,
    pub peers: Vec<(Peer, Cost)>,
}

impl Race {
    pub(super) const HEAD: &str = "| job | tidemill | floor | ratio | fastest peer | times as fast | memory | the peer's |\n\
        | --- | --- | --- | --- | --- | --- | --- | --- |";

    /// A peer that fails is reported, and left out.
    pub(super) fn enter(&mut self, peer: Peer, lap: Result<Cost>) {
        self.peers.extend(lap.inspect_err(|error| eprintln!("{peer:?}: {error}")).map(|cost| (peer, cost)));
    }

    pub(super) fn row(&self, job: &str) -> String {
        let (ours, floor) = (Cost::median(&self.ours), median(self.floor.iter().map(|it| it.seconds)));
        let of = |peer| Cost::median(&self.peers.iter().filter(|it| it.0 == peer).map(|it| it.1).collect::<Vec<_>>());
        let best =
            self.peers.iter().map(|(peer, _)| (peer, of(*peer))).min_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds));
        let (peer, memory) = best.map_or_else(
            || (" |".into(), String::new()),
            |(peer, Cost { seconds, megabytes })| {
                (
                    format!("{} {} | {:.1}", peer.name(), time(seconds), seconds / ours.seconds),
                    format!("{megabytes:.0} MB"),
                )
            },
        );
        let (seconds, ratio) = (time(ours.seconds), ours.seconds / floor);
        format!("| `{job}` | {seconds} | {} | {ratio:.2} | {peer} | {:.0} MB | {memory} |", time(floor), ours.megabytes)
    }
}

pub(super) fn time(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.0} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}
