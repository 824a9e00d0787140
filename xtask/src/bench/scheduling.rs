//! How late runs start when many are due at once, beside APScheduler; and what many pipelines cost.

use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use xtask::output;

use super::peers::Peer;
use super::server::Server;
use super::{Options, median};

pub const JOBS: [&str; 6] = ["burst", "shared", "fleet", "fleets", "ticks", "year"];

const FLEET: usize = 10_000;

pub fn run(tidemill: &Path, options: &Options) -> Result<()> {
    for job in options.chosen(JOBS) {
        match job {
            "burst" => bursts(tidemill, options),
            "shared" => shared(tidemill, options),
            "fleet" => fleet(tidemill, options),
            "fleets" => fleets(tidemill),
            "ticks" => ticks(tidemill),
            _ => year(tidemill),
        }?;
    }
    Ok(())
}

fn apscheduler(cost: &str, count: usize, store: &str) -> Result<String> {
    let mut script = Peer::Apscheduler.script("apscheduler_costs.py", &[cost, &count.to_string(), store])?;
    Ok(output(&mut script)?.trim().into())
}

fn bursts(tidemill: &Path, options: &Options) -> Result<()> {
    println!(
        "| due at once | tidemill | floor | APScheduler on SQLite | ratio | APScheduler in memory | all commands ended | floor |"
    );
    println!("|{}", " --- |".repeat(8));
    for count in [1, 100, 1000, FLEET] {
        let peer = |store| -> Result<f64> { Ok(apscheduler("delay", count, store)?.parse()?) };
        let lap = |_| {
            let (started, ended) = burst_on_sqlite(tidemill, count)?;
            Ok([started, bare_commit(count)?, peer("sqlite")?, peer("memory")?, ended, bare_commands(count)?])
        };
        let laps = (0..options.runs.get()).map(lap).collect::<Result<Vec<_>>>()?;
        let [ours, committed, stored, volatile, ended, spawned] =
            std::array::from_fn(|at| median(laps.iter().map(|lap| lap[at])));
        println!(
            "| {count} | {ours:.1} ms | {committed:.1} ms | {stored:.1} ms | {:.2} | {volatile:.1} ms | {ended:.0} ms | {spawned:.0} ms |",
            ours / stored
        );
    }
    println!();
    Ok(())
}

/// Milliseconds for one durable SQLite commit of a short row for each start.
fn bare_commit(count: usize) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let mut store = rusqlite::Connection::open(folder.path().join("floor.db"))?;
    store.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE starts (name, time)")?;
    let (started, starts) = (Instant::now(), store.transaction()?);
    for number in 0..count {
        let start = (format!("p{number}"), Timestamp::now().as_microsecond());
        starts.prepare_cached("INSERT INTO starts VALUES (?, ?)")?.execute(start)?;
    }
    starts.commit()?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

/// Milliseconds for `xargs` to run as many commands, on all cores.
fn bare_commands(count: usize) -> Result<f64> {
    let started = Instant::now();
    output(Command::new("sh").args(["-c", &format!("seq {count} | xargs -n1 -P$(nproc) /bin/true")]))?;
    Ok(started.elapsed().as_secs_f64() * 1e3)
}

fn shared(tidemill: &Path, options: &Options) -> Result<()> {
    let postgres = xtask::Postgres::start(&[])?;
    println!("| due at once | on PostgreSQL | on SQLite | ratio |\n| --- | --- | --- | --- |");
    for count in [1, 1000, FLEET] {
        let lap = |_| Ok([burst_on_postgres(tidemill, &postgres, count)?.0, burst_on_sqlite(tidemill, count)?.0]);
        let laps = (0..options.runs.get()).map(lap).collect::<Result<Vec<_>>>()?;
        let [shared, alone] = [0, 1].map(|at| median(laps.iter().map(|lap| lap[at])));
        println!("| {count} | {shared:.1} ms | {alone:.1} ms | {:.2} |", shared / alone);
    }
    println!();
    Ok(())
}

fn burst_on_sqlite(tidemill: &Path, count: usize) -> Result<(f64, f64)> {
    let server = Server::start(tidemill)?;
    let store = rusqlite::Connection::open(server.folder.path().join("home/state.db"))?;
    burst(&server, count, |sql| Ok(store.query_row(sql, (), |row| row.get(0))?))
}

fn burst_on_postgres(tidemill: &Path, postgres: &xtask::Postgres, count: usize) -> Result<(f64, f64)> {
    postgres.sql("postgres", "DROP SCHEMA IF EXISTS tidemill CASCADE")?;
    let url = postgres.url("postgres") + "?sslmode=disable";
    let server = Server::start_in(tidemill, Rc::new(tempfile::tempdir()?), &[format!("--state={url}")])?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (store, connection) = runtime.block_on(tokio_postgres::connect(&url, tokio_postgres::NoTls))?;
    runtime.spawn(connection);
    runtime.block_on(store.batch_execute("SET search_path = tidemill"))?;
    burst(&server, count, |sql| Ok(runtime.block_on(store.query_typed_one(sql, &[]))?.get(0)))
}

/// Milliseconds from the due time until another process can read every start in the store, and until the last end.
fn burst(server: &Server, count: usize, number: impl Fn(&str) -> Result<i64>) -> Result<(f64, f64)> {
    // A Unix time's only multiple for decades to come is itself.
    let due = Timestamp::from_second(Timestamp::now().as_second() + 3 + count as i64 / 2500)?;
    server.apply_many(count, &format!("{{ every: {}s }}", due.as_second()))?;
    let until = |sql: &str, pause| {
        while number(sql)? < count as i64 {
            ensure!(Timestamp::now().duration_since(due).as_secs() < 120, "runs are missing");
            std::thread::sleep(pause);
        }
        Ok(Timestamp::now().duration_since(due).as_secs_f64() * 1e3)
    };
    std::thread::sleep(due.duration_since(Timestamp::now()).try_into().context("the apply took too long")?);
    let started = until("SELECT coalesce(max(id), 0) FROM runs", Duration::from_micros(300))?;
    until("SELECT count(*) FROM runs WHERE finished IS NOT NULL", Duration::from_millis(100))?;
    let succeeded = "SELECT count(DISTINCT pipeline) FROM runs WHERE body LIKE '%\"state\":\"succeeded\"%'";
    ensure!([number(succeeded)?, number("SELECT count(*) FROM runs")?] == [count as i64; 2], "runs failed or doubled");
    Ok((started, (number("SELECT max(finished) FROM runs")? - due.as_microsecond()) as f64 / 1e3))
}

fn ticks(tidemill: &Path) -> Result<()> {
    println!("| ticks owed | seconds | a tick |\n| --- | --- | --- |");
    for count in [1000, 10_000] {
        let (server, started) = (Server::start(tidemill)?, Instant::now());
        let start = Timestamp::from_second(Timestamp::now().as_second() - count * 3600 - 60)?;
        let spec = serde_json::json!({
            "pipeline": { "name": "p" },
            "transform": { "cmd": ["sh"], "stdin": ["cp $tick /pfs/out"] },
            "input": { "cron": { "name": "tick", "spec": "@every 1h", "start": start } },
        });
        std::fs::write(server.folder.path().join("p.json"), spec.to_string())?;
        server.time(&["apply", "-f", "p.json"])?;
        let store = rusqlite::Connection::open(server.folder.path().join("home/state.db"))?;
        let number = |sql: &str| store.query_row(sql, (), |row| row.get::<_, i64>(0));
        while number("SELECT coalesce(max(id), 0) FROM runs WHERE finished IS NOT NULL")? < count {
            std::thread::sleep(Duration::from_millis(100));
        }
        let seconds = started.elapsed().as_secs_f64();
        ensure!(number("SELECT count(*) FROM files WHERE repo IN ('p', 'p_tick')")? == 2 * count, "files are missing");
        println!("| {count} | {seconds:.1} | {:.1} ms |", seconds * 1e3 / count as f64);
    }
    println!();
    Ok(())
}

fn fleet(tidemill: &Path, options: &Options) -> Result<()> {
    const IDLE: Duration = Duration::from_secs(20);
    let server = Server::start(tidemill)?;
    println!("| with {FLEET} pipelines | |\n| --- | --- |");
    println!(
        "| `apply` of all | {:.0} ms |",
        server.apply_many(FLEET, "{ cron: 0 3 29 2 *, timezone: Europe/Berlin }")?
    );
    server.time(&["init"])?;
    server.time(&["apply", "-f", "shop.yaml"])?;
    server.time(&["schedule", "disable", "shop/1"])?;
    let ticks = || -> Result<f64> {
        server.proc_file("stat")?.split(' ').skip(13).take(2).map(|it| Ok(it.parse::<f64>()?)).sum()
    };
    std::thread::sleep(Duration::from_secs(2));
    let before = ticks()?;
    std::thread::sleep(IDLE);
    // A tick is a hundredth of a second, so ticks a second are percent.
    let percent = (ticks()? - before) / IDLE.as_secs_f64();
    println!("| idle | {:.0} MiB, {percent:.2}% of a core |", server.status("VmRSS")? / 1024.0);
    for store in ["sqlite", "memory"] {
        println!("| APScheduler's {store} store | {} |", apscheduler("fleet", FLEET, store)?);
    }
    server.time(&["sync", "p1", "--wait"])?;
    let mut server = server.restarted(add_history)?;
    println!("\n| with a million runs too | with a server | with none |\n| --- | --- | --- |");
    let commands = [
        "status",
        "get",
        "schedule list",
        "plan -f shop.yaml",
        "apply -f shop.yaml",
        "pause p5000",
        "get p5000",
        "runs",
        "runs p5000",
        "runs --schedule nightly",
        "logs p5000",
        "why p5000",
        "next p5000",
    ];
    let timed = |server: &Server, command: &str| {
        let turns = (0..options.runs.get()).map(|_| server.time(&command.split(' ').collect::<Vec<_>>()));
        turns.collect::<Result<Vec<_>>>().map(median)
    };
    println!("| `sync shop --wait` | {:.0} ms | |", timed(&server, "sync shop --wait")?);
    let served = commands.map(|command| timed(&server, command));
    let pages = time_pages(&server, options)?;
    server.stop();
    for (command, served) in commands.into_iter().zip(served) {
        println!("| `{command}` | {:.0} ms | {:.0} ms |", served?, timed(&server, command)?);
    }
    println!("\n| page or call | |\n| --- | --- |\n{pages}");
    Ok(())
}

/// How costs grow with the number of pipelines.
fn fleets(tidemill: &Path) -> Result<()> {
    println!("| pipelines | `apply` | `status` | `get NAME` | a restart | memory |\n|{}", " --- |".repeat(6));
    for count in [FLEET, 10 * FLEET] {
        let server = Server::start(tidemill)?;
        let apply = server.apply_many(count, "{ cron: 0 3 29 2 * }")?;
        let (status, get, stopped) = (server.time(&["status"])?, server.time(&["get", "p1"])?, Instant::now());
        let server = server.restarted(|_| Ok(()))?;
        server.time(&["pause", "p1"])?;
        let (restart, memory) = (stopped.elapsed().as_millis(), server.status("VmRSS")? / 1024.0);
        println!("| {count} | {apply:.0} ms | {status:.0} ms | {get:.0} ms | {restart} ms | {memory:.0} MiB |");
    }
    println!();
    Ok(())
}

fn time_pages(server: &Server, options: &Options) -> Result<String> {
    const PAGES: &str = " ?search=p99 ?only=troubled /pipelines/p5000 /runs /runs/500000 /schedules /editor /timeline /incidents /activity";
    const CALLS: &str = "/status /status?recent=20 /pipelines /rules /runs /ledger /timeline /counts";
    let visitor = server.visitor()?;
    let paths = PAGES
        .split(' ')
        .map(|it| format!("/w/default{it}"))
        .chain(CALLS.split(' ').map(|it| format!("/v1/workspaces/default{it}")));
    let timed = |path: String| {
        let turn = |_| {
            let started = Instant::now();
            visitor.ask(&format!("GET {path}"), "")?;
            Ok(started.elapsed().as_secs_f64() * 1e3)
        };
        Ok(format!("| `{path}` | {:.0} ms |\n", median((0..options.runs.get()).map(turn).collect::<Result<Vec<_>>>()?)))
    };
    paths.chain(["/metrics".into()]).map(timed).collect()
}

/// Copies the one run of `p1`, with its entries in the ledger, a hundred times to each pipeline.
fn add_history(store: &Path) -> Result<()> {
    Ok(rusqlite::Connection::open(store)?.execute_batch(&format!(
        "BEGIN;
         CREATE TEMPORARY TABLE copies AS WITH RECURSIVE numbers (n) AS (
             SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < 100 * {FLEET})
             SELECT n + 1000 AS id, 'p' || (n % {FLEET}) AS pipeline FROM numbers;
         INSERT INTO runs SELECT c.id, workspace, c.pipeline, finished,
             json_set(body, '$.id', c.id, '$.pipeline', c.pipeline, '$.rule', '1'), '1'
             FROM copies c CROSS JOIN (SELECT * FROM runs WHERE pipeline = 'p1' LIMIT 1);
         INSERT INTO ledger (time, workspace, pipeline, body) SELECT time, workspace, c.pipeline, json_set(body, '$.pipeline', c.pipeline)
             FROM copies c CROSS JOIN (SELECT * FROM ledger WHERE pipeline = 'p1' ORDER BY id DESC LIMIT 2);
         COMMIT"
    ))?)
}

fn year(tidemill: &Path) -> Result<()> {
    let server = Server::start(tidemill)?;
    server.apply_many(1000, "{ every: 1h }")?;
    let mut simulate = Command::new(tidemill);
    simulate.args(["simulate", "-f", "many.yaml", "--json", "--from=2027-01-01", "--until=2028-01-01"]);
    let started = Instant::now();
    ensure!(
        simulate.current_dir(server.folder.path()).stdout(Stdio::null()).status()?.success(),
        "the simulation failed"
    );
    println!("\nsimulating a year of 1,000 hourly pipelines: {:.1} s", started.elapsed().as_secs_f64());
    Ok(())
}
