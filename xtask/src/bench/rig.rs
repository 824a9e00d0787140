//! What the jobs that move rows share: a server with a source and a target database, and a stopwatch.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use wait4::Wait4;
use xtask::Postgres;

pub(super) const COLUMNS: &str = "id bigint NOT NULL, depot integer NOT NULL, parcel uuid NOT NULL, stage text NOT NULL, \
    recipient text NOT NULL, fee numeric(10, 2) NOT NULL, distance_km double precision, insured boolean NOT NULL, \
    promised date, remark text, route jsonb, scanned_at timestamptz NOT NULL, changed_at timestamptz NOT NULL";

/// Rows of about 240 bytes. Every value follows from the id.
/// The times stay in the past for 40 million rows. Each sync would read a row of the future again.
pub(super) const VALUES: &str = "n, n * 7919 % 4000, md5(n || 'p')::uuid, (ARRAY['sorted', 'in transit', 'handed over'])[n % 3 + 1], \
    'flat ' || n * 31 % 900 || ', ' || (ARRAY['Tromsø', 'Łódź', 'Αθήνα', 'Leeds', '大阪'])[n % 5 + 1], \
    n * 613 % 50000 / 100.0, nullif(n * 271 % 9973, 7) / 13::float8, n % 9 = 0, \
    CASE WHEN n % 2 = 0 THEN date '2024-01-01' + (n % 700)::int END, \
    CASE WHEN n % 4 > 0 THEN E'Gate code, \"side\" door;\\nask for ' || md5(n || 'r') || ' at the desk' END, \
    CASE WHEN n % 6 > 0 THEN jsonb_build_object('hub', 'h' || n % 40, 'legs', n % 7) END, \
    timestamptz '2004-01-01Z' + n * interval '17.000019 s', timestamptz '2004-01-02Z' + n * interval '17.000023 s'";

/// What one turn took.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub seconds: f64,
    pub megabytes: f64,
}

impl Cost {
    pub(super) fn median(laps: &[Self]) -> Self {
        let median = |part: fn(&Self) -> f64| super::median(laps.iter().map(part));
        Self { seconds: median(|it| it.seconds), megabytes: median(|it| it.megabytes) }
    }
}

pub(super) struct Rig<'a> {
    pub tidemill: &'a Path,
    pub postgres: Postgres,
    pub folder: tempfile::TempDir,
}

/// A Source and a Destination with these specs, and a Pipeline with these streams and other fields. All are called `name`.
pub(super) fn documents(name: &str, (source, destination): (&str, &str), streams: &str, fields: &str) -> String {
    let pipeline = format!("source: {{ ref: {name}, streams: [{streams}] }}, destination: {{ ref: {name} }}, {fields}");
    [("Source", source), ("Destination", destination), ("Pipeline", &pipeline)]
        .map(|(kind, spec)| document(kind, name, spec))
        .concat()
}

pub(super) fn document(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: tidemill/v1\nkind: {kind}\nmetadata: {{ name: {name} }}\nspec: {{ {spec} }}\n")
}

impl<'a> Rig<'a> {
    pub(super) fn empty(tidemill: &'a Path, settings: &[&str]) -> Result<Self> {
        let postgres = Postgres::start(&[&["ssl=off", "autovacuum=off"], settings].concat())?;
        postgres.sql("postgres", "CREATE DATABASE source")?;
        Ok(Self { tidemill, postgres, folder: tempfile::tempdir()? })
    }

    /// Its source has the table `parcels`.
    pub(super) fn new(tidemill: &'a Path, rows: u64, settings: &[&str]) -> Result<Self> {
        let rig = Self::empty(tidemill, settings)?;
        rig.source(&(parcels("parcels", rows) + "; CREATE INDEX ON parcels (changed_at)"))?;
        rig.source("VACUUM (FREEZE, ANALYZE)")?;
        println!("{rows} rows, {} MB\n", rig.source("SELECT pg_table_size('parcels') / 1000000")?);
        Ok(rig)
    }

    pub(super) fn source(&self, sql: &str) -> Result<String> {
        self.postgres.sql("source", sql)
    }

    pub(super) fn target(&self, sql: &str) -> Result<String> {
        self.postgres.sql("target", sql)
    }

    /// The spec of a Source or a Destination for this database.
    pub(super) fn spec(&self, database: &str) -> String {
        format!("url: '{}'", self.postgres.url(database))
    }

    /// Fills the source with `count` tables, whose names are `prefix` and a number.
    pub(super) fn add_tables(&self, prefix: &str, count: u64, rows: u64) -> Result<()> {
        let each = parcels("%1$I", rows).replace(" % ", " %% ");
        self.source(&format!(
            "DO $$ BEGIN FOR n IN 1..{count} LOOP EXECUTE format($sql$ {each} $sql$, '{prefix}' || n); COMMIT; END LOOP; END $$"
        ))?;
        self.source("VACUUM (FREEZE, ANALYZE)").map(drop)
    }

    /// Empties the target database and the folder `out`.
    pub(super) fn reset(&self) -> Result<()> {
        let out = self.folder.path().join("out");
        _ = std::fs::remove_dir_all(&out);
        std::fs::create_dir(out)?;
        self.postgres.sql("postgres", "DROP DATABASE IF EXISTS target WITH (FORCE)")?;
        self.postgres.sql("postgres", "CREATE DATABASE target").map(drop)
    }

    pub(super) fn copy(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.tidemill);
        command.arg("copy").args(arguments);
        command
    }

    /// Runs the pipeline of these documents.
    pub(super) fn run(&self, documents: &str) -> Result<Command> {
        std::fs::write(self.folder.path().join("it.yaml"), documents)?;
        let mut command = Command::new(self.tidemill);
        command.args(["run", "-f", "it.yaml"]);
        Ok(command)
    }

    /// In the script, `from` and `into` are `psql` on the two databases, each in one transaction.
    pub(super) fn shell(&self, script: &str) -> Command {
        let psql = |name, database| {
            format!("{name}() {{ \"$0\" -XAtq1 -vON_ERROR_STOP=1 {} \"$@\"; }}", self.postgres.url(database))
        };
        let mut shell = self.postgres.programs.command("bash");
        shell.args(["-o", "pipefail", "-c"]).arg(format!(
            "{}; {}; {script}",
            psql("from", "source"),
            psql("into", "target")
        ));
        shell.arg(self.postgres.programs.path("psql"));
        shell
    }

    /// `pg_dump` of the tables that match, into `psql`.
    pub(super) fn dump(&self, tables: &str) -> Command {
        let (dump, url) = (self.postgres.programs.path("pg_dump"), |database| self.postgres.url(database));
        // One transaction could not hold the locks of thousands of new tables.
        self.shell(&format!(
            "{} -t '{tables}' {} | \"$0\" -Xq -vON_ERROR_STOP=1 {}",
            dump.display(),
            url("source"),
            url("target")
        ))
    }

    /// Times a whole process, once the server has written all that came before.
    pub(super) fn time(&self, mut command: Command) -> Result<Cost> {
        let log = self.folder.path().join("log");
        self.postgres.sql("postgres", "CHECKPOINT")?;
        command.current_dir(&self.folder).stdout(Stdio::null()).stderr(std::fs::File::create(&log)?);
        let started = Instant::now();
        let ended = command.spawn()?.wait4()?;
        if !ended.status.success() {
            bail!("{} failed:\n{}", command.get_program().display(), std::fs::read_to_string(log)?);
        }
        Ok(Cost {
            seconds: started.elapsed().as_secs_f64(),
            megabytes: ended.rusage.maxrss as f64 / f64::from(1 << 20),
        })
    }

    /// Gives each table of the target the primary key that it has in the source. Returns the seconds that this took.
    pub(super) fn add_missing_keys(&self) -> Result<f64> {
        let keys = "SELECT format('ALTER TABLE %s ADD %s;', conrelid::regclass, pg_get_constraintdef(oid)) \
                    FROM pg_constraint WHERE contype = 'p' AND connamespace = 'public'::regnamespace";
        let (wanted, found) = (self.source(keys)?, self.target(keys)?);
        let tables = self.target("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")?;
        let is_there = |key: &&str| tables.lines().any(|table| key.split(' ').nth(2) == Some(table));
        let missing: String = wanted.lines().filter(is_there).filter(|key| !found.contains(key)).collect();
        if missing.is_empty() { Ok(0.0) } else { Ok(self.time(self.shell(&format!("into -c '{missing}'")))?.seconds) }
    }

    /// Compares what `row` gives of a table in the two databases.
    pub(super) fn compare(&self, table: &str, row: &str) -> Result<()> {
        let digest = format!("SELECT count(*), sum(hashtext(ROW({row})::text)) FROM {table} t");
        let (wanted, found) = (self.source(&digest)?, self.target(&digest)?);
        ensure!(wanted == found, "{table} differs: {found} for {wanted}");
        Ok(())
    }

    /// For a table like `parcels`. Files and SQLite have fewer types, so values are compared in the source's.
    pub(super) fn verify(&self, table: &str) -> Result<()> {
        let row = "id::bigint, depot::int, parcel::uuid, stage, recipient, fee::numeric(10, 2), distance_km::float8, \
                   insured::text::boolean, promised::date, remark, route::jsonb, scanned_at::timestamptz, changed_at::timestamptz";
        self.compare(table, row)
    }

    /// For the tables of [`Self::add_tables`].
    pub(super) fn verify_tables(&self, prefix: &str, count: u64) -> Result<()> {
        let digests = format!(
            "SELECT md5(string_agg(query_to_xml(format('SELECT sum(hashtext(t::text)) FROM %I t', '{prefix}' || n), false, true, '')::text, ''))
             FROM generate_series(1, {count}) n"
        );
        ensure!(self.source(&digests)? == self.target(&digests)?, "the tables {prefix}* differ");
        Ok(())
    }
}

fn parcels(name: &str, rows: u64) -> String {
    format!(
        "CREATE TABLE {name} ({COLUMNS}); INSERT INTO {name} SELECT {VALUES} \
         FROM generate_series(1, {rows}::bigint) n; ALTER TABLE {name} ADD PRIMARY KEY (id)"
    )
}
