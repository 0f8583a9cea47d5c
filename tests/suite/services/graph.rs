use super::{changed, document, secret};
use crate::support::live::Http;
use crate::support::{Folder, json_lines, ndjson};
use serde_json::{Value, json};

fn relation(subject: &str, predicate: &str, object: &str) -> Value {
    document(
        &format!("{subject}-{object}"),
        "relation",
        json!({ "subject": subject, "predicate": predicate, "object": object }),
    )
}

fn org(id: &str) -> Value {
    document(id, "org", json!({ "name": format!("<{id}> & Co") }))
}

fn ends(part: &Value) -> Vec<String> {
    part["edges"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{}-{}", it["subject"], it["object"]).replace('"', ""))
        .collect()
}

impl Http {
    #[track_caller]
    fn around(&self, query: &str) -> String {
        let mut ends = ends(&self.answer(&format!("/api/v1/graph/neighbours?id={query}")));
        ends.sort();
        ends.join(" ")
    }

    #[track_caller]
    fn way(&self, query: &str) -> String {
        ends(&self.answer(&format!("/api/v1/graph/path?{query}"))).join(" ")
    }
}

#[test]
fn neighbours_and_paths_keep_to_a_keys_grant_and_follow_changes() {
    let folder = Folder::new();
    let node = folder.serve("");
    let (http, narrow) =
        (&node.http, node.http.with_key(&folder, "narrow --scope search:read --dataset chat"));
    http.store(&[org("a"), org("b"), org("c"), secret(org("d")), secret(org("hidden"))]);
    let elsewhere = changed(relation("a", "owns", "x"), json!({ "dataset": "other" }));
    http.store(&[
        relation("a", "owns", "b"),
        relation("c", "pays", "b"),
        relation("c", "owns", "d"),
        secret(relation("a", "pays", "d")),
        elsewhere,
    ]);
    assert_eq!([http.around("a"), narrow.around("a")], ["a-b a-d a-x", "a-b"]);
    assert_eq!(
        [
            narrow.around("a&depth=2"),
            narrow.around("b&predicate=pays"),
            narrow.around("b&direction=out")
        ],
        ["a-b c-b", "c-b", ""]
    );
    assert_eq!([http.way("from=a&to=d"), narrow.way("from=a&to=d")], ["a-d", "a-b c-b c-d"]);
    assert_eq!(
        [narrow.way("from=a&to=d&depth=2"), narrow.way("from=a&to=d&direction=out")],
        ["", ""]
    );
    assert_eq!(narrow.answer("/api/v1/graph/neighbours?id=d")["nodes"][0], json!({ "id": "d" }));
    assert_eq!(http.answer("/api/v1/graph/neighbours?id=a&limit=2")["truncated"], true);
    for (query, verdict) in [
        ("id=hidden", "404 not_found"),
        ("id=none", "404 not_found"),
        ("id=a&depth=7", "400 invalid_query_parameter"),
    ] {
        assert_eq!(narrow.get(&format!("/api/v1/graph/neighbours?{query}")).verdict(), verdict);
    }
    assert!(
        narrow
            .get("/api/v1/graph/neighbours?id=a&format=graphml")
            .text
            .contains("&lt;b&gt; &amp; Co")
    );

    http.store(&[changed(relation("a", "owns", "c"), json!({ "_id": "a-b", "version": 2 }))]);
    assert_eq!(narrow.around("a"), "a-c");
    http.ask("DELETE /document/c", "");
    assert_eq!([narrow.around("a"), narrow.way("from=a&to=b")], ["", ""]);
    let whole = folder.run("graph export").out;
    assert_eq!(
        [whole.matches("<edge ").count(), whole.matches("<node id=\"c\"").count()],
        [2, 0],
        "{whole}"
    );
    assert!(folder.run("graph path x d").out.contains("a (<a> & Co)"));
}

#[test]
fn a_shared_identifier_links_documents_until_that_is_undone_and_a_name_links_none() {
    let person = |id, scheme: &str, value: &str| {
        changed(
            document(id, "person", json!({ "name": "Same Name" })),
            json!({ "identifiers": [{ "scheme": scheme, "value": value }] }),
        )
    };
    let sent = [
        person("p1", "email", "Ops@Example.test"),
        document("e", "email", json!({ "address": "ops@example.test" })),
        changed(person("apart", "email", "ops@example.test"), json!({ "dataset": "other" })),
        person("p2", "phone", "+44 (0)20 7946 0000"),
        secret(person("p3", "tel", "0044 20-7946-0000")),
        person("p4", "name", "Same Name"),
        person("p5", "name", "Same Name"),
    ];
    let folder = Folder::with(ndjson(&sent));
    folder.run("ingest in");
    assert_eq!(ends(&json_lines(&folder.run("graph neighbours p1 --json").out)[0]), ["e-p1"]);
    let links = folder.exported("relation");
    let cited = links.iter().map(|it| {
        format!("{} {}", it["evidence"][0]["locator"], it["data"]["qualifiers"]["value"])
            .replace('"', "")
    });
    assert_eq!(
        Vec::from_iter(cited),
        ["$.data.address ops@example.test", "$.identifiers[0] +442079460000"]
    );
    assert_eq!(folder.exported("person").len(), 6);

    let node = folder.serve("");
    let (http, narrow) =
        (&node.http, node.http.with_key(&folder, "narrow --scope search:read --dataset chat"));
    assert_eq!([http.around("p2"), narrow.around("p2")], ["p2-p3", ""]);
    http.store(&[changed(person("p2", "phone", "+44 20 7946 0001"), json!({ "version": 2 }))]);
    assert_eq!(http.around("p2"), "");
    assert_eq!(
        http.ask(&format!("DELETE /document/{}", links[0]["_id"].as_str().unwrap()), "").status,
        200
    );
    http.store(&[changed(sent[0].clone(), json!({ "version": 2 }))]);
    assert_eq!(folder.run("index --rebuild").status, 0);
    assert_eq!(folder.exported("relation"), [] as [Value; 0]);
}
