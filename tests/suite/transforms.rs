//! Transforms in a node: the acceptance criteria of bounded transforms, each under its own name,
//! and how derived documents follow their sources.

use crate::support::Folder;
use crate::support::live::Http;
use crate::support::probes::Lever;
use crate::support::rig::{Rig, eventually, post, with};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use starplane::domain::CallError;
use starplane::transform::{Adapter, Definition, HttpUrl, Limit, Limits, Role, Run};
use starplane::{Catalog, ConfigError};
use starplane_pipeline::Terms;
use starplane_runtime::Host;
use starplane_runtime::supervision::{HandleError, Reason};
use starplane_store::{Intent, Kind};
use std::io::BufRead;
use std::sync::Arc;
use std::time::Duration;

pub const DECLARATION: &str = r#"; Links in the titles of chat messages
(actor titles
  (:runtime native
   :handler extract.http-url.v1
   :accepts (org.starintel/message@1)
   :produces (org.starintel/url@1 org.starintel/relation@1)
   :restart permanent
   :mailbox (bounded 256)
   :capabilities (emit-documents)
   :metadata ((transformVersion "1.0.0") (selectors "title summary")
              (maxInputBytes 65536) (maxCandidates 4) (maxOutputs 128))))
"#;
pub const SELECTION: &str = "manifests = ['titles.star']\n[datasets.chat.transforms.titles]\n";

fn declared(declaration: &str) -> Folder {
    let folder = Folder::new();
    folder.write("titles.star", declaration);
    folder
}

fn refusal(declaration: &str, settings: &str) -> ConfigError {
    let config = format!("{SELECTION}{settings}");
    declared(declaration).plan_on(&Host::detect(), &starplane::builder(), &config).err().unwrap()
}

fn titled(id: &str, title: &str) -> Value {
    with(post(id, "u", ""), json!({ "title": title }))
}

fn version(version: u64, user: &str, content: &str) -> Value {
    with(post("post", user, content), json!({ "version": version }))
}

/// Emits one `document` with these members, and then does as its function says.
struct Scripted<F>(&'static str, F);

impl<F: Fn() + Send + Sync> Adapter for Scripted<F> {
    fn id(&self) -> &'static str {
        self.0
    }

    fn emits(&self) -> &'static [&'static str] {
        &["document"]
    }

    fn run(&self, run: &mut Run) -> Result<(), Limit> {
        let id = format!("made:{}:{}", self.0.len(), run.source().id());
        run.emit(|out| out.document(Role::Follower, &id, "document", |out| _ = out.raw(self.0)))?;
        self.1();
        Ok(())
    }
}

const EMPTY: &str = r#""data":{}"#;

fn define(name: &str, adapter: impl Adapter + 'static, dtype: &str, path: &str) -> Definition {
    let (selectors, limits) = (vec![(dtype.into(), vec![path.into()])], Limits::default());
    Definition {
        name: name.into(),
        adapter: Arc::new(adapter),
        selectors,
        limits,
        declared_digest: None,
    }
}

/// Transforms run in the order of their names, so `urls` comes after this one.
fn scripted(members: &'static str, then: impl Fn() + Send + Sync + 'static) -> Catalog {
    starplane::builder().transform(define(
        "scripted",
        Scripted(members, then),
        "message",
        "data.content",
    ))
}

#[test]
fn configured_validated_documents_actually_reach_the_transform_pipeline() {
    let rig = declared(DECLARATION).start(&starplane::builder(), SELECTION);
    let elsewhere = with(titled("b", "http://other-dataset"), json!({ "dataset": "other" }));
    rig.send([
        titled("a", "http://chosen"),
        elsewhere,
        with(titled("c", "http://invalid"), json!({ "version": 0 })),
    ]);
    assert_eq!(rig.mentioned(), ["http://chosen/"]);
}

#[test]
fn transform_semantics_are_immutable_typed_starlang_first_and_manifest_linked() {
    let digest = |declaration: &str, settings: &str| {
        let rig =
            declared(declaration).start(&starplane::builder(), &format!("{SELECTION}{settings}"));
        rig.send([titled("a", "http://a")]);
        rig.stored("relation")[0].1["provenance"]["metadata"]["definition_digest"].clone()
    };
    let plain = digest(DECLARATION, "");
    let moved = DECLARATION
        .replace(":restart permanent", "; moved")
        .replace(":runtime", ":restart\tpermanent :runtime");
    assert_eq!(digest(&format!("\u{feff}{}", moved.replace('\n', "\r\n")), ""), plain);
    assert_ne!(digest(&DECLARATION.replace("1.0.0", "1.0.1"), ""), plain);
    assert_ne!(digest(DECLARATION, "selectors = ['title']"), plain);

    assert!(
        refusal(&DECLARATION.replace("summary", "tags"), "")
            .problem
            .ends_with("does not have as a string")
    );
    assert!(
        refusal(&DECLARATION.replace(" org.starintel/relation@1", ""), "")
            .problem
            .contains("is not what")
    );
    for widening in ["candidates_max = 5", "selectors = ['data.content']", "accepts = ['user']"] {
        assert_eq!(refusal(DECLARATION, widening).line, Some(3), "{widening}");
    }
}

#[test]
fn no_arbitrary_host_callback_or_raw_actor_ref_in_transform_configuration() {
    for (old, new, line, problem) in [
        ("extract.http-url.v1", "/usr/bin/curl", 4, "is not an installed adapter"),
        ("extract.http-url.v1", "(lambda (document) document)", 4, "a name belongs here"),
        ("extract.http-url.v1", "#'match-fn", 4, "is not StarLang"),
        ("native", "external", 3, "beyond the subset"),
        (":restart permanent", ":endpoint \"/user/domains/cyber\"", 7, "beyond the subset"),
        (
            "(maxOutputs 128)",
            "(routingKey \"documents.new.url\")",
            11,
            "is not a transform's setting",
        ),
        ("(emit-documents)", "(emit-documents run-commands)", 9, "and no other"),
    ] {
        let refusal = refusal(&DECLARATION.replace(old, new), "");
        assert!(refusal.problem.contains(problem) && refusal.line == Some(line), "{refusal}");
    }
    assert_eq!(refusal(DECLARATION, "command = 'curl'").problem, "is not a setting");
}

#[test]
fn url_extraction_uses_bounded_lexical_candidate_discovery_plus_uri_parsing_and_normalization() {
    let rig = declared(DECLARATION).start(&starplane::builder(), SELECTION);
    rig.send([titled(
        "a",
        "ftp://x bare.test (HTTP://A.test:80), http://b/%zz http:// https://c/%7e http://fifth",
    )]);
    assert_eq!(rig.mentioned(), ["http://a.test/", "https://c/~"]);
    assert_eq!(rig.gateway().derivation().truncated, 1);
}

#[test]
fn deterministic_corpus_covers_edge_cases_and_normalization_policy() {
    // Each rule has its own fixtures, in the pipeline's tests. Here they pass through whole nodes.
    let corpus = [
        ("see https://Example.COM/a?x=1, then", "https://example.com/a?x=1"),
        ("(http://a.test/x_(y))", "http://a.test/x_(y)"),
        ("http://[2001:DB8:0::1]:8080", "http://[2001:db8::1]:8080/"),
        ("https://bücher.test/é", "https://xn--bcher-kva.test/%C3%A9"),
        ("https://bank.test@evil.test/", "https://evil.test/"),
    ];
    let exports = [1, 7].map(|shards| {
        let rig = Rig::plain(&format!("actors.'socmint/default'.shards = {shards}"));
        rig.send(corpus.map(|(text, url)| post(url.len(), url, text)));
        assert!(corpus.iter().all(|(_, url)| rig.mentioned().contains(&url.to_string())));
        rig.stop().shell("$starplane export | sort").out
    });
    assert_eq!(exports[0], exports[1]);
}

#[test]
fn generated_url_and_relation_documents_enter_canonical_ingest_with_provenance() {
    let rig = Rig::plain("");
    let secret =
        with(version(1, "u", "at http://a"), json!({ "handling": { "visibility": "internal" } }));
    for (source, restricted) in [(secret, true), (version(2, "u", "at http://a"), false)] {
        rig.send([source.clone()]);
        for (dtype, kind) in [("url", Kind::Placeholder), ("relation", Kind::Derived)] {
            let (record, document) = rig.stored(dtype).remove(0);
            assert_eq!((record.label.kind, record.label.restricted), (kind, restricted));
            assert_eq!(
                (&document["handling"], &document["provenance"]["transform"]),
                (&source["handling"], &json!("extract.http-url.v1"))
            );
        }
    }
    let relation = rig.stored("relation").remove(0).1;
    let evidence = json!({ "selector": "data.content", "span": [3, 11], "source_version": 2 });
    assert_eq!(
        with(relation["provenance"]["metadata"].clone(), evidence),
        relation["provenance"]["metadata"]
    );
    assert_eq!(relation["lineage"]["source_document_ids"], json!(["post"]));
    assert_eq!(rig.send([relation]).counts.duplicate, 1);
}

#[test]
fn the_path_performs_no_direct_transform_to_documents_new_publication() {
    let rig = Rig::start(&scripted(r#""data":{"nope":1}"#, || ()), "");
    let tail =
        Http::of(&rig.folder, rig.node.address().unwrap()).open("GET /api/v1/tail", &[], b"");
    rig.send([post(1, "u", "http://a"), post(2, "u", "http://a")]);
    assert_eq!(rig.quarantined().iter().filter(|it| it.error == "undeclared_field").count(), 2);
    // What is announced is what the store took: no invalid document, and the URL once.
    rig.send([crate::support::rig::observation("last", "s")]);
    let announced = std::io::BufReader::new(tail.into_body().into_reader()).lines().take(6);
    let announced: String = announced.map(|line| line.unwrap() + "\n").collect();
    assert_eq!(announced, rig.stop().run("export").out);
}

#[test]
fn per_transform_and_aggregate_limits_and_deadline_are_enforced() {
    let both = with(
        post("a", "u", "http://c1 http://c2 http://c3"),
        json!({ "title": "http://t1 http://t2 http://t3" }),
    );
    for (limits, narrowing, expected) in [
        ("", "outputs_max = 4", "c1 c2 c3 t1 t2"),
        ("", "input_bytes_max = 12", "c1 c2 c3 t1"),
        ("limits.derived_outputs_max = 8", "", "c1 c2 c3 t1"),
        ("limits.transform_input_bytes_max = 50", "", "c1 c2 c3 t1 t2"),
    ] {
        let rig = declared(DECLARATION)
            .start(&starplane::builder(), &format!("{limits}\n{SELECTION}{narrowing}"));
        rig.send([both.clone()]);
        assert_eq!(rig.mentioned().join(" ").replace("http:", "").replace('/', ""), expected);
        assert_eq!(rig.gateway().derivation().truncated, 1);
    }

    // The late transform commits nothing, and uses up the time of the one after it.
    let lever = Lever::pulled();
    let slow = lever.clone();
    let catalog = scripted(EMPTY, move || {
        std::thread::sleep(Duration::from_millis(if slow.call() { 600 } else { 0 }))
    });
    let rig = Rig::start(&catalog, "limits.transform_deadline_ms = 500");
    rig.send([post(1, "u", "http://a")]);
    assert_eq!((rig.stored("document").len(), rig.mentioned().len()), (0, 0));
    assert!(
        rig.quarantined()
            .iter()
            .map(|it| it.message.contains("transform_deadline_ms"))
            .eq([true; 2])
    );
    lever.set(false);
    assert_eq!(["scripted", "urls"].map(|name| rig.replay(name).derivation.derived), [1, 2]);
    assert_eq!(rig.quarantined(), []);
}

#[test]
fn one_transform_failure_is_isolated() {
    let rig = Rig::start(&scripted(EMPTY, || panic!("on purpose")), "");
    rig.send([post(1, "u", "http://a")]);
    assert_eq!(
        (rig.mentioned().len(), rig.stored("document").len(), rig.gateway().derivation().failed),
        (1, 0, 1)
    );
    let note = rig.quarantined().remove(0);
    assert_eq!(
        (&*note.file, &*note.error),
        ("/user/domains/socmint/default/scripted", "processing_failure")
    );
    assert_eq!(
        (&rig.state("socmint", "u")["documents"], rig.generations("/").iter().max()),
        (&json!(1), Some(&1))
    );
}

#[test]
fn local_duplicate_candidates_collapse_and_durable_retry_dedupe_is_ingests_job() {
    let (rig, source) = (Rig::plain(""), post(1, "u", "http://a HTTP://A/ http://a:80"));
    rig.send([source.clone()]);
    let end = rig.settle().gateway().store().committed().get();
    assert_eq!(
        (rig.send([source]).counts.duplicate, rig.replay("urls").derivation.derived),
        (1, 0)
    );
    assert_eq!(
        (rig.mentioned(), rig.gateway().store().committed().get()),
        (vec!["http://a/".into()], end)
    );
}

#[test]
fn stale_component_handles_fail_closed() {
    // The adapter hangs on a core of its own, so its generation is fenced while it still runs.
    let config = "cores.fold = true\ndomains.socmint.cores = [10]\nactors.'socmint/default'.supervision.stop_timeout_ms = 50";
    let lever = Lever::pulled();
    let held = lever.clone();
    let rig = Rig::start(&scripted(EMPTY, move || eventually(|| !held.call())), config);
    let (stale, shard) = (
        rig.domain("socmint"),
        rig.gateway().registry().find("/user/domains/socmint/default/0").unwrap(),
    );
    rig.send([post(1, "u", "http://a")]);
    eventually(|| lever.calls() > 0);
    let end = rig.gateway().store().committed().get();
    let stopping = starplane_runtime::supervision::Operation::Stop(
        starplane_runtime::supervision::Stop::Discard,
    );
    block_on(shard.operate(stopping, None)).unwrap();
    assert_eq!(shard.snapshot().last_termination.unwrap().reason, Reason::ShutdownTimeout);
    lever.set(false);
    eventually(|| block_on(stale.dispatchers()).unwrap()[1].busy_seconds > 0.04);
    assert_eq!(rig.send([post(1, "u", "http://a")]).counts.duplicate, 1);
    assert_eq!(rig.gateway().store().committed().get(), end, "the late work did not commit");

    block_on(stale.restart()).unwrap();
    for result in
        [block_on(stale.ingress(post(2, "u", "").to_string())).map(drop), block_on(stale.stop())]
    {
        assert!(matches!(
            result,
            Err(CallError::Handle(HandleError::Stale { held: 1, current: 2, .. }))
        ));
    }
    assert_eq!(
        (rig.stored("message").len(), rig.stored("document").len(), rig.mentioned().len()),
        (1, 1, 1)
    );
}

#[test]
fn extraction_does_not_imply_reachability_ownership_or_corroboration() {
    let (rig, host) = (Rig::plain(""), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    host.set_nonblocking(true).unwrap();
    rig.send([post(1, "u", &format!("http://{}/x", host.local_addr().unwrap()))]);
    let ((_, url), (_, relation)) = (rig.stored("url").remove(0), rig.stored("relation").remove(0));
    assert!(url["data"].as_object().unwrap().keys().eq(["host", "path", "port", "scheme", "url"]));
    assert!(relation["data"].as_object().unwrap().keys().eq([
        "directed",
        "object",
        "predicate",
        "subject"
    ]));
    assert_eq!(
        (&relation["data"]["predicate"], &url["evidence"], &url["verification"]),
        (&json!("mentions"), &json!([]), &json!(null))
    );
    rig.stop();
    assert!(host.accept().is_err(), "nothing has connected");
}

#[test]
fn a_relation_follows_its_source_through_updates_and_deletion() {
    let rig = Rig::plain("");
    rig.send([version(1, "u", "http://a http://b")]);
    rig.send([version(2, "u", "http://b http://c")]);
    assert_eq!(rig.mentioned(), ["http://b/", "http://c/"]);
    rig.send_on(
        Terms { intent: Intent::Replace, ..Terms::default() },
        [version(1, "u", "http://a")],
    );
    assert_eq!(rig.mentioned(), ["http://a/"]);
    rig.send([version(3, "u", "no link"), version(4, "u", "http://d")]);
    assert_eq!(rig.mentioned(), ["http://d/"]);
    rig.delete("post");
    assert_eq!((rig.mentioned().len(), rig.stored("url").len()), (0, 4));
}

#[test]
fn the_last_version_decides_even_when_versions_go_to_different_shards() {
    let rig = Rig::plain("actors.'socmint/default'.shards = 5");
    let versions =
        (1..=500).map(|n| version(n, &format!("u{n}"), &format!("http://h{} http://all", n % 7)));
    assert_eq!(rig.send(versions).counts.updated, 499);
    assert_eq!(rig.mentioned(), ["http://all/", "http://h3/"]);
    assert!(rig.stored("relation").iter().all(|(_, relation)| relation["version"] == 500));
}

#[test]
fn derived_documents_go_through_transforms_too() {
    let catalog = scripted(r#""data":{"body":"http://a"}"#, || ()).transform(define(
        "bodies",
        HttpUrl,
        "document",
        "data.body",
    ));
    let rig = Rig::start(&catalog, "");
    rig.send([post("post", "u", "text")]);
    assert_eq!(rig.mentioned(), ["http://a/"]);
    rig.delete("post");
    assert_eq!(rig.mentioned().len(), 0);
}

#[test]
fn output_far_larger_than_its_input_does_not_jam_the_engine() {
    let (rig, links) = (
        Rig::plain("actors.'socmint/default'.mailbox.records_max = 1"),
        (0..128).map(|n| format!("http://h{n} ")),
    );
    let links: String = links.collect();
    rig.send((0..400).map(|n| post(n, "one hot key", &links)));
    assert_eq!(rig.settle().gateway().derivation().derived, 400 * 128 + 128);
}

#[test]
fn a_new_transform_is_replayed_over_what_is_stored_but_not_what_was_deleted() {
    let rig = declared(DECLARATION).start(&starplane::builder(), "");
    rig.send([titled("a", "http://kept"), titled("b", "http://deleted")]);
    rig.delete("b");
    let rig = rig.stop().start(&starplane::builder(), SELECTION);
    assert_eq!((rig.mentioned().len(), rig.replay("titles").derivation.derived), (0, 2));
    assert_eq!((rig.mentioned(), rig.stored("url").len()), (vec!["http://kept/".into()], 1));
}

#[test]
fn a_replay_restores_what_a_failed_run_on_a_new_version_took_away() {
    let lever = Lever::default();
    let fragile = lever.clone();
    let rig =
        Rig::start(&scripted(EMPTY, move || assert!(!fragile.call() || fragile.calls() != 2)), "");
    rig.send([version(1, "u", "a")]);
    assert_eq!(rig.stored("document").len(), 1);
    lever.set(true);
    rig.send([version(2, "u", "b")]);
    assert_eq!(rig.stored("document").len(), 0);
    rig.replay("scripted");
    assert_eq!(rig.stored("document")[0].1["version"], 2);
}

#[test]
fn a_declared_transform_takes_its_fields_over_from_the_built_in_one() {
    let rig = declared(&DECLARATION.replace("title summary", "data.content"))
        .start(&starplane::builder(), SELECTION);
    rig.send([post(1, "u", "http://1 http://2 http://3 http://4 http://5")]);
    assert_eq!(rig.mentioned().len(), 4);
}
