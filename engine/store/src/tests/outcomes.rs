//! Each row of the outcome table, and quarantine.

use super::*;
use Outcome::*;

/// Checks the outcomes of `steps`, and the document that remains, three ways: all in one batch,
/// each committed before the next, and each after a restart.
#[track_caller]
fn check(steps: &[(Step, Outcome)], remaining: Option<String>) -> MemoryDisk {
    let (steps, expected): (Vec<_>, Vec<_>) = steps.iter().cloned().unzip();
    let mut disk = MemoryDisk::default();
    for (per_run, per_batch) in [(usize::MAX, usize::MAX), (usize::MAX, 1), (1, 1)] {
        disk = MemoryDisk::default();
        let mut outcomes = Vec::new();
        for run in steps.chunks(per_run) {
            let rig = Rig::open(&disk, 2).unwrap();
            outcomes.extend(run.chunks(per_batch).flat_map(|batch| rig.apply(batch)));
            rig.close().unwrap();
        }
        assert_eq!(outcomes, expected);
        assert_eq!(documents(&disk).unwrap(), Vec::from_iter(remaining.clone()));
    }
    disk
}

fn offer(intent: Intent, version: u64, title: &str) -> Step {
    Step::Offer(intent, document("a", version, title))
}

#[test]
fn the_same_value_is_a_duplicate_however_it_is_spelled() {
    let first = document("a", 1, "x");
    let respelled = first
        .replace(r#""_id":"a","#, "")
        .replace(r#""x"}"#, r#" "\u0078", "_rev":"2-b", "_id":"\u0061"}"#);
    let steps =
        [first.clone(), first.clone(), respelled].map(|json| Step::Offer(Intent::Ingest, json));
    check(
        &steps.into_iter().zip([Accepted, Duplicate, Duplicate]).collect::<Vec<_>>(),
        Some(first),
    );
}

#[test]
fn a_higher_version_updates_and_a_lower_one_is_a_duplicate() {
    let steps = [
        (ingest("a", 9, "x"), Accepted),
        (ingest("a", 10, "y"), Updated),
        (ingest("a", 2, "z"), Duplicate),
    ];
    check(&steps, Some(document("a", 10, "y")));
}

#[test]
fn other_content_at_the_same_version_is_a_conflict_that_is_quarantined_once() {
    let steps = [
        (ingest("a", 1, "x"), Accepted),
        (ingest("a", 1, "y"), Conflict),
        (ingest("a", 1, "y"), Conflict),
    ];
    let [(record, note)] = &quarantined(&check(&steps, Some(document("a", 1, "x"))))[..] else {
        panic!()
    };
    assert!(record.label.restricted);
    assert_eq!((&*note.file, &*note.error, note.unix_ms), ("test", "conflict", 1_000));
    assert_eq!(note.content, Content::Whole(document("a", 1, "y").into()));
}

#[test]
fn what_stood_before_an_explicit_update_is_still_a_duplicate() {
    let steps = [
        (ingest("a", 1, "x"), Accepted),
        (offer(Intent::Replace, 1, "y"), Updated),
        (offer(Intent::Replace, 1, "z"), Updated),
        (offer(Intent::Replace, 1, "z"), Duplicate),
        (ingest("a", 1, "x"), Duplicate),
        (ingest("a", 1, "y"), Duplicate),
        (ingest("a", 1, "w"), Conflict),
    ];
    check(&steps, Some(document("a", 1, "z")));
}

#[test]
fn a_tombstone_yields_only_to_a_higher_version() {
    let deleted = [
        (ingest("a", 3, "x"), Accepted),
        (Step::Delete("a".into(), 1), Updated),
        (Step::Delete("a".into(), 1), Duplicate),
        (ingest("a", 3, "x"), Duplicate),
        (offer(Intent::Mention(at(5)), 1, "x"), Duplicate),
    ];
    check(&deleted, None);
    check(
        &[&deleted[..], &[(ingest("a", 4, "y"), Accepted)]].concat(),
        Some(document("a", 4, "y")),
    );
    check(&[(Step::Delete("a".into(), 1), Accepted), (ingest("a", 1, "x"), Duplicate)], None);
}

#[test]
fn a_placeholder_gives_way_to_a_real_document_and_never_replaces_one() {
    let steps = [
        (offer(Intent::Mention(at(5)), 1, "first"), Accepted),
        (offer(Intent::Mention(at(6)), 1, "second"), Duplicate),
        (ingest("a", 1, "real"), Updated),
        (offer(Intent::Mention(at(1)), 1, "third"), Duplicate),
    ];
    check(&steps[..2], Some(document("a", 1, "first")));
    check(&steps, Some(document("a", 1, "real")));
}

#[test]
fn a_public_mention_lifts_a_placeholders_restriction() {
    let secret =
        document("a", 1, "x").replace(r#""data""#, r#""handling":{"sensitive":true},"data""#);
    let steps = [
        (Step::Offer(Intent::Mention(at(5)), secret.clone()), Accepted),
        (offer(Intent::Mention(at(6)), 1, "public"), Duplicate),
        (Step::Offer(Intent::Mention(at(4)), secret.clone()), Duplicate),
    ];
    let restricted = |disk: MemoryDisk| {
        Snapshot::open(disk.shared()).unwrap().get("a").unwrap().unwrap().label.restricted
    };
    assert!(restricted(check(&steps[..1], Some(secret))));
    assert!(!restricted(check(&steps, Some(document("a", 1, "public")))));
}

#[test]
fn the_earliest_mention_stands_whichever_arrives_first() {
    let steps = [
        (offer(Intent::Mention(at(6)), 1, "later"), Accepted),
        (offer(Intent::Mention(at(5)), 1, "earlier"), Duplicate),
    ];
    check(&steps, Some(document("a", 1, "earlier")));
}

#[test]
fn a_follower_tracks_its_latest_cause_and_a_replay_changes_nothing() {
    let history = [
        offer(Intent::Follow(at(1)), 1, "x"),
        Step::Retract("a".into(), 2),
        offer(Intent::Follow(at(3)), 1, "y"),
    ];
    let outcomes = [Accepted, Updated, Accepted, Duplicate, Duplicate, Duplicate];
    let steps: Vec<_> = history.iter().cycle().cloned().zip(outcomes).collect();
    check(&steps[..2], None);
    check(&steps, Some(document("a", 1, "y")));
    check(
        &[(ingest("a", 1, "sent"), Accepted), (history[1].clone(), Duplicate)],
        Some(document("a", 1, "sent")),
    );
}

#[test]
fn a_follower_that_was_first_sent_is_taken_over() {
    let steps = [
        (ingest("a", 1, "x"), Accepted),
        (offer(Intent::Follow(at(1)), 1, "x"), Duplicate),
        (Step::Retract("a".into(), 2), Updated),
    ];
    check(&steps, None);
}

#[test]
fn a_follower_that_is_made_differently_from_the_same_record_is_updated() {
    let follow = |title| offer(Intent::Follow(at(1)), 1, title);
    let steps = [(follow("x"), Accepted), (follow("y"), Updated), (follow("y"), Duplicate)];
    check(&steps, Some(document("a", 1, "y")));
}

#[test]
fn a_message_is_logged_once_and_is_no_document() {
    let message = |title| offer(Intent::Message(at(1)), 1, title);
    let steps =
        [(message("x"), Accepted), (message("y"), Duplicate), (ingest("a", 1, "z"), Accepted)];
    check(&steps[..2], None);
    check(&steps, Some(document("a", 1, "z")));
}

#[test]
fn a_guard_is_asked_before_a_stored_document_is_touched() {
    let disk = MemoryDisk::default();
    let rig = Rig::open(&disk, 2).unwrap();
    rig.apply(&[ingest("a", 1, "x"), ingest("b", 1, "x")]);
    let delete = Step::Delete("a".into(), 1);
    let mut batch =
        rig.batch(&[ingest("a", 2, "y"), ingest("a", 1, "y"), delete, ingest("b", 2, "y")]);
    batch.guard = Some(Arc::new(|stored, _| stored.id() != "a"));
    let receipt = rig.receipt(rig.wait(rig.store.submit(batch)).unwrap()).unwrap();
    assert_eq!(receipt.outcomes, [Outcome::Denied, Outcome::Denied, Outcome::Denied, Updated]);
    assert_eq!(documents(&disk).unwrap(), [document("a", 1, "x"), document("b", 2, "y")]);
    assert_eq!(quarantined(&disk).len(), 0);
}

#[test]
fn a_full_quarantine_still_answers_and_stays_full_after_a_restart() {
    let (disk, junk) =
        (MemoryDisk::default(), |n| Step::Offer(Intent::Ingest, format!("junk {n}")));
    for (numbers, unkept) in [(0..10, 7), (10..12, 2)] {
        let rig =
            Rig::open_with(&disk, 2, Options { quarantine_bytes_max: 1000, ..Rig::OPTIONS }, None)
                .unwrap();
        let receipt =
            rig.receipt(rig.submit(&numbers.map(junk).collect::<Vec<_>>()).unwrap()).unwrap();
        assert!(receipt.outcomes.iter().all(|&outcome| outcome == Rejected));
        assert_eq!((receipt.unkept, quarantined(&disk).len()), (unkept, 3));
        rig.close().unwrap();
    }
}

#[test]
fn a_released_record_frees_its_room_and_is_kept_again_if_it_comes_again() {
    let (disk, junk) = (MemoryDisk::default(), [Step::Offer(Intent::Ingest, "junk".into())]);
    let open = || {
        Rig::open_with(&disk, 2, Options { quarantine_bytes_max: 400, ..Rig::OPTIONS }, None)
            .unwrap()
    };
    let rig = open();
    rig.apply(&junk);
    let mut batch = rig.store.batch(Bytes::new(), Vec::new());
    batch.release(&quarantined(&disk)[0].0);
    rig.receipt(rig.wait(rig.store.submit(batch.finish())).unwrap()).unwrap();
    assert_eq!(quarantined(&disk).len(), 0);
    rig.close().unwrap();
    open().apply(&junk);
    assert_eq!(quarantined(&disk).len(), 1);
}
