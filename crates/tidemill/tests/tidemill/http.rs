//! Declared APIs, against mocks on loopback.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use xtask::{Asked, Reply, Web};

use crate::places::sqlite_rows;
use crate::support::{Folder, assert_has, document, eventually};

type Answer = fn(&Asked) -> Reply;

const RUN: &[&str] = &["run", "-f", "p.yaml"];
const SECRET: &str = "s3cr3t/+x";

fn records(ids: Range<usize>) -> Value {
    ids.map(|id| json!({ "id": id })).collect()
}

/// `URL` stands for the mock's.
fn declare(web: &Web, http: &str, pipeline: &str) -> Folder {
    let folder = Folder::new();
    let documents = document("Source", "api", &format!("http: {{ baseUrl: URL/v1, {http} }}"))
        + &document("Destination", "to", "url: to.db")
        + &document("Pipeline", "p", &format!("destination: {{ ref: to }}, source: {{ ref: api, {pipeline}"));
    folder.write("p.yaml", documents.replace("URL", &web.url));
    folder
}

const FULL: &str = "}";
const INCREMENTAL: &str = "streams: [{ name: t, sync: incremental }] }";

fn rows(folder: &Folder, sql: &str) -> Vec<String> {
    sqlite_rows(&folder.path("to.db"), sql)
}

#[test]
fn each_kind_of_paging_goes_on_until_the_api_says_so() {
    let cases: [(&str, Answer); 7] = [
        ("cursor: { from: $.next, param: after }", |asked| match asked.param("after") {
            "" => Reply::ok(json!({ "data": records(0..4), "next": "a b&c" })),
            "a b&c" => Reply::ok(json!({ "data": [], "next": 7 })),
            "7" => Reply::ok(json!({ "data": records(4..5), "next": "z" })),
            _ => Reply::ok(json!({ "data": records(5..9), "next": null })),
        }),
        ("page: { param: page }", |asked| {
            let pages = [0..4, 4..5, 5..9, 0..0];
            Reply::ok(json!({ "data": records(pages[asked.number("page").unwrap() - 1].clone()) }))
        }),
        ("page: { param: page, start: 0, more: $.more }", |asked| {
            let page = asked.number("page").unwrap();
            Reply::ok(json!({ "data": records([0..4, 0..0, 4..9][page].clone()), "more": page < 2 }))
        }),
        ("offset: { param: skip }", |asked| {
            let from = asked.number("skip").unwrap();
            Reply::ok(json!({ "data": records(from..9.min(from + 1 + from % 3)) }))
        }),
        ("offset: { param: skip, total: $.total }", |asked| {
            let from = asked.number("skip").unwrap();
            Reply::ok(json!({ "data": records(from..from + 3), "total": 9 }))
        }),
        ("linkHeader: true", |asked| match asked.param("p") {
            "" => Reply::ok(json!({ "data": records(0..4) })).with("link", "<?p=2>; rel=\"next\""),
            _ => Reply::ok(json!({ "data": records(4..9) })).with("link", "<t>; rel=\"prev\""),
        }),
        ("nextUrl: $.links.next", |asked| match &*asked.path {
            "/v1/t" => Reply::ok(json!({ "data": records(0..4), "links": { "next": "/moved" } })),
            "/moved" => Reply::new(308, "").with("location", "/rest"),
            _ => Reply::ok(json!({ "data": records(4..9), "links": {} })),
        }),
    ];
    for (pagination, answer) in cases {
        let web = Web::start(answer).unwrap();
        let stream =
            format!("streams: [{{ name: t, path: /t, records: '$.data[*]', pagination: {{ {pagination} }} }}]");
        let folder = declare(&web, &stream, FULL);
        folder.ok(RUN);
        assert_eq!(rows(&folder, "SELECT count(*), sum(id) FROM t"), ["9|36"], "{pagination}");
    }
}

#[test]
fn each_kind_of_credential_is_sent_and_never_shown() {
    for (auth, sent) in [
        ("bearer: SECRET", "Bearer s3cr3t/+x"),
        ("basic: { username: u, password: SECRET }", "Basic dTpzM2NyM3QvK3g="),
        ("header: { name: X-Key, value: SECRET }", SECRET),
        ("query: { name: key, value: SECRET }", SECRET),
    ] {
        let echo = |asked: &Asked| [asked.header("authorization"), asked.header("x-key"), asked.param("key")].concat();
        let web = Web::start(move |asked| Reply::new(401, format!("{} is wrong", echo(asked)))).unwrap();
        let http = format!("auth: {{ {} }}, streams: [{{ name: t, path: t }}]", auth.replace("SECRET", SECRET));
        let folder = declare(&web, &http, FULL);
        let shown = folder.fails(RUN) + &folder.ok(&["apply", "-f", "p.yaml"]) + &folder.ok(&["get", "api"]);
        assert_eq!(echo(&web.asked()[0]), sent);
        assert_has(&shown, &["unauthenticated", "******** is wrong", "check `auth`"]);
        assert!(!shown.contains("s3cr3t") && !shown.contains("dTpz"), "{shown}");
    }
}

#[test]
fn a_token_is_renewed_when_it_is_refused() {
    static GRANTED: AtomicUsize = AtomicUsize::new(0);
    let web = Web::start(|asked| {
        if asked.path == "/token" {
            let count = GRANTED.fetch_add(1, Relaxed) + 1;
            assert_has(&asked.body, &[&format!("refresh_token=refresh{}", count - 1), "client_secret=hush"]);
            return Reply::ok(
                json!({ "access_token": format!("token{count}"), "refresh_token": format!("refresh{count}") }),
            );
        }
        match (asked.number("page").unwrap(), asked.header("authorization")) {
            (page @ 1, "Bearer token1") | (page @ 2, "Bearer token2") => Reply::ok(records(page..page + 1)),
            (3, "Bearer token2") => Reply::ok("[]"),
            _ => Reply::new(401, "{}"),
        }
    });
    let auth = "auth: { oauth2: { tokenUrl: URL/token, clientId: me, clientSecret: hush, refreshToken: refresh0 } }";
    let stream = "streams: [{ name: t, path: t, pagination: { page: { param: page } } }]";
    let web = web.unwrap();
    let folder = declare(&web, &format!("{auth}, {stream}"), FULL);
    folder.ok(RUN);
    assert_eq!((rows(&folder, "SELECT id FROM t"), GRANTED.load(Relaxed)), (vec!["1".into(), "2".into()], 2));
}

#[test]
fn a_bad_answer_is_a_clear_error_and_the_position_stays() {
    let elsewhere = Web::start(|_| Reply::ok("{}")).unwrap();
    let url = elsewhere.url.clone();
    let bad = move |case: usize| match case {
        0 => Reply::ok("<html>Sign in</html>"),
        1 => Reply::ok("{\"data\": [{\"id\": 3"),
        2 => Reply::ok(" ".repeat(65 << 20)),
        3 => Reply::ok(json!({ "data": [], "next": "/v1/t?page=2" })),
        4 => Reply::new(302, "").with("location", &url),
        5 => Reply::ok(json!({ "data": [], "next": url })),
        6 => Reply::ok(json!({ "error": "no" })),
        7 => Reply::ok(json!({ "data": [1] })),
        8 => Reply::new(429, "{}").with("retry-after", 0),
        9 => Reply::new(429, "{}").with("retry-after", 86_400),
        10 => Reply::new(302, "").with("location", "/v1/t?page=2"),
        _ => Reply::ok(json!({ "data": [] })),
    };
    static CASE: AtomicUsize = AtomicUsize::new(99);
    let web = Web::start(move |asked| match (asked.param("page"), asked.param("since")) {
        ("", "") => Reply::ok(json!({ "data": [{ "id": 1, "at": 5000 }] })),
        ("", "4000") => Reply::ok(json!({ "data": [{ "id": 2, "at": 9000 }], "next": "/v1/t?page=2" })),
        _ => bad(CASE.load(Relaxed)),
    });
    let stream = "name: t, path: t, records: $.data, key: [id], cursor: { field: at, param: since }, pagination: { nextUrl: $.next }";
    let web = web.unwrap();
    let folder = declare(&web, &format!("auth: {{ bearer: hush }}, streams: [{{ {stream} }}]"), INCREMENTAL);
    folder.ok(RUN);
    let expected = [
        "isn't JSON",
        "isn't JSON",
        "larger than 64 MiB",
        "the same link came twice",
        "a redirect leads elsewhere",
        "its next link leads elsewhere",
        "has nothing at $.data",
        "other than objects",
        "rate-limited",
        "rate-limited",
        "302",
    ];
    for (case, expected) in expected.into_iter().enumerate() {
        CASE.store(case, Relaxed);
        assert_has(&folder.fails(RUN), &["t: /v1/t", expected]);
        assert_eq!(rows(&folder, "SELECT id FROM t"), ["1"]);
    }
    CASE.store(99, Relaxed);
    folder.ok(RUN);
    assert_eq!((rows(&folder, "SELECT sum(id) FROM t"), elsewhere.asked().len()), (vec!["3".into()], 0));
}

#[test]
fn a_request_that_is_not_answered_is_made_again() {
    let web = Web::start(|asked| match asked.nth {
        0 => {
            std::thread::sleep(Duration::from_secs(60));
            Reply::ok("[]")
        }
        1 => Reply::new(503, ""),
        _ => Reply::ok(records(0..3)),
    });
    let web = web.unwrap();
    let folder = declare(&web, "streams: [{ name: t, path: t }]", FULL);
    folder.ok(RUN);
    assert_eq!(rows(&folder, "SELECT count(*) FROM t"), ["3"]);
}

#[test]
fn values_keep_their_form_and_a_late_field_is_kept() {
    let web = Web::start(|asked| match asked.number("page").unwrap() {
        1 => Reply::ok(records(0..5000)),
        2 => Reply::ok(
            "[{\"id\": 9007199254740993,\n \"zip\": \"01067\", \"tags\": [1,\n{\"a\": null}], \"fee\": 0.10000000000000000001}]",
        ),
        _ => Reply::ok("[]"),
    });
    let web = web.unwrap();
    let folder = declare(&web, "streams: [{ name: t, path: t, pagination: { page: { param: page } } }]", FULL);
    folder.ok(RUN);
    assert_eq!(
        rows(&folder, "SELECT id, zip, json(tags), fee FROM t WHERE id > 5000"),
        ["9007199254740993|01067|[1,{\"a\":null}]|0.10000000000000000001"]
    );
}

#[test]
fn a_first_load_goes_on_from_its_last_window() {
    static QUOTA: AtomicUsize = AtomicUsize::new(2);
    let web = Web::start(|asked| match QUOTA.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
        Ok(_) => Reply::ok(json!([{ "id": asked.param("from"), "at": asked.param("from") }])),
        Err(_) => Reply::new(429, "{}").with("retry-after", 86_400),
    });
    let cursor = "cursor: { field: at, param: from, endParam: to, format: date, start: 2020-01-01, window: 366d }";
    let web = web.unwrap();
    let folder = declare(&web, &format!("streams: [{{ name: t, path: t, key: [id], {cursor} }}]"), INCREMENTAL);
    assert_has(&folder.fails(RUN), &["resource_exhausted"]);
    assert_eq!(rows(&folder, "SELECT id FROM t ORDER BY 1"), ["2020-01-01", "2021-01-01"]);
    QUOTA.store(1000, Relaxed);
    folder.ok(RUN);
    let windows: Vec<_> = web.asked().iter().map(|it| format!("{} {}", it.param("from"), it.param("to"))).collect();
    assert_eq!(windows[1..4], ["2021-01-01 2022-01-02", "2022-01-02 2023-01-03", "2022-01-02 2023-01-03"]);
    assert_eq!(rows(&folder, "SELECT count(*) FROM t"), [(windows.len() - 1).to_string()]);
}

#[test]
fn a_child_is_read_for_each_record_of_its_parent() {
    let web = Web::start(|asked| match &*asked.path {
        "/v1/tickets" => Reply::ok(json!([{ "id": "a/../b" }, { "id": 2 }])),
        path => Reply::ok(json!([{ "path": path, "region": asked.param("region"), "body": asked.body }])),
    });
    let notes = "name: notes, path: '/tickets/{id}/notes', fromParent: { ticket: id }, params: { region: '${region}' }, \
                 method: POST, body: { in: ['${region}'] }";
    let web = web.unwrap();
    let streams = format!("streams: [{{ name: tickets, path: /tickets }}, {{ {notes} }}]");
    let folder = declare(&web, &streams, "streams: [{ name: notes }] }, variables: { region: 'e\"u&x=1' }");
    folder.ok(RUN);
    let rest = "e\"u&x=1|{\"in\":[\"e\\\"u&x=1\"]}";
    assert_eq!(
        rows(&folder, "SELECT path, region, body FROM notes ORDER BY 1"),
        [format!("/v1/tickets/2/notes|{rest}"), format!("/v1/tickets/a%2F..%2Fb/notes|{rest}")]
    );
    assert_eq!(rows(&folder, "SELECT count(DISTINCT ticket) FROM notes"), ["2"]);
}

#[test]
fn streams_share_the_rate_limit() {
    let web = Web::start(|asked| {
        Reply::ok(asked.number("page").filter(|it| *it < 10).map_or(json!([]), |it| records(it..it + 1)))
    });
    let stream = |name| format!("{{ name: {name}, path: {name}, pagination: {{ page: {{ param: page }} }} }}");
    let web = web.unwrap();
    let folder =
        declare(&web, &format!("rateLimit: 10/s, streams: [{}]", ["a", "b", "c"].map(stream).join(", ")), FULL);
    let started = std::time::Instant::now();
    folder.ok(RUN);
    let asked = web.asked();
    assert_eq!(asked.len(), 30);
    assert!(asked.iter().all(|it| it.at - started >= Duration::from_millis(100) * it.nth as u32));
}

#[test]
fn heal_slows_a_source_that_keeps_refusing() {
    let web = Web::start(|_| Reply::new(429, "{}").with("retry-after", 0)).unwrap();
    let pipeline = "}, firstSync: false, schedule: { every: 1h }";
    let folder = declare(&web, "rateLimit: 200/s, streams: [{ name: t, path: t }]", pipeline);
    folder.ok(&["apply", "-f", "p.yaml"]);
    let server = folder.serve();
    (0..3).for_each(|_| assert_has(&folder.fails(&["sync", "p", "--wait"]), &["rate-limited"]));
    drop(server);
    let _server = folder.serve();
    assert_has(&folder.ok(&["overrides", "p"]), &["source.rateLimit", "1/2"]);
    assert_has(&folder.ok(&["plan", "-f", "p.yaml"]), &["source.rateLimit"]);
    assert_has(&folder.ok(&["incidents", "--open"]), &["has set source.rateLimit to 1/2", "3 runs in a row"]);
    let started = std::time::Instant::now();
    folder.fails(&["sync", "p", "--wait"]);
    assert!(web.asked()[19].at - started >= Duration::from_millis(40));
    assert_has(&folder.ok(&["overrides", "remove", "p", "source.rateLimit"]), &["removed heal's override"]);
    eventually("the incident's end", || (!folder.ok(&["incidents", "--open"]).contains("heal")).then_some(()));
}

#[test]
fn a_bad_declaration_is_refused_with_its_field() {
    let web = Web::start(|_| Reply::ok("[]")).unwrap();
    for (http, expected) in [
        ("rateLimit: fast, streams: []", "http.rateLimit"),
        ("streams: [{ name: t, path: t, records: 'data[' }]", "http.streams[0].records"),
        ("streams: [{ name: t, path: t }, { name: t, path: u }]", "http.streams[0].name"),
        ("streams: [{ name: t, path: 'u/{id}/t' }]", "http.streams[0]"),
        ("streams: [{ name: t, path: t, cursor: { field: a, param: b, window: 1d } }]", "http.streams[0].cursor"),
        ("streams: [{ name: t, path: t, params: { a: '${nope}' } }]", "nope"),
    ] {
        assert_has(&declare(&web, http, FULL).fails(&["apply", "-f", "p.yaml"]), &[expected]);
    }
}

#[test]
fn an_answer_that_may_hide_records_fails_the_run() {
    let cases: [(&str, Answer, &str); 6] = [
        ("records: '$.data[*]'", |_| Reply::ok(json!({ "data": null, "errors": [1] })), "mayLackRecords"),
        ("records: $.data", |_| Reply::ok(json!({ "data": null })), "mayLackRecords"),
        ("", |_| Reply::ok(json!({ "ok": false, "error": "no" })), "has an error"),
        ("", |_| Reply::ok(records(0..1)).with("link", "<?q=Zürich>; rel=next"), "pagination: linkHeader"),
        (
            "pagination: { cursor: { from: $.n, param: n, more: $.typo } }",
            |_| Reply::ok(records(0..1)),
            "nothing at $.typo",
        ),
        ("params: { api_key: 's3cr3t/+x' }", |asked| Reply::new(400, asked.param("api_key")), "********"),
    ];
    for (settings, answer, expected) in cases {
        let web = Web::start(answer).unwrap();
        let folder = declare(&web, &format!("streams: [{{ name: t, path: t, {settings} }}]"), FULL);
        assert_has(&folder.fails(RUN), &[expected]);
        assert!(!(folder.ok(&["apply", "-f", "p.yaml"]) + &folder.ok(&["get", "api"])).contains(SECRET));
    }
}

#[test]
fn windows_within_the_look_back_are_read_to_the_present() {
    let now = jiff::Timestamp::now().as_second() as usize;
    let web = Web::start(move |asked| {
        let (from, to) = (asked.number("from").unwrap(), asked.number("to").unwrap());
        let times = (0..20).map(|age| now - 60 - age * 86_400).filter(|at| (from..to).contains(at));
        Reply::ok(times.map(|at| json!({ "at": at })).collect::<Value>())
    })
    .unwrap();
    let cursor =
        format!("{{ field: at, param: from, endParam: to, format: unix, start: {}, window: 2d }}", now - 21 * 86_400);
    let streams = format!("streams: [{{ name: t, path: t, key: [at], cursor: {cursor} }}]");
    let folder = declare(&web, &streams, "streams: [{ name: t, sync: incremental, lookback: 7d }] }");
    for _ in 0..2 {
        folder.ok(RUN);
        assert_eq!(rows(&folder, "SELECT count(*) FROM t"), ["20"]);
    }
}

#[test]
fn a_parent_without_children_is_passed_over_only_if_that_is_declared() {
    let web = Web::start(|asked| match &*asked.path {
        "/v1/t" => Reply::ok(json!([{ "id": 1 }, { "id": 2 }])),
        "/v1/t/1/c" => Reply::ok(records(0..3)),
        _ => Reply::new(404, ""),
    })
    .unwrap();
    let streams = |more| format!("streams: [{{ name: t, path: t }}, {{ name: c, path: 't/{{id}}/c', {more} }}]");
    assert_has(&declare(&web, &streams(""), FULL).fails(RUN), &["404", "mayLackRecords"]);
    let folder = declare(&web, &streams("mayLackRecords: true"), FULL);
    assert_eq!((folder.ok(RUN), rows(&folder, "SELECT count(*) FROM c")).1, ["3"]);
}

#[test]
fn a_clients_secret_is_offered_in_each_form_and_a_spent_grant_is_named() {
    // The header is `me:s3cr3t%2F%2Bx`.
    let web = Web::start(|asked| match (asked.path.as_str(), asked.header("authorization")) {
        ("/token", _) if asked.body.contains("spent") => Reply::new(400, json!({ "error": "invalid_grant" })),
        ("/token", "Basic bWU6czNjcjN0JTJGJTJCeA==") => Reply::ok(json!({ "access_token": "granted" })),
        (_, "Bearer granted") => Reply::ok(records(0..1)),
        _ => Reply::new(401, json!({ "error": "invalid_client" })),
    });
    let web = web.unwrap();
    let with = |more: &str| {
        let auth = format!("oauth2: {{ tokenUrl: URL/token, clientId: me, clientSecret: '{SECRET}', {more} }}");
        declare(&web, &format!("auth: {{ {auth} }}, streams: [{{ name: t, path: t }}]"), FULL)
    };
    with("").ok(RUN);
    assert_has(&with("refreshToken: spent").fails(RUN), &["invalid_grant"]);
}
