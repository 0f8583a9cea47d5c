//! Keyed state, poison, replay and decoders, through the library.

use crate::support::live::Http;
use crate::support::probes::{Count, Lever, RELAY, catalog, content};
use crate::support::rig::{Rig, observation, post, with};
use crate::support::{Folder, json_lines, message};
use futures_lite::future::block_on;
use serde_json::{Value, json};
use starplane::workflow::{Body, Effects, Event, Rejection, Workflow};
use starplane::{Catalog, Decoder};

fn counting(shards: usize) -> String {
    format!("actors.'socmint/default' = {{ workflows = ['count'], shards = {shards} }}")
}

/// A store of 6000 posts by ten users, which is enough for a checkpoint to be worth saving.
fn counted() -> Folder {
    let rig = Rig::start(&catalog(&Lever::default()), &counting(3));
    rig.send((0..6000).map(|n| post(n, &format!("u{}", n % 10), &"x".repeat(800))));
    rig.stop()
}

/// The counts of the ten users, and how many records had to be handled to know them.
fn recount(
    folder: Folder,
    catalog: impl Fn(&Lever) -> Catalog,
    shards: usize,
) -> (Vec<Value>, u64, Folder) {
    let lever = Lever::default();
    let rig = folder.start(&catalog(&lever), &counting(shards));
    let counts = (0..10).map(|user| rig.state("socmint", &format!("u{user}"))).collect();
    (counts, lever.calls(), rig.stop())
}

#[test]
fn activity_has_each_keys_counts_and_first_and_last_times() {
    let rig = Rig::plain("");
    let at = |id, time: &str| with(post(id, "u", ""), json!({ "date_updated": time }));
    rig.send([
        at(1, "2026-05-01T12:00:00.5Z"),
        at(2, "2026-05-01T01:00:00+02:00"),
        at(3, "2026-05-01T09:00:00Z"),
        at(3, "2026-05-01T09:00:00Z"),
    ]);
    rig.delete("1");
    let expected = json!({
        "documents": 3, "deletions": 1, "messages": 0,
        "first_seen": "2026-04-30T23:00:00Z", "last_seen": "2026-05-01T12:00:00Z",
    });
    assert_eq!(rig.state("socmint", "u"), expected);
    assert_eq!(rig.abandon().start(&starplane::builder(), "").state("socmint", "u"), expected);
}

#[test]
fn state_is_restored_from_its_checkpoint_under_any_number_of_shards() {
    let mut folder = counted();
    for shards in [3, 1, 8] {
        let (counts, handled, next) = recount(folder, catalog, shards);
        assert_eq!((counts, handled), (vec![json!(600); 10], 0), "with {shards} shards");
        folder = next;
    }
}

#[test]
fn state_is_rebuilt_from_the_log_when_its_version_rises() {
    let newer = |lever: &Lever| starplane::builder().workflow("count", Count::<2>(lever.clone()));
    let (counts, handled, folder) = recount(counted(), newer, 3);
    assert_eq!((counts, handled), (vec![json!(1200); 10], 6000));
    assert_eq!(recount(folder, newer, 3).1, 0);
}

#[test]
fn a_damaged_checkpoint_is_reported_and_rebuilt() {
    let folder = counted();
    folder.shell("printf X | dd of=starplane-data/state/socmint.default.count.1-of-3 bs=1 seek=99 conv=notrunc");
    let found = json_lines(&folder.run("verify --json").out).remove(0);
    assert!(found["file"].as_str().unwrap().ends_with("1-of-3") && found["mendable"] == true);
    let (counts, handled, folder) = recount(folder, catalog, 3);
    assert!(
        counts == vec![json!(600); 10] && (1..6000).contains(&handled),
        "{counts:?} from {handled}"
    );
    assert_eq!(folder.run("verify").status, 0);
}

#[test]
fn state_is_bounded_and_forgets_the_same_keys_under_any_number_of_shards() {
    let remembered = [1, 5].map(|shards| {
        let rig = Rig::plain(&format!(
            "actors.'socmint/default' = {{ shards = {shards}, state.keys_max = 2048 }}"
        ));
        let long = "k".repeat(100_000);
        rig.send((0..6000).map(|n| post(n, &format!("u{n}"), "")).chain([post("long", &long, "")]));
        assert_eq!(rig.state("socmint", &long)["documents"], 1);
        let workflow = block_on(rig.settle().domain("socmint").subdomains())
            .unwrap()
            .remove(0)
            .workflows
            .remove(0);
        assert!(workflow.keys <= 2048 && workflow.keys + workflow.evicted == 6001, "{workflow:?}");
        (0..6000)
            .step_by(20)
            .map(|n| rig.state("socmint", &format!("u{n}")).is_null())
            .collect::<Vec<_>>()
    });
    assert!(remembered[0] == remembered[1] && remembered[0][0] && !remembered[0][299]);
}

#[test]
fn a_record_that_keeps_crashing_its_workflow_is_quarantined_and_its_shard_goes_on() {
    let (lever, config) = (
        Lever::pulled(),
        "actors.'socmint/default' = { workflows = ['fragile', 'activity'], shards = 1 }",
    );
    let rig = Rig::start(&catalog(&lever), config);
    let contents = ["a", "poison", "bad", "b http://a"].into_iter().chain(["poison"; 100]);
    rig.send(contents.enumerate().map(|(id, content)| post(id, "u", content)));
    let states = |rig: &Rig| block_on(rig.domain("socmint").state("u")).unwrap().states;
    let expected = states(&rig);
    assert_eq!(
        (&expected[0].state, &expected[1].state["documents"]),
        (&json!(["a", "b http://a"]), &json!(104))
    );
    assert_eq!(
        (rig.mentioned().len(), rig.generations("/user/domains/socmint/default")),
        (1, vec![1, 2])
    );
    let notes = rig.quarantined();
    assert!(
        notes.len() == 102
            && notes[0].message.contains("crashed on it")
            && notes[1].message.contains("that is bad")
    );

    // A rebuild passes over the same records, and `quarantine replay` does not take them for done.
    let rig = rig.stop().start(&catalog(&lever), config);
    assert_eq!(
        (states(&rig), rig.folder.run("quarantine replay").status, rig.quarantined()),
        (expected, 1, notes)
    );
}

#[test]
fn a_new_workflow_has_state_at_once_and_effects_after_a_replay() {
    let rig = Rig::plain("");
    rig.send((0..30).map(|n| {
        with(post(n, "u", &(n / 3).to_string()), json!({ "title": format!("t{}", n % 3) }))
    }));
    // The route and the key are new too.
    let config = "actors.'cyber/titles'.workflows = ['in-order']\ndatasets.chat.routes.message = { to = 'cyber/titles', key = ['title'] }";
    let rig = rig.stop().start(&catalog(&Lever::default()), config);
    let state = rig.state("cyber/titles", "t1");
    assert_eq!(
        (&state["next"], &state["misplaced"], rig.stored("claim").len()),
        (&json!(10), &json!(0), 0)
    );
    assert_eq!([(); 2].map(|()| rig.replay("in-order").derivation.derived), [30, 0]);
    assert_eq!((rig.state("cyber/titles", "t1"), rig.state("socmint", "u")), (state, json!(null)));
}

#[test]
fn a_backlog_waits_in_the_log_through_a_crash_and_a_change_of_routes() {
    let rig = Rig::plain("");
    block_on(rig.domain("socmint").stop()).unwrap();
    rig.send([post(1, "u", "http://a"), observation(2, "s")]);
    let rig = rig.abandon().start(&starplane::builder(), "domains.socmint.enabled = false");
    assert_eq!((rig.mentioned().len(), &rig.state("sigint", "s")["documents"]), (1, &json!(1)));
}

#[test]
fn a_message_arrives_once_however_often_its_cause_is_handled() {
    let mut rig = Rig::start(&catalog(&Lever::default()), RELAY);
    for number in 1..=5 {
        rig.send([post(number, "u", "http://a")]);
        rig = rig.abandon().start(&catalog(&Lever::default()), RELAY);
    }
    assert_eq!(rig.settle().replay("relay").derivation.messages, 0);
    assert_eq!(rig.state("threat-intel", "watch").as_array().unwrap().len(), 5);
    assert_eq!(rig.stored("document").len(), 0);
}

/// Keeps one claim for each key, which holds all its contents, for as long as nothing is deleted.
struct Digest;

impl Workflow for Digest {
    type State = String;
    const VERSION: u32 = 1;
    const EMITS: &[&str] = &["claim"];

    fn handle(
        &self,
        all: &mut String,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        *all += &content(event);
        match (&event.body, &**all) {
            (Body::Deletion(_), _) => effects.retract(&event.key()),
            (_, "undeclared") => effects.emit("alert", &event.key(), 1, &json!({})),
            _ => effects.emit("claim", &event.key(), 1, &json!({ "claim": all })),
        }
    }
}

#[test]
fn what_a_workflow_makes_of_restricted_state_is_restricted() {
    let rig = Rig::start(
        &starplane::builder().workflow("digest", Digest),
        "actors.'socmint/default'.workflows = ['digest']",
    );
    let secret = with(post(2, "u", "b"), json!({ "handling": { "sensitive": true } }));
    for (source, claim, restricted) in
        [(post(1, "u", "a"), "a", false), (secret, "ab", true), (post(3, "u", "c"), "abc", true)]
    {
        rig.send([source]);
        let (record, document) = rig.stored("claim").remove(0);
        assert_eq!(
            (&document["data"]["claim"], record.label.restricted),
            (&json!(claim), restricted)
        );
    }
    rig.delete("2");
    rig.send([post(4, "v", "undeclared")]);
    assert_eq!((rig.stored("claim").len(), rig.stored("alert").len()), (0, 0));
    assert!(rig.quarantined()[0].message.contains("does not declare that it emits"));
}

/// Each word of a line is a message.
struct Words;

impl starplane::Format for Words {}

impl Decoder for Words {
    fn decode(&self, line: &str, out: &mut starplane::Decoded) -> Result<(), Rejection> {
        let dataset = out.dataset();
        assert_ne!(line, "crash", "on purpose");
        let document = |word| with(message(word, word), json!({ "dataset": dataset }));
        if line == "[bad" {
            Err("no words".into())
        } else {
            line.split(' ').try_for_each(|word| out.document(&document(word)))
        }
    }
}

#[test]
fn a_decoder_makes_documents_of_lines_and_its_failures_cost_no_neighbour() {
    let rig = Rig::start(
        &starplane::builder().decoder("words", Words),
        "limits.document_bytes_max = 1000",
    );
    let http = Http::of(&rig.folder, rig.node.address().unwrap());
    let many: String = (0..20_000).map(|n| format!("w{n}\n")).collect();
    let body =
        format!("\u{feff}a b\r\n\r\n[bad\ncrash\n{}\nsl/ash\n{many}last", "x".repeat(3 << 20));
    let mut lines = json_lines(&http.ask("POST /api/v1/ingest?format=words&dataset=d", body).text);
    assert_eq!(lines.pop().unwrap()["accepted"], 20_003);
    let refused =
        [(3, "undecodable"), (4, "undecodable"), (5, "too_large"), (6, "pattern_mismatch")];
    assert!(
        lines
            .iter()
            .map(|it| (it["line"].as_u64().unwrap(), it["error"].as_str().unwrap()))
            .eq(refused)
    );
    assert_eq!(
        (&http.get("/document/b").json()["dataset"], rig.quarantined().len()),
        (&json!("d"), 4)
    );
    assert!(
        http.ask("POST /api/v1/ingest?format=word", "").json()["msg"]
            .as_str()
            .unwrap()
            .ends_with("did you mean `words`?")
    );
}
