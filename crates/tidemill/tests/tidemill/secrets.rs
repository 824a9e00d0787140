//! Credentials reach what needs them, and show nowhere.

use crate::support::{Database, Folder, PROGRAM, assert_has, document, said};

fn set(folder: &Folder, key: &str, value: &str) {
    let said = said(folder.command(PROGRAM, &["secret", "set", "s"]).env("TIDEMILL_KEY", key), value);
    assert_eq!(said.code, Some(0), "{}", said.err);
}

#[test]
fn no_credential_shows_in_output_logs_or_the_home() {
    let (folder, source) = (Folder::new(), Database::with("CREATE TABLE t AS SELECT 1 AS a"));
    source.sql("CREATE ROLE keeper LOGIN PASSWORD 'hunter2'; GRANT SELECT ON t TO keeper");
    let mut serve = folder.command(PROGRAM, &["serve", "--listen", "127.0.0.1:0"]);
    serve.env("SERVERS_OWN", "hunter2").env("NAMED", "hunter2");
    let _server = folder.serve_as(serve);
    set(&folder, "", "hunter2\n");
    folder.write("password.txt", "hunter2\r\n");
    let url = source.url.replace("postgres@", "keeper@");
    let sources = [
        format!("url: '{}'", url.replace('@', ":hunter2@")),
        format!("url: '{url}?password=hunter2'"),
        format!("url: '{url}', password: hunter2"),
        format!("url: '{url}', password: {{ secret: s }}"),
        format!("url: '{url}', password: {{ env: NAMED }}"),
        format!("url: '{url}', password: {{ file: password.txt }}"),
    ];
    let rest = document("Destination", "to", "url: out.db")
        + &document("Pipeline", "p", "source: { ref: from }, destination: { ref: to }")
        + &document(
            "Pipeline",
            "c",
            "command: 'PGPASSWORD=hunter2 env; test $A = $API_TOKEN', env: { A: { secret: s }, API_TOKEN: hunter2 }",
        );
    let mut shown = String::new();
    for spec in sources {
        folder.write("p.yaml", document("Source", "from", &spec) + &rest);
        for line in [
            "plan -f p.yaml",
            "apply -f p.yaml",
            "sync p --wait",
            "sync c --wait",
            "get",
            "get from",
            "get c",
            "logs c",
        ] {
            shown += &folder.ok(&line.split(' ').collect::<Vec<_>>());
        }
    }
    assert_has(&shown, &["A=********"]);
    assert!(!shown.contains("SERVERS_OWN"));
    let stored =
        folder.path(".tidemill").read_dir().unwrap().map(|file| folder.read(file.unwrap().path().to_str().unwrap()));
    assert!(!stored.chain([shown, folder.read("serve.log")]).any(|text| text.contains("hunter2")));
}

#[test]
fn a_secret_opens_only_with_its_key() {
    let (folder, keys) = (Folder::new(), ["a".repeat(64), "b".repeat(64)]);
    folder.write("p.yaml", document("Pipeline", "p", "command: 'test $A = x', env: { A: { secret: s } }"));
    let run = |key: &str| said(folder.command(PROGRAM, &["run", "-f", "p.yaml"]).env("TIDEMILL_KEY", key), "");
    assert_has(&run("").err, &["the secret s isn't set", "tidemill secret set s"]);
    set(&folder, &keys[0], "x");
    assert_eq!(run(&keys[0]).code, Some(0));
    assert_has(&run(&keys[1]).err, &["another key"]);
    assert_has(&run("").err, &["can't decrypt", "TIDEMILL_KEY"]);
    assert_has(&run("short").err, &["64 hex digits"]);
    for other in ["", &keys[1]] {
        let said = said(folder.command(PROGRAM, &["secret", "set", "t"]).env("TIDEMILL_KEY", other), "y");
        assert_has(&said.err, &["key already", "key.check"]);
    }
    assert!(!folder.path(".tidemill/key").exists());
}

#[test]
fn secrets_are_listed_by_name_and_deleted_and_their_files_are_private() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    set(&folder, "", "x");
    let _server = folder.serve();
    for file in ["key", "token", "state.db", "state.db-wal"] {
        assert_eq!(folder.path(".tidemill").join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
    assert_eq!(folder.json(&["secret", "list"])[0]["name"], "s");
    folder.ok(&["secret", "delete", "s"]);
    assert_has(&folder.fails(&["secret", "delete", "s"]), &["not_found"]);
}

#[test]
fn a_mistyped_credential_is_neither_repeated_nor_stored() {
    for spec in [
        "url: 'postgres://app:correct hunter2@localhost/x'",
        "url: 'postgresql:/app:hunter2@localhost/x'",
        "url: 'app:hunter2@localhost:5432/x'",
        "url: 'Server=db;Password=hunter2'",
        "url: postgres://app:x,hunter2@localhost/x",
        "url: postgres://localhost/x, password:hunter2",
        "url: postgres://localhost/x, password: &hunter2 ",
    ] {
        let folder = Folder::new();
        folder.write("p.yaml", document("Source", "s", spec));
        let error = folder.fails(&["apply", "-f", "p.yaml"]);
        assert!(error.contains("help:") && !error.contains("hunter2"), "{error}");
    }
}
