//! Variables, from their documents to a command's environment.

use crate::support::{Folder, assert_has, document, eventually};

#[test]
fn the_rule_overrides_the_defaults_and_a_manual_run_has_its_own() {
    let folder = Folder::new();
    let _server = folder.serve();
    folder.apply(&document(
        "Pipeline",
        "p",
        r#"command: 'echo "$who $twice $day ($_PREVIOUS_DUE_TIME) ${_LAST_SUCCESS_TIME:+again}" >>out',
  variables: { who: default, n: 1, twice: { expr: "$n * 2" }, day: { expr: "ToString(CurrentTime(), 'MM-dd Z')" } },
  schedule: { cron: 0 0 * * *, timezone: Asia/Tokyo, start: 2026-01-01, end: 2026-01-03, catchUp: all, variables: { who: rule } }"#,
    ));
    eventually("both runs", || {
        (folder.runs("p").iter().filter(|run| run["state"] == "succeeded").count() == 2).then_some(())
    });
    folder.ok(&["sync", "p", "--wait", "--var", "n=21", "--var", "day=$(touch ran); 'x"]);
    let expected = "rule 2 01-01 +0900 () \nrule 2 01-02 +0900 (2025-12-31T15:00:00Z) again\ndefault 42 $(touch ran); 'x () again\n";
    assert_eq!(folder.read("out"), expected);
    assert_eq!(folder.runs("p")[2]["variables"]["twice"], "42");
    assert_has(&folder.fails(&["sync", "p", "--var", "whom=x"]), &["no variable \"whom\""]);
    assert_has(&folder.fails(&["sync", "p", "--var", "n=many"]), &["variables: twice: expected a number"]);
}

#[test]
fn plan_refuses_variables_that_cannot_work() {
    for (fields, expected) in [
        ("variables: { a: { expr: 'Nope()' } }", "spec: variables.a: at character 1: there is no function Nope"),
        ("variables: { a: { expr: $b } }", "spec: variables.a: there is no variable $b"),
        ("variables: { a: { expr: $b }, b: { expr: $a } }", "circle"),
        ("variables: { a: { expr: \"AddDuration(CurrentTime(), '1D')\" } }", "a: AddDuration"),
        ("variables: { a: 1.10 }", "in quotes"),
        ("variables: { _RUN_ID: 1 }", "can't name a variable"),
        ("variables: { db_password: hunter2 }", "looks like a credential"),
        ("schedule: { every: 1h, variables: { a: 1 } }", "spec: schedule.variables: the pipeline has no variable"),
    ] {
        let folder = Folder::new();
        folder.write("p.yaml", document("Pipeline", "p", &format!("command: 'true', {fields}")));
        let error = folder.fails(&["plan", "-f", "p.yaml"]);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}
