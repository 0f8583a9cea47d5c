//! HUMINT's records, timelines and reviews, through the real binary.

use crate::support::{Folder, json_lines, message};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};

const CASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/case");
const REPORT: &str = include_str!("../../config/case/4-report.md");

fn revised(revision: u8, text: &str) -> String {
    REPORT
        .replace("grade:", &format!("revision: {revision}\ngrade:"))
        .replace("The [[night foreman]]", text)
}

impl Folder {
    fn with_case() -> Self {
        let folder = Self::new();
        assert_eq!(
            folder.run(&format!("ingest --json --format report {CASE}")).counts()["accepted"],
            4
        );
        folder
    }

    fn queue(&self) -> Vec<Value> {
        json_lines(&self.run("review list --json").out)
    }

    fn timeline(&self) -> Vec<String> {
        let rows = json_lines(&self.shell("$starplane timeline --json 'north quay'").out);
        rows.iter().map(|it| format!("{} {}", it["type"], it["status"]).replace('"', "")).collect()
    }
}

#[test]
fn a_case_has_a_timeline_and_relations_that_follow_its_revisions() {
    let folder = Folder::with_case();
    assert_eq!(folder.timeline(), ["plan null", "task open", "report pending"]);
    let report = &folder.exported("document")[0];
    assert_eq!(
        [&report["date_updated"], &report["data"]["display_label"]],
        ["2026-03-14T01:30:00Z", "Three containers moved at night"]
    );
    assert_eq!([&folder.queue()[0]["grade"], &folder.queue()[0]["source"]], ["B2", "HERON"]);
    let predicates = "answers belongs-to belongs-to belongs-to involves mentions mentions mentions part-of reported-by";
    assert_eq!(folder.all("relation", "predicate").join(" "), predicates);
    let all = json_lines(&folder.run("export").out);
    assert!(all.iter().all(|it| it["handling"]["sensitive"] == true));
    assert!(
        folder
            .exported("relation")
            .iter()
            .all(|edge| all.iter().any(|it| it["_id"] == edge["data"]["object"]))
    );
    assert_eq!(
        [folder.all("org", "name"), folder.all("location", "name"), folder.all("source", "name")],
        [["Example Freight"], ["Shed 4"], ["HERON"]]
    );
    folder.decode("report", revised(2, "Someone"));
    assert_eq!(
        folder.all("relation", "predicate").iter().filter(|it| *it == "mentions").count(),
        2
    );
}

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let clean = "---\ncase: 007\ndate: 2026-03-14\ngrade: B2\npeople: [A B, 'C, D']\n---\nSeen.\n";
    let stored = |text: &str| {
        let folder = Folder::new();
        folder.decode("report", text);
        folder.exported("document")[0]["data"].clone()
    };
    let expected = stored(clean);
    assert_eq!(
        expected["attributes"],
        json!({ "type": "report", "case": "007", "reliability": "B", "credibility": "2", "people": ["A B", "C, D"] })
    );
    assert_eq!(stored(&format!("\u{feff}\r\n{}\r\n", clean.replace('\n', "\r\n"))), expected);
    assert_eq!(
        stored(
            "Case: 007\nDate: 2026-03-14\nReliability: b\nCredibility: 2\nPeople: A B; C, D\n\nSeen."
        ),
        expected
    );
    for (text, fix) in [
        (clean.replace("B2", "G9"), "from A to F"),
        (clean.replace("grade", "garde"), "did you mean `grade`"),
        (clean.replace("2026-03-14", "03/04/2026"), "write 2026-03-14"),
        (clean.replace("case: 007", "title: a: b\ncase: 1"), "line 2 cannot be read"),
        (clean.replace("case", "name"), "put a code name in `source`"),
        (clean.replace("[A B, 'C, D']", "A, B"), "could be one name or several"),
        (clean.replace("case: 007\n", ""), "lacks `case`"),
        (clean.replace("\n---", ""), "no line of `---`"),
        ("# Just a heading\n".into(), "no front matter"),
    ] {
        let ran = Folder::with(&text).run("ingest --format report in");
        assert!(ran.status == 1 && ran.out.contains(fix), "{text}: {ran:?}");
    }
}

#[test]
fn each_revision_gets_one_decision_which_says_who_made_it() {
    let folder = Folder::with_case();
    let (node, id) = (folder.serve(""), folder.queue()[0]["id"].as_str().unwrap().to_owned());
    let scopes = "--dataset humint --scope documents:read,documents:write,documents:restricted";
    let analyst = node.http.with_key(&folder, &format!("analyst {scopes}"));
    let reviewer = node.http.with_key(&folder, &format!("reviewer {scopes},cases:review"));
    let request = format!("POST /api/v1/reviews/{id}");
    let decide = |decision: Value| reviewer.ask(&request, decision).status;
    assert_eq!(
        (
            analyst.ask(&request, json!({ "approve": true })).status,
            decide(json!({ "approve": false }))
        ),
        (403, 422)
    );
    let rejection = json!({ "approve": false, "note": "Which gate?" });
    assert_eq!(
        [rejection.clone(), rejection, json!({ "approve": true })].map(decide),
        [200, 200, 409]
    );
    let mut decision = folder.exported("event").remove(0);
    assert_eq!(
        [&decision["provenance"]["created_by"], &decision["data"]["description"]],
        ["reviewer", "Which gate?"]
    );
    assert_eq!(analyst.get("/api/v1/reviews").json(), json!([]));

    // A decision can be neither forged nor overwritten.
    (decision["version"], decision["data"]["outcome"]) = (json!(2), json!("approved"));
    assert_eq!(analyst.ask("POST /api/v1/documents", &decision).status, 403);
    decision["provenance"] = json!({});
    assert_ne!(analyst.ask("POST /api/v1/documents", &decision).status, 200);

    folder.decode("report", revised(2, "the true\nname"));
    assert_eq!((folder.queue().len(), decide(json!({ "approve": true }))), (1, 409));
    folder.decode("report", revised(3, "HERON"));
    assert_eq!(decide(json!({ "approve": true, "revision": 2 })), 409);
    assert_eq!(folder.run(&format!("review approve {id}")).status, 0);
    assert_eq!(folder.timeline()[2..], ["report approved", "review rejected", "review approved"]);
    assert_eq!(
        analyst.get("/api/v1/cases/North%20Quay/timeline").json().as_array().unwrap().len(),
        5
    );
}

#[test]
fn a_key_without_the_grant_sees_nothing_of_it() {
    let folder = Folder::new();
    folder.decode("indicators", "evil.test\nkeyword,containers\n");
    let node = folder.serve("");
    let scopes = "documents:read,documents:write,documents:bulk,documents:delete,domains:read,metrics:read,watchlists:write,cases:review";
    let outsider = node.http.with_key(&folder, &format!("outsider --dataset * --scope {scopes}"));
    let [tail, events] = ["tail", "events"].map(|it| {
        BufReader::new(
            outsider.open(&format!("GET /api/v1/{it}"), &[], b"").into_body().into_reader(),
        )
    });
    assert_eq!(folder.run(&format!("ingest --format report {CASE}")).status, 0);
    folder.decode("report", revised(2, "The [[night foreman]] of secret.evil.test"));
    folder.write("bad", REPORT.replace("B2", "Z"));
    assert_eq!(folder.run("ingest --format report bad").status, 1);
    let id = folder.queue()[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(folder.run(&format!("review approve {id} --note Corroborated")).status, 0);
    assert_eq!(folder.exported("alert").len(), 2);

    let mut seen = String::new();
    for document in json_lines(&folder.run("export --dataset humint").out) {
        let path = format!("/api/v1/documents/{}", document["_id"].as_str().unwrap());
        assert_eq!(outsider.get(&path).status, 404, "{document}");
        seen.extend([
            outsider.ask(&format!("PUT {path}"), "{}").text,
            outsider.ask(&format!("DELETE {path}"), "").text,
        ]);
        let alerted =
            document["data"]["subject_ids"][0].as_str().map(|it| format!("{it}%20restricted"));
        for key in [document["data"]["canonical_key"].as_str(), alerted.as_deref(), Some("humint")]
            .into_iter()
            .flatten()
        {
            for domain in ["humint", "threat-intel"] {
                assert_eq!(
                    outsider.get(&format!("/api/v1/domains/{domain}/state/{key}")).status,
                    404
                );
            }
        }
    }
    let paths = [
        "/api/v1/status",
        "/api/v1/domains/humint",
        "/metrics",
        "/api/v1/reviews",
        "/api/v1/cases/x/timeline",
    ];
    seen.extend(paths.map(|it| outsider.get(it).text));
    seen += &outsider.ask(&format!("POST /api/v1/reviews/{id}"), json!({ "approve": true })).text;
    seen += &outsider.ask("POST /api/v1/ingest?format=report", revised(2, "Else")).text;
    let guess = outsider
        .ask("POST /api/v1/ingest?format=report", include_str!("../../config/case/1-source.md"));
    assert_eq!(guess.json()["rejected"], 1);
    let known = outsider.get("/api/v1/watchlist?indicator=evil.test").json();
    assert_eq!((&known["sightings"], &known["score"]), (&json!([]), &json!(0.7)));

    outsider.ask("POST /api/v1/documents", message("last", "evil.test"));
    let public =
        Vec::from_iter(tail.lines().map(Result::unwrap).filter(|it| !it.is_empty()).take(2));
    assert!(
        public[0].contains("\"last\"") && public[1].contains("\"occurrence_count\":1"),
        "{public:?}"
    );
    let ended = node.end(Signal::TERM);
    seen.extend(events.lines().map_while(Result::ok).chain(public).chain([ended.out, ended.err]));
    for secret in [
        "heron",
        "quay",
        "true name",
        "freight",
        "shed 4",
        "foreman",
        "secret",
        "corroborated",
        "moved at",
    ] {
        assert!(!seen.to_lowercase().contains(secret), "{secret} is in {seen}");
    }
}
