//! Keeps a server busy with runs of every kind and outcome, and fails if anything piles up.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::rig::{Rig, document, documents};
use super::server::Server;

const WARM_UP: f64 = 0.2;
const MOST_GROWTH_MIB: f64 = 8.0;
/// History is kept for 30 days, so the store grows by this much a run at most.
const STORE_BYTES_A_RUN: f64 = 8192.0;

pub fn run(tidemill: &Path, minutes: u64) -> Result<()> {
    let (rig, server) = (Rig::new(tidemill, 2000, &["wal_level=logical", "autovacuum=on"])?, Server::start(tidemill)?);
    let names = set_up(&rig, &server)?;
    let whole = Duration::from_mins(minutes);
    let [early, late] = [whole.mul_f64(WARM_UP), whole.mul_f64(1.0 - WARM_UP)].map(|length| {
        keep_busy(&rig, &server, length)?;
        at_rest(&rig, &server, &names)
    });
    let (early, late) = (early?, late?);
    println!("| at rest | after {:.0} minutes | after {minutes} |\n| --- | --- | --- |", minutes as f64 * WARM_UP);
    early.iter().zip(&late).for_each(|((what, early), (_, late))| println!("| {what} | {early:.0} | {late:.0} |"));
    let runs = late[0].1 - early[0].1;
    ensure!(runs > 60.0 * minutes as f64, "too little has run");
    for name in names.iter().filter(|name| !["missing", "fail", "hang"].contains(name)) {
        let runs = server.ask(&["runs", name, "--limit=0"])?;
        let failed: Vec<_> = runs.lines().filter(|line| line.contains("failed")).collect();
        ensure!(failed.is_empty(), "{name} has failed:\n{}", failed.join("\n"));
    }
    for ((what, early), (_, late)) in early.iter().zip(&late).skip(1) {
        let allowed = match *what {
            "memory, MiB" | "its other files, MiB" => MOST_GROWTH_MIB,
            "the store, KiB" => runs * STORE_BYTES_A_RUN / 1024.0,
            _ => 0.0,
        };
        ensure!(*late <= early + allowed, "{what} grew");
    }
    ["parcels", "merged", "followed"].into_iter().try_for_each(|table| rig.verify(table))
}

/// Returns the names of the pipelines.
fn set_up(rig: &Rig, server: &Server) -> Result<Vec<&'static str>> {
    rig.reset()?;
    rig.source("CREATE TABLE merged (LIKE parcels INCLUDING ALL); INSERT INTO merged TABLE parcels")?;
    rig.source("CREATE TABLE followed (LIKE parcels INCLUDING ALL); INSERT INTO followed TABLE parcels")?;
    let (source, target, every) = (&*rig.spec("source"), &*rig.spec("target"), "schedule: { every: 2s }");
    let query =
        "transform: { sql: [{ name: fees, query: 'select depot, sum(fee) as fee from parcels group by depot' }] }";
    let syncs = [
        ("refresh", (source, target), "{ name: parcels }", ""),
        ("merge", (source, target), "{ name: merged, sync: incremental, cursor: changed_at }", ""),
        ("follow", (source, target), "{ name: followed, sync: cdc }", ""),
        ("lake", (source, "url: lake/"), "{ name: parcels }", ""),
        ("back", ("url: seed/", "url: back.db"), "{ name: parcels }", ""),
        ("transform", (source, "url: fees.db"), "{ name: parcels }", query),
        ("missing", (source, target), "{ name: missing }", "heal: { mode: 'off' }"),
    ];
    let commands = [
        ("talk", "command: 'seq 100'"),
        ("fail", "command: 'exit 3', heal: { mode: 'off' }"),
        ("hang", "command: 'sleep 100 & sleep 100', timeout: 1s, heal: { mode: 'off' }"),
    ];
    let all =
        syncs.map(|(name, ends, streams, more)| documents(name, ends, streams, &format!("{every}, {more}"))).concat()
            + &commands.map(|(name, spec)| document("Pipeline", name, &format!("{every}, {spec}"))).concat();
    server.ask(&["copy", &rig.postgres.url("source"), "seed/", "--stream=parcels"])?;
    server.apply(&all)?;
    std::thread::sleep(Duration::from_secs(5));
    rig.target("CREATE VIEW fees AS SELECT sum(fee) FROM parcels")?;
    Ok(syncs.iter().map(|it| it.0).chain(commands.iter().map(|it| it.0)).collect())
}

fn keep_busy(rig: &Rig, server: &Server, length: Duration) -> Result<()> {
    let (started, visitor) = (Instant::now(), server.visitor()?);
    while started.elapsed() < length {
        let change = |table| format!("UPDATE {table} SET fee = fee + 1, changed_at = now() WHERE random() < 0.01;");
        rig.source(&["parcels", "merged", "followed"].map(change).concat())?;
        ["/w/default", "/w/default/pipelines/merge", "/metrics"]
            .into_iter()
            .try_for_each(|path| visitor.ask(&format!("GET {path}"), "").map(drop))?;
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}

/// Lets each pipeline catch up, pauses it, and counts what is left.
fn at_rest(rig: &Rig, server: &Server, names: &[&str]) -> Result<Vec<(&'static str, f64)>> {
    let each = |verb| names.iter().try_for_each(|name| server.ask(&[verb, name]).map(drop));
    std::thread::sleep(Duration::from_secs(6));
    each("pause")?;
    // Spare threads end after ten seconds.
    std::thread::sleep(Duration::from_secs(15));
    let (process, folder) = (server.process.id(), server.folder.path().display());
    let count = |script: String| -> Result<f64> {
        Ok(xtask::output(std::process::Command::new("sh").args(["-c", &script]))?.trim().parse()?)
    };
    let connections = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'tidemill%'";
    let tables = "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND oid >= 16384";
    let newest: serde_json::Value = serde_json::from_str(&server.ask(&["runs", "--limit=1", "--json"])?)?;
    let counts = vec![
        ("runs", newest["id"].as_f64().unwrap_or_default()),
        ("memory, MiB", server.status("VmRSS")? / 1024.0),
        ("threads", server.status("Threads")?),
        ("descriptors", count(format!("ls /proc/{process}/fd | wc -l"))?),
        ("processes in its folder", count(format!("readlink /proc/[0-9]*/cwd | grep -c '^{folder}'"))?),
        ("connections", rig.source(connections)?.parse()?),
        ("replication slots", rig.source("SELECT count(*) FROM pg_replication_slots")?.parse()?),
        ("tables in the destination", rig.target(tables)?.parse()?),
        ("files", count(format!("find '{folder}' -type f | wc -l"))?),
        ("the store, KiB", count(format!("du -k '{folder}/home/state.db' | cut -f1"))?),
        ("its other files, MiB", count(format!("du -sm --exclude=state.db --exclude=log '{folder}' | cut -f1"))?),
    ];
    each("resume").map(|()| counts)
}
