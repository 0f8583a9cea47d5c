//! The commands, as a user runs them.

use crate::support::{Folder, json_lines, message, ndjson};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

#[test]
fn the_sample_stream_gives_what_the_readme_shows() {
    let folder = Folder::with(include_str!("../../config/sample.ndjson"));
    let ran = folder.run("ingest in");
    let (first, counts) = ran.out.split_once('\n').unwrap();
    assert!(ran.status == 0 && first.starts_with("Read 12 records in"), "{ran:?}");
    assert!(include_str!("../../README.md").contains(counts), "{counts}");
}

#[test]
fn every_record_gets_one_outcome_and_refusals_say_where_and_why() {
    let (mut newer, mut typo) = (message("a", "https://b.example"), message("b", ""));
    newer["version"] = json!(2);
    typo["data"] = json!({ "contnet": "" });
    let first = message("a", "https://a.example");
    let folder = Folder::with(ndjson([&first, &first, &message("a", "other"), &typo, &newer]));
    let ran = folder.run("ingest --json in");
    let lines = json_lines(&ran.out);
    assert_eq!(
        (ran.status, &lines[0]["line"], &lines[0]["error"]),
        (1, &json!(3), &json!("conflict"))
    );
    let words = "\"contnet\" is not a field here; did you mean `content`?";
    assert_eq!(
        lines[1],
        json!({ "file": "in", "line": 4, "error": "undeclared_field", "path": "$.data.contnet", "message": words })
    );
    assert_eq!(
        lines[2],
        json!({ "read": 5, "accepted": 1, "updated": 1, "duplicate": 1, "conflict": 1, "rejected": 1, "derived": 4 })
    );
    assert_eq!(json_lines(&folder.run("get a").out), [newer]);
    assert_eq!(json_lines(&folder.run("export --dtype relation").out).len(), 1);
}

#[test]
fn a_second_ingest_adds_nothing() {
    let folder = Folder::with(ndjson(starplane_bench::posts(1).take(5000).chain(["junk".into()])));
    let (first, log) = (folder.run("ingest --json in").counts(), folder.run("verify --json").out);
    assert!(first["derived"].as_u64() > Some(2000));
    assert_eq!(
        folder.run("ingest --json in").counts(),
        json!({ "read": 5001, "duplicate": 5000, "rejected": 1 })
    );
    assert_eq!(folder.run("verify --json").out, log);
}

#[test]
fn an_export_can_be_ingested_into_another_store_and_into_its_own() {
    let folder = Folder::with(ndjson(starplane_bench::posts(1).take(3000)));
    folder.run("ingest in");
    let sorted = |data: &str| folder.shell(&format!("$starplane export --data {data} | sort")).out;
    let before = sorted("starplane-data");
    folder.write("exported", &before);
    for data in ["copy", "starplane-data"] {
        assert_eq!(folder.run(&format!("ingest --data {data} exported")).status, 0);
        assert!(sorted(data) == before);
    }
}

#[test]
fn export_filters_and_get_finds() {
    let mut elsewhere = message("b", "");
    elsewhere["dataset"] = json!("other é");
    let folder = Folder::with(
        ndjson([message("a", "https://a.example"), elsewhere]).replace('é', r"\u00e9"),
    );
    folder.run("ingest in");
    let count = |line: &str| folder.shell(&format!("$starplane export {line}")).out.lines().count();
    assert_eq!(
        [
            "",
            "--dtype url",
            "--dtype url --dtype message",
            "--dataset 'other é'",
            "--dtype url --dataset x"
        ]
        .map(count),
        [4, 1, 3, 1, 0]
    );
    let ran = folder.run("get a missing b");
    assert!(
        ran.status == 1
            && ran.out.lines().count() == 2
            && ran.err.contains("`missing` is not stored"),
        "{ran:?}"
    );
    let ran = folder.run("export --dtype mesage");
    assert!(ran.status == 2 && ran.err.contains("did you mean `message`?"), "{ran:?}");
}

#[test]
fn commands_that_read_never_create_a_store() {
    let folder = Folder::new();
    for command in
        ["export", "get a", "verify", "quarantine list", "quarantine replay", "quarantine discard"]
    {
        let ran = folder.run(command);
        assert!(
            ran.status == 2 && ran.err.contains("there is no store in starplane-data"),
            "{ran:?}"
        );
    }
    assert_eq!(folder.run("doctor").status, 0);
    assert_eq!(folder.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn quarantine_keeps_the_bytes_and_replays_what_now_passes() {
    let mut deep = message("deep", "https://a.example");
    deep["extensions"] = json!({ "a": [[[]]] });
    let folder = Folder::with([format!("{deep}\n").as_bytes(), b"\xFF junk\n"].concat());
    assert_eq!(folder.run("ingest --max-depth 4 in").status, 1);
    let kept = json_lines(&folder.run("quarantine list --json").out);
    assert_eq!(
        (&kept[0]["error"], &kept[0]["record"]),
        (&json!("too_deep"), &json!(deep.to_string()))
    );
    assert_eq!((&kept[1]["line"], &kept[1]["record_base64"]), (&json!(2), &json!("/yBqdW5r")));

    let ran = folder.run("quarantine replay --json");
    assert_eq!(ran.counts(), json!({ "read": 2, "accepted": 1, "rejected": 1, "derived": 2 }));
    assert_eq!(json_lines(&folder.run("quarantine list --json").out), kept[1..]);
    assert_eq!(folder.run("quarantine discard --error conflict").out, "Discarded 0 records\n");
    assert_eq!(folder.run("quarantine discard").out, "Discarded 1 record\n");
    assert_eq!(folder.run("quarantine list").out, "");
}

#[test]
fn records_that_a_replay_turns_into_conflicts_all_stay_in_quarantine() {
    let messages = || (0..5000).map(|n| message(&format!("m{n}"), ""));
    let folder = Folder::with(ndjson(messages()));
    folder.write("deep", ndjson(messages()).replace("[],", r#"[{"metadata":{}}],"#));
    folder.run("ingest --max-depth 3 in deep");
    assert_eq!(
        folder.run("quarantine replay --json").counts(),
        json!({ "read": 5000, "conflict": 5000 })
    );
    let kept = json_lines(&folder.run("quarantine list --json").out);
    assert!(kept.len() == 5000 && kept.iter().all(|note| note["error"] == "conflict"));
}

#[test]
fn limits_that_were_reached_are_never_silent() {
    let links: String = (0..200).map(|n| format!("http://h{n}.example ")).collect();
    let ran = Folder::with(format!("{}\njunk", message("a", &links)))
        .run("ingest --json --max-quarantine-size 0 in");
    assert_eq!(
        ran.counts(),
        json!({ "read": 2, "accepted": 1, "rejected": 1, "derived": 256, "truncated": 1 })
    );
    assert!(
        ran.err.contains("quarantine is full") && ran.err.contains("a transform's limits"),
        "{ran:?}"
    );
}

#[test]
fn the_store_is_its_owners_alone() {
    let folder = Folder::with(ndjson([message("a", "")]));
    folder.shell("umask 0 && $starplane ingest in");
    let entries = walkdir::WalkDir::new(folder.path("starplane-data")).into_iter();
    let modes: Vec<_> = entries
        .map(|entry| std::fs::metadata(entry.unwrap().path()).unwrap().permissions().mode() & 0o77)
        .collect();
    assert_eq!(modes, [0; 8]);
}

#[test]
fn a_new_store_never_overwrites_a_users_file() {
    for name in ["commit", "identity"] {
        let folder = Folder::with("");
        folder.write(name, "my notes");
        assert_eq!(folder.run("ingest --data . in").status, 2);
        assert_eq!(std::fs::read(folder.path(name)).unwrap(), b"my notes");
    }
}

#[test]
fn a_closed_pipe_neither_crashes_a_command_nor_cuts_an_ingest_short() {
    let junk = (0..5000).map(|n| format!("junk {n}"));
    let folder = Folder::with(ndjson(junk.chain(starplane_bench::research(1).take(1000))));
    assert_eq!(folder.shell("$starplane ingest --json in | head -1 >/dev/null").err, "");
    assert_eq!(folder.run("export").out.lines().count(), 1000);
    assert_eq!(folder.shell("$starplane export | head -1 >/dev/null").err, "");
    assert_eq!(folder.shell("$starplane export >/dev/full").status, 2);
}

#[test]
fn too_little_locked_memory_is_explained_and_does_not_stop_validate() {
    let folder = Folder::with(ndjson([message("a", "")]));
    for command in ["ingest in", "doctor"] {
        let ran = folder.shell(&format!("ulimit -l 64 && $starplane {command} 2>&1"));
        assert!(ran.status == 2 && ran.out.contains("ulimit -l 8192"), "{ran:?}");
    }
    assert_eq!(folder.shell("ulimit -l 64 && $starplane validate in").status, 0);
}
