//! Managing documents, with no server running.

use crate::support::{Folder, PROGRAM, assert_has, document, said, sync_documents};

fn command(name: &str, schedule: &str) -> String {
    document("Pipeline", name, &format!("command: 'true', schedule: {{ {schedule} }}"))
}

#[test]
fn each_change_makes_a_version_and_the_same_document_none() {
    let folder = Folder::new();
    let applied = ["every: 1h", "every: 60m", "every: 2h"].map(|rule| folder.apply(&command("p", rule)));
    let name = "workspaces/default/pipelines/p";
    assert_eq!(
        applied,
        [format!("created {name}\n"), format!("unchanged {name}\n"), format!("changed {name} (version 2)\n")]
    );
    assert_eq!(folder.apply(&folder.ok(&["get", "p"])), format!("unchanged {name}\n"));
}

#[test]
fn one_bad_document_keeps_all_from_being_stored() {
    let dangling = document("Pipeline", "q", "source: { ref: nowhere }, destination: { ref: nowhere }");
    for (bad, expected) in [
        (
            command("q", "cron: 0 25 * * *"),
            "invalid_argument: p.yaml#2: spec: schedule.cron: \"0 25 * * *\" isn't a cron",
        ),
        (command("q", "evry: 1h"), "spec: schedule.evry: unknown field; the nearest is `every`"),
        (command("q", "at: 2020-01-01"), "spec: schedule: at: 2020-01-01T00:00:00Z has passed"),
        (command("q", "every: 1m, start: 2020-01-01, catchUp: all"), "spec: schedule: start: catching up since then"),
        (dangling, "p.yaml#2: spec: source.ref: there is no Source named nowhere"),
    ] {
        let folder = Folder::new();
        folder.write("p.yaml", command("p", "every: 1h") + &bad);
        for verb in ["plan", "apply", "serve"] {
            let listen: &[&str] = if verb == "serve" { &["--listen", "127.0.0.1:0"] } else { &[] };
            assert_has(&folder.fails(&[&[verb, "-f", "p.yaml"], listen].concat()), &[expected, "p.yaml:10"]);
        }
        assert_eq!(folder.ok(&["get"]), "");
    }
}

#[test]
fn plan_says_what_would_change_and_stores_nothing() {
    let folder = Folder::new();
    folder.write("p.yaml", command("p", "every: 1w") + &command("q", "cron: 0 0 13 * FRI"));
    assert_has(
        &folder.ok(&["plan", "-f", "p.yaml"]),
        &["create workspaces", "next due: ", "no time zone", "Thursdays", "either"],
    );
    assert!(!folder.path(".tidemill").exists());
    folder.apply(&command("p", "every: 1h"));
    assert_has(
        &folder.ok(&["plan", "-f", "p.yaml"]),
        &["change workspaces", "spec.schedule.every: \"1h\" -> \"168h\""],
    );
}

#[test]
fn a_source_in_use_is_not_deleted_and_a_shared_name_needs_its_kind() {
    let folder = Folder::new();
    folder.apply(&(sync_documents("in", "out", "", "") + &document("Source", "p", "url: elsewhere")));
    assert_has(&folder.fails(&["delete", "from"]), &["failed_precondition", "pipelines/p uses"]);
    assert_has(&folder.fails(&["delete", "p"]), &["sources/p or pipelines/p"]);
    ["pipelines/p", "from", "to", "p"].into_iter().for_each(|name| _ = folder.ok(&["delete", name]));
    assert_has(&folder.fails(&["get", "p"]), &["not_found"]);
}

#[test]
fn workspaces_are_apart() {
    let folder = Folder::new();
    folder.apply(&command("p", "every: 1h"));
    assert_eq!(folder.json(&["status"]).len(), 1);
    assert_eq!(folder.json(&["status", "--workspace", "other"]).len(), 0);
}

#[test]
fn documents_come_from_folders_and_standard_input_with_paths_from_their_own_place() {
    let folder = Folder::new();
    folder.write("all/deep/p.yml", document("Source", "s", "url: data"));
    folder.write("all/dbt_project.yml", "name: not ours\n");
    folder.ok(&["apply", "-f", "all"]);
    assert!(folder.json(&["get", "s"])[0]["spec"]["url"].as_str().unwrap().ends_with("/all/deep/data"));
    let said = said(&mut folder.command(PROGRAM, &["apply", "-f", "-"]), &command("p", "every: 1h"));
    assert_has(&(said.out + &said.err), &["created", "nothing runs until `tidemill serve`"]);
}

#[test]
fn next_gives_due_times_of_a_rule_or_a_pipeline() {
    let folder = Folder::new();
    folder.apply(&command("p", "cron: 30 2 * * *, timezone: Europe/Berlin"));
    for rule in [&["p"][..], &["--cron", "30 2 * * *", "--timezone", "Europe/Berlin"]] {
        let times = folder.ok(&[&["next", "--json", "--from", "2027-03-27T12:00:00Z", "-n", "1"], rule].concat());
        assert_eq!(times, "{\"time\":\"2027-03-28T01:00:00Z\",\"local\":\"2027-03-28T03:00:00+02:00\"}\n");
    }
}

#[test]
fn wrong_usage_exits_with_two() {
    for arguments in
        [&["frobnicate"][..], &["apply"], &["next"], &["serve", "--slots", "0"], &["copy", "a", "b", "--write", "x"]]
    {
        assert_eq!(Folder::new().run(arguments).code, Some(2), "{arguments:?}");
    }
}

#[test]
fn schema_and_completions_cover_the_product() {
    assert_has(&Folder::new().ok(&["schema"]), &["json-schema.org", "stallTimeout", "maxConnections"]);
    assert_has(&Folder::new().ok(&["completions", "bash"]), &["--cursor", "backup"]);
}
