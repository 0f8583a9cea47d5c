//! The engine as a library: plans, other transforms, explicit updates and deletions.

use serde_json::{Value, json};
use starplane_codec::Limits as DocumentLimits;
use starplane_pipeline::transform::{Adapter, Definition, HttpUrl, Limit, Limits, Role, Run};
use starplane_pipeline::{Counts, Engine, Plan, PlanError, Reader, Settings};
use starplane_runtime::{CoreMap, SystemClock};
use starplane_store::{HostDisk, Intent, Kind, Options, Record, Snapshot};
use std::sync::Arc;
use tempfile::TempDir;

fn post(version: u64, user: &str, content: &str) -> Value {
    json!({
        "_id": "post", "dataset": "d", "dtype": "message", "schema_version": "0.9.0", "version": version,
        "date_added": "2026-01-01T00:00:00Z", "date_updated": "2026-01-01T00:00:00Z",
        "sources": [], "evidence": [], "data": { "user": user, "content": content },
    })
}

fn start(directory: &TempDir, transforms: &[Definition]) -> Engine {
    // Five executors share the CPUs at hand, so that there are several shards on any host.
    let mut cores = CoreMap::for_host(None);
    cores.data = cores.data.into_iter().cycle().take(5).collect();
    let (disk, clock) = (HostDisk::at(directory.path()), Arc::new(SystemClock));
    let settings = Settings { disk, clock, cores, store: Options::default() };
    Engine::start(Plan::link(DocumentLimits::default(), transforms).unwrap(), settings).unwrap()
}

fn send(engine: &Engine, intent: Intent, documents: &[Value]) -> Counts {
    let (text, mut counts) = (json!(documents).to_string(), Counts::default());
    let (source, answers) = engine.source(intent);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut reader =
                Reader::new(DocumentLimits::default(), |chunk| engine.wait(source.send(chunk)));
            reader.read("test", text.as_bytes(), || true).unwrap();
            reader.flush().unwrap();
        });
        while let Some(answer) = engine.wait(answers.next()).unwrap() {
            counts += answer.counts;
        }
    });
    counts
}

fn stored(directory: &TempDir, dtype: &str) -> Vec<(Record, Value)> {
    let records = Snapshot::open(HostDisk::at(directory.path())).unwrap().documents().unwrap();
    let records = records.map(Result::unwrap).filter(|record| record.dtype() == dtype);
    records.map(|record| (record.clone(), serde_json::from_slice(&record.body).unwrap())).collect()
}

/// The hosts that the current relations point to, sorted.
fn mentioned(engine: &Engine, directory: &TempDir) -> Vec<String> {
    engine.settle().unwrap();
    let urls = stored(directory, "url");
    let host = |(_, relation): (Record, Value)| {
        let (_, url) =
            urls.iter().find(|(_, url)| url["_id"] == relation["data"]["object"]).unwrap();
        url["data"]["host"].as_str().unwrap().to_owned()
    };
    let mut hosts: Vec<_> = stored(directory, "relation").into_iter().map(host).collect();
    hosts.sort();
    hosts
}

#[test]
fn a_relation_follows_its_source_through_updates_and_deletion() {
    let directory = TempDir::new().unwrap();
    let engine = start(&directory, &[HttpUrl::definition()]);
    send(&engine, Intent::Ingest, &[post(1, "u", "http://a http://b")]);
    assert_eq!(mentioned(&engine, &directory), ["a", "b"]);
    send(&engine, Intent::Ingest, &[post(2, "u", "http://b http://c")]);
    assert_eq!(mentioned(&engine, &directory), ["b", "c"]);
    assert_eq!(send(&engine, Intent::Replace, &[post(1, "u", "http://a")]).updated, 1);
    assert_eq!(mentioned(&engine, &directory), ["a"]);
    send(&engine, Intent::Ingest, &[post(3, "u", "no link"), post(4, "u", "http://d")]);
    assert_eq!(mentioned(&engine, &directory), ["d"]);
    engine.apply(|batch| batch.delete("post", 1)).unwrap();
    assert_eq!(mentioned(&engine, &directory), [""; 0]);
    assert_eq!(stored(&directory, "url").len(), 4);
}

#[test]
fn the_last_version_decides_even_when_versions_go_to_different_shards() {
    let directory = TempDir::new().unwrap();
    let engine = start(&directory, &[HttpUrl::definition()]);
    let versions: Vec<_> = (1..=500)
        .map(|n| post(n, &format!("u{n}"), &format!("http://h{} http://all", n % 7)))
        .collect();
    assert_eq!(
        send(&engine, Intent::Ingest, &versions),
        Counts { accepted: 1, updated: 499, ..Counts::default() }
    );
    assert_eq!(mentioned(&engine, &directory), ["all", "h3"]);
    assert!(stored(&directory, "relation").iter().all(|(_, relation)| relation["version"] == 500));
}

#[test]
fn what_derives_from_a_restricted_document_is_restricted() {
    let directory = TempDir::new().unwrap();
    let engine = start(&directory, &[HttpUrl::definition()]);
    let mut secret = post(1, "u", "http://a");
    secret["handling"] = json!({ "visibility": "internal" });
    for (source, restricted) in [(secret, true), (post(2, "u", "http://a"), false)] {
        send(&engine, Intent::Ingest, std::slice::from_ref(&source));
        engine.settle().unwrap();
        for (dtype, kind) in
            [("message", Kind::Sent), ("url", Kind::Placeholder), ("relation", Kind::Derived)]
        {
            let (record, document) = stored(&directory, dtype).remove(0);
            assert_eq!((record.label.kind, record.label.restricted), (kind, restricted));
            assert_eq!(document["handling"], source["handling"]);
        }
    }
    assert_eq!(stored(&directory, "message")[0].0.key(), "u");
}

/// Emits one `document` with these members, and then panics if it is told to.
struct Scripted(&'static str, bool);

impl Adapter for Scripted {
    fn id(&self) -> &'static str {
        "scripted.v1"
    }

    fn emits(&self) -> &'static [&'static str] {
        &["document"]
    }

    fn run(&self, run: &mut Run) -> Result<(), Limit> {
        let id = format!("made:{}:{}", self.0.len(), run.source().id());
        run.emit(|out| out.document(Role::Follower, &id, "document", |out| _ = out.raw(self.0)))?;
        assert!(!self.1, "on purpose");
        Ok(())
    }
}

fn define(adapter: impl Adapter + 'static, dtype: &str, path: &str) -> Definition {
    Definition {
        adapter: Arc::new(adapter),
        selectors: vec![(dtype.into(), vec![path.into()])],
        limits: Limits::default(),
    }
}

#[test]
fn a_failing_transform_harms_no_other_and_invalid_output_is_quarantined() {
    let directory = TempDir::new().unwrap();
    let crashing = define(Scripted(r#""data":{}"#, true), "message", "data.content");
    let invalid = define(Scripted(r#""data":{"nope":1}"#, false), "message", "data.content");
    let engine = start(&directory, &[crashing, invalid, HttpUrl::definition()]);
    send(&engine, Intent::Ingest, &[post(1, "u", "http://a")]);
    let done = engine.stop().unwrap();
    assert_eq!((done.derived, done.failed, done.refused), (2, 1, 1));
    assert_eq!(stored(&directory, "document").len(), 0);
}

#[test]
fn derived_documents_go_through_transforms_too() {
    let directory = TempDir::new().unwrap();
    let first = define(Scripted(r#""data":{"body":"http://a"}"#, false), "message", "data.content");
    let engine = start(&directory, &[first, define(HttpUrl, "document", "data.body")]);
    send(&engine, Intent::Ingest, &[post(1, "u", "text")]);
    assert_eq!(mentioned(&engine, &directory), ["a"]);
    engine.apply(|batch| batch.delete("post", 1)).unwrap();
    assert_eq!(mentioned(&engine, &directory), [""; 0]);
}

#[test]
fn a_bad_plan_is_refused_with_its_reason() {
    let link =
        |dtype, path| Plan::link(DocumentLimits::default(), &[define(HttpUrl, dtype, path)]).err();
    assert_eq!(link("url", "data.content"), Some(PlanError::Cycle("url")));
    assert!(matches!(link("post", "data.content"), Some(PlanError::Dtype { .. })));
    assert!(
        link("message", "data.links").unwrap().to_string().ends_with("the field is not a string")
    );
    assert!(
        link("message", "data.contnet").unwrap().to_string().ends_with("did you mean `content`?")
    );
    assert_eq!(link("message", "title"), None);
}

#[test]
fn output_far_larger_than_its_input_does_not_jam_the_engine() {
    let directory = TempDir::new().unwrap();
    let engine = start(&directory, &[HttpUrl::definition()]);
    let links: String = (0..128).map(|n| format!("http://h{n} ")).collect();
    let mut posts = vec![post(1, "one hot key", &links); 400];
    posts.iter_mut().enumerate().for_each(|(n, post)| post["_id"] = json!(format!("post{n}")));
    send(&engine, Intent::Ingest, &posts);
    assert_eq!(engine.stop().unwrap().derived, 400 * 128 + 128);
}
