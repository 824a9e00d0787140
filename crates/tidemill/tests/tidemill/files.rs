//! Files as sources and destinations.

use crate::places::{Place, file_rows, sqlite_rows};
use crate::support::{Folder, PROGRAM, assert_has, said};

fn table(folder: &Folder, query: &str) -> Vec<String> {
    sqlite_rows(&folder.path("to.db"), query)
}

#[test]
fn csv_as_people_save_it_gives_the_same_table() {
    let clean = "id,city\n1,Köln\n2,\"two\nlines, \"\"quoted\"\"\"\n";
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variants: [(&str, Vec<u8>); 8] = [
        ("clean", clean.into()),
        ("marked", format!("\u{feff}{clean}").into()),
        ("unended", clean.trim_end().into()),
        ("blank lines", clean.replace("Köln\n", "Köln\n\n").into()),
        ("CRLF", clean.replace("city\n", "city\r\n").replace("Köln\n", "Köln\r\n").into()),
        ("semicolons", "id;city\n1;Köln\n2;\"two\nlines, \"\"quoted\"\"\"\n".into()),
        ("Windows-1252", clean.chars().map(|c| c as u8).collect()),
        ("UTF-16", utf16),
    ];
    for (name, bytes) in variants {
        let folder = Folder::new();
        folder.write("t.csv", bytes);
        folder.ok(&["copy", "t.csv", "to.db"]);
        assert_eq!(
            table(&folder, "SELECT typeof(id), city FROM t"),
            ["integer|Köln", "integer|two\nlines, \"quoted\""],
            "{name}"
        );
    }
}

#[test]
fn an_odd_value_keeps_its_column_text_however_late_it_comes() {
    for destination in Place::destinations().take(4) {
        let folder = Folder::new();
        folder.write("t.csv", (1..=200_000).fold("code\n".to_owned(), |text, n| text + &format!("{n}\n")) + "007\n");
        folder.ok(&destination.copy_from("t.csv", &[]));
        let rows = destination.rows(&folder);
        assert_eq!((rows.len(), rows[0].as_str()), (200_001, "007"));
    }
}

#[test]
fn a_damaged_file_is_named_and_nothing_is_committed() {
    for (name, content, expected) in [
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4"),
        ("t.csv", "a,b\n1,\"open\n2,3\n", "line 2"),
        ("t.csv", "", "t.csv"),
        ("t.parquet", "PAR1 not really PAR1", "t.parquet"),
    ] {
        let folder = Folder::new();
        folder.write(name, content);
        assert_has(&folder.fails(&["copy", name, "out.csv"]), &[name, expected]);
        assert!(!folder.path("out.csv").exists());
    }
}

#[test]
fn new_and_changed_files_replace_what_they_wrote_before() {
    for destination in Place::destinations() {
        let folder = Folder::new();
        let sync =
            || folder.json(&destination.copy_from("in/*.csv", &["--table=t", "--incremental"]))[0]["rows"].clone();
        folder.write("in/b.csv", "n,name\n1,x\n2,y\n");
        assert_eq!(sync(), 2);
        folder.write("in/a.csv", "name,n\nz,3\n");
        assert_eq!([sync(), sync()], [1, 0]);
        folder.write("in/b.csv", "n,name\n4,x\n");
        assert_eq!(sync(), 1);
        assert_eq!(destination.rows(&folder), ["3|z|a.csv", "4|x|b.csv"], "{}", destination.url());
    }
}

#[test]
fn csv_output_tells_null_from_the_empty_string() {
    let folder = Folder::new();
    Place::Sqlite("from.db")
        .execute(&folder, "CREATE TABLE t (a text, b text); INSERT INTO t VALUES ('', NULL), ('x,\"', ' ')");
    assert_eq!(folder.ok(&["copy", "from.db", "-"]), "a,b\n\"\",\n\"x,\"\"\",\" \"\n");
}

#[test]
fn a_file_of_someone_elses_is_left_alone() {
    let folder = Folder::new();
    folder.write("t.csv", "a\n1\n");
    folder.write("mine.csv", "precious\n");
    assert_has(&folder.fails(&["copy", "t.csv", "mine.csv"]), &["wasn't created by tidemill"]);
    assert_eq!(folder.read("mine.csv"), "precious\n");
}

#[test]
fn a_streams_name_cannot_climb_out_of_the_folder() {
    let folder = Folder::new();
    Place::Sqlite("from.db").execute(&folder, r#"CREATE TABLE "../up" (a integer); INSERT INTO "../up" VALUES (1)"#);
    folder.ok(&["copy", "from.db", "out"]);
    assert_eq!(file_rows(&folder.path("out/%2E.%2Fup/part-000000.parquet")), ["1"]);
}

#[test]
fn a_full_disk_is_named_and_leaves_the_old_rows() {
    for destination in Place::destinations().skip(1) {
        let folder = Folder::new();
        folder.write("t.csv", "a\n1\n");
        folder.ok(&destination.copy_from("t.csv", &[]));
        let mut random = fastrand::Rng::with_seed(1);
        folder.write("t.csv", (0..100_000).fold("a\n".to_owned(), |text, _| text + &format!("{}\n", random.i64(..))));
        // A limit on the size of files fails writes as a full disk does.
        let limited = [
            &["-c", "trap '' XFSZ; ulimit -f 200; exec \"$@\"", "sh", PROGRAM][..],
            &destination.copy_from("t.csv", &[]),
        ];
        let said = said(&mut folder.command("sh", &limited.concat()), "");
        assert_has(&said.err, &["resource_exhausted", "disk space"]);
        assert_eq!(destination.rows(&folder), ["1"]);
    }
}
