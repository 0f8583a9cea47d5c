//! The HTTP API of the real binary, through a client that is not ours.

use crate::support::live::Http;
use crate::support::rig::{eventually, observation, post, with};
use crate::support::{Folder, json_lines, ndjson};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;

const CREATE: &str = "POST /api/v1/documents";
const STREAM: &str = "POST /api/v1/ingest";
const BULK: &str = "POST /documents/bulk";

fn posts(ids: std::ops::Range<u32>) -> Value {
    ids.map(|id| post(id, "u", "")).collect()
}

/// A stream whose body has begun, and will not end until the test says so.
fn begin_stream(http: &Http, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&http.address).unwrap();
    let head = format!(
        "{STREAM} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nAuthorization: Bearer {}",
        http.key
    );
    write!(stream, "{head}\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{text}\r\n", text.len())
        .unwrap();
    stream
}

fn answer_of(mut stream: TcpStream) -> String {
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

#[test]
fn a_document_is_durable_when_it_is_answered_and_comes_back_as_it_was_sent() {
    let (folder, text) =
        (Folder::new(), post("a b:é", "u", "x").to_string().replace(r#""x""#, r#" "\u0078""#));
    let node = folder.serve("");
    let reply =
        node.http.ask_with("POST /new/document/message", &[("x-correlation-id", "c-1")], &text);
    assert_eq!(
        (reply.status, &reply.text, reply.headers["x-correlation-id"].to_str().unwrap()),
        (200, &text, "c-1")
    );
    assert_eq!(node.http.ask(CREATE, &text).headers["x-outcome"], "duplicate");
    assert_eq!(
        (node.http.ask(BULK, posts(0..20)).status, node.http.ask(STREAM, posts(20..40)).status),
        (202, 200)
    );
    node.end(Signal::KILL);
    assert_eq!(folder.run("export").out.lines().count(), 41);
    let http = &folder.serve("").http;
    assert_eq!(
        ["/document", "/api/v1/documents"]
            .map(|path| http.get(&format!("{path}/a%20b:%C3%A9")).text),
        [&*text; 2]
    );
}

#[test]
fn each_fault_has_upstreams_status_and_code() {
    let folder = Folder::new();
    let (node, valid) = (folder.serve(""), post("a", "u", ""));
    let without = |field| {
        let mut document = valid.clone();
        document.as_object_mut().unwrap().remove(field);
        document.to_string()
    };
    let changed = |fields| with(valid.clone(), fields).to_string();
    for (request, body, verdict) in [
        (CREATE, valid.to_string(), "200"),
        (CREATE, "{".into(), "400 malformed_json"),
        (CREATE, String::new(), "400 malformed_json"),
        (CREATE, "[]".into(), "400 json_object_required"),
        (CREATE, without("_id"), "422 invalid_document"),
        (CREATE, without("schema_version"), "422 schema_version_required"),
        (CREATE, changed(json!({ "schema_version": "0.8.0" })), "422 unsupported_schema_version"),
        (CREATE, changed(json!({ "nope": 1 })), "422 invalid_document_schema"),
        (CREATE, changed(json!({ "title": "other" })), "409 conflict"),
        (CREATE, " ".repeat((1 << 20) + 1), "413 request_body_too_large"),
        ("POST /new/document/user", valid.to_string(), "422 dtype_mismatch"),
        (BULK, valid.to_string(), "400 json_array_required"),
        (BULK, posts(0..501).to_string(), "413 bulk_document_limit_exceeded"),
        ("GET /documents/bulk/nope", String::new(), "404 bulk_job_not_found"),
        ("GET /document/absent", String::new(), "404 document_not_found"),
        ("GET /nowhere", String::new(), "403 access_denied"),
        ("GET /api/v1/domains/nope", String::new(), "404 domain_not_found"),
        ("GET /api/v1/tail?dtype=nope", String::new(), "400 invalid_query_parameter"),
    ] {
        assert_eq!(node.http.ask(request, &body).verdict(), verdict, "{request} {body:.200}");
    }
    let reply = node.http.ask_with(CREATE, &[("content-type", "text/plain")], valid.to_string());
    assert_eq!(
        (&*reply.verdict(), &reply.json()["status"]),
        ("415 unsupported_media_type", &json!("error"))
    );
    assert_eq!(reply.json()["correlation_id"], reply.headers["x-correlation-id"].to_str().unwrap());
    assert!(folder.run("quarantine list").out.contains(" key:admin:"));
}

#[test]
fn one_bad_document_keeps_a_whole_bulk_from_being_stored() {
    let folder = Folder::new();
    let (node, mut documents) = (folder.serve(""), posts(0..12));
    documents[7]["version"] = 0.into();
    let reply = node.http.ask(BULK, &documents);
    assert_eq!(
        (&*reply.verdict(), &reply.json()["info"]["index"]),
        ("422 invalid_document_schema", &json!(7))
    );
    assert_eq!(
        (&*folder.run("export").out, folder.run("quarantine list").out.lines().count()),
        ("", 1)
    );

    let few = node.http.ask("POST /api/v1/documents/bulk", posts(0..3));
    assert_eq!(
        (few.status, &few.json()["succeeded"], &few.json()["failed"]),
        (200, &json!(3), &json!(0))
    );
    (documents[7]["version"], documents[1]["title"]) = (1.into(), "in conflict".into());
    let many = node.http.ask(BULK, &documents).json();
    let job = node.http.get(many["status_url"].as_str().unwrap()).json();
    assert_eq!((&many["status"], &many["errors"][0]["index"]), (&json!("accepted"), &json!(1)));
    assert_eq!((&job["status"], &job["succeeded"]), (&json!("completed-with-errors"), &json!(11)));
}

#[test]
fn put_merges_and_delete_takes_derived_documents_with_it() {
    let folder = Folder::new();
    let node = folder.serve("");
    let put = |patch: Value| node.http.ask("PUT /document/a", patch);
    assert_eq!(put(json!({ "title": "t" })).status, 422);
    assert_eq!(put(post("a", "u", "http://one")).json()["status"], "created");
    let patch = json!({ "_rev": "9-x", "data": { "content": "http://two" } });
    let updated = put(patch.clone()).json();
    assert_eq!(
        (&updated["status"], &updated["document"]),
        (&json!("updated"), &post("a", "u", "http://two"))
    );
    assert_eq!(put(patch).json()["status"], "duplicate");
    assert_eq!(put(json!({ "dataset": "other" })).verdict(), "422 invalid_document_update");
    assert_eq!(node.http.ask_with("PUT /document/a", &[("if-none-match", "*")], "{}").status, 412);
    assert_eq!(
        node.http.ask(CREATE, post("a", "u", "http://one")).headers["x-outcome"],
        "duplicate"
    );

    std::thread::scope(|scope| {
        (0..24).for_each(|n| {
            drop(scope.spawn(move || put(json!({ "extensions": { n.to_string(): n } }))))
        });
    });
    assert_eq!(node.http.get("/document/a").json()["extensions"].as_object().unwrap().len(), 24);
    assert_eq!(node.http.ask("DELETE /api/v1/documents/a", "").json()["status"], "success");
    assert_eq!(
        [node.http.get("/document/a").status, node.http.ask("DELETE /document/a", "").status],
        [404; 2]
    );
    node.end(Signal::TERM);
    assert_eq!(folder.run("export --dtype relation").out, "");
}

#[test]
fn a_stream_is_answered_with_each_refusal_and_the_counts() {
    let folder = Folder::new();
    let node = folder.serve("");
    let large = post("large", "u", &"x".repeat(3 << 20)).to_string();
    let body = ndjson(starplane_bench::posts(3).take(5000).chain(["junk".into(), large]));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(body.as_bytes()).unwrap();
    let reply = node.http.ask_with(STREAM, &[("content-encoding", "gzip")], gzip.finish().unwrap());
    let [refusal, summary] = &json_lines(&reply.text)[..] else { panic!("{reply:?}") };
    assert_eq!(
        (reply.status, &refusal["line"], &refusal["error"]),
        (200, &json!(5001), &json!("invalid_json"))
    );
    let alone = Folder::with(&body).run("ingest --json in").counts();
    assert!(
        ["read", "accepted", "duplicate", "rejected"].iter().all(|it| summary[it] == alone[it]),
        "{summary}"
    );
    assert_eq!(node.http.ask_with(STREAM, &[], [0x1F, 0x8B, 8]).status, 415);
    // A client that writes all before it reads still gets its answer.
    let stranger = Http { key: "wrong".into(), ..node.http.clone() };
    assert_eq!([stranger.ask(STREAM, &body).status, node.http.ask(BULK, &body).status], [401, 413]);
    assert_eq!(node.http.ask(STREAM, body).json()["duplicate"], 5001);
    assert_eq!(node.http.ask_with(STREAM, &[("content-encoding", "br")], "x").status, 415);
}

#[test]
fn a_stream_is_stored_as_it_comes_and_a_stop_answers_it() {
    let folder = Folder::new();
    let node = folder.serve("");
    let stream = begin_stream(&node.http, &format!("{}\n{{\"cut\":", post("a", "u", "")));
    eventually(|| node.http.get("/document/a").status == 200);
    assert_eq!(node.end(Signal::TERM).status, 0);
    let answer = answer_of(stream);
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains(r#""accepted":1"#), "{answer}");
    assert_eq!(folder.run("quarantine list").out, "");
}

#[test]
fn a_client_that_falls_silent_is_let_go() {
    let folder = Folder::new();
    let node = folder.serve("http = { idle_timeout_ms = 200, connections_max = 2 }");
    let (mute, stream) =
        (TcpStream::connect(&node.http.address).unwrap(), begin_stream(&node.http, "\n"));
    assert_eq!(node.http.get("/health").status, 200);
    assert!(answer_of(stream).starts_with("HTTP/1.1 408") && !answer_of(mute).contains("200"));
}

#[test]
fn overload_is_429_with_retry_after_and_spares_other_domains() {
    let folder = Folder::new();
    let node = folder.serve("actors.'sigint/default'.mailbox.records_max = 2");
    let http = &node.http;
    assert_eq!(http.ask("POST /api/v1/domains/sigint/stop", "").json()["state"], "stopped");
    assert_eq!([1, 2, 3].map(|id| http.ask(CREATE, observation(id, "s")).status), [200, 200, 429]);
    let mixed = json!([post("p", "u", ""), observation(3, "s")]);
    for (request, stored) in [(BULK, 404), (STREAM, 200)] {
        let reply = http.ask(request, &mixed);
        assert_eq!(
            (&*reply.verdict(), reply.headers["retry-after"].to_str().unwrap()),
            ("429 overloaded", "1")
        );
        assert_eq!(http.get("/document/p").status, stored);
    }
    assert_eq!((http.get("/ready").status, http.get("/health").status), (503, 200));
    assert_eq!(
        http.ask("POST /api/v1/domains/sigint/start?generation=7", "").verdict(),
        "409 stale_component_handle"
    );
    assert_eq!(http.ask("POST /api/v1/domains/sigint/restart", "").json()["generation"], 2);
    eventually(|| http.ask(STREAM, &mixed).status == 200);
    eventually(|| {
        http.get("/api/v1/domains/sigint/state/s").json()["states"][0]["state"]["documents"] == 3
    });
    assert_eq!(
        (http.get("/ready").status, &http.get("/api/v1/domains").json()[2]["name"]),
        (200, &json!("sigint"))
    );
}

#[test]
fn only_health_and_readiness_need_no_key() {
    let folder = Folder::new();
    let node = folder.serve("");
    let near = format!("{}x", &node.http.key[..node.http.key.len() - 1]);
    let (nobody, powerless) = (
        Http { key: near, ..node.http.clone() },
        node.http.with_key(&folder, "k --scope targets:dispatch --dataset *"),
    );
    assert_eq!(["/", "/health", "/ready"].map(|path| nobody.get(path).status), [200; 3]);
    let domain =
        ["GET ", "GET /health", "GET /state/k", "POST /start", "POST /stop", "POST /restart"];
    let domain = domain.map(|it| it.replace(' ', " /api/v1/domains/bbp"));
    let others = [
        CREATE,
        STREAM,
        BULK,
        "GET /documents/bulk/x",
        "GET /document/x",
        "PUT /document/x",
        "DELETE /document/x",
        "GET /metrics",
        "GET /api/v1/status",
        "GET /api/v1/domains",
        "GET /api/v1/tail",
        "GET /api/v1/events",
        "GET /nowhere",
        "POST /owner/call",
    ];
    for request in domain.iter().map(|it| &**it).chain(others) {
        let reply = nobody.ask(request, "");
        assert_eq!(reply.headers["www-authenticate"], r#"Bearer realm="starintel""#, "{request}");
        assert_eq!(
            [reply.verdict(), powerless.ask(request, "").verdict()],
            ["401 invalid_credential", "403 access_denied"],
            "{request}"
        );
    }
}

#[test]
fn a_key_reaches_only_its_own_datasets() {
    let folder = Folder::new();
    let node = folder.serve("");
    let scopes = "documents:read,documents:write,documents:bulk,documents:delete";
    let mine = node.http.with_key(&folder, &format!("mine --scope {scopes} --dataset chat"));
    let theirs = with(post("theirs", "u", ""), json!({ "dataset": "other" }));
    assert_eq!([&mine, &node.http].map(|http| http.ask(CREATE, &theirs).status), [403, 200]);
    let takeover = with(post("theirs", "u", ""), json!({ "version": 2 }));
    let target = with(post("t", "u", ""), json!({ "dtype": "target", "data": { "target": "x" } }));
    for (request, body, status) in [
        (CREATE, &takeover, 403),
        ("PUT /document/theirs", &takeover, 403),
        ("GET /document/theirs", &json!({}), 404),
        ("DELETE /document/theirs", &json!({}), 404),
        (CREATE, &target, 403),
        (BULK, &json!([post("a", "u", ""), theirs]), 403),
        ("GET /api/v1/domains/socmint/state/u", &json!({}), 403),
    ] {
        assert_eq!(mine.ask(request, body).status, status, "{request} {body}");
    }
    let lines = json_lines(&mine.ask(STREAM, json!([takeover, post("b", "u", "")])).text);
    assert_eq!((&lines[0]["error"], &lines[1]["accepted"]), (&json!("forbidden"), &json!(1)));
    assert_eq!(
        (node.http.get("/document/theirs").json(), &*folder.run("quarantine list").out),
        (theirs, "")
    );
}

#[test]
fn restricted_documents_and_what_derives_from_them_need_the_grant() {
    let folder = Folder::new();
    let node = folder.serve("");
    node.http.ask(CREATE, post("old", "source", "http://old"));
    node.end(Signal::TERM);
    let node = folder.serve("datasets.chat.routes.message.to = 'humint'");
    let plain = node.http.with_key(
        &folder,
        "plain --scope documents:read,documents:write,documents:delete --dataset *",
    );
    let granted = node
        .http
        .with_key(&folder, "granted --scope documents:read,documents:restricted --dataset *");
    let tail = plain.open("GET /api/v1/tail", &[], b"");
    assert_eq!(plain.ask(CREATE, post("new", "source", "http://new")).status, 200);
    eventually(|| folder.run("export").out.lines().count() == 6);
    for document in json_lines(&folder.run("export").out) {
        let path = format!("/document/{}", document["_id"].as_str().unwrap());
        assert_eq!([&plain, &granted].map(|http| http.get(&path).status), [404, 200], "{path}");
        assert_eq!(plain.ask(&format!("DELETE {path}"), "").status, 404);
        assert_eq!(node.http.ask(&format!("PUT {path}"), json!({ "title": "t" })).status, 200);
        assert_eq!(plain.get(&path).status, 404, "{path} after an update");
    }
    assert_eq!(plain.ask(CREATE, with(post("new", "u", ""), json!({ "version": 2 }))).status, 403);
    assert_eq!(
        [&plain, &granted].map(|http| http.get("/api/v1/domains/humint/state/source").status),
        [404, 200]
    );
    plain.ask(CREATE, observation("open", "s"));
    let first =
        std::io::BufRead::lines(std::io::BufReader::new(tail.into_body().into_reader())).next();
    assert_eq!(first.unwrap().unwrap(), observation("open", "s").to_string());
}

#[test]
fn a_revoked_key_stops_working_at_once_even_in_an_open_stream() {
    let folder = Folder::new();
    let node = folder.serve("");
    let writer = node.http.with_key(&folder, "w --scope documents:write --dataset chat");
    let mut stream = begin_stream(&writer, &ndjson([post("before", "u", "")]));
    eventually(|| node.http.get("/document/before").status == 200);
    assert!(
        !std::fs::read_to_string(folder.path("starplane-data/keys.json"))
            .unwrap()
            .contains(&writer.key[28..])
    );
    assert_eq!([(); 2].map(|()| folder.run("key revoke w").status), [0, 2]);
    let line = ndjson([post("after", "u", "")]);
    write!(stream, "{:x}\r\n{line}\r\n0\r\n\r\n", line.len()).unwrap();
    assert!(answer_of(stream).starts_with("HTTP/1.1 401"));
    assert_eq!(
        (writer.ask(CREATE, line).status, node.http.get("/document/after").status),
        (401, 404)
    );
    assert!(
        json_lines(&folder.run("key list --json").out).iter().map(|key| &key["name"]).eq(["admin"])
    );
}

#[test]
fn metrics_have_counts_and_latency_histograms() {
    let folder = Folder::new();
    let node = folder.serve("");
    node.http.ask(STREAM, json!([post(1, "u", "http://a"), "junk"]));
    let page = || node.http.get("/metrics").text;
    eventually(|| page().contains("starplane_derived_total{actor=\"socmint/default\"} 2\n"));
    let (page, mut families) = (page(), Vec::new());
    for sample in [
        r#"records_total{outcome="rejected"} 1"#,
        r#"state_keys{actor="socmint/default",workflow="activity"} 1"#,
        r#"handling_seconds_bucket{actor="socmint/default",le="30"} 1"#,
        r#"http_requests_total{route="/api/v1/ingest",status="200"} 1"#,
        "commit_seconds_count 2",
    ] {
        assert!(page.contains(&format!("\nstarplane_{sample}\n")), "{sample} is not in\n{page}");
    }
    for line in page.lines().filter(|line| !line.starts_with("# HELP")) {
        match line.strip_prefix("# TYPE ") {
            Some(family) => families.push(family.split(' ').next().unwrap()),
            None => assert!(
                line.starts_with(families.last().unwrap())
                    && line.rsplit(' ').next().unwrap().parse::<f64>().is_ok()
            ),
        }
    }
    assert!(families.is_sorted_by(|a, b| a < b));
}
