use super::{changed, secret};
use crate::support::live::Http;
use crate::support::{Folder, Ran, json_lines, message, ndjson};
use rustix::process::Signal;
use serde_json::{Value, json};

impl Folder {
    fn search(&self, query: &str, options: &str) -> Ran {
        self.command(format!("search --json {options}").trim())
            .args(["--", query])
            .output()
            .unwrap()
            .into()
    }
}

impl Http {
    #[track_caller]
    fn found(&self, query: &str) -> String {
        let hits = self.answer(&format!("/search?q={query}"));
        let mut ids: Vec<_> =
            hits["rows"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap()).collect();
        assert_eq!(hits["total_rows"], ids.len());
        ids.sort();
        ids.join(" ")
    }
}

fn on(day: u8, document: Value) -> Value {
    changed(document, json!({ "date_updated": format!("2026-03-{day:02}T12:00:00Z") }))
}

#[test]
fn words_phrases_fields_times_and_datasets_are_searched() {
    let folder = Folder::with(ndjson([
        on(1, message("a", "The ferry left the north quay")),
        on(
            2,
            changed(
                message("b", "North of the Quay, a café, ferry ferry"),
                json!({ "title": "Harbour" }),
            ),
        ),
        on(
            3,
            changed(
                message("c", "港口的渡轮 from ops@example.test"),
                json!({ "dataset": "other", "title": "İstanbul Αθήνας ёлка مُحَمَّد O'Brien", "sources": [{ "metadata": { "port": 443 } }] }),
            ),
        ),
    ]));
    folder.run("ingest in");
    for (query, options, expected) in [
        ("ferry", "", "b a"),
        ("ferry", "--sort oldest", "a b"),
        ("ferry OR left", "--sort relevance", "a b"),
        ("QUAY north", "", "b a"),
        ("\"north quay\"", "", "a"),
        ("ferry -cafe", "", "a"),
        ("ferry AND NOT cafe", "", "a"),
        ("left OR -ferry", "", "c a"),
        ("-ferry", "", "c"),
        ("istanbul ΑΘΗΝΑΣ елка محمد O'Brien 443", "", "c"),
        ("date_updated:{2026-03-01 TO 2026-03-02]", "", "b"),
        ("title:harbour", "", "b"),
        ("content:harbour", "", ""),
        ("data.content:left dtype:message", "", "a"),
        ("渡轮", "", "c"),
        ("\"ops@example.test\"", "", "c"),
        ("*", "--dataset other", "c"),
        ("*", "--since 2026-03-02 --until 2026-03-03", "b"),
        ("date_updated:[2026-03-02 TO *]", "", "c b"),
    ] {
        let ran = folder.search(query, options);
        let ids: Vec<_> =
            json_lines(&ran.out).iter().map(|it| it["_id"].as_str().unwrap().to_owned()).collect();
        assert_eq!((ran.status, &*ids.join(" ")), (0, expected), "{query} {options}: {ran:?}");
    }
    for (query, options, problem) in [
        ("\"north", "", "close each quote"),
        ("titel:x", "", "did you mean `title`?"),
        ("dtype:mesage", "", "is not a dtype"),
        ("fer*", "", "wildcard"),
        (" ", "", "from 1 to 4096 bytes"),
        ("((((((((((a))))))))))", "", "8 levels"),
        ("a", "--since yesterday", "is not a time"),
        ("a", "--dtype mesage", "is not a dtype"),
        ("a", "--limit 101", "from 1 to 100"),
        ("a", "--bookmark x", "not one that a search gave"),
    ] {
        let ran = folder.search(query, options);
        assert!(ran.status == 2 && ran.err.contains(problem), "{query}: {ran:?}");
    }
}

#[test]
fn search_keeps_to_a_keys_grant_and_follows_updates_and_deletions() {
    let folder = Folder::new();
    let node = folder.serve("");
    let http = &node.http;
    let other = changed(message("other", "ferry"), json!({ "dataset": "other" }));
    http.store(&[
        message("a", "ferry"),
        message("b", "ferry"),
        secret(message("secret", "ferry")),
        other,
    ]);
    let narrow = http.with_key(&folder, "narrow --scope search:read --dataset chat");
    let trusted =
        http.with_key(&folder, "trusted --scope search:read,documents:restricted --dataset chat");
    assert_eq!(
        [http, &narrow, &trusted].map(|it| it.found("ferry")),
        ["a b other secret", "a b", "a b secret"]
    );
    assert_eq!(
        [narrow.found("dataset:other"), narrow.found("*&dataset=other&tenant=default")],
        ["", ""]
    );
    let reader = http.with_key(&folder, "reader --scope documents:read --dataset chat");
    assert_eq!(reader.get("/search?q=ferry").verdict(), "403 access_denied");
    assert_eq!(
        narrow.get("/api/v1/documents/search?q=%22a").verdict(),
        "400 invalid_query_parameter"
    );

    http.store(&[changed(message("a", "barge"), json!({ "version": 2 }))]);
    assert_eq!(http.ask("DELETE /document/b", "").status, 200);
    assert_eq!([narrow.found("ferry"), narrow.found("barge")], ["", "a"]);

    // An index that is stopped says so, and shows nothing that has since been taken away.
    assert_eq!(folder.run("stop transports/search").status, 0);
    http.store(&[
        secret(changed(message("a", "barge"), json!({ "version": 3 }))),
        message("c", "barge"),
    ]);
    let stale = narrow.get("/search?q=barge").json();
    assert!(stale["behind_bytes"].as_u64() > Some(0) && stale["rows"] == json!([]), "{stale}");
    assert!(folder.search("barge", "").err.contains("this lacks the last"));
    assert_eq!(http.get("/ready").status, 200);
    assert_eq!(folder.run("start transports/search").status, 0);
    assert_eq!(narrow.found("barge"), "c");
    assert_eq!(folder.run("index --rebuild").status, 0);
    assert_eq!(http.found("*"), "a c other secret");
}

#[test]
fn pages_have_each_document_once_after_kills_and_damage() {
    let folder = Folder::new();
    for round in 0..3 {
        let node = folder.serve("");
        let some = |from| {
            Vec::from_iter((from..from + 40).map(|it| message(&format!("m{round}-{it}"), "ferry")))
        };
        node.http.store(&some(0));
        node.http.answer("/search?q=ferry");
        node.http.store(&some(40));
        node.end(Signal::KILL);
    }
    assert!(folder.search("ferry", "").err.contains("240 match"));
    folder.write("starplane-data/search/meta.json", "{");
    let (node, mut ids, mut from) = (folder.serve(""), Vec::new(), Some(String::new()));
    while let Some(more) = from {
        let page = node.http.answer(&format!("/search?q=ferry&limit=100{more}"));
        ids.extend(page["rows"].as_array().unwrap().iter().map(|it| it["doc"]["_id"].to_string()));
        from = page["bookmark"].as_str().map(|it| format!("&bookmark={it}"));
    }
    assert_eq!([ids.len(), std::collections::BTreeSet::from_iter(&ids).len()], [240; 2]);
}
